"""A time-dependent user bias: the residuals of a user's ratings close in time are correlated."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from reflectrec.arrays import Array
from reflectrec.data.interactions import Interactions
from reflectrec.data.rows import MICROSECONDS_PER_SECOND
from reflectrec.models.fit_result import FitResult
from reflectrec.models.scorer import Predictor
from reflectrec.models.training_data import TrainingData
from reflectrec.ops.csr import CSRMatrix, compute_indptr
from reflectrec.serialization.base import declare_array

_TIME_SCALES = np.array([60, 1800, 86_400, 30 * 86_400], dtype=np.float32)  # seconds
_DAMPING = 3.0
_WINDOW_OFFSETS = np.arange(-16, 16)  # the ratings around a query time that are averaged
_QUERY_BLOCK_SIZE = 8192
_MAX_TIME_OFFSET = 2**31 - 1
_L2_PENALTY = 10.0
_MIN_RELATIVE_IMPROVEMENT = 0.0005  # in the squared error


@dataclass(frozen=True)
class TemporalBiasPredictor(Predictor, kind="drifting"):
    """r = base + Σ weight·(the damped mean of the user's residuals), over four time scales.

    A residual has the weight exp(−|Δt| / scale), so the bias vanishes far from any rating.
    """

    base: Predictor
    latest_seconds: int  # the latest training time
    weights: Array
    # Each row is in ascending time. An entry's column index is its time minus `latest_seconds`.
    residuals: CSRMatrix = declare_array("user")

    @classmethod
    def from_interactions(
        cls, base: Predictor, pairs: Interactions, latest_seconds: int, weights: Array
    ) -> Self:
        if pairs.timestamps is None:
            pairs = pairs.select_rows(np.empty(0, dtype=np.int64))
        offsets = _compute_time_offsets(pairs.timestamps, latest_seconds, len(pairs))
        order = np.argsort(_compute_sort_keys(pairs.users, offsets), kind="stable")
        values = (pairs.ratings - base.predict(pairs.users, pairs.items))[order].astype(np.float32)
        residuals = CSRMatrix(compute_indptr(pairs.user_counts), offsets[order], values, 0)
        return cls(base, latest_seconds, weights, residuals)

    def score_pairs(self, users: Array, items: Array, timestamps: Array | None = None) -> Array:
        return self.base.score_pairs(users, items) + self.compute_biases(users, timestamps)

    def score_items(self, users: Array, n_items: int) -> Array:
        return self.base.score_items(users, n_items) + self.compute_biases(users)[:, None]

    def get_embeddings(self) -> tuple[Array, Array] | None:
        if (embeddings := self.base.get_embeddings()) is None:
            return None
        users, items = embeddings
        biases = self.compute_biases(np.arange(len(users)))
        return np.column_stack([users, biases]), np.column_stack([items, np.ones(len(items), "f")])

    def fold_in_users(self, interactions: Interactions) -> Self:
        base = self.base.fold_in_users(interactions)
        return self.from_interactions(base, interactions, self.latest_seconds, self.weights)

    def fold_in_items(self, interactions: Interactions) -> Self:
        return replace(self, base=self.base.fold_in_items(interactions))

    def refit_components(
        self, refit: Callable[[Predictor], Predictor], training_data: TrainingData
    ) -> Predictor:
        base, pairs = self.base.refit_components(refit, training_data), training_data.full
        return self.from_interactions(base, pairs, _find_latest_seconds(pairs), self.weights)

    def compute_biases(self, users: Array, timestamps: Array | None = None) -> Array:
        return self.compute_residual_means(users, timestamps) @ self.weights

    def compute_residual_means(
        self, users: Array, timestamps: Array | None = None, past_only: bool = False
    ) -> Array:
        """Return users × time scales. With `past_only`, only earlier ratings count."""
        residuals = self.residuals
        means = np.zeros((len(users), len(_TIME_SCALES)), dtype=np.float32)
        all_offsets = _compute_time_offsets(timestamps, self.latest_seconds, len(users))
        for start in range(0, len(users) if len(residuals.values) else 0, _QUERY_BLOCK_SIZE):
            block = slice(start, start + _QUERY_BLOCK_SIZE)
            rows, offsets = users[block], all_offsets[block]
            centers = self._sort_keys.searchsorted(_compute_sort_keys(rows, offsets))
            entries = centers[:, None] + _WINDOW_OFFSETS
            mask = entries >= residuals.indptr[rows, None]
            mask &= entries < residuals.indptr[rows + 1, None]
            entries = entries.clip(0, len(residuals.values) - 1)
            deltas = (residuals.indices[entries] - offsets[:, None].astype(np.int64)).astype("f")
            mask &= deltas < 0 if past_only else True
            # The exponent is capped because denormal results are slow.
            decays = np.exp(-np.minimum(np.abs(deltas) / _TIME_SCALES[:, None, None], 30)) * mask
            totals = np.einsum("snw,nw->ns", decays, residuals.values[entries])
            means[block] = totals / (decays.sum(axis=2).T + _DAMPING)
        return means

    @cached_property
    def _sort_keys(self) -> Array:
        return _compute_sort_keys(self.residuals.row_indices, self.residuals.indices)


def fit_temporal_bias(
    result: FitResult[Predictor], training_data: TrainingData
) -> FitResult[Predictor]:
    """Add the bias to `result` if earlier ratings alone lower the validation error."""
    validation = training_data.validation
    if validation.timestamps is None or not len(validation):
        return result
    latest_seconds, base = _find_latest_seconds(training_data.full), result.validation_scorer
    predictor = TemporalBiasPredictor.from_interactions(
        base, training_data.train, latest_seconds, np.zeros(len(_TIME_SCALES), "f")
    )
    residuals = validation.ratings - base.predict(validation.users, validation.items)
    # One set of weights serves times between a user's ratings and times after them.
    features = [
        predictor.compute_residual_means(validation.users, validation.timestamps, past_only)
        for past_only in (False, True)
    ]
    gram = sum(means.T @ means for means in features) + _L2_PENALTY * np.eye(len(_TIME_SCALES))
    weights = np.linalg.solve(gram, residuals @ sum(features)).astype(np.float32)
    squared_error = np.square(residuals - features[1] @ weights).sum()
    if not squared_error < (1 - _MIN_RELATIVE_IMPROVEMENT) * np.square(residuals).sum():
        return replace(result, settings=result.settings | {"use_time": False})
    return replace(
        result,
        validation_scorer=replace(predictor, weights=weights),
        final_scorer=TemporalBiasPredictor.from_interactions(
            result.final_scorer, training_data.full, latest_seconds, weights
        ),
    )


def _find_latest_seconds(pairs: Interactions) -> int:
    assert pairs.timestamps is not None
    return int(pairs.timestamps.max()) // MICROSECONDS_PER_SECOND


def _compute_time_offsets(timestamps: Array | None, latest_seconds: int, count: int) -> Array:
    if timestamps is None:
        return np.zeros(count, dtype=np.int32)
    offsets = timestamps // MICROSECONDS_PER_SECOND - latest_seconds
    return offsets.clip(-_MAX_TIME_OFFSET, _MAX_TIME_OFFSET).astype(np.int32)


def _compute_sort_keys(users: Array, time_offsets: Array) -> Array:
    return (users.astype(np.int64) << 32) + time_offsets
