import json
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import verihub
from tests.envs.test_retail import CANCEL, RETURN, Models, play, shop_files
from tests.envs.test_search import FACTS, musique, search
from tests.support import cli_here, serving, write_jsonl, write_yaml
from verihub.envs.registry.registry import Registry


def test_musiques_rows_are_added_as_a_search():
    rows = [musique(question=f"Which town is number {n}?", answer=town) for n, town in enumerate(("Tarsk", "Oslo"))]
    cli_here("add", "my/hops-v0", write_jsonl("rows.jsonl", rows), "--no-audit")
    with verihub.make("my/hops-v0", split="all") as env:
        assert "Venn" not in env.reset()[0]
        assert FACTS["Venn"] in search(env, "Venn")


def test_rows_with_files_are_added_as_a_workspace():
    rows = [{"question": f"How many lines has {n}.txt?", "answer": n, "files": {f"{n}.txt": "a\n" * n}} for n in (1, 2)]
    added = cli_here("add", "my/lines-v0", write_jsonl("rows.jsonl", rows), "--interaction", "workspace", "--no-audit")
    assert "in the workspace: files" in added.stdout and "graded by math" in added.stdout
    assert "not shown" not in added.stderr


def test_a_corpus_is_found_from_the_registrys_folder():
    Path("project").mkdir()
    Path("project/notes.txt").write_text("The walrus swims.")
    rows = write_jsonl("project/rows.jsonl", [{"question": "Who swims?", "answer": "the walrus"}])
    options = ("--interaction", "{name: search, corpus: notes.txt}", "--registry", "project/registry.yaml")
    cli_here("add", "my/notes-v0", rows, *options, "--no-audit")
    with verihub.make("my/notes-v0", split="all", registry="project/registry.yaml") as env:
        env.reset()
        assert "walrus" in search(env, "swimming")


def test_a_shops_folder_is_added_with_its_split_and_audited_without_a_model():
    shop_files({"actions": [CANCEL]}, {"actions": [RETURN]}, {"actions": [CANCEL, RETURN]})
    Path("shop/split_tasks.json").write_text(json.dumps({"train": [0, 2], "test": [1], "base": [0, 1, 2]}))
    cli_here("add", "my/shop-v0", "shop")
    with closing(Registry().environment("my/shop-v0")) as env:
        assert [[task.info["id"] for task in env.tasks(each)] for each in ("train", "test")] == [["0", "2"], ["1"]]
    found = json.loads(cli_here("audit", "my/shop-v0", "--seconds", "1", "--json").stdout)
    assert (found["hackable"], found["findings"]) == (False, [])


def test_the_user_may_be_one_of_the_registrys_judges():
    entry = {"domain": "tools", "tasks": str(shop_files({"actions": [CANCEL]}))}
    with serving(Models()) as url:
        entries = {"my/shop-v0": {**entry, "interaction": {"name": "retail", "user": "big"}}}
        write_yaml("registry.yaml", {"judges": {"big": {"model": "user", "base_url": url}}, "environments": entries})
        with closing(Registry().environment("my/shop-v0")) as env:
            assert play(env, CANCEL, "Bye").reward == 1


def test_a_workspaces_files_may_be_a_parquet_map():
    files = pa.array([[("a.txt", "one")], [("b.txt", "two")]], pa.map_(pa.string(), pa.string()))
    pq.write_table(pa.table({"prompt": ["Read a.", "Read b."], "answer": ["1", "2"], "files": files}), "rows.parquet")
    with verihub.make("tools/trails-v0", tasks="rows.parquet", split="all") as env:
        env.reset(options={"index": 1})
        assert env.step({"tool_calls": [{"function": {"name": "bash", "arguments": {"command": "cat *"}}}]})[0] == "two"


def test_a_generators_own_corpus_is_not_taken_for_a_path():
    Path("own.py").write_text(
        "from verihub import Task\ndef task(rng, corpus):\n    return Task(f'{corpus} {rng.random()}', answer='1')"
    )
    with verihub.make("math/arithmetic-v0", tasks={"generator": "own:task", "corpus": "news"}) as env:
        assert env.reset(seed=0)[0].startswith("news ")
