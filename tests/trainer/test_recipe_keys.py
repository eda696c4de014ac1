"""The effect of each recipe key that no preset and no longer test sets."""

import pytest

from tests.models import tiny
from tests.support import episode, group
from tests.trainer.test_family import credit
from tests.trainer.test_learner import make_recipe
from verihub.models.policy import Policy
from verihub.trainer.freshness import Freshness
from verihub.trainer.learners.torch_learner import TorchLearner
from verihub.trainer.planning.layout import threads
from verihub.trainer.samples import TokenEstimates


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
