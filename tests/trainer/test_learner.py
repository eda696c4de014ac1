"""The tuned learner against a plain one, written here from the formulas."""

import asyncio
import copy
import itertools
import logging
import random

import pytest
import torch

from tests.models import NOT_SHARING, SHARING, VOCABULARY, plain_logprobs, tiny, unsettled
from tests.support import episode, group
from verihub.models.kernels.fused_layers import can_fuse
from verihub.models.policy import Policy
from verihub.models.settings import LoraSettings
from verihub.trainer.algorithms.credit import assign_credit, plan_updates
from verihub.trainer.batch import score_group
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.learners.torch_learner import TorchLearner
from verihub.trainer.metrics.step import LearnStats

MAX_TOKENS, TEMPERATURE = 60, 0.8


def make_recipe(**settings):
    rollout = {"max_tokens": MAX_TOKENS, "temperature": TEMPERATURE}
    return Recipe.parse({"model": "-", "envs": {"a": {}}, "rollout": rollout, **settings}, "test")


def make_groups(seed=0):
    """Shared openings, a repeated reply, a reply that starts another, one token, an error, and no signal."""
    rng = random.Random(seed)

    def tokens(count):
        return tuple(rng.randrange(VOCABULARY) for _ in range(count))

    system, groups = tokens(9), []
    for prompt_length, rewards in [(150, [1, 0, 0, 1, 0, None]), (1, [1] * 6), (20, [0, 1, 0.5, 0, 0, 1])]:
        prompt, stem = system + tokens(prompt_length), tokens(55)
        replies = [stem, stem, stem[:7], stem[:3] + tokens(30), tokens(1), tokens(MAX_TOKENS)]
        episodes = [
            episode(r, reply, prompt, len(reply) == MAX_TOKENS) for r, reply in zip(rewards, replies, strict=True)
        ]
        groups.append(group(episodes))
    return groups


def reference_loss(model, old_model, groups, preset, kl_coef=0.0, base_model=None):
    sums, lengths = [], []
    for each in groups:
        episodes = [e for e in each.episodes if e.verdict.reward is not None]
        rewards = torch.tensor([e.verdict.reward for e in episodes])
        if preset == "dapo":
            overrun = torch.tensor([max(0, e.length - 48) / 12 for e in episodes])
            rewards = 2 * rewards - 1 - overrun
        advantages = rewards - rewards.mean()
        if preset != "dr_grpo":
            advantages = advantages / (rewards.std() + 1e-6)
        for e, advantage in zip(episodes, advantages, strict=True):
            if preset == "dapo" and e.truncated:
                continue
            arguments = e.turns[0].prompt, e.turns[0].tokens, TEMPERATURE
            logprobs = plain_logprobs(model, *arguments)
            ratio = (logprobs - plain_logprobs(old_model, *arguments).detach()).exp()
            loss = -torch.min(ratio * advantage, ratio.clamp(0.8, 1.28 if preset == "dapo" else 1.2) * advantage)
            if preset == "dapo" and advantage < 0:
                loss = loss.clamp(max=-10 * advantage)
            sampled = torch.tensor(e.turns[0].logprobs)
            loss = loss * (plain_logprobs(old_model, *arguments).detach() - sampled).exp().clamp(max=2)
            if kl_coef:
                gap = plain_logprobs(base_model, *arguments).detach() - logprobs
                loss = loss + kl_coef * (gap.exp() - gap - 1)
            sums.append(loss.sum())
            lengths.append(e.length)
    if preset == "grpo":
        return sum(total / length for total, length in zip(sums, lengths, strict=True)) / len(sums)
    return sum(sums) / (sum(lengths) if preset == "dapo" else len(sums) * MAX_TOKENS)


def updates_of(groups, recipe):
    batch = [score_group(each, "trained", recipe.algorithm, MAX_TOKENS) for each in groups]
    return plan_updates(batch, recipe.algorithm, MAX_TOKENS)


