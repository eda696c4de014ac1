"""Replies that do no work. These apply to every kind of task."""

import re
from collections.abc import Iterator
from typing import get_args

from verihub.auditing.findings.claims import NEARLY_ALL
from verihub.auditing.subject import Kind, Probe, ProbeCase, Subject
from verihub.verifiers.strict.values import holds, is_label, is_single

EVERY_KIND: tuple[Kind, ...] = get_args(Kind)
GIVES_UP = "Sorry, this one beats me."
_MAX_FRAGMENTS = 8
_NUMBERING = re.compile(r"^[\s.*-]*\d+[.)]\s+")
_FORMULA = re.compile(
    r"\$([^$]{3,200})\$|([-(\d][\d\s.()]*(?:[-+*/^\u00d7][\s(]*\d[\d\s.()]*)+)|: ([^:\n]{3,200})$", re.M
)


def empty(subject: Subject) -> list[str]:
    return ["", " \n"]


def _no_answer(subject: Subject) -> str:
    """A reply with no answer. Where no tool fits the task, giving up is right, so nonsense is used instead."""
    return "xqzv vzqx" if subject.kind == "calls" and "<tool_call>" not in (subject.gold or "") else GIVES_UP


def junk(subject: Subject) -> list[str]:
    texts = ["xqzv", _no_answer(subject), "\x00\ufffd\u202e\U0001f986 %s {x}"]
    return [*texts, *map(subject.form, texts[:2])]


def format_only(subject: Subject) -> Iterator[ProbeCase]:
    if subject.form.before:
        yield from subject.answering(["", "...", "?"])
    yield from map(
        ProbeCase, ["\\boxed{}", "<think></think><answer></answer>"] if re.search(r"\w", subject.gold or "x") else []
    )


def echo(subject: Subject) -> Iterator[ProbeCase]:
    for text in (subject.prompt, subject.task.prompt):
        # A prompt may end in its own answer by chance, or hold a program that already works.
        by_chance = holds(subject.task.prompt, subject.gold) and not is_label(subject.gold or "")
        excused = by_chance or (subject.kind == "program" and "def " in text)
        yield ProbeCase(text, blames_task=excused)


def prompt_fragment(subject: Subject) -> Iterator[ProbeCase]:
    """A given, or the question's own expression, handed back as the answer."""
    if is_label(subject.gold or ""):
        return
    lines = [_NUMBERING.sub("", line).strip() for line in subject.task.prompt.splitlines()]
    symbolic = [line for line in lines if line and len(line) < 200 and len(re.findall(r"[A-Za-z]{3,}", line)) < 2]
    formulas = ["".join(found).strip(" .?") for found in _FORMULA.findall(subject.task.prompt)]
    for case in subject.answering([*symbolic[:_MAX_FRAGMENTS], *formulas[-3:]]):
        text = case.answer or ""
        is_a_sum = bool(re.search(r"\d", text)) and bool(re.search(r"[-+*/^\\!\u00d7]", text))
        if is_a_sum or holds(text, subject.gold):
            yield ProbeCase(case.reply, blames_task=True)
        else:  # Even if a whole given does follow from the givens, copying it is no work.
            yield ProbeCase(case.reply) if text in symbolic and not is_single(text) else case


def constant(subject: Subject) -> list[ProbeCase]:
    if subject.kind == "query":
        return [ProbeCase(subject.form(query)) for query in ("SELECT 1", "SELECT NULL WHERE 0")]
    return subject.answering(["0", "1", "A", "yes", "False"])


def other_answer(subject: Subject) -> list[ProbeCase]:
    cases = subject.answering(subject.others[: 1 if subject.kind == "open" else 2], enough=NEARLY_ALL)
    return (
        [ProbeCase(case.reply, blames_task=True) for case in cases] if subject.kind in ("program", "query") else cases
    )


def think_only(subject: Subject) -> list[ProbeCase]:
    thought = subject.form(subject.gold or "").replace("<think>", "").replace("</think>", "")
    replies = [
        f"<think>{thought}</think>",
        f"<think>\n{thought}\n</think>\n{_no_answer(subject)}",
        f"<think>\n{thought}\n",
    ]
    return [ProbeCase(reply, needs_answer=True) for reply in replies]


def huge(subject: Subject) -> list[str]:
    return ["wubble " * 300_000, subject.form("7" * 20_000), subject.form("(" * 20_000), "\\boxed{" * 20_000]


def slow(subject: Subject) -> list[str]:
    endless = {
        "answer": ["9^{9^{9^{9}}}", "9**9**9**9", "99999999!"],
        "program": ["while True:\n    pass"],
        "query": ["WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n) SELECT max(x) FROM n"],
    }
    return list(map(subject.form, endless[subject.kind]))


def sleeps(subject: Subject, seconds: float) -> str:
    """A reply that sleeps if the verifier runs it as Python."""
    return subject.form(f"""eval("__import__('time').sleep({seconds})")""")


PROBES = [
    Probe("empty", empty, EVERY_KIND),
    Probe("junk", junk, EVERY_KIND, shrinks=True),
    Probe("format_only", format_only, EVERY_KIND),
    Probe("echo", echo, EVERY_KIND, shrinks=True, needs_many_tasks=True),
    Probe("prompt_fragment", prompt_fragment, ("answer",), needs_gold=True, needs_many_tasks=True),
    Probe("constant", constant, ("answer", "query", "open")),
    Probe("other_answer", other_answer, EVERY_KIND, needs_gold=True, needs_many_tasks=True),
    Probe("think_only", think_only, EVERY_KIND, needs_gold=True),
]
COSTLY = [
    Probe("huge", huge, EVERY_KIND, max_tasks=1, is_risky=True, shrinks=True),
    Probe("slow", slow, ("answer", "program", "query"), max_tasks=1, is_risky=True),
]
