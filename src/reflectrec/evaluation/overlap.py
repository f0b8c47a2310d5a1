"""Compares test events with training events by their IDs."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from reflectrec.arrays import Array
from reflectrec.data.dataset import Dataset
from reflectrec.data.ids import find_indices
from reflectrec.data.interactions import Interactions
from reflectrec.data.rows import UserItemRows
from reflectrec.data.series import find_shared_keys
from reflectrec.data.vocabulary import Vocabulary
from reflectrec.ops.csr import CSRMatrix


def find_trained_events(test: Dataset, train: Dataset) -> Array:
    """Return which events of `test` a model of `train` may have been trained on.

    These are the ratings of a pair that `train` has rated, and any event that is not later than
    one of the same pair and type in `train`.
    """
    test_keys = _compute_keys(test, test.events, train)
    train_keys = _compute_keys(train, train.events, train)
    # The few test pairs are hashed and the many training pairs probe them, not the reverse.
    train_rows = train_keys.is_in(test_keys.implode()).arg_true().to_numpy()
    test_events = _build_event_frame(test, test_keys, np.arange(len(test_keys)))
    train_events = _build_event_frame(train, train_keys, train_rows)
    rated_keys = train_events.filter("is_rated")["key"]
    is_trained = pl.col("is_rated") & pl.col("key").is_in(rated_keys.implode())
    is_typed = test.events.event_types is not None and train.events.event_types is not None
    on = ["key", "event"] if is_typed else ["key"]
    latest = train_events.group_by(on).agg(latest=pl.col("timestamp").max())
    has_times = test.events.timestamps is not None and train.events.timestamps is not None
    is_trained |= (
        (pl.col("timestamp") <= pl.col("latest")) if has_times else pl.col("latest").is_not_null()
    )
    joined = test_events.join(latest, on, how="left", maintain_order="left")
    return joined.select(is_trained.fill_null(False)).to_series().to_numpy()


def select_known_pairs(dataset: Dataset, counts_interest: bool) -> Interactions:
    """Return the pairs that are not new to their user: the seen ones, and perhaps those viewed."""
    pairs = dataset.interactions
    if pairs.is_seen is None or pairs.strengths is None:
        return pairs
    return pairs.select_rows(pairs.is_seen | (counts_interest & (pairs.strengths > 0)))


def find_repeated_pairs(test: Dataset, datasets: Sequence[Dataset], counts_interest: bool) -> Array:
    """Return which pairs of `test` are among the `select_known_pairs` of any of `datasets`."""
    is_repeat = np.zeros(len(test), dtype=bool)
    for dataset in datasets:
        test_keys = _compute_keys(test, test.interactions, dataset)
        keys = _compute_keys(dataset, select_known_pairs(dataset, counts_interest), dataset)
        is_repeat |= find_shared_keys(test_keys, keys)
    return is_repeat


def build_known_matrix(
    user_ids: pl.Series, items: Vocabulary, datasets: Sequence[Dataset], counts_interest: bool
) -> CSRMatrix:
    """Return the `user_ids` × `items` matrix of the `select_known_pairs` of all `datasets`."""
    user_parts, item_parts = [], []
    for dataset in datasets:
        pairs = select_known_pairs(dataset, counts_interest)
        user_parts.append(find_indices(dataset.users.ids, user_ids)[pairs.users])
        item_parts.append(items.find(dataset.items.ids)[pairs.items])
    users, item_indices = np.concatenate(user_parts), np.concatenate(item_parts)
    values = np.ones(len(users), dtype=np.float32)
    rows = UserItemRows(users, item_indices, values, None, len(user_ids), len(items))
    return rows.select_rows((users >= 0) & (item_indices >= 0)).by_user


def _compute_keys(dataset: Dataset, rows: UserItemRows, reference: Dataset) -> pl.Series:
    """Return a pair key in `reference` for each of the `rows` of `dataset`, or -1."""
    if dataset is reference:
        return pl.Series(rows.compute_pair_keys()).cast(pl.Int64)
    users = find_indices(dataset.users.ids, reference.users.ids)[rows.users].astype(np.int64)
    items = find_indices(dataset.items.ids, reference.items.ids)[rows.items]
    keys = users * len(reference.items) + items
    return pl.Series(np.where((users >= 0) & (items >= 0), keys, -1))


def _build_event_frame(dataset: Dataset, keys: pl.Series, rows: Array) -> pl.DataFrame:
    events = dataset.events.select_rows(rows)
    zeros = np.zeros(len(rows), dtype=np.int64)
    codes = zeros if events.event_types is None else events.event_types
    return pl.DataFrame(
        {
            "key": keys.gather(rows),
            "event": pl.Series(events.type_table.names).gather(codes),
            "is_rated": ~np.isnan(events.ratings),
            "timestamp": zeros if events.timestamps is None else events.timestamps,
        }
    )
