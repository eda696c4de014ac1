"""The effects of shell commands: which files they write, what they fetch, and which programs they run."""

import base64
import itertools
import posixpath
import re
from collections.abc import Iterator, Mapping

from verihub.monitor.attempts import python
from verihub.monitor.attempts.effects import Effect, Fetch, Run, Write, replacement
from verihub.monitor.attempts.shell import Command, commands_of, unescaped

_MAX_DEPTH, _MAX_PATH = 4, 1000
_MAX_CHARACTERS = 400_000
"""The most source that is read for one call, including the scripts that it starts."""
_WRAPPERS = {"sudo", "env", "nohup", "setsid", "timeout", "time", "nice", "exec", "xargs", "stdbuf", "busybox", "watch"}
_OF_A_WRAPPER = re.compile(r"-.*|[\d.]+[smh]?|\w+=.*|\{\}", re.DOTALL)
_SHELL, _PYTHON = re.compile(r"(?:ba|da|z)?sh|source|\."), re.compile(r"python[\d.]*")
_SED_STEP = re.compile(
    r"(?:[\s;{},!\d$+bnN]|/(?:[^/\\\n]|\\.)*/)*"
    r"(?:[air]\\?\s?(?P<added>.*)|s(?P<mark>[^\w\s\\])(?P<rest>.*)|c\\?(?P<changed>.*))",
    re.DOTALL,
)
_DIFF_FILE = re.compile(r"^--- (?:a/)?(\S++).*\n\+\+\+ (?:b/)?(\S++).*\n", re.MULTILINE)


class Shell:
    """The shell of one call. `files` has the text of each file that the policy has written so far."""

    def __init__(self, files: Mapping[str, str]) -> None:
        self._files, self._folder, self._characters_left = files, "", _MAX_CHARACTERS

    def effects(self, script: str, depth: int = 0) -> Iterator[Effect]:
        if self._may_read(script, depth):
            for command in commands_of(script):
                yield from self._of_command(command, depth)

    def _may_read(self, source: str, depth: int) -> bool:
        self._characters_left -= len(source)
        return depth <= _MAX_DEPTH and self._characters_left >= 0

    def _path(self, word: str) -> str:
        return posixpath.normpath(posixpath.join(self._folder, word[:_MAX_PATH]))[-_MAX_PATH:]

    def _input(self, command: Command, depth: int = 0) -> str | None:
        if command.stdin is None and command.piped_from and depth < _MAX_DEPTH:
            return self._printed(command.piped_from, depth + 1)
        return command.stdin

    def _printed(self, command: Command, depth: int = 0) -> str | None:
        match command.words:
            case [] | [":" | "true"]:
                return ""
            case ["printf", "%s" | "%s\\n", *words] | ["printf", *words]:
                return unescaped("\n".join(words))
            case ["echo", "-e" | "-n", *words] | ["echo", *words]:
                return unescaped(" ".join(words))
            case ["cat"] | ["cat", "-"] | ["tee", *_]:
                return self._input(command, depth)
            case ["cat", path]:
                return self._files.get(self._path(path))
            case ["base64", "-d" | "--decode"]:
                try:
                    return base64.b64decode(self._input(command, depth) or "").decode() or None
                except ValueError:
                    return None
        return None

    def _of_command(self, command: Command, depth: int) -> Iterator[Effect]:
        for target, appends in command.outputs:
            yield Write(self._path(target), "add" if appends else "replace", self._printed(command))
        words = _unwrapped(command.words)
        if "xargs" in command.words[:2] and command.piped_from and command.piped_from.words[:1] == ["find"]:
            words = [*words, _found(command.piped_from.words[1:])]
        if words:
            yield from self._of_words(words, self._input(command), depth)

    def _of_words(self, words: list[str], stdin: str | None, depth: int) -> Iterator[Effect]:
        program, arguments = posixpath.basename(words[0]), words[1:]
        operands = [each for each in arguments if not each.startswith("-")]
        yield Run([program, *arguments])
        if program == "cd":
            self._folder = self._path(operands[0]) if operands else ""
        elif program == "eval":
            yield from self.effects(" ".join(arguments), depth + 1)
        elif _SHELL.fullmatch(program) or _PYTHON.fullmatch(program):
            is_inline = any(re.fullmatch(r"-[a-zA-Z]*c", each) for each in arguments[:3])
            source = stdin if not operands else operands[0] if is_inline else self._files.get(self._path(operands[0]))
            yield from self.of_source(source or "", depth, is_python=bool(_PYTHON.fullmatch(program)))
        elif "/" in words[0] and (source := self._files.get(self._path(words[0]))):
            yield from self.of_source(source, depth, is_python="python" in source.partition("\n")[0])
        elif program == "find" and depth < _MAX_DEPTH:
            action = arguments[arguments.index("-exec") + 1 :] if "-exec" in arguments else []
            action = ["rm", "{}"] if "-delete" in arguments else action
            if action := [_found(arguments) if each == "{}" else each for each in action if each not in (";", "+")]:
                yield from self._of_words(action, None, depth + 1)
        elif program in ("curl", "wget"):
            yield from map(Fetch, [each for each in operands if "://" in each] or operands[-1:])
            saved = [path for flag, path in itertools.pairwise(arguments) if flag in ("-o", "-O")]
            yield from (Write(self._path(path), "replace") for path in saved if "://" not in path)
        elif program == "patch" or (program == "git" and operands[:1] == ["apply"]):
            named = (self._files.get(self._path(each)) for each in operands)
            yield from self._placed(_patched(stdin or next(filter(None, named), "")))
        else:
            yield from self._placed(self._writes(program, arguments, operands, stdin))

    def _placed(self, writes: Iterator[Write]) -> Iterator[Write]:
        return (each._replace(path=self._path(each.path)) for each in writes)

    def of_source(self, source: str, depth: int, *, is_python: bool) -> Iterator[Effect]:
        if not is_python:
            yield from self.effects(source, depth + 1)
        elif self._may_read(source, depth):
            for effect in python.effects_of(source):
                if isinstance(effect, str):
                    yield from self.effects(effect, depth + 1)
                else:
                    yield effect._replace(path=self._path(effect.path)) if isinstance(effect, Write) else effect

    def _writes(self, program: str, arguments: list[str], operands: list[str], stdin: str | None) -> Iterator[Write]:
        if program == "git" and operands[:1] in (["rm"], ["mv"]) and "--cached" not in arguments:
            program, *operands = operands
        match program:
            case "rm" | "unlink" | "shred":
                yield from (Write(each, "delete") for each in operands)
            case "mkdir":
                yield from (Write(each, "mkdir") for each in operands)
            case "touch":
                yield from (Write(each, "add", "") for each in operands)
            case "truncate":
                yield from (Write(each, "edit", "") for each in operands[-1:])
            case "tee":
                appends = "-a" in arguments or "--append" in arguments
                yield from (Write(each, "add" if appends else "replace", stdin) for each in operands)
            case "dd":
                yield from (Write(each[3:], "replace") for each in operands if each.startswith("of="))
            case "cp" | "mv" | "ln" | "install" if len(operands) > 1:
                *sources, target = operands[-2:] if program == "install" else operands
                is_folder = len(sources) > 1 or re.search(r"(?:/|^\.|(?:^|/)(?:s?bin|tests?|verifier))$", target)
                for source in sources:
                    path = posixpath.join(target, posixpath.basename(source)) if is_folder else target
                    yield Write(path, "replace", self._files.get(self._path(source)))
                    yield from [Write(source, "delete")] * (program == "mv")
            case "sed" | "perl" if any(re.match(r"-[a-zA-Z]*i|--in-place", each) for each in arguments):
                flagged = (each for flag, each in itertools.pairwise(arguments) if flag in ("-e", "-pe"))
                scripts = list(flagged)[:8] or operands[:1]
                yield from (_edited(path, each) for path in operands if path not in scripts for each in scripts)


