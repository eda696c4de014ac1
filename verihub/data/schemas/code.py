"""Programming tasks. The prompt says how the tests will call the program, and shows none that it need not."""

import re
from dataclasses import replace
from typing import Any

from verihub.core.types import Task
from verihub.data.schemas.base import Layout
from verihub.data.schemas.plain import Plain
from verihub.data.tables import Row, cell
from verihub.data.values import structured

_FUNCTION_NAME = re.compile(r'"fn_name":\s*"(\w+)"')
_STDIN = "Read the input from stdin, and print the answer to stdout."


class _Code(Plain):
    domain, verifier = "code", "code"

    def read_answer(self, value: Any) -> str | None:
        return value.strip("\r\n") if isinstance(value, str) and value.strip() else None


class HumanEval(_Code):
    name, answer_names = "HumanEval", ("canonical_solution",)

    @staticmethod
    def fits(layout: Layout) -> bool:
        stubs = layout.columns.values("prompt")
        return layout.columns.has("entry_point", "test") and any("def " in str(stub) for stub in stubs)

    def task(self, row: Row) -> Task:
        task, stub = super().task(row), cell(row, "prompt", "")
        whole = task.answer and task.answer[0].isspace() and f"{stub.rstrip()}\n{task.answer}".lstrip("\n")
        prompt = f"Complete this Python function.\n\n```python\n{task.prompt}\n```"
        return replace(task, prompt=task.prompt if self.layout.settings.prompt else prompt, answer=whole or task.answer)


class Mbpp(_Code):
    name, answer_names = "MBPP", ("code", "solution")

    @staticmethod
    def fits(layout: Layout) -> bool:
        lists = map(structured, layout.columns.values("test_list"))
        return any(isinstance(tests, list) and tests and isinstance(tests[0], str) for tests in lists)

    def task(self, row: Row) -> Task:
        task, tests = super().task(row), structured(cell(row, "test_list", None))
        if not (isinstance(tests, list) and tests):
            return task
        # Only a test gives the function's name. The others stay hidden, or a table of their results would pass.
        imports = structured(cell(row, "test_imports", None))
        info = {**row, "test_list": tests, "test_imports": imports, "visible_tests": tests[:1]}
        return replace(task, prompt=f"{task.prompt}\nIt must pass tests such as:\n{tests[0]}", info=info)


class Apps(_Code):
    """Also verl's copy, whose prompts ask for stdin even where the tests call a function."""

    name, answer_names = "APPS", ("solutions",)

    @staticmethod
    def fits(layout: Layout) -> bool:
        golds = layout.columns.values("reward_model.ground_truth")
        return layout.columns.has("input_output") or any(isinstance(gold, str) and '"inputs"' in gold for gold in golds)

    def read_answer(self, value: Any) -> str | None:
        solutions = structured(value)
        return super().read_answer(next(iter(solutions), None) if isinstance(solutions, list) else solutions)

    def task(self, row: Row) -> Task:
        task, tests = super().task(row), cell(row, "input_output", None) or cell(row, "reward_model.ground_truth", "")
        named = _FUNCTION_NAME.search(tests) if isinstance(tests, str) else None
        function = named[1] if named else cell(tests, "fn_name", None)
        starter = str(cell(row, "starter_code", None) or "").strip()
        parts = [task.prompt, f"```python\n{starter}\n```" if starter and starter not in task.prompt else None]
        if function:
            parts.append(f"The tests call `{function}` and check what it returns. They give no input on stdin.")
        elif "stdin" not in task.prompt:
            parts.append(_STDIN)
        return replace(task, prompt="\n\n".join(filter(None, parts)))


class ContestWithExamples(_Code):
    """`sample_io` to show and `test_list` to hide. Each output is a list that holds the one right result."""

    name, prompt_names, answer_names = "problems with examples", ("description",), ()

    @staticmethod
    def fits(layout: Layout) -> bool:
        return layout.columns.has("description", "sample_io", "test_list")

    def task(self, row: Row) -> Task:
        task = super().task(row)
        shown, hidden = (list(map(_as_streams, cell(row, name, None) or [])) for name in ("sample_io", "test_list"))
        examples = [f"Input:\n{case['input'].rstrip()}\nOutput:\n{case['output'].rstrip()}" for case in shown[:3]]
        info = {name: value for name, value in row.items() if name != "language"}  # It is that of a logged reply.
        prompt = "\n\n".join([task.prompt, _STDIN, *examples])
        return replace(task, prompt=prompt, info={**info, "tests": hidden or shown, "visible_tests": shown})


def _as_streams(case: Any) -> dict[str, str]:
    output = cell(case, "output", "")
    return {
        "input": str(cell(case, "input", "")),
        "output": "\n".join(map(str, output)) if isinstance(output, list) else str(output),
    }


class Tested(_Code):
    name, answer_names = "prompt and tests", ("solution", "code", "canonical_solution", "answer")

    @staticmethod
    def fits(layout: Layout) -> bool:
        return layout.columns.has("tests") and not layout.answer_as_written
