"""Formats a summary as the text tables of the terminal output and the report."""

from dataclasses import dataclass, field
from enum import StrEnum
from itertools import product
from typing import Any, NamedTuple

from reflectrec.evaluation.list_kinds import ListKind
from reflectrec.evaluation.split_result import ERROR_METRICS

Summary = dict[str, Any]
_DESCRIPTIVE_METRICS = "coverage", "popularity_bias"
_LIST_TITLES = {
    ListKind.NEW: "new items",
    ListKind.REPEAT: "repeats",
    ListKind.ALL: "new items and repeats together",
}


@dataclass
class TextTable:
    title: str
    header: list[str]
    rows: list[list[str]] = field(default_factory=list)
    best_cells: set[tuple[int, int]] = field(default_factory=set)  # (row, column) indices


class Verdict(StrEnum):
    WORSE = "worse"
    UNCLEAR = "no clear difference"
    NO_INTERVAL = "too few users"


class PairedDifference(NamedTuple):
    """A model's metric minus the best model's."""

    difference: float
    interval: tuple[float, float] | None
    verdict: Verdict


class BestModel(NamedTuple):
    metric: str
    label: str
    score: float
    conclusions: list[str]  # sentences, each from the verdicts in the table of differences


def list_headline_metrics(summary: Summary) -> list[str]:
    """Return the metrics that rank the models: RMSE, and NDCG at the cutoff nearest to 10.

    In a log with repeats, there is an NDCG for new items and one for all items.
    """
    cutoff = min(summary["protocol"]["k"], key=lambda k: abs(k - 10))
    metrics = "rmse", f"ndcg@{cutoff}", f"ndcg@{cutoff}{ListKind.ALL}"
    return [metric for metric in metrics if rank_models(summary, metric)]


def rank_models(summary: Summary, metric: str) -> list[str]:
    """Return the labels of the models that have `metric`, best first."""
    values = {label: row[metric] for label, row in summary["models"].items() if metric in row}
    return sorted(values, key=values.__getitem__, reverse=metric not in ERROR_METRICS)


def build_score_tables(summary: Summary) -> list[TextTable]:
    """Return a table of the rating errors, and one of top-K metrics for each cutoff and kind."""
    all_metrics = dict.fromkeys(metric for row in summary["models"].values() for metric in row)
    metrics = [metric for metric in all_metrics if metric in ERROR_METRICS]
    tables = [_build_score_table(summary, "Ratings", metrics, "ratings")]
    has_repeats = "listed_users_repeat" in summary["protocol"]
    for k, kind in product(summary["protocol"]["k"], ListKind):
        metrics = [metric for metric in all_metrics if metric.endswith(f"@{k}{kind}")]
        title = f"Lists of {k}" + f": {_LIST_TITLES[kind]}" * has_repeats
        tables.append(_build_score_table(summary, title, metrics, f"lists{kind}"))
    return [table for table in tables if table.rows]


def compare_with_best(summary: Summary, metric: str) -> dict[str, PairedDifference]:
    """Return each other model's difference from the best in `metric`, with its verdict."""
    rows = {
        (row["model"], row["against"]): row
        for row in summary["differences"]
        if row["metric"] == metric
    }
    best, *others = rank_models(summary, metric)
    differences = {}
    for label in others:
        sign, row = (1, rows[label, best]) if (label, best) in rows else (-1, rows[best, label])
        interval, verdict = None, Verdict.NO_INTERVAL
        if "low" in row:
            low, high = sorted((sign * row["low"], sign * row["high"]))
            is_worse = low > 0 if metric in ERROR_METRICS else high < 0
            interval, verdict = (low, high), Verdict.WORSE if is_worse else Verdict.UNCLEAR
        differences[label] = PairedDifference(sign * row["difference"], interval, verdict)
    return differences


def describe_best_models(summary: Summary) -> list[BestModel]:
    """Return the best model by each headline metric, and what its paired intervals support."""
    best_models = []
    for metric in list_headline_metrics(summary):
        best, baseline = rank_models(summary, metric)[0], "bias" if metric == "rmse" else "popular"
        score, differences = summary["models"][best][metric], compare_with_best(summary, metric)
        conclusions = []
        if baseline in differences and differences[baseline].verdict is Verdict.WORSE:
            baseline_score = summary["models"][baseline][metric]
            margin = f"{abs(score / baseline_score - 1):.1%}" if baseline_score else "Clearly"
            direction = "below" if metric in ERROR_METRICS else "above"
            conclusions.append(f"{margin} {direction} the baseline, {baseline}")
        elif best == baseline and Verdict.WORSE in {row.verdict for row in differences.values()}:
            conclusions.append("No model beats the baseline")
        for verdict, prefix in (
            (Verdict.UNCLEAR, "No clear difference from"),
            (Verdict.NO_INTERVAL, "Too few users to compare with"),
        ):
            labels = [label for label, row in differences.items() if row.verdict is verdict]
            if baseline in labels:
                labels.remove(baseline)
                conclusions.append(f"{prefix} the baseline, {baseline}")
            if labels:
                conclusions.append(f"{prefix} {', '.join(labels)}")
        best_models.append(BestModel(metric, best, score, conclusions))
    return best_models


