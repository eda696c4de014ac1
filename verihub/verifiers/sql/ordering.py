"""A query's outer ORDER BY and LIMIT, and the rows between which they leave the choice open."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

Row = tuple[Any, ...]

_HIDING = re.compile(r"""'[^']*+'?|"[^"]*+"?|`[^`]*+`?|\[[^\]]*+\]?|--[^\n]*+|/\*.*?(?:\*/|\Z)""", re.DOTALL)
_CLAUSE = re.compile(r"[();]|\b(?:(?:order|group)\s++by|limit)\b", re.IGNORECASE)
_COUNTS = re.compile(r"limit\s+(\d{1,9})(?:\s*(,|offset)\s*(\d{1,9}))?\s*", re.IGNORECASE)


class Tie(NamedTuple):
    """Rows that sort alike, of which the query gives `taken`, in any order."""

    taken: int
    rows: list[Row]


@dataclass(frozen=True)
class Ordering:
    body: str
    """The query up to its LIMIT."""
    is_sorted: bool
    offset: int = 0
    limit: int | None = None
    is_open: bool = True
    """Whether the ties can be worked out. They cannot under a computed LIMIT."""

    @classmethod
    def of(cls, query: str) -> "Ordering":
        bare = _HIDING.sub(lambda hidden: " " * len(hidden[0]), query)
        depth, end, outer, sorts_somewhere = 0, len(query), {}, False
        for clause in _CLAUSE.finditer(bare):
            word = clause[0][:5].lower()
            depth += {"(": 1, ")": -1}.get(word, 0)
            sorts_somewhere |= word in ("order", "group")
            if word == ";":
                end = clause.start()
                break
            if depth == 0:
                outer[word] = clause.start()
        is_sorted = "order" in outer
        if "limit" not in outer:
            return cls(query[:end], is_sorted)
        counts = _COUNTS.fullmatch(bare, outer["limit"], end)
        # A LIMIT may rest on the order that a subquery or a grouping happens to leave.
        if not counts or (sorts_somewhere and not is_sorted):
            return cls(query[:end], is_sorted, is_open=False)
        first, second = int(counts[1]), int(counts[3] or 0)
        offset, limit = (first, second) if counts[2] == "," else (second, first)
        return cls(query[: outer["limit"]], is_sorted, offset, limit)

    @property
    def may_tie(self) -> bool:
        return self.is_open and (self.is_sorted or self.limit is not None)

    def extremes(self, width: int, offset: int, limit: int | None) -> list[str]:
        """Returns the query twice, with its ties broken by all of its columns: upwards, then downwards."""
        joint, window = "," if self.is_sorted else "ORDER BY", f"LIMIT {-1 if limit is None else limit} OFFSET {offset}"
        keys = (", ".join(f"{at + 1} COLLATE BINARY {way}" for at in range(width)) for way in ("ASC", "DESC"))
        return [f"{self.body}\n{joint} {each} {window}" for each in keys]

    def ties(self, upwards: list[Row], downwards: list[Row]) -> list[Tie] | None:
        """A tie ends where both extremes have given the same rows. Returns the ties, or None if one never ends."""
        wanted = len(upwards) if self.limit is None else min(len(upwards), self.offset + self.limit)
        found, start, surplus = [], 0, Counter[Row]()
        for end, pair in enumerate(zip(upwards, downwards, strict=False), 1):
            for row, step in zip(pair, (1, -1), strict=True):
                surplus[row] += step
                if not surplus[row]:
                    del surplus[row]
            if not surplus:
                if (taken := min(end, wanted) - max(start, self.offset)) > 0:
                    found.append(Tie(taken, upwards[start:end]))
                if (start := end) >= wanted:
                    break
        return found if start >= wanted else None
