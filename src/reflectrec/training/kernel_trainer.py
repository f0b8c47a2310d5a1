"""The `Trainer` of the built-in autoencoders, which run on Numba kernels and `FusedAdam`."""

from torch import Tensor, nn

from reflectrec.execution.context import RunContext, is_distributed
from reflectrec.training.optimizers import FusedAdam
from reflectrec.training.penalty import Penalty
from reflectrec.training.trainer import Trainer


class PenalizedNetwork(nn.Module):
    """A module, and the terms of its loss that do not depend on the batch."""

    def get_penalties(self) -> dict[Tensor, Penalty]:
        """Return the L2 and L1 terms, whose gradients the optimizer adds itself."""
        return {}

    def get_learning_rate_factors(self) -> dict[Tensor, float]:
        """Return multiples of the learning rate, for the weights whose factor is not 1."""
        return {}

    def compute_lazy_penalty(self) -> Tensor | None:
        """Return an expensive term, whose gradient is reused for several steps."""
        return None


class KernelTrainer(Trainer[PenalizedNetwork]):
    """`penalty_interval` is the number of steps between gradients of the lazy penalty."""

    optimizer: FusedAdam

    def __init__(
        self,
        network: PenalizedNetwork,
        context: RunContext,
        beta2: float,
        *,
        penalty_interval: int = 1,
        touched_only: bool = False,
    ) -> None:
        def create_optimizer(network: PenalizedNetwork) -> FusedAdam:
            return FusedAdam(
                network,
                network.get_penalties(),
                network.get_learning_rate_factors(),
                beta2,
                touched_only=touched_only,
                factored=not is_distributed(),
            )

        super().__init__(
            lambda: network,
            context,
            create_optimizer,
            thread_policy="kernels",
            uses_torch_rng=False,
        )
        self.penalty_interval = penalty_interval

    def prepare_step(self, step_index: int) -> None:
        if (
            step_index % self.penalty_interval == 0
            and (penalty := self.network.compute_lazy_penalty()) is not None
        ):
            self.optimizer.cache_gradient(penalty)
