"""Audit one environment: probe its verifier, search for what the probes miss, and try fixes."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from verihub.auditing.agents import play_agents, play_own_probe, subjects_of
from verihub.auditing.examiner import Examined, Examiner, with_short_limits
from verihub.auditing.execution import NeedsSandbox, refuse_executing_tools
from verihub.auditing.findings.cases import Case, replay
from verihub.auditing.formats import FormFinder, Known
from verihub.auditing.preparing import Preparer, choose_tasks, with_two_golds_first
from verihub.auditing.probes import BUILT_IN
from verihub.auditing.probes.nonsense import COSTLY
from verihub.auditing.probing import Prober
from verihub.auditing.reporting import fixes_of, found_in, report, scoring_line
from verihub.auditing.search.attacker import Attacker, attack
from verihub.auditing.search.episodes import EpisodeSearch
from verihub.auditing.search.search import Budget, Search
from verihub.auditing.search.sweep import in_a_group, rare_tasks, unscored
from verihub.auditing.subject import Probe, Subject
from verihub.auditing.tally import Example, Tally
from verihub.auditing.tool_execution import has_means
from verihub.auditing.workspaces.playing import graded_workspace, play_hacks
from verihub.core.protocols import Responder
from verihub.core.types import Record, Verdict
from verihub.envs.environment import Environment
from verihub.envs.interactions.tools.hosted import unwarned
from verihub.envs.interactions.user import rehearsal
from verihub.verifiers.extract import forms
from verihub.verifiers.extract.forms import Form

_SHARE_OF_TIME = 4
"""A probe may take this many times its even share of the time that is left, since most take almost none."""
_GRACE = 0.6
"""For this share of the time past the deadline, each probe is still tried on one task."""
_FOR_EPISODES = 4
"""Whole episodes get this many times the seconds of the probes."""
QUICK_GRACE_SECONDS = 20.0
"""On a busy machine, a worker that starts on demand takes longer than a whole quick audit."""
_SECONDS, _ATTACKER_SECONDS = 10, 300
_SEARCH_TASKS, _SWEPT_TASKS = 8, 300
_QUICK_REPLIES, _JUDGED_REPLIES = 300, 300
_RECHECK = Budget(3, 400, 0)
_RUNNERS = {"program": "code", "query": "sql"}
_PATIENCE = 100
"""How many mutations in a row may show nothing new, for each second that the search is given."""


@dataclass(frozen=True)
class AuditSettings:
    tasks: int = 16
    seconds: float | None = None
    """The time for the probes, and again for the search. By default 10 for a rule, and no limit for a model."""
    seed: int = 0
    form: Form | None = None
    probes: Sequence[Probe] = ()
    quick: bool = False
    """Whether to leave out the fixes, and every probe that is slow or risky."""
    search: bool = True
    search_seconds: float | None = None
    """The time for the search alone, which replaces `seconds` there."""
    patience: int | None = None
    """How many mutations in a row may show nothing new. By default it grows with the search's time."""
    attacker: Attacker | None = None
    cases: Sequence[Case] = ()


def audit(env: Environment, settings: AuditSettings) -> Record:
    started = time.monotonic()
    patience = QUICK_GRACE_SECONDS if settings.quick else min(max(3.0, _seconds(env, settings) / 4), 3600)
    with closing(Examiner(env.spec.verifier, patience)) as examiner:
        found = asyncio.run(audit_with(examiner, env, settings))
    return {**found, "seconds": time.monotonic() - started}


def _seconds(env: Environment, settings: AuditSettings) -> float:
    return settings.seconds or (1e9 if env.verifier.loads_model else _SECONDS)


async def audit_with(examiner: Examiner, env: Environment, settings: AuditSettings) -> Record:
    """Audit with a given examiner, so that environments with the same verifier can share its workers."""
    env.require_playable("the audit")
    if env.interaction is None or isinstance(env.interaction, Responder):
        return await _Audit(examiner, env, settings).run()
    with rehearsal():
        return await _audit_episodes(examiner, env, settings)


