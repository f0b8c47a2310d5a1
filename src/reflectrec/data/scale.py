"""Rating scales, and the range to which models map them."""

from dataclasses import dataclass, field

import numpy as np

from reflectrec.arrays import Array
from reflectrec.serialization.base import Serializable

# Models see every rating scale mapped to this range, so that no observation is a zero.
MIN_RATING, MAX_RATING = 1.0, 5.0
MID_RATING = (MIN_RATING + MAX_RATING) / 2


@dataclass(frozen=True)
class Scale(Serializable, kind="scale"):
    """The range of the ratings, and its linear map to the model range."""

    low: float
    high: float
    declared: bool = field(default=False, compare=False)  # set by `scale`, not inferred

    @classmethod
    def from_ratings(cls, ratings: Array) -> Scale | None:
        """Return the range of `ratings`, or None if all are NaN."""
        low, high = (
            float(reducer.reduce(ratings, initial=np.nan)) for reducer in (np.fmin, np.fmax)
        )
        return None if np.isnan(low) else cls(low, high)

    def extend_to_convention(self, ratings: Array) -> Scale:
        """Return 1 to 5, or 1 to 10, if `ratings` are such stars and lack only the lowest ones.

        No rating scale starts above 1, so ratings of 3, 4 and 5 are the top of a longer one.
        """
        if self.declared or not 1 < self.low <= self.high <= 10:
            return self
        values = np.unique(ratings[~np.isnan(ratings)])
        has_star_steps = self.high == 5 or (np.diff(values) <= 1).any()
        if (2 * values % 1).any() or not has_star_steps or 5 < self.high < 9:
            return self
        return Scale(1.0, 5.0 if self.high <= 5 else 10.0)

    def is_exceeded_by(self, other: Scale) -> bool:
        """Return whether `other` passes an end of this scale by more than half of its range."""
        margin = (self.high - self.low) / 2
        return margin > 0 and (other.low < self.low - margin or other.high > self.high + margin)

    @property
    def middle(self) -> float:
        return (self.low + self.high) / 2

    @property
    def unit(self) -> float:
        """The rating difference that corresponds to 1 in the model range."""
        return (self.high - self.low) / (MAX_RATING - MIN_RATING)

    def to_model(self, ratings: Array | float) -> Array:
        """Map `ratings` to float32 in the model range. A constant scale maps to 3; NaN stays."""
        values = np.asarray(ratings, dtype=np.float64) - self.middle
        values /= self.unit or 1.0
        values += MID_RATING
        return np.asarray(values, dtype=np.float32)

    def from_model(self, values: Array | float) -> Array:
        """Map model `values` to float64 ratings, clipped to the scale."""
        ratings = (np.asarray(values, dtype=np.float64) - MID_RATING) * self.unit + self.middle
        return np.clip(ratings, self.low, self.high)
