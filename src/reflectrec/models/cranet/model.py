"""The models `cranet` and `autorec`. PyTorch is imported only to fit them."""

from typing import Literal, cast

import numpy as np

from reflectrec.execution.context import RunContext
from reflectrec.models.autoencoder.defaults import (
    MatrixShape,
    list_candidate_configs,
    require_memory,
)
from reflectrec.models.autoencoder.model import Autoencoder
from reflectrec.models.baselines.scorer import PopularityRanker
from reflectrec.models.cranet.config import CRANetConfig
from reflectrec.models.cranet.defaults import resolve_defaults, resolve_ranking_defaults
from reflectrec.models.cranet.scorer import CRANetRanker
from reflectrec.models.fit_result import FitResult
from reflectrec.models.removal import Removal
from reflectrec.models.scorer import Predictor, Ranker
from reflectrec.models.training_data import TrainingData
from reflectrec.models.wrappers.new_items import extend_to_new_items


class CRANet(CRANetConfig, Autoencoder):
    """The reflection-augmented autoencoder of Xia et al."""

    name = "cranet"
    heads = ("rating", "ranking")

    def fit_rating(self, training_data: TrainingData, context: RunContext) -> FitResult[Predictor]:
        statistics = training_data.train.statistics
        candidates = list_candidate_configs(self, statistics, self.orientation, resolve_defaults)
        from reflectrec.models.cranet.train import fit_rating_head

        return fit_rating_head(candidates, training_data, context)

    def fit_ranking(self, training_data: TrainingData, context: RunContext) -> FitResult[Ranker]:
        statistics = training_data.train.statistics
        config = resolve_ranking_defaults(self, statistics)
        require_memory(config, MatrixShape(0, 2 * statistics.n_items, statistics.pair_count))
        from reflectrec.models.cranet.train import fit_ranking_head

        return fit_ranking_head(config, training_data, context)

    def refit_ranking(self, ranker: Ranker, removal: Removal, context: RunContext) -> Ranker:
        """Keep the gradient-trained weights of the items that remain."""
        training_data = removal.training_data

        def prune_network(component: Ranker) -> Ranker:
            network = cast(CRANetRanker, component)
            # Items that an update added follow the trained ones, and have no weights.
            item_indices = removal.item_indices[removal.item_indices < len(network.outputs)]
            if not len(item_indices):
                return self.fit_ranking(training_data, context).final_scorer
            pairs = training_data.full.select_items(np.arange(len(item_indices)))
            previous_counts, counts = (
                PopularityRanker.from_interactions(
                    each, training_data.positive_threshold
                ).positive_counts
                for each in (removal.previous_interactions, pairs)
            )
            network = network.select_items(item_indices, pairs)
            network = network.downdate_biases(previous_counts[item_indices], counts)
            return extend_to_new_items(network, len(item_indices), training_data)

        return ranker.refit_components(prune_network, training_data)


class AutoRec(CRANet):
    """CRANet without its reflection, which the paper calls CRANet-R."""

    name = "autorec"

    reflection: Literal["none"] = "none"
    """Unobserved entries are not imputed."""
