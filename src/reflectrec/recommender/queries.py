"""The users of a query: the model's own, or those of a history in the request."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from reflectrec.arrays import Array
from reflectrec.data.dataset import Dataset
from reflectrec.data.events import EventLog
from reflectrec.data.histories import Histories
from reflectrec.data.interactions import Interactions
from reflectrec.data.vocabulary import Vocabulary
from reflectrec.io.histories import ANONYMOUS_USER
from reflectrec.models.query_batch import QueryBatch
from reflectrec.models.scorer import Predictor
from reflectrec.recommender.intervals import RatingStatistics
from reflectrec.recommender.merging import merge_events
from reflectrec.recommender.state import ModelState

# The values of a result's `source` column, and their indices.
SOURCES = Vocabulary(pl.Series(["fallback", "model", "history"]))
FALLBACK, MODEL, HISTORY = range(3)


def is_anonymous(users: Vocabulary) -> bool:
    """Return whether `users` are those of a history without a user column."""
    return len(users) == 1 and users.ids[0] == ANONYMOUS_USER


@dataclass(frozen=True)
class QueryUsers:
    """Methods take indices into `users`, where -1 is an unknown user."""

    model_state: ModelState
    users: Vocabulary
    request_history: EventLog | None = None  # over the model's items; None for stored histories
    stored_indices: Array | None = None  # with a request history, whose stored one it extends
    has_default_timestamps: bool = False  # the request had none, so its events are the latest

    @classmethod
    def from_state(cls, model_state: ModelState) -> Self:
        return cls(model_state, model_state.users)

    @classmethod
    def from_history(cls, model_state: ModelState, history: Dataset) -> Self:
        """Return the users of `history`, with only those events. Unknown items are dropped."""
        events = model_state.convert_events(history)[0]
        items = model_state.items.find_or_warn(history.items.ids, "the history")[events.items]
        events = replace(events, items=items, n_items=len(model_state.items))
        has_default_timestamps = history.events.timestamps is None and events.timestamps is not None
        if not (is_known := items >= 0).all():
            events = events.select_rows(is_known)
        return cls(
            model_state, history.users, events, has_default_timestamps=has_default_timestamps
        )

    def add_stored_histories(self, user_ids: pl.Series | None) -> QueryUsers:
        """Return these users with their stored histories merged into the request's.

        A history without a user column is added to that of each of `user_ids`.
        """
        assert self.request_history is not None
        users, events = self.users, self.request_history
        is_shared = is_anonymous(users)
        user_ids = user_ids if is_shared else users.ids
        if (
            user_ids is None
            or ((stored_indices := self.model_state.users.find(user_ids)) < 0).all()
        ):
            return self
        if is_shared:
            if len(user_ids) > 1:
                is_first = user_ids.is_first_distinct()
                user_ids, stored_indices = (
                    user_ids.filter(is_first),
                    stored_indices[is_first.to_numpy()],
                )
            users = Vocabulary(user_ids)
            copies = events.select_rows(np.tile(np.arange(len(events)), len(users)))
            user_indices = np.repeat(np.arange(len(users), dtype=np.int32), len(events))
            events = replace(copies, users=user_indices, n_users=len(users))
        stored_events = self.model_state.histories.select_rows(stored_indices).to_events()
        events = merge_events(stored_events, events).events
        return replace(self, users=users, request_history=events, stored_indices=stored_indices)

    def find_users(self, ids: pl.Series) -> Array:
        """Return the index of each of `ids`. A history without a user column matches every ID."""
        if self.request_history is not None and is_anonymous(self.users):
            return np.zeros(len(ids), dtype=np.int32)
        return self.users.find(ids)

    def build_queries(self, user_indices: Array) -> QueryBatch:
        """Return one query for each of `user_indices`. An unknown user's history is empty."""
        model_state, model_indices = self.model_state, user_indices
        if self.stored_indices is not None:
            model_indices = np.append(self.stored_indices, np.int32(-1))[user_indices]
        elif self.request_history is not None:
            model_indices = np.full(len(user_indices), -1, dtype=np.int32)
        return QueryBatch(
            self.histories.select_rows(user_indices),
            model_indices,
            model_state.user_attributes.select_rows(model_indices),
            model_state.latest_timestamp,
        )

    def mask_unrated_users(self, user_indices: Array) -> Array:
        """Return `user_indices` with -1 for each fold-in user whose history has no rated event."""
        if self.request_history is None:
            return user_indices
        return np.where(self.rated_interactions.user_counts[user_indices] > 0, user_indices, -1)

    @property
    def source(self) -> int:
        return MODEL if self.request_history is None else HISTORY

    @cached_property
    def histories(self) -> Histories:
        if self.request_history is None:
            return self.model_state.histories
        return Histories.from_events(self.request_history)

    @cached_property
    def rated_interactions(self) -> Interactions:
        if self.request_history is None:
            return self.model_state.get_interactions().select_rated()
        pairs = self.request_history.aggregate_pairs().select_rated()
        # Default timestamps order the events, but are no evidence of a bias at the query time.
        return replace(pairs, timestamps=None) if self.has_default_timestamps else pairs

    @cached_property
    def predictor(self) -> Predictor:
        """The rating head over these users."""
        predictor = self.model_state.require_rating_head()[0].predictor
        return (
            predictor
            if self.request_history is None
            else predictor.fold_in_users(self.rated_interactions)
        )

    @cached_property
    def fallback_biases(self) -> Array:
        """Each user's bias for an unknown item, followed by 0 for index -1."""
        fallback = self.model_state.require_rating_head()[0].fallback
        if self.request_history is None:
            return fallback.cold_start_biases[0]
        return np.append(fallback.fold_in_users(self.rated_interactions).user_bias, 0)

    @cached_property
    def rating_statistics(self) -> RatingStatistics:
        return RatingStatistics.from_interactions(self.rated_interactions)
