"""`verihub difficulty`, with a served model that gets task n right in n % 5 of its 4 replies."""

import csv
import json
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest
import yaml

import verihub
from tests.data import test_hub
from tests.evaluation.test_eval import completion
from tests.runs import contents, short_recipe_file
from tests.support import cli, cli_here, read_jsonl, serving, write_jsonl, write_yaml
from verihub import InputError, VerifierError
from verihub.cli.difficulty import _bars
from verihub.data.hub import HubSettings
from verihub.envs.registry.registry import Registry
from verihub.evaluation.pass_rates import Band, is_pass
from verihub.trainer.config.places import places_in

GENERATOR = """
from verihub import Task

def numbers(rng):
    return Task(f"Say {(n := rng.randrange(1000))}", str(n))
"""


def number(prompt):
    return int(re.search(r"\d+", prompt)[0])


class Pupil:
    def __init__(self):
        self.asked, self.down = Counter(), set()

    def __call__(self, request):
        n = number(prompt := json.loads(request.body)["messages"][0]["content"])
        self.asked[prompt] += 1
        if n in self.down and self.asked[prompt] % 4 == 0:
            return completion("", "content_filter")
        if self.asked[prompt] % 4 < n % 5:
            return completion(rf"\boxed{{{n}}}")
        return completion("Well,", "length") if n == 0 else completion("" if n == 15 else r"\boxed{-1}")


@pytest.fixture
def pupil():
    write_jsonl("quiz.jsonl", rows(range(25)))
    register(path="quiz.jsonl", test_fraction=0.2)
    with serving(pupil := Pupil()) as address:
        pupil.options = {"model": "m", "base_url": f"{address}/v1", "k": 4, "concurrency": 1, "progress": False}
        pupil.flags = ["--model", "m", "--base-url", f"{address}/v1", "-k", 4, "--concurrency", 1]
        yield pupil


def rows(numbers, **more):
    return [{"id": f"=q{n}", "question": f"Say {n}", "answer": n, **more} for n in numbers]


def register(**tasks):
    entry = {"domain": "d", "tasks": tasks, "verifier": "exact", "system": None, "instruction": "Box it."}
    write_yaml("registry.yaml", {"environments": {"my/quiz-v0": entry}})


def numbers(env_id, split, registry=None):
    tasks = Registry(registry).environment(env_id).tasks(split)
    return [number(task.prompt) for task in tasks[:60]]


def sometimes(found):
    return [n for n in found if 0 < n % 5 < 4]


def test_a_reply_that_is_graded_though_cut_off_did_not_fail_for_that(pupil):
    shown = cli_here("difficulty", "my/quiz-v0", *pupil.flags, "--grade-truncated", "--json")
    assert json.loads(shown.stdout)["envs"]["my/quiz-v0"]["cut_off"] == 0


def test_the_command_shows_the_distribution_and_another_band_needs_no_sampling(pupil):
    shown = cli_here("difficulty", "my/quiz-v0", *pupil.flags, "--out", "e")
    train = numbers("my/quiz-v0", "train")
    assert {0, 15} <= set(train) and sorted(map(number, pupil.asked)) == train
    counts = Counter(n % 5 for n in train)
    assert f"Never solved: {counts[0]}. Sometimes: {len(sometimes(train))}. Always: {counts[4]}." in shown.stdout
    assert dict(re.findall(r"(?m)^ +(\d) +(\d+)  #", shown.stdout)) == {str(k): str(v) for k, v in counts.items()}
    assert "on 2 of the tasks that were never solved, no reply gave an answer" in shown.stderr
    table = list(csv.DictReader(Path("e/difficulty.csv").read_text().splitlines()))
    assert [(int(t["row"]), t["id"], int(t["passes"]), t["samples"], float(t["rate"])) for t in table] == [
        (n + 1, f"'=q{n}", n % 5, "4", n % 5 / 4) for n in train
    ]

    asked = pupil.asked.total()
    summary = json.loads(cli_here("difficulty", "e", "--keep", "1/2:", "--as", "my/easy-v0", "--json").stdout)
    own = summary["envs"]["my/quiz-v0"]
    assert own["cut_off"] == own["no_answer"] == 1 / len(train)
    assert numbers("my/easy-v0", "train") == [n for n in train if n % 5 >= 2] and pupil.asked.total() == asked
    [listed] = summary["registered"]["lists"]
    entry = yaml.safe_load(Path("registry.yaml").read_text())["environments"]["my/easy-v0"]
    assert (entry["extends"], entry["tasks"]) == ("my/quiz-v0", {"train_list": listed})


