"""Everything that training produces and the model file holds."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from reflectrec.arrays import Array
from reflectrec.data.attributes import TITLE, Attribute, AttributeTable
from reflectrec.data.dataset import Dataset, add_titles
from reflectrec.data.event_types import EventTypeTable
from reflectrec.data.events import EventLog
from reflectrec.data.frame_format import FrameFormat
from reflectrec.data.histories import Histories
from reflectrec.data.interactions import Interactions
from reflectrec.data.scale import Scale
from reflectrec.data.schema import ReadContext, TableSchema
from reflectrec.data.vocabulary import NO_IDS, Vocabulary
from reflectrec.errors import SettingsError
from reflectrec.models.baselines.scorer import PopularityRanker
from reflectrec.models.head import Head
from reflectrec.models.query_batch import QueryBatch
from reflectrec.models.scorer import Predictor, Ranker
from reflectrec.recommender.fallback import FallbackPredictor
from reflectrec.recommender.intervals import IntervalCalibration, RatingStatistics
from reflectrec.recommender.top_k_cache import TopKCache, build_top_k_cache
from reflectrec.serialization.base import Serializable


@dataclass(frozen=True)
class RatingHead(Serializable, kind="rating-head"):
    predictor: Predictor
    fallback: FallbackPredictor
    intervals: IntervalCalibration


@dataclass(frozen=True)
class RankingHead(Serializable, kind="ranking-head"):
    ranker: Ranker
    cache: TopKCache | None = None  # the ranker's results for the stored histories


@dataclass(frozen=True)
class ModelState(Serializable, kind="trained"):
    users: Vocabulary
    items: Vocabulary
    user_attributes: AttributeTable
    item_attributes: AttributeTable
    histories: Histories  # with ratings on the models' scale
    scale: Scale | None  # None for implicit data
    liked_from: float | None  # in the input's units; None if every interaction is positive
    rating: RatingHead | None
    ranking: RankingHead | None
    popular: PopularityRanker
    frame_format: FrameFormat
    report: dict[str, Any]  # the model's name and settings, and each head's validation results
    schema: TableSchema
    baskets: Vocabulary = NO_IDS

    def require_rating_head(self) -> tuple[RatingHead, Scale]:
        """Return the rating head and its scale, or raise `SettingsError` if there is none."""
        if self.scale is None:
            raise SettingsError("This model's data had no ratings to predict. Use recommend.")
        if self.rating is None:
            raise SettingsError(
                "This model only ranks. Use recommend, or train one that has a rating head."
            )
        return self.rating, self.scale

    def choose_head(self, head: str | None) -> Head:
        """Return `head` if the model has it. For None, return the head that orders lists."""
        if head not in (None, "rating", "ranking"):
            raise SettingsError(f"`head` must be rating or ranking, not {head!r}.")
        if head == "ranking" and self.ranking is None:
            raise SettingsError("This model has no ranking head. Omit `head`.")
        if head != "rating" and self.ranking is not None:
            return "ranking"
        self.require_rating_head()
        return "rating"

    def convert_events(self, dataset: Dataset) -> tuple[EventLog, Vocabulary]:
        """Return the events of `dataset` in this model's terms, and the old and new baskets.

        Ratings are on the models' scale, and there are timestamps if the model has them. Users and
        items keep their indices.
        """
        events, baskets, histories = dataset.events, self.baskets, self.histories
        if events.baskets is not None:
            baskets = baskets.append_new_ids(dataset.baskets.ids)
            indices = np.append(baskets.find(dataset.baskets.ids), -1).astype(np.int32)
            events = replace(events, baskets=indices[events.baskets])
        if events.event_types is None and (weight := max(histories.type_table.weights)) > 0:
            # An event without a type is as strong as the strongest type.
            events = (
                events
                if weight == 1
                else replace(events, type_table=EventTypeTable(weights=(weight,)))
            )
        timestamps = events.timestamps
        if self.latest_timestamp is None and timestamps is not None:
            # Sorted by time, the row order replaces the timestamps.
            events, timestamps = events.select_rows(np.argsort(timestamps, kind="stable")), None
        elif self.latest_timestamp is not None and timestamps is None:
            timestamps = np.full(len(events), self.latest_timestamp)
        if self.scale is None:
            ratings = np.full(len(events), np.nan, dtype=np.float32)
        else:
            ratings = self.scale.to_model(events.ratings)
        events = replace(
            events, ratings=ratings, timestamps=timestamps, transform=histories.transform
        )
        return events, baskets

    def get_interactions(self) -> Interactions:
        return self.histories.to_interactions()

    def get_active_interactions(self) -> Interactions:
        """Return the pairs that a ranking model reads."""
        return self.get_interactions().select_active(self.histories.transform)

    def build_queries(self) -> QueryBatch:
        """Return one query per known user, at the latest time in the data."""
        user_indices = np.arange(len(self.users), dtype=np.int32)
        return QueryBatch(self.histories, user_indices, self.user_attributes, self.latest_timestamp)

    def build_result_table(self, columns: list[pl.Series], items: Array) -> pl.DataFrame:
        """Return `columns` as a table, followed by the titles of `items` if the model has any."""
        if self.titles is not None:
            columns = [*columns, self.titles.gather_values(items)]
        return columns[0].to_frame().hstack(columns[1:])  # four times as fast as the constructor

    def with_ranker(self, ranker: Ranker) -> ModelState:
        """Return this state with `ranker` as its ranking head, and a cache if it needs one."""
        return replace(
            self, ranking=RankingHead(ranker, build_top_k_cache(ranker, self.build_queries()))
        )

    def with_titles(self, titles: pl.DataFrame | None) -> ModelState:
        return replace(self, item_attributes=add_titles(self.item_attributes, self.items, titles))

    @property
    def positive_threshold(self) -> float | None:
        return scale_liked_from(self.liked_from, self.scale)

    @cached_property
    def titles(self) -> Attribute | None:
        return self.item_attributes.get_column(TITLE)

    @cached_property
    def read_context(self) -> ReadContext:
        return ReadContext(self.schema, {"user": self.users, "item": self.items})

    @cached_property
    def latest_timestamp(self) -> int | None:
        """The default for a query or a new row without a time. None if the data has no times."""
        timestamps = self.histories.timestamps
        return None if timestamps is None else int(timestamps.max())

    @cached_property
    def item_rating_statistics(self) -> RatingStatistics:
        return RatingStatistics.from_interactions(
            self.get_interactions().select_rated().transpose()
        )


def scale_liked_from(liked_from: float | None, scale: Scale | None) -> float | None:
    """Return `liked_from` on the models' scale."""
    return None if liked_from is None or scale is None else float(scale.to_model(liked_from))
