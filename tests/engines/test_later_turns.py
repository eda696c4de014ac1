"""The torch engine computes no earlier turn again, and on a CPU no turn depends on when the others come."""

import asyncio
import copy
import random

import pytest
import torch

from tests.models import END, plain_logprobs, tiny, unsettled
from verihub.core.types import EpisodeKey, Request, Sampling
from verihub.engines.settings import EngineSettings
from verihub.engines.torch import seats
from verihub.engines.torch.engine import TorchEngine
from verihub.engines.torch.replica import TorchReplica
from verihub.models.policy import Policy
from verihub.models.settings import ModelSettings
from verihub.models.tokenizer import Tokenizer
from verihub.trainer.workers.handles import LocalHandle
from verihub.trainer.workers.pool import EnginePool

SAMPLING = Sampling(5, temperature=0.8)
PROMPT = tuple(range(20, 50))


@pytest.fixture(scope="module")
def tokenizer(tiny_model):
    tokenizer = Tokenizer(str(tiny_model))
    tokenizer.end_tokens = frozenset({END, *range(40)})  # So that replies end at many lengths.
    return tokenizer


def engine_for(model, tokenizer, dtype=torch.float32, **settings):
    return TorchEngine(Policy(model, max_length=1024, compute_dtype=dtype), tokenizer, EngineSettings(**settings))


def counted(model):
    """The tokens that the model reads from now on. An empty seat reads token 0."""
    read = []
    model.get_input_embeddings().register_forward_hook(lambda _, args, __: read.append(int(args[0].count_nonzero())))
    return read


async def replies(engine, request):
    [(_, turns)] = [each async for each in engine.generate([request])]
    return turns


async def play(engine, n, turns, between=None, batch=0):
    async def episode(key, turn):
        played, rng = [turn], random.Random(key.place)
        for number in range(1, turns):
            prompt = turn.prompt + turn.tokens + tuple(rng.randrange(1, 256) for _ in range(rng.randrange(12)))
            prompt = (between and await between(key, number, prompt)) or prompt
            request = Request(prompt, 1, SAMPLING, 100 * key.place + number, episodes=(key,), is_later_turn=True)
            played += [turn := (await replies(engine, request))[0]]
        return played

    keys = tuple(EpisodeKey(batch, place) for place in range(n))
    return await asyncio.gather(
        *map(episode, keys, await replies(engine, Request(PROMPT, n, SAMPLING, 0, episodes=keys)))
    )


@torch.no_grad()
def assert_right(model, turns):
    for turn in turns:
        expected = plain_logprobs(model, turn.prompt, turn.tokens, SAMPLING.temperature)
        assert list(turn.logprobs) == pytest.approx(expected.tolist(), abs=1e-4)


def length(episode):
    return len(episode[-1].prompt + episode[-1].tokens)


@pytest.mark.parametrize(
    ("architecture", "batched", "device"),
    [
        *((name, False, "cpu") for name in ("qwen3", "gpt2", "mistral", "bloom")),
        ("llama", True, "cpu"),
        pytest.param("llama", True, "cuda", marks=pytest.mark.gpu),
    ],
)
def test_twenty_turns_are_read_once(architecture, batched, device, tokenizer):
    plain = unsettled(tiny(architecture)).to(device)
    engine = engine_for(model := copy.deepcopy(plain), tokenizer)
    if batched:
        engine.seats, engine.stretch = 0, 1
    read = counted(model)
    episodes = asyncio.run(play(engine, 2, 20))
    # On the plain path, a first reply that has ended rides along with the other.
    assert sum(map(length, episodes)) / 2 < sum(read) <= sum(map(length, episodes)) + SAMPLING.max_tokens
    assert_right(plain, [turn for episode in episodes for turn in episode[::3]])


@pytest.mark.parametrize(
    ("architecture", "stretch"), [("llama", 1), ("llama", 4), ("gemma2", 4), ("gpt_oss", 4), ("mamba", 1)]
)
def test_a_turn_is_right_after_its_history_is_rewritten_or_the_weights_change(architecture, stretch, tokenizer):
    engine = engine_for(model := unsettled(tiny(architecture)), tokenizer)
    if stretch > 1:  # As on a GPU.
        engine.seats, engine.stretch = 0, stretch

    async def rewrite(key, number, prompt):
        return prompt[:10] + prompt[12:] if number == 2 else None

    episodes = asyncio.run(play(engine, 3, 4, rewrite))
    assert_right(model, [turn for episode in episodes for turn in episode])
    for weight in model.parameters():
        weight.data *= 1.2
    engine._policy.version += 1
    last = episodes[0][-1]
    request = Request(last.prompt + last.tokens, 1, SAMPLING, 0, episodes=(EpisodeKey(0, 0),), is_later_turn=True)
    assert_right(model, asyncio.run(replies(engine, request)))
    assert len(engine.kept) == (architecture != "mamba")


