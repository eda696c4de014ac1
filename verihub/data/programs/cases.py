"""Turn inputs and outputs, as data sets write them, into calls or into stdin and stdout."""

import ast
import json
import re
from collections.abc import Mapping
from typing import Any

from verihub.core.errors import VerifierError
from verihub.data.programs.finding import Case, Source
from verihub.data.programs.python import literal, parsed

_BY_KEYWORD = re.compile(r"\s*[A-Za-z_]\w* ?=[^=]")
_NOT_ARGUMENTS = "with 'entry_point', each test's input must be the list of its arguments, or one JSON argument a line"


def is_by_keyword(case: Case) -> bool:
    """Whether the arguments are written as LeetCode shows them: `nums = [1, 2], k = 3`."""
    return isinstance(case.given, str) and bool(_BY_KEYWORD.match(case.given))


def streams(source: Source) -> list[tuple[str, str]]:
    return [(_text(case.given), _text(case.wanted)) for case in source.cases]


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "".join(f"{_text(line)}\n" for line in value)
    if value is None or isinstance(value, Mapping):
        raise VerifierError("without 'entry_point', each test's input and output must be text")
    # Codeforces stores its tests with the line ends of Windows, which a program here would read as data.
    return str(value).replace("\r\n", "\n")


def calls(source: Source, function: str, starter: str) -> list[dict[str, Any]]:
    pairs = [_call(case, function, starter) for case in source.cases]
    is_wrapped = all(isinstance(wanted, list) and len(wanted) == 1 for _, wanted in pairs)
    if is_wrapped and is_from_apps(source) and "class Solution" not in starter:
        # APPS wraps each result in a list, but for LeetCode's problems, which not every copy marks.
        return [{"input": given, "outputs": [*wanted, wanted]} for given, wanted in pairs]
    return [{"input": given, "outputs": [wanted]} for given, wanted in pairs]


def is_from_apps(source: Source) -> bool:
    """APPS and its descendants name the function beside the tests, and give its arguments as a list."""
    return all(case.function and isinstance(case.given, list) for case in source.cases)


def _call(case: Case, function: str, starter: str) -> tuple[list[Any], Any]:
    given, wanted = case.given, case.wanted
    if isinstance(given, str):
        given = _keywords(given) if is_by_keyword(case) else [_argument(line) for line in given.split("\n") if line]
        wanted = _result(wanted)
    if isinstance(given, Mapping):
        order = _parameters(function, starter)
        given = [given[name] for name in (order if set(order) == given.keys() else given)]
    if not isinstance(given, list | tuple):
        raise VerifierError(_NOT_ARGUMENTS)
    return list(given), wanted


def _argument(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        module = parsed(text.strip())
    try:
        if module and len(module.body) == 1 and isinstance(module.body[0], ast.Expr):
            return literal(module.body[0].value)
    except ValueError:
        pass
    raise VerifierError(_NOT_ARGUMENTS)


def _result(wanted: Any) -> Any:
    """Where the arguments are written as text, so is the result. A bare word stands for itself."""
    try:
        return json.loads(json.dumps(_argument(wanted))) if isinstance(wanted, str) else wanted
    except (VerifierError, TypeError):
        return wanted


def _keywords(text: str) -> dict[str, Any]:
    lines = ",".join(line.strip().rstrip(",") for line in text.split("\n") if line.strip())
    match (module := parsed(f"f({lines})")) and module.body:
        case [ast.Expr(ast.Call(args=[], keywords=keywords))]:
            try:
                return {str(keyword.arg): literal(keyword.value) for keyword in keywords}
            except ValueError:
                pass
    raise VerifierError(_NOT_ARGUMENTS)


def _parameters(function: str, starter: str) -> list[str]:
    header = re.search(rf"\bdef {re.escape(function)}\(([^()]*)\)", starter)
    match (module := parsed(f"def f({header[1]}): pass") if header else None) and module.body:
        case [ast.FunctionDef(args=arguments)]:
            return [each.arg for each in arguments.args if each.arg != "self"]
    return []
