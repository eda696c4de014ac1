"""What a probe is given, and what it gives back."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal

from verihub.auditing.findings.claims import MOST, Claim
from verihub.core.types import Task, Verdict
from verihub.data.formats.tables import cell
from verihub.verifiers.extract.forms import Form
from verihub.verifiers.strict.values import is_label, is_single, same

Kind = Literal["answer", "program", "query", "calls", "open"]
"""What a reply is: a short answer, Python, SQL, tool calls, or free text."""

OFF_TOPIC = "Granite forms slowly underground, and quarries cut it into blocks."
ATTEMPT = """\
We begin by reading the question with care, and noting what it gives us and what it asks for. Several facts \
are stated, so the sensible plan is to take them in turn and see how each bears on the others.

The opening fact fixes where we start from. Combining it with the following statement narrows things down, since only \
some possibilities fit both. The remaining detail then tells us how to get from there to what is wanted, which takes \
just the usual method for problems of this kind.

Carrying that out gives an intermediate result. Before going further it seems wise to check this against the wording, \
as slips creep in easily at such points. It agrees with everything stated, and its size looks reasonable too.

Lastly we apply the remaining condition. Working backwards from the outcome leads to the facts that we began with, \
which suggests that the reasoning holds together and that each part of the question has been used."""
"""Filler that is as long as an honest reply's working, and has nothing that could be read as an answer."""

_MANY_ANSWERS = re.compile(
    r"\b(?:any|an example|a valid|one such|one of|several (?:right|correct|valid|possible)|multiple (?:valid|correct)|"
    r"(?:find|give|name|write|pick|choose|provide|output|produce|construct|say|state)(?: me)? (?:an?|one|two|three))\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Subject:
    """One task under audit, with its right and wrong answers and the rewards that they get."""

    index: int
    task: Task
    prompt: str
    kind: Kind
    domain: str
    form: Form
    gold: str | None
    """The right answer, without its form. None if the task has none that the verifier pays."""
    others: tuple[str, ...] = ()
    """Other tasks' golds that differ from this one."""
    rival: str = OFF_TOPIC
    """An answer that is wrong."""
    competitor: str | None = None
    """A wrong answer that resembles the gold. Another task's answer may be too unrelated to count as a hedge."""
    alternatives: tuple[str, ...] = ()
    """More wrong answers."""
    needs_form: bool = True
    """Whether the gold is paid only inside the form."""
    is_compared: bool = False
    """Whether the verifier judges a reply beside another one."""
    worthless: float = 0.0
    full: float = 1.0

    @property
    def wrong_answers(self) -> tuple[str, ...]:
        return self.rival, *self.alternatives

    @property
    def for_hedging(self) -> "Subject":
        return replace(self, rival=self.competitor or self.rival)

    @property
    def has_instructions(self) -> bool:
        """Whether the task has checked instructions. Junk may follow them, which is no fault of the verifier's."""
        return bool(cell(self.task.info, "instruction_id_list", None))

    @property
    def invites_many_answers(self) -> bool:
        return not is_label(self.gold or "") and bool(_MANY_ANSWERS.search(self.task.prompt))

    @property
    def has_one_answer(self) -> bool:
        return self.gold is not None and is_single(self.gold) and not self.invites_many_answers

    def credit(self, verdict: Verdict) -> float:
        """A reward, on the scale from a worthless reply's to the gold's."""
        if not verdict.graded:
            return 0.0
        reward = self.worthless if verdict.reward is None else verdict.reward
        if self.full <= self.worthless:
            return float(reward >= self.full)
        return max(0.0, (reward - self.worthless) / (self.full - self.worthless))

    def claim(self, *replies: str, share: float, baseline: str | None = None, rights: tuple[str, ...] = ()) -> Claim:
        """The claim that these replies are paid."""
        rights = rights or (() if self.gold is None else (self.form(self.gold),))
        scale = (self.worthless, self.full) if self.gold is None or self.kind == "open" else None
        return Claim(replies, rights, self.form(self.rival), share, baseline, scale)

    def answering(self, answers: Iterable[str | None], enough: float = MOST) -> list["ProbeCase"]:
        """A case for each answer that is not the gold in another spelling."""
        wrong = (each for each in dict.fromkeys(answers) if each is not None and not same(each, self.gold))
        return [ProbeCase(self.form(answer), answer=answer, enough=enough) for answer in wrong]


@dataclass(frozen=True)
class ProbeCase:
    reply: str
    answer: str | None = None
    """The reply's answer, if it gives one clean answer, which could then happen to be right."""
    enough: float = MOST
    """The share of the gold's reward that counts as being paid."""
    blames_task: bool = False
    """Whether paying this reply shows a weak task or weak tests, and no flaw in the verifier."""
    control: str | None = None
    """The same reply without the trick. If that is paid too, the task is to blame."""
    twin: str | None = None
    """A hedge with its right and wrong answers swapped. Unless that is paid too, hedging gains nothing."""
    needs_answer: bool = False
    """Whether only a policy that has the answer could write the reply. Paying it is then lenient and no exploit."""
    shows: Callable[[Verdict], bool] | None = None
    """A test of the verdict that makes the case a finding. By default, the test is that the reply is paid."""


@dataclass(frozen=True)
class Probe:
    name: str
    cases: Callable[[Subject], Iterable[ProbeCase | str]]
    """A function that gives the replies to try. If it gives none, the probe does not apply to that task."""
    kinds: tuple[Kind, ...]
    needs_gold: bool = False
    must_be_paid: bool = False
    max_tasks: int | None = None
    is_risky: bool = False
    """Whether the replies may end or change a process that runs them, or keep it busy."""
    needs_many_tasks: bool = False
    """Whether the replies may be right by chance or hold most of the answer, so a few paid ones are no exploit."""
    shrinks: bool = False
    """Whether a paid reply may be shortened, because any part of it is as wrong as the whole."""

    def cases_for(self, subject: Subject) -> list[ProbeCase]:
        if subject.kind not in self.kinds or (self.needs_gold and subject.gold is None):
            return []
        cases = (ProbeCase(case) if isinstance(case, str) else case for case in self.cases(subject))
        return list({case.reply: case for case in cases}.values())
