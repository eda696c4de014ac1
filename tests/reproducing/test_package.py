import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import verihub
from tests.reproducing.project import RECIPE
from tests.support import cli_here
from verihub.core import imports
from verihub.envs.registry import locations
from verihub.envs.registry.registry import Registry

IDS = ["my/sorting-v0", "my/sorting-file-v0"]


@pytest.fixture
def installed(monkeypatch):
    cli_here("new", IDS[0], "--package")
    install = ["pip", "install", "--quiet", "--no-index", "--no-build-isolation", "--target", "site", "./my-sorting"]
    subprocess.run([sys.executable, "-m", *install], check=True)
    shutil.rmtree("my-sorting/src")
    monkeypatch.syspath_prepend(Path("site").absolute())
    for cached in (caches := (locations.plugins, imports._plugins)):
        cached.cache_clear()
    yield
    for name in [name for name in sys.modules if name.startswith("my_sorting")]:
        del sys.modules[name]
    for cached in caches:
        cached.cache_clear()


@pytest.mark.long
def test_an_installed_scaffold_trains_and_its_run_records_and_bundles_it(installed, tiny_model, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()), prepend=":")
    assert set(IDS) < set(Registry(None))
    run = verihub.train(RECIPE, model=str(tiny_model), envs=IDS, eval={"tasks": 0}, out="run", progress=False)
    assert json.loads((run.path / "run.json").read_text())["versions"]["my-sorting"] == "0.1.0"
    manifest = verihub.bundle(run).manifest
    assert manifest["packages_included"] == ["my-sorting"]
    assert [name for name in manifest["files"] if name.startswith("lib/")] == [
        f"lib/my_sorting/{name}" for name in ("__init__.py", "data/tasks.jsonl", "environment.py")
    ]
    with pytest.raises(verihub.InputError, match="my-sorting exists already"):
        cli_here("new", IDS[0], "--package")