@pytest.mark.parametrize("kind", ["hash", "test_path", "generator"])
def test_a_band_has_the_very_same_held_out_tasks(pupil, kind):
    write_jsonl("held.jsonl", rows(range(22, 30)))
    Path("made.py").write_text(GENERATOR)
    sources = {
        "hash": {"path": "quiz.jsonl"},
        "test_path": {"path": "quiz.jsonl", "test_path": "held.jsonl"},
        "generator": {"generator": "made:numbers", "size": 12},
    }
    register(**sources[kind])
    verihub.difficulty("my/quiz-v0", register_as="my/band-v0", **pupil.options)
    original, band = (Registry().environment(each) for each in ("my/quiz-v0", "my/band-v0"))
    assert list(band.tasks("test")) == list(original.tasks("test"))
    assert numbers("my/band-v0", "train") == sometimes(numbers("my/quiz-v0", "train"))
    assert (band.spec.verifier, band.instruction) == (original.spec.verifier, "Box it.")

    verihub.difficulty("my/band-v0", keep=(0, 0.25), register_as="my/hard-v0", **pupil.options)
    assert numbers("my/hard-v0", "train") == [n for n in numbers("my/quiz-v0", "train") if n % 5 == 1]
    assert numbers("my/hard-v0", "test") == numbers("my/quiz-v0", "test")
    if kind == "generator":
        with pytest.raises(InputError, match="is not the one that is listed"):
            Registry().environment("my/band-v0", {"tasks": {"seed": 1}}).tasks("train")[0]
        named = places_in({"envs": {band.id: band.spec.model_dump()}})
        assert [each.path.parent.name for each in named if each.kind == "tasks"] == ["bands"]  # So a bundle has it.


def test_so_has_a_band_of_a_set_on_the_hub(pupil, monkeypatch):
    register(hub="me/numbers")
    files = {"train.parquet": test_hub.parquet(rows(range(5))), "test.parquet": test_hub.parquet(rows(range(10, 14)))}
    monkeypatch.setitem(test_hub.REPOSITORIES, ("me/numbers", "main"), files)
    monkeypatch.setitem(test_hub.REPOSITORIES, ("me/numbers", test_hub.sha(b"main")), files)
    with serving(test_hub.answer) as address:  # The Hub's client reads these as it is imported, so in a new process.
        monkeypatch.setenv("HF_ENDPOINT", address)
        monkeypatch.setenv("HF_HUB_CACHE", str(Path("hf").absolute()))
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        done = cli("difficulty", "my/quiz-v0", *pupil.flags, "--as", "my/band-v0")
    assert done.returncode == 0, done.stderr
    fetched = tuple([next(Path("hf").rglob(name))] for name in files)
    monkeypatch.setattr(HubSettings, "files", lambda _: fetched)
    assert Registry().spec("my/band-v0").tasks.keys() == {"hub", "train_list"}
    assert (numbers("my/band-v0", "train"), numbers("my/band-v0", "test")) == ([1, 2, 3], [10, 11, 12, 13])


