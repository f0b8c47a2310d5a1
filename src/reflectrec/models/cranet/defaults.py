"""CRANet's default settings, computed from the data's statistics."""

import math

import numpy as np

from reflectrec.data.statistics import DatasetStatistics
from reflectrec.models.autoencoder.config import InputKind
from reflectrec.models.autoencoder.defaults import (
    MatrixShape,
    estimate_weight_decays,
    resolve_shared_defaults,
)
from reflectrec.models.cranet.config import CRANetConfig
from reflectrec.models.cranet.network import compute_decay

_PAPER_RATING_DEFAULTS = {
    "alpha": 20.0,
    "dropout": 0.0,
    "encoder_l2": 0.05,
    "decoder_l2": 0.05,
    "untied_l2": 0.05,
    "reflection_penalty": 0.001,
}
_PAPER_RANKING_DEFAULTS = {"alpha": 0.2, "dropout": 0.5}


def resolve_defaults[Config: CRANetConfig](
    config: Config, shape: MatrixShape, inputs: InputKind
) -> Config:
    """Return the settings of the rating head."""
    if config.recipe == "paper":
        config = config.apply_defaults(**_PAPER_RATING_DEFAULTS)
    config = resolve_shared_defaults(config, shape, inputs)
    encoder_l2, decoder_l2 = estimate_weight_decays(config, shape)
    return config.apply_defaults(
        alpha=_convert_alpha(14.0, config.decay, shape),
        residual=False,
        encoder_l2=encoder_l2,
        decoder_l2=decoder_l2,
        untied_l2=encoder_l2,
        reflection_penalty=encoder_l2 / 22,
        penalty_every=10,
    )


def resolve_ranking_defaults(config: CRANetConfig, statistics: DatasetStatistics) -> CRANetConfig:
    """Return the settings of the ranking head."""
    if config.recipe == "paper":
        config = config.apply_defaults(**_PAPER_RANKING_DEFAULTS)
    user_count, item_count = statistics.n_users, statistics.n_items
    if is_long_tailed := statistics.is_long_tailed:
        max_hidden_size = min(512, 2.5e7 / item_count)
    else:
        max_hidden_size = 128 if statistics.pair_count < 4e6 else 256
    epochs = (10 if is_long_tailed else 25) * min(2e6 / statistics.pair_count, 1) ** 0.5
    return config.apply_defaults(
        hidden=2 ** round(math.log2(max(min(max_hidden_size, item_count / 2), 16))),
        epochs=max(round(epochs), 3),
        batch_size=min(max(math.ceil(user_count / 24), 16), 2048),
        learning_rate=3e-3 if is_long_tailed else 2e-2,
        start="spectral" if is_long_tailed else "random",
        residual=is_long_tailed,
        dropout=0.7 if is_long_tailed else 0.5,
        visible_weight=0.0,
        length_power=0.8 if is_long_tailed else 0.5,
        alpha=_convert_alpha(0.2, config.decay, MatrixShape.from_statistics(statistics, "user")),
        encoder_l2=(0.1 if is_long_tailed else 0.02) / user_count,
        decoder_l2=(0.2 if is_long_tailed else 0.02) / user_count,
        untied_l2=0.02 / user_count,
        reflection_penalty=1e-6 / user_count,
        penalty_every=24,
        sampled_outputs=min(item_count, 4096 if is_long_tailed or item_count <= 4096 else 1024),
    )


def _convert_alpha(inverse_alpha: float, decay: str, shape: MatrixShape) -> float:
    """Return the α at which `decay` gives a vector of mean length n the φ `inverse_alpha` / n."""
    mean_length = np.array(max(shape.entry_count / shape.row_count, 1.0))
    return float(inverse_alpha / (mean_length * compute_decay(mean_length, 1, decay)))
