"""CRANet (Xia et al.): the forward pass and the loss, Eq. 1 to 6.

R is one sparse rating vector over N columns, o the mask of its unobserved entries, and g the
sigmoid. V is hidden × N, W and U are N × hidden, and T is hidden × hidden.

    Eq. 1  R̂    = φ(R)·Vᵀ·V·R, the tied reflection; section 4.3 unties Vᵀ as U
    Eq. 2  R̃    = R + o ∘ R̂
    Eq. 3  h(R̃) = W·g(V·R̃ + c) + b
    Eq. 4  H(R) = W·g(V·R + φ(R)·T·V·R + c) + b, the implicit reflection
    Eq. 5  L_T  = λ3‖T − VVᵀ‖²
    Eq. 6  L    = Σ ‖(1 − o) ∘ (H(R) − R)‖² + λ1‖V‖² + λ2‖W‖² + L_T

A batch has one vector per row. The weights are tensors in training and arrays in a query.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from reflectrec.arrays import Array
from reflectrec.data.rows import Entity
from reflectrec.models.autoencoder.encoding import Encoder, LengthNormalization
from reflectrec.models.autoencoder.inputs import TrainingBatch
from reflectrec.models.cranet.neighbors import Neighbors
from reflectrec.ops.backend import ArrayOrTensor, convert_like, matmul, sigmoid
from reflectrec.ops.csr import CSRMatrix
from reflectrec.training.penalty import Penalty

_DECAY_NUMERATORS: dict[str, Callable[[Array], Array]] = {
    "inverse": np.ones_like,
    "log": np.log1p,
    "sqrt": np.sqrt,
    "constant": np.copy,
}


def compute_decay(counts: Array, alpha: float, kind: str) -> Array:
    """Return φ (sections 3.2.2, 4.5) for `counts` observed entries: 0 for an empty vector."""
    return alpha * _DECAY_NUMERATORS[kind](counts) / np.where(counts > 0, counts, np.inf)


@dataclass(frozen=True)
class ReflectiveEncoder(Encoder, kind="cranet-encoder"):
    """The hidden code, g(V·R + φ·reflected + c), of Eq. 3 and 4."""

    projection: Any  # Vᵀ, as an embedding table
    bias: ArrayOrTensor  # c
    reflection_weight: Any  # T, the table U, `Neighbors`, or None
    reflection: str
    decay: str
    alpha: float
    residual: bool  # whether V·R is added to the code: our form of section 3.4's connection
    length_normalization: LengthNormalization  # not in the paper, where it is 1

    def __call__(self, inputs: CSRMatrix, keep_probability: float = 1.0) -> ArrayOrTensor:
        scale = self.length_normalization(inputs.row_lengths, keep_probability)
        scale = convert_like(scale, self.bias)
        projected = self.projection.embed_bags(inputs) * scale  # V·R
        total = projected + self.bias
        if self.reflection != "none":  # "none" is CRANet-R
            phi = compute_decay(inputs.row_lengths / keep_probability, self.alpha, self.decay)
            reflected = self.compute_reflection(inputs, projected, scale)
            total = total + convert_like(phi[:, None], self.bias) * reflected
        return sigmoid(total) + projected if self.residual else sigmoid(total)

    def compute_reflection(
        self, inputs: CSRMatrix, projected: ArrayOrTensor, scale: ArrayOrTensor
    ) -> ArrayOrTensor:
        """Return the imputed entries' projection, before φ. `projected` is V·R."""
        if self.reflection in ("implicit", "free"):  # Eq. 4: T·V·R
            return matmul(projected, self.reflection_weight.T)
        v = self.projection
        if self.reflection == "neighbors":  # CRANet-N: V·(o ∘ K·R), for column similarities K
            return v.embed_bags(self.reflection_weight.impute_entries(inputs)) * scale
        # Eq. 1 and 2: V·(o ∘ U·V·R)
        u = v if self.reflection == "tied" else self.reflection_weight
        if 2 * len(inputs) < projected.shape[1]:  # few rows: cheaper than the product V·U
            unobserved = np.ones((len(inputs), inputs.column_count), dtype=np.float32)
            unobserved[inputs.row_indices, inputs.indices] = 0
            imputed = matmul(projected, u.weight.T) * convert_like(unobserved, projected)
            return matmul(imputed, v.weight)
        # The same without dense rows: reflect onto all entries, and subtract the observed ones.
        unmasked = matmul(projected, u.compute_gram(v))
        return unmasked - v.embed_bags(inputs, u.compute_sampled_products(projected, inputs))

    def recompute_statistics(
        self, ratings: CSRMatrix, inputs: CSRMatrix, orientation: Entity | None
    ) -> Self:
        if self.reflection != "neighbors":
            return self
        return replace(self, reflection_weight=Neighbors.from_vectors(ratings, orientation))


def compute_reconstruction_loss(
    encoder: ReflectiveEncoder,
    decode: Callable[[ArrayOrTensor, CSRMatrix], ArrayOrTensor],
    batch: TrainingBatch,
) -> tuple[ArrayOrTensor, ArrayOrTensor]:
    """Return the codes and Eq. 6's first term. `decode` is W·code + b at the observed entries."""
    codes = encoder(batch.inputs, batch.keep_probability)
    return codes, batch.sum_squared_errors(decode(codes, batch.ratings), batch.residuals)


def compute_reflection_penalty(
    encoder: ReflectiveEncoder, coefficient: float, is_scaled: bool
) -> ArrayOrTensor:
    """Return λ3‖T − VVᵀ‖² (Eq. 5). With `is_scaled`, the target is the authors' program's α·VVᵀ."""
    target = encoder.projection.compute_gram(encoder.projection)
    difference = encoder.reflection_weight - (encoder.alpha * target if is_scaled else target)
    return coefficient * difference.square().sum()


def list_weight_penalties(
    encoder: ReflectiveEncoder,
    decoder_weight: ArrayOrTensor,
    encoder_l2: float,
    decoder_l2: float,
    untied_l2: float,
) -> dict[ArrayOrTensor, Penalty]:
    """Return λ1‖V‖² + λ2‖W‖² (Eq. 6), and λ4‖U‖² if untied, for the optimizer to differentiate."""
    penalties = {
        encoder.projection.weight: Penalty(encoder_l2),
        decoder_weight: Penalty(decoder_l2),
    }
    if encoder.reflection == "untied":
        penalties[encoder.reflection_weight.weight] = Penalty(untied_l2)
    return penalties
