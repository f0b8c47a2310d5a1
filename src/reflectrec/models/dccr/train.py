"""DCCR's phases: pretraining, joint training, the fusion alone, and the branches on all rows."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from reflectrec.arrays import Array
from reflectrec.data.interactions import Interactions
from reflectrec.data.rows import Entity
from reflectrec.execution.context import RunContext
from reflectrec.models.autoencoder.defaults import build_schedule, list_candidate_configs
from reflectrec.models.autoencoder.inputs import AutoencoderInputs
from reflectrec.models.autoencoder.train import select_best_config
from reflectrec.models.dccr.branch import BranchTrainer, create_trainer
from reflectrec.models.dccr.config import DCCRConfig
from reflectrec.models.dccr.defaults import resolve_defaults
from reflectrec.models.dccr.joint import DCCRNetwork
from reflectrec.models.dccr.readout import RECONSTRUCTION_BLOCK_SIZE
from reflectrec.models.factors import FactorPredictor
from reflectrec.models.fit_result import FitResult
from reflectrec.models.scorer import Predictor
from reflectrec.models.training_data import TrainingData
from reflectrec.models.validation import compute_validation_rmse
from reflectrec.ops.backend import convert_like
from reflectrec.ops.embedding import gather_rows
from reflectrec.training.isolation import limit_thread_pools
from reflectrec.training.kernel_trainer import KernelTrainer
from reflectrec.training.schedule import LearningCurve, Schedule
from reflectrec.training.trainer import TrainingObjective

_FUSION_STEPS_PER_EPOCH = 16
_MAX_FUSION_BATCH_USERS = 20_000


def split_fusion_targets(
    training_data: TrainingData, rng: np.random.Generator
) -> tuple[TrainingData, Interactions]:
    """Return the branches' data, and the fusion's targets, which are removed from it.

    Masking a target only in the input is not enough, since the decoder would memorize it.
    """
    events, is_validation = training_data.events, training_data.is_validation
    if is_validation is None:
        is_validation = np.zeros(len(events), dtype=bool)
    is_target = np.zeros(len(events), dtype=bool)
    is_target[~is_validation] = TrainingData(training_data.train_events).split(rng).is_validation
    branch_data = replace(
        training_data,
        events=events.select_rows(~is_target),
        is_validation=is_validation[~is_target],
    )
    return branch_data, branch_data.select_warm(events.select_rows(is_target).aggregate_pairs())


def fit_dccr(
    config: DCCRConfig, training_data: TrainingData, context: RunContext
) -> FitResult[Predictor]:
    with limit_thread_pools():
        branch_data, targets = split_fusion_targets(training_data, context.create_rng(0))
        branch_trainers = (
            _prepare_branch(config, "user", branch_data, context.allocate_time(0.25)),
            _prepare_branch(config, "item", branch_data, context.allocate_time(0.4)),
        )
        center = float(training_data.train.ratings.mean())
        network = DCCRNetwork(config, branch_trainers, targets, center, context.create_rng(1))
        trainer = KernelTrainer(network, context, config.beta2)
        schedule, short_schedule = build_schedule(branch_trainers[1].network.config).split_phases()

        def export_branches(inputs: Sequence[AutoencoderInputs]) -> list[FactorPredictor]:
            return list(map(BranchTrainer.export_factors, branch_trainers, inputs, strict=True))

        inputs = [each.train_inputs for each in branch_trainers]
        item_lengths = inputs[1].ratings.row_lengths
        objective = TrainingObjective(item_lengths, network.compute_joint_loss)
        if config.pretrain:
            curve = branch_trainers[1].curve
            trainer.train(
                "joint", objective, replace(short_schedule, epochs=schedule.epochs // 10 + 1), 0.3
            )
        else:
            objective = replace(
                objective,
                compute_validation_score=lambda: compute_validation_rmse(
                    network.export_predictor(export_branches(inputs)), branch_data, warm=True
                ),
            )
            curve = trainer.train("joint", objective, schedule, 0.7)
        curve = _append_curve(
            curve, train_fusion(network, trainer, branch_data, export_branches(inputs))
        )
        inputs = [each.build_inputs(training_data.train) for each in branch_trainers]
        validation_scorer = network.export_predictor(export_branches(inputs))

        inputs = [each.build_inputs(training_data.full) for each in branch_trainers]
        objective = TrainingObjective(
            item_lengths, lambda items, rng: network.reconstruct_branches(inputs, items, rng)[2]
        )
        # Twice the default length, since both the validation rows and the targets are new.
        final_schedule = replace(
            short_schedule,
            epochs=2 * short_schedule.epochs,
            peak_learning_rate=1.5 * short_schedule.peak_learning_rate,
        )
        trainer.train("final", objective, final_schedule)
        final_scorer = network.export_predictor(export_branches(inputs))
    item_settings = branch_trainers[1].get_settings()
    settings = {
        "user": branch_trainers[0].get_settings(),
        "item": item_settings,
        "mix": network.mix.tolist(),
        "parameters": sum(weight.numel() for weight in network.parameters()),
        "hidden": item_settings["hidden"],
        "epochs": item_settings["epochs"],
    }
    return FitResult(validation_scorer, final_scorer, settings, curve)


def train_fusion(
    network: DCCRNetwork,
    trainer: KernelTrainer,
    training_data: TrainingData,
    branches: Sequence[FactorPredictor],
) -> LearningCurve:
    """Train the fusion alone, on the codes of uncorrupted inputs, as in a query."""
    network.fit_mix(branches)
    config, (user_branch, item_branch) = network.config, branches
    if not config.fusion_layers or not len(network.targets.values):
        return ()
    vectors = [
        convert_like(each, network.mix)
        for each in (user_branch.user_vectors, item_branch.item_vectors)
    ]
    decoders = [
        convert_like(each, network.mix)
        for each in (user_branch.item_vectors, item_branch.user_vectors)
    ]
    n_users, n_items = map(len, vectors)
    max_users, max_items = _MAX_FUSION_BATCH_USERS, math.ceil(n_items / _FUSION_STEPS_PER_EPOCH)
    if config.fuse == "clipped":
        max_users = RECONSTRUCTION_BLOCK_SIZE // n_items + 1
        max_items = min(max_items, RECONSTRUCTION_BLOCK_SIZE // n_users + 1)

    def compute_loss(items: Array, rng: np.random.Generator) -> Tensor:
        users = rng.choice(n_users, min(n_users, max_users), replace=False)
        batch_vectors = gather_rows(vectors[0], users), gather_rows(vectors[1], items)
        return network.compute_fusion_loss(users, items, batch_vectors, decoders)

    objective = TrainingObjective(
        network.targets.row_lengths,
        compute_loss,
        lambda: compute_validation_rmse(
            network.export_predictor(branches), training_data, warm=True
        ),
    )
    learning_rate = build_schedule(network.branch_trainers[1].network.config).peak_learning_rate
    return trainer.train(
        "fusion", objective, Schedule(config.fusion_epochs, max_items, learning_rate), 0.4
    )


def _prepare_branch(
    config: DCCRConfig, orientation: Entity, training_data: TrainingData, context: RunContext
) -> BranchTrainer:
    """Return one branch's trainer, after pretraining if `config` asks for it."""
    statistics, context = training_data.train.statistics, context.create_child(orientation)
    if statistics.is_dense:
        # Raw user vectors are less accurate alone, but tell the fusion which items were rated.
        config = config.apply_defaults(inputs="raw")
    candidates = list_candidate_configs(config, statistics, orientation, resolve_defaults)
    if config.pretrain:
        return select_best_config(candidates, create_trainer, training_data, context)
    return create_trainer(*candidates[0], training_data, context)


def _append_curve(first: LearningCurve, second: LearningCurve) -> LearningCurve:
    last_epoch = first[-1][0] if first else 0
    return (*first, *((last_epoch + epoch, score) for epoch, score in second))
