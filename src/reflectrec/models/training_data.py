"""The input of a model's fit: an event log that is split into training and validation events."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import polars as pl

from reflectrec.arrays import Array
from reflectrec.data.attributes import NO_ATTRIBUTES, AttributeTable
from reflectrec.data.events import EventLog
from reflectrec.data.histories import Histories
from reflectrec.data.interactions import Interactions
from reflectrec.data.rows import UserItemRows
from reflectrec.data.series import find_shared_keys
from reflectrec.data.splits import LastPerUserSplitter, TimeSplitter
from reflectrec.data.strengths import StrengthTransform
from reflectrec.models.query_batch import QueryBatch
from reflectrec.ops.csr import CSRMatrix

ValidationMethod = Literal["random", "time", "last"]
VALIDATION_FRACTION = 0.05
MIN_VALIDATION_USERS = 30  # with fewer, a default is more reliable than a search
_MAX_VALIDATION_PAIRS = 500_000
_VALIDATION_USER_COUNT_RANGE = 1_500, 6_000
_MAX_VALIDATION_SCORES = 250_000_000
_LONG_HISTORY_COUNT = 100


def is_positive(ratings: Array, positive_threshold: float | None) -> Array:
    """Return which `ratings` are targets of a ranking head. Without a threshold, all are."""
    if positive_threshold is None:
        return np.ones(len(ratings), dtype=bool)
    return ratings >= np.float32(positive_threshold)


@dataclass(frozen=True)
class TrainingData:
    """Events with ratings on the models' scale. Very small data has no validation events.

    `train`, `validation` and `full` have one row per user-item pair, and the same user and item
    indices. They omit the pairs whose strength is 0. `train_events` and `events` are the logs
    behind `train` and `full`, and have every event.
    """

    events: EventLog
    positive_threshold: float | None = None  # `liked_from` on the models' scale
    user_attributes: AttributeTable = NO_ATTRIBUTES
    item_attributes: AttributeTable = NO_ATTRIBUTES
    is_validation: Array | None = None  # one boolean per event
    validation_method: ValidationMethod = "random"

    def split(
        self,
        rng: np.random.Generator,
        method: ValidationMethod = "random",
        fraction: float = VALIDATION_FRACTION,
    ) -> Self:
        """Return this data with validation events.

        Args:
            method: "random" holds out all events of a random `fraction` of the pairs, "time" the
                latest `fraction` of the events, and "last" each user's last event.
        """
        if method == "random":
            pair_count = self.events.pair_count
            size = min(int(fraction * pair_count), _MAX_VALIDATION_PAIRS)
            is_selected = np.zeros(pair_count, dtype=bool)
            is_selected[rng.choice(pair_count, size, replace=False)] = True
            is_validation = self.events.expand_pair_values(is_selected)
            return replace(self, is_validation=is_validation, validation_method=method)
        splitter = TimeSplitter(fraction) if method == "time" else LastPerUserSplitter()
        is_validation = np.zeros(len(self.events), dtype=bool)
        splits = splitter.generate_splits(self.events, int(rng.integers(2**63)))
        is_validation[next(splits).test] = True
        return replace(self, is_validation=is_validation, validation_method=method)

    def with_transform(self, transform: StrengthTransform) -> Self:
        """Return this data with the strengths of `transform`."""
        data = replace(self, events=self.events.with_transform(transform))
        vars(data)["train_events"] = self.train_events.with_transform(transform)
        return data

    def select_users(self, user_indices: Array) -> Self:
        """Return the events of `user_indices`, with those users renumbered in that order."""
        is_validation = self.is_validation
        if is_validation is not None:
            is_validation = is_validation[np.isin(self.events.users, user_indices)]
        return replace(
            self,
            events=self.events.select_users(user_indices),
            user_attributes=self.user_attributes.select_rows(user_indices),
            is_validation=is_validation,
        )

    def merge_validation(self) -> Self:
        """Return this data with every event in `train`."""
        return replace(self, is_validation=None)

    def select_first_items(self, item_count: int) -> Self:
        """Return the events of the first `item_count` items, without a validation split."""
        if item_count == self.events.n_items:
            return self.merge_validation()
        item_indices = np.arange(item_count)
        return replace(
            self,
            events=self.events.select_items(item_indices),
            item_attributes=self.item_attributes.select_rows(item_indices),
            is_validation=None,
        )

    @cached_property
    def train_events(self) -> EventLog:
        if self.is_validation is None:
            return self.events
        return self.events.select_rows(~self.is_validation)

    @cached_property
    def full(self) -> Interactions:
        return self.events.aggregate_active_pairs()

    @cached_property
    def train(self) -> Interactions:
        if self.is_validation is None:
            return self.full
        return self.train_events.aggregate_active_pairs()

    @cached_property
    def validation(self) -> Interactions:
        rows = np.empty(0, dtype=np.int64) if self.is_validation is None else self.is_validation
        return self.events.select_rows(rows).aggregate_active_pairs()

    @cached_property
    def warm_validation(self) -> Interactions:
        return self.select_warm(self.validation)

    def select_warm(self, pairs: Interactions) -> Interactions:
        """Return those of `pairs` whose user and item both have training rows."""
        train = self.train
        return pairs.select_rows(
            (train.user_counts[pairs.users] > 0) & (train.item_counts[pairs.items] > 0)
        )

    @cached_property
    def validation_queries(self) -> tuple[QueryBatch, CSRMatrix]:
        """The queries and the new positive validation items of a sample of the users with some."""
        return self._build_new_item_queries(self.sample_users(self._validation_positives))

    @cached_property
    def ensemble_validation_queries(self) -> tuple[QueryBatch, CSRMatrix]:
        """The rows of `validation_queries`, then any of the longest histories that it omits."""
        sample = self.sample_users(self._validation_positives)
        users = np.flatnonzero(self._validation_positives.user_counts)
        by_length = users[np.argsort(self.train.user_counts[users], kind="stable")]
        omitted = np.setdiff1d(by_length[-_LONG_HISTORY_COUNT:], sample)
        return self._build_new_item_queries(np.concatenate([sample, omitted]))

    @cached_property
    def _validation_positives(self) -> Interactions:
        return self.select_targets(self.validation, self.train_events)

    def select_targets(self, pairs: Interactions, excluded: UserItemRows) -> Interactions:
        """Return the positive `pairs` that are not in `excluded`, of users with a history."""
        is_target = is_positive(pairs.ratings, self.positive_threshold)
        if self.validation_method != "random":  # which holds out whole pairs of few new users
            is_target &= self.train.user_counts[pairs.users] > 0
            keys, excluded_keys = (
                pl.Series(rows.compute_pair_keys()) for rows in (pairs, excluded)
            )
            is_target &= ~find_shared_keys(keys, excluded_keys)
        return pairs.select_rows(is_target)

    def sample_users(self, targets: Interactions) -> Array:
        """Return the users of `targets`, or evenly spaced ones if scoring all would be slow."""
        users = np.flatnonzero(targets.user_counts)
        max_size = int(
            np.clip(_MAX_VALIDATION_SCORES // self.events.n_items, *_VALIDATION_USER_COUNT_RANGE)
        )
        if len(users) > max_size:
            return users[np.linspace(0, len(users) - 1, max_size).astype(np.int64)]
        return users

    def build_queries(self, events: EventLog, users: Array) -> QueryBatch:
        """Return the queries of `users` with the histories in `events`, at its latest time."""
        return QueryBatch(
            Histories.from_events(events.select_users(users)),
            users,
            self.user_attributes.select_rows(users),
            None if events.timestamps is None else int(events.timestamps.max()),
        )

    def _build_new_item_queries(self, users: Array) -> tuple[QueryBatch, CSRMatrix]:
        queries = self.build_queries(self.train_events, users)
        # No item of a history is a target, so even a viewed one counts as seen.
        queries = replace(queries, histories=replace(queries.histories, is_seen=None))
        return queries, self._validation_positives.by_user.select_rows(users)
