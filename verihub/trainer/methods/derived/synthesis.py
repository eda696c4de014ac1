"""SwS: new problems from the concepts of the tasks that the policy is not learning."""

import asyncio
import math
import statistics
from collections.abc import Sequence
from contextlib import suppress

from verihub.core.errors import InputError
from verihub.core.messages import trial_reply
from verihub.core.types import Task, TaskId, Verdict
from verihub.envs.environment import Environment
from verihub.trainer.batch import ScoredGroup
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.methods.derived.base import accuracy
from verihub.trainer.methods.derived.pool import Entry
from verihub.trainer.methods.derived.settings import SynthesisSettings
from verihub.trainer.methods.derived.writing import Writing
from verihub.trainer.methods.history import history_of, read_history
from verihub.trainer.metrics.step import episode_records
from verihub.trainer.setup import Setup
from verihub.verifiers.extract.answers import final_answers
from verihub.verifiers.extract.reply import NoAnswer, final_text

_CONCEPTS = "List the concepts that it takes to solve this problem, at most five. Reply with the list alone."
_PROBLEM = (
    "Write a new problem that combines some of these concepts. It must stand by itself, and have one short answer. "
    "Do not solve it, and reply with the problem alone."
)
_COMBINED = 2


def is_weakness(accuracies: Sequence[float], settings: SynthesisSettings) -> bool:
    if len(accuracies) < 2 or max(accuracies) >= settings.weak_below:
        return False
    slope = statistics.linear_regression(range(len(accuracies)), accuracies).slope
    return round(slope, 9) < settings.max_slope


def _takes_new_problems(env: Environment) -> bool:
    """Whether a prompt and an answer are all that the environment needs of a task."""
    first = env.tasks("train")[0]
    if first.answer is None or env.agent or env.spec.reads_own_score or env.built_verifier.ranks_group:
        return False
    bare = Task(first.prompt, first.answer)
    return not (env.built_verifier.task_problem(bare) or (env.interaction and env.interaction.task_problem(bare)))


