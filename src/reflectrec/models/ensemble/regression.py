"""The softmax regression that fits the ranking ensemble's weights and selects its members."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from reflectrec.arrays import Array
from reflectrec.models.ensemble.candidates import TOP_ITEM_COUNT, CandidateSet

_L2_PENALTIES = np.array([0.5, 5.0, 5.0])  # on a term, and on its two interactions
_MIN_RELATIVE_IMPROVEMENT = 3e-4  # in the loss, for a member to justify its query time
_GRADIENT_TOLERANCE = 1e-4  # per unit of target weight
_MAX_ITERATIONS = 30
_MAX_MINING_ROUNDS = 4


def fit_softmax_weights(
    candidates: CandidateSet, targets: Array, popularity: Array, activity: Array
) -> Array:
    """Return (members + 1) × 3 weights in `RankingEnsemble`'s layout; 0 for a dropped member.

    The first fit uses only the members' top items, among which a rare item always has a high
    member score. The ensemble scores the whole catalog, where those weights can rank first a rare
    item with low member scores. So each round adds the sampled items that the current weights
    rank among the top items, as hard negatives, and refits. Adding the whole sample instead
    would trade accuracy at the top of the list for calibration at the bottom.

    Args:
        candidates: The items from which each user's softmax is built.
        targets: Users × candidates; positive for a validation item, else zero. At least one top
            item must be positive.
        popularity: One centered log count per item.
        activity: One centered log count per user.
    """
    users = np.flatnonzero((targets * candidates.is_top).any(axis=1))
    items, is_top, targets = candidates.items[users], candidates.is_top[users], targets[users]
    item_popularity = popularity[items]
    terms = np.dstack([candidates.scores[users], item_popularity])
    factors = np.dstack(np.broadcast_arrays(np.float32(1), item_popularity, activity[users, None]))
    weights, is_active = np.zeros((terms.shape[2], 3), dtype=np.float32), is_top.copy()
    for _ in range(_MAX_MINING_ROUNDS):
        features = np.multiply(terms[is_active].T[:, None], factors[is_active].T, order="C")
        row_targets = targets[is_active].astype(np.float32)
        weights = _fit_with_elimination(features, row_targets, is_active.sum(axis=1), weights)
        logits = np.einsum("ucf,ucf->uc", terms @ weights, factors)
        thresholds = np.sort(np.where(is_top, logits, -np.inf), axis=1)[:, [-TOP_ITEM_COUNT]]
        is_hard_negative = (logits > thresholds) & (items >= 0) & ~is_active
        if not is_hard_negative.any():
            break
        is_active |= is_hard_negative
    return weights


def _fit_with_elimination(
    features: Array, targets: Array, row_counts: Array, initial_weights: Array
) -> Array:
    """Fit `features`, (members + 1) × 3 × rows, and zero the members that barely lower the loss."""
    selected_indices = np.arange(len(features))  # the last term, popularity, is never dropped
    weights = initial_weights.astype(np.float64)
    while True:
        selected_features = features[selected_indices].reshape(weights.size, -1)
        regression = _SoftmaxRegression(selected_features, targets, row_counts)
        weights, loss, hessian = regression.minimize_loss(weights)
        increases = _estimate_loss_increases(weights, hessian)[:-1]
        if len(increases) == 1 or increases.min() > _MIN_RELATIVE_IMPROVEMENT * loss:
            break
        selected_indices = np.delete(selected_indices, increases.argmin())
        weights = np.delete(weights, increases.argmin(), axis=0)
    all_weights = np.zeros_like(initial_weights)
    all_weights[selected_indices] = weights
    return all_weights


def _estimate_loss_increases(weights: Array, hessian: Array) -> Array:
    """Return the loss increase from refitting without each row of `weights`, to second order."""
    covariance = np.linalg.inv(hessian).reshape(*weights.shape, *weights.shape)
    return np.array(
        [row @ np.linalg.solve(covariance[i, :, i], row) / 2 for i, row in enumerate(weights)]
    )


@dataclass(frozen=True)
class _SoftmaxRegression:
    """An L2-penalized cross-entropy with one softmax per user, whose rows are consecutive."""

    features: Array  # features × rows
    targets: Array  # one per row
    row_counts: Array  # one per user, all positive

    def minimize_loss(self, initial_weights: Array) -> tuple[Array, float, Array]:
        """Return the optimal weights, shaped like `initial_weights`, their loss and its Hessian."""
        from scipy.optimize import minimize

        # SciPy requests the loss, gradient and Hessian of a point in separate calls.
        @lru_cache(maxsize=2)
        def evaluate_point(*weights: float) -> tuple[float, Array, Array]:
            return self.evaluate_loss(np.array(weights))

        result = minimize(
            lambda weights: evaluate_point(*weights)[:2],
            initial_weights.ravel(),
            method="trust-exact",
            jac=True,
            hess=lambda weights: evaluate_point(*weights)[2],
            options={"gtol": _GRADIENT_TOLERANCE * self.targets.sum(), "maxiter": _MAX_ITERATIONS},
        )
        return result.x.reshape(initial_weights.shape), result.fun, result.hess

    def evaluate_loss(self, weights: Array) -> tuple[float, Array, Array]:
        """Return the loss at the flat `weights`, its gradient and its Hessian."""
        counts, starts = self.row_counts, np.cumsum(self.row_counts) - self.row_counts
        penalties = np.resize(_L2_PENALTIES, len(weights))
        totals = np.add.reduceat(self.targets, starts)
        logits = weights.astype(np.float32) @ self.features
        logits -= np.repeat(np.maximum.reduceat(logits, starts), counts)
        logits -= np.repeat(np.log(np.add.reduceat(np.exp(logits), starts)), counts)
        loss = penalties @ weights**2 / 2 - (self.targets * logits).sum(dtype=np.float64)
        weighted = self.features * (np.exp(logits) * np.repeat(totals, counts))
        expected = np.add.reduceat(weighted, starts, axis=1).astype(np.float64)
        gradient = expected.sum(axis=1) - self.features @ self.targets + penalties * weights
        hessian = weighted @ self.features.T - (expected / totals) @ expected.T
        return float(loss), gradient, (hessian + hessian.T) / 2 + np.diag(penalties)
