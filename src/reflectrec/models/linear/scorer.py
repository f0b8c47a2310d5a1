"""Ranking heads that are linear in the history."""

from dataclasses import dataclass

from reflectrec.arrays import Array
from reflectrec.models.query_batch import QueryBatch
from reflectrec.models.scorer import MatrixRanker
from reflectrec.models.signals import InteractionWeighting
from reflectrec.ops import sparse
from reflectrec.ops.csr import CSRMatrix
from reflectrec.ops.ridge import solve_ridge
from reflectrec.serialization.base import declare_array


@dataclass(frozen=True)
class DenseItemRanker(MatrixRanker, kind="item-weights"):
    """scores = history·weights, with a dense items × items matrix."""

    weighting: InteractionWeighting
    weights: Array = declare_array(half=True)

    def score_items(self, queries: QueryBatch) -> Array:
        return sparse.multiply_dense(self.weighting.weigh_queries(queries), self.weights)


@dataclass(frozen=True)
class ProjectionRanker(MatrixRanker, kind="projection"):
    """scores = (history ∘ input_scales)·basis·diag(spectral_weights)·basisᵀ ∘ output_scales."""

    weighting: InteractionWeighting
    input_scales: Array
    basis: Array = declare_array(half=True)
    spectral_weights: Array = declare_array()
    output_scales: Array = declare_array()

    def score_items(self, queries: QueryBatch) -> Array:
        scores = self._encode_queries(queries) @ self.basis.T
        scores *= self.output_scales
        return scores

    def get_embeddings(self, queries: QueryBatch) -> tuple[Array, Array]:
        return self._encode_queries(queries), self.basis * self.output_scales[:, None]

    def _encode_queries(self, queries: QueryBatch) -> Array:
        inputs = self.weighting.weigh_queries(queries)
        inputs = inputs.with_values(inputs.values * self.input_scales[inputs.indices])
        return sparse.multiply_dense(inputs, self.basis) * self.spectral_weights


@dataclass(frozen=True)
class SparseItemRanker(MatrixRanker, kind="graph"):
    """scores = history·weights, with a sparse items × items matrix, plus any projection."""

    weighting: InteractionWeighting
    weights: CSRMatrix = declare_array(half=True)
    projection: ProjectionRanker | None = declare_array()

    def score_items(self, queries: QueryBatch) -> Array:
        scores = sparse.multiply_sparse(self.weighting.weigh_queries(queries), self.weights)
        if self.projection is not None:
            scores += self.projection.score_items(queries)
        return scores


@dataclass(frozen=True)
class LeastSquaresRanker(MatrixRanker, kind="least-squares"):
    """Solves for each history's vector, as training did for each user's."""

    weighting: InteractionWeighting
    features: Array = declare_array(half=True)

    def score_items(self, queries: QueryBatch) -> Array:
        return self.get_embeddings(queries)[0] @ self.features.T

    def get_embeddings(self, queries: QueryBatch) -> tuple[Array, Array]:
        return solve_ridge(self.weighting.weigh_queries(queries), self.features), self.features
