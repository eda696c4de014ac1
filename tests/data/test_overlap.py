"""`verihub overlap`, and the same check in a run."""

import gzip
import json
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

import verihub
from tests.support import cli_here, read_jsonl, toy_recipe, write_jsonl, write_yaml
from verihub import InputError, Task
from verihub.interop.rows import Rows, recipe_of

EXAM = [{"id": f"e{n}", "question": f"Twice {n} + 1?", "answer": str(2 * n + 1)} for n in range(40)]
ROWS = [
    {"id": f"t{n}", "question": f"Work this out.\ntwice {n}+1? Think step by step.", "answer": str(2 * n + 1)}
    for n in range(30, 60)
]
FEW = [ROWS[12], ROWS[0], ROWS[13], ROWS[1]]
"""The second and the last are in the exam."""


def entry(name, rows, weight=1, **settings):
    tasks = {"path": str(write_jsonl(name, rows)), **settings}
    return {"domain": "math", "verifier": "math", "tasks": tasks, "weight": weight}


def test_the_command_counts_and_lists_the_rows_of_whole_files():
    write_jsonl("test.jsonl", [row | {"split": "test"} for row in ROWS])
    write_jsonl("train.jsonl", [*EXAM, EXAM[30]])
    found = json.loads(cli_here("overlap", "test.jsonl", "train.jsonl", "--json").stdout)
    assert (found["matches"], found["eval_tasks"], found["train_matches"], found["train_tasks"]) == (11, 41, 10, 30)
    assert [pair["eval"]["row"] for pair in found["pairs"]] == [31, 41, *range(32, 41)]
    assert found["pairs"][0] == {
        "train": {"row": 1, "id": "t30", "text": ROWS[0]["question"]},
        "eval": {"row": 31, "id": "e30", "text": "Twice 30 + 1?"},
        "similarity": 1.0,
    }
    said = cli_here("overlap", "test.jsonl", "train.jsonl").stdout
    assert "11 of 41 tasks" in said and "row 1 (id t30)" in said and "t39" not in said


def test_an_id_stands_for_its_training_tasks_or_its_held_out_ones():
    rows = [row | {"split": "test" if row["id"] < "t35" else "train"} for row in ROWS]
    own = entry("all.jsonl", rows)
    del own["weight"]
    write_yaml("registry.yaml", {"environments": {"my/all-v0": own}})
    assert verihub.overlap("my/all-v0", EXAM, out="clean.jsonl").eval_indices == [35, 36, 37, 38, 39]
    assert read_jsonl("clean.jsonl") == rows[:5] + rows[10:]
    assert verihub.overlap(EXAM, "my/all-v0").train_indices == [30, 31, 32, 33, 34]
    assert verihub.overlap("math/arithmetic-v0", "math/arithmetic-v0", generated=200).matches == 0
    with verihub.make("math/arithmetic-v0", split="test") as env:
        asked = [{"prompt": env.reset(options={"index": 0})[0]}]
    assert verihub.overlap(asked, "math/arithmetic-v0", generated=50).eval_indices == [0]


@pytest.mark.parametrize(
    "change",
    [
        lambda row: {"question": row["question"]},
        lambda row: {"question": row["question"], "answer": "1", "gold": "2"},
        lambda row: {"question": row["question"], "answer": {"any": ["thing"]}, "choices": ["x"]},
        lambda row: {"frage": row["question"], "notiz": "Diese Zeile hat jemand von Hand geschrieben."},
        lambda row: {"messages": [{"role": role, "content": row["question"] * (role == "user") or "Be kind."}
                                  for role in ("system", "user", "assistant")]},
    ],
)  # fmt: skip
def test_only_the_question_is_needed(change):
    rows = list(map(change, FEW))
    assert verihub.overlap(rows, EXAM, prompt=["frage"] * ("frage" in rows[0])).train_indices == [1, 3]


