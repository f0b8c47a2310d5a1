"""CRANet's weights as a PyTorch module, which passes them to the equations in `network.py`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from reflectrec.data.rows import Entity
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
from reflectrec.models.cranet.config import CRANetConfig
from reflectrec.models.cranet.neighbors import Neighbors
from reflectrec.models.cranet.network import (
    ReflectiveEncoder,
    compute_reconstruction_loss,
    compute_reflection_penalty,
    list_weight_penalties,
)
from reflectrec.ops import sparse
from reflectrec.ops.csr import CSRMatrix
from reflectrec.ops.embedding import EmbeddingTable
from reflectrec.training.penalty import Penalty


class CRANetwork(AutoencoderNetwork):
    """`inputs` are all input vectors. `output_count` is set if it differs from their width."""

    config: CRANetConfig

    def __init__(
        self,
        config: CRANetConfig,
        orientation: Entity,
        inputs: CSRMatrix,
        rng: np.random.Generator,
        output_count: int | None = None,
    ) -> None:
        super().__init__(config, orientation, output_count or inputs.column_count, rng)
        hidden = self.decoder.weight.shape[1]
        self.projection = EmbeddingTable(sample_xavier_weights(rng, inputs.column_count, hidden))
        self.hidden_bias = nn.Parameter(torch.zeros(hidden, dtype=torch.float32))
        self.length_normalization = LengthNormalization(config.length_power or 0)
        self.reflection_weight: Any
        if config.reflection in ("implicit", "free"):
            self.reflection_weight = nn.Parameter(sample_xavier_weights(rng, hidden, hidden))
        elif config.reflection == "untied":
            self.reflection_weight = EmbeddingTable(
                sample_xavier_weights(rng, inputs.column_count, hidden)
            )
        elif config.reflection == "neighbors":
            self.reflection_weight = Neighbors.from_vectors(
                inputs, None if output_count else orientation
            )
        else:
            self.reflection_weight = None

    @property
    def encoder(self) -> ReflectiveEncoder:
        config = self.config
        assert config.alpha is not None
        return ReflectiveEncoder(
            self.projection,
            self.hidden_bias,
            self.reflection_weight,
            config.reflection,
            config.decay,
            config.alpha,
            bool(config.residual),
            self.length_normalization,
        )

    def corrupt_inputs(
        self, ratings: CSRMatrix, inputs: CSRMatrix, rng: np.random.Generator
    ) -> Corruption:
        keep_probability = 1 - (self.config.dropout or 0)
        visible_weight = self.config.visible_weight
        if keep_probability == 1:
            return Corruption(inputs, keep_probability)
        is_visible = sample_bernoulli(rng, len(inputs.indices), keep_probability)
        weights = None if visible_weight == 1 else np.where(is_visible, visible_weight or 0, 1)
        return Corruption(sparse.select_entries(inputs, is_visible), keep_probability, weights)

    def compute_loss(self, batch: TrainingBatch, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        return compute_reconstruction_loss(self.encoder, self.decode, batch)

    def export_encoder(self, data: AutoencoderInputs, copy: bool) -> Encoder:
        return convert_to_arrays(self.encoder, self.orientation, copy)

    def get_penalties(self) -> dict[Tensor, Penalty]:
        config = self.config
        decoder_l2 = config.decoder_l2 or 0
        penalties = list_weight_penalties(
            self.encoder,
            self.decoder.weight,
            config.encoder_l2 or 0,
            decoder_l2,
            config.untied_l2 or 0,
        )
        if config.baseline == "biases":
            penalties[self.output_bias] = Penalty(OUTPUT_BIAS_PENALTY_FACTOR * decoder_l2)
        return penalties

    def compute_lazy_penalty(self) -> Tensor | None:
        config = self.config
        if config.reflection != "implicit" or not config.reflection_penalty:
            return None
        return compute_reflection_penalty(
            self.encoder, config.reflection_penalty, config.penalty_target == "scaled"
        )
