"""Ranking metrics, with one value per user.

Each takes `hits`, the users × K boolean array from `find_hits`, and `relevant_counts`, each user's
number of relevant items. A user with none scores 0; callers exclude such users.
"""

import numpy as np

from reflectrec.arrays import Array
from reflectrec.ops.csr import CSRMatrix


def find_hits(top_items: Array, relevant: CSRMatrix) -> Array:
    """Return whether each of `top_items` is in its user's row of `relevant`. -1 is never a hit."""
    item_count = relevant.column_count
    relevant_keys = np.sort(relevant.row_indices.astype(np.int64) * item_count + relevant.indices)
    top_keys = np.arange(len(top_items))[:, None] * item_count + top_items
    nearest_keys = np.append(relevant_keys, -1)[np.searchsorted(relevant_keys, top_keys)]
    return (nearest_keys == top_keys) & (top_items >= 0)


def compute_ndcg(hits: Array, relevant_counts: Array, k: int) -> Array:
    """Return the DCG divided by that of an ideal ranking, both truncated at `k`."""
    hits = hits[:, :k]
    max_length = max(hits.shape[1], min(k, int(relevant_counts.max(initial=1))))
    discounts = 1 / np.log2(np.arange(2, max_length + 2))
    ideal_dcg = np.cumsum(discounts)[np.clip(relevant_counts, 1, k) - 1]
    return hits @ discounts[: hits.shape[1]] / ideal_dcg


def compute_recall(hits: Array, relevant_counts: Array, k: int) -> Array:
    return hits[:, :k].sum(axis=1) / np.maximum(relevant_counts, 1)


def compute_precision(hits: Array, relevant_counts: Array, k: int) -> Array:
    """Return the hit count divided by `k`, even if the catalog has fewer than `k` items."""
    return hits[:, :k].sum(axis=1) / k


def compute_average_precision(hits: Array, relevant_counts: Array, k: int) -> Array:
    """Return the sum of the precision at each hit over `relevant_counts`: trec_eval's `map_cut`."""
    hits = hits[:, :k]
    precisions = np.cumsum(hits, axis=1) / np.arange(1, hits.shape[1] + 1)
    return (precisions * hits).sum(axis=1) / np.maximum(relevant_counts, 1)


def compute_reciprocal_rank(hits: Array, relevant_counts: Array, k: int) -> Array:
    hits = hits[:, :k]
    return (hits / np.arange(1, hits.shape[1] + 1)).max(axis=1, initial=0)


def compute_hit_rate(hits: Array, relevant_counts: Array, k: int) -> Array:
    return np.asarray(hits[:, :k].any(axis=1), dtype=np.float64)


RANKING_METRICS = {
    "ndcg": compute_ndcg,
    "recall": compute_recall,
    "precision": compute_precision,
    "map": compute_average_precision,
    "mrr": compute_reciprocal_rank,
    "hit_rate": compute_hit_rate,
}
