"""The columns and selections that `EventLog` and `Interactions` share."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np

from reflectrec.arrays import Array
from reflectrec.ops.csr import CSRMatrix, compute_indptr

Entity = Literal["user", "item"]
MICROSECONDS_PER_SECOND = 1_000_000


@dataclass(frozen=True)
class UserItemRows:
    """Rows of a user index, an item index, a rating and a timestamp, as one array per column."""

    users: Array  # int32
    items: Array  # int32
    ratings: Array  # NaN for a row without a rating
    timestamps: Array | None  # int64 microseconds since the Unix epoch
    n_users: int
    n_items: int

    column_names: ClassVar[tuple[str, ...]] = "users", "items", "ratings", "timestamps"

    def __len__(self) -> int:
        return len(self.users)

    def get_columns(self) -> dict[str, Array]:
        """Return the columns that are not None, by name."""
        columns = {name: getattr(self, name) for name in self.column_names}
        return {name: column for name, column in columns.items() if column is not None}

    def select_rows(self, rows: Array) -> Self:
        """Return the `rows`, given as indices or a boolean mask, without renumbering."""
        columns: dict[str, Any] = {name: each[rows] for name, each in self.get_columns().items()}
        return replace(self, **columns)

    def select_users(self, user_indices: Array) -> Self:
        """Return the rows of `user_indices`, with those users renumbered from 0 in that order."""
        new_indices = np.full(self.n_users, -1, dtype=np.int32)
        new_indices[user_indices] = np.arange(len(user_indices))
        renumbered = replace(self, users=new_indices[self.users], n_users=len(user_indices))
        return renumbered.select_rows(renumbered.users >= 0)

    def select_items(self, item_indices: Array) -> Self:
        """Return the rows of `item_indices`, with those items renumbered from 0 in that order."""
        return self.transpose().select_users(item_indices).transpose()

    def select_rated(self) -> Self:
        """Return the rows that have a rating."""
        is_unrated = np.isnan(self.ratings)
        return self.select_rows(~is_unrated) if is_unrated.any() else self

    def transpose(self) -> Self:
        """Swap users and items, so that code written for one applies to the other."""
        return replace(
            self, users=self.items, items=self.users, n_users=self.n_items, n_items=self.n_users
        )

    def compute_pair_keys(self) -> Array:
        """Return an integer per row that is equal exactly for rows of the same pair."""
        dtype = np.uint32 if self.n_users * self.n_items < 2**32 else np.int64
        keys = np.multiply(self.users, self.n_items, dtype=dtype, casting="unsafe")
        return np.add(keys, self.items, keys, dtype=dtype, casting="unsafe")

    @cached_property
    def user_counts(self) -> Array:
        """The number of rows of each user."""
        return np.bincount(self.users, minlength=self.n_users)

    @cached_property
    def item_counts(self) -> Array:
        """The number of rows of each item."""
        return np.bincount(self.items, minlength=self.n_items)

    @cached_property
    def user_order(self) -> Array | slice:
        """The index that sorts the rows stably by user. A slice if they are already sorted."""
        if (self.users[:-1] <= self.users[1:]).all():
            return slice(None)
        # NumPy's stable sort is a linear-time radix sort only for 16-bit keys.
        order = np.argsort(self.users.astype(np.uint16), kind="stable")
        if self.n_users > 2**16:
            order = order[np.argsort((self.users >> 16).astype(np.uint16)[order], kind="stable")]
        return order

    @cached_property
    def by_user(self) -> CSRMatrix:
        """The users × items matrix of ratings, with one entry per row, in `user_order`."""
        if isinstance(order := self.user_order, slice):
            indptr = self.users.searchsorted(np.arange(self.n_users + 1, dtype=self.users.dtype))
        else:
            indptr = compute_indptr(self.user_counts)
        ratings = self.ratings[order].astype(np.float32, copy=False)
        return CSRMatrix(indptr, self.items[order], ratings, self.n_items)
