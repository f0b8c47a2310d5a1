"""The summary of a data set from which the models' default settings are computed."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from reflectrec.arrays import Array


@dataclass(frozen=True)
class DatasetStatistics:
    n_users: int
    n_items: int
    pair_count: int
    mean_item_coverage: float  # over the pairs, the fraction of users who have the pair's item

    @classmethod
    def from_item_counts(cls, item_counts: Array, n_users: int) -> Self:
        pair_count = int(item_counts.sum())
        coverage = np.square(item_counts, dtype=np.float64).sum() / max(pair_count, 1) / n_users
        return cls(n_users, len(item_counts), pair_count, float(coverage))

    @property
    def is_dense(self) -> bool:
        """Whether there are at least 1,000 items, and 40 pairs per user."""
        return self.n_items >= 1000 and self.pair_count >= 40 * self.n_users

    @property
    def is_long_tailed(self) -> bool:
        """Whether the item of an average pair has under 2.5% of the users."""
        return self.mean_item_coverage < 0.025
