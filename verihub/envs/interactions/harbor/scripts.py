"""What a grader's files show of how it works, without running it."""

import functools
import posixpath
import re
from collections.abc import Mapping

from verihub.sandbox.workspaces.base import File

TESTS = "/tests"
SCRIPT = f"{TESTS}/test.sh"

CODE = re.compile(r".*\.(?:py|sh|bash|bats|[cm]?[jt]sx?|go|rs|rb|pl|php|java|kt|c|cc|cpp|h|hpp|lua|[rR]|jl|t)")

_MAX_SOURCE_BYTES = 1 << 20
_INSTALLS = re.compile(r"\b(?:pip3?\s+install|uv\s+add)\s+([^\n;&|>]*)|\s(?:--with|-w)[\s=]+(\S+)")


def is_source(path: str, file: File) -> bool:
    """Whether it is a program or its settings, and not the tests' data."""
    is_meant = CODE.fullmatch(path) or path.endswith((".toml", ".yaml", ".yml")) or file.content.startswith(b"#!")
    return bool(is_meant) and file.kind == "file" and len(file.content) <= _MAX_SOURCE_BYTES


class Words:
    """A text in which to look up the names of files."""

    def __init__(self, text: str) -> None:
        self.text = text
        names = {name.rstrip(".") for name in re.findall(r"[\w.+-]+", text)}
        self._names = names | set(re.findall(r"\w+", text))

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def has_path(self, path: str) -> bool:
        is_there = posixpath.basename(path) in self._names
        return is_there and bool(re.search(rf"(?<![\w.-]){re.escape(path)}(?!\.?[\w-])", self.text))


class Scripts:
    def __init__(self, tests: Mapping[str, File]) -> None:
        self.files = tests
        self._texts = {
            path: file.content.decode(errors="replace") for path, file in tests.items() if is_source(path, file)
        }
        shell = "\n".join(text for path, text in self._texts.items() if path.endswith(".sh"))
        self.shell = Words(re.sub(r"(?m)^\s*#.*$", "", shell).replace("\\\n", " "))
        """The grader's shell scripts, without their comments."""

    @functools.cached_property
    def everything(self) -> Words:
        return Words("\n".join(self._texts.values()))

    @functools.cached_property
    def requirements(self) -> set[str]:
        """The Python distributions that the grader installs."""
        words = (word for found in _INSTALLS.findall(self.shell.text) for word in " ".join(found).split())
        return {name[0] for word in words if (name := re.match(r"[A-Za-z][\w.-]*", word.strip("\"'")))}

    def test_modules(self) -> list[str]:
        """Return the Python files whose tests the grader runs, with those that it names first."""
        modules = [path for path in self._texts if path.endswith(".py")]
        named = [path for path in modules if posixpath.basename(path).removesuffix(".py") in self.shell]
        found = [path for path in modules if re.fullmatch(r"test_.*|.*_test\.py", posixpath.basename(path))]
        if "pytest" in self.shell or "unittest" in self.shell:
            return list(dict.fromkeys([*named, *found]))
        return [path for path in named if re.search(r"\b(?:unittest|pytest)\.main\(", self._texts[path])]

    def is_written_by_shell(self, name: str) -> bool:
        """Whether nothing but the shell's own `echo` and `printf` writes the file of that name."""
        if any(name in text for path, text in self._texts.items() if not path.endswith(".sh")):
            return False
        assigned = re.compile(rf"\b(\w+)=\S*{re.escape(name)}\S*")
        variables = (rf"\$\{{?{variable}\b" for variable in assigned.findall(self.shell.text))
        file = f"(?:{'|'.join([re.escape(name), *variables])})"
        harmless = rf"(?:\b(?:echo|printf)\b[^|;&\n]*>\s*|(?:-[efs]|\bcat|\brm)\s+)[^\s>]*{file}"
        return not re.search(file, re.sub(harmless, "", assigned.sub("", self.shell.text)))
