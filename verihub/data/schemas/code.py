"""Programming tasks. The prompt says how the tests will call the program, and shows none that it need not."""

import itertools
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from verihub.core.errors import VerifierError
from verihub.core.types import Task, text_identity
from verihub.data.cells.columns import PROMPT_RANKS
from verihub.data.cells.values import structured
from verihub.data.formats.tables import Row, cell
from verihub.data.programs import cases, evalplus, limits, reading
from verihub.data.programs.finding import FUNCTION_COLUMNS, Found, find_tests, has_tests
from verihub.data.programs.fitness import is_shown, unfit_to_train
from verihub.data.programs.python import is_prelude, names_needed, parsed
from verihub.data.programs.suites import Asserts, Calls, Streams, Suite
from verihub.data.schemas.base import Layout
from verihub.data.schemas.plain import Plain

_STDIN = "Read the input from stdin, and print the answer to stdout."
_SUCH_AS = "It must pass tests such as:"
_STATEMENTS = ("instruct_prompt", "question_content", "problem_description", "description", "statement")
_SECTIONS = {
    "Input": ("input_format", "input_spec", "input_specification"),
    "Output": ("output_format", "output_spec", "output_specification"),
    "Constraints": ("constraints",),
}
_NOTES = ("note", "notes")
SOLUTION_COLUMNS = (
    *("solution", "code", "canonical_solution", "answer", "solutions", "gold_standard_solution"),
    *("reference_solution", "solution_code", "correct_submissions", "completion", "extra_info.reference"),
)
_PYTHON_3 = {"3", "py3", "python", "python3"}  # CodeContests numbers its languages.
_MOST_SOLUTIONS_TRIED = 20
_MOST_EXAMPLES = 3
_SHORT_STATEMENT = 200
_ROWS_FOR_ROLES = 10


