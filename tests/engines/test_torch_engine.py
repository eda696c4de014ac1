import asyncio
import copy
import random

import pytest
import torch

from tests.models import END, NOT_SHARING, SHARING, plain_logprobs, tiny, unsettled
from verihub.core.types import Request, Sampling
from verihub.engines.settings import EngineSettings
from verihub.engines.torch.decoders import SharedDecoder, attend_with_mass
from verihub.engines.torch.engine import TorchEngine, sample_stretch
from verihub.engines.torch.sampling import sample
from verihub.models.kernels.fused_layers import can_fuse
from verihub.models.kernels.layers import OwnLayers
from verihub.models.policy import Policy
from verihub.models.settings import LoraSettings
from verihub.models.tokenizer import Tokenizer
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.learners.packing import MicroBatch
from verihub.trainer.learners.torch_learner import TorchLearner
from verihub.trainer.samples import Sample

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(scope="module")
def tokenizer(tiny_model):
    tokenizer = Tokenizer(str(tiny_model))
    tokenizer.end_tokens = frozenset({END, *range(10)})  # So that replies end at many lengths.
    return tokenizer


def make_requests(sampling):
    rng = random.Random(0)
    prompts = [(20, 21, *(rng.randrange(10, 256) for _ in range(length))) for length in (0, 140, 17, 5)]
    return [
        Request(prompt, n, sampling, seed) for seed, (prompt, n) in enumerate(zip(prompts, (6, 3, 1, 6), strict=True))
    ]


def generate(policy, tokenizer, requests, max_rows=256, stretch=None):
    async def gather():
        engine = TorchEngine(policy, tokenizer, EngineSettings(max_rows=max_rows))
        engine.stretch = stretch or engine.stretch
        return dict([pair async for pair in engine.generate(requests)])

    return [turns for _, turns in sorted(asyncio.run(gather()).items())]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("architecture", SHARING + NOT_SHARING)
def test_sampler_learner_and_plain_model_agree_on_logprobs(architecture, device, tokenizer):
    plain = tiny(architecture).eval().to(device)
    policy = Policy(copy.deepcopy(plain), max_length=512)
    groups = generate(policy, tokenizer, make_requests(Sampling(max_tokens=45, temperature=0.7)))
    assert [len(turns) for turns in groups] == [6, 3, 1, 6]
    turns = [turn for each in groups for turn in each]
    assert len({len(turn.tokens) for turn in turns}) > 2

    recipe = Recipe.parse({"model": "-", "envs": {"a": {}}, "rollout": {"temperature": 0.7}}, "test")
    samples = [Sample(turn.prompt, turn.tokens, turn.logprobs, 1.0, 1.0, "a") for turn in turns]
    sampled = torch.tensor([logprob for turn in turns for logprob in turn.logprobs], device=device)
    expected = torch.cat([plain_logprobs(plain, turn.prompt, turn.tokens, 0.7) for turn in turns])
    torch.testing.assert_close(sampled, expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(TorchLearner(policy, recipe).logprobs(MicroBatch(samples)), sampled, atol=1e-4, rtol=0)
    for turn in turns:
        assert (turn.stop_reason == "stop") == (turn.tokens[-1] in tokenizer.end_tokens)
        assert not tokenizer.end_tokens & set(turn.tokens[:-1])


@pytest.mark.parametrize("lora", [None, LoraSettings(rank=4)])
@pytest.mark.parametrize(
    ("architecture", "changes"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True, "rms_norm_eps": 0.01, "tie_word_embeddings": True}),
        ("llama", {"rope_parameters": {"rope_type": "yarn", "factor": 4.0, "rope_theta": 1e4}}),
        ("mistral", {"sliding_window": None}),
        ("llama", {"sliding_window": 8}),  # Which Llama does not read.
        ("qwen2", {}),
        ("qwen3", {}),
    ],
)
def test_fused_layers_give_the_models_own_logprobs(architecture, changes, lora, tokenizer):
    policy = Policy(unsettled(tiny(architecture, num_key_value_heads=4, **changes)), max_length=512, lora=lora)
    assert can_fuse(policy.model) == (lora is None)
    for _ in range(2):  # The second time, a copy of the old weights would show.
        for turn in generate(policy, tokenizer, make_requests(Sampling(12)))[1]:
            with torch.no_grad():
                expected = plain_logprobs(policy.model, turn.prompt, turn.tokens)
            torch.testing.assert_close(torch.tensor(turn.logprobs), expected, atol=1e-4, rtol=0)
        for weight in policy.trainable().values():
            weight.data += 0.02 * torch.randn_like(weight)


def test_sampling_never_reads_from_the_device_within_a_stretch():
    """A tensor on the meta device has no values, so whatever would make a GPU wait raises here."""
    requests, device = make_requests(Sampling(8, top_p=0.9)), torch.device("meta")
    decoder = SharedDecoder(OwnLayers(tiny().to(device)), requests, device)
    with torch.no_grad():
        tokens, logprobs = sample_stretch(decoder, None, torch.empty(8, 16, device=device), requests[0].sampling)
    assert tokens.shape == logprobs.shape == (8, 16)


