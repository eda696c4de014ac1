"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from verihub.api import entries
from verihub.core.errors import InputError
from verihub.core.yamlfile import parse_yaml

RegistryOption = Annotated[
    Path | None, typer.Option("--registry", metavar="FILE", help="Your registry, instead of ./registry.yaml.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
VERIFIER = typer.Option(
    "--verifier", metavar="V", help="A name, module:function, '{name: code, timeout: 2}', or '[A, B]' for a sum."
)
VerifierOption = Annotated[str | None, VERIFIER]
JudgeOption = Annotated[
    str | None, typer.Option(metavar="J", help="A model, a registry's judge, or '{model: M, base_url: URL}'.")
]
TasksOption = Annotated[Path | None, typer.Option("--tasks", metavar="FILE", help="A local copy of the tasks.")]
PromptOption = Annotated[str | None, typer.Option(metavar="COLUMN", help="Or a text with {column} in it.")]
AnswerOption = Annotated[str | None, typer.Option(metavar="COLUMN", help="The golds, if not in a usual column.")]
DecimalOption = Annotated[
    str | None, typer.Option(metavar=".|,", help="The decimal mark, where the file leaves doubt.")
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Any other key of an entry's tasks, such as sheet=Quiz."),
]

_TEXT_KEYS = ("prompt", "answer", "sheet", "delimiter", "decimal", "revision", "encoding")


def tasks_alone(file: Path | None) -> dict[str, Any] | None:
    return entries.tasks_alone(file) if file else None


def named_entry(text: str, option: str = "--verifier") -> Any:
    """A name as it is, the options in braces, or a list of verifiers to sum."""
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
