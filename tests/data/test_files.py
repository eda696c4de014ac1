import json
import random
import re
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from tests.support import write_jsonl
from verihub import InputError
from verihub.data.files import FileSettings, FileTasks

ROWS = [{"question": f"Café question {n}?", "answer": str(n)} for n in range(200)]


def load(path, **settings):
    return FileTasks(FileSettings(path=path, **settings), lambda task: None if task.answer else "no answer")


def pairs(tasks, split="all"):
    return [(task.prompt, task.answer) for task in tasks.split(split)]


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n\r\n"), ("utf-8", "\r")])
def test_encodings_line_ends_and_header_case_give_the_same_tasks(encoding, newline):
    lines = [json.dumps({" Question": row["question"], "ANSWER": row["answer"]}, ensure_ascii=False) for row in ROWS]
    Path("saved.jsonl").write_bytes(newline.join(lines).encode(encoding))
    assert pairs(load("saved.jsonl")) == pairs(load(write_jsonl("clean.jsonl", ROWS)))


@pytest.mark.parametrize(
    ("written", "answer"),
    [
        ('"007"', "007"),
        ("27.0", "27"),
        ("0", "0"),
        ("1e-7", "0.0000001"),
        ("0.10000000000000000001", "0.10000000000000000001"),
        ('["1/2"]', "1/2"),
        (r'"So $\\boxed{\\frac{1}{2}}$."', r"\frac{1}{2}"),
        ('"3 + 4 = 7\\n#### 1,007"', "1,007"),
    ],
)
def test_answers_keep_their_value(written, answer):
    Path("a.jsonl").write_text(f'{{"problem": "?", "answer": {written}}}')
    assert pairs(load("a.jsonl")) == [("?", answer)]


def test_verl_parquet_with_a_system_message():
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "One and one?"}]
    rows = [{"prompt": messages, "reward_model": {"ground_truth": "2"}, "level": 3}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), "a.parquet")
    [task] = load("a.parquet").split("all")
    assert (task.prompt, task.answer, task.context, task.info["level"]) == ("One and one?", "2", (messages[0],), 3)


def test_splits_share_no_prompt_and_survive_reordering_and_new_rows():
    tasks = load(write_jsonl("a.jsonl", ROWS + ROWS))
    train, test = set(pairs(tasks, "train")), set(pairs(tasks, "test"))
    assert (len(train | test), train & test) == (200, set())
    assert 10 <= len(test) <= 32
    grown = [*random.Random(0).sample(ROWS, 200), {"question": "new", "answer": "1"}]
    assert set(pairs(load(write_jsonl("b.jsonl", grown)), "test")) - {("new", "1")} == test


def test_a_tiny_file_has_both_splits():
    tasks = load(write_jsonl("a.jsonl", ROWS[:2]))
    assert (len(tasks.split("train")), len(tasks.split("test"))) == (1, 1)


def test_rows_that_are_also_in_the_test_file_are_not_trained_on(caplog):
    tasks = load(write_jsonl("a.jsonl", ROWS), test_path=write_jsonl("b.jsonl", ROWS[:5]))
    assert (len(tasks.split("train")), len(tasks.split("test"))) == (195, 5)
    assert "leaving 5 rows out of training" in caplog.text


def test_a_few_rows_without_an_answer_are_reported_and_left_out(caplog):
    assert len(load(write_jsonl("a.jsonl", [*ROWS, {"question": "?", "answer": ""}])).split("all")) == 200
    assert "a.jsonl, line 201: no answer" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b'{"question": "a", "answer": 1}\n\n{"question": \n', "line 3: not valid JSON"),
        ("a.jsonl", b'{"question": "a", "answer": 1}\n{"answer": 1}', "line 2: the prompt ('question') is missing"),
        ("a.jsonl", b'{"question": "a", "result": 1}', "line 1: no answer (1 of 1 rows)"),
        ("a.jsonl", b'{"q": "a"}', "found no prompt column among 'q'"),
        ("a.jsonl", b"[1, 2]", "line 1: found a list"),
        ("a.jsonl", b'{"question": "caf\xe9"}', "line 1: not UTF-8"),
        ("a.jsonl", b"\n", "has no rows"),
        ("a.parquet", b"text", "not a readable parquet file"),
        ("a.docx", b"text", "a task file must be one of"),
    ],
)
def test_a_bad_file_is_named_with_its_line_and_cause(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{re.escape(message)}"):
        load(name)


@pytest.mark.parametrize(
    ("name", "count", "first"),
    [
        ("gsm8k/train.jsonl", 7473, "72"),
        ("math_train/train.parquet", 7498, "0"),
        ("verl/gsm8k_test.parquet", 1319, "18"),
    ],
)
def test_public_files(public_data, name, count, first):
    tasks = load(public_data(name)).split("all")
    assert (len(tasks), tasks[0].answer) == (count, first)
