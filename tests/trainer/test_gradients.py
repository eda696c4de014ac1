"""The cosines between domains' gradients, against the exact gradients of the plain model."""

import copy
import itertools
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from tests.models import plain_logprobs, tiny
from tests.runs import short_run
from tests.trainer.test_learner import TEMPERATURE, make_groups, make_recipe, updates_of
from verihub.core.runfolder import RunFolder
from verihub.models.policy import Policy
from verihub.trainer.learners.sketch import WIDTH, CountSketch
from verihub.trainer.learners.torch_learner import TorchLearner
from verihub.trainer.metrics.gradients import gradient_metrics
from verihub.trainer.metrics.trackers import scalars

DOMAINS = {"a": "math", "b": "math", "c": "code", "d": "open", "idle": "puzzle"}
ENVS = {env: {"domain": domain} for env, domain in DOMAINS.items()}


def mixed(samples):
    return [replace(sample, env=env) for sample, env in zip(samples, itertools.cycle("abcd"))]


def exact_gradient(model, samples):
    losses = (-s.weight * s.advantage * plain_logprobs(model, s.prompt, s.tokens, TEMPERATURE).sum() for s in samples)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    return torch.cat([part.flatten() for part in torch.autograd.grad(sum(losses), trained)]).double()


@pytest.mark.parametrize(("architecture", "lora"), [("llama", None), ("llama", {"rank": 4}), ("bloom", None)])
def test_cosines_and_norms_are_those_of_the_exact_gradients(architecture, lora):
    recipe = make_recipe(envs=ENVS, lora=lora, algorithm={"preset": "dr_grpo", "importance_cap": None})
    policy = Policy(tiny(architecture).eval(), max_length=512, lora=recipe.lora)
    plain, samples = copy.deepcopy(policy.model), mixed(updates_of(make_groups(), recipe)[0])
    found = gradient_metrics(TorchLearner(policy, recipe).learn([samples], 0.01).gradient_products)

    exact = {d: exact_gradient(plain, [s for s in samples if DOMAINS[s.env] == d]) for d in ("math", "code", "open")}
    assert found["norms"] == pytest.approx({domain: each.norm().item() for domain, each in exact.items()}, rel=0.005)
    for one, other in itertools.permutations(exact, 2):
        cosine = torch.cosine_similarity(exact[one], exact[other], dim=0).item()
        assert found["cosines"][one][other] == found["cosines"][other][one] == pytest.approx(cosine, abs=0.005)


def test_a_sketch_keeps_small_cosines_of_large_gradients_with_loud_columns_and_a_common_part():
    sketcher, generator = CountSketch(torch.device("cpu")), torch.Generator().manual_seed(1)
    columns = torch.randn(512, generator=generator).exp()
    one, noise = (torch.randn(4, 2048, 512, generator=generator).add_(0.2).mul_(columns) for _ in range(2))
    sketches = [sketcher.zeros(), sketcher.zeros()]
    for sketch, layers in zip(sketches, (one, noise), strict=True):
        for number, layer in enumerate(layers):
            sketcher.add(sketch, f"layers.{number}", layer)
    exact = torch.cosine_similarity(one.flatten().double(), noise.flatten().double(), dim=0)
    assert 0.01 < exact < 0.1
    assert abs(torch.cosine_similarity(*sketches, dim=0) - exact) < 3 / WIDTH**0.5


def test_a_run_reads_cosines_at_intervals_and_they_change_no_weight(tiny_model):
    summary = short_run(tiny_model, "steps=3", "log.cosines_every=3", "rollout.groups=4")
    first, second, third = (metrics["gradients"] for metrics in RunFolder(Path("run")).read("metrics"))
    a, b = "toy/a-v0", "toy/b-v0"  # They have one domain.
    assert second is None
    assert summary["gradients"]["cosines"][a][b] == pytest.approx((first["cosines"][a][b] + third["cosines"][b][a]) / 2)
    assert summary["gradients"]["steps"] == {a: {b: 2}, b: {a: 2}}
    assert dict(scalars({"gradients": first}))[f"gradients/cosines/{a}/{b}"] == first["cosines"][a][b]

    assert short_run(tiny_model, "steps=3", "log.cosines_every=0", "rollout.groups=4", out="off")["gradients"] is None
    assert len({Path(run, "model/model.safetensors").read_bytes() for run in ("run", "off")}) == 1
