"""Fits an ensemble's members in order, within the time limit."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import Any

from reflectrec.errors import TrainingError
from reflectrec.execution.context import RunContext, is_distributed
from reflectrec.execution.executor import map_ordered
from reflectrec.models.base import Model
from reflectrec.models.fit_result import FitResult, MemberReport
from reflectrec.models.head import Head
from reflectrec.models.training_data import TrainingData
from reflectrec.models.validation import compute_validation_ndcg, compute_validation_rmse

_MEMBER_TIME_FRACTION = 0.85  # of the remaining time; the rest is for the ensemble's weights
_MIN_MEMBER_SECONDS = 3.0


def fit_members(
    models: Sequence[Model], head: Head, training_data: TrainingData, context: RunContext
) -> tuple[dict[str, FitResult[Any]], list[MemberReport]]:
    """Return the results by name, and a report for each of `models`.

    A model that raises `TrainingError`, or for which no time remains, has only a report.
    """
    results: dict[str, FitResult[Any]] = {}
    reports = {
        m.name: MemberReport(m.name, math.nan, 0, {"left_out": "no time left"}) for m in models
    }
    start = time.time()

    def generate_models() -> Iterator[Model]:
        for model in models:
            mean_seconds = (time.time() - start) / max(len(results), 1)
            if not results or _has_time(max(_MIN_MEMBER_SECONDS, mean_seconds / 3), context):
                yield model

    for report, result in map_ordered(
        _fit_member, (head, training_data), generate_models(), context
    ):
        reports[report.name] = report
        if result is not None:
            results[report.name] = result
    if not results:
        raise TrainingError(reports[models[0].name].settings["left_out"])
    return results, list(reports.values())


def _has_time(required_seconds: float, context: RunContext) -> bool:
    """Return whether `required_seconds` remain. Under `torchrun`, all processes agree."""
    remaining_seconds = context.get_remaining_seconds()
    if remaining_seconds == math.inf or not is_distributed():
        return remaining_seconds > required_seconds
    from reflectrec.training.distributed import ProcessGroup

    process_group = ProcessGroup.join(context.device)
    return process_group.all_reduce_max(required_seconds - remaining_seconds) < 0


def _fit_member(
    shared: tuple[Head, TrainingData], model: Model, context: RunContext
) -> tuple[MemberReport, FitResult[Any] | None]:
    head, training_data = shared
    member_context = context.create_child(model.name).allocate_time(_MEMBER_TIME_FRACTION)
    try:
        result = model.fit_head(head, training_data, member_context)
    except TrainingError as error:
        return MemberReport(model.name, math.nan, 0, {"left_out": str(error)}), None
    if head == "rating":
        score = compute_validation_rmse(result.validation_scorer, training_data)
    else:
        score = compute_validation_ndcg(result.validation_scorer, training_data)
    return MemberReport(model.name, score, 0, result.settings, result.curve), result
