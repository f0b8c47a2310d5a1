"""The linear models' default settings, computed from the data's statistics."""

from reflectrec.data.statistics import DatasetStatistics
from reflectrec.models.linear.config import ALSConfig


def estimate_l2(statistics: DatasetStatistics, factor: float) -> float:
    """Return the λ from which an item regression's search starts."""
    return factor * (statistics.pair_count / statistics.n_items) ** 0.5


def resolve_als_defaults(config: ALSConfig, statistics: DatasetStatistics) -> ALSConfig:
    if statistics.is_long_tailed:
        is_small = statistics.n_users + statistics.n_items < 150_000 and statistics.pair_count < 5e6
        return config.apply_defaults(rank=127 if is_small else 63, confidence=30.0, l2=60.0)
    return config.apply_defaults(
        rank=31, confidence=1.5, l2=min(20.0, statistics.pair_count**0.5 / 15)
    )
