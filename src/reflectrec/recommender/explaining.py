"""Explains a score by rescoring the user's history without each of its items."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from reflectrec.arrays import Array
from reflectrec.data.events import EventLog
from reflectrec.data.histories import Histories
from reflectrec.data.scale import Scale
from reflectrec.models.head import Head
from reflectrec.models.query_batch import QueryBatch
from reflectrec.recommender.queries import HISTORY, SOURCES, QueryUsers
from reflectrec.recommender.state import ModelState

# Omitting each item in turn costs the square of the history's length, which this bounds.
_MAX_SCORED_ENTRIES = 256**2
_MIN_CANDIDATE_COUNT = 32
_HISTORY_BLOCK_SIZE = 128

type HistoryScorer = Callable[[EventLog], Array]  # one score per user of the log


def build_explanation_table(
    query_users: QueryUsers, user_index: int, item_index: int, k: int, head: Head
) -> pl.DataFrame:
    """Return the `k` items of the user's history with the largest effect on the item's score."""
    model_state, query = query_users.model_state, query_users.build_queries(np.array([user_index]))
    events = query.histories.to_events()
    events = events.select_rated() if head == "rating" else events
    pairs = events.aggregate_pairs()
    score_histories = _create_scorer(model_state, query, item_index, head)
    candidates = _select_candidates(events, score_histories, k)
    # Subset 0 is the whole history, and each other one omits one candidate.
    is_included = np.append(-1, candidates)[:, None] != np.arange(len(pairs))
    subset_indices, pair_indices = np.nonzero(is_included)
    scores = _score_subsets(events, score_histories, subset_indices, pair_indices, len(is_included))
    effects = scores[0] - scores[1:]
    selected_indices = _select_largest_effects(effects, k)
    top_pairs = pairs.select_rows(candidates[selected_indices])
    ratings = _restore_ratings(top_pairs.ratings, model_state.scale)
    # A rating head has learned a known user's vector, so only the folded-in score is explained.
    source = query_users.source if head == "ranking" else HISTORY
    columns = [
        pl.Series("rank", np.arange(1, len(top_pairs) + 1)),
        model_state.items.gather_ids("item", top_pairs.items),
        pl.Series("rating", ratings, nan_to_null=True),
        pl.Series("effect", effects[selected_indices]),
        pl.Series("score", np.full(len(top_pairs), scores[0])),
        SOURCES.gather_ids("source", np.full(len(top_pairs), source)),
    ]
    return model_state.build_result_table(columns, top_pairs.items)


def _create_scorer(
    model_state: ModelState, query: QueryBatch, item_index: int, head: Head
) -> HistoryScorer:
    """Return a function that scores the item for variants of the history of the single `query`."""
    if head == "ranking" and (ranking := model_state.ranking) is not None:

        def score_with_ranker(events: EventLog) -> Array:
            rows = np.zeros(events.n_users, dtype=np.int64)
            queries = QueryBatch(
                Histories.from_events(events),
                query.user_indices[rows],
                query.user_attributes.select_rows(rows),
                query.timestamp,
            )
            return ranking.ranker.score_candidates(queries, np.full((len(queries), 1), item_index))[
                :, 0
            ]

        return score_with_ranker
    rating, scale = model_state.require_rating_head()

    def score_with_predictor(events: EventLog) -> Array:
        users = np.arange(events.n_users)
        predictor = rating.predictor.fold_in_users(events.aggregate_pairs())
        values = predictor.score_pairs(users, np.full(len(users), item_index))
        # In the input's units, but not clipped, which would hide effects at the ends of the scale.
        return scale.middle + (values - scale.to_model(scale.middle)) * scale.unit

    return score_with_predictor


def _select_candidates(events: EventLog, score_histories: HistoryScorer, k: int) -> Array:
    """Return all pair indices or, in a long history, those with the most effect when alone."""
    pair_indices = np.arange(pair_count := len(events.aggregate_pairs()))
    max_count = max(_MAX_SCORED_ENTRIES // max(pair_count, 1), _MIN_CANDIDATE_COUNT, 2 * k)
    if pair_count <= max_count:
        return pair_indices
    scores = _score_subsets(events, score_histories, pair_indices, pair_indices, pair_count)
    order, negative_count = np.argsort(-scores, kind="stable"), max_count // 4
    return np.append(order[: max_count - negative_count], order[-negative_count:])


def _score_subsets(
    events: EventLog,
    score_histories: HistoryScorer,
    subset_indices: Array,
    pair_indices: Array,
    subset_count: int,
) -> Array:
    """Score `subset_count` histories. Subset `subset_indices[n]` has the pair `pair_indices[n]`."""
    blocks = []
    for start in range(0, subset_count, _HISTORY_BLOCK_SIZE):
        block_size = min(_HISTORY_BLOCK_SIZE, subset_count - start)
        block = slice(*subset_indices.searchsorted([start, start + block_size]))
        users, rows = (subset_indices[block] - start).astype(np.int32), pair_indices[block]
        if events.is_latest is not None:
            indptr, rows = events.find_pair_events(rows)
            users = users.repeat(np.diff(indptr))
            order = np.lexsort((rows, users))  # restores the input order within each subset
            users, rows = users[order], rows[order]
        subsets = replace(events.select_rows(rows), users=users, n_users=block_size)
        blocks.append(score_histories(subsets))
    return np.concatenate(blocks)


def _select_largest_effects(effects: Array, k: int) -> Array:
    """Return the indices of the largest positive effect and of the largest others by magnitude.

    They are in descending order of effect.
    """
    magnitudes = np.abs(effects)
    if len(effects) and effects.max() > 0:
        magnitudes[effects.argmax()] = np.inf
    indices = np.argsort(-magnitudes, kind="stable")[: min(k, np.count_nonzero(magnitudes))]
    return indices[np.argsort(-effects[indices], kind="stable")]


def _restore_ratings(ratings: Array, scale: Scale | None) -> Array:
    """Return stored ratings in the input's units, without float32's rounding error."""
    if scale is None:
        return ratings.astype(np.float64)
    digits = 6 - math.ceil(math.log10(scale.high - scale.low or 1))
    return scale.from_model(ratings).round(digits)
