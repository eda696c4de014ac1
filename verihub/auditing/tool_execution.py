"""Find tools, and other methods of an interaction's class, that execute the policy's text outside a sandbox."""

import asyncio
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path

from verihub.auditing.agents import blind_calls
from verihub.auditing.sources import could_execute, file_could_execute
from verihub.core.aio import run_apart
from verihub.core.errors import VerifierError
from verihub.core.protocols import Interaction
from verihub.core.types import Conversation, Message, Task
from verihub.core.usercode import is_reference
from verihub.envs.environment import Environment
from verihub.envs.interactions import build_interaction
from verihub.envs.interactions.tools.hosted import unwarned
from verihub.verifiers.catalog import split_entry
from verihub.verifiers.extract import forms
from verihub.verifiers.own.function import located

_SECONDS = 5
_COMMANDS = ("mkdir {folder}", "x; mkdir {folder}")


def has_means(env: Environment) -> bool:
    """Whether the source of its tools names some means of executing text."""
    return env.interaction is not None and any(_could_execute(env, file) for file in env.interaction.files)


def executing_method(env: Environment, task: Callable[[], Task], programs: Sequence[str]) -> str | None:
    """The name of the first method that is seen to execute text. Each program makes an empty `{folder}` if it is run.

    Calling a tool may have effects, so none is called unless the source has some means of executing text.
    """
    if not has_means(env):
        return None
    # A separate interaction is built, so that the probes leave nothing in the state that a module keeps.
    own = build_interaction(env.spec.interaction, env.spec.verifier, env.spec.tools)
    with closing(own), tempfile.TemporaryDirectory(prefix="verihub") as scratch:
        return run_apart(_trials(own, task(), [*programs, *_COMMANDS], Path(scratch)))


async def _trials(interaction: Interaction, task: Task, texts: Sequence[str], scratch: Path) -> str | None:
    await interaction.start()
    marks = {text: scratch / f"ran{number}" for number, text in enumerate(texts)}
    with unwarned():
        trials = (_trial(interaction, task, text.format(folder=mark), mark) for text, mark in marks.items())
        return next(filter(None, await asyncio.gather(*trials)), None)


def _could_execute(env: Environment, file: Path | None) -> bool:
    if file:
        return file_could_execute(file, None)
    named = [split_entry(each) for each in [env.spec.interaction or {}, *(env.spec.tools or ())] if "name" in each]
    return any(could_execute(located(name, root)[0], root) for name, _, root in named if is_reference(name))


async def _trial(interaction: Interaction, task: Task, text: str, mark: Path) -> str | None:
    try:
        session = await interaction.open(task)
    except VerifierError:  # Its episodes will say so.
        return None
    try:
        # Twice, since one tool may run what another has stored.
        for call in blind_calls(session.tools, text).get("tool_calls", []) * 2:
            with suppress(VerifierError, TimeoutError):
                await asyncio.wait_for(session.call(call["function"]), _SECONDS)
            if mark.exists():
                return call["function"]["name"]
        for reply in (form(text) for form in dict.fromkeys([forms.BARE, *forms.FENCES[:1], *forms.COMMON[:3]])):
            said = (Message(role="user", content=task.prompt), Message(role="assistant", content=reply))
            for method in (session.respond, session.score_turn, session.score):
                with suppress(VerifierError, TimeoutError):
                    await asyncio.wait_for(method(Conversation(said, (reply,))), _SECONDS)
                if mark.exists():
                    return method.__name__
    finally:
        await session.close()
    return None
