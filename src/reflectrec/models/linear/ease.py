"""EASE (Steck 2019): each item is a ridge regression on all other items."""

from collections.abc import Callable

import numpy as np

from reflectrec.arrays import Array
from reflectrec.data.interactions import Interactions
from reflectrec.data.statistics import DatasetStatistics
from reflectrec.errors import TrainingError
from reflectrec.execution import memory
from reflectrec.execution.context import RunContext
from reflectrec.execution.threads import use_scipy_blas, use_threads
from reflectrec.models.fit_result import FitResult
from reflectrec.models.linear.model import ItemRegressionModel
from reflectrec.models.linear.scorer import DenseItemRanker, ProjectionRanker
from reflectrec.models.scorer import Ranker
from reflectrec.models.signals import InteractionWeighting
from reflectrec.models.training_data import TrainingData
from reflectrec.ops import sparse
from reflectrec.ops.csr import CSRMatrix

_MAX_ITEMS = 40_000  # LAPACK indexes a matrix's entries with 32 bits
_MAX_DUAL_USERS = 8_000  # the dual solution needs an eigendecomposition of users × users
_MATRIX_COPY_COUNT = 4
_SYMMETRIZE_BLOCK_SIZE = 256  # rows, which keeps a transposed block in the CPU cache


class EASE(ItemRegressionModel):
    """B = I − P·diag(P)⁻¹ with P = (XᵀX + λI)⁻¹, and scores = history·B."""

    name = "ease"
    l2_factor = 30

    def fit_ranking(self, training_data: TrainingData, context: RunContext) -> FitResult[Ranker]:
        statistics, hint = training_data.full.statistics, "Use slim, or auto."
        memory.require_bytes(
            estimate_memory_bytes(statistics), f"ease on {statistics.n_items:,} items", hint
        )
        if get_gram_size(statistics) > _MAX_ITEMS:
            raise TrainingError(
                f"ease takes at most {_MAX_ITEMS:,} items, got {statistics.n_items:,}. {hint}"
            )
        return self.fit_with_l2_search(training_data, context)

    def create_solver(
        self, pairs: Interactions, weighting: InteractionWeighting
    ) -> Callable[[float], Ranker]:
        by_user = self.build_weighted_matrix(pairs, weighting)
        by_item = sparse.transpose(by_user)
        if get_gram_size(pairs.statistics) < pairs.n_items:
            return _create_dual_solver(by_user, by_item, weighting)
        gram = sparse.multiply_sparse(by_item, by_user)
        return lambda l2: DenseItemRanker(weighting, _solve_weights(gram, l2))


def get_gram_size(statistics: DatasetStatistics) -> int:
    """Return the order of the matrix that is factorized: the items, or the users if far fewer."""
    is_dual = statistics.n_users <= min(statistics.n_items / 2, _MAX_DUAL_USERS)
    return statistics.n_users if is_dual else statistics.n_items


def estimate_memory_bytes(statistics: DatasetStatistics) -> float:
    return (
        4 * _MATRIX_COPY_COUNT * get_gram_size(statistics) * statistics.n_items
        + 40 * statistics.pair_count
    )


@use_scipy_blas()
def _solve_weights(gram: Array, l2: float) -> Array:
    from scipy.linalg import lapack

    system = gram.copy()
    system[np.diag_indices(len(gram))] += l2
    # A symmetric matrix is its own transpose, which LAPACK can overwrite without a copy.
    cholesky_factor, status = lapack.spotrf(system.T, overwrite_a=True)
    if status:
        raise TrainingError(f"ease's Gram matrix is singular with l2={l2:g}. Increase `l2`.")
    inverse = lapack.spotri(cholesky_factor, overwrite_c=True)[0].T
    for start in range(0, len(gram), _SYMMETRIZE_BLOCK_SIZE):
        stop = start + _SYMMETRIZE_BLOCK_SIZE
        inverse[start:stop, stop:] = inverse[stop:, start:stop].T
        inverse[start:stop, start:stop] += np.tril(inverse[start:stop, start:stop], -1).T
    inverse /= -inverse.diagonal()
    np.fill_diagonal(inverse, 0)
    return inverse


@use_threads(None)
def _create_dual_solver(
    by_user: CSRMatrix, by_item: CSRMatrix, weighting: InteractionWeighting
) -> Callable[[float], Ranker]:
    """Give the same scores for unseen items from X = U·S·Vᵀ: λP = I − V·S²/(S² + λ)·Vᵀ."""
    eigenvalues, eigenvectors = np.linalg.eigh(sparse.multiply_sparse(by_user, by_item))
    keep_mask = eigenvalues > 1e-6 * eigenvalues[-1]
    eigenvalues = eigenvalues[keep_mask]
    basis = sparse.multiply_dense(
        by_item, np.ascontiguousarray(eigenvectors[:, keep_mask] / np.sqrt(eigenvalues))
    )

    def solve_for_l2(l2: float) -> Ranker:
        weights = eigenvalues / (eigenvalues + np.float32(l2))
        scales = 1 / np.maximum(1 - np.einsum("ik,ik,k->i", basis, basis, weights), 1e-6)
        return ProjectionRanker(weighting, np.ones_like(scales), basis, weights, scales)

    return solve_for_l2