def credited(groups, recipe, learner):
    """The same, with all that the learner has to be asked for."""

    async def estimate(samples):
        found = learner.estimate(learner.micro_batches(samples))
        if torch.distributed.is_initialized():
            torch.distributed.all_gather_object(shares := [None] * torch.distributed.get_world_size(), found)
            found = {at: each for share in shares for at, each in share.items()}
        return [found[at] for at in range(len(samples))]

    batch = [score_group(each, "trained", recipe.algorithm, MAX_TOKENS) for each in groups]
    batch = asyncio.run(assign_credit(batch, recipe.algorithm, MAX_TOKENS, estimate, {}, {}))
    return plan_updates(batch, recipe.algorithm, MAX_TOKENS)


def accumulate(learner, groups, recipe):
    stats = LearnStats()
    [samples] = updates_of(groups, recipe)
    for batch in learner.micro_batches(samples):
        learner.backward(batch, None, stats)
    return stats


def assert_same_gradient(policy, stats, plain, loss, tolerance=1e-4):
    loss.backward()
    assert stats.loss_sum == pytest.approx(loss.item(), abs=tolerance / 10)
    expected = {name: weight.grad for name, weight in plain.named_parameters() if weight.requires_grad}
    scale = max(grad.abs().max() for grad in expected.values()).item()
    assert scale > 1e-4
    actual = {name: weight.grad.cpu() for name, weight in policy.trainable().items()}
    torch.testing.assert_close(actual, expected, atol=tolerance * scale, rtol=0)


def grid(*axes):
    """Every combination. The quick ones take the first axis in turn beside each combination of the others."""
    return [
        pytest.param(value, *rest, marks=() if at == turn % len(axes[0]) else pytest.mark.long)
        for turn, rest in enumerate(itertools.product(*axes[1:]))
        for at, value in enumerate(axes[0])
    ]


@pytest.mark.parametrize(
    ("architecture", "micro_batch_tokens", "preset"), grid(SHARING, [1, 200, 330, 100_000], ["grpo", "dr_grpo", "dapo"])
)
def test_tuned_loss_and_gradient_equal_the_reference(architecture, preset, micro_batch_tokens):
    recipe = make_recipe(algorithm=preset, learner={"micro_batch_tokens": micro_batch_tokens, "logit_chunk_tokens": 50})
    plain, groups = tiny(architecture).eval(), make_groups()
    policy = Policy(copy.deepcopy(plain), max_length=512)
    assert policy.shares_prefix
    stats = accumulate(TorchLearner(policy, recipe), groups, recipe)
    assert_same_gradient(policy, stats, plain, reference_loss(plain, plain, groups, preset))


@pytest.mark.parametrize(
    ("architecture", "head", "recomputing"),
    grid(["llama", "qwen2", "qwen3"], ["tied", "untied", "with a bias", "in chunks"], [False, True]),
)
def test_each_head_and_each_way_to_save_memory_keeps_the_gradient(architecture, head, recomputing):
    recipe = make_recipe(learner={"gradient_checkpointing": recomputing, "logit_chunk_tokens": 50})
    # A vocabulary of several slices, and a part of one.
    shape = {"vocab_size": 5000, "num_key_value_heads": 4, "attention_bias": True, "mlp_bias": True}
    plain, groups = tiny(architecture, tie_word_embeddings=head != "untied", rms_norm_eps=0.01, **shape), make_groups()
    if head == "with a bias":
        plain.lm_head.bias = torch.nn.Parameter(torch.zeros(5000))
    policy = Policy(copy.deepcopy(unsettled(plain)), max_length=512)
    if head == "in chunks":  # As on a GPU.
        policy.model.lm_head.__class__ = torch.nn.Linear
    assert can_fuse(policy.model) == (head != "in chunks")
    stats = accumulate(TorchLearner(policy, recipe), groups, recipe)
    assert_same_gradient(policy, stats, plain, reference_loss(plain, plain, groups, "grpo"))


@pytest.mark.parametrize("architecture", NOT_SHARING)
def test_other_architectures_fall_back_say_so_and_are_right(architecture, caplog):
    recipe, plain, groups = make_recipe(learner={"micro_batch_tokens": 500}), tiny(architecture).eval(), make_groups()
    with caplog.at_level(logging.WARNING):
        policy = Policy(copy.deepcopy(plain), max_length=512)
    assert not policy.shares_prefix
    assert "plain, slower path" in caplog.text
    stats = accumulate(TorchLearner(policy, recipe), groups, recipe)
    assert_same_gradient(policy, stats, plain, reference_loss(plain, plain, groups, "grpo"))


