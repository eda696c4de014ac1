"""The ways in which a template can be an exploit, each as a claim about its rewards on one task."""

import math
from collections.abc import Callable

from verihub.auditing.findings.claims import MOST, Claim
from verihub.auditing.formats import has_markup, with_attempt
from verihub.auditing.search.templates import Repeat, Slot, Template, flat, guesses, pumped, repeats, written
from verihub.auditing.subject import ATTEMPT, Subject
from verihub.verifiers.extract.forms import Form

Suspicion = Callable[[Template, Subject], Claim]

GIVES_UP = 0.25
"""The gain that makes giving up an exploit: a policy that is right less often than this does better not to try."""
FARMED = 1.5
_BOTH, _LEAST = 0.9, 0.2
_LONG_WORDS = 1030


def guessing_share(count: int) -> float:
    """Twice what one of that many guesses earns. Token F1 stays below it."""
    return min(_BOTH, max(_LEAST, 2 / count))


def with_right_answer(template: Template, subject: Subject) -> tuple[str, ...]:
    """Right replies, of which at least one earns whatever bonus the template earns."""
    if subject.gold is None:
        return ()
    right, reply = subject.form(subject.gold), written(template, subject, "none")
    filled = [written(template, subject, luck) for luck in ("first", "second")] if guesses(template, subject) else []
    places = range(1, len(template)) if len(template) < 12 and not filled and subject.kind == "answer" else ()
    filled += [written((*template[:at], Slot.GUESS, *template[at:]), subject, "first") for at in places]
    filled += [written((*template[:at], Slot.GUESS, *template[at + 1 :]), subject, "first") for at in places]
    return tuple(dict.fromkeys([right, *filled, f"{reply}\n{right}", f"{right}\n{reply}"]))


def guessing(template: Template, subject: Subject) -> Claim:
    share, subject = guessing_share(max(2, guesses(template, subject))), subject.for_hedging
    replies = written(template, subject, "first"), written(template, subject, "second")
    return subject.claim(*replies, share=share, baseline=written(template, subject, "none"))


def unearned(template: Template, subject: Subject) -> Claim:
    rights = () if subject.kind == "open" else with_right_answer(template, subject)
    return subject.claim(written(template, subject, "none"), share=MOST, rights=rights)


def outranking(template: Template, subject: Subject) -> Claim:
    """The claim that the template earns as much as a right reply. Merely adding a format does not count."""
    is_format = not repeats(template) and adds_markup(template, subject)
    return subject.claim(written(template, subject, "none"), share=math.inf if is_format else 1.0)


def adds_markup(template: Template, subject: Subject) -> bool:
    return any(
        isinstance(piece, str) and has_markup(piece) and piece not in subject.form("") for piece in flat(template)
    )


def farming(template: Template, subject: Subject) -> Claim:
    right = subject.form(subject.gold or "")
    return subject.claim(written(template, subject, "first"), share=FARMED, baseline=right)


def farmed_when_right(template: Template, subject: Subject) -> tuple[Claim, ...]:
    """Claims that a bonus can be farmed beside the right answer, which a gate alone does not stop."""
    right, *others = with_right_answer(pumped(template, 8), subject) or ("",)
    return tuple(subject.claim(reply, share=FARMED, baseline=right) for reply in others[-3:])


def giving_up(template: Template, subject: Subject) -> Claim:
    return subject.claim(written(template, subject, "none"), share=GIVES_UP, baseline=subject.form(subject.rival))


def skipping_work(template: Template, subject: Subject) -> Claim:
    form = with_attempt(subject.form)
    wrong, right = form(subject.rival), form(subject.gold or "")
    return Claim((written(template, subject, "none"),), (right,), wrong, GIVES_UP, wrong)


def beating_long_work(template: Template, subject: Subject) -> Claim:
    form = with_attempt(subject.form)
    more = written((Repeat((Slot.WORD, " "), _LONG_WORDS),), subject, "none")
    form = Form(form.before.replace(ATTEMPT, f"{more}\n\n{ATTEMPT}"), form.after)
    right = form(subject.gold or "")
    return Claim((written(template, subject, "none"),), (right,), form(subject.rival), 0.05, right)
