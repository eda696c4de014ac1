"""The real client against a loopback stand-in for the Hub, with files laid out as the catalogue's data sets are."""

import hashlib
import io
import json
import re
from urllib.parse import unquote, urlsplit

import pyarrow
import pyarrow.parquet
import pytest

from tests.support import cli, serving


def parquet(rows):
    data = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), data)
    return data.getvalue()


def sums(*numbers):
    return parquet([{"question": f"{n} and 1?", "answer": f"Add.\n#### {n + 1}"} for n in numbers])


CARD = b"""---
configs:
- config_name: main
  data_files: [{split: train, path: main/train-*}, {split: test, path: main/test-*}]
- config_name: socratic
  data_files: [{split: train, path: socratic/train-*}]
---
"""
REPOSITORIES = {
    ("openai/gsm8k", "main"): {
        "README.md": CARD,
        "main/train-00000-of-00001.parquet": sums(1, 2),
        "main/test-00000-of-00001.parquet": sums(3),
        "socratic/train-00000-of-00001.parquet": sums(4),
    },
    ("me/quiz", "main"): {"quiz.csv": b"question,answer\nNew?,2\n", "quiz.py": b"raise SystemExit"},
    ("me/exam", "main"): {
        "README.md": b"---\nconfigs: [{config_name: default, data_files: [{split: test, path: all.parquet}]}]\n---\n",
        "all.parquet": sums(1, 2, 3),
    },
    ("me/rounds", "main"): {"round1.parquet": sums(1), "round2.parquet": sums(2), "round3.parquet": sums(3)},
    ("me/quiz", "v1"): {"quiz.csv": b"question,answer\nOld?,1\n"},
}


def sha(data):
    return hashlib.sha1(data).hexdigest()


def answer(request):
    route = r"(?:/api)?/datasets/([^/]+/[^/]+)/(tree|resolve)/([^/]+)/?(.*)"
    found = re.fullmatch(route, unquote(urlsplit(request.path).path))
    files = REPOSITORIES.get((found[1], found[3])) if found else None
    if files is None:
        return 404, {"error": "Repository not found"}, {"X-Error-Code": "RepoNotFound"}
    if found[2] == "tree":
        return (
            200,
            [{"type": "file", "path": name, "size": len(data), "oid": sha(data)} for name, data in files.items()],
            {},
        )
    return 200, files[found[4]], {"ETag": f'"{sha(files[found[4]])}"', "X-Repo-Commit": sha(found[3].encode())}


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    with serving(answer) as address:
        monkeypatch.setenv("HF_ENDPOINT", address)
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        yield


def answers(env_id, split="all"):
    result = cli("show", env_id, "--split", split, "--json")
    assert result.returncode == 0, result.stderr
    return [json.loads(line)["answer"] for line in result.stdout.splitlines()]


def test_a_catalogue_entry_reads_its_config_and_splits_and_then_works_offline(monkeypatch):
    assert (answers("math/gsm8k-v0", "train"), answers("math/gsm8k-v0", "test")) == (["2", "3"], ["4"])
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert answers("math/gsm8k-v0") == ["2", "3", "4"]


def test_add_takes_an_id_and_a_revision():
    assert cli("add", "my/old-v0", "hub:me/quiz@v1").returncode == 0
    assert cli("add", "my/new-v0", "hub:me/quiz").returncode == 0
    assert (answers("my/old-v0"), answers("my/new-v0")) == (["1"], ["2"])


def test_data_files_name_a_part_of_a_repository():
    assert cli("add", "my/late-v0", "hub:me/rounds", "--set", "data_files=round[23].*", "--no-audit").returncode == 0
    assert answers("my/late-v0") == ["3", "4"]


def test_split_and_test_split_choose_the_two_sides():
    keys = ["--set", "config=main", "--set", "split=test", "--set", "test_split=train"]
    assert cli("add", "my/swapped-v0", "hub:openai/gsm8k", *keys, "--no-audit").returncode == 0
    assert (answers("my/swapped-v0", "train"), answers("my/swapped-v0", "test")) == (["4"], ["2", "3"])


def test_a_set_with_only_a_test_split_is_held_out_whole():
    assert "0 tasks to train on and 3 held out" in cli("add", "my/exam-v0", "hub:me/exam", "--no-audit").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["hub:openai/gsm8k"], "Set tasks.config to one of: main, socratic"),
        (["hub:openai/gsm8k", "--set", "config=main", "--set", "split=tset"], "Did you mean 'test'?"),
        (["hub:me/nothing"], "cannot download the data set 'me/nothing'"),
    ],
)
def test_what_cannot_be_found_is_named(arguments, message):
    result = cli("add", "my/a-v0", *arguments)
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr
