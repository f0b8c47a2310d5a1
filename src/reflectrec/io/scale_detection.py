"""Detects whether numbers form a rating scale, and which of them are outliers.

`values` are distinct, finite and ascending, and `counts` are their frequencies.
"""

import re
from itertools import product

import numpy as np

from reflectrec.arrays import Array

_MAX_STARS = 10  # the upper bound of any scale of stars or grades
_MAX_SCALE = 100


def count_finite_values(numbers: Array, counts: Array) -> tuple[Array, Array]:
    """Return the `values` and `counts` of `numbers`, which may repeat and need not be finite."""
    is_finite = np.isfinite(numbers)
    values, inverse = np.unique(numbers[is_finite], return_inverse=True)
    return values, np.bincount(inverse, counts[is_finite])


def select_inliers(values: Array, counts: Array) -> tuple[Array, Array]:
    low, high = _find_inlier_range(values, counts)
    is_inlier = (values >= low) & (values <= high)
    return values[is_inlier], counts[is_inlier]


def _find_inlier_range(values: Array, counts: Array) -> tuple[float, float]:
    """Return the lowest and highest of `values`, excluding outliers."""
    gap_indices = (np.argsort(np.diff(values))[-6:] + 1).tolist()
    start, stop = 0, len(values)
    for candidate_start, candidate_stop in product([0, *gap_indices], [*gap_indices, len(values)]):
        is_narrower = 0 < candidate_stop - candidate_start < stop - start
        if is_narrower and _has_outliers(values, counts, candidate_start, candidate_stop):
            start, stop = candidate_start, candidate_stop
    # -1 is close to a scale that starts at 1, but it is a common code for "not rated".
    if stop - start > 4 and values[start] == -1 and 0.5 <= values[start + 1] <= 1:
        start += 1
    return float(values[start]), float(values[stop - 1])


def is_scale(values: Array, counts: Array) -> bool:
    """Return whether `values` are bounded and regular, unlike counts and prices."""
    low, high, total_count = values[0], values[-1], counts.sum()
    is_integral = bool((values == values.round()).all())
    upper_fraction = counts[values > (low + high) / 2].sum() / total_count
    if max(-low, high) > _MAX_STARS:
        return is_integral and high in (20, 100) and low >= -high and upper_fraction >= 0.25
    if is_integral:  # the frequencies of count data decay from the lowest value
        is_decaying = (
            counts[0] > 0.4 * total_count
            and upper_fraction < 0.15
            and counts[-1] < 0.03 * total_count
        )
        return not (low >= 0 and len(values) > 3 and is_decaying)
    cents = (values * 100).round() % 100
    return bool(counts[np.isin(cents, (49, 95, 99))].sum() < total_count / 2) or high <= 1


def is_count_data(values: Array, counts: Array) -> bool:
    """Return whether `values` are evidently counts: mostly ones, or with a long upper tail."""
    low, high = values[0], values[-1]
    is_integral = bool((values == values.round()).all())
    if low < 0 or high <= 1 or not (is_integral or high > _MAX_SCALE):
        return False
    upper_fraction = counts[values > (low + high) / 2].sum() / counts.sum()
    if high <= _MAX_STARS:
        is_mostly_ones = 2 * counts[values == 1].sum() > counts.sum()
        is_rare_top = high not in (5, _MAX_STARS) or upper_fraction < 0.15
        return bool(is_mostly_ones and is_rare_top) or not is_scale(values, counts)
    inliers, inlier_counts = select_inliers(values, counts)
    if len(values) - 1 == len(inliers) > 3 and inliers[-1] in (5, _MAX_STARS):
        return is_count_data(inliers, inlier_counts)  # stars and a code such as 99 are not
    return bool(high > _MAX_SCALE or upper_fraction < 0.25)


def _has_outliers(values: Array, counts: Array, start: int, stop: int) -> bool:
    """Return whether the values outside `values[start:stop]` are outliers."""
    inliers = values[start:stop]
    outliers = np.concatenate([values[:start], values[stop:]])
    inlier_count = counts[start:stop].sum()
    outlier_fraction = 1 - inlier_count / counts.sum()
    gap = np.maximum(inliers[0] - outliers, outliers - inliers[-1]).min()
    span = inliers[-1] - inliers[0]
    if outlier_fraction < 0.001 and 3 < len(inliers) <= 21 and counts[start:stop].min() >= 20:
        return bool(gap > 1.5 * np.diff(inliers).max())  # one 7 among thousands of 1 to 5
    if gap <= span or (len(outliers) > 3 and outlier_fraction > 0.05):
        return False
    is_small_scale = np.abs(inliers).max() <= _MAX_STARS
    if all(re.fullmatch(r"-?(9{2,})", f"{value:g}") for value in outliers):
        return bool(is_small_scale or len(inliers) > 2)  # a code for "not rated" may be most cells
    if np.abs(outliers).min() <= _MAX_STARS:  # in a small table, 1, 2 and 10 are all ratings
        return bool(inlier_count >= 30 and len(inliers) > 2 and outlier_fraction <= 0.05)
    return bool(
        outlier_fraction < 0.5 and (len(inliers) > 7 or (is_small_scale and len(inliers) > 1))
    )
