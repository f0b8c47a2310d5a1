"""The trained heads of `auto`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import is_
from typing import Self

import numpy as np

from reflectrec.arrays import Array
from reflectrec.data.interactions import Interactions
from reflectrec.models.ensemble.features import (
    center_log_counts,
    compute_moments,
    estimate_log_count_bounds,
    normalize_scores,
)
from reflectrec.models.query_batch import QueryBatch
from reflectrec.models.scorer import Predictor, Ranker
from reflectrec.models.training_data import TrainingData

_CHUNK_SCORE_COUNT = 65_536  # keeps the element-wise passes in the CPU cache


@dataclass(frozen=True)
class RatingEnsemble(Predictor, kind="blend"):
    """r = Σ weight·member. The weights sum to 1."""

    members: tuple[Predictor, ...]
    weights: tuple[float, ...]

    @classmethod
    def from_weights(cls, members: Sequence[Predictor], weights: Array) -> Self:
        """Keep the `members` whose weight is not 0."""
        indices = np.flatnonzero(weights).tolist()
        return cls(tuple(members[index] for index in indices), tuple(weights[indices].tolist()))

    def score_pairs(self, users: Array, items: Array, timestamps: Array | None = None) -> Array:
        return self._sum_weighted(
            [member.score_pairs(users, items, timestamps) for member in self.members]
        )

    def score_items(self, users: Array, n_items: int) -> Array:
        return self._sum_weighted([member.score_items(users, n_items) for member in self.members])

    def get_embeddings(self) -> tuple[Array, Array] | None:
        parts = [part for member in self.members if (part := member.get_embeddings()) is not None]
        if len(parts) < len(self.members):
            return None
        users = [weight * part[0] for weight, part in zip(self.weights, parts, strict=True)]
        return np.hstack(users), np.hstack([part[1] for part in parts])

    def fold_in_users(self, interactions: Interactions) -> Self:
        return replace(
            self, members=tuple(member.fold_in_users(interactions) for member in self.members)
        )

    def fold_in_items(self, interactions: Interactions) -> Self:
        return replace(
            self, members=tuple(member.fold_in_items(interactions) for member in self.members)
        )

    def refit_components(
        self, refit: Callable[[Predictor], Predictor], training_data: TrainingData
    ) -> Predictor:
        return replace(self, members=tuple(map(refit, self.members)))

    def _sum_weighted(self, scores: list[Array]) -> Array:
        return reduce(np.add, map(np.multiply, self.weights, scores, strict=True))


@dataclass(frozen=True)
class RankingEnsemble(Ranker, kind="list-blend"):
    """score = Σ s·(a + b·popularity + c·activity) + popularity·(d + e·popularity + f·activity).

    s = z / √(1 + compression·|z|), where z is a member's score, standardized over the catalog for
    that user. Popularity and activity are the centered logs of the item's and the user's
    interaction counts, so a member can have more weight where it is accurate: the item graph on
    rare items, for example, and the network on short histories.
    """

    members: tuple[Ranker, ...]
    weights: Array  # a, b, c for each member, then d, e, f
    popularity: Array
    activity_frame: tuple[float, ...]  # the lower bound, center and upper bound of the log count
    popularity_frame: tuple[float, ...]  # empty in a model of format version 1
    compression: float
    band_starts: tuple[int, ...] = ()  # ascending history lengths
    band_weights: tuple[Array, ...] = ()  # each replaces `weights` from its band's start

    def score_items(self, queries: QueryBatch) -> Array:
        return self._score_columns(queries, None)

    def score_candidates(self, queries: QueryBatch, item_indices: Array) -> Array:
        scores = self._score_columns(queries, item_indices)
        return np.where(item_indices < 0, np.float32(-np.inf), scores)

    def _score_columns(self, queries: QueryBatch, item_indices: Array | None) -> Array:
        """Score `item_indices`, or all items. Members always score all, for the standardization."""
        intercepts, slopes = self.compute_coefficients(queries.matrix.row_lengths)
        popularity = self.popularity if item_indices is None else self.popularity[item_indices]
        total = slopes[:, -1:] * popularity
        total += intercepts[:, -1:]
        total *= popularity
        chunk_size = max(_CHUNK_SCORE_COUNT // len(self.popularity), 1)
        for index, member in enumerate(self.members):
            scores = member.score_items(queries)
            for start in range(0, len(queries), chunk_size):
                rows = slice(start, start + chunk_size)
                chunk, chunk_popularity = scores[rows], popularity
                moments = compute_moments(chunk)
                if item_indices is not None:
                    chunk = np.take_along_axis(chunk, item_indices[rows], axis=1)
                    chunk_popularity = popularity[rows]
                normalize_scores(chunk, *moments, self.compression)
                item_weights = slopes[rows, index, None] * chunk_popularity
                item_weights += intercepts[rows, index, None]
                chunk *= item_weights
                total[rows] += chunk
        return total

    @property
    def is_expensive(self) -> bool:
        return True

    @property
    def returns_logits(self) -> bool:
        return True

    @property
    def uses_query_time(self) -> bool:
        return any(member.uses_query_time for member in self.members)

    def apply_update(self, training_data: TrainingData) -> Ranker:
        members = tuple(member.apply_update(training_data) for member in self.members)
        is_unchanged = all(map(is_, members, self.members, strict=True))
        return self if is_unchanged else replace(self, members=members)

    def refit_components(
        self, refit: Callable[[Ranker], Ranker], training_data: TrainingData
    ) -> Ranker:
        ensemble = self.with_item_counts(training_data.full.item_counts)
        return replace(ensemble, members=tuple(map(refit, self.members)))

    def compute_coefficients(self, history_lengths: Array) -> tuple[Array, Array]:
        """Return a + c·activity and b, each histories × (members + 1), from each history's band."""
        band_starts, band_weights = self._bands
        weights = band_weights[band_starts.searchsorted(history_lengths, side="right")]
        activity = center_log_counts(history_lengths, self.activity_frame)[:, None]
        return weights[:, :, 0] + weights[:, :, 2] * activity, weights[:, :, 1]

    def with_item_counts(self, item_counts: Array) -> Self:
        """Return this ensemble with `popularity` recomputed from `item_counts`, one per item.

        The catalog may have changed size; the caller then replaces `members` to match.
        """
        bounds = self.popularity_frame or estimate_log_count_bounds(self.popularity, item_counts)
        return replace(
            self, popularity=center_log_counts(item_counts, bounds), popularity_frame=bounds
        )

    @cached_property
    def _bands(self) -> tuple[Array, Array]:
        return np.array(self.band_starts, np.int64), np.array([self.weights, *self.band_weights])
