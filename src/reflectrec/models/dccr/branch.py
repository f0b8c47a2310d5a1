"""One denoising autoencoder, U-DAE or I-DAE, as a PyTorch module, and its trainer."""

from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from reflectrec.arrays import Array
from reflectrec.data.rows import Entity
from reflectrec.execution.context import RunContext
from reflectrec.models.autoencoder.defaults import build_schedule
from reflectrec.models.autoencoder.encoding import Encoder, LengthNormalization
from reflectrec.models.autoencoder.inputs import (
    AutoencoderInputs,
    Corruption,
    TrainingBatch,
    sample_bernoulli,
)
from reflectrec.models.autoencoder.parameters import (
    OUTPUT_BIAS_PENALTY_FACTOR,
    AutoencoderNetwork,
    convert_to_arrays,
    sample_xavier_weights,
)
from reflectrec.models.autoencoder.train import AutoencoderTrainer
from reflectrec.models.dccr.config import BranchConfig
from reflectrec.models.dccr.layers import Layer
from reflectrec.models.dccr.network import (
    NOISE_RATE,
    StackedEncoder,
    apply_activation,
    compute_loss_weights,
    compute_reconstruction_loss,
    compute_weight_penalty,
    sample_noise,
)
from reflectrec.models.dccr.scorer import ActivatedPredictor
from reflectrec.models.factors import FactorPredictor
from reflectrec.models.scorer import Predictor
from reflectrec.models.training_data import TrainingData
from reflectrec.ops import sparse
from reflectrec.ops.backend import convert_like
from reflectrec.ops.csr import CSRMatrix
from reflectrec.ops.embedding import EmbeddingTable
from reflectrec.training.kernel_trainer import KernelTrainer
from reflectrec.training.penalty import Penalty
from reflectrec.training.trainer import TrainingObjective

_HIDDEN_DROPOUT = 0.2
_SIGMOID_INITIALIZATION_FACTOR = 4  # Glorot's, for a sigmoid's slope of 1/4
_GREEDY_TIME_FRACTION = 0.15


def create_layer_parameters(
    rng: np.random.Generator, input_size: int, output_size: int, batch_norm: bool
) -> nn.Module:
    """Return the parameters of a `Layer`. With `input_size` 0, it has no weight matrix."""
    parameters = nn.ParameterDict({"bias": torch.zeros(output_size, dtype=torch.float32)})
    if input_size:
        weights = sample_xavier_weights(rng, input_size, output_size)
        parameters["weight"] = _SIGMOID_INITIALIZATION_FACTOR * weights
    if batch_norm:
        parameters["scale"] = torch.ones(output_size, dtype=torch.float32)
    return parameters


def build_layer(module: nn.Module) -> Layer:
    parameters = dict(module.named_parameters())
    return Layer(parameters.get("weight"), parameters["bias"], parameters.get("scale"))


