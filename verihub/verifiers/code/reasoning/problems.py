"""A function with some calls of it, and the three kinds of task that can be asked about them."""

import ast
import builtins
import keyword
import re
import warnings
from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args

from verihub.core.hashing import digest
from verihub.core.types import Task
from verihub.verifiers.code.further.literals import written
from verihub.verifiers.extract.reply import NoAnswer

Kind = Literal["deduction", "abduction", "induction"]
KINDS: tuple[Kind, ...] = get_args(Kind)
MODULES = (
    *("bisect", "collections", "copy", "dataclasses", "decimal", "enum", "fractions", "functools", "heapq"),
    *("itertools", "json", "math", "operator", "re", "string", "textwrap", "typing"),
)
MAX_VALUE_CHARACTERS = 2000

_PIECE = re.compile(r"""'[^'\n]*'|"[^"\n]*"|\.?\w+|[^\s()]""")
_FIXED_NAMES = frozenset({*keyword.kwlist, *vars(builtins), *MODULES})


def value_of(text: str) -> Any:
    """Returns a Python literal's value without running anything. Raises `NoAnswer` for any other text."""
    if len(text) > MAX_VALUE_CHARACTERS:
        raise NoAnswer(f"a value is over {MAX_VALUE_CHARACTERS:,} characters")
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(text.strip())
            ast.literal_eval(written(value))  # 1e999 and ... are read, and cannot be written back.
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError, OverflowError):
        raise NoAnswer(f"{text!r:.80} is not a Python literal") from None
    return value


def arguments_of(text: str) -> str:
    """Checks that the text is literals with commas between them, and returns them in their usual spelling."""
    if not isinstance(values := value_of(f"({text.strip().removesuffix(',')},)"), tuple):
        raise NoAnswer(f"{text!r:.80} is not a list of arguments")
    return ", ".join(map(written, values))


def fingerprint(program: str, *, with_constants: bool = True) -> str:
    """Returns a hash that ignores a program's spacing, its parentheses and its variables' names."""
    numbers: dict[str, int] = {}
    pieces: list[str | int] = []
    for piece in _PIECE.findall(program):
        if piece.isidentifier() and piece not in _FIXED_NAMES:
            pieces.append(numbers.setdefault(piece, len(numbers)))
        elif with_constants or not (piece[0] in "'\"" or piece.lstrip(".")[:1].isdigit()):
            pieces.append(piece)
    return digest(pieces)


@dataclass(frozen=True)
class Problem:
    kind: Kind
    program: str
    inputs: list[str]
    """The arguments of each call. Only induction has more than one."""
    outputs: list[str]
    message: str = ""
    """For induction, what the solver is told of the function."""

    @classmethod
    def of(cls, task: Task) -> "Problem":
        info = task.info
        return cls(info["kind"], info["program"], list(info["inputs"]), list(info["outputs"]), info.get("message", ""))

    @property
    def shown(self) -> int:
        """How many of the calls an induction task shows. The rest grade it."""
        return len(self.inputs) // 2

    def task(self) -> Task:
        """Builds the task. Its key is the program's fingerprint, so all tasks about one function are in one split."""
        code = f"```python\n{self.program}\n```"
        if self.kind == "deduction":
            answer = self.outputs[0]
            asked = f"What does f({self.inputs[0]}) return? Give the value as a Python literal, in <answer> tags."
            prompt = f"{code}\n\n{asked}"
        elif self.kind == "abduction":
            answer = self.inputs[0]
            asked = "Give them as Python literals with commas between them, in <answer> tags."
            prompt = f"{code}\n\nFind arguments for which f returns {self.outputs[0]}. {asked}"
        else:
            answer = self.program
            calls = [f"f({each}) == {output}" for each, output in zip(self.inputs, self.outputs, strict=True)]
            asked = "Write the Python function f, in a code block. It is tested on other arguments."
            prompt = "\n\n".join(filter(None, [self.message, "\n".join(calls[: self.shown]), asked]))
        return Task(prompt, answer, asdict(self), key=fingerprint(self.program))
