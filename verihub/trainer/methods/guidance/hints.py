"""Sample under a prompt with a hint. No verifier and no evaluation sees one."""

import itertools
import math
import random
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from verihub.core.errors import InputError
from verihub.core.hashing import derive_seed
from verihub.core.types import Episode, Group, Message, Record, Task
from verihub.data.cells.values import answer_text
from verihub.data.formats.tables import cell
from verihub.rollout.mixture import Draw
from verihub.trainer.batch import ScoredGroup
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.methods.base import Method, Sampler
from verihub.trainer.methods.given.solutions import Solutions
from verihub.trainer.methods.given.within_rl import has_failed
from verihub.trainer.methods.guidance.settings import Guidance
from verihub.trainer.setup import Setup
from verihub.verifiers.entries import with_parts
from verihub.verifiers.judged.rubrics import Checklist, Criterion, rubric_of

_SOLUTION = "Here is how a solution begins:\n{}"
_ADVICE = "Hint: {}"
_RUBRIC = "A good reply meets these criteria. Do not mention them."
_ASK_FOR_ADVICE = (
    "A student could not solve the problem below. In a few sentences, tell them which ideas and steps lead to the "
    "solution. Do not work it out, and do not give the answer.\n\nProblem:\n{}"
)
_ADVICE_COLUMNS, _ADVICE_TOKENS = ("hint", "hints", "advice"), 512


def rubric_counts(items: int, replies: int, progress: float, settings: Guidance) -> list[int]:
    """How many of a rubric's items each reply of a group sees. The last sees none."""
    fade = 1 / (1 + math.exp(min(700, settings.fade_rate * (progress - settings.fade_at))))
    return [round(items * fade * (replies - 1 - number) / max(replies - 1, 1)) for number in range(replies)]


class _Hints(Method):
    def __init__(self, settings: Guidance, recipe: Recipe, setup: Setup) -> None:
        super().__init__(recipe, setup)
        self.settings, self.solutions = settings, Solutions(settings, self, "algorithm.guidance")
        for name in (name for name, env in self.envs.items() if env.agent):
            raise InputError(f"{name} has an agent, which writes its own prompts, so no hint can be added to them")

    def fingerprint(self) -> str | None:
        return self.solutions.fingerprint()

    def close(self) -> None:
        self.solutions.close()

    def task_of(self, draw: Draw) -> Task:
        return self.setup.prompter.prepare(draw.id)[0]

    def fits(self, draw: Draw) -> bool:
        prompter = self.setup.prompter
        if len(prompter.prompt(draw.id, self.task_of(draw), hint=draw.hint).tokens) <= prompter.room(draw.id):
            return True
        self.warn_once(f"{draw.id.env}: leaving out hints that take a prompt past rollout.max_prompt_tokens.")
        return False

    def marked(self, draw: Draw, episodes: Sequence[Episode]) -> tuple[Episode, ...]:
        if draw.hint is None:
            return tuple(episodes)
        notes = {"hint": draw.hint["content"]}
        hinted = (replace(each, source="hinted", notes={**each.notes, **notes}) for each in episodes)
        return tuple(self._bare(draw, each) if self.settings.learn_under == "bare" else each for each in hinted)

    def _bare(self, draw: Draw, episode: Episode) -> Episode:
        """The episode as if its prompt had no hint. It keeps the log-probabilities that it was sampled with."""
        opening = episode.messages[: len(self.setup.envs[draw.id.env].opening(self.task_of(draw)))]
        bare = self.setup.prompter.templates[draw.id.env].opened(opening, episode.tools).tokens
        hinted = len(episode.turns[0].prompt)
        return replace(episode, turns=tuple(replace(t, prompt=bare + t.prompt[hinted:]) for t in episode.turns))

    def metrics(self, batch: Sequence[ScoredGroup]) -> Record:
        hinted = [each.group for each in batch if any(e.source == "hinted" for e in each.group.episodes)]
        solved = sum(not has_failed(group, self.settings.min_reward) for group in hinted)
        return {"hinted_groups": len(hinted), "solved_groups": solved}


class _AfterFailure(_Hints, ABC):
    """A group with no right reply is sampled again, with each hint in turn, until it has one."""

    @abstractmethod
    async def hints(self, draws: Sequence[Draw]) -> list[list[str]]: ...

    async def sample(self, draws: Sequence[Draw], inner: Sampler) -> list[Group]:
        groups = await inner(draws)

        def has_still_failed(at: int) -> bool:
            return not (draws[at].task or groups[at].is_dropped) and has_failed(groups[at], self.settings.min_reward)

        failed = list(filter(has_still_failed, range(len(draws))))
        hints = dict(zip(failed, await self.hints([draws[at] for at in failed]), strict=True))
        for number in itertools.count():
            hinted = {
                at: draws[at]._replace(seed=derive_seed(draws[at].seed, "hint", number), hint=hint)
                for at, own in hints.items()
                if number < len(own) and has_still_failed(at)
                for hint in [Message(role="user", content=own[number])]
            }
            if not (hinted := {at: draw for at, draw in hinted.items() if self.fits(draw)}):
                break
            for (at, draw), new in zip(hinted.items(), await inner(list(hinted.values())), strict=True):
                earlier = (*groups[at].set_aside, *groups[at].episodes, *self.marked(draw, new.set_aside))
                groups[at] = replace(new, episodes=self.marked(draw, new.episodes), set_aside=earlier)
        return groups