def test_bfloat16_sampling_stays_close(tokenizer):
    plain = tiny().eval()
    policy = Policy(copy.deepcopy(plain), max_length=512, compute_dtype=torch.bfloat16)
    for turn in generate(policy, tokenizer, make_requests(Sampling(20)))[1]:
        assert (torch.tensor(turn.logprobs) - plain_logprobs(plain, turn.prompt, turn.tokens)).abs().max() < 0.1


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("value_size", [128, 72])
def test_bfloat16_attention_keeps_large_scores_exact(device, value_size):
    """Qwen2.5's keys have large biases, so its scores are in the hundreds, where bf16 has steps of 1 or more."""
    torch.manual_seed(0)
    query, key = (
        (torch.randn(3, 2, rows, 128) + offset).to(device, torch.bfloat16) for rows, offset in [(6, 2), (48, 6)]
    )
    value = torch.randn(3, 2, 48, value_size).to(device, torch.bfloat16)
    bias = torch.where(torch.arange(48) < 37, 0.0, -torch.inf)[None, None, None].to(device)
    with torch.autocast(device, torch.bfloat16):
        output, mass = attend_with_mass(query, key, value, bias, 128**-0.5)
    scores = query.double() @ key.double().mT * 128**-0.5 + bias
    expected = scores.softmax(-1) @ value.double()
    assert (output - expected).norm() < 0.01 * expected.norm()
    torch.testing.assert_close(mass.double(), scores.logsumexp(-1), atol=0.01, rtol=0)


def test_replies_do_not_depend_on_batching_or_path(tokenizer):
    requests = make_requests(Sampling(30))
    runs = [
        generate(Policy(tiny(), max_length=512, share_prefix=share), tokenizer, requests, max_rows, stretch)
        for share, max_rows, stretch in [(True, 256, 1), (True, 1, 1), (True, 256, 16), (False, 256, 1), (False, 8, 7)]
    ]
    first, *others = ([[turn.tokens for turn in turns] for turns in run] for run in runs)
    assert others == [first] * 4


def test_a_prompt_is_prefilled_once_and_finished_rows_are_dropped(tokenizer):
    policy, embedded = Policy(tiny(), max_length=512), []
    policy.model.get_input_embeddings().register_forward_hook(lambda _, args, __: embedded.append(args[0].numel()))
    groups = generate(policy, tokenizer, make_requests(Sampling(40)))
    assert embedded[0] == 2 + 140 + 17 + 5
    assert sum(embedded[1:]) == sum(len(turn.tokens) - 1 for turns in groups for turn in turns)


def test_a_stop_string_ends_the_reply_and_is_kept(tiny_model):
    policy, tokenizer = Policy(tiny(), max_length=512), Tokenizer(str(tiny_model))
    [free] = generate(policy, tokenizer, [Request((1, 2), 16, Sampling(40), 0)])
    number, stop = next(
        (number, pair)
        for number, turn in enumerate(free)
        for pair in (turn.text[start : start + 2] for start in range(5, 20))
        if pair.isascii() and len(pair) == 2
    )
    [stopped] = generate(policy, tokenizer, [Request((1, 2), 16, Sampling(40, stop=(stop,)), 0)])
    assert stopped[number].text == free[number].text.partition(stop)[0] + stop
    assert stopped[number].stop_reason == "stop"
    assert len(stopped[number].tokens) < len(free[number].tokens)


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [
        (Sampling(1), [0.2, 0.5, 0.0, 0.3]),
        (Sampling(1, temperature=0.5), [4 / 38, 25 / 38, 0.0, 9 / 38]),
        (Sampling(1, top_p=0.7), [0.0, 0.625, 0.0, 0.375]),
        (Sampling(1, temperature=0), [0.0, 1.0, 0.0, 0.0]),
    ],
)
def test_tokens_follow_the_distribution(sampling, expected):
    draws = torch.arange(1, 10_001) / 10_000
    tokens, _ = sample(torch.tensor([0.2, 0.5, 0.0, 0.3]).log().expand(10_000, -1), draws, sampling)
    assert (tokens.bincount(minlength=4) / 10_000).tolist() == pytest.approx(expected, abs=3e-4)


@pytest.mark.parametrize("size", [1, 127, 128, 129, 1000])
def test_a_token_is_the_one_that_a_plain_running_sum_gives_and_never_an_impossible_one(size):
    generator = torch.Generator().manual_seed(size)
    logits = 3 * torch.randn(500, size, generator=generator)
    logits[:, 1:].masked_fill_(torch.rand(500, size - 1, generator=generator) < 0.5, -torch.inf)
    logits[::2, 100:400] = -torch.inf
    draws = torch.cat([torch.tensor([1.0, 1.0, 1e-16]), 1 - torch.rand(497, generator=generator)])
    tokens, logprobs = sample(logits, draws, Sampling(1))
    plain = logits.double().log_softmax(-1)
    torch.testing.assert_close(logprobs.double(), plain[range(500), tokens], atol=1e-5, rtol=0)
    assert logprobs.isfinite().all()
    reached = plain.exp().cumsum(-1)[range(500), tokens]
    assert ((reached - logprobs.exp() - 1e-6 <= draws) & (draws <= reached + 1e-6)).all()
