"""`Trainer` with plain PyTorch networks and `torch.optim` optimizers."""

import math
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from reflectrec.errors import TrainingError
from reflectrec.execution.context import RunContext
from reflectrec.execution.threads import use_threads
from reflectrec.training import checkpoints
from reflectrec.training.schedule import Schedule
from reflectrec.training.trainer import Trainer, TrainingObjective

EXAMPLE_COUNT = 64
INPUTS = torch.from_numpy(np.random.default_rng(0).standard_normal((EXAMPLE_COUNT, 4), "f"))
TARGETS = INPUTS[:, 0] - 2 * INPUTS[:, 1]
SCHEDULE = Schedule(epochs=7, batch_size=16, peak_learning_rate=0.05)
CONTEXT = RunContext(device="cpu")


class RegressionNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(4, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 1)
        )
        self.scale = nn.Parameter(torch.tensor(1.0))

    def forward(self, example_indices):
        inputs = INPUTS[example_indices].to(self.scale.dtype)
        return self.scale * self.layers(inputs).squeeze(1)


class SparseEmbeddingNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(EXAMPLE_COUNT, 1, sparse=True)

    def forward(self, example_indices):
        return self.embedding(example_indices).squeeze(1)


class ScalarNetwork(nn.Module):
    """One weight, which every step increases."""

    def __init__(self):
        super().__init__()
        self.weight, self.batches = nn.Parameter(torch.zeros(1)), []

    def compute_loss(self, batch, _):
        self.batches.append(batch)
        return -self.weight.sum()


class InterruptionError(Exception):
    pass


def create_grouped_adam(network):
    groups = [{"params": network.layers.parameters()}, {"params": [network.scale], "lr_scale": 0.1}]
    return torch.optim.Adam(groups)


def create_trainer(context=CONTEXT, **options):
    return Trainer(RegressionNetwork, context, create_grouped_adam, **options)


def compute_squared_errors(network, example_indices):
    example_indices = torch.from_numpy(example_indices)
    return (network(example_indices) - TARGETS[example_indices]).square()


def compute_mse(network):
    return compute_squared_errors(network, np.arange(EXAMPLE_COUNT)).mean().item()


def create_objective(network, compute_validation_score=None):
    return TrainingObjective(
        np.ones(EXAMPLE_COUNT),
        lambda batch, _: compute_squared_errors(network, batch).sum(),
        compute_validation_score or (lambda: compute_mse(network)),
    )


def run_phase(trainer, compute_validation_score=None):
    objective = create_objective(trainer.network, compute_validation_score)
    return trainer.train("trial", objective, SCHEDULE)


def assert_identical(actual, expected):
    """Compare nested tensors by value, shape and dtype."""
    assert_close(actual, expected, rtol=0, atol=0)


def test_epoch_visits_each_example_once():
    trainer = Trainer(ScalarNetwork, CONTEXT)
    objective = TrainingObjective(np.arange(23), trainer.network.compute_loss)
    trainer.train("trial", objective, Schedule(1, 5, 0.1))
    assert sorted(np.concatenate(trainer.network.batches)) == list(range(23))
    assert max(map(len, trainer.network.batches)) == 5


def test_training_reduces_error():
    trainer = create_trainer()
    initial_error = compute_mse(trainer.network)
    run_phase(trainer)
    assert compute_mse(trainer.network) < 0.1 * initial_error


def test_lr_scale_multiplies_scheduled_rate():
    trainer, rates = create_trainer(), []
    trainer.optimizer.register_step_pre_hook(
        lambda optimizer, *_: rates.append([group["lr"] for group in optimizer.param_groups])
    )
    run_phase(trainer, lambda: math.nan)
    expected = [SCHEDULE.compute_learning_rate((step + 0.5) / 28) for step in range(28)]
    np.testing.assert_allclose(rates, np.outer(expected, [1, 0.1]))


def test_weights_depend_only_on_seed():
    def train_weights(seed, host_seed):
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(host_seed)
            run_phase(trainer := create_trainer(replace(CONTEXT, seed=seed)))
        return trainer.network.state_dict()

    expected = train_weights(seed=1, host_seed=0)
    assert_identical(train_weights(seed=1, host_seed=5), expected)
    other_weights = train_weights(seed=2, host_seed=0)
    assert not torch.equal(other_weights["layers.0.weight"], expected["layers.0.weight"])


def test_indexing_gradient_is_deterministic_on_several_threads():
    """By default, PyTorch's threads add to a repeated index in no fixed order."""
    rng = np.random.default_rng(0)
    indices = torch.from_numpy(rng.integers(50, size=20_000))
    targets = torch.from_numpy(rng.standard_normal((20_000, 64), "f"))

    def train_weights():
        trainer = Trainer(lambda: nn.Embedding(50, 64), CONTEXT)
        weight = trainer.network.weight
        objective = TrainingObjective(
            np.ones(1), lambda *_: (weight[indices] - targets).square().sum()
        )
        with use_threads(2):
            trainer.train("trial", objective, Schedule(5, 1, 0.1))
        return weight

    assert_identical(train_weights(), train_weights())


