"""The `sum`, `gate` and `fallback` verifiers, made of others. Each part's reward is logged under its label."""

import asyncio
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import Field

from verihub.core.errors import InputError, VerifierError, under
from verihub.core.hashing import digest
from verihub.core.protocols import Likelihood, Verifier
from verihub.core.settings import Settings
from verihub.core.types import Task, Verdict
from verihub.verifiers.catalog import build_verifier
from verihub.verifiers.own.verifier import Abstention

Trail = dict[str, Verdict]
"""One reply's verdicts from the parts that saw it, by label."""


class PartSettings(Settings):
    """The keys that a part of a `sum`, `gate` or `fallback` takes in addition to those of its own verifier."""

    label: str | None = Field(None, pattern=r"^[\w-]+$")
    """The name under which the part's reward is logged. By default it is the verifier's name."""
    weight: float = 1.0
    """The factor by which a `sum` multiplies the part's reward. Only the parts of a `sum` may have one."""
    at_least: float | None = None
    """The reward that the part must give for a reply to pass it. Without this, a reply passes if the part calls it
    correct, so set it on a part that only gives a score, such as `rubric`."""
    at_most: float | None = None
    """The highest reward that the part may give. A higher one is lowered to this, so that a policy cannot farm a
    bonus."""


@dataclass(frozen=True)
class Part:
    label: str
    verifier: Verifier
    settings: PartSettings

    async def verdicts(self, task: Task, replies: Sequence[str], ranked: bool) -> list[Verdict]:
        found, cap = await self.verifier.verdicts(task, replies, ranked=ranked), self.settings.at_most
        return [
            each if cap is None or each.reward is None or each.reward <= cap else replace(each, reward=cap)
            for each in found
        ]

    def passes(self, verdict: Verdict) -> bool | None:
        if not verdict.graded:
            return False
        if verdict.reward is None or self.settings.at_least is None:
            return verdict.correct
        return verdict.reward >= self.settings.at_least and verdict.extracted is not None


class ComposedSettings(Settings):
    """The settings of a verifier that is made of other verifiers."""

    parts: list[Any] = Field(min_length=1, max_length=32)
    """The verifiers to combine, in order. Each is a name or a mapping, which may also have `label`, `weight`,
    `at_least` and `at_most`. There may be 32 of them, and compositions may be nested 8 deep."""


class _Composed(Verifier):
    Settings = ComposedSettings
    takes_weights = False

    def __init__(self, settings: ComposedSettings) -> None:
        self._parts: list[Part] = []
        for number, entry in enumerate(settings.parts):
            with under("parts", number):
                self._parts.append(self._part(entry))
        members = self._members = [part.verifier for part in self._parts]
        self._main = self._main_of([each for each in members if not each.shapes_only] or members)
        self.instruction = "\n".join(dict.fromkeys(filter(None, self._instructions())))
        self.judges = [judge for each in members for judge in each.judges]
        self.loads_model = any(each.loads_model for each in members)
        self.ranks_group = any(each.ranks_group for each in members)
        self.takes_group = any(each.takes_group for each in members)
        self.needs_policy = any(each.needs_policy for each in members)
        self.reads_state = any(each.reads_state for each in members)
        self.shapes_only = all(each.shapes_only for each in members)
        self.reads_only_answer = all(each.reads_only_answer or each.shapes_only for each in members)

    def _part(self, entry: Any) -> Part:
        entry = {"name": entry} if isinstance(entry, str) else entry
        if not isinstance(entry, Mapping):
            raise InputError(f"a part is a verifier's name or its entry, not {entry!r:.80}")
        own = PartSettings.parse({key: entry[key] for key in PartSettings.model_fields if key in entry}, "a part")
        if "weight" in entry and not self.takes_weights:
            raise InputError("only the parts of a `sum` have a weight")
        verifier = build_verifier({key: value for key, value in entry.items() if key not in PartSettings.model_fields})
        label, taken = (
            own.label or entry["name"].rpartition(":")[2].partition("#")[0].rpartition(".")[2],
            [part.label for part in self._parts],
        )
        return Part(f"{label}_{len(taken) + 1}" if label in taken else label, verifier, own)

    def _main_of(self, members: list[Verifier]) -> Verifier:
        """Returns the part that says what a task's answer and solution are."""
        return members[0]

    def _instructions(self) -> list[str]:
        return [self._main.instruction, *(each.instruction for each in self._members if each.shapes_only)]

    async def score(self, task: Task, reply: str) -> Verdict:
        [verdict] = await self._combine(task, [reply], ranked=False)
        if verdict.status == "error":
            raise VerifierError(verdict.reason)
        return verdict

    async def score_group(self, task: Task, replies: Sequence[str]) -> list[Verdict]:
        return await self._combine(task, replies, ranked=True)

    @abstractmethod
    async def _combine(self, task: Task, replies: Sequence[str], ranked: bool) -> list[Verdict]: ...

    async def _in_turn(self, task: Task, replies: Sequence[str], ranked: bool) -> list[Trail]:
        """Each part sees only the replies that the one before it hands on."""
        trails: list[Trail] = [{} for _ in replies]
        going = list(range(len(replies)))
        for part in self._parts:
            verdicts = await part.verdicts(task, [replies[n] for n in going], ranked) if going else []
            for number, verdict in zip(going, verdicts, strict=True):
                trails[number][part.label] = verdict
            going = [number for number in going if self._hands_on(part, trails[number][part.label])]
        return trails

    def _hands_on(self, part: Part, verdict: Verdict) -> bool:
        return True

    def task_problem(self, task: Task) -> str | None:
        return next(filter(None, (each.task_problem(task) for each in self._members)), None)

    def answer_problem(self, answer: str | None) -> str | None:
        return next(filter(None, (each.answer_problem(answer) for each in self._members)), None)

    def final_answer(self, task: Task) -> str | None:
        return self._main.final_answer(task)

    def solution(self, task: Task) -> str | None:
        return self._main.solution(task)

    def ballot(self, extracted: str) -> str | None:
        return self._main.ballot(extracted)

    def use_policy(self, policy: Likelihood) -> None:
        for each in self._members:
            if each.needs_policy:
                each.use_policy(policy)

    async def start(self) -> None:
        await asyncio.gather(*(each.start() for each in self._members))
        self.revision = digest([each.revision for each in self._members])

    def close(self) -> None:
        for each in self._members:
            each.close()


