"""A trained encoder as arrays, and the fold-in of new ratings through it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from reflectrec.arrays import Array
from reflectrec.data.interactions import Interactions
from reflectrec.data.rows import Entity
from reflectrec.models.baselines.train import solve_biases
from reflectrec.models.factors import FoldInRule
from reflectrec.ops import dense, sparse
from reflectrec.ops.csr import CSRMatrix
from reflectrec.serialization.base import Serializable, declare_array

OFFSET_COLUMN = -2  # in an encoded vector, the index of the mean plus the row's bias
_INFINITE_DAMPING = 1e30  # makes every row's bias 0


@dataclass(frozen=True)
class EmbeddingMatrix(Serializable, kind="columns"):
    """One row per input column. It is the array counterpart of `ops.embedding.EmbeddingTable`."""

    weight: Array = declare_array(half=True)

    @staticmethod
    def from_orientation(orientation: Entity | None, weight: Array) -> EmbeddingMatrix:
        """Item vectors have a column for each user, and user vectors one for each item."""
        classes = {"item": UserEmbeddingMatrix, "user": ItemEmbeddingMatrix, None: EmbeddingMatrix}
        return classes[orientation](weight)

    def embed_bags(self, rows: CSRMatrix, values: Array | None = None) -> Array:
        inputs = rows if values is None else rows.with_values(values)
        return sparse.multiply_dense(inputs, self.weight)

    def compute_sampled_products(self, codes: Array, entries: CSRMatrix) -> Array:
        return sparse.compute_sampled_products(codes, self.weight, entries)

    def compute_gram(self, other: EmbeddingMatrix) -> Array:
        return dense.matmul(self.weight.T, other.weight)


@dataclass(frozen=True)
class UserEmbeddingMatrix(EmbeddingMatrix, kind="user-columns"):
    weight: Array = declare_array("user", half=True)


@dataclass(frozen=True)
class ItemEmbeddingMatrix(EmbeddingMatrix, kind="item-columns"):
    weight: Array = declare_array("item", half=True)


class Encoder(Serializable, ABC):
    """A forward pass. Its weights are tensors in training, and arrays afterwards."""

    projection: Any  # the first layer's weights, as an embedding table of columns × hidden

    @abstractmethod
    def __call__(self, inputs: CSRMatrix, keep_probability: float = 1.0) -> Any:
        """Return each row's hidden code. `keep_probability` is that of the dropout on `inputs`."""

    @abstractmethod
    def recompute_statistics(
        self, ratings: CSRMatrix, inputs: CSRMatrix, orientation: Entity | None
    ) -> Self:
        """Return this encoder with all that is not gradient-trained computed from these vectors.

        `inputs` are `ratings` as the encoder reads them, which may be centered.
        """


@dataclass(frozen=True)
class LengthNormalization(Serializable, kind="gain"):
    """An input of n entries is divided by (1 + n/length) ** power, so that it cannot saturate."""

    power: float
    length: float = 250.0

    def __call__(self, row_lengths: Array, keep_probability: float) -> Array:
        """Return a column with one factor per row, which also compensates for dropout."""
        factors = (1 + row_lengths / (keep_probability * self.length)) ** -self.power
        return (factors / keep_probability)[:, None]


@dataclass(frozen=True)
class Baseline(Serializable, kind="baseline"):
    """The part of each rating that the network does not have to learn."""

    column_bias: EmbeddingMatrix
    mean: float
    damping: float

    @classmethod
    def from_interactions(cls, pairs: Interactions, orientation: Entity, kind: str) -> Self:
        """`kind` is the setting `baseline`: "biases", "mean" or "none"."""
        biases = solve_biases(pairs)
        bias, damping = biases.user_bias, biases.item_damping
        if orientation == "user":
            bias, damping = biases.item_bias, biases.user_damping
        if kind != "biases":
            bias, damping = np.zeros_like(bias), _INFINITE_DAMPING
        return cls(
            EmbeddingMatrix.from_orientation(orientation, bias),
            0.0 if kind == "none" else biases.mean,
            damping,
        )

    def split_ratings(self, ratings: CSRMatrix) -> tuple[Array, Array]:
        """Return each row's offset (the mean plus its bias), and each entry's residual."""
        residuals = ratings.values - self.column_bias.weight[ratings.indices]
        sums = ratings.with_values(residuals).row_sums - self.mean * ratings.row_lengths
        row_offsets = (self.mean + sums / (ratings.row_lengths + self.damping)).astype(np.float32)
        residuals -= np.repeat(row_offsets, ratings.row_lengths)
        return row_offsets, residuals


@dataclass(frozen=True)
class EncoderFoldIn(FoldInRule, kind="encoding"):
    """A row's vector is its hidden code, its offset, and a 1 that multiplies the column's bias."""

    encoder: Encoder
    baseline: Baseline
    centered: bool

    def fold_in(self, ratings: CSRMatrix, column_vectors: Array) -> Array:
        row_offsets, residuals = self.baseline.split_ratings(ratings)
        inputs = ratings.with_values(residuals) if self.centered else ratings
        return self.encode_vectors(inputs, row_offsets)

    def encode_vectors(self, inputs: CSRMatrix, row_offsets: Array) -> Array:
        return np.column_stack([self.encoder(inputs), row_offsets, np.ones_like(row_offsets)])
