"""The settings of the linear ranking models."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from reflectrec.models.config import FunnelConfig, Search


class LinearConfig(FunnelConfig):
    unliked_weight: Annotated[float, Field(gt=0, le=1), Search(0.05, 1)] = 0.3
    """The input value of an interaction below `liked_from`. That of a liked one is 1."""


class ItemRegressionConfig(LinearConfig):
    l2: Annotated[PositiveFloat | None, Search(10, 5000, log=True)] = None
    """λ. Chosen on validation rows."""
    heavy_user_power: Annotated[NonNegativeFloat, Search(0, 1)] = 0.25
    """A user with n interactions is weighted by n to minus this power."""


class SLIMConfig(ItemRegressionConfig):
    neighbors: Annotated[PositiveInt, Search(50, 1000, log=True)] = 200
    """The number of items on which each item is regressed."""
    sweeps: PositiveInt = 6
    """The number of coordinate descent passes."""


class GraphFilterConfig(LinearConfig):
    neighbors: Annotated[PositiveInt, Search(50, 1000, log=True)] = 200
    """The number of entries kept in each row of NᵀN."""
    user_power: Annotated[NonNegativeFloat, Search(0, 0.6)] = 0.25
    """The exponent of a user's degree in NᵀN. That of an item's is 0.5."""
    popularity_power: Annotated[float | None, Search(-0.1, 0.6)] = None
    """Each column of NᵀN is multiplied by its degree to this power. Chosen on validation rows."""
    rank: Annotated[NonNegativeInt | None, Search(choices=(0, 32, 128, 256, 512))] = None
    """The number of singular vectors in the projection. Chosen on validation rows."""
    projection_weight: Annotated[NonNegativeFloat | None, Search(0.1, 30, log=True)] = None
    """The projection's weight. Chosen on validation rows."""


class ALSConfig(LinearConfig):
    rank: Annotated[PositiveInt | None, Search(choices=(15, 31, 63, 127, 255))] = None
    """The number of factors. One less than a multiple of 16 is fastest."""
    confidence: Annotated[PositiveFloat | None, Search(0.5, 100, log=True)] = None
    """The additional loss weight of an observed entry. That of an unobserved one is 1."""
    l2: Annotated[PositiveFloat | None, Search(1, 300, log=True)] = None
    """The L2 coefficient of the factors."""
    sweeps: PositiveInt = 6
    """The number of passes over users and items, before one more on all rows."""
