"""The input values that a ranking model computes from a history matrix."""

from dataclasses import dataclass

import numpy as np

from reflectrec.arrays import Array
from reflectrec.data.interactions import Interactions
from reflectrec.data.rows import Entity
from reflectrec.data.scale import MAX_RATING, MID_RATING
from reflectrec.models.query_batch import QueryBatch
from reflectrec.models.training_data import is_positive
from reflectrec.ops.csr import CSRMatrix
from reflectrec.serialization.base import Serializable


@dataclass(frozen=True)
class InteractionWeighting(Serializable, kind="strength"):
    """Gives each pair its strength, times `non_positive_weight` if its rating is not positive."""

    positive_threshold: float | None
    non_positive_weight: float

    def weigh_queries(self, queries: QueryBatch) -> CSRMatrix:
        return self._weigh_entries(queries.matrix, queries.strengths)

    def weigh_pairs(self, pairs: Interactions, entity: Entity = "user") -> CSRMatrix:
        """Return the matrix with one row per `entity`."""
        return self._weigh_entries(pairs.to_csr(entity), pairs.group_strengths(entity))

    def _weigh_entries(self, ratings: CSRMatrix, strengths: Array | None) -> CSRMatrix:
        mask = is_positive(ratings.values, self.positive_threshold)
        values = np.where(mask, 1, self.non_positive_weight)
        return ratings.with_values(values if strengths is None else values * strengths)


def center_ratings(ratings: Array) -> Array:
    """Map `ratings` to the range from −1 to 1, and NaN to 0."""
    centered = (ratings - MID_RATING) / (MAX_RATING - MID_RATING)
    return np.where(np.isnan(centered), 0, centered).astype(np.float32, copy=False)


def has_rating_variance(ratings: Array) -> bool:
    return bool(len(ratings)) and bool(np.ptp(center_ratings(ratings)) > 0)


def encode_pairs(ratings: CSRMatrix, strengths: Array | None, uses_ratings: bool) -> CSRMatrix:
    """Return a network's input: each entry's strength, which is 1 if `strengths` is None.

    With `uses_ratings`, the column at index + item count has the centered rating.
    """
    strengths = np.ones_like(ratings.values) if strengths is None else strengths
    if not uses_ratings:
        return ratings.with_values(strengths)
    item_count = ratings.column_count
    indices = np.column_stack([ratings.indices, ratings.indices + np.int32(item_count)])
    values = np.column_stack([strengths, center_ratings(ratings.values)])
    return CSRMatrix(2 * ratings.indptr, indices.ravel(), values.ravel(), 2 * item_count)
