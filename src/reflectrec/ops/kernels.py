"""Numba kernels for sparse products. Those with `start` and `stop` write that range of `out`."""

import numpy as np

from reflectrec.arrays import Array
from reflectrec.ops.jit import kernel


@kernel
def accumulate_rows(
    out: Array, first: int, last: int, indices: Array, values: Array, table: Array
) -> None:
    """Add `values[entry] * table[indices[entry]]` to `out`, for entries `first` to `last`."""
    entry = first
    # Four rows per pass, since loads and stores of `out` would otherwise dominate.
    while entry + 4 <= last:
        a, b, c, d = indices[entry], indices[entry + 1], indices[entry + 2], indices[entry + 3]
        p, q, r, s = values[entry], values[entry + 1], values[entry + 2], values[entry + 3]
        for k in range(len(out)):
            out[k] += p * table[a, k] + q * table[b, k] + r * table[c, k] + s * table[d, k]
        entry += 4
    for remaining_entry in range(entry, last):
        a, p = indices[remaining_entry], values[remaining_entry]
        for k in range(len(out)):
            out[k] += p * table[a, k]


@kernel
def multiply_dense(
    start: int, stop: int, indptr: Array, indices: Array, values: Array, table: Array, out: Array
) -> None:
    for row in range(start, stop):
        out[row] = 0
        accumulate_rows(out[row], indptr[row], indptr[row + 1], indices, values, table)


@kernel
def compute_pair_products(
    start: int,
    stop: int,
    left: Array,
    right: Array,
    left_indices: Array,
    right_indices: Array,
    out: Array,
) -> None:
    for pair in range(start, stop):
        i, j = left_indices[pair], right_indices[pair]
        total = np.float32(0)
        for k in range(left.shape[1]):
            total += left[i, k] * right[j, k]
        out[pair] = total


@kernel
def compute_sampled_products(
    start: int, stop: int, indptr: Array, indices: Array, codes: Array, table: Array, out: Array
) -> None:
    for row in range(start, stop):
        entry, last = indptr[row], indptr[row + 1]
        # Four accumulators hide the latency of each addition and of each row's first load.
        while entry + 4 <= last:
            a, b, c, d = indices[entry], indices[entry + 1], indices[entry + 2], indices[entry + 3]
            p = q = r = s = np.float32(0)
            for k in range(codes.shape[1]):
                code = codes[row, k]
                p += code * table[a, k]
                q += code * table[b, k]
                r += code * table[c, k]
                s += code * table[d, k]
            out[entry], out[entry + 1], out[entry + 2], out[entry + 3] = p, q, r, s
            entry += 4
        for remaining_entry in range(entry, last):
            a, p = indices[remaining_entry], np.float32(0)
            for k in range(codes.shape[1]):
                p += codes[row, k] * table[a, k]
            out[remaining_entry] = p


@kernel
def transpose(
    indptr: Array, indices: Array, values: Array, column_count: int
) -> tuple[Array, Array, Array]:
    """Return the transpose's `indptr`, `indices` and `values`, by a counting sort on columns."""
    offsets = np.zeros(column_count + 2, dtype=np.int64)
    for column in indices:
        offsets[column + 2] += 1
    offsets = np.cumsum(offsets)
    row_indices, sorted_values = np.empty_like(indices), np.empty_like(values)
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            destination = offsets[indices[entry] + 1]
            offsets[indices[entry] + 1] = destination + 1
            row_indices[destination], sorted_values[destination] = row, values[entry]
    return offsets[:-1], row_indices, sorted_values


@kernel
def gather_row_entries(indptr: Array, row_indices: Array, entry_count: int, values: Array) -> Array:
    """Concatenate the slices of `values` for `row_indices`, which have `entry_count` entries."""
    out, output_count = np.empty(entry_count, dtype=values.dtype), 0
    for row in row_indices:
        source = values[indptr[row] : indptr[row + 1]]
        destination = out[output_count : output_count + len(source)]
        for entry in range(len(source)):
            destination[entry] = source[entry]
        output_count += len(source)
    return out


@kernel
def select_entries(
    indptr: Array, indices: Array, values: Array, keep_mask: Array
) -> tuple[Array, Array, Array]:
    offsets, output_count = np.zeros_like(indptr), 0
    columns, selected_values = np.empty_like(indices), np.empty_like(values)
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            # An unconditional store and a conditional increment avoid an unpredictable branch.
            columns[output_count], selected_values[output_count] = indices[entry], values[entry]
            output_count += keep_mask[entry]
        offsets[row + 1] = output_count
    return offsets, columns[:output_count], selected_values[:output_count]


@kernel
def multiply_sparse(
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
    values: Array,
    right_indptr: Array,
    right_indices: Array,
    right_values: Array,
    out: Array,
) -> None:
    for row in range(start, stop):
        output_row = out[row]
        for entry in range(indptr[row], indptr[row + 1]):
            first, last = right_indptr[indices[entry]], right_indptr[indices[entry] + 1]
            value, columns = values[entry], right_indices[first:last]
            weights = right_values[first:last]
            for right_entry in range(len(columns)):
                output_row[np.uint32(columns[right_entry])] += value * weights[right_entry]


@kernel
def sum_by_group(group_indices: Array, value_indices: Array, values: Array, out: Array) -> None:
    for entry in range(len(group_indices)):
        out[np.uint32(group_indices[entry])] += values[np.uint32(value_indices[entry])]


@kernel
def group_by_row(
    row_indices: Array, columns: Array, values: Array, indptr: Array
) -> tuple[Array, Array]:
    """Return the CSR `indices` and `values` for `indptr`, by a counting sort on `row_indices`."""
    next_indices = indptr[:-1].copy()
    indices, sorted_values = np.empty_like(columns), np.empty_like(values)
    for entry in range(len(row_indices)):
        destination = next_indices[row_indices[entry]]
        next_indices[row_indices[entry]] = destination + 1
        indices[destination], sorted_values[destination] = columns[entry], values[entry]
    return indices, sorted_values


@kernel
def multiply_vector(
    indptr: Array, indices: Array, values: Array, vector: Array, transposed: bool, out: Array
) -> None:
    for row in range(len(indptr) - 1):
        columns = indices[indptr[row] : indptr[row + 1]]
        row_values = values[indptr[row] : indptr[row + 1]]
        if transposed:
            for entry in range(len(row_values)):
                out[np.uint32(columns[entry])] += row_values[entry] * vector[row]
        else:
            total = 0.0
            for entry in range(len(row_values)):
                total += row_values[entry] * vector[np.uint32(columns[entry])]
            out[row] = total
