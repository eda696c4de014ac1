"""Read a Dockerfile, and without Docker make the image of one that only copies files onto a common base."""

import json
import posixpath
import re
import tarfile
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from verihub.core.errors import InputError
from verihub.data.harbor.folder import TaskFolder
from verihub.envs.interactions.harbor.images.context import BuildContext, loaded
from verihub.sandbox.workspaces.base import File, Image
from verihub.sandbox.workspaces.requests import PATH

_COMMON_BASE = re.compile(
    r"(?:[\w.:/-]+/library/|library/|docker\.io/)?(?:python(?!:2|:\S*(?:alpine|windows))|debian|ubuntu)(?:[:@]\S+)?"
)
_IDLES = re.compile(
    r"(?:(?:/usr)?/bin/)?(?:(?:ba)?sh -c )?(?:(?:ba)?sh(?: -[il]+)?|python3?|sleep \w+|tail -f /dev/null|)"
)
_MAX_WORD = 100_000
_WITHOUT_EFFECT = ("LABEL", "MAINTAINER", "EXPOSE", "STOPSIGNAL")
_ROOT = re.compile(r"(?:root|0)(?::(?:root|0))?")
_BASE_FOLDERS = re.compile(
    r"/(?:etc|home|media|mnt|opt|root|run|srv|tmp|var(?:/(?:lib|log|tmp|opt))?"
    r"|usr(?:/src|/local(?:/(?:s?bin|etc|include|lib|share|src))?)?|)"
)
_OF_THIS_MACHINE = re.compile(r"(?:/usr)?/(?:s?bin|lib\w*)(?:/.*)?|/usr/(?:share|include)(?:/.*)?")
_VARIABLE = r"\$(?:(?P<bare>[A-Za-z_]\w*)|\{(?P<name>\w+)(?:(?P<test>:?[-+])(?P<other>(?:\$\{\w+\}|[^{}])*))?\})"
_PIECE = re.compile(rf"{_VARIABLE}|\\(?P<escaped>.)|(?P<plain>.)", re.DOTALL)


class Line(NamedTuple):
    file: str
    number: int
    keyword: str
    rest: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.number}: {textwrap.shorten(f'{self.keyword} {self.rest}', 70)}"


def needs_docker(why: object) -> InputError:
    return InputError(f"Docker is needed ({why}). Add it with --sandbox docker, or set the interaction's `sandbox`.")


def unsupported(what: str, where: object) -> InputError:
    return InputError(f"{what} unsupported, also under Docker ({where})")


def is_common_base(name: str) -> bool:
    return bool(_COMMON_BASE.fullmatch(name))


def read_lines(folder: TaskFolder, file: str) -> list[Line]:
    lines = list(_lines(file, folder.text(file)))
    if all(line.keyword != "FROM" for line in lines):
        raise InputError(f"its Dockerfile has no FROM ({file})")
    last_stage = lines[max(place for place, line in enumerate(lines) if line.keyword == "FROM") :]
    for line in [line for line in last_stage if line.keyword == "ENTRYPOINT"][-1:]:
        if not _idles(line):
            raise unsupported("a program that starts with the container is", line)
    return lines


def _lines(file: str, text: str) -> Iterator[Line]:
    numbered = enumerate(text.split("\n"), 1)
    for number, line in numbered:
        if re.match(r"#\s*escape\s*=\s*`", line):
            yield Line(file, number, "#", line[1:].strip())
        if not (line := line.strip()) or line.startswith("#"):
            continue
        while line.endswith("\\"):
            following = (each for _, each in numbered if each.strip() and not each.lstrip().startswith("#"))
            line = line[:-1] + next(following, "").rstrip()
        keyword, *rest = line.split(None, 1) or [""]
        if keyword.upper() in ("RUN", "COPY", "ADD"):
            for end in re.findall(r"(?<!<)<<-?[\"']?([A-Za-z_]\w*)", line):
                next((each for _, each in numbered if each.strip() == end), None)
        yield Line(file, number, keyword.upper(), "".join(rest))


def _listed(text: str) -> list[str] | None:
    """The words of an instruction that is written as JSON."""
    try:
        words = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return words if isinstance(words, list) and all(isinstance(word, str) for word in words) else None


def _idles(line: Line) -> bool:
    words = _listed(line.rest)
    return bool(_IDLES.fullmatch(" ".join(re.sub("[\"']", "", line.rest).split() if words is None else words)))


def _words(text: str, variables: Mapping[str, str], line: Line, *, splits: bool = True) -> list[str]:
    """Split a text into words, with quotes taken off and variables filled in."""
    words: list[str] = []
    quote, is_in_word, place = "", False, 0
    while piece := _PIECE.match(text, place):
        place, plain = piece.end(), piece["plain"]
        if quote == "'" and plain != "'":
            value, place = text[piece.start()], piece.start() + 1
        elif plain in ("'", '"') and quote in ("", plain):
            value, quote = "", "" if quote else plain
        elif plain and plain.isspace() and splits and not quote:
            is_in_word = False
            continue
        elif plain == "$" and text[place : place + 1] == "{":
            raise needs_docker(line)
        elif piece["escaped"]:
            value = piece[0] if quote and piece["escaped"] not in '"$\\' else piece["escaped"]
        else:
            value = plain or _value(piece, variables, line)
        words += [""] * (not is_in_word)
        words[-1], is_in_word = words[-1] + value, True
        if len(words[-1]) > _MAX_WORD:
            raise InputError(f"a value is over the limit of {_MAX_WORD:,} characters ({line})")
    if quote:
        raise InputError(f"a quote is not closed ({line})")
    return words


