"""The settings of `bayes-mf`."""

from typing import Annotated

from pydantic import NonNegativeInt, PositiveInt

from reflectrec.models.config import ModelConfig, Search


class BayesMFConfig(ModelConfig):
    rank: Annotated[PositiveInt | None, Search(choices=(6, 14, 30, 62))] = None
    """The number of factors. Two less than a multiple of 16 is fastest."""
    sweeps: PositiveInt | None = None
    """The number of samples averaged on all rows. A third as many come first, for validation."""
    burn_in: NonNegativeInt = 15
    """The number of initial sweeps that are discarded."""
    taste_features: Annotated[NonNegativeInt | None, Search(choices=(0, 32, 128, 256))] = None
    """The number of singular vectors of the rated-or-not matrix in each row's prior."""
    own_noise: Annotated[bool, Search(choices=(False, True))] = True
    """Whether each user and each item has its own noise variance."""
    stored_rank: PositiveInt | None = None
    """The rank to which the mean of the samples is truncated."""
    use_time: bool = True
    """Whether to add a time-dependent user bias, if it lowers the validation error."""
