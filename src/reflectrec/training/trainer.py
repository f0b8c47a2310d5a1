"""The training loop: batches, early stopping, time limits, checkpoints and processes."""

import math
import time
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from reflectrec.arrays import Array
from reflectrec.errors import TrainingError
from reflectrec.execution.context import RunContext
from reflectrec.training.checkpoints import Checkpoint
from reflectrec.training.distributed import ProcessGroup
from reflectrec.training.isolation import ThreadPolicy, limit_thread_pools, seed_torch
from reflectrec.training.optimizers import Optimizer
from reflectrec.training.schedule import LearningCurve, Schedule
from reflectrec.training.state import TrainingState

_VALIDATIONS_PER_PHASE = 7
_MAX_CHECKS_WITHOUT_IMPROVEMENT = 3
_DIVERGENCE_FACTOR = 1e4  # relative to the first epoch's loss


@dataclass(frozen=True)
class TrainingObjective:
    """The examples and the loss of one training phase.

    Attributes:
        row_lengths: The size of each example. Batches get similar totals.
        compute_loss: From a batch's example indices and a generator to its summed loss.
        compute_validation_score: Enables early stopping. NaN means that there is no score.
    """

    row_lengths: Array
    compute_loss: Callable[[Array, np.random.Generator], Tensor]
    compute_validation_score: Callable[[], float] | None = None
    higher_is_better: bool = False


def _create_adam(network: nn.Module) -> Optimizer:
    return torch.optim.Adam(network.parameters())


