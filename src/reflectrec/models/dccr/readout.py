"""The fusion's first layer, applied to one branch's whole reconstruction.

The layer's input is [user's reconstruction, item's reconstruction], so its product is the sum of
a term per user and a term per item.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from reflectrec.arrays import Array
from reflectrec.data.rows import Entity
from reflectrec.models.autoencoder.encoding import EmbeddingMatrix
from reflectrec.models.dccr.network import apply_activation
from reflectrec.ops.backend import ArrayOrTensor, matmul
from reflectrec.serialization.base import Serializable

RECONSTRUCTION_BLOCK_SIZE = 8_000_000  # entries of dense reconstructions


class Readout(Serializable, ABC):
    """(reconstruction − center)·weights, where reconstruction = vector·decoderᵀ."""

    @abstractmethod
    def __call__(self, vectors: ArrayOrTensor) -> ArrayOrTensor: ...

    def apply_in_blocks(self, vectors: Array) -> Array:
        return self(vectors)

    def with_orientation(self, orientation: Entity) -> Self:
        """Declare that any per-column tables belong to a branch with `orientation`."""
        return self

    def with_decoder(self, decoder: Array, center: float) -> Self:
        """Return this readout for a branch whose column vectors are now `decoder`."""
        return self


@dataclass(frozen=True)
class LinearReadout(Readout, kind="linear-readout"):
    """Without an activation, the decoder and the weights multiply out to one small matrix."""

    projection: ArrayOrTensor
    offset: ArrayOrTensor

    def __call__(self, vectors: ArrayOrTensor) -> ArrayOrTensor:
        return matmul(vectors, self.projection) - self.offset


@dataclass(frozen=True)
class ClippedReadout(Readout, kind="clipped-readout"):
    decoder: EmbeddingMatrix
    weights: EmbeddingMatrix
    offset: ArrayOrTensor
    activation: str

    def __call__(self, vectors: ArrayOrTensor) -> ArrayOrTensor:
        reconstructions = apply_activation(self.activation, matmul(vectors, self.decoder.weight.T))
        return matmul(reconstructions, self.weights.weight) - self.offset

    def apply_in_blocks(self, vectors: Array) -> Array:
        block_count = len(vectors) * len(self.decoder.weight) // RECONSTRUCTION_BLOCK_SIZE + 1
        return np.concatenate([self(block) for block in np.array_split(vectors, block_count)])

    def with_orientation(self, orientation: Entity) -> Self:
        return replace(
            self,
            decoder=EmbeddingMatrix.from_orientation(orientation, self.decoder.weight),
            weights=EmbeddingMatrix.from_orientation(orientation, self.weights.weight),
        )

    def with_decoder(self, decoder: Array, center: float) -> Self:
        offset = np.float32(center) * self.weights.weight.sum(0)
        return replace(self, decoder=replace(self.decoder, weight=decoder), offset=offset)


def create_readout(
    decoder: ArrayOrTensor, weights: ArrayOrTensor, center: float, activation: str | None
) -> Readout:
    offset = center * weights.sum(0)
    if activation is None:
        return LinearReadout(matmul(decoder.T, weights), offset)
    return ClippedReadout(EmbeddingMatrix(decoder), EmbeddingMatrix(weights), offset, activation)
