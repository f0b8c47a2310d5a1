"""The settings of `dae` and `dccr`."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from reflectrec.models.autoencoder.config import AutoencoderConfig, Orientation
from reflectrec.models.config import Search

_PAPER_PRESET = {
    "hidden": 500,
    "noise": "gaussian",
    "weight_decay": 10.0,
    "encoder_share": 1.0,
    "dropout": 0.0,
    "baseline": "mean",
    "inputs": "raw",
    "length_power": 0.0,
    "epochs": 30,
    "learning_rate": 1e-3,
}


def _parse_integer(value: Any) -> Any:
    return int(value) if isinstance(value, str) and value.isdecimal() else value


class BranchConfig(AutoencoderConfig):
    """The settings of one denoising autoencoder."""

    noise: Annotated[
        Literal["mask", "salt-pepper", "gaussian", "none"], Search(choices=("mask", "gaussian"))
    ] = "mask"
    """How observed ratings are corrupted in training, in addition to `dropout`."""
    sigma: NonNegativeFloat = 0.1
    """The Gaussian noise's standard deviation, on the scale from 1 to 5."""
    corrupted_weight: PositiveFloat = 1.0
    """α of Eq. 9: the loss weight of corrupted ratings."""
    clean_weight: NonNegativeFloat = 0.8
    """β of Eq. 9: the loss weight of the other ratings."""
    activation: Literal["r-relu", "sigmoid", "tanh", "relu"] = "r-relu"
    """The output layers' activation. Hidden layers are sigmoids."""
    regularization: Literal["l2", "l1", "dropout", "none"] = "l2"
    """A penalty on the weights, dropout of 20% of the last hidden layer, or neither."""
    weight_decay: Annotated[NonNegativeFloat | None, Search(3, 500, log=True)] = None
    """λ of Eq. 9, relative to the loss summed over all vectors. L1 uses λ/100."""
    encoder_share: Annotated[NonNegativeFloat | None, Search(0.5, 8, log=True)] = None
    """The multiple of λ for the first layer."""
    inner_share: NonNegativeFloat = 0.02
    """The multiple of λ for the weights between hidden layers."""
    layers: Annotated[Literal[3, 5, 7], BeforeValidator(_parse_integer)] = 3
    """The number of layers in an autoencoder, including its input and output."""
    batch_norm: bool = False
    """Whether each hidden layer has batch normalization."""
    greedy: bool = False
    """Whether 5 or 7 layers are pretrained one autoencoder at a time, outermost first."""


class DAEConfig(BranchConfig):
    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": _PAPER_PRESET}

    orientation: Orientation = "auto"
    """Whose vectors are encoded."""


class DCCRConfig(BranchConfig):
    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": _PAPER_PRESET | {"fuse": "clipped"}}

    pretrain: bool = True
    """Whether each branch is trained alone before the joint training."""
    fusion_layers: Annotated[NonNegativeInt, Search(choices=(0, 1, 2))] = 1
    """The number of hidden layers in the fusion network. With 0 it is a linear mix."""
    fusion_width: PositiveInt = 64
    """The number of units in each of those layers."""
    fuse: Literal["unclipped", "clipped"] = "unclipped"
    """The reconstructions before or after their activation. After, an epoch costs users × items."""
    fusion_decay: Annotated[NonNegativeFloat, Search(0.1, 100, log=True)] = 2.0
    """The L2 coefficient of the fusion's first and last layers."""
    fusion_rate: PositiveFloat = 0.02
    """The fusion's peak learning rate."""
    fusion_epochs: PositiveInt = 10
    """The maximum number of epochs in which the fusion is trained alone."""
