"""One row per user-item pair: the input of the matrix-based models."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from reflectrec.arrays import Array
from reflectrec.data.rows import Entity, UserItemRows
from reflectrec.data.statistics import DatasetStatistics
from reflectrec.data.strengths import StrengthTransform
from reflectrec.ops.csr import CSRMatrix, compute_indptr


@dataclass(frozen=True)
class Interactions(UserItemRows):
    """Distinct user-item pairs, as `EventLog.aggregate_pairs` returns them."""

    # Both are None if every pair is consumed and has the strength 1.
    strengths: Array | None = None  # float32, from `StrengthTransform.compute_strengths`
    is_seen: Array | None = None  # as in `PairTotals`

    column_names: ClassVar[tuple[str, ...]] = *UserItemRows.column_names, "strengths", "is_seen"

    def select_active(self, transform: StrengthTransform) -> Interactions:
        """Return the pairs whose strength is not 0, with the ratings that a ranking model reads."""
        if self.strengths is None:
            return self
        pairs = self.select_rows(self.strengths > 0)
        return replace(pairs, ratings=transform.fill_ratings(pairs.ratings))

    def find_consumed(self) -> Array:
        """Return which pairs are consumed, and neither undone nor negative."""
        if self.strengths is None or self.is_seen is None:
            return np.ones(len(self), dtype=bool)
        return self.is_seen & (self.strengths > 0)

    @cached_property
    def statistics(self) -> DatasetStatistics:
        return DatasetStatistics.from_item_counts(self.item_counts, self.n_users)

    def get_cached[Result](self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Return `compute()`, which runs once per `key` however many models share these rows."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    def to_csr(self, entity: Entity) -> CSRMatrix:
        """Return the rating matrix with one row per `entity`. Unlike `by_user`, it loads Numba."""
        from reflectrec.ops import kernels

        def build_matrix() -> CSRMatrix:
            oriented = self if entity == "user" else self.transpose()
            indptr = compute_indptr(self.user_counts if entity == "user" else self.item_counts)
            ratings = self.ratings.astype(np.float32, copy=False)
            indices, values = kernels.group_by_row(oriented.users, oriented.items, ratings, indptr)
            return CSRMatrix(indptr, indices, values, oriented.n_items)

        return self.get_cached(entity, build_matrix)

    def group_strengths(self, entity: Entity) -> Array | None:
        """Return `strengths` in the order of the entries of `to_csr(entity)`."""
        if (strengths := self.strengths) is None:
            return None
        return self.get_cached(
            ("strengths", entity), lambda: replace(self, ratings=strengths).to_csr(entity).values
        )

    @cached_property
    def _cache(self) -> dict[Hashable, Any]:
        return {}
