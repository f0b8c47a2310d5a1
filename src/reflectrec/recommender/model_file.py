"""The model file: safetensors, with a format version and a checksum."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from reflectrec.arrays import Array
from reflectrec.errors import ModelFileError, OutputError, PluginError, SettingsError
from reflectrec.models import builtin_scorers  # noqa: F401
from reflectrec.recommender.migrations import migrate_description
from reflectrec.recommender.state import ModelState
from reflectrec.serialization.atomic import check_writable, replace_file_atomically
from reflectrec.serialization.checksum import compute_checksum
from reflectrec.serialization.codec import (
    UnknownKindError,
    decode_description,
    decode_tree,
    encode_tree,
)
from reflectrec.serialization.permissions import Restrictions
from reflectrec.serialization.tree import collect_row_counts

FORMAT_VERSION = 2
# A single metadata key, because safetensors writes several in a nondeterministic order.
_METADATA_KEY = "reflectrec"
_HEADER_PREFIX = b'{"__metadata__":{"reflectrec":'  # follows the 8-byte header length


class FileLabel(NamedTuple):
    format_version: int
    checksum: str


def write_model(
    model_state: ModelState,
    path: str | os.PathLike[str],
    restrictions: Restrictions = (),
    expected_checksum: str | None = None,
) -> FileLabel:
    """Replace the file at `path` atomically, and return its new label. The caller holds its lock.

    With `expected_checksum`, refuse to replace a model that has another checksum.
    """
    arrays = encode_tree(model_state)
    label = FileLabel(FORMAT_VERSION, compute_checksum(arrays))
    check_model_output(path)
    if expected_checksum and _read_checksum(path) not in (None, expected_checksum):
        raise OutputError(
            f"{path} has changed since this model was loaded from it, and saving would undo that "
            "change. Load, change and save it inside `with reflectrec.lock(path):`."
        )
    with replace_file_atomically(path, restrictions) as temporary_path:
        # Not `save_file`: `replace_file_atomically` translates Python's OSError for a full disk.
        temporary_path.write_bytes(save(arrays, {_METADATA_KEY: json.dumps(label._asdict())}))
    return label


def check_model_output(path: str | os.PathLike[str]) -> None:
    """Raise `OutputError` if `path` cannot be replaced, or is a file other than a model."""
    check_writable(path)
    target = Path(path).expanduser()
    if not target.is_file() or not target.stat().st_size:
        return
    with suppress(OSError), target.open("rb") as file:
        if file.read(8 + len(_HEADER_PREFIX))[8:] == _HEADER_PREFIX:
            return
    raise OutputError(
        f"{path} exists and is not a reflectrec model, so writing the model there would destroy "
        "it. Choose another path, or delete that file first."
    )


def read_model(path: str | os.PathLike[str]) -> tuple[ModelState, FileLabel]:
    """Return the contents of the model file at `path`, and its label."""
    with _open_model(path) as (file, label):
        arrays = file.get_tensors()
    if compute_checksum(arrays) != label.checksum:
        raise ModelFileError(
            f"{path} is damaged: its contents do not match its checksum. Copy or train it again."
        )
    try:
        description = migrate_description(decode_description(arrays), arrays, label.format_version)
        model_state = _decode_with_plugins(description, arrays, path)
        _check_row_counts(model_state)
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise ModelFileError(
            f"{path} holds a model that this release cannot use ({error}). "
            "Upgrade reflectrec, or train it again."
        ) from None
    return model_state, label


def _decode_with_plugins(
    description: Any, arrays: dict[str, Array], path: str | os.PathLike[str]
) -> ModelState:
    """Import the installed plugins that the model's report names, and decode the model."""
    report, failures = description["fields"]["report"]["plain"], []
    for name, package in report.get("plugins", {}).items():
        from reflectrec.models.registry import get_model_class

        try:
            get_model_class(name)
        except SettingsError:
            failures.append(f"It needs the model {name!r}: install the package {package!r}.")
        except PluginError as error:
            failures.append(str(error))
    try:
        return decode_tree(description, arrays)
    except UnknownKindError as error:
        hint = " ".join(failures) or (
            f"Import the module that defines it for the model {report['model']!r}, "
            "or upgrade reflectrec."
        )
        raise ModelFileError(f"{path} holds a scorer of the unknown kind {error}. {hint}") from None


def _read_checksum(path: str | os.PathLike[str]) -> str | None:
    with suppress(ModelFileError), _open_model(path) as (_, label):
        return label.checksum
    return None


def _check_row_counts(model_state: ModelState) -> None:
    """Raise `ValueError` unless each per-user and per-item array matches its vocabulary."""
    user_counts = collect_row_counts(model_state, "user") | {len(model_state.histories)}
    user_counts |= {len(column.values) for column in model_state.user_attributes.columns}
    # A ranking head's arrays lack the items that an update added.
    item_counts = collect_row_counts(replace(model_state, ranking=None), "item")
    item_counts |= {model_state.histories.events.column_count}
    item_counts |= {len(column.values) for column in model_state.item_attributes.columns}
    for entity, row_counts, id_count in (
        ("user", user_counts, len(model_state.users)),
        ("item", item_counts, len(model_state.items)),
    ):
        if row_counts != {id_count}:
            raise ValueError(f"{id_count} {entity} IDs, but arrays of {sorted(row_counts)} rows")


@contextmanager
def _open_model(path: str | os.PathLike[str]) -> Iterator[tuple[Any, FileLabel]]:
    source = Path(path).expanduser()
    try:
        if not source.is_file():
            description = "is not a file" if source.exists() else "does not exist"
            raise ModelFileError(
                f"{path} {description}. Pass a file that `reflectrec train` wrote."
            )
        source.open("rb").close()  # safetensors reports a permission error as a missing file
        # Not memory-mapped: overwriting a mapped file in place would crash the reader.
        with safe_open(source, "numpy", backend="pread") as file:
            label = json.loads((file.metadata() or {})[_METADATA_KEY])
            if (version := label["format_version"]) not in range(1, FORMAT_VERSION + 1):
                raise ModelFileError(
                    f"{path} has format version {version!r}, and this release reads versions "
                    f"up to {FORMAT_VERSION}. Upgrade reflectrec."
                )
            yield file, FileLabel(version, label["checksum"])
    except OSError as error:
        raise ModelFileError(f"Cannot read {path}: {error.strerror or error}.") from None
    except SafetensorError, ValueError, KeyError, TypeError, RecursionError:
        raise ModelFileError(
            f"{path} is not a reflectrec model, or it is truncated or damaged. "
            "Pass a complete file that `reflectrec train` wrote."
        ) from None
