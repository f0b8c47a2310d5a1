"""Turns a ranking of the items that a user may view into one of those they may buy."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from reflectrec.arrays import Array
from reflectrec.data.event_types import Meaning
from reflectrec.data.histories import Histories
from reflectrec.data.interactions import Interactions
from reflectrec.models.ensemble.features import compute_moments, normalize_scores
from reflectrec.models.query_batch import QueryBatch
from reflectrec.models.scorer import Ranker
from reflectrec.models.training_data import TrainingData
from reflectrec.models.wrappers.base import RankerWrapper
from reflectrec.models.wrappers.new_items import update_ranker
from reflectrec.ops.csr import CSRMatrix, compute_indptr

_PRIOR_PAIR_COUNT = 10  # shrinks an item's conversion rate towards that of all items


@dataclass(frozen=True)
class FunnelRanker(RankerWrapper, kind="funnel"):
    """score = base + conversion_weight·log conversion + interest_weight·interest.

    An item's conversion is the fraction of its users who consumed it,
    relative to that of all items. A user's interest comes from their own views and carts of it.
    """

    log_conversions: Array
    conversion_weight: float
    interest_weight: float
    compression: float | None  # for `normalize_scores`; None if `base` returns logits

    def score_items(self, queries: QueryBatch) -> Array:
        scores, interests = self.base.score_items(queries), compute_interests(queries.histories)
        if self.compression is not None:
            normalize_scores(scores, *compute_moments(scores), self.compression)
        scores += np.float32(self.conversion_weight) * self.log_conversions
        scores[interests.row_indices, interests.indices] += self.interest_weight * interests.values
        return scores

    def apply_update(self, training_data: TrainingData) -> Ranker:
        item_count = len(self.log_conversions)
        if (base := update_ranker(self.base, item_count, training_data)) is self.base:
            return self
        padding = 0, training_data.events.n_items - item_count
        return replace(self, base=base, log_conversions=np.pad(self.log_conversions, padding))

    def refit_model_ranker(
        self, refit: Callable[[Ranker], Ranker], training_data: TrainingData
    ) -> Ranker:
        conversions = compute_log_conversions(training_data.full)
        return replace(self, base=refit(self.base), log_conversions=conversions)


def compute_log_conversions(pairs: Interactions) -> Array:
    consumed_counts = np.bincount(pairs.items[pairs.find_consumed()], minlength=pairs.n_items)
    if not consumed_counts.any():
        return np.zeros(pairs.n_items, dtype=np.float32)
    expected_counts = pairs.item_counts * consumed_counts.sum() / len(pairs)
    prior_count = _PRIOR_PAIR_COUNT * consumed_counts.sum() / len(pairs)
    ratios = (consumed_counts + prior_count) / (expected_counts + prior_count)
    return np.log(ratios).astype(np.float32)


def compute_interests(histories: Histories) -> CSRMatrix:
    """Return, for each pair that has only interest, the root of the sum of its events' weights."""
    events, table = histories.events, histories.type_table
    if histories.event_types is None or histories.is_seen is None:
        return CSRMatrix.zeros(len(events), events.column_count)
    type_weights = np.where(np.array(table.meanings) == Meaning.INTEREST, table.weights, 0)
    weights = type_weights[histories.event_types]
    entries = np.flatnonzero((weights > 0) & ~histories.is_seen)
    keys = events.row_indices[entries] * np.int64(events.column_count) + events.indices[entries]
    keys, pair_indices = np.unique(keys, return_inverse=True)
    rows, items = np.divmod(keys, events.column_count)
    return CSRMatrix(
        compute_indptr(np.bincount(rows, minlength=len(events))),
        items.astype(np.int32),
        np.sqrt(np.bincount(pair_indices, weights[entries]), dtype=np.float32),
        events.column_count,
    )
