"""Environments as gymnasium sees them."""

import copy
import itertools
import os
import string
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar, get_args

import gymnasium
from gymnasium.envs.registration import EnvSpec

from verihub.core.aio import run_sync
from verihub.core.errors import InputError, VerifierError, unknown_name
from verihub.core.messages import assistant_message, joined
from verihub.core.protocols import Responder
from verihub.core.types import Message, Split, Task, Verdict
from verihub.core.ungraded import Floor
from verihub.envs.registry.locations import ids_in, own_registry, packaged_registries
from verihub.envs.registry.reasoning_gym_sets import reasoning_gym_entries

if TYPE_CHECKING:
    from verihub.envs.episode import LiveEpisode

_ENTRY_POINT = "verihub.envs.gym:TextEnv"


class AnyText(gymnasium.Space[str]):
    """The space of all strings. gymnasium's own Text space refuses spaces, Unicode and the empty string."""

    @property
    def is_np_flattenable(self) -> bool:
        return False

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        return "".join(self.np_random.choice(list(string.printable), self.np_random.integers(64)))

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AnyText)

    def __repr__(self) -> str:
        return "AnyText()"


class StepInfo(dict[str, Any]):
    """The `info` of a step. It leaves `correct` out where that is None, which a vector would store as False."""

    def __init__(self, status: str, correct: bool | None, extracted: str | None, reason: str) -> None:
        known = {} if correct is None else {"correct": correct}
        super().__init__(status=status, **known, extracted=extracted, reason=reason)

    def __missing__(self, key: str) -> None:
        if key != "correct":
            raise KeyError(key)


