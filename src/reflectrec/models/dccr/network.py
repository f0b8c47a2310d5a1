"""DCCR (Wang et al.): the forward pass and the losses, Eq. 6 to 10 and 13 to 15.

U-DAE reconstructs each user's rating vector from a corrupted copy, and I-DAE each item's. A fusion
network then predicts a pair's rating from the two reconstructions.

    Eq. 6, 7       r̃         = N(r), for the noise N of Eq. 13, 14 or 15
    Section III-B  h(r̃)      = R-ReLU(W·code(r̃) + b)
    Eq. 8          r(u, i)   = R-ReLU(fusion([h(user u), h(item i)]))
    Eq. 9          L         = α·Σ corrupted (h − r)² + β·Σ clean (h − r)² + (λ/2)·Σ ‖weights‖²
    Eq. 10         R-ReLU(x) = x, clipped to the rating scale

The sums are over observed entries. The paper prints Eq. 9 without the squares, and for the fused
output. Here it is each branch's loss, and the fusion adds its own squared error. The weights are
tensors in training and arrays in a query.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from reflectrec.arrays import Array
from reflectrec.data.rows import Entity
from reflectrec.data.scale import MAX_RATING, MID_RATING, MIN_RATING
from reflectrec.models.autoencoder.encoding import Encoder, LengthNormalization
from reflectrec.models.autoencoder.inputs import TrainingBatch
from reflectrec.models.dccr.layers import Layer, freeze_statistics
from reflectrec.ops.backend import ArrayOrTensor, clip, convert_like, sigmoid
from reflectrec.ops.csr import CSRMatrix
from reflectrec.serialization.base import Serializable
from reflectrec.training.penalty import Penalty

NOISE_RATE = 0.1


def sample_noise(
    kind: str, ratings: Array, sigma: float, rng: np.random.Generator
) -> tuple[Array | None, Array]:
    """Return the offsets to add to `ratings`, if any, and which are corrupted (Eq. 13 to 15).

    For "mask", the corrupted ratings are to be removed from the input.
    """
    count = len(ratings)
    if kind == "none":
        return None, np.zeros(count, dtype=bool)
    if kind == "gaussian":  # Eq. 15
        offsets = rng.standard_normal(count, dtype=np.float32) * np.float32(sigma)
        return offsets, np.ones(count, dtype=bool)
    uniform_samples = rng.random(count, dtype=np.float32)
    if kind == "mask":  # Eq. 13
        return None, uniform_samples < NOISE_RATE
    # Eq. 14, salt and pepper: 5% become the lowest rating, and 5% of the rest the highest.
    is_corrupted = uniform_samples < 1 - (1 - NOISE_RATE / 2) ** 2
    extremes = np.where(uniform_samples < NOISE_RATE / 2, MIN_RATING, MAX_RATING).astype(np.float32)
    return is_corrupted * (extremes - ratings), is_corrupted


def apply_activation(kind: str, values: ArrayOrTensor) -> ArrayOrTensor:
    """Apply an output activation. Sigmoid and tanh are rescaled to the rating range."""
    if kind == "r-relu":  # Eq. 10
        return clip(values, MIN_RATING, MAX_RATING)
    if kind == "relu":
        return values * (values > 0)
    slope = {"sigmoid": 1, "tanh": 2}[kind]  # tanh(x) = 2·sigmoid(2x) − 1
    return MIN_RATING + (MAX_RATING - MIN_RATING) * sigmoid(slope * (values - MID_RATING))


@dataclass(frozen=True)
class StackedEncoder(Encoder, kind="dae-encoder"):
    """The sigmoid hidden layers of one autoencoder. The code is the last layer's output."""

    projection: Any  # the first layer's weights, as an embedding table of columns × hidden
    length_normalization: LengthNormalization  # not in the paper, where it is 1
    layers: tuple[Layer, ...]

    def __call__(self, inputs: CSRMatrix, keep_probability: float = 1.0) -> ArrayOrTensor:
        values = self.projection.embed_bags(inputs)
        scale = self.length_normalization(inputs.row_lengths, keep_probability)
        values = values * convert_like(scale, values)
        for layer in self.layers:
            values = layer(values)
        return values

    def recompute_statistics(
        self, ratings: CSRMatrix, inputs: CSRMatrix, orientation: Entity | None
    ) -> Self:
        if self.layers[0].scale is None:  # no batch normalization
            return self
        projected = replace(self, layers=())(inputs)
        return replace(self, layers=freeze_statistics(self.layers, projected))


def compute_loss_weights(
    is_corrupted: Array, is_visible: Array, alpha: float, beta: float, visible_weight: float
) -> Array:
    """Return Eq. 9's α or β for each entry. One that dropout masked counts as corrupted."""
    weights = np.array([alpha, alpha, visible_weight * beta, visible_weight * alpha], np.float32)
    return weights[2 * is_visible.view(np.uint8) + is_corrupted]


def compute_reconstruction_loss(
    codes: ArrayOrTensor,
    decode: Callable[[ArrayOrTensor, CSRMatrix], ArrayOrTensor],
    activation: str,
    batch: TrainingBatch,
) -> ArrayOrTensor:
    """Return Eq. 9's first two terms. `decode` is W·code + b at the observed entries."""
    outputs, ratings = decode(codes, batch.ratings), batch.ratings.values
    baselines = convert_like(ratings - batch.residuals, outputs)
    return batch.sum_squared_errors(apply_activation(activation, baselines + outputs), ratings)


def compute_weight_penalty(kind: str, weight_decay: float, vector_count: int) -> Penalty:
    """Return Eq. 9's λ/2, for a loss that is the mean over `vector_count` vectors."""
    coefficient = weight_decay / (2 * vector_count)
    # 0.01 is a typical weight, so that L1 and L2 start with equal magnitude.
    penalties = {"l2": Penalty(l2=coefficient), "l1": Penalty(l1=coefficient * 0.01)}
    return penalties.get(kind, Penalty())


@dataclass(frozen=True)
class Fusion(Serializable, kind="fusion"):
    """Eq. 8: rating = activation(mix·pair + output·layers(terms + pair_weights·pair) + bias).

    `terms` is the first layer's product with both whole reconstructions, which a `Readout` computes
    once per user and per item. `pair` is the pair's own entry in each reconstruction and in their
    baseline, minus `center`.
    """

    mix: ArrayOrTensor  # 3
    bias: ArrayOrTensor  # 1
    pair_weights: ArrayOrTensor  # 3 × width
    layers: tuple[Layer, ...]
    output: ArrayOrTensor  # width
    center: float
    activation: str

    def __call__(self, terms: ArrayOrTensor, pair_features: ArrayOrTensor) -> ArrayOrTensor:
        pair_features = apply_activation(self.activation, pair_features) - self.center
        total = pair_features @ self.mix + self.bias + self.center
        if self.layers:
            hidden = terms + pair_features @ self.pair_weights
            for layer in self.layers:
                hidden = layer(hidden)
            total = total + (hidden - 0.5) @ self.output
        return apply_activation(self.activation, total)

    def compute_loss(
        self, terms: ArrayOrTensor, pair_features: ArrayOrTensor, ratings: Array
    ) -> ArrayOrTensor:
        """Return the summed squared error. Joint training adds it to both branches' Eq. 9."""
        predictions = self(terms, pair_features)
        return (predictions - convert_like(ratings, predictions)).square().sum()
