"""A task's solutions, wherever they come from, and a solution as an episode in the policy's own tokens."""

import asyncio
import functools
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from verihub.core.errors import InputError
from verihub.core.hashing import derive_seed
from verihub.core.messages import text_of
from verihub.core.types import Episode, Group, Message, Origin, Task, TaskId, Turn, Verdict
from verihub.data.cells.values import answer_text, final_part
from verihub.data.formats.tables import cell
from verihub.data.overlap import wording_mark
from verihub.envs.environment import Environment
from verihub.rollout.group_rollout import GroupRollout
from verihub.rollout.mixture import Draw
from verihub.rollout.templates import Prompt, Template
from verihub.trainer.methods.base import Method
from verihub.trainer.methods.given.conversations import Demonstration
from verihub.trainer.methods.given.files import DemonstrationFile, is_paid
from verihub.trainer.methods.given.settings import SourceSettings
from verihub.trainer.methods.given.teacher import Teacher

logger = logging.getLogger(__name__)

TASKS_CHECKED = 50
_NO_SOLUTION = Verdict.wrong(reason="the task has no solution to learn from")
_TOO_LONG = "it is too long"


def wording_of(task: Task) -> int:
    return wording_mark(replace(task, key="").identity)


def worked_solution(task: Task, column: str | None) -> str | None:
    """What a task's row has beyond the bare answer: its `solution`, or a gold that shows its working."""
    if column:
        return answer_text(cell(task.info, column, None))
    if (solution := answer_text(cell(task.info, "solution", None))) and solution != task.answer:
        return solution
    texts = (value.strip() for value in (task.answer, *task.info.values()) if isinstance(value, str))
    texts = (text for text in texts if text not in task.question)
    return next(
        (text for text in texts if final_part(text) != text and final_part(text) == final_part(task.answer)), None
    )


