"""The mapping between text IDs and the indices that models use."""

import logging
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from reflectrec.arrays import Array
from reflectrec.data.id_numbers import CONVERTIBLE_PATTERN, convert_whole_numbers
from reflectrec.data.ids import UUID_PATTERN, find_indices, respell_uuids
from reflectrec.data.series import MAX_PYTHON_PATH_LENGTH, SeriesLookup
from reflectrec.errors import DataError
from reflectrec.serialization.base import Serializable

_RESPELLABLE_PATTERN = re.compile(f"{CONVERTIBLE_PATTERN}|{UUID_PATTERN}")
_INTEGER_PATTERN = r"^-?[0-9]+$"
# A normalized ID never starts with a space, so a session's ID cannot equal a user's.
SESSION_PREFIX = " session "
_log = logging.getLogger(__name__)


class UnknownIdError(DataError):
    """A user or item that the model does not have."""


@dataclass(frozen=True)
class Vocabulary(Serializable, kind="vocabulary"):
    """The distinct IDs of the users or the items, in index order."""

    ids: pl.Series  # String

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def is_session(self) -> Array:
        """Which users are anonymous sessions: a basket ID after `SESSION_PREFIX`."""
        return self.ids.str.starts_with(SESSION_PREFIX).to_numpy()

    @property
    def session_count(self) -> int:
        return int(self.is_session.sum())

    def contains(self, ids: pl.Series) -> Array:
        """Return which of `ids` are in the vocabulary exactly as written."""
        return self._find_exact(ids) >= 0

    def find(self, ids: pl.Series) -> Array:
        """Return the index of each of `ids`, or -1 for an unknown one.

        An ID is looked up as written. Failing that, 42.0, 4.2e+01 and 1,050 are integers, and a
        UUID may have or lack its hyphens.
        """
        indices = self._find_exact(ids)
        rows, spellings = _respell_missing_ids(ids, indices)
        if spellings is not None:
            indices[rows] = self._find_exact(spellings)
        return indices

    def resolve(self, ids: pl.Series) -> pl.Series:
        """Return `ids` as `find` reads them. Among integer IDs, a new one gets plain digits."""
        rows, spellings = _respell_missing_ids(ids, self._find_exact(ids))
        if spellings is None:
            return ids
        is_used = self.contains(spellings)
        if self._is_numeric:
            is_used |= spellings.str.contains(_INTEGER_PATTERN).fill_null(False).to_numpy()
        return ids.clone().scatter(rows[is_used], spellings.filter(is_used))

    def find_or_warn(self, ids: pl.Series, source_name: str) -> Array:
        """Return `find(ids)` for the items in `source_name`, and log any unknown ones."""
        indices = self.find(ids)
        if len(unknown_rows := (indices < 0).nonzero()[0]):
            _log.warning(
                "Left out %s items in %s, such as %r: the model does not have them.",
                f"{len(unknown_rows):,} of the {len(ids):,}",
                source_name,
                ids[int(unknown_rows[0])],
            )
        return indices

    def require(self, ids: pl.Series, entity: str) -> Array:
        """Return `find(ids)`, or raise `UnknownIdError` if any is unknown."""
        indices = self.find(ids)
        if len(unknown_rows := (indices < 0).nonzero()[0]):
            raise UnknownIdError(
                f"The model has no {entity} {ids[int(unknown_rows[0])]!r}. Its {entity}s have IDs "
                f"such as {self.ids[int(self.is_session.argmin())]!r}."
            )
        return indices

    def gather_ids(self, name: str, indices: Array) -> pl.Series:
        """Return the IDs at `indices` as a series called `name`."""
        return self._lookup.gather_values(name, indices)

    def select_rows(self, indices: Array) -> Vocabulary:
        return Vocabulary(self.ids.gather(indices))

    def append_new_ids(self, ids: pl.Series) -> Vocabulary:
        """Return this vocabulary, followed by those of the distinct `ids` that it lacks."""
        return Vocabulary(pl.concat([self.ids, ids.filter(self.find(ids) < 0)]))

    def _find_exact(self, ids: pl.Series) -> Array:
        if len(ids) > MAX_PYTHON_PATH_LENGTH:
            return find_indices(ids, self.ids)
        indices_by_id = self._indices_by_id
        return np.array([indices_by_id.get(text, -1) for text in ids.to_list()], np.int32)

    @cached_property
    def _is_numeric(self) -> bool:
        return bool(self.ids.str.contains(_INTEGER_PATTERN).all())

    @cached_property
    def _lookup(self) -> SeriesLookup:
        return SeriesLookup(self.ids)

    @cached_property
    def _indices_by_id(self) -> dict[str, int]:
        return dict(zip(self._lookup.values_and_null, range(len(self)), strict=False))


NO_IDS = Vocabulary(pl.Series(dtype=pl.String))


def _respell_missing_ids(ids: pl.Series, indices: Array) -> tuple[Array, pl.Series | None]:
    """Return the rows with index -1 that may have another spelling, and that spelling."""
    rows = (indices < 0).nonzero()[0]
    if len(rows) > MAX_PYTHON_PATH_LENGTH:
        is_respellable = ids.gather(rows).str.contains(_RESPELLABLE_PATTERN.pattern)
        rows = rows[is_respellable.fill_null(False).to_numpy()]
    elif len(rows):
        rows = rows[[bool(_RESPELLABLE_PATTERN.search(ids[row] or "")) for row in rows.tolist()]]
    if not len(rows):
        return rows, None
    # 1.000 is a thousand, unless a fixed number of decimals has ended every ID with those zeros.
    missing, is_grouped = ids.gather(rows), not ids.str.ends_with(".000").all()
    return rows, respell_uuids(missing).fill_null(convert_whole_numbers(missing, is_grouped))
