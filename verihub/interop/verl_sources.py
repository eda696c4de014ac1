"""Find the environment and the answer format of a row that verl's own scripts made."""

import re
from collections.abc import Mapping
from typing import Any

from verihub.envs.registry.registry import Registry
from verihub.verifiers.extract.answers import Format
from verihub.verifiers.extract.reply import NoAnswer, after_thinking

# The sources that verl's default reward knows, and that are not a built-in's name or Hub id.
_DAPO = re.compile(r"math|math_dapo\w*|aime[\w-]*")
_SOURCES = {
    "math/math-v0": re.compile(rf"{_DAPO.pattern}|DigitalLearningGmbH/MATH-lighteval|numina_\w+"),
    "code/apps-v0": re.compile(r"codecontests|codeforces|taco"),
}
_MARKS: dict[Format, re.Pattern[str]] = {
    "boxed": re.compile(r"\\boxed|<answer>"),
    "hashes": re.compile(r"(?<!#)####(?!#)"),
    "answer_line": re.compile(r"\banswer\**:", re.IGNORECASE),
}


def built_in_for(source: str, entries: Registry) -> str | None:
    """Find a built-in environment by its Hub id, by verl's name for it or, for math and code, by its bare name."""
    built_in = {env_id: entries.spec(env_id).tasks.get("hub") for env_id in entries if entries.file_of(env_id) is None}
    by_gold = [env_id for env_id, hub in built_in.items() if hub and env_id.startswith(("math/", "code/"))]
    matches = (
        *(env_id for env_id, hub in built_in.items() if hub == source),
        *(env_id for env_id, names in _SOURCES.items() if names.fullmatch(source)),
        *(env_id for env_id in by_gold if _name(env_id.removesuffix("-v0")) == _name(source)),
    )
    return next(iter(matches), None)


def _name(source: str) -> str:
    return re.sub(r"[\W_]", "", source.rpartition("/")[2]).lower()


def answer_format(source: str, info: Mapping[str, Any], reply: str) -> Format | None:
    """verl does not pass a row's prompt. Where nothing shows what it asked for, the reply's own mark is read."""
    asked = " ".join(str(info[key]) for key in ("prompt", "raw_prompt", "question") if info.get(key) is not None)
    # A question may end in "Answer:" without asking for that line, as DAPO's prompt does by quoting it.
    if form := _marked(asked, "boxed", "hashes") or ("answer_line" if '"Answer:"' in asked else None):
        return form
    # Scripts ask for the form that their data set's worked solutions have, but for DAPO's.
    worked = "" if _DAPO.fullmatch(source) else " ".join(str(info.get(key)) for key in ("answer", "solution"))
    try:
        return _marked(worked, "boxed", "hashes") or _marked(after_thinking(reply), *_MARKS)
    except NoAnswer:
        return None


def _marked(text: str, *forms: Format) -> Format | None:
    return next((form for form in forms if _MARKS[form].search(text)), None)