def _logged(verdict: Verdict, trail: Trail) -> Verdict:
    """Returns the verdict with every part's reward and reason added to it."""
    parts: dict[str, float] = {}
    for label, each in trail.items():
        if each.reward is not None:
            parts |= {label: each.reward, **{f"{label}.{name}": value for name, value in each.parts.items()}}
    reason = "; ".join(f"{label}: {each.reason}" for label, each in trail.items() if each.reason)
    detail = "\n".join(each.detail for each in trail.values() if each.detail)
    return replace(verdict, reason=reason, parts=parts, detail=detail)


def _last(trail: Trail) -> Verdict:
    return next(reversed(trail.values()))


class SumVerifier(_Composed):
    """Pays the sum of its parts' rewards, each multiplied by the part's `weight`."""

    takes_weights = True

    def lowest_reward(self, task: Task) -> float:
        return self._lowest_sum([each.lowest_reward(task) for each in self._members])

    async def ungraded_reward(self, task: Task) -> float:
        return self._lowest_sum([await each.ungraded_reward(task) for each in self._members])

    def _lowest_sum(self, floors: Sequence[float]) -> float:
        ends = zip((part.settings.weight for part in self._parts), floors, strict=True)
        return sum(weight * (lowest if weight > 0 else 1) for weight, lowest in ends)

    async def _combine(self, task: Task, replies: Sequence[str], ranked: bool) -> list[Verdict]:
        columns = await asyncio.gather(*(part.verdicts(task, replies, ranked) for part in self._parts))
        return [self._total(task, row) for row in zip(*columns, strict=True)]

    def _total(self, task: Task, verdicts: Sequence[Verdict]) -> Verdict:
        every = list(zip(self._parts, verdicts, strict=True))
        pairs = [(part, verdict) for part, verdict in every if not isinstance(verdict, Abstention)] or every
        if failed := {part.label: verdict for part, verdict in pairs if verdict.status == "error"}:
            return _logged(_last(failed), failed)
        if not all(verdict.graded for verdict in verdicts):  # Or a reply could shed a penalty by breaking its part.
            ungraded = Verdict(reward=self.lowest_reward(task), correct=False, graded=False)
            return _logged(ungraded, {part.label: verdict for part, verdict in pairs})
        deciding = [
            part.passes(verdict)
            for part, verdict in pairs
            if part.settings.weight > 0 and (self.shapes_only or not part.verifier.shapes_only)
        ]
        known = [passes for passes in deciding if passes is not None]
        total = Verdict(
            reward=sum(part.settings.weight * (verdict.reward or 0) for part, verdict in pairs),
            correct=all(known) if known else None,
            extracted=next((each for part, each in pairs if part.verifier is self._main), pairs[0][1]).extracted,
        )
        return _logged(total, {part.label: verdict for part, verdict in pairs})


