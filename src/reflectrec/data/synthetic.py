"""Synthetic ratings from latent factors, with the popularity skew of real data."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from reflectrec.arrays import Array
from reflectrec.data.scale import MAX_RATING, MIN_RATING
from reflectrec.errors import SettingsError

DATASET_SHAPES = {
    "ml-100k": (943, 1_682, 100_000),
    "ml-1m": (6_040, 3_706, 1_000_209),
    "ml-10m": (69_878, 10_677, 10_000_054),
    "netflix": (480_189, 17_770, 100_480_507),
}
_MEAN_RATING, _USER_BIAS_STD, _ITEM_BIAS_STD = 3.55, 0.4, 0.45
_ENTRY_BLOCK_SIZE = 2**22
_SELECTION_BIAS = 1.2  # increase in the log odds of rating an item, per star of affinity


@dataclass(frozen=True)
class SyntheticRatings:
    """rating = round(mean + user bias + item bias + user factors · item factors + noise).

    User activity and item popularity are log-normal, and users rate high-affinity items more often,
    so the data has signal for both rating prediction and ranking. IDs start at 1.
    """

    user_count: int
    item_count: int
    row_count: int
    rank: int = 8
    factor_scale: float = 0.65  # standard deviation of the factor product, in stars
    noise: float = 0.7  # standard deviation, before rounding to whole stars
    skew: float = 1.8  # standard deviation of the items' log popularity
    seed: int = 0

    def __post_init__(self) -> None:
        min_rows = max(self.user_count, self.item_count)
        if not 0 < min_rows <= self.row_count <= self.user_count * self.item_count:
            raise SettingsError(
                f"{self.row_count} distinct pairs cannot cover {self.user_count} users and "
                f"{self.item_count} items. `row_count` must be from their maximum to their product."
            )

    def generate_blocks(self) -> Iterator[pl.DataFrame]:
        """Yield exactly `row_count` distinct pairs as user, item and rating, in blocks of users."""
        counts, required_users = self._sample_activity()
        selection_factors = _SELECTION_BIAS * self.item_factors.T
        popularity = (
            self._sample_normal(5, self.item_count) * np.float32(self.skew) + self._biases[1]
        )
        block_size = max(1, _ENTRY_BLOCK_SIZE // self.item_count)
        for start in range(0, self.user_count, block_size):
            rng = np.random.default_rng([self.seed, 6, start])
            stop = min(start + block_size, self.user_count)
            # The smallest exponential keys are a weighted sample without replacement.
            keys = rng.standard_exponential((stop - start, self.item_count), dtype=np.float32)
            keys *= np.exp(-popularity - self.user_factors[start:stop] @ selection_factors)
            required_items = np.flatnonzero((required_users >= start) & (required_users < stop))
            keys[required_users[required_items] - start, required_items] = -1
            block_counts = counts[start:stop]
            items = np.concatenate(
                [row.argpartition(n - 1)[:n] for row, n in zip(keys, block_counts, strict=True)]
            )
            users = np.repeat(np.arange(start, stop), block_counts)
            noise = rng.normal(0, self.noise, len(users))
            ratings = self._compute_latent_ratings(users, items) + noise
            yield pl.DataFrame(
                {
                    "user": (users + 1).astype(np.int32),
                    "item": (items + 1).astype(np.int32),
                    "rating": ratings.round().clip(MIN_RATING, MAX_RATING).astype(np.float32),
                }
            )

    def generate_frame(self) -> pl.DataFrame:
        return pl.concat(self.generate_blocks())

    def compute_expected_ratings(self, users: Array, items: Array) -> Array:
        """Return the optimal prediction for these IDs. Its RMSE is the irreducible error."""
        from scipy.special import ndtr

        score = self._compute_latent_ratings(np.asarray(users) - 1, np.asarray(items) - 1)
        thresholds = np.arange(MIN_RATING, MAX_RATING) + 0.5
        probabilities = ndtr((score[..., None] - thresholds) / max(self.noise, 1e-9))
        return MIN_RATING + probabilities.sum(axis=-1)

    @cached_property
    def user_factors(self) -> Array:
        return self._sample_normal(0, self.user_count, self.rank)

    @cached_property
    def item_factors(self) -> Array:
        factor_scales = 1 / np.sqrt(np.arange(1, self.rank + 1))  # decaying, as in real data
        factor_scales *= self.factor_scale / np.linalg.norm(factor_scales)
        return self._sample_normal(1, self.item_count, self.rank) * factor_scales.astype(np.float32)

    @cached_property
    def _biases(self) -> tuple[Array, Array]:
        user_biases = self._sample_normal(2, self.user_count) * _USER_BIAS_STD
        return user_biases, self._sample_normal(3, self.item_count) * _ITEM_BIAS_STD

    def _compute_latent_ratings(self, users: Array, items: Array) -> Array:
        affinity = np.einsum("nk,nk->n", self.user_factors[users], self.item_factors[items])
        # Selection favors high affinities, so the intercept is below the observed mean.
        intercept = _MEAN_RATING - _SELECTION_BIAS * self.factor_scale**2 / 2
        return intercept + self._biases[0][users] + self._biases[1][items] + affinity

    def _sample_activity(self) -> tuple[Array, Array]:
        """Return each user's rating count, and for each item one user who must rate it."""
        rng = np.random.default_rng([self.seed, 4])
        required_users = (
            rng.permutation(max(self.user_count, self.item_count))[: self.item_count]
            % self.user_count
        )
        counts = np.maximum(np.bincount(required_users, minlength=self.user_count), 1)
        weights = rng.lognormal(0, 1.1, self.user_count)
        while remaining_count := self.row_count - counts.sum():
            available_weights = weights * (counts < self.item_count)
            probabilities = available_weights / available_weights.sum()
            counts = np.minimum(
                counts + rng.multinomial(remaining_count, probabilities), self.item_count
            )
        return counts, required_users

    def _sample_normal(self, stream_id: int, *shape: int) -> Array:
        return np.random.default_rng([self.seed, stream_id]).standard_normal(
            shape, dtype=np.float32
        )
