"""Sample from the policy in this process."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from verihub.core.types import EpisodeKey, Request, Sampling, Turn
from verihub.engines.replies import GrowingReply
from verihub.engines.settings import EngineSettings
from verihub.engines.torch import seats
from verihub.engines.torch.decoders import Decoder, PlainDecoder, SharedDecoder, sample
from verihub.engines.torch.kept import KeptEpisodes
from verihub.models.kernels.layers import Layers, sampling_layers
from verihub.models.policy import Policy
from verihub.models.tokenizer import Tokenizer

_GPU_STRETCH = 16
_GATHERING_SECONDS = 0.01
"""Before a batch of later turns, so that it is not begun for the first of many quick tools alone."""


@dataclass(eq=False, slots=True)
class _Call:
    results: asyncio.Queue[tuple[int, list[Turn]] | Exception] = field(default_factory=asyncio.Queue)


@dataclass(frozen=True, slots=True)
class _Job:
    call: _Call
    position: int
    request: Request

    def finish(self, turns: list[Turn]) -> None:
        self.call.results.put_nowait((self.position, turns))


class TorchEngine:
    """One task does the work of all calls. A call's first turns are batched with no other call's."""

    def __init__(self, policy: Policy, tokenizer: Tokenizer, settings: EngineSettings) -> None:
        self._policy, self._tokenizer, self._settings = policy, tokenizer, settings
        on_cpu = policy.device.type == "cpu"
        self.stretch = 1 if on_cpu else _GPU_STRETCH
        """Tokens between two looks at which replies have ended. Each look makes a GPU wait."""
        self.seats = min(seats.seat_count(policy.model), settings.max_rows) if on_cpu and policy.shares_prefix else 0
        """For later turns. With none, those that are ready make a batch, as first turns do."""
        self.kept, self._kept_version = KeptEpisodes(settings.max_rows), policy.version
        self._calls: set[_Call] = set()
        self._first_turns: deque[list[_Job]] = deque()
        self._later_turns: list[_Job] = []
        self._worker: asyncio.Task[None] | None = None

    async def generate(self, requests: Sequence[Request]) -> AsyncIterator[tuple[int, list[Turn]]]:
        if self._kept_version != self._policy.version:
            self._kept_version = self._policy.version
            self.kept.clear()
        self.kept.admit(episode for request in requests for episode in request.episodes)
        self._calls.add(call := _Call())
        jobs = [_Job(call, position, request) for position, request in enumerate(requests)]
        if first_turns := [job for job in jobs if not job.request.is_later_turn]:
            self._first_turns.append(first_turns)
        self._later_turns += (job for job in jobs if job.request.is_later_turn)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        try:
            for _ in jobs:
                if isinstance(result := await call.results.get(), Exception):
                    raise result
                yield result
        finally:
            self._calls.remove(call)
            if not self._calls and not self._worker.done():
                await asyncio.wait([self._worker])  # It stops at its next step, and must before the weights change.

    async def forget(self, episodes: Sequence[EpisodeKey]) -> None:
        self.kept.forget(episodes)

    async def _work(self) -> None:
        """Nothing is awaited after the last result, so the model is itself again before that is read."""
        try:
            with sampling_layers(self._policy) as layers:
                while self._first_turns or self._later_turns:
                    if self._first_turns:
                        await self._sample_together(self._first_turns.popleft(), layers)
                    elif self.seats:
                        await self._sample_in_seats(layers)
                    elif self._policy.shares_prefix:
                        await asyncio.sleep(_GATHERING_SECONDS)
                        jobs, self._later_turns = self._later_turns, []
                        await self._sample_together(jobs, layers)
                    else:
                        await self._sample_together([self._later_turns.pop(0)], layers)
        except Exception as error:
            for call in self._calls:
                call.results.put_nowait(error)
        finally:
            self._first_turns.clear()
            self._later_turns.clear()

    def _is_wanted(self, job: _Job) -> bool:
        return job.call in self._calls

    async def _sample_together(self, jobs: list[_Job], layers: Layers) -> None:
        held: list[tuple[_Job, list[Turn]]] = []
        for batch in self._batches(jobs):
            stretches, left = self._decode([job.request for job in batch], layers), len(batch)
            calls = {job.call for job in batch}
            while left:
                await asyncio.sleep(0)  # Lets tools, verification and Ctrl-C in.
                if calls.isdisjoint(self._calls):
                    break
                finished = next(stretches)
                left -= len(finished)
                held += [(batch[place], turns) for place, turns in finished]
                # On CPU, verifiers would take cores from the sampler and slow it by more than they gain.
                while held and self._policy.device.type != "cpu":
                    _Job.finish(*held.pop())
        for job, turns in held:
            job.finish(turns)

    async def _sample_in_seats(self, layers: Layers) -> None:
        """A turn begins as soon as its episode's seat is free."""
        policy = self._policy
        taken: dict[int, tuple[_Job, seats.Seated]] = {}
        while taken or (self._later_turns and not self._first_turns):
            await asyncio.sleep(0)
            taken = {seat: pair for seat, pair in taken.items() if self._is_wanted(pair[0])}
            waiting, self._later_turns = self._later_turns, []
            with torch.no_grad(), policy.autocast():
                for job in filter(self._is_wanted, waiting):
                    [episode] = job.request.episodes
                    if (seat := episode.place % self.seats) in taken or self._first_turns:
                        self._later_turns.append(job)
                    else:
                        reply = GrowingReply(job.request, 0, self._tokenizer)
                        taken[seat] = (
                            job,
                            seats.prefilled(layers, reply, self.kept.take_past(episode, job.request.prompt)),
                        )
                if taken:
                    seats.step(layers, [taken[seat][1] if seat in taken else None for seat in range(self.seats)])
            for seat in [seat for seat, (_, seated) in taken.items() if seated.reply.finished]:
                job, seated = taken.pop(seat)
                turn = seated.reply.turn(policy.version)
                self.kept.put(job.request.episodes[0], turn.prompt + turn.tokens[:-1], seated.past)
                job.finish([turn])

    def _batches(self, jobs: Sequence[_Job]) -> Iterator[list[_Job]]:
        batch: list[_Job] = []
        rows = 0
        for job in sorted(jobs, key=lambda job: _distribution(job.request)):
            if batch and not (self._policy.shares_prefix and self._fits(job.request, batch[0].request, rows)):
                yield batch
                batch, rows = [], 0
            batch.append(job)
            rows += job.request.n
        if batch:
            yield batch

    def _fits(self, request: Request, first: Request, rows: int) -> bool:
        return _distribution(request) == _distribution(first) and rows + request.n <= self._settings.max_rows

    def _decoder(self, requests: list[Request], layers: Layers) -> Decoder:
        later = [(request.episodes[0], request.prompt) for request in requests if request.is_later_turn]
        if self._policy.shares_prefix:
            return SharedDecoder(layers, requests, self._policy.device, [self.kept.take_past(*each) for each in later])
        return PlainDecoder(self._policy.model, requests[0], self.kept.take_cache(*later[0]) if later else None)

    def _decode(self, requests: list[Request], layers: Layers) -> Iterator[list[tuple[int, list[Turn]]]]:
        """After each stretch of tokens, yield the groups that it finished."""
        policy, decoder = self._policy, self._decoder(requests, layers)
        # The plain path's cache can be kept only at the very token that ends a reply.
        stretch = 1 if requests[0].episodes and not policy.shares_prefix else self.stretch
        groups = [
            [GrowingReply(request, number, self._tokenizer) for number in range(request.n)] for request in requests
        ]
        episodes = {
            reply: key for group in groups for reply, key in zip(group, group[0].request.episodes, strict=False)
        }
        rows = [(place, reply) for place, group in enumerate(groups) for reply in group]
        last: Tensor | None = None
        while rows:
            length = min(stretch, *(reply.room for _, reply in rows))
            draws = torch.tensor([[reply.draw() for _, reply in rows] for _ in range(length)], device=policy.device)
            with torch.no_grad(), policy.autocast():
                tokens, logprobs = sample_stretch(decoder, last, draws, requests[0].sampling)
            for row, ((_, reply), *own) in enumerate(zip(rows, tokens.T.tolist(), logprobs.T.tolist(), strict=True)):
                reply.extend(*own)
                if reply in episodes and reply.finished and self.kept.has_place(episodes[reply]):
                    turn = reply.turn(policy.version)
                    read = turn.prompt + turn.tokens[:-1]
                    self.kept.put(episodes[reply], read, decoder.state(row, len(read)))
            last, touched = tokens[-1], sorted({place for place, reply in rows if reply.finished})
            if touched:
                kept = _compact([not reply.finished for _, reply in rows])
                rows, last = [rows[row] for row in kept], last[kept]
                decoder.keep(kept)
            yield [
                (place, [reply.turn(policy.version) for reply in groups[place]])
                for place in touched
                if all(reply.finished for reply in groups[place])
            ]


def _distribution(request: Request) -> tuple[float, float]:
    """What the requests of a batch have in common. A mixture's come interleaved, so they are sorted by it."""
    return request.sampling.temperature, request.sampling.top_p


def sample_stretch(decoder: Decoder, last: Tensor | None, draws: Tensor, sampling: Sampling) -> tuple[Tensor, Tensor]:
    """Tokens and log-probabilities, [stretch, rows] like `draws`. Nothing in here waits for the device."""
    tokens, logprobs = [], []
    for own in draws:
        last, chosen = sample(decoder.prefill() if last is None else decoder.step(last), own, sampling)
        tokens.append(last)
        logprobs.append(chosen)
    return torch.stack(tokens), torch.stack(logprobs)


def _compact(alive: list[bool]) -> list[int]:
    """The live rows, with holes filled from the end so that few caches have to move."""
    count = sum(alive)
    movers = (row for row in range(count, len(alive)) if alive[row])
    return [row if alive[row] else next(movers) for row in range(count)]
