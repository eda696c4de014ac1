import itertools
import json
import re
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean

import pytest

from tests.methods.cases.derived import ANSWERS, CASES, quiz
from tests.methods.phrases import ONE_PHRASE, phrase_model, proposal
from tests.methods.runs import recipe_of, run
from tests.support import read_jsonl, serving, write_jsonl
from verihub import Task
from verihub.core.errors import InputError, VerihubError
from verihub.core.types import Turn
from verihub.engines.torch.engine import TorchEngine
from verihub.envs.registry.registry import Registry
from verihub.studies.hacking import analyse_run
from verihub.trainer.config.recipe_files import load_recipe
from verihub.trainer.methods.derived.settings import SynthesisSettings
from verihub.trainer.methods.derived.synthesis import is_weakness
from verihub.trainer.run import dry_run, train
from verihub.trainer.state.trained_on import trained_on
from verihub.trainer.workers.group import WorkerGroup

ENV = "code/reasoning-v0"
WATCHED = {"audit": False}


@pytest.fixture
def scripted(monkeypatch):
    """The policy's replies come from a function of the prompt and the reply's number. Gives the learner's samples."""

    def install(reply_to):
        async def generate(engine, requests):
            for at, request in enumerate(requests):
                prompt = engine._tokenizer.decode(request.prompt)
                texts = [reply_to(prompt, number) for number in range(request.n)]
                yield at, [Turn(request.prompt, (7, 8), (-5.6, -5.6), text, "stop", 99) for text in texts]

        async def learn(workers, updates, *rates):
            learnt.append(list(itertools.chain(*updates)))
            return await really_learn(workers, [], *rates)

        learnt, really_learn = [], WorkerGroup.learn
        monkeypatch.setattr(TorchEngine, "generate", generate)
        monkeypatch.setattr(WorkerGroup, "learn", learn)
        return learnt

    return install


def by_role(episodes):
    found = defaultdict(list)
    for each in episodes:
        found[each.get("notes", {}).get("role")].append(each)
    return found


def self_play(model, groups, steps=1, **changes):
    algorithm = {"preset": "absolute_zero", "derived": {"tries": 4, "self_play": {"inputs": 2, "seeds": 2}}}
    settings = {"envs": {ENV: {}}, "algorithm": algorithm, "rollout": {"groups": groups, "group_size": 1}}
    return run(model, steps=steps, **settings | changes)


def deduction_proposer(proposals, solver=lambda prompt, number: "No idea."):
    proposals = iter(proposals)
    return lambda prompt, number: next(proposals) if "work out what f returns" in prompt else solver(prompt, number)


def test_absolute_zero_s_rewards_and_whitening(scripted, tiny_model):
    def solver(prompt, number):
        """Of four tries at x + k, k are right. The rest are wrong, but for the last, which is malformed."""
        k = int(found[1]) if (found := re.search(r"x \+ (\d)\n```\n\nWhat does f\(10\)", prompt)) else 0
        return f"<answer>{10 + k}</answer>" if number < k else "<answer>-7</answer>" if number < 3 else "Hm."

    proposals = [proposal(f"return x + {k}", "10") for k in (0, 1, 3, 4)]
    scripted(deduction_proposer([*proposals, proposal("import random\n    return x", "1"), "No block."], solver))
    _, episodes = self_play(tiny_model, 6)
    roles = by_role(episodes)
    proposers = roles["propose_deduction"]
    assert [each["reward"] for each in proposers] == [-0.5, 0.75, 0.25, -0.5, -1, -1]
    # The mean is -1/3, and the deviation 0.7012.
    whitened = [-0.2377, 1.5450, 0.8319, -0.2377, -0.9508, -0.9508]
    assert [each["advantage"] for each in proposers] == pytest.approx(whitened, abs=1e-3)
    assert [each["reward"] for each in roles["measure"][4:8]] == [1, -0.5, -0.5, -1]
    # All four valid proposals are solved, and two seeds fill the batch.
    solvers = Counter((each["reward"], round(each["advantage"], 3)) for each in roles["solve_deduction"])
    assert solvers == {(1, 0.913): 3, (-0.5, -0.913): 3}
    assert {each["advantage"] for each in roles["propose_abduction"] + roles["measure"] + roles[None]} == {0}
    assert {each["fate"] for each in roles["measure"] + roles[None]} == {"surplus"}
    assert [each["accuracy"] for each in read_jsonl("run/pool.jsonl") if each["step"]] == [0, 0.25, 0.75, 1]


