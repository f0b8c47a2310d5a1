"""The training and test rows, which are the same for every compared model."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from reflectrec.arrays import Array
from reflectrec.data.dataset import Dataset
from reflectrec.data.ids import find_indices
from reflectrec.data.rows import MICROSECONDS_PER_SECOND, Entity
from reflectrec.data.splits import RandomSplitter, Split, Splitter, TimeSplitter
from reflectrec.errors import DataError
from reflectrec.evaluation.overlap import find_trained_events
from reflectrec.execution import memory
from reflectrec.metrics.bootstrap import UserBootstrap

_SPLIT_RESULT_BYTES = 1_000_000  # mostly the resampled metrics
_NO_NAMED_USERS_MESSAGE = (
    "Every test event belongs to an anonymous session, and only named users are tested. To test "
    "sessions, select their column with `user_col`."
)


@dataclass(frozen=True)
class TrainTestSplit:
    """One split's rows. Nothing in `train`, not even its IDs or its scale, comes from `test`."""

    train: Dataset
    test: Dataset
    test_user_indices: Array  # of each test pair, in `SplitPlan.dataset`: the same in all splits
    history: Dataset | None = None  # of held-out users: passed with the query, never trained on
    other_train_sets: Sequence[Dataset] = ()  # those of the other fitted models in a comparison

    @property
    def known_sets(self) -> list[Dataset]:
        """The events that decide whether an item is new to a test user."""
        return [self.history or self.train, *self.other_train_sets]

    def select_quintile(self, entity: Entity, quintile_index: int) -> TrainTestSplit:
        """Return the rows of one quintile of users or items. Quintile 0 has the fewest rows."""
        train_ids, train_indices = _get_ids_and_indices(self.train, entity)
        test_ids, test_indices = _get_ids_and_indices(self.test, entity)
        order = np.argsort(np.bincount(train_indices), kind="stable")
        is_selected = np.zeros(len(train_ids) + 1, dtype=bool)
        is_selected[np.array_split(order, 5)[quintile_index]] = True
        is_selected[-1] = quintile_index == 0  # index -1: IDs without training rows
        test_mask = is_selected[find_indices(test_ids, train_ids)[test_indices]]
        train = replace(self.train.select_pairs(is_selected[train_indices]), scale=self.train.scale)
        test = self.test.select_pairs(test_mask)
        return TrainTestSplit(train, test, self.test_user_indices[test_mask], self.history)


@dataclass(frozen=True)
class SharedTraining:
    """The training rows that replace each model's when several fitted models are scored."""

    reference_label: str
    reference_rows: Dataset  # defines the cold rows and the groups by training row count

    def count_reference_rows(self, entity: Entity, test: Dataset) -> Array:
        """Return, for each row of `test`, the number of reference rows of its user or item."""
        ids, indices = _get_ids_and_indices(self.reference_rows, entity)
        test_ids, test_indices = _get_ids_and_indices(test, entity)
        row_counts = np.bincount(indices, minlength=len(ids) + 1)
        return row_counts[find_indices(test_ids, ids)[test_indices]]


