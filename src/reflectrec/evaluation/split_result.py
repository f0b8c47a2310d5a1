"""The metrics of one model on one split."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from reflectrec.arrays import Array
from reflectrec.data.rows import Entity

ERROR_METRICS = "rmse", "mae"  # lower is better; for all other metrics, higher is
# Users and items are grouped by their training row count. These are the groups' lower bounds.
_BIN_EDGES = 0, 1, 5, 10, 20, 50, 100, 200, 500
GROUP_LABELS = (
    "0",
    *(f"{low}-{high - 1}" for low, high in pairwise(_BIN_EDGES[1:])),
    f"{_BIN_EDGES[-1]}+",
)


@dataclass
class SplitResult:
    """Holds only small JSON values, because workers send it and `ResultCache` stores it."""

    metrics: dict[str, float] = field(default_factory=dict)
    resampled_metrics: dict[str, list[float]] = field(default_factory=dict)  # by the bootstrap
    # By entity and metric: the sums and the counts of the values in each of GROUP_LABELS.
    group_totals: dict[str, dict[str, list[list[float]]]] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    # For "ratings" and "lists": the number of fallback results, and of all results.
    fallback_counts: dict[str, list[int]] = field(default_factory=dict)
    calibration: list[dict[str, float]] = field(default_factory=list)
    samples: list[dict[str, Any]] = field(default_factory=list)
    report: dict[str, Any] = field(default_factory=dict)  # resolved settings and learning curves
    liked_from: float | None = None
    relevant_events: str | None = None  # "consumed" or "any", in a log that has interest events
    fit_seconds: float | None = None
    probe_values: dict[str, Any] = field(default_factory=dict)  # from `Study.probe`
    failure: str | None = None  # the error message of a study variant that could not be trained

    def add_group_totals(
        self, entity: Entity, metric: str, row_counts: Array, values: Array
    ) -> None:
        """Sum `values` by `row_counts`, the training row count of each value's user or item."""
        group_by_count = np.searchsorted(_BIN_EDGES, np.arange(_BIN_EDGES[-1] + 1), "right") - 1
        groups = group_by_count[np.minimum(row_counts, _BIN_EDGES[-1])]
        totals = [np.bincount(groups, weights, len(GROUP_LABELS)) for weights in (values, None)]
        self.group_totals.setdefault(entity, {})[metric] = np.array(totals).tolist()


def finalize_metric(metric: str, mean: Any) -> Any:
    """Return `metric` from the `mean` of its values, which for RMSE are squared errors."""
    return np.sqrt(mean) if metric == "rmse" else mean


def is_better(metric: str, score: float, other_score: float) -> bool:
    return score < other_score if metric in ERROR_METRICS else score > other_score
