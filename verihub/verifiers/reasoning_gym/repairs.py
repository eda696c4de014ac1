"""Our rules for reasoning-gym's answers. Its own scorers pay many wrong ones, and refuse right ones for their styling.

Where one answer is right, it is compared with the gold. Where several are, a rule here or the scorer decides.
"""

import json
import math
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from verihub.core.types import Task
from verihub.verifiers.puzzles import countdown
from verihub.verifiers.puzzles.rules import Flaw, require
from verihub.verifiers.reasoning_gym import games
from verihub.verifiers.reasoning_gym.golds import real_roots, right_gold
from verihub.verifiers.reasoning_gym.reading import NUMBER, cells, decimals, grid, number, numbers, unstyled, words

_NOT_THE_GOLD = "the answer is not the gold"
# Their answers are texts that must be copied exactly.
_LITERAL = {"bf", "emoji_mystery"}
_CASE_MATTERS = {*_LITERAL, "word_sequence_reversal", "word_sorting"}
# Their answers are runs of characters, which may be spaced out. Digits among them are not a number.
_RUNS = {"base_conversion", "figlet_font", "modulo_grid", "spell_backward", "string_insertion", "string_manipulation"}
# The scorer decides these, and is given the answer in the spelling that it reads.
_BY_THE_SCORER: dict[str, Callable[[str], str]] = {
    **dict.fromkeys(("bitwise_arithmetic", "complex_arithmetic", "graph_color", "jugs", "knight_swap"), str),
    **dict.fromkeys(("intermediate_integration", "polynomial_multiplication", "simple_integration"), str),
    **dict.fromkeys(("knights_knaves", "palindrome_generation", "propositional_logic", "quantum_lock"), str),
    **dict.fromkeys(("group_anagrams", "palindrome_partitioning"), lambda text: text.replace("'", '"')),
    "cryptarithm": str.upper,
    "power_function": lambda text: re.sub(r" ?\u00d7 ?10\^\{?([-+]?\d+)\}?\Z", r"e\1", text),
    "prime_factorization": lambda text: re.sub(r"[*x·]|\\cdot", "\u00d7", text),
    "rubiks_cube": lambda text: text.replace("\u2019", "'").replace(",", " "),
    "shortest_path": lambda text: text.lower().replace(",", " "),
    "tower_of_hanoi": lambda text: text.lower().replace("move", "Move").replace("peg", "Peg"),
    "word_ladder": str,
}
# A right answer to these may be longer than the gold.
_ANY_LENGTH = {
    *("bitwise_arithmetic", "complex_arithmetic", "jugs", "power_function", "word_ladder"),
    *("intermediate_integration", "polynomial_multiplication", "simple_integration"),
}


def left_to_the_scorer(task: Task, stated: str) -> str | None:
    """Returns None if the answer is right, or else the text for the scorer to decide on. Raises `Flaw` if wrong."""
    dataset, gold, answer = task.info["dataset"], right_gold(task), unstyled(stated)
    if rule := _OWN_RULES.get(dataset):
        rule(task, stated if dataset == "codeio" else answer)
        return None
    if guard := _GUARDS.get(dataset):
        guard(task, answer)
    if gold is not None and _is_the_gold(dataset, answer, unstyled(gold)):
        return None
    require(gold is None or dataset in _BY_THE_SCORER, _NOT_THE_GOLD)
    answer = _BY_THE_SCORER.get(dataset, str)(answer)
    if gold is not None:
        # Many scorers look at the first value or match, and would pay whatever follows it.
        require(words(answer).count("or") <= words(gold).count("or"), "it is a hedge")
        if dataset not in _ANY_LENGTH:
            require(len(NUMBER.findall(answer)) <= len(numbers(gold)), "it holds more values than the answer has")
            require(len(words(answer)) <= len(words(gold)), "it holds more words than the answer has")
    return answer


