import json
import os
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import verihub
from tests.support import read_jsonl, score, write_jsonl
from verihub import InputError, Task
from verihub.data.corpus import MAX_PASSAGE, passages_of
from verihub.envs.interactions.search import index as indexing
from verihub.envs.interactions.search.index import Index, spaced
from verihub.verifiers.catalog import build_verifier

FACTS = {
    "Lake Orla": "Lake Orla is drained by the river Venn.",
    "Venn": "The Venn flows through Tarsk.",
    "Pears": "Pears ripen in autumn.",
    "長城": "长城位于中国北方。",
    "東京": "東京タワーは港区にあります。",
    "เมือง": "กรุงเทพเป็นเมืองหลวงของประเทศไทย",
    "서울": "서울은 한국의 수도입니다.",
    "दिल्ली": "दिल्ली भारत की राजधानी है।",
    "Café": "The Café Müller opened in Zürich.",
}


def musique(titles=tuple(FACTS), **changes):
    paragraphs = [{"title": each, "paragraph_text": FACTS[each], "is_supporting": each == "Venn"} for each in titles]
    row = {"question": "Where does Lake Orla's outflow go?", "answer": "Tarsk", "answer_aliases": ["Tarsk City"]}
    return {"paragraphs": paragraphs, **row, **changes}


def searching(path, **options):
    tasks = {"path": str(path), "layout": "search"}
    entry = {"domain": "tools", "tasks": tasks, "verifier": "exact", "interaction": {"name": "search", **options}}
    return verihub.make("my/search-v0", split="all", **entry)


def search(env, query):
    call = {"function": {"name": "search", "arguments": {"query": query}}}
    return env.step({"role": "assistant", "tool_calls": [call]})[0]


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("search")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VERIHUB_CACHE", str(folder))
        return Index(write_jsonl(folder / "facts.jsonl", [{"title": k, "text": v} for k, v in FACTS.items()]))


def test_the_passages_of_all_rows_are_searched_and_none_is_shown():
    rows = [musique(["Lake Orla"]), musique(["Venn", "Pears"], question="What ripens?", answerable=False)]
    with searching(write_jsonl("rows.jsonl", rows), results=1) as env:
        for reply, reward in {"Tarsk": 1, "tarsk city": 1, "Venn": 0, "Tarsk or Venn": 0, "Venn, Tarsk": 0}.items():
            prompt, info = env.reset()
            assert "Venn" not in prompt
            assert [tool["function"]["name"] for tool in info["tools"]] == ["search"]
            assert search(env, "Where does the Venn flow?") == f"[1] Venn\n{FACTS['Venn']}"
            assert search(env, "zebra") == "No passage matches."
            assert search(env, ["Venn"]).startswith("Error")
            assert env.step(f"<answer>{reply}</answer>")[1] == reward


def test_hotpot_qas_context_is_read_as_published_and_as_the_hub_keeps_it():
    asked = {"question": "Where?", "answer": "Tarsk", "supporting_facts": [["Venn", "0"]]}
    sentences = ["The Venn is short.", " It flows through Tarsk."]
    published = write_jsonl("a.json", [{**asked, "context": [["Venn", sentences]]}])
    hub = {**asked, "context": {"title": ["Venn"], "sentences": [sentences]}}
    pq.write_table(pa.Table.from_pylist([hub]), "b.parquet")
    for path in (published, "b.parquet"):
        with searching(path) as env:
            assert "short" not in env.reset()[0]
            assert search(env, "venn") == "[1] Venn\nThe Venn is short. It flows through Tarsk."


def test_an_entry_that_names_no_layout_still_shows_the_passages():
    entry = {"domain": "qa", "tasks": str(write_jsonl("rows.jsonl", [musique()])), "verifier": "exact"}
    with verihub.make("my/reading-v0", split="all", **entry) as env:
        assert FACTS["Venn"] in env.reset()[0]


def test_a_folder_of_texts_and_tables_is_a_corpus():
    Path("docs/.git").mkdir(parents=True)
    Path("docs/.git/notes.txt").write_text("The walrus is hidden.")
    Path("docs/empty.md").touch()
    Path("docs/rivers.txt").write_text("Filler words.\r\n\r\n" * 400 + "The walrus swims.", encoding="utf-16")
    Path("docs/fruit.csv").write_text("Title,Body\nPears,They ripen in autumn.\n", encoding="utf-8-sig")
    with searching(write_jsonl("rows.jsonl", [{"question": "Who?", "answer": "Ann"}]), corpus="docs") as env:
        env.reset()
        assert search(env, "ripening") == "[1] Pears\nThey ripen in autumn."
        found = search(env, "walrus")
        assert found.startswith("[1] rivers\n")
        assert found.endswith("The walrus swims.")
        assert len(found) < MAX_PASSAGE + 20


