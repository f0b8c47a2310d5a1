"""The default settings of a denoising autoencoder, computed from the data's statistics."""

from reflectrec.models.autoencoder.config import InputKind
from reflectrec.models.autoencoder.defaults import (
    MatrixShape,
    estimate_weight_decays,
    resolve_shared_defaults,
)
from reflectrec.models.dccr.config import BranchConfig
from reflectrec.models.dccr.network import NOISE_RATE


def resolve_defaults[Config: BranchConfig](
    config: Config, shape: MatrixShape, inputs: InputKind
) -> Config:
    resolved = resolve_shared_defaults(config, shape, inputs)
    if config.dropout is None:
        # The masking noise supplies part of the dropout. Other noises get the same remainder.
        dropout = round(1 - (1 - (resolved.dropout or 0)) / (1 - NOISE_RATE), 2)
        resolved = resolved.model_copy(update={"dropout": dropout})
    encoder_l2, decoder_l2 = estimate_weight_decays(resolved, shape)
    return resolved.apply_defaults(
        weight_decay=2 * decoder_l2 * shape.row_count, encoder_share=encoder_l2 / decoder_l2
    )
