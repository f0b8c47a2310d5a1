"""The input of a ranker."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from reflectrec.arrays import Array
from reflectrec.data.attributes import NO_ATTRIBUTES, AttributeTable
from reflectrec.data.histories import Histories
from reflectrec.ops.csr import CSRMatrix


@dataclass(frozen=True)
class QueryBatch:
    """One row per query. Ratings are on the models' scale, or NaN for an event without one."""

    histories: Histories
    user_indices: Array  # among the model's users; -1 if only the history is known
    user_attributes: AttributeTable = NO_ATTRIBUTES
    timestamp: int | None = None  # the query time in epoch microseconds, if the data has times

    @classmethod
    def from_histories(cls, histories: Histories, timestamp: int | None = None) -> Self:
        """Return queries for anonymous users."""
        return cls(histories, np.full(len(histories), -1, dtype=np.int32), timestamp=timestamp)

    def __len__(self) -> int:
        return len(self.user_indices)

    @property
    def n_items(self) -> int:
        return self.histories.events.column_count

    @property
    def matrix(self) -> CSRMatrix:
        """The queries × items matrix, with one entry per item that the user has engaged with.

        An item that was only shown, or that is negative or undone, has no entry.
        """
        return self.histories.matrix

    @property
    def strengths(self) -> Array | None:
        """The strength of each entry of `matrix`, about 1 on average. None if all are 1."""
        return self.histories.matrix_strengths

    @property
    def seen(self) -> CSRMatrix:
        """The queries × items matrix of the items that a default list omits."""
        return self.histories.seen

    @cached_property
    def sequences(self) -> Histories:
        """Every event of each history, repeats included, in ascending time."""
        return self.histories.sort_by_time()

    def select_rows(self, rows: Array) -> QueryBatch:
        return QueryBatch(
            self.histories.select_rows(rows),
            self.user_indices[rows],
            self.user_attributes.select_rows(rows),
            self.timestamp,
        )
