"""The templates that a recipe can name, and the arguments of a model's own. Importing this loads no transformers."""

import json
import re
from collections.abc import Mapping
from datetime import date
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, JsonValue

TemplateName = Literal["chat", "r1", "qwen-math", "none"]

PROMPT_DATE = date(2024, 7, 26)
"""What a template is told that today is, so that a prompt is the same on any day. Llama 3.1 writes this date."""
CHATML_END = "<|im_end|>"

WORDED = {"r1", "qwen-math"}
WORDING = 2
"""The version of those templates' text that new runs get. 2 is that of Dr. GRPO's authors, to the letter."""

_R1_PREAMBLES = {
    1: (
        "The Assistant solves what the User asks. It first reasons between <think> and </think>, then gives its "
        "result between <answer> and </answer>, like this: <think> reasoning </think> <answer> result </answer>."
    ),
    2: (
        "A conversation between User and Assistant. The User asks a question, and the Assistant solves it. The "
        "Assistant first thinks about the reasoning process in the mind and then provides the User with the answer. "
        "The reasoning process is enclosed within <think> </think> and answer is enclosed within <answer> </answer> "
        "tags, respectively, i.e., <think> reasoning process here </think> <answer> answer here </answer>."
    ),
}
_QWEN_SYSTEMS = {
    1: r"Reason step by step, and put your final answer in \boxed{}.",
    2: r"Please reason step by step, and put your final answer within \boxed{}.",
}


def jinja(name: TemplateName, wording: int) -> str:
    """A named template as Jinja, so that an exported model carries the very one that it was trained with."""
    sources = {
        "r1": (
            "{{ " + json.dumps(_R1_PREAMBLES[wording]) + " }}"
            r"{% for m in messages %}{{ '\n' + (m.role | capitalize) + ': ' + m.content }}{% endfor %}"
            r"{% if add_generation_prompt %}{{ '\nAssistant: <think>' }}{% endif %}"
        ),
        "qwen-math": (
            "{% if messages[0].role != 'system' %}"
            r"{{ '<|im_start|>system\n' + " + json.dumps(_QWEN_SYSTEMS[wording]) + r" + '<|im_end|>\n' }}{% endif %}"
            r"{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}{% endfor %}"
            r"{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
        ),
        "none": r"{{ messages | map(attribute='content') | join('\n\n') }}",
    }
    return sources[name]


def stored_wording(record: Mapping[str, Any]) -> int:
    """The template wording of a stored run, export or evaluation. One that does not say has the first."""
    return int(record.get("template_wording", 1))


_SET_BY_US = ("messages", "tools", "documents", "add_generation_prompt", "strftime_now", "bos_token", "eos_token")


def _with_free_names(arguments: dict[str, JsonValue]) -> dict[str, JsonValue]:
    for name in arguments:
        if not name.isidentifier() or name in _SET_BY_US:
            raise ValueError(f"'{name}' cannot be set. Give a chat template's own variable, such as enable_thinking.")
    return arguments


TemplateArguments = Annotated[dict[str, JsonValue], AfterValidator(_with_free_names)]


def with_arguments(source: str, arguments: Mapping[str, JsonValue]) -> str:
    """The template with these as its defaults. An export saves this text, and its user can still pass others."""
    defaults = (
        f"{{%- if {name} is not defined %}}{{%- set {name} = {value!r} %}}{{%- endif %}}"
        for name, value in arguments.items()
    )
    return "".join(defaults) + source


def reads(source: str, variable: str) -> bool:
    return re.search(rf"\b{variable}\b", source) is not None
