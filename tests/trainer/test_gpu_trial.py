"""`verihub doctor --gpu`. Its checks run on the CPU too, where they must pass, and must notice a planted fault."""

import json
import sys

import pytest
import torch

from tests.support import cli
from verihub.core.errors import EXTRAS, has_extra
from verihub.models.kernels.tree import PrefixTree
from verihub.trainer.doctor import gpu_trial, machine, stack_trial
from verihub.trainer.learners.model_optimizer import ModelOptimizer
from verihub.trainer.learners.syncing.sender import WeightSender

CHECKS = ["software", "kernels", "sampler", "checkpoint", "learning", "weight sync"]


def test_every_check_passes_on_a_cpu():
    findings = list(gpu_trial.prove("cpu"))
    assert [(finding.name, finding.works) for finding in findings] == [(name, True) for name in CHECKS], findings


@pytest.mark.parametrize(
    ("check", "owner", "method", "fault"),
    [
        ("kernels", PrefixTree, "__init__", None),
        ("checkpoint", ModelOptimizer, "_write_state", lambda *_: None),
        ("sync", WeightSender, "begin", None),
    ],
)
def test_a_planted_fault_fails_its_check(check, owner, method, fault, tmp_path, monkeypatch):
    original = getattr(owner, method)

    def misplace_late_tokens(tree, *arguments):
        original(tree, *arguments)
        tree.positions = tree.positions.clamp(max=20)

    first = {}

    def send_old_weights(sender, weights):
        original(sender, ((name, first.setdefault(name, weight.clone())) for name, weight in weights))

    monkeypatch.setattr(owner, method, fault or {"kernels": misplace_late_tokens, "sync": send_old_weights}[check])
    assert not getattr(gpu_trial._Trial(tmp_path, "cpu"), check)()[0]


def test_without_a_gpu_it_says_what_is_missing(monkeypatch):
    if torch.cuda.is_available():
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = cli("doctor", "--gpu")
    assert (result.returncode, "there is no GPU to prove" in result.stderr) == (2, True)


@pytest.mark.gpu
def test_every_check_passes_on_a_gpu():
    result = cli("doctor", "--gpu", "--json")
    assert result.returncode == 0, result.stdout + result.stderr
    assert [finding["name"] for finding in json.loads(result.stdout)] == CHECKS


@pytest.mark.parametrize(
    ("code", "said"), [("raise SystemExit(3)", "status 3"), ("import time; time.sleep(60)", "not ended")]
)
def test_a_run_that_fails_or_hangs_is_reported_and_ended(code, said, tmp_path, monkeypatch):
    monkeypatch.setattr(stack_trial, "_SECONDS", 2)
    assert said in stack_trial._run([sys.executable, "-S", "-c", code], tmp_path / "log")


def test_the_doctor_says_of_each_extra_whether_it_is_there(monkeypatch):
    monkeypatch.setattr(machine, "_trial", lambda code: (True, "it ran"))  # Each would import a large package.
    findings = {finding.name: finding for finding in machine.examine()}
    assert len(findings) == len(EXTRAS) + 3
    assert (findings["training"].works, findings["Ray"].works) == (True, has_extra("ray"))
