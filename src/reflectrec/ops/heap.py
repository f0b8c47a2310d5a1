"""Top-K selection with one min-heap per row, stored in `top_columns` and `top_scores`."""

import numpy as np

from reflectrec.arrays import Array
from reflectrec.ops.jit import kernel

_COLUMN_BLOCK_SIZE = 64


@kernel
def select_largest(values: Array, top_columns: Array, top_scores: Array) -> None:
    """Write each row's largest `values` and their columns. Ties go to the lower column."""
    top_columns.fill(-1)
    top_scores.fill(-np.inf)
    push_columns(values, 0, top_columns, top_scores)
    sort_heaps(top_columns, top_scores)


@kernel
def push_columns(values: Array, first_column: int, top_columns: Array, top_scores: Array) -> None:
    """Push `values` onto each row's heap. `first_column` must follow all earlier calls' columns."""
    k, column_count = top_columns.shape[1], values.shape[1]
    for row in range(len(values)):
        root_score = top_scores[row, 0]
        for block_start in range(0, column_count, _COLUMN_BLOCK_SIZE):
            start, length = (
                np.uint64(block_start),
                min(_COLUMN_BLOCK_SIZE, column_count - block_start),
            )
            # Counting vectorizes, and most blocks have no value above the root.
            above_count = np.int32(length < _COLUMN_BLOCK_SIZE)
            if length == _COLUMN_BLOCK_SIZE:
                for offset in range(_COLUMN_BLOCK_SIZE):
                    is_above = values[row, start + np.uint64(offset)] > root_score
                    above_count = np.int32(above_count + np.int32(is_above))
            if above_count:
                for offset in range(length):
                    value = values[row, start + np.uint64(offset)]
                    if value > root_score:
                        column = first_column + block_start + offset
                        _replace_root(top_columns[row], top_scores[row], k, column, value)
                        root_score = top_scores[row, 0]


@kernel
def sort_heaps(top_columns: Array, top_scores: Array) -> None:
    """Sort each row's heap in place, by descending score."""
    for row in range(len(top_columns)):
        columns, row_scores = top_columns[row], top_scores[row]
        for size in range(len(row_scores) - 1, 0, -1):
            column, value = columns[size], row_scores[size]
            columns[size], row_scores[size] = columns[0], row_scores[0]
            _replace_root(columns, row_scores, size, column, value)


@kernel
def _replace_root(columns: Array, scores: Array, size: int, column: int, value: float) -> None:
    node = 0
    while 2 * node + 1 < size:
        child, sibling = 2 * node + 1, 2 * node + 2
        if sibling < size and _is_ranked_lower(
            scores[sibling], columns[sibling], scores[child], columns[child]
        ):
            child = sibling
        if not _is_ranked_lower(scores[child], columns[child], value, column):
            break
        columns[node], scores[node] = columns[child], scores[child]
        node = child
    columns[node], scores[node] = column, value


@kernel
def _is_ranked_lower(value: float, column: int, other_value: float, other_column: int) -> bool:
    return value < other_value or (value == other_value and column > other_column)


@kernel
def select_products(
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
    values: Array,
    right_indptr: Array,
    right_indices: Array,
    right_values: Array,
    top_columns: Array,
    top_scores: Array,
) -> None:
    """Select the largest off-diagonal entries in each row of a square product of CSR matrices.

    Both matrices must have positive values. Each output row is an unsorted heap.
    """
    size, k = top_columns.shape
    sums, touched_columns = np.zeros(size, dtype=np.float32), np.empty(size + 1, dtype=np.int32)
    for row in range(start, stop):
        touched_count = 0
        for entry in range(indptr[row], indptr[row + 1]):
            first, last = right_indptr[indices[entry]], right_indptr[indices[entry] + 1]
            value, columns = values[entry], right_indices[first:last]
            weights = right_values[first:last]
            for right_entry in range(len(columns)):
                column = np.uint32(columns[right_entry])
                touched_columns[min(touched_count, size)] = column
                touched_count += sums[column] == 0
                sums[column] += value * weights[right_entry]
        top_columns[row], top_scores[row] = -1, 0
        for column in touched_columns[: min(touched_count, size)]:
            if column != row and sums[column] > top_scores[row, 0]:
                _replace_root(top_columns[row], top_scores[row], k, column, sums[column])
            sums[column] = 0