@dataclass(frozen=True)
class SplitPlan:
    """The `splits` of `dataset`; or, with `train_sets`, one split that tests on all of it."""

    name: str
    description: str
    dataset: Dataset
    seed: int
    splits: Sequence[Split] = ()  # of the events
    train_sets: Sequence[Dataset] = ()  # models are trained on the first
    excluded_row_count: int = 0  # test pairs with events that may also be in training

    @classmethod
    def from_splitter(cls, dataset: Dataset, splitter: Splitter, seed: int) -> SplitPlan:
        events = dataset.events
        byte_count = splitter.split_count * (8 * len(events) + _SPLIT_RESULT_BYTES)
        operation = f"Creating {splitter.split_count:,} splits of {len(events):,} rows"
        memory.require_bytes(byte_count, operation, "Use fewer splits.")
        splits, excluded_count = list(_generate_event_splits(dataset, splitter, seed)), 0
        if isinstance(splitter, TimeSplitter) and events.is_superseded.any():
            train, test = map(dataset.select_events, (splits[0].train, splits[0].test))
            is_testable, excluded_count = _find_testable_events(test, [train])
            splits = [replace(splits[0], test=splits[0].test[is_testable])]
        if dataset.users.session_count:
            is_named = _find_named_events(dataset)
            splits = [replace(split, test=split.test[is_named[split.test]]) for split in splits]
            if not all(len(split.test) for split in splits):
                raise DataError(_NO_NAMED_USERS_MESSAGE)
        description = splitter.describe_protocol()
        return cls(splitter.name, description, dataset, seed, splits, (), excluded_count)

    @classmethod
    def from_test_set(cls, test: Dataset, train_sets: Sequence[Dataset], seed: int) -> SplitPlan:
        """Train on the first of `train_sets`, and test on the events that none of them contains."""
        is_testable, excluded_count = _find_testable_events(test, train_sets)
        if not (keep_mask := is_testable & _find_named_events(test)).any():
            raise DataError(_NO_NAMED_USERS_MESSAGE)
        test = test if keep_mask.all() else test.select_events(keep_mask)
        return cls("file", "a given set of test rows", test, seed, (), train_sets, excluded_count)

    @property
    def train(self) -> Dataset | None:
        return self.train_sets[0] if self.train_sets else None

    def __len__(self) -> int:
        return len(self.splits) or 1

    def build_split(self, split_index: int) -> TrainTestSplit:
        dataset = self.dataset
        if self.train_sets:
            train, *others = self.train_sets
            return TrainTestSplit(train, dataset, dataset.interactions.users, None, others)
        split = self.splits[split_index]
        train, test = dataset.select_events(split.train), dataset.select_events(split.test)
        history = dataset.select_events(split.history) if len(split.history) else None
        user_indices = find_indices(test.users.ids, dataset.users.ids)[test.interactions.users]
        return TrainTestSplit(train, test, user_indices, history)

    def get_test_window(self) -> tuple[int, int] | None:
        """Return the first and last test timestamp of all splits, in epoch seconds, or None."""
        if (timestamps := self.dataset.events.timestamps) is None:
            return None
        parts = (timestamps[split.test] for split in self.splits) if self.splits else [timestamps]
        starts, ends = zip(*((int(part.min()), int(part.max())) for part in parts), strict=True)
        return min(starts) // MICROSECONDS_PER_SECOND, max(ends) // MICROSECONDS_PER_SECOND

    @cached_property
    def bootstrap(self) -> UserBootstrap:
        """Has the same resamples in every process, so that their results can be paired."""
        rng = np.random.default_rng([self.seed, 1])
        return UserBootstrap(len(self.dataset.users), rng)


def build_split_plans(
    dataset: Dataset, splitter: Splitter, seed: int, is_default_split: bool
) -> list[SplitPlan]:
    """Return the plan of `splitter`, and after a default random split a time split, if possible."""
    plans = [SplitPlan.from_splitter(dataset, splitter, seed)]
    if is_default_split and isinstance(splitter, RandomSplitter):
        with suppress(DataError):
            plans.append(SplitPlan.from_splitter(dataset, TimeSplitter(splitter.test_share), seed))
    return plans


def _get_ids_and_indices(dataset: Dataset, entity: Entity) -> tuple[pl.Series, Array]:
    if entity == "user":
        return dataset.users.ids, dataset.interactions.users
    return dataset.items.ids, dataset.interactions.items


def _generate_event_splits(dataset: Dataset, splitter: Splitter, seed: int) -> Iterator[Split]:
    """Split the events. Except by time, rating data keeps each pair's events together."""
    events = dataset.events
    if dataset.scale is None or isinstance(splitter, TimeSplitter):
        yield from splitter.generate_splits(events, seed)
        return
    for split in splitter.generate_splits(dataset.interactions, seed):
        yield Split(*map(events.list_pair_events, (split.train, split.test, split.history)))


def _find_testable_events(test: Dataset, train_sets: Sequence[Dataset]) -> tuple[Array, int]:
    """Return which events of `test` are not in `train_sets`, and the others' number of pairs."""
    is_trained = np.logical_or.reduce([find_trained_events(test, train) for train in train_sets])
    if is_trained.all():
        raise DataError(
            f"All {len(test):,} test rows are pairs of the training data, so they cannot "
            "measure generalization. Test on rows that were held out of training."
        )
    return ~is_trained, test.events.select_rows(is_trained).pair_count


def _find_named_events(dataset: Dataset) -> Array:
    return ~dataset.users.is_session[dataset.events.users]
