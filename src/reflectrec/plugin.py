"""The public API for models from other packages. See docs/plugins.md.

Importing this module does not import PyTorch. `Trainer` and `TrainingObjective` do, on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from reflectrec.arrays import Array
from reflectrec.data.attributes import AttributeTable
from reflectrec.data.events import EventLog
from reflectrec.data.histories import Histories
from reflectrec.data.interactions import Interactions
from reflectrec.data.scale import MAX_RATING, MIN_RATING
from reflectrec.data.statistics import DatasetStatistics
from reflectrec.errors import TrainingError
from reflectrec.execution.context import RunContext
from reflectrec.models.base import Model
from reflectrec.models.config import FunnelConfig, Search
from reflectrec.models.fit_result import FitResult
from reflectrec.models.query_batch import QueryBatch
from reflectrec.models.registry import register_model
from reflectrec.models.removal import Removal
from reflectrec.models.scorer import Predictor, Ranker
from reflectrec.models.training_data import TrainingData, is_positive
from reflectrec.models.validation import compute_validation_ndcg, compute_validation_rmse
from reflectrec.ops.csr import CSRMatrix
from reflectrec.serialization.base import Serializable, declare_array
from reflectrec.training.schedule import Schedule

if TYPE_CHECKING:
    from reflectrec.training.trainer import Trainer as Trainer
    from reflectrec.training.trainer import TrainingObjective as TrainingObjective

__all__ = [
    "MAX_RATING",
    "MIN_RATING",
    "Array",
    "AttributeTable",
    "CSRMatrix",
    "DatasetStatistics",
    "EventLog",
    "FitResult",
    "FunnelConfig",
    "Histories",
    "Interactions",
    "Model",
    "Predictor",
    "QueryBatch",
    "Ranker",
    "Removal",
    "RunContext",
    "Schedule",
    "Search",
    "Serializable",
    "TrainingData",
    "TrainingError",
    "compute_validation_ndcg",
    "compute_validation_rmse",
    "declare_array",
    "is_positive",
    "register_model",
]


def __getattr__(name: str) -> Any:
    if name in ("Trainer", "TrainingObjective"):
        return getattr(import_module("reflectrec.training.trainer"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