class Programs(Plain):
    """Any file with tests. The other schemas only add the wording of one data set's prompts."""

    name, domain, verifier = "prompt and tests", "code", "code"

    @staticmethod
    def fits(layout: Layout) -> bool:
        columns = layout.columns
        return not layout.answer_as_written and (columns.has("tests") or any(map(has_tests, columns.rows)))

    def __init__(self, layout: Layout) -> None:
        columns = layout.columns
        self.prompt_names = self._statement_columns(layout)
        filled = (name for name in self.answer_names or SOLUTION_COLUMNS if columns.values(name))
        self.answer_names = tuple(name for name in filled if columns.first(name) != layout.response)
        super().__init__(layout)
        for row in columns.rows[:_ROWS_FOR_ROLES]:
            with suppress(VerifierError):
                self._note_roles(find_tests(row))

    @staticmethod
    def _statement_columns(layout: Layout) -> tuple[str, ...]:
        """The columns to prefer to the usual names for a prompt."""
        columns, row = layout.columns, next(iter(layout.columns.rows), {})
        prompt, function = cell(row, "prompt", None), cell(row, "entry_point", None)
        if isinstance(prompt, str) and isinstance(function, str) and is_prelude(prompt, function):
            return ("query", "question", "problem", *_STATEMENTS)  # In LeetCodeDataset, `prompt` holds the imports.
        is_usual = any(columns.first(name) for rank in PROMPT_RANKS for name in rank)
        return () if is_usual else (*_STATEMENTS, "complete_prompt", "skeleton", "content")

    def _note_roles(self, found: Found) -> None:
        running = reading.sources_that_run(found)
        for source in found.sources:
            if source in running:
                self.roles[source.column] = "tests"
            elif source.python or source.cases:
                self.roles[source.column] = "examples" if source.is_examples else "the same tests in another form"
        outputs = [name.replace("inputs", "outputs") for name in self.roles if name.endswith("inputs")]
        groups = {
            "tests": (*evalplus.INPUT_COLUMNS, "test_setup_code", *reading.HEADER_COLUMNS, *outputs),
            "the function's name": FUNCTION_COLUMNS,
            "setup": (*reading.SETUP_COLUMNS, "prefix", *reading.STUB_COLUMNS),
            "limit": (*limits.TIME_COLUMNS, *limits.MEMORY_COLUMNS),
            "tolerance": ("tolerance", "atol"),
            "feedback": ("visible_tests",),
            "checker": reading.CHECKER_COLUMNS,
        }
        for role, names in groups.items():
            places = [place[0] for name in names if (place := found.place(name)) and place[0] != self.prompt]
            self.roles |= dict.fromkeys(places, role)
        if "language" in found.levels[""]:
            self.roles["language"] = "language"
        notes = []
        if (checker := found.place(*reading.CHECKER_COLUMNS)) and reading.checker_of(found) is None:
            del self.roles[checker[0]]
            notes.append("Checkers that need testlib are not run, so outputs are compared with the expected ones.")
        if isinstance(count := found.value("generated_tests"), int) and count > 0:
            notes.append("'generated_tests' only counts tests that are in other files. Those are not run.")
        self.notes += [note for note in notes if note not in self.notes]

    def read_answer(self, value: Any) -> str | None:
        if isinstance(value := structured(value), list | Mapping):
            programs = list(itertools.islice(python_solutions(value), _MOST_SOLUTIONS_TRIED))
            # Older contests have solutions in Python 2 among the others.
            value = next((each for each in programs if "```" in each or parsed(each)), None)
        return value.strip("\r\n") if isinstance(value, str) and value.strip() else None

    def task(self, row: Row) -> Task:
        task = super().task(row)
        try:
            found = find_tests(row)
            suite = reading.suite_of(found, task.prompt)
        except VerifierError:
            return task  # The verifier says what is wrong, and one of the user's own may read these tests.
        if task.answer and task.answer[0].isspace() and (stub := reading.stub_of(found)):
            task = replace(task, answer=f"{stub.rstrip()}\n{task.answer}".lstrip("\n"))
        if "visible_tests" not in found.levels[""] and (visible := _visible_tests(found, suite)):
            task = replace(task, info={**row, "visible_tests": visible})
        return self._worded(task, found, suite) if task.prompt else task

    def question(self, row: Row) -> str:
        """A statement as short as "Complete this function" says little without its stub."""
        asked, stub = super().question(row), cell(row, "starter_code", None)
        is_needed = len(asked) < _SHORT_STATEMENT and isinstance(stub, str) and stub.strip() not in asked
        return f"{asked}\n{stub}" if is_needed else asked

    def _worded(self, task: Task, found: Found, suite: Suite) -> Task:
        # A file of the user's own has the prompt that they want, and gains only what no program could pass without.
        is_own = "tests" in found.levels[""] or "test" in found.levels[""]
        prompt = task.prompt
        if not self.layout.settings.prompt:
            prompt = _with_sections(prompt, found, suite)
        prompt = _with_interface(prompt, found, suite, is_own=is_own)
        # Its split follows from the prompt as the file has it.
        return replace(task, prompt=prompt, key=task.identity if is_own and prompt != task.prompt else "")

    def not_for_training(self, task: Task) -> str | None:
        shown = "\n\n".join([*(message["content"] for message in task.context), task.prompt])
        try:
            return unfit_to_train(reading.read_suite(task), shown if task.context else task.prompt)
        except VerifierError:
            return None


class HumanEval(Programs):
    name, answer_names = "HumanEval", ("canonical_solution",)

    @staticmethod
    def fits(layout: Layout) -> bool:
        stubs = [str(stub) for stub in layout.columns.values("prompt")]
        functions = [str(name) for name in layout.columns.values("entry_point")]
        opened = any(
            "def " in stub and not is_prelude(stub, name) for stub, name in zip(stubs, functions, strict=False)
        )
        return opened and layout.columns.has("test")

    def _worded(self, task: Task, found: Found, suite: Suite) -> Task:
        prompt = f"Complete this Python function.\n\n```python\n{task.prompt}\n```"
        return task if self.layout.settings.prompt else replace(task, prompt=prompt)


