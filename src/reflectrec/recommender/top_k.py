"""Top-K recommendations, with filters and the popularity fallback."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Integral
from typing import NamedTuple

import numpy as np
import polars as pl

from reflectrec.arrays import Array
from reflectrec.data.series import SeriesLookup
from reflectrec.errors import SettingsError
from reflectrec.execution import memory
from reflectrec.execution.context import RunContext
from reflectrec.execution.executor import map_ordered
from reflectrec.models.query_batch import QueryBatch
from reflectrec.models.scorer import Ranker
from reflectrec.ops.csr import CSRMatrix
from reflectrec.ops.top_k import TOP_K_KERNEL_THRESHOLD, select_top_k, select_top_k_products
from reflectrec.recommender.filters import NO_FILTER, ItemFilter
from reflectrec.recommender.queries import FALLBACK, MODEL, SOURCES, QueryUsers

_MAX_BLOCK_USERS = 4096
_MAX_BLOCK_ROWS = 250_000
_BYTES_PER_RESULT_ROW = 100


@dataclass(frozen=True)
class TopKOptions:
    k: int = 10
    item_filter: ItemFilter = NO_FILTER
    include_seen: bool = False

    def __post_init__(self) -> None:
        check_k(self.k)

    def select_rows(self, rows: Array) -> TopKOptions:
        """Return the options for the queried users at `rows`."""
        if not self.item_filter.is_per_user:
            return self
        return replace(self, item_filter=self.item_filter.select_rows(rows))


class TopKResult(NamedTuple):
    items: Array  # users × k item indices, padded with -1
    scores: Array
    sources: Array  # one index into SOURCES per user


type _Block = tuple[pl.Series, Array, TopKOptions]  # user IDs, their indices, and their options


def check_k(k: int) -> None:
    if not isinstance(k, int | Integral) or k < 1:
        raise SettingsError(f"`k` must be an integer of at least 1, not {k!r}.")


def recommend_top_k(
    query_users: QueryUsers, user_indices: Array, options: TopKOptions
) -> TopKResult:
    """Return a list for each of `user_indices`. A user without a history gets the fallback."""
    if (cached := _find_cached_top_k(query_users, user_indices, options)) is not None:
        return TopKResult(*cached, np.full(len(user_indices), MODEL))
    model_state, queries = query_users.model_state, query_users.build_queries(user_indices)
    ranker = None if model_state.ranking is None else model_state.ranking.ranker
    is_personal = queries.matrix.row_lengths > 0
    if ranker is None:
        is_personal &= query_users.mask_unrated_users(user_indices) >= 0
    sources = np.where(is_personal, query_users.source, FALLBACK)
    if is_personal.all():
        return TopKResult(
            *_compute_top_k(ranker, query_users, user_indices, queries, options), sources
        )
    shape = len(user_indices), min(options.k, queries.n_items)
    result = TopKResult(np.empty(shape, dtype=np.int32), np.empty(shape, dtype=np.float32), sources)
    for mask, group_ranker in (is_personal, ranker), (~is_personal, model_state.popular):
        if len(rows := np.flatnonzero(mask)):
            group_indices, group_options = user_indices[rows], options.select_rows(rows)
            cached = (
                _find_cached_top_k(query_users, group_indices, group_options)
                if mask is is_personal
                else None
            )
            result.items[rows], result.scores[rows] = cached or _compute_top_k(
                group_ranker, query_users, group_indices, queries.select_rows(rows), group_options
            )
    return result


def build_top_k_table(
    query_users: QueryUsers, user_ids: pl.Series, user_indices: Array, options: TopKOptions
) -> pl.DataFrame:
    """Return the lists of `user_ids`, whose indices are `user_indices`, as one table."""
    model_state, result = (
        query_users.model_state,
        recommend_top_k(query_users, user_indices, options),
    )
    if query_users.request_history is not None and len(
        missing_rows := (user_indices < 0).nonzero()[0]
    ):
        known_users = QueryUsers.from_state(model_state)
        known_indices = known_users.find_users(user_ids[missing_rows])
        known_result = recommend_top_k(
            known_users, known_indices, options.select_rows(missing_rows)
        )
        for array, values in zip(result, known_result, strict=True):
            array[missing_rows] = values
    rows, ranks = entries = (result.items >= 0).nonzero()
    items = result.items[entries]
    columns = [
        SeriesLookup(user_ids).gather_values("user", rows),
        pl.Series("rank", ranks + 1),
        model_state.items.gather_ids("item", items),
        pl.Series("score", result.scores[entries]),
        SOURCES.gather_ids("source", result.sources[rows]),
    ]
    return model_state.build_result_table(columns, items)


def check_result_size(
    query_users: QueryUsers, user_ids: pl.Series | None, options: TopKOptions
) -> None:
    """Raise an error if the lists would not fit in memory as one table."""
    user_count = len(query_users.users if user_ids is None else user_ids)
    row_count = user_count * min(options.k, len(query_users.model_state.items))
    if row_count > _MAX_BLOCK_ROWS:
        hint = "Decrease `k`, or iterate over recommend_blocks."
        memory.require_bytes(
            row_count * _BYTES_PER_RESULT_ROW, f"A table of {row_count:,} recommendations", hint
        )


def generate_top_k_blocks(
    query_users: QueryUsers,
    user_ids: pl.Series | None,
    options: TopKOptions,
    context: RunContext | None,
) -> Iterator[pl.DataFrame]:
    """Yield `build_top_k_table` for blocks of `user_ids`, or of all users, in bounded memory.

    With a `context`, the blocks run on its executor.
    """
    list_length = min(options.k, len(query_users.model_state.items))
    block_size = max(min(_MAX_BLOCK_ROWS // list_length, _MAX_BLOCK_USERS), 1)
    if user_ids is None:
        user_ids, user_indices = query_users.users.ids, np.arange(len(query_users.users))
    else:
        user_indices = query_users.find_users(user_ids)
    if context is None and len(user_indices) <= block_size:
        return iter([build_top_k_table(query_users, user_ids, user_indices, options)])

    def create_block(start: int) -> _Block:
        rows = np.arange(start, min(start + block_size, len(user_indices)))
        return user_ids.slice(start, block_size), user_indices[rows], options.select_rows(rows)

    blocks = map(create_block, range(0, max(len(user_indices), 1), block_size))
    return map_ordered(_build_block_table, query_users, blocks, context or RunContext())


def _build_block_table(query_users: QueryUsers, block: _Block, context: RunContext) -> pl.DataFrame:
    return build_top_k_table(query_users, *block)


def _find_cached_top_k(
    query_users: QueryUsers, user_indices: Array, options: TopKOptions
) -> tuple[Array, Array] | None:
    model_state = query_users.model_state
    cache = None if model_state.ranking is None else model_state.ranking.cache
    if cache is None or query_users.request_history is not None or options.include_seen:
        return None
    if options.item_filter.is_per_user or (user_indices < 0).any():
        return None
    histories = model_state.histories
    if histories.strengths is not None and not histories.matrix.row_lengths[user_indices].all():
        return None  # a user with only impressions or negative events gets the fallback
    return cache.get_cached_top_k(
        user_indices, min(options.k, len(model_state.items)), options.item_filter.mask
    )


def _compute_top_k(
    ranker: Ranker | None,
    query_users: QueryUsers,
    user_indices: Array,
    queries: QueryBatch,
    options: TopKOptions,
) -> tuple[Array, Array]:
    """Rank by `ranker`, or by the predicted rating if it is None."""
    excluded = (
        CSRMatrix.zeros(len(queries), queries.n_items) if options.include_seen else queries.seen
    )
    item_filter = options.item_filter
    if len(queries) > TOP_K_KERNEL_THRESHOLD and not item_filter.is_per_user:
        if ranker is not None:
            embeddings = ranker.get_embeddings(queries)
        elif embeddings := query_users.predictor.get_embeddings():
            embeddings = embeddings[0][user_indices], embeddings[1]
        if embeddings:
            return select_top_k_products(*embeddings, options.k, excluded, item_filter.mask)

    def score_rows(rows: Array) -> Array:
        if ranker is None:
            scores = query_users.predictor.score_items(user_indices[rows], queries.n_items)
        else:
            scores = ranker.score_items(
                queries if len(rows) == len(queries) else queries.select_rows(rows)
            )
        return item_filter.mask_scores(scores, rows)

    return select_top_k(score_rows, options.k, excluded, item_filter.mask)