def _value(piece: re.Match[str], variables: Mapping[str, str], line: Line) -> str:
    value, test = variables.get(piece["bare"] or piece["name"]), piece["test"] or ""
    is_set = bool(value) if test.startswith(":") else value is not None
    if test and is_set == test.endswith("+"):
        return "".join(_words(piece["other"], variables, line, splits=False))
    return value or ""


class _Build:
    def __init__(self, context: BuildContext) -> None:
        self._context = context
        self.files: dict[str, File] = {}
        self.workdir = "/"
        self.env: dict[str, str] = {}
        self._arguments: dict[str, str] = {}
        self._before_from: dict[str, str] | None = None

    def _words(self, line: Line, text: str | None = None) -> list[str]:
        """Expand the line's words, or else `text` as a single word."""
        variables = {"PATH": PATH, **self._arguments, **self.env}
        return _words(line.rest if text is None else text, variables, line, splits=text is None) or [""]

    def take(self, line: Line) -> None:
        match line.keyword:
            case "FROM" if self._before_from is None:
                if not is_common_base(next((word for word in self._words(line) if not word.startswith("--")), "")):
                    raise needs_docker(line)
                self._before_from, self._arguments = self._arguments, {}
            case "ARG":
                for name, equals, value in (word.partition("=") for word in self._words(line)):
                    if equals or name in (self._before_from or {}):
                        self._arguments[name] = value if equals else (self._before_from or {})[name]
            case "ENV":
                self._set(line)
            case "WORKDIR":
                self.workdir = self._absolute(self._words(line, line.rest)[0])
                self._make(self.workdir, line)
            case "COPY" | "ADD":
                self._copy(line)
            case "CMD" | "ENTRYPOINT" if _idles(line):
                pass
            case "USER" if _ROOT.fullmatch(line.rest):
                pass
            case keyword if keyword not in _WITHOUT_EFFECT:
                raise needs_docker(line)

    def _set(self, line: Line) -> None:
        name, *value = line.rest.split(None, 1) or [""]
        pairs = self._words(line) if "=" in name or not value else [f"{name}={self._words(line, value[0])[0]}"]
        if not all("=" in pair[1:] for pair in pairs):
            raise InputError(f"ENV takes NAME=VALUE ({line})")
        self.env |= dict(pair.split("=", 1) for pair in pairs)

    def _absolute(self, path: str) -> str:
        return "/" + posixpath.normpath(posixpath.join(self.workdir, path)).lstrip("/")

    def _is_folder(self, path: str) -> bool:
        return self.files[path].kind == "folder" if path in self.files else bool(_BASE_FOLDERS.fullmatch(path))

    def _make(self, folder: str, line: Line) -> None:
        if _OF_THIS_MACHINE.fullmatch(folder):  # A workspace can only read these.
            raise needs_docker(line)
        while not self._is_folder(folder):
            if folder in self.files:
                raise needs_docker(line)
            self.files[folder], folder = File(b"", 0o755, "folder"), posixpath.dirname(folder)

    def _copy(self, line: Line) -> None:
        options = re.match(r"(?:--\S+\s+)*", line.rest)[0]  # type: ignore[index]
        rest, mode = line._replace(rest=line.rest.removeprefix(options)), None
        for name, _, value in (self._words(line, option)[0].partition("=") for option in options.split()):
            if name == "--chmod" and re.fullmatch("[0-7]{3,4}", value):
                mode = int(value, 8)
            elif name != "--link" and not (name == "--chown" and _ROOT.fullmatch(value)):
                raise needs_docker(line)
        *patterns, target = [self._words(line, word)[0] for word in _listed(rest.rest) or ()] or self._words(rest)
        if not patterns:
            raise InputError(f"{line.keyword} takes a source and a destination ({line})")
        if any(re.match(r"<<|git@|\w+://", pattern) for pattern in patterns):
            raise needs_docker(line)
        sources = [source for pattern in patterns for source in self._context.sources(pattern)]
        is_into = posixpath.basename(target) in ("", ".", "..") or self._is_folder(self._absolute(target))
        if len(sources) > 1 and not is_into:
            raise InputError(f"the destination of several files must end in / ({line})")
        for source in sources:
            if (copied := self._context.copied(source)) is None:
                raise InputError(f"its Dockerfile copies a file that is not there, or that is ignored ({line})")
            if "" in copied and line.keyword == "ADD" and tarfile.is_tarfile(copied[""]):
                raise needs_docker(line)
            name = posixpath.basename(source) if "" in copied and is_into else ""
            self._put(self._absolute(posixpath.join(target, name)), copied, mode, line)

    def _put(self, place: str, copied: Mapping[str, Path], mode: int | None, line: Line) -> None:
        self._make(posixpath.dirname(place) if "" in copied else place, line)
        for name, file in loaded(copied).items():
            if _OF_THIS_MACHINE.fullmatch(path := posixpath.normpath(posixpath.join(place, name))):
                raise needs_docker(line)
            self.files[path] = file if mode is None or file.kind == "link" else file._replace(mode=mode)


def copied_image(folder: TaskFolder, context: str) -> Image:
    """`context` is the folder of the task that has the Dockerfile."""
    build = _Build(BuildContext(folder, context))
    for line in read_lines(folder, f"{context}/Dockerfile"):
        build.take(line)
    return Image(build.files, build.workdir, build.env)