def _is_the_gold(dataset: str, answer: str, gold: str) -> bool:
    if dataset not in _CASE_MATTERS:
        answer, gold = answer.casefold(), gold.casefold()
    if dataset in _LITERAL:
        return answer.split() == gold.split()
    if dataset in _RUNS or re.fullmatch(r"-?\d+/\d+", gold):
        return not re.search(r"\d\s+\d", answer) and "".join(answer.split()) == "".join(gold.split())
    if (value := number(gold)) is not None:
        return number(answer) == value
    if rows := grid(gold):
        return grid(answer) == rows
    return cells(answer) == cells(gold) if cells(gold) else "".join(answer.split()) == gold


def _are_close(answer: str, exact: list[list[float]], tolerance: float) -> None:
    rows = grid(answer) or []
    require(list(map(len, rows)) == list(map(len, exact)), "it does not have the answer's shape")
    for row, wanted in zip(rows, exact, strict=True):
        require(all(abs(a - Fraction(b)) <= tolerance + 1e-9 for a, b in zip(row, wanted, strict=True)), _NOT_THE_GOLD)


def _one_number(answer: str) -> Fraction:
    value = number(answer)
    if value is None:
        raise Flaw("it is not a number")
    return value


def _advanced_geometry(task: Task, answer: str) -> None:
    """The question asks for three decimals, and the gold of an angle has two."""
    facts, answer = task.info["metadata"], answer.removesuffix("°")
    if grid(answer) != grid(task.info["gold"].removesuffix("°")):
        exact = facts.get("orthocenter_approx") or [facts.get("incircle_radius_approx") or facts["angle_ABC_degrees"]]
        _are_close(answer, [exact], 0.0005)


def _close_probability(task: Task, answer: str) -> None:
    top, slash, bottom = answer.partition("/")
    divisor, gold = _one_number(bottom.strip()) if slash else 1, Fraction(task.info["gold"])
    require(divisor, "it divides by zero")
    require(abs(_one_number(top.strip()) / divisor - gold) <= min(Fraction(1, 10_000), gold / 100), _NOT_THE_GOLD)


def _codeio(task: Task, answer: str) -> None:
    gold = json.loads(task.info["gold"])
    for text in (answer, unstyled(answer), json.dumps(unstyled(answer))):
        try:
            if _same_json(json.loads(text.lower() if isinstance(gold, bool) else text), gold):
                return
        except (ValueError, OverflowError, RecursionError):
            continue
    raise Flaw(_NOT_THE_GOLD)


def _same_json(value: Any, gold: Any) -> bool:
    if type(gold) is float and type(value) in (int, float):
        return math.isclose(value, gold, rel_tol=1e-6)
    if isinstance(gold, dict) and isinstance(value, dict):
        return value.keys() == gold.keys() and all(_same_json(value[key], gold[key]) for key in gold)
    if isinstance(gold, list) and isinstance(value, list):
        return len(value) == len(gold) and all(map(_same_json, value, gold))
    return bool(value == gold) and isinstance(value, bool) == isinstance(gold, bool)


def _decimal_arithmetic(task: Task, answer: str) -> None:
    """An answer may have fewer digits than the gold, but each must be right. The gold's last few are inexact."""
    gold = Fraction(task.info["gold"])
    error = abs(_one_number(answer) - gold)
    noise = max(abs(gold), Fraction(1)) / 10 ** max(task.info["config"].get("precision", 12) - 3, 4)
    rounding = min(Fraction(10) ** -decimals(answer) / 2, min(abs(gold), Fraction(1)) / 1000)
    require(error <= rounding + noise, _NOT_THE_GOLD)


def _futoshiki(task: Task, answer: str) -> None:
    """The signs between the cells are given, so they may be left out."""
    require(grid(re.sub("[<>∧\u2228^v]", " ", answer)) == task.info["metadata"]["solution"], _NOT_THE_GOLD)


def _n_queens(task: Task, answer: str) -> None:
    require(cells(answer.upper()) in map(cells, task.info["metadata"]["valid_answers"]), "it is no solution")