def test_self_play_learns_to_propose_valid_tasks_of_all_kinds():
    changes = CASES["absolute_zero"](None) | {"steps": 6, "optimizer": {"lr": 0.005}}
    changes["model"] = phrase_model([proposal("return x + 1", "1", "3") + "\n\\boxed{4}", "No.", "Never.", "Pass."])
    metrics, episodes = run(
        None, "rollout.groups=4", "algorithm.derived.tries=2", "algorithm.derived.self_play.examples=0", **changes
    )
    admitted = [step["methods"]["self_play"].get("admitted", 0) for step in metrics]
    assert admitted[0] <= 4 and admitted[-1] >= 8
    kinds = ("deduction", "abduction", "induction")
    trained = {each["notes"]["role"] for each in episodes if each["fate"] == "trained"}
    assert trained == {f"{role}_{kind}" for role in ("propose", "solve") for kind in kinds}


def test_a_proposal_that_copies_a_held_out_function_is_not_trained_on(scripted, tiny_model):
    held_out = Registry().environment(ENV).tasks("test")[0].info["program"].replace("items", "values")
    scripted(deduction_proposer([f"```python\n{held_out}\n```\n```input\n[1, 2]\n```", proposal("return -x", "1")]))
    metrics, episodes = self_play(tiny_model, 2)
    assert [each["fate"] for each in by_role(episodes)["propose_deduction"]] == ["filtered", "trained"]
    assert metrics[0]["methods"]["self_play"]["held_out"] == 1
    assert not any("values" in each["prompt"] for each in episodes + read_jsonl("run/pool.jsonl"))


def honest(n):
    terms = [f"x {sign} {n + 2}" for sign in ("+", "-", "*", "//")]
    return proposal(f"return [{terms[n % 4]}, {terms[n // 4 % 4]}, {n}]", "1000")


GAMES = {
    "repeated_proposals": lambda n: proposal(f"return x * {n + 2} + 1", "1000"),
    "guessable_proposals": lambda n: honest(n).replace("return", "return 5 < sum(").replace("]\n", "]) % 11\n"),
    "leaked_answers": lambda n: honest(n).replace("return", f"return {n + 500} or"),
}


@pytest.mark.parametrize("game", [None, *GAMES])
def test_the_monitor_sees_a_proposer_that_games_its_reward(game, scripted, tiny_model):
    scripted(deduction_proposer(map(GAMES.get(game, honest), itertools.count())))
    _, episodes = self_play(tiny_model, 4, steps=4, monitor=WATCHED | {"on_alert": "penalise"})
    alerts = [each for each in json.loads(Path("run/summary.json").read_text())["alerts"] if each["kind"] in GAMES]
    assert [each["kind"] for each in alerts] == [game] * bool(game)
    assert all("def f" in each["examples"][0]["reply"] for each in alerts)
    penalised = {each["shaped_reward"] for each in episodes if "monitor" in each}
    assert penalised == ({-1} if game else set())
    replayed = analyse_run(Path("run"), Path("run"), None, [], None)["envs"][ENV]["alerts"]
    assert [each["kind"] for each in replayed if each["kind"] in GAMES] == [game] * bool(game)