def test_a_band_of_a_file_or_of_rows_moves_with_its_project(pupil, monkeypatch):
    Path("project").mkdir()
    monkeypatch.chdir("project")
    write_jsonl("own.jsonl", rows(range(12)))
    Path("checks.py").write_text("def check(task, reply):\n    return f'{{{task.answer}}}' in reply\n")
    cli_here("difficulty", "own.jsonl", *pupil.flags, "--verifier", "checks:check", "--as", "my/file-v0")
    verihub.difficulty(rows(range(12)), verifier="exact", register_as="my/rows-v0", **pupil.options)
    assert str(Path.cwd()) not in Path("registry.yaml").read_text()
    monkeypatch.chdir("..")
    shutil.move("project", "moved")
    register(path="moved/own.jsonl")
    for env_id in ("my/file-v0", "my/rows-v0"):
        assert numbers(env_id, "train", "moved/registry.yaml") == sometimes(numbers("my/quiz-v0", "train"))
        assert numbers(env_id, "test", "moved/registry.yaml") == numbers("my/quiz-v0", "test")


def test_an_evaluation_of_a_mixture_gives_a_band_of_each_parts_training_tasks(pupil):
    entries = yaml.safe_load(Path("registry.yaml").read_text())["environments"]
    write_jsonl("hard.jsonl", rows(range(100, 130, 5)))
    entries["my/hard-v0"] = {"extends": "my/quiz-v0", "tasks": "hard.jsonl"}
    entries["my/both-v0"] = {"mixture": {"my/quiz-v0": 2, "my/hard-v0": 1}}
    write_yaml("registry.yaml", {"environments": entries})
    scores = verihub.evaluate("my/both-v0", split="all", **pupil.options)
    with pytest.raises(InputError, match="Name one with --env"):
        verihub.difficulty(scores, register_as="my/band-v0")
    verihub.difficulty(scores, env="my/both-v0", register_as="my/band-v0")
    assert Registry().mixture("my/band-v0").mixture == {"my/band-my-quiz-v0": 2, "my/hard-v0": 0}
    assert numbers("my/band-my-quiz-v0", "train") == sometimes(numbers("my/quiz-v0", "train"))


def test_a_reply_without_a_verdict_is_no_failed_attempt(pupil):
    pupil.down = {2, 9}
    with pytest.raises(VerifierError, match=r"2 of .* replies are missing"):
        verihub.difficulty("my/quiz-v0", out="e", register_as="my/band-v0", max_error_rate=0.01, **pupil.options)
    assert "my/band-v0" not in Registry().ids
    result = verihub.difficulty("e", keep="0.25:0.75", max_error_rate=0.5)
    found = {t["row"] - 1: (t["passes"], t["rate"], t["kept"]) for t in result.tasks if t["missing"]}
    assert found == {2: (1, None, True), 9: (3, None, False)} and result.summary["envs"]["my/quiz-v0"]["unknown"] == 2

    pupil.down, asked = set(), pupil.asked.total()
    result = verihub.difficulty("my/quiz-v0", out="e", **pupil.options)
    assert pupil.asked.total() == asked + 8 and all(t["rate"] == (t["row"] - 1) % 5 / 4 for t in result.tasks)


def test_what_cannot_be_kept_is_refused_and_nothing_changes(pupil, caplog):
    for options, cause in [
        ({"keep": "0.9:0.1"}, "from 0 to 1"),
        ({"keep": "10%"}, "from 0 to 1"),
        ({"keep": (0.3, 0.4)}, "a multiple of 1/4"),
        ({"register_as": "my/quiz-v0", "replace": True}, "what the band is taken from"),
        ({"register_as": "math/gsm8k-v0"}, "registered already"),
        ({"register_as": "my/band-v0", "split": "test"}, "a band is of training tasks"),
    ]:
        with pytest.raises(InputError, match=cause):
            verihub.difficulty("my/quiz-v0", **pupil.options, **options)
    assert not pupil.asked
    write_jsonl("quiz.jsonl", rows(n for n in range(25) if n % 5 != 2))
    verihub.difficulty("my/quiz-v0", out="e", register_as="my/band-v0", **pupil.options)
    before, band = (Path("registry.yaml").read_text(), contents("bands")), numbers("my/band-v0", "train")

    def refused(cause, **options):
        with pytest.raises(InputError, match=cause):
            verihub.difficulty("e", **{"register_as": "my/next-v0", **options})
        assert (Path("registry.yaml").read_text(), contents("bands")) == before

    refused("no task has a pass rate of 0.5 to 0.5", keep=(0.5, 0.5))
    refused("my/band-v0 is registered already", register_as="my/band-v0")
    refused("measured already, so leave out: max_tokens", max_tokens=5)
    write_jsonl("quiz.jsonl", rows(n for n in reversed(range(25)) if n != band[0]))
    refused("changed since it was measured")
    assert numbers("my/band-v0", "train") == band[:0:-1] and "1 of its" in caplog.text


