"""An episode that begins part of the way through another."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from verihub.core.types import Episode, Message, Turn
from verihub.envs.episode import LiveEpisode
from verihub.rollout.templates import Prompt, ServerTemplate, Template


def prefix_of(turn: Turn, count: int, forced: int | None = None) -> Turn:
    """A turn's first tokens, for `Request.prefix`. A `forced` token follows them, with probability 1."""
    steered_from = turn.steered_from if turn.steered_from is not None and turn.steered_from < count else None
    tokens, logprobs = turn.tokens[:count], tuple(turn.logprobs[:count])
    if forced is not None:
        tokens, logprobs = (*tokens, forced), (*logprobs, 0.0)
        steered_from = count if steered_from is None else steered_from
    return Turn(
        turn.prompt,
        tokens,
        logprobs,
        "",
        "length",
        turn.policy_version,
        updates=tuple(update for update in turn.updates if update[0] < len(tokens)),
        steered_from=steered_from,
        stats=turn.stats[: len(tokens)],
    )


@dataclass(frozen=True, slots=True)
class Branch:
    """The start of an episode that has its parent's turns before `turn`, and then the tokens of `prefix`."""

    parent: Episode
    turn: int
    prefix: Turn
    replays: bool = False
    """Whether the earlier turns are played again in the branch's own session, as an interaction with state needs."""
    masks_prefix: bool = False
    notes: Mapping[str, Any] = field(default_factory=dict)

    @property
    def earlier(self) -> tuple[Turn, ...]:
        return self.parent.turns[: self.turn]

    async def retrace(self, live: LiveEpisode, prompt: Prompt, template: Template | ServerTemplate) -> Prompt | None:
        """Take a new episode through the earlier turns. Returns the next prompt, or None if anything differed."""
        if live.is_over or prompt.tokens != self.parent.turns[0].prompt:
            return None
        for turn, (said, *told) in zip(self.earlier, _exchanges(self.parent, len(live.messages)), strict=False):
            if self.replays:
                feedback = await live.step(said, turn.text, turn.tokens)
                if live.is_over or feedback != (tuple(told), turn.reward):
                    return None
            else:
                live.hear(said, turn.text, turn.tokens)
                live.messages += told
                live.turn_rewards.append(turn.reward)
            prompt = template.follow(prompt, turn, told)
        return prompt

    def marked(self, episode: Episode) -> Episode:
        """Record on the finished episode what it cost, which tokens are masked, and the branch's notes."""
        shared = sum(turn.length for turn in self.earlier) + self.prefix.length
        masked = shared if self.masks_prefix else 0
        return replace(episode, cost=episode.length - shared, masked=masked, notes={"branch": dict(self.notes)})


def _exchanges(episode: Episode, opening: int) -> list[list[Message]]:
    """Each message of the policy's, with those that answered it. `opening` messages come before the first."""
    exchanges: list[list[Message]] = []
    for message in episode.messages[opening:]:
        if message["role"] == "assistant":
            exchanges.append([])
        exchanges[-1].append(message)
    return exchanges
