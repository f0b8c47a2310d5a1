"""Allow and exclude lists, either shared by all users or per user."""

import logging
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from reflectrec.arrays import Array
from reflectrec.data.rows import UserItemRows
from reflectrec.data.vocabulary import Vocabulary
from reflectrec.errors import SettingsError
from reflectrec.ops.csr import CSRMatrix

_log = logging.getLogger(__name__)


class FilterList(NamedTuple):
    """An allow or exclude list, as text IDs."""

    item_ids: pl.Series
    user_ids: pl.Series | None = None  # for a per-user list, the user of each item


@dataclass(frozen=True)
class ItemFilter:
    """An item has to pass all three fields. The matrices have one row per queried user."""

    mask: Array | None = None  # one boolean per item
    allowed_rows: CSRMatrix | None = None
    excluded_rows: CSRMatrix | None = None

    @property
    def is_per_user(self) -> bool:
        return self.allowed_rows is not None or self.excluded_rows is not None

    def select_rows(self, rows: Array) -> ItemFilter:
        """Return the filter of the queried users at `rows`."""
        matrices = self.allowed_rows, self.excluded_rows
        return ItemFilter(
            self.mask, *(None if m is None else m.select_rows(rows) for m in matrices)
        )

    def mask_scores(self, scores: Array, rows: Array) -> Array:
        """Set `scores` (rows × items) to -inf wherever a per-user list excludes the item."""
        if self.allowed_rows is not None:
            allowed = self.allowed_rows.select_rows(rows)
            allowed_scores = scores[allowed.row_indices, allowed.indices]
            scores[:] = -np.inf
            scores[allowed.row_indices, allowed.indices] = allowed_scores
        if self.excluded_rows is not None:
            excluded = self.excluded_rows.select_rows(rows)
            scores[excluded.row_indices, excluded.indices] = -np.inf
        return scores


NO_FILTER = ItemFilter()


def build_item_filter(
    items: Vocabulary,
    user_ids: pl.Series | None,
    allow: FilterList | None,
    exclude: FilterList | None,
) -> ItemFilter:
    """Return the filter for `user_ids`, which is None if the query names no users."""
    mask, matrices = None, {}
    for name, filter_list in ("allow", allow), ("exclude", exclude):
        if filter_list is None:
            continue
        # An unknown item could not be recommended anyway.
        item_indices = items.find_or_warn(filter_list.item_ids, f"the {name} list")
        if filter_list.user_ids is not None:
            matrices[name] = _build_user_rows(
                name, filter_list.user_ids, item_indices, user_ids, len(items)
            )
            continue
        list_mask = np.full(len(items), name == "exclude")
        list_mask[item_indices[item_indices >= 0]] = name == "allow"
        mask = list_mask if mask is None else mask & list_mask
    return ItemFilter(mask, matrices.get("allow"), matrices.get("exclude"))


def _build_user_rows(
    name: str,
    list_user_ids: pl.Series,
    item_indices: Array,
    user_ids: pl.Series | None,
    n_items: int,
) -> CSRMatrix:
    """Return the items that the list `name` has for each of `user_ids`."""
    if user_ids is None:
        raise SettingsError(
            f"The {name} list has a column of users, but this query names no user to match them "
            "with. Remove that column, or use it with recommend for named users."
        )
    users = Vocabulary(list_user_ids.unique(maintain_order=True))
    rows = users.find(user_ids)
    if name == "allow" and len(missing_rows := np.flatnonzero(rows < 0)):
        _log.warning(
            "%s of the %s users, such as %r, are not in the allow list, so they get no items.",
            f"{len(missing_rows):,}",
            f"{len(rows):,}",
            user_ids[int(missing_rows[0])],
        )
    values = np.ones(len(item_indices), dtype=np.float32)
    pairs = UserItemRows(users.find(list_user_ids), item_indices, values, None, len(users), n_items)
    return pairs.select_rows(item_indices >= 0).by_user.select_rows(rows)
