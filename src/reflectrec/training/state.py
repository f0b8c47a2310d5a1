"""The state of a training phase, and its conversion to and from a checkpoint's arrays."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from reflectrec.arrays import Array
from reflectrec.ops.embedding import convert_to_array
from reflectrec.training.checkpoints import Checkpoint
from reflectrec.training.optimizers import Optimizer


@dataclass
class TrainingState:
    epoch: int = 0
    is_finished: bool = False
    first_loss: float = math.nan
    curve: list[tuple[float, float]] = field(default_factory=list)
    best_weights: dict[str, Tensor] = field(default_factory=dict)  # the network's `state_dict`

    @classmethod
    def restore(cls, checkpoint: Checkpoint, network: nn.Module, optimizer: Optimizer) -> Self:
        """Load any saved state into `network` and `optimizer`, and return the rest of it."""
        shapes = {
            f"network.{name}": tuple(tensor.shape) for name, tensor in network.state_dict().items()
        }
        if (arrays := checkpoint.load(shapes)) is None:
            return cls()

        def select_values(prefix: str, convert: Callable[[Array], Any]) -> dict[str, Any]:
            return {
                name.removeprefix(prefix): convert(array)
                for name, array in arrays.items()
                if name.startswith(prefix)
            }

        network.load_state_dict(select_values("network.", torch.from_numpy))
        optimizer_values = (
            select_values("optimizer.", torch.from_numpy)
            | select_values("optimizer_bfloat16.", lambda array: torch.from_numpy(array).bfloat16())
            | select_values("optimizer_scalar.", np.ndarray.tolist)
        )
        parameter_states: dict[int, dict[str, Any]] = {}
        for key, value in optimizer_values.items():
            index, _, name = key.partition(".")
            parameter_states.setdefault(int(index), {})[name] = value
        optimizer.load_state_dict(optimizer.state_dict() | {"state": parameter_states})
        epoch, is_finished, first_loss = arrays["counters"].tolist()
        curve: list[tuple[float, float]] = [(int(x), y) for x, y in arrays["curve"].tolist()]
        best_weights = select_values("best.", torch.from_numpy)
        return cls(int(epoch), bool(is_finished), first_loss, curve, best_weights)

    def export_arrays(self, network: nn.Module, optimizer: Optimizer) -> dict[str, Array]:
        """Return this state and the `state_dict` of `network` and `optimizer`, by flat name."""
        values: dict[str, Any] = {
            "counters": [self.epoch, self.is_finished, self.first_loss],
            "curve": self.curve,
        }
        values |= {f"network.{name}": tensor for name, tensor in network.state_dict().items()}
        values |= {f"best.{name}": tensor for name, tensor in self.best_weights.items()}
        for index, parameter_state in optimizer.state_dict()["state"].items():
            for name, value in parameter_state.items():
                values[f"{_get_optimizer_prefix(value)}.{index}.{name}"] = value
        return {name: _export_array(value) for name, value in values.items() if value is not None}


def _get_optimizer_prefix(value: Any) -> str:
    """Return a prefix that records the type of `value`, which sets the precision of the update."""
    if not isinstance(value, Tensor):
        return "optimizer_scalar"
    return "optimizer_bfloat16" if value.dtype == torch.bfloat16 else "optimizer"


def _export_array(value: Any) -> Array:
    if not isinstance(value, Tensor):
        return np.asarray(value)
    # NumPy has no bfloat16. Widening to float32 is exact.
    return convert_to_array(value.float() if value.dtype == torch.bfloat16 else value)