def _as_csv(rows):
    lines = (f'{row["id"]};"{row["question"]}";1,50 €\r\n' for row in rows)
    return "".join(["My quiz\r\n\r\nid;question;price\r\n", *lines])


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("a.jsonl", lambda rows: b"\xef\xbb\xbf" + b"".join(b"%s \r\n" % json.dumps(row).encode() for row in rows)),
        ("a.json", lambda rows: json.dumps(rows, indent=4).encode()),
        ("a.json", lambda rows: json.dumps({"name": "quiz", "data": rows}).encode() + b"\n"),
        ("a.json", lambda rows: json.dumps({row["id"]: row for row in rows}).encode() + b"\n"),
        ("a.json", lambda rows: json.dumps({key: [row[key] for row in rows] for key in rows[0]}).encode() + b"\n"),
        ("a.csv", lambda rows: _as_csv(rows).encode("cp1252")),
        ("a.csv", lambda rows: _as_csv(rows).encode("utf-16")),
    ],
)
def test_a_cleaned_text_file_differs_only_by_those_rows(name, written):
    Path(name).write_bytes(written(FEW))
    verihub.overlap(name, EXAM, out=f"new/{name}")
    assert Path("new", name).read_bytes() == written(FEW[::2])
    Path(f"{name}.gz").write_bytes(gzip.compress(written(FEW)))
    verihub.overlap(f"{name}.gz", EXAM, out=f"new/{name}.gz")
    assert gzip.decompress(Path(f"new/{name}.gz").read_bytes()) == written(FEW[::2])


