"""Notice that a server cut a prompt to fit its model and answered anyway, as Ollama does."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

_SMALLEST_CONTEXT = 1000
_SLACK_TOKENS = 256

Count = Callable[[str], Awaitable[int | None]]
"""Sends a prompt, and returns how many tokens the server says that it read. None if it refuses the prompt."""


def tokens_read_for(body: Any) -> int:
    return int((body.get("usage") or {}).get("prompt_tokens") or 0)


def is_plainly_cut(text: str, tokens_read: int) -> bool:
    """Whether far fewer tokens were read than the text has words. A count of 0 means that none was reported."""
    return 0 < tokens_read < 0.9 * len(text.split()) - _SLACK_TOKENS


class TruncationWatch:
    """Detects a cut by resending each longest prompt doubled. A server that cuts then reports much the same count."""

    def __init__(self, count: Count) -> None:
        self._count, self._trying = count, asyncio.Lock()
        self._whole_below = _SMALLEST_CONTEXT
        self._cuts_to: int | None = None

    async def was_cut(self, prompt: str, tokens_read: int) -> bool:
        if is_plainly_cut(prompt, tokens_read):
            return True
        if self._whole_below <= tokens_read <= len(prompt.encode(errors="replace")):
            async with self._trying:
                if self._whole_below <= tokens_read and self._cuts_to is None:
                    await self._try_doubled(prompt, tokens_read)
        return tokens_read == self._cuts_to

    async def _try_doubled(self, prompt: str, tokens_read: int) -> None:
        doubled = await self._count(f"{prompt}\n\n{prompt}")
        if doubled is not None and doubled < 1.5 * tokens_read:
            self._cuts_to = doubled
        else:
            self._whole_below = tokens_read + 1  # No higher, since a cut may leave only half of the context.