class SolutionHints(_AfterFailure):
    """The start of a worked solution, as in GHPO."""

    def __init__(self, settings: Guidance, recipe: Recipe, setup: Setup) -> None:
        super().__init__(settings, recipe, setup)
        self.solutions.require_some(worked=True)

    async def hints(self, draws: Sequence[Draw]) -> list[list[str]]:
        starts = (
            [text[: int(share * len(text))] for share in self.settings.shares] if text else []
            for text in await self.solutions.texts(draws)
        )
        return [[_SOLUTION.format(start) for start in dict.fromkeys(own) if start] for own in starts]


class AdviceHints(_AfterFailure):
    """Advice that leaves the solving to the policy, as in Guide."""

    def __init__(self, settings: Guidance, recipe: Recipe, setup: Setup) -> None:
        super().__init__(settings, recipe, setup)
        if settings.path:
            self.solutions.require_some()
        elif not (settings.teacher or any(self._written(task) for _, task in self.solutions.first_tasks())):
            raise InputError(
                f"algorithm.guidance: the tasks have no column '{settings.column or _ADVICE_COLUMNS[0]}'. Name the one "
                "that holds advice as `column`, a file of prompts and advice as `path`, or a model as `teacher`."
            )

    def _written(self, task: Task) -> str | None:
        for name in [self.settings.column] if self.settings.column else _ADVICE_COLUMNS:
            value = cell(task.info, name, None)
            if text := "\n".join(map(str, value)) if isinstance(value, list) else answer_text(value):
                return text
        return None

    async def hints(self, draws: Sequence[Draw]) -> list[list[str]]:
        tasks = list(map(self.task_of, draws))
        if teacher := self.solutions.teacher:
            asked = [(_ASK_FOR_ADVICE.format(task.question), d.seed) for task, d in zip(tasks, draws, strict=True)]
            written = await teacher.answer(asked, _ADVICE_TOKENS)
            texts = [None if self._gives_away(d, text or "") else text for d, text in zip(draws, written, strict=True)]
        else:
            texts = await self.solutions.texts(draws) if self.settings.path else list(map(self._written, tasks))
        return [[_ADVICE.format(text)] if text else [] for text in texts]

    def _gives_away(self, draw: Draw, advice: str) -> bool:
        """Whether the advice contains the answer, where the question does not."""
        task = self.task_of(draw)
        answer = self.setup.envs[draw.id.env].verifier.final_answer(task)
        pattern = re.compile(rf"(?<!\w){re.escape(answer or '')}(?!\w)", re.IGNORECASE)
        return bool(answer and pattern.search(advice) and not pattern.search(task.question))


class RubricHints(_Hints):
    """Each reply sees fewer of the rubric's items than the one before, and the items fade over time, as in RuscaRL."""

    def __init__(self, settings: Guidance, recipe: Recipe, setup: Setup) -> None:
        super().__init__(settings, recipe, setup)
        with_items = {env.id for env, task in self.solutions.first_tasks() if self._items(env.id, task)}
        if not with_items:
            raise InputError("algorithm.guidance: no task has a list of `rubrics`, and no verifier has `criteria`")
        for name in (name for name in with_items if setup.envs[name].verifier.takes_group):
            raise InputError(f"{name} grades a group's replies together, so they cannot each have their own hint")

    def _items(self, env: str, task: Task) -> list[Criterion]:
        for part in with_parts(self.setup.envs[env].spec.verifier):
            if part.get("name") == "rubric" and part.get("criteria"):
                return [Criterion.parse(each, "a criterion") for each in part["criteria"]]
        try:
            rubric = rubric_of(task)
        except InputError:
            return []
        return rubric.criteria if isinstance(rubric, Checklist) else []

    def _parts(self, draw: Draw) -> list[Draw]:
        """A draw for each reply with a hint, and one for the rest."""
        items, size = [] if draw.task else self._items(draw.id.env, self.task_of(draw)), draw.size or 0
        progress = (self.run.step - self.first_step) / (self.last_step + 1 - self.first_step)
        counts = rubric_counts(len(items), size, progress, self.settings)
        hinted = []
        for number, count in enumerate(filter(None, counts)):
            shown = random.Random(seed := derive_seed(draw.seed, "hint", number)).sample(items, count)
            lines = [f"- {'' if each.points > 0 else 'Avoid this: '}{each.criterion}" for each in shown]
            hinted.append(
                draw._replace(seed=seed, size=1, hint=Message(role="system", content="\n".join([_RUBRIC, *lines])))
            )
        hinted = list(filter(self.fits, hinted))
        return [*hinted, draw._replace(size=size - len(hinted))]

    async def sample(self, draws: Sequence[Draw], inner: Sampler) -> list[Group]:
        parts, joined = list(map(self._parts, draws)), []
        found = iter(await inner(list(itertools.chain(*parts))))
        for own in parts:
            groups = list(itertools.islice(found, len(own)))
            episodes = (self.marked(draw, group.episodes) for draw, group in zip(own, groups, strict=True))
            joined.append(replace(groups[-1], episodes=tuple(itertools.chain(*episodes))))
        return joined
