"""The rating baseline: the mean rating, plus a bias per user and a bias per item."""

from typing import Annotated

from pydantic import PositiveFloat

from reflectrec.execution.context import RunContext
from reflectrec.models.base import Model
from reflectrec.models.baselines.train import solve_biases
from reflectrec.models.config import Search
from reflectrec.models.fit_result import FitResult
from reflectrec.models.scorer import Predictor
from reflectrec.models.training_data import TrainingData


class Bias(Model):
    """r(u, i) = mean + b_u + b_i, by ridge regression."""

    name = "bias"
    heads = ("rating",)

    user_damping: Annotated[PositiveFloat | None, Search(0.5, 50, log=True)] = None
    """The L2 coefficient of the user biases, in pseudo-ratings. Estimated from the data."""
    item_damping: Annotated[PositiveFloat | None, Search(0.5, 50, log=True)] = None
    """The same for items."""

    def fit_rating(self, training_data: TrainingData, context: RunContext) -> FitResult[Predictor]:
        dampings = self.user_damping, self.item_damping
        predictor = solve_biases(training_data.full, *dampings)
        settings = {"user_damping": predictor.user_damping, "item_damping": predictor.item_damping}
        return FitResult(solve_biases(training_data.train, *dampings), predictor, settings)