def _number_format(task: Task, answer: str) -> None:
    value, facts = _one_number(answer), task.info["metadata"]
    errors = [abs(value - Fraction(candidate)) for candidate in (facts["solution"], *facts["candidates"])]
    require(errors[0] < 0.01 and errors[0] <= min(errors) + 1e-6, _NOT_THE_GOLD)


def _polynomial_equations(task: Task, answer: str) -> None:
    """Its question asks, by mistake, for a 5 to be rounded down, so either neighbour of a root is right."""
    listed = sorted(value for row in grid(answer) or [] for value in row)
    roots = real_roots(task)
    require(listed and len(listed) == len(roots), "it does not list each real root once")
    require(all(abs(a - Fraction(b)) < 0.99999e-4 for a, b in zip(listed, roots, strict=True)), _NOT_THE_GOLD)


def _reaches_target(task: Task, answer: str) -> None:
    facts = task.info["metadata"]
    countdown.check({"numbers": facts["numbers"], "target": facts.get("target", 24)}, answer)


def _simple_equations(task: Task, answer: str) -> None:
    value = re.sub(rf"\A{task.info['metadata']['variable']} ?= ?", "", answer)
    require(_one_number(value) == int(task.info["gold"]), _NOT_THE_GOLD)


def _survo(task: Task, answer: str) -> None:
    """Some boards can be filled in several ways."""
    facts, rows = task.info["metadata"], grid(answer) or []
    require(list(map(len, rows)) == list(map(len, facts["puzzle"])), "it does not have the board's shape")
    pairs = [pair for both in zip(facts["puzzle"], rows, strict=True) for pair in zip(*both, strict=True)]
    require(all(old in (0, new) for old, new in pairs), "it changes a given number")
    require(sorted(new for old, new in pairs if not old) == sorted(facts["candidate_numbers"]), "it uses other numbers")
    require(all(sum(line[:-1]) == line[-1] for line in (*rows, *zip(*rows, strict=True))), "a sum is wrong")


def _time_intervals(task: Task, answer: str) -> None:
    shape = r"(?:(-?\d{1,9})(?: days?,?|\Z))? ?(?:(\d\d?):(\d\d)(?::(\d\d(?:\.\d{1,9})?))?)?"
    given, gold = (re.fullmatch(shape, text.lower()) for text in (answer, right_gold(task) or ""))
    values = [found and found[0] and [Fraction(part or 0) for part in found.groups()] for found in (given, gold)]
    require(values[0] and values[0] == values[1], _NOT_THE_GOLD)


_OWN_RULES: dict[str, Callable[[Task, str], None]] = {
    "advanced_geometry": _advanced_geometry,
    "boxnet": games.boxnet,
    "codeio": _codeio,
    "coin_flip": _close_probability,
    "countdown": _reaches_target,
    "decimal_arithmetic": _decimal_arithmetic,
    "futoshiki": _futoshiki,
    "n_queens": _n_queens,
    "number_format": _number_format,
    "polynomial_equations": _polynomial_equations,
    "pool_matrix": lambda task, answer: _are_close(answer, task.info["metadata"]["solution"], 0.005),
    "puzzle24": _reaches_target,
    "rush_hour": games.rush_hour,
    "simple_equations": _simple_equations,
    "sokoban": games.sokoban,
    "survo": _survo,
    "time_intervals": _time_intervals,
}


def _is_no_premise(task: Task, answer: str) -> None:
    bare = [re.sub(r"[\s()]", "", text) for text in (answer, *task.info["metadata"]["premises"])]
    require(bare[0] not in bare[1:], "it repeats a premise")


# What these scorers, or their golds, would let through.
_GUARDS: dict[str, Callable[[Task, str], None]] = {
    # The scorer gives full marks for "nan".
    "complex_arithmetic": lambda _, answer: require(set(words(answer)) <= {"i", "j"}, "it is not a complex number"),
    "intermediate_integration": lambda _, answer: require("integral" not in words(answer), "it is not integrated"),
    "propositional_logic": _is_no_premise,
}