class Gap(Programs):
    """A request in words, and a function with a gap between `prompt` and `suffix`, as in ODEX."""

    name, answer_names = "function with a gap", ("canonical_solution", *SOLUTION_COLUMNS)

    @staticmethod
    def fits(layout: Layout) -> bool:
        return layout.columns.has("intent", "prompt", "suffix") and Programs.fits(layout)

    @staticmethod
    def _statement_columns(layout: Layout) -> tuple[str, ...]:
        return ("intent",)

    def task(self, row: Row) -> Task:
        task = super().task(row)
        start, end = (str(cell(row, name, None) or "") for name in ("prompt", "suffix"))
        filling = cell(row, self.answer, None) if self.answer else None
        ask = f"Write this Python function whole, with its `...` filled in.\n\n```python\n{start}...{end.rstrip()}\n```"
        answer = f"{start}{filling}{end}".replace("\t", "    ") if isinstance(filling, str) and filling else None
        return replace(task, prompt=f"{task.prompt}\n\n{ask}".replace("\t", "    "), answer=answer)

    def _worded(self, task: Task, found: Found, suite: Suite) -> Task:
        return task


class Mbpp(Programs):
    name, answer_names = "MBPP", ("code", *SOLUTION_COLUMNS)

    @staticmethod
    def fits(layout: Layout) -> bool:
        lists = map(structured, layout.columns.values("test_list"))
        return any(isinstance(tests, list) and tests and isinstance(tests[0], str) for tests in lists)

    def _worded(self, task: Task, found: Found, suite: Suite) -> Task:
        tests = structured(found.value("test_list"))
        return _with_first_test(task, tests[0]) if isinstance(tests, list) and tests else task


class ContestWithExamples(Programs):
    """Problems with `sample_io` to show and `test_list` to hide. Each output is a list of the one right result."""

    name = "problems with examples"

    @staticmethod
    def fits(layout: Layout) -> bool:
        return layout.columns.has("description", "sample_io", "test_list")

    def task(self, row: Row) -> Task:
        tests = {name: list(map(_as_streams, cell(row, name, None) or [])) for name in ("sample_io", "test_list")}
        own = {name: value for name, value in row.items() if name != "language"}  # It is that of a logged reply.
        return super().task(own | tests)

    def _worded(self, task: Task, found: Found, suite: Suite) -> Task:
        examples = _examples(found) if isinstance(suite, Streams) else []
        return replace(task, prompt="\n\n".join([task.prompt, _STDIN, *map(_example, examples[:_MOST_EXAMPLES])]))


def _as_streams(case: Any) -> dict[str, str]:
    output = cell(case, "output", "")
    return {
        "input": str(cell(case, "input", "")),
        "output": "\n".join(map(str, output)) if isinstance(output, list) else str(output),
    }


def _with_first_test(task: Task, test: str) -> Task:
    """Only a test gives the function's name. The others stay hidden, or a table of their results would pass."""
    prompt = f"{task.prompt}\n{_SUCH_AS}\n{test}"
    return replace(task, prompt=prompt, info={**task.info, "visible_tests": [test]})


def python_solutions(listed: list[Any] | Mapping[str, Any]) -> Iterator[str]:
    if isinstance(listed, Mapping):
        columns = [value if isinstance(value, list) else [value] for value in listed.values()]
        listed = [dict(zip(listed, values, strict=True)) for values in zip(*columns, strict=False)]
    for each in listed:
        if isinstance(each, Mapping) and str(each.get("language", "python")).lower() in _PYTHON_3:
            each = each.get("solution") or each.get("code")
        if isinstance(each, str):
            yield each


def _examples(found: Found) -> list[tuple[str, str]]:
    return [case for source in found.sources if source.is_examples for case in cases.streams(source)]


def _example(case: tuple[str, str]) -> str:
    return f"Input:\n{case[0].rstrip()}\nOutput:\n{case[1].rstrip()}"


