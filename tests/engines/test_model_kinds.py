"""Sliding windows, changed logits, experts and multimodal wrappers, each against the model's own forward pass."""

import asyncio
import copy

import pytest
import torch
from transformers import ProphetNetConfig, ProphetNetForCausalLM

from tests.engines.test_later_turns import assert_right, engine_for, play
from tests.engines.test_torch_engine import DEVICES, generate, make_requests
from tests.models import END, VOCABULARY, plain_logprobs, tiny, unsettled
from tests.trainer.test_learner import accumulate, assert_same_gradient, make_groups, make_recipe, reference_loss
from verihub.core.errors import InputError
from verihub.core.types import Request, Sampling
from verihub.engines.torch import kept
from verihub.engines.torch.decoders import SharedDecoder
from verihub.engines.torch.engine import sample_stretch
from verihub.models.kernels.head import head_logits
from verihub.models.kernels.layers import OwnLayers
from verihub.models.kernels.sharing import sharing_obstacle
from verihub.models.policy import Policy
from verihub.models.tokenizer import Tokenizer
from verihub.trainer.learners.torch_learner import TorchLearner

WINDOW = {"sliding_window": 8}
MIXED = {**WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
SMALL = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
GEMMA3 = {
    "text_config": {**SMALL, **MIXED, "head_dim": 16, "vocab_size": VOCABULARY, "initializer_range": 0.1},
    "vision_config": {**SMALL, "image_size": 8, "patch_size": 4},
    "mm_tokens_per_image": 4,
}
LINEAR = {"layer_types": ["linear_attention", "full_attention"], "linear_key_head_dim": 8, "linear_value_head_dim": 8}


def kind(architecture, changes, tuned=True, quick=False):
    return pytest.param(architecture, changes, tuned, id=architecture, marks=() if quick else pytest.mark.long)


KINDS = [
    kind("qwen2", {**MIXED, "use_sliding_window": True}, quick=True),
    kind("gemma3", GEMMA3, quick=True),
    # Only its mask tells its window.
    kind(
        "qwen2_moe", {**MIXED, **EXPERTS, "use_sliding_window": True, "shared_expert_intermediate_size": 32}, quick=True
    ),
    # It tells its attention of a window that its mask does not have.
    kind("olmoe", {**WINDOW, "num_experts": 4, "num_experts_per_tok": 2}),
    kind("mistral", {"sliding_window": 1}),
    kind("mistral", {"sliding_window": 40}),
    kind("qwen3", {**MIXED, "use_sliding_window": True}),
    kind("phi3", WINDOW),
    kind("mixtral", WINDOW),
    kind("cohere2", MIXED),
    kind("gemma2", {}),
    kind("gemma4_text", {**MIXED, "head_dim": 16, "global_head_dim": 32, "hidden_size_per_layer_input": 0}),
    kind("opt", {"ffn_dim": 96, "word_embed_proj_dim": 32}),
    kind("gemma2", {"attn_implementation": "eager", "attn_logit_softcapping": 1.0}, tuned=False),
    kind("qwen3_5_text", {**LINEAR, "head_dim": 16}, tuned=False),
    kind("llama4_text", {"head_dim": 16, "intermediate_size_mlp": 96, "attention_chunk_size": 8}, tuned=False),
]


@pytest.fixture(scope="module")
def tokenizer(tiny_model):
    tokenizer = Tokenizer(str(tiny_model))
    tokenizer.end_tokens = frozenset({END, *range(10)})  # So that replies end before the window fills, and after.
    return tokenizer


@pytest.mark.parametrize(("architecture", "changes", "tuned"), KINDS)
def test_the_learner_has_the_plain_gradient(architecture, changes, tuned):
    plain, groups = unsettled(tiny(architecture, **changes)), make_groups()
    recipe, policy = make_recipe(learner={"logit_chunk_tokens": 50}), Policy(copy.deepcopy(plain), max_length=512)
    assert policy.shares_prefix == tuned, policy.warning
    stats = accumulate(TorchLearner(policy, recipe), groups, recipe)
    for weight in plain.parameters():  # A vision tower gets no gradient.
        weight.grad = torch.zeros_like(weight)
    assert_same_gradient(policy, stats, plain, reference_loss(plain, plain, groups, "grpo"))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("architecture", "changes", "tuned"), KINDS)
@torch.no_grad()
def test_the_sampler_has_the_plain_logprobs(architecture, changes, tuned, device, tokenizer, monkeypatch):
    plain = unsettled(tiny(architecture, **changes)).to(device)
    groups = generate(Policy(copy.deepcopy(plain), max_length=512), tokenizer, make_requests(Sampling(45)))
    assert max(len(turn.tokens) for turns in groups for turn in turns) > 40
    for turn in (turn for turns in groups for turn in turns):
        assert turn.logprobs == pytest.approx(plain_logprobs(plain, turn.prompt, turn.tokens).tolist(), abs=1e-4)

    async def rewrite(key, number, prompt):
        return prompt[:12] + prompt[13:] if number == 2 else None

    monkeypatch.setattr(kept, "_MASK_ROWS", 6)
    for as_on_a_gpu in (False, True):
        engine = engine_for(copy.deepcopy(plain), tokenizer)
        if as_on_a_gpu:
            engine.seats, engine.stretch = 0, 4
        assert_right(plain, [turn for episode in asyncio.run(play(engine, 2, 4, rewrite)) for turn in episode])


@torch.no_grad()
def test_a_short_prompt_is_right_beside_one_that_is_longer_by_whole_blocks_of_the_kernel(tokenizer):
    plain = tiny("gemma2", sliding_window=700).eval()
    requests = [Request(tuple(at % 250 for at in range(length)), 1, Sampling(4), 0) for length in (1100, 3)]
    for [turn] in generate(Policy(plain, max_length=2048), tokenizer, requests):
        assert len(turn.tokens) > 1
        assert turn.logprobs == pytest.approx(plain_logprobs(plain, turn.prompt, turn.tokens).tolist(), abs=1e-4)


@torch.no_grad()
def test_a_sliding_layer_caches_only_its_window_and_never_reads_from_the_device():
    """A tensor on the meta device has no values, so whatever would make a GPU wait raises here."""
    request, device = Request(tuple(range(100)), 2, Sampling(40), 0), torch.device("meta")
    decoder = SharedDecoder(OwnLayers(tiny("gemma2").to(device)), [request], device)
    sample_stretch(decoder, None, torch.empty(12, 2, device=device), request.sampling)
    lengths = [[keys.shape[2] for keys, _ in cache.values()] for cache in (decoder._prompts, decoder._replies)]
    assert lengths == [[8, 100], [8, 32]]


def test_a_model_that_runs_a_layer_twice_takes_the_plain_path():
    model = tiny().eval()
    model.model.layers[1] = model.model.layers[0]
    assert sharing_obstacle(model, 512) == "it runs a layer more than once"


def test_a_head_that_reads_more_than_the_last_layer_is_refused():
    config = ProphetNetConfig(vocab_size=9, hidden_size=16, decoder_ffn_dim=8, num_decoder_layers=1)
    with pytest.raises(InputError, match="more than its last layer"):
        head_logits(ProphetNetForCausalLM(config), torch.zeros(1, 16))
