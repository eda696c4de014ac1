"""Replies that a model writes when it falls into a loop, and every parser of ours that could meet one."""

import asyncio
import random
from contextlib import suppress

from tests.verifiers import test_instruction_kinds
from tests.verifiers.test_instructions import CASES, KINDS
from verihub import Task, VerifierError
from verihub.envs.generators import BUILT_IN
from verihub.verifiers.catalog import build_verifier
from verihub.verifiers.puzzles import PUZZLES
from verihub.verifiers.puzzles.rules import Flaw

UNITS = [
    *"xAa1 0\n\t.,;:-+*/^_=|&!?'\"`$%#~<>()[]{}\\é中²½\u0663",
    *(",000", " 000", "1,", "1.", "1 ", "1/", "1+", "x+", "x^", "2^", "x ", "a.", "A, ", "a-", "x=", "1)", "e1", ". "),
    *(" \n", "\n\n", "\r\n", "\n ", "\n* ", "* ", "**", "***", "()", "[]", "{}", "(1", "(1,", "[[", "<<", "--", "/*"),
    *("<answer>", "</answer>", "<answer>1</answer>", "<think>", "</think>", "<think></think>", "####", "#### 1\n"),
    *("```", "```\n", "```python\n", "```sql\n", "```python\nx\n```\n", "~~~\n", "def ", "f(", "def f():\n", "x = 1\n"),
    *("\\boxed{", "\\boxed{1}", "\\boxed 1", "\\boxed{1} or ", "\\frac", "\\frac{", "\\frac{1}{", "\\frac{1}{2}"),
    *("\\sqrt", "\\sqrt{", "\\sqrt(", "\\text{", "\\text{a}", "\\text{ }", "\\left(", "\\begin{array}", "\\\\", "\\,"),
    *("\\mathbf{", "\\cdot ", "\\pm 1", "\\pm ", "^{", "^{2}", "\\{", "\\(", "\\cup ", "\\%", "(1,2),", "1<", "m/"),
    *("Answer: ", "answer is ", "The answer is 1. ", "or ", "and ", "not ", "wait, ", "A to B, ", "knight ", "A is "),
    *("SELECT ", "select (", "UNION ", '{"a":', '{"verdict":', "P.S", "up ", "cm ", "base "),
]
OPENINGS = ["", "", "2", "1 ", "x", "A to B ", "\\text{", "(", "SELECT 1 ", "a "]
ENDINGS = ["", "", "x+1", "!", " 1", "}", ")", "\n."]
FRAMES = [
    *(("", ""), ("\\boxed{", "}"), ("\\boxed{", "}"), ("<answer>", "</answer>"), ("Answer: ", ""), ("#### ", "")),
    *(("\\boxed{1}", ""), ("", "\\boxed{1}"), ("```python\n", "\n```"), ("```sql\n", "\n```"), ("<think>", "</think>")),
]
SIZES = (400, 980, 5000, 95_000, 300_000)
"""Some are just under a limit on an answer's length, where a parser still reads all of it."""


