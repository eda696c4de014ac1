import shutil
from contextlib import chdir
from pathlib import Path

import pytest

import verihub
from tests.reproducing.project import make_project


@pytest.fixture(scope="session")
def _trained(tmp_path_factory, tiny_model):
    """Its original is deleted, so a copy is a project that has moved."""
    folder = make_project(tmp_path_factory.mktemp("author") / "original", tiny_model)
    with chdir(folder):
        verihub.train("recipe.yaml", out="runs/a", progress=False)
        verihub.study("study.yaml", "rollout.groups=1", out="studies/a", progress=False)
        verihub.evaluate("my/letters-v0", model="base", n=2, max_tokens=4, out="evals/a", progress=False)
    return folder.rename(folder.with_name("kept"))


@pytest.fixture
def project(_trained):
    return shutil.copytree(_trained, Path("moved").absolute())