def test_a_cleaned_folder_keeps_its_files_types_and_sheets():
    Path("data").mkdir()
    table = pyarrow.Table.from_pylist(FEW).append_column("weight", pyarrow.array([0.1] * 4, pyarrow.float32()))
    pyarrow.parquet.write_table(table, "data/a.parquet", row_group_size=3)
    with pyarrow.ipc.new_stream("data/b.arrow", table.schema) as writer:
        writer.write_table(table)
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Quiz")
    for cells in [("question", "points"), *((row["question"], 2.5) for row in FEW)]:
        sheet.append(cells)
    book.save("data/c.xlsx")
    found = verihub.overlap("data", EXAM, out="clean")
    assert [(pair["train"]["file"], pair["train"]["row"]) for pair in found.pairs()][-2:] == [
        ("c.xlsx", 3),
        ("c.xlsx", 5),
    ]
    assert pyarrow.parquet.read_table("clean/a.parquet") == table.take([0, 2])
    assert pyarrow.ipc.open_stream("clean/b.arrow").read_all() == table.take([0, 2])
    book = openpyxl.load_workbook("clean/c.xlsx")
    assert list(book["Quiz"].values)[1:] == [(row["question"], 2.5) for row in FEW[::2]] and len(book.sheetnames) == 2


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("a.jsonl", "b.jsonl", "--out", "a.jsonl"), "exists already"),
        (("a.jsonl", "b.jsonl", "--out", "b.jsonl"), "exists already"),
        (("a.jsonl", "b.jsonl", "--out", "c.csv"), "end the name with .jsonl"),
        (("a.jsonl", "b.jsonl", "--out", "b.jsonl/c.jsonl"), "is no folder"),
        (("a.jsonl", "c.jsonl"), "c.jsonl: No such file"),
        (("a.jsonl", "math/arithmetik-v0"), "math/arithmetic-v0"),
        (("a.jsonl", "b.jsonl", "--prompt", "frage"), "neither side"),
        (("a.jsonl", "broken.jsonl"), "broken.jsonl, line 151: not valid JSON"),
        (("math/arithmetic-v0", "b.jsonl", "--generated", 5, "--out", "c.jsonl"), "needs one file"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(args, message):
    write_jsonl("a.jsonl", ROWS), write_jsonl("b.jsonl", EXAM)
    Path("broken.jsonl").write_text(Path("a.jsonl").read_text() * 5 + "{oops}\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(InputError, match=message):
        cli_here("overlap", *args)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_gsm8ks_test_set_is_found_in_verls_copy_and_math_500_is_not(public_data):
    verl, gsm8k, math = map(public_data, ("verl/gsm8k_test.parquet", "gsm8k/test.jsonl", "math500/test.jsonl"))
    assert [verihub.overlap(*pair).matches for pair in ((verl, gsm8k), (gsm8k, verl), (verl, math))] == [1319, 1319, 0]


def test_a_file_is_checked_against_its_own_held_out_rows_and_a_generator_against_a_file(caplog):
    rows = [*(row | {"split": "test"} for row in EXAM), *(row | {"split": "train"} for row in ROWS)]
    drawn = Rows(recipe_of({"my/all-v0": entry("all.jsonl", rows)}, None)).of("train", 100)
    assert {row.task.info["id"] for row in drawn} == {row["id"] for row in ROWS[10:]}
    assert "leaving 10 tasks out of training" in caplog.text and "Rows: 41, 42, " in caplog.text

    Path("makers.py").write_text(
        "from verihub import Task\ndef twice(rng):\n"
        "    return Task(f'Be brief. Twice {(n := rng.randrange(30, 60))} + 1?', str(n))\n"
    )
    made = {"domain": "math", "verifier": "math", "tasks": {"generator": "makers:twice"}}
    envs = {"my/made-v0": made, "my/exam-v0": entry("exam.jsonl", EXAM, 0, test_fraction=1)}
    assert min(int(row.task.answer) for row in Rows(recipe_of(envs, None)).of("train", 100)) >= 40


def test_a_run_records_the_rows_that_it_leaves_out_and_an_older_one_keeps_its_draws(tiny_model, monkeypatch):
    from verihub.trainer.state.trained_on import trained_on

    big = entry("big.jsonl", [*ROWS, EXAM[0]], test_path=str(write_jsonl("own.jsonl", EXAM[:1])))
    envs = {"my/big-v0": big, "my/exam-v0": entry("exam.jsonl", EXAM, 0, test_fraction=1)}
    recipe = toy_recipe(tiny_model, envs=envs, eval={"tasks": 0}, monitor={"audit": False})

    def drawn(folder):
        return [episode["id"] for episode in read_jsonl(f"{folder}/episodes.jsonl")]

    cli_here("train", recipe, "steps=2", "--out", "new")
    left_out = [(line["row"], line["held_out"]["id"]) for line in read_jsonl("new/left_out.jsonl")]
    assert left_out == [(31, "e0"), *((n - 29, f"e{n}") for n in range(30, 40))]
    assert json.loads(Path("new/summary.json").read_text())["left_out"] == {"my/big-v0": 11}
    assert min(drawn("new")) >= "t40"

    with monkeypatch.context() as older:
        older.setattr("verihub.trainer.setup.NEAR_COPIES", 1)
        cli_here("train", recipe, "steps=2", "--out", "whole")
        cli_here("train", recipe, "steps=1", "--out", "old")
    manifest = json.loads(Path("old/run.json").read_text())
    del manifest["overlap_rule"]
    Path("old/run.json").write_text(json.dumps(manifest))
    cli_here("train", recipe, "steps=2", "--resume", "--out", "old")
    assert drawn("old") == drawn("whole") != drawn("new")
    seen = trained_on("old", [Task(row["question"]) for row in EXAM])
    assert any(seen) and seen == [f"t{n}" in drawn("old") for n in range(40)]


def test_set_and_eval_set_each_say_how_to_read_their_own_side():
    book = openpyxl.Workbook()
    for title, rows in {"Early": EXAM[:3], "Late": EXAM[3:5], "All": EXAM[:5]}.items():
        sheet = book.create_sheet(title)
        for row in [EXAM[0].keys(), *(each.values() for each in rows)]:
            sheet.append(list(row))
    book.save("a.xlsx")
    book.save("b.xlsx")
    for held_out, count in [("Early", 3), ("Late", 2)]:
        words = "a.xlsx", "b.xlsx", "--set", "sheet=All", "--eval-set", f"sheet={held_out}", "--json"
        found = json.loads(cli_here("overlap", *words).stdout)
        assert (found["train_tasks"], found["eval_tasks"], found["matches"]) == (5, count, count)