def test_a_draft_is_what_followed_the_prompts_end_when_it_last_came():
    assert seats.draft_after((1, 2, 3, 40, 1, 2, 3, 50, 51, 1, 2, 3)) == (50, 51, 1, 2, 3)
    assert seats.draft_after((9, 2, 3, 40, 1, 2, 3)) == seats.draft_after((1,)) == ()


@pytest.mark.parametrize("architecture", ["llama", "gemma2"])
@pytest.mark.parametrize("right", [0, 2, 30])
def test_a_draft_saves_passes_while_it_is_right_and_changes_no_token(architecture, right, tiny_model, monkeypatch):
    model, tokenizer, sampling = unsettled(tiny(architecture)), Tokenizer(str(tiny_model)), Sampling(12, 0.8)
    tokenizer.end_tokens, read, key = frozenset(), counted(model), EpisodeKey(0, 0)

    def two_turns():
        engine, prompt, turns = engine_for(model, tokenizer), PROMPT, []
        for seed in range(2):
            read.clear()
            turns += asyncio.run(
                replies(engine, Request(prompt, 1, sampling, seed, episodes=(key,), is_later_turn=True))
            )
            prompt += (*turns[-1].tokens, 60 + seed)
        return turns

    plain = two_turns()
    drafts = {turn.prompt: (*turn.tokens[:right], 256, 256) for turn in plain}
    monkeypatch.setattr(seats, "draft_after", drafts.get)
    drafted = two_turns()
    assert len(read) == max(1, 12 - right)
    assert [turn.tokens for turn in drafted] == [turn.tokens for turn in plain]
    assert_right(model, drafted)


def test_only_so_many_episodes_are_kept_and_each_until_it_ends(tokenizer):
    engine = engine_for(model := tiny().eval(), tokenizer, max_rows=2)
    assert_right(model, [turn for episode in asyncio.run(play(engine, 4, 3)) for turn in episode])
    assert len(engine.kept) == 2
    asyncio.run(engine.forget([EpisodeKey(0, place) for place in range(4)]))
    assert len(engine.kept) == 0
    asyncio.run(play(engine, 1, 2, batch=1))
    assert len(engine.kept) == 1


@pytest.mark.parametrize(
    ("architecture", "dtype", "max_rows"),
    [
        ("qwen2", torch.float32, 256),
        ("gpt2", torch.float32, 4),
        ("llama", torch.bfloat16, 256),
        pytest.param("mixtral", torch.float32, 256, marks=pytest.mark.long),
        pytest.param("gemma2", torch.float32, 256, marks=pytest.mark.long),
    ],
)
def test_the_order_in_which_tools_answer_changes_no_bit(architecture, dtype, max_rows, tokenizer):
    model = unsettled(tiny(architecture))

    def played(seed):
        rng = random.Random(seed)

        async def dawdle(*_):
            for _ in range(rng.randrange(1 + 20 * seed)):
                await asyncio.sleep(0)

        return asyncio.run(play(engine_for(model, tokenizer, dtype, max_rows=max_rows), 18, 3, dawdle))

    assert played(0) == played(3)


def test_an_episode_stays_with_its_replica_until_an_update_drops_what_was_kept(tiny_model):
    settings = ModelSettings(model=str(tiny_model), device="cpu", dtype="float32")
    replicas = [TorchReplica(settings, EngineSettings(), 1024) for _ in range(2)]
    pool, read = EnginePool(list(map(LocalHandle, replicas)), None, 0), [counted(r._policy.model) for r in replicas]

    async def exercise():
        played = await asyncio.gather(play(pool, 3, 4), play(pool, 1, 4, batch=1))
        assert [len(each._engine.kept) for each in replicas] == [3, 1]
        assert all(sum(own) <= sum(map(length, episodes)) for own, episodes in zip(read, played, strict=True))
        await pool.forget([EpisodeKey(0, 0), EpisodeKey(1, 0)])
        assert [len(each._engine.kept) for each in replicas] == [2, 0]

        await replicas[0].begin_update()
        assert len(replicas[0]._engine.kept) == 0

    asyncio.run(exercise())
