"""The learner takes the sampler's activations in place of a forward pass, and its gradient stays the plain one."""

import asyncio
import copy
import random

import numpy as np
import pytest
import torch

from tests.engines.test_later_turns import SAMPLING, play
from tests.methods.runs import run
from tests.models import END, plain_logprobs, save_tiny_model, tiny, unsettled
from tests.trainer.test_learner import assert_same_gradient
from verihub.core.errors import InputError
from verihub.engines.settings import EngineSettings
from verihub.engines.torch.engine import TorchEngine
from verihub.models.kernels import cpu_attention
from verihub.models.kernels.activations import Activations, Narrow
from verihub.models.policy import Policy
from verihub.models.tokenizer import Tokenizer
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.learners.scoring import fused_blocks
from verihub.trainer.learners.torch_learner import TorchLearner
from verihub.trainer.metrics.step import LearnStats
from verihub.trainer.samples import Sample, samples_of

LAYERS = 4


@pytest.fixture(scope="module")
def tokenizer(tiny_model):
    tokenizer = Tokenizer(str(tiny_model))
    tokenizer.end_tokens = frozenset({END, *range(40)})  # So that replies end at many lengths.
    return tokenizer


@pytest.fixture
def forward_passes(monkeypatch):
    """The layers that the learner computes for itself."""
    passes, layer = [], fused_blocks.FusedLayer
    monkeypatch.setattr(fused_blocks, "FusedLayer", lambda block: passes.append(block) or layer(block))
    return passes


def model_of(architecture="llama", **changes):
    return unsettled(tiny(architecture, num_hidden_layers=LAYERS, num_key_value_heads=4, **changes))


def sampled(plain, tokenizer, turns, between=None, megabytes=None, seats=None):
    """A learner, and the samples of 18 episodes that its engine has just played."""
    settings = {"rollout": {"temperature": SAMPLING.temperature}, "learner": {"activations_mb": megabytes}}
    policy = Policy(copy.deepcopy(plain), max_length=1024)
    learner = TorchLearner(policy, Recipe.parse({"model": "-", "envs": {"a": {}}, **settings}, "test"))
    engine = TorchEngine(policy, tokenizer, EngineSettings(max_rows=16))  # Two are read whole at each turn.
    engine.seats = engine.seats if seats is None else seats
    learner.keep_activations()
    episodes = asyncio.run(play(engine, 18, turns, between))
    return learner, [each for at, own in enumerate(episodes) for each in samples_of(own, at % 3 - 0.5, 0.01, "a")]


def gradient(learner, samples):
    stats = LearnStats()
    for batch in learner.micro_batches(samples):
        learner.backward(batch, None, stats)
    return stats


def plain_loss(plain, samples):
    total = 0
    for sample in samples:
        whole = plain_logprobs(plain, sample.sequence[:1], sample.sequence[1:], SAMPLING.temperature)
        logprobs = whole[sample.predictors]
        total = total - sample.weight * sample.advantage * (logprobs - logprobs.detach()).exp().sum()
    return total


async def rewrite(key, number, prompt):
    return prompt[:10] + prompt[12:] if number == 2 and key.place % 2 else None


@pytest.mark.parametrize(
    ("architecture", "changes", "turns", "seats"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}, 1, None),
        ("qwen3", {}, 4, None),
        ("mistral", {"sliding_window": 8}, 3, None),
        ("qwen2", {}, 4, 0),
    ],
)
def test_no_forward_pass_is_repeated(architecture, changes, turns, seats, tokenizer, forward_passes):
    plain = model_of(architecture, **changes)
    learner, samples = sampled(plain, tokenizer, turns, rewrite, seats=seats)
    stats = gradient(learner, samples)
    assert not forward_passes
    assert_same_gradient(learner.policy, stats, plain, plain_loss(plain, samples))


@pytest.mark.parametrize(("megabytes", "computed"), [(0, {LAYERS}), (1, {1, 2, 3})])
def test_past_the_budget_the_last_layers_are_computed(megabytes, computed, tokenizer, forward_passes, monkeypatch):
    monkeypatch.setattr(cpu_attention, "_MOST_KEPT", 0)
    learner, samples = sampled(plain := model_of(), tokenizer, 2, megabytes=megabytes)
    stats = gradient(learner, samples)
    assert len(set(forward_passes)) in computed
    assert_same_gradient(learner.policy, stats, plain, plain_loss(plain, samples))


