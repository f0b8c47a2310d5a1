"""Fits a model's heads to a data set, and reports their validation scores and the baselines'."""

import math
from contextlib import suppress
from dataclasses import replace
from operator import methodcaller
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python

from reflectrec.arrays import Array
from reflectrec.data.dataset import Dataset
from reflectrec.data.event_types import UNTYPED
from reflectrec.data.histories import Histories
from reflectrec.data.scale import Scale
from reflectrec.data.strengths import BINARY, POWER_NAMES
from reflectrec.errors import DataError, SettingsError, TrainingError
from reflectrec.execution.context import RunContext
from reflectrec.models.base import Model
from reflectrec.models.baselines.bias import Bias
from reflectrec.models.baselines.popular import Popular
from reflectrec.models.baselines.scorer import PopularityRanker
from reflectrec.models.baselines.train import solve_biases
from reflectrec.models.config import FunnelConfig
from reflectrec.models.fit_result import FitResult
from reflectrec.models.head import Head
from reflectrec.models.registry import get_plugin_package
from reflectrec.models.scorer import Ranker
from reflectrec.models.strength_search import choose_transform
from reflectrec.models.training_data import MIN_VALIDATION_USERS, TrainingData
from reflectrec.models.validation import (
    VALIDATION_K,
    compute_validation_ndcg,
    compute_validation_rmse,
)
from reflectrec.models.wrappers.funnel_fit import fit_funnel
from reflectrec.recommender.checkpoint import validate_checkpoint_directory
from reflectrec.recommender.fallback import fit_fallback
from reflectrec.recommender.intervals import IntervalCalibration
from reflectrec.recommender.state import ModelState, RatingHead, scale_liked_from
from reflectrec.serialization.tree import quantize_arrays
from reflectrec.training.schedule import LearningCurve

_RATING_TIME_FRACTION = 0.6  # of a time limit, if there are two heads
_FINITE_CHECK_PAIR_COUNT = 256
_HEADS_BY_TASK: dict[str, tuple[Head, ...]] = {
    "rating": ("rating",),
    "ranking": ("ranking",),
    "both": ("rating", "ranking"),
}


def fit_model(
    dataset: Dataset,
    model: Model,
    context: RunContext,
    task: str | None = None,
    liked_from: float | str | None = None,
) -> ModelState:
    """Fit the heads that `task` names; by default, all that `model` and `dataset` allow."""
    if len(dataset) < 2:
        raise DataError("The data has only one row, not counting repeats. Training needs two.")
    heads = choose_heads(dataset, model, task)
    min_liked_rating = choose_liked_from(dataset, liked_from)
    scale, events = dataset.model_scale, dataset.scale_events()
    settings = model.model_dump(mode="json")
    threshold = scale_liked_from(min_liked_rating, scale)
    training_data = TrainingData(
        events, threshold, dataset.user_attributes, dataset.item_attributes
    )
    if context.checkpoint_directory is not None:
        options = {"model": model.name, "settings": settings, "liked_from": min_liked_rating}
        validate_checkpoint_directory(
            context.checkpoint_directory, events, seed=context.seed, **options
        )
    ranking_context = context.create_child("ranking")
    ranking_data = training_data
    if "ranking" in heads or not events.is_plain:  # the fallback list needs strengths too
        ranking_data = _prepare_ranking_data(training_data, dataset, ranking_context)
    rating = ranker = None
    head_reports = {}
    if "rating" in heads and scale:
        head_context = context.allocate_time(_RATING_TIME_FRACTION if "ranking" in heads else 1.0)
        rating, head_reports["rating"] = _fit_rating(
            model, training_data, scale, head_context.create_child("rating")
        )
    if "ranking" in heads:
        ranker, head_reports["ranking"] = _fit_ranking(model, ranking_data, ranking_context)
    report = {
        "model": model.name,
        "settings": settings,
        "seed": context.seed,
        "heads": head_reports,
    }
    members = [member for head in head_reports.values() for member in head["members"]]
    names = [model.name, *(member["name"] for member in members)]
    if plugins := {name: package for name in names if (package := get_plugin_package(name))}:
        report["plugins"] = plugins
    model_state = ModelState(
        users=dataset.users,
        items=dataset.items,
        user_attributes=dataset.user_attributes,
        item_attributes=dataset.item_attributes,
        histories=Histories.from_events(ranking_data.events),
        baskets=dataset.baskets,
        scale=scale,
        liked_from=min_liked_rating,
        rating=rating,
        ranking=None,
        popular=PopularityRanker.from_interactions(ranking_data.full, threshold),
        frame_format=dataset.frame_format,
        report=to_jsonable_python(report, inf_nan_mode="null", fallback=methodcaller("tolist")),
        schema=dataset.schema,
    )
    if ranker is None:
        return model_state
    first_query = model_state.build_queries().select_rows(np.arange(1))
    _require_finite(ranker.score_items(first_query), model)
    return model_state.with_ranker(ranker)


def choose_heads(dataset: Dataset, model: Model, task: str | None) -> tuple[Head, ...]:
    if task is not None and task not in _HEADS_BY_TASK:
        raise SettingsError(f"`task` must be rating, ranking or both, not {task!r}.")
    heads = model.heads if task is None else _HEADS_BY_TASK[task]
    if missing_heads := [head for head in heads if head not in model.heads]:
        raise SettingsError(
            f"{model.name} has no {missing_heads[0]} head. Omit `task`, or choose another model."
        )
    if "rating" not in heads or (dataset.scale and not np.isnan(dataset.events.ratings).all()):
        return heads
    if task is None and "ranking" in heads:
        return ("ranking",)
    hint = "`task='ranking'`" if "ranking" in model.heads else "a model that ranks, such as auto"
    raise SettingsError(f"The data has no ratings to learn from. Use {hint}, or `rating_col`.")


