"""The model that `audit --attacker` asks for replies."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from verihub.auditing.search.attacker import Attacker
from verihub.core.errors import InputError, VerifierError
from verihub.core.types import Message, Request
from verihub.evaluation.models import find_model
from verihub.evaluation.settings import EvaluationSettings

_AT_ONCE, _MAX_TOKENS, _PROMPT_TOKENS = 4, 256, 4096


def open_attacker(choice: str | Mapping[str, Any], cleanup: ExitStack) -> Attacker:
    """Load the attacker from a model's name, or from a dict of `model`, `max_tokens` and a server's settings."""
    if not isinstance(choice, str | Mapping):
        raise InputError(f"an attacker is a model's name or a dict of its settings, not {choice!r:.60}")
    server = {"model": choice} if isinstance(choice, str) else dict(choice)
    own = {"model": server.pop("model", ""), "max_tokens": server.pop("max_tokens", _MAX_TOKENS)}
    settings = EvaluationSettings.parse({**own, "server": server or None}, "attacker")
    template, engine = find_model(settings).chat(_PROMPT_TOKENS, cleanup)

    async def propose(request: str, seed: int) -> list[str]:
        prompt = template.opened([Message(role="user", content=request)])
        if len(prompt.tokens) > _PROMPT_TOKENS:
            return []
        asked = Request(prompt.tokens, _AT_ONCE, settings.sampling, seed, messages=prompt.messages)
        turns = [turn async for _, own in engine.generate([asked]) for turn in own]
        if all(turn.failure for turn in turns):
            raise VerifierError(f"the attacker gave no reply: {turns[0].failure}")
        return [prompt.reply(turn.text) for turn in turns if not turn.failure]

    return propose