def test_a_corpus_may_have_another_encoding():
    Path("cities.txt").write_text("Ёлка растёт.", encoding="cp1251")
    tasks = write_jsonl("rows.jsonl", [{"question": "Who?", "answer": "Ann"}])
    with searching(tasks, corpus="cities.txt", encoding="cp1251") as env:
        env.reset()
        assert search(env, "елка") == "[1] cities\nЁлка растёт."  # noqa: RUF001


@pytest.mark.parametrize(("written", "typed"), [("Αθήνα", "ΑΘΗΝΑ"), ("القَاهِرَة", "القاهرة")])
def test_accents_that_are_often_left_out_do_not_count(written, typed):
    assert spaced(written) == spaced(typed)
    assert spaced("が") != spaced("か")


def test_a_corpus_that_cannot_be_searched_is_refused_with_the_fix():
    tasks = write_jsonl("rows.jsonl", [{"question": "Who?", "answer": "Ann"}])
    Path("empty.txt").write_text(" \n")
    causes = {None: "nothing to search", "absent": "No such file", "rows.jsonl": "text_column", "empty.txt": "no text"}
    for corpus, cause in causes.items():
        with pytest.raises(InputError, match=cause), searching(tasks, corpus=corpus) as env:
            env.reset()


@pytest.mark.parametrize(
    ("query", "title"),
    [
        ("长城在哪里", "長城"),
        ("タワー", "東京"),
        ("เมืองหลวง", "เมือง"),
        ("한국 수도", "서울"),
        ("राजधानी", "दिल्ली"),
        ("cafe MULLER", "Café"),
        ('title: "pears* NOT (pears AND', "Pears"),
    ],
)
def test_a_query_is_text_in_any_script(index, query, title):
    assert index.search(query, 1)[0].title == title


@given(st.text() | st.text("\"'*^:(){}-+, NEARNOT\0\u0301"))
def test_no_query_is_an_error(index, query):
    assert {passage.title for passage in index.search(f"pears {query}", 20)} >= {"Pears"}


def test_ties_do_not_follow_the_order_of_the_file():
    rows = [{"text": f"same word{number}"} for number in range(30)]
    first = Index(write_jsonl("a.jsonl", rows)).search("same", 5)
    random.Random(0).shuffle(rows)
    assert Index(write_jsonl("b.jsonl", rows * 2)).search("same", 5) == first
    assert len(set(first)) == 5


def test_an_index_is_built_once_for_each_content(monkeypatch):
    path, reads = write_jsonl("a.jsonl", [{"text": "old"}]), []
    monkeypatch.setattr(
        indexing, "passages_of", lambda *given, **named: reads.append(1) or passages_of(*given, **named)
    )
    with ThreadPoolExecutor(4) as threads:
        assert all(each.search("old", 1) for each in threads.map(Index, [path] * 4))
    assert len(reads) == 1
    before = path.stat()
    path.write_text(json.dumps({"text": "new"}) + "\n")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert Index(path).search("new", 1)


def test_word_f1_pays_a_part_of_an_answer_and_no_list_of_guesses():
    task = Task("Who?", "G. Stanley Hall", {"accepted_answers": ["Granville Hall"]})
    with closing(build_verifier({"name": "exact", "f1": True})) as verifier:
        right, part, hedge = (
            score(verifier, task, f"<answer>{each}</answer>")
            for each in ("Granville Hall", "the Stanley Hall", "Granville Hall William James")
        )
        other = score(verifier, Task("Who?", "William James"), "<answer>Granville Hall William James</answer>")
    assert (right.reward, right.correct) == (1, True)
    assert (part.reward, part.correct) == (pytest.approx(0.8), False)
    assert hedge.parts["f1"] == pytest.approx(2 / 3)
    assert hedge.reward + other.reward == 1


def test_musiques_first_hops_are_found(public_data):
    path = public_data("musique/train_sample.jsonl")
    index, found = Index(path, are_listed=True), 0
    for row in (rows := read_jsonl(path)):
        hop = row["question_decomposition"][0]
        due = row["paragraphs"][hop["paragraph_support_idx"]]["title"]
        found += due in {passage.title for passage in index.search(hop["question"], 3)}
    assert found >= 0.8 * len(rows)


def test_max_turns_ends_an_episode_and_its_last_message_is_graded():
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "search", "arguments": {"query": "Venn"}}}]}
    with searching(write_jsonl("rows.jsonl", [musique()]), max_turns=2) as env:
        for last, reward in [(call, 0), (call | {"content": "<answer>Tarsk</answer>"}, 1)]:
            env.reset()
            steps = [env.step(message) for message in (call, last)]
            assert [(step[1], step[2] or step[3]) for step in steps] == [(0, False), (reward, True)]
