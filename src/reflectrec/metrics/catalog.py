"""Catalog-level metrics of `top_items`: users × K item indices, padded with -1."""

import numpy as np

from reflectrec.arrays import Array


def compute_coverage(top_items: Array, n_items: int) -> float:
    """Return the fraction of the `n_items` items that are recommended at least once."""
    return np.count_nonzero(np.bincount(top_items[top_items >= 0])) / n_items


def compute_popularity_bias(top_items: Array, item_counts: Array) -> float:
    """Return the mean of `item_counts` over recommendations, divided by that over interactions.

    At 1 the recommendations are as popular as the users' histories; above 1 they are more popular.
    """
    recommended_counts = item_counts[top_items[top_items >= 0]]
    history_mean_count = np.average(item_counts, weights=item_counts.astype(np.float64))
    return (
        float(recommended_counts.mean() / history_mean_count) if len(recommended_counts) else np.nan
    )
