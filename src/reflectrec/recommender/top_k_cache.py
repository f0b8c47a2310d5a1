"""Each known user's top items, precomputed for a ranker that is slow to query."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from reflectrec.arrays import Array
from reflectrec.models.query_batch import QueryBatch
from reflectrec.models.scorer import Ranker
from reflectrec.serialization.base import Serializable, declare_array

CACHED_ITEM_COUNT = 100
_MAX_SCORE_COUNT = 200_000_000  # users × items; above it, each fit and update would be too slow


@dataclass(frozen=True)
class TopKCache(Serializable, kind="top-k-cache"):
    items: Array = declare_array("user")  # unseen items, best first; -1 is padding
    scores: Array = declare_array("user")

    @classmethod
    def from_queries(cls, ranker: Ranker, queries: QueryBatch) -> Self:
        return cls(*ranker.recommend_top_k(queries, CACHED_ITEM_COUNT))

    def refresh_rows(self, ranker: Ranker, queries: QueryBatch, changed_rows: Array) -> TopKCache:
        """Recompute `changed_rows`. `queries` has all users, including any new ones."""
        padding = (0, len(queries) - len(self.items)), (0, 0)
        items, scores = np.pad(self.items, padding), np.pad(self.scores, padding)
        items[changed_rows], scores[changed_rows] = ranker.recommend_top_k(
            queries.select_rows(changed_rows), items.shape[1]
        )
        return TopKCache(items, scores)

    def get_cached_top_k(
        self, users: Array, k: int, item_mask: Array | None
    ) -> tuple[Array, Array] | None:
        """Return the top `k` items in `item_mask` and their scores. None if too few are cached."""
        if k > self.items.shape[1]:
            return None
        if item_mask is None:
            return self.items[users, :k], self.scores[users, :k]
        items = self.items[users]
        is_allowed = item_mask[items] | (items < 0)
        if (is_allowed.sum(axis=1) < k).any():
            return None
        columns = np.argsort(~is_allowed, axis=1, kind="stable")[:, :k]
        return items[np.arange(len(users))[:, None], columns], self.scores[users[:, None], columns]


def build_top_k_cache(ranker: Ranker, queries: QueryBatch) -> TopKCache | None:
    """Return the cache for `queries`, which has all users, if `ranker` benefits from one."""
    if ranker.is_expensive and len(queries) * queries.n_items <= _MAX_SCORE_COUNT:
        return TopKCache.from_queries(ranker, queries)
    return None
