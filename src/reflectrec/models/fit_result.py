"""What fitting a head returns."""

from dataclasses import dataclass, field
from typing import Any

from reflectrec.models.scorer import Predictor, Ranker
from reflectrec.training.schedule import LearningCurve


@dataclass(frozen=True)
class MemberReport:
    """One member of an ensemble. The field names are keys of `Recommender.info`."""

    name: str
    score: float  # the validation RMSE or NDCG
    weight: float
    settings: dict[str, Any] = field(default_factory=dict)
    curve: LearningCurve = ()


@dataclass(frozen=True)
class FitResult[Scorer: Predictor | Ranker]:
    validation_scorer: Scorer  # fitted to `TrainingData.train`; scored on the validation rows
    final_scorer: Scorer  # fitted to `TrainingData.full`; saved in the model file
    settings: dict[str, Any] = field(default_factory=dict)  # those computed from the data
    curve: LearningCurve = ()
    members: tuple[MemberReport, ...] = ()