class Synthesis(Writing):
    name = "synthesis"

    def __init__(self, recipe: Recipe, setup: Setup) -> None:
        super().__init__(recipe, setup)
        assert self.derived.synthesis
        self._settings = self.derived.synthesis
        passed_over = [name for name, env in self.envs.items() if not _takes_new_problems(env)]
        self.envs = {name: env for name, env in self.envs.items() if name not in passed_over}
        needs = "tasks that are graded by a prompt and a gold answer alone"
        if not self.envs:
            raise InputError(f"algorithm.derived.synthesis needs {needs}, and {', '.join(passed_over)} has none")
        if passed_over:
            self.warn(f"passing over {', '.join(passed_over)}, since it needs {needs}.")
        self._require_second_visits()

    def _require_second_visits(self) -> None:
        def most_draws(staged: Recipe) -> int:
            rounds = staged.algorithm.oversample * staged.algorithm.max_rounds
            return staged.rollout.groups * (rounds if staged.algorithm.dynamic_sampling else 1)

        whole, last = self.setup.plan.recipe, self.last_step
        starts = [start for start in whole.stage_starts() if start <= last]
        draws = sum((min(whole.stage_end(at), last) - at + 1) * most_draws(whole.at(at)[1]) for at in starts)
        fewest = min(self.setup.overlap.usable[name] for name in self.envs)
        if last and draws <= fewest and not any(each.selection for each in whole.algorithms):
            raise InputError(
                f"algorithm.derived.synthesis finds a weakness by drawing a task again, and this run draws at most "
                f"{draws:,} of {fewest:,} tasks. Raise steps or rollout.groups, or train on fewer tasks, as with a "
                "generator's tasks.size."
            )

    async def start(self) -> None:
        await super().start()
        self._history = read_history(self.run.folder)

    async def derive(self, batch: list[ScoredGroup]) -> list[ScoredGroup]:
        step, settings, rollout = self.run.step, self._settings, self.recipe.rollout
        for address, visits in history_of(episode_records(step, batch, with_set_aside=True)).items():
            self._history.setdefault(address, []).extend(visits)
        envs = [name for name in self.envs if name in self.run.mixture.shares]
        if step % settings.every == 0:
            weak = [
                address
                for address, visits in self._history.items()
                if address.env in envs and is_weakness([visit.accuracy for visit in visits], settings)
            ]
            self.counts["weak"] = len(weak)
            await self._admit(await self._with_golds(await self._problems(weak)) if weak else [])
        pooled = self.pool.take("problem", math.ceil(settings.share * rollout.groups), step, self.rng)
        for group in await self.ask([each for each in pooled if each.address.env in envs], "solve", rollout.group_size):
            self.add(group, trains=True)
        if step == self.last_step and not len(self.pool):
            self.warn("no problem was admitted. metrics.jsonl counts the weak tasks, and why problems were refused.")
        return batch

    def _task(self, address: TaskId) -> Task:
        return self.setup.prompter.prepare(address)[0]

    async def _problems(self, weak: list[TaskId]) -> list[tuple[TaskId, str]]:
        """Write new problems. An environment gets them in proportion to its weaknesses."""
        sources = []
        for first in self.rng.choices(weak, k=self._settings.problems or self.recipe.rollout.groups):
            others = [each for each in weak if each.env == first.env and each != first]
            sources.append([first, *self.rng.sample(others, min(_COMBINED - 1, len(others)))])
        read = list(dict.fromkeys(address for own in sources for address in own))
        lists = await self.write([(each, f"{_CONCEPTS}\n\n{self._task(each).question}") for each in read], "concepts")
        concepts = dict(zip(read, lists, strict=True))
        known = [(own[0], [final_text(text) for each in own for text in concepts[each]]) for own in sources]
        prompts = [(address, "\n\n".join([_PROBLEM, *texts])) for address, texts in known if texts]
        written = zip(prompts, await self.write(prompts, "write"), strict=True)
        problems = {final_text(texts[0]).strip(): address for (address, _), texts in written if texts}
        pooled = {entry.task.prompt for entry in self.pool.entries["problem"]}
        new = [(address, text) for text, address in problems.items() if text and text not in pooled]
        self.counts["invalid"] += len(sources) - len(new)
        return new

    async def _with_golds(self, problems: list[tuple[TaskId, str]]) -> list[Entry]:
        # Until the vote, each has its source's answer, since a verifier reads no reply to a task that has none.
        drafts = [Entry(address, Task(text, self._task(address).answer), self.run.step) for address, text in problems]
        drafts = list(filter(self.is_valid, drafts))
        asked = [(each.address, self.envs[each.address.env].question(each.task)) for each in drafts]
        solutions = await self.write(asked, "vote", self._settings.solutions)
        tasks = await asyncio.gather(*map(self._voted, drafts, solutions))
        self.counts["no_majority"] += tasks.count(None)
        return [draft._replace(task=task) for draft, task in zip(drafts, tasks, strict=True) if task]

    async def _voted(self, draft: Entry, solutions: list[str]) -> Task | None:
        """The task with the commonest answer as its gold, or None if there is a tie or too few solutions match."""
        env = self.envs[draft.address.env]

        async def graded(task: Task) -> list[Verdict]:
            return await env.score(task, [trial_reply(task, each) for each in solutions]) if solutions else []

        answers = list(filter(None, map(_answer, solutions, await graded(draft.task))))
        ballots = [env.built_verifier.ballot(answer) or answer for answer in answers]
        if len(leaders := statistics.multimode(ballots)) != 1:
            return None
        task = Task(draft.task.prompt, answers[ballots.index(leaders[0])])
        if env.built_verifier.task_problem(task):
            return None
        return task if sum(each.is_right for each in await graded(task)) >= self._settings.votes else None

    async def _admit(self, entries: list[Entry]) -> None:
        for entry, group in zip(entries, await self.ask(entries, "measure", self.derived.tries), strict=True):
            self.add(group, trains=False)
            share = accuracy(group)
            is_kept = share is not None and self._settings.min_accuracy <= share <= self._settings.max_accuracy
            self.counts["admitted" if is_kept else "out_of_range"] += 1
            if is_kept:
                self.pool.add("problem", entry, share)


def _answer(solution: str, verdict: Verdict) -> str | None:
    """A solution's answer. A user's checker seldom says which answer it found, so the boxed one is the fallback."""
    with suppress(NoAnswer):
        return verdict.extracted or final_answers(solution, "boxed")[-1]
    return None
