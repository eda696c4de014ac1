import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")

DATA = Path(os.environ.get("VERIHUB_DATA", Path(__file__).parents[2] / "shared" / "data")).absolute()
_NO_DATA = "needs public data"
# These train, audit or start servers again and again, so they are left to `make test-slow`.
_SLOW = (
    *(
        "api/",
        "auditing/",
        "docs/",
        "interop/",
        "methods/",
        "monitor/",
        "report/",
        "reproducing/",
        "stored/",
        "studies/",
    ),
    *("data/test_hub", "envs/test_reasoning_gym", "envs/test_registering", "envs/test_tools", "rollout/test_mixtures"),
    *("evaluation/test_difficulty", "evaluation/test_eval", "evaluation/test_missing_replies"),
    *("trainer/test_family", "trainer/test_gpu_trial", "trainer/test_held_out_scores", "trainer/test_judged_runs"),
    *("trainer/test_planning", "trainer/test_resuming", "trainer/test_run", "verifiers/test_own_functions"),
)


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that skips for want of a component")


def pytest_itemcollected(item):
    if item.nodeid.removeprefix("tests/").startswith(_SLOW):
        item.add_marker("slow")


def pytest_collection_modifyitems(config, items):
    import torch

    if not torch.cuda.is_available():
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("gpu")])
        items[:] = [item for item in items if not item.get_closest_marker("gpu")]


def pytest_collection_finish():
    gc.freeze()  # Each run ends with a full collection, which would walk all of torch and transformers again.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips") and _NO_DATA not in str(report.longrepr):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session")
def public_data():
    def find(name):
        if not os.access(DATA / name, os.R_OK):
            pytest.skip(f"{_NO_DATA}: {name}, under $VERIHUB_DATA")
        return DATA / name

    return find


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Each test runs in an empty folder, where no ./registry.yaml can reach it, and has no judge's cache or key."""
    monkeypatch.setenv("VERIHUB_CACHE", str(tmp_path / ".cache"))
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    from tests.models import save_tiny_model

    return save_tiny_model(tmp_path_factory.mktemp("tiny"))
