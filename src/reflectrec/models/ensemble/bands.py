"""Compares the ranking ensemble with its members in each band of history length."""

from collections.abc import Callable

import numpy as np

from reflectrec.arrays import Array

_BAND_QUANTILES = 0.05, 0.2, 0.4, 0.6, 0.8, 0.9, 0.97, 0.99
_MIN_BAND_SIZE = 15  # users
_CONFIDENCE_LEVEL = 0.95  # one-sided
_FALLBACK_FRACTIONS = 0.5, 1.0


def find_band_starts(history_lengths: Array) -> tuple[int, ...]:
    """Return the minimum history length of each band but the first, ascending."""
    starts: list[int] = []
    remaining = history_lengths
    for start in np.quantile(history_lengths, _BAND_QUANTILES[::-1], method="higher"):
        shorter = remaining[remaining < start]
        if min(len(shorter), len(remaining) - len(shorter)) >= _MIN_BAND_SIZE:
            starts.insert(0, int(start))
            remaining = shorter
    return tuple(starts)


def has_significant_loss(ensemble_ndcg: Array, member_ndcg: Array) -> bool:
    """Return whether a paired t-test finds any row of `member_ndcg` above `ensemble_ndcg`."""
    from scipy.special import stdtrit

    if (user_count := len(ensemble_ndcg)) < 2:
        return False
    differences = member_ndcg - ensemble_ndcg
    standard_errors = differences.std(axis=1, ddof=1) / np.sqrt(user_count)
    thresholds = stdtrit(user_count - 1, _CONFIDENCE_LEVEL) * standard_errors
    return bool((differences.mean(axis=1) > thresholds).any())


def select_band_weights(
    weights: Array, member_ndcg: Array, compute_ndcg: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """Move `weights` towards a band's best member until no member is significantly better.

    Args:
        weights: The regression's weights, (members + 1) × 3.
        member_ndcg: Members × the band's validation users.
        compute_ndcg: From weights to the NDCG of each of those users.

    Returns:
        The band's weights and their NDCG per user.
    """
    # The member gets the ensemble's total weight, so that a fraction of 0.5 is an even mixture.
    member_weights = np.zeros_like(weights)
    member_weights[member_ndcg.mean(axis=1).argmax(), 0] = max(np.abs(weights[:-1, 0]).sum(), 1)
    for fraction in 0.0, *_FALLBACK_FRACTIONS:
        band_weights = (1 - fraction) * weights + fraction * member_weights
        ensemble_ndcg = compute_ndcg(band_weights)
        if not has_significant_loss(ensemble_ndcg, member_ndcg):
            break
    return band_weights, ensemble_ndcg
