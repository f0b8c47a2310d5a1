"""The search for one setting on the validation rows."""

import math
from collections.abc import Callable, Sequence

from reflectrec.execution.context import RunContext
from reflectrec.models.scorer import Ranker
from reflectrec.models.training_data import TrainingData
from reflectrec.models.validation import compute_validation_ndcg

# A user has one or two validation items, so NDCG@10 is too noisy for this search.
SEARCH_K = 50


def run_hill_climbing[Value, Result: Ranker](
    values: Sequence[Value],
    build_ranker: Callable[[Value], Result],
    training_data: TrainingData,
    context: RunContext,
) -> tuple[Value, Result]:
    """Return the one of the sorted `values` whose ranker has the best NDCG, and that ranker."""

    def score_ranker(ranker: Result) -> float:
        return compute_validation_ndcg(ranker, training_data, SEARCH_K)

    return climb_to_maximum(values, build_ranker, score_ranker, context)


def climb_to_maximum[Value, Result](
    values: Sequence[Value],
    build_result: Callable[[Value], Result],
    score_result: Callable[[Result], float],
    context: RunContext,
) -> tuple[Value, Result]:
    """From the middle of the sorted `values`, step up, or else down, while the score increases."""
    start = index = len(values) // 2
    best = build_result(values[index])
    best_score = score_result(best) if len(values) > 1 else math.nan
    for step in 1, -1:
        while (
            0 <= index + step < len(values)
            and not math.isnan(best_score)
            and context.get_remaining_seconds() > 0
        ):
            context.report_progress(0.5, f"trying {values[index + step]:g}")
            candidate = build_result(values[index + step])
            score = score_result(candidate)
            if not score > best_score:
                break
            index, best, best_score = index + step, candidate, score
        if index != start:
            break
    return values[index], best
