"""Applies one preset and one set of settings to several models."""

from collections.abc import Sequence
from typing import Any

from reflectrec.errors import SettingsError
from reflectrec.models.base import Model


def apply_settings(
    models: Sequence[Model], preset: str | None, settings: dict[str, Any]
) -> list[Model]:
    """Return each model with `preset` if it has it, overridden by its fields, then by `settings`.

    A key such as `cranet.hidden` is for that model alone. A key that no model has is an error.
    """
    if preset is not None and not any(preset in model.presets for model in models):
        models[0].preset(preset)  # raises, and lists the model's presets
    overrides: list[dict[str, Any]] = [{} for _ in models]
    for key, value in sorted(settings.items(), key=lambda pair: "." in pair[0]):
        name, _, field = key.rpartition(".")
        accepted_names = name, name.replace("_", "-")
        indices = [i for i, model in enumerate(models) if not name or model.name in accepted_names]
        if not indices:
            model_names = ", ".join(dict.fromkeys(model.name for model in models))
            raise SettingsError(
                f"Cannot set {key}: {name} is not one of the models ({model_names})."
            )
        matching_indices = [i for i in indices if field in type(models[i]).model_fields]
        # Without a match, the model's validation error suggests the nearest key.
        for index in matching_indices or indices:
            overrides[index][field] = value
    return [
        type(model)(
            **model.presets.get(preset or "", {}) | model.model_dump(exclude_unset=True) | override
        )
        for model, override in zip(models, overrides, strict=True)
    ]
