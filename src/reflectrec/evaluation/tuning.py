"""Hyperparameter search with Optuna. Only this process writes the journal; workers need no disk."""

import math
import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import cache
from itertools import count
from typing import Any, NamedTuple

from reflectrec.errors import DataError, SettingsError, TrainingError
from reflectrec.evaluation.cache import compute_fit_key, compute_split_digest, create_directory
from reflectrec.evaluation.evaluator import Evaluator
from reflectrec.evaluation.split_result import ERROR_METRICS
from reflectrec.execution.context import RunContext
from reflectrec.execution.executor import map_unordered
from reflectrec.execution.extras import require_extra
from reflectrec.models.base import Model

with require_extra("tune", "tune"):
    import optuna
    from optuna.samplers import TPESampler
    from optuna.trial import FrozenTrial, TrialState, create_trial

    from reflectrec.evaluation.journal import VerifiedJournalBackend
    from reflectrec.evaluation.space import build_search_space, find_nearest_point

_STARTUP_TRIAL_COUNT = 4
_STEPS_PER_STAGE = 10
# Scores during the warmup steps reflect the learning rate more than the final result.
_PRUNER = optuna.pruners.MedianPruner(_STARTUP_TRIAL_COUNT, n_warmup_steps=3, n_min_trials=4)


@dataclass(frozen=True)
class Trial:
    number: int
    settings: dict[str, Any]  # empty in trial 0, which is the unchanged input model
    state: str  # "complete", "pruned" or "failed"
    score: float | None
    seconds: float
    reason: str | None  # the error message of a failed trial


@dataclass(frozen=True)
class TuningResult:
    """What `tune` returns. Scores are from validation rows, so the best one is optimistic."""

    model: Model
    metric: str
    score: float
    start_score: float  # of trial 0
    trials: list[Trial]
    resumed: int  # the number of trials loaded from the checkpoint
    rows: dict[str, int]  # row counts: train, validation, and set_aside for testing

    def as_dict(self) -> dict[str, Any]:
        settings = self.model.model_dump(mode="json", exclude_unset=True)
        return asdict(self) | {"model": self.model.name, "settings": settings}


class _TrialRequest(NamedTuple):
    number: int
    settings: dict[str, Any]
    curves: list[dict[str, Any]]  # of each complete trial: (step, score) pairs by training stage
    deadline: float


def search_settings(
    model: Model,
    evaluator: Evaluator,
    metric: str,
    max_trials: int | None,
    checkpoint_directory: str | os.PathLike[str] | None,
    context: RunContext,
) -> TuningResult:
    """Run trials on the first split of `evaluator`, until `max_trials` or `context.deadline`."""
    assert evaluator.head is not None
    space, split = build_search_space(model, evaluator.head), evaluator.plan.build_split(0)
    options = "tune", repr(space), metric, evaluator.liked_from, context.seed
    key, storage = compute_fit_key(model, compute_split_digest(split), *options), None
    if checkpoint_directory is not None:
        path = create_directory(checkpoint_directory) / f"{key}.jsonl"
        storage = optuna.storages.JournalStorage(VerifiedJournalBackend(path))
    study = _create_study(metric, storage=storage, study_name=key, load_if_exists=True)
    finished = {trial.user_attrs["record"]["number"]: trial for trial in study.trials}
    resumed, time_limit = len(finished), context.get_remaining_seconds()

    def generate_requests() -> Iterator[_TrialRequest]:
        if 0 not in finished:  # has no deadline, because the others are compared with it
            yield _TrialRequest(0, {}, [], math.inf)
        for number in count(1) if max_trials is None else range(1, max_trials):
            if context.get_remaining_seconds() <= 0:
                return
            if number not in finished:
                # A sampler seeded per trial proposes the same settings after resuming.
                seed = int(context.create_rng(number).integers(2**32))
                sampler = TPESampler(n_startup_trials=_STARTUP_TRIAL_COUNT, seed=seed)
                proposal = _create_study(metric, finished.values(), sampler=sampler).ask(space)
                curves = [trial.user_attrs["curves"] for trial in finished.values() if trial.values]
                yield _TrialRequest(number, proposal.params, curves, context.deadline)

    # A trial trains as `train` would: with the same stage names, and a schedule without deadline.
    trial_context = replace(context, deadline=math.inf, progress=None, stage="")
    shared = model, evaluator, metric, space
    for request, trial in map_unordered(_run_trial, shared, generate_requests(), trial_context):
        if trial is not None:
            study.add_trial(finished.setdefault(request.number, trial))
            fraction, status = len(finished) / (max_trials or math.inf), f"{len(finished)} trials"
            if time_limit < math.inf:
                fraction = max(fraction, 1 - context.get_remaining_seconds() / time_limit)
            status += f", best {metric} {study.best_value:.4f}" if 0 in finished else ""
            context.report_progress(min(fraction, 1), status)
    study = _create_study(metric, (finished[n] for n in sorted(finished)))  # ties go to the first
    trials = [Trial(**trial.user_attrs["record"]) for trial in study.trials]
    model, score = model.replace(**trials[study.best_trial.number].settings), study.best_value
    rows = {"train": len(split.train), "validation": len(split.test)}
    return TuningResult(model, metric, score, finished[0].values[0], trials, resumed, rows)


