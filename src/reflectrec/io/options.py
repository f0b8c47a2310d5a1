"""The options for reading a table."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, cast

from reflectrec.data.ids import normalize_id
from reflectrec.errors import SettingsError
from reflectrec.io.event_weights import EventWeights, parse_event_weights

EVENT_ROLES = "event", "weight", "basket"  # a table with one of these columns is an event log


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table. Each field is optional, and is also a command-line option."""

    user_col: str | int | None = None
    """The column of users: its name, or its position counted from 1."""
    item_col: str | int | None = None
    """The column of items."""
    rating_col: str | int | None = None
    """The column of ratings."""
    time_col: str | int | None = None
    """The column of times, or `none` to leave times out."""
    event_col: str | int | None = None
    """The column of event types, or `none` to leave them out."""
    weight_col: str | int | None = None
    """The column of counts, quantities or durations, or `none`."""
    basket_col: str | int | None = None
    """The column of basket or session IDs, or `none`."""
    event_weight: Mapping[str, float | str] | Sequence[str] = ()
    """The weight or the meaning of event types, by name or as `NAME=WEIGHT` texts."""
    implicit: bool = False
    """Take every row as an interaction without a rating."""
    wide: bool = False
    """The table has a row for each user and a column for each item."""
    scale: tuple[float, float] | None = None
    """The lowest and the highest possible rating. By default, those in the data."""
    missing_rating: Sequence[float | str] = ()
    """Values that mean "not rated", such as 99."""
    ignore_user: Sequence[str | int] = ()
    """Users to leave out, such as a shared `guest`."""
    skip_bad_rows: bool = False
    """Count and report malformed rows instead of stopping at the first."""
    date_order: Literal["dmy", "mdy"] | None = None
    """Whether 01/02/2024 has the day or the month first, where the dates do not show it."""
    sheet: str | None = None
    """The sheet to read, in a workbook that has several."""
    encoding: str | None = None
    """The encoding of a text file, such as cp1251. By default it is detected."""
    query: str | None = None
    """The SQL query, if the source is a database URL."""

    def __post_init__(self) -> None:
        for name in "missing_rating", "ignore_user":
            values = getattr(self, name)
            if isinstance(values, str | int | float):
                values = [values]
            object.__setattr__(self, name, () if values is None else tuple(values))
        object.__setattr__(self, "event_weight", parse_event_weights(self.event_weight))
        if self.scale is not None:
            object.__setattr__(self, "scale", _parse_scale(self.scale))
        if self.date_order not in (None, "dmy", "mdy"):
            raise SettingsError(f"`date_order` must be 'dmy' or 'mdy'; got {self.date_order!r}.")
        if self.implicit and (self.rating_col is not None or self.scale):
            raise SettingsError("`implicit=True` cannot be combined with `rating_col` or `scale`.")

    @property
    def event_weights(self) -> EventWeights:
        """The normalized `event_weight`."""
        return cast(EventWeights, self.event_weight)

    @property
    def disabled_roles(self) -> list[str]:
        """The roles whose column option is `none`."""
        return [role for role in ("time", *EVENT_ROLES) if getattr(self, f"{role}_col") == "none"]

    def select_persistent_options(self) -> dict[str, Any]:
        """Return, as keywords, the options that apply to later tables with any columns."""
        keywords = {
            "missing_rating": [str(value) for value in self.missing_rating],
            "ignore_user": [normalize_id(user) for user in self.ignore_user],
            "skip_bad_rows": bool(self.skip_bad_rows),
            "event_weight": self.event_weight,
            **{f"{role}_col": "none" for role in self.disabled_roles},
        }
        return {name: value for name, value in keywords.items() if value}


def _parse_scale(scale: Sequence[float]) -> tuple[float, float]:
    try:
        low, high = map(float, scale)
    except TypeError, ValueError:
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise SettingsError(
            f"`scale` must be two finite numbers in ascending order; got {scale!r}."
        )
    return low, high


DEFAULT_READ_OPTIONS = ReadOptions()
