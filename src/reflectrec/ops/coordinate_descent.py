"""Non-negative ridge regressions of sparse vectors on one another, by coordinate descent."""

import numpy as np

from reflectrec.arrays import Array
from reflectrec.ops.jit import kernel

_ZERO = np.float32(0)


@kernel
def run_coordinate_descent(
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
    values: Array,
    squared_norms: Array,
    neighbor_indptr: Array,
    neighbor_indices: Array,
    weights: Array,
    column_count: int,
    l2: float,
    sweep_count: int,
) -> None:
    """Fit `weights`, which must start as zeros, to regress each CSR row on its neighbor rows.

    Row i's `neighbor_indices` and `weights` start at `neighbor_indptr[i]`. `squared_norms` has one
    value per row.
    """
    residual = np.zeros(column_count, dtype=np.float32)
    for target in range(start, stop):
        weight_indices = range(neighbor_indptr[target], neighbor_indptr[target + 1])
        _add_scaled_row(residual, indptr, indices, values, target, np.float32(1))
        for _ in range(sweep_count):
            for weight_index in weight_indices:
                neighbor, correlation = neighbor_indices[weight_index], _ZERO
                for entry in range(indptr[neighbor], indptr[neighbor + 1]):
                    correlation += residual[np.uint32(indices[entry])] * values[entry]
                old_weight, squared_norm = weights[weight_index], squared_norms[neighbor]
                new_weight = (correlation + old_weight * squared_norm) / (squared_norm + l2)
                new_weight = max(np.float32(new_weight), _ZERO)
                if new_weight != old_weight:
                    _add_scaled_row(
                        residual, indptr, indices, values, neighbor, old_weight - new_weight
                    )
                    weights[weight_index] = new_weight
        residual[indices[indptr[target] : indptr[target + 1]]] = 0
        for weight_index in weight_indices:
            neighbor = neighbor_indices[weight_index]
            for entry in range(indptr[neighbor], indptr[neighbor + 1]):
                residual[np.uint32(indices[entry])] = 0


@kernel
def _add_scaled_row(
    total: Array, indptr: Array, indices: Array, values: Array, row: int, scale: float
) -> None:
    for entry in range(indptr[row], indptr[row + 1]):
        total[np.uint32(indices[entry])] += scale * values[entry]
