import json
import random
import shutil
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import pytest

import verihub
from tests.methods.cases.selection import lucky, with_a_tool
from tests.methods.runs import recipe_of, run
from tests.support import episode, read_jsonl, write_jsonl
from verihub import InputError, Verdict
from verihub.bundles.differences import of_runs
from verihub.rollout.mixture import Mixture
from verihub.studies.hacking import analyse_run
from verihub.trainer.config.recipe_files import load_recipe
from verihub.trainer.methods.selection.groups import extra_replies, failure_rate, kept_places
from verihub.trainer.methods.selection.settings import Selection
from verihub.trainer.methods.selection.tasks import task_scores
from verihub.trainer.run import dry_run, train

ENV = "toy/lucky-v0"


def groups_of(lines):
    found = defaultdict(list)
    for line in lines:
        found[line["group"]].append(line)
    return list(found.values())


def piloted(preset, **keys):
    return {"preset": preset, "selection": {"pilot": "pilot", **keys}}


def test_dars_gives_the_counts_of_its_formula():
    assert [extra_replies(right / 8, 8, "equal", 32) for right in range(9)] == [24, 11, 3, 1, 0, 0, 0, 0, 0]
    assert [extra_replies(right / 8, 8, "hardness", 64) for right in range(9)] == [56, 24, 8, 3, 0, 0, 0, 0, 0]
    assert extra_replies(0, 8, "equal", 100) == 35 - 8
    for size in range(2, 65):  # Under `hardness` the total is G / 2a, which rounding must not lift by one.
        for right in range(1, (size + 1) // 2):
            assert extra_replies(right / size, size, "hardness", 10**6) == -(-size * size // (2 * right)) - size


def test_dars_finds_right_replies_that_the_first_group_lacked_and_leaves_the_accuracy_fair(tiny_model):
    settings = lucky(groups=16, group_size=8)
    [plain], first = run(tiny_model, out="plain", steps=1, algorithm="dr_grpo", **settings)
    [step], lines = run(tiny_model, steps=1, algorithm="dars", **settings)
    assert [each["reply"] for each in lines if "source" not in each] == [each["reply"] for each in first]
    for group in groups_of(lines):
        right = sum(each["correct"] for each in group[:8])
        assert [each["source"] for each in group[8:]] == ["extra"] * {0: 24, 1: 11, 2: 3, 3: 1}.get(right, 0)
        middle = fmean(each["reward"] for each in group)
        assert [each["advantage"] for each in group] == pytest.approx([each["reward"] - middle for each in group])
    own, figures = step["envs"][ENV], step["methods"]["more_replies"]
    assert (own["accuracy"], own["sampled_episodes"]) == (plain["envs"][ENV]["accuracy"], 128 + figures["added"])
    assert own["signal"]["groups"] - plain["envs"][ENV]["signal"]["groups"] >= figures["rescued"] > 0


def test_dars_reads_a_bare_score_and_adds_nothing_where_the_verifier_is_down(tiny_model):
    settings = lucky(groups=3, group_size=8)
    Path("scored.py").write_text("def quarter(task, reply):\n    return 0.25")
    entry = settings["envs"][ENV]
    settings["envs"] = {ENV: entry | {"verifier": "scored:quarter"}, "toy/down-v0": entry | {"verifier": "toy:broken"}}
    _, lines = run(tiny_model, steps=1, algorithm="dars", **settings)
    assert {(group[0]["env"], len(group)) for group in groups_of(lines)} == {(ENV, 11), ("toy/down-v0", 8)}
    algorithm = {"preset": "dars", "selection": {"max_group_size": 10}}
    _, lines = run(tiny_model, out="capped", steps=1, algorithm=algorithm, **settings)
    assert {len(group) for group in groups_of(lines)} == {10, 8}


def test_self_trains_only_where_the_greedy_reply_is_wrong(tiny_model):
    [step], lines = run(tiny_model, steps=1, algorithm="self", **lucky(groups=12))
    solved = 0
    for group in groups_of(lines):
        [greedy], [fair] = [e for e in group if "notes" in e], [e for e in group if "source" not in e]
        expected = {"filtered": 1, "set_aside": 1} if greedy["correct"] else {"trained": 4, "set_aside": 2}
        assert (Counter(each["fate"] for each in group), fair["fate"]) == (expected, "set_aside")
        solved += greedy["correct"]
    assert 0 < solved < 12
    assert step["methods"]["skip_solved"] == {"greedy_accuracy": solved / 12, "skipped": solved}
    assert step["envs"][ENV]["accuracy"] == fmean(each["correct"] for each in lines if "source" not in each)
    _, other = run(tiny_model, out="one", steps=1, algorithm="self", **lucky(1, groups=6))
    assert len({each["reply"] for each in other if "notes" in each}) == 1
    assert len({each["reply"] for each in other if "source" not in each}) == 6


def test_self_goes_on_when_all_is_solved_and_dynamic_sampling_refills_its_places(tiny_model):
    run(tiny_model, out="solved", steps=1, algorithm="self", **lucky(verifier="toy:always"))
    assert Path("solved/model/model.safetensors").read_bytes() == (tiny_model / "model.safetensors").read_bytes()
    algorithm = {"preset": "dapo+self+dars", "mask_truncated": False, "selection": {"keep": "concise"}}
    [step], lines = run(tiny_model, steps=1, algorithm=algorithm, **lucky(groups=3))
    assert step["envs"][ENV]["groups"]["trained"] == 3
    assert step["methods"]["skip_solved"]["skipped"] > 0 < step["methods"]["more_replies"]["added"]
    assert step["envs"][ENV]["sampled_episodes"] == len(lines)
    assert {sum("source" not in each for each in group) for group in groups_of(lines)} == {1}


def test_a_failure_rate_is_of_the_episode_s_own_results():
    def rate(*results):
        told = [each for text in results for each in (("assistant", "an error"), ("tool", text))]
        said = [("user", "Error?"), ("assistant", "An example."), ("user", "Error?"), *told, ("assistant", "7")]
        messages, own = tuple({"role": role, "content": text} for role, text in said), episode(1)
        return failure_rate(replace(own, turns=own.turns * (len(results) + 1), messages=messages), words)

    words = Selection().error_words
    assert (rate(), rate("4"), rate("Error: no"), rate("Exit status: 1", "4", "5", "6")) == (0.5, 0, 1, 0.25)
    assert rate("Output:\nthe program ran out of time", "Output:\nthe program failed: exit status 3") == 1
    assert failure_rate(episode(None), words) == 0.5
    words = Selection(error_words=["Denied"]).error_words
    assert (rate("Error: no"), rate("access denied")) == (0, 1)


def test_kept_replies_keep_their_shares_and_both_kinds():
    def kept(rewards, count, seed=0, scored=False):
        episodes = [episode(reward, tokens=(1,) * (at + 1)) for at, reward in enumerate(rewards)]
        episodes = [replace(e, verdict=Verdict(reward=e.verdict.reward)) for e in episodes] if scored else episodes
        return kept_places(episodes, count, lambda e, right: e.length if right else -e.length, seed)

    assert kept([1, 1, 1, 1, 1, 1, 0, 0], 4) == {0, 1, 2, 7}
    assert kept([0.9, 0.7, 0.2, 0.1], 2, scored=True) == {0, 3}
    assert kept([1] * 30 + [0] * 2, 16) == {*range(14), 30, 31}
    assert kept([1] + [0] * 31, 16) == {0, *range(17, 32)}
    rng = random.Random(0)
    for seed in range(300):
        count, chance = rng.randint(2, 20), rng.random()
        rewards = [rng.choices([1, 0, None], [chance, 1 - chance, 0.05])[0] for _ in range(count * rng.randint(2, 4))]
        places = kept(rewards, count, seed)
        assert len(places) == count
        assert {rewards[at] == 1 for at in places} == {each == 1 for each in rewards}


def test_rstar2_learns_from_the_right_replies_with_the_fewest_errors(tiny_model):
    def rate(line):
        told = [turn["observation"] for turn in line["earlier_turns"]]
        return fmean("Error" in each for each in told) if told else 0.5

    settings = with_a_tool(groups=3, group_size=12, max_tokens=96)
    settings["envs"]["toy/plain-v0"] = lucky()["envs"][ENV] | {"weight": 0.5, "max_tokens": 2}
    [step], lines = run(tiny_model, steps=1, algorithm="rstar2_agent", **settings)
    assert sum(each["env"] != ENV for each in lines) == 12
    lines = [each for each in lines if each["env"] == ENV]
    for group in groups_of(lines):
        assert Counter(each["fate"] for each in group) == {"trained": 12, "set_aside": 12}
        kept, rest = ([rate(e) for e in group if e["correct"] and e["fate"] == f] for f in ("trained", "set_aside"))
        assert max(kept, default=0) <= min(rest, default=1)
    figures = step["methods"]["keep"]
    assert figures["kept"]["failure_rate_right"] < figures["passed_over"]["failure_rate_right"]
    assert step["envs"][ENV]["accuracy"] == pytest.approx(fmean(each["correct"] for each in lines))


def test_the_scores_of_a_history():
    # The means are 1/4 and 1/2, so LIMR's divisor is 9/16 + 1/4 = 13/16. One task's third visit is no whole epoch.
    curves = {0: [0.25, 0.5], 1: [0, 0], 2: [0.5, 1, 0.25]}
    assert task_scores(curves, "aligned") == pytest.approx({0: 1, 1: 8 / 13, 2: 8 / 13})
    assert task_scores(curves, "varied") == {0: 1 / 64, 1: 0, 2: 1 / 16}
    assert task_scores(curves, "hardest") == {0: 0.5, 1: 1, 2: 0.75}
    assert task_scores({0: [1, 1], 1: [1, 1]}, "aligned") == {0: 1, 1: 1}
    assert task_scores({0: [0, 1], 1: [1]}, "aligned") == {}
    assert task_scores({task: [0, 1][: 1 + (task > 0)] for task in range(10)}, "varied").keys() == set(range(1, 10))


def test_a_narrowed_mixture_passes_over_no_task():
    mixture = Mixture({"a": 1}, {"a": 100_000}, 0)
    mixture.narrow({"a": [5, 70, 99_999]})
    assert Counter(mixture.draw().id.index for _ in range(30)) == {5: 10, 70: 10, 99_999: 10}
    assert mixture.counts()["rested"] == {"a": 0}


def test_drive_s_stage_has_only_the_hardest_quarter_and_the_next_has_all_again(tiny_model):
    stages = [{"steps": 1, "groups": 12}, {"steps": 2, "groups": 3, "group_size": 16, "algorithm": "drive"}]
    steps, lines = run(tiny_model, stages=[*stages, {"steps": 1}], **lucky(group_size=8))
    first = {g[0]["index"]: fmean(e["correct"] for e in g) for g in groups_of(lines) if g[0]["step"] == 1}
    second = Counter(each["index"] for each in lines if each["step"] in (2, 3))
    assert list(second.values()) == [32] * 3
    assert max(first[task] for task in second) <= min(first[task] for task in first.keys() - second.keys())
    assert steps[1]["methods"] == {"rank": {"tasks": {ENV: 3}}}
    assert first.keys().isdisjoint(each["index"] for each in lines if each["step"] == 4)


@pytest.fixture
def pilot(tiny_model):
    """Its log is rewritten, so that tasks 0 to 3 have these right replies of 4, at each of two visits."""
    _, lines = run(tiny_model, out="pilot", steps=2, **lucky(4))
    right = {0: (1, 2), 1: (0, 3), 2: (4, 4), 3: (0, 0)}
    for at, line in enumerate(lines):
        line["correct"] = at % 4 < right[line["index"]][line["step"] - 1]
    return write_jsonl("pilot/episodes.jsonl", lines)


def test_a_pilot_chooses_the_tasks(tiny_model, pilot, caplog):
    # The means are 5/16 and 9/16, so the scores are 1 - (2, 34, 170, 106) / 170.
    for preset, kept in (("limr", {0, 1}), ("one_shot_rlvr", {1}), ("drive", {3})):
        _, lines = run(tiny_model, out=preset, steps=1, algorithm=piloted(preset), **lucky(4))
        assert {each["index"] for each in lines} == kept
    _, half = run(tiny_model, out="half", steps=1, algorithm=piloted("drive", top_share=0.5), **lucky(4))
    assert len(indices := {each["index"] for each in half}) == 2 and 3 in indices
    held_out = write_jsonl("held.jsonl", [{"prompt": lines[0]["prompt"], "answer": "hard"}])
    settings = lucky(4)
    entry = settings["envs"][ENV]
    settings["envs"]["toy/held-v0"] = entry | {"weight": 0, "tasks": {"path": str(held_out), "test_fraction": 1}}
    settings["envs"]["toy/new-v0"] = entry | {"tasks": {"generator": "toy:answered"}, "verifier": "toy:lower_case"}
    _, lines = run(tiny_model, steps=1, algorithm=piloted("drive"), **settings)
    assert {each["index"] for each in lines if each["env"] == ENV} == {0}
    assert "toy/new-v0 has no history" in caplog.text

    write_jsonl(pilot, [each | {"index": 3 - each["index"]} for each in read_jsonl(pilot)])
    with pytest.raises(InputError, match=r"the data of algorithm\.rank has changed"):
        train(load_recipe("limr/recipe.yaml", ["steps=2"]), Path("limr"), resume=True)


def test_a_pilot_that_cannot_serve_is_refused(tiny_model, pilot):
    def refused(message, size=4, **keys):
        with pytest.raises(InputError, match=message):
            dry_run(recipe_of(tiny_model, algorithm=piloted("limr", **keys), **lucky(size)), None)

    refused("holds no training run", pilot="nowhere")
    refused("are not those of the pilot", size=5)
    refused("The best score is 0.988", min_score=0.99)
    write_jsonl(pilot, read_jsonl(pilot)[:-4])
    refused("needs two passes")
    write_jsonl(pilot, [each | {"source": "hinted"} for each in read_jsonl(pilot)])
    refused("sampled no task")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["algorithm.selection.oversample=3"], "does nothing"),
        (["algorithm=dars", "rollout.group_size=32"], "leaves no room"),
        (["algorithm=self", "rollout.random_rewards=true"], "must not learn from"),
        (["algorithm=self", "mixture.revisit=0.5"], "revisit must be 1"),
        (["algorithm=limr"], "reads a pilot run"),
        (["algorithm=dars", "algorithm.selection.top_tasks=2"], r"need algorithm\.selection\.rank"),
        (["algorithm=drive"], "no earlier stage"),
        (["algorithm=rstar2_agent"], "has tools"),
    ],
)
def test_what_would_do_nothing_is_refused(tiny_model, overrides, message):
    with pytest.raises(InputError, match=message):
        dry_run(recipe_of(tiny_model, *overrides), None)