class BranchNetwork(AutoencoderNetwork):
    """Hidden widths halve towards the middle, then double: d, d/2, d/4, d/2, d for 7 layers."""

    config: BranchConfig

    def __init__(
        self, config: BranchConfig, orientation: Entity, inputs: CSRMatrix, rng: np.random.Generator
    ) -> None:
        super().__init__(config, orientation, inputs.column_count, rng)
        hidden, self.vector_count = self.decoder.weight.shape[1], len(inputs)
        self.projection = EmbeddingTable(sample_xavier_weights(rng, inputs.column_count, hidden))
        self.active_depth = self.depth = (config.layers - 3) // 2  # pairs of inner layers
        widths = [max(hidden >> depth, 1) for depth in range(self.depth + 1)]
        sizes = pairwise([0, *widths, *widths[-2::-1]])
        self.layers = nn.ModuleList(
            create_layer_parameters(rng, *size, config.batch_norm) for size in sizes
        )

    @property
    def encoder(self) -> StackedEncoder:
        """The encoder with its outer `active_depth` pairs of inner layers."""
        layers, depth = list(map(build_layer, self.layers)), self.active_depth
        normalization = LengthNormalization(self.config.length_power or 0)
        return StackedEncoder(
            self.projection, normalization, (*layers[: depth + 1], *layers[len(layers) - depth :])
        )

    def corrupt_inputs(
        self, ratings: CSRMatrix, inputs: CSRMatrix, rng: np.random.Generator
    ) -> Corruption:
        config, keep_probability = self.config, 1 - (self.config.dropout or 0)
        visible_weight = (config.visible_weight or 0) if keep_probability < 1 else 1
        is_visible = sample_bernoulli(rng, len(inputs.indices), keep_probability)
        offsets, is_corrupted = sample_noise(config.noise, ratings.values, config.sigma, rng)
        if offsets is not None:
            inputs = inputs.with_values(inputs.values + offsets)
        if config.noise == "mask":
            is_visible &= ~is_corrupted
            keep_probability *= 1 - NOISE_RATE
        weights = compute_loss_weights(
            is_corrupted, is_visible, config.corrupted_weight, config.clean_weight, visible_weight
        )
        return Corruption(sparse.select_entries(inputs, is_visible), keep_probability, weights)

    def compute_loss(self, batch: TrainingBatch, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        codes = self.encoder(batch.inputs, batch.keep_probability)
        if self.config.regularization == "dropout":
            keep_mask = sample_bernoulli(rng, codes.numel(), 1 - _HIDDEN_DROPOUT)
            codes = codes * convert_like(
                keep_mask.reshape(codes.shape) / (1 - _HIDDEN_DROPOUT), codes
            )
        return codes, compute_reconstruction_loss(codes, self.decode, self.config.activation, batch)

    def compute_layer_loss(
        self, depth: int, data: AutoencoderInputs, row_indices: Array, _: object
    ) -> Tensor:
        """Return the loss of the inner layer pair at `depth`, as an autoencoder of its input."""
        (inputs,) = sparse.select_rows(data.encoder_inputs, row_indices)
        encoder = self.encoder
        with torch.no_grad():
            targets = replace(encoder, layers=encoder.layers[:depth])(inputs)
        errors = encoder.layers[-depth](encoder.layers[depth](targets)) - targets
        return errors.square().sum() * len(data.residuals) / len(data.ratings)

    def get_penalties(self) -> dict[Tensor, Penalty]:
        config = self.config
        inner_weights: list[Any] = [build_layer(module).weight for module in self.layers[1:]]
        factors = dict.fromkeys(inner_weights, config.inner_share)
        factors |= {self.projection.weight: config.encoder_share or 0, self.decoder.weight: 1.0}
        if config.baseline == "biases":
            factors[self.output_bias] = OUTPUT_BIAS_PENALTY_FACTOR
        return {
            weight: compute_weight_penalty(
                config.regularization, factor * (config.weight_decay or 0), self.vector_count
            )
            for weight, factor in factors.items()
        }

    def export_encoder(self, data: AutoencoderInputs, copy: bool) -> Encoder:
        encoder = convert_to_arrays(self.encoder, self.orientation, copy)
        return encoder.recompute_statistics(data.ratings, data.encoder_inputs, self.orientation)

    def apply_output_activation(self, values: Array) -> Array:
        return apply_activation(self.config.activation, values)

    def create_predictor(self, factors: FactorPredictor) -> Predictor:
        if self.config.activation in ("r-relu", "relu"):
            return factors
        return ActivatedPredictor(factors, self.config.activation)


class BranchTrainer(AutoencoderTrainer):
    network: BranchNetwork

    def train_with_validation(self, time_fraction: float) -> None:
        if self.network.config.greedy and self.network.depth:
            self._pretrain_layers(time_fraction * _GREEDY_TIME_FRACTION)
        super().train_with_validation(time_fraction)

    def _pretrain_layers(self, time_fraction: float) -> None:
        """Train the outer autoencoder alone, then each inner one on the codes of the previous."""
        network, data = self.network, self.train_inputs
        schedule = build_schedule(network.config).split_phases()[0]
        network.active_depth = 0
        self.gradient_trainer.train("layer-0", self.build_objective(data), schedule, time_fraction)
        network.active_depth = network.depth
        for depth in range(1, network.depth + 1):
            objective = TrainingObjective(
                data.ratings.row_lengths, partial(network.compute_layer_loss, depth, data)
            )
            self.gradient_trainer.train(f"layer-{depth}", objective, schedule, time_fraction)


def create_trainer(
    config: BranchConfig, orientation: Entity, training_data: TrainingData, context: RunContext
) -> BranchTrainer:
    network = BranchNetwork(
        config, orientation, training_data.train.to_csr(orientation), context.create_rng(0)
    )
    return BranchTrainer(network, KernelTrainer(network, context, config.beta2), training_data)
