"""Advantages and terms of the loss, against worked values and against plain losses written from the formulas."""

import copy
import math
import statistics
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from tests.methods.runs import recipe_of, run
from tests.methods.terms import Step
from tests.models import plain_logprobs, save_tiny_model, tiny
from tests.support import episode, group
from tests.trainer.test_family import credit
from tests.trainer.test_learner import TEMPERATURE, make_recipe
from verihub import InputError, VerihubError
from verihub.core.types import Episode, Verdict
from verihub.models.kernels.statistics import min_p_logprob, nucleus_entropy
from verihub.models.policy import Policy
from verihub.models.tokenizer import Tokenizer
from verihub.trainer.algorithms.advantages import advantages
from verihub.trainer.algorithms.objective import protection, self_score_loss
from verihub.trainer.algorithms.pacs import cross_entropy
from verihub.trainer.algorithms.presets import Algorithm
from verihub.trainer.algorithms.references import refreshes_after
from verihub.trainer.learners.torch_learner import TorchLearner
from verihub.trainer.methods.terms.self_score import standardised, unused_token
from verihub.trainer.methods.terms.settings import SelfScore
from verihub.trainer.methods.terms.tokens import least_probable
from verihub.trainer.run import dry_run
from verihub.trainer.samples import Sample, TokenEstimates

LR, UNUSED = 0.001, 256
ONE_ENV = {"toy/a-v0": {"domain": "toy", "tasks": {"generator": "toy:numbered"}, "verifier": "toy:lower_case"}}


def stepping(micro_batch_tokens=2048, envs=None, **algorithm):
    """Every reply counts as sampled by the learner itself."""
    learner = {"micro_batch_tokens": micro_batch_tokens, "logit_chunk_tokens": 7}
    recipe = make_recipe(algorithm={"importance_cap": None, **algorithm}, learner=learner, envs=envs or {"a": {}})
    return Step(TorchLearner(Policy(tiny(), max_length=512), recipe))


def some_groups():
    """Mixed with an error, all right, and mixed with an episode whose second turn does not extend its first."""
    rng = np.random.default_rng(0)

    def reply(reward, prompt):
        return episode(reward, tuple(rng.integers(0, 256, rng.integers(3, 12)).tolist()), prompt)

    rewards = [[1, 0, 0, None], [1, 1], [0, 1, 1], [1, 0]]
    groups = [[reply(each, (5, at)) for each in own] for at, own in enumerate(rewards)]
    groups[2][0] = Episode(groups[2][0].turns + reply(0, (9, 9)).turns, Verdict.wrong())
    return list(map(group, groups))


def graded(each):
    return [e for e in each.episodes if e.verdict.reward is not None]


def logprobs_of(model, reply):
    return torch.cat([plain_logprobs(model, turn.prompt, turn.tokens, TEMPERATURE) for turn in reply.turns])


def distributions(model, turn):
    return (
        model(torch.tensor([turn.prompt + turn.tokens])).logits[0, len(turn.prompt) - 1 : -1] / TEMPERATURE
    ).softmax(-1)


def grpo_losses(model, old, groups):
    """For each reply, its advantage and its tokens' unclipped losses."""
    for each in groups:
        rewards = torch.tensor([e.verdict.reward for e in graded(each)])
        for reply, advantage in zip(graded(each), (rewards - rewards.mean()) / (rewards.std() + 1e-6), strict=True):
            yield reply, advantage, -advantage * (logprobs_of(model, reply) - logprobs_of(old, reply).detach()).exp()


