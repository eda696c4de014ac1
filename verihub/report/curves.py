"""Line charts as SVG files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from verihub.core.runfolder import atomic_file
from verihub.core.text import plain


class Point(NamedTuple):
    x: float
    y: float
    interval: Sequence[float] | None = None


def plot(path: Path, panels: Mapping[str, Mapping[str, Sequence[Point]]], x_label: str, *, log_x: bool = False) -> None:
    """Save an SVG with a panel for each title, and in each panel a line for each label."""
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator, ScalarFormatter

    with matplotlib.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure(figsize=(6.4, 3.6 * len(panels)), layout="constrained")
        for number, (title, lines) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(len(panels), 1, number)
            for label, points in lines.items():
                [line] = axes.plot(
                    [p.x for p in points],
                    [p.y for p in points],
                    marker="o" if len(points) < 50 else "",
                    markersize=4,
                    label=label,
                )
                if bands := [(p.x, *p.interval) for p in points if p.interval]:
                    xs, lows, highs = zip(*bands, strict=True)
                    axes.fill_between(xs, lows, highs, color=line.get_color(), alpha=0.15, linewidth=0)
            if log_x:
                axes.set_xscale("log", base=2)
                axes.xaxis.set_major_formatter(ScalarFormatter())
            else:
                axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            axes.set(title=plain(title), xlabel=x_label, ylabel="reward")
            axes.grid(alpha=0.3)
            axes.legend(frameon=False)
        with atomic_file(path) as partial:
            figure.savefig(partial, format="svg", metadata={"Date": None})