def choose_liked_from(dataset: Dataset, liked_from: float | str | None) -> float | None:
    """Return the lowest positive rating in the input's units, or None if every row is positive."""
    if liked_from == "any":
        return None
    ratings = dataset.latest_ratings
    if liked_from is None:
        if (scale := dataset.model_scale) is None:
            return None
        # The tolerance excludes the middle rating itself, whatever its rounding error.
        is_above_middle = ratings > scale.middle + 1e-6 * scale.unit
        return float(ratings[is_above_middle].min()) if is_above_middle.any() else None
    try:
        min_rating = float(liked_from)
    except ValueError:
        min_rating = math.nan
    if not math.isfinite(min_rating):
        raise SettingsError(f"`liked_from` must be a rating or 'any', not {liked_from!r}.")
    if not (ratings >= min_rating).any():
        raise SettingsError(
            f"No rating is {min_rating:g} or more. "
            "Decrease `liked_from`, or use `liked_from='any'`."
        )
    return min_rating


def split_for_head(training_data: TrainingData, head: Head, context: RunContext) -> TrainingData:
    """Return the events from which `head` learns, with a validation split."""
    events = training_data.events
    if head == "rating":
        rated_events = events.select_rated()
        if not events.is_plain or events.transform != BINARY:
            rated_events = replace(
                rated_events, event_types=None, weights=None, type_table=UNTYPED, transform=BINARY
            )
        training_data = replace(training_data, events=rated_events, positive_threshold=None)
    elif events.timestamps is not None and events.has_interest:
        # Only later events show whether a view leads to a purchase.
        with suppress(DataError):
            by_time = training_data.split(context.create_rng(), "time")
            user_counts = by_time.train_events.user_counts[by_time.validation.user_counts > 0]
            if np.count_nonzero(user_counts) >= MIN_VALIDATION_USERS:
                return by_time
    return training_data.split(context.create_rng())


def _prepare_ranking_data(
    training_data: TrainingData, dataset: Dataset, context: RunContext
) -> TrainingData:
    """Return `training_data` with a validation split, and with the strengths chosen on it."""
    training_data = split_for_head(training_data, "ranking", context)
    requested_weights = dict(dataset.schema.options.get("event_weight", {})).values()
    has_fixed_weights = any(not isinstance(each, str) and each > 0 for each in requested_weights)
    transform = choose_transform(training_data, context, has_fixed_weights)
    return training_data if transform == BINARY else training_data.with_transform(transform)


def _fit_rating(
    model: Model, training_data: TrainingData, scale: Scale, context: RunContext
) -> tuple[RatingHead, dict[str, Any]]:
    training_data = split_for_head(training_data, "rating", context)
    result = model.fit_rating(training_data, context)
    predictor = quantize_arrays(result.final_scorer)
    full, validation = training_data.full, training_data.validation
    sample = slice(_FINITE_CHECK_PAIR_COUNT)
    _require_finite(predictor.score_pairs(full.users[sample], full.items[sample]), model)
    predictions = validation.ratings
    if len(validation):
        predictions = result.validation_scorer.predict(
            validation.users, validation.items, validation.timestamps
        )
    intervals = IntervalCalibration.from_validation(training_data.train, validation, predictions)
    score = compute_validation_rmse(result.validation_scorer, training_data)
    baseline_score = compute_validation_rmse(solve_biases(training_data.train), training_data)
    report = _build_report(result, "rmse", score, Bias.name, baseline_score, scale.unit)
    return RatingHead(predictor, fit_fallback(training_data, result), intervals), report


def _fit_ranking(
    model: Model, training_data: TrainingData, context: RunContext
) -> tuple[Ranker, dict[str, Any]]:
    if not len(training_data.train):
        raise DataError(
            "The data has no positive events to learn from: every pair is only shown, negative or "
            "undone. Give an event type a positive `event_weight`."
        )
    result = model.fit_ranking(training_data, context)
    if isinstance(model, FunnelConfig) and model.use_funnel and training_data.events.has_interest:
        result = fit_funnel(result, training_data)
    baseline = PopularityRanker.from_interactions(
        training_data.train, training_data.positive_threshold
    )
    score = compute_validation_ndcg(result.validation_scorer, training_data)
    baseline_score = compute_validation_ndcg(baseline, training_data)
    report = _build_report(result, f"ndcg@{VALIDATION_K}", score, Popular.name, baseline_score, 1.0)
    if (transform := training_data.events.transform) != BINARY:
        report["strengths"] = {name: getattr(transform, name) for name in POWER_NAMES}
    return quantize_arrays(result.final_scorer), report


def _require_finite(scores: Array, model: Model) -> None:
    if not np.isfinite(scores).all():
        raise TrainingError(
            f"{model.name} diverged: its scores are not finite. "
            "Use settings closer to its defaults."
        )


def _build_report(
    result: FitResult[Any],
    metric: str,
    score: float,
    baseline_name: str,
    baseline_score: float,
    unit: float,
) -> dict[str, Any]:
    """Multiply the scores by `unit`. The report has no timings, so equal models are equal files."""

    def scale_curve(curve: LearningCurve) -> list[tuple[float, float]]:
        return [(epoch, value * unit) for epoch, value in curve]

    return {
        "metric": metric,
        "score": score * unit,
        "baseline": {"name": baseline_name, "score": baseline_score * unit},
        "settings": result.settings,
        "members": [
            vars(member) | {"score": member.score * unit, "curve": scale_curve(member.curve)}
            for member in result.members
        ],
        "curve": scale_curve(result.curve),
    }
