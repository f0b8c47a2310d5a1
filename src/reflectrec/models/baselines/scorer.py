"""The trained heads of `bias` and `popular`."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from reflectrec.arrays import Array
from reflectrec.data.interactions import Interactions
from reflectrec.models.query_batch import QueryBatch
from reflectrec.models.scorer import MatrixRanker, Predictor
from reflectrec.models.training_data import TrainingData, is_positive
from reflectrec.serialization.base import declare_array


@dataclass(frozen=True)
class BiasPredictor(Predictor, kind="biases"):
    user_bias: Array = declare_array("user")
    item_bias: Array = declare_array("item")
    mean: float = declare_array()
    user_damping: float = declare_array()
    item_damping: float = declare_array()

    def score_pairs(self, users: Array, items: Array, timestamps: Array | None = None) -> Array:
        return self.user_bias[users] + self.item_bias[items] + np.float32(self.mean)

    def score_items(self, users: Array, n_items: int) -> Array:
        return self.user_bias[users, None] + self.item_bias + np.float32(self.mean)

    def fold_in_users(self, interactions: Interactions) -> Self:
        bias = self._solve_row_biases(interactions, self.item_bias, self.user_damping)
        return replace(self, user_bias=bias)

    def fold_in_items(self, interactions: Interactions) -> Self:
        bias = self._solve_row_biases(interactions.transpose(), self.user_bias, self.item_damping)
        return replace(self, item_bias=bias)

    def get_embeddings(self) -> tuple[Array, Array]:
        users = np.column_stack([self.user_bias + self.mean, np.ones_like(self.user_bias)])
        return users, np.column_stack([np.ones_like(self.item_bias), self.item_bias])

    def _solve_row_biases(self, pairs: Interactions, column_biases: Array, damping: float) -> Array:
        residuals = pairs.ratings - self.mean - column_biases[pairs.items]
        sums = np.bincount(pairs.users, residuals, pairs.n_users)
        return (sums / (pairs.user_counts + damping)).astype(np.float32)


@dataclass(frozen=True)
class PopularityRanker(MatrixRanker, kind="popularity"):
    positive_counts: Array = declare_array("item")

    @classmethod
    def from_interactions(cls, pairs: Interactions, positive_threshold: float | None) -> Self:
        """Return each item's number of positive pairs, each counted by its strength."""
        mask = is_positive(pairs.ratings, positive_threshold)
        strengths = None if pairs.strengths is None else pairs.strengths[mask]
        return cls(np.bincount(pairs.items[mask], strengths, pairs.n_items).astype(np.float32))

    def score_items(self, queries: QueryBatch) -> Array:
        return np.tile(self.positive_counts, (len(queries), 1))

    def get_embeddings(self, queries: QueryBatch) -> tuple[Array, Array]:
        return np.ones((len(queries), 1), dtype=np.float32), self.positive_counts[:, None]

    @property
    def supports_new_items(self) -> bool:
        return True

    def apply_update(self, training_data: TrainingData) -> Self:
        return self.from_interactions(training_data.full, training_data.positive_threshold)
