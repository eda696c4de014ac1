"""Write docs/reference/ from the docstrings, the settings and the command line. Run it with `make reference`.

Each page is a Jinja template in scripts/reference/, which calls the methods of `Reference`. The script lists whatever
lacks a description, and then exits with 1.
"""

import ast
import inspect
import itertools
import pkgutil
import re
import sys
import textwrap
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

import docstring_parser
import jinja2
import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from verihub.cli import app
from verihub.core.settings import Settings
from verihub.core.yamlfile import dump_yaml

ROOT = Path(__file__).parents[1]
NOTICE = "<!-- Do not edit. `make reference` writes this page from scripts/reference/ and the source. -->"
# These settings occur in several places. They are described once, and linked to from the rest.
DESCRIBED_AT = {
    "Algorithm": "[`algorithm`](recipe.md#algorithm)",
    "CodeSettings": "[the `code` verifier](verifiers.md#code)",
    "JudgeSettings": "[a judge](registry.md#judges)",
    "RowSettings": "[any table of tasks](registry.md#reading-rows)",
    "SandboxSettings": "[a sandbox](registry.md#sandboxes)",
    "WorkspaceSettings": "[`workspace`](registry.md#workspace)",
}
_TYPES = {bool: "true or false", int: "integer", float: "number", str: "text", Path: "path", Any: "any value"}
_BOUNDS = {"ge": "at least", "gt": "over", "le": "at most", "lt": "under"}

Model = type[BaseModel]


