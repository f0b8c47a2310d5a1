"""Solves for the biases of `bias`, from which most rating models start."""

import numpy as np

from reflectrec.data.interactions import Interactions
from reflectrec.models.baselines.scorer import BiasPredictor
from reflectrec.ops.sparse import sum_by_group

_SWEEP_COUNT = 12
_INITIAL_DAMPING = 5.0
_DAMPING_RANGE = 0.5, 1000.0


def solve_biases(
    pairs: Interactions, user_damping: float | None = None, item_damping: float | None = None
) -> BiasPredictor:
    """Return the biases of `pairs`, which caches them."""
    dampings = user_damping, item_damping
    return pairs.get_cached(
        ("biases", *dampings), lambda: _run_alternating_solves(pairs, *dampings)
    )


def _run_alternating_solves(
    pairs: Interactions, user_damping: float | None, item_damping: float | None
) -> BiasPredictor:
    """Solve for items and users in turn. A damping of None is set by empirical Bayes."""
    mean = float(pairs.ratings.mean(dtype=np.float64))
    centered = pairs.ratings - np.float64(mean)
    total_sum_of_squares = np.einsum("n,n", centered, centered)
    # Every sequence of two has the items at index 0 and the users at index 1.
    indices, counts = (pairs.items, pairs.users), (pairs.item_counts, pairs.user_counts)
    sums = [np.bincount(indices[axis], centered, len(counts[axis])) for axis in (0, 1)]
    fixed_dampings = item_damping, user_damping
    dampings = [damping or _INITIAL_DAMPING for damping in fixed_dampings]
    biases = [np.zeros(pairs.n_items), np.zeros(pairs.n_users)]
    for _ in range(_SWEEP_COUNT):
        for axis, other_axis in (0, 1), (1, 0):
            other_bias_sums = sum_by_group(
                indices[axis], indices[other_axis], biases[other_axis], len(sums[axis])
            )
            biases[axis] = (sums[axis] - other_bias_sums) / (counts[axis] + dampings[axis])
        # The square is expanded, so that it needs no pass over the ratings.
        squared_error = total_sum_of_squares + 2 * (biases[1] * other_bias_sums).sum()
        for bias, count, total in zip(biases, counts, sums, strict=True):
            squared_error += (bias * (count * bias - 2 * total)).sum()
        degrees_of_freedom = [
            np.sum(count / (count + damping))
            for count, damping in zip(counts, dampings, strict=True)
        ]
        noise_variance = max(squared_error, 0) / max(len(pairs) - sum(degrees_of_freedom), 1)
        for axis, bias in enumerate(biases):
            # MacKay's update: the noise variance divided by the variance of the biases.
            squared_norm = max(np.square(bias).sum(), 1e-12)
            estimate = noise_variance * degrees_of_freedom[axis] / squared_norm
            dampings[axis] = fixed_dampings[axis] or float(np.clip(estimate, *_DAMPING_RANGE))
    item_bias, user_bias = (bias.astype(np.float32) for bias in biases)
    return BiasPredictor(user_bias, item_bias, mean, dampings[1], dampings[0])
