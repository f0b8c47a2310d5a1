"""Products of CSR matrices with dense float32 arrays.

Small products use NumPy, so that a query does not wait for Numba to load. Large ones run the
kernels on the thread pool. Functions marked "for training" always load Numba.
"""

from itertools import pairwise

import numpy as np

from reflectrec.arrays import Array
from reflectrec.execution.threads import run_in_parallel
from reflectrec.ops.csr import CSRMatrix

_ROW_KERNEL_THRESHOLD = 4
_PRODUCT_KERNEL_THRESHOLD = 2_000_000
_EXPECTED_GROUP_SUM_CALLS = 10  # one per sweep, which amortizes loading the kernel


def multiply_dense(rows: CSRMatrix, table: Array) -> Array:
    """Return `rows @ table`."""
    out = np.empty((len(rows), table.shape[1]), dtype=np.float32)
    if len(rows) <= _ROW_KERNEL_THRESHOLD:
        for row, (start, stop) in enumerate(pairwise(rows.indptr.tolist())):
            out[row] = rows.values[start:stop] @ table[rows.indices[start:stop]]
        return out
    from reflectrec.ops import kernels

    run_in_parallel(kernels.multiply_dense, rows.indptr, *_get_arrays(rows), table, out)
    return out


def compute_sampled_products(codes: Array, table: Array, entries: CSRMatrix) -> Array:
    """Return `codes @ table.T` at `entries` only, as one value per entry."""
    if len(entries) <= _ROW_KERNEL_THRESHOLD:
        return compute_pair_products(codes, table, entries.row_indices, entries.indices)
    from reflectrec.ops import kernels

    out = np.empty(len(entries.indices), dtype=np.float32)
    operands = entries.indptr, entries.indices, codes, table
    run_in_parallel(kernels.compute_sampled_products, entries.indptr, *operands, out)
    return out


def compute_pair_products(left: Array, right: Array, left_rows: Array, right_rows: Array) -> Array:
    """Return `left[i] @ right[j]` for each i, j in `zip(left_rows, right_rows)`."""
    if len(left_rows) * left.shape[1] <= _PRODUCT_KERNEL_THRESHOLD:
        return np.einsum("nd,nd->n", left[left_rows], right[right_rows])
    from reflectrec.ops import kernels

    out = np.empty(len(left_rows), dtype=np.float32)
    indices = (rows.astype(np.int32, copy=False) for rows in (left_rows, right_rows))
    run_in_parallel(kernels.compute_pair_products, len(out), left, right, *indices, out)
    return out


def transpose(rows: CSRMatrix) -> CSRMatrix:
    from reflectrec.ops import kernels

    indptr, indices, values = kernels.transpose(*_get_arrays(rows), rows.column_count)
    return CSRMatrix(indptr, indices, values, len(rows))


def multiply_sparse(rows: CSRMatrix, right: CSRMatrix) -> Array:
    """Return `rows @ right` as a dense array. Pass `rows` in blocks to bound its size."""
    out = np.zeros((len(rows), right.column_count), dtype=np.float32)
    if len(rows) <= _ROW_KERNEL_THRESHOLD:
        for row, (start, stop) in enumerate(pairwise(rows.indptr.tolist())):
            right_rows = right.select_rows(rows.indices[start:stop])
            weights = np.repeat(rows.values[start:stop], right_rows.row_lengths) * right_rows.values
            out[row] = np.bincount(right_rows.indices, weights, right.column_count)
        return out
    from reflectrec.ops import kernels

    operands = *_get_arrays(rows), *_get_arrays(right)
    run_in_parallel(kernels.multiply_sparse, rows.indptr, *operands, out)
    return out


def sum_by_group(
    group_indices: Array, value_indices: Array, values: Array, group_count: int
) -> Array:
    """Return the float64 sums of `values[value_indices]`, grouped by `group_indices`."""
    if len(group_indices) * _EXPECTED_GROUP_SUM_CALLS <= _PRODUCT_KERNEL_THRESHOLD:
        return np.bincount(group_indices, values[value_indices], group_count)
    from reflectrec.ops import kernels

    out = np.zeros(group_count)
    kernels.sum_by_group(group_indices, value_indices, values, out)
    return out


def select_rows(rows: CSRMatrix, row_indices: Array, *extra_values: Array) -> tuple[CSRMatrix, ...]:
    """Return `rows.select_rows(row_indices)`, then its pattern with each of `extra_values`.

    For training. Each array in `extra_values` has one value per entry of `rows`.
    """
    from reflectrec.ops import kernels

    indptr = np.concatenate([[0], np.cumsum(rows.row_lengths[row_indices])])
    indices, *value_arrays = (
        kernels.gather_row_entries(rows.indptr, row_indices, indptr[-1], array)
        for array in (rows.indices, rows.values, *extra_values)
    )
    return tuple(CSRMatrix(indptr, indices, values, rows.column_count) for values in value_arrays)


def select_entries(rows: CSRMatrix, keep_mask: Array) -> CSRMatrix:
    """Return `rows.select_entries(keep_mask)`, several times as fast. For training."""
    from reflectrec.ops import kernels

    indptr, indices, values = kernels.select_entries(*_get_arrays(rows), keep_mask)
    return CSRMatrix(indptr, indices, values, rows.column_count)


def multiply_vector(rows: CSRMatrix, vector: Array, transposed: bool = False) -> Array:
    """Return `rows @ vector`, or `rows.T @ vector` if `transposed`, in float64. For training."""
    from reflectrec.ops import kernels

    out = np.zeros(rows.column_count if transposed else len(rows))
    kernels.multiply_vector(*_get_arrays(rows), vector, transposed, out)
    return out


def find_nearest_columns(rows: CSRMatrix, k: int) -> CSRMatrix:
    """Return the `k` largest off-diagonal entries in each row of `rows.T @ rows`.

    The values of `rows` must be positive.
    """
    from reflectrec.ops.heap import select_products

    transposed, size = transpose(rows), rows.column_count
    k = min(k, size)
    top_columns, top_scores = np.empty((size, k), np.int32), np.empty((size, k), np.float32)
    operands = *_get_arrays(transposed), *_get_arrays(rows)
    run_in_parallel(select_products, transposed.indptr, *operands, top_columns, top_scores)
    padded = CSRMatrix(np.arange(size + 1) * k, top_columns.ravel(), top_scores.ravel(), size)
    return select_entries(padded, padded.indices >= 0)


def solve_nonnegative_ridge(
    vectors: CSRMatrix, neighbors: CSRMatrix, l2: float, sweep_count: int
) -> CSRMatrix:
    """Regress each row of `vectors` on the rows listed in its row of `neighbors`.

    The weights are non-negative with penalty `l2`. Return the positive ones.
    """
    from reflectrec.ops.coordinate_descent import run_coordinate_descent

    squared_norms = np.bincount(vectors.row_indices, vectors.values**2, len(vectors))
    weights = np.zeros(len(neighbors.indices), dtype=np.float32)
    neighbor_lengths = vectors.row_lengths[neighbors.indices]
    cumulative_cost = np.append(0, np.cumsum(neighbor_lengths))[neighbors.indptr]
    run_in_parallel(
        run_coordinate_descent,
        cumulative_cost,
        *_get_arrays(vectors),
        squared_norms.astype(np.float32),
        neighbors.indptr,
        neighbors.indices,
        weights,
        vectors.column_count,
        float(l2),
        sweep_count,
    )
    return select_entries(neighbors.with_values(weights), weights > 0)


def _get_arrays(matrix: CSRMatrix) -> tuple[Array, Array, Array]:
    return matrix.indptr, matrix.indices, matrix.values
