"""The settings that every autoencoder has."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from reflectrec.models.config import ModelConfig, Search

InputKind = Literal["raw", "centered"]
Orientation = Literal["item", "user", "auto"]


class AutoencoderConfig(ModelConfig):
    hidden: Annotated[PositiveInt | None, Search(choices=(32, 64, 128, 256, 500))] = None
    """The number of hidden units."""
    epochs: Annotated[PositiveInt | None, Search(10, 60, log=True)] = None
    """The maximum number of epochs before the final few on all rows."""
    batch_size: PositiveInt | None = None
    """The number of vectors per step."""
    learning_rate: Annotated[PositiveFloat | None, Search(5e-4, 2e-2, log=True)] = None
    """Adam's peak learning rate."""
    schedule: Literal["linear", "exponential"] = "linear"
    """A warm-up and a linear decay to zero, or a factor of 0.96 per epoch."""
    beta2: Annotated[float, Field(gt=0, lt=1)] = 0.99
    """The decay rate of Adam's second moment."""
    dropout: Annotated[Annotated[float, Field(ge=0, lt=1)] | None, Search(0.1, 0.7)] = None
    """The fraction of a vector's ratings that is masked from the encoder at each step."""
    baseline: Literal["biases", "mean", "none"] = "biases"
    """What is added to the decoder's output: the `bias` model, the mean rating, or nothing."""
    inputs: InputKind | None = None
    """Ratings on the scale from 1 to 5, or their residuals after the baseline."""
    visible_weight: NonNegativeFloat | None = None
    """The loss weight of ratings that are not masked: 1 for raw inputs, 0 for centered ones."""
    length_power: NonNegativeFloat | None = None
    """An input of n ratings is divided by (1 + n/250) to this power, so that it cannot saturate."""
