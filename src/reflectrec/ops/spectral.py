"""The leading singular vectors of a sparse matrix, by randomized subspace iteration."""

from typing import NamedTuple

import numpy as np

from reflectrec.arrays import Array
from reflectrec.ops import dense, sparse
from reflectrec.ops.csr import CSRMatrix

_EIGENVALUE_TOLERANCE = 1e-6  # relative to the largest; the rounding error of float32 products


class TruncatedSVD(NamedTuple):
    """matrix ≈ left · diag(values) · rightᵀ, largest first."""

    left: Array
    values: Array
    right: Array


def normalize_by_degree(
    rows: CSRMatrix, row_power: float = 0.5, column_power: float = 0.5, weights: Array | None = None
) -> CSRMatrix:
    """Return the pattern of `rows`, divided by powers of the row and column degrees.

    A degree is the number of entries, or the sum of their `weights`, and is at least 1.
    """
    row_degrees = rows.row_lengths if weights is None else rows.with_values(weights).row_sums
    row_scales = row_degrees.clip(1).astype(np.float32) ** -row_power
    column_degrees = (
        np.bincount(rows.indices, weights, rows.column_count).clip(1).astype(np.float32)
    )
    column_scales = column_degrees**-column_power
    return rows.with_values(np.repeat(row_scales, rows.row_lengths) * column_scales[rows.indices])


def compute_truncated_svd(
    rows: CSRMatrix, rank: int, rng: np.random.Generator, iteration_count: int = 2
) -> TruncatedSVD:
    """Return at most `rank` singular triplets.

    A higher `iteration_count` makes the later ones more accurate when the values decay slowly.
    """
    if not rank:
        left = np.empty((len(rows), 0), dtype=np.float32)
        right = np.empty((rows.column_count, 0), dtype=np.float32)
        return TruncatedSVD(left, np.empty(0, dtype=np.float32), right)
    transposed = sparse.transpose(rows)
    if len(rows) < rows.column_count:  # orthogonalize along the smaller dimension
        right, values, left = _run_subspace_iteration(transposed, rows, rank, rng, iteration_count)
        return TruncatedSVD(left, values, right)
    return _run_subspace_iteration(rows, transposed, rank, rng, iteration_count)


def _run_subspace_iteration(
    rows: CSRMatrix,
    transposed: CSRMatrix,
    rank: int,
    rng: np.random.Generator,
    iteration_count: int,
) -> TruncatedSVD:
    basis = rng.standard_normal((rows.column_count, min(rank, rows.column_count)), dtype=np.float32)
    for _ in range(iteration_count):
        basis = sparse.multiply_dense(transposed, sparse.multiply_dense(rows, basis))
        values, axes = compute_principal_axes(basis)
        basis = dense.matmul(basis, axes / values)
    left = sparse.multiply_dense(rows, basis)
    values, axes = compute_principal_axes(left)
    return TruncatedSVD(dense.matmul(left, axes / values), values, dense.matmul(basis, axes))


def compute_principal_axes(table: Array) -> tuple[Array, Array]:
    """Return a tall `table`'s nonzero singular values and right singular vectors, largest first."""
    eigenvalues, axes = np.linalg.eigh(dense.compute_gram(table).astype(np.float64))
    selected_indices = np.flatnonzero(
        eigenvalues > _EIGENVALUE_TOLERANCE * eigenvalues.max(initial=0)
    )[::-1]
    singular_values = np.sqrt(eigenvalues[selected_indices])
    return singular_values.astype(np.float32), axes[:, selected_indices].astype(np.float32)