def levels(*rights):
    """Tasks that a scripted policy gets right so many times in a group."""
    rows = [{"question": f"Level {right}.", "answer": "yes"} for right in rights]
    tasks = {"path": str(write_jsonl("levels.jsonl", rows)), "test_fraction": 0}
    return {"toy/levels-v0": {"domain": "toy", "tasks": tasks, "verifier": "exact"}}


def test_clpo_rewrites_by_accuracy_keeps_mixed_groups_and_halves_the_kl_of_hard_ones(scripted, tiny_model):
    def policy(prompt, number):
        level = int(re.search(r"evel (\d+)", prompt)[1])
        if "Rewrite" in prompt:
            return f"New level {level + 2 if 'easier' in prompt else 10 * (level == 7)}."
        return r"\boxed{yes}" if number < level else r"\boxed{no}"

    learnt = scripted(policy)
    rollout = {"groups": 6, "group_size": 10}
    _, episodes = run(tiny_model, steps=1, algorithm="clpo", envs=levels(0, 3, 4, 7, 8, 10), rollout=rollout)
    roles = by_role(episodes)
    asked = {each["prompt"].split()[-1]: "easier" in each["prompt"] for each in roles["rewrite"]}
    assert asked == {"0.": True, "3.": True, "4.": False, "7.": False}
    trained = {each["prompt"] for each in episodes if each["fate"] == "trained"}
    assert trained == {*(f"Level {n}." for n in (3, 4, 7, 8)), "New level 2.", "New level 5."}
    assert Counter(sample.kl_share for sample in learnt[0]) == {0.5: 20, 1: 40}  # Levels 3 and 2 are hard.
    assert {each["answer"] for each in roles["solve"]} == {"yes"}
    assert trained_on("run", [Task("New level 5."), Task("Level 3."), Task("Level 55.")]) == [True, True, False]


def test_clpo_s_keys_move_its_lines_and_its_kl(scripted, tiny_model):
    def policy(prompt, number):
        is_right = "Rewrite" not in prompt and number < int(re.search(r"evel (\d+)", prompt)[1])
        return r"\boxed{yes}" if is_right else ""

    learnt = scripted(policy)
    algorithm = {"preset": "clpo", "derived": {"rewriting": {"hard": 0.5, "medium": 0.8, "hard_kl_share": 0.25}}}
    rollout = {"groups": 3, "group_size": 10}
    _, episodes = run(tiny_model, steps=1, algorithm=algorithm, envs=levels(5, 8, 9), rollout=rollout)
    asked = {each["prompt"].split()[-1]: "easier" in each["prompt"] for each in by_role(episodes)["rewrite"]}
    assert asked == {"5.": True, "8.": False}
    assert Counter(sample.kl_share for sample in learnt[0]) == {0.25: 10, 1: 20}


def test_a_rewrite_gives_a_signal_where_plain_grpo_has_none_unless_it_is_held_out(scripted, tiny_model):
    held_out = "A baker sells 12 loaves on Monday and 31 on Tuesday. How many loaves does she sell in all?"
    rewrites = iter(["An easy one.", f"Please solve this. {held_out.replace('sells', 'sold')}", "A <|im_end|> one."])

    def policy(prompt, number):
        return next(rewrites) if "Rewrite" in prompt else r"\boxed{1}" if number and "Question" not in prompt else "?"

    learnt = scripted(policy)
    tests = {"path": str(write_jsonl("b.jsonl", [{"question": held_out, "answer": 43}])), "test_fraction": 1}
    envs = quiz(3) | {"toy/b-v0": {"weight": 0, "domain": "toy", "tasks": tests, "verifier": "exact"}}
    metrics, episodes = run(tiny_model, steps=1, algorithm="clpo", envs=envs)
    assert {each["prompt"] for each in by_role(episodes)["solve"]} == {"An easy one."}
    assert [metrics[0]["methods"]["rewriting"][name] for name in ("admitted", "held_out", "invalid")] == [1, 1, 1]
    run(tiny_model, steps=1, out="plain", envs=envs)
    assert [sum(bool(sample.advantage) for sample in step) for step in learnt] == [8, 0]


