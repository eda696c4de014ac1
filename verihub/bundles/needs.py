"""The files that a recipe needs, beside its modules: its tasks, and what its entries and its code name."""

import ast
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from verihub.core.imports import syntax_of
from verihub.data.files import FileTasks
from verihub.data.folders import files_in
from verihub.data.harbor.folder import TaskFolder, holds_tasks, task_folders
from verihub.data.schemas.sql import TextToSql
from verihub.data.schemas.tool_calls import answers_beside
from verihub.envs.environment import Environment
from verihub.envs.spec import EnvSpec
from verihub.trainer.config.places import VERIFIERS, command_of, own_code
from verihub.verifiers.entries import with_parts
from verihub.verifiers.sql.databases import Databases

_OF_A_FOLDER = re.compile(r"dir|folder|path", re.IGNORECASE)


def task_files(path: Path) -> list[Path]:
    if holds_tasks(path):
        own = ((folder, TaskFolder(folder).files()) for folder in task_folders(path))
        return [folder / name for folder, files in own for name, file in files.items() if _is_plain_file(file)]
    files = files_in(path)
    return [*files, *filter(Path.is_file, map(answers_beside, files))]


def _is_plain_file(path: Path) -> bool:
    """A link in a task's environment may lead to any file of this machine."""
    return path.is_file() and not path.is_symlink()


def databases(env_id: str, entry: Mapping[str, Any]) -> list[Path]:
    """The database files that an entry's SQL tasks query, which only its rows can tell."""
    parts = (part for role in VERIFIERS if entry.get(role) for part in with_parts(entry[role]))
    if "path" not in entry["tasks"] or all(part.get("name") != "sql" for part in parts):
        return []
    spec = EnvSpec(domain="sql", tasks=entry["tasks"], verifier={"name": "sql"})
    with closing(Environment(env_id, spec)) as env:
        found = [file for task in env.tasks("all") for file in Databases.of(task, with_test_suite=True).files]
        schemas = [each.schema for each in env.source.readings] if isinstance(env.source, FileTasks) else []
    found += [file for schema in schemas if isinstance(schema, TextToSql) for file in schema.databases]
    return list(dict.fromkeys(map(_whole, found)))


def named_by_entry(entry: Mapping[str, Any], home: Path) -> Iterator[tuple[str, Path]]:
    """Each option of an entry that names a path, with that path, from its code's folder or the project's."""
    for section in own_code(entry):
        options = {key: value for key, value in section.items() if key not in ("name", "generator", "root", "sandbox")}
        if "mcp" in section:  # Its program is the machine's, unless it lies in the project.
            program, *arguments = command_of(section) or [""]
            options = {"mcp": arguments if program.startswith("/") else [program, *arguments]}
        for key, text in _texts(options):
            for folder in dict.fromkeys([Path(section.get("root") or home), home]):
                path = _whole(folder / os.path.expanduser(text))  # noqa: PTH111 (`Path` raises for an unknown user.)
                # A word may be a folder's name by chance.
                is_meant = ("/" in text or _OF_A_FOLDER.search(key)) and not folder.is_relative_to(path)
                if os.path.isfile(path) or (is_meant and os.path.isdir(path)):  # noqa: PTH112, PTH113
                    yield key, path


def named_by_code(module: Path, home: Path) -> Iterator[Path]:
    """The files that a module's strings name, as in `Path(__file__).parent / "words.txt"`, unless it writes them."""
    for text in dict.fromkeys(_joined_texts(syntax_of(module))):
        for folder in dict.fromkeys([module.parent, home]):
            path = _whole(folder / text)
            is_near = path.is_relative_to(folder) or path.is_relative_to(home)
            if is_near and path.suffix != ".py" and os.path.isfile(path):  # noqa: PTH113 (Any text may be tried.)
                yield path


def files_under(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for file in path.rglob("*") if path.is_dir() else ():
        if file.is_file() and not any(part.startswith((".", "__pycache__")) for part in file.relative_to(path).parts):
            yield file


def _texts(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for inner, each in value.items():
            yield from _texts(each, str(inner))
    elif isinstance(value, list):
        for each in value:
            yield from _texts(each, key)
    elif isinstance(value, str) and value and "\0" not in value:
        yield key, value


def _joined_texts(tree: ast.AST) -> Iterator[str]:
    def parts(node: ast.AST) -> list[str]:
        match node:
            case ast.Constant(str(text)):
                return [text]
            case ast.BinOp(left, ast.Div(), right):
                return [*parts(left), *parts(right)]
            case ast.Call(_, arguments):
                return [text for each in arguments if isinstance(each, ast.Constant) for text in parts(each)]
        return []

    def is_written(node: ast.AST) -> bool:
        match node:
            case ast.Call(ast.Name("open"), [_, ast.Constant(str(mode)), *_]):
                return "r" not in mode
            case ast.Call(ast.Attribute(attr="open"), [ast.Constant("a" | "w" | "ab" | "wb"), *_]):
                return True
        return isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("write_text", "write_bytes")

    written = {inner for node in ast.walk(tree) if is_written(node) for inner in ast.walk(node)}
    return filter(None, ("/".join(parts(node)) for node in ast.walk(tree) if node not in written))


def _whole(path: Path) -> Path:
    return Path(os.path.normpath(path))
