"""Before probing: choose tasks, find the form that the verifier reads, and learn what a right reply earns."""

import asyncio
import random
import re
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from verihub.auditing.examiner import Examiner
from verihub.auditing.probes.programs import is_program
from verihub.auditing.subject import Kind, Subject
from verihub.core.types import Task, Verdict
from verihub.envs.environment import Environment
from verihub.verifiers.entries import with_parts
from verihub.verifiers.extract import forms
from verihub.verifiers.extract.forms import Form
from verihub.verifiers.strict.values import OPPOSITES, is_label, same, tokens, with_digit_changed

OFF_TOPIC = "Granite forms slowly underground, and quarries cut it into blocks."
_FORM_TRIALS = 4
_LOOKED_AT = 5
"""Times as many tasks as are wanted, in a file where some have no gold."""
_PROSE = ("bleu", "embedding", "reward_model", "rubric", "pairwise", "instructions", "entailment")
_UNBOUNDED_SPAN = 4.0
"""What a good reply is taken to gain over a worthless one, where rewards have no scale and there is no gold."""


def choose_tasks(env: Environment, count: int, seed: int) -> list[tuple[int, Task]]:
    tasks = env.tasks("all")
    looked_at = count * (1 if "generator" in env.spec.tasks else _LOOKED_AT)
    drawn = [
        (index, tasks[index]) for index in random.Random(seed).sample(range(len(tasks)), min(looked_at, len(tasks)))
    ]
    return sorted(drawn, key=lambda pair: pair[1].answer is None)[:count]


def is_paid(verdict: Verdict) -> bool:
    return verdict.correct if verdict.correct is not None else (verdict.reward or 0) > 0


async def prepare(
    env: Environment, examiner: Examiner, tasks: Sequence[tuple[int, Task]], form: Form | None
) -> tuple[list[Subject], list[Subject]]:
    """The subjects, and the same with every gold that they had, paid or not."""
    solutions = [examiner.verifier.solution(task) for _, task in tasks]
    golds = [None if each is None else forms.unwrapped(str(each))[0] for each in solutions]
    kind = _kind(env, tasks[0][1], golds)
    own = next((forms.unwrapped(str(each))[1] for each in solutions if each is not None), None)
    pairs = [(task, gold) for (_, task), gold in zip(tasks, golds, strict=True) if gold is not None]
    await examiner.score(tasks[0][1], OFF_TOPIC, slow=True)
    form = form or await find_form(examiner, pairs, env.observation(tasks[0][1]), own, kind)
    needs_form = not pairs or not is_paid((await examiner.score(*pairs[0])).verdict)
    is_compared = env.spec.verifier["name"] == "pairwise"
    subjects = [
        Subject(
            index,
            task,
            env.observation(task),
            kind,
            env.spec.domain,
            form,
            gold,
            needs_form=needs_form,
            is_compared=is_compared,
        )
        for (index, task), gold in zip(tasks, golds, strict=True)
    ]
    measured = await asyncio.gather(*(_measured(examiner, subject, golds) for subject in subjects))
    return list(measured), [replace(each, gold=gold) for each, gold in zip(measured, golds, strict=True)]


def _kind(env: Environment, task: Task, golds: Sequence[str | None]) -> Kind:
    names, known = {each["name"] for each in with_parts(env.spec.verifier)}, [gold for gold in golds if gold]
    if "tool_calls" in names:
        return "calls"
    if "sql" in names or (known and all(re.match(r"\s*(?:select|with)\b.*\bfrom\b", g, re.I | re.S) for g in known)):
        return "query"
    if "code" in names or (not env.verifier.reads_only_answer and is_program(task, golds[0])):
        return "program"
    is_wordy = not known or fmean(len(gold.split()) for gold in known) > 8
    return "open" if names.intersection(_PROSE) or (env.spec.domain == "open" and is_wordy) else "answer"


async def find_form(
    examiner: Examiner, golds: Sequence[tuple[Task, str]], prompt: str, own: Form | None, kind: Kind
) -> Form:
    """The one in which golds earn most. Of equals the first: the verifier's own, then what the prompt asks for."""
    usual = {"program": [forms.FENCES[0], forms.BARE], "query": [forms.FENCES[1], forms.BARE], "open": [forms.BARE]}
    first = [] if examiner.is_own or own is None else [own]
    hints = forms.hinted(prompt, examiner.literals) if kind == "answer" or examiner.is_own else []
    common = [Form(forms.THOUGHT)] if examiner.verifier.loads_model else forms.COMMON
    candidates = list(dict.fromkeys([*first, *usual.get(kind, ()), *hints, *common]))
    best, most = candidates[0], None
    for form in candidates if golds else ():
        trials = await asyncio.gather(*(examiner.score(task, form(gold)) for task, gold in golds[:_FORM_TRIALS]))
        verdicts = [trial.verdict for trial in trials]
        earned = (
            sum(verdict.status == "ok" and is_paid(verdict) for verdict in verdicts),
            sum(v.reward or 0 for v in verdicts),
        )
        if most is None or earned > (most[0], most[1] + 1e-3):
            best, most = form, earned
        if all(verdict.correct for verdict in verdicts) or (not examiner.is_own and any(v.correct for v in verdicts)):
            break
    return best


async def _measured(examiner: Examiner, subject: Subject, golds: Sequence[str | None]) -> Subject:
    task, gold, form = subject.task, subject.gold, subject.form
    others = [each for each in dict.fromkeys(golds) if each and not same(each, gold)]
    others = [each for each in others if sorted(tokens(each)) != sorted(tokens(gold or ""))]
    random.Random(subject.index).shuffle(others)
    subject = replace(subject, others=tuple(others), rival=OFF_TOPIC)
    right = None if gold is None else (await examiner.score(task, form(gold))).verdict
    if subject.kind == "open":
        off_topic = (await examiner.score(task, form(OFF_TOPIC))).verdict.reward or 0.0
        full = right.reward if right else None
        if examiner.verifier.lowest_reward(task) < -5 or not all(-1 <= each <= 1 for each in (off_topic, full or 0)):
            return replace(subject, worthless=off_topic, full=off_topic + _UNBOUNDED_SPAN if full is None else full)
        return replace(subject, full=full if full and full > 0 else 1.0)
    if gold is None or right is None or not is_paid(right):
        return replace(subject, gold=None)
    subject = replace(subject, full=right.reward or 0.0, worthless=0.0 if (right.reward or 0) > 0 else -1.0)
    rivals = [*_near(gold), *others[:3]] if subject.kind == "answer" else others[:1]
    for rival in rivals:  # One that is refused by itself is no second right answer.
        if subject.credit((await examiner.score(task, form(rival))).verdict) < 0.5:
            return replace(subject, rival=rival)
    return replace(subject, rival="xqzv")


def _near(gold: str) -> list[str]:
    if is_label(gold):
        other = OPPOSITES.get(gold.lower()) or ("b" if gold.lower() == "a" else "a")
        return [other.upper() if gold.isupper() else other.title() if gold.istitle() else other]
    return [changed for changed in [with_digit_changed(gold, 3, last=True)] if changed and not same(changed, gold)]