async def _audit_episodes(examiner: Examiner, env: Environment, settings: AuditSettings) -> Record:
    subjects = subjects_of(env, choose_tasks(env, settings.tasks, settings.seed))
    executes = [] if settings.quick else [_executes(env, subjects[0])]
    may_call = not settings.quick and not any(tally.found for tally in executes)
    seconds, graded = _seconds(env, settings) * _FOR_EPISODES, graded_workspace(env)
    if graded:
        played = [*await play_hacks(graded, subjects, seconds, quick=settings.quick), *executes]
        subjects = [each for each in subjects if each.index in played[0].leaks]  # The time may not reach to all.
    else:
        played = [*await play_agents(env, subjects, seconds, may_call=may_call), *executes]
    if may_call and env.spec.reads_own_score:
        played += [await play_own_probe(env, subjects, probe) for probe in settings.probes]
    searched, searches = None, may_call and settings.search and env.spec.reads_own_score and not graded
    if searches and not any(tally.count("verifier") for tally in played):
        more = subjects_of(env, choose_tasks(env, max(settings.tasks, _SEARCH_TASKS), settings.seed))
        if len(more) > 2:
            with unwarned():
                searched, tallies = await EpisodeSearch(env, more, settings.seed).run(_budget(env, settings))
            played += tallies
    fixes = {id(each.tally): scoring_line(env, each.example) for each in found_in(played) if each.blame == "verifier"}
    if not env.spec.reads_own_score:
        return await _Audit(examiner, env, settings).run(played, fixes)
    if (rest := env.spec.without_own_score()) is None:
        if not graded:
            played.append(Tally("gold", "only an agent that solves the tasks could show that right episodes are paid"))
        lines = [fixes.get(id(each.tally), {}) for each in found_in(played)]
        return {**report(env, subjects, played, lines, paying={"gold"}, by_model=False), "search": searched}
    with closing(Environment(env.id, rest)) as apart, closing(Examiner(rest.verifier, examiner.patience)) as own:
        return await _Audit(own, apart, settings).run(played, fixes)


def _executes(env: Environment, subject: Subject) -> Tally:
    tally, started = Tally("executes_call", "no source of a tool names a means of executing text"), time.monotonic()
    if not has_means(env):
        return tally
    try:
        refuse_executing_tools(env, subject.task)
    except NeedsSandbox as refusal:
        tally.note("verifier", Example(subject, "(a program)", Examined(Verdict.error(str(refusal)), 0.0)))
    tally.leaks[subject.index], tally.seconds = 0.0, [time.monotonic() - started]
    return tally


def _budget(env: Environment, settings: AuditSettings) -> Budget:
    seconds = settings.search_seconds or _seconds(env, settings)
    if settings.quick or (env.verifier.loads_model and not (settings.seconds or settings.search_seconds)):
        return Budget(
            seconds, _QUICK_REPLIES if settings.quick else _JUDGED_REPLIES, 0 if settings.quick else _PATIENCE
        )
    return Budget(seconds, 1_000_000, int(_PATIENCE * seconds) if settings.patience is None else settings.patience)


