"""Which of reasoning-gym's tasks to leave out, and what their questions must also say."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

from verihub.core.types import Task
from verihub.verifiers.puzzles.rules import Facts
from verihub.verifiers.reasoning_gym.games import boxnet_plan
from verihub.verifiers.reasoning_gym.golds import elapsed, right_gold, syllogism_readings

SETTINGS: dict[str, dict[str, Any]] = {
    "codeio": {"input_prediction_probability": 1.0},  # Despite its name, it then asks only for outputs.
    "graph_color": {"edge_probability": 0.3},  # With its own 0.1, one fixed colouring fits a quarter of the graphs.
    "number_sequence": {"min_terms": 6},
    "simple_integration": {"symbols": ["x"]},  # It would also ask for an integral of X by dx.
}
# What the scorer takes for granted, and the question does not say.
NOTES = {
    "knight_swap": "Use as few moves as possible. A knight may move only to a square that is marked with a dot.",
    "manipulate_matrix": "Rotations are clockwise. A horizontal mirror reverses the order of the rows, and a vertical "
    "one that of the columns.",
    "palindrome_partitioning": "List every such partition.",
    "pool_matrix": "A region that the matrix's edge cuts short is pooled over the cells that it has.",
    "quantum_lock": "A button can be pressed only while the light is as its line says.",
    "string_manipulation": "Of two middle characters, the second is the middle one.",
    "string_synthesis": "After each use of a rule, start again from rule 1.",
    "tower_of_hanoi": "Use as few moves as possible.",
}
# These ask for their input to be changed, and sometimes it needs no change.
COPIED = {
    *("ab", "arc_1d", "base_conversion", "binary_matrix", "bitwise_arithmetic", "fraction_simplification"),
    *("intermediate_integration", "letter_jumble", "manipulate_matrix", "number_sequence"),
    *("number_sorting", "polynomial_multiplication", "prime_factorization", "rotate_matrix"),
    *("spell_backward", "string_insertion", "string_manipulation", "word_sorting"),
}
# These answers give up, and are so common that giving up would pay. One in four such tasks is kept.
THINNED = {
    "binary_alternation": "-1",
    "knight_swap": "No",
    "largest_island": "0",
    "rotten_oranges": "-1",
    "shortest_path": "infeasible",
}
_TOKEN = re.compile(r"-?\d+(?:\.\d+)?(?!\w)|[\w#]+")
_EITHER_SEX = {"Jayden", "Kai", "Logan", "Nova", "Phoenix", "Rain", "River", "Ryder", "Sage", "Sky", "Winter", "Zion"}
_UNFORESEEABLE = re.compile(r"\brandom\b|\bsecrets\b|\buuid|urandom|\b(?:now|utcnow|today|time|perf_counter|hash)\(")

_Cell = tuple[int, int]


def flaw_of(task: Task) -> str | None:
    dataset, gold = task.info["dataset"], right_gold(task)
    if gold is not None and not gold.strip():
        return "its answer is empty"
    if dataset in COPIED and _tokens(str(gold).removesuffix(" + C")) in _tokens(task.prompt):
        return "its answer can be copied from its question"
    if dataset in THINNED and gold == THINNED[dataset] and task.info["seed"] % 4:
        return f"too many have the answer {gold}"
    for flaw, screens in SCREENS.items():
        if dataset in screens and screens[dataset](task, task.info["metadata"]):
            return flaw
    return None


def mended(task: Task) -> Task:
    """The task with the right gold and any note. Its split is still that of its own question."""
    dataset = task.info["dataset"]
    answer = boxnet_plan(task) if dataset == "boxnet" else right_gold(task) or task.answer
    if dataset in NOTES:
        task = dataclasses.replace(task, prompt=f"{task.prompt}\n{NOTES[dataset]}", key=task.identity)
    return dataclasses.replace(task, answer=answer)


def _tokens(text: str) -> str:
    return " ".join(["", *_TOKEN.findall(text), ""])


def _beside(cell: _Cell) -> Iterator[_Cell]:
    return ((cell[0] + down, cell[1] + right) for down, right in ((0, 1), (1, 0), (0, -1), (-1, 0)))


def _has_another_capture(task: Task, facts: Facts) -> bool:
    marks = {(row, column): mark for row, line in enumerate(facts["board"]) for column, mark in enumerate(line)}
    captures = set()
    for start in (cell for cell, mark in marks.items() if mark == "O"):
        group = [start]
        for cell in group:
            group += [each for each in _beside(cell) if marks.get(each) == "O" and each not in group]
        liberties = {each for cell in group for each in _beside(cell) if marks.get(each) == "."}
        if len(liberties) == 1:
            captures |= {f"{chr(ord('A') + column)}{len(facts['board']) - row}" for row, column in liberties}
    return captures != {task.info["gold"]}


def _hides_a_move(task: Task, facts: Facts) -> bool:
    """Whether the generator made the board impossible by forbidding a move, which the question does not show."""
    return any(
        {abs(ord(a[0]) - ord(b[0])), abs(int(a[1]) - int(b[1]))} == {1, 2} and b not in facts["board"][a]
        for a, b in itertools.permutations(facts["board"], 2)
    )


def _misprints_its_year(task: Task, facts: Facts) -> bool:
    return bool(facts["task"] == "count_business_days" and facts["start_date"][:4] != facts["end_date"][:4])


def _copies_a_list(task: Task, facts: Facts) -> bool:
    return task.info["gold"] in re.findall(r"\[.*\]", task.prompt)


def _repeats_its_input(task: Task, facts: Facts) -> bool:
    return bool(facts["input"] == facts["output"])


def _is_the_likelier_filling(task: Task, facts: Facts) -> bool:
    """Nine in ten holes hide a cross. Few of those are kept, so that filling in crosses pays as a coin does."""
    return task.prompt.count("✅") == task.info["gold"].count("✅") and bool(task.info["seed"] % 8)


def _has_an_unclear_duration(task: Task, facts: Facts) -> bool:
    duration = elapsed(task)
    must_be_rounded = facts["expected_format"].endswith("HH:MM") and duration.seconds % 60 > 0
    return duration <= timedelta(0) or must_be_rounded


SCREENS: dict[str, dict[str, Callable[[Task, Facts], object]]] = {
    "its gold is wrong": {
        "caesar_cipher": lambda task, facts: not facts["clear_text"].isascii(),
        "calendar_arithmetic": _misprints_its_year,
        "codeio": lambda task, facts: not facts["input_data"] or re.search("NaN|Infinity", task.info["gold"]),
        # It names the second person's relation to the first, or takes the second's sex.
        "family_relationships": lambda task, facts: re.search("in-law|niece|nephew", task.info["gold"]),
        "intermediate_integration": lambda task, facts: "Integral" in task.info["gold"],
        "knight_swap": _hides_a_move,
        "simple_geometry": lambda task, facts: facts["missing_angle_raw"] >= 180,
        "string_manipulation": lambda task, facts: "cb" in facts["states"][:-1],
    },
    "its question does not settle its answer": {
        "aiw": lambda task, facts: (
            facts["task_type"] == "siblings" and f"does {task.prompt.split()[0]}'s" not in task.prompt
        ),
        "basic_arithmetic": lambda task, facts: "/" in str(right_gold(task)),
        # Past February, it matters whether the unnamed year is a leap year.
        "calendar_arithmetic": lambda task, facts: facts.get("delta_days", 0) > 58,
        "codeio": lambda task, facts: _UNFORESEEABLE.search(task.prompt.rpartition("reference code")[2]),
        # The bottom can be turned to the top about either axis.
        "color_cube_rotation": lambda task, facts: "bottom" in facts["rotations"],
        "family_relationships": lambda task, facts: facts["person1"] in _EITHER_SEX,
        "figlet_font": lambda task, facts: "\n" not in task.prompt,
        "game_of_life_halting": lambda task, facts: "..." in task.prompt,
        "leg_counting": lambda task, facts: "starfish" in facts["animals"],
        "letter_counting": lambda task, facts: facts["target_letter"].upper() in "".join(facts["span"]),
        "needle_haystack": lambda task, facts: task.prompt.count(facts["question"][3:].partition("?")[0] + ".") > 1,
        "number_sequence": lambda task, facts: "halve" in facts["rule"],
        "syllogism": lambda task, facts: len(syllogism_readings(task)) > 1,
        "time_intervals": _has_an_unclear_duration,
        "tsumego": _has_another_capture,
    },
    "it can be answered without being solved": {
        "arc_agi": _repeats_its_input,
        "figlet_font": lambda task, facts: task.info["gold"] in re.sub(r"[\W_]", "", task.prompt.partition("\n")[2]),
        "game_of_life": lambda task, facts: "1" not in task.info["gold"],
        "list_functions": _copies_a_list,
        "modulo_grid": _is_the_likelier_filling,
        "number_filtering": lambda task, facts: facts["result"] in ([], facts["original_numbers"]),
        "palindrome_generation": lambda task, facts: facts["letters"] == facts["letters"][::-1],
        "polynomial_equations": lambda task, facts: right_gold(task) == "0.0",
        "pool_matrix": lambda task, facts: facts["pool_size"] == 1,
        "power_function": lambda task, facts: facts["exponent"] in (0, 1),
        "rearc": _repeats_its_input,
        "rubiks_cube": lambda task, facts: facts["cube_size"] == 3 and not facts["example_correct_answer"],
    },
}
