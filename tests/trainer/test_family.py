"""The parts that the presets beyond GRPO add, against worked values."""

import asyncio
import copy
import math
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.models import tiny
from tests.support import episode, group, read_jsonl, toy_recipe
from tests.trainer.test_learner import credited, make_groups, make_recipe
from tests.trainer.test_run import assert_same_run, run
from verihub import InputError, VerihubError
from verihub.core.types import Episode
from verihub.models.policy import Policy
from verihub.trainer.algorithms.advantages import generalised_advantages
from verihub.trainer.algorithms.credit import assign_credit, plan_updates
from verihub.trainer.algorithms.objective import kl_estimate, surrogate, value_loss
from verihub.trainer.algorithms.presets import Algorithm
from verihub.trainer.batch import score_group
from verihub.trainer.learners.torch_learner import TorchLearner
from verihub.trainer.samples import TokenEstimates


def credit(groups, estimate=None, **settings):
    async def estimate_all(samples):
        return list(map(estimate, samples))

    algorithm = Algorithm(**settings)
    batch = [score_group(each, "trained", algorithm, 10) for each in groups]
    batch = asyncio.run(assign_credit(batch, algorithm, 10, estimate_all, {}, {}))
    return batch, plan_updates(batch, algorithm, 10)


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        ("rloo", [1, -1 / 3, -1 / 3, -1 / 3, 0, 0]),
        ("w_reinforce", [0.1, -1, -1, -1, -1, -1]),
        ("negative_only", [0, -1, -1, -1, -1, -1]),
        ("lite_ppo", np.array([0.75, -0.25, -0.25, -0.25, 0, 0]) / (math.sqrt(1 / 6) + 1e-4)),
        # Eight tokens: three of 0.75, three of -0.25 and two of 0. Their mean is 3/16, and their variance 51/224.
        ("reinforce_pp", (np.array([0.75, -0.25, -0.25, -0.25, 0, 0]) - 3 / 16) / math.sqrt(51 / 224)),
    ],
)
def test_advantages(preset, expected):
    wrong = episode(0, (1,))
    batch, _ = credit(
        [group([episode(1, (1, 2, 3)), *[wrong] * 3]), group([wrong, wrong, episode(None)])], preset=preset
    )
    assert batch[0].advantages + batch[1].advantages == pytest.approx([*expected, 0], abs=1e-6)


def test_gspo_clips_a_reply_by_its_mean_ratio():
    logprobs = torch.tensor([0.5, -0.5, 0.2, 0.0], requires_grad=True)
    losses, clipped = surrogate(logprobs, torch.zeros(4), torch.ones(4), Algorithm(preset="gspo"), [2, 2])
    losses.sum().backward()
    assert losses.tolist() == pytest.approx([-1, -1, -1.0004, -1.0004])
    assert (clipped.tolist(), logprobs.grad.tolist()) == ([False, False, True, True], [-1, -1, 0, 0])


def test_cispo_keeps_the_gradient_of_a_clipped_token():
    logprobs = torch.tensor([-1.0, -1.0], requires_grad=True)
    old = logprobs.detach() - torch.tensor([8.0, 0.5]).log()
    losses, clipped = surrogate(logprobs, old, torch.full((2,), 2.0), Algorithm(preset="cispo"))
    losses.sum().backward()
    assert [*losses.tolist(), *logprobs.grad.tolist(), *clipped.tolist()] == pytest.approx(
        [10, 1, -10, -1, True, False]
    )


@pytest.mark.parametrize(("estimator", "expected"), [("k1", 0.5), ("k2", 0.125), ("k3", math.exp(-0.5) - 0.5)])
def test_kl_estimators(estimator, expected):
    assert kl_estimate(torch.tensor(-1.0), torch.tensor(-1.5), estimator).item() == pytest.approx(expected)


def test_gae_and_the_clipped_value_loss():
    assert generalised_advantages([0, 0, 1], [0.2, 0.4, 0.5], 1, 1) == pytest.approx([0.8, 0.6, 0.5])
    assert generalised_advantages([0, 0, 1], [0.2, 0.4, 0.5], 0.5, 0.5) == pytest.approx([-0.00625, -0.025, 0.5])
    assert value_loss(torch.tensor([0.9, 0.2]), torch.zeros(2), torch.ones(2), 0.5).tolist() == pytest.approx(
        [0.125, 0.32]
    )


