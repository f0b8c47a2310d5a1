"""A dense sigmoid layer with optional batch normalization, for tensors and arrays."""

from dataclasses import dataclass, replace

from reflectrec.arrays import Array
from reflectrec.ops.backend import ArrayOrTensor, matmul, sigmoid
from reflectrec.serialization.base import Serializable


@dataclass(frozen=True)
class Layer(Serializable, kind="layer"):
    """sigmoid(weight·x + bias), with batch normalization before the bias if there is a `scale`."""

    weight: ArrayOrTensor | None  # None if the caller has already computed a sparse product
    bias: ArrayOrTensor
    scale: ArrayOrTensor | None = None
    statistics: tuple[Array, Array] | None = None  # mean and deviation; by default, the batch's

    def __call__(self, inputs: ArrayOrTensor) -> ArrayOrTensor:
        total = self.apply_weight(inputs)
        if self.scale is not None:
            mean, deviation = self.statistics or _compute_statistics(total)
            total = (total - mean) * (self.scale / deviation)
        return sigmoid(total + self.bias)

    def apply_weight(self, inputs: ArrayOrTensor) -> ArrayOrTensor:
        # Centering the previous sigmoids only shifts the bias, and lets deep stacks learn.
        return inputs if self.weight is None else matmul(inputs - 0.5, self.weight)


def freeze_statistics(layers: tuple[Layer, ...], inputs: Array) -> tuple[Layer, ...]:
    """Fix each layer's statistics at those of `inputs`, so that no output depends on its batch."""
    frozen_layers = []
    for layer in layers:
        frozen_layers.append(
            replace(layer, statistics=_compute_statistics(layer.apply_weight(inputs)))
        )
        inputs = frozen_layers[-1](inputs)
    return tuple(frozen_layers)


def _compute_statistics(values: ArrayOrTensor) -> tuple[ArrayOrTensor, ArrayOrTensor]:
    mean = values.mean(0)
    return mean, (((values - mean) ** 2).mean(0) + 1e-5) ** 0.5
