"""An event log with the IDs, attributes and rating scale that its indices refer to."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from reflectrec.arrays import Array, compact_codes
from reflectrec.data.attributes import NO_ATTRIBUTES, TITLE, AttributeTable
from reflectrec.data.event_summary import summarize_events
from reflectrec.data.events import EventLog
from reflectrec.data.frame_format import FrameFormat
from reflectrec.data.ids import find_indices
from reflectrec.data.interactions import Interactions
from reflectrec.data.rows import MICROSECONDS_PER_SECOND
from reflectrec.data.scale import Scale
from reflectrec.data.schema import TableSchema
from reflectrec.data.vocabulary import NO_IDS, Vocabulary
from reflectrec.errors import DataError
from reflectrec.serialization.permissions import Restrictions


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Validated input. The order of its IDs does not depend on the file format."""

    users: Vocabulary
    items: Vocabulary
    events: EventLog  # float64 ratings in the input's units
    scale: Scale | None  # None for implicit data
    reading: dict[str, Any] = field(default_factory=dict)  # source, columns, dropped rows, notes
    frame_format: FrameFormat = field(default_factory=FrameFormat)
    user_attributes: AttributeTable = NO_ATTRIBUTES
    item_attributes: AttributeTable = NO_ATTRIBUTES
    schema: TableSchema = field(default_factory=TableSchema)
    restrictions: Restrictions = ()  # the source's read permissions
    baskets: Vocabulary = NO_IDS

    def __len__(self) -> int:
        """The number of distinct user-item pairs."""
        return self.events.pair_count

    def __repr__(self) -> str:
        counts = "{events:,} events, {users:,} users × {items:,} items".format_map(self.summary)
        return f"<Dataset: {counts}>"

    @property
    def interactions(self) -> Interactions:
        return self.events.aggregate_pairs()

    @cached_property
    def model_scale(self) -> Scale | None:
        """The scale of a model of this data, which may be wider than the range of the ratings."""
        return self.scale and self.scale.extend_to_convention(self.latest_ratings)

    @property
    def latest_ratings(self) -> Array:
        """The rating of each pair that has one."""
        ratings = self.events.ratings
        return ratings[~np.isnan(ratings) & ~self.events.is_superseded]

    @property
    def summary(self) -> dict[str, Any]:
        """The counts after validation, and how the source was read, as JSON values."""
        ratings = self.latest_ratings
        reading = self.reading
        if superseded_count := int(self.events.is_superseded.sum()):
            dropped = reading.get("dropped", {}) | {"repeated pairs": superseded_count}
            reading = reading | {"dropped": dropped}
        return {
            **summarize_events(self.events, self.users),
            "unrated": len(self) - len(ratings),
            "rating_mean": float(ratings.mean()) if len(ratings) else None,
            "scale": self.scale and [self.scale.low, self.scale.high],
            **reading,
        }

    def select_pairs(self, pairs: Array) -> Dataset:
        """Return the events of `pairs`: row indices or a boolean mask for `interactions`."""
        if pairs.dtype == bool:
            return self.select_events(self.events.expand_pair_values(pairs))
        return self.select_events(self.events.list_pair_events(pairs))

    def select_events(self, rows: Array) -> Dataset:
        """Return the events at `rows`: indices or a boolean mask.

        IDs, event types and the scale are recomputed, as if no other event had been read.
        """
        events = self.events.select_rows(rows).drop_unused_types()
        users, user_indices = compact_codes(events.users, len(self.users))
        items, item_indices = compact_codes(events.items, len(self.items))
        events = replace(
            events, users=users, items=items, n_users=len(user_indices), n_items=len(item_indices)
        )
        events, baskets = drop_unused_baskets(events, self.baskets)
        scale = self.scale
        if scale and not scale.declared:
            scale = Scale.from_ratings(events.ratings[~events.is_superseded])
        return replace(
            self,
            users=self.users.select_rows(user_indices),
            items=self.items.select_rows(item_indices),
            baskets=baskets,
            events=events,
            scale=scale,
            user_attributes=self.user_attributes.select_rows(user_indices),
            item_attributes=self.item_attributes.select_rows(item_indices),
        )

    def with_titles(self, titles: pl.DataFrame | None) -> Dataset:
        """Return this data set with `titles`, a table of `item` and `title`, as an attribute."""
        return replace(self, item_attributes=add_titles(self.item_attributes, self.items, titles))

    def scale_events(self) -> EventLog:
        """Return the events with float32 ratings on the models' scale; NaN in implicit data."""
        ratings, scale = self.events.ratings, self.model_scale
        return replace(
            self.events, ratings=scale.to_model(ratings) if scale else ratings.astype(np.float32)
        )

    def to_frame(self) -> pl.DataFrame:
        """Return one row per pair: user, item, and any rating and time in epoch seconds."""
        pairs = self.interactions
        columns = {"user": self.users.ids[pairs.users], "item": self.items.ids[pairs.items]}
        if self.scale:
            columns["rating"] = pl.Series(pairs.ratings, nan_to_null=True)
        if pairs.timestamps is not None:
            columns["time"] = pl.Series(pairs.timestamps // MICROSECONDS_PER_SECOND)
        return pl.DataFrame(columns)

    def to_event_frame(self) -> pl.DataFrame:
        """Return one row per event: user, item, and any rating, time, event, weight and basket.

        The user of an anonymous session is null.
        """
        events = self.events
        user_ids = self.users.ids.set(pl.Series(self.users.is_session), None)
        columns = {"user": user_ids[events.users], "item": self.items.ids[events.items]}
        if self.scale:
            columns["rating"] = pl.Series(events.ratings, nan_to_null=True)
        if events.timestamps is not None:
            columns["time"] = pl.Series(events.timestamps).cast(pl.Datetime("us"))
        if events.event_types is not None:
            columns["event"] = pl.Series(events.type_table.names)[events.event_types]
        if events.weights is not None:
            columns["weight"] = pl.Series(events.weights, nan_to_null=True)
        if events.baskets is not None:
            columns["basket"] = self.baskets.ids.gather(pl.Series(events.baskets).replace(-1, None))
        return pl.DataFrame(columns)


def drop_unused_baskets(events: EventLog, baskets: Vocabulary) -> tuple[EventLog, Vocabulary]:
    """Return `events` and their `baskets`, without the baskets that no event has."""
    if events.baskets is None:
        return events, baskets
    # Code 0 stands for index -1, and is appended so that it always counts as used.
    codes, used_codes = compact_codes(np.append(events.baskets + 1, np.int32(0)), len(baskets) + 1)
    return replace(events, baskets=codes[:-1] - 1), baskets.select_rows(used_codes[1:] - 1)


def add_titles(
    attributes: AttributeTable, items: Vocabulary, titles: pl.DataFrame | None
) -> AttributeTable:
    """Return the `attributes` of `items`, updated from a table of `item` and `title`, if any."""
    if titles is None:
        return attributes
    new_attributes = AttributeTable.from_frame(titles.select(TITLE))
    attributes = attributes.update_rows(
        find_indices(titles["item"], items.ids), new_attributes, len(items)
    )
    column = attributes.get_column(TITLE)
    if column is None or column.values.is_null().all():
        raise DataError(
            f"No title is for an item of the data, which has IDs such as {items.ids[0]!r}. "
            "Pass a table of the same items as `items`."
        )
    return attributes