def test_a_reply_that_the_sampler_did_not_write_is_computed(tokenizer, forward_passes):
    learner, samples = sampled(plain := model_of(), tokenizer, 1)
    prompt, tokens = samples[0].prompt, (70, 71, 72)
    logprobs = plain_logprobs(plain, prompt, tokens, SAMPLING.temperature).tolist()
    stats = gradient(learner, samples := [*samples, Sample(prompt, tokens, logprobs, 1.0, 0.01, "a")])
    assert len(forward_passes) == LAYERS
    assert_same_gradient(learner.policy, stats, plain, plain_loss(plain, samples))


@pytest.mark.parametrize("megabytes", [None, 2])
def test_the_order_in_which_tools_answer_changes_no_bit_of_the_gradient(megabytes, tokenizer):
    def found(seed):
        rng = random.Random(seed)

        async def dawdle(*_):
            for _ in range(rng.randrange(1 + 20 * seed)):
                await asyncio.sleep(0)

        learner, samples = sampled(model_of(), tokenizer, 3, dawdle, megabytes)
        gradient(learner, samples)
        return [weight.grad for weight in learner.policy.trainable().values()]

    assert all(map(torch.equal, found(0), found(3)))


@pytest.mark.parametrize(
    "algorithm", [{"epochs": 2, "updates_per_step": 2, "kl_coef": 0.1}, {"preset": "ppo"}], ids=["updates", "critic"]
)
def test_a_run_learns_what_it_would_without_them(algorithm, tmp_path, forward_passes):
    """Neither a later update, nor the reference, nor the critic may take activations that are not its own."""
    model, runs = save_tiny_model(tmp_path / "wide", num_key_value_heads=4), {}
    for megabytes in (0, None):
        forward_passes.clear()
        changes = {"algorithm": algorithm, "learner": {"activations_mb": megabytes}, "optimizer": {"lr": 1e-3}}
        metrics, _ = run(model, out=f"run-{megabytes}", steps=3, **changes)
        runs[megabytes] = [step[key] or 0 for step in metrics for key in ("grad_norm", "kl", "value_loss")]
        assert {step["reused_layers"] for step in metrics} == {0 if megabytes == 0 else 2}
        runs[megabytes, "passes"] = len(forward_passes)
    assert any(runs[0])
    assert runs[None] == pytest.approx(runs[0], rel=1e-3, abs=1e-7)
    assert runs[None, "passes"] < runs[0, "passes"]


@pytest.mark.parametrize(
    "change", [{"learner": {"activations_mb": True}}, {"steps": True}, {"optimizer": {"lr": False}}]
)
def test_a_boolean_is_not_taken_for_a_number(change):
    with pytest.raises(InputError, match=r"(activations_mb|steps|lr): expected a number, got (true|false)"):
        Recipe.parse({"model": "-", "envs": {"a": {}}, **change}, "test")


@pytest.mark.parametrize("seed", range(20))
def test_each_token_reads_back_what_was_written_whatever_was_given_up(seed):
    rng = random.Random(seed)
    capacity, counts = rng.randrange(1, 400), [rng.randrange(1, 12) for _ in range(rng.randrange(1, 15))]
    activations = Activations(5, (3, 2, 2), 4 * 7 * capacity)
    for count in counts:
        recording = activations.recording(count)
        for layer in range(5):
            marks = torch.tensor(recording.slots, dtype=torch.float32)[:, None] + 1000 * layer
            recording.write(layer, Narrow(marks.expand(-1, 3), -marks.expand(-1, 2), marks.expand(-1, 2) + 0.5))
    slots = rng.sample(range(sum(counts)), sum(counts))
    activations.name(tokens := tuple(slots), slots, 0)
    places = activations.find([tokens], [np.arange(len(slots))])
    assert (places.depth if places else 0) == min(5, capacity // sum(counts))
    for layer in range(places.depth if places else 0):
        assert places.read(layer, "middle")[:, 0].tolist() == [-slot - 1000 * layer for slot in slots]