def test_environments_that_cannot_be_chosen_in_are_refused(tiny_model):
    judged = {"name": "pairwise", "judge": {"model": str(tiny_model)}}
    for preset in ("dars", "self"):
        with pytest.raises(InputError, match="ranks a group's replies"):
            dry_run(recipe_of(tiny_model, algorithm=preset, **lucky(verifier=judged)), None)
    envs = {"math/arithmetic-v0": {"max_difficulty": 2}}
    with pytest.raises(InputError, match="takes no max_difficulty"):
        dry_run(recipe_of(tiny_model, envs=envs, stages=[{"steps": 1}, {"steps": 3, "algorithm": "drive"}]), None)


def test_a_hint_follows_the_added_replies_and_needs_no_greedy_one(tiny_model):
    settings = lucky(groups=2)
    Path("never.py").write_text("def wrong(task, reply):\n    return False")
    tasks = write_jsonl("tasks.jsonl", [{"prompt": f"Say {n}.", "answer": "1", "solution": "So 1."} for n in range(20)])
    settings["envs"][ENV] |= {"tasks": {"path": str(tasks)}, "verifier": "never:wrong"}
    algorithm = {"preset": "ghpo+self+dars", "guidance": {"shares": [0.5], "column": "solution"}}
    _, lines = run(tiny_model, steps=1, algorithm=algorithm, **settings)
    for group in groups_of(lines):
        assert Counter(each.get("source") for each in group) == {None: 1, "extra": 1 + 10, "hinted": 10}


