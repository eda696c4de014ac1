"""Time the driver's work on a batch of the `dapo` recipe's size: from scored groups to every rank having its share.

The replies are synthetic, and are held as the engines deliver them. With --ray the ranks' shares go through a private
Ray instance to a few actors that stand in for the 128, so start that inside scripts/loopback. Without it they are
pickled. The peer is the whole batch pickled as Python numbers, which is timed on one update for one rank.
"""

import argparse
import asyncio
import contextlib
import json
import pickle
import resource
import time
from array import array
from types import SimpleNamespace

import numpy as np

from verihub.core.types import Episode, Group, Task, TaskId, Turn, Verdict
from verihub.trainer.algorithms.credit import plan_updates
from verihub.trainer.batch import score_group
from verihub.trainer.config.recipe_files import load_recipe
from verihub.trainer.learners.packing import Packer
from verihub.trainer.metrics.step import LearnStats
from verihub.trainer.workers.group import WorkerGroup
from verihub.trainer.workers.handles import LocalHandle
from verihub.trainer.workers.pool import EnginePool

VOCABULARY, ACTORS = 152_064, 2


class Rank:
    def __init__(self, budget):
        self.budget = budget

    def packer(self):
        return Packer(self.budget, True, {}, never_empty=True)

    def learn(self, shares, envs, lr, critic_lr):
        """Counts what it was given. Unpacking is each rank's own work, and they do it side by side."""
        stats = LearnStats()
        stats.tokens["sent"] = sum(len(share._numbers) for share in shares)
        return stats


class Pickled(LocalHandle):
    async def _call(self, name, args, kwargs):
        return await super()._call(name, pickle.loads(pickle.dumps(args, protocol=5)), kwargs)


def scored_groups(recipe, mean_tokens):
    rng, rollout, compact = np.random.default_rng(0), recipe.rollout, EnginePool([], None, 0)._compact
    for number in range(rollout.groups):
        prompt, episodes = tuple(rng.integers(VOCABULARY, size=rollout.max_prompt_tokens).tolist()), []
        for own in range(rollout.group_size):
            drawn = rng.lognormal(np.log(mean_tokens) - 0.18, 0.6) if mean_tokens else rollout.max_tokens
            length = int(min(drawn, rollout.max_tokens))
            tokens, logprobs = rng.integers(VOCABULARY, size=length), -rng.random(length, np.float32)
            turn = compact(Turn(prompt, tuple(tokens.tolist()), array("f", logprobs.tobytes()), "", "stop", 0))
            episodes.append(Episode((turn,), Verdict(reward=float(own % 2))))
        group = Group(TaskId("math/dapo-17k-v0", "train", number), Task("?"), tuple(episodes))
        yield score_group(group, "trained", recipe.algorithm, rollout.max_tokens)


async def ray_ranks(recipe, cleanup):
    from verihub.trainer.workers.ray.connection import import_ray, start_private

    ray = import_ray(private=True)
    from verihub.trainer.workers.ray.actors import LearnerActor, RayHandle

    cleanup.enter_context(start_private(ray, ACTORS, 0))
    cleanup.callback(ray.shutdown)
    actors = [RayHandle(f"rank {number}", LearnerActor, num_cpus=1) for number in range(ACTORS)]
    for actor in actors:
        await actor.build(Rank, recipe.learner.micro_batch_tokens)
        await actor.call(Rank.packer)  # It imports what a share needs.
    return actors * (recipe.learner.ranks // ACTORS)


async def measure(args):
    recipe = load_recipe("dapo", [])
    with contextlib.ExitStack() as cleanup:
        pickled = [Pickled(Rank(recipe.learner.micro_batch_tokens))] * recipe.learner.ranks
        ranks = await ray_ranks(recipe, cleanup) if args.ray else pickled
        batch = list(scored_groups(recipe, args.mean_tokens))
        workers = WorkerGroup(SimpleNamespace(recipe=recipe, transport="ray"), ranks, [])
        started = time.perf_counter()
        updates = plan_updates(batch, recipe.algorithm, recipe.rollout.max_tokens)
        stats = await workers.learn(updates, 0.0, 0.0)
        seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    assert stats.tokens["sent"] == sum(episode.length for scored in batch for episode in scored.group.episodes)
    plain = [(sample.prompt, sample.tokens, tuple(sample.sampled_logprobs)) for sample in updates[0]]
    started = time.perf_counter()
    pickle.dumps(plain, protocol=5)
    whole = (time.perf_counter() - started) * len(updates) * len(ranks)
    return {
        "ranks": len(ranks),
        "reply_tokens": stats.tokens["sent"],
        "seconds": round(seconds, 1),
        "driver_peak_gb": round(peak / 1e9, 2),
        "speedup_over_whole_batches": round(whole / seconds),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mean-tokens", type=int, help="of a reply; by default every one is as long as it may be")
    parser.add_argument("--ray", action="store_true")
    print(json.dumps(asyncio.run(measure(parser.parse_args()))))
