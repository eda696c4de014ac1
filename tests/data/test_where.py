from pathlib import Path

import pytest

import verihub
from tests.data.test_origins import environment, rows
from tests.support import write_jsonl
from verihub.core.hashing import digest


def test_where_keeps_the_rows_with_those_values_and_says_what_a_column_holds():
    path = write_jsonl("t.jsonl", [{"question": f"Twice {n}?", "answer": 2 * n, "Level": n % 3} for n in range(9)])

    def golds(where):
        env = verihub.make("math/gsm8k-v0", split="all", tasks={"path": path, "where": where})
        return [task.answer for task in env._tasks]

    assert golds({"level": [0, "1"], "answer": [0, 2, 4]}) == ["0", "2"]
    with pytest.raises(verihub.InputError, match=r"keeps no row\. The column 'level' holds '0', '1', '2'"):
        golds({"level": "hard"})


def prompts(split, **tasks):
    env = environment(**tasks)
    return [task.prompt for task in env.source.split(split)]


@pytest.mark.parametrize(
    "tasks",
    [{}, {"test_fraction": 0.5}, {"test_path": "held.jsonl"}, {"split_column": "part"}, {"path": "set"}],
    ids=str,
)
def test_train_where_narrows_training_and_leaves_the_held_out_tasks(tasks):
    Path("set").mkdir()
    for path, numbers in {"t": range(30), "held": range(28, 34), "set/a": [0, 2], "set/b": range(3, 30)}.items():
        write_jsonl(f"{path}.jsonl", [row | {"part": "train" if row["id"] < "q3" else "dev"} for row in rows(numbers)])
    whole = {"path": "t.jsonl", **tasks}
    odd = whole | {"train_where": {"odd": 1}}
    assert prompts("test", **odd) == prompts("test", **whole)
    assert prompts("train", **odd) == [each for each in prompts("train", **whole) if int(each.split()[1]) % 2]
    assert sorted(prompts("all", **odd)) == sorted(prompts("train", **odd) + prompts("test", **odd))
    assert environment(**odd).source.fingerprint() != environment(**whole).source.fingerprint()
    with pytest.raises(verihub.InputError, match=r"tasks\.train_where keeps no row\. The column 'odd' holds"):
        prompts("train", **whole, train_where={"odd": 2})


def test_where_never_trains_on_a_held_out_row_and_says_what_it_does_to_the_others(caplog):
    write_jsonl("t.jsonl", rows(range(60)))
    train, test = ([f"q{each.split()[1]}" for each in prompts(split, path="t.jsonl")] for split in ("train", "test"))
    with caplog.at_level("INFO", "verihub"):
        assert len(prompts("test", path="t.jsonl", where={"id": train[:5] + test[:2]})) == 2
        assert "narrows the held-out tasks too, to 2" in caplog.text and "keeps no held-out row" not in caplog.text
        assert len(prompts("test", path="t.jsonl", where={"id": train[:5]})) == 1
        assert "keeps no held-out row, so 1 that would be trained on" in caplog.text
    write_jsonl("held.jsonl", rows(range(60, 80), subject="art"))
    assert not prompts("train", path="t.jsonl", test_path="held.jsonl", test_fraction=0.5, where={"subject": "art"})

    env = environment(path="t.jsonl", where={"id": test})
    with pytest.raises(verihub.InputError, match="keeps only held-out rows"):
        env.tasks("train")
    env.split_as_stored(digest(env.source.fingerprint(by_hash=True), env.instruction))
    assert (env.size("train"), env.size("test")) == (1, len(test) - 1)
