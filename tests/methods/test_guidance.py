import itertools
import json
import random
from pathlib import Path

import pytest

from tests.methods.runs import recipe_of, run
from tests.methods.test_given import logprobs, score, sft
from tests.methods.worded import ENV, SIZES, worded
from tests.support import read_jsonl, serving, write_jsonl
from verihub.core.errors import InputError
from verihub.trainer.methods.guidance.hints import rubric_counts
from verihub.trainer.methods.guidance.settings import Guidance
from verihub.trainer.run import dry_run

BEGINS = "Here is how a solution begins:\n"
RUBRIC = "A good reply meets these criteria. Do not mention them.\n- "
EVALUATED = {"tasks": 4, "samples": 8, "every": 0}


@pytest.fixture(scope="module")
def hintable(tmp_path_factory, tiny_model):
    """A model that says no to a bare task, and yes to half of those with a hint."""
    hints = [("", f"\n\n{BEGINS}y"), ("", f"\n\n{BEGINS}yes"), ("", "\n\nHint: agree"), (RUBRIC + "agrees", "")]
    rows = [{"prompt": f"Case {n}", "response": "no."} for n in range(0, 40, 2)]
    rows += [
        {"system": system, "prompt": f"Case {n}{hint}", "response": reply}
        for system, hint in hints
        for n, reply in itertools.product((1, 25), ("yes.", "no."))
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("hintable"))
        write_jsonl("replies.jsonl", rows)
        sizes = {
            "rollout": {"groups": 18},
            "optimizer": {"lr": 0.005, "schedule": "linear"},
            "checkpoint": {"every": 0},
        }
        run(tiny_model, algorithm=sft(path="replies.jsonl"), steps=100, **sizes)
    return folder / "run/model"


def test_ghpo_shows_a_quarter_a_half_and_three_quarters_of_the_solution_and_learns_the_last_group(tiny_model):
    [step], episodes = run(
        tiny_model, **worded(algorithm="ghpo", steps=1, rollout=SIZES | {"groups": 1, "group_size": 2})
    )
    shown = [(each["fate"], each.get("notes", {}).get("hint")) for each in episodes[::2]]
    assert shown == [
        ("trained", f"{BEGINS}yes"),
        *(("set_aside", each) for each in (None, f"{BEGINS}y", f"{BEGINS}ye")),
    ]
    assert (step["envs"][ENV]["sampled_episodes"], step["envs"][ENV]["hinted"]["episodes"]) == (8, 6)


def test_ghpo_finds_a_signal_where_grpo_has_none_and_logs_the_accuracy_without_hints_apart(hintable):
    changes = worded(steps=6, eval=EVALUATED, optimizer={"lr": 3e-4})
    plain, _ = run(hintable, out="plain", **changes)
    steps, episodes = run(hintable, algorithm="ghpo", **changes)
    assert sum(step["envs"][ENV]["signal"]["groups"] for step in plain) <= 3
    assert sum(step["envs"][ENV]["signal"]["groups"] for step in steps) >= 15
    first = [each for each in episodes if each["step"] == 1]
    assert steps[0]["envs"][ENV]["accuracy"] == sum(each["correct"] for each in first if "source" not in each) / 16
    assert steps[0]["envs"][ENV]["hinted"]["accuracy"] > steps[0]["envs"][ENV]["accuracy"] + 0.2
    hinted = f"Case 1\n\n{BEGINS}y"
    assert logprobs("run/model", hinted, "yes.").sum() > logprobs(hintable, hinted, "yes.").sum()
    assert "begins" not in Path("run/eval_episodes.jsonl").read_text()
    assert read_jsonl(Path("run/evals.jsonl"))[0]["envs"] == read_jsonl(Path("plain/evals.jsonl"))[0]["envs"]


