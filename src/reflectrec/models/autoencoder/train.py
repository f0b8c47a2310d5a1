"""Trains a rating autoencoder: each candidate is validated, and the best continues on all rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from reflectrec.data.interactions import Interactions
from reflectrec.data.rows import Entity
from reflectrec.data.scale import MAX_RATING, MIN_RATING
from reflectrec.execution.context import RunContext
from reflectrec.metrics.error import compute_rmse
from reflectrec.models.autoencoder.config import AutoencoderConfig
from reflectrec.models.autoencoder.defaults import build_schedule
from reflectrec.models.autoencoder.inputs import AutoencoderInputs
from reflectrec.models.autoencoder.parameters import AutoencoderNetwork
from reflectrec.models.factors import FactorPredictor
from reflectrec.models.fit_result import FitResult
from reflectrec.models.scorer import Predictor
from reflectrec.models.shrinkage import estimate_shrinkage
from reflectrec.models.training_data import TrainingData
from reflectrec.training.isolation import limit_thread_pools
from reflectrec.training.kernel_trainer import KernelTrainer
from reflectrec.training.schedule import LearningCurve
from reflectrec.training.trainer import TrainingObjective

VALIDATION_PHASE_TIME_FRACTION = 0.75
_PRIOR_SHRINKAGE = 0.5


@dataclass
class AutoencoderTrainer:
    """One network, with the results of its validation phase."""

    network: AutoencoderNetwork
    gradient_trainer: KernelTrainer
    training_data: TrainingData
    curve: LearningCurve = ()
    shrinkage: float = 1.0
    validation_rmse: float = np.nan

    @cached_property
    def train_inputs(self) -> AutoencoderInputs:
        return self.build_inputs(self.training_data.train)

    def build_inputs(self, pairs: Interactions) -> AutoencoderInputs:
        config = self.network.config
        return AutoencoderInputs.from_interactions(
            pairs, self.network.orientation, config.baseline, config.inputs == "centered"
        )

    def build_objective(self, data: AutoencoderInputs) -> TrainingObjective:
        return TrainingObjective(
            data.ratings.row_lengths,
            lambda row_indices, rng: self.network.reconstruct_rows(data, row_indices, rng)[1],
        )

    def train_with_validation(self, time_fraction: float) -> None:
        objective = replace(
            self.build_objective(self.train_inputs),
            compute_validation_score=lambda: self.validate()[0],
        )
        schedule = build_schedule(self.network.config).split_phases()[0]
        self.curve = self.gradient_trainer.train("trial", objective, schedule, time_fraction)
        self.validation_rmse, self.shrinkage = self.validate()

    def validate(self) -> tuple[float, float]:
        """Return the validation RMSE, and the shrinkage at which it is measured."""
        pairs = self.training_data.warm_validation
        baselines, corrections = self.network.decompose_predictions(self.train_inputs, pairs)
        shrinkage = 1.0
        if self.network.config.baseline == "biases":
            shrinkage = estimate_shrinkage(corrections, pairs.ratings - baselines, _PRIOR_SHRINKAGE)
        predictions = self.network.apply_output_activation(baselines + shrinkage * corrections)
        predictions = predictions.clip(MIN_RATING, MAX_RATING)
        return compute_rmse(predictions, pairs.ratings) if len(pairs) else np.nan, shrinkage

    def export_factors(self, data: AutoencoderInputs) -> FactorPredictor:
        noise_variance = 1.0 if np.isnan(self.validation_rmse) else self.validation_rmse**2
        return self.network.export_factors(data, self.shrinkage, noise_variance)

    def get_settings(self) -> dict[str, Any]:
        return self.network.config.model_dump(exclude_none=True) | {
            "orientation": self.network.orientation,
            "trust": self.shrinkage,
            "parameters": sum(weight.numel() for weight in self.network.parameters()),
        }


type TrainerFactory[Config, Result] = Callable[[Config, Entity, TrainingData, RunContext], Result]


def select_best_config[Config: AutoencoderConfig, Result: AutoencoderTrainer](
    candidate_configs: Sequence[tuple[Config, Entity]],
    create_trainer: TrainerFactory[Config, Result],
    training_data: TrainingData,
    context: RunContext,
) -> Result:
    """Train each candidate for an equal part of the time, and return the best one's trainer."""
    best = None
    for index, (config, orientation) in enumerate(candidate_configs):
        candidate_context = context
        if len(candidate_configs) > 1:
            child = context.create_child(f"{orientation}-{config.inputs}")
            candidate_context = replace(child, on_validation=None)
        trainer = create_trainer(config, orientation, training_data, candidate_context)
        trainer.train_with_validation(1 / (len(candidate_configs) - index))
        if best is None or trainer.validation_rmse < best.validation_rmse:
            best = trainer
        if np.isnan(best.validation_rmse):
            break
    assert best is not None
    return best


def fit_autoencoder[Config: AutoencoderConfig](
    candidate_configs: Sequence[tuple[Config, Entity]],
    create_trainer: TrainerFactory[Config, AutoencoderTrainer],
    training_data: TrainingData,
    context: RunContext,
) -> FitResult[Predictor]:
    with limit_thread_pools():
        validation_context = context.allocate_time(VALIDATION_PHASE_TIME_FRACTION)
        trainer = select_best_config(
            candidate_configs, create_trainer, training_data, validation_context
        )
        network, gradient_trainer = trainer.network, trainer.gradient_trainer
        validation_scorer = network.create_predictor(trainer.export_factors(trainer.train_inputs))
        del trainer.train_inputs
        gradient_trainer.context = replace(gradient_trainer.context, deadline=context.deadline)
        full_inputs = trainer.build_inputs(training_data.full)
        schedule = build_schedule(network.config).split_phases()[1]
        gradient_trainer.train("final", trainer.build_objective(full_inputs), schedule)
        final_scorer = network.create_predictor(trainer.export_factors(full_inputs))
    return FitResult(validation_scorer, final_scorer, trainer.get_settings(), trainer.curve)
