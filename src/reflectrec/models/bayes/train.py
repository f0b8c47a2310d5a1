"""One Markov chain, run first on the training rows and then on all of them."""

import time
from functools import partial

import numpy as np

from reflectrec.arrays import Array
from reflectrec.data.interactions import Interactions
from reflectrec.data.rows import Entity
from reflectrec.execution.context import RunContext
from reflectrec.execution.threads import use_serial_blas
from reflectrec.models.baselines.scorer import BiasPredictor
from reflectrec.models.baselines.train import solve_biases
from reflectrec.models.bayes.config import BayesMFConfig
from reflectrec.models.bayes.gibbs import (
    WARMUP_SWEEPS,
    FactorSampler,
    SamplerState,
    sample_noise_precisions,
)
from reflectrec.models.bayes.posterior_mean import PosteriorMean
from reflectrec.models.factors import FactorPredictor, GaussianPrior
from reflectrec.models.fit_result import FitResult
from reflectrec.models.scorer import Predictor
from reflectrec.models.shrinkage import estimate_shrinkage
from reflectrec.models.training_data import TrainingData
from reflectrec.models.validation import compute_validation_rmse
from reflectrec.ops import sparse
from reflectrec.ops.spectral import compute_truncated_svd, normalize_by_degree
from reflectrec.training.checkpoints import Checkpoint

_ENTITIES: tuple[Entity, Entity] = "user", "item"
_VALIDATION_SWEEP_FRACTION = 0.35
_FINAL_BURN_IN = 2


class MarkovChain:
    def __init__(
        self, config: BayesMFConfig, training_data: TrainingData, context: RunContext
    ) -> None:
        assert config.rank
        biases, rng = solve_biases(training_data.train), context.create_rng(0)
        self.config, self.mean_rating = config, biases.mean
        self.states = [
            SamplerState.from_biases(bias, config.rank, rng)
            for bias in (biases.user_bias, biases.item_bias)
        ]

    def run_phase(
        self, phase: str, pairs: Interactions, burn_in: int, sweeps: int, context: RunContext
    ) -> PosteriorMean:
        """Return the mean of `sweeps` samples after `burn_in`. A deadline shortens both."""
        assert self.config.stored_rank
        checkpoint, is_final = Checkpoint(context, phase), phase == "final"
        phase_id = int(is_final) + 1
        posterior = PosteriorMean((pairs.user_counts, pairs.item_counts), self.config.stored_rank)
        completed_sweeps = self._restore_checkpoint(checkpoint, posterior)
        samplers = self._create_samplers(pairs, context.create_rng(phase_id))
        # The entity with more rows is less certain, so it goes last and its exact mean is averaged.
        first, last = sorted(samplers, key=lambda sampler: len(sampler.ratings))
        start_time, total_sweeps = time.monotonic(), burn_in + sweeps
        budget_seconds = max(context.get_remaining_seconds(), 1e-9)
        while completed_sweeps < total_sweeps:
            rng = context.create_rng(phase_id, completed_sweeps)
            sweep = completed_sweeps + WARMUP_SWEEPS * is_final
            first.sample_vectors(last.state, self.mean_rating, rng, sweep)
            last.sample_vectors(first.state, self.mean_rating, rng, sweep)
            if completed_sweeps < WARMUP_SWEEPS or completed_sweeps % 2:
                sample_noise_precisions(last, first, self.mean_rating, rng, self.config.own_noise)
            elapsed_fraction = (time.monotonic() - start_time) / budget_seconds
            if completed_sweeps >= burn_in or elapsed_fraction >= burn_in / total_sweeps:
                posterior.add_sample(
                    *(each.state.means if each is last else each.state.vectors for each in samplers)
                )
            completed_sweeps = total_sweeps if elapsed_fraction >= 1 else completed_sweeps + 1
            status = f"{phase} sweep {completed_sweeps}"
            context.report_progress(completed_sweeps / total_sweeps, status)
            checkpoint.save(
                partial(self._export_arrays, completed_sweeps, posterior),
                force=completed_sweeps == total_sweeps,
            )
        return posterior

    def export_predictor(
        self, posterior: PosteriorMean, biases: BiasPredictor, shrinkage: float
    ) -> FactorPredictor:
        """Return `biases` plus `shrinkage` times the correction that `posterior` makes to them."""
        embeddings = users, items = posterior.compute_embeddings(self.mean_rating)
        users[:, :-1] *= shrinkage
        items[:, -1] *= shrinkage
        users[:, -2] += (1 - shrinkage) * (biases.user_bias + biases.mean)
        items[:, -1] += (1 - shrinkage) * biases.item_bias
        noise_variance = float(np.prod([np.mean(1 / state.precisions) for state in self.states]))
        priors = [
            GaussianPrior.from_embeddings(vectors, noise_variance, counts)
            for vectors, counts in zip(embeddings, posterior.rating_counts, strict=True)
        ]
        return FactorPredictor(*embeddings, *priors)

    def _create_samplers(
        self, pairs: Interactions, rng: np.random.Generator
    ) -> list[FactorSampler]:
        assert self.config.taste_features is not None
        ratings = [pairs.to_csr(entity) for entity in _ENTITIES]
        svd = compute_truncated_svd(
            normalize_by_degree(ratings[0]), self.config.taste_features, rng
        )
        spectral_features = svd.left * svd.values, svd.right * svd.values
        return list(map(FactorSampler, ratings, spectral_features, self.states, strict=True))

    def _export_arrays(self, completed_sweeps: int, posterior: PosteriorMean) -> dict[str, Array]:
        arrays = {"done": np.array(completed_sweeps)} | posterior.export_arrays()
        for entity, state in zip(_ENTITIES, self.states, strict=True):
            arrays |= {f"{entity}.{name}": array for name, array in state.export_arrays().items()}
        return arrays

    def _restore_checkpoint(self, checkpoint: Checkpoint, posterior: PosteriorMean) -> int:
        """Restore any saved `states` and `posterior`. Return the completed sweep count."""
        states = dict(zip(_ENTITIES, self.states, strict=True))
        shapes = {f"{entity}.vectors": state.vectors.shape for entity, state in states.items()}
        if (arrays := checkpoint.load(shapes)) is None:
            return 0
        posterior.restore_arrays(arrays)
        self.states = [
            SamplerState(*(arrays[f"{entity}.{name}"] for name in state.export_arrays()))
            for entity, state in states.items()
        ]
        return int(arrays["done"])


