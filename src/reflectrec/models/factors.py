"""Rating heads of the form user vector · item vector, and the fold-in of new vectors."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from reflectrec.arrays import Array
from reflectrec.data.interactions import Interactions
from reflectrec.models.scorer import Predictor
from reflectrec.ops.csr import CSRMatrix
from reflectrec.ops.ridge import solve_ridge
from reflectrec.ops.sparse import compute_pair_products
from reflectrec.serialization.base import Serializable, declare_array

_MAX_PRIOR_RANK = 63


class FoldInRule(Serializable, ABC):
    """Computes the vector of a user, or of an item, from its ratings."""

    @abstractmethod
    def fold_in(self, ratings: CSRMatrix, column_vectors: Array) -> Array:
        """Return one vector per row of `ratings`. `column_vectors` has one per column."""


@dataclass(frozen=True)
class GaussianPrior(FoldInRule, kind="ridge"):
    """The posterior mean of a row's vector under a Gaussian prior, with fixed column vectors.

    The prior is `mean + σ·root @ z`, for the noise's standard deviation σ and a standard normal z.
    A coordinate without variance, such as the 1 that multiplies a column's bias, stays constant.
    """

    mean: Array
    root: Array

    @classmethod
    def from_embeddings(
        cls, vectors: Array, noise_variance: float, weights: Array | None = None
    ) -> GaussianPrior:
        """Return the prior with the mean and covariance of `vectors`, weighted by `weights`."""
        weights = np.ones(len(vectors)) if weights is None else weights
        normalized_weights = (weights / weights.sum()).astype(np.float32)
        mean = normalized_weights @ vectors
        centered = (vectors - mean) * np.sqrt(normalized_weights)[:, None]
        variances, axes = np.linalg.eigh((centered.T @ centered).astype(np.float64))
        selected_indices = np.flatnonzero(variances > 1e-9 * variances[-1])[-_MAX_PRIOR_RANK:]
        scales = np.sqrt(variances[selected_indices] / max(noise_variance, 1e-6))
        return cls(mean, np.ascontiguousarray(axes[:, selected_indices] * scales, dtype=np.float32))

    def refit_moments(self, vectors: Array, weights: Array) -> GaussianPrior:
        """Return the prior of `vectors`, scaled to this one's variance on its principal axis."""
        unscaled = GaussianPrior.from_embeddings(vectors, 1.0, weights)
        if not (self.root.size and unscaled.root.size):
            return unscaled
        # The noise variance is not stored, so this ratio estimates 1 / σ.
        ratio = np.linalg.norm(self.root[:, -1]) / np.linalg.norm(unscaled.root[:, -1])
        return GaussianPrior(unscaled.mean, unscaled.root * ratio)

    def fold_in(self, ratings: CSRMatrix, column_vectors: Array) -> Array:
        if (entry_count := len(ratings.indices)) < len(column_vectors):
            # Project only the vectors of the rated columns.
            column_vectors = column_vectors[ratings.indices]
            indices = np.arange(entry_count, dtype=np.int32)
            ratings = CSRMatrix(ratings.indptr, indices, ratings.values, entry_count)
        solution = solve_ridge(ratings, column_vectors @ self.root, column_vectors @ self.mean)
        return self.mean + solution @ self.root.T


@dataclass(frozen=True)
class FactorPredictor(Predictor, kind="factors"):
    """r(u, i) = user_vectors[u] · item_vectors[i]. A bias is a coordinate multiplied by a 1."""

    user_vectors: Array = declare_array("user")
    item_vectors: Array = declare_array("item")
    user_fold_in: FoldInRule = declare_array()
    item_fold_in: FoldInRule = declare_array()

    def score_pairs(self, users: Array, items: Array, timestamps: Array | None = None) -> Array:
        return compute_pair_products(self.user_vectors, self.item_vectors, users, items)

    def score_items(self, users: Array, n_items: int) -> Array:
        return self.user_vectors[users] @ self.item_vectors.T

    def get_embeddings(self) -> tuple[Array, Array]:
        return self.user_vectors, self.item_vectors

    def fold_in_users(self, interactions: Interactions) -> Self:
        vectors = self.user_fold_in.fold_in(interactions.by_user, self.item_vectors)
        return replace(self, user_vectors=vectors)

    def fold_in_items(self, interactions: Interactions) -> Self:
        return self.transpose().fold_in_users(interactions.transpose()).transpose()

    def transpose(self) -> Self:
        """Return this head with users and items swapped."""
        return type(self)(
            self.item_vectors, self.user_vectors, self.item_fold_in, self.user_fold_in
        )
