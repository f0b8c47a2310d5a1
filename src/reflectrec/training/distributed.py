"""Device selection, and data-parallel training under `torchrun`."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress

import torch
from torch import distributed, nn

from reflectrec.errors import SettingsError, TrainingError
from reflectrec.execution.context import is_distributed
from reflectrec.training.isolation import use_deterministic_algorithms


def resolve_device(name: str) -> torch.device:
    """Return the device `name`. "auto" is this process's GPU if there is one, or else the CPU."""
    device_type, _, index_text = name.partition(":")
    is_indexed_gpu = device_type == "cuda" and index_text.isdecimal()
    if name not in ("auto", "cpu", "cuda") and not is_indexed_gpu:
        raise SettingsError(f"`device` must be 'auto', 'cpu', 'cuda' or 'cuda:N', got {name!r}.")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    local_rank = os.environ.get("LOCAL_RANK", "0") if is_distributed() else "0"
    device_index = int(index_text or local_rank)
    if device_index >= torch.cuda.device_count():
        raise SettingsError(
            f"PyTorch finds {torch.cuda.device_count()} CUDA devices, so it cannot use "
            f"cuda:{device_index}. Use `device='cpu'`, or install a CUDA build of PyTorch."
        )
    return torch.device("cuda", device_index)


@dataclass(frozen=True)
class ProcessGroup:
    """The processes that train one network. Each takes a slice of every batch."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls, device_name: str) -> ProcessGroup:
        """Join the group that `torchrun` describes in the environment, or return a group of one."""
        device = resolve_device(device_name)
        if not is_distributed():
            return cls(device)
        if not distributed.is_initialized():
            if device.type == "cuda":
                torch.cuda.set_device(device)
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
            atexit.register(distributed.destroy_process_group)
        return cls(device, distributed.get_rank(), distributed.get_world_size())

    @contextmanager
    def configure_device(self) -> Iterator[None]:
        """On a GPU, use deterministic algorithms and convert out-of-memory errors."""
        if self.device.type != "cuda":
            yield
            return
        try:
            with use_deterministic_algorithms():
                yield
        except torch.cuda.OutOfMemoryError:
            raise TrainingError(
                f"The GPU {self.device} ran out of memory. Decrease `batch_size` or `hidden`, "
                "or use `device='cpu'`."
            ) from None

    def all_reduce_gradients(self, network: nn.Module) -> None:
        """Replace each gradient of `network` by its sum over the processes."""
        if self.size == 1:
            return
        weights = list(network.parameters())
        # A weight that no process used must stay without a gradient, or its penalty would move it.
        has_gradient = [float(weight.grad is not None) for weight in weights]
        usage_counts = torch.tensor(has_gradient, device=self.device)
        distributed.all_reduce(usage_counts)
        for weight in compress(weights, usage_counts.tolist()):
            gradient = torch.zeros_like(weight) if weight.grad is None else weight.grad
            weight.grad = gradient.contiguous()
            distributed.all_reduce(weight.grad)

    def all_reduce_max(self, value: float) -> float:
        """Return the maximum of `value` over the processes, so that all take the same branch."""
        if self.size == 1:
            return value
        maximum = torch.tensor(value, dtype=torch.float64, device=self.device)
        distributed.all_reduce(maximum, distributed.ReduceOp.MAX)
        return maximum.item()
