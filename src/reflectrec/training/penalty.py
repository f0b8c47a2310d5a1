"""Weight penalties whose gradients `FusedAdam` adds during its update."""

from typing import NamedTuple


class Penalty(NamedTuple):
    """The coefficients of a weight's sum of squares and sum of absolute values in the loss."""

    l2: float = 0.0
    l1: float = 0.0
