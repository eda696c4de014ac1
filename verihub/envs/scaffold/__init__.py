"""The files that a new environment starts from."""

import json
import keyword
import random
import re
import string
import sys
from pathlib import Path

from verihub.core.errors import InputError
from verihub.core.runfolder import atomic_folder
from verihub.core.yamlfile import dump_yaml
from verihub.envs.registry.editing import check_free, put_entry
from verihub.envs.spec import check_id

_ROWS = 200


def scaffold(env_id: str, domain: str, registry: Path) -> list[Path]:
    """Write a module and its test beside the registry, and register it. No file is overwritten."""
    check_id(env_id, "verihub new")
    check_free(registry, env_id)
    module = _module_name(env_id)
    where = f", registry=Path(__file__).with_name({registry.name!r})"
    test = _filled("test", env_ids=json.dumps([env_id]), where=where, imports="from pathlib import Path\n\n")
    files = {
        registry.with_name(f"{module}.py"): _filled("module", env_id=env_id),
        registry.with_name(f"test_{module}.py"): test,
    }
    if taken := [path for path in files if path.exists()]:
        raise InputError(f"{taken[0]} exists already. Choose another id, or move the file.")
    put_entry(registry, env_id, _entry(domain, module))
    for path, text in files.items():
        path.write_text(text)
    return list(files)


def scaffold_package(env_id: str, domain: str, folder: Path | None) -> Path:
    """Write a package that pip installs, with that environment and a second one that reads a task file."""
    check_id(env_id, "verihub new")
    module = re.sub(r"^(?=\d|$)", "env_", _module_name(env_id).strip("_")).strip("_")
    module += "_env" * (module in sys.stdlib_module_names or keyword.iskeyword(module))
    name, file_id = module.replace("_", "-"), re.sub(r"(-v\d+)?$", r"-file\1", env_id, count=1)
    folder = folder or Path(name)
    if folder.exists():
        raise InputError(f"{folder} exists already. Name a new folder with --out.")
    generated = _entry(domain, f"{module}.environment")
    entries = {env_id: generated, file_id: generated | {"tasks": {"path": "data/tasks.jsonl"}}}
    names = {"env_id": env_id, "file_id": file_id, "module": module, "name": name}
    files = {
        "pyproject.toml": _filled("pyproject", **names),
        "README.md": _filled("readme", **names),
        f"src/{module}/__init__.py": '"""Environments for verihub, which reads the registry.yaml beside this."""\n',
        f"src/{module}/environment.py": _filled("module", env_id=env_id),
        f"src/{module}/registry.yaml": dump_yaml({"environments": entries}),
        f"src/{module}/data/tasks.jsonl": _sample_rows(),
        f"tests/test_{module}.py": _filled("test", env_ids=json.dumps(list(entries)), where="", imports=""),
    }
    with atomic_folder(folder.absolute()) as partial:
        for path, text in files.items():
            (partial / path).parent.mkdir(parents=True, exist_ok=True)
            (partial / path).write_text(text)
    return folder


def _module_name(env_id: str) -> str:
    return re.sub(r"\W|^(?=\d)", "_", re.sub(r"-v\d+$", "", env_id)).lower() + ("" if "/" in env_id else "_env")


def _entry(domain: str, module: str) -> dict[str, object]:
    tasks = {"generator": f"{module}:generate", "difficulty": 1}
    return {"domain": domain, "tasks": tasks, "verifier": f"{module}:check"}


def _filled(template: str, **values: str) -> str:
    return string.Template(Path(__file__).with_name(f"{template}.template").read_text()).substitute(values)


def _sample_rows() -> str:
    rng = random.Random(0)
    words = ("".join(rng.sample(string.ascii_lowercase, 6)) for _ in range(_ROWS))
    question = "Sort the letters of '{}'. Put the result between <answer> and </answer>."
    rows = ({"question": question.format(word), "answer": "".join(sorted(word))} for word in words)
    return "".join(json.dumps(row) + "\n" for row in rows)
