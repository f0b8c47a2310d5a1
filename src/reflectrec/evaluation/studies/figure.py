"""Plots a study's table as one figure."""

import math
from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any

from reflectrec.evaluation.reporting import charts
from reflectrec.evaluation.reporting.charts import COLORS, Axes, Dot, Line
from reflectrec.evaluation.studies.declaration import Study
from reflectrec.evaluation.studies.table import Row

_MAX_GRID_COLUMNS = 3


def render_study_figure(
    study: Study, rows: list[Row], curves: list[Any], probes: list[Row], split_description: str
) -> bytes:
    """Return a PNG. `curves` and `probes` have an entry for each row, from the first split."""
    colors = dict(zip(dict.fromkeys(row["variant"] for row in rows), cycle(COLORS)))
    rows = [
        row | probe_values | {"curve": curve, "color": colors[row["variant"]]}
        for row, curve, probe_values in zip(rows, curves, probes, strict=True)
        if "failure" not in row
    ]
    plots = _list_plots(study, rows)
    column_count = max(min(len(plots), _MAX_GRID_COLUMNS), 1)
    row_count = max(math.ceil(len(plots) / column_count), 1)
    row_height = 1.7 if study.probe else 3.3
    with charts.create_figure(max(4.4 * column_count, 7.5), row_height * row_count + 0.7) as figure:
        for index, (title, plot) in enumerate(plots):
            plot(figure.add_subplot(row_count, column_count, index + 1, title=title))
        caption = f"After {study.source}. Measured with {split_description}. "
        if images := [image for axes in figure.axes for image in axes.images]:
            figure.colorbar(images[0], ax=figure.axes, label="activation", shrink=0.8)
        elif not (study.sweep_column or study.is_timed):
            caption += "Bands: 95% interval of the difference from the first row."
        figure.suptitle(study.question, x=0.01, ha="left", size=12)
        figure.supxlabel(caption, x=0.01, ha="left", size=8, color=charts.MUTED_COLOR, wrap=True)
        return charts.render_figure(figure, "png")


def _list_plots(study: Study, rows: list[Row]) -> list[tuple[str, Callable[[Axes], None]]]:
    """Return the title and the plot function of each subplot."""
    plots: list[tuple[str, Callable[[Axes], None]]] = []
    plot_column: Any = (
        partial(_plot_sweep, study.sweep_column) if study.sweep_column else _plot_dots
    )
    for panel in dict.fromkeys(row["panel"] for row in rows):
        panel_rows = [row for row in rows if row["panel"] == panel]
        prefix, metric = f"{panel}: " if panel else "", panel_rows[0]["metric"]
        for column in study.plot_columns or ["score"]:
            column = metric if column == "score" else column
            if non_null_rows := [row for row in panel_rows if row.get(column) is not None]:
                title = prefix + column.replace("_", " ")
                plots.append((title, partial(plot_column, column, non_null_rows)))
        if study.has_curves and any(row["curve"] for row in panel_rows):
            plots.append((f"{prefix}validation {metric}", partial(_plot_curves, panel_rows)))
    for index, code in enumerate(rows[0].get("codes", []) if rows else []):
        plots.append((f"an item's ratings: {code['ratings']:,}", partial(_plot_codes, index, rows)))
    # A probe's plots replace that of the metric.
    return plots if study.probe is None else plots[1:] or plots


def _plot_dots(column: str, rows: list[Row], axes: Axes) -> None:
    def compute_interval(row: Row) -> list[float] | None:
        if column != row["metric"] or "low" not in row:
            return None
        return [row[column] - row["difference"] + row[bound] for bound in ("low", "high")]

    points = [Dot(row["variant"], row[column], row["color"], compute_interval(row)) for row in rows]
    charts.plot_dots(axes, points)


def _plot_sweep(sweep_column: str, column: str, rows: list[Row], axes: Axes) -> None:
    values = sorted({row[sweep_column] for row in rows})
    series = []
    for label in dict.fromkeys(row["variant"] for row in rows):
        line_rows = [row for row in rows if row["variant"] == label]
        points = [(values.index(row[sweep_column]), row[column]) for row in line_rows]
        series.append(Line.from_points(label, points, line_rows[0]["color"]))
    x_label = "fifth, sparsest first" if sweep_column == "fifth" else sweep_column
    charts.plot_lines(axes, series, x_label, {x: f"{value:g}" for x, value in enumerate(values)})


def _plot_curves(rows: list[Row], axes: Axes) -> None:
    series = [
        Line.from_points(row["variant"], row["curve"], row["color"]) for row in rows if row["curve"]
    ]
    charts.plot_curves(axes, series)


def _plot_codes(code_index: int, rows: list[Row], axes: Axes) -> None:
    for y, row in enumerate(rows):
        extent = 0, 1, y + 0.45, y - 0.45
        units = [row["codes"][code_index]["units"]]
        axes.imshow(units, vmin=0, vmax=1, aspect="auto", extent=extent, interpolation="nearest")
    axes.set(xticks=[], ylim=(len(rows) - 0.5, -0.5), frame_on=False)
    axes.set_yticks(range(len(rows)), [row["variant"] for row in rows])
