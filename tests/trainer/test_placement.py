"""Placement, staleness and faults, with stand-ins for the workers. tests/stack has the real ones."""

import asyncio
import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.shapes import shape
from tests.support import cli_here, episode, toy_recipe
from verihub import InputError, VerihubError
from verihub.core.types import Episode, Group, Request, Sampling, Task, Turn
from verihub.rollout.collector import ErrorBudget
from verihub.rollout.mixture import Mixture
from verihub.rollout.sources import GroupSource
from verihub.trainer.batch import collect_batch
from verihub.trainer.config.recipe_files import load_recipe
from verihub.trainer.planning.hardware import ClusterNode
from verihub.trainer.workers.handles import LocalHandle, WorkerLost
from verihub.trainer.workers.plan import make_plan
from verihub.trainer.workers.pool import EnginePool

EIGHT_GPUS = ClusterNode(cpus=96, gpus=8, memory=1e12, gpu_memory=80e9)


def plan(name, *overrides, nodes=(EIGHT_GPUS,)):
    return make_plan(load_recipe(name, overrides), shape("Qwen2.5-7B"), 4096, list(nodes))


def test_the_engine_is_colocated_by_default_only_in_one_process():
    one = plan("one-gpu", "lora=true").recipe
    assert (one.uses_ray, one.engine.colocate, one.dtype) == (False, True, "bfloat16")
    assert sum(bundle.gpus for bundle in plan("eight-gpus").bundles) == 8
    assert sum(bundle.gpus for bundle in plan("multi-node", nodes=[EIGHT_GPUS] * 2).bundles) == 16


def test_a_colocated_engine_shares_a_bundle_with_its_ranks():
    bundles = plan("eight-gpus", "engine.replicas=4", "engine.tensor_parallel=2").bundles
    assert [(bundle.gpus, bundle.ranks, bundle.replica) for bundle in bundles[:2]] == [(2, (0, 1), 0), (2, (2, 3), 1)]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["engine.colocate=false"], "It needs 16 GPUs"),
        (["engine.replicas=3"], "must equal learner.ranks (8)"),
        (["engine.tensor_parallel=8"], "must divide the model's 28 attention heads"),
        (["learner={backend: torch, ranks: 1}", "engine.replicas=1"], "learning needs 14"),
        (["engine.tensor_parallel=7"], "must divide the model's 4 key heads"),
        (["max_staleness=1"], "max_staleness must be 0"),
        (["sync=nccl"], "needs another sync.transport"),
        (["sync=ipc", "engine.colocate=false"], "it needs engine.colocate=true"),
        (["learner=torch"], "need learner.backend=deepspeed"),
    ],
)
def test_a_placement_that_cannot_work_is_refused(overrides, message):
    with pytest.raises(InputError, match=re.escape(message)):
        plan("eight-gpus", *overrides)


@pytest.mark.parametrize(
    ("name", "overrides", "transport"),
    [
        ("one-gpu", ["lora=true"], "direct"),
        ("eight-gpus", [], "ipc"),
        ("eight-gpus", ["sync=files"], "files"),
        ("eight-gpus", ["device=cpu"], "ray"),
        ("multi-node", ["sync=auto"], "nccl"),
        ("one-gpu", ["device=cpu", "sync=ipc"], "ipc"),
    ],
)
def test_weights_take_the_shortest_way_to_the_engines(name, overrides, transport):
    assert plan(name, *overrides, nodes=[EIGHT_GPUS] * 2).transport == transport


def test_an_engine_must_fit_on_one_node():
    with pytest.raises(InputError, match="each engine on one node"):
        plan(
            "multi-node",
            "engine={replicas: 1, tensor_parallel: 4}",
            "learner.ranks=2",
            nodes=[ClusterNode(96, 2, 1e12)] * 8,
        )


def test_dry_run_checks_everything_and_reads_no_weights(tiny_model, tmp_path):
    for path in tiny_model.iterdir():
        if path.suffix != ".safetensors":
            (tmp_path / path.name).write_bytes(path.read_bytes())
    result = cli_here("train", toy_recipe(tmp_path), "--dry-run", "--out", "run")
    assert "toy/a-v0: 67% of the mixture" in result.stdout
    assert not (tmp_path / "run").exists()


