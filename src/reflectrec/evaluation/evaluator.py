"""The task behind `evaluate`, `tune` and `study`: fit a model on one split, and score it."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from reflectrec.evaluation.scoring import SplitEvaluator
from reflectrec.evaluation.split_plan import SharedTraining, SplitPlan, TrainTestSplit
from reflectrec.evaluation.split_result import SplitResult
from reflectrec.execution.context import RunContext
from reflectrec.execution.executor import map_unordered
from reflectrec.models.base import Model
from reflectrec.models.head import Head
from reflectrec.recommender.fitting import fit_model
from reflectrec.recommender.state import ModelState


@dataclass(frozen=True)
class Evaluator:
    """The splits and the metric options, which all compared models share."""

    plan: SplitPlan
    head: Head | None = None  # if set, the only head to train and score
    cutoffs: tuple[int, ...] = (10,)
    liked_from: float | str | None = None
    titles: pl.DataFrame | None = None
    shared_training: SharedTraining | None = None  # only with several fitted models
    counts_interest: bool = False  # whether a view is relevant in a log that also has purchases

    def fit_and_score(
        self,
        model: Model | ModelState,
        split: TrainTestSplit,
        context: RunContext,
        with_calibration: bool = False,
    ) -> tuple[SplitResult, ModelState]:
        """Fit `model` on `split.train` as `train` would, unless it is fitted, and score it."""
        fit_seconds = None
        if isinstance(model, Model):
            start_time = time.perf_counter()
            dataset = split.train.with_titles(self.titles)
            model = fit_model(dataset, model, context, self.head, self.liked_from)
            fit_seconds = time.perf_counter() - start_time
        split_evaluator = SplitEvaluator(model, split, self.plan.bootstrap, self.shared_training)
        if self.head != "ranking":
            split_evaluator.score_ratings(with_calibration)
        if self.head != "rating":
            split_evaluator.score_rankings(self.cutoffs, self.counts_interest)
        return replace(split_evaluator.result, fit_seconds=fit_seconds), model


def create_split_context(context: RunContext, split_index: int) -> RunContext:
    """Add `split_index` to the seed, so that repeated splits also vary the training."""
    return replace(context, seed=context.seed + split_index)


def run_tasks[Shared, Task](
    run_task: Callable[[Shared, Task, RunContext], SplitResult],
    shared: Shared,
    tasks: Sequence[Task],
    context: RunContext,
) -> Iterator[tuple[Task, SplitResult]]:
    """Call `map_unordered` with one progress report for all `tasks`, each named by its `str`."""
    finished_count, task_name = 0, ""

    def report_progress(stage: str = "", stage_fraction: float = 0, status: str = "") -> None:
        status = f"{task_name}: {stage} {stage_fraction:.0%}" if stage else task_name
        context.report_progress(finished_count / len(tasks), status)

    def generate_tasks() -> Iterator[Task]:
        nonlocal task_name
        for task in tasks:
            task_name = str(task)
            report_progress()
            yield task

    task_context = replace(
        context, stage="", progress=report_progress if context.progress else None
    )
    for result in map_unordered(run_task, shared, generate_tasks(), task_context) if tasks else ():
        finished_count += 1
        yield result