def assert_same_step(step, loss_of, updates=None):
    """Two epochs of two updates, so all but the first see weights that have moved."""
    groups, old = some_groups(), tiny().eval()
    plain, losses, norms = copy.deepcopy(old), [], []
    stats = step.learner.learn(updates or step.updates(groups), LR)
    optimizer = torch.optim.AdamW(plain.parameters(), lr=LR, betas=(0.9, 0.95), weight_decay=0)
    for half in (groups[:2], groups[2:]) * 2:
        (loss := loss_of(plain, old, half)).backward()
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(plain.parameters(), 1.0).item())
        optimizer.step()
        optimizer.zero_grad()
    assert stats.grad_norms == pytest.approx(norms, rel=2e-3)
    assert stats.loss_sum == pytest.approx(sum(losses), abs=1e-3)
    for name, weight in step.learner.policy.trainable().items():
        assert (weight - plain.get_parameter(name)).abs().mean() < 2e-6


SEVERAL = {"updates_per_step": 2, "epochs": 2}
UNCLIPPED = {"normaliser": "token", "clip_low": 1.0, "clip_high": 1e6, **SEVERAL}
PACKINGS = pytest.mark.parametrize("tokens", [1, 2048])


@pytest.mark.parametrize(
    ("canon", "expected"),
    [
        # The short half has the rewards 1 and 1, and the long one 1 and 0.
        ({"across": 1.0}, [0, 0.5, -1, 0.5]),
        ({"across": 0.0}, [0.5, 0, -0.5, 0]),
        ({"across": 0.5}, [0.25, 0.25, -0.75, 0.25]),
        ({"upper_weight": 0.9}, [-0.1, 0.55, -1, 0.55]),
    ],
)
def test_canon_by_length(canon, expected):
    replies = [episode(reward, (1,) * length) for reward, length in ((1, 3), (1, 1), (0, 4), (1, 2), (None, 1))]
    [scored], _ = credit([group(replies)], preset="canon_length", canon=canon)
    assert scored.advantages == pytest.approx([*expected, 0])


def test_canon_sorts_by_the_learner_s_entropies_even_a_masked_reply_s():
    replies = [episode(1, (3,)), episode(1, (1, 1)), episode(0, (4,), truncated=True), episode(1, (2,))]
    [scored], [samples] = credit(
        [group(replies)], lambda sample: TokenEstimates(entropies=sample.tokens), preset="canon", mask_truncated=True
    )
    assert scored.advantages == pytest.approx([0, 0.5, -1, 0.5])
    assert [each.notes["entropy"] for each in scored.group.episodes] == [3, 1, 4, 2]
    assert len(samples) == 2


