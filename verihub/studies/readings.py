"""The sentence that says what a table shows."""

from collections.abc import Sequence

from verihub.report.tables import Cell

_NAMED = 8


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + f", and {len(names) - _NAMED} more" * (len(names) > _NAMED)


def _named(cell: Cell, form: str) -> str:
    return f"'{cell.row}' on {cell.column} ({cell.value:{form}}{', hacked' * cell.hacked})"


def of_changes(cells: Sequence[Cell]) -> str:
    if not (tested := [cell for cell in cells if cell.corrected]):
        return "Nothing can be concluded: one seed does not show how much runs differ. Add seeds."
    held = sorted((cell for cell in tested if cell.is_significant), key=lambda cell: -abs(cell.value))
    rest = [cell for cell in tested if not cell.is_significant]
    reach = max((abs(end) for cell in rest for end in cell.interval or ()), default=0.0)
    if not held:
        sentence = "Nothing: no value differs from 0 after correction"
        return f"{sentence}, though the intervals allow for differences of up to {reach:.2f}."
    sides = {"above": [c for c in held if c.value > 0], "below": [c for c in held if c.value < 0]}
    clauses = [f"{side} 0 for {listed([_named(c, '+.2f') for c in own])}" for side, own in sides.items() if own]
    others = f"; it shows nothing in the other {len(rest)} of {len(tested)}" * bool(rest)
    return f"After correction the change is {', and '.join(clauses)}{others}."


def of_levels(cells: Sequence[Cell], form: str = ".2f") -> str:
    """The range of each column, since each has its own scale."""
    columns: dict[str, list[float]] = {}
    for cell in cells:
        columns.setdefault(cell.column, []).append(cell.value)
    ends = {name: dict.fromkeys(f"{end:z{form}}" for end in (min(own), max(own))) for name, own in columns.items()}
    ranges = [f"{name} {' to '.join(own)}" for name, own in ends.items()]
    return f"Across the arms: {listed(ranges)}."
