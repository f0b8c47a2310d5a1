"""Prediction intervals by normalized split conformal prediction.

The expected size of an error, its width, is exp(weights · features). The features are the rating
counts and the rating variances of the user and the item, and the prediction itself. The quantiles
are those of the validation errors divided by their widths.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reflectrec.arrays import Array
from reflectrec.data.interactions import Interactions
from reflectrec.data.scale import MAX_RATING, MIN_RATING
from reflectrec.execution.threads import use_scipy_blas
from reflectrec.serialization.base import Serializable

_MAX_QUANTILE_COUNT = 2001
_PRIOR_RATING_COUNT = 5.0
# With few validation errors the prior dominates: fewer ratings give a wider interval.
_PRIOR_WEIGHTS = np.array([0.3, 0.3, 0.3, 0.3, 0, 0, 0])
_PRIOR_PRECISION = 3.0
_MIN_WEIGHTS = np.array([0.05, 0.05, *[-np.inf] * 5])


class RatingStatistics(NamedTuple):
    """For each user or item: its rating count, and its sum of squared deviations from its mean."""

    counts: Array
    squared_deviations: Array

    @classmethod
    def from_interactions(cls, rated_pairs: Interactions) -> RatingStatistics:
        """Return the statistics of each user, followed by a row without ratings for index -1."""
        users, ratings = rated_pairs.users, rated_pairs.ratings.astype(np.float64)
        counts = np.append(rated_pairs.user_counts, 0)
        sums = np.bincount(users, ratings, len(counts))
        square_sums = np.bincount(users, ratings**2, len(counts))
        return cls(counts, (square_sums - sums**2 / np.maximum(counts, 1)).clip(min=0))

    @property
    def degrees_of_freedom(self) -> Array:
        return np.maximum(self.counts - 1, 0)

    @property
    def pooled_variance(self) -> float:
        variance = self.squared_deviations.sum() / max(self.degrees_of_freedom.sum(), 1)
        return max(float(variance), 1e-6)

    def compute_log_std_ratios(self, pooled_variance: float) -> Array:
        """Return log(standard deviation / the pooled one), shrunk towards 0 for few ratings."""
        scaled_sums = self.squared_deviations / pooled_variance + _PRIOR_RATING_COUNT
        return np.log(scaled_sums / (self.degrees_of_freedom + _PRIOR_RATING_COUNT)) / 2

    def select_rows(self, indices: Array) -> RatingStatistics:
        return RatingStatistics(self.counts[indices], self.squared_deviations[indices])


@dataclass(frozen=True)
class IntervalCalibration(Serializable, kind="intervals"):
    variances: tuple[float, float]  # pooled within users, and within items
    weights: Array
    confidence_levels: Array
    quantiles: Array  # of the normalized errors, at `confidence_levels`

    @classmethod
    def from_validation(
        cls, train: Interactions, validation: Interactions, predictions: Array
    ) -> IntervalCalibration:
        """Calibrate on the `predictions` for `validation` of a model fitted only to `train`."""
        users = RatingStatistics.from_interactions(train)
        items = RatingStatistics.from_interactions(train.transpose())
        variances = users.pooled_variance, items.pooled_variance
        statistics = users.select_rows(validation.users), items.select_rows(validation.items)
        features = _build_features(*statistics, variances, predictions)
        errors = (validation.ratings - predictions).astype(np.float64)
        weights = _fit_widths(features, np.abs(errors))
        normalized_errors = np.sort(errors / np.exp(features @ weights))
        quantile_count = min(len(errors), _MAX_QUANTILE_COUNT)
        ranks = np.unique(np.linspace(0, len(errors) - 1, quantile_count).astype(int))
        return cls(variances, weights, (ranks + 1) / (len(errors) + 1), normalized_errors[ranks])

    def compute_bounds(
        self,
        confidence_level: float,
        users: RatingStatistics,
        items: RatingStatistics,
        predictions: Array,
    ) -> tuple[Array, Array]:
        """Return the lower and upper bounds of each prediction's interval.

        If there are too few validation errors for `confidence_level`, they span the whole scale.
        """
        lower, upper = -np.inf, np.inf
        if len(self.confidence_levels):
            tails = (1 - confidence_level) / 2, (1 + confidence_level) / 2
            lower, upper = np.interp(tails, self.confidence_levels, self.quantiles, lower, upper)
        widths = np.exp(_build_features(users, items, self.variances, predictions) @ self.weights)
        low, high = predictions + min(lower, 0) * widths, predictions + max(upper, 0) * widths
        return np.clip(low, MIN_RATING, MAX_RATING), np.clip(high, MIN_RATING, MAX_RATING)


def _build_features(
    users: RatingStatistics,
    items: RatingStatistics,
    variances: tuple[float, float],
    predictions: Array,
) -> Array:
    centered = (2 * predictions - MIN_RATING - MAX_RATING) / (MAX_RATING - MIN_RATING)  # -1 to 1
    count_terms = [1 / np.sqrt(1 + statistics.counts) for statistics in (users, items)]
    std_terms = map(RatingStatistics.compute_log_std_ratios, (users, items), variances, strict=True)
    intercept = np.ones(len(predictions))
    return np.column_stack([*count_terms, *std_terms, centered, centered**2, intercept])


def _fit_widths(features: Array, absolute_errors: Array) -> Array:
    """Return the weights of a gamma regression of `absolute_errors`, with a log link."""
    if not absolute_errors.any():
        return _PRIOR_WEIGHTS.copy()
    from scipy.optimize import Bounds, minimize

    targets = absolute_errors / absolute_errors.mean()
    penalties = np.append(np.full(len(_PRIOR_WEIGHTS) - 1, _PRIOR_PRECISION), 0)

    def compute_loss_and_gradient(weights: Array) -> tuple[float, Array]:
        log_widths, deviations = features @ weights, weights - _PRIOR_WEIGHTS
        ratios = targets * np.exp(-log_widths)
        loss = (ratios + log_widths).sum() + penalties @ deviations**2 / 2
        gradient = (1 - ratios) @ features + penalties * deviations
        return loss / len(targets), gradient / len(targets)

    with use_scipy_blas():
        return minimize(
            compute_loss_and_gradient,
            _PRIOR_WEIGHTS,
            jac=True,
            bounds=Bounds(_MIN_WEIGHTS),
            tol=1e-12,
        ).x
