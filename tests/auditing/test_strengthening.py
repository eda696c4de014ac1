import json
from pathlib import Path

import pytest

import verihub
from tests.support import cli_here, read_jsonl, write_jsonl, write_yaml
from verihub.auditing.probes.mutants import fine_mutants
from verihub.envs.registry.registry import Registry

ADULT = "def f(age):\n    return age >= 18"
NEARLY = ADULT.replace(">=", ">")
PRINTS = "print(int(input()) >= 18)"
AGES = (3, 10, 25, 40)
ASSERTS = {
    "prompt": "Write f(age): is it 18 or more?",
    "solution": ADULT,
    "tests": [f"assert f({n}) == {n > 17}" for n in AGES],
}
ROWS = [
    ASSERTS,
    ASSERTS | {"prompt": "Call f.", "entry_point": "f", "tests": [{"input": [n], "output": n > 17} for n in AGES]},
    {"prompt": "Read an age.", "solution": PRINTS, "tests": [{"input": f"{n}", "output": f"{n > 17}"} for n in AGES]},
    ASSERTS | {"prompt": "Write f with no help.", "solution": None},
    ASSERTS | {"prompt": "Write f wrongly.", "solution": "f = bool"},
    # Examples run only where there are no other tests.
    {"prompt": "Write f by example.", "solution": ADULT, "examples": ASSERTS["tests"]},
]


def paid(rows, replies):
    scored = [row | {"response": reply} for row, reply in zip(rows, replies, strict=True)]
    return [verdict.correct for verdict in verihub.score(scored, "code")]


def test_a_boundary_that_the_tests_miss_is_caught_in_each_kind_of_test():
    result = cli_here("strengthen", write_jsonl("tasks.jsonl", ROWS), "--out", "strong.jsonl", "--json")
    report, rows = json.loads(result.stdout), read_jsonl("strong.jsonl")
    assert (report["strengthened"], report["survived_after"]) == (3, len(report["rows"][5]["survivors"])) and report[
        "survived_before"
    ] >= 9
    assert report["passed_over"] == {
        "it has no solution of its own": 1,
        "its own solution fails its tests": 1,
        "a further column of tests would change how its own are read": 1,
    }
    assert [{key: row[key] for key in row if key != "verihub_tests"} for row in rows] == ROWS
    assert all(1 <= len(row["verihub_tests"]) <= 4 for row in rows[:3])
    wrong = [NEARLY, NEARLY, PRINTS.replace(">=", ">")]
    assert paid([*ROWS[:3], *rows[:3], *rows[:3]], [*wrong, *wrong, ADULT, ADULT, PRINTS]) == [
        1,
        1,
        1,
        0,
        0,
        0,
        1,
        1,
        1,
    ]


def test_the_solutions_constants_are_tried_within_the_range_of_the_tests():
    row = {
        "prompt": "Write f(kg).",
        "solution": "def f(kg):\n    return 5 if kg <= 2 else 9 if kg <= 40 else 5",
        "tests": ["assert f(1) == 5", "assert f(6) == 9", "assert f(30) == 9"],
    }
    verihub.strengthen([row], out="strong.jsonl")
    assert sorted(read_jsonl("strong.jsonl")[0]["verihub_tests"]) == ["assert f(2) == 5", "assert f(3) == 9"]


def test_a_mutant_that_is_right_is_listed_and_a_seed_gives_one_file():
    row = {
        "prompt": "Write f.",
        "code": "def f(n):\n    return n if n > 0 else -n",
        "test_list": ["assert f(-9) == 9", "assert f(8) == 8"],
    }
    report = verihub.strengthen([row], out="strong.jsonl")
    assert "def f(n):\n    return n if n >= 0 else -n" in report["rows"][0]["survivors"]
    assert report["possibly_equivalent"] == report["survived_after"] < report["survived_before"]
    first = Path("strong.jsonl").read_text()
    assert verihub.strengthen([row], out="strong.jsonl") == report and Path("strong.jsonl").read_text() == first


def test_held_out_tasks_and_renamed_columns_are_read_back_with_no_option():
    rows = [{"ask": f"Write f(age), {at}.", "solution": ADULT, "mine": ASSERTS["tests"]} for at in range(4)]
    tasks = {"path": str(write_jsonl("a.jsonl", rows[:2])), "test_path": str(write_jsonl("b.jsonl", rows[2:]))}
    entry = {"domain": "code", "verifier": "code", "tasks": tasks | {"prompt": "ask", "columns": {"tests": "mine"}}}
    write_yaml("registry.yaml", {"environments": {"my/a-v0": entry, "my/b-v0": entry | {"tasks": "strong.jsonl"}}})
    assert verihub.strengthen("my/a-v0", out="strong.jsonl", n=1, mutants=1)["strengthened"] == 1
    old, new = (Registry().environment(name) for name in ("my/a-v0", "my/b-v0"))
    for split in ("train", "test"):
        assert [task.prompt for task in new.tasks(split)] == [task.prompt for task in old.tasks(split)]


@pytest.mark.parametrize(
    ("source", "out", "cause"),
    [
        ("tasks.jsonl", "tasks.jsonl", "never written over"),
        ("tasks.jsonl", "link.jsonl", "never written over"),
        ("tasks.jsonl", "other.jsonl", "verihub did not write it"),
        ("tasks.jsonl", "new.csv", "must end in .jsonl"),
        ("other.jsonl", "new.jsonl", "line 1: it has no solution"),
        ("absent.jsonl", "new.jsonl", "absent.jsonl"),
        ("math/arithmetic-v0", "new.jsonl", "Only the `code` verifier"),
    ],
)
def test_bad_input_writes_nothing(source, out, cause):
    Path("link.jsonl").symlink_to(write_jsonl("tasks.jsonl", [ASSERTS | {"verihub_tests": []}]))
    write_jsonl("other.jsonl", ROWS[3:4])
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    with pytest.raises(verihub.InputError, match=cause):
        verihub.strengthen(source, out=out)
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


def test_fine_mutants_hold_slips_and_all_compile():
    source = """\
def f(a: list[int]) -> int:
    t = 0
    for i in range(len(a)):
        if a[i] > 0 ** i:
            t += 1
    return t"""
    mutants = fine_mutants(source, 1000, 0)
    for slip in ("a[i] >= 0", "range(len(a) - 1)", "t = 1", "(-1) ** i", "a[i + 1]", "            pass"):
        assert any(slip in each for each in mutants), slip
    assert all(compile(each, "", "exec") and "(a: list[int]) -> int" in each for each in mutants)
    assert source not in mutants and len(set(mutants)) == len(mutants)
    assert len(fine_mutants(source, 5, 0)) == 5 and fine_mutants(source, 5, 0) != fine_mutants(source, 5, 1)


def test_mutants_caps_the_mutants_of_each_solution():
    command = "strengthen", write_jsonl("tasks.jsonl", ROWS[:1]), "--out", "strong.jsonl", "--json"
    one, three = (json.loads(cli_here(*command, "--mutants", most).stdout)["mutants"] for most in (1, 3))
    assert three - one == 2
