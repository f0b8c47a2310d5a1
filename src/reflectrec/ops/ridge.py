"""Regress each sparse row's values on its columns' features, under a unit Gaussian prior."""

from itertools import pairwise

import numpy as np

from reflectrec.arrays import Array
from reflectrec.execution.threads import run_in_parallel, use_scipy_blas, use_serial_blas
from reflectrec.ops.csr import CSRMatrix

_ROW_KERNEL_THRESHOLD = 64
_NO_SAMPLES = np.empty((0, 0), dtype=np.float32)


def solve_ridge(rows: CSRMatrix, features: Array, offsets: Array | None = None) -> Array:
    """Return, per row, the z that minimizes ‖features·z + offsets − values‖² + ‖z‖²."""
    coefficients = np.zeros((len(rows), features.shape[1]), dtype=np.float32)
    offsets = np.zeros(len(features), dtype=np.float32) if offsets is None else offsets
    if len(rows) > _ROW_KERNEL_THRESHOLD:
        with use_scipy_blas(), use_serial_blas():
            sample_posterior(rows, features, offsets, coefficients)
        return coefficients
    # Plain NumPy, so that a query does not wait for Numba to load.
    for row, (start, stop) in enumerate(pairwise(rows.indptr.tolist())):
        columns = rows.indices[start:stop]
        row_features, targets = features[columns], rows.values[start:stop] - offsets[columns]
        system = row_features.T @ row_features + np.eye(features.shape[1])
        coefficients[row] = np.linalg.solve(system, targets @ row_features)
    return coefficients


def sample_posterior(
    rows: CSRMatrix,
    features: Array,
    offsets: Array,
    means: Array,
    samples: Array = _NO_SAMPLES,
    precisions: tuple[Array, Array] | None = None,
) -> None:
    """In place, turn prior `means` into posterior means, and normal `samples` into deviations.

    `samples` must be standard normal. An entry's noise precision is the product of its row's and
    its column's `precisions`. The kernel is fastest when the feature count is one less than a
    multiple of 16. It calls SciPy's BLAS: call it under `use_scipy_blas` and `use_serial_blas`.
    """
    from reflectrec.ops.cholesky import solve_row_regressions

    row_precisions, column_precisions = precisions or (np.ones(len(rows)), np.ones(len(features)))
    root_precisions = np.sqrt(column_precisions, dtype=np.float32)
    design = np.empty((len(features), features.shape[1] + 1), dtype=np.float32)
    np.multiply(features, root_precisions[:, None], out=design[:, :-1])
    design[:, -1] = root_precisions
    # A factorization costs about as much as `design.shape[1]` entries.
    cumulative_cost = rows.indptr + np.arange(len(rows) + 1) * design.shape[1]
    offsets = np.ascontiguousarray(offsets, dtype=np.float32)
    row_precisions = np.ascontiguousarray(row_precisions, dtype=np.float32)
    inputs = rows.indptr, rows.indices, rows.values, offsets, design, row_precisions
    run_in_parallel(solve_row_regressions, cumulative_cost, *inputs, means, samples)
