"""The models `dae` and `dccr`. PyTorch is imported only to fit them."""

from reflectrec.execution.context import RunContext
from reflectrec.models.autoencoder.defaults import list_candidate_configs
from reflectrec.models.autoencoder.model import Autoencoder
from reflectrec.models.dccr.config import DAEConfig, DCCRConfig
from reflectrec.models.dccr.defaults import resolve_defaults
from reflectrec.models.fit_result import FitResult
from reflectrec.models.scorer import Predictor
from reflectrec.models.training_data import TrainingData


class DAE(DAEConfig, Autoencoder):
    """One of DCCR's denoising autoencoders alone: U-DAE or I-DAE."""

    name = "dae"
    heads = ("rating",)

    def fit_rating(self, training_data: TrainingData, context: RunContext) -> FitResult[Predictor]:
        statistics = training_data.train.statistics
        candidates = list_candidate_configs(self, statistics, self.orientation, resolve_defaults)
        from reflectrec.models.autoencoder.train import fit_autoencoder
        from reflectrec.models.dccr.branch import create_trainer

        return fit_autoencoder(candidates, create_trainer, training_data, context)


class DCCR(DCCRConfig, Autoencoder):
    """The deep collaborative conjunctive recommender of Wang et al."""

    name = "dccr"
    heads = ("rating",)

    def fit_rating(self, training_data: TrainingData, context: RunContext) -> FitResult[Predictor]:
        from reflectrec.models.dccr.train import fit_dccr

        return fit_dccr(self, training_data, context)