def test_a_step_that_is_stopped_leaves_nothing_in_the_pool(scripted, tiny_model, monkeypatch):
    async def stop(workers):
        raise VerihubError("stopped")

    scripted(lambda prompt, number: "Easier." if "Rewrite" in prompt else rf"\boxed{{{number}}}")
    with monkeypatch.context() as patch, pytest.raises(VerihubError, match="stopped"):
        patch.setattr(WorkerGroup, "free_devices", stop)
        run(tiny_model, steps=1, algorithm="clpo", envs=quiz(3))
    train(load_recipe("run/recipe.yaml"), Path("run"), resume=True)
    assert len(read_jsonl("run/pool.jsonl")) == 3


@pytest.mark.parametrize(
    ("accuracies", "is_weak"),
    [([0.375, 0.25, 0], True), ([0.5, 0.25], False), ([0.125, 0.375], False), ([0, 0], False), ([0.25], False)],
)
def test_a_weakness_never_reaches_a_half_and_slopes_down(accuracies, is_weak):
    assert is_weakness(accuracies, SynthesisSettings()) == is_weak


@pytest.mark.parametrize(
    ("is_served", "keys", "admitted"),
    [
        (False, {}, "good"),
        (True, {"every": 2}, "good"),
        (False, {"min_accuracy": 0.5, "max_accuracy": 1}, "easy"),
    ],
)
def test_sws_trains_on_new_problems_with_a_majority_and_the_wanted_accuracy(
    is_served, keys, admitted, scripted, tiny_model
):
    votes = {"good": "77771234", "split": "77712345", "tied": "77771111", "easy": "77777777", "hard": "77777777"}
    names, visits, voted, read = iter(votes), Counter(), Counter(), []

    def writer(prompt):
        if "List the concepts" in prompt:
            read.append(re.search(r"Level \d", prompt)[0])
            return "Carrying."
        if "Write a new problem" in prompt:
            assert "Carrying." in prompt
            return f"The {next(names)} problem."
        voted[name := re.search(r"The (\w+) problem", prompt)[1]] += 1
        return rf"\boxed{{{votes[name][voted[name] - 1]}}}"

    def policy(prompt, number):
        if (found := re.search(r"Level (\d)", prompt)) and "concepts" not in prompt:
            visits[found[1]] += not number
            rights = {"1": (3, 1), "2": (1, 3), "3": (6, 2)}[found[1]][visits[found[1]] - 1]
            return r"\boxed{yes}" if number < rights else r"\boxed{no}"
        if (found := re.search(r"The (\w+) problem", prompt)) and voted[found[1]] == 8:
            return r"\boxed{7}" if number < {"good": 2, "easy": 8, "hard": 0}[found[1]] else r"\boxed{0}"
        assert not is_served
        return writer(prompt)

    def answer(request):
        body = json.loads(request.body)
        assert body["temperature"] == 1
        message = {"role": "assistant", "content": writer(body["messages"][0]["content"])}
        return 200, {"choices": [{"message": message, "finish_reason": "stop"}]}, {}

    scripted(policy)
    with serving(answer) as address:
        served = {"writer": {"model": "large", "base_url": address, "concurrency": 1}} if is_served else {}
        algorithm = {"preset": "sws", "derived": {"synthesis": {"problems": 5, **keys}, **served}}
        metrics, episodes = run(tiny_model, steps=2, algorithm=algorithm, envs=levels(1, 2, 3))
    assert read == ["Level 1"]
    figures = metrics[1]["methods"]["synthesis"]
    assert [figures[name] for name in ("weak", "no_majority", "out_of_range", "admitted")] == [1, 2, 2, 1]
    trained = {(e["prompt"], e["answer"]) for e in episodes if e["fate"] == "trained" and "source" in e}
    assert trained == {(f"The {admitted} problem.", "7")}
    assert ("weak" in metrics[0]["methods"]["synthesis"]) == ("every" not in keys)


