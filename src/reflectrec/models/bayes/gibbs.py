"""The Gibbs sampler: the users' and the items' parameters, each sampled given the other's.

rating  ~ Normal(mean + b_u + b_i + p_u·q_i,  1 / (τ_u·τ_i))
(p, b)  ~ Normal(features · β, Σ / w)     features: a constant, the log count, singular vectors
w       ~ Gamma, which makes that prior a Student's t, for users and items that are outliers
β, Σ    ~ matrix Normal, inverse Wishart
τ       ~ Gamma, whose shape and mean are estimated in each sweep
"""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import gammaln

from reflectrec.arrays import Array
from reflectrec.ops import dense, sparse
from reflectrec.ops.csr import CSRMatrix
from reflectrec.ops.ridge import sample_posterior

WARMUP_SWEEPS = 4
_SCALE_WEIGHT_INTERVAL = 4  # sweeps
_OVERRELAXATION = -0.5
_PRIOR_VARIANCE = 0.25
_NOISE_SHAPES = np.geomspace(10, 500, 15)
_DEGREES_OF_FREEDOM = 12
_INITIAL_STANDARD_DEVIATION = 0.25


@dataclass
class SamplerState:
    """The current sample of the users, or of the items. The field names are checkpoint keys."""

    vectors: Array  # the factors, then the bias
    means: Array  # of the distribution from which `vectors` was sampled
    precisions: Array  # τ
    scale_weights: Array  # w
    shrinkage: Array  # the prior precision of each feature's coefficients

    @classmethod
    def from_biases(cls, biases: Array, rank: int, rng: np.random.Generator) -> Self:
        """Return an initial state with `rank` random factors."""
        shape = len(biases), rank + 1
        vectors = _INITIAL_STANDARD_DEVIATION * rng.standard_normal(shape, dtype=np.float32)
        vectors[:, -1] = biases
        ones = np.ones(len(biases), dtype=np.float32)
        return cls(vectors, vectors.copy(), ones, ones.copy(), np.empty(0))

    def export_arrays(self) -> dict[str, Array]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