class UnevenCollector:
    """Each group takes as many turns of the event loop as `delays` says."""

    is_sampling, last_sampled, version, most_running, running = False, 0.0, 0, 0, 0

    def __init__(self, delays):
        self.delays = delays

    async def deliver(self, draws, n, sampling, groups, ranked):
        async def sample(draw, future):
            turn = Turn((1,), (2,), (0.0,), "", "stop", self.version)
            self.running += 1
            self.most_running = max(self.most_running, self.running)
            for _ in range(self.delays[draw.number % len(self.delays)]):
                await asyncio.sleep(0)
            self.running -= 1
            episodes = tuple(Episode((turn,), episode(reward).verdict) for reward in (0, 1))
            future.set_result(Group(draw.id, Task("?"), episodes, draw=draw.number))

        try:
            await asyncio.gather(*map(sample, draws, groups))
        finally:
            for group in groups:
                group.cancel()


def simulate(delays, max_staleness, restart_at=None):
    recipe = load_recipe("quickstart", [f"max_staleness={max_staleness}", "rollout.groups=3", "steps=12"])

    async def run():
        collector, batches = UnevenCollector(delays), []
        source = GroupSource(Mixture({"a": 1}, {"a": 999}, 0), collector, 2, Sampling(1))
        for step in range(1, 13):
            if step == restart_at:
                state, collector.running = source.state(), 0
                await source.close()
                source = GroupSource(Mixture({"a": 1}, {"a": 999}, 0), collector, 2, Sampling(1))
                source.restore(state)
            batches.append(await collect_batch(recipe, step, source, ErrorBudget(1)))
            collector.version = step
        return batches, source.state(), collector

    return asyncio.run(run())


@given(st.lists(st.integers(0, 60), min_size=1, max_size=9), st.integers(0, 3), st.none() | st.integers(2, 12))
def test_staleness_is_bounded_at_admission_and_at_use_and_every_task_has_one_fate(delays, max_staleness, restart_at):
    batches, state, collector = simulate(delays, max_staleness, restart_at)
    assert collector.most_running <= (max_staleness + 1) * 3
    assert sorted(scored.group.draw for batch in batches for scored in batch) == list(range(state["drawn"]["a"]))
    for version, batch in enumerate(batches):
        ages = [version - scored.group.policy_version for scored in batch if scored.fate == "trained"]
        assert len(ages) == 3
        assert max(ages) <= max_staleness


def test_a_straggler_is_dropped_as_stale_and_replaced():
    batches, _, _ = simulate([40, 1, 1, 1, 1, 1, 1, 1, 1], max_staleness=1)
    fates = Counter(scored.fate for batch in batches for scored in batch)
    assert (fates["trained"], fates["stale"] > 0) == (36, True)


def reply_to(seed):
    return Turn((1,), (seed,), (0.0,), "", "stop", 0)


class MortalReplica:
    def __init__(self, lives):
        self.lives = lives

    async def generate(self, requests):
        for index, request in reversed(list(enumerate(requests))):
            await asyncio.sleep(0)
            if (lives := self.lives) == 0:
                raise WorkerLost("engine died")
            self.lives = lives - 1
            yield index, [reply_to(request.seed)]


def serve(first_lives, later_lives):
    async def run():
        replicas = [LocalHandle(MortalReplica(lives)) for lives in first_lives]

        async def replace(slot):
            return LocalHandle(MortalReplica(later_lives))

        async def call(seeds):
            return sorted(
                [pair async for pair in engine_pool.generate([Request((1,), 2, Sampling(1), s) for s in seeds])]
            )

        engine_pool = EnginePool(replicas, replace, max_restarts=3)
        return await asyncio.gather(call(range(7)), call(range(10, 15))), engine_pool.restarts

    return asyncio.run(run())


@given(st.lists(st.integers(0, 9), min_size=1, max_size=3), st.integers(1, 9))
def test_the_engine_pool_answers_each_request_once_however_its_replicas_die(first_lives, later_lives):
    (first, second), restarts = serve(first_lives, later_lives)
    assert first == [(position, [reply_to(position)]) for position in range(7)]
    assert second == [(position, [reply_to(10 + position)]) for position in range(5)]
    assert restarts > 0 or sum(first_lives) >= 12


def test_a_replica_that_keeps_dying_stops_the_run():
    with pytest.raises(VerihubError, match="replaced 3 times"):
        serve([0], 0)


def test_calls_that_wait_for_a_replacement_share_its_failure():
    starts = []

    async def start(slot):
        starts.append(slot)
        await asyncio.sleep(0)
        raise WorkerLost("engine failed to load")

    async def run():
        pool = EnginePool([LocalHandle(MortalReplica(0))], start, max_restarts=3)
        calls = [anext(pool.generate([Request((1,), 1, Sampling(1), seed)])) for seed in range(50)]
        return await asyncio.gather(*calls, return_exceptions=True)

    assert {str(error) for error in asyncio.run(run())} == {
        "engine failed to load. It has been replaced 3 times to no avail."
    }
    assert len(starts) == 3
