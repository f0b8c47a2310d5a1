"""From a table of ratings to an accurate, evaluated recommender.

>>> model = reflectrec.train("ratings.csv")
>>> model.recommend(["42"], k=10)

Names are imported when first used, so importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from reflectrec.errors import (
    DataError,
    ModelFileError,
    OutputError,
    PluginError,
    ReflectrecError,
    SettingsError,
    TrainingError,
)

if TYPE_CHECKING:
    from reflectrec.data.dataset import Dataset
    from reflectrec.evaluation.api import evaluate, study, tune
    from reflectrec.evaluation.estimator import RatingRegressor as RatingRegressor
    from reflectrec.evaluation.result import Evaluation
    from reflectrec.models.baselines.bias import Bias
    from reflectrec.models.baselines.popular import Popular
    from reflectrec.models.bayes.model import BayesMF
    from reflectrec.models.cranet.model import AutoRec, CRANet
    from reflectrec.models.dccr.model import DAE, DCCR
    from reflectrec.models.ensemble.model import Auto
    from reflectrec.models.linear.als import ALS
    from reflectrec.models.linear.ease import EASE
    from reflectrec.models.linear.graph import GraphFilter
    from reflectrec.models.linear.slim import SLIM
    from reflectrec.recommender.api import read, train
    from reflectrec.recommender.loading import load, lock
    from reflectrec.recommender.recommender import Recommender
    from reflectrec.serving.server import serve as serve

# Without the names that need an extra, so that `import *` works on any install.
__all__ = [
    "ALS",
    "DAE",
    "DCCR",
    "EASE",
    "SLIM",
    "Auto",
    "AutoRec",
    "BayesMF",
    "Bias",
    "CRANet",
    "DataError",
    "Dataset",
    "Evaluation",
    "GraphFilter",
    "ModelFileError",
    "OutputError",
    "PluginError",
    "Popular",
    "Recommender",
    "ReflectrecError",
    "SettingsError",
    "TrainingError",
    "evaluate",
    "load",
    "lock",
    "read",
    "study",
    "train",
    "tune",
]

_MODULES = {
    "data.dataset": "Dataset",
    "recommender.api": "read train",
    "recommender.loading": "load lock",
    "recommender.recommender": "Recommender",
    "models.baselines.bias": "Bias",
    "models.baselines.popular": "Popular",
    "models.bayes.model": "BayesMF",
    "models.cranet.model": "CRANet AutoRec",
    "models.dccr.model": "DCCR DAE",
    "models.ensemble.model": "Auto",
    "models.linear.als": "ALS",
    "models.linear.ease": "EASE",
    "models.linear.graph": "GraphFilter",
    "models.linear.slim": "SLIM",
    "evaluation.api": "evaluate tune study",
    "evaluation.result": "Evaluation",
    "evaluation.estimator": "RatingRegressor",
    "serving.server": "serve",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    for module, names in _MODULES.items():
        if name in names.split():
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
