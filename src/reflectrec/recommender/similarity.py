"""Finds the items most similar to an item, and the users most similar to a user."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import polars as pl

from reflectrec.arrays import Array
from reflectrec.data.histories import Histories
from reflectrec.data.interactions import Interactions
from reflectrec.data.rows import Entity
from reflectrec.data.scale import MAX_RATING
from reflectrec.models.query_batch import QueryBatch
from reflectrec.models.scorer import Predictor
from reflectrec.ops.csr import CSRMatrix
from reflectrec.ops.top_k import select_top_k
from reflectrec.recommender.queries import HISTORY, MODEL, SOURCES
from reflectrec.recommender.state import ModelState
from reflectrec.recommender.top_k import TopKOptions
from reflectrec.serialization.tree import select_rows

_PROBE_COUNT = 128
_MAX_COMPONENT_COUNT = 48
_PAIR_BLOCK_SIZE = 2**18
_MIN_MEDIAN_RATING_COUNT = 10  # per item; below it the data is sparse
_DAMPING = 3.0  # in ratings; shrinks the unreliable embedding of a rarely rated item or user
_MIN_COMPONENT_STD = 1e-4  # on the models' scale


@dataclass
class Similarity:
    """Uses the first of these measures that the model supports.

    1. A rating head with more than biases: the cosine between predicted ratings, without biases.
    2. For items, a personalized ranking head: the lift, which is how much a positive event on the
       item raises each other item's score. On sparse data this takes precedence.
    3. The stored histories: the cosine between sets of users, or of items.
    """

    model_state: ModelState
    _embeddings: dict[Entity, Array | None] = field(default_factory=dict)

    def build_table(self, entity: Entity, index: int, options: TopKOptions) -> pl.DataFrame:
        """Return the users or items most similar to the one at `index`, which is excluded."""
        model_state = self.model_state
        similarities, source = self._compute_similarities(entity, index)
        top_indices, top_scores = select_top_k(
            lambda _: similarities[None].astype(np.float32),
            options.k,
            _build_single_entry_row(index, 0, len(similarities)),
            options.item_filter.mask,
        )
        indices = top_indices[top_indices >= 0]
        vocabulary = model_state.items if entity == "item" else model_state.users
        columns = [
            pl.Series("rank", np.arange(1, len(indices) + 1)),
            vocabulary.gather_ids(entity, indices),
            pl.Series("score", top_scores[top_indices >= 0]),
            SOURCES.gather_ids("source", np.full(len(indices), source)),
        ]
        if entity == "user":
            return pl.DataFrame(columns)
        return model_state.build_result_table(columns, indices)

    def _compute_similarities(self, entity: Entity, index: int) -> tuple[Array, int]:
        """Return the similarity of `index` to each user or item, and an index into `SOURCES`."""
        measures: list[Callable[[int], Array | None]] = [partial(self._compute_cosines, entity)]
        if entity == "item":
            measures.insert(0 if self._is_sparse else 1, self._compute_lift)
        for measure in measures:
            if (similarities := measure(index)) is not None:
                return similarities, MODEL
        pairs = _orient_pairs(self.model_state.get_active_interactions(), entity)
        return _compute_set_cosines(pairs, index), HISTORY

    def _compute_lift(self, item_index: int) -> Array | None:
        model_state = self.model_state
        if model_state.ranking is None:
            return None
        rating = np.nan if model_state.scale is None else MAX_RATING
        timestamp = model_state.latest_timestamp
        history = Histories(
            _build_single_entry_row(item_index, rating, len(model_state.items)),
            timestamps=None if timestamp is None else np.array([timestamp]),
        )
        # Query 0 has only the item, with the highest rating. Query 1 has an empty history.
        queries = QueryBatch.from_histories(history.select_rows(np.array([0, -1])), timestamp)
        scores = model_state.ranking.ranker.score_items(queries)
        lift = scores[0] - scores[1]
        return lift if lift.any() else None

    def _compute_cosines(self, entity: Entity, index: int) -> Array | None:
        if (head := self.model_state.rating) is None:
            return None
        if entity not in self._embeddings:
            pairs = _orient_pairs(self.model_state.get_interactions().select_rated(), entity)
            self._embeddings[entity] = _compute_similarity_embeddings(head.predictor, pairs, entity)
        embeddings = self._embeddings[entity]
        if embeddings is None or not embeddings[index].any():
            return None
        return embeddings @ embeddings[index]

    @cached_property
    def _is_sparse(self) -> bool:
        rating_counts = self.model_state.get_interactions().select_rated().item_counts
        return bool(np.median(rating_counts) < _MIN_MEDIAN_RATING_COUNT)


def _compute_similarity_embeddings(
    predictor: Predictor, pairs: Interactions, entity: Entity
) -> Array | None:
    """Embed each row of `pairs` by its predicted ratings for the columns with the most ratings.

    Return None if the biases explain all variance.
    """
    probe_columns = np.argsort(-pairs.item_counts, kind="stable")[:_PROBE_COUNT]
    if entity == "user":
        users, item_count = np.arange(pairs.n_users), len(probe_columns)
        predictor = select_rows(predictor, "item", probe_columns)
    else:
        users, item_count = probe_columns, pairs.n_users
    blocks = np.array_split(users, min(len(users) * item_count // _PAIR_BLOCK_SIZE + 1, len(users)))
    profiles = np.concatenate([predictor.score_items(block, item_count) for block in blocks])
    profiles = profiles if entity == "user" else profiles.T
    counts = pairs.user_counts
    profiles -= profiles.mean(axis=1, keepdims=True)
    profiles -= (counts / max(counts.sum(), 1)).astype(np.float32) @ profiles
    variances, axes = np.linalg.eigh((profiles.T @ profiles).astype(np.float64) / profiles.size)
    components = np.flatnonzero(variances > _MIN_COMPONENT_STD**2)[-_MAX_COMPONENT_COUNT:]
    if not len(components):
        return None
    # Partial whitening, so that the leading component does not dominate the others.
    vectors = profiles @ (axes[:, components] / variances[components] ** 0.25).astype(np.float32)
    norms = np.maximum(np.linalg.norm(vectors, axis=1), 1e-12)
    return vectors * (np.sqrt(counts / (counts + _DAMPING)) / norms).astype(np.float32)[:, None]


def _compute_set_cosines(pairs: Interactions, user_index: int) -> Array:
    """Return the cosine between the item set of `user_index` and that of each user."""
    item_mask = np.zeros(pairs.n_items, dtype=bool)
    item_mask[pairs.items[pairs.users == user_index]] = True
    intersection_sizes = np.bincount(pairs.users[item_mask[pairs.items]], minlength=pairs.n_users)
    return intersection_sizes / np.sqrt(np.maximum(pairs.user_counts * item_mask.sum(), 1))


def _orient_pairs(pairs: Interactions, entity: Entity) -> Interactions:
    return pairs if entity == "user" else pairs.transpose()


def _build_single_entry_row(column_index: int, value: float, column_count: int) -> CSRMatrix:
    indices, values = np.array([column_index], np.int32), np.array([value], np.float32)
    return CSRMatrix(np.array([0, 1]), indices, values, column_count)
