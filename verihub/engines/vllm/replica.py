"""One vLLM engine: token ids in, token ids and their log-probabilities out."""

import asyncio
import inspect
import itertools
import math
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Literal

from verihub.core.errors import InputError, VerihubError, unknown_name
from verihub.core.types import EpisodeKey, Request, TokenStats, Turn
from verihub.engines.replies import GrowingReply
from verihub.engines.settings import EngineSettings
from verihub.engines.transfer import Payload, require_all
from verihub.engines.vllm.arguments import engine_arguments
from verihub.models.settings import ModelSettings
from verihub.models.tokenizer import Tokenizer

_DEFAULT_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_LOGGING_LEVEL": "WARNING",
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",  # It shares the cores with learners and verifiers.
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
}
_ANNEALER = "verihub.engines.vllm.annealer:Annealer"
_TOP_TOKENS = 20
"""The most that vLLM reports by default."""


def import_vllm(settings: EngineSettings) -> Any:
    """Import vLLM, and refuse any of `engine.options` that this version lacks."""
    for name, value in _DEFAULT_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    import vllm

    known = list(inspect.signature(vllm.EngineArgs).parameters)
    for name in settings.options:
        if name not in known:
            raise InputError(f"engine.options: {unknown_name('option of vLLM', name, known, listed=0)}")
    return vllm


def token_stats(top: Mapping[int, Any]) -> TokenStats:
    """The entropy is a lower bound: the tokens that vLLM leaves out are taken to be as likely as its last one."""
    ranked = sorted(top, key=lambda token: -top[token].logprob)[:_TOP_TOKENS]  # The sampled one may be beyond those.
    probs = [math.exp(top[token].logprob) for token in ranked]
    rest = max(0.0, 1 - sum(probs))
    entropy = -sum(weight * math.log(p) for weight, p in [*zip(probs, probs, strict=True), (rest, probs[-1])] if p)
    return TokenStats(entropy, ranked[0], ranked[1], probs[0], probs[1])


