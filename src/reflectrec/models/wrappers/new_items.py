"""Extends a ranking head to items that were added after training."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from reflectrec.arrays import Array
from reflectrec.data.interactions import Interactions
from reflectrec.models.query_batch import QueryBatch
from reflectrec.models.scorer import Ranker
from reflectrec.models.training_data import TrainingData, is_positive
from reflectrec.models.wrappers.base import RankerWrapper
from reflectrec.ops.csr import CSRMatrix
from reflectrec.ops.top_k import select_top_k
from reflectrec.serialization.tree import quantize_arrays

_NEIGHBOR_COUNT = 8


@dataclass(frozen=True)
class NewItemRanker(RankerWrapper, kind="extended"):
    """Scores each new item from the trained items whose users are most similar to its own.

    In a history, a new item is replaced by its nearest neighbor. Its score is the weighted mean of
    its neighbors' scores, shrunk towards the mean score if it has fewer positives than they do.
    """

    base_item_count: int  # the index of the first new item
    neighbors: Array  # new items × neighbors, nearest first; -1 is padding
    weights: Array  # the same shape; each row sums to at most 1

    def score_items(self, queries: QueryBatch) -> Array:
        return self.append_new_item_scores(
            self.base.score_items(self.map_to_trained_items(queries))
        )

    def score_candidates(self, queries: QueryBatch, item_indices: Array) -> Array:
        if (item_indices < self.base_item_count).all():
            return self.base.score_candidates(self.map_to_trained_items(queries), item_indices)
        return super().score_candidates(queries, item_indices)

    def get_embeddings(self, queries: QueryBatch) -> tuple[Array, Array] | None:
        if (embeddings := self.base.get_embeddings(self.map_to_trained_items(queries))) is None:
            return None
        return embeddings[0], np.ascontiguousarray(self.append_new_item_scores(embeddings[1].T).T)

    def apply_update(self, training_data: TrainingData) -> Ranker:
        return update_ranker(self.base, self.base_item_count, training_data)

    def refit_components(
        self, refit: Callable[[Ranker], Ranker], training_data: TrainingData
    ) -> Ranker:
        return self.base.refit_components(refit, training_data)

    def append_new_item_scores(self, scores: Array) -> Array:
        """Return `scores`, with one column per trained item, followed by the new items' columns."""
        new_scores = scores.mean(axis=1, keepdims=True) * (1 - self.weights.sum(axis=1))
        for neighbor, weight in zip(self.neighbors.T, self.weights.T, strict=True):
            new_scores += scores[:, neighbor] * weight
        return np.hstack([scores, new_scores])

    def map_to_trained_items(self, queries: QueryBatch) -> QueryBatch:
        """Return `queries` with each new item replaced by its nearest neighbor, or dropped."""
        histories, item_count = queries.histories, self.base_item_count
        items = histories.events.indices
        if not (is_new := items >= item_count).any():
            return replace(queries, histories=histories.with_items(items, item_count))
        items = items.copy()
        items[is_new] = self.neighbors[items[is_new] - item_count, 0]
        # If the neighbor is in the history too, its own rating represents the pair.
        priorities = is_new if histories.is_latest is None else is_new + 2 * ~histories.is_latest
        order = np.argsort(priorities, kind="stable")
        keys = histories.events.row_indices.astype(np.int64) * (item_count + 1) + items
        is_latest = np.zeros(len(items), dtype=bool)
        is_latest[order[np.unique(keys[order], return_index=True)[1]]] = True
        histories = replace(histories.with_items(items, item_count), is_latest=is_latest)
        return replace(queries, histories=histories.select_events(items >= 0))


def update_ranker(ranker: Ranker, item_count: int, training_data: TrainingData) -> Ranker:
    """Return `ranker`, which scores `item_count` items, for all items of `training_data`."""
    if ranker.supports_new_items:
        item_count = training_data.events.n_items
    updated = ranker.apply_update(training_data.select_first_items(item_count))
    return extend_to_new_items(
        updated if updated is ranker else quantize_arrays(updated), item_count, training_data
    )


def extend_to_new_items(ranker: Ranker, item_count: int, training_data: TrainingData) -> Ranker:
    """Wrap `ranker`, which scores `item_count` items, if `training_data` has more items."""
    pairs = training_data.full
    if pairs.n_items == item_count:
        return ranker
    neighbors, cosines = _find_neighbors(pairs, item_count)
    weights = cosines**2 / np.maximum((cosines**2).sum(axis=1, keepdims=True), 1e-12)
    positive_items = pairs.items[is_positive(pairs.ratings, training_data.positive_threshold)]
    positive_counts = np.bincount(positive_items, minlength=pairs.n_items)
    neighbor_counts = np.maximum((weights * positive_counts[neighbors]).sum(axis=1), 1)
    shrinkage = np.sqrt(np.minimum(positive_counts[item_count:] / neighbor_counts, 1))
    return NewItemRanker(
        ranker, item_count, neighbors, (weights * shrinkage[:, None]).astype(np.float32)
    )


def _find_neighbors(pairs: Interactions, item_count: int) -> tuple[Array, Array]:
    """Return each new item's nearest trained items, and the cosines between their user sets."""
    ratings = pairs.by_user
    matrix = ratings.with_values(1 / np.sqrt(pairs.item_counts[ratings.indices])).to_scipy()
    trained_columns, new_rows = matrix[:, :item_count], matrix[:, item_count:].T.tocsr()
    neighbors, cosines = select_top_k(
        lambda items: (new_rows[items] @ trained_columns).toarray(),
        _NEIGHBOR_COUNT,
        CSRMatrix.zeros(new_rows.shape[0], item_count),
    )
    return np.where(cosines > 0, neighbors, -1), cosines
