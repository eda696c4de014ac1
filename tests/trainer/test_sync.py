"""Weights from a learner to an engine with its own copy, and what is said when they do not get there."""

import asyncio
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from tests.models import save_tiny_model
from tests.support import toy_recipe
from verihub import VerihubError
from verihub.core.types import Request, Sampling
from verihub.engines.transfer import Listing
from verihub.trainer.config.recipe_files import load_recipe
from verihub.trainer.freshness import Freshness
from verihub.trainer.samples import Sample
from verihub.trainer.workers.group import WorkerGroup
from verihub.trainer.workers.handles import LocalHandle, WorkerLost
from verihub.trainer.workers.local import LearnerWorker, build_replica


def plan_for(model, *settings, transport="direct"):
    recipe = load_recipe(str(toy_recipe(model)), ["device=cpu", "dtype=float32", "sync.bucket_mb=1", *settings])
    return SimpleNamespace(recipe=recipe, max_length=64, transport=transport)


def moved(plan, by=0.05):
    worker = LearnerWorker(plan, Path("sync"))
    torch.manual_seed(1)
    for weight in worker.learner.policy.trainable().values():
        weight.data += by * torch.randn_like(weight)
    return worker


async def gap(workers):
    turns = [
        turn async for _, each in workers.engine.generate([Request((1, 2, 3), 4, Sampling(8), 0)]) for turn in each
    ]
    return await workers.gap([Sample(turn.prompt, turn.tokens, turn.logprobs, 0, 0, "") for turn in turns])


@pytest.mark.parametrize("transport", ["direct", "files", "ipc"])
def test_an_adapter_on_fused_experts_reaches_the_engine(transport, tmp_path):
    model = save_tiny_model(tmp_path / "model", "mixtral", num_local_experts=4)
    plan = plan_for(model, "lora.rank=2", transport=transport)
    worker = moved(plan)
    assert any("experts" in name for name in worker.learner.policy.trainable())

    async def gaps():
        workers = WorkerGroup(plan, [LocalHandle(worker)], [LocalHandle(build_replica(plan))])
        stale = await gap(workers)
        await workers.start()
        return stale, await gap(workers)

    stale, fresh = asyncio.run(gaps())
    assert fresh < 1e-5 < 1e-2 < stale


def test_in_bf16_an_adapter_s_small_change_is_not_rounded_away(tiny_model):
    learner = LearnerWorker(plan_for(tiny_model, "lora.rank=2", "dtype=bfloat16"), Path("sync")).learner
    name = "model.layers.0.mlp.up_proj"
    layer = learner.policy.model.get_submodule(name)
    layer.lora_B["default"].weight.data.normal_(std=1e-4)
    wanted, base = layer.get_delta_weight("default").detach().flatten(), layer.base_layer.weight.float()
    sent, again = (dict(learner.engine_weights())[f"{name}.weight"] for _ in range(2))

    def kept(merged):
        return ((merged.float() - base).flatten() @ wanted / (wanted @ wanted)).item()

    assert kept((base + wanted.view_as(base)).bfloat16()) < 0.3
    assert kept(sent) == pytest.approx(1, abs=0.2)
    assert torch.equal(sent, again)


def test_a_bucket_of_mixed_types_and_sizes_is_whole_after_packing():
    bucket = {"a": torch.randn(3, 5).bfloat16(), "b": torch.randn(()), "c": torch.arange(7), "d": torch.randn(0)}
    listing = Listing(bucket)
    torch.testing.assert_close(listing.views(listing.packed(bucket, torch.device("cpu"))), bucket, atol=0, rtol=0)


class Broken(LocalHandle):
    async def _call(self, name, args, kwargs):
        if name == "load":
            raise WorkerLost("engine 0 failed (KeyError: 'w13')")
        return await super()._call(name, args, kwargs)


def test_an_engine_s_own_error_stops_the_start_and_is_what_a_failed_replacement_says(tiny_model):
    plan = plan_for(tiny_model)

    async def respawn(slot):
        return Broken(build_replica(plan))

    workers = WorkerGroup(plan, [LocalHandle(moved(plan))], [Broken(build_replica(plan))], respawn)
    with pytest.raises(VerihubError, match="KeyError: 'w13'"):
        asyncio.run(workers.start())
    workers._pool._pool.workers[0] = None
    with pytest.raises(VerihubError, match=r"KeyError: 'w13'.*replaced 3 times"):
        asyncio.run(gap(workers))


@pytest.mark.parametrize(
    ("rounding", "gaps", "stops"),
    [(0.015, [0.08, 0.08], True), (0.015, [0.08, 0.03], False), (0.05, [0.08], False), (0.15, [0.25, 0.25], True)],
)
def test_in_bf16_the_limit_follows_the_rounding_seen_at_the_start(rounding, gaps, stops, tiny_model):
    async def next_gap(samples):
        return gaps.pop(0)

    recipe = plan_for(tiny_model, "dtype=bfloat16").recipe
    check = Freshness(recipe, SimpleNamespace(gap=next_gap), None, rounding).check([object()], 200)
    if stops:
        with pytest.raises(VerihubError, match="stale"):
            asyncio.run(check)
    else:
        assert asyncio.run(check) is not None
    assert not gaps


def test_weights_that_stay_quantised_are_not_sent_to_vllm(tiny_model):
    learner = LearnerWorker(plan_for(tiny_model), Path("sync")).learner
    learner.policy.model.config.quantization_config = {"quant_method": "gptq"}
    with pytest.raises(VerihubError, match="unquantised release"):
        next(learner.engine_weights(as_in_files=True))
