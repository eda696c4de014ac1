"""The effect of each recipe key that no longer test sets."""

import asyncio
import sys
from unittest.mock import MagicMock

import pytest

from tests.models import tiny
from tests.support import episode, group
from tests.trainer.test_family import credit
from tests.trainer.test_learner import make_recipe
from verihub.core.errors import VerihubError
from verihub.models.policy import Policy
from verihub.trainer.algorithms.advantages import advantages, is_lopsided
from verihub.trainer.algorithms.presets import Algorithm
from verihub.trainer.config.recipe import RaySettings
from verihub.trainer.freshness import Freshness
from verihub.trainer.learners.torch_learner import TorchLearner
from verihub.trainer.planning.layout import threads
from verihub.trainer.samples import TokenEstimates
from verihub.trainer.workers.ray import placement


def test_gamma_and_lambda_discount_the_critic_s_returns():
    values = TokenEstimates(values=(0.5, 0.5))
    _, [[sample]] = credit([group([episode(1)])], lambda _: values, preset="ppo", gamma=0.8, gae_lambda=0.25)
    # The last token's error is 0.5, and the first's is 0.8 * 0.5 - 0.5.
    assert sample.targets.returns == pytest.approx((0.5 - 0.1 + 0.8 * 0.25 * 0.5, 1))


def test_adamw_has_the_recipe_s_betas_and_weight_decay():
    settings = {"betas": (0.5, 0.6), "weight_decay": 0.3}
    learner = TorchLearner(Policy(tiny(), max_length=512), make_recipe(optimizer=settings))
    assert learner._actor._optimizer.param_groups[0].items() >= settings.items()


def test_sync_max_gap_replaces_the_limit_for_stale_weights():
    limits = [Freshness(make_recipe(dtype="float32", sync=each), None, None).limit for each in ({}, {"max_gap": 0.7})]
    assert limits == [0.01, 0.7]


def test_a_worker_has_a_thread_for_each_of_its_cpus():
    assert [threads(make_recipe(ray={"address": "auto", "cpus_per_worker": n}), []) for n in (None, 3)] == [1, 3]


def test_positive_weight_is_a_right_reply_s_advantage():
    algorithm = Algorithm.parse({"preset": "w_reinforce", "positive_weight": 0.4}, "test")
    assert advantages([1, 0], algorithm, [episode(1), episode(0)]) == [0.4, -1]


def test_max_skew_limits_a_group_s_mean_advantage():
    assert [is_lopsided([-1, -1, -1, 1], Algorithm(max_skew=each)) for each in (0.4, 0.5, None)] == [True, False, False]


@pytest.fixture
def two_nodes(monkeypatch):
    """Stands in for Ray, which the main suite does not have."""
    ray = MagicMock(nodes=lambda: [{"Alive": True, "NodeID": name} for name in "ab"])
    monkeypatch.setattr(placement, "import_ray", lambda private: ray)
    monkeypatch.setattr(placement, "join_cluster", MagicMock())
    monkeypatch.setitem(sys.modules, "verihub.trainer.workers.ray.actors", MagicMock())


@pytest.mark.parametrize(("workers", "expected"), [(None, 2), (5, 5)])
def test_there_is_a_verifier_worker_for_each_node_unless_their_number_is_set(workers, expected, two_nodes, monkeypatch):
    monkeypatch.setattr(placement, "VerifierPool", pool := MagicMock())
    placement.RayPlacement(RaySettings(address="auto", verifier_workers=workers)).open(MagicMock(), {})
    assert pool.call_args.args[2] == expected


def test_workers_that_find_no_room_are_given_up_after_wait_seconds(two_nodes):
    waiting = placement.RayPlacement(RaySettings(address="auto", wait_seconds=0.01))._placed(asyncio.sleep(30))
    with pytest.raises(VerihubError, match=r"no room for the workers in 0\.01 s"):
        asyncio.run(waiting)