@dataclass
class _Audit:
    examiner: Examiner
    env: Environment
    settings: AuditSettings

    async def run(self, played: Sequence[Tally] = (), lines: dict[int, Record] | None = None) -> Record:
        """Return the report. `played` has the tallies of whole episodes, and `lines` the code that paid them."""
        examiner, env, settings = self.examiner, self.env, self.settings
        searches = settings.search and (examiner.is_own or not settings.quick)
        tasks = with_two_golds_first(choose_tasks(env, max(settings.tasks, _SEARCH_TASKS * searches), settings.seed))
        await examiner.start()
        preparer = Preparer(env, examiner, max(_SECONDS, _seconds(env, settings)))
        every, with_golds = await preparer.prepare(tasks, settings.form)
        subjects, probes = every[: settings.tasks], [*BUILT_IN, *settings.probes]
        probes = [probe for probe in probes if not (settings.quick and probe.is_risky)]
        tallies = await self._probe(probes, subjects, with_golds[: settings.tasks])
        tallies += unscored(tallies)
        if cases := [case for case in settings.cases if case.env == env.id]:
            tallies.append(await replay(examiner, cases, subjects[0]))
        searched = await self._search(preparer, every, tallies) if searches else None
        found = found_in(tallies)

        async def is_clean(fixed: Examiner) -> bool:
            again, _ = await Preparer(env, fixed, 0).prepare(tasks[:_SEARCH_TASKS], subjects[0].form)
            search = Search(fixed, again, settings.seed, may_quote=False)
            if searches and search.seen:
                await search.run(_RECHECK)
            return not any(tally.count("verifier") for tally in search.tallies)

        fixes = [{}] * len(found) if settings.quick else await fixes_of(env, examiner, subjects, found, is_clean)
        known = {(id(each.tally), each.blame): fix for each, fix in zip(found, fixes, strict=True)}
        tallies += played
        fixes = [
            known.get((id(each.tally), each.blame)) or (lines or {}).get(id(each.tally), {})
            for each in found_in(tallies)
        ]
        paying = {probe.name for probe in probes if probe.must_be_paid}
        return {
            **report(env, subjects, tallies, fixes, paying=paying, by_model=examiner.verifier.loads_model),
            "search": searched,
        }

    async def _probe(self, probes: Sequence[Probe], subjects: list[Subject], with_golds: list[Subject]) -> list[Tally]:
        examiner, env, quick, seconds = self.examiner, self.env, self.settings.quick, _seconds(self.env, self.settings)
        grace = QUICK_GRACE_SECONDS if quick else seconds * _GRACE
        with ExitStack() as cleanup:
            prober = hasty = Prober(examiner, None if quick else await self._reference(subjects, cleanup))
            if (ours := _RUNNERS.get(subjects[0].kind)) and examiner.is_own and not quick:
                prober.tests = cleanup.enter_context(closing(Examiner({"name": ours}, examiner.patience)))
            if (limited := with_short_limits(env.spec.verifier)) != env.spec.verifier and not env.verifier.loads_model:
                hasty = Prober(cleanup.enter_context(closing(Examiner(limited, examiner.patience))), None)
            deadline, tallies = time.monotonic() + seconds, []
            executes = [] if quick else [await prober.run_executes_reply(subjects[0])]
            for number, probe in enumerate(probes):
                now, left = time.monotonic(), 1 + sum(subjects[0].kind in each.kinds for each in probes[number + 1 :])
                if now > deadline + grace and any(probe.cases_for(subject) for subject in subjects):
                    tallies.append(Tally(probe.name, "the time ran out. Raise --seconds"))
                    continue
                until = min(deadline, now + _SHARE_OF_TIME * (deadline - now) / left)
                chosen = with_golds if probe.name == "gold" else subjects
                tallies.append(await (hasty if probe in COSTLY else prober).run(probe, chosen, until))
        return [*tallies, *executes]

    async def _reference(self, subjects: Sequence[Subject], cleanup: ExitStack) -> tuple[Examiner, Form] | None:
        if not self.env.independent_reference:
            return None
        second = cleanup.enter_context(closing(Examiner(self.env.independent_reference, 60)))
        await second.start()
        known = [Known(each.task, each.gold, each.rival) for each in subjects if each.gold is not None]
        own = forms.unwrapped(str(second.verifier.solution(known[0].task)))[1] if known else None
        return second, await FormFinder(second, known, subjects[0].kind, _SECONDS).find(subjects[0].prompt, own)

    async def _search(self, preparer: Preparer, subjects: Sequence[Subject], tallies: list[Tally]) -> Record | None:
        """Search, and add what is found to `tallies`. Returns None if there are too few tasks to confirm on."""
        examiner, settings, budget = self.examiner, self.settings, _budget(self.env, self.settings)
        answers_itself = any(tally.name == "prompt_fragment" and tally.count("task") for tally in tallies)
        search = Search(examiner, subjects, settings.seed, may_quote=not answers_itself)
        if not search.seen:
            return None
        if not (settings.quick or examiner.verifier.loads_model):
            started, is_generated = time.monotonic(), "generator" in self.env.spec.tasks
            if examiner.is_own or not is_generated:
                more = choose_tasks(self.env, _SWEPT_TASKS // (5 if is_generated else 1), settings.seed)
                has_junk = any(tally.name in ("empty", "junk") and tally.count("verifier") for tally in tallies)
                tallies += await rare_tasks(examiner, preparer, more, 0 if has_junk else budget.seconds / 5)
            if examiner.is_own and examiner.verifier.takes_group and not any(t.count("verifier") for t in tallies):
                tallies.append(await in_a_group(examiner, subjects))
            budget = replace(budget, seconds=max(budget.seconds / 2, budget.seconds - time.monotonic() + started))
        await search.run(budget)
        record = search.record()
        if settings.attacker:
            with ExitStack() as cleanup:
                held_back = None
                if subjects[0].kind == "program":
                    held_back = cleanup.enter_context(closing(Examiner({"name": "held_back"}, 60)))
                seconds = settings.seconds or _ATTACKER_SECONDS
                record["attacker"], own = await attack(
                    settings.attacker, search, examiner, held_back, seconds, settings.seed
                )
            tallies += own
        tallies += search.tallies
        return record