@settings(derandomize=True, max_examples=30)
@given(st.lists(st.tuples(st.floats(-3, 3), st.integers(1, 5)), min_size=2, max_size=12))
def test_canon_halfway_is_dr_grpo(pairs):
    replies = [episode(reward, (1,) * length) for reward, length in pairs[: len(pairs) // 2 * 2]]
    rewards, halfway = (
        [each.verdict.reward for each in replies],
        Algorithm(preset="canon_length", canon={"across": 0.5}),
    )
    assert advantages(rewards, halfway, replies) == pytest.approx(advantages(rewards, Algorithm(preset="dr_grpo")))


def test_a_run_s_advantages_follow_from_its_logged_entropies(tiny_model):
    Path("mine.py").write_text("def doubtful(rewards, entropies):\n    return entropies\n")
    stages = [{"steps": 1, "algorithm": "canon"}, {"steps": 1, "algorithm": {"advantage": "mine:doubtful"}}]
    _, episodes = run(tiny_model, stages=stages, steps=2)
    first = sorted(episodes[:8], key=lambda each: each["notes"]["entropy"])
    for own, other in ((first[:4], first[4:]), (first[4:], first[:4])):
        baseline = statistics.fmean(each["reward"] for each in other)
        assert [each["advantage"] for each in own] == pytest.approx([each["reward"] - baseline for each in own])
    assert all(4 < each["advantage"] == each["notes"]["entropy"] < math.log(259) for each in episodes[24:])


def test_a_self_score_has_its_scale_and_its_loss_has_its_coefficient():
    assert self_score_loss(torch.tensor(-20.0), -23, 1, SelfScore(scale=0.5)) == (0.5 * 3 - 1) ** 2
    step = stepping(self_score={"token": UNUSED, "offset": -23, "coef": 3})
    [samples] = step.updates([group([episode(1), episode(0)])])
    assert [each.weight for each in samples if each.objective == "self_score"] == [1.5, 1.5]


def test_pacs_worked_by_hand():
    # One right reply of four weighs 2, and each wrong one 2/3. Every sigmoid is a half.
    [scored], [samples] = credit([group([episode(1), *[episode(0)] * 3])], preset="pacs")
    assert scored.advantages == pytest.approx([4 / 3, -4 / 9, -4 / 9, -4 / 9])
    assert [each.weight for each in samples] == [0.25] * 4
    # The logits are ln 3 and -ln 3, so each verdict is given 3/4.
    loss, slopes = cross_entropy([math.log(3), 0], [True, False])
    assert [loss, *slopes] == pytest.approx([-2 * math.log(0.75), -0.5, 0.5])
    with pytest.raises(VerihubError, match="`balanced` needs to know whether a reply is right"):
        credit([group([replace(episode(0), verdict=Verdict(reward=0.4))])], preset="pacs")


def test_an_advantage_that_reads_verdicts_refuses_a_verifier_of_scores_before_any_step(tiny_model):
    scored = {"domain": "toy", "tasks": {"generator": "toy:answered"}, "verifier": "bleu"}
    stages = [{"steps": 1}, {"steps": 1, "algorithm": "w_reinforce"}]
    for changes in ({"algorithm": "pacs"}, {"stages": stages}):
        with pytest.raises(InputError, match=r"toy/a-v0: the advantage .* `bleu` gives only a score"):
            dry_run(recipe_of(tiny_model, envs={"toy/a-v0": scored}, **changes), None)
    dry_run(recipe_of(tiny_model, envs=ONE_ENV | {"toy/b-v0": scored | {"weight": 0}}, algorithm="pacs"), None)


@PACKINGS
def test_pacs_is_the_plain_cross_entropy(tokens):
    def loss_of(model, old, groups):
        losses = []
        for each in map(graded, groups):
            scores = torch.stack([(logprobs_of(model, e) - logprobs_of(old, e).detach()).sum() for e in each])
            labels = torch.tensor([e.verdict.reward for e in each])
            weights = len(each) / len(labels.unique()) / (labels[:, None] == labels).sum(1)
            logits = scores - (scores.sum() - scores) / (len(each) - 1)
            losses.append(functional.binary_cross_entropy_with_logits(logits, labels, weights, reduction="none"))
        return torch.cat(losses).mean()

    assert_same_step(stepping(tokens, preset="pacs", **SEVERAL), loss_of)


def test_pacs_learns(tiny_model):
    steps, _ = run(tiny_model, algorithm={"preset": "pacs"}, steps=8, envs=ONE_ENV)
    assert steps[0]["loss"] == pytest.approx(math.log(2))
    assert steps[-1]["envs"]["toy/a-v0"]["reward"] > steps[0]["envs"]["toy/a-v0"]["reward"] + 0.1


def test_the_statistics_worked_by_hand():
    logprobs, rows = torch.tensor([[0.09, 0.6, 0.3, 0.01]]).log(), torch.zeros(2, dtype=torch.long)
    picked = logprobs[0, [0, 3]]
    # The nucleus is 0.6 and 0.3. The filter removes what is under 0.012.
    assert nucleus_entropy(0.8, logprobs, rows, picked).tolist() == pytest.approx([math.log(3) - math.log(4) / 3] * 2)
    assert min_p_logprob(0.02, logprobs, rows, picked).exp().tolist() == pytest.approx([0.09 / 0.99, 0])


def test_lp_reg_worked_by_hand():
    logprobs = torch.tensor([0.1, 0.3, 0.1]).log().requires_grad_()
    losses = protection(logprobs, torch.tensor([0.2, 0.2, 0.0]).log())
    losses.sum().backward()
    assert [*losses.tolist(), *logprobs.grad.tolist()] == pytest.approx([1 - math.log(2), 0, 0, -1, 0, 0], abs=1e-6)
    falling, signs = -np.arange(300.0), np.repeat([-1, 1], [200, 100])
    assert least_probable(falling, signs, 0.01).tolist() == [199, 198]
    assert least_probable(falling[1:], signs[1:], 0.01).tolist() == []


@PACKINGS
def test_lp_reg_is_the_plain_loss_with_its_share_taken_over_an_update(tokens):
    def loss_of(model, old, groups):
        replies, signs, losses = zip(*grpo_losses(model, old, groups), strict=True)
        every = torch.cat([distributions(old, turn) for e in replies for turn in e.turns]).detach()
        kept = every * (every >= 0.03 * every.amax(1, keepdim=True))
        places = range(len(every)), [token for e in replies for turn in e.turns for token in turn.tokens]
        before, proxy = every[places], (kept / kept.sum(1, keepdim=True))[places]
        is_negative = torch.cat([sign.expand(e.length) < 0 for e, sign in zip(replies, signs, strict=True)])
        chosen = before.masked_fill(~is_negative, 9).topk(int(0.7 * is_negative.sum()), largest=False).indices
        ratio = proxy[chosen] / torch.cat([logprobs_of(model, e) for e in replies]).exp()[chosen]
        return (torch.cat(losses).sum() + 2 * (ratio[ratio > 1] - ratio[ratio > 1].log() - 1).sum()) / len(every)

    step = stepping(tokens, rare_tokens={"share": 0.7, "min_p": 0.03, "coef": 2}, **UNCLIPPED)
    assert_same_step(step, loss_of)
    figures = step.methods["rare_tokens"].figures
    assert 0 < figures["protected"] < figures["chosen"] < figures["negative"]


def test_lp_reg_keeps_rare_tokens_of_wrong_replies_from_being_driven_out():
    def fall(**algorithm):
        step = stepping(preset="lp_reg", epochs=5, **algorithm)
        step.learner.learn(step.updates(some_groups()), LR)
        wrong = [e for each in some_groups() for e in each.episodes if e.verdict.reward == 0]
        return sum((logprobs_of(tiny(), e) - logprobs_of(step.learner.policy.model, e)).sum().item() for e in wrong)

    assert fall(rare_tokens={"share": 1.0, "min_p": 0.001}) < 0.7 * fall(rare_tokens=None)


def peak_entropy(model, groups):
    peaks = []
    for turn in (turn for each in groups for e in graded(each) for turn in e.turns):
        entropies = []
        for row in distributions(model, turn).sort(descending=True).values:
            nucleus = row[: int((row.cumsum(0) < 0.8).sum()) + 1]
            entropies.append(torch.distributions.Categorical(probs=nucleus).entropy())
        peaks += sorted(entropies)[-max(1, round(0.2 * len(entropies))) :]
    return torch.stack(peaks).mean()


@PACKINGS
def test_siren_is_the_plain_squared_distance_of_an_update_s_mean(tokens):
    def loss_of(model, old, groups):
        losses = torch.cat([each for _, _, each in grpo_losses(model, old, groups)])
        return losses.mean() + 3 * (peak_entropy(model, groups) - 4.5) ** 2

    step = stepping(tokens, entropy_anchor={"coef": 3}, **UNCLIPPED)
    step.methods["entropy_anchor"].restore({"test/a-v0": 4.5})
    assert_same_step(step, loss_of)
    measured = peak_entropy(tiny(), some_groups()).item()
    assert step.methods["entropy_anchor"].figures == {"test/a-v0": {"entropy": pytest.approx(measured), "anchor": 4.5}}


def test_siren_holds_the_entropy_near_its_start(tiny_model):
    def drift(coef):
        algorithm = {"preset": "siren", "entropy_anchor": {"coef": coef}}
        steps, _ = run(tiny_model, out=str(coef), algorithm=algorithm, steps=8, envs=ONE_ENV, optimizer={"lr": 0.01})
        figures = [step["methods"]["entropy_anchor"]["toy/a-v0"] for step in steps]
        assert {each["anchor"] for each in figures} == {figures[0]["entropy"]}
        return abs(figures[-1]["entropy"] - figures[0]["entropy"])

    assert drift(10.0) < 0.3 * drift(1e-9)


@pytest.mark.parametrize(("below_entropy", "is_on"), [(None, True), (9.0, True), (1.0, False)])
def test_ulorl_masks_only_the_confident_tokens_of_right_replies(below_entropy, is_on):
    step = stepping(preset="ulorl", mastered_tokens={"probability": 0.003, "below_entropy": below_entropy})
    [samples], masked = step.updates(some_groups()[:1]), 0
    for sample in samples:
        is_confident = plain_logprobs(tiny(), sample.prompt, sample.tokens, TEMPERATURE).exp() >= 0.003
        expected = [0 if each and is_on and sample.advantage > 0 else sample.advantage for each in is_confident]
        assert list(sample.targets.advantages if sample.targets else [sample.advantage] * len(expected)) == expected
        masked += expected.count(0)
    assert step.methods["mastered_tokens"].figures["masked"] == masked
    assert (0 < masked < len(samples[0].tokens)) == is_on


def test_ulorl_stops_sharpening_what_is_mastered():
    def confidence(mastered_tokens):
        step = stepping(preset="ulorl", mastered_tokens=mastered_tokens)
        groups = [group([episode(1, (7, 8, 9)), episode(0, (1,))])]
        for _ in range(15):
            step.learner.learn(step.updates(groups), LR)
        return logprobs_of(step.learner.policy.model, groups[0].episodes[0]).exp().mean().item()

    assert 0.02 < confidence({"probability": 0.02}) < 0.8 * confidence(None)


def test_the_terms_leave_given_replies_alone():
    terms = {"rare_tokens": {"share": 1.0}, "mastered_tokens": {"probability": 1e-9}, "self_score": {"token": UNUSED}}
    step = stepping(preset="pacs+siren", **terms)
    [samples] = step.updates(some_groups(), ["rl_plus", "supervised", "forward_kl"])
    others = [each for each in samples if each.objective not in ("policy", "self_score")]
    assert [(each.targets, each.member, each.anchor) for each in others] == [(None,) * 3] * 4
    assert sum(each.objective == "self_score" for each in samples) == 7
    assert all(each.member and each.anchor for each in samples if each.objective == "policy")


def test_a_critic_is_not_fitted_to_a_given_reply():
    learner = stepping(preset="ppo").learner
    stats = learner.learn([[Sample((1, 2), (3, 4, 5), (), 1.0, 1.0, "a", objective="supervised")] * 2], LR, LR)
    assert (stats.value_loss_sum, stats.loss_sum > 0) == (0, True)


def lengths(*pairs):
    return group([episode(reward, (1,) * length) for reward, length in pairs])


def test_laser_pays_right_replies_within_the_target():
    replies = lengths((1, 15), (1, 16), (0, 3), (None, 3), (1, 2), (1, 2))
    hacked, shown = replace(replies.episodes[4], instead=Verdict.wrong()), replace(replies.episodes[5], source="given")
    step = stepping(preset="laser")  # A quarter of 60 tokens.
    step.updates([replace(replies, episodes=(*replies.episodes[:4], hacked, shown))])
    assert step.batch[0].rewards == [1.5, 1, 0, None, 0, 1]
    assert step.methods["length_bonus"].metrics(step.batch) == {"test/a-v0": {"target": 15, "paid": 0.5}}


@pytest.mark.parametrize(("least", "expected"), [(None, [8, 3, 2]), (3, [8, 3, 3])])
def test_laser_d_gives_harder_tasks_more_room(least, expected):
    # A hard group of 8 has at least 1 right reply, a middling one 3 and an easy one 6.
    step = stepping(preset="laser_d", length_bonus={"target": least})
    step.updates([lengths(*((int(n <= right), n) for n in range(1, 9))) for right in (2, 5, 6)])
    assert [scored.group.episodes[0].notes["length_target"] for scored in step.batch] == expected
    assert [sum(scored.rewards) for scored in step.batch] == [2 + 1, 5 + 1.5, 6 + expected[2] / 2]


def test_a_length_target_that_is_not_adaptive_is_the_same_for_every_task():
    step = stepping(preset="laser_d", length_bonus={"target": 3, "adaptive": False})
    step.updates([lengths(*((int(n <= right), n) for n in range(1, 9))) for right in (2, 5, 6)])
    assert [scored.group.episodes[0].notes["length_target"] for scored in step.batch] == [3, 3, 3]


@pytest.fixture(scope="module")
def ending_model(tmp_path_factory):
    """It ends a reply about once in eight tokens."""
    return save_tiny_model(tmp_path_factory.mktemp("ending"), eos_token_id=[*range(200, 230), 258])


def with_verifier(name):
    return {"toy/a-v0": {**ONE_ENV["toy/a-v0"], "verifier": name}}


@pytest.mark.parametrize("preset", ["laser", "laser_d"])
def test_laser_shortens_replies_that_are_all_right(ending_model, preset):
    steps, _ = run(ending_model, algorithm=preset, steps=6, envs=with_verifier("toy:always"))
    first, *_, last = (step["envs"]["toy/a-v0"]["length_right"] for step in steps)
    assert last < 0.5 * first


@PACKINGS
def test_laser_verify_adds_the_plain_squared_error(tokens):
    def loss_of(model, old, groups):
        replies, _, losses = zip(*grpo_losses(model, old, groups), strict=True)
        errors = []
        for each in replies:  # Six of the step's ten are right.
            score = 0.1 * (plain_logprobs(model, each.turns[-1].prompt + each.turns[-1].tokens, (UNUSED,)) + 23)
            errors.append(10 / (2 * (6 if each.verdict.correct else 4)) * (score - each.verdict.reward) ** 2)
        return torch.cat(losses).mean() + 0.1 * torch.cat(errors).mean()

    assert_same_step(stepping(tokens, self_score={"token": UNUSED, "offset": -23}, **UNCLIPPED), loss_of)


def test_self_scores_enter_the_advantages_after_their_steps():
    assert standardised([-3, 0.5, 7]) == pytest.approx([-1, 0, 1])
    assert standardised([0.5, 0.55, 0.6]) is None
    step = stepping(advantage="centred", self_score={"token": UNUSED, "after": 1})

    async def measure(samples):
        return [SimpleNamespace(logprobs=(-20.0 + 5 * each,)) for each in range(len(samples))]

    step.measure = measure
    groups = [group([episode(1), episode(0), episode(0), episode(0, truncated=True)])]
    step.updates(groups)
    assert step.batch[0].advantages == [0.75, -0.25, -0.25, -0.25]
    assert [each.notes.get("self_score") for each in step.batch[0].group.episodes] == [-0.5, 0, 0.5, None]
    assert step.methods["self_score"].figures.items() >= {"offset": -15, "accuracy": 2 / 3, "accuracy_right": 0}.items()
    step.methods["self_score"].restore({"offset": -20.0, "steps": 1})
    step.updates(groups)
    assert step.batch[0].advantages == pytest.approx([0.675 - 0.1, -0.225, -0.225 + 0.1, -0.225])


def test_laser_verify_learns_to_tell_its_right_replies(ending_model):
    Path("short.py").write_text("def check(task, reply):\n    return len(reply) < 4\n")
    # No advantage and a KL penalty keep the policy as it is, so right and wrong replies both keep coming.
    Path("mine.py").write_text("def none(rewards):\n    return [0.0] * len(rewards)\n")
    algorithm = {"advantage": "mine:none", "kl_coef": 1.0, "self_score": {"scale": 0.5, "coef": 1.0}}
    steps, _ = run(ending_model, algorithm=algorithm, steps=25, envs=with_verifier("short:check"))
    figures = [step["methods"]["self_score"] for step in steps]

    def balanced(some):
        return statistics.fmean(each[key] for each in some for key in ("accuracy_right", "accuracy_wrong"))

    assert balanced(figures[:2]) < 0.6 < 0.75 < balanced(figures[-5:])
    assert {(each["token"], each["offset"]) for each in figures} == {(UNUSED, figures[0]["offset"])}


def test_the_unused_token_is_chosen_or_named(tiny_model):
    tokenizer = Tokenizer(str(tiny_model))
    assert [unused_token(tokenizer, each) for each in (None, "<|im_start|>", 7)] == [256, 257, 7]
    for wrong in ("two", "", 259, "<|im_end|>"):
        with pytest.raises(InputError, match="must be one of the 259 tokens"):
            unused_token(tokenizer, wrong)
    tokenizer.end_tokens |= {256}
    with pytest.raises(InputError, match=r"Set algorithm\.self_score\.token"):
        unused_token(tokenizer, None)


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        ("pacs+dapo", "takes no overlong_buffer"),
        ("pacs+rloo", "needs `advantage: balanced`"),
        ("pacs+laser", "takes no length_bonus"),
        ({"preset": "sft+siren", "given": {"own": "sampled"}}, "none of that loss's terms"),
        ("canon+rloo", "needs `advantage: canon`"),
        ({"preset": "siren", "entropy_coef": 0.01}, "entropy_coef must be 0"),
        ({"length_bonus": {"target": 8}}, "must be under the 8 tokens"),
        ({"self_score": {"offset": -5}}, "offset must be under -10"),
    ],
)
def test_what_cannot_work_is_refused(algorithm, message):
    with pytest.raises(InputError, match=message):
        recipe_of("-", algorithm=algorithm)