class Reference:
    """Renders the pages, and keeps a record of what they describe."""

    def __init__(self) -> None:
        self.undescribed: list[str] = []
        self.fields: dict[str, str] = {}
        """The key of each setting, by the class and the attribute that define it."""
        self.objects: dict[str, Any] = {}
        """The functions and classes of the API's page, by their dotted names."""
        loader = jinja2.FileSystemLoader(ROOT / "scripts/reference")
        templates = jinja2.Environment(loader=loader, undefined=jinja2.StrictUndefined)
        templates.globals |= {"reference": self, "load": pkgutil.resolve_name, "as_yaml": _as_yaml}
        self.pages = {
            ROOT / "docs/reference" / name.removesuffix(".jinja"): _tidy(templates.get_template(name).render())
            for name in templates.list_templates()
        }

    def keys(self, model: Model, prefix: str = "", level: int = 0) -> str:
        """List a model's keys. With a `level`, each nested section gets a heading of that level."""
        base = next((each for each in model.__mro__[1:] if each.__name__ in DESCRIBED_AT), None)
        items, sections = [], []
        for name, field in model.model_fields.items():
            owner = next(each for each in model.__mro__ if name in inspect.get_annotations(each))
            if base and issubclass(base, owner):
                continue
            place = f"{owner.__module__}.{owner.__name__}.{name}"
            self.fields[place], text = name, self._described(_attribute_doc(model, name), place)
            nested = dict(_nested_models(field.annotation, prefix + name))
            linked = [DESCRIBED_AT[each.__name__] for each in nested if each.__name__ in DESCRIBED_AT]
            own = {each: path for each, path in nested.items() if each.__name__ not in DESCRIBED_AT}
            if own and level:
                inner = (self.keys(each, f"{path}.", level + 1) for each, path in own.items())
                sections.append("\n\n".join([f"{'#' * level} `{prefix}{name}`", text, *inner]))
                continue
            subject = "It" if prefix + name in nested.values() else "Each"
            text += "".join(f"\n{subject} takes the keys of {link}." for link in linked)
            items.append(
                _item(f"**`{prefix}{name}`** ({_type_of(field.annotation, field.metadata)}{_default(field)})", text)
            )
            items += [self.keys(each, f"{path}.") for each, path in own.items()]
        inherited = f"It takes the keys of {DESCRIBED_AT[base.__name__]}{', and these' * bool(items)}." if base else ""
        return "\n\n".join(filter(None, [inherited, "\n".join(items), *sections]))

    def built_ins(self, classes: Mapping[str, str], level: int) -> str:
        """Describe each built-in verifier or interaction, with its keys."""
        parts = []
        for name, location in classes.items():
            kind = pkgutil.resolve_name(location)
            text = self._described(_own_doc(kind), location)
            parts += [f"{'#' * level} `{name}`", text, self.keys(kind.Settings) or "It has no settings."]
        return "\n\n".join(parts)

    def generators(self, functions: Mapping[str, Callable[..., Any]]) -> str:
        items = []
        for name, function in sorted(functions.items()):
            doc = _parsed_doc(function)
            text = self._described((doc.description or "").strip(), f"{function.__module__}.{function.__name__}")
            text += "".join(f"\n`{each.arg_name}`: {_markdown(each.description or '')}" for each in doc.params)
            items.append(_item(f"**`{name}({', '.join(_parameters(function)[1:])})`**", text))
        return "\n".join(items)

    def files(self, paths: Mapping[str, Path]) -> str:
        """List built-in recipes or studies, each with the comment that opens its file."""
        items = []
        for name, path in paths.items():
            comments = itertools.takewhile(lambda line: line.startswith("# "), path.read_text().splitlines())
            text = self._described("\n".join(line[2:] for line in comments), path.name)
            items.append(_item(f"[**`{name}`**](../../{path.relative_to(ROOT)})", text))
        return "\n".join(items)

    def api(self, *names: str) -> str:
        """Describe functions and classes from their signatures and their Google-style docstrings."""
        parts = []
        for name in names:
            found = self.objects[name] = pkgutil.resolve_name(name)
            doc = _parsed_doc(found)
            parts.append(f"### `{name}`")
            if inspect.isfunction(found):
                parts.append(f"```py\n{_signature(found)}\n```")
            parts.append(self._described((doc.description or "").strip(), name))
            arguments = {each.arg_name: each.description or "" for each in doc.params}
            if inspect.isfunction(found):
                wanted = [each.partition("=")[0] for each in _parameters(found) if each.strip("*_")]
                self.undescribed += [f"{name}({each})" for each in wanted if each not in arguments]
            parts.append("\n".join(_item(f"**`{key}`**", _markdown(text)) for key, text in arguments.items()))
            if inspect.isclass(found):
                parts.append("\n".join(self._members(found)))
            if doc.returns:
                returned = re.search(r"^Returns:\n((?: +.*\n?)+)", _own_doc(found), re.MULTILINE)
                parts.append(f"**Returns:** {_markdown(textwrap.dedent(returned[1] if returned else '').strip())}")
            parts += [f"**Raises `{each.type_name}`:** {_markdown(each.description or '')}" for each in doc.raises]
            parts += [_fenced(each.description or "") for each in doc.examples]
        return "\n\n".join(parts)

    def _members(self, cls: type) -> Iterator[str]:
        ours = [each for each in reversed(cls.__mro__) if each.__module__.startswith("verihub.")]
        names = [name for each in ours for name in (*inspect.get_annotations(each), *vars(each))]
        for name in dict.fromkeys(name for name in names if not (name.startswith("_") or hasattr(Settings, name))):
            member = inspect.getattr_static(cls, name, None)
            if inspect.isfunction(function := getattr(member, "__func__", member)):
                label, text = f"{name}({', '.join(_parameters(function)[1:])})", _own_doc(function)
            else:
                label, text = name, _own_doc(member) if isinstance(member, property) else _attribute_doc(cls, name)
            summary = re.split(r"\n\n\w+:\n", text)[0]
            yield _item(f"**`{label}`**", self._described(summary, f"{cls.__module__}.{cls.__name__}.{name}"))

    def commands(self) -> str:
        parts = []
        for name, command in commands().items():
            text, _, example = inspect.cleandoc(command.help or "").partition("\b\nExample:\n")
            arguments = [_argument(each) for each in command.params if each.param_type_name == "argument"]
            parts += [f"## `{name}`", f"```text\n{' '.join(['verihub', name, *arguments, '[OPTIONS]'])}\n```"]
            parts.append(self._described(text.strip(), f"verihub {name}"))
            parts.append(f"```sh\n{textwrap.dedent(example)}\n```")
            self.undescribed += [] if example else [f"verihub {name}: an example"]
            texts = [self._described(_wrapped(each.help), f"verihub {name} {each.opts[0]}") for each in command.params]
            parts.append("\n".join(map(_item, map(_option, command.params), texts)))
        return "\n\n".join(parts)

    def _described(self, text: str, place: str) -> str:
        if not text and place not in self.undescribed:
            self.undescribed.append(place)
        return _markdown(text)


