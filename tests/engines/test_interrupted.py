"""Replies that go on across a weight update, on the torch engine."""

import asyncio
import copy

import pytest
import torch

from tests.models import plain_logprobs, save_tiny_model, tiny
from verihub import VerihubError
from verihub.core.types import Episode, EpisodeKey, Group, Request, Sampling, Task, TaskId, Turn, Verdict
from verihub.engines.settings import EngineSettings
from verihub.engines.torch.replica import TorchReplica
from verihub.models.settings import ModelSettings
from verihub.models.weights import text_weights
from verihub.rollout.records import episode_record


def replica_of(folder, rows=256, **settings):
    model = ModelSettings(model=str(save_tiny_model(folder)), device="cpu", dtype="float32", **settings)
    return TorchReplica(model, EngineSettings(max_rows=rows), 256, ahead=True)


async def replies(replica, *requests):
    return [turn async for _, turns in replica.generate(requests) for turn in turns]


async def update(replica, model, version):
    await replica.begin_update()
    replica.load(dict(text_weights(model)))
    replica.finish_update(version)


async def a_few_tokens():
    for _ in range(6):
        await asyncio.sleep(0)


LATER = {"episodes": (EpisodeKey(0, 0),), "is_later_turn": True}


@pytest.mark.parametrize(
    ("n", "options", "settings"),
    [(3, {}, {}), (3, {}, {"rows": 2}), (3, {}, {"share_prefix": False}), (1, LATER, {})],
    ids=["tuned", "few rows", "plain", "later turn"],
)
@torch.no_grad()
def test_each_token_has_the_probability_that_its_recorded_version_gives_it(n, options, settings, tmp_path):
    replica, models = replica_of(tmp_path, **settings), [tiny().eval()]
    for _ in range(2):
        models.append(copy.deepcopy(models[-1]))
        for weight in models[-1].parameters():
            weight += 0.03 * torch.randn_like(weight)

    async def interrupted():
        sampling = asyncio.create_task(replies(replica, Request((5, 6, 7), n, Sampling(30), 1, **options)))
        for version in (1, 2):
            await a_few_tokens()
            await update(replica, models[version], version)
        return await sampling

    turns = asyncio.run(interrupted())
    assert len(turns) == n
    assert [0, 1, 2] in [[version for version, _ in turn.version_runs] for turn in turns]
    for turn in turns:
        versions = [version for version, count in turn.version_runs for _ in range(count)]
        under = [plain_logprobs(model, turn.prompt, turn.tokens).tolist() for model in models]
        assert list(turn.logprobs) == pytest.approx([under[v][at] for at, v in enumerate(versions)], abs=1e-4)


def test_an_interruption_changes_no_token_and_a_short_call_overtakes_a_long_one(tmp_path):
    replica, long = replica_of(tmp_path), Request((5, 6, 7), 1, Sampling(60, 0.3), 1)

    async def run():
        [alone] = await replies(replica, long)
        sampling = asyncio.create_task(replies(replica, long))
        await a_few_tokens()
        await update(replica, tiny(), 1)
        await a_few_tokens()
        short = await replies(replica, Request((9,), 2, Sampling(4, 0.3), 2))
        assert (len(short), sampling.done()) == (2, False)
        return alone, *await sampling

    alone, interrupted = asyncio.run(run())
    assert (interrupted.tokens, len(interrupted.updates)) == (alone.tokens, 1)


def test_a_weight_that_did_not_come_is_named(tmp_path):
    replica, weights = replica_of(tmp_path), dict(text_weights(tiny()))
    del weights["model.norm.weight"]
    asyncio.run(replica.begin_update())
    replica.load(weights)
    with pytest.raises(VerihubError, match=r"left model\.norm\.weight without"):
        replica.finish_update(1)


def test_an_episode_s_record_has_its_tokens_versions_where_there_are_several():
    def record(*turns):
        episode = Episode(turns, Verdict(reward=1.0))
        return episode_record(Group(TaskId("a", "train", 0), Task("?"), (episode,)), episode)

    first = Turn((1,), (2,) * 5, (0.0,) * 5, "", "stop", 3, updates=((2, 4),))
    second, third = (Turn((1,), (2,), (0.0,), "", "stop", version) for version in (4, 6))
    assert record(first, second, third)["token_versions"] == [(3, 2), (4, 4), (6, 1)]
    assert "token_versions" not in record(second, second)
