"""The keys of `tasks` that settle what a file or a generator leaves open."""

from contextlib import closing
from pathlib import Path

import openpyxl
import pytest

from tests.data.test_files import ROWS, load, pairs
from tests.support import write_jsonl
from verihub import InputError
from verihub.data.task_file import skip_name
from verihub.envs.registry.registry import Registry


def generated(env_id, **options):
    with closing(Registry().environment(env_id, {"tasks": {"size": 20, **options}})) as env:
        return list(env.tasks("train"))


def test_delimiter_names_one_that_is_not_looked_for():
    Path("a.csv").write_text("question~answer\nOne, and one?~2\n")
    assert pairs(load("a.csv", delimiter="~")) == [("One, and one?", "2")]


@pytest.mark.parametrize(("decimal", "gold"), [(",", "2.5"), (".", "2,5")])
def test_decimal_says_what_a_comma_means(decimal, gold):
    Path("a.csv").write_text("question;answer\nWhich?;2,5\n")
    assert pairs(load("a.csv", "math", decimal=decimal)) == [("Which?", gold)]


def test_sheet_picks_one_of_several_with_tasks():
    book = openpyxl.Workbook()
    for name in ("Easy", "Hard"):
        sheet = book.create_sheet(name)
        sheet.append(["question", "answer"])
        sheet.append([f"{name} one?", "1"])
    book.save("a.xlsx")
    with pytest.raises(InputError, match="all hold tasks"):
        load("a.xlsx")
    assert pairs(load("a.xlsx", sheet="Hard")) == [("Hard one?", "1")]


@pytest.mark.parametrize(("first", "gold"), [(0, "B"), (1, "A")])
def test_first_choice_says_where_the_numbers_start(first, gold):
    path = write_jsonl("a.jsonl", [{"question": "Which?", "choices": ["red", "green", "blue"], "answer": 1}])
    assert pairs(load(path, "choice", first_choice=first))[0][1] == gold


def test_skip_leaves_out_the_tasks_that_it_lists():
    whole = load(path := write_jsonl("a.jsonl", ROWS))
    assert pairs(load(path, skip=[skip_name(whole.split("all")[0])])) == pairs(whole)[1:]


def test_a_generators_size_and_seed_choose_its_tasks():
    tasks = generated("math/arithmetic-v0")
    assert generated("math/arithmetic-v0", size=5) == tasks[:5]
    assert generated("math/arithmetic-v0", seed=1) != tasks


def test_kind_and_kinds_narrow_what_a_generator_asks():
    assert {task.info["kind"] for task in generated("code/reasoning-v0", kind="abduction")} == {"abduction"}
    tasks = generated("open/instructions-v0", kinds=["punctuation:no_comma"])
    assert {kind for task in tasks for kind in task.info["instruction_id_list"]} == {"punctuation:no_comma"}
