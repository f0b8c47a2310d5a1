"""The generated data on which the contract tests train."""

from collections.abc import Iterable
from functools import cache

import numpy as np
import polars as pl

from reflectrec.data.events import EventLog
from reflectrec.data.rows import MICROSECONDS_PER_SECOND
from reflectrec.data.synthetic import SyntheticRatings
from reflectrec.models.training_data import TrainingData

START_SECONDS = 1_700_000_000
END_SECONDS = START_SECONDS + 10**7


@cache
def generate_training_data() -> TrainingData:
    """Return 7,000 ratings of rank 2, on which a personalized model beats the baselines."""
    user_count, item_count = 240, 90
    table = SyntheticRatings(
        user_count=user_count,
        item_count=item_count,
        row_count=7000,
        rank=2,
        factor_scale=1.0,
        noise=0.5,
    ).generate_frame()
    users, items, ratings = (column.to_numpy() for column in table)
    seconds = np.random.default_rng(1).integers(START_SECONDS, END_SECONDS, len(table))
    timestamps = seconds * MICROSECONDS_PER_SECOND
    events = EventLog(users - 1, items - 1, ratings, timestamps, user_count, item_count)
    return TrainingData(events, positive_threshold=4).split(np.random.default_rng(0), fraction=0.1)


@cache
def generate_event_table() -> pl.DataFrame:
    """Return timed ratings of users u0..u119 for items i0..i39, in two clusters: even and odd.

    Ratings are 4 or 5 within a cluster, and 1 or 2 across. Some pairs are repeated. The first row
    is the only one of the item "private", and belongs to u0.
    """
    rng = np.random.default_rng(0)
    users, items = np.divmod(np.arange(120 * 40), 40)
    rows = np.flatnonzero(rng.random(len(users)) < np.where(users % 2 == items % 2, 0.6, 0.3))
    rows = np.concatenate([rows[:1], rows, rng.choice(rows, 100)])
    users, items = users[rows], items[rows]
    return pl.DataFrame(
        {
            "user": [f"u{user}" for user in users],
            "item": ["private", *(f"i{item}" for item in items[1:])],
            "rating": np.where(users % 2 == items % 2, 4.0, 1.0) + rng.integers(2, size=len(rows)),
            "timestamp": rng.integers(START_SECONDS, END_SECONDS, len(rows)),
        }
    )


def _build_table(
    users: Iterable[int], items: Iterable[int], ratings: Iterable[float]
) -> pl.DataFrame:
    return pl.DataFrame({"user": users, "item": items, "rating": np.fromiter(ratings, float)})


def _generate_scale_table(low: float, high: float) -> pl.DataFrame:
    users, items = np.divmod(np.random.default_rng(0).permutation(12 * 9)[:70], 9)
    return _build_table(users, items, np.linspace(low, high, 70))


EDGE_CASE_TABLES = {
    "0 to 1": _generate_scale_table(0, 1),
    "-10 to 10": _generate_scale_table(-10, 10),
    "1 to 1000": _generate_scale_table(1, 1000),
    "constant": _generate_scale_table(3, 3),
    "one user": _build_table([1] * 30, range(30), [1, 2, 3, 4, 5] * 6),
    "one item": _build_table(range(30), [1] * 30, [1, 2, 3, 4, 5] * 6),
    "2 by 2": _build_table([1, 1, 2, 2], [1, 2, 1, 2], [1, 5, 4, 2]),
    "two rows": _build_table([1, 2], [1, 2], [1, 5]),
}
