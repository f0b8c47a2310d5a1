"""Chooses the two weights of a `FunnelRanker` on the validation events."""

from dataclasses import replace

import numpy as np

from reflectrec.arrays import Array
from reflectrec.data.event_types import Meaning
from reflectrec.data.events import EventLog
from reflectrec.data.interactions import Interactions
from reflectrec.metrics.ranking import compute_ndcg, find_hits
from reflectrec.models.ensemble.features import SCORE_COMPRESSION
from reflectrec.models.fit_result import FitResult
from reflectrec.models.query_batch import QueryBatch
from reflectrec.models.scorer import Ranker
from reflectrec.models.training_data import MIN_VALIDATION_USERS, TrainingData
from reflectrec.models.wrappers.funnel import (
    FunnelRanker,
    compute_interests,
    compute_log_conversions,
)
from reflectrec.ops.csr import CSRMatrix
from reflectrec.ops.top_k import select_top_k

# The first of each applies unless validation shows that another is better.
_CONVERSION_WEIGHTS = 0.25, 0.0, 0.5, 1.0
_INTEREST_WEIGHTS = 2.0, 0.0, 1.0, 4.0, 8.0, 16.0, 32.0, -2.0, -8.0, -32.0
_CANDIDATE_COUNT = 100


def fit_funnel(result: FitResult[Ranker], training_data: TrainingData) -> FitResult[Ranker]:
    """Wrap the scorers of `result`.

    The targets are the consumed validation pairs or, in a log without consumption, all positive
    ones. There, a negative weight removes the items that users do not view twice.
    """
    has_consumption = bool(training_data.train.find_consumed().any())
    validation = training_data.validation
    targets = validation.select_rows(validation.find_consumed()) if has_consumption else validation
    conversions = compute_log_conversions(training_data.train)
    compression = None if result.validation_scorer.returns_logits else SCORE_COMPRESSION
    ranker = FunnelRanker(result.validation_scorer, conversions, 0.0, 0.0, compression)
    if has_consumption:
        weight = _choose_conversion_weight(ranker, targets, training_data)
        ranker = replace(ranker, conversion_weight=weight)
    history = _select_history(training_data, has_consumption)
    weights = _INTEREST_WEIGHTS if has_consumption else tuple(sorted(_INTEREST_WEIGHTS))
    weight = _choose_interest_weight(weights, ranker, targets, history, training_data)
    ranker = replace(ranker, interest_weight=weight)
    final_conversions = compute_log_conversions(training_data.full)
    settings = {"conversion_weight": ranker.conversion_weight, "interest_weight": weight}
    return replace(
        result,
        validation_scorer=ranker,
        final_scorer=replace(ranker, base=result.final_scorer, log_conversions=final_conversions),
        settings=result.settings | settings,
    )


def _choose_conversion_weight(
    ranker: FunnelRanker, targets: Interactions, training_data: TrainingData
) -> float:
    """Return the weight that best ranks the `targets` that are new to their users."""
    targets = training_data.select_targets(targets, training_data.train_events)
    if len(users := training_data.sample_users(targets)) < MIN_VALIDATION_USERS:
        return _CONVERSION_WEIGHTS[0]
    queries = training_data.build_queries(training_data.train_events, users)
    items, scores = _select_new_items(ranker, queries)
    relevant = targets.by_user.select_rows(users)
    features = ranker.log_conversions[items]
    return _choose_weight(_CONVERSION_WEIGHTS, items, scores, features, relevant)


def _choose_interest_weight(
    weights: tuple[float, ...],
    ranker: FunnelRanker,
    targets: Interactions,
    history: EventLog,
    training_data: TrainingData,
) -> float:
    """Return which of `weights` best ranks viewed and new items together, after `history`."""
    pairs = history.aggregate_pairs()
    assert pairs.is_seen is not None
    targets = training_data.select_targets(targets, pairs.select_rows(pairs.is_seen))
    if len(users := training_data.sample_users(targets)) < MIN_VALIDATION_USERS:
        return weights[0]
    queries = training_data.build_queries(history, users)
    interests = compute_interests(queries.histories)
    viewed_items, features = select_top_k(
        lambda rows: interests.select_rows(rows).to_scipy().toarray(),
        _CANDIDATE_COUNT,
        queries.seen,
    )
    viewed_items[features <= 0] = -1
    new_items, new_scores = _select_new_items(ranker, queries)
    blocks = np.array_split(np.arange(len(users)), len(users) // 256 + 1)
    viewed_scores = [
        ranker.score_candidates(queries.select_rows(b), viewed_items[b]) for b in blocks
    ]
    return _choose_weight(
        weights,
        np.hstack([viewed_items, new_items]),
        np.hstack([np.vstack(viewed_scores), new_scores]),
        np.hstack([features.clip(min=0), np.zeros_like(new_scores)]),
        targets.by_user.select_rows(users),
    )


def _select_history(training_data: TrainingData, has_consumption: bool) -> EventLog:
    """Return the events from which the validation targets are predicted.

    A random split holds out whole pairs, so it gets back the views that led to the targets.
    """
    events, is_validation = training_data.events, training_data.is_validation
    if is_validation is None or training_data.validation_method != "random":
        return training_data.train_events
    is_restored = events.meanings == Meaning.INTEREST
    if not has_consumption:
        is_restored &= False if events.is_latest is None else ~events.is_latest
    return events.select_rows(~is_validation | is_restored)


def _select_new_items(ranker: Ranker, queries: QueryBatch) -> tuple[Array, Array]:
    """Return the best items that are not in each history, and their scores."""
    return select_top_k(
        lambda rows: ranker.score_items(queries.select_rows(rows)),
        _CANDIDATE_COUNT,
        queries.histories.pairs,
    )


def _choose_weight(
    weights: tuple[float, ...], items: Array, scores: Array, features: Array, relevant: CSRMatrix
) -> float:
    """Return the weight with the best NDCG of `items`, ordered by scores + weight·features.

    Each gain over the first weight is reduced by its standard error, since targets are few.
    """
    hits, k = find_hits(items, relevant), min(items.shape[1], _CANDIDATE_COUNT)

    def compute_user_ndcg(weight: float) -> Array:
        order = np.argsort(-(scores + weight * features), axis=1, kind="stable")[:, :k]
        return compute_ndcg(np.take_along_axis(hits, order, axis=1), relevant.row_lengths, k)

    gains = np.array(list(map(compute_user_ndcg, weights)))
    gains -= gains[0].copy()
    return weights[np.argmax(gains.mean(axis=1) - gains.std(axis=1) / np.sqrt(len(items)))]
