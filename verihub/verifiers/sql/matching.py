"""When two queries count as giving the same rows."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from verihub.verifiers.sql.ordering import Row, Tie

RulesName = Literal["default", "spider", "bird"]

_MAX_COLUMN_TRIALS = 2000


@dataclass(frozen=True)
class MatchRules:
    timeout: float
    is_published: bool = False
    """Whether these are a benchmark's rules: numbers are exact, ties are not allowed for, and a gold may be empty."""
    compares_sets: bool = False
    """Repeated rows count once, the rows' order never counts, and the columns' order always does."""


RULES: dict[str, MatchRules] = {
    "default": MatchRules(5),
    "spider": MatchRules(60, is_published=True),
    "bird": MatchRules(30, is_published=True, compares_sets=True),
}

Table = list[Row]
Expected = list[Tie]
"""What a query may give on one database."""


def exactly(rows: Table, ordered: bool) -> Expected:
    return [Tie(1, [row]) for row in rows] if ordered else [Tie(len(rows), rows)]


def in_any_order(ties: Expected) -> Expected | None:
    """Merges the ties. Returns None if LIMIT cuts two of them, as nothing then shows which one a row stands for."""
    whole = [row for tie in ties if tie.taken == len(tie.rows) for row in tie.rows]
    cut = [tie for tie in ties if tie.taken < len(tie.rows)]
    return [Tie(len(whole), whole), *cut] if len(cut) < 2 else None


def matches(expected: Sequence[Expected], found: Sequence[Table], *, ordered: bool, any_columns: bool) -> bool:
    """Whether the rows found are those expected. `any_columns` allows one other order of columns for all databases."""
    if [sum(tie.taken for tie in ties) for ties in expected] != list(map(len, found)):
        return False
    widths = {len(tie.rows[0]) for ties in expected for tie in ties if tie.rows} | {len(t[0]) for t in found if t}
    if len(widths) != 1:
        return not widths
    [width] = widths

    def fits(columns: Sequence[int]) -> bool:
        """Whether these columns of what was found can be the gold's first ones."""
        return all(
            _allowed(ties, [tuple(row[at] for at in columns) for row in table], len(columns), ordered)
            for ties, table in zip(expected, found, strict=True)
        )

    if fits(range(width)):
        return True
    columns = [tuple(row[at] for table in found for row in table) for at in range(width)]
    return any_columns and width > 1 and _some_order(columns, fits)


def _allowed(ties: Expected, rows: Table, width: int, ordered: bool) -> bool:
    left, start = Counter(() if ordered else rows), 0
    for tie in ties:
        if ordered and len(tie.rows) == 1 and rows[start] == tie.rows[0][:width]:
            start += 1  # Most rows tie with no other, and counting each would be slow.
            continue
        pool = Counter(row[:width] for row in tie.rows)
        given = Counter(rows[start : start + tie.taken]) if ordered else left
        shared = given & pool
        if shared.total() < tie.taken:
            return False
        left, start = left - shared, start + tie.taken
    return True


def _some_order(columns: Sequence[Row], fits: Callable[[Sequence[int]], bool]) -> bool:
    """Place one column at a time, and go back where the rows so far cannot be the gold's."""
    pending: list[list[int]] = [[]]
    for _ in range(_MAX_COLUMN_TRIALS):
        if not pending:
            break
        placed = pending.pop()
        if not placed or fits(placed):
            if len(placed) == len(columns):
                return True
            unlike = {column: at for at, column in enumerate(columns) if at not in placed}
            pending += [[*placed, at] for at in reversed(unlike.values())]
    return False


def rounded(row: Row) -> Row:
    """Rounds floats to 10 digits, since a sum's last digits depend on the order of its terms."""
    return tuple(float(f"{each:.10g}") if isinstance(each, float) and not each.is_integer() else each for each in row)
