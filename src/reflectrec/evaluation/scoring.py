"""Scores a trained model on one split's test rows, through the code that serves queries."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from reflectrec.arrays import Array
from reflectrec.data.interactions import Interactions
from reflectrec.evaluation.list_kinds import ListKind
from reflectrec.evaluation.overlap import build_known_matrix, find_repeated_pairs
from reflectrec.evaluation.split_plan import SharedTraining, TrainTestSplit
from reflectrec.evaluation.split_result import SplitResult, finalize_metric
from reflectrec.execution import memory
from reflectrec.metrics.bootstrap import UserBootstrap
from reflectrec.metrics.catalog import compute_coverage, compute_popularity_bias
from reflectrec.metrics.ranking import RANKING_METRICS, find_hits
from reflectrec.models.training_data import is_positive
from reflectrec.recommender.filters import ItemFilter
from reflectrec.recommender.predicting import predict_ratings
from reflectrec.recommender.queries import FALLBACK, QueryUsers
from reflectrec.recommender.state import ModelState, scale_liked_from
from reflectrec.recommender.top_k import TopKOptions, recommend_top_k

CONFIDENCE_LEVELS = 0.5, 0.8, 0.9, 0.95
_MIN_BOOTSTRAP_USERS = 10
_SAMPLE_QUANTILES = 0.15, 0.5, 0.85  # of the users' training row counts
_SAMPLE_LENGTH = 10
_BYTES_PER_RECOMMENDATION = 48


class SplitEvaluator:
    """Fills `result`. A user or item that the model lacks has index -1, and is scored too."""

    def __init__(
        self,
        model_state: ModelState,
        split: TrainTestSplit,
        bootstrap: UserBootstrap,
        shared_training: SharedTraining | None = None,
    ) -> None:
        self.model_state, self.split = model_state, split
        self.bootstrap, self.shared_training = bootstrap, shared_training
        self.test_rows = rows = split.test.interactions
        self.query_users = QueryUsers.from_state(model_state)
        if (history := split.history) is not None:
            # Unknown items are expected here. Remove them, or `from_history` would warn.
            is_known = model_state.items.find(history.items.ids)[history.interactions.items] >= 0
            if is_known.any():
                history = history.select_pairs(is_known)
                self.query_users = QueryUsers.from_history(model_state, history)
        self.user_indices = self.query_users.users.find(split.test.users.ids)[rows.users]
        self.item_indices = model_state.items.find(split.test.items.ids)[rows.items]
        # For each test row, the number of training rows of its user and of its item.
        if shared_training is None:
            history_lengths = np.append(self.query_users.histories.pairs.row_lengths, 0)
            self.user_row_counts = history_lengths[self.user_indices]
            self.item_row_counts = self.item_popularity[self.item_indices]
            is_cold_item = self.item_indices < 0
        else:
            self.user_row_counts = shared_training.count_reference_rows("user", split.test)
            self.item_row_counts = shared_training.count_reference_rows("item", split.test)
            is_cold_item = self.item_row_counts == 0
        is_cold_user = self.user_row_counts == 0
        counts: dict[str, Any] = {
            "train_rows": len(model_state.histories.pairs.indices),
            "test_rows": len(rows),
            "test_events": len(split.test.events),
            "test_users": rows.n_users,
            "cold_rows": np.count_nonzero(is_cold_user | is_cold_item),
            "cold_user_rows": np.count_nonzero(is_cold_user),
            "cold_item_rows": np.count_nonzero(is_cold_item),
        }
        self.result = SplitResult(
            counts={name: int(count) for name, count in counts.items()},
            report=model_state.report,
            liked_from=model_state.liked_from,
        )

    @cached_property
    def item_popularity(self) -> Array:
        """Each item's training row count, and a final 0 for index -1."""
        state = self.model_state
        return np.bincount(state.histories.pairs.indices, minlength=len(state.items) + 1)

    def score_ratings(self, with_calibration: bool) -> None:
        """Record the errors on every test row that has a rating."""
        rows, result = self.test_rows, self.result
        rated_rows = np.flatnonzero(~np.isnan(rows.ratings))
        if self.model_state.rating is None or not len(rated_rows):
            return
        users = self.query_users.mask_unrated_users(self.user_indices[rated_rows])
        items, ratings = self.item_indices[rated_rows], rows.ratings[rated_rows]
        timestamps = None if rows.timestamps is None else rows.timestamps[rated_rows]
        predictions = predict_ratings(self.query_users, users, items, timestamps)
        self._count_fallbacks("ratings", predictions.sources)
        errors = predictions.ratings - ratings
        values = {"rmse": errors**2, "mae": np.abs(errors)}
        result.counts["rated_rows"] = len(rated_rows)
        self._record_metrics(values, self.split.test_user_indices[rated_rows])
        result.add_group_totals("user", "rmse", self.user_row_counts[rated_rows], values["rmse"])
        result.add_group_totals("item", "rmse", self.item_row_counts[rated_rows], values["rmse"])
        if with_calibration:
            self._record_calibration(users, items, predictions.ratings, ratings)

    def score_rankings(self, cutoffs: Sequence[int], counts_interest: bool) -> None:
        """Record top-K metrics over the whole catalog, for each user with a relevant test pair.

        A pair with only interest is relevant with `counts_interest`, or if training has no
        consumption.
        """
        split = self.split
        counts_interest = counts_interest or not split.train.interactions.find_consumed().any()
        is_relevant = self._find_relevant_pairs(counts_interest)
        is_repeat = find_repeated_pairs(split.test, split.known_sets, counts_interest)
        masks = {ListKind.NEW: is_relevant & ~is_repeat}
        if (is_relevant & is_repeat).any():
            masks |= {ListKind.REPEAT: is_relevant & is_repeat, ListKind.ALL: is_relevant}
        for kind, mask in masks.items():
            if len(positive_rows := np.flatnonzero(mask)):
                self._score_lists(kind, positive_rows, cutoffs, counts_interest)
        if split.train.events.has_interest:
            self.result.relevant_events = "any" if counts_interest else "consumed"

    def _find_relevant_pairs(self, counts_interest: bool) -> Array:
        state, rows = self.model_state, self.test_rows
        # The split's scale, so that a model of implicit data has the same positives as the others.
        scale = self.split.train.scale or state.scale
        ratings = scale.to_model(rows.ratings) if scale else rows.ratings
        is_relevant = is_positive(ratings, scale_liked_from(state.liked_from, scale))
        if not self.split.train.events.is_plain:  # a purchase needs no rating
            is_relevant |= np.isnan(ratings)
        if counts_interest and rows.strengths is not None:
            return is_relevant & (rows.strengths > 0)
        return is_relevant & rows.find_consumed()

    def _build_options(
        self, kind: ListKind, k: int, user_ids: pl.Series, counts_interest: bool
    ) -> TopKOptions:
        split = self.split
        # The default list omits only the model's own seen pairs.
        omits_more = split.other_train_sets or (counts_interest and split.train.events.has_interest)
        if kind is ListKind.ALL or (kind is ListKind.NEW and not omits_more):
            return TopKOptions(k, include_seen=kind is ListKind.ALL)
        items = self.model_state.items
        known = build_known_matrix(user_ids, items, split.known_sets, counts_interest)
        if kind is ListKind.NEW:
            return TopKOptions(k, ItemFilter(excluded_rows=known))
        return TopKOptions(k, ItemFilter(allowed_rows=known), include_seen=True)

    def _score_lists(
        self, kind: ListKind, positive_rows: Array, cutoffs: Sequence[int], counts_interest: bool
    ) -> None:
        rows, result, item_count = self.test_rows, self.result, len(self.model_state.items)
        _, first_indices, query_indices = np.unique(
            rows.users[positive_rows], return_index=True, return_inverse=True
        )
        first_rows, items = positive_rows[first_indices], self.item_indices[positive_rows]
        users, max_k = self.user_indices[first_rows], min(max(cutoffs), item_count)
        byte_count = _BYTES_PER_RECOMMENDATION * len(users) * max_k
        memory.require_bytes(byte_count, f"Scoring lists of {max_k:,} items", "Decrease `k`.")
        # Cold items share an extra column that no list contains: relevant, and always missed.
        columns, column_count = np.where(items < 0, item_count, items), item_count + 1
        ones = np.ones(len(positive_rows))
        relevant = Interactions(query_indices, columns, ones, None, len(users), column_count)
        user_ids = self.split.test.users.ids.gather(rows.users[first_rows])
        user_row_counts = self.user_row_counts[first_rows]
        options = self._build_options(kind, max_k, user_ids, counts_interest)
        top_items, _, sources = recommend_top_k(self.query_users, users, options)
        self._count_fallbacks(f"lists{kind}", sources)
        hits = find_hits(top_items, relevant.by_user)
        result.counts[f"listed_users{kind}"] = len(users)
        result.counts[f"liked_rows{kind}"] = len(positive_rows)
        for k in cutoffs:
            values = {
                f"{name}@{k}{kind}": compute_metric(hits, relevant.user_counts, k)
                for name, compute_metric in RANKING_METRICS.items()
            }
            self._record_metrics(values, self.split.test_user_indices[first_rows])
            if kind is not ListKind.NEW:
                continue
            result.add_group_totals("user", f"ndcg@{k}", user_row_counts, values[f"ndcg@{k}"])
            hit_queries, hit_ranks = np.nonzero(hits[:, :k])
            hit_keys = hit_queries * column_count + top_items[hit_queries, hit_ranks]
            is_hit = np.isin(query_indices * column_count + columns, hit_keys)
            item_row_counts = self.item_row_counts[positive_rows]
            result.add_group_totals("item", f"recall@{k}", item_row_counts, is_hit)
            result.metrics[f"coverage@{k}"] = compute_coverage(top_items[:, :k], item_count)
            if np.isfinite(bias := compute_popularity_bias(top_items[:, :k], self.item_popularity)):
                result.metrics[f"popularity_bias@{k}"] = bias
        if kind is not ListKind.NEW:
            return
        result.samples = [
            {"user": user_ids[int(index)], "liked": int(relevant.user_counts[index])}
            | self._build_sample(users[index], top_items[index], hits[index])
            for index in _select_sample_users(user_row_counts)
        ]

    def _count_fallbacks(self, kind: str, sources: Array) -> None:
        self.result.fallback_counts[kind] = [int(np.sum(sources == FALLBACK)), len(sources)]

    def _record_metrics(self, values_by_metric: dict[str, Array], user_indices: Array) -> None:
        can_resample = np.count_nonzero(np.bincount(user_indices)) >= _MIN_BOOTSTRAP_USERS
        for metric, values in values_by_metric.items():
            self.result.metrics[metric] = float(finalize_metric(metric, values.mean()))
            if can_resample:
                means = self.bootstrap.compute_means(user_indices, values)
                self.result.resampled_metrics[metric] = finalize_metric(metric, means).tolist()

    def _record_calibration(
        self, users: Array, items: Array, predictions: Array, ratings: Array
    ) -> None:
        """Record the coverage of `predict`'s intervals at each level, from one prediction."""
        head, scale = self.model_state.require_rating_head()
        user_statistics = self.query_users.rating_statistics.select_rows(users)
        item_statistics = self.model_state.item_rating_statistics.select_rows(items)
        centers = scale.to_model(predictions)
        for confidence_level in CONFIDENCE_LEVELS:
            bounds = head.intervals.compute_bounds(
                confidence_level, user_statistics, item_statistics, centers
            )
            low, high = map(scale.from_model, bounds)
            coverage, width = np.mean((low <= ratings) & (ratings <= high)), np.mean(high - low)
            row = {"level": confidence_level, "covered": float(coverage), "width": float(width)}
            self.result.calibration.append(row)

    def _build_sample(self, user_index: int, top_items: Array, hits: Array) -> dict[str, Any]:
        """Return one user's highest-rated items and recommendations, by title."""
        histories = self.query_users.histories.select_rows(np.array([user_index]))
        history, strengths = histories.matrix, histories.matrix_strengths
        sort_keys = [-history.values] if strengths is None else [-strengths, -history.values]
        order = np.lexsort(sort_keys)[:_SAMPLE_LENGTH]
        scale = self.model_state.scale
        ratings = scale.from_model(history.values[order]) if scale else history.values[order]
        history_titles = self._get_titles(history.indices[order])
        top_titles = self._get_titles(top_items[top_items >= 0][:_SAMPLE_LENGTH])
        return {
            "rows": len(history.indices),
            "favorites": [
                {"title": title, "rating": None if np.isnan(rating) else float(rating)}
                for title, rating in zip(history_titles, ratings, strict=True)
            ],
            "list": [
                {"title": title, "hit": bool(hit)}
                for title, hit in zip(top_titles, hits, strict=False)
            ],
        }

    def _get_titles(self, items: Array) -> list[str]:
        ids, titles = self.model_state.items.ids.gather(items), self.model_state.titles
        return (ids if titles is None else titles.values.gather(items).fill_null(ids)).to_list()


def _select_sample_users(row_counts: Array) -> Array:
    """Return the indices of the users at `_SAMPLE_QUANTILES` of the nonzero `row_counts`."""
    order = np.argsort(row_counts, kind="stable")
    order = order[row_counts[order] > 0]
    ranks = {int(quantile * len(order)) for quantile in _SAMPLE_QUANTILES if len(order)}
    return order[sorted(ranks)]
