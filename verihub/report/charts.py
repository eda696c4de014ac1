"""A chart's data, as the page's script takes it. No value is averaged: each one is a step's own."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from verihub.core.text import plain
from verihub.core.types import Record
from verihub.report.curves import Point
from verihub.report.tables import inert

PALETTE = ("#2563eb", "#ea580c", "#059669", "#9333ea", "#db2777", "#0891b2", "#a16207", "#64748b", "#65a30d", "#dc2626")
MAX_STEPS = 5000
_FEWEST_STRETCHES = 250


@dataclass(frozen=True)
class ChartLine:
    label: str
    colour: str
    points: Sequence[Point]
    style: str = "line"
    """It is `line`, `dots` with their intervals, or `joined` for a line with a dot at each reading."""


@dataclass(frozen=True)
class Chart:
    title: str
    lines: Sequence[ChartLine]
    unit: str = ""
    is_stacked: bool = False
    span: tuple[float, float] | None = None
    """Values that the axis always covers."""
    marks: Sequence[float] = field(default=())
    """Steps that get a red rule."""

    @property
    def shown(self) -> list[ChartLine]:
        return [line for line in self.lines if line.points]

    def record(self) -> Record:
        every = sorted({point.x for line in self.shown for point in line.points})
        steps = every if len(every) <= MAX_STEPS else _extreme_steps(self.shown)
        return {
            "title": plain(self.title),
            "unit": self.unit,
            "steps": steps,
            "stepsLeftOut": len(every) - len(steps),
            "isStacked": self.is_stacked,
            "span": self.span,
            "marks": self.marks,
            "lines": [self._line_record(line, steps) for line in self.shown],
        }

    def _line_record(self, line: ChartLine, steps: Sequence[float]) -> Record:
        label, at = line.label or self.title, {point.x: point for point in line.points}
        points = [at.get(step) for step in steps]
        intervals = [point and point.interval and list(map(_short, point.interval)) for point in points]
        return {
            "label": plain(label),
            "cell": inert(label),
            "isNamed": bool(line.label),
            "colour": _softened(line.colour) if self.is_stacked else line.colour,
            "style": line.style,
            "values": [point and _short(point.y) for point in points],
            "intervals": intervals if any(intervals) else [],
        }


def _softened(colour: str) -> str:
    return "#" + bytes(part + (255 - part) // 4 for part in bytes.fromhex(colour[1:])).hex()


def _short(value: float) -> float:
    return float(f"{value:.6g}")


def _extreme_steps(lines: Sequence[ChartLine]) -> list[float]:
    """Each line's ends, and its highest and lowest step in each stretch, so that no peak is lost."""
    kept: set[float] = set()
    stretches = max(_FEWEST_STRETCHES, MAX_STEPS // (2 * len(lines)))
    for line in lines:
        values = np.array([point.y for point in line.points])
        parts = np.array_split(np.arange(len(values)), min(stretches, len(values)))
        places = [0, -1, *(part[end] for part in parts for end in (values[part].argmin(), values[part].argmax()))]
        kept.update(line.points[place].x for place in places)
    return sorted(kept)


def colours(names: Sequence[str]) -> Mapping[str, str]:
    return dict(zip(names, itertools.cycle(PALETTE), strict=False))
