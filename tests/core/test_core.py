import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

from verihub import InputError, Verdict
from verihub.core.intervals import score_interval, wilson
from verihub.core.runfolder import atomic_folder, read_record


def test_importing_verihub_loads_nothing_heavy():
    code = "import sys, verihub; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"torch", "transformers", "sympy", "ray", "pyarrow", "scipy", "pydantic"}


@pytest.mark.parametrize("fields", [{"reward": None}, {"reward": float("nan")}, {"reward": 0, "status": "error"}])
def test_a_verdict_has_a_finite_reward_or_is_an_error(fields):
    with pytest.raises(ValueError, match="verdict"):
        Verdict(**fields)


def test_wilson_matches_a_published_value():
    assert wilson(0.5, 100) == pytest.approx((0.4038, 0.5962), abs=1e-4)


@pytest.mark.parametrize("samples", [1, 8])
def test_intervals_cover_the_true_score_when_replies_to_a_task_are_correlated(samples):
    rng, covered = random.Random(0), 0
    for _ in range(500):
        chances = [rng.betavariate(0.3, 0.7) for _ in range(60)]
        low, high = score_interval([sum(rng.random() < p for _ in range(samples)) / samples for p in chances])
        covered += low <= 0.3 <= high
    assert 0.92 <= covered / 500 <= 0.98


def test_a_folder_appears_whole_or_not_at_all(tmp_path):
    with atomic_folder(tmp_path / "model") as partial:
        (partial / "weights").write_text("old")
    with pytest.raises(KeyError), atomic_folder(tmp_path / "model") as partial:
        (partial / "weights").write_text("new")
        raise KeyError
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert (tmp_path / "model/weights").read_text() == "old"


def test_a_record_from_a_later_version_is_refused():
    Path("run.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade verihub"):
        read_record(Path("run.json"))