class VllmReplica:
    """Steps the engine between awaits, so new requests and new weights can arrive while it works."""

    def __init__(
        self,
        model: ModelSettings,
        settings: EngineSettings,
        max_length: int,
        *,
        learner: Literal["here", "elsewhere"] | None = None,
        anneals: bool = False,
    ) -> None:
        """`learner` says whether weights will come from this process or another, and is None if none will.

        Only with `anneals` may a request have an annealing, since any logits processor slows all of vLLM's steps.
        """
        vllm, self._anneals = import_vllm(settings), anneals
        given = engine_arguments(model, settings, max_length, for_learner=bool(learner))
        if anneals:
            os.environ["VLLM_USE_V2_MODEL_RUNNER"] = "0"  # The other runner takes another kind of processor.
            vllm.envs.disable_envs_cache()  # An earlier engine of this process has read the variable.
            given["logits_processors"] = [*(given.get("logits_processors") or ()), _ANNEALER]
        arguments = vllm.EngineArgs(**given)
        if learner == "here" and arguments.create_model_config().using_transformers_backend():
            raise InputError(
                f"vLLM runs {model.model} by altering transformers' own classes, which would break a learner in the "
                "same process. Add ray=true engine.colocate=true, which gives each a process on the same device."
            )
        self._vllm, self._engine = vllm, vllm.LLMEngine.from_engine_args(arguments)
        self._tokenizer = Tokenizer(model.model, model.revision, model.first_adapter)
        self._can_sleep = bool(arguments.enable_sleep_mode)
        self._engine.set_weight_version("0")
        self._ids = map(str, itertools.count())
        self._finished: dict[str, Any] = {}
        self._running = asyncio.Event()
        self._running.set()
        self._may_step = asyncio.Event()
        self._may_step.set()

    async def generate(self, requests: Sequence[Request]) -> AsyncIterator[tuple[int, list[Turn]]]:
        await self._running.wait()
        begun = [GrowingReply(request, 0, self._tokenizer) for request in requests]
        pending = {self._submit(reply): position for position, reply in enumerate(begun) if not reply.finished}
        try:
            for position, reply in enumerate(begun):
                if reply.finished:  # Its prefix is a whole reply.
                    yield position, [reply.turn()] * reply.request.n
            while pending:
                await self._running.wait()
                if not pending.keys() & self._finished.keys() and self._may_step.is_set():
                    # One step in each pass of the event loop, or a new turn would wait a step for every open call.
                    self._may_step.clear()
                    asyncio.get_running_loop().call_soon(self._may_step.set)
                    self._finished |= {output.request_id: output for output in self._engine.step()}
                for request_id in sorted(pending.keys() & self._finished.keys(), key=int):
                    position, output = pending.pop(request_id), self._finished.pop(request_id)
                    turns = [self._turn(requests[position], each) for each in output.outputs]
                    yield position, turns * (requests[position].n // len(turns))
                await asyncio.sleep(0)
        finally:
            self._engine.abort_request(list(pending))

    async def forget(self, episodes: Sequence[EpisodeKey]) -> None:
        """vLLM's prefix cache finds an episode by its tokens, and drops the oldest by itself."""

    def _submit(self, begun: GrowingReply) -> str:
        request, sampling, request_id = begun.request, begun.request.sampling, next(self._ids)
        if sampling.annealing and not self._anneals:
            raise VerihubError("this vLLM engine was started without its processor for annealing")
        parameters = self._vllm.SamplingParams(
            n=request.n if sampling.temperature else 1,  # vLLM refuses several greedy replies.
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            max_tokens=begun.room,
            seed=request.seed,
            logprobs=_TOP_TOKENS if sampling.with_stats else 0,
            extra_args={"annealing": list(sampling.annealing), "begun": begun.length} if sampling.annealing else None,
            stop=list(sampling.stop),
            stop_token_ids=sorted(self._tokenizer.end_tokens),
            detokenize=bool(sampling.stop),
            skip_special_tokens=False,
            spaces_between_special_tokens=False,
            output_kind=self._vllm.sampling_params.RequestOutputKind.FINAL_ONLY,
        )
        prompt = self._engine.renderer.render_cmpl([{"prompt_token_ids": list(begun.so_far)}])[0]
        self._engine.add_request(request_id, prompt, parameters, priority=0 if request.urgent else 1)
        return request_id

    def _turn(self, request: Request, output: Any) -> Turn:
        """Replay the tokens, so that every engine ends and decodes a reply by the same rules."""
        reply = GrowingReply(request, output.index, self._tokenizer)
        chosen = [top[token].logprob for token, top in zip(output.token_ids, output.logprobs, strict=True)]
        stats = list(map(token_stats, output.logprobs)) if request.sampling.with_stats else []
        for span in output.weight_versions:
            if not reply.finished:
                reply.sample_under(int(span.version))
                own = slice(span.start, span.end)
                reply.extend(output.token_ids[own], chosen[own], stats[own])
        return reply.turn()

    def join_broadcast(self, address: tuple[str, int], first_rank: int, size: int) -> None:
        self._engine.collective_rpc("verihub_join", args=(address, first_rank, size))

    async def sleep(self) -> None:
        """Give the GPU to the learner. The next update wakes the engine."""
        self._running.clear()
        if self._can_sleep:
            self._engine.sleep(level=1)

    async def begin_update(self) -> None:
        self._running.clear()
        if self._can_sleep and self._engine.is_sleeping():
            self._engine.wake_up(tags=["weights"])
        self._engine.collective_rpc("verihub_begin")

    def load(self, payload: Payload) -> None:
        self._engine.collective_rpc("verihub_load", args=(payload,))

    def finish_update(self, version: int) -> None:
        require_all(set().union(*self._engine.collective_rpc("verihub_finish")))
        if self._can_sleep and self._engine.is_sleeping():
            self._engine.wake_up(tags=["kv_cache"])
        # Cached keys and values are the old weights'. Running requests keep their tokens and recompute them.
        self._engine.reset_prefix_cache(reset_running_requests=True)
        self._engine.set_weight_version(str(version))
        self._running.set()
