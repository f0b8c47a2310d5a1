"""Fits the rating ensemble's weights."""

from collections.abc import Sequence

import numpy as np

from reflectrec.arrays import Array
from reflectrec.models.scorer import Predictor
from reflectrec.models.training_data import TrainingData

_PRIOR_WEIGHT = 50.0  # in squared rating units: the members' disagreement on a few thousand rows
_MIN_MEMBER_WEIGHT = 0.04


def fit_ensemble_weights(
    members: Sequence[Predictor], baseline: Predictor, training_data: TrainingData
) -> Array:
    """Return the weights of `members`, then that of `baseline`, which makes their sum 1.

    The baseline's validation residuals are regressed on the members' corrections. The prior gives
    the first member four times the weight of each other one. While the smallest weight is below
    0.04, that member is dropped.
    """
    pairs = training_data.warm_validation
    baselines = baseline.score_pairs(pairs.users, pairs.items).astype(np.float64)
    corrections = np.column_stack(
        [each.predict(pairs.users, pairs.items) - baselines for each in members]
    )
    prior = np.array([4] + [1] * (len(members) - 1), dtype=np.float64)
    selected_indices, weights = list(range(len(members))), np.zeros(len(members))
    while selected_indices:
        design, selected_prior = corrections[:, selected_indices], prior[selected_indices]
        solution = np.linalg.solve(
            design.T @ design + _PRIOR_WEIGHT * np.eye(len(selected_indices)),
            (pairs.ratings - baselines) @ design
            + _PRIOR_WEIGHT * selected_prior / selected_prior.sum(),
        )
        if solution.min() >= _MIN_MEMBER_WEIGHT:
            weights[selected_indices] = solution
            break
        del selected_indices[solution.argmin()]
    return np.append(weights, 1 - weights.sum())