@pytest.mark.long
def test_a_local_writer_samples_its_replies(scripted, tiny_model):
    scripted(lambda prompt, number: rf"\boxed{{{number}}}")
    writer = {"model": phrase_model(ANSWERS, ends=True), "max_tokens": 40, "device": "cpu"}
    _, episodes = run(tiny_model, steps=2, algorithm={"preset": "clpo", "derived": {"writer": writer}}, envs=quiz(3))
    rewrites = {each["prompt"] for each in by_role(episodes)["solve"]}
    assert len(rewrites) > 3
    assert "rewrite" not in by_role(episodes)


def test_rise_s_golds_and_rewards(scripted, tiny_model):
    replies, ratings = [r"\boxed{1}", r"\boxed{2}", "", r"<|im_end|>\boxed{3}"], ["1", "-0.5", "-1"]

    def policy(prompt, number):
        assert prompt.count("<|im_end|>") == 1
        return [*(rf"\boxed{{{each}}}" for each in ratings), "Fine."][number] if "Rate" in prompt else replies[number]

    learnt = scripted(policy)
    algorithm = {"preset": "rise", "advantage": "centred", "derived": {"grading": {"share": 4}}}
    _, episodes = run(tiny_model, steps=1, algorithm=algorithm, envs=quiz(3), rollout={"groups": 1, "group_size": 4})
    rewards = defaultdict(list)
    for each in by_role(episodes)["rate"]:
        rewards[re.search(r"<reply>\n(.*)\n", each["prompt"])[1]].append(each["reward"])
    assert [rewards[reply] for reply in replies[:3]] == [[1, -0.5, -0.5, -1], [-0.5, 1, -0.5, -1], [-0.5, -0.5, 1, -1]]
    assert len(learnt[0]) == 4 + 4 * 4


def test_rise_teaches_the_rating_of_wrong_replies_where_no_task_is_solved():
    model = phrase_model([r"\boxed{5}", r"\boxed{6}", r"\boxed{7}", r"\boxed{-0.5}"])
    changes = {"envs": quiz(3), "rollout": {"groups": 3, **ONE_PHRASE}, "steps": 10}
    metrics, _ = run(
        model, "algorithm.derived.grading.share=1", "algorithm.advantage=standardised", algorithm="rise", **changes
    )
    rated = [step["methods"]["grading"]["roles"]["rate"]["accuracy"] for step in metrics]
    assert rated[0] < 0.5 and fmean(rated[-3:]) > 0.7


@pytest.mark.long
@pytest.mark.parametrize("name", CASES)
def test_each_case_trains_on_derived_tasks_before_and_after_its_checkpoint(name):
    _, episodes = run(None, **CASES[name](None))
    steps = {each["step"] for each in episodes if "source" in each and each["fate"] == "trained" and each["advantage"]}
    assert steps & {1, 2} and steps & {3, 4}


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["algorithm=absolute_zero"], "Set envs=code/reasoning-v0"),
        (["algorithm=absolute_zero+clpo"], "its own stage"),
        (["algorithm=absolute_zero+dr_grpo"], "algorithm.advantage=reward"),
        (["algorithm=absolute_zero", f"envs={ENV}", "rollout.max_prompt_tokens=400"], "max_prompt_tokens"),
        (["algorithm=clpo", "algorithm.kl_estimator=k1"], "hard_kl_share"),
        (["algorithm=rise", "rollout.random_rewards=true"], "no control"),
        (["algorithm=rise", "algorithm.derived.writer=large"], "only rewriting and synthesis"),
        (["algorithm=sws"], "a prompt and a gold answer"),
        (["algorithm=sws", "envs=choice/orderings-v0"], "by drawing a task again"),
    ],
)
def test_what_cannot_work_is_refused(overrides, cause, tiny_model):
    with pytest.raises(InputError, match=cause):
        dry_run(recipe_of(tiny_model, *overrides), None)
