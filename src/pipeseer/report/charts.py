"""Small matplotlib charts as inline SVG.

Column names and labels are rendered as HTML instead, where they wrap and every script has a font.
"""

import io
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import Formatter, FuncFormatter, MaxNLocator

# A colorblind-safe palette.
COLORS = ("#2456c9", "#e08a00", "#0b9a7d", "#c2458f", "#58b0e8", "#4a4f5c")
BLUE, GRAY, TEXT_COLOR = COLORS[0], "#a3abba", "#5a6375"
REFERENCE_LINE_STYLE: dict[str, Any] = {
    "color": GRAY,
    "linewidth": 1,
    "linestyle": (0, (4, 3)),
    "zorder": 1,
}

_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "pipeseer",
    "font.size": 10.5,
    "text.parse_math": False,
    "axes.edgecolor": "#cfd4de",
    "axes.labelcolor": TEXT_COLOR,
    "axes.labelpad": 6,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "#eaedf2",
    "xtick.color": "#cfd4de",
    "xtick.labelcolor": TEXT_COLOR,
    "ytick.labelcolor": TEXT_COLOR,
    "ytick.major.size": 0,
    "lines.linewidth": 1.8,
    "lines.markersize": 5,
    "lines.markeredgewidth": 0,
}
_STYLE_LOCK = threading.Lock()  # rcParams is global to the process.


@dataclass
class Chart:
    """`svg` is set when the `create_chart` block exits."""

    axes: Axes
    svg: Markup | None = None


@contextmanager
def create_chart(x_label: str = "", y_label: str = "", height: float = 3.0) -> Iterator[Chart]:
    with _STYLE_LOCK, style.context(["default", _STYLE]):
        figure = Figure((4.2, height), layout="constrained")
        chart = Chart(figure.add_subplot(xlabel=x_label, ylabel=y_label))
        for axis in (chart.axes.xaxis, chart.axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            axis.set_major_formatter(CompactFormatter())
        yield chart
        buffer = io.StringIO()
        empty_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(buffer, format="svg", transparent=True, metadata=empty_metadata)
    svg = buffer.getvalue()
    chart.svg = Markup(re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :]))


def format_axis_as_percent(axis: Axis) -> None:
    axis.set_major_formatter(FuncFormatter(lambda fraction, _: f"{round(100 * fraction, 8):zg}%"))


def format_axis_as_dates(axis: Axis) -> None:
    locator = AutoDateLocator(minticks=2, maxticks=6)
    axis.set_major_locator(locator)
    axis.set_major_formatter(ConciseDateFormatter(locator))


def compute_limits(values: Any, margin: float = 0.06) -> tuple[float, float]:
    """Return padded axis limits, which differ even if `values` is constant."""
    low, high = float(np.min(values)), float(np.max(values))
    is_constant = high - low <= 1e-9 * abs(high)
    padding = margin * (abs(high) or 1 if is_constant else high - low)
    return low - padding, high + padding


class CompactFormatter(Formatter):
    """Format ticks with the fewest digits that distinguish them, and a k, M or G suffix."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}"

    def format_ticks(self, values: Sequence[float]) -> list[str]:
        step = abs(values[1] - values[0]) if len(values) > 1 else 1
        power = int(np.floor(np.log10(step) + 1e-6))
        if not -6 <= power < 12:
            return [self.fix_minus(f"{value:.6g}") for value in values]
        thousands = max(power // 3, 0)
        format_spec, suffix = f"z.{max(0, -power)}f", ("", "k", "M", "G")[thousands]
        return [
            self.fix_minus(format(value / 1000**thousands, format_spec)) + suffix
            if abs(value) > step / 1e6
            else "0"
            for value in values
        ]
