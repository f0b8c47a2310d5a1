"""CRANet's settings."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import NonNegativeFloat, PositiveInt

from reflectrec.models.autoencoder.config import AutoencoderConfig, Orientation
from reflectrec.models.config import FunnelConfig, Search

_PAPER_PRESET = {
    "recipe": "paper",
    "orientation": "item",
    "hidden": 500,
    "epochs": 120,
    "batch_size": 32,
    "learning_rate": 1e-3,
    "schedule": "exponential",
    "beta2": 0.999,
    "baseline": "none",
    "inputs": "raw",
    "length_power": 0.0,
    "residual": False,
    "penalty_target": "scaled",
    "penalty_every": 6,
    "loss": "sigmoid",
    "start": "random",
}


class CRANetConfig(FunnelConfig, AutoencoderConfig):
    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": _PAPER_PRESET}

    recipe: Literal["data", "paper"] = "data"
    """The source of the defaults of α, dropout and the penalties: the data or the authors' code."""
    orientation: Orientation = "auto"
    """Whose vectors the rating head encodes. The ranking head always encodes users'."""
    reflection: Literal["implicit", "free", "tied", "untied", "none", "neighbors"] = "implicit"
    """How unobserved entries are imputed."""
    decay: Literal["inverse", "log", "sqrt", "constant"] = "inverse"
    """φ for n ratings: α/n, α·log(1 + n)/n, α/√n, or α."""
    alpha: Annotated[NonNegativeFloat | None, Search(0.2, 40, log=True)] = None
    """α, the scale of the reflection."""
    residual: bool | None = None
    """Whether V·R is added to the hidden code, which gives a linear path from input to output."""
    encoder_l2: Annotated[NonNegativeFloat | None, Search(1e-4, 0.5, log=True)] = None
    """λ1, on V. Like the other penalties, it is added to the batch's mean loss per vector."""
    decoder_l2: Annotated[NonNegativeFloat | None, Search(1e-4, 0.2, log=True)] = None
    """λ2, on W."""
    reflection_penalty: Annotated[NonNegativeFloat | None, Search(1e-5, 0.02, log=True)] = None
    """λ3, on the distance between T and its target."""
    untied_l2: NonNegativeFloat | None = None
    """λ4, on U."""
    penalty_target: Literal["printed", "scaled"] = "printed"
    """T's target: VVᵀ as in Eq. 5, or α·VVᵀ as in the authors' program."""
    penalty_every: PositiveInt | None = None
    """The number of steps between updates of the gradient of Eq. 5. At 1 it is exact."""
    loss: Literal["softmax", "sigmoid"] = "softmax"
    """The ranking loss: a softmax over the items, or the authors' cross-entropy per item."""
    start: Literal["random", "spectral"] | None = None
    """The ranking head's initialization: random, or from the interactions' singular vectors."""
    sampled_outputs: PositiveInt | None = None
    """The number of negative items in a ranking step. In a small catalog, all items."""
