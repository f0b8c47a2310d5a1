"""The ranking baseline: the same list for every user."""

from reflectrec.execution.context import RunContext
from reflectrec.models.base import Model
from reflectrec.models.baselines.scorer import PopularityRanker
from reflectrec.models.fit_result import FitResult
from reflectrec.models.scorer import Ranker
from reflectrec.models.training_data import TrainingData


class Popular(Model):
    """An item's score is the number of users who liked it, each counted by their strength."""

    name = "popular"
    heads = ("ranking",)

    def fit_ranking(self, training_data: TrainingData, context: RunContext) -> FitResult[Ranker]:
        threshold = training_data.positive_threshold
        return FitResult(
            PopularityRanker.from_interactions(training_data.train, threshold),
            PopularityRanker.from_interactions(training_data.full, threshold),
        )
