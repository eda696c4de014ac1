"""Which tasks a stored run trained on, by its own log. So it holds even if the run's files have since changed."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from verihub.core.errors import VerihubError
from verihub.core.runfolder import RunFolder
from verihub.core.types import Task, text_identity
from verihub.data.matching.search import QuestionIndex
from verihub.data.overlap import TaskSet, marks_of, wording_mark
from verihub.envs.asked import are_split_by_hash, generator_of
from verihub.envs.environment import Environment
from verihub.envs.spec import EnvSpec
from verihub.trainer.state.manifest import saved_recipe, saved_settings

_TASKS_THAT_SHOW_A_WRAPPER = 200


def trained_on(
    model: str | Path, tasks: Sequence[Task], envs: Sequence[Environment] | None = None
) -> list[bool] | None:
    """For each task, whether `model` was trained on it. None if `model` is no run, nor a checkpoint or export of one.

    The run that a run started from counts too. `envs` has each task's environment.
    """
    if not (runs := list(lineage(Path(model).expanduser()))):
        return None
    wanted = {_prompt_mark(task.prompt) for task in tasks}
    # A log holds only the last message, which does not tell apart conversations, or games with one prompt.
    unclear = {_prompt_mark(task.prompt) for task in tasks if task.key or task.context}
    rebuilt, by_prompt = [], set()
    logged: dict[tuple[str, str | None], dict[str, None]] = defaultdict(dict)
    for run, last_step in runs:
        with ExitStack() as cleanup:
            environment = functools.cache(functools.partial(_environment, run, cleanup))
            generators = _generators(run)
            for episode in _drawn(run, last_step):
                # A model's or a file's wording is not the generator's, unless the task has a key to be known by.
                is_reworded = _is_from_elsewhere(episode) and "key" not in episode.get("task", ())
                generator = None if is_reworded else generators.get(episode["env"])
                logged[episode["env"], generator][episode["prompt"]] = None
                if (prompt := _prompt_mark(episode["prompt"])) in wanted:
                    if prompt in unclear and (task := _task_of(environment, episode)):
                        rebuilt.append(task)
                    else:
                        by_prompt.add(prompt)
    same = TaskSet(marks_of(rebuilt)).holds(marks_of(tasks))
    for at in _near_copies(tasks, envs, logged):
        same[at] = True
    return [bool(found) or _prompt_mark(task.prompt) in by_prompt for task, found in zip(tasks, same, strict=True)]


def _generators(run: RunFolder) -> dict[str, str | None]:
    with suppress(VerihubError):
        return {name: each.entry_changes()["tasks"].get("generator") for name, each in saved_recipe(run).envs.items()}
    return {}


def _near_copies(
    tasks: Sequence[Task],
    envs: Sequence[Environment] | None,
    logged: Mapping[tuple[str, str | None], Iterable[str]],
) -> Iterator[int]:
    """The tasks that a logged prompt holds in a wrapper, or with light edits."""
    for env in dict.fromkeys(envs) if envs else [None]:
        generator = generator_of(env) if env else None
        if not (
            sets := [list(texts) for (_, other), texts in logged.items() if not are_split_by_hash(generator, other)]
        ):
            continue
        own = [at for at in range(len(tasks)) if not envs or envs[at] is env]
        whole = env.tasks("all") if env else ()
        others = whole[:: max(1, len(whole) // _TASKS_THAT_SHOW_A_WRAPPER)]
        index = QuestionIndex([tasks[at].question for at in own], [task.question for task in others])
        for prompts in sets:
            for row, question, _ in index.find(prompts):
                for at in map(own.__getitem__, index.copies(question)):
                    if _prompt_mark(prompts[row]) != _prompt_mark(tasks[at].prompt):  # Those are settled by their keys.
                        yield at


def _prompt_mark(prompt: str) -> int:
    return wording_mark(text_identity(prompt))


def lineage(model: Path) -> Iterator[tuple[RunFolder, int | None]]:
    """Each run behind these weights, with the last step that counts."""
    seen = set()
    while model.is_dir() and (model := model.resolve()) not in seen:
        seen.add(model)
        if model.parent.name == "checkpoints" and (step := model.name.removeprefix("step-")).isdecimal():
            run, last_step = RunFolder(model.parents[1]), int(step)
        else:
            parent = RunFolder(model.parent)
            run, last_step = parent if model in (parent.model, parent.adapter) else RunFolder(model), None
        if not run.manifest.is_file():
            return
        yield run, last_step
        settings = saved_settings(run)
        model = Path((settings.get("lora") or {}).get("adapter") or settings["model"])


def _is_from_elsewhere(episode: Mapping[str, Any]) -> bool:
    """Whether a model wrote its task, or that is a given row which answers none of the environment's."""
    return bool(episode.get("source") == "derived" or episode["index"] < 0)


def _later_questions(line: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """A given conversation may ask something new in each turn."""
    told = (turn for turn in line.get("messages", ()) if turn["role"] == "user") if line["index"] < 0 else ()
    return [{**line, "prompt": each["content"], "task": {}} for each in told]


def _drawn(run: RunFolder, last_step: int | None) -> Iterator[Mapping[str, Any]]:
    """One episode of each task. A derived task has the address of the one that it came from."""
    seen = set()
    for episode in (each for line in run.read("episodes") for each in (line, *_later_questions(line))):
        own = _prompt_mark(episode["prompt"]) if _is_from_elsewhere(episode) else None
        address = episode["env"], episode["index"], episode.get("difficulty"), own
        if address not in seen and (last_step is None or episode["step"] <= last_step):
            seen.add(address)
            yield episode


def _environment(run: RunFolder, cleanup: ExitStack, env_id: str) -> Environment | None:
    """Rebuild one of a run's environments, or return None if its files or code are gone."""
    with suppress(VerihubError):
        spec = EnvSpec.parse(saved_recipe(run).envs[env_id].entry_changes(), env_id)
        env = cleanup.enter_context(closing(Environment(env_id, spec)))
        env.size("train")
        return env
    return None


def _task_of(environment: Callable[[str], Environment | None], episode: Mapping[str, Any]) -> Task | None:
    with suppress(VerihubError):
        return env.task_of(episode) if (env := environment(episode["env"])) else None
    return None
