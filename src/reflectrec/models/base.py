"""The base of every model: its settings, and the methods that fit its heads."""

from typing import Any, ClassVar, Self

from reflectrec.data.statistics import DatasetStatistics
from reflectrec.errors import SettingsError
from reflectrec.execution.context import RunContext
from reflectrec.models.config import ModelConfig
from reflectrec.models.fit_result import FitResult
from reflectrec.models.head import Head
from reflectrec.models.removal import Removal
from reflectrec.models.scorer import Predictor, Ranker
from reflectrec.models.training_data import TrainingData


class Model(ModelConfig):
    """A subclass sets `name` and `heads`, and implements the fit method of each head."""

    heads: ClassVar[tuple[Head, ...]]

    @classmethod
    def create_member(cls, statistics: DatasetStatistics) -> Self:
        """Return the settings with which `auto` trains this model. By default, the defaults."""
        return cls()

    def fit_rating(self, training_data: TrainingData, context: RunContext) -> FitResult[Predictor]:
        """Fit the rating head. Every row of `training_data` has a rating."""
        raise SettingsError(f"{self.name} has no rating head. Set `task='ranking'`.")

    def fit_ranking(self, training_data: TrainingData, context: RunContext) -> FitResult[Ranker]:
        """Fit the ranking head."""
        raise SettingsError(f"{self.name} has no ranking head. Set `task='rating'`.")

    def fit_head(
        self, head: Head, training_data: TrainingData, context: RunContext
    ) -> FitResult[Any]:
        return (self.fit_rating if head == "rating" else self.fit_ranking)(training_data, context)

    def refit_rating(
        self, predictor: Predictor, removal: Removal, context: RunContext
    ) -> Predictor:
        """Return the rating head for the data that `removal` leaves. By default, a new fit.

        `predictor` is the trained head, without the rows of the removed users and items.
        """
        return self.fit_rating(removal.training_data, context).final_scorer

    def refit_ranking(self, ranker: Ranker, removal: Removal, context: RunContext) -> Ranker:
        """Return the ranking head for the data that `removal` leaves. By default, a new fit.

        `ranker` is the trained head, over the items before the removal.
        """
        return self.fit_ranking(removal.training_data, context).final_scorer