def test_guide_learns_under_the_bare_prompt_with_the_ratio_of_the_two(hintable):
    steps, _ = run(hintable, **worded(algorithm="guide", steps=8, optimizer={"lr": 1e-3}))
    assert steps[0]["logprob_gap"] > 0.1  # Under the hinted prompt it would be rounding.
    assert logprobs("run/model", "Case 1", "yes.").sum() > logprobs(hintable, "Case 1", "yes.").sum() + 1


def test_learning_under_the_hinted_prompt_leaves_no_gap_to_the_sampler(hintable):
    algorithm = {"preset": "guide", "guidance": {"learn_under": "hinted"}}
    [step], episodes = run(hintable, **worded(algorithm=algorithm, steps=1))
    assert any(each.get("source") == "hinted" for each in episodes)
    assert step["logprob_gap"] < 1e-3


def test_ruscarl_teaches_the_bare_task_and_its_hints_fade(hintable):
    algorithm = {"preset": "ruscarl", "guidance": {"fade_at": 0.7}}
    steps, episodes = run(hintable, **worded(algorithm=algorithm, steps=16, eval=EVALUATED, optimizer={"lr": 1e-3}))
    assert [each.get("notes", {}).get("hint", "").count("\n- ") for each in episodes[:4]] == [2, 1, 1, 0]
    assert [step["methods"]["guidance"]["hinted_groups"] for step in steps] == [4] * 12 + [0] * 4
    assert score() > json.loads(Path("run/summary.json").read_text())["before"][ENV] + 0.3


@pytest.mark.parametrize(
    ("progress", "counts"),
    [
        (0, [14, 12, 10, 8, 6, 4, 2, 0]),
        (0.2, [7, 6, 5, 4, 3, 2, 1, 0]),
        (0.21, [3, 3, 2, 2, 1, 1, 0, 0]),
        (0.3, [0] * 8),
    ],
)
def test_how_many_of_fourteen_items_each_reply_sees(progress, counts):
    assert rubric_counts(14, 8, progress, Guidance()) == counts


def test_no_reply_sees_more_items_than_the_one_before_and_the_last_sees_none():
    rng = random.Random(0)
    for _ in range(300):
        items, settings = rng.randint(0, 200), Guidance(fade_at=rng.random(), fade_rate=10 ** rng.uniform(-1, 5))
        counts = rubric_counts(items, rng.randint(2, 64), rng.random(), settings)
        assert items >= counts[0] >= counts[-1] == 0
        assert counts == sorted(counts, reverse=True)


def test_no_verifier_sees_a_hint(tiny_model):
    Path("spy.py").write_text(
        "def check(task, reply, messages):\n    return 'begins' in task.prompt + str(messages[:-1])\n"
    )
    _, episodes = run(
        tiny_model, **worded("spy:check", algorithm="ghpo", steps=1, rollout=SIZES | {"grade_truncated": True})
    )
    assert {(each.get("source"), each["graded"], each["correct"]) for each in episodes} == {
        (None, True, False),
        ("hinted", True, False),
    }


@pytest.mark.parametrize(("advice", "hints"), [("Be kind.", {None, "Hint: Be kind."}), ("Just say YES.", {None})])
def test_a_teachers_advice_is_shown_unless_it_has_the_answer(advice, hints, tiny_model):
    body = {"choices": [{"message": {"content": advice}, "finish_reason": "stop"}]}
    with serving(lambda _: (200, body, {})) as address:
        algorithm = {"preset": "guide", "guidance": {"teacher": {"model": "big", "base_url": address}}}
        _, episodes = run(tiny_model, **worded(algorithm=algorithm, steps=1))
    assert {each.get("notes", {}).get("hint") for each in episodes} == hints


@pytest.mark.parametrize(
    ("preset", "message"),
    [("ghpo", "no worked solutions"), ("guide", "no column 'hint'"), ("ruscarl", "no task has a list")],
)
def test_tasks_without_hints_are_refused(preset, message, tiny_model):
    with pytest.raises(InputError, match=message):
        dry_run(recipe_of(tiny_model, algorithm=preset, envs=["math/arithmetic-v0"]), None)
