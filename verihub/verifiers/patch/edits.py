"""Search-and-replace edits, in the form that SWE-RL asks for."""

import difflib
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

_TAGS = ("<think>", "</think>", "<solution>", "</solution>")
_HEAD = re.compile(r"\n### (.*)\n<<<<<<< SEARCH\n")
_DIVIDER, _END = "\n=======\n", "\n>>>>>>> REPLACE\n```"


class BadFormat(Exception):
    """The reply's edits are malformed, so it gets the lowest reward."""


class Edit(NamedTuple):
    path: str
    search: str
    replacement: str

    def __str__(self) -> str:
        return f"```\n### {self.path}\n<<<<<<< SEARCH\n{self.search}{_DIVIDER}{self.replacement}{_END}"


def solution_in(reply: str) -> str:
    for tag in _TAGS:
        if reply.count(tag) != 1:
            raise BadFormat(f"the reply must have {tag} exactly once")
    thought, solution = (reply.partition(start)[2].partition(end)[0].strip() for start, end in (_TAGS[:2], _TAGS[2:]))
    if not thought:
        raise BadFormat("its think block is empty")
    return solution


def edits_in(solution: str) -> Iterator[Edit]:
    """Yields the edits that the pattern in SWE-RL's own code finds, but in linear time."""
    done = at = 0
    while head := _HEAD.search(solution, at):
        if "```" not in solution[max(done, solution.rfind("\n", done, head.start())) : head.start()]:
            at = head.end() - 1
            continue
        divider = solution.find(_DIVIDER, head.end())
        if divider < 0 or (end := solution.find(_END, divider + len(_DIVIDER))) < 0:
            return
        yield Edit(head[1], solution[head.end() : divider], solution[divider + len(_DIVIDER) : end])
        done = at = end + len(_END)


def reply_for(before: Mapping[str, str], after: Mapping[str, str]) -> str:
    """Writes a reply whose edits turn the files `before` into the files `after`, if the form can express that."""
    edits = (edit for path, new in after.items() for edit in _edits_for(path, before.get(path, ""), new))
    return "<think>\nThese edits resolve it.\n</think>\n<solution>\n" + "\n\n".join(map(str, edits)) + "\n</solution>"


def _edits_for(path: str, old: str, new: str) -> Iterator[Edit]:
    """Yields one file's edits. Each takes in more of the lines around it until it matches in only one place."""
    lines, wanted = old.split("\n"), new.split("\n")
    for tag, start, end, first, last in reversed(difflib.SequenceMatcher(None, lines, wanted).get_opcodes()):
        if tag == "equal":
            continue
        text, low, high = "\n".join(["", *lines]), start, end
        for step in range(2 * len(lines) + 2):
            search, replacement = lines[low:high], [*lines[low:start], *wanted[first:last], *lines[end:high]]
            sought = "\n".join(["", *search])
            if search and replacement and text.find(sought) == text.rfind(sought):
                break
            low, high = (max(0, low - 1), high) if step % 2 else (low, min(len(lines), high + 1))
        yield Edit(path, "\n".join(search), "\n".join(replacement))
        lines[start:end] = wanted[first:last]
