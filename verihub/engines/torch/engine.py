"""Sample from the policy in this process."""

import asyncio
import itertools
from collections import deque
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import nullcontext

import torch
from torch import Tensor

from verihub.core.types import EpisodeKey, Request, Sampling, Turn
from verihub.engines.replies import GrowingReply
from verihub.engines.settings import EngineSettings
from verihub.engines.torch import seats
from verihub.engines.torch.decoders import Decoder, PlainDecoder, SharedDecoder
from verihub.engines.torch.graphs import GraphedDecoder, Recorder
from verihub.engines.torch.jobs import Call, Job, Part, rows_of
from verihub.engines.torch.kept import KeptEpisodes
from verihub.engines.torch.sampling import sample
from verihub.engines.torch.steering import Steering, is_steered
from verihub.models.kernels.layers import Layers, fused_layers, own_layers
from verihub.models.policy import Policy
from verihub.models.tokenizer import Tokenizer

_GPU_STRETCH = 16
_WORTH_A_GRAPH = 32
"""The shortest reply, in tokens, that is worth a graph. Recording a step takes as long as several steps do."""
_GATHERING_SECONDS = 0.01
"""The wait before a batch of later turns, so that it does not begin when only the first of many tools has answered."""


class TorchEngine:
    """One task does the work of all calls. A call's first turns are batched with no other call's, unless `ahead`."""

    def __init__(self, policy: Policy, tokenizer: Tokenizer, settings: EngineSettings, *, ahead: bool = False) -> None:
        """With `ahead`, it samples while the learner works, so no call should wait for another's longest reply."""
        self._policy, self._tokenizer, self._settings, self._ahead = policy, tokenizer, settings, ahead
        on_cpu = policy.device.type == "cpu"
        self.stretch = 1 if on_cpu else _GPU_STRETCH
        """Tokens between two looks at which replies have ended. Each look makes a GPU wait."""
        self.seats = min(seats.seat_count(policy.model), settings.max_rows) if on_cpu and policy.shares_prefix else 0
        """How many fixed rows later turns get. With none, those that are ready make a batch, as first turns do."""
        is_eager = on_cpu or settings.options.get("enforce_eager") or seats.has_experts(policy.model)
        self.recorder = None if is_eager else Recorder(policy.device)
        self.kept, self._kept_version = KeptEpisodes(settings.max_rows), policy.version
        self._fused: Layers | None = None
        """They hold a packed copy of the weights."""
        self._calls: set[Call] = set()
        self._first_turns: deque[list[Job]] = deque()
        self._later_turns: list[Job] = []
        self._worker: asyncio.Task[None] | None = None
        self._is_paused = False

    async def generate(self, requests: Sequence[Request]) -> AsyncIterator[tuple[int, list[Turn]]]:
        self.kept.admit(episode for request in requests for episode in request.episodes)
        self._calls.add(call := Call())
        jobs = [
            Job(call, position, request, [GrowingReply(request, n, self._tokenizer) for n in range(request.n)])
            for position, request in enumerate(requests)
        ]
        for job in jobs:
            if not job.rows:  # Its prefix is a whole reply.
                job.finish()
        self._queue([job for job in jobs if job.rows])
        self._start()
        try:
            for _ in jobs:
                if isinstance(result := await call.results.get(), Exception):
                    raise result
                yield result
        finally:
            self._calls.remove(call)
            if not self._calls:
                await self._stopped()  # It stops at its next step, and must before the weights change.

    async def forget(self, episodes: Sequence[EpisodeKey]) -> None:
        self.kept.forget(episodes)

    async def pause(self) -> None:
        """Stop between two tokens, so that the weights may change. Replies keep their tokens, and lose their caches."""
        self._is_paused = True
        await self._stopped()
        self.drop_copies()

    def drop_copies(self) -> None:
        """Let go of all that came from the weights as they are now, since they are about to change."""
        self.kept.clear()
        self._fused = None

    def resume(self) -> None:
        self._is_paused = False
        self._start()

    def _start(self) -> None:
        if not self._is_paused and (self._worker is None or self._worker.done()):
            self._worker = asyncio.create_task(self._work())

    async def _stopped(self) -> None:
        if self._worker and not self._worker.done():
            await asyncio.wait([self._worker])

    def _queue(self, jobs: Sequence[Job], *, first: bool = False) -> None:
        """A later turn that has begun has no kept cache to go on from, so it is read like a first turn."""
        if whole := [job for job in jobs if job.is_begun or not job.request.is_later_turn]:
            self._first_turns.insert(0 if first else len(self._first_turns), whole)
        self._later_turns += (job for job in jobs if job.request.is_later_turn and not job.is_begun)

    async def _work(self) -> None:
        """Nothing is awaited after the last result, so the model is itself again before that is read."""
        if self._kept_version != self._policy.version:
            self._kept_version = self._policy.version
            self.drop_copies()
        try:
            self._fused = self._fused or fused_layers(self._policy)
            with nullcontext(self._fused) if self._fused else own_layers(self._policy) as layers:
                while (self._first_turns or self._later_turns) and not self._is_paused:
                    if self._first_turns:
                        count = len(self._first_turns) if self._ahead else 1
                        await self._sample_together(
                            [j for _ in range(count) for j in self._first_turns.popleft()], layers
                        )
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
            if not self._is_paused:
                self._first_turns.clear()
                self._later_turns.clear()

    def _is_wanted(self, job: Job) -> bool:
        return job.call in self._calls

    def _gives_way(self, jobs: Sequence[Job]) -> bool:
        """Whether these jobs should stop for an update, or to join first turns that are urgent or outnumber them."""
        if self._is_paused or not (self._ahead and self._first_turns and self._policy.shares_prefix):
            return self._is_paused
        waiting = list(itertools.chain(*self._first_turns))
        return any(job.request.urgent for job in waiting) or rows_of(waiting) >= rows_of(jobs)

    async def _sample_together(self, jobs: list[Job], layers: Layers) -> None:
        # On CPU, verifiers would take cores from the sampler and slow it by more than they gain.
        holds, held = self._policy.device.type == "cpu" and not self._ahead, []
        for batch in self._batches(jobs):
            stretches, left = self._decode(batch, layers), sum(len(part.replies) for part in batch)
            calls = {part.job.call for part in batch}
            while left:
                await asyncio.sleep(0)  # Lets tools, verification, updates and Ctrl-C in.
                if calls.isdisjoint(self._calls) or self._gives_way(jobs):
                    break
                left, finished = next(stretches)
                held += finished
                while held and not holds:
                    held.pop().finish()
            if left and not calls.isdisjoint(self._calls):
                self._queue([job for job in jobs if job.rows and self._is_wanted(job)], first=True)
                break
        for job in held:
            job.finish()

    async def _sample_in_seats(self, layers: Layers) -> None:
        """A turn begins as soon as its episode's seat is free."""
        policy = self._policy
        taken: dict[int, tuple[Job, seats.Seated]] = {}
        while taken or (self._later_turns and not self._first_turns):
            await asyncio.sleep(0)
            taken = {seat: pair for seat, pair in taken.items() if self._is_wanted(pair[0])}
            if self._is_paused:
                self._queue([job for job, _ in taken.values()], first=True)
                return
            waiting, self._later_turns = self._later_turns, []
            with torch.no_grad(), policy.autocast():
                for job in filter(self._is_wanted, waiting):
                    [episode], [reply] = job.request.episodes, job.replies
                    if (seat := episode.place % self.seats) in taken or self._first_turns:
                        self._later_turns.append(job)
                    else:
                        reply.sample_under(policy.version)
                        past = self.kept.take_past(episode, job.request.prompt)
                        taken[seat] = job, seats.prefilled(layers, reply, past, policy.activations)
                if going := {seat: seated for seat, (_, seated) in taken.items() if not seated.reply.finished}:
                    seats.step(layers, list(map(going.get, range(self.seats))), policy.activations)
            for seat in [seat for seat, (_, seated) in taken.items() if seated.reply.finished]:
                job, seated = taken.pop(seat)
                self._name_activations(seated.reply, seated.past.slots)
                self.kept.put(job.request.episodes[0], seated.reply.so_far[:-1], seated.past)
                job.finish()

    def _name_activations(self, reply: GrowingReply, slots: Sequence[int]) -> None:
        if self._policy.activations:
            self._policy.activations.name(reply.so_far[:-1], slots, reply.request.seed)

    def _batches(self, jobs: Sequence[Job]) -> Iterator[list[Part]]:
        batch: list[Part] = []
        rows = 0
        in_order = sorted(jobs, key=lambda job: (self._ahead and not job.request.urgent, _distribution(job.request)))
        for part in (part for job in in_order for part in job.parts()):
            if batch and not (self._policy.shares_prefix and self._fits(part.request, batch[0].request, rows)):
                yield batch
                batch, rows = [], 0
            batch.append(part)
            rows += part.request.n
        if batch:
            yield batch

    def _fits(self, request: Request, first: Request, rows: int) -> bool:
        return _distribution(request) == _distribution(first) and rows + request.n <= self._settings.max_rows

    def _decoder(self, requests: list[Request], layers: Layers) -> Decoder:
        later = [(request.episodes[0], request.prompt) for request in requests if request.is_later_turn]
        if self._policy.shares_prefix:
            pasts, device = [self.kept.take_past(*each) for each in later], self._policy.device
            is_long = max(request.sampling.max_tokens for request in requests) >= _WORTH_A_GRAPH
            if self.recorder and is_long and not self.recorder.failure:
                return GraphedDecoder(layers, requests, device, pasts, self.recorder)
            return SharedDecoder(layers, requests, device, pasts, self._policy.activations)
        return PlainDecoder(self._policy.model, requests[0], self.kept.take_cache(*later[0]) if later else None)

    def _decode(self, batch: list[Part], layers: Layers) -> Iterator[tuple[int, list[Job]]]:
        """After each stretch of tokens, yield how many replies are left, and the jobs that it finished."""
        requests = [part.request for part in batch]
        policy, decoder, sampling = self._policy, self._decoder(requests, layers), requests[0].sampling
        # The plain path's cache can be kept only at the very token that ends a reply.
        stretch = 1 if requests[0].episodes and not policy.shares_prefix else self.stretch
        episodes = {
            reply: key for part in batch for reply, key in zip(part.replies, part.request.episodes, strict=False)
        }
        rows = [(place, reply) for place, part in enumerate(batch) for reply in part.replies]
        for _, reply in rows:
            reply.sample_under(policy.version)
        last: Tensor | None = None
        while rows:
            length = min(stretch, *(reply.room for _, reply in rows))
            draws = torch.tensor([[reply.draw() for _, reply in rows] for _ in range(length)], device=policy.device)
            steering = Steering([reply for _, reply in rows], length, policy.device) if is_steered(sampling) else None
            with torch.no_grad(), policy.autocast():
                tokens, logprobs = sample_stretch(decoder, last, draws, sampling, steering)
            stats = steering.stats() if steering else [[]] * len(rows)
            sampled = zip(rows, tokens.T.tolist(), logprobs.T.tolist(), stats, strict=True)
            for row, ((_, reply), own_tokens, own_logprobs, own_stats) in enumerate(sampled):
                reply.extend(own_tokens, own_logprobs, own_stats)
                if reply.finished and policy.activations and isinstance(decoder, SharedDecoder):
                    self._name_activations(reply, decoder.slots(row, len(reply.so_far) - 1))
                if reply in episodes and reply.finished and self.kept.has_place(episodes[reply]):
                    read = reply.so_far[:-1]
                    self.kept.put(episodes[reply], read, decoder.state(row, len(read)))
            last, touched = tokens[-1], sorted({place for place, reply in rows if reply.finished})
            if touched:
                kept = _compact([not reply.finished for _, reply in rows])
                rows, last = [rows[row] for row in kept], last[kept]
                decoder.keep(kept)
            yield len(rows), [job for job in dict.fromkeys(batch[place].job for place in touched) if not job.rows]


def _distribution(request: Request) -> tuple[float, float, bool, bool]:
    """What the requests of a batch have in common. A mixture's come interleaved, so they are sorted by it."""
    sampling = request.sampling
    return sampling.temperature, sampling.top_p, sampling.annealing is not None, sampling.with_stats


def sample_stretch(
    decoder: Decoder, last: Tensor | None, draws: Tensor, sampling: Sampling, steering: Steering | None = None
) -> tuple[Tensor, Tensor]:
    """Tokens and log-probabilities, [stretch, rows] like `draws`. Nothing in here waits for the device."""
    tokens, logprobs = [], []
    for own in draws:
        logits = decoder.prefill() if last is None else decoder.step(last)
        last, chosen = sample(steering.apply(logits) if steering else logits, own, sampling)
        tokens.append(last)
        logprobs.append(chosen)
    return torch.stack(tokens), torch.stack(logprobs)


def _compact(alive: list[bool]) -> list[int]:
    """The live rows, with holes filled from the end so that few caches have to move."""
    count = sum(alive)
    movers = (row for row in range(count, len(alive)) if alive[row])
    return [row if alive[row] else next(movers) for row in range(count)]
