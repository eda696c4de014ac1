import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from tests.stack.zero_ranks import CASES, LR, build, steps
from tests.support import ROOT
from verihub.trainer.learners.torch_learner import TorchLearner
from verihub.trainer.workers.handles import free_address


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("zero"), free_address()[1]
    command = [sys.executable, "-m", "tests.stack.zero_ranks"]
    ranks = [subprocess.Popen([*command, str(rank), str(port), folder], cwd=ROOT) for rank in range(2)]
    try:
        assert [rank.wait(600) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return folder


def part(folder, name):
    return load_file(folder / f"{name}-000.safetensors")


def distance(actual, expected):
    """Relative, over all the tensors as one."""
    assert actual.keys() == expected.keys()
    difference = torch.cat([(actual[name].float() - expected[name]).flatten() for name in expected])
    return (difference.norm() / torch.cat([tensor.flatten() for tensor in expected.values()]).norm()).item()


@pytest.mark.parametrize("case", CASES)
def test_two_ranks_give_one_process_s_update(results, case, tmp_path):
    policy, recipe = build(case, sharded=False)
    start = {name: weight.detach().clone() for name, weight in policy.trainable().items()}
    learner = TorchLearner(policy, recipe)
    first, second = steps(learner)
    expected = learner.learn(first, LR, LR)
    learner.learn(second, LR, LR)
    learner.save(tmp_path)

    exact = "bf16" not in case
    each_rank = [torch.load(results / case / f"stats-{rank}.pt", weights_only=False) for rank in range(2)]
    stats = each_rank[0] + each_rank[1]
    assert stats.tokens == expected.tokens
    assert all(rank.tokens.total() > 0.2 * stats.tokens.total() for rank in each_rank)
    assert stats.grad_norms == pytest.approx(expected.grad_norms, rel=1e-3 if exact else 0.1)
    largest = max(row[env] for env, row in expected.gradient_products.items())
    for env in "ab":
        within = largest * (2e-3 if exact else 0.2)
        assert stats.gradient_products[env] == pytest.approx(expected.gradient_products[env], abs=within)
    assert stats.loss_sum == pytest.approx(expected.loss_sum, abs=1e-4 if exact else 0.05)
    assert distance(part(results / case / "second", "exp_avg"), part(tmp_path, "exp_avg")) < (1e-3 if exact else 0.3)

    if "ppo" in case:
        assert stats.value_loss_sum == pytest.approx(expected.value_loss_sum, rel=1e-3)
        assert distance(*(part(each / "critic", "exp_avg") for each in (results / case / "second", tmp_path))) < 1e-2

    def moved(folder):
        return {name: weight - start[name] for name, weight in part(folder, "weights").items()}

    assert distance(moved(results / case / "second"), moved(tmp_path)) < (1e-2 if exact else 0.5)
    sent = load_file(results / case / "engine-0.safetensors")
    assert distance(sent, dict(learner.engine_weights())) < (1e-4 if exact else 0.02)


@pytest.mark.parametrize("case", CASES)
def test_a_checkpoint_of_two_ranks_resumes_exactly(results, case):
    for name in ("weights", "exp_avg", "exp_avg_sq", *(("reference", "critic/weights") if "ppo" in case else ())):
        torch.testing.assert_close(*(part(results / case / run, name) for run in ("resumed", "second")), atol=0, rtol=0)


def test_a_checkpoint_of_two_ranks_resumes_in_one_process(results, tmp_path):
    policy, recipe = build("zero3", sharded=False)
    learner = TorchLearner(policy, recipe)
    learner.load(results / "zero3/first", 1)
    learner.learn(steps(learner)[1], LR)
    learner.save(tmp_path)
    assert distance(part(tmp_path, "weights"), part(results / "zero3/second", "weights")) < 1e-5