class Trainer[Network: nn.Module]:
    """Trains one network in phases, and keeps the optimizer's state between them.

    Args:
        create_network: Returns the network on the CPU. It is then moved to `device`.
        context: Supplies the seed, the device, the deadline and the checkpoint directory.
        create_optimizer: From the network to its optimizer. The schedule sets the `lr` of each
            parameter group, times the group's `lr_scale` if it has one.
        thread_policy: "torch" gives PyTorch `get_thread_count()` threads. "kernels" gives it one,
            and leaves the cores to the Numba kernels.
        uses_torch_rng: Seed PyTorch's global generators for initialization and for each epoch,
            including its validation. Disable it for a network that samples only from the NumPy
            generator passed to its loss.
    """

    def __init__(
        self,
        create_network: Callable[[], Network],
        context: RunContext,
        create_optimizer: Callable[[Network], Optimizer] = _create_adam,
        *,
        thread_policy: ThreadPolicy = "torch",
        uses_torch_rng: bool = True,
    ) -> None:
        self.context = context
        self.thread_policy, self.uses_torch_rng = thread_policy, uses_torch_rng
        self.process_group = ProcessGroup.join(context.device)
        self.device = self.process_group.device
        with (
            limit_thread_pools(thread_policy),
            self.process_group.configure_device(),
            self._seed_torch(zlib.crc32(b"initialization")),
        ):
            self.network = create_network().to(self.device)
            self.optimizer = create_optimizer(self.network)

    def train(
        self, phase: str, objective: TrainingObjective, schedule: Schedule, time_fraction: float = 1
    ) -> LearningCurve:
        """Run one phase, in at most `time_fraction` of the context's remaining time.

        The name `phase` selects the random stream and the checkpoint file. With a validation
        score, training stops early and restores the best weights. The network ends in eval mode.
        """
        example_count = len(objective.row_lengths)
        if min(example_count, schedule.epochs, schedule.batch_size) < 1:
            raise TrainingError(
                f"Phase {phase!r} has no steps: {example_count} examples, "
                f"epochs={schedule.epochs}, batch_size={schedule.batch_size}. "
                "Each must be at least 1."
            )
        checkpoint, phase_id = Checkpoint(self.context, phase), zlib.crc32(phase.encode())
        with limit_thread_pools(self.thread_policy), self.process_group.configure_device():
            state = TrainingState.restore(checkpoint, self.network, self.optimizer)
            export_arrays = partial(state.export_arrays, self.network, self.optimizer)
            seconds = time_fraction * self.context.get_remaining_seconds()
            budget = TimeBudget(self.process_group, seconds)
            while not state.is_finished:
                rng = self.context.create_rng(phase_id, state.epoch)
                with self._seed_torch(phase_id, state.epoch, self.process_group.rank + 1):
                    progress_fraction = self._run_epoch(objective, schedule, state, rng, budget)
                    state.epoch += 1
                    state.is_finished = progress_fraction >= 1
                    if state.is_finished or _is_validation_due(state.epoch, schedule.epochs):
                        self._run_validation(objective, state, progress_fraction)
                if state.is_finished and state.best_weights:
                    self.network.load_state_dict(state.best_weights)
                    state.best_weights = {}
                checkpoint.save(export_arrays, force=state.is_finished)
        self.network.eval()
        return tuple(state.curve)

    def prepare_step(self, step_index: int) -> None:
        """Called before each forward pass with its index in the epoch, for subclasses."""

    def _seed_torch(self, *stream_ids: int) -> AbstractContextManager[None]:
        if not self.uses_torch_rng:
            return nullcontext()
        return seed_torch(self.context.create_rng(*stream_ids), self.device)

    def _run_epoch(
        self,
        objective: TrainingObjective,
        schedule: Schedule,
        state: TrainingState,
        rng: np.random.Generator,
        budget: TimeBudget,
    ) -> float:
        """Run one epoch, or as much as `budget` allows. Return the phase's completed fraction."""
        group = self.process_group
        batches = create_balanced_batches(objective.row_lengths, schedule.batch_size, rng)
        process_rng = rng.spawn(group.size)[group.rank]
        total_steps, mean_loss = len(batches) * schedule.epochs, 0.0
        self.network.train()
        for step_index, batch in enumerate(batches):
            self.prepare_step(step_index)
            loss = objective.compute_loss(batch[group.rank :: group.size], process_rng) / len(batch)
            loss.backward()
            group.all_reduce_gradients(self.network)
            completed_steps = state.epoch * len(batches) + step_index
            # When time is short the schedule is compressed, so that it still ends on a low rate.
            elapsed_fraction = budget.get_elapsed_fraction()
            step_fraction = (completed_steps + 0.5) / total_steps
            schedule_fraction = max(step_fraction, min(elapsed_fraction, 1 - 0.5 / total_steps))
            learning_rate = schedule.compute_learning_rate(schedule_fraction)
            for parameter_group in self.optimizer.param_groups:
                parameter_group["lr"] = learning_rate * parameter_group.get("lr_scale", 1)
            self.optimizer.step()
            self.optimizer.zero_grad()
            mean_loss += loss.item() / len(batches)
            progress_fraction = min(max((completed_steps + 1) / total_steps, elapsed_fraction), 1)
            self.context.report_progress(progress_fraction, f"epoch {state.epoch + 1}")
            if elapsed_fraction >= 1 or (group.size == 1 and not math.isfinite(mean_loss)):
                break
        mean_loss = group.all_reduce_max(mean_loss if math.isfinite(mean_loss) else math.inf)
        if mean_loss == math.inf or mean_loss > _DIVERGENCE_FACTOR * (abs(state.first_loss) + 1):
            reference = f" (first epoch: {state.first_loss:.3g})" if state.epoch else ""
            raise TrainingError(
                f"Training diverged in epoch {state.epoch + 1}: loss={mean_loss:.3g}{reference} "
                f"with learning_rate={schedule.peak_learning_rate:g}. Decrease `learning_rate`."
            )
        if state.epoch == 0:
            state.first_loss = mean_loss
        return progress_fraction

    def _run_validation(
        self, objective: TrainingObjective, state: TrainingState, progress_fraction: float
    ) -> None:
        if objective.compute_validation_score is None:
            return
        self.network.eval()
        with torch.no_grad():
            score = float(objective.compute_validation_score())
        if math.isnan(score):
            return
        score = self.process_group.all_reduce_max(score)
        state.curve.append((state.epoch, score))
        self.context.report_validation(progress_fraction, score, f"epoch {state.epoch}")
        losses = [-value if objective.higher_is_better else value for _, value in state.curve]
        checks_since_best = losses[::-1].index(min(losses))
        state.is_finished |= checks_since_best >= _MAX_CHECKS_WITHOUT_IMPROVEMENT
        if not checks_since_best:
            weights = {} if state.is_finished else self.network.state_dict()
            state.best_weights = {name: tensor.clone() for name, tensor in weights.items()}


def _is_validation_due(epoch: int, epoch_count: int) -> bool:
    """Return True for at most `_VALIDATIONS_PER_PHASE` evenly spaced epochs."""
    return epoch * _VALIDATIONS_PER_PHASE % epoch_count < _VALIDATIONS_PER_PHASE


class TimeBudget:
    """A duration that all processes of `process_group` measure identically."""

    def __init__(self, process_group: ProcessGroup, seconds: float) -> None:
        self.process_group, self.seconds, self.start = process_group, seconds, time.monotonic()

    def get_elapsed_fraction(self) -> float:
        if self.seconds == math.inf:
            return 0.0
        fraction = (time.monotonic() - self.start) / max(self.seconds, 1e-9)
        return self.process_group.all_reduce_max(fraction)


def create_balanced_batches(
    row_lengths: Array, batch_size: int, rng: np.random.Generator
) -> list[Array]:
    """Return random batches of at most `batch_size` row indices with similar total `row_lengths`.

    Rows are sorted by randomly scaled length and assigned round-robin.
    """
    batch_count = math.ceil(len(row_lengths) / batch_size)
    order = np.argsort((row_lengths + 1) * rng.uniform(1, 2, len(row_lengths)))
    return [np.sort(order[first::batch_count]) for first in rng.permutation(batch_count)]
