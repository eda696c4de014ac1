"""Another model, here or on a server, that writes replies or scores the policy's tokens."""

import asyncio
import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from verihub.core.errors import InputError
from verihub.core.protocols import Engine
from verihub.core.types import Group, Message, Request, Sampling
from verihub.engines.server.client import Server, UnreadableResponse
from verihub.engines.server.engine import ServerEngine
from verihub.engines.settings import EngineSettings
from verihub.models.settings import ModelSettings
from verihub.rollout.collector import Collector
from verihub.rollout.mixture import Draw
from verihub.rollout.prompter import Prompter
from verihub.rollout.templates import ServerTemplate, Template
from verihub.trainer.methods.base import Method
from verihub.trainer.methods.given.settings import TeacherSettings
from verihub.trainer.planning.hardware import this_node
from verihub.trainer.planning.layout import settled_compute
from verihub.trainer.samples import Sample

if TYPE_CHECKING:
    from verihub.models.policy import Policy
    from verihub.models.tokenizer import Tokenizer


class Teacher:
    """A served or local teacher. A local teacher's weights load on first use, in the command's own process."""

    def __init__(self, settings: TeacherSettings, method: Method) -> None:
        self._settings, self._method, self._recipe, self._setup = settings, method, method.recipe, method.setup
        self._server = Server(settings) if settings.base_url else None
        self._loaded: Policy | None = None
        self._engine: Engine | None = None
        if not self._server:
            _ = self._tokenizer  # A wrong name shows before the run starts.

    def fingerprint(self) -> str | None:
        return None if self._server else self._tokenizer.revision

    @functools.cached_property
    def _tokenizer(self) -> "Tokenizer":
        from verihub.models.tokenizer import Tokenizer

        return Tokenizer(self._settings.tokenizer or self._settings.model, self._settings.revision)

    @functools.cached_property
    def template(self) -> Template | ServerTemplate:
        return ServerTemplate() if self._server else Template(self._settings.template, self._tokenizer)

    @property
    def _policy(self) -> "Policy":
        from verihub.models.policy import load_policy

        if self._loaded is None:
            model = ModelSettings(**self._settings.model_dump(include={"model", "revision", "device"}))
            model = model.model_copy(update=settled_compute(model, [this_node(model.device)]))
            self._loaded = load_policy(model, self._setup.plan.max_length, master_weights=False)
        return self._loaded

    @property
    def engine(self) -> Engine:
        from verihub.engines.torch.engine import TorchEngine

        if self._engine is None and self._server:
            self._engine = ServerEngine(self._server, self._settings.model, self._settings.extra)
        self._engine = self._engine or TorchEngine(self._policy, self._tokenizer, EngineSettings())
        return self._engine

    async def play(self, draws: Sequence[Draw], tries: int) -> list[Group]:
        """Have the teacher play the tasks in the policy's place, with the environments' tools."""
        envs = self._setup.envs
        prompter = Prompter(envs, dict.fromkeys(envs, self.template), self._recipe.rollout.max_prompt_tokens)
        samplings = {env: self._sampling(own.max_tokens) for env, own in self._method.stage.samplings.items()}
        plain = [draw._replace(size=None, sampling=None, hint=None) for draw in draws]
        return await Collector(self.engine, prompter).collect(plain, tries, samplings)

    async def answer(self, questions: Sequence[tuple[str, int]], max_tokens: int) -> list[str | None]:
        """Answer each (question, seed). None stands for a reply that failed or was cut off."""
        prompts = [self.template.opened([Message(role="user", content=text)], quoted=True) for text, _ in questions]
        requests = [
            Request(each.tokens, 1, replace(self._sampling(max_tokens), stop=each.stop), seed, messages=each.messages)
            for each, (_, seed) in zip(prompts, questions, strict=True)
        ]
        found: list[str | None] = [None] * len(requests)
        async for at, [turn] in self.engine.generate(requests):
            if turn.stop_reason == "stop" and not turn.failure:
                found[at] = self.template.read(prompts[at], replace(turn, text=prompts[at].reply(turn.text)))["content"]
        return found

    def _sampling(self, max_tokens: int) -> Sampling:
        return Sampling(max_tokens, self._settings.temperature)

    def require_same_tokens(self) -> None:
        try:
            is_same = self._tokenizer.reads_tokens_of(self._setup.tokenizer)
        except InputError as error:
            raise InputError(
                f"{error} Name the served model's tokenizer as algorithm.given.teacher.tokenizer."
            ) from None
        if not is_same:
            raise InputError(
                f"the teacher {self._settings.model} has another vocabulary than {self._recipe.model}, so it cannot "
                "score the policy's tokens. Choose one of the same family, or learn from its replies with `sft`."
            )

    async def logprobs(self, samples: Sequence[Sample]) -> list[list[float]]:
        """The teacher's log-probabilities of each sample's tokens, at a temperature of 1."""
        if self._server:
            return await asyncio.gather(*(self._served_logprobs(self._server, each) for each in samples))
        import torch

        from verihub.trainer.learners.packing import Packer
        from verihub.trainer.learners.scoring.scorers import ReplyScorer

        policy, found = self._policy, dict[int, torch.Tensor]()
        scorer = ReplyScorer(policy.model, policy, self._recipe)
        packer = Packer(self._recipe.learner.micro_batch_tokens, policy.shares_prefix, {})
        for batch in packer.shares([replace(each, objective="supervised") for each in samples])[0]:
            with torch.no_grad(), scorer.attention():
                found |= dict(zip(batch.places, scorer(batch).cpu().split(batch.lengths), strict=True))
        return [found[place].tolist() for place in range(len(samples))]

    async def _served_logprobs(self, server: Server, sample: Sample) -> list[float]:
        def read(body: Any) -> list[float]:
            echoed = body["choices"][0]["logprobs"]["token_logprobs"]
            if len(echoed) - len(sample.sequence) not in (0, 1):
                raise UnreadableResponse("no log-probability for each token of the prompt. It must support `echo`")
            found = [float(echoed[place + 1]) for place in sample.predictors]
            if not all(map(math.isfinite, found)):
                raise UnreadableResponse("a log-probability that is not finite")
            return found

        request = {"model": self._settings.model, "prompt": sample.sequence, "max_tokens": 1, "echo": True}
        return await server.post(f"{self._settings.base_url}/completions", {**request, "logprobs": 0}, read)

    def close(self) -> None:
        if self._loaded:
            self._loaded.model.to("meta")
        self._loaded = self._engine = None
        if self._server:
            self._server.close()
            self._server = Server(self._settings)
