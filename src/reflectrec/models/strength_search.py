"""Chooses how counts, quantities and event types become strengths, on the validation rows."""

from dataclasses import replace

import numpy as np

from reflectrec.data.pair_totals import PairTotals
from reflectrec.data.strengths import BINARY, StrengthTransform
from reflectrec.execution.context import RunContext
from reflectrec.models.linear.defaults import estimate_l2
from reflectrec.models.linear.search import SEARCH_K, climb_to_maximum
from reflectrec.models.linear.slim import SLIM
from reflectrec.models.training_data import MIN_VALIDATION_USERS, TrainingData
from reflectrec.models.validation import compute_validation_ndcg

# The search starts in the middle of each. No power is 0, so that more always outranks less.
_POWERS = {
    "quantity_power": (0.03, 0.12, 0.25, 0.4, 0.6),
    "count_power": (0.03, 0.25, 0.5, 0.75, 1.0),
    "type_power": (0.1, 0.3, 1.0, 1.5),
}
_MAX_SEARCH_PAIRS = 300_000
_TIME_FRACTION = 0.15
# One fast model stands in for all, which can then share the strengths.
_PROXY_MODEL = SLIM(neighbors=100, sweeps=3)


def choose_transform(
    training_data: TrainingData, context: RunContext, has_fixed_weights: bool
) -> StrengthTransform:
    """Return the transform for `training_data`. A power stays 0 if its input never varies.

    With `has_fixed_weights`, the event types keep their weights.
    """
    events = training_data.events
    if events.is_plain and events.pair_count == len(events) - events.is_superseded.sum():
        return BINARY
    names = _list_varying_powers(events.pair_totals, has_fixed_weights)
    transform = replace(
        BINARY,
        **{name: _POWERS[name][len(_POWERS[name]) // 2] for name in names},  # type: ignore[arg-type]
        implied_rating=None if events.is_plain else training_data.positive_threshold,
    )
    sample = _sample_users(training_data.with_transform(transform), context.create_rng(2))
    search_context = context.allocate_time(_TIME_FRACTION)
    if names and len(sample.validation_queries[0]) >= MIN_VALIDATION_USERS:
        transform = _search_powers(transform, names, sample, search_context)
    return transform.normalize(events.pair_totals)


def _list_varying_powers(totals: PairTotals, has_fixed_weights: bool) -> list[str]:
    quantities = [each.quantities for each in totals.by_type]
    is_varying = {
        "quantity_power": any(
            each is not None and np.fmin.reduce(each) < np.fmax.reduce(each) for each in quantities
        ),
        "count_power": any((each.counts != 1).any() for each in totals.by_type),
        "type_power": len({each.weight for each in totals.by_type}) > 1 and not has_fixed_weights,
    }
    return [name for name in _POWERS if is_varying[name]]


def _sample_users(training_data: TrainingData, rng: np.random.Generator) -> TrainingData:
    """Return the events of random users who have about `_MAX_SEARCH_PAIRS` pairs in all."""
    events = training_data.events
    if events.pair_count <= _MAX_SEARCH_PAIRS:
        return training_data
    user_count = events.n_users * _MAX_SEARCH_PAIRS // events.pair_count + 1
    return training_data.select_users(np.sort(rng.permutation(events.n_users)[:user_count]))


def _search_powers(
    transform: StrengthTransform, names: list[str], sample: TrainingData, context: RunContext
) -> StrengthTransform:
    """Optimize each of the powers in `names` in turn."""
    scores: dict[str, float] = {}

    def score_transform(candidate: StrengthTransform) -> float:
        if (key := repr(candidate)) not in scores:
            data = sample.with_transform(candidate.normalize(sample.train_events.pair_totals))
            solve = _PROXY_MODEL.create_solver(data.train, _PROXY_MODEL.create_weighting(data))
            ranker = solve(estimate_l2(data.train.statistics, _PROXY_MODEL.l2_factor))
            scores[key] = compute_validation_ndcg(ranker, data, SEARCH_K)
        return scores[key]

    def optimize_power(start: StrengthTransform, name: str) -> StrengthTransform:
        def set_power(power: float) -> StrengthTransform:
            return replace(start, **{name: power})  # type: ignore[arg-type]

        return climb_to_maximum(_POWERS[name], set_power, score_transform, context)[1]

    for name in names:
        transform = optimize_power(transform, name)
    return transform
