"""The bases of the linear ranking models."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from reflectrec.data.interactions import Interactions
from reflectrec.execution.context import RunContext
from reflectrec.models.base import Model
from reflectrec.models.fit_result import FitResult
from reflectrec.models.linear.config import ItemRegressionConfig, LinearConfig
from reflectrec.models.linear.defaults import estimate_l2
from reflectrec.models.linear.search import run_hill_climbing
from reflectrec.models.removal import Removal
from reflectrec.models.scorer import Ranker
from reflectrec.models.signals import InteractionWeighting
from reflectrec.models.training_data import TrainingData
from reflectrec.ops.csr import CSRMatrix


class LinearModel(LinearConfig, Model):
    heads = ("ranking",)
    searched_settings: ClassVar[tuple[str, ...]] = ()  # those chosen on validation rows

    def create_weighting(self, training_data: TrainingData) -> InteractionWeighting:
        return InteractionWeighting(training_data.positive_threshold, self.unliked_weight)

    def refit_ranking(self, ranker: Ranker, removal: Removal, context: RunContext) -> Ranker:
        """Solve again with the settings that training chose, without a new search."""
        settings = {name: removal.report["settings"][name] for name in self.searched_settings}
        training_data = (
            removal.training_data.merge_validation() if settings else removal.training_data
        )
        return self.apply_defaults(**settings).fit_ranking(training_data, context).final_scorer


class ItemRegressionModel(ItemRegressionConfig, LinearModel):
    """Each item is a ridge regression on other items."""

    searched_settings = ("l2",)
    l2_factor: ClassVar[float]  # for `estimate_l2`

    @abstractmethod
    def create_solver(
        self, pairs: Interactions, weighting: InteractionWeighting
    ) -> Callable[[float], Ranker]:
        """Do the work that does not depend on λ, and return a function from λ to the ranker."""

    def fit_with_l2_search(
        self, training_data: TrainingData, context: RunContext
    ) -> FitResult[Ranker]:
        initial_l2 = estimate_l2(training_data.full.statistics, self.l2_factor)
        values = (
            [self.l2] if self.l2 else [float(f"{initial_l2 * 2.0**n:.2g}") for n in range(-6, 7)]
        )
        weighting = self.create_weighting(training_data)
        l2, ranker = run_hill_climbing(
            values,
            self.create_solver(training_data.train, weighting),
            training_data,
            context.allocate_time(0.6),
        )
        if not len(training_data.validation):
            return FitResult(ranker, ranker, {"l2": l2})
        return FitResult(ranker, self.create_solver(training_data.full, weighting)(l2), {"l2": l2})

    def build_weighted_matrix(
        self, pairs: Interactions, weighting: InteractionWeighting
    ) -> CSRMatrix:
        """Return the users × items matrix, each row scaled by the square root of its weight."""
        matrix = weighting.weigh_pairs(pairs)
        weights = matrix.row_lengths.clip(1) ** -float(self.heavy_user_power)
        weights /= np.average(weights, weights=matrix.row_lengths)
        return matrix.with_values(matrix.values * np.repeat(np.sqrt(weights), matrix.row_lengths))
