"""Apply a reply's edits, and compare its diffs with the true ones. This runs in a worker, under a time limit."""

import difflib
import itertools
from collections.abc import Iterable, Mapping, Sequence

from verihub.verifiers.patch.edits import BadFormat

_MAX_GROWTH = 16 << 20
_NEGLIGIBLE = 0.005


def diff_of(old: str, new: str) -> str:
    """Returns a unified diff with three lines of context, without the two lines that name the file."""
    return "\n".join(itertools.islice(difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm=""), 2, None))


def edited(before: Mapping[str, str], edits: Iterable[Sequence[str]]) -> dict[str, str]:
    """A search must match from the start of a line, and every match is replaced."""
    texts: dict[str, str] = {}
    for path, search, replacement in edits:
        text = texts.get(path, "\n" + before.get(path, ""))
        if search == replacement:
            raise BadFormat("an edit changes nothing")
        if not (matches := text.count("\n" + search)):
            raise BadFormat(f"a search text is not in {path:.100}")
        if len(text) + matches * (len(replacement) - len(search)) > len(before.get(path, "")) + _MAX_GROWTH:
            raise BadFormat(f"the edits add over {_MAX_GROWTH >> 20} million characters to {path:.100}")
        texts[path] = text.replace("\n" + search, "\n" + replacement)
    return {path: text[1:] for path, text in texts.items()}


def _similarity(given: str, true: str) -> float:
    if given == true:
        return 1.0
    if 2 * min(len(given), len(true)) < _NEGLIGIBLE * (len(given) + len(true)):  # The ratio cannot be more.
        return 0.0
    return difflib.SequenceMatcher(None, given, true, autojunk=False).ratio()


class PatchComparer:
    def reward(self, before: dict[str, str], true: dict[str, str], edits: list[list[str]]) -> float | str:
        """Returns the reward, or a text that says what is wrong with the edits. `true` has each file's true diff."""
        try:
            after = edited(before, edits)
        except BadFormat as fault:
            return str(fault)
        given = {path: diff for path, text in after.items() if (diff := diff_of(before.get(path, ""), text))}
        paths = sorted(given.keys() | true.keys())
        return sum(_similarity(given.get(path, ""), true.get(path, "")) for path in paths) / len(paths)