def fit_bayes_mf(
    config: BayesMFConfig, training_data: TrainingData, context: RunContext
) -> FitResult[Predictor]:
    assert config.sweeps
    with use_serial_blas():
        chain = MarkovChain(config, training_data, context)
        sweeps = max(round(_VALIDATION_SWEEP_FRACTION * config.sweeps), 1)
        validation_context = context.allocate_time(_VALIDATION_SWEEP_FRACTION + 0.1)
        train, full, pairs = training_data.train, training_data.full, training_data.warm_validation
        posterior = chain.run_phase("trial", train, config.burn_in, sweeps, validation_context)
        biases = solve_biases(train)
        baselines = biases.score_pairs(pairs.users, pairs.items)
        predictions = sparse.compute_pair_products(
            *posterior.compute_embeddings(chain.mean_rating), pairs.users, pairs.items
        )
        shrinkage = estimate_shrinkage(
            predictions - baselines, pairs.ratings - baselines, prior_mean=1
        )
        validation_scorer = chain.export_predictor(posterior, biases, shrinkage)
        if not np.isnan(score := compute_validation_rmse(validation_scorer, training_data)):
            context.report_validation(_VALIDATION_SWEEP_FRACTION, score)
        posterior = chain.run_phase("final", full, _FINAL_BURN_IN, config.sweeps, context)
        final_scorer = chain.export_predictor(posterior, solve_biases(full), shrinkage)
    return FitResult(validation_scorer, final_scorer, config.model_dump() | {"trust": shrinkage})
