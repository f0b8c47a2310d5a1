"""Trains CRANet's two heads."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from reflectrec.data.interactions import Interactions
from reflectrec.data.rows import Entity
from reflectrec.execution.context import RunContext
from reflectrec.models.autoencoder.defaults import build_schedule
from reflectrec.models.autoencoder.train import (
    VALIDATION_PHASE_TIME_FRACTION,
    AutoencoderTrainer,
    fit_autoencoder,
)
from reflectrec.models.cranet.config import CRANetConfig
from reflectrec.models.cranet.parameters import CRANetwork
from reflectrec.models.cranet.ranking import RankingNetwork
from reflectrec.models.fit_result import FitResult
from reflectrec.models.scorer import Predictor, Ranker
from reflectrec.models.training_data import TrainingData
from reflectrec.models.validation import compute_validation_ndcg
from reflectrec.training.isolation import limit_thread_pools
from reflectrec.training.kernel_trainer import KernelTrainer
from reflectrec.training.trainer import TrainingObjective

# Above this, a step uses few rows of each table, so the optimizer skips the others.
_MAX_DENSE_UPDATE_ITEMS = 60_000


def create_trainer(
    config: CRANetConfig, orientation: Entity, training_data: TrainingData, context: RunContext
) -> AutoencoderTrainer:
    network = CRANetwork(
        config, orientation, training_data.train.to_csr(orientation), context.create_rng(0)
    )
    return AutoencoderTrainer(network, _create_gradient_trainer(network, context), training_data)


def fit_rating_head(
    candidate_configs: Sequence[tuple[CRANetConfig, Entity]],
    training_data: TrainingData,
    context: RunContext,
) -> FitResult[Predictor]:
    return fit_autoencoder(candidate_configs, create_trainer, training_data, context)


def fit_ranking_head(
    config: CRANetConfig, training_data: TrainingData, context: RunContext
) -> FitResult[Ranker]:
    with limit_thread_pools():
        network = RankingNetwork(config, training_data, context.create_rng(0))
        touched_only = training_data.full.n_items > _MAX_DENSE_UPDATE_ITEMS
        trainer = _create_gradient_trainer(network, context, touched_only)
        validation_schedule, final_schedule = build_schedule(config).split_phases()
        objective = replace(
            build_ranking_objective(network, training_data.train),
            compute_validation_score=lambda: compute_validation_ndcg(
                network.export_ranker(copy=False), training_data
            ),
        )
        curve = trainer.train(
            "trial", objective, validation_schedule, VALIDATION_PHASE_TIME_FRACTION
        )
        validation_scorer = network.export_ranker()
        trainer.train("final", build_ranking_objective(network, training_data.full), final_schedule)
    settings = config.model_dump(exclude_none=True) | {
        "orientation": "user",
        "parameters": sum(weight.numel() for weight in network.parameters()),
    }
    return FitResult(validation_scorer, network.export_ranker(), settings, curve)


def build_ranking_objective(network: RankingNetwork, pairs: Interactions) -> TrainingObjective:
    compute_loss = partial(network.compute_ranking_loss, pairs)
    return TrainingObjective(pairs.user_counts, compute_loss, higher_is_better=True)


def _create_gradient_trainer(
    network: CRANetwork, context: RunContext, touched_only: bool = False
) -> KernelTrainer:
    config = network.config
    return KernelTrainer(
        network,
        context,
        config.beta2,
        penalty_interval=config.penalty_every or 1,
        touched_only=touched_only,
    )
