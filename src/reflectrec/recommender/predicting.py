"""Predicted ratings of pairs, with the fallback for unknown IDs and the intervals."""

from typing import NamedTuple

import numpy as np
import polars as pl

from reflectrec.arrays import Array
from reflectrec.errors import SettingsError
from reflectrec.recommender.queries import FALLBACK, SOURCES, QueryUsers


class Predictions(NamedTuple):
    ratings: Array  # in the input's units
    sources: Array  # indices into SOURCES
    bounds: Array  # 2 × pairs, low then high; 0 × pairs without an interval


def predict_ratings(
    query_users: QueryUsers,
    users: Array,
    items: Array,
    timestamps: Array | None = None,
    interval: float | None = None,
) -> Predictions:
    """Predict pairs of indices. If one index is -1, the prediction uses the other's bias."""
    model_state = query_users.model_state
    head, scale = model_state.require_rating_head()
    if interval is not None and not 0 < interval < 1:
        raise SettingsError(f"`interval` must be between 0 and 1, such as 0.9, not {interval}.")
    is_known = (users >= 0) & (items >= 0)
    if len(users) and is_known.all():
        ratings = query_users.predictor.predict(users, items, timestamps).astype(
            np.float32, copy=False
        )
    else:
        item_biases = head.fallback.cold_start_biases[1][items]
        ratings = (head.fallback.mean + query_users.fallback_biases[users] + item_biases).astype(
            np.float32
        )
        if len(rows := is_known.nonzero()[0]):
            row_timestamps = None if timestamps is None else timestamps[rows]
            ratings[rows] = query_users.predictor.predict(users[rows], items[rows], row_timestamps)
    bounds = np.empty((0, len(users)))
    if interval is not None:
        user_statistics = query_users.rating_statistics.select_rows(users)
        item_statistics = model_state.item_rating_statistics.select_rows(items)
        bounds = scale.from_model(
            np.stack(
                head.intervals.compute_bounds(interval, user_statistics, item_statistics, ratings)
            )
        )
    return Predictions(
        scale.from_model(ratings), np.where(is_known, query_users.source, FALLBACK), bounds
    )


def build_prediction_table(
    known_users: QueryUsers,
    pairs: pl.DataFrame,
    interval: float | None,
    fold_in_users: QueryUsers | None,
) -> pl.DataFrame:
    """Return one row for each of `pairs`. `fold_in_users` take precedence over `known_users`."""
    model_state, user_ids, item_ids = known_users.model_state, pairs["user"], pairs["item"]
    items, timestamps = model_state.items.find(item_ids), None
    if model_state.latest_timestamp is not None and "timestamp" in pairs.columns:
        timestamps = pairs["timestamp"].fill_null(model_state.latest_timestamp).to_numpy()
    predictions = predict_ratings(
        known_users, known_users.find_users(user_ids), items, timestamps, interval
    )
    if fold_in_users is not None:
        users = fold_in_users.find_users(user_ids)
        rows = np.flatnonzero(fold_in_users.mask_unrated_users(users) >= 0)
        row_timestamps = None if timestamps is None else timestamps[rows]
        overrides = predict_ratings(
            fold_in_users, users[rows], items[rows], row_timestamps, interval
        )
        for array, values in zip(predictions, overrides, strict=True):
            array[..., rows] = values
    columns = [
        user_ids,
        item_ids,
        pl.Series("prediction", predictions.ratings),
        SOURCES.gather_ids("source", predictions.sources),
        *map(pl.Series, ("low", "high"), predictions.bounds, strict=False),
    ]
    return model_state.build_result_table(columns, items)