def _run_trial(
    shared: tuple[Model, Evaluator, str, Any], request: _TrialRequest, context: RunContext
) -> FrozenTrial | None:
    """Return the finished trial, or None if `request.deadline` stopped it."""
    model, evaluator, metric, space = shared
    start_time, best_scores, curves = time.perf_counter(), dict[str, float](), dict[str, Any]()
    select_best = min if metric in ERROR_METRICS else max

    @cache  # one study per stage, because the scores of different stages are not comparable
    def get_stage_trial(stage: str) -> optuna.Trial:
        stage_curves = (dict(other.get(stage, ())) for other in request.curves)
        trials = (create_trial(value=0, intermediate_values=curve) for curve in stage_curves)
        return _create_study(metric, trials).ask()

    def check_deadline(*_: object) -> None:
        if time.time() > request.deadline:
            raise optuna.TrialPruned

    def report_score(stage: str, progress_fraction: float, score: float) -> None:
        if math.isnan(score):
            return
        score = best_scores[stage] = float(select_best(score, best_scores.get(stage, score)))
        step, curve = int(progress_fraction * _STEPS_PER_STAGE), curves.setdefault(stage, [])
        if step < _STEPS_PER_STAGE and step not in dict(curve):
            curve.append((step, score))
            get_stage_trial(stage).report(score, step)
            if get_stage_trial(stage).should_prune():
                raise optuna.TrialPruned

    context = replace(context, on_validation=report_score, progress=check_deadline)
    point, state, score, reason = request.settings, "complete", None, None
    try:
        model = model.replace(**request.settings)
        result, _ = evaluator.fit_and_score(model, evaluator.plan.build_split(0), context)
    except optuna.TrialPruned:
        if time.time() > request.deadline:
            return None
        state = "pruned"
    except (SettingsError, TrainingError) as error:
        if request.number == 0:
            raise
        state, reason = "failed", str(error)
    else:
        if (score := result.metrics.get(metric)) is None:
            raise DataError(f"No validation row counts toward {metric}. Tuning needs more data.")
        if request.number == 0:  # the resolved defaults are the sampler's starting point
            defaults = result.report["heads"][evaluator.head]["settings"]
            point = find_nearest_point(space, model.model_dump(mode="json") | defaults)
    seconds = time.perf_counter() - start_time
    record = asdict(Trial(request.number, request.settings, state, score, seconds, reason))
    return create_trial(
        # The sampler ignores failed trials but avoids pruned ones, so both are stored as pruned.
        state=TrialState.COMPLETE if state == "complete" else TrialState.PRUNED,
        value=score,
        params=point,
        distributions={name: space[name] for name in point},
        user_attrs={"record": record, "curves": curves},
    )


def _create_study(metric: str, trials: Iterable[FrozenTrial] = (), **options: Any) -> optuna.Study:
    options["direction"] = "minimize" if metric in ERROR_METRICS else "maximize"
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # Optuna logs each study's creation
    try:
        study = optuna.create_study(pruner=_PRUNER, **options)
    finally:
        optuna.logging.set_verbosity(verbosity)
    study.add_trials(trials)
    return study
