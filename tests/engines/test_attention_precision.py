"""No attention of the sampler or the learner rounds its scores to bf16 before the softmax.

Qwen2.5's queries and keys have large biases, so its scores are in the hundreds, where bf16 has steps of 1 or more.
"""

import contextlib

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from tests.engines.test_torch_engine import DEVICES
from tests.engines.test_tree import causal_mask
from verihub.core.types import Request, Sampling
from verihub.engines.torch.decoders import SharedDecoder
from verihub.engines.torch.kept import Past, extend
from verihub.models.kernels.tree import PrefixTree

TOKENS, SIZE, SCALE = tuple(range(60)), 128, 128**-0.5


class OneAttention:
    """A model whose tokens look up their query, key and value, and whose output is their attention."""

    def __init__(self, device, window):
        torch.manual_seed(0)
        self.device, self.window = torch.device(device), window
        self.states = [
            (torch.randn(len(TOKENS), heads, SIZE) + bias).to(device, torch.bfloat16)
            for heads, bias in [(4, 2), (2, 6), (2, 0)]
        ]

    def hidden(self, tokens, positions, layout, recording=None):
        return layout.attend(self, *(each[tokens] for each in self.states), SCALE, self.window)

    def logits(self, hidden):
        return hidden

    def plain(self, dtype, fused):
        query, key, value = (x.to(dtype).repeat_interleave(4 // x.shape[1], 1).transpose(0, 1) for x in self.states)
        seen = causal_mask(len(TOKENS), len(TOKENS), self.window).to(self.device)
        if fused:
            return torch.nn.functional.scaled_dot_product_attention(query, key, value, seen).transpose(0, 1)
        return ((query @ key.mT * SCALE).masked_fill(~seen, -torch.inf).softmax(-1) @ value).transpose(0, 1)


def tree(model):
    layout = PrefixTree([TOKENS, (*TOKENS[:9], 3, 4)], model.device)
    return model.hidden(layout.tokens, layout.positions, layout)[layout.paths[0][29:]]


def decoding(model, pasts=()):
    requests = [Request(TOKENS[:length], 1, Sampling(1), 0) for length in (30, 11)]
    decoder = SharedDecoder(model, requests, model.device, pasts)
    steps = (decoder.step(torch.tensor([token, token], device=model.device)) for token in TOKENS[30:])
    return torch.stack([decoder.prefill(), *steps])[:, 0]


def later_turns(model):
    extend(model, pasts := [Past(), Past()], [TOKENS[:20], TOKENS[:5]], model.device)
    return decoding(model, pasts)


def seats(model):
    past, parts = Past(), [TOKENS[:35], TOKENS[35:45], *((token,) for token in TOKENS[45:])]
    return torch.cat([extend(model, [past], [part], model.device) for part in parts])[29:]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kernels", ["own", "fallback"])
@pytest.mark.parametrize("window", [None, 16])
@pytest.mark.parametrize("path", [tree, decoding, later_turns, seats])
def test_each_path_is_as_exact_as_sdpa(path, window, kernels, device, monkeypatch):
    model = OneAttention(device, window)
    exact = model.plain(torch.float64, fused=False)[29:]
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.autocast(device, torch.bfloat16))
        if kernels == "fallback":  # The branches that a GPU takes, over SDPA's last resort.
            monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        output = path(model)
    sdpa, rounded = (model.plain(torch.bfloat16, fused)[29:] for fused in (True, False))
    ours, sdpa, rounded = (((each - exact).norm() / exact.norm()).item() for each in (output, sdpa, rounded))
    assert ours < 3 * sdpa < rounded / 5
