"""An autoencoder's training input: all rating vectors, and one corrupted batch of them."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from reflectrec.arrays import Array
from reflectrec.data.interactions import Interactions
from reflectrec.data.rows import Entity
from reflectrec.models.autoencoder.encoding import Baseline
from reflectrec.ops import sparse
from reflectrec.ops.backend import ArrayOrTensor, convert_like
from reflectrec.ops.csr import CSRMatrix


class Corruption(NamedTuple):
    inputs: CSRMatrix  # what the encoder reads
    keep_probability: float  # the expected fraction of the entries that `inputs` keeps
    loss_weights: Array | None = None  # one per entry before the corruption; None means 1


@dataclass(frozen=True)
class TrainingBatch:
    """Corrupted input vectors, and the observed entries that are reconstructed from them."""

    inputs: CSRMatrix
    keep_probability: float
    ratings: CSRMatrix  # the targets
    residuals: Array  # each target minus the baseline
    loss_weights: Array | None  # one per target

    @classmethod
    def from_corruption(
        cls, ratings: CSRMatrix, residuals: CSRMatrix, corruption: Corruption
    ) -> Self:
        """Drop the targets whose loss weight is 0, so that they are not decoded."""
        inputs, keep_probability, weights = corruption
        if weights is not None and not weights.all():
            mask = weights > 0
            ratings, residuals = (sparse.select_entries(m, mask) for m in (ratings, residuals))
            weights = weights[mask]
        return cls(inputs, keep_probability, ratings, residuals.values, weights)

    def sum_squared_errors(self, outputs: ArrayOrTensor, targets: Array) -> ArrayOrTensor:
        """Return Σ weight·(output − target)² over the batch's targets."""
        errors, weights = outputs - convert_like(targets, outputs), self.loss_weights
        return errors @ (errors if weights is None else errors * convert_like(weights, errors))


@dataclass(frozen=True)
class AutoencoderInputs:
    """The rating matrix in one orientation, split into a baseline and residuals."""

    ratings: CSRMatrix
    residuals: Array  # one per entry
    row_offsets: Array  # the mean plus each row's bias
    baseline: Baseline
    is_centered: bool

    @classmethod
    def from_interactions(
        cls, pairs: Interactions, orientation: Entity, baseline_kind: str, is_centered: bool
    ) -> Self:
        ratings = pairs.to_csr(orientation)
        baseline = Baseline.from_interactions(pairs, orientation, baseline_kind)
        row_offsets, residuals = baseline.split_ratings(ratings)
        return cls(ratings, residuals, row_offsets, baseline, is_centered)

    @property
    def encoder_inputs(self) -> CSRMatrix:
        return self.ratings.with_values(self.residuals) if self.is_centered else self.ratings


def sample_bernoulli(rng: np.random.Generator, count: int, probability: float) -> Array:
    """Return `count` independent booleans, from 16 random bits each."""
    bits = rng.bit_generator.random_raw(count // 4 + 1).view(np.uint16)
    return bits[:count] < round(probability * 2**16)