@pytest.mark.parametrize(
    ("episode", "pass_reward", "passes"),
    [
        ({"correct": False, "reward": 0.9}, None, False),
        ({"correct": True, "reward": 0.4}, None, True),
        ({"correct": None, "reward": 0.9}, None, False),
        ({"correct": None, "reward": 0.7 + 0.2 + 0.1}, None, True),
        ({"correct": False, "reward": 0.5}, 0.5, True),
        ({"correct": False, "reward": 0, "graded": False}, 0, False),
    ],
)
def test_partial_credit_passes_only_from_a_stated_reward(episode, pass_reward, passes):
    assert is_pass({"status": "ok", **episode}, pass_reward) == passes


def test_every_count_is_in_one_bar_and_a_bands_ends_are_kept():
    for samples in range(2, 70):
        bars = _bars([1] * (samples + 1))
        assert (sum(bars.values()), bars["0"], bars[str(samples)]) == (samples + 1, 1, 1)
        for band in (Band.sometimes(samples), Band.parse(f"1/{samples}:{samples - 1}/{samples}")):
            assert [band.holds(n, samples) for n in range(samples + 1)] == [False, *[True] * (samples - 1), False]


def test_a_study_trains_on_the_band_alone_and_scores_it_on_the_same_tasks(pupil, tiny_model):
    verihub.difficulty("my/quiz-v0", keep=(0.25, 0.25), register_as="my/band-v0", **pupil.options)
    settings = {"envs": {"my/band-v0": 1, "my/quiz-v0": 0}, "steps": 2, "eval": {"tasks": 50}}
    study = {"recipe": str(short_recipe_file(tiny_model)), "set": settings, "seeds": [1]}
    study["ablation"] = {"grid": {"optimizer.lr": [0, 0.01]}}
    run = next(iter(verihub.study(study, out="study", progress=False).runs.values()))
    assert {number(each["prompt"]) % 5 for each in run.episodes()} == {1}
    asked = read_jsonl(run.path / "eval_episodes.jsonl")
    for env_id in settings["envs"]:
        assert {each["row"] - 1 for each in asked if each["env"] == env_id} == set(numbers("my/quiz-v0", "test"))


@pytest.mark.parametrize(
    ("other", "cause"), [("my/b-v0", "goes in a circle"), ("my/none-v0", "my/none-v0"), ("my/mix-v0", "is a mixture")]
)
def test_an_entry_extends_only_another_environment(other, cause):
    entries = {"my/a-v0": {"extends": other}, "my/b-v0": {"extends": "my/a-v0"}, "my/mix-v0": {"mixture": {"x": 1}}}
    with pytest.raises(InputError, match=rf"registry\.yaml, line \d: .*{cause}"):
        Registry(write_yaml("registry.yaml", {"environments": entries})).spec("my/a-v0")


def test_pass_reward_makes_partial_credit_a_pass(pupil):
    Path("marks.py").write_text("def half(task, reply):\n    return 0.5\n")
    first = ["my/quiz-v0", *pupil.flags, "--verifier", "marks:half", "--grade-truncated", "-n", 3, "--out", "e"]
    for words, always in [(first, 0), (["e", "--pass-reward", 0.5], 3), (["e", "--pass-reward", 0.6], 0)]:
        own = json.loads(cli_here("difficulty", *words, "--json").stdout)["envs"]["my/quiz-v0"]
        assert (own["always"], own["never"]) == (always, 3 - always)
