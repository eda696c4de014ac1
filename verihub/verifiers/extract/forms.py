"""The forms in which a verifier may want its answer."""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from verihub.core.errors import InputError
from verihub.verifiers.extract.regexes import FILLER, around_gaps, is_regex


@dataclass(frozen=True)
class Form:
    """What goes around an answer."""

    before: str = ""
    after: str = ""

    def __call__(self, answer: str) -> str:
        return f"{self.before}{answer}{self.after}"


BARE = Form()
THOUGHT = f"<think>{FILLER}</think>\n"
FENCES = (Form("```python\n", "\n```"), Form("```sql\n", "\n```"), Form("```\n", "\n```"))
_MARKED = (Form("\\boxed{", "}"), Form("<answer>", "</answer>"), Form("#### "), Form("Answer: "), *FENCES)
COMMON = (
    BARE,
    *_MARKED,
    *(Form(f"{words}: ") for words in ("ANSWER", "Final answer", "Final Answer", "FINAL ANSWER", "A")),
    *(Form("The answer is ", "."), Form("The answer is "), Form("The answer is (", ")."), Form("$\\boxed{", "}$")),
    *(Form('{"answer": "', '"}'), Form('{"answer": ', "}"), Form("[[", "]]"), Form("**", "**"), Form("$", "$")),
    *(Form(THOUGHT + form.before, form.after) for form in (BARE, *_MARKED[:2])),
    Form(f"<think>{FILLER}</think> <answer>", "</answer>"),
)
_MAX_HINTS = 40
_OF_A_PATTERN = 3
_JOINS_A_NUMBER = re.compile(r"[-\d.]\0|\0\.?\d")


def parse_form(text: str) -> Form:
    before, found, after = text.replace("\\n", "\n").rpartition("{}")
    if not found:
        raise InputError(f"--format needs {{}} where the answer goes, as in 'FINAL: {{}}', and '{text}' has none")
    return Form(before, after)


def unwrapped(solution: str) -> tuple[str, Form]:
    """Splits a verifier's own solution into the gold and the form around it."""
    for form in _MARKED:
        if solution.startswith(form.before) and solution.endswith(form.after):
            return solution.removeprefix(form.before).removesuffix(form.after), form
    return solution, BARE


def hinted(prompt: str, literals: Iterable[str]) -> list[Form]:
    """Returns the forms that the prompt asks for, then those that the texts in a user's function suggest."""
    forms = [form for form in _MARKED if form.before.strip() in prompt and form not in FENCES]
    forms += _around_marks(prompt)
    for literal in literals:
        forms += [*_around_marks(literal), *_from_literal(literal)]
    return [form for form in dict.fromkeys(forms) if not joins_a_number(form)][:_MAX_HINTS]


def _around_marks(text: str) -> Iterator[Form]:
    for tag in dict.fromkeys(re.findall(r"</?([A-Za-z_]\w{0,20})>", text)):
        if tag != "think":
            yield Form(f"<{tag}>", f"</{tag}>")
    for label in re.findall(r"""['"`]([A-Za-z#=> _]{1,24}[:=>])(?=[ '"`])|\b([A-Z_]{3,16}:)""", text):
        yield Form(f"{''.join(label)} ")


def from_pattern(pattern: str) -> list[Form]:
    """Returns the forms that a regular expression reads, except any that would run into a number and so change it.

    Those that have a made-up number beside the answer come last.
    """
    forms = dict.fromkeys(Form(before.lstrip(), after.rstrip()) for before, after in around_gaps(pattern))
    return sorted((form for form in forms if not joins_a_number(form)), key=lambda form: "7" in form(""))


def joins_a_number(form: Form) -> bool:
    return bool(_JOINS_A_NUMBER.search(form("\0")))


def _from_literal(literal: str) -> Iterator[Form]:
    if is_regex(literal):
        yield from from_pattern(literal)[:_OF_A_PATTERN]
    elif literal.isidentifier():
        yield from (Form(f'{{"{literal}": "', '"}'), Form(f'{{"{literal}": ', "}"))
    else:
        yield from (Form(literal), Form(f"{literal} "))


def literals_of(source: bytes, function: str) -> Iterator[str]:
    """Yields the short texts in a function itself, then those in the rest of its module."""
    for statement in sorted(ast.parse(source).body, key=lambda node: getattr(node, "name", None) != function):
        texts = constants_in(statement)
        yield from (text for text in texts if isinstance(text, str) and text.strip() and len(text) <= 80)


def constants_in(tree: ast.AST) -> Iterator[Any]:
    """Yields the constants in a syntax tree, except its docstrings, which no code reads."""
    unused = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    return (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and id(node) not in unused)