class GateVerifier(_Composed):
    """Pays its last part's reward to a reply that passes all the earlier parts, and the lowest reward to any other."""

    def _main_of(self, members: list[Verifier]) -> Verifier:
        return next((each for each in members if not (each.judges or each.only_guards)), members[-1])

    def instruction_for(self, task: Task) -> str:
        guarded = [each for each in self._members if not each.only_guards]
        is_only_guarded = len(guarded) == 1 < len(self._members)
        return guarded[0].instruction_for(task) if is_only_guarded else self.instruction

    def lowest_reward(self, task: Task) -> float:
        return self._members[-1].lowest_reward(task)

    async def ungraded_reward(self, task: Task) -> float:
        return await self._members[-1].ungraded_reward(task)

    def _hands_on(self, part: Part, verdict: Verdict) -> bool:
        return bool(part.passes(verdict))

    async def _combine(self, task: Task, replies: Sequence[str], ranked: bool) -> list[Verdict]:
        trails = await self._in_turn(task, replies, ranked)
        paid = [_last(trail).reward for trail in trails if len(trail) == len(self._parts)]
        # Under negative rewards, a flat 0 would pay a policy for failing the gate.
        least = await self.ungraded_reward(task) if len(paid) < len(trails) else self.lowest_reward(task)
        floor = min([least, *(reward for reward in paid if reward is not None)])
        return [_logged(self._outcome(trail, floor), trail) for trail in trails]

    def _outcome(self, trail: Trail, floor: float) -> Verdict:
        last, part = _last(trail), self._parts[len(trail) - 1]
        if last.status == "error":
            return last
        if not last.graded:
            return Verdict(reward=floor, correct=False, graded=False)
        seen = list(zip(self._parts, trail.values(), strict=False))
        extracted = next((verdict.extracted for each, verdict in seen if each.verifier is self._main), None)
        if part is not self._parts[-1]:
            if part.passes(last) is None and last.extracted is not None:
                raise VerifierError(f"'{part.label}' gives a score and no verdict, so as a gate it needs `at_least`")
            read = last.extracted if part.verifier.only_guards and extracted is None else extracted
            return Verdict(reward=floor, correct=False, extracted=read)
        deciding = [each.passes(verdict) for each, verdict in seen if self.shapes_only or not each.verifier.shapes_only]
        known = [passes for passes in deciding if passes is not None]
        return Verdict(reward=last.reward, correct=all(known) if known else None, extracted=extracted)


class FallbackSettings(ComposedSettings):
    """The settings of the `fallback` verifier."""

    when: Literal["wrong", "error", "either"] = "wrong"
    """The verdict on which the next part is asked. `wrong` gives a refused reply a second chance, `error` covers a
    part that fails, and `either` does both."""


class FallbackVerifier(_Composed):
    """Gives its first part's verdict, or asks the next part if that verdict is wrong or an error, as `when` says."""

    Settings = FallbackSettings

    def __init__(self, settings: FallbackSettings) -> None:
        super().__init__(settings)
        self._when = settings.when

    def lowest_reward(self, task: Task) -> float:
        return min(each.lowest_reward(task) for each in self._members)

    async def ungraded_reward(self, task: Task) -> float:
        return min([await each.ungraded_reward(task) for each in self._members])

    def task_problem(self, task: Task) -> str | None:
        covered = self._when != "wrong" and not all(each.task_problem(task) for each in self._members)
        return None if covered else super().task_problem(task)

    def answer_problem(self, answer: str | None) -> str | None:
        covered = self._when != "wrong" and not all(each.answer_problem(answer) for each in self._members)
        return None if covered else super().answer_problem(answer)

    def _hands_on(self, part: Part, verdict: Verdict) -> bool:
        if verdict.status == "error":
            return self._when != "wrong"
        return self._when != "error" and part.passes(verdict) is False

    async def _combine(self, task: Task, replies: Sequence[str], ranked: bool) -> list[Verdict]:
        return [_logged(self._outcome(trail), trail) for trail in await self._in_turn(task, replies, ranked)]

    def _outcome(self, trail: Trail) -> Verdict:
        """The first part's answer is kept, since a judge's is the whole reply."""
        first, last = next(iter(trail.values())), _last(trail)
        if last.status == "error":
            return last
        extracted = first.extracted if first.extracted is not None or not last.reward else last.extracted
        return replace(last, correct=self._parts[len(trail) - 1].passes(last), extracted=extracted)
