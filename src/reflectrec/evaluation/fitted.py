"""Loads and labels the models of `fitted`, and checks that they are comparable."""

import os
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from itertools import count, permutations
from pathlib import Path
from typing import Any

from reflectrec.data.dataset import Dataset
from reflectrec.data.scale import Scale
from reflectrec.errors import DataError, SettingsError
from reflectrec.recommender.loading import load
from reflectrec.recommender.recommender import Recommender
from reflectrec.recommender.state import ModelState

FittedSource = Recommender | str | os.PathLike[str]
FittedSources = FittedSource | Sequence[FittedSource] | Mapping[str, FittedSource]


def load_fitted_models(fitted: FittedSources) -> dict[str, Recommender]:
    """Return the models by label: the mapping's key, else a unique model name, else the path."""
    if isinstance(fitted, Mapping):
        labels, loaded = list(map(str, fitted)), list(map(_load_model, fitted.values()))
    else:
        sources = _list_distinct_sources(fitted)
        loaded = list(map(_load_model, sources))
        names = [model.model_state.report["model"] for model in loaded]
        paths = [_get_path(source) for source in sources]
        labels = [
            _shorten_path(path, paths) if path and names.count(name) > 1 else name
            for path, name in zip(paths, names, strict=True)
        ]
    if not loaded:
        raise SettingsError("`fitted` is empty. Pass at least one model or path, or omit it.")
    models: dict[str, Recommender] = {}
    for label, model in zip(labels, loaded, strict=True):
        models[make_unique_label(label, models)] = model
    return models


def extract_training_dataset(model_state: ModelState) -> Dataset:
    """Return the rows that `model_state` was trained on, from its stored histories."""
    events, scale = model_state.histories.to_events(), model_state.scale
    if scale:
        events = replace(events, ratings=scale.from_model(events.ratings))
        scale = replace(scale, declared=True)
    return Dataset(
        model_state.users,
        model_state.items,
        events,
        scale,
        schema=model_state.schema,
        baskets=model_state.baskets,
    )


def make_unique_label(label: str, used_labels: Container[str]) -> str:
    """Return `label`, or the first of `label-2`, `label-3`, ... that is not in `used_labels`."""
    candidates = (f"{label}-{number}" if number > 1 else label for number in count(1))
    return next(candidate for candidate in candidates if candidate not in used_labels)


def select_reference(models: Mapping[str, ModelState]) -> str:
    """Return the label of the first model with the most training rows.

    That model supplies the baselines. A model of rated data takes precedence, because the test
    ratings are read on its scale.
    """
    return max(
        models,
        key=lambda label: (
            models[label].scale is not None,
            len(models[label].histories.pairs.indices),
        ),
    )


def resolve_liked_from(models: Mapping[str, ModelState], must_match: bool) -> float | str:
    """Return the reference model's `liked_from`. With `must_match`, all `models` must share it."""
    thresholds: dict[str, float | str] = {
        label: "any" if model.liked_from is None else model.liked_from
        for label, model in models.items()
    }
    if must_match and len(set(thresholds.values())) > 1:
        values = ", ".join(f"{label}: {value}" for label, value in thresholds.items())
        raise SettingsError(
            f"The `fitted` models have different thresholds for a positive rating ({values}). "
            "Set one for all of them with `liked_from`."
        )
    return thresholds[select_reference(models)]


def check_scales(scales: Mapping[str, Scale | None]) -> None:
    """Raise `DataError` if one of `scales` exceeds another by more than half the other's range."""
    rated_scales = [(label, scale) for label, scale in scales.items() if scale is not None]
    for (label, scale), (other_label, other) in permutations(rated_scales, 2):
        if scale.is_exceeded_by(other):
            raise DataError(
                f"The rating scale of {label} is {scale.low:g} to {scale.high:g}, and that of "
                f"{other_label} is {other.low:g} to {other.high:g}. Train them on one scale, or "
                "compare only their lists with `task='ranking'` and `liked_from='any'`."
            )


def _load_model(source: FittedSource) -> Recommender:
    if not isinstance(source, Recommender | str | os.PathLike):
        raise SettingsError(
            f"`fitted` takes trained models or their paths, not {type(source).__name__}."
        )
    return source if isinstance(source, Recommender) else load(source)


def _get_path(source: object) -> Path | None:
    """Return the absolute path of `source`, or None for a model in memory."""
    return Path(source).expanduser().absolute() if isinstance(source, str | os.PathLike) else None


def _list_distinct_sources(fitted: Any) -> list[FittedSource]:
    sources = fitted if isinstance(fitted, Sequence) and not isinstance(fitted, str) else [fitted]
    return list({_get_path(source) or id(source): source for source in sources}.values())


def _shorten_path(path: Path, paths: Sequence[Path | None]) -> str:
    """Return the shortest suffix of `path` that no other of `paths` ends with."""
    other_paths = [other for other in paths if other and other != path]
    length = 1
    while any(other.parts[-length:] == path.parts[-length:] for other in other_paths):
        length += 1
    return Path(*path.parts[-length:]).as_posix()