def commands() -> dict[str, Any]:
    return dict(typer.main.get_command(app).commands)


def _wrapped(text: str | None) -> str:
    return textwrap.fill(text or "", 116, break_on_hyphens=False)


def _argument(parameter: Any) -> str:
    name = parameter.metavar or parameter.name.upper()
    return name if parameter.required or name.startswith("[") else f"[{name}]"


def _option(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return f"**`{parameter.metavar or parameter.name.upper()}`**"
    if parameter.is_flag:
        default = f" (default `{parameter.opts[0]}`)" if parameter.default else ""
        return f"**`{' / '.join([*parameter.opts, *parameter.secondary_opts])}`**{default}"
    limits = types.SimpleNamespace(ge=parameter.min, le=parameter.max)
    notes = [_type_of(parameter.type_descriptor.annotation, [limits])] * (not parameter.metavar)
    notes += (
        ["required"]
        if parameter.required
        else [f"default `{parameter.default}`"] * (parameter.default not in (None, ""))
    )
    name = " ".join(filter(None, [", ".join(parameter.opts), parameter.metavar]))
    return f"**`{name}`**" + f" ({'; '.join(notes)})" * bool(notes)


def _parameters(function: Callable[..., Any]) -> list[str]:
    """Return the parameters with their defaults. Annotations are left out, since they name internal aliases."""
    parameters = inspect.signature(function).parameters.values()
    listed = []
    for before, each in zip([None, *parameters], parameters, strict=False):
        if each.kind is each.KEYWORD_ONLY and (before is None or before.kind < each.VAR_POSITIONAL):
            listed.append("*")
        listed.append(str(each.replace(annotation=each.empty)))
    return listed


def _signature(function: Callable[..., Any]) -> str:
    start = f"{function.__name__}("
    whole = ", ".join(each.replace(" ", "\0") for each in _parameters(function)) + ")"
    lines = textwrap.fill(whole, 88, initial_indent=start, subsequent_indent=" " * len(start), break_on_hyphens=False)
    return lines.replace("\0", " ")


def _own_doc(found: Any) -> str:
    """A dataclass or a named tuple that has no docstring is given its signature as one, which describes nothing."""
    text = inspect.cleandoc(found.__doc__ or "")
    return "" if inspect.isclass(found) and text.startswith(f"{found.__name__}(") else text


def _parsed_doc(found: Any) -> docstring_parser.Docstring:
    return docstring_parser.parse(_own_doc(found), docstring_parser.DocstringStyle.GOOGLE)


def _attribute_doc(cls: type, name: str) -> str:
    ours = (each for each in cls.__mro__ if each.__module__.startswith("verihub."))
    return next(filter(None, (_attribute_docs(each).get(name) for each in ours)), "")


@cache
def _attribute_docs(cls: type) -> dict[str, str]:
    """Read the string that follows each attribute. Python drops these, and pydantic would read them at each import."""
    tree = ast.parse(inspect.getsource(sys.modules[cls.__module__]))
    [body] = [node.body for node in tree.body if isinstance(node, ast.ClassDef) and node.name == cls.__name__]
    docs = {}
    for pair in itertools.pairwise(body):
        match pair:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                docs[name] = inspect.cleandoc(text)
    return docs


def _nested_models(annotation: Any, path: str) -> Iterator[tuple[Model, str]]:
    """Yield each model inside a type with its dotted key, where N is a place in a list and NAME a key of yours."""
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        yield annotation, path
    step = {list: ".N", tuple: ".N", dict: ".NAME"}.get(typing.get_origin(annotation), "")
    for member in typing.get_args(annotation):
        yield from _nested_models(member, path + step)


def _type_of(annotation: Any, constraints: Iterable[Any] = ()) -> str:
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        inner = [one for each in members[1:] for one in (each.metadata if isinstance(each, FieldInfo) else [each])]
        return _type_of(members[0], [*constraints, *inner])
    if origin in (typing.Union, types.UnionType):
        return " or ".join(dict.fromkeys(_type_of(each, constraints) for each in members if each is not type(None)))
    if origin is Literal:
        *others, last = (f"`{each if isinstance(each, str) else _as_yaml(each)}`" for each in members)
        return " or ".join(filter(None, [", ".join(others), last]))
    if origin is tuple and ... not in members:
        return f"list of {len(members)}, each item: {' and '.join(dict.fromkeys(map(_type_of, members)))}"
    if origin in (list, tuple):
        return "list" if members[0] is Any else f"list, each item: {_type_of(members[0])}"
    if origin is dict or annotation not in _TYPES:
        values = _type_of(members[-1]) if members else "mapping"
        return "mapping" if values in ("mapping", _TYPES[Any]) or "list" in values else f"mapping, each value: {values}"
    bounds = {
        key: getattr(each, key) for each in constraints for key in _BOUNDS if getattr(each, key, None) is not None
    }
    if bounds.keys() == {"ge", "le"}:
        return f"{_TYPES[annotation]} from {bounds['ge']:,} to {bounds['le']:,}"
    limits = " and ".join(f"{words} {bounds[key]:,}" for key, words in _BOUNDS.items() if key in bounds)
    return ", ".join(filter(None, [_TYPES[annotation], limits]))


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "; required"
    value = field.get_default(call_default_factory=True)
    if value in (None, "", (), [], {}):
        return "; optional"
    if isinstance(value, BaseModel):
        return f"; default `{value.name}`" if hasattr(value, "name") else ""
    return f"; default `{_as_yaml(value)}`"


def _as_yaml(value: Any) -> str:
    return dump_yaml({"a": to_jsonable_python(value)}, inline=True).strip().removeprefix("{a: ")[:-1]


def _markdown(text: str) -> str:
    """Link the pages that a docstring names, and keep tags such as <think> from being read as HTML."""
    text = re.sub(r"\]\((?:docs/)?([\w-]+\.md)", r"](../\1", text)
    text = re.sub(r"`?\bdocs/([\w/-]+\.md)(#[\w-]+)?`?", r"[docs/\1](../\1\2)", text)
    return re.sub(r"(`[^`]*`)|<", lambda found: found[1] or "&lt;", text)


def _fenced(example: str) -> str:
    """A `python` block would be run by the tests of the pages, without the imports that a docstring assumes."""
    return example.replace("```python", "```py") if example.startswith("```") else f"```pycon\n{example}\n```"


def _item(label: str, text: str) -> str:
    """An item is kept to one paragraph, and no line of it may look like the start of a numbered list."""
    text = re.sub(r"\n(?=\d+\.\s)", " ", re.sub(r"\n+", "\n", text.strip()))
    return f"- {label}:\n{textwrap.indent(text, '    ')}" if text else f"- {label}"


def _tidy(page: str) -> str:
    """Add the notice below the title, since MkDocs takes a page's name only from its first line."""
    return re.sub(r"\n{3,}", "\n\n", page.replace("\n", f"\n\n{NOTICE}\n", 1)).strip() + "\n"


def main() -> None:
    reference = Reference()
    for path, text in reference.pages.items():
        path.write_text(text)
    if reference.undescribed:
        sys.exit("\n".join(["These have no description:", *reference.undescribed]))


if __name__ == "__main__":
    main()