def test_a_saved_run_is_monitored_and_compared_as_it_ran(tiny_model):
    algorithm = {"preset": "dars", "selection": {"keep": "concise"}}
    _, lines = run(tiny_model, steps=1, algorithm=algorithm, monitor={"audit": False}, **lucky(groups=8))
    foreign = [lines[0] | {"source": source, "group": 99, "reward": 5} for source in ("given", "derived")]
    write_jsonl("run/episodes.jsonl", [*lines, *foreign])
    [found] = analyse_run(Path("run"), Path("after"), None, [], None)["envs"][ENV]["steps"]
    [live] = read_jsonl("run/monitor.jsonl")
    assert (found["episodes"], found["reward"]) == (live["episodes"], live["reward"])

    # Another reward changes how many replies are added, and which are set aside. The reward is still the cause.
    shutil.copytree("run", "again")
    plain = [each for each in lines if "source" not in each]
    assert len(plain) < len(lines)
    write_jsonl("again/episodes.jsonl", [*plain[1:], plain[0] | {"reward": 0.5}])
    assert of_runs(Path("run"), Path("again"))["results"][0]["in"] == "rewards"


@pytest.mark.long
def test_a_bundle_carries_what_its_stages_read_without_the_author_s_paths(tiny_model, pilot, tmp_path):
    write_jsonl(pilot, [each | {"stop_reason": "stop"} for each in read_jsonl(pilot)])
    write_jsonl("shown.jsonl", [{"prompt": "Say yes.", "reply": "yes"}])
    Path("mine.py").write_text("def halved(rewards):\n    return [each / 2 for each in rewards]")
    algorithms = [{"preset": "sft", "given": {"path": path}} for path in ("shown.jsonl", "pilot")]
    algorithms.append(piloted("limr") | {"advantage": "mine:halved"})
    run(tiny_model, steps=3, stages=[{"steps": 1, "algorithm": each} for each in algorithms], **lucky(4))
    shutil.unpack_archive(verihub.bundle("run", "paper.tar", weights=True).path, "there")
    shutil.rmtree("pilot")
    carried = sorted(Path("there/paper/project/pilot").iterdir())
    assert [file.name for file in carried] == ["episodes.jsonl", "recipe.yaml", "run.json"]
    assert not any(str(tmp_path.parent) in file.read_text() for file in carried)
    verihub.repeat("there/paper", "again")
    assert json.loads(Path("again/repeat.json").read_text())["same"]
