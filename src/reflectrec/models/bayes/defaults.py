"""The default settings of `bayes-mf`, computed from the data's statistics."""

import numpy as np

from reflectrec.data.statistics import DatasetStatistics
from reflectrec.models.bayes.config import BayesMFConfig


def resolve_defaults(config: BayesMFConfig, statistics: DatasetStatistics) -> BayesMFConfig:
    is_sparse = statistics.pair_count / (statistics.n_users + statistics.n_items) < 4
    rank = config.rank or (6 if is_sparse else 30)
    return config.apply_defaults(
        rank=rank,
        sweeps=int(np.clip(100 * (2e6 / statistics.pair_count) ** 0.4, 25, 100)),
        taste_features=32 if is_sparse else 256,
        stored_rank=4 * (rank + 2) - 2,
    )


def resolve_ensemble_defaults[Config: BayesMFConfig](
    config: Config, statistics: DatasetStatistics
) -> Config:
    """Use more prior features if there are few users and items, with many ratings each."""
    if statistics.n_users + statistics.n_items <= min(statistics.pair_count / 60, 30_000):
        return config.apply_defaults(taste_features=1024)
    return config


def estimate_memory_bytes(config: BayesMFConfig, statistics: DatasetStatistics) -> float:
    config = resolve_defaults(config, statistics)
    row_size = 3 * (config.taste_features or 0) + 7 * (config.stored_rank or 0)
    return 4 * (statistics.n_users + statistics.n_items) * row_size + 70 * statistics.pair_count
