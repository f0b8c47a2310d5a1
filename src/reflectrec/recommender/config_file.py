"""A model's name and settings as a TOML or JSON file, which `tune` writes and `train` reads.

The key `model` names the model; every other key is one of its settings.
"""

import json
import os
import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from reflectrec.errors import SettingsError
from reflectrec.models.base import Model
from reflectrec.models.registry import DEFAULT_MODEL, get_model_class
from reflectrec.serialization.atomic import replace_file_atomically

_MAX_CONFIG_BYTES = 1_000_000


def choose_model(
    name: str | None = None,
    preset: str | None = None,
    config: str | os.PathLike[str] | None = None,
    settings: dict[str, Any] | None = None,
) -> Model:
    """Return the model `name`. `settings` override the `config` file, which overrides `preset`."""
    file_settings = {} if config is None else _read_config(Path(config))
    model_name = file_settings.pop("model", name)
    if name is not None and model_name != name:
        raise SettingsError(f"{config} has the settings of {model_name}, not {name}. Omit `model`.")
    model_class = get_model_class(DEFAULT_MODEL if model_name is None else str(model_name))
    overrides = file_settings | (settings or {})
    return model_class(**overrides) if preset is None else model_class.preset(preset, **overrides)


def resolve_model(model: Model | str | None) -> Model:
    """Return `model` if it is an instance. For a name or None, return one with default settings."""
    if isinstance(model, Model):
        return model
    if model is None or isinstance(model, str):
        return choose_model(model)
    raise SettingsError(f"`model` must be a name or an instance such as CRANet(), not {model!r}.")


def write_config(model: Model, path: str | os.PathLike[str]) -> None:
    """Write the settings that differ from the defaults: as JSON to a .json path, else as TOML."""
    settings = model.model_dump(mode="json", exclude_defaults=True, exclude_none=True)
    content = {"model": model.name} | settings
    text = json.dumps(content, indent=2) + "\n" if _is_json(Path(path)) else tomli_w.dumps(content)
    with replace_file_atomically(path, restrictions=()) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def _read_config(path: Path) -> dict[str, Any]:
    try:
        with path.expanduser().open("rb") as file:
            raw_bytes = file.read(_MAX_CONFIG_BYTES + 1)
        if len(raw_bytes) > _MAX_CONFIG_BYTES:
            raise ValueError("it is larger than 1 MB")
        text = raw_bytes.decode("utf-8-sig")
        content = json.loads(text) if _is_json(path) else tomllib.loads(text)
        if not isinstance(content, dict):
            raise ValueError("its top-level value is not an object")
    except OSError as error:
        raise SettingsError(f"Cannot read the config {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        file_format = "JSON" if _is_json(path) else "TOML"
        raise SettingsError(f"{path} is not a config in UTF-8 {file_format}: {error}.") from None
    return content


def _is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"
