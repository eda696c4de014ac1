"""Each episode says which row of the user's file its task is."""

import json
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from tests.runs import short_run
from tests.support import cli_here, read_jsonl, write_jsonl, write_yaml
from verihub.envs.environment import Environment
from verihub.envs.spec import EnvSpec


def environment(**tasks):
    return Environment(
        "my/a-v0", EnvSpec.parse({"domain": "d", "tasks": tasks, "verifier": {"name": "exact"}}, "entry")
    )


def rows(numbers, **more):
    return [{"id": f"q{n}", "question": f"Say {n}", "answer": f"a{n}", "odd": n % 2, **more} for n in numbers]


def origins(env, split="all"):
    return {task.prompt: tuple(env.origin(split, index)) for index, task in enumerate(env.tasks(split))}


def test_a_row_is_its_line_after_splits_filters_copies_and_unusable_rows():
    lines = [json.dumps(row) for row in rows(range(40))]
    lines[3:3] = ["", lines[1], json.dumps({"question": "No gold", "answer": "", "odd": 1})]
    Path("t.jsonl").write_text("\n".join(lines))
    env = environment(path="t.jsonl", where={"odd": 1}, unique=True, max_unusable=0.2, test_fraction=0.3)
    expected = {f"Say {n}": (n + 1 + 3 * (n >= 3), f"q{n}", None) for n in range(1, 40, 2)}
    assert origins(env) == origins(env, "train") | origins(env, "test") == expected


def test_each_format_counts_rows_as_its_errors_do_and_keeps_the_id_as_it_is():
    Path("t.csv").write_text("My quiz\n\nID,question,answer\n007,Say 0,a\n\n,Say 1,b\n")
    Path("t.json").write_text(json.dumps(rows([0, 1], id=2**70), indent=1))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows([0, 1], id=5)), "t.parquet")
    expected = {"csv": [(4, "007"), (6, None)], "json": [(1, 2**70), (2, 2**70)], "parquet": [(1, 5), (2, 5)]}
    for suffix, own in expected.items():
        assert [each[:2] for each in origins(environment(path=f"t.{suffix}")).values()] == own


@pytest.mark.parametrize(
    ("columns", "found"),
    [
        ({"db_id": ["x", "x"], "questionId": [1, 2]}, 2),
        ({"db_id": ["x", "x"], "answer_index": [0, 1], "page_number": [3, 4]}, None),
        ({"idx": [0, 1], "task_id": ["a", "b"], "_id": ["c", "d"]}, "d"),
        ({"key": [1000, 1001], "instruction_ids": [["a"], ["b"]]}, 1001),
        ({"extra_info": [{"index": 7}, {"index": 8}]}, 8),
    ],
)
def test_the_id_is_the_column_that_names_the_row(columns, found):
    write_jsonl(
        "t.jsonl", [{"question": f"Say {n}", "answer": "a"} | {k: v[n] for k, v in columns.items()} for n in (0, 1)]
    )
    assert environment(path="t.jsonl").origin("all", 1).id == found


def test_several_files_are_told_apart_and_the_entry_can_name_the_id():
    for path, numbers in {"set/a/part.jsonl": [0], "set/b/part.jsonl": [9, 1], "held/out.jsonl": [2, 9]}.items():
        Path(path).parent.mkdir(parents=True)
        write_jsonl(path, rows(numbers))
    env = environment(path="set", test_path="held/out.jsonl", columns={"id": "answer"})
    assert origins(env, "train") == {"Say 0": (1, "a0", "a/part.jsonl"), "Say 1": (2, "a1", "b/part.jsonl")}
    assert origins(env, "test") == {"Say 2": (1, "a2", "held/out.jsonl"), "Say 9": (2, "a9", "held/out.jsonl")}


def test_every_log_has_the_row_and_the_id(tiny_model):
    path = write_jsonl("t.jsonl", rows(range(12), response="a1"))
    entry = {"domain": "d", "tasks": {"path": str(path), "test_fraction": 0.3}, "verifier": "exact"}
    write_yaml("registry.yaml", {"environments": {"my/a-v0": entry}})
    short_run(tiny_model, "envs=[my/a-v0, math/arithmetic-v0]", "steps=1", "eval.tasks=2", "rollout.groups=4")
    cli_here("eval", "my/a-v0", "--model", tiny_model, "--max-tokens", 2, "--out", "e")
    logs = [read_jsonl(log) for log in ("run/episodes.jsonl", "run/eval_episodes.jsonl", "e/episodes.jsonl")]
    write_jsonl("e/episodes.jsonl", [{k: v for k, v in each.items() if k not in ("row", "id")} for each in logs[-1]])
    cli_here("rescore", "e", "--verifier", "exact", "--out", "again")
    for log in (*logs, read_jsonl("again/episodes.jsonl")):
        assert any(each["row"] for each in log)
        for each in log:
            n = int(each["prompt"].split()[1]) if each["env"] == "my/a-v0" else None
            assert (each["row"], each["id"]) == ((None, None) if n is None else (n + 1, f"q{n}"))
    scored = map(json.loads, cli_here("score", path, "--verifier", "exact", "--json").stdout.splitlines())
    assert [(each["row"], each["id"]) for each in scored if each["correct"]] == [(2, "q1")]