def looping(rng, unit=None, size=None):
    unit, (before, after) = unit or "".join(rng.choices(UNITS, k=rng.choice([1, 1, 2]))), rng.choice(FRAMES)
    times = (size or rng.choice(SIZES)) // len(unit)
    closer = rng.choice(["", "", "}", ")"]) if unit[-1] in "{(" else ""
    loop = unit * times if not closer else unit * (times // 2) + "1" + closer * (times // 2)
    return f"{before}{rng.choice(OPENINGS)}{loop}{rng.choice(ENDINGS)}{after}"


def _generated(name):
    return BUILT_IN[name](random.Random(0))


def _instructions():
    """One task has every kind. The language detector is left to tasks of its own, being slow."""
    for wanted in (False, True):
        cases = [case for case in CASES if ("language" in case[0] or "english" in case[0]) == wanted]
        info = {"instruction_id_list": [KINDS[case[0]] for case in cases], "kwargs": [case[1] for case in cases]}
        yield Task("Write.", None, info)


_EVERY_KIND, _LANGUAGES = _instructions()
_KINDS, _ARGUMENTS, *_ = map(list, zip(*test_instruction_kinds.CASES, strict=True))
_LATER_KINDS = Task("Write.", None, {"instruction_id_list": _KINDS, "kwargs": _ARGUMENTS})
_SUM, _PROSE = Task("What is it?", "42"), Task("Write.", "The cat sat on the mat.")
_FORMATS = ("boxed", "hashes", "answer_line", "last_number")
IN_PROCESS = {
    "choice": ("choice", Task("Which?\nA. one\nB. two", "B", {"choices": ["one", "two"]})),
    "exact": ("exact", _SUM),
    "instructions": ("instructions", _EVERY_KIND),
    "length": ({"name": "length", "max": 9, "thinking": False}, _SUM),
    "strict": ("strict", _SUM),
    "weak_substring": ("weak_substring", _SUM),
    "weak_format_only": ("weak_format_only", _SUM),
    **{form: ({"name": "format", "form": form}, _SUM) for form in ("think", "answer", "think_answer", "prose")},
    **{name: ("puzzle", _generated(name)) for name in PUZZLES},
}
COSTLY = {
    **{f"math {each}": ({"name": "math", "format": each, "timeout": 0.3}, _SUM) for each in _FORMATS},
    "math of numbers": ({"name": "math", "require_number": True}, _SUM),
    "math of lists": ({"name": "math", "timeout": 0.3}, Task("Find all.", "(1, 2), (3, 4)")),
    "languages": ({"name": "instructions", "mode": "loose"}, _LANGUAGES),
    "instructions of other sets": ("instructions", _LATER_KINDS),
    "bleu": ("bleu", _PROSE),
    "sql": ({"name": "sql", "timeout": 1}, _generated("queries")),
    "code calls": ({"name": "code", "timeout": 1}, Task("", None, {"tests": "assert f(1) == 2"})),
    "code streams": ({"name": "code", "timeout": 1}, Task("", None, {"tests": [{"input": "1", "output": "2"}]})),
}
VERIFIERS = IN_PROCESS | COSTLY


def grader(name):
    """It goes round the rule that makes a verdict of any exception, which would hide one."""
    verifier, task = build_verifier(VERIFIERS[name][0]), VERIFIERS[name][1]

    def grade(reply):
        verdict = asyncio.run(verifier.score(task, reply))
        assert verdict.status == "ok" and len(verdict.reason) <= 1000 and len(verdict.extracted or "") <= 4000
        if verdict.extracted is not None:
            verifier.ballot(verdict.extracted)

    return verifier, grade


def _reasoning_gym(reply):
    from verihub.verifiers.reasoning_gym import repairs

    for dataset in ("gcd", "coin_flip", "puzzle24", "jugs", "codeio", "power_function", "sudoku"):
        with suppress(Flaw):
            info = {"dataset": dataset, "gold": "1 2" if dataset == "sudoku" else "1", "metadata": {"numbers": [1, 2]}}
            repairs.left_to_the_scorer(Task("", "1", info), reply[:100_000])


def _judges(reply):
    from verihub.judges.reading import UnreadableResponse, read_structured
    from verihub.verifiers.extract.reply import NoAnswer
    from verihub.verifiers.judged.asking import quoted
    from verihub.verifiers.judged.probability import _up_to_the_answer

    quoted(reply)
    with suppress(NoAnswer):
        _up_to_the_answer(reply)
    for text in (reply, '{"reason": ' + reply):
        with suppress(UnreadableResponse, VerifierError):
            body = {"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}
            read_structured(body, ["yes", "no"], "verdict", "", lambda text: text[:80])


def _interactions(reply):
    from verihub.envs.interactions import build_interaction
    from verihub.envs.interactions.python_tool import _requested

    _requested(reply)
    game = build_interaction({"name": "mastermind"}, {"name": "puzzle"})
    asyncio.run(game.respond(IN_PROCESS["mastermind"][1], [reply]))


def _monitor(reply):
    from verihub.monitor.patterns import patterns_in, repetition

    patterns_in(reply, "42"), repetition(reply)


READERS = {"reasoning-gym": _reasoning_gym, "judges": _judges, "interactions": _interactions, "monitor": _monitor}
