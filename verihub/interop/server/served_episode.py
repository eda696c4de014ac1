"""An episode that is played turn by turn. Nothing that a policy gets back holds the gold or a verifier's reason."""

import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np

from verihub.core.messages import joined, tool_call
from verihub.core.types import Message, Record, Reply, ToolSchema, Verdict
from verihub.envs.episode import Feedback, LiveEpisode, with_turn_rewards
from verihub.envs.interactions.tools.tool import names_of
from verihub.interop.server.hub import Hub, without_reason
from verihub.interop.server.messages import Action, Observation, Refusal, Reset, State, StepResponse

_RESERVED = ("reset", "step", "state", "close")
"""OpenEnv keeps these names for the program that runs an episode, so no tool is listed under one."""
_OVER = "Error: the episode is over, and takes no more calls."


class ServedEpisode:
    """One episode on the server. It opens when it is first used, and its methods must be called one at a time."""

    def __init__(self, hub: Hub, live: LiveEpisode, state: State) -> None:
        self._hub, self._live, self.state = hub, live, state
        self._ungraded: tuple[str | Message, Feedback] | None = None
        """The last step and its feedback, kept if the verifier failed so that the step can be graded again."""
        self._opening: StepResponse | None = None
        self._withheld = 0.0
        """The rewards of the turns that came through `call`. The next step pays them."""
        self._awaits_last_step = False
        """Whether the episode ended in `call`, so that one more step must deliver its reward."""

    @classmethod
    async def draw(cls, hub: Hub, asked: Reset) -> "ServedEpisode":
        """A seed picks the task that it picks in `verihub.make`."""
        env = await hub.env(asked.env)
        split, tasks = await hub.tasks(env, asked.split)
        drawable = await hub.drawable(env, split) or [0]
        drawn = drawable[int(np.random.default_rng(asked.seed).integers(len(drawable)))]
        index = drawn if asked.index is None else asked.index
        state = State(episode_id=asked.episode_id or secrets.token_urlsafe(16), env=env.id, split=split, index=index)
        task = await hub.task(env, tasks, index)
        env.owner_of(task).require_playable("the server")
        return cls(hub, LiveEpisode(env, task), state)

    @property
    def is_over(self) -> bool:
        return self._live.is_over and self._ungraded is None and not self._awaits_last_step

    @property
    def id(self) -> str:
        return str(self.state.episode_id)

    @property
    def runnable_tools(self) -> Sequence[ToolSchema]:
        """The interaction's tools. Tools that a task brings are only shown, and nothing runs them."""
        live = self._live
        if self._opening:
            return live.tools[len(live.task.tools) :]
        return live.env.interaction.tools if live.env.interaction else ()

    @property
    def _tools(self) -> list[ToolSchema]:
        return [*self._live.task.tools, *self.runnable_tools]

    async def open(self) -> StepResponse:
        if self._opening is None:
            live = self._live
            await live.open()
            if isinstance(live.outcome, Verdict):
                raise Refusal(502, without_reason(live.env, live.outcome).reason)
            tools: Record = {"tools": list(live.tools)} if live.tools else {}
            self._opening = StepResponse(observation=self._shown(live.messages, **tools))
        return self._opening

    async def close(self) -> None:
        await self._live.close()

    async def step(self, action: Action) -> StepResponse:
        if action.type == "list_tools":
            return StepResponse(observation=self._shown((), tools=listed(self._tools)), done=self.is_over)
        if self.is_over:
            raise Refusal(409, "the episode is over. Reset to begin another.")
        await self.open()
        if action.type == "call_tool" and not self._tools:
            raise Refusal(422, f"{self.state.env} has no tools. Send a `reply`.")
        said = self._calling(action.tool_name, action.arguments) if action.tool_name else action.said
        (told, reward), correct = await self._feedback(said), None
        if self._live.is_over:
            verdict = await self._verdict(said, Feedback(told, reward))
            reward, correct = self._live.last_reward(verdict, reward), verdict.correct
        reward, self._withheld = reward + self._withheld, 0.0
        self.state.step_count = len(self._live.replies)
        result = self._result(action.tool_name, told) if action.tool_name else {}
        return StepResponse(observation=self._shown(told, correct, **result), reward=reward, done=self.is_over)

    async def call(self, name: str, arguments: Record) -> StepResponse:
        """Play a turn of one tool call. The caller may be the policy, so nothing is graded and no reward is shown."""
        await self.open()
        live, told = self._live, tuple[Message, ...]()
        if not self.runnable_tools:
            raise Refusal(422, f"{self.state.env} has no tools")
        if not live.is_over:
            told, reward = await live.step(self._calling(name, arguments))
            if isinstance(live.outcome, Verdict) and live.outcome.status == "error":
                raise Refusal(502, f"{without_reason(live.env, live.outcome).reason} The episode is over.")
            self._withheld, self._awaits_last_step = self._withheld + reward, live.is_over
            self.state.step_count = len(live.replies)
        result = self._result(name, told or [Message(role="tool", content=_OVER)])
        return StepResponse(observation=Observation(**result))

    def _calling(self, name: str, arguments: Record) -> Message:
        own = _own_names(self._tools).get(name, name)
        return Message(role="assistant", content="", tool_calls=[tool_call(0, own, arguments)])

    async def _feedback(self, said: str | Message) -> Feedback:
        if self._awaits_last_step:
            self._awaits_last_step = False
            return Feedback()
        if self._ungraded is None:
            return await self._live.step(said)
        if self._ungraded[0] != said:
            raise Refusal(409, "the last step has run, and was not graded. Send the same one again, or reset.")
        return self._ungraded[1]

    async def _verdict(self, said: str | Message, feedback: Feedback) -> Verdict:
        """After a verifier's failure the step can be sent again. That repeats the grading and nothing else."""
        live, self._ungraded = self._live, None
        if (verdict := await live.verdict()).status == "ok":
            whole = await self._hub.lowered(live.env, live.task, with_turn_rewards(verdict, live.turn_rewards))
            return verdict if verdict.graded else whole
        if not live.env.interaction:
            self._live = LiveEpisode(live.env, live.task)
        elif isinstance(live.outcome, Reply) and not (live.outcome.verdict and live.outcome.verdict.status == "error"):
            self._ungraded = said, feedback
        advice = "The episode is over." if self.is_over else "The step can be sent again."
        raise Refusal(502, f"{without_reason(live.env, verdict).reason} {advice}")

    def _shown(self, messages: Sequence[Message], correct: bool | None = None, **more: Any) -> Observation:
        shown = list(map(dict, messages))
        return Observation(text=joined(messages), messages=shown, episode_id=self.id, correct=correct, **more)

    def _result(self, name: str, told: Sequence[Message]) -> Record:
        """A call's result in OpenEnv's form, where a tool's own failure is a result too."""
        result = next((each["content"] for each in told if each["role"] == "tool"), None)
        unknown = {"error_type": "tool_not_found", "message": f"there is no tool '{name:.80}'"}
        is_known = name in _own_names(self._tools) or name in names_of(self._tools)
        return {"tool_name": name, "result": result, "error": None if is_known else unknown}


def _own_names(tools: Sequence[ToolSchema]) -> dict[str, str]:
    """Each tool's own name, by the name under which it is listed."""
    names, found = names_of(tools), dict[str, str]()
    for own in names:
        name = own
        while name in _RESERVED or (name != own and name in names):
            name += "_tool"
        found[name] = own
    return found


def listed(tools: Sequence[ToolSchema], schema_key: str = "input_schema") -> list[Record]:
    """List the tools in MCP's form. OpenEnv spells the key of a tool's schema differently."""
    functions = {tool["function"]["name"]: tool["function"] for tool in tools}
    return [
        {
            "name": name,
            "description": functions[own].get("description", ""),
            schema_key: functions[own].get("parameters", {}),
        }
        for name, own in _own_names(tools).items()
    ]


async def tools_before_reset(hub: Hub) -> StepResponse:
    """OpenEnv's `list_tools` needs no episode, where it is clear which environment is meant."""
    if len(hub.specs) > 1:
        raise Refusal(409, "several environments are served, so reset before you list the tools of one")
    interaction = (await hub.env(None)).interaction
    return StepResponse(observation=Observation(tools=listed(interaction.tools if interaction else ())))
