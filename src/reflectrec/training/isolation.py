"""Isolates training from the PyTorch state of the host program, and restores that state.

The default dtype is not overridden, since it is shared with the host's other threads. Networks
pass `dtype=torch.float32` to every tensor factory instead.
"""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Literal

import numpy as np
import torch
import torch.utils.deterministic

from reflectrec.execution.threads import get_thread_count, use_serial_blas

# Which thread pool gets the cores: PyTorch's, or that of the package's Numba kernels.
ThreadPolicy = Literal["torch", "kernels"]

_generator_lock = threading.RLock()


@contextmanager
def limit_thread_pools(policy: ThreadPolicy = "kernels") -> Iterator[None]:
    """Give the threads to one pool, since spinning pools stall each other.

    It also enables autograd, disables autocast and makes the CPU the default device, so create
    networks inside it. The "torch" `policy` also selects deterministic algorithms.
    """
    # A device context intercepts every PyTorch call, so it is entered only if it is needed.
    is_cpu_default = torch.get_default_device().type == "cpu"
    with (
        _thread_limit.apply(get_thread_count() if policy == "torch" else 1),
        # On several threads, the gradient of `tensor[indices]` is otherwise summed in any order.
        use_deterministic_algorithms() if policy == "torch" else nullcontext(),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
        nullcontext() if is_cpu_default else torch.device("cpu"),
        use_serial_blas(),
        np.errstate(over="ignore", invalid="ignore"),  # an overflow is reported as divergence
    ):
        yield


@contextmanager
def seed_torch(rng: np.random.Generator, device: torch.device) -> Iterator[None]:
    """Seed PyTorch's generators for the CPU and `device` from `rng`, and restore them on exit.

    They are global to the process, so concurrent callers hold a lock.
    """
    gpus = [device] if device.type == "cuda" else []
    with _generator_lock, torch.random.fork_rng(gpus):
        seed = int(rng.integers(2**63))
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu.index].manual_seed(seed)
        yield


def use_deterministic_algorithms() -> AbstractContextManager[None]:
    """Select PyTorch's deterministic algorithms. An operation that has none issues a warning."""
    return _deterministic_mode.apply()


class _DeterministicMode:
    """Holds a process-wide setting until the last of several nested or concurrent fits ends."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.active_count = 0
        self.host_settings = 0, True

    @contextmanager
    def apply(self) -> Iterator[None]:
        with self.lock:
            if not self.active_count:
                # Filling each new tensor with NaN is slow, and only detects uninitialized reads.
                self.host_settings = self._swap_settings(debug_mode=1, fills_memory=False)
            self.active_count += 1
        try:
            yield
        finally:
            with self.lock:
                self.active_count -= 1
                if not self.active_count:
                    self._swap_settings(*self.host_settings)

    @staticmethod
    def _swap_settings(debug_mode: int, fills_memory: bool) -> tuple[int, bool]:
        """Set `debug_mode` (0 is off, 1 warns) and `fills_memory`. Return the previous values."""
        options: Any = torch.utils.deterministic
        previous = torch.get_deterministic_debug_mode(), options.fill_uninitialized_memory
        torch.set_deterministic_debug_mode(debug_mode)
        options.fill_uninitialized_memory = fills_memory
        return previous


class _ThreadLimit:
    """Sets PyTorch's thread count, for fits that may be nested or concurrent.

    `torch.set_num_threads` sets the count of the calling thread and of threads that start later.
    A fit that starts during another would therefore read that fit's count as the host's.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.active_thread_ids: set[int] = set()
        self.host_thread_count = 1

    @contextmanager
    def apply(self, thread_count: int) -> Iterator[None]:
        thread_id = threading.get_ident()
        with self.lock:
            # Read in every thread: the first read initializes that thread's count.
            previous_count = torch.get_num_threads()
            is_nested = thread_id in self.active_thread_ids
            if not self.active_thread_ids:
                self.host_thread_count = previous_count
            self.active_thread_ids.add(thread_id)
            torch.set_num_threads(thread_count)
        try:
            yield
        finally:
            with self.lock:
                if not is_nested:
                    self.active_thread_ids.remove(thread_id)
                torch.set_num_threads(previous_count if is_nested else self.host_thread_count)


_deterministic_mode = _DeterministicMode()
_thread_limit = _ThreadLimit()