def _visible_tests(found: Found, suite: Suite) -> list[Any]:
    """The tests that a data set marks as public, for the `visible_tests` interaction."""
    public = [source for source in found.sources if source.is_examples]
    if isinstance(suite, Streams):
        return [{"input": given, "output": wanted} for given, wanted in _examples(found)]
    if isinstance(suite, Calls):
        listed = [case for source in public for case in cases.calls(source, suite.entry_point, suite.starter)]
        return [{"input": case["input"], "output": case["outputs"][0]} for case in listed]
    return [piece for source in public for piece in source.python]


def _with_sections(prompt: str, found: Found, suite: Suite) -> str:
    """Add the parts of the statement that have columns of their own, unless it holds them already."""
    row, whole = found.levels[""], text_identity(prompt)

    def sections(titles: Mapping[str, tuple[str, ...]]) -> list[str]:
        held = ((title, row.get(name)) for title, names in titles.items() for name in names)
        texts = ((title, text.strip()) for title, text in held if isinstance(text, str))
        return [f"{title}\n{text}" for title, text in texts if text_identity(text) not in whole]

    parts = sections(_SECTIONS)
    # Public tests are for a statement that is in pieces. One that is whole shows the examples that its author chose.
    if isinstance(suite, Streams) and (parts or "examples" in row):
        parts += [_example(case) for case in _examples(found)[:_MOST_EXAMPLES] if not is_shown(case, prompt)]
        parts += sections({"Note": _NOTES})
    return "\n\n".join([prompt, *parts])


def _with_interface(prompt: str, found: Found, suite: Suite, *, is_own: bool) -> str:
    """Add the starter code, and how the tests reach the program."""
    parts = [prompt]
    starter = "\n".join(_declarations(found, prompt)) or found.text(*reading.STARTER_COLUMNS).strip()
    if isinstance(suite, Asserts) and not starter and not _names(prompt, suite.entry_point):
        starter = found.text("code_prompt").strip()
    if starter and starter not in prompt:
        parts.append(f"```python\n{starter}\n```")
    said = "\n".join(parts)
    if isinstance(suite, Calls):
        if not (is_own and _names(said, suite.entry_point)):
            parts.append(
                f"The tests call `{suite.entry_point}` and check what it returns. They give no input on stdin."
            )
    elif isinstance(suite, Asserts):
        needed = re.findall(r"\w+", suite.entry_point or "") or names_needed(suite.tests, suite.setup)
        if missing := [name for name in needed if not _names(said, name)]:
            parts.append(_what_to_define(missing, found))
    elif found.value("input_file", "output_file") or found.text("input_mode").startswith("file"):
        parts.append(f"{_STDIN} Use no files, whatever the statement says.")
    elif not is_own and "stdin" not in prompt:
        parts.append(_STDIN)
    return "\n\n".join(parts)


def _names(text: str, name: str | None) -> bool:
    return name is None or bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text))


def _declarations(found: Found, prompt: str) -> list[str]:
    """KodCode's declarations of the functions that the prompt does not declare."""
    listed = structured(found.value("test_info"))
    texts = [cell(each, "function_declaration", None) for each in listed] if isinstance(listed, list) else []
    return [text.strip() for text in texts if isinstance(text, str) and text.strip() not in prompt]


def _what_to_define(names: list[str], found: Found) -> str:
    """Name the functions to write, with their parameters if the solution shows them, or else by one test."""
    solution = found.text("solution", "code", "canonical_solution")
    headers = [re.search(rf"^def ({re.escape(name)}\(.*\).*):\s*$", solution, re.MULTILINE) for name in names]
    listed = next((source.python for source in found.sources if len(source.python) > 1), None)
    if listed and not all(headers) and all(_names(listed[0], name) for name in names):
        return f"{_SUCH_AS}\n{listed[0].strip()}"
    shown = [header[1] if header else name for header, name in zip(headers, names, strict=True)]
    return f"The tests use {', '.join(f'`{each}`' for each in shown)}, which your code must define."
