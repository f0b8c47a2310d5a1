"""Renders an evaluation as one self-contained HTML page, without scripts or requests."""

import os
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from itertools import cycle
from pathlib import PurePath
from typing import Any

from reflectrec.evaluation.reporting import charts, tables
from reflectrec.evaluation.reporting.charts import Axes, Dot, Line
from reflectrec.evaluation.reporting.tables import Summary
from reflectrec.evaluation.scoring import CONFIDENCE_LEVELS
from reflectrec.evaluation.summary import format_headline
from reflectrec.execution.extras import require_extra
from reflectrec.serialization.atomic import replace_file_atomically
from reflectrec.serialization.permissions import Restrictions

with require_extra("report", "`report`"):
    import jinja2

_BASELINE_COLORS = {"bias": "#52606d", "popular": "#9aa5b1"}
_MAX_SAMPLE_MODELS = 3


@dataclass(frozen=True)
class _Chart:
    title: str
    note: str
    data_url: str


def write_report(
    summary: Summary,
    samples: dict[str, list[dict[str, Any]]],
    path: str | os.PathLike[str],
    restrictions: Restrictions,
) -> None:
    labels = [label for label in summary["models"] if label not in _BASELINE_COLORS]
    colors = _BASELINE_COLORS | dict(zip(labels, cycle(charts.COLORS)))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("report.html").render(
        summary=summary,
        source=PurePath(summary["data"]["source"]).name,  # a shared page must not reveal the path
        build_score_tables=tables.build_score_tables,
        build_difference_tables=tables.build_difference_tables,
        build_breakdown_tables=tables.build_breakdown_tables,
        build_calibration_tables=tables.build_calibration_tables,
        build_member_tables=tables.build_member_tables,
        describe_best_models=tables.describe_best_models,
        format_headline=format_headline,
        version=version("reflectrec"),
        comparison_charts=_build_comparison_charts(summary, colors),
        sparsity_charts=_build_sparsity_charts(summary, colors),
        curve_charts=_build_curve_charts(summary, colors),
        calibration_charts=_build_calibration_charts(summary, colors),
        sample_users=_collect_sample_users(summary, samples),
    )
    with replace_file_atomically(path, restrictions) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8", errors="backslashreplace")


def _build_comparison_charts(summary: Summary, colors: dict[str, str]) -> list[_Chart]:
    metrics, comparison_charts = tables.list_headline_metrics(summary), []
    for metric in metrics:
        points = []
        for label in tables.rank_models(summary, metric):
            interval = summary["details"][label]["intervals"].get(metric)
            points.append(Dot(label, summary["models"][label][metric], colors[label], interval))
        note = _describe_direction(metric)
        if any(point.interval for point in points):
            note += " Bands are 95% intervals."
        height = 0.6 + 0.42 * max(len(tables.rank_models(summary, name)) for name in metrics)
        plot = partial(charts.plot_dots, points=points)
        comparison_charts.append(_render_chart(_format_metric(metric), note, plot, height))
    return comparison_charts


def _build_sparsity_charts(summary: Summary, colors: dict[str, str]) -> list[_Chart]:
    sparsity_charts = []
    for entity, metric, rows in tables.list_breakdowns(summary):
        series = []
        for label in tables.rank_models(summary, metric):
            points = [
                (x, row["models"][label]) for x, row in enumerate(rows) if label in row["models"]
            ]
            series.append(Line.from_points(label, points, colors[label], label in _BASELINE_COLORS))
        ticks = {x: f"{row['rows']}\n({row['count']:,})" for x, row in enumerate(rows)}
        x_label = f"the {entity}'s training rows (test {tables.get_count_unit(metric)})"
        plot = partial(charts.plot_lines, series=series, x_label=x_label, ticks=ticks)
        title = f"{_format_metric(metric)} by {entity}"
        sparsity_charts.append(_render_chart(title, _describe_direction(metric), plot))
    return sparsity_charts


def _build_curve_charts(summary: Summary, colors: dict[str, str]) -> list[_Chart]:
    """Return, for each head, the learning curves of each model and each ensemble member."""
    curve_charts = []
    for name in "rating", "ranking":
        heads = {label: row["heads"].get(name, {}) for label, row in summary["details"].items()}
        series, member_colors = [], cycle(reversed(charts.COLORS[:-1]))
        for label, head in heads.items():
            if head.get("curve"):
                series.append(Line.from_points(label, head["curve"], colors[label]))
            for member in head.get("members", []):
                if curve := member.get("curve"):
                    member_label = f"{label}: {member['name']}"
                    series.append(Line.from_points(member_label, curve, next(member_colors)))
        if series:
            head = next(head for head in heads.values() if "baseline" in head)
            label, baseline_score = head["baseline"]["name"], head["baseline"]["score"]
            if baseline_score is not None:
                xs = [0, max(line.xs[-1] for line in series)]
                series.append(Line(label, xs, [baseline_score] * 2, colors[label], is_dashed=True))
            title = f"Validation {_format_metric(head['metric'])}"
            plot = partial(charts.plot_curves, series=series)
            curve_charts.append(_render_chart(title, f"The {name} head, first split.", plot))
    return curve_charts


def _build_calibration_charts(summary: Summary, colors: dict[str, str]) -> list[_Chart]:
    series = [
        Line.from_points(label, list(enumerate(errors)), colors[label])
        for label, details in summary["details"].items()
        if (errors := [100 * (row["covered"] - row["level"]) for row in details["calibration"]])
    ]

    def plot_errors(axes: Axes) -> None:
        ticks = {
            x: f"{confidence_level:.0%}" for x, confidence_level in enumerate(CONFIDENCE_LEVELS)
        }
        charts.plot_lines(axes, series, "the level asked for", ticks)
        axes.axhline(0, color=charts.MUTED_COLOR, lw=1, ls="--")
        y_limit = max(5, *map(abs, axes.get_ylim()))
        axes.set(ylim=(-y_limit, y_limit), ylabel="percentage points")

    note = "Below zero, intervals are too narrow."
    return [_render_chart("Coverage minus the level", note, plot_errors)] if series else []


def _collect_sample_users(
    summary: Summary, samples: dict[str, list[dict[str, Any]]]
) -> list[dict[str, Any]]:
    """Return each sampled user, with the lists of the best `_MAX_SAMPLE_MODELS` models."""
    users: dict[str, dict[str, Any]] = {}
    for metric in (name for name in tables.list_headline_metrics(summary) if name != "rmse"):
        for label in tables.rank_models(summary, metric)[:_MAX_SAMPLE_MODELS]:
            for sample in samples[label]:
                user = users.setdefault(sample["user"], sample | {"lists": {}})
                user["lists"][label] = sample["list"]
    return list(users.values())


def _format_metric(metric: str) -> str:
    return metric.upper().replace("RECALL", "Recall")


def _describe_direction(metric: str) -> str:
    return f"{'Lower' if metric == 'rmse' else 'Higher'} is better."


def _render_chart(
    title: str, note: str, plot: Callable[[Axes], None], height: float = 2.9
) -> _Chart:
    with charts.create_figure(5.4, height) as figure:
        plot(figure.add_subplot())
        image = b64encode(charts.render_figure(figure, "svg")).decode()
    return _Chart(title, note, f"data:image/svg+xml;base64,{image}")
