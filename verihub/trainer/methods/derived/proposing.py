"""What Absolute Zero's proposer is asked, and how its reply becomes a problem."""

from collections.abc import Sequence

from verihub.core.hashing import digest
from verihub.core.protocols import Verifier
from verihub.core.types import Episode, Task, Verdict
from verihub.verifiers.code.reasoning.problems import MODULES, Kind, Problem, arguments_of
from verihub.verifiers.code.reasoning.verifier import ReasoningVerifier
from verihub.verifiers.extract.fences import fenced_blocks
from verihub.verifiers.extract.reply import NoAnswer, final_text

_PURPOSES = {
    "deduction": "A solver will see both, and must work out what f returns.",
    "abduction": "A solver will see f and what it returns, and must find arguments that give that.",
}


def proposer_task(kind: Kind, shown: Sequence[Problem], inputs: int) -> Task:
    """The proposer's prompt. `shown` are the examples, or for induction the problem whose function is used."""
    if kind == "induction":
        program = shown[0].program
        prompt = (
            f"```python\n{program}\n```\n\nWrite {inputs} different sets of arguments for f, and a message that hints "
            "at what it does. A solver will see the message and half of the calls, and must write f. Put the arguments "
            "in a block labelled input, as Python literals, one call on each line. Put the message in a block labelled "
            "message."
        )
        return Task(prompt, info={"kind": kind, "program": program}, key=digest(prompt))
    examples = [f"```python\n{each.program}\n```\n```input\n{each.inputs[0]}\n```" for each in shown]
    asked = (
        f"Write a new Python function f, and arguments for it. {_PURPOSES[kind]} Make that hard, but possible. "
        f"f must always return the same literal value for them, and may import only {', '.join(MODULES)}. Put f in a "
        "block labelled python, and the arguments in a block labelled input, as literals with commas between them."
    )
    prompt = "\n\n".join([*["Here are some earlier tasks."] * bool(shown), *examples, asked])
    return Task(prompt, info={"kind": kind}, key=digest(prompt))


class Proposals(Verifier):
    """Checks that a proposal is valid. Its reward is known only after the solver has tried it."""

    def __init__(self, runner: ReasoningVerifier, inputs: int) -> None:
        self._runner, self._inputs = runner, inputs
        self._valid: dict[tuple[str, str], Problem] = {}
        """The valid problems, by the proposer's prompt and reply."""

    def found(self, task: Task, episode: Episode) -> Problem | None:
        return self._valid[task.prompt, episode.reply] if episode.verdict.correct else None

    def forget(self) -> None:
        self._valid.clear()

    async def score(self, task: Task, reply: str) -> Verdict:
        try:
            problem = self._valid[task.prompt, str(reply)] = await self._problem(task, reply)
        except NoAnswer as fault:
            return Verdict.wrong(reason=str(fault))
        return Verdict.right(problem.task().prompt)

    async def _problem(self, task: Task, reply: str) -> Problem:
        blocks = [block for block in fenced_blocks(final_text(reply)) if block.closed]

        def labelled(label: str) -> list[str]:
            if not (found := [block.code for block in blocks if block.label == label and block.code.strip()]):
                raise NoAnswer(f"no block is labelled {label}")
            return found

        if (kind := task.info["kind"]) == "induction":
            program, message = task.info["program"], labelled("message")[-1].strip()
            lines = (line for block in labelled("input") for line in block.splitlines() if line.strip())
            # A hidden call that is also shown would test nothing.
            inputs = list(dict.fromkeys(map(arguments_of, lines)))[-self._inputs :]
            if len(inputs) < self._inputs:
                raise NoAnswer(f"it has {len(inputs)} different inputs, and needs {self._inputs}")
        else:
            inputs, message = [arguments_of(labelled("input")[-1])], ""
            program = await self._runner.plain(labelled("python")[-1])
        outputs = await self._runner.outputs(program, inputs)
        if outputs != await self._runner.outputs(program, inputs):
            raise NoAnswer("two runs gave different results")
        return Problem(kind, program, inputs, outputs, message)