class TextEnv(gymnasium.Env[str, str | Mapping[str, Any]]):
    """A gymnasium environment whose first observation is a prompt, and whose action is a reply's text or message."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["ansi"], "render_fps": 1}  # type: ignore[misc]
    _has_lost_episode = False

    def __init__(
        self,
        env_id: str,
        *,
        split: Split | None = None,
        registry: str | os.PathLike[str] | None = None,
        error_reward: float | None = None,
        difficulty: int | None = None,
        render_mode: str | None = None,
        **changes: Any,
    ) -> None:
        # Imported here to keep `import verihub` quick.
        from verihub.envs.registry.registry import Registry
        from verihub.envs.spec import EnvSpec as Entry

        if split not in (None, *get_args(Split)):
            raise InputError(unknown_name("split", str(split), get_args(Split)))
        if render_mode not in (None, "ansi"):
            raise InputError(unknown_name("render_mode", str(render_mode), ["ansi"]))
        if unknown := changes.keys() - Entry.model_fields.keys():
            options = [*Entry.model_fields, "split", "registry", "error_reward", "difficulty", "render_mode"]
            raise InputError(unknown_name("option", min(unknown), options))
        self._environment = Registry(registry).environment(env_id, changes, difficulty)
        self._split = split or self._environment.default_split
        self._load_tasks()
        self._error_reward, self._floor, self.render_mode = error_reward, Floor(), render_mode
        self._turns: list[str] = []  # Observations and replies, in turn.
        self._episode: LiveEpisode | None = None
        self.observation_space, self.action_space = AnyText(), AnyText()
        self.task: Task | None = None
        """The current task, gold included. It is kept out of `info`, which a policy may see."""

    def _load_tasks(self) -> None:
        self._tasks = self._environment.tasks(self._split)
        self._drawable = self._environment.drawable(self._split)

    def __getstate__(self) -> dict[str, Any]:
        """Store the entry in place of the workers and the tasks, which a copy makes for itself."""
        state = {name: value for name, value in vars(self).items() if name not in ("_tasks", "_drawable")}
        replies = self._episode.replies if self._episode and not self._episode.is_over else None
        return state | {"_environment": (self._environment.id, self._environment.spec), "_episode": replies}

    def __setstate__(self, state: dict[str, Any]) -> None:
        from verihub.envs.environment import Environment

        vars(self).update(state, _environment=Environment(*state["_environment"]), _episode=None)
        self._load_tasks()
        # A session with state cannot be copied, and its steps must not run again. That copy needs a reset.
        interaction = self.task and self._environment.owner_of(self.task).interaction
        if self.task and state["_episode"] is not None and isinstance(interaction, Responder | None):
            episode = self._begin(self.task)
            for reply in state["_episode"]:
                episode.hear(reply)
        elif state["_episode"] is not None:
            self._has_lost_episode = True

    def _begin(self, task: Task) -> "LiveEpisode":
        from verihub.envs.episode import LiveEpisode

        self._environment.owner_of(task).require_playable("gymnasium")
        self._leave()
        self._has_lost_episode = False
        self._episode = episode = LiveEpisode(self._environment, task)
        if episode.env.interaction:  # Without one, nothing needs the event loop's thread.
            run_sync(episode.open())
        if isinstance(episode.outcome, Verdict):
            raise VerifierError(f"{self._environment.id}: {episode.outcome.reason}")
        return episode

    def _leave(self) -> None:
        episode, self._episode = self._episode, None
        if episode and episode.env.interaction and not episode.is_over:
            run_sync(episode.close())

    def reset(self, *, seed: int | None = None, options: Mapping[str, Any] | None = None) -> tuple[str, dict[str, Any]]:
        """Draw a task at random, or take `options["index"]`."""
        super().reset(seed=seed)
        index = (options or {}).get("index")
        if index is None:
            index = self._drawable[int(self.np_random.integers(len(self._drawable)))]
        elif index not in range(len(self._tasks)):
            raise InputError(f"index {index!r} is not among the {len(self._tasks)} tasks of split {self._split!r}")
        self.task = self._tasks[index]
        episode = self._begin(self.task)
        self._turns = [joined(episode.messages)]
        info = {"env": self._environment.id, "split": self._split, "index": index}
        return self._turns[0], info | ({"tools": copy.deepcopy(list(episode.tools))} if episode.tools else {})

    def step(self, action: str | Mapping[str, Any]) -> tuple[str, float, bool, bool, dict[str, Any]]:
        if self._has_lost_episode:
            raise gymnasium.error.ResetNeeded(
                "this is a copy made in the middle of an episode with tools or state. Such an episode stays with the "
                "original, since its state cannot be copied and its calls must not run twice. Call reset() on the copy."
            )
        if self._episode is None or self._episode.is_over:
            raise gymnasium.error.ResetNeeded("call reset() before step(), and again after an episode has ended")
        if not isinstance(action, str | Mapping):
            raise InputError(f"an action is the reply's text or a message, not a {type(action).__name__}")
        return run_sync(self._step(self._episode, action if isinstance(action, str) else assistant_message(action)))

    async def _step(self, episode: "LiveEpisode", said: str | Message) -> tuple[str, float, bool, bool, dict[str, Any]]:
        from verihub.envs.episode import with_turn_rewards

        told, turn_reward = await episode.step(said)
        self._turns += [episode.replies[-1], *([joined(told)] if told else [])]
        if not episode.is_over:
            return joined(told), turn_reward, False, False, StepInfo("ok", None, None, "")
        verdict = await episode.verdict()
        lowest = await episode.env.verifier.floor_for(episode.task, [verdict])
        [whole] = self._floor.lowered([with_turn_rewards(verdict, episode.turn_rewards)], lowest)
        verdict = verdict if verdict.graded else whole
        if verdict.reward is not None:
            reward = episode.last_reward(verdict, turn_reward)
        elif self._error_reward is not None:
            reward = self._error_reward
        else:
            raise VerifierError(f"{self._environment.id}: {verdict.reason}")
        info = StepInfo(verdict.status, verdict.correct, verdict.extracted, verdict.reason)
        info |= {"parts": dict(verdict.parts)} if verdict.parts else {}
        return joined(told), reward, True, False, info

    def render(self) -> str | None:
        """Return the episode so far as text, if `render_mode` is "ansi"."""
        speakers = itertools.cycle(["environment", "policy"])
        turns = (f"[{speaker}]\n{text}" for speaker, text in zip(speakers, self._turns, strict=False))
        return "\n\n".join(turns) if self.render_mode else None

    def close(self) -> None:
        self._leave()
        self._environment.close()


def make(env_id: str, **options: Any) -> TextEnv:
    r"""Build a registered environment, as a `gymnasium.Env` whose observations and actions are text.

    Args:
        env_id: An id that `verihub envs` lists, such as `math/arithmetic-v0`.
        **options: Any key of a registry entry changes the entry, as in `verifier={"format": "last_number"}`. There are
            five other options. `split` is "train", "test" or "all", and by default "train" if there are tasks to train
            on. `difficulty` sets the level of generated tasks. `registry` is a file to use instead of
            `./registry.yaml`. `error_reward` is returned when the verifier fails, instead of raising `VerifierError`.
            With `render_mode="ansi"`, `render()` returns the episode so far.

    Returns:
        The environment. Its `reset` returns a prompt, and its `step` takes the reply.

    Example:
        >>> env = verihub.make("math/arithmetic-v0", difficulty=2)
        >>> prompt, info = env.reset(seed=0)
        >>> _, reward, terminated, truncated, info = env.step(r"\boxed{42}")
    """
    env = TextEnv(env_id, **options)
    env.spec = EnvSpec(env_id, _ENTRY_POINT, kwargs={"env_id": env_id, **options})
    return env


def tell_gymnasium(env_id: str, **options: str) -> None:
    if env_id not in gymnasium.registry:
        with suppress(gymnasium.error.Error):  # It refuses an id with no version beside one that has it.
            gymnasium.register(env_id, _ENTRY_POINT, kwargs={"env_id": env_id, **options})


def register_with_gymnasium() -> None:
    own = own_registry()
    for path in filter(None, [own, *packaged_registries()]):
        # A broken registry must not break the import. Using it reports the fault.
        with suppress(InputError, TypeError):
            for env_id in ids_in(path):
                tell_gymnasium(env_id, **({"registry": str(path)} if path == own else {}))
    for env_id in reasoning_gym_entries():
        tell_gymnasium(env_id)
