"""Runs each query through the Python API, and converts its table into response fields."""

from itertools import groupby
from operator import itemgetter
from typing import Any

import polars as pl

from reflectrec.data.ids import normalize_id, normalize_ids
from reflectrec.data.rows import MICROSECONDS_PER_SECOND
from reflectrec.recommender.recommender import Recommender
from reflectrec.serving import schemas

Fields = dict[str, Any]


def recommend_items(model: Recommender, query: schemas.RecommendQuery) -> Fields:
    table = model.recommend(query.user, **_get_history_options(query), **_get_list_options(query))
    return _build_list_fields(table.to_dicts()) | _find_unknown_items(model, query.history)


def recommend_batch(model: Recommender, query: schemas.BatchQuery) -> Fields:
    users = [normalize_id(user) for user in query.users]
    rows = model.recommend(list(dict.fromkeys(users)), **_get_list_options(query)).to_dicts()
    lists = {
        user: _build_list_fields(list(user_rows))
        for user, user_rows in groupby(rows, itemgetter("user"))
    }
    return {"lists": [{"user": user} | lists.get(user, _build_list_fields([])) for user in users]}


def predict_ratings(model: Recommender, query: schemas.PredictQuery) -> Fields:
    pairs: Any = [(normalize_id(pair.user), normalize_id(pair.item)) for pair in query.pairs]
    if any(pair.time is not None for pair in query.pairs):
        users, items = map(normalize_ids, zip(*pairs, strict=True))
        latest_time = (model.model_state.latest_timestamp or 0) // MICROSECONDS_PER_SECOND
        times = pl.Series([pair.time for pair in query.pairs]).fill_null(latest_time)
        pairs = pl.DataFrame({"user": users, "item": items, "time": pl.from_epoch(times)})
    table = model.predict(pairs, interval=query.interval, **_get_history_options(query))
    return {"predictions": table.to_dicts()} | _find_unknown_items(model, query.history)


def find_similar(model: Recommender, query: schemas.SimilarQuery) -> Fields:
    table = model.similar(query.item, user=query.user, **_get_list_options(query))
    if query.user is None:
        return _build_list_fields(table.to_dicts())
    return {"users": table.drop("source").to_dicts(), "source": table["source"].first()}


def explain_score(model: Recommender, query: schemas.ExplainQuery) -> Fields:
    options = _get_history_options(query)
    table = model.explain(query.user, query.item, query.k, head=query.head, **options)
    return _build_list_fields(table.to_dicts()) | _find_unknown_items(model, query.history)


def _get_list_options(query: schemas.ListQuery) -> Fields:
    names = "k", "allow", "exclude", "include_seen"
    return {name: value for name, value in vars(query).items() if name in names}


def _get_history_options(query: schemas.HistoryQuery) -> Fields:
    entries = query.history
    history = None if entries is None else [(entry.item, entry.rating) for entry in entries]
    return {"history": history, "replace_history": query.replace_history}


def _build_list_fields(rows: list[Fields]) -> Fields:
    """Return one list's `items` and `source`. Removes `source` and `user` from each of `rows`."""
    source = rows[0]["source"] if rows else None
    for row in rows:
        del row["source"]
        row.pop("user", None)
    return {"items": rows, "source": source}


def _find_unknown_items(model: Recommender, entries: list[schemas.HistoryEntry] | None) -> Fields:
    if entries is None:
        return {}
    ids: pl.Series = normalize_ids([entry.item for entry in entries])
    indices = model.model_state.items.find(ids).tolist()
    return {"unknown_items": [item for item, index in zip(ids, indices, strict=True) if index < 0]}
