"""SLIM with feature selection (Ning and Karypis 2011): EASE's regressions, on neighbors only."""

from collections.abc import Callable
from typing import Self

import numpy as np

from reflectrec.data.interactions import Interactions
from reflectrec.data.statistics import DatasetStatistics
from reflectrec.execution import memory
from reflectrec.execution.context import RunContext
from reflectrec.models.fit_result import FitResult
from reflectrec.models.linear.config import SLIMConfig
from reflectrec.models.linear.defaults import estimate_l2
from reflectrec.models.linear.model import ItemRegressionModel
from reflectrec.models.linear.scorer import SparseItemRanker
from reflectrec.models.scorer import Ranker
from reflectrec.models.signals import InteractionWeighting
from reflectrec.models.training_data import TrainingData
from reflectrec.ops import sparse
from reflectrec.ops.spectral import normalize_by_degree

# A neighbor that is this much more popular than the item gets almost no weight, but costs a pass
# over all its users. Without such neighbors, the work is linear in the interactions.
_MAX_POPULARITY_RATIO = 100


class SLIM(SLIMConfig, ItemRegressionModel):
    """Each item is a non-negative ridge regression on its nearest items by cosine."""

    name = "slim"
    l2_factor = 10

    @classmethod
    def create_member(cls, statistics: DatasetStatistics) -> Self:
        # The ensemble compensates for an inexact λ, and a search would triple the time.
        return cls(l2=round(estimate_l2(statistics, cls.l2_factor), 1))

    def fit_ranking(self, training_data: TrainingData, context: RunContext) -> FitResult[Ranker]:
        full = training_data.full
        memory.require_bytes(
            40 * (len(full) + full.n_items * self.neighbors), self.name, "Decrease `neighbors`."
        )
        return self.fit_with_l2_search(training_data, context)

    def create_solver(
        self, pairs: Interactions, weighting: InteractionWeighting
    ) -> Callable[[float], Ranker]:
        by_user, item_counts = self.build_weighted_matrix(pairs, weighting), pairs.item_counts
        normalized = by_user.with_values(by_user.values * normalize_by_degree(by_user, 0).values)
        neighbors = sparse.find_nearest_columns(normalized, self.neighbors)
        max_counts = _MAX_POPULARITY_RATIO * np.repeat(item_counts, neighbors.row_lengths)
        neighbors = sparse.select_entries(neighbors, item_counts[neighbors.indices] <= max_counts)
        by_item = sparse.transpose(by_user)

        def solve_for_l2(l2: float) -> Ranker:
            weights = sparse.solve_nonnegative_ridge(by_item, neighbors, l2, self.sweeps)
            return SparseItemRanker(weighting, sparse.transpose(weights), None)

        return solve_for_l2
