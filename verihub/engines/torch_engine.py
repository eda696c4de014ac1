"""Sample from the policy in this process."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence

import torch
from torch import Tensor

from verihub.core.errors import VerihubError
from verihub.core.types import Request, Sampling, Turn
from verihub.engines.decoders import Decoder, PlainDecoder, SharedDecoder
from verihub.engines.linear import prepared_weights
from verihub.engines.policy import Policy
from verihub.engines.replies import Reply
from verihub.engines.settings import EngineSettings
from verihub.engines.tokenizer import Tokenizer


class TorchEngine:
    def __init__(self, policy: Policy, tokenizer: Tokenizer, settings: EngineSettings) -> None:
        self._policy, self._tokenizer, self._settings = policy, tokenizer, settings

    async def generate(self, requests: Sequence[Request]) -> AsyncIterator[tuple[int, list[Turn]]]:
        held: list[tuple[int, list[Turn]]] = []
        with prepared_weights(self._policy.model, self._policy.compute_dtype):
            for batch in self._batches(requests):
                for finished in self._decode([requests[index] for index in batch]):
                    held += [(batch[place], turns) for place, turns in finished]
                    # On CPU, verifiers would take cores from the sampler and slow it by more than they gain.
                    while held and self._policy.device.type != "cpu":
                        yield held.pop()
                    await asyncio.sleep(0)  # Lets verification and Ctrl-C in.
        for group in held:
            yield group

    def _batches(self, requests: Sequence[Request]) -> Iterator[list[int]]:
        batch: list[int] = []
        rows = 0
        for index, request in enumerate(requests):
            if batch and not (self._policy.shares_prefix and self._fits(request, requests[batch[0]], rows)):
                yield batch
                batch, rows = [], 0
            batch.append(index)
            rows += request.n
        if batch:
            yield batch

    def _fits(self, request: Request, first: Request, rows: int) -> bool:
        ours, theirs = request.sampling, first.sampling
        alike = (ours.temperature, ours.top_p) == (theirs.temperature, theirs.top_p)
        return alike and rows + request.n <= self._settings.max_rows

    def _decode(self, requests: list[Request]) -> Iterator[list[tuple[int, list[Turn]]]]:
        """After each token, yield the groups that it finished."""
        policy = self._policy
        decoder: Decoder
        decoder = (
            SharedDecoder(policy.model, requests) if policy.shares_prefix else PlainDecoder(policy.model, *requests)
        )
        groups = [[Reply(request, number, self._tokenizer) for number in range(request.n)] for request in requests]
        rows = [(place, reply) for place, group in enumerate(groups) for reply in group]
        tokens: Tensor | None = None
        while rows:
            with torch.no_grad(), policy.autocast():
                logits = decoder.prefill() if tokens is None else decoder.step(tokens)
            draws = torch.tensor([reply.draw() for _, reply in rows], device=policy.device)
            tokens, logprobs = sample(logits, draws, requests[0].sampling)
            for (_, reply), token, logprob in zip(rows, tokens.tolist(), logprobs.tolist(), strict=True):
                reply.append(token, logprob)
            touched = sorted({place for place, reply in rows if reply.finished})
            if touched:
                kept = _compact([not reply.finished for _, reply in rows])
                rows, tokens = [rows[row] for row in kept], tokens[kept]
                decoder.keep(kept)
            yield [
                (place, [reply.turn(policy.version) for reply in groups[place]])
                for place in touched
                if all(reply.finished for reply in groups[place])
            ]


def _compact(alive: list[bool]) -> list[int]:
    """The live rows, with holes filled from the end so that few caches have to move."""
    count = sum(alive)
    movers = (row for row in range(count, len(alive)) if alive[row])
    return [row if alive[row] else next(movers) for row in range(count)]


def sample(logits: Tensor, draws: Tensor, sampling: Sampling) -> tuple[Tensor, Tensor]:
    """Invert each row's distribution at its draw in (0, 1]. Returns tokens and their log-probabilities."""
    logprobs = (logits.float() / (sampling.temperature or 1.0)).log_softmax(-1)
    if sampling.temperature == 0:
        tokens = logprobs.argmax(-1, keepdim=True)
    elif sampling.top_p < 1:
        probs, order = logprobs.exp().sort(descending=True)
        probs[probs.cumsum(-1) - probs >= sampling.top_p] = 0
        tokens = order.gather(-1, _invert(probs, draws))
    else:
        tokens = _invert(logprobs.exp(), draws)
    chosen = logprobs.gather(-1, tokens).squeeze(-1)
    if not chosen.isfinite().all():
        raise VerihubError("the model's output is not finite. If training diverged, lower optimizer.lr.")
    return tokens.squeeze(-1), chosen


def _invert(probs: Tensor, draws: Tensor) -> Tensor:
    cumulative = probs.cumsum(-1)
    return torch.searchsorted(cumulative, draws[:, None] * cumulative[:, -1:]).clamp_(max=probs.shape[-1] - 1)