class Solutions:
    """Finds the solutions that `SourceSettings` name, and turns them into graded episodes."""

    def __init__(self, settings: SourceSettings, method: Method, key: str) -> None:
        """`key` names the settings in messages."""
        self._settings, self._method, self._key = settings, method, key
        self._setup = method.setup
        self.file = DemonstrationFile(settings.path, settings.column, settings.min_reward) if settings.path else None
        self.rows = self.file.rows if self.file else None
        """Written demonstrations. Without them, and without a teacher, a task holds its own solution."""
        self.teacher = Teacher(settings.teacher, method) if settings.teacher else None

    def fingerprint(self) -> str | None:
        return self.file.fingerprint() if self.file else self.teacher.fingerprint() if self.teacher else None

    def close(self) -> None:
        if self.teacher:
            self.teacher.close()

    def first_tasks(self) -> Iterator[tuple[Environment, Task]]:
        """A few training tasks of each environment, from all over it."""
        for env in self._method.envs.values():
            tasks = env.tasks("train")
            yield from ((env, tasks[at]) for at in range(0, len(tasks), -(-len(tasks) // TASKS_CHECKED)))

    def require_some(self, *, worked: bool = False) -> None:
        """Refuse a run in which no task has a solution. With `worked`, a bare answer does not count as one."""
        if self.teacher:
            return
        found = {env.id for env, task in self.first_tasks() if self.written(env, task, worked=worked)}
        if self.rows is not None and not (found := found | {each.env for each in self.matches(self.rows) if each}):
            raise InputError(f"{self._key}.path: none of its prompts is a training task of this run")
        if not found:
            column, names = self._settings.column, dict.fromkeys(n for _, task in self.first_tasks() for n in task.info)
            lack = f"the tasks have no {f'column {column!r}' if column else 'worked solutions'}"
            raise InputError(
                f"{self._key}: {lack}{f', and their columns are {list(names)!r:.300}' if names else ''}. Name the one "
                "that holds them as `column`, a file of prompts and replies as `path`, or a model as `teacher`."
            )
        if lacking := [env for env in self._method.envs if env not in found]:
            logger.warning("%s found no solutions for %s, and so does not help there.", self._key, ", ".join(lacking))

    @functools.cached_property
    def _by_wording(self) -> dict[int, list[Demonstration]]:
        found: dict[int, list[Demonstration]] = {}
        for row in (each for each in self.rows or () if not each.unlearnt):
            found.setdefault(wording_of(row.task), []).append(row)
        return found

    def matches(self, rows: Sequence[Demonstration]) -> list[TaskId | None]:
        """For each row, the training task that it answers. A generator is read until it stops bringing any."""
        tasks, found = [row.task for row in rows], dict[int, TaskId]()
        for name, env in self._method.envs.items():
            # Replies that were collected from a model have the prompt with the environment's instruction.
            instruction = env.question(first := env.tasks("train")[0]).removeprefix(first.prompt).strip()
            wordings = [
                wording_of(replace(each, prompt=each.prompt.rstrip().removesuffix(instruction))) for each in tasks
            ]
            indices = {wording: index for index, wording in self._setup.overlap.wordings(name, set(wordings))}
            found = {
                at: TaskId(name, "train", indices[own]) for at, own in enumerate(wordings) if own in indices
            } | found
        return list(map(found.get, range(len(rows))))

    def written(self, env: Environment, task: Task, *, worked: bool = False) -> list[list[Message]]:
        """The replies of each solution that needs no teacher. The first that is paid is the one to learn."""
        if self.rows is not None:
            asked = (task, replace(task, prompt=env.question(task)))
            return [
                row.replies for key in dict.fromkeys(map(wording_of, asked)) for row in self._by_wording.get(key, ())
            ]
        verifier = env.owner_of(task).verifier
        own, bare = worked_solution(task, self._settings.column), verifier.solution(task)
        is_short_answer = verifier.ballot("1") is not None
        if own:
            texts = [own, *([f"{own}\n{bare}"] if bare and not worked else [])]
        else:
            texts = [bare] if bare and not (self._settings.column or (worked and is_short_answer)) else []
        if texts and bare and not worked and self._method.recipe.template_of(env.id) == "r1":
            texts.append(f"<think> {own or ''} </think> <answer> {bare} </answer>")
        return [[Message(role="assistant", content=text)] for text in texts]

    async def texts(self, draws: Sequence[Draw]) -> list[str | None]:
        """A worked solution of each task, as one text."""
        if self.teacher:
            best = (self._best(group.episodes) for group in await self.teacher.play(draws, self._settings.tries))
            found = [
                [Message(role="assistant", content=t.text) for t in e.turns] if self._is_paid(e) else [] for e in best
            ]
        else:
            found = [next(iter(self.written(*self._task_of(draw), worked=True)), []) for draw in draws]
        return ["\n".join(map(text_of, replies)) or None for replies in found]

    def _task_of(self, draw: Draw) -> tuple[Environment, Task]:
        return draw.env or self._setup.envs[draw.id.env], draw.task or self._setup.prompter.prepare(draw.id)[0]

    def _is_paid(self, episode: Episode) -> bool:
        return is_paid(episode.verdict, self._settings.min_reward)

    def _best(self, episodes: Iterable[Episode]) -> Episode:
        return max(
            episodes, key=lambda each: (self._is_paid(each), each.verdict.status == "ok", each.verdict.reward or 0)
        )

    async def groups(self, draws: Sequence[Draw], version: int) -> list[Group]:
        """For each draw, a group of one given episode. The group is dropped unless its verifier accepts the episode."""
        if self.teacher:
            groups = await self.teacher.play(draws, self._settings.tries)
            return [self._from_teacher(draw, group, version) for draw, group in zip(draws, groups, strict=True)]
        return await asyncio.gather(*(self.graded(draw, self._shuffled(draw), version) for draw in draws))

    def _shuffled(self, draw: Draw) -> list[list[Message]]:
        """A task's solutions, rotated by the draw's seed so that each of a file's solutions gets its turn."""
        found = self.written(*self._task_of(draw))
        first = derive_seed(draw.seed, "solution") % len(found) if found and self.rows else 0
        return [*found[first:], *found[:first]]

    def _from_teacher(self, draw: Draw, group: Group, version: int) -> Group:
        best = self._best(group.episodes)
        if not self._is_paid(best):
            return self._left_out(draw, self._without(draw, best.verdict, version))
        # Its messages, and not its texts, since the policy's family may mark reasoning and calls in another way.
        count = len(best.agent.replies if best.agent else best.turns)
        places = [at for at, each in enumerate(best.messages) if each["role"] == "assistant"][-count:]
        own = self.as_written(draw, Demonstration(best.messages[: places[-1] + 1], places[0], best.tools), version)
        return own if own.is_dropped else replace(group, episodes=(replace(own.episodes[0], verdict=best.verdict),))

    async def graded(self, draw: Draw, solutions: Sequence[Sequence[Message]], version: int) -> Group:
        """Play the solutions in the environment until one is accepted, so that the tools' results are real."""
        refused = []
        for replies in solutions[: self._settings.tries + 2]:
            if not (group := await self._played(draw, replies, version)).is_dropped:
                return group
            refused.append(group)
        return self._left_out(draw, refused[0]) if refused else self._without(draw, _NO_SOLUTION, version)

    async def _played(self, draw: Draw, replies: Sequence[Message], version: int) -> Group:
        sampling = self._method.stage.sampling_of(draw.id.env)
        rollout = GroupRollout(draw._replace(hint=None), 1, sampling, self._setup.prompter, grade_truncated=False)
        try:
            moves, written = await rollout.open(), 0
            for reply in replies:
                for move in moves:
                    turn = self._turn(draw, move.prompt, reply, version)
                    if fault := self._too_long(draw, written := written + turn.length):
                        return self._without(draw, fault, version)
                    moves = await rollout.advance(move, [turn])
            if moves:
                return self._without(draw, Verdict.wrong(reason="the episode goes on after its last reply"), version)
            group = await rollout.scored(False, None)
        finally:
            await rollout.close()
        episode = replace(group.episodes[0], source="given")
        return replace(group, episodes=(episode,), is_dropped=not self._is_paid(episode))

    def as_written(self, draw: Draw, row: Demonstration, version: int) -> Group:
        """A row as a group of one episode, with the row's own prompt and without grading."""
        template, turns = self._template(draw), list[Turn]()
        prompt = template.opened(row.messages[: row.start], row.tools)
        places = [at for at in range(row.start, len(row.messages)) if row.messages[at]["role"] == "assistant"]
        for at, end in zip(places, [*places[1:], None], strict=True):
            turn = self._turn(draw, prompt, row.messages[at], version)
            turns += [] if at in row.unlearnt else [replace(turn, text=prompt.reply(turn.text))]
            if end is not None:
                prompt = template.follow(prompt, turn, row.messages[at + 1 : end])
        written = sum(turn.length for turn in turns)
        if fault := self._too_long(draw, written, len(turns[-1].prompt) + turns[-1].length - written):
            return self._left_out(draw, self._without(draw, fault, version))
        verdict = Verdict(reward=1.0, reason="it was given, and no verifier was asked")
        episode = Episode(tuple(turns), verdict, False, row.messages, row.tools, source="given")
        return Group(draw.id, row.task, (episode,), draw=draw.number, task_to_store=row.task, origin=Origin(row.row))

    def _template(self, draw: Draw) -> Template:
        template = self._setup.prompter.templates[draw.id.env]
        assert isinstance(template, Template)
        return template

    def _turn(self, draw: Draw, prompt: Prompt, reply: Message, version: int) -> Turn:
        tokens, text = self._template(draw).written(prompt, reply)
        return Turn(prompt.tokens, tokens, [0.0] * len(tokens), text, "stop", version)

    def _without(self, draw: Draw, verdict: Verdict, version: int) -> Group:
        """A dropped group with one empty episode, which lets the log say why the task taught nothing."""
        task, prompt = self._setup.prompter.prepare(draw.id)
        episode = Episode((Turn(prompt.tokens, (), (), "", "stop", version),), verdict, False, source="given")
        return Group(draw.id, task, (episode,), draw=draw.number, is_dropped=True)

    def _too_long(self, draw: Draw, written: int, read: int = 0) -> Verdict | None:
        most_written, most_read = (
            self._method.stage.sampling_of(draw.id.env).max_tokens,
            self._setup.prompter.room(draw.id),
        )
        if written > most_written:
            return Verdict.wrong(reason=f"{_TOO_LONG}: it has {written} tokens, and max_tokens is {most_written}")
        if read > most_read:
            return Verdict.wrong(reason=f"{_TOO_LONG}: it reads {read} tokens, and max_prompt_tokens is {most_read}")
        return None

    def _left_out(self, draw: Draw, group: Group) -> Group:
        reason = group.episodes[0].verdict.reason or "the verifier did not pay for it"
        message = f"{draw.id.env}: leaving out a given reply, and any more like it: {reason}"
        self._method.warn_once(message, kind=(draw.id.env, reason.startswith(_TOO_LONG)))
        return group
