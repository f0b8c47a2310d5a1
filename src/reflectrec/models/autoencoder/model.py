"""The base of the autoencoder models."""

from typing import cast

from reflectrec.execution.context import RunContext
from reflectrec.models.autoencoder.config import AutoencoderConfig
from reflectrec.models.autoencoder.refit import refit_factors
from reflectrec.models.base import Model
from reflectrec.models.factors import FactorPredictor
from reflectrec.models.removal import Removal
from reflectrec.models.scorer import Predictor


class Autoencoder(AutoencoderConfig, Model):
    def refit_rating(
        self, predictor: Predictor, removal: Removal, context: RunContext
    ) -> Predictor:
        """Keep the gradient-trained weights, and recompute everything else."""
        return predictor.refit_components(
            lambda factors: refit_factors(cast(FactorPredictor, factors), self.baseline, removal),
            removal.training_data,
        )
