"""Selects the best K columns of each row of scores."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from reflectrec.arrays import Array
from reflectrec.execution.threads import run_in_parallel, use_serial_blas
from reflectrec.ops.csr import CSRMatrix

TOP_K_KERNEL_THRESHOLD = 32  # rows; up to it, NumPy selects, so that a query does not load Numba
_MAX_BLOCK_SCORES = 8_000_000
_MAX_BLOCK_ROWS = 512
_TILE_ROWS, _TILE_COLUMNS = 1024, 256


def select_top_k(
    score_rows: Callable[[Array], Array],
    k: int,
    excluded: CSRMatrix,
    column_mask: Array | None = None,
) -> tuple[Array, Array]:
    """Return each row's best `k` columns and their scores, best first, padded with -1.

    Ties go to the lower column index.

    Args:
        score_rows: From row indices to a new float32 array of their scores. It is called on
            blocks of rows, from several threads.
        excluded: The entries that are never selected. It also gives the shape of the scores.
        column_mask: If set, only columns where it is true are selected.
    """
    k = min(k, excluded.column_count)
    columns = np.empty((len(excluded), k), dtype=np.int32)
    scores = np.empty((len(excluded), k), dtype=np.float32)
    block_size = max(min(_MAX_BLOCK_SCORES // max(excluded.column_count, 1), _MAX_BLOCK_ROWS), 1)
    masked_columns = None if column_mask is None else np.flatnonzero(~column_mask)

    def fill_rows(start: int, stop: int, select: Callable[[Array, Array, Array], None]) -> None:
        for first in range(start, stop, block_size):
            last = min(first + block_size, stop)
            values = score_rows(np.arange(first, last))
            entries = slice(excluded.indptr[first], excluded.indptr[last])
            rows = np.arange(last - first).repeat(excluded.row_lengths[first:last])
            values[rows, excluded.indices[entries]] = -np.inf
            if masked_columns is not None:
                values[:, masked_columns] = -np.inf
            select(values, columns[first:last], scores[first:last])

    if k and len(excluded) <= TOP_K_KERNEL_THRESHOLD:
        fill_rows(0, len(excluded), _select_with_numpy)
    elif k:
        from reflectrec.ops.heap import select_largest

        with use_serial_blas():
            run_in_parallel(fill_rows, len(excluded), select_largest)
    columns[scores == -np.inf] = -1
    return columns, scores


def select_top_k_products(
    left: Array, right: Array, k: int, excluded: CSRMatrix, column_mask: Array | None = None
) -> tuple[Array, Array]:
    """Return `select_top_k` of `left @ right.T`, computed in tiles that fit in the CPU cache."""
    from reflectrec.ops import heap

    columns = np.full((len(excluded), min(k, excluded.column_count)), -1, dtype=np.int32)
    scores = np.full(columns.shape, -np.inf, dtype=np.float32)
    tile_edges = [*range(0, excluded.column_count, _TILE_COLUMNS), excluded.column_count]

    def fill_rows(start: int, stop: int) -> None:
        for first in range(start, stop, _TILE_ROWS):
            rows = slice(first, min(first + _TILE_ROWS, stop))
            block = excluded.select_rows(np.arange(rows.start, rows.stop))
            order = np.argsort(block.indices)
            excluded_rows, excluded_columns = block.row_indices[order], block.indices[order]
            entry_ranges = pairwise(excluded_columns.searchsorted(tile_edges).tolist())
            for (low, high), entry_range in zip(pairwise(tile_edges), entry_ranges, strict=True):
                tile, entries = left[rows] @ right[low:high].T, slice(*entry_range)
                tile[excluded_rows[entries], excluded_columns[entries] - low] = -np.inf
                if column_mask is not None:
                    tile[:, ~column_mask[low:high]] = -np.inf
                heap.push_columns(tile, low, columns[rows], scores[rows])
            heap.sort_heaps(columns[rows], scores[rows])

    with use_serial_blas():
        run_in_parallel(fill_rows, len(excluded))
    return columns, scores


def _select_with_numpy(values: Array, columns: Array, scores: Array) -> None:
    """Fill `columns` and `scores` as the heap kernel does."""
    k = columns.shape[1]
    for row, row_values in enumerate(values):
        candidates = (row_values >= np.partition(row_values, -k)[-k]).nonzero()[0]
        columns[row] = candidates[(-row_values[candidates]).argsort(kind="stable")[:k]]
        scores[row] = row_values[columns[row]]
