"""What the names of files, and the values of a `split` column, say about which rows are held out."""

import re
from pathlib import Path

HELD_OUT = frozenset({"test", "testing", "val", "valid", "validation", "dev", "eval", "evaluation"})
SPLIT_COLUMNS = ("split", "extra_info.split")

_WORD = re.compile("[a-z]+")
_CAPITALISED = re.compile("(?=Test|Train|Set|Cases|Suite)")  # Not Eval, which ends many names, such as SemEval.
_JOINED = re.compile(r"\b(test|train|val|dev|eval)(?=set\b|data\b|split\b)")
_HELD_OUT = re.compile(r"\bh[eo]ld out\b")
_PLAIN = frozenset({"test", "heldout", "holdout"})
_OF_PROGRAMS = re.compile(r"\bunit test\b|\btest (?:cases?|suites?)\b")
# These say how data was stored, and nothing of what it is.
_FILLERS = frozenset({"set", "split", "data", "part", "shard", "of", "v"})


def _words(name: str) -> list[str]:
    spaced = " ".join(_WORD.findall(_CAPITALISED.sub(" ", name).lower()))
    words = _HELD_OUT.sub("heldout", _JOINED.sub(r"\1 ", spaced)).split()
    return [word for word in words if word not in _FILLERS]


def says_held_out(name: str) -> bool:
    """Whether a split's or a folder's name ends in a word for held out. Before a noun, `dev` means other things."""
    words = _words(name)
    return bool(words) and words[-1] in HELD_OUT | _PLAIN and _is_about_splits(words)


def _is_about_splits(words: list[str]) -> bool:
    return {"train", "training"}.isdisjoint(words) and not _OF_PROGRAMS.search(" ".join(words))


def is_test_file(file: Path, given: Path) -> bool:
    """Whether a file is named as a test set. `given` is the file, or a folder that it is in.

    The folder above a given file counts only if the file is a numbered shard.
    """
    stem = Path(re.sub(r"(?i)\.gz$", "", file.name)).stem
    words = _words(stem)
    if not _is_about_splits(words):
        return False
    if says_held_out(stem) or _PLAIN.intersection(words):
        return True
    folders = [given.name, *file.relative_to(given).parts[:-1]] if given != file else [file.parent.name] * (not words)
    return any(map(says_held_out, folders)) and _is_about_splits(_words(" ".join(folders)))
