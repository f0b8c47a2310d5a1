"""CRANet-N's imputation: each rating is distributed over its column's nearest neighbors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reflectrec.arrays import Array
from reflectrec.data.rows import Entity
from reflectrec.models.autoencoder.encoding import EmbeddingMatrix
from reflectrec.ops import sparse
from reflectrec.ops.csr import CSRMatrix
from reflectrec.ops.top_k import select_top_k
from reflectrec.serialization.base import Serializable

NEIGHBOR_COUNT = 10


@dataclass(frozen=True)
class Neighbors(Serializable, kind="neighbors"):
    """Columns have labels from 1, which stay valid when others are removed. Label 0 is padding."""

    labels: EmbeddingMatrix
    nearest: EmbeddingMatrix  # labels, columns × NEIGHBOR_COUNT
    weights: EmbeddingMatrix  # cosines, normalized so that each row sums to 1

    @classmethod
    def from_vectors(cls, vectors: CSRMatrix, orientation: Entity | None) -> Neighbors:
        column_count = vectors.column_count
        squared_norms = np.bincount(vectors.indices, np.square(vectors.values), column_count)
        norms = np.sqrt(squared_norms) + 1e-12
        normalized = vectors.with_values(vectors.values / norms[vectors.indices])
        columns = sparse.transpose(normalized)
        nearest, cosines = select_top_k(
            lambda block: sparse.multiply_sparse(columns.select_rows(block), normalized),
            NEIGHBOR_COUNT,
            CSRMatrix.identity(column_count),
        )
        cosines = cosines.clip(min=0)
        weights = cosines / (cosines.sum(axis=1, keepdims=True) + np.float32(1e-12))
        arrays = np.arange(1, column_count + 1, dtype=np.int32), nearest + 1, weights
        return cls(*(EmbeddingMatrix.from_orientation(orientation, array) for array in arrays))

    def impute_entries(self, rows: CSRMatrix) -> CSRMatrix:
        """Return o ∘ K·R: the imputed values of the unobserved entries of `rows`."""
        imputed = rows.to_scipy() @ self._similarities.to_scipy()
        observed_mask = rows.with_values(np.ones_like(rows.values)).to_scipy()
        return CSRMatrix.from_scipy(imputed - imputed * observed_mask)

    @cached_property
    def _similarities(self) -> CSRMatrix:
        labels, nearest = self.labels.weight, self.nearest.weight
        index_by_label: Array = np.full(max(labels.max(), nearest.max()) + 1, -1, dtype=np.int32)
        index_by_label[labels], index_by_label[0] = np.arange(len(labels)), -1
        indptr = np.arange(len(labels) + 1) * nearest.shape[1]
        indices = index_by_label[nearest].ravel()
        matrix = CSRMatrix(indptr, indices, self.weights.weight.ravel(), len(labels))
        return matrix.select_entries(indices >= 0)
