"""Removes users from a trained model, so that their histories cannot be computed from it."""

from dataclasses import replace

import numpy as np
import polars as pl

from reflectrec.data.dataset import drop_unused_baskets
from reflectrec.errors import SettingsError
from reflectrec.execution.context import RunContext
from reflectrec.models.head import Head
from reflectrec.models.registry import get_model_class
from reflectrec.models.removal import Removal
from reflectrec.models.training_data import TrainingData
from reflectrec.recommender.fallback import refit_fallback
from reflectrec.recommender.fitting import split_for_head
from reflectrec.recommender.state import ModelState, RatingHead
from reflectrec.recommender.updating import replace_events
from reflectrec.serialization.tree import quantize_arrays, select_rows


def forget_users(model_state: ModelState, user_ids: pl.Series, context: RunContext) -> ModelState:
    """Return `model_state`, refitted without `user_ids` and the items that only they have."""
    keep_mask = np.ones(len(model_state.users), dtype=bool)
    keep_mask[model_state.users.require(user_ids, "user")] = False
    if not keep_mask.any():
        raise SettingsError(
            "Forgetting every user would leave the model without users. Delete its file instead."
        )
    user_indices = np.flatnonzero(keep_mask)
    events = model_state.histories.select_rows(user_indices).to_events()
    item_indices = np.flatnonzero(events.item_counts)
    events, baskets = drop_unused_baskets(events.select_items(item_indices), model_state.baskets)
    if model_state.rating is not None and not len(events.select_rated()):
        raise SettingsError(
            "Forgetting these users would leave the rating head without ratings. "
            "Train again without them."
        )
    users = model_state.users.select_rows(user_indices)
    items = model_state.items.select_rows(item_indices)
    previous_pairs = model_state.get_interactions()
    counts = {
        "forgotten_users": previous_pairs.n_users - len(users),
        "forgotten_rows": len(previous_pairs) - events.pair_count,
        "forgotten_items": previous_pairs.n_items - len(items),
    }
    result = replace(
        replace_events(model_state, events, counts),
        users=users,
        items=items,
        baskets=baskets,
        user_attributes=model_state.user_attributes.select_rows(user_indices),
        item_attributes=model_state.item_attributes.select_rows(item_indices),
        frame_format=model_state.frame_format.restrict_categories(users.ids, items.ids),
    )
    model = get_model_class(model_state.report["model"])(**model_state.report["settings"])
    training_data = TrainingData(
        events, result.positive_threshold, result.user_attributes, result.item_attributes
    )

    def describe_removal(head: Head) -> tuple[Removal, RunContext]:
        head_context, report = context.create_child(head), model_state.report["heads"][head]
        head_data = split_for_head(training_data, head, head_context)
        head_pairs = (
            previous_pairs.select_rated()
            if head == "rating"
            else model_state.get_active_interactions()
        )
        return Removal(head_data, head_pairs, user_indices, item_indices, report), head_context

    if (rating := model_state.rating) is not None:
        removal, head_context = describe_removal("rating")
        pruned = select_rows(rating.predictor, "user", user_indices)
        pruned = select_rows(pruned, "item", item_indices)
        predictor = quantize_arrays(model.refit_rating(pruned, removal, head_context))
        fallback = refit_fallback(rating.fallback, rating.predictor, predictor, removal)
        result = replace(result, rating=RatingHead(predictor, fallback, rating.intervals))
    if (ranking := model_state.ranking) is not None:
        removal, head_context = describe_removal("ranking")
        ranker = ranking.ranker.refit_model_ranker(
            lambda base: model.refit_ranking(base, removal, head_context), removal.training_data
        )
        result = result.with_ranker(quantize_arrays(ranker))
    return result