def test_random_validation_score_is_seeded():
    first, second = (run_phase(create_trainer(), lambda: torch.rand(()).item()) for _ in range(2))
    assert first == second


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_host_state_is_restored(host_thread_count, is_interrupted):
    def get_host_state():
        return (
            torch.get_rng_state().tolist(),
            torch.get_num_threads(),
            torch.get_deterministic_debug_mode(),
            torch.utils.deterministic.fill_uninitialized_memory,
        )

    def compute_random_score():
        score = torch.rand(()).item()
        if is_interrupted:
            raise InterruptionError
        return score

    expected = get_host_state()
    with use_threads(2), pytest.raises(InterruptionError) if is_interrupted else nullcontext():
        run_phase(create_trainer(), compute_random_score)
    assert get_host_state() == expected


@pytest.mark.parametrize(("thread_policy", "expected"), [("torch", 2), ("kernels", 1)])
def test_thread_policy_sets_torch_thread_count(host_thread_count, thread_policy, expected):
    thread_counts = set()

    def create_network():
        thread_counts.add(torch.get_num_threads())
        network = RegressionNetwork()
        network.register_forward_hook(lambda *_: thread_counts.add(torch.get_num_threads()))
        return network

    with use_threads(2):
        run_phase(Trainer(create_network, CONTEXT, thread_policy=thread_policy))
    assert thread_counts == {expected}


def test_validation_runs_in_eval_mode_without_gradients():
    trainer, modes = create_trainer(), []
    trainer.network.layers[3].register_forward_hook(
        lambda dropout, *_: modes.append((dropout.training, torch.is_grad_enabled()))
    )
    run_phase(trainer, lambda: 0 * compute_mse(trainer.network))  # constant, so no early stop
    assert modes == ([(True, True)] * 4 + [(False, False)]) * SCHEDULE.epochs
    assert not trainer.network.training


def test_early_stopping_returns_to_best_score():
    trainer = Trainer(ScalarNetwork, CONTEXT)
    network = trainer.network
    objective = TrainingObjective(
        np.ones(4), network.compute_loss, lambda: abs(network.weight.item() - 0.3)
    )
    curve = trainer.train("trial", objective, Schedule(21, 4, 0.1))
    assert curve[-1][0] < 21
    assert objective.compute_validation_score() == min(score for _, score in curve) < curve[-1][1]


@pytest.mark.parametrize("higher_is_better", [False, True])
def test_early_stopping_restores_best_state_dict(higher_is_better):
    trainer, snapshots = create_trainer(), []

    def compute_score():
        snapshots.append(deepcopy(trainer.network.state_dict()))
        distance = abs(len(snapshots) - 2)  # the second epoch is the best
        return -distance if higher_is_better else distance

    objective = create_objective(trainer.network, compute_score)
    curve = trainer.train("trial", replace(objective, higher_is_better=higher_is_better), SCHEDULE)
    assert [epoch for epoch, _ in curve] == [1, 2, 3, 4, 5]
    assert_identical(trainer.network.state_dict(), snapshots[1])


@pytest.mark.parametrize(
    ("create_network", "create_optimizer"),
    [
        pytest.param(RegressionNetwork, create_grouped_adam, id="adam"),
        pytest.param(
            RegressionNetwork,
            lambda network: torch.optim.SGD(network.parameters(), momentum=0.5),
            id="sgd",
        ),
        pytest.param(lambda: RegressionNetwork().bfloat16(), create_grouped_adam, id="bfloat16"),
        pytest.param(  # its step count is a Python integer
            SparseEmbeddingNetwork,
            lambda network: torch.optim.SparseAdam(network.parameters()),
            id="sparse adam",
        ),
    ],
)
@pytest.mark.parametrize("best_epoch", [2, 7])
def test_resumed_training_is_bit_identical(
    tmp_path, monkeypatch, create_network, create_optimizer, best_epoch
):
    monkeypatch.setattr(checkpoints, "_WORK_TO_SAVE_TIME_RATIO", 0)

    def train_phases(directory, interrupted_step=None):
        """Return the trainer's results, and the status of each step that it ran."""
        statuses = []

        def record_progress(stage, progress_fraction, status):
            statuses.append(status)
            if len(statuses) == interrupted_step:
                raise InterruptionError

        context = replace(CONTEXT, checkpoint_directory=directory, progress=record_progress)
        trainer = Trainer(create_network, context, create_optimizer)
        curve = run_phase(trainer, lambda: abs(int(statuses[-1].split()[1]) - best_epoch))
        objective = replace(create_objective(trainer.network), compute_validation_score=None)
        trainer.train("final", objective, replace(SCHEDULE, epochs=2))
        optimizer_state = trainer.optimizer.state_dict()["state"]
        return (curve, trainer.network.state_dict(), optimizer_state), statuses

    expected, _ = train_phases(None)
    with pytest.raises(InterruptionError):
        train_phases(tmp_path, interrupted_step=17)
    actual, statuses = train_phases(tmp_path)
    assert statuses[0] == "epoch 4"
    assert_identical(actual, expected)
    actual, statuses = train_phases(tmp_path)
    assert not statuses
    assert_identical(actual, expected)


@pytest.mark.parametrize(
    ("example_count", "schedule"),
    [(0, SCHEDULE), (4, replace(SCHEDULE, epochs=0)), (4, replace(SCHEDULE, batch_size=0))],
)
def test_phase_without_steps_is_rejected(example_count, schedule):
    trainer = Trainer(ScalarNetwork, CONTEXT)
    objective = TrainingObjective(np.ones(example_count), trainer.network.compute_loss)
    with pytest.raises(TrainingError, match=f"Phase 'trial' has no steps: {example_count} exam"):
        trainer.train("trial", objective, schedule)
