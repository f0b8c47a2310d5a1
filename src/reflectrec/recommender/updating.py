"""Adds events to a trained model without training it again."""

from dataclasses import replace
from typing import Any

import numpy as np

from reflectrec.arrays import Array
from reflectrec.data.dataset import Dataset
from reflectrec.data.events import EventLog
from reflectrec.data.histories import Histories
from reflectrec.data.interactions import Interactions
from reflectrec.errors import DataError
from reflectrec.models.baselines.scorer import PopularityRanker
from reflectrec.models.scorer import Predictor
from reflectrec.models.training_data import TrainingData
from reflectrec.models.wrappers.new_items import update_ranker
from reflectrec.recommender.merging import merge_events
from reflectrec.recommender.queries import is_anonymous
from reflectrec.recommender.state import ModelState, RankingHead
from reflectrec.recommender.top_k_cache import TopKCache
from reflectrec.serialization.tree import apply_row_updates, quantize_arrays


def update_state(model_state: ModelState, dataset: Dataset) -> ModelState:
    """Return `model_state` with the events of `dataset`, and their users and items folded in."""
    if is_anonymous(dataset.users):
        raise DataError("New rows need a column of users. Add one, or name it with `user_col`.")
    users = model_state.users.append_new_ids(dataset.users.ids)
    items = model_state.items.append_new_ids(dataset.items.ids)
    user_indices, item_indices = users.find(dataset.users.ids), items.find(dataset.items.ids)
    new_events, baskets = model_state.convert_events(dataset)
    new_events = replace(
        new_events,
        users=user_indices[new_events.users],
        items=item_indices[new_events.items],
        n_users=len(users),
        n_items=len(items),
    )
    events, added_events, counts = merge_events(model_state.histories.to_events(), new_events)
    if new_session_count := users.session_count - model_state.users.session_count:
        counts["new_sessions"] = new_session_count
    counts |= {
        "new_users": len(users) - len(model_state.users) - new_session_count,
        "new_items": len(items) - len(model_state.items),
    }
    updated = replace(
        replace_events(model_state, events, counts),
        users=users,
        items=items,
        baskets=baskets,
        user_attributes=model_state.user_attributes.update_rows(
            user_indices, dataset.user_attributes, len(users)
        ),
        item_attributes=model_state.item_attributes.update_rows(
            item_indices, dataset.item_attributes, len(items)
        ),
    )
    if (rating := model_state.rating) is not None:
        previous = model_state.get_interactions().select_rated()
        current = events.aggregate_pairs().select_rated()
        changes = _select_rating_changes(events, len(added_events))
        predictor = quantize_arrays(_fold_in_changes(rating.predictor, previous, current, changes))
        fallback = _fold_in_changes(rating.fallback, previous, current, changes)
        updated = replace(updated, rating=replace(rating, predictor=predictor, fallback=fallback))
    if (ranking := model_state.ranking) is None:
        return updated
    training_data = TrainingData(
        events, updated.positive_threshold, updated.user_attributes, updated.item_attributes
    )
    ranker = update_ranker(ranking.ranker, len(model_state.items), training_data)
    cache = ranking.cache
    is_later = updated.latest_timestamp != model_state.latest_timestamp
    has_same_types = set(model_state.histories.type_table.list_types()) <= set(
        events.type_table.list_types()
    )
    if ranker is not ranking.ranker or (is_later and ranker.uses_query_time) or not has_same_types:
        cache = cache and TopKCache.from_queries(ranker, updated.build_queries())
    elif cache is not None:
        changed_users = _find_changed_indices(added_events.user_counts, len(model_state.users))
        if dataset.user_attributes.columns:  # they are part of a user's query
            changed_users = np.union1d(changed_users, user_indices)
        cache = cache.refresh_rows(ranker, updated.build_queries(), changed_users)
    return replace(updated, ranking=RankingHead(ranker, cache))


def replace_events(model_state: ModelState, events: EventLog, counts: dict[str, int]) -> ModelState:
    """Return `model_state` with `events` as its histories, and `counts` added to its report."""
    totals: dict[str, Any] = model_state.report.get("changes", {})
    totals = totals | {name: totals.get(name, 0) + count for name, count in counts.items()}
    pairs = events.aggregate_active_pairs()
    return replace(
        model_state,
        histories=Histories.from_events(events),
        popular=PopularityRanker.from_interactions(pairs, model_state.positive_threshold),
        report=model_state.report | {"changes": totals},
    )


def _select_rating_changes(events: EventLog, added_count: int) -> EventLog:
    """Return those of the last `added_count` events that are now their pair's rating."""
    rows = np.arange(len(events) - added_count, len(events))
    if events.is_latest is not None:
        rows = rows[events.is_latest[rows]]
    return events.select_rows(rows).select_rated()


def _find_changed_indices(change_counts: Array, previous_count: int) -> Array:
    """Return the users or items that have a change, or are new: from `previous_count` on."""
    return np.flatnonzero((change_counts > 0) | (np.arange(len(change_counts)) >= previous_count))


def _fold_in_changes[AnyPredictor: Predictor](
    predictor: AnyPredictor, previous: Interactions, current: Interactions, changes: EventLog
) -> AnyPredictor:
    """Run one round of alternating solves: the new and changed users, then the items."""
    users = _find_changed_indices(changes.user_counts, previous.n_users)
    items = _find_changed_indices(changes.item_counts, previous.n_items)
    updated = predictor
    if len(users):
        previous_item_pairs = replace(
            current.select_rows(current.items < previous.n_items), n_items=previous.n_items
        )
        before = predictor.fold_in_users(previous.select_users(users[users < previous.n_users]))
        after = predictor.fold_in_users(previous_item_pairs.select_users(users))
        updated = apply_row_updates(predictor, "user", users, before, after, current.n_users)
    if len(items):
        before = predictor.fold_in_items(previous.select_items(items[items < previous.n_items]))
        after = updated.fold_in_items(current.select_items(items))
        updated = apply_row_updates(updated, "item", items, before, after, current.n_items)
    return updated
