"""One small Gaussian regression per sparse row, by Cholesky factorization."""

import numpy as np

from reflectrec.arrays import Array
from reflectrec.ops.jit import kernel

_ENTRY_BLOCK_SIZE = 512  # entries per gather, few enough to stay in the CPU cache
_ZERO, _ONE = np.float32(0), np.float32(1)


@kernel
def solve_row_regressions(
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
    values: Array,
    offsets: Array,
    design: Array,
    precisions: Array,
    means: Array,
    samples: Array,
) -> None:
    """In place, turn prior `means` into posterior means, and normal `samples` into deviations.

    Row j of `design` is column j's features and then a 1, times the square root of its precision.
    """
    width = design.shape[1]
    feature_count = width - 1
    gathered = np.empty((_ENTRY_BLOCK_SIZE, width), dtype=np.float32)
    system = np.empty((width, width), np.float32)
    block_gram = np.empty((width, width), np.float32)
    for row in range(start, stop):
        # With the targets as a last column, one product gives both sides of the equations.
        system[:] = 0
        for block_start in range(indptr[row], indptr[row + 1], _ENTRY_BLOCK_SIZE):
            entry_count = min(_ENTRY_BLOCK_SIZE, indptr[row + 1] - block_start)
            for entry in range(entry_count):
                column = indices[block_start + entry]
                for k in range(width):
                    gathered[entry, k] = design[column, k]
                gathered[entry, feature_count] *= values[block_start + entry] - offsets[column]
            np.dot(gathered[:entry_count].T, gathered[:entry_count], block_gram)
            _add_scaled(system.reshape(-1), block_gram.reshape(-1), precisions[row])
        for k in range(feature_count):
            system[k, k] += _ONE
            system[k, feature_count] += means[row, k]
        _factorize_system(system)
        for k in range(feature_count):
            means[row, k] = system[k, feature_count]
        _back_substitute(system, means[row])
        if len(samples):
            _back_substitute(system, samples[row])


@kernel
def _add_scaled(total: Array, addend: Array, scale: float) -> None:
    for k in range(len(total)):
        total[k] += scale * addend[k]


@kernel
def _factorize_system(system: Array) -> None:
    """Overwrite `system`, which is [A, b] with A = UᵀU, with [U, U⁻ᵀ·b]."""
    width = len(system)
    row_buffer = np.empty(width, dtype=np.float32)
    for j in range(width - 1):
        # Whole rows, the unused triangle included, since those loops vectorize without remainder.
        for k in range(width):
            row_buffer[k] = system[j, k]
        for i in range(0, j - 3, 4):
            p, q, r, s = system[i, j], system[i + 1, j], system[i + 2, j], system[i + 3, j]
            for k in range(width):
                row_buffer[k] -= (
                    p * system[i, k]
                    + q * system[i + 1, k]
                    + r * system[i + 2, k]
                    + s * system[i + 3, k]
                )
        for i in range(j - j % 4, j):
            p = system[i, j]
            for k in range(width):
                row_buffer[k] -= p * system[i, k]
        # The prior adds the identity, so only rounding can take a pivot below 1.
        pivot = np.sqrt(max(row_buffer[j], _ONE))
        for k in range(width):
            system[j, k] = row_buffer[k] * (_ONE / pivot) if k > j else _ZERO
        system[j, j] = pivot


@kernel
def _back_substitute(upper: Array, vector: Array) -> None:
    """Replace `vector` by U⁻¹·vector."""
    for j in range(len(vector) - 1, -1, -1):
        total = _ZERO
        for k in range(len(vector)):
            total += upper[j, k] * vector[k]
        vector[j] += (vector[j] - total) / upper[j, j]