def build_difference_tables(summary: Summary) -> list[TextTable]:
    """Return the table of each model's paired difference from the best model."""
    confidence = summary["protocol"]["bootstrap"]["confidence"]
    header = ["metric", "model", "minus", "difference", f"{confidence:.0%} interval", "verdict"]
    table = TextTable("Differences from the best, by paired bootstrap over users", header)
    for metric in list_headline_metrics(summary):
        best = rank_models(summary, metric)[0]
        for label, (difference, interval, verdict) in compare_with_best(summary, metric).items():
            bounds = "-" if interval is None else "{:+z.4f} to {:+z.4f}".format(*interval)
            table.rows.append([metric, label, best, f"{difference:+z.4f}", bounds, verdict])
    return [table] if table.rows else []


def list_breakdowns(summary: Summary) -> list[tuple[str, str, list[dict[str, Any]]]]:
    """Return the entity, metric and rows of each breakdown of a headline metric."""
    breakdowns = []
    for metric in list_headline_metrics(summary):
        for entity in "user", "item":
            # NDCG is defined per user, so items are broken down by recall.
            name = metric.replace("ndcg", "recall") if entity == "item" else metric
            rows = [row for row in summary[f"by_{entity}_rows"] if row["metric"] == name]
            breakdowns += [(entity, name, rows)] if rows else []
    return breakdowns


def get_count_unit(metric: str) -> str:
    """Return the unit of the counts in a breakdown of `metric`."""
    return {"rmse": "ratings", "ndcg": "users", "recall": "likes"}[metric.partition("@")[0]]


def build_breakdown_tables(summary: Summary) -> list[TextTable]:
    tables = []
    for entity, metric, rows in list_breakdowns(summary):
        header = ["", *(row["rows"] for row in rows)]
        table = TextTable(f"{metric} by the {entity}'s training rows", header)
        counts = [f"{row['count']:,}" for row in rows]
        table.rows.append([f"test {get_count_unit(metric)}", *counts])
        for label in rank_models(summary, metric):
            table.rows.append([label, *(_format_score(row["models"].get(label)) for row in rows)])
        tables.append(table)
    return tables


def build_calibration_tables(summary: Summary) -> list[TextTable]:
    table = TextTable("Test ratings inside prediction intervals (mean width)", ["model"])
    for label, details in summary["details"].items():
        if rows := details["calibration"]:
            table.header[1:] = [f"{row['level']:.0%}" for row in rows]
            cells = ["{covered:.1%} ({width:.3g})".format(**row) for row in rows]
            table.rows.append([label, *cells])
    return [table] if table.rows else []


def build_member_tables(summary: Summary) -> list[TextTable]:
    """Return a table of the members of each ensemble, on the first split."""
    tables = []
    for label, details in summary["details"].items():
        for name, head in details["heads"].items():
            if members := head.get("members"):
                header = ["member", f"validation {head['metric']}", "weight"]
                rows = [
                    [m["name"], _format_score(m["score"]), f"{m['weight']:.2f}"] for m in members
                ]
                tables.append(TextTable(f"{label}: {name} head", header, rows))
    return tables


def _build_score_table(
    summary: Summary, title: str, metrics: list[str], result_kind: str
) -> TextTable:
    table = TextTable(
        title, ["model", *(metric.partition("@")[0] for metric in metrics), "fallbacks"]
    )
    if not metrics:
        return table
    objectives = [metric for metric in metrics if not metric.startswith(_DESCRIPTIVE_METRICS)]
    best_scores = {
        metric: summary["models"][rank_models(summary, metric)[0]][metric] for metric in objectives
    }
    for row_index, label in enumerate(rank_models(summary, metrics[0])):
        values, details = summary["models"][label], summary["details"][label]
        cells = [_format_score(values.get(metric)) for metric in metrics]
        if metrics[0] in details["sd"]:
            cells[0] += f" ±{details['sd'][metrics[0]]:.4f}"
        fraction = details["fallback_share"][result_kind]
        cells.append("<0.1%" if 0 < fraction < 0.001 else f"{fraction:.1%}")
        is_ranked_by_rating = title != "Ratings" and list(details["heads"]) == ["rating"]
        table.rows.append([label + " (by predicted rating)" * is_ranked_by_rating, *cells])
        table.best_cells |= {
            (row_index, 1 + metrics.index(m)) for m in objectives if values.get(m) == best_scores[m]
        }
    return table


def _format_score(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"