def test_the_reference_s_period_counts_from_its_algorithm_s_start():
    stages = [{"steps": 3, "algorithm": "grpo"}, {"steps": 1}, {"steps": 4}]
    recipe = make_recipe(algorithm={"kl_coef": 0.1, "reference_every": 2}, stages=stages)
    assert [step for step in range(1, 9) if refreshes_after(recipe, step)] == [3, 5, 7]


@pytest.mark.parametrize("lora", [None, {"rank": 4}])
def test_the_reference_is_the_model_as_the_stage_before_left_it_even_after_a_resume(lora, tmp_path):
    recipe = make_recipe(
        algorithm={"kl_coef": 0.1}, stages=[{"steps": 1, "algorithm": "grpo"}, {"steps": 9}], lora=lora
    )
    learner, resumed = (TorchLearner(Policy(tiny(), max_length=512, lora=recipe.lora), recipe) for _ in range(2))
    updates = Step(learner).updates(some_groups())
    assert [learner.learn(updates, 0.01).kl_sum > 1e-4 for _ in range(3)] == [False, False, True]
    learner.save(tmp_path)
    learner.state.wait()
    resumed.load(tmp_path, 3)
    assert resumed.learn(updates, 0.01).kl_sum == learner.learn(updates, 0.01).kl_sum


def test_a_run_is_held_near_its_supervised_stage_and_the_next_near_the_adapter_that_it_starts_from(tiny_model):
    stages = [{"steps": 2, "algorithm": "sft", "lr": 0.03}, {"steps": 2}]
    envs = {"toy/a-v0": {**ONE_ENV["toy/a-v0"], "tasks": {"generator": "toy:answered"}}}
    staged, _ = run(tiny_model, "lora=true", algorithm={"kl_coef": 0.1}, stages=stages, envs=envs)
    adapter = f"lora.adapter={Path('run/adapter').resolve()}"
    continued, _ = run(tiny_model, adapter, out="next", algorithm={"kl_coef": 0.1}, steps=2, envs=envs)
    assert [(step["kl"] or 0) > 1e-5 for step in staged[2:] + continued] == [False, True, False, True]
