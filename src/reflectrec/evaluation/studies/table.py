"""Builds a study's table, with a row for each variant."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from reflectrec.evaluation import aggregation
from reflectrec.evaluation.split_result import ERROR_METRICS, SplitResult, is_better
from reflectrec.evaluation.studies.declaration import Study, Variant

type Row = dict[str, Any]
type VariantResults = list[tuple[Variant, list[SplitResult]]]

_LAST_COLUMNS = (
    *("sd", "against", "difference", "low", "high", "validation", "chosen"),
    *("seconds", "seconds_per_epoch", "parameters", "failure"),
)


def build_rows(study: Study, variant_results: VariantResults) -> list[Row]:
    rows = [_build_row(study, *pair, variant_results) for pair in variant_results]
    if study.reference_x is not None:
        _mark_best_validation_rows(rows)
    return rows


def build_table(rows: list[Row]) -> pl.DataFrame:
    table = pl.DataFrame(rows, infer_schema_length=None)
    last_columns = [name for name in _LAST_COLUMNS if name in table]
    return drop_null_columns(table.select(pl.exclude(last_columns), *last_columns))


def drop_null_columns(table: pl.DataFrame) -> pl.DataFrame:
    return table.select(column for column in table if column.null_count() < len(table))


def get_head_report(variant: Variant, result: SplitResult) -> dict[str, Any]:
    """Return the training report of `variant.head`: its validation score, settings and curve."""
    return dict(result.report.get("heads", {}).get(variant.head, {}))


def _build_row(
    study: Study, variant: Variant, results: list[SplitResult], variant_results: VariantResults
) -> Row:
    """Return the means over the splits, and the first metric's difference from the reference."""
    row: Row = {"panel": variant.panel or None, "variant": variant.label}
    if study.sweep_column:
        row[study.sweep_column] = variant.x
    if failures := [result.failure for result in results if result.failure]:
        return row | {"failure": failures[0]}
    metrics = [f"{name}@{k}" for k in reversed(study.cutoffs) for name in ("ndcg", "precision")]
    metrics = list(ERROR_METRICS) if variant.head == "rating" else metrics
    metric, scores = metrics[0], aggregation.compute_means(results)
    row |= {"metric": metric} | {name: scores.get(name) for name in metrics}
    row["sd"] = aggregation.compute_standard_deviations(results).get(metric)
    group = variant.panel, variant.head, variant.quintile
    reference, reference_results = next(
        (other, other_results)
        for other, other_results in variant_results
        if (other.panel, other.head, other.quintile) == group
        and study.reference_x in (None, other.x)
    )
    has_metric = all(metric in result.metrics for result in (*results, *reference_results))
    if reference is not variant and has_metric:
        suffix = "" if study.reference_x is None else f" at {study.reference_x}"
        row["against"] = reference.label + suffix
        row |= aggregation.compute_paired_difference(results, reference_results, metric)
    reports = [get_head_report(variant, result) for result in results]
    row["validation"] = _compute_mean(report["score"] for report in reports)
    if study.is_timed:
        seconds = row["seconds"] = _compute_mean(result.fit_seconds for result in results)
        epochs = _compute_mean(report["settings"].get("epochs") for report in reports)
        row["seconds_per_epoch"] = seconds / epochs if seconds and epochs else None
    row["parameters"] = reports[0]["settings"].get("parameters")
    for key, value in results[0].probe_values.items():
        if isinstance(value, float):
            row[key] = _compute_mean(result.probe_values[key] for result in results)
    return row


def _compute_mean(values: Iterable[float | None]) -> float | None:
    non_null_values = [value for value in values if value is not None]
    return float(np.mean(non_null_values)) if non_null_values else None


def _mark_best_validation_rows(rows: list[Row]) -> None:
    """Set `chosen` in the row with the best validation score of each line of a sweep."""
    best_rows: dict[str, Row] = {}
    for row in (row for row in rows if row.get("validation") is not None):
        best_row = best_rows.setdefault(row["variant"], row)
        if is_better(row["metric"], row["validation"], best_row["validation"]):
            best_rows[row["variant"]] = row
    for row in best_rows.values():
        row["chosen"] = "yes"