def test_ppo_s_targets_run_across_turns_with_k1_paid_at_each_token():
    first, second = episode(1, (1, 2)), episode(1, (3,))
    two_turns = group([Episode(first.turns + second.turns, first.verdict)])
    _, [samples] = credit(
        [two_turns],
        lambda sample: TokenEstimates(values=(0.5,) * len(sample.tokens), log_ratios=(1.0,) * len(sample.tokens)),
        preset="ppo",
        kl_coef=0.1,
        kl_estimator="k1",
    )
    assert [sample.targets.returns for sample in samples] == [pytest.approx((0.7, 0.8)), pytest.approx((0.9,))]
    assert samples[0].targets.advantages + samples[1].targets.advantages == pytest.approx((-1, 0, 1), abs=1e-5)


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "bloom"])
def test_the_critic_learns_each_reply_s_return_and_leaves_the_policy_alone(architecture):
    recipe = make_recipe(algorithm={"preset": "ppo", "value_clip": None, "epochs": 30})
    plain = tiny(architecture).eval()
    learner = TorchLearner(Policy(copy.deepcopy(plain), max_length=512), recipe)
    groups = [group([episode(reward, (7, 8, 9), (3, token))]) for reward, token in ((1, 4), (0, 5))]
    learner.learn(credited(groups, recipe, learner), 0.0, 0.003)
    [samples] = credited(groups, recipe, learner)
    assert [sample.targets.values for sample in samples] == [pytest.approx((r,) * 3, abs=0.15) for r in (1, 0)]
    torch.testing.assert_close(learner.policy.model.state_dict(), plain.state_dict())


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_entropies_are_the_model_s_on_both_paths(architecture):
    recipe, plain = make_recipe(algorithm={"top_entropy": 0.5}), tiny(architecture).eval()
    learner = TorchLearner(Policy(copy.deepcopy(plain), max_length=512), recipe)
    [[sample, *_]] = credited([group([episode(1, (7, 8, 9)), episode(0)])], recipe, learner)
    logits = plain(torch.tensor([sample.prompt + sample.tokens])).logits[0, 1:-1] / 0.8
    expected = torch.distributions.Categorical(logits=logits).entropy().tolist()
    assert learner.estimate(learner.micro_batches([sample]))[0].entropies == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("lora", [None, {"rank": 4}])
def test_a_refreshed_reference_is_the_policy_of_that_step(lora):
    recipe = make_recipe(algorithm={"kl_coef": 0.1, "kl_estimator": "k2", "reference_every": 2}, lora=lora)
    learner = TorchLearner(Policy(tiny(), max_length=512, lora=recipe.lora), recipe)
    moved = [learner.learn(credited(make_groups(), recipe, learner), 0.01).kl_sum > 1e-4 for _ in range(4)]
    assert moved == [False, True, False, True]


def test_a_second_epoch_is_clipped_against_the_weights_before_the_first():
    recipe = make_recipe(algorithm={"epochs": 2})
    learner = TorchLearner(Policy(tiny(), max_length=512), recipe)
    stats = learner.learn(credited(make_groups(), recipe, learner), 0.01)
    assert (len(stats.grad_norms), stats.clipped.total() > 0) == (2, True)


@pytest.mark.parametrize(
    "overrides",
    [
        ["algorithm={preset: ppo, kl_coef: 0.1, kl_estimator: k1, reference_every: 2, top_entropy: 0.5}"],
        ["algorithm={preset: ppo, kl_coef: 0.1, reference_every: 2}", "lora=true", "rollout.group_size=1"],
    ],
)
def test_the_critic_and_the_reference_survive_resuming(tiny_model, overrides):
    recipe = toy_recipe(tiny_model, eval={"tasks": 2, "every": 3})
    run(recipe, *overrides, "steps=3")
    run(recipe, *overrides, "steps=6", resume=True)
    run(recipe, *overrides, "steps=6", out="unbroken")
    assert_same_run("run", "unbroken")
    assert all(step["value_loss"] > 0 for step in read_jsonl("run/metrics.jsonl"))


OWN = """
def best_only(rewards, lengths):
    return [float(reward == max(rewards)) / length for reward, length in zip(rewards, lengths)]

def plain(logprobs, old_logprobs, advantages):
    return -advantages * logprobs

def too_few(rewards):
    return [0.0]
"""


def test_a_user_s_own_advantage_and_loss(tiny_model):
    Path("mine.py").write_text(OWN)
    recipe = toy_recipe(tiny_model, algorithm={"advantage": "mine:best_only", "loss": "mine:plain"}, steps=1)
    run(recipe)
    episodes, [step] = read_jsonl("run/episodes.jsonl"), read_jsonl("run/metrics.jsonl")
    assert all(each["advantage"] in (0, 1 / each["tokens"]) for each in episodes)
    assert step["loss"] == pytest.approx(5 * sum(each["advantage"] for each in episodes) / len(episodes), rel=0.3)
    with pytest.raises(InputError, match=r"must take \(logprobs, old_logprobs, advantages\)"):
        run(recipe, "algorithm.loss=mine:too_few", out="other")
    with pytest.raises(VerihubError, match="must return a finite number for each"):
        run(recipe, "algorithm.advantage=mine:too_few", out="other")
    Path("mine.py").write_text(OWN + "# Edited.\n")
    with pytest.raises(InputError, match="its own advantage or loss has changed"):
        run(recipe, "steps=2", resume=True)
