"""The optimizer interface, and an Adam that is fused with sparse gradients and penalties."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from reflectrec.arrays import Array
from reflectrec.execution.threads import run_in_parallel
from reflectrec.ops import adam, sparse
from reflectrec.ops.csr import CSRMatrix
from reflectrec.ops.embedding import EmbeddingTable, convert_to_array, uses_kernels
from reflectrec.training.penalty import Penalty

_BETA1, _EPSILON = 0.9, 1e-8
_PARALLEL_THRESHOLD = 200_000  # weights in one tensor
_EMPTY_MATRIX = np.empty((0, 0), dtype=np.float32)


class Optimizer(Protocol):
    """The part of `torch.optim.Optimizer` that `Trainer` calls."""

    param_groups: list[dict[str, Any]]

    def step(self) -> Any: ...
    def zero_grad(self) -> None: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state_dict: dict[str, Any]) -> None: ...


@dataclass
class _ParameterState:
    weight: Tensor
    first_moment: Tensor
    second_moment: Tensor
    penalty: Penalty
    gradient_factors: list[tuple[CSRMatrix, Array]]  # shared with the weight's `EmbeddingTable`
    learning_rate_factor: float
    cached_gradient: Tensor | None = None


class FusedAdam:
    """The update of `torch.optim.Adam`, without forming an `EmbeddingTable`'s gradient on the CPU.

    It does not derive from `torch.optim.Optimizer`, whose first use imports the compiler.

    Args:
        touched_only: On the CPU, skip the rows of a table that the batch does not use.
        factored: Take tables' gradients as sparse factors. Disable it to sum them over processes.
    """

    def __init__(
        self,
        network: nn.Module,
        penalties: dict[Tensor, Penalty],
        learning_rate_factors: dict[Tensor, float],
        beta2: float,
        *,
        touched_only: bool = False,
        factored: bool = True,
    ) -> None:
        tables = {
            module.weight: module
            for module in network.modules()
            if isinstance(module, EmbeddingTable)
        }
        self.beta2, self.touched_only, self.step_count = beta2, touched_only, 0
        self.param_groups: list[dict[str, Any]] = [{"lr": 0.0}]
        self.states: list[_ParameterState] = []
        for weight in network.parameters():
            factors: list[tuple[CSRMatrix, Array]] = []
            if weight in tables:
                tables[weight].gradient_factors = factors if factored else None
            moments = torch.zeros_like(weight), torch.zeros_like(weight)
            penalty = penalties.get(weight, Penalty())
            rate_factor = learning_rate_factors.get(weight, 1.0)
            self.states.append(_ParameterState(weight, *moments, penalty, factors, rate_factor))

    def cache_gradient(self, loss: Tensor) -> None:
        """Add the current gradient of `loss` to every step, until the next call."""
        weights = [state.weight for state in self.states]
        gradients = torch.autograd.grad(loss, weights, allow_unused=True)
        for state, gradient in zip(self.states, gradients, strict=True):
            state.cached_gradient = gradient

    def step(self) -> None:
        self.step_count += 1
        correction = (1 - self.beta2**self.step_count) ** 0.5
        learning_rate = self.param_groups[0]["lr"] * (correction / (1 - _BETA1**self.step_count))
        epsilon = _EPSILON * correction
        factored_states = [state for state in self.states if state.gradient_factors]
        run_in_parallel(_transpose_factors, len(factored_states), factored_states)
        for state in self.states:
            gradient, cached_gradient = state.weight.grad, state.cached_gradient
            if cached_gradient is not None:
                gradient = cached_gradient if gradient is None else gradient + cached_gradient
            if (gradient is not None or state.gradient_factors) and state.weight.numel():
                update = self._update_rows if uses_kernels(state.weight) else self._update_tensor
                update(state, gradient, learning_rate * state.learning_rate_factor, epsilon)

    def zero_grad(self) -> None:
        for state in self.states:
            state.weight.grad = None
            state.gradient_factors.clear()

    def state_dict(self) -> dict[str, Any]:
        """Return the state in the layout of `torch.optim.Adam`."""
        step = torch.tensor(self.step_count)
        states = [
            {"step": step, "exp_avg": state.first_moment, "exp_avg_sq": state.second_moment}
            for state in self.states
        ]
        return {"state": dict(enumerate(states)), "param_groups": self.param_groups}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for index, saved in state_dict["state"].items():
            self.states[index].first_moment.copy_(saved["exp_avg"])
            self.states[index].second_moment.copy_(saved["exp_avg_sq"])
            self.step_count = int(saved["step"])

    def _update_rows(
        self, state: _ParameterState, gradient: Tensor | None, learning_rate: float, epsilon: float
    ) -> None:
        shape = len(state.weight) if state.weight.ndim > 1 else 1, -1
        tensors = state.weight, state.first_moment, state.second_moment
        if state.gradient_factors:
            entries, vectors = state.gradient_factors[0]
        else:
            entries, vectors = CSRMatrix.zeros(shape[0], 0), _EMPTY_MATRIX
        has_dense_batch_gradient = gradient is not None and gradient is not state.cached_gradient
        arguments = (
            *(convert_to_array(tensor).reshape(shape) for tensor in tensors),
            _EMPTY_MATRIX if gradient is None else convert_to_array(gradient).reshape(shape),
            *(entries.indptr, entries.indices, entries.values, vectors),
            np.array([learning_rate, _BETA1, self.beta2, epsilon, *state.penalty], np.float32),
            self.touched_only and bool(state.gradient_factors) and not has_dense_batch_gradient,
        )
        if state.weight.numel() < _PARALLEL_THRESHOLD:
            adam.update_rows(0, shape[0], *arguments)
        else:
            run_in_parallel(adam.update_rows, shape[0], *arguments)

    @torch.no_grad()
    def _update_tensor(
        self, state: _ParameterState, gradient: Tensor | None, learning_rate: float, epsilon: float
    ) -> None:
        assert gradient is not None  # only the kernels leave a gradient in factors
        l2, l1 = state.penalty
        gradient = gradient.add(state.weight, alpha=2 * l2)
        if l1:
            gradient.add_(state.weight.sign(), alpha=l1)
        state.first_moment.lerp_(gradient, 1 - _BETA1)
        state.second_moment.lerp_(gradient.square(), 1 - self.beta2)
        denominator = state.second_moment.sqrt() + epsilon
        state.weight.addcdiv_(state.first_moment, denominator, value=-learning_rate)


def _transpose_factors(start: int, stop: int, states: list[_ParameterState]) -> None:
    """Merge each state's gradient factors into one pair, with one sparse row per table row."""
    for state in states[start:stop]:
        factors = state.gradient_factors
        entries, vectors = factors[0]
        if len(factors) > 1:
            entries = CSRMatrix.stack([matrix for matrix, _ in factors])
            vectors = np.concatenate([block for _, block in factors])
        factors[:] = [(sparse.transpose(entries), vectors)]
