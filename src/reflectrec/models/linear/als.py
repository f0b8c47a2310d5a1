"""Weighted matrix factorization (Hu, Koren and Volinsky 2008), by alternating least squares."""

import numpy as np

from reflectrec.arrays import Array
from reflectrec.execution import memory
from reflectrec.execution.context import RunContext
from reflectrec.execution.threads import use_serial_blas
from reflectrec.models.fit_result import FitResult
from reflectrec.models.linear.config import ALSConfig
from reflectrec.models.linear.defaults import resolve_als_defaults
from reflectrec.models.linear.model import LinearModel
from reflectrec.models.linear.scorer import LeastSquaresRanker
from reflectrec.models.scorer import Ranker
from reflectrec.models.training_data import TrainingData
from reflectrec.ops import dense
from reflectrec.ops.csr import CSRMatrix
from reflectrec.ops.ridge import solve_ridge


class ALS(ALSConfig, LinearModel):
    """Minimizes Σ (1 + confidence·seen)·(input − p_u·q_i)² over all entries, + l2·‖p, q‖²."""

    name = "als"

    def fit_ranking(self, training_data: TrainingData, context: RunContext) -> FitResult[Ranker]:
        config = resolve_als_defaults(self, training_data.train.statistics)
        full = training_data.full
        rank, weighting = config.rank or 0, self.create_weighting(training_data)
        required_bytes = 20 * rank * (full.n_users + full.n_items) + 50 * len(full)
        memory.require_bytes(required_bytes, self.name, "Decrease `rank`.")
        rng = context.create_rng(0)
        item_factors = 0.03 * rng.standard_normal((full.n_items, rank), dtype=np.float32)
        rankers, sweep_context = [], context.allocate_time(0.7)
        with use_serial_blas():
            for pairs, sweep_count in (training_data.train, self.sweeps), (full, 1):
                by_user, by_item = (
                    weighting.weigh_pairs(pairs),
                    weighting.weigh_pairs(pairs, "item"),
                )
                for sweep in range(sweep_count):
                    item_factors = _solve_factors(
                        config, by_item, _solve_factors(config, by_user, item_factors)
                    )
                    context.report_progress((sweep + 1) / sweep_count, f"sweep {sweep + 1}")
                    if sweep_context.get_remaining_seconds() < 0:
                        break
                rankers.append(
                    LeastSquaresRanker(weighting, _whiten_factors(config, item_factors)[0])
                )
        return FitResult(rankers[0], rankers[1], config.model_dump())


def _whiten_factors(config: ALSConfig, factors: Array) -> tuple[Array, Array]:
    """Return features in which the unobserved entries and `l2` are a unit Gaussian prior.

    The second result maps a solution for those features back to factors.
    """
    assert config.confidence and config.l2
    precision = dense.compute_gram(factors) + config.l2 * np.eye(factors.shape[1])
    whitening = np.linalg.inv(np.linalg.cholesky(precision)).T * config.confidence**0.5
    to_factors = whitening.T * (1 + 1 / config.confidence)
    return dense.matmul(factors, whitening.astype(np.float32)), to_factors.astype(np.float32)


def _solve_factors(config: ALSConfig, matrix: CSRMatrix, column_factors: Array) -> Array:
    features, to_factors = _whiten_factors(config, column_factors)
    return dense.matmul(solve_ridge(matrix, features), to_factors)
