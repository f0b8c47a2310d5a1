"""Splitters that divide rows into training and test sets, independently of the ratings."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from reflectrec.arrays import Array
from reflectrec.data.rows import UserItemRows
from reflectrec.errors import DataError, SettingsError


@dataclass(frozen=True)
class Split:
    """Row indices. `history` is passed to a trained model at query time, and not trained on."""

    train: Array
    test: Array
    history: Array = field(default_factory=lambda: np.empty(0, dtype=np.int64))


@dataclass(frozen=True)
class Splitter(ABC):
    """A split protocol. Its fields are positive integers, or fractions named `*_share`."""

    name: ClassVar[str]

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            minimum = 2 if key == "folds" else 1
            if key.endswith("share"):
                if not 0 < value < 1:
                    raise SettingsError(f"`{key}` must be between 0 and 1; got {value}.")
            elif value is not None and (value < minimum or not isinstance(value, Integral)):
                raise SettingsError(f"`{key}` must be an integer >= {minimum}; got {value}.")

    @property
    def split_count(self) -> int:
        """The number of splits that `generate_splits` yields."""
        return int(getattr(self, "folds", getattr(self, "repeats", 1)))

    def generate_splits(self, data: UserItemRows, seed: int = 0) -> Iterator[Split]:
        for split in self._generate_unchecked_splits(data, seed):
            if len(split.train) < 2 or not len(split.test):
                raise DataError(
                    f"Splitting {len(data):,} rows ({self.describe_protocol()}) leaves "
                    f"{len(split.train):,} to train on and {len(split.test):,} to test. Use more "
                    "data or another split."
                )
            yield split

    @abstractmethod
    def describe_protocol(self) -> str:
        """Return a short description of the protocol."""

    @abstractmethod
    def _generate_unchecked_splits(self, data: UserItemRows, seed: int) -> Iterator[Split]: ...

    def _require_timestamps(self, data: UserItemRows) -> Array:
        if data.timestamps is None:
            raise DataError(
                f"The {self.name!r} split needs timestamps, and the data has none. "
                "Specify their column with `time_col`, or use `split='random'`."
            )
        return data.timestamps


@dataclass(frozen=True)
class RandomSplitter(Splitter):
    """The papers' protocol. Repeat r equals the single split of `seed + r`."""

    name = "random"
    test_share: float = 0.1
    repeats: int = 1

    def describe_protocol(self) -> str:
        percent = _format_percent(self.test_share)
        return f"a random {percent} of the rows held out{_format_repeats(self.repeats)}"

    def _generate_unchecked_splits(self, data: UserItemRows, seed: int) -> Iterator[Split]:
        test_count = _compute_test_count(self.test_share, len(data))
        for repeat in range(self.repeats):
            order = np.random.default_rng(seed + repeat).permutation(len(data))
            yield Split(order[test_count:], order[:test_count])


@dataclass(frozen=True)
class KFoldSplitter(Splitter):
    """Every row is tested exactly once."""

    name = "kfold"
    folds: int = 5

    def describe_protocol(self) -> str:
        return f"{self.folds}-fold cross-validation over the rows"

    def _generate_unchecked_splits(self, data: UserItemRows, seed: int) -> Iterator[Split]:
        folds = np.random.default_rng(seed).permutation(len(data)) % self.folds
        return (_split_by_mask(folds == fold) for fold in reversed(range(self.folds)))


@dataclass(frozen=True)
class TimeSplitter(Splitter):
    """One global cutoff time: all training rows are strictly earlier than all test rows."""

    name = "time"
    test_share: float = 0.1

    def describe_protocol(self) -> str:
        return f"the latest {_format_percent(self.test_share)} of the rows held out"

    def _generate_unchecked_splits(self, data: UserItemRows, seed: int) -> Iterator[Split]:
        timestamps = self._require_timestamps(data)
        cutoff_index = len(data) - _compute_test_count(self.test_share, len(data))
        cutoff_time = np.partition(timestamps, cutoff_index)[cutoff_index]
        # Rows at the cutoff time are test rows, unless that leaves no training rows.
        has_earlier_rows = cutoff_time > timestamps.min()
        test_mask = timestamps >= cutoff_time if has_earlier_rows else timestamps > cutoff_time
        yield _split_by_mask(test_mask)


