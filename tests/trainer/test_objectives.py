import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support import episode, group
from verihub.trainer.algorithms.advantages import advantages, shaped_reward
from verihub.trainer.algorithms.credit import plan_updates
from verihub.trainer.algorithms.objective import surrogate
from verihub.trainer.algorithms.presets import Algorithm
from verihub.trainer.batch import score_group
from verihub.trainer.config.recipe import OptimizerSettings
from verihub.trainer.learners.packing import Packer, inputs
from verihub.trainer.samples import Sample

GRPO, DR_GRPO, DAPO = (Algorithm(preset=name) for name in ("grpo", "dr_grpo", "dapo"))


def test_advantages_match_worked_values():
    assert advantages([1, 0, 0, 0], GRPO) == pytest.approx([1.5, -0.5, -0.5, -0.5], abs=1e-5)
    assert advantages([1, 0, None, 0, 0], DR_GRPO) == [0.75, -0.25, 0, -0.25, -0.25]
    assert advantages([0.1, 0.1, 0.1], GRPO) == [0, 0, 0]
    assert advantages([1, None], GRPO) == [0, 0]


@pytest.mark.parametrize(("reward", "length", "expected"), [(1, 80, 1), (1, 90, 0.5), (0, 10, -1), (0, 100, -2)])
def test_dapo_signs_rewards_then_adds_the_soft_penalty(reward, length, expected):
    assert shaped_reward(episode(reward, (1,) * length), DAPO, 100) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("algorithm", "ratio", "advantage", "loss", "clipped"),
    [
        (GRPO, 1.25, 1, -1.2, True),
        (DAPO, 1.25, 1, -1.25, False),
        (DAPO, 1.5, 1, -1.28, True),
        (DAPO, 0.5, -1, 0.8, True),
        (DAPO, 0.5, 1, -0.5, False),
        (DAPO, 15, -1, 10, True),
        (GRPO, 15, -1, 15, False),
    ],
)
def test_clipping(algorithm, ratio, advantage, loss, clipped):
    logprob = torch.tensor([math.log(ratio)], requires_grad=True)
    losses, flags = surrogate(logprob, torch.zeros(1), torch.tensor([float(advantage)]), algorithm)
    losses.backward()
    assert (losses.item(), flags.item(), logprob.grad.item() == 0) == (pytest.approx(loss), clipped, clipped)


def test_a_group_without_signal_is_skipped_and_still_counts_in_the_normaliser():
    groups = [group([episode(1), episode(0), episode(None)]), group([episode(1), episode(1)])]
    [samples] = plan_updates([score_group(each, "trained", DR_GRPO, 10) for each in groups], DR_GRPO, 10)
    assert [(sample.advantage, sample.weight) for sample in samples] == [(0.5, 1 / 40), (-0.5, 1 / 40)]


def test_overlong_filtering_keeps_the_reward_in_the_baseline():
    scored = score_group(group([episode(1), episode(0, (1,) * 10, truncated=True)]), "trained", DAPO, 10)
    [[sample]] = plan_updates([scored], DAPO, 10)
    assert (sample.advantage, sample.weight) == (pytest.approx(0.5**0.5), 1 / 2)


def test_the_learning_rate_warms_up_then_decays():
    settings = OptimizerSettings(lr=1, warmup_steps=2, schedule="linear")
    assert [settings.lr_share(step, 6) for step in range(1, 7)] == [0.5, 1, 1, 0.75, 0.5, 0.25]


tokens = st.lists(st.integers(0, 2), min_size=1, max_size=8).map(tuple)


@given(st.lists(st.tuples(tokens, tokens), max_size=20), st.integers(1, 40), st.booleans())
def test_packing_keeps_every_sample_and_the_budget(pairs, budget, small):
    samples = [Sample(prompt, reply, (), number, 1, "a") for number, (prompt, reply) in enumerate(pairs)]
    batches = [batch.samples for batch in Packer(budget, True, {}, small).shares(samples)[0]]
    assert sorted(sample.advantage for batch in batches for sample in batch) == list(range(len(samples)))
    for batch in batches:
        nodes = {inputs(sample)[: end + 1] for sample in batch for end in range(len(inputs(sample)))}
        assert batch
        assert len(nodes) <= budget or len(batch) == 1