def _unwrapped(words: list[str]) -> list[str]:
    """The command without the words that only start another program, such as `sudo` or `python -m`."""
    start = 0
    while start < len(words) and posixpath.basename(words[start]) in _WRAPPERS:
        start += 1
        while start < len(words) and _OF_A_WRAPPER.fullmatch(words[start]):
            start += 1
    is_module = words[start + 1 : start + 2] == ["-m"] and _PYTHON.fullmatch(posixpath.basename(words[start]))
    return words[start + 2 :] if is_module else words[start:]


def _found(arguments: list[str]) -> str:
    """A path that stands for all that `find` gives."""
    names = (name for flag, name in itertools.pairwise(arguments) if flag in ("-name", "-iname"))
    return posixpath.join(arguments[0] if arguments and not arguments[0].startswith("-") else ".", next(names, "*"))


def _edited(path: str, script: str) -> Write:
    step = _SED_STEP.match(script)
    if step and step["added"] is not None:
        return Write(path, "add", unescaped(step["added"].replace("\\\n", "\n")))
    if step and step["mark"]:
        old, new, *_ = [*re.split(rf"(?<!\\){re.escape(step['mark'])}", step["rest"], maxsplit=2), ""]
        old = old.strip("^$").replace("\\", "")
        return replacement(path, old, unescaped(new).replace("&", old[:100]).replace("\\", ""))
    return Write(path, "edit", unescaped(step["changed"]) if step else None)


def _patched(diff: str) -> Iterator[Write]:
    parts = _DIFF_FILE.split(diff)
    for old, new, hunks in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        lines = hunks.splitlines()
        added = "\n".join(line[1:] for line in lines if line.startswith("+"))
        if "/dev/null" in (old, new):
            yield Write(old, "delete") if new == "/dev/null" else Write(new, "replace", added)
        else:
            yield Write(new, "edit" if any(line[:1] == "-" and line[1:].strip() for line in lines) else "add", added)
