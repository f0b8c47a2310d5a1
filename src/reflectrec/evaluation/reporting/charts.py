"""The dot and line charts of reports and studies, and their shared style."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from reflectrec.execution.extras import require_extra

with require_extra("report", "Plotting"):
    import matplotlib
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

TEXT_COLOR, MUTED_COLOR = "#1f2933", "#7b8794"
# Okabe and Ito's colors, which stay distinct under the common kinds of color blindness.
COLORS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#5d3a9b", "#000000"
_STYLE: Any = {
    "font.family": "sans-serif",
    "font.size": 9.5,
    "text.color": TEXT_COLOR,
    "text.parse_math": False,
    "axes.edgecolor": "#cbd2d9",
    "axes.labelcolor": "#52606d",
    "axes.titlelocation": "left",
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e9edf1",
    "xtick.color": "#52606d",
    "ytick.color": "#52606d",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "svg.fonttype": "none",
    "svg.hashsalt": "reflectrec",
}


class Dot(NamedTuple):
    label: str
    value: float
    color: str
    interval: Sequence[float] | None = None


class Line(NamedTuple):
    label: str
    xs: Sequence[float]
    ys: Sequence[float]
    color: str
    is_dashed: bool = False

    @classmethod
    def from_points(
        cls, label: str, points: Sequence[Sequence[float]], color: str, is_dashed: bool = False
    ) -> Line:
        return cls(label, [x for x, _ in points], [y for _, y in points], color, is_dashed)


@contextmanager
def create_figure(width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of that size in inches. The style applies only inside the `with` block."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # An SVG's text is drawn by the browser, which has fonts for every script.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure((width, height), layout="constrained")


def render_figure(figure: Figure, image_format: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=image_format, dpi=150, metadata={"Date": None, "Creator": None})
    return buffer.getvalue()


def plot_dots(axes: Axes, points: Sequence[Dot]) -> None:
    """Plot a row for each point, with its interval and its value."""
    for row, point in enumerate(points):
        if point.interval is not None:
            axes.plot(point.interval, [row, row], color=point.color, lw=4, alpha=0.35)
        axes.plot(point.value, row, "o", color=point.color, ms=6.5)
        text = f"{point.value:,.0f}" if point.value >= 1000 else f"{point.value:.4f}"
        xy = point.value, row
        axes.annotate(text, xy, (0, 7), textcoords="offset points", ha="center", size=8.5)
    axes.set_yticks(range(len(points)), [point.label for point in points], color=TEXT_COLOR)
    axes.set_ylim(len(points) - 0.5, -0.7)
    axes.margins(x=0.12)
    axes.locator_params(axis="x", nbins=5)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")


def plot_lines(
    axes: Axes, series: Sequence[Line], x_label: str, ticks: dict[Any, str] | None = None
) -> None:
    handles = []
    for line in series:
        has_markers = len(line.xs) <= (1 if line.is_dashed else 12)
        line_style = ("--" if line.is_dashed else "-") + ("o" if has_markers else "")
        handles += axes.plot(line.xs, line.ys, line_style, color=line.color, lw=1.7, ms=3.5)
    if ticks is not None:
        axes.set_xticks(list(ticks), list(ticks.values()), size=8 if len(ticks) > 6 else 9)
    axes.set_xlabel(x_label)
    axes.grid(axis="y")
    axes.legend(handles, [line.label for line in series])


def plot_curves(axes: Axes, series: Sequence[Line]) -> None:
    """Plot scores by epoch. The y limits ignore the first 20%, which would flatten the rest."""
    plot_lines(axes, series, "epoch")
    axes.locator_params(axis="x", integer=True)
    late_scores = [y for line in series for y in line.ys[len(line.ys) // 5 :]]
    if late_scores and (span := max(late_scores) - min(late_scores)):
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, min(late_scores) - span / 4), min(high, max(late_scores) + span / 4))
