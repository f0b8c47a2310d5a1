"""Builds the JSON values that `evaluate` returns from the split results."""

from itertools import combinations
from typing import Any

import numpy as np

from reflectrec.data.rows import Entity
from reflectrec.evaluation import aggregation
from reflectrec.evaluation.aggregation import SplitResults
from reflectrec.evaluation.evaluator import Evaluator
from reflectrec.evaluation.split_result import SplitResult
from reflectrec.metrics.bootstrap import (
    CONFIDENCE_LEVEL,
    RESAMPLE_COUNT,
    compute_percentile_interval,
)
from reflectrec.models.training_data import VALIDATION_FRACTION

type ResultsByLabel = dict[str, list[SplitResult]]


def build_summary(results: ResultsByLabel, evaluator: Evaluator) -> dict[str, Any]:
    scores = {label: aggregation.compute_means(results[label]) for label in results}
    differences = [
        {"model": label, "against": reference, "metric": metric}
        | aggregation.compute_paired_difference(results[label], results[reference], metric)
        for label, reference in combinations(results, 2)
        for metric in scores[label]
        if metric in scores[reference] and not metric.startswith(("coverage", "popularity"))
    ]
    return {
        "models": scores,
        "protocol": _build_protocol(list(results.values()), evaluator),
        "differences": differences,
        "by_user_rows": _build_breakdown(results, "user"),
        "by_item_rows": _build_breakdown(results, "item"),
        "details": {label: _build_details(results[label]) for label in results},
    }


def format_headline(protocol: dict[str, Any]) -> list[tuple[str, str]]:
    """Return a summary's `protocol` as (label, text) lines."""
    test = "{test_rows:,} rows"
    if protocol["test_events"] > protocol["test_rows"]:
        test += " from {test_events:,} events"
    if protocol["splits"] > 1:
        test += " over {splits} splits, whose metrics are averaged"
    training = "{train_rows:,} rows, with validation on {validation_share:.0%} of them"
    if "reference" in protocol:
        training = "{train_rows:,} rows of {reference}, for the baselines, cold rows and groups"
    lines = [
        ("Split", "{description}; seed {seed}"),
        ("Training", training),
        ("Test", test),
        *([("Test window", _format_window(protocol))] if "test_window" in protocol else []),
        (
            "Cold",
            "{cold_rows:,} test rows, all scored: {cold_user_rows:,} of new users, "
            "{cold_item_rows:,} of new items",
        ),
    ]
    if protocol["left_out_rows"]:
        lines.append(("Left out", "{left_out_rows:,} test rows whose pair is also in training"))
    condition = " with a test row"
    if protocol["liked_from"] != "any":
        condition += " rated {liked_from:g} or more"
    if protocol.get("relevant_events") == "consumed":
        condition += " that is consumed, not only viewed"
    if "listed_users" in protocol:
        lines.append(
            ("Lists", "{listed_users:,} users" + condition + "; ranked over all unseen items")
        )
    if "listed_users_repeat" in protocol:
        repeats = (
            "{liked_rows_repeat:,} test rows of {listed_users_repeat:,} users who had the item"
        )
        lines.append(("Repeats", repeats + "; ranked over each user's own items"))
    return [(label, template.format_map(protocol)) for label, template in lines]


def _format_window(protocol: dict[str, Any]) -> str:
    start, end = (protocol["test_window"][key].removesuffix("Z") for key in ("start", "end"))
    return f"{start.replace('T', ' ')} to {end.replace('T', ' ')} UTC"


def _build_protocol(results: list[list[SplitResult]], evaluator: Evaluator) -> dict[str, Any]:
    """Counts are totals over the splits, except `train_rows`, which is the first split's."""
    plan, counts = evaluator.plan, dict[str, int]()
    for model_results in zip(*results, strict=True):
        # Models agree on the counts, but one without a rating head has no `rated_rows`.
        merged = {key: n for result in reversed(model_results) for key, n in result.counts.items()}
        counts |= {key: counts.get(key, 0) + n for key, n in merged.items()}
    first_result, shared_training = results[0][0], evaluator.shared_training
    train_row_count = first_result.counts.get("train_rows", 0)
    optional_fields: dict[str, Any] = {}
    if shared_training is not None:
        train_row_count = len(shared_training.reference_rows)
        optional_fields["reference"] = shared_training.reference_label
    if first_result.relevant_events is not None:
        optional_fields["relevant_events"] = first_result.relevant_events
    if window := plan.get_test_window():
        start, end = (f"{np.datetime64(seconds, 's')}Z" for seconds in window)
        optional_fields["test_window"] = {"start": start, "end": end}
    return {
        "split": plan.name,
        "description": plan.description,
        "splits": len(plan),
        "seed": plan.seed,
        "validation_share": VALIDATION_FRACTION,
        "k": list(evaluator.cutoffs),
        "liked_from": "any" if first_result.liked_from is None else first_result.liked_from,
        **counts,
        "train_rows": train_row_count,
        "left_out_rows": plan.excluded_row_count,
        **optional_fields,
        "bootstrap": {"confidence": CONFIDENCE_LEVEL, "resamples": RESAMPLE_COUNT, "unit": "user"},
    }


def _build_breakdown(results: ResultsByLabel, entity: Entity) -> list[dict[str, Any]]:
    rows: dict[tuple[str, str], dict[str, Any]] = {}
    for label, split_results in results.items():
        metrics = (name for r in split_results for name in r.group_totals.get(entity, {}))
        for metric in dict.fromkeys(metrics):
            groups = aggregation.compute_group_metrics(split_results, entity, metric)
            for group, (value, count) in groups.items():
                new_row = {"metric": metric, "rows": group, "count": count, "models": {}}
                rows.setdefault((metric, group), new_row)["models"][label] = value
    return list(rows.values())


def _build_details(results: SplitResults) -> dict[str, Any]:
    first_result, split_values = results[0], aggregation.collect_split_values(results)
    fit_seconds = [result.fit_seconds for result in results if result.fit_seconds is not None]
    calibration_by_level = zip(*(r.calibration for r in results if r.calibration), strict=True)
    return {
        "model": first_result.report["model"],
        "settings": first_result.report["settings"],
        "fit_seconds": float(np.mean(fit_seconds)) if fit_seconds else None,
        "train_rows": first_result.counts["train_rows"],
        "fallback_share": aggregation.compute_fallback_fractions(results),
        "splits": split_values,
        "sd": aggregation.compute_standard_deviations(results),
        "intervals": {
            metric: list(compute_percentile_interval(means))
            for metric in split_values
            if (means := aggregation.compute_resampled_means(results, metric)) is not None
        },
        "calibration": [
            rows[0]
            | {key: float(np.mean([row[key] for row in rows])) for key in ("covered", "width")}
            for rows in calibration_by_level
        ],
        "heads": first_result.report["heads"],
    }
