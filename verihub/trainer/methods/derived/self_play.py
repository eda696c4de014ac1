"""Absolute Zero: the policy proposes tasks about Python functions, and solves them."""

import itertools
from dataclasses import replace

import numpy as np

from verihub.core.errors import InputError
from verihub.core.types import Episode, Group, TaskId, Verdict
from verihub.monitor.proposals import ProposalSigns
from verihub.trainer.algorithms.advantages import enters_loss, whitening
from verihub.trainer.batch import ScoredGroup, as_learnt
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.methods.derived.base import HELD_OUT, Deriving, paid, prompt_only, with_notes, with_verdicts
from verihub.trainer.methods.derived.pool import Entry
from verihub.trainer.methods.derived.proposing import Proposals, proposer_task
from verihub.trainer.setup import Setup
from verihub.verifiers.catalog import build_verifier
from verihub.verifiers.code.reasoning.problems import KINDS, Kind, Problem
from verihub.verifiers.code.reasoning.verifier import ReasoningVerifier

_MOST_PASSED_OVER = 1000


def learnability(accuracy: float) -> float:
    """The proposer's reward for a valid task."""
    return 1 - accuracy if 0 < accuracy < 1 else -0.5


class SelfPlay(Deriving):
    name = "self_play"

    def __init__(self, recipe: Recipe, setup: Setup) -> None:
        super().__init__(recipe, setup)
        assert self.derived.self_play
        self._settings = self.derived.self_play
        env, *others = self.envs.values()
        if others or env.spec.verifier["name"] != "code_reasoning" or env.interaction or env.agent:
            raise InputError(
                f"algorithm.derived.self_play trains on one environment of one turn, whose verifier is code_reasoning, "
                f"and the recipe trains on {', '.join(self.envs)}. Set envs=code/reasoning-v0, and give any others a "
                "weight of 0 to evaluate on them."
            )
        # The environment's own verifier may be on other workers, which only grade.
        runner = build_verifier(env.spec.verifier)
        assert isinstance(runner, ReasoningVerifier)
        self._runner, self._proposals = runner, Proposals(runner, self._settings.inputs)
        self._proposer_env, self._address = prompt_only(env, self._proposals), TaskId(env.id, "train", 0)
        self._seeds = self._find_seeds()
        for kind in KINDS:
            if not any(self._request(kind, [seed]) for seed in self._seeds):
                raise InputError(
                    f"{env.id}: the prompt that asks for a {kind} task is too long. Raise rollout.max_prompt_tokens."
                )

    def _find_seeds(self) -> list[Problem]:
        env, seeds = self.envs[self._address.env], list[Problem]()
        for index in itertools.islice(env.drawable("train"), self._settings.seeds + _MOST_PASSED_OVER):
            task = env.tasks("train")[index]
            if fault := self._runner.task_problem(task):
                raise InputError(f"{env.id}, task {index}: {fault}")
            if not self.fault(Entry(self._address, (problem := Problem.of(task)).task())):
                seeds.append(problem)
            if len(seeds) == self._settings.seeds:
                break
        return seeds

    async def start(self) -> None:
        await super().start()
        await self._runner.start()
        for seed in self._seeds if not len(self.pool) else ():
            first_call = replace(seed, inputs=seed.inputs[:1], outputs=seed.outputs[:1], message="")
            made = [replace(first_call, kind="deduction"), replace(first_call, kind="abduction")]
            for problem in made + [seed] * (seed.kind == "induction"):
                if not self.fault(entry := Entry(self._address, problem.task())):
                    self.pool.add(problem.kind, entry, None)
        self._signs = ProposalSigns()
        for entry in itertools.chain(*self.pool.entries.values()):
            self._signs.remember(Problem.of(entry.task))

    def close(self) -> None:
        self._runner.close()

    async def derive(self, batch: list[ScoredGroup]) -> list[ScoredGroup]:
        groups, size = self.recipe.rollout.groups, self.recipe.rollout.group_size
        self._proposals.forget()
        requests = [each for _ in range(groups) for kind in KINDS if (each := self._drawn_request(kind))]
        proposed = await self.ask(requests, "propose", size, self._proposer_env)
        found = [self._proposals.found(group.task, episode) for group in proposed for episode in group.episodes]
        entries = [Entry(self._address, problem.task(), self.run.step) if problem else None for problem in found]
        faults = [entry and self.fault(entry) for entry in entries]
        valid = [entry for entry, fault in zip(entries, faults, strict=True) if entry and not fault]
        tried = iter(await self.ask(valid, "measure", self.derived.tries))
        outcomes = iter(zip(entries, faults, strict=True))
        for group in proposed:
            episodes = []
            for episode in group.episodes:
                entry, fault = next(outcomes)
                if entry and not fault:
                    episodes.append(self._admitted(episode, entry, next(tried)))
                else:
                    episodes.append(self._refused(episode, fault))
            is_leak = any(each.verdict.reason == HELD_OUT for each in episodes)
            self._add_role(replace(group, episodes=tuple(episodes), is_dropped=is_leak), "propose")
        by_kind = [self.pool.take(kind, groups, self.run.step, self.rng) for kind in KINDS]
        taken = [entry for row in itertools.zip_longest(*by_kind) for entry in row if entry]
        for group in await self.ask(taken, "solve", size):
            self._add_role(with_verdicts(group, paid), "solve")
        # The environment's own tasks only measure the solver.
        return [replace(each, fate="surplus") if each.fate == "trained" else each for each in batch]

    def _drawn_request(self, kind: Kind) -> Entry | None:
        entries = self.pool.entries[self.rng.choice(KINDS[:2]) if kind == "induction" else kind]
        # Induction needs one function, and has others to fall back on if that one is too long.
        count = max(self._settings.examples, 8 * (kind == "induction"))
        drawn = self.rng.sample(entries, min(count, len(entries)))
        return self._request(kind, [Problem.of(entry.task) for entry in drawn])

    def _request(self, kind: Kind, pooled: list[Problem]) -> Entry | None:
        """A proposer's task with as many examples as fit, or None if no prompt fits."""
        if kind == "induction":
            choices = [[each] for each in pooled]
        else:
            choices = [pooled[:count] for count in range(len(pooled), -1, -1)]
        entries = (Entry(self._address, proposer_task(kind, shown, self._settings.inputs)) for shown in choices)
        return next((entry for entry in entries if self.fits(entry, self._proposer_env)), None)

    def _refused(self, episode: Episode, fault: str | None) -> Episode:
        self.counts["held_out" if fault == HELD_OUT else "invalid"] += 1
        if episode.verdict.status == "error":
            return episode
        verdict = replace(episode.verdict, reward=-1.0, correct=False, reason=fault or episode.verdict.reason)
        return replace(episode, verdict=verdict)

    def _admitted(self, episode: Episode, entry: Entry, tries: Group) -> Episode:
        problem, accuracy = Problem.of(entry.task), tries.accuracy
        self.add(with_verdicts(tries, paid), trains=False)
        self.pool.add(problem.kind, entry, accuracy)
        self.counts["admitted"] += 1
        notes = {**episode.notes, "kind": problem.kind, "accuracy": accuracy, "signs": self._signs.of(problem)}
        self._signs.remember(problem)
        if accuracy is None:
            return replace(episode, verdict=Verdict.error("no try at the task could be graded"), notes=notes)
        reason = f"the solver was right in {accuracy:.0%} of its tries"
        verdict = replace(episode.verdict, reward=learnability(accuracy), correct=0 < accuracy < 1, reason=reason)
        return replace(episode, verdict=verdict, notes=notes)

    def _add_role(self, group: Group, role: str) -> None:
        self.add(with_notes(group, role=f"{role}_{group.task.info['kind']}"), trains=True)

    async def credit(self, batch: list[ScoredGroup]) -> list[ScoredGroup]:
        """Whiten the rewards of each kind and role among themselves."""
        batch = [replace(scored, advantages=[0.0] * len(scored.rewards)) for scored in batch]
        roles: dict[str, list[tuple[ScoredGroup, int]]] = {}
        for scored in (each for each in batch if each.fate == "trained"):
            for own, episode in enumerate(as_learnt(scored.group)):
                if enters_loss(episode, self.recipe.algorithm):
                    roles.setdefault(episode.notes["role"], []).append((scored, own))
        for places in roles.values():
            rewards = np.array([scored.rewards[own] for scored, own in places])
            shift, scale = whitening(rewards)
            for (scored, own), reward in zip(places, rewards, strict=True) if np.ptp(rewards) else ():
                scored.advantages[own] = float(reward - shift) / scale
        return batch
