"""The PyTorch module of an autoencoder, whose decoder is evaluated only at observed entries."""

from abc import ABC, abstractmethod
from dataclasses import fields, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from reflectrec.arrays import Array
from reflectrec.data.interactions import Interactions
from reflectrec.data.rows import Entity
from reflectrec.models.autoencoder.config import AutoencoderConfig
from reflectrec.models.autoencoder.encoding import EmbeddingMatrix, Encoder, EncoderFoldIn
from reflectrec.models.autoencoder.inputs import AutoencoderInputs, Corruption, TrainingBatch
from reflectrec.models.factors import FactorPredictor, GaussianPrior
from reflectrec.models.scorer import Predictor
from reflectrec.ops import sparse
from reflectrec.ops.csr import CSRMatrix
from reflectrec.ops.embedding import EmbeddingTable, convert_to_array, gather_rows
from reflectrec.serialization.base import Serializable
from reflectrec.training.kernel_trainer import PenalizedNetwork

# With the `bias` baseline, the output bias is only a correction, so it is penalized too.
OUTPUT_BIAS_PENALTY_FACTOR = 0.4


class AutoencoderNetwork(PenalizedNetwork, ABC):
    """output = baseline + W·code + b. A subclass defines the corruption, the code and the loss."""

    def __init__(
        self,
        config: AutoencoderConfig,
        orientation: Entity,
        output_count: int,
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        assert config.hidden
        self.config, self.orientation = config, orientation
        self.decoder = EmbeddingTable(sample_xavier_weights(rng, output_count, config.hidden))
        self.output_bias = nn.Parameter(torch.zeros(output_count, dtype=torch.float32))

    @abstractmethod
    def corrupt_inputs(
        self, ratings: CSRMatrix, inputs: CSRMatrix, rng: np.random.Generator
    ) -> Corruption:
        """Corrupt `inputs`, which are `ratings` or their residuals."""

    @abstractmethod
    def compute_loss(self, batch: TrainingBatch, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Return the batch's hidden codes and its summed reconstruction loss."""

    @abstractmethod
    def export_encoder(self, data: AutoencoderInputs, copy: bool) -> Encoder:
        """Return the encoder with arrays. Without `copy`, they may share the tensors' memory."""

    def decode(self, codes: Tensor, entries: CSRMatrix) -> Tensor:
        """Return W·code + b at `entries`."""
        products = self.decoder.compute_sampled_products(codes, entries)
        return products + gather_rows(self.output_bias, entries.indices)

    def reconstruct_rows(
        self, data: AutoencoderInputs, row_indices: Array, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Return `compute_loss` for a corrupted batch of the rows at `row_indices`."""
        ratings, residuals = sparse.select_rows(data.ratings, row_indices, data.residuals)
        corruption = self.corrupt_inputs(ratings, residuals if data.is_centered else ratings, rng)
        return self.compute_loss(TrainingBatch.from_corruption(ratings, residuals, corruption), rng)

    def decompose_predictions(
        self, data: AutoencoderInputs, pairs: Interactions
    ) -> tuple[Array, Array]:
        """Return the baseline of each of `pairs`, and the network's correction to it."""
        rows, columns = (
            (pairs.items, pairs.users) if self.orientation == "item" else (pairs.users, pairs.items)
        )
        codes = self.export_encoder(data, copy=False)(data.encoder_inputs)
        products = sparse.compute_pair_products(
            codes, convert_to_array(self.decoder.weight), rows, columns
        )
        baselines = data.row_offsets[rows] + data.baseline.column_bias.weight[columns]
        return baselines, products + convert_to_array(self.output_bias)[columns]

    def apply_output_activation(self, values: Array) -> Array:
        return values

    def export_factors(
        self, data: AutoencoderInputs, shrinkage: float, noise_variance: float
    ) -> FactorPredictor:
        """Return the baseline plus `shrinkage` times the network's output, as a factor model."""
        fold_in = EncoderFoldIn(self.export_encoder(data, True), data.baseline, data.is_centered)
        biases = data.baseline.column_bias.weight + shrinkage * convert_to_array(self.output_bias)
        decoder = np.float32(shrinkage) * convert_to_array(self.decoder.weight)
        column_vectors = np.column_stack([decoder, np.ones_like(biases), biases]).astype(np.float32)
        column_counts = np.bincount(data.ratings.indices, minlength=len(column_vectors))
        prior = GaussianPrior.from_embeddings(column_vectors, noise_variance, column_counts)
        row_vectors = fold_in.encode_vectors(data.encoder_inputs, data.row_offsets)
        factors = FactorPredictor(row_vectors, column_vectors, fold_in, prior)
        return factors if self.orientation == "user" else factors.transpose()

    def create_predictor(self, factors: FactorPredictor) -> Predictor:
        return factors


def sample_xavier_weights(rng: np.random.Generator, row_count: int, column_count: int) -> Tensor:
    uniform = 2 * rng.random((row_count, column_count), dtype=np.float32) - 1
    return torch.from_numpy(uniform) * (6 / (row_count + column_count)) ** 0.5


def convert_to_arrays[Tree](tree: Tree, orientation: Entity | None, copy: bool = True) -> Tree:
    """Return `tree`, a forward pass, with its tensors converted to arrays."""

    def convert_node(value: Any) -> Any:
        if isinstance(value, EmbeddingTable):
            return EmbeddingMatrix.from_orientation(orientation, convert_node(value.weight))
        if isinstance(value, Tensor):
            return convert_to_array(value).copy() if copy else convert_to_array(value)
        if isinstance(value, tuple):
            return tuple(map(convert_node, value))
        if isinstance(value, Serializable):
            return replace(
                value, **{f.name: convert_node(getattr(value, f.name)) for f in fields(value)}
            )
        return value

    return convert_node(tree)
