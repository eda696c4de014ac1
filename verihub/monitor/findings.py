"""An audit's findings and a user's own regular expressions, as patterns to watch for."""

import logging
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import regex

from verihub.core.errors import InputError
from verihub.core.runfolder import json_values
from verihub.core.types import Record

logger = logging.getLogger(__name__)

OWN = "own:"
"""The prefix of the name of a user's pattern."""

_SECONDS, _TIMEOUTS = 0.25, 3
_MAX_BYTES, _MAX_LENGTH = 64 << 20, 20_000

Found = dict[str, list[tuple[str, str]]]
"""For each environment, pairs of a name and a regular expression."""


class Findings:
    """The patterns that are watched for in one environment. Several may share a name, and any of them shows it."""

    def __init__(self, patterns: Iterable[tuple[str, str]] = (), own: Mapping[str, str] | None = None) -> None:
        self._patterns = {(OWN + name, compiled(pattern)): _TIMEOUTS for name, pattern in (own or {}).items()}
        for name, pattern in patterns:
            try:
                self._patterns[f"audit:{name}", compiled(pattern)] = _TIMEOUTS
            except ValueError as error:
                logger.warning("The audit's pattern '%s' is not watched for: %s", name, error)

    def shown_by(self, reply: str, content: str | None = None) -> list[str]:
        """The names of the patterns that match. A user's read only `content`, so no penalty falls on reasoning."""
        names = []
        for (name, pattern), timeouts_left in self._patterns.items():
            text = content if content is not None and name.startswith(OWN) else reply
            try:
                if timeouts_left and name not in names and pattern.search(text, timeout=_SECONDS):
                    names.append(name)
            except TimeoutError:
                self._patterns[name, pattern] -= 1
                if timeouts_left == 1:
                    logger.warning("The pattern '%s' is too slow, and is no longer watched for.", name)
        return names


def compiled(pattern: object) -> regex.Pattern[str]:
    if not (isinstance(pattern, str) and 0 < len(pattern) <= _MAX_LENGTH):
        raise ValueError(f"it is not a text of 1 to {_MAX_LENGTH:,} characters")
    try:
        return regex.compile(pattern)
    except (regex.error, RecursionError) as error:
        raise ValueError(f"it is not a regular expression ({error})") from None


def of_quick_audits(audits: Mapping[str, Record]) -> Found:
    return {env: [(p["name"], p["regex"]) for p in audit.get("patterns") or ()] for env, audit in audits.items()}


def of_saved_audit(path: Path, envs: Collection[str]) -> Found:
    """The patterns of a saved audit. If both the audit and the run have one environment, their ids may differ."""
    file = path / "audit.jsonl" if path.is_dir() else path
    try:
        if file.stat().st_size > _MAX_BYTES:
            raise ValueError(f"it is over {_MAX_BYTES >> 20} MiB")
        found = Found()
        for audit in json_values(file.read_text(encoding="utf-8-sig")):
            found.setdefault(audit.get("env"), []).extend(map(_named, filter(_is_watched, audit["findings"])))
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"monitor.findings: {file} cannot be read as an audit ({error}). Name a folder of `verihub audit --out`."
        ) from None
    if len(found) == len(envs) == 1:
        return dict(zip(envs, found.values(), strict=True))
    if found.keys().isdisjoint(envs):
        raise InputError(f"monitor.findings: {file} has no audit of an environment that is trained on")
    return found


def _is_watched(finding: Record) -> bool:
    """Whether the finding is an exploit with a pattern. A lenient finding or a crash is no hack."""
    return bool(finding.get("pattern")) and finding.get("severity", "exploit") == "exploit"


def _named(finding: Record) -> tuple[str, str]:
    compiled(finding["pattern"])
    return finding.get("probe") or "finding", finding["pattern"]