class FactorSampler:
    """Samples the users, or the items. Each has one row of `ratings` and of `spectral_features`."""

    def __init__(self, ratings: CSRMatrix, spectral_features: Array, state: SamplerState) -> None:
        self.ratings, self.state = ratings, state
        log_counts = np.log1p(ratings.row_lengths, dtype=np.float32)
        log_counts = (log_counts - log_counts.mean()) / (log_counts.std() + np.float32(1e-6))
        if spectral_features.size:
            root_mean_square = np.sqrt(np.square(spectral_features).mean() + 1e-12)
            spectral_features = spectral_features / root_mean_square
        self.features = np.column_stack([np.ones_like(log_counts), log_counts, spectral_features])
        self.gram = self._compute_weighted_gram()
        # Features share a prior in groups that double in size, since later vectors matter less.
        self.feature_groups = np.log2(np.arange(self.features.shape[1]) + 1).astype(int)
        if len(state.shrinkage) != len(self.feature_groups):
            state.shrinkage = np.arange(1.0, len(self.feature_groups) + 1) ** 1.5

    def sample_vectors(
        self, column_state: SamplerState, mean_rating: float, rng: np.random.Generator, sweep: int
    ) -> None:
        """Sample the prior's parameters, then `state.vectors`, given `column_state`."""
        state = self.state
        coefficients, root = self._sample_prior(rng)
        design = column_state.vectors.copy()
        design[:, -1] = 1
        # After whitening, every row is a ridge regression with an identity prior covariance.
        whitening = np.linalg.inv(root).T.astype(np.float32)
        root = root.astype(np.float32)
        means = dense.matmul(self.features, coefficients.astype(np.float32) @ whitening)
        if sweep % _SCALE_WEIGHT_INTERVAL == _SCALE_WEIGHT_INTERVAL - 1:
            self._sample_scale_weights(dense.matmul(state.vectors, whitening) - means, rng)
        deviations = rng.standard_normal(means.shape, dtype=np.float32)
        deviations /= np.sqrt(state.scale_weights)[:, None]
        offsets = column_state.vectors[:, -1] + mean_rating
        precisions = state.precisions / state.scale_weights, column_state.precisions
        sample_posterior(
            self.ratings, dense.matmul(design, root), offsets, means, deviations, precisions
        )
        state.means = dense.matmul(means, root.T)
        # Adler's overrelaxation: negative autocorrelation keeps the distribution and mixes faster.
        correlation = _OVERRELAXATION if sweep >= WARMUP_SWEEPS else 0.0
        state.vectors = correlation * state.vectors + (1 - correlation) * state.means
        state.vectors += dense.matmul(deviations, (1 - correlation**2) ** 0.5 * root.T)

    def _sample_scale_weights(self, deviations: Array, rng: np.random.Generator) -> None:
        rates = (_DEGREES_OF_FREEDOM + np.square(deviations).sum(axis=1)) / 2
        weights = rng.gamma((_DEGREES_OF_FREEDOM + deviations.shape[1]) / 2, 1 / rates)
        self.state.scale_weights = (weights / weights.mean()).astype(np.float32)
        self.gram = self._compute_weighted_gram()

    def _compute_weighted_gram(self) -> Array:
        return dense.compute_gram(self.features * np.sqrt(self.state.scale_weights)[:, None])

    def _sample_prior(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return β and a square root of Σ, and resample `state.shrinkage`."""
        row_scales = np.sqrt(self.state.scale_weights)[:, None]
        vectors = self.state.vectors * row_scales
        row_count, dimension = vectors.shape
        lower = np.linalg.cholesky(self.gram + np.diag(self.state.shrinkage))
        moments = dense.matmul(self.features.T, vectors * row_scales)
        projected = solve_triangular(lower, moments, lower=True, check_finite=False)
        scatter = dense.compute_gram(vectors) - projected.T @ projected
        ridge = _PRIOR_VARIANCE * dimension + 1e-5 * scatter.diagonal().max()
        scatter += ridge * np.eye(dimension)
        # Bartlett's decomposition of a Wishart sample.
        bartlett = np.tril(rng.standard_normal((dimension, dimension)), -1)
        degrees_of_freedom = row_count + 2 * dimension - np.arange(dimension)
        np.fill_diagonal(bartlett, np.sqrt(rng.chisquare(degrees_of_freedom)))
        root = np.linalg.solve(bartlett, np.linalg.cholesky(scatter).T).T
        projected += rng.standard_normal(projected.shape) @ root.T
        coefficients = solve_triangular(lower, projected, lower=True, trans="T", check_finite=False)
        squared_norms = np.square(np.linalg.solve(root, coefficients.T)).sum(axis=0)
        groups = self.feature_groups
        shapes = 1 + np.bincount(groups) * dimension / 2
        rates = 1e-3 + np.bincount(groups, squared_norms) / 2
        self.state.shrinkage = rng.gamma(shapes, 1 / rates)[groups]
        return coefficients, root


def sample_noise_precisions(
    row_sampler: FactorSampler,
    column_sampler: FactorSampler,
    mean_rating: float,
    rng: np.random.Generator,
    is_heteroscedastic: bool,
) -> None:
    """Sample a τ per user and per item if `is_heteroscedastic`, or else one for all ratings."""
    ratings, row_state, column_state = row_sampler.ratings, row_sampler.state, column_sampler.state
    design = row_state.vectors.copy()
    design[:, -1] = 1
    errors = sparse.compute_sampled_products(design, column_state.vectors, ratings)
    row_offsets = row_state.vectors[:, -1] + np.float32(mean_rating)
    errors += np.repeat(row_offsets, ratings.row_lengths) - ratings.values
    squared_errors = ratings.with_values(np.square(errors, out=errors))
    if not is_heteroscedastic:
        total = squared_errors.values.sum(dtype=np.float64)
        row_state.precisions[:] = rng.gamma(1 + len(errors) / 2, 1 / (1 + total / 2))
        return
    sums = sparse.multiply_vector(squared_errors, column_state.precisions)
    row_state.precisions = _sample_precisions(sums, ratings.row_lengths, rng)
    sums = sparse.multiply_vector(squared_errors, row_state.precisions, transposed=True)
    precisions = _sample_precisions(sums, column_sampler.ratings.row_lengths, rng)
    # Only the product τ_u·τ_i is identifiable, so the columns' mean is fixed at 1.
    row_state.precisions *= precisions.mean()
    column_state.precisions = precisions / precisions.mean()


def _sample_precisions(squared_errors: Array, counts: Array, rng: np.random.Generator) -> Array:
    """Sample τ per row, with the empirical Bayes prior Gamma(shape, shape·variance)."""
    variance = (squared_errors.sum() + 1) / (counts.sum() + 1)
    subsample = slice(None, None, len(counts) // 2000 + 1)
    half_counts, scaled_errors = counts[subsample] / 2, squared_errors[subsample] / (2 * variance)
    shapes = _NOISE_SHAPES[:, None]
    log_likelihoods = gammaln(shapes + half_counts) - gammaln(shapes) + shapes * np.log(shapes)
    log_likelihoods -= (shapes + half_counts) * np.log(shapes + scaled_errors)
    shape = _NOISE_SHAPES[log_likelihoods.sum(axis=1).argmax()]
    rates = shape * variance + squared_errors / 2
    return rng.gamma(shape + counts / 2, 1 / rates).astype(np.float32)
