"""A sparse matrix that needs only NumPy, so that a query does not import SciPy."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from reflectrec.arrays import Array

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class CSRMatrix:
    """A compressed sparse row matrix. Explicit zeros are entries, and columns are not sorted."""

    indptr: Array  # int64, length row count + 1
    indices: Array  # int32
    values: Array  # float32
    column_count: int

    @classmethod
    def stack(cls, parts: list[CSRMatrix]) -> CSRMatrix:
        """Concatenate `parts` vertically."""
        indptr = compute_indptr(np.concatenate([part.row_lengths for part in parts]))
        indices = np.concatenate([part.indices for part in parts])
        values = np.concatenate([part.values for part in parts])
        return cls(indptr, indices, values, parts[0].column_count)

    @classmethod
    def identity(cls, size: int) -> CSRMatrix:
        ones = np.ones(size, dtype=np.float32)
        return cls(np.arange(size + 1), np.arange(size, dtype=np.int32), ones, size)

    @classmethod
    def zeros(cls, row_count: int, column_count: int) -> CSRMatrix:
        indptr = np.zeros(row_count + 1, dtype=np.int64)
        return cls(indptr, np.empty(0, np.int32), np.empty(0, np.float32), column_count)

    @classmethod
    def from_scipy(cls, matrix: csr_array) -> CSRMatrix:
        indptr, indices = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32)
        return cls(indptr, indices, matrix.data.astype(np.float32), matrix.shape[1])

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @cached_property
    def row_lengths(self) -> Array:
        """The number of entries in each row."""
        return self.indptr[1:] - self.indptr[:-1]

    @cached_property
    def row_indices(self) -> Array:
        """The row index of each entry."""
        return np.arange(len(self), dtype=np.int32).repeat(self.row_lengths)

    @property
    def row_sums(self) -> Array:
        """The float64 sum of each row's values."""
        sums, is_nonempty = np.zeros(len(self)), self.row_lengths > 0
        starts = self.indptr[:-1][is_nonempty]
        sums[is_nonempty] = np.add.reduceat(self.values, starts, dtype=np.float64)
        return sums

    def select_rows(self, row_indices: Array) -> CSRMatrix:
        """Return the rows at `row_indices`, in that order. Index -1 gives an empty row."""
        indptr, entries = gather_ranges(self.indptr, row_indices)
        return CSRMatrix(indptr, self.indices[entries], self.values[entries], self.column_count)

    def select_entries(self, keep_mask: Array) -> CSRMatrix:
        """Return the same rows with only the entries where `keep_mask` is true."""
        entries = np.flatnonzero(keep_mask)
        indptr = np.searchsorted(entries, self.indptr)
        return CSRMatrix(indptr, self.indices[entries], self.values[entries], self.column_count)

    def with_values(self, values: Array) -> CSRMatrix:
        """Return the same sparsity pattern with `values`, one per entry."""
        values = np.asarray(values, dtype=np.float32)
        return CSRMatrix(self.indptr, self.indices, values, self.column_count)

    def to_scipy(self) -> csr_array:
        """Return a copy, since SciPy sorts `indices` in place and that array may be shared."""
        from scipy.sparse import csr_array

        indptr = self.indptr.astype(np.int32) if self.indptr[-1] < 2**31 else self.indptr
        shape = len(self), self.column_count
        return csr_array((self.values, self.indices, indptr), shape=shape, copy=True)


def compute_indptr(row_lengths: Array) -> Array:
    """Return the int64 offset of each row's first entry, followed by the entry count."""
    indptr = np.zeros(len(row_lengths) + 1, dtype=np.int64)
    row_lengths.cumsum(out=indptr[1:])
    return indptr


def gather_ranges(indptr: Array, row_indices: Array) -> tuple[Array, Array]:
    """Return the `indptr` of the rows at `row_indices`, and the indices of their entries.

    Row index -1 gives an empty row.
    """
    if len(row_indices) == 1 and (row := int(row_indices[0])) >= 0:  # a query for one user
        start, stop = indptr[row : row + 2].tolist()
        return np.array([0, stop - start]), np.arange(start, stop)
    starts = indptr[row_indices]
    row_lengths = np.maximum(indptr[row_indices + 1] - starts, 0)
    new_indptr = compute_indptr(row_lengths)
    return new_indptr, (starts - new_indptr[:-1]).repeat(row_lengths) + np.arange(new_indptr[-1])