@dataclass(frozen=True)
class LastPerUserSplitter(Splitter):
    """Tests each user's `last` latest rows. A user with no more rows is only in training."""

    name = "last"
    last: int = 1

    def describe_protocol(self) -> str:
        return f"each user's last {f'{self.last} rows' if self.last > 1 else 'row'} held out"

    def _generate_unchecked_splits(self, data: UserItemRows, seed: int) -> Iterator[Split]:
        # Ties are broken at random: files are often sorted by item, which would favor high IDs.
        tie_breakers = np.random.default_rng(seed).permutation(len(data))
        ranks = _rank_within_user(data, tie_breakers, self._require_timestamps(data))
        counts = data.user_counts[data.users]
        yield _split_by_mask((ranks >= counts - self.last) & (counts > self.last))


@dataclass(frozen=True)
class UserSplitter(Splitter):
    """Tests users who are absent from training. A random subset of their rows is history."""

    name = "users"
    test_share: float = 0.1
    repeats: int = 1
    given: int | None = None  # history rows per user; by default 80% of the user's rows

    def describe_protocol(self) -> str:
        history_length = self.given or "80%"
        return (
            f"{_format_percent(self.test_share)} of the users held out, each with {history_length} "
            f"of their rows as history{_format_repeats(self.repeats)}"
        )

    def _generate_unchecked_splits(self, data: UserItemRows, seed: int) -> Iterator[Split]:
        counts = data.user_counts[data.users]
        history_length = (
            counts * 4 // 5 if self.given is None else np.minimum(self.given, counts - 1)
        )
        test_user_count = _compute_test_count(self.test_share, data.n_users)
        for repeat in range(self.repeats):
            rng = np.random.default_rng(seed + repeat)
            is_test_user = rng.permutation(data.n_users) < test_user_count
            is_test_user_row = is_test_user[data.users]
            is_history = _rank_within_user(data, rng.permutation(len(data))) < history_length
            masks = ~is_test_user_row, is_test_user_row & ~is_history, is_test_user_row & is_history
            yield Split(*map(np.flatnonzero, masks))


SPLITTERS: dict[str, type[Splitter]] = {
    splitter.name: splitter
    for splitter in (RandomSplitter, KFoldSplitter, TimeSplitter, LastPerUserSplitter, UserSplitter)
}


def create_splitter(name: str | None = None, **options: Any) -> Splitter:
    """Return the splitter `name`, or else the first that accepts all non-None `options`."""
    if name is not None and name not in SPLITTERS:
        raise SettingsError(f"There is no split {name!r}. Choose from: {', '.join(SPLITTERS)}.")
    requested_options = {key: value for key, value in options.items() if value is not None}
    field_names = {
        splitter_type.name: [field.name for field in fields(splitter_type)]
        for splitter_type in SPLITTERS.values()
    }
    for candidate in field_names if name is None else [name]:
        if requested_options.keys() <= set(field_names[candidate]):
            return SPLITTERS[candidate](**requested_options)
    accepted = "; ".join(
        f"{split_name} takes {', '.join(f'`{key}`' for key in keys)}"
        for split_name, keys in field_names.items()
    )
    requested = ([f"`split={name!r}`"] if name else []) + [f"`{key}`" for key in requested_options]
    raise SettingsError(f"{' and '.join(requested)} cannot be combined. Of the splits, {accepted}.")


def _split_by_mask(test_mask: Array) -> Split:
    return Split(np.flatnonzero(~test_mask), np.flatnonzero(test_mask))


def _rank_within_user(data: UserItemRows, *keys: Array) -> Array:
    """Return each row's 0-based rank among its user's rows. The last key is primary."""
    order = np.lexsort((*keys, data.users))
    starts = np.cumsum(data.user_counts) - data.user_counts
    ranks = np.empty(len(data), dtype=np.int64)
    ranks[order] = np.arange(len(data)) - starts[data.users[order]]
    return ranks


def _compute_test_count(fraction: float, total_count: int) -> int:
    # Rounded first, because 0.29 * 100 is slightly below 29 in floating point.
    return max(int(round(fraction * total_count, 6)), 1)


def _format_percent(fraction: float) -> str:
    return f"{100 * fraction:g}%"


def _format_repeats(repeats: int) -> str:
    return f", {repeats} times over" if repeats > 1 else ""
