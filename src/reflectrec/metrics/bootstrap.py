"""A bootstrap over users, for metrics that are a total divided by a count."""

import numpy as np

from reflectrec.arrays import Array

RESAMPLE_COUNT = 1000
CONFIDENCE_LEVEL = 0.95
_MAX_GROUP_COUNT = 1000


class UserBootstrap:
    """A fixed set of resamples, so that metrics computed with one instance are paired.

    A user's rows are not independent, so users are the sampling unit. Above `_MAX_GROUP_COUNT` they
    are first assigned to random groups, which preserves the variance and bounds the cost.
    """

    def __init__(self, n_users: int, rng: np.random.Generator) -> None:
        self._group_count = group_count = min(n_users, _MAX_GROUP_COUNT)
        self._user_groups = rng.permutation(n_users) % group_count
        samples = rng.integers(group_count, size=(RESAMPLE_COUNT, group_count))
        flat_indices = samples + group_count * np.arange(RESAMPLE_COUNT)[:, None]
        counts = np.bincount(flat_indices.ravel(), minlength=samples.size).reshape(samples.shape)
        self._weights = counts.astype(np.float64)

    def compute_means(self, users: Array, values: Array) -> Array:
        """Return the mean of `values` in each resample, or NaN in one that has none of `users`."""
        groups = self._user_groups[users]
        totals = self._weights @ np.bincount(groups, values, self._group_count)
        with np.errstate(invalid="ignore"):
            return totals / (self._weights @ np.bincount(groups, minlength=self._group_count))


def compute_percentile_interval(resampled: Array) -> tuple[float, float]:
    """Return the `CONFIDENCE_LEVEL` interval of the `resampled` statistic, ignoring NaN."""
    quantiles = (1 - CONFIDENCE_LEVEL) / 2, (1 + CONFIDENCE_LEVEL) / 2
    low, high = np.quantile(resampled[~np.isnan(resampled)], quantiles)
    return float(low), float(high)
