"""A pair's strength: the number that a ranking model gets for all of that pair's events."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from reflectrec.arrays import Array
from reflectrec.data.pair_totals import PairTotals
from reflectrec.serialization.base import Serializable

# In units of the mean, so that a robot's million plays cannot outweigh other users.
MAX_STRENGTH = 8.0
POWER_NAMES = "count_power", "quantity_power", "type_power"


@dataclass(frozen=True)
class StrengthTransform(Serializable, kind="strength-transform"):
    """strength = scale · W^type_power · mean(count^count_power · quantity^quantity_power).

    W is the sum of the weights of the pair's positive event types, and the mean is over those
    types, by weight. `quantity` is a type's total, divided by its unit. The default gives each
    consumed pair 1.
    """

    count_power: float = 0.0
    quantity_power: float = 0.0
    type_power: float = 1.0
    units: dict[str, float] = field(default_factory=dict)  # each type's median quantity
    scale: float = 1.0
    # What a ranking model reads for a pair without a rating, in a log of ratings and other events.
    implied_rating: float | None = None

    def normalize(self, totals: PairTotals) -> Self:
        """Return this transform with the `units` of `totals`, and a mean strength of about 1."""
        units = {
            each.name: float(np.nanmedian(each.quantities))
            for each in totals.by_type
            if each.quantities is not None and not np.isnan(each.quantities).all()
        }
        unscaled = replace(self, units=units, scale=1.0)
        sums = unscaled._sum_types(totals)
        if not len(sums := sums[sums > 0]):
            return unscaled
        mean = sums.clip(max=MAX_STRENGTH * np.median(sums)).mean(dtype=np.float64)
        return replace(unscaled, scale=float(1 / mean))

    def compute_strengths(self, totals: PairTotals) -> Array:
        """Return a float32 per pair, which is 0 if it is only shown, negative or undone."""
        return (self._sum_types(totals) * np.float32(self.scale)).clip(max=MAX_STRENGTH)

    def fill_ratings(self, ratings: Array) -> Array:
        """Return `ratings`, with `implied_rating` for each NaN."""
        if self.implied_rating is None:
            return ratings
        return np.where(np.isnan(ratings), np.float32(self.implied_rating), ratings)

    def _sum_types(self, totals: PairTotals) -> Array:
        sums, weight_sums = np.zeros((2, len(totals.is_seen)), dtype=np.float32)
        for each in totals.by_type:
            terms = each.counts**self.count_power
            if each.quantities is not None and each.name in self.units:
                factors = (each.quantities / self.units[each.name]) ** self.quantity_power
                terms *= np.where(np.isnan(factors), 1, factors)
            sums[each.pair_indices] += each.weight * terms
            weight_sums[each.pair_indices] += each.weight
        if self.type_power != 1:
            sums *= np.where(sums > 0, weight_sums, 1) ** (self.type_power - 1)
        return sums


BINARY = StrengthTransform()
