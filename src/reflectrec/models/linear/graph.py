"""A graph filter after GF-CF (Shen et al. 2021), for catalogs that are too large for EASE."""

from dataclasses import replace
from functools import partial

import numpy as np

from reflectrec.arrays import Array
from reflectrec.data.interactions import Interactions
from reflectrec.execution import memory
from reflectrec.execution.context import RunContext
from reflectrec.execution.threads import use_serial_blas
from reflectrec.models.fit_result import FitResult
from reflectrec.models.linear.config import GraphFilterConfig
from reflectrec.models.linear.model import LinearModel
from reflectrec.models.linear.scorer import ProjectionRanker, SparseItemRanker
from reflectrec.models.linear.search import run_hill_climbing
from reflectrec.models.scorer import Ranker
from reflectrec.models.signals import InteractionWeighting
from reflectrec.models.training_data import TrainingData
from reflectrec.ops import sparse
from reflectrec.ops.spectral import compute_truncated_svd, normalize_by_degree

_INPUT_DEGREE_POWER = -0.2
_POPULARITY_POWERS = -0.15, 0.0, 0.15, 0.3, 0.45, 0.6, 0.75
_PROJECTION_WEIGHTS = 0.0, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0
_MAX_SEARCHED_RANK = 256


class GraphFilter(GraphFilterConfig, LinearModel):
    """scores = history·NᵀN + weight·(the history projected on N's top right singular vectors).

    N is the interaction matrix divided by powers of the users' and the items' degrees.
    """

    name = "graph-filter"
    searched_settings = ("popularity_power", "rank", "projection_weight")

    def fit_ranking(self, training_data: TrainingData, context: RunContext) -> FitResult[Ranker]:
        full = training_data.full
        rank = max_rank = _MAX_SEARCHED_RANK if self.rank is None else self.rank
        required_bytes = 40 * (len(full) + full.n_items * self.neighbors)
        required_bytes += 16 * rank * (full.n_users + full.n_items)
        memory.require_bytes(required_bytes, self.name, "Decrease `neighbors` or `rank`.")
        weighting, search_context = self.create_weighting(training_data), context.allocate_time(0.6)
        with use_serial_blas():
            builder = _FilterBuilder(
                self, training_data.train, weighting, rank, context.create_rng(0)
            )
            powers = (
                _POPULARITY_POWERS if self.popularity_power is None else [self.popularity_power]
            )
            power, ranker = run_hill_climbing(
                powers, builder.build_neighbor_ranker, training_data, search_context
            )
            weight = 0.0
            if rank:
                ranks = (
                    [rank >> shift for shift in range(5, -1, -1)] if self.rank is None else [rank]
                )
                rank = run_hill_climbing(
                    ranks, builder.build_projection, training_data, search_context
                )[0]
                weights = (
                    _PROJECTION_WEIGHTS
                    if self.projection_weight is None
                    else [self.projection_weight]
                )
                weight, ranker = run_hill_climbing(
                    weights,
                    partial(builder.add_projection, ranker, rank),
                    training_data,
                    search_context,
                )
            builder = _FilterBuilder(
                self, full, weighting, max_rank if weight else 0, context.create_rng(0)
            )
            final_ranker = builder.add_projection(
                builder.build_neighbor_ranker(power), rank, weight
            )
        return FitResult(
            ranker,
            final_ranker,
            {"popularity_power": power, "rank": rank, "projection_weight": weight},
        )


class _FilterBuilder:
    """Holds the expensive products, from which a filter with any searched settings is built."""

    def __init__(
        self,
        config: GraphFilterConfig,
        pairs: Interactions,
        weighting: InteractionWeighting,
        rank: int,
        rng: np.random.Generator,
    ) -> None:
        matrix, self.weighting = weighting.weigh_pairs(pairs), weighting
        # With squared strengths as degrees, the links are cosines.
        weights = None if (strengths := pairs.group_strengths("user")) is None else strengths**2
        degrees = np.bincount(matrix.indices, weights, pairs.n_items)
        self.degrees: Array = degrees.clip(1).astype(np.float32)
        normalized = [
            matrix.with_values(
                matrix.values * normalize_by_degree(matrix, power, 0.5, weights).values
            )
            for power in (config.user_power, 0.5)
        ]
        self.neighbors = sparse.find_nearest_columns(normalized[0], config.neighbors)
        self.basis = compute_truncated_svd(normalized[1], rank, rng, 3).right

    def build_neighbor_ranker(self, popularity_power: float) -> SparseItemRanker:
        neighbors = self.neighbors
        values = neighbors.values * (self.degrees**popularity_power)[neighbors.indices]
        values *= np.repeat(self.degrees**_INPUT_DEGREE_POWER, neighbors.row_lengths)
        return SparseItemRanker(self.weighting, neighbors.with_values(values), None)

    def build_projection(self, rank: int, weight: float = 1.0) -> ProjectionRanker:
        basis, scales = np.ascontiguousarray(self.basis[:, :rank]), np.sqrt(self.degrees)
        return ProjectionRanker(
            self.weighting, 1 / scales, basis, np.full(basis.shape[1], weight, "f"), scales
        )

    def add_projection(
        self, ranker: SparseItemRanker, rank: int, weight: float
    ) -> SparseItemRanker:
        return replace(ranker, projection=self.build_projection(rank, weight)) if weight else ranker
