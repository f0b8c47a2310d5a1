"""Fits the ranking ensemble's weights, and validates them in each band of history length."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from reflectrec.arrays import Array
from reflectrec.metrics.ranking import compute_ndcg, find_hits
from reflectrec.models.ensemble.bands import find_band_starts, select_band_weights
from reflectrec.models.ensemble.candidates import CandidateSet
from reflectrec.models.ensemble.features import (
    SCORE_COMPRESSION,
    center_log_counts,
    fit_log_count_bounds,
)
from reflectrec.models.ensemble.regression import fit_softmax_weights
from reflectrec.models.ensemble.scorer import RankingEnsemble
from reflectrec.models.query_batch import QueryBatch
from reflectrec.models.scorer import Ranker
from reflectrec.models.training_data import TrainingData
from reflectrec.models.validation import VALIDATION_K
from reflectrec.ops.csr import CSRMatrix


def fit_ranking_ensemble(
    members: Sequence[Ranker], training_data: TrainingData, rng: np.random.Generator
) -> tuple[RankingEnsemble, Array] | None:
    """Fit an ensemble of `members`, which must not have been trained on the validation rows.

    Returns:
        The ensemble and one normalized weight per member, nonzero exactly for those that it keeps.
        None unless the ensemble's validation NDCG exceeds every member's.
    """
    queries, relevant = training_data.ensemble_validation_queries
    if not len(queries):
        return None
    candidates = CandidateSet.from_members(members, queries, rng)
    history_lengths = queries.matrix.row_lengths
    # A user's total target weight is at most the square root of their validation item count.
    targets = find_hits(candidates.items, relevant) / np.sqrt(relevant.row_lengths)[:, None]
    if not (has_target := (targets * candidates.is_top).any(axis=1)).any():
        return None
    item_counts, top_items = training_data.train.item_counts, candidates.top_items[:, has_target]
    popularity_bounds = fit_log_count_bounds(item_counts[top_items[top_items >= 0]])
    activity_bounds = fit_log_count_bounds(history_lengths[has_target])
    popularity = center_log_counts(item_counts, popularity_bounds)
    weights = fit_softmax_weights(
        candidates, targets, popularity, center_log_counts(history_lengths, activity_bounds)
    )
    ensemble = RankingEnsemble(
        tuple(members), weights, popularity, activity_bounds, popularity_bounds, SCORE_COMPRESSION
    )
    member_ndcg = np.array([_compute_ndcg(items, relevant) for items in candidates.top_items])
    ensemble, ensemble_ndcg = apply_band_fallbacks(ensemble, queries, relevant, member_ndcg)
    # The additional users with long histories would bias the overall mean.
    sample_size = len(training_data.validation_queries[0])
    if not ensemble_ndcg[:sample_size].mean() > member_ndcg[:, :sample_size].mean(axis=1).max():
        return None
    mean_weights = ensemble.compute_coefficients(history_lengths)[0][:, :-1].mean(axis=0)
    if not mean_weights.any():
        return None
    return _select_members(ensemble, mean_weights != 0), mean_weights / np.abs(mean_weights).sum()


def apply_band_fallbacks(
    ensemble: RankingEnsemble, queries: QueryBatch, relevant: CSRMatrix, member_ndcg: Array
) -> tuple[RankingEnsemble, Array]:
    """Return `ensemble`, changed in the bands where a member is better, and its NDCG per user.

    `member_ndcg` is members × users; `queries` and `relevant` have one row per user.
    """

    def compute_ensemble_ndcg(rows: Array, weights: Array) -> Array:
        band_ensemble = _select_members(
            replace(ensemble, weights=weights), weights[:-1].any(axis=1)
        )
        items = band_ensemble.recommend_top_k(queries.select_rows(rows), VALIDATION_K)[0]
        return _compute_ndcg(items, relevant.select_rows(rows))

    starts = find_band_starts(queries.matrix.row_lengths)
    bands = np.searchsorted(starts, queries.matrix.row_lengths, side="right")
    ensemble_ndcg, band_weights = np.empty(len(queries)), []
    for band in range(len(starts) + 1):
        rows = np.flatnonzero(bands == band)
        weights, ensemble_ndcg[rows] = select_band_weights(
            ensemble.weights, member_ndcg[:, rows], partial(compute_ensemble_ndcg, rows)
        )
        band_weights.append(weights)
    ensemble = replace(
        ensemble, weights=band_weights[0], band_starts=starts, band_weights=tuple(band_weights[1:])
    )
    return ensemble, ensemble_ndcg


def _compute_ndcg(items: Array, relevant: CSRMatrix) -> Array:
    hits = find_hits(items[:, :VALIDATION_K], relevant)
    return compute_ndcg(hits, relevant.row_lengths, VALIDATION_K)


def _select_members(ensemble: RankingEnsemble, is_selected: Array) -> RankingEnsemble:
    rows = np.append(is_selected, True)
    return replace(
        ensemble,
        members=tuple(ensemble.members[index] for index in np.flatnonzero(is_selected)),
        weights=ensemble.weights[rows],
        band_weights=tuple(weights[rows] for weights in ensemble.band_weights),
    )
