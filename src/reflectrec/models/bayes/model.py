"""The model `bayes-mf`."""

from typing import Self

from reflectrec.data.statistics import DatasetStatistics
from reflectrec.execution import memory
from reflectrec.execution.context import RunContext
from reflectrec.models.base import Model
from reflectrec.models.bayes.config import BayesMFConfig
from reflectrec.models.bayes.defaults import (
    estimate_memory_bytes,
    resolve_defaults,
    resolve_ensemble_defaults,
)
from reflectrec.models.fit_result import FitResult
from reflectrec.models.scorer import Predictor
from reflectrec.models.training_data import TrainingData
from reflectrec.models.wrappers.temporal_bias import fit_temporal_bias


class BayesMF(BayesMFConfig, Model):
    """Bayesian matrix factorization, with priors that depend on which items were rated."""

    name = "bayes-mf"
    heads = ("rating",)

    @classmethod
    def create_member(cls, statistics: DatasetStatistics) -> Self:
        # The ensemble adds one temporal bias for all its members.
        return resolve_ensemble_defaults(cls(use_time=False), statistics)

    def fit_rating(self, training_data: TrainingData, context: RunContext) -> FitResult[Predictor]:
        from reflectrec.models.bayes.train import fit_bayes_mf

        required_bytes = estimate_memory_bytes(self, training_data.full.statistics)
        memory.require_bytes(required_bytes, self.name, "Decrease `rank` or `taste_features`.")
        result = fit_bayes_mf(
            resolve_defaults(self, training_data.train.statistics), training_data, context
        )
        return fit_temporal_bias(result, training_data) if self.use_time else result
