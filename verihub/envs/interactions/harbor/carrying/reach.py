"""The scripts of the image through which a grader works, such as a Makefile and the check that it runs."""

import posixpath
import re
from collections.abc import Iterator

from verihub.envs.interactions.harbor.carrying.survey import records
from verihub.envs.interactions.harbor.scripts import Scripts
from verihub.sandbox.workspaces.base import Workspace

_DEPTH, _MOST_NAMES = 4, 200
_SCRIPT = re.compile(r"[\w./-]*\w\.(?:py|sh|bash|mk|[cm]?js|rb|pl)\b|(?<![\w.])\./[\w./-]+")
_READ_BY = {r"\bmake\b": "Makefile", r"\b(?:npm|yarn|pnpm)\b": "package.json"}
_FOLDER = re.compile(r"(?:\bcd|\s-C)\s+[\"']?([\w./-]+)")
_READ = (
    r"""[[ -f $path ]] && grep -qI . "$path" && printf '%s\0%s\0' "$path" "$(head -c 200000 "$path" | tr -d '\0')" """
)


async def reached_scripts(untouched: Workspace, scripts: Scripts) -> dict[str, str]:
    """Return the text of each script that the grader names, directly or through another script, by its path."""
    found: dict[str, str] = {}
    tried, folders, latest = set(scripts.files), {untouched.workdir}, [scripts.everything.text]
    for _ in range(_DEPTH):
        folders |= {posixpath.join(untouched.workdir, each) for text in latest for each in _FOLDER.findall(text)}
        named = (posixpath.join(folder, name) for text in latest for name in _names(text) for folder in sorted(folders))
        if not (paths := [path for path in dict.fromkeys(map(posixpath.normpath, named)) if path not in tried]):
            break
        tried.update(paths)
        read = await records(untouched, _READ, paths[:_MOST_NAMES], for_each=True)
        new = dict(zip(read[::2], read[1::2], strict=False))
        found, folders, latest = found | new, folders | set(map(posixpath.dirname, new)), list(new.values())
    return found


def _names(text: str) -> Iterator[str]:
    yield from (name for command, name in _READ_BY.items() if re.search(command, text))
    for name in _SCRIPT.findall(text):
        yield from (name, name.lstrip("/"))  # A slash may be all that is left of a variable's folder.
