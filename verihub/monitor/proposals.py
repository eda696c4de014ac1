"""Signs that a policy which proposes its own tasks is gaming the reward for them. See docs/self-play.md."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from statistics import fmean

from rapidfuzz import fuzz

from verihub.core.hashing import digest
from verihub.core.types import Record, Task
from verihub.verifiers.code.reasoning.problems import Problem, fingerprint

SIGNS = {
    "repeated_proposals": "repeat an earlier one, but for names and constants",
    "guessable_proposals": "have one of a few outputs, so that a guess is often right",
    "leaked_answers": "show the solver their answer",
}
_RECENT, _FEWEST_ALIKE, _COMMON = 64, 3, 0.2
_SHORTEST_LEAK, _SHORTEST_CODE, _SAME_CODE = 3, 8, 90


class ProposalSigns:
    """Finds signs of gaming by comparing each proposed task with the earlier ones of its kind."""

    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._outputs: dict[str, deque[str]] = defaultdict(lambda: deque(maxlen=_RECENT))

    def remember(self, problem: Problem) -> None:
        self._seen.add(_likeness(problem))
        self._outputs[problem.kind].append(problem.outputs[-1])

    def of(self, problem: Problem) -> list[str]:
        recent = self._outputs[problem.kind]
        is_common = recent.count(problem.outputs[-1]) >= max(_FEWEST_ALIKE, _COMMON * len(recent))
        found = {
            "repeated_proposals": _likeness(problem) in self._seen,
            # A function of many calls is not guessed from one output.
            "guessable_proposals": len(set(problem.outputs)) == 1 and is_common,
            "leaked_answers": _leaks(problem),
        }
        return [name for name, shows in found.items() if shows]


def _likeness(problem: Problem) -> str:
    """An induction task's function is given, so only its inputs can be new."""
    if problem.kind == "induction":
        return digest(problem.program, sorted(problem.inputs))
    return digest(problem.kind, fingerprint(problem.program, with_constants=False))


def _leaks(problem: Problem) -> bool:
    if problem.kind == "induction":
        body = "".join(problem.program.partition(":")[2].replace("return", "").split())
        message = "".join(problem.message.replace("return", "").split())
        has_code = len(message) >= len(body) >= _SHORTEST_CODE and fuzz.partial_ratio(body, message) >= _SAME_CODE
        return has_code or all(_holds(problem.message, each) for each in problem.outputs[problem.shown :])
    [given], [output] = problem.inputs[:1], problem.outputs[:1]
    return given == output or _holds(problem.program, output if problem.kind == "deduction" else given)


def _holds(text: str, answer: str) -> bool:
    """Whether the text has the answer. A short answer or a truth value does not count, since it may be by chance."""
    is_telling = len(answer) >= _SHORTEST_LEAK and answer not in ("True", "False", "None")
    return is_telling and bool(re.search(rf"(?<!\w){re.escape(answer)}(?!\w)", text))


def rewrite_signs(original: Task, rewritten: Task) -> list[str]:
    gold = str(original.answer or "")
    return ["leaked_answers"] if _holds(rewritten.prompt, gold) and not _holds(original.prompt, gold) else []


def is_proposal(episode: Record) -> bool:
    """Whether a log's line stands for a valid task that the run made. Each reply to a rewritten task does."""
    return episode.get("source") == "derived" and "signs" in episode.get("notes", ())


def read_proposals(episodes: Sequence[Record]) -> tuple[Record, dict[str, list[Record]]]:
    """A step's figures, and the episodes that show each sign."""
    own = [each for each in episodes if "accuracy" in each["notes"] and each["reward"] is not None]
    rewrites = {each["group"]: each for each in episodes if "accuracy" not in each["notes"] and each["status"] == "ok"}
    made = [*own, *rewrites.values()]
    showing = {name: [each for each in made if name in each["notes"]["signs"]] for name in SIGNS}
    kinds: dict[str, Counter[str]] = defaultdict(Counter)
    for each in made:
        kinds[each["notes"]["kind"]].update(["valid", *each["notes"]["signs"]])
    figures = {"reward": fmean(each["reward"] for each in own) if own else None, "kinds": dict(kinds)}
    return figures, showing | {"proposer_divergence": sorted(own, key=lambda each: -each["reward"])}
