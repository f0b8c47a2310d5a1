"""Adam's update, fused with the sparse product that gives each row's gradient."""

import numpy as np

from reflectrec.arrays import Array
from reflectrec.ops.jit import kernel
from reflectrec.ops.kernels import accumulate_rows

# Unused rows decay toward zero, and arithmetic on denormal numbers is many times slower.
_FLUSH_THRESHOLD = np.float32(1e-15)
_ZERO, _ONE = np.float32(0), np.float32(1)


@kernel
def update_rows(
    start: int,
    stop: int,
    weight: Array,
    first_moment: Array,
    second_moment: Array,
    dense_gradient: Array,
    indptr: Array,
    indices: Array,
    values: Array,
    vectors: Array,
    hyperparameters: Array,
    touched_only: bool,
) -> None:
    """Update rows `start` to `stop` of `weight`, `first_moment` and `second_moment` in place.

    The gradient is `dense_gradient` (unless it is empty), plus the CSR matrix times `vectors`, plus
    that of the L2 and L1 penalties. It is formed one row at a time, and so stays in the CPU cache.
    """
    learning_rate, beta1, beta2, epsilon, l2, l1 = hyperparameters
    gradient = np.empty(weight.shape[1], dtype=np.float32)
    for row in range(start, stop):
        if touched_only and indptr[row] == indptr[row + 1]:
            continue
        if len(dense_gradient):
            for k in range(len(gradient)):
                gradient[k] = dense_gradient[row, k]
        else:
            gradient[:] = 0
        accumulate_rows(gradient, indptr[row], indptr[row + 1], indices, values, vectors)
        for k in range(len(gradient)):
            w = weight[row, k]
            g = gradient[k] + (l2 + l2) * w + (l1 if w > 0 else _ZERO) - (l1 if w < 0 else _ZERO)
            m = beta1 * first_moment[row, k] + (_ONE - beta1) * g
            v = (
                beta2 * second_moment[row, k]
                + (_ONE - beta2) * g * g
                + _FLUSH_THRESHOLD * _FLUSH_THRESHOLD
            )
            w -= learning_rate * m / (np.sqrt(v) + epsilon)
            first_moment[row, k] = m if not abs(m) < _FLUSH_THRESHOLD else _ZERO
            second_moment[row, k] = v
            weight[row, k] = w if not abs(w) < _FLUSH_THRESHOLD else _ZERO
