"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from verihub.api import entries
from verihub.core.errors import InputError
from verihub.core.yamlfile import parse_yaml

RegistryOption = Annotated[
    Path | None, typer.Option("--registry", metavar="FILE", help="A registry file to use instead of ./registry.yaml.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
VERIFIER = typer.Option(
    "--verifier",
    metavar="V",
    help="A verifier: a built-in name, module:function, options such as '{name: code, timeout: 2}', or '[A, "
    "B]' for a sum.",
)
VerifierOption = Annotated[str | None, VERIFIER]
JudgeOption = Annotated[
    str | None,
    typer.Option(
        metavar="J",
        help="The model for a verifier that needs a judge: its name, a judge of your registry, or '{model: M, "
        "base_url: URL}'.",
    ),
]
TasksOption = Annotated[
    Path | None,
    typer.Option("--tasks", metavar="FILE", help="A task file to use instead of the environment's own tasks."),
]
PromptOption = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="The column that holds the questions, or a text with {column} in it."),
]
AnswerOption = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The column that holds the right answers, if it is not detected.")
]
DecimalOption = Annotated[
    str | None, typer.Option(metavar=".|,", help="The decimal mark of the file's numbers, if it is in doubt.")
]
SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Any other key of a registry entry's `tasks`, such as sheet=Quiz. You can repeat it.",
    ),
]
ErrorRateOption = Annotated[
    float, typer.Option(min=0, max=1, help="Fail if a larger share of the replies is left without a verdict.")
]
DifficultyOption = Annotated[
    int | None, typer.Option(help="The difficulty of generated tasks. The built-in generators take 1 to 5.")
]
StepOption = Annotated[
    int | None, typer.Option(help="With a training run, the step whose evaluation is used. The default is the last.")
]
ApiKeyOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The environment variable that holds the server's API key.")
]
EngineOption = Annotated[str, typer.Option(metavar="torch|vllm", help="What samples a local model: torch or vllm.")]
MaxTokensOption = Annotated[int, typer.Option(help="The most tokens that the model may write for one task.")]

_TEXT_KEYS = ("prompt", "answer", "sheet", "delimiter", "decimal", "revision", "encoding")


def tasks_alone(file: Path | None) -> dict[str, Any] | None:
    return entries.tasks_alone(file) if file else None


def named_entry(text: str, option: str = "--verifier") -> Any:
    """Parse text in braces or brackets as YAML. Any other text is a name."""
    return parse_yaml(text, option) if text.lstrip().startswith(("{", "[")) else text


def named_judge(text: str | None) -> Any:
    return None if text is None else named_entry(text, "--judge")


def verifier_entry(text: str, judge: str | None = None, registry: Path | None = None) -> Any:
    return entries.whole_verifier(named_entry(text), named_judge(judge), registry)


def entry_changes(tasks_file: Path | None, verifier: str | None) -> dict[str, Any]:
    changes = {"tasks": tasks_alone(tasks_file), "verifier": verifier and named_entry(verifier)}
    return {key: value for key, value in changes.items() if value}


def file_options(prompt: str | None, answer: str | None, decimal: str | None, more: list[str] | None) -> dict[str, Any]:
    named = {"prompt": prompt, "answer": answer, "decimal": decimal}
    options: dict[str, Any] = {key: value for key, value in named.items() if value}
    given = dict(options)
    for setting in more or ():
        key, equals, text = setting.removeprefix("tasks.").partition("=")
        if not (key and equals):
            raise InputError(f"--set takes KEY=VALUE, as in sheet=Quiz or columns.tests=cases, and not '{setting}'")
        if given.setdefault(key, text) != text:
            raise InputError(f"`{key}` takes one value, and was given both {given[key]!r} and {text!r}. Keep one.")
        if key.startswith("columns."):
            options.setdefault("columns", {})[key.removeprefix("columns.")] = text
        elif key.startswith(("where.", "train_where.")):
            section, _, column = key.partition(".")
            options.setdefault(section, {})[column] = parse_yaml(text, f"--set {key}", f"tasks.{key}")
        else:
            options[key] = text if key in _TEXT_KEYS else parse_yaml(text, f"--set {key}", f"tasks.{key}")
    return options
