"""Parses the arguments that `evaluate`, `tune` and `study` share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from reflectrec.data.schema import TableSchema
from reflectrec.errors import SettingsError
from reflectrec.evaluation.list_kinds import ListKind
from reflectrec.evaluation.split_result import ERROR_METRICS
from reflectrec.io.options import ReadOptions
from reflectrec.metrics.ranking import RANKING_METRICS
from reflectrec.models.head import Head
from reflectrec.recommender.inputs import parse_read_options

_SPLIT_OPTIONS = "test_share", "repeats", "folds", "last", "given"


def parse_options(
    options: dict[str, Any], schema: TableSchema | None = None
) -> tuple[dict[str, Any], ReadOptions]:
    """Return the split options and the read options in `options`."""
    split_options = {key: options[key] for key in _SPLIT_OPTIONS if options.get(key) is not None}
    read_options = {key: value for key, value in options.items() if key not in _SPLIT_OPTIONS}
    return split_options, parse_read_options(read_options, schema)


def parse_task(task: str | None) -> Head | None:
    heads: dict[str | None, Head | None] = {"rating": "rating", "ranking": "ranking"}
    if task not in (*heads, "both", None):
        raise SettingsError(f"`task` must be rating, ranking or both, not {task!r}.")
    return heads.get(task)


def parse_cutoffs(k: int | Sequence[int]) -> tuple[int, ...]:
    values = np.unique(np.ravel(k))
    if not len(values) or values.dtype.kind not in "iu" or not 1 <= values[0] <= values[-1] < 2**31:
        raise SettingsError(
            f"`k` must be one or more positive list lengths, such as 10, not {k!r}."
        )
    return tuple(values.tolist())


def parse_metric(
    metric: str | None, head: Head | None, available_heads: Sequence[Head]
) -> tuple[Head, str, tuple[int, ...]]:
    """Return the head, normalized name and cutoffs of `metric`, by default RMSE or NDCG@10."""
    default_metric = "rmse" if (head or available_heads[0]) == "rating" else "ndcg@10"
    metric = (metric or default_metric).lower()
    name, _, cutoff = metric.partition("@")
    if metric in ERROR_METRICS and head != "ranking":
        return "rating", metric, ()
    kind = next(kind for kind in reversed(ListKind) if cutoff.endswith(kind))
    cutoff = cutoff.removesuffix(kind)
    if name in RANKING_METRICS and cutoff.isdecimal() and head != "rating":
        return "ranking", f"{name}@{int(cutoff)}{kind}", parse_cutoffs(int(cutoff))
    raise SettingsError(
        f"`metric` must be {' or '.join(ERROR_METRICS)} for ratings, and for ranking one of "
        f"{', '.join(RANKING_METRICS)} with a cutoff, as in recall@20. Got {metric!r}"
        + (f" with `task={head!r}`." if head else ".")
    )