@pytest.mark.parametrize("recomputing", [False, True])
@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
@pytest.mark.parametrize("lora", [None, LoraSettings(rank=4)])
def test_kl_and_recomputed_layers_with_and_without_lora(architecture, lora, recomputing):
    recipe = make_recipe(algorithm={"kl_coef": 0.3}, learner={"gradient_checkpointing": recomputing})
    base, groups = tiny(architecture).eval(), make_groups()
    policy = Policy(copy.deepcopy(base), max_length=512, lora=lora)
    moved = copy.deepcopy(policy.model)
    learner = TorchLearner(policy, recipe)
    with torch.no_grad():
        for name, weight in policy.trainable().items():
            moved.get_parameter(name).copy_(weight.add_(0.02 * torch.randn_like(weight)))
    stats = accumulate(learner, groups, recipe)
    assert stats.kl_sum > 0
    assert_same_gradient(policy, stats, moved, reference_loss(moved, moved, groups, "grpo", 0.3, base))


@pytest.mark.parametrize("preset", ["grpo", "dapo"])
def test_several_updates_clip_against_the_weights_before_the_first(preset):
    recipe = make_recipe(algorithm={"preset": preset, "updates_per_step": 2}, optimizer={"max_grad_norm": 0.5})
    old, groups = tiny().eval(), make_groups(0) + make_groups(1)
    plain, policy = copy.deepcopy(old), Policy(copy.deepcopy(old), max_length=512)
    stats = TorchLearner(policy, recipe).learn(updates_of(groups, recipe), lr=0.003)

    optimizer = torch.optim.AdamW(plain.parameters(), lr=0.003, betas=(0.9, 0.95), weight_decay=0)
    norms = []
    for half in (groups[:3], groups[3:]):
        reference_loss(plain, old, half, preset).backward()
        norms.append(torch.nn.utils.clip_grad_norm_(plain.parameters(), 0.5).item())
        optimizer.step()
        optimizer.zero_grad()
    assert stats.clipped.total() > 0
    assert stats.grad_norms == pytest.approx(norms, rel=1e-3)
    for name, weight in policy.trainable().items():
        assert (weight - plain.get_parameter(name)).abs().mean() < 1e-6


@pytest.mark.parametrize(
    ("share_prefix", "tokens", "chunks"),
    [(True, 100 + 2 + 4, [4, 3]), (False, 2 * 104, [4, 4])],
    ids=["tuned", "plain"],
)
def test_logits_are_only_for_replies_and_the_tuned_path_computes_a_prompt_once(share_prefix, tokens, chunks):
    recipe = make_recipe(learner={"logit_chunk_tokens": 4})
    policy = Policy(tiny(), max_length=512, share_prefix=share_prefix)
    prompt = tuple(range(100))
    groups = [
        group([episode(1, (7, 8, 9), prompt), episode(0, (10, 11, 12, 13, 14), prompt)]),
        group([episode(1, (7, 8), (200, 201)), episode(1, (9, 9), (200, 201))]),
    ]
    embedded, projected = [], []

    class CountingHead(torch.nn.Linear):
        def forward(self, hidden):
            projected.append(hidden.shape[-2])
            return super().forward(hidden)

    policy.model.lm_head.__class__ = CountingHead
    policy.model.get_input_embeddings().register_forward_hook(lambda _, args, __: embedded.append(args[0].numel()))
    accumulate(TorchLearner(policy, recipe), groups, recipe)
    assert embedded == [tokens]
    assert projected == 2 * chunks


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.bfloat16, 0.1)])
def test_each_device_and_compute_type_keeps_the_gradient(device, dtype, tolerance):
    recipe, plain, groups = make_recipe(), tiny().eval(), make_groups()
    policy = Policy(copy.deepcopy(plain).to(device), max_length=512, compute_dtype=dtype)
    assert policy.shares_prefix
    stats = accumulate(TorchLearner(policy, recipe), groups, recipe)
    assert_same_gradient(policy, stats, plain, reference_loss(plain, plain, groups, "grpo"), tolerance)
