"""The ranking ensemble's features: normalized member scores and centered log counts."""

import numpy as np

from reflectrec.arrays import Array

# A member's z reaches 20 or more, but the log-odds of a hit grow far less than linearly with it.
SCORE_COMPRESSION = 1.0


def fit_log_count_bounds(counts: Array) -> tuple[float, ...]:
    """Return the lower bound, center and upper bound of `log1p(counts)`."""
    return tuple(np.quantile(np.log1p(counts), [0.002, 0.5, 0.998]).tolist())


def center_log_counts(counts: Array, bounds: tuple[float, ...]) -> Array:
    """Return `log1p(counts)`, clipped to `bounds`, minus their center."""
    low, center, high = bounds
    return (np.log1p(counts).clip(low, high) - center).astype(np.float32)


def estimate_log_count_bounds(centered: Array, counts: Array) -> tuple[float, ...]:
    """Return the bounds with which `center_log_counts(counts, bounds)` best matches `centered`.

    Entries are paired by descending rank, so the two arrays may differ in order and length.
    """
    low, high = float(centered.min()), float(centered.max())
    size = min(len(centered), len(counts))
    values, log_counts = np.sort(centered)[::-1][:size], np.log1p(np.sort(counts)[::-1][:size])
    # A clipped value only bounds the center, and the log of a small count is noisy.
    is_unclipped = (low < values) & (values < high)
    weights = np.exp(log_counts) * (is_unclipped if is_unclipped.any() else 1)
    center = float(np.average(log_counts - values, weights=weights)) if size else 0.0
    return center + low, center, center + high


def compute_moments(scores: Array) -> tuple[Array, Array]:
    """Return each row's mean and reciprocal standard deviation, as columns."""
    mean = scores @ np.full(scores.shape[1], 1 / scores.shape[1], dtype=np.float32)
    variance = np.vecdot(scores, scores) / scores.shape[1] - mean**2
    return mean[:, None], (np.maximum(variance, 1e-6 * mean**2) + 1e-20)[:, None] ** -0.5


def normalize_scores(scores: Array, mean: Array, scale: Array, compression: float) -> Array:
    """Overwrite `scores` with z / √(1 + compression·|z|), where z = (scores − mean)·scale."""
    scores -= mean
    divisor = np.abs(scores)
    divisor *= compression / scale
    divisor += scale**-2
    scores /= np.sqrt(divisor, out=divisor)
    return scores
