"""The options with which `eval` and `difficulty` run a local model."""

import pytest
import torch

from tests.support import cli_here, read_jsonl
from verihub import InputError


@pytest.fixture(params=["eval", "difficulty"])
def sample(request, tiny_model):
    """Runs the command, and returns four replies to one task."""

    def replies(*options, out="e"):
        sizes = "-n", 1, "-k", 4, "--max-tokens", 6
        cli_here(request.param, "puzzle/sequences-v0", "--model", tiny_model, *sizes, "--out", out, *options)
        return [each["reply"] for each in read_jsonl(f"{out}/episodes.jsonl")]

    return replies


def test_a_tiny_top_p_leaves_only_the_likeliest_token(sample):
    assert sample("--top-p", 0.001) == sample("--temperature", 0, out="greedy") != sample(out="plain")


def test_the_device_is_the_one_that_is_named(sample):
    absent = f"cuda:{torch.cuda.device_count()}"
    with pytest.raises(InputError, match=f"device={absent}, but there are"):
        sample("--device", absent)
    assert len(sample("--device", "cpu")) == 4


def test_tensor_parallel_reaches_vllm_and_needs_it(sample, monkeypatch):
    class Started(Exception):
        pass

    def replica(model, options, max_length):
        raise Started(f"{options.tensor_parallel} parts")

    with pytest.raises(InputError, match="needs --engine vllm"):
        sample("--tensor-parallel", 2)
    monkeypatch.setattr("verihub.evaluation.models.require_extra", lambda *_: None)
    monkeypatch.setattr("verihub.engines.vllm.replica.VllmReplica", replica)
    with pytest.raises(Started, match="2 parts"):
        sample("--tensor-parallel", 2, "--engine", "vllm")
