"""Decoding that a CUDA graph can repeat. Without a GPU, a recording of torch's operators stands in for the graph."""

import asyncio
import copy

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.engines.test_later_turns import assert_right, play
from tests.models import END, plain_logprobs, tiny, unsettled
from verihub.core.types import Request, Sampling
from verihub.engines.settings import EngineSettings
from verihub.engines.torch import graphs
from verihub.engines.torch.engine import TorchEngine
from verihub.models.policy import Policy
from verihub.models.tokenizer import Tokenizer


class Tape(TorchDispatchMode):
    """Like a graph, it repeats the operators with the same numbers, on the same memory, and runs no Python."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        is_gather = func is torch.ops.aten.index.Tensor and all(each.dtype != torch.bool for each in args[1])
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags) and not is_gather:
            raise RuntimeError(f"{func} waits for the device")
        result = func(*args, **(kwargs or {}))
        if not func.is_view:
            self.calls.append((func, args, kwargs or {}, result))
        return result

    def repeat(self):
        for func, args, kwargs, result in self.calls:
            for old, new in zip(tree_leaves(result), tree_leaves(func(*args, **kwargs)), strict=True):
                if isinstance(old, torch.Tensor) and old is not new:
                    old.copy_(new)


class TapeRecorder(graphs.Recorder):
    def _record(self, step):
        expected = step()
        with Tape() as tape:
            output = step()
        return expected, lambda: tape.repeat() or output


def engine_of(model, tiny_model, device="cpu", recorder=TapeRecorder):
    policy = Policy(copy.deepcopy(model).to(device), max_length=512)
    engine = TorchEngine(policy, Tokenizer(str(tiny_model)), EngineSettings())
    if device == "cpu":
        engine.recorder, engine.seats, engine.stretch = recorder(policy.device), 0, 4
    return engine


def ending_often(model):
    with torch.no_grad():
        model.get_output_embeddings().weight[END] *= 3
    return model


def sample(engine):
    async def turns():
        requests = [Request(tuple(range(3, 3 + length)), 4, Sampling(40), length) for length in (2, 13)]
        return [turn async for _, group in engine.generate(requests) for turn in group]

    return asyncio.run(turns())


def assert_plain(model, turns):
    for turn in turns:
        assert list(turn.logprobs) == pytest.approx(plain_logprobs(model, turn.prompt, turn.tokens).tolist(), abs=2e-4)


@pytest.fixture(autouse=True)
def small_caches(monkeypatch):
    monkeypatch.setattr(graphs, "_FIRST_CAPACITY", 6)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("architecture", ["qwen2", "mistral", "gemma2"])
def test_repeated_steps_give_the_plain_model_s_probabilities_as_caches_grow_and_rows_end(
    architecture, device, tiny_model
):
    model = ending_often(unsettled(tiny(architecture)))
    turns = sample(engine := engine_of(model, tiny_model, device))
    assert (engine.recorder.failure, 3 < engine.recorder.count < 10) == (None, True)
    assert max(len(turn.tokens) for turn in turns) > 24
    assert_plain(model, turns)


def test_later_turns_go_on_from_a_graphed_decoder_s_cache(tiny_model, monkeypatch):
    monkeypatch.setattr("verihub.engines.torch.engine._WORTH_A_GRAPH", 1)
    model = unsettled(tiny("mistral"))
    episodes = asyncio.run(play(engine := engine_of(model, tiny_model), 3, 3))
    assert engine.recorder.count >= 3
    assert_right(model, [turn for turns in episodes for turn in turns])


def test_a_step_that_cannot_be_recorded_is_run_as_it_is(tiny_model, caplog):
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    model = tiny(rope_parameters=rope).eval()
    turns = sample(engine := engine_of(model, tiny_model))
    assert (engine.recorder.count, caplog.text.count("waits for the device")) == (0, 1)
    assert_plain(model, turns)
