"""A learner's state in shards, and its sums in fp32. `tests/stack/test_deepspeed.py` has the same on real ranks."""

import functools
import json
import random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from tests.models import VOCABULARY, tiny
from tests.trainer.test_learner import credited, make_groups, make_recipe
from verihub import InputError
from verihub.models.policy import Policy
from verihub.trainer.learners import state_files
from verihub.trainer.learners.packing import MicroBatch
from verihub.trainer.learners.state_files import SavedPart, Shard, write_part
from verihub.trainer.learners.torch_learner import TorchLearner
from verihub.trainer.samples import Sample

PPO = {"preset": "ppo", "kl_coef": 0.1, "reference_every": 1}


def saved_part(folder, part):
    """Each tensor, flat, put together without the reader that is under test."""
    pieces = {}
    for path in folder.glob(f"{part}-*.safetensors"):
        with safe_open(path, "pt") as file:
            places = json.loads(file.metadata().get("DCP_SHARDING_INFO", "{}"))
        for name, tensor in load_file(path).items():
            start = sum(places[name]["saved_offsets"]) if places else 0
            pieces.setdefault(name, {})[start] = tensor.flatten().float()
    assert pieces
    return {name: torch.cat([own[start] for start in sorted(own)]) for name, own in pieces.items()}


def gradient_error(network, rank=0, micro_batches=16):
    """How far the gradient that Adam is given is from the fp64 sum of those of the micro-batches, on all ranks."""
    rng, sums = random.Random(rank), dict.fromkeys(network.parameters, 0)

    def add(name, gradient):
        sums[name] += gradient.double()

    for name, parameter in network.parameters.items():
        parameter.register_hook(functools.partial(add, name))
    for _ in range(micro_batches):
        tokens = tuple(rng.randrange(VOCABULARY) for _ in range(6))
        with network.attention():
            network.backward(network.scorer(MicroBatch([Sample(tokens[:2], tokens[2:], (0.0,) * 4, 1, 1, "a")])).sum())
    network.update(lr=0.0)
    ranks = network.summed_over_ranks(torch.ones(1))  # Each rank's loss is scaled up by this, and they are averaged.
    expected = network.summed_over_ranks(torch.cat([each.flatten() for each in sums.values()])) / ranks
    moments = torch.cat([network.read_state(each, "exp_avg").flatten() for each in network.parameters.values()])
    found = moments / (1 - network._recipe.optimizer.betas[0])
    return ((found - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize("lora", [None, {"rank": 4}])
def test_one_process_sums_the_gradients_of_bf16_in_fp32(lora):
    recipe = make_recipe(algorithm="ppo", lora=lora, optimizer={"max_grad_norm": None})
    model = tiny(num_hidden_layers=1).to(torch.bfloat16 if lora else torch.float32)
    learner = TorchLearner(Policy(model, max_length=64, compute_dtype=torch.bfloat16, lora=recipe.lora), recipe)
    torch.nn.init.normal_(learner._critic.scorer.head.weight)
    assert gradient_error(learner._actor) < 1e-6
    assert gradient_error(learner._critic) < 1e-6


def partition(tensor, rank, ranks):
    padded = torch.nn.functional.pad(tensor.flatten(), (0, -tensor.numel() % ranks))
    return Shard.of_partition(padded.view(ranks, -1)[rank], rank, tensor.shape)


def write_ranks(folder, part, tensors, ranks, updates=1):
    for rank in range(ranks):
        shards = {name: partition(tensor, rank, ranks) for name, tensor in tensors.items()}
        write_part(folder / f"{part}-rank{rank}", shards, updates)


@settings(max_examples=40)
@given(st.lists(st.lists(st.integers(1, 5), max_size=3), min_size=1, max_size=3), st.integers(1, 5), st.integers(1, 5))
def test_what_any_ranks_wrote_any_others_read(tmp_path_factory, shapes, writers, readers):
    folder = tmp_path_factory.mktemp("shards")
    tensors = {f"layer.{number}": torch.randn(shape) for number, shape in enumerate(shapes)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(state_files, "_FILE_BYTES", 40)
        write_ranks(folder, "weights", tensors, writers)
    saved = SavedPart(folder, "weights", {name: tensor.shape for name, tensor in tensors.items()})
    for rank in range(readers):
        shards = {name: partition(torch.zeros_like(tensor), rank, readers) for name, tensor in tensors.items()}
        saved.read_into(shards)
        assert all(torch.equal(shards[n].values, partition(t, rank, readers).values) for n, t in tensors.items())


def new_learner():
    return TorchLearner(Policy(tiny(num_hidden_layers=1), max_length=512), make_recipe(algorithm=PPO))


@pytest.fixture(scope="module")
def tensors(tmp_path_factory):
    """Every part of a learner that has taken a step."""
    learner, folder = new_learner(), tmp_path_factory.mktemp("whole")
    learner.learn(credited(make_groups()[2:], learner._recipe, learner), 0.01, 0.01)
    learner.save(folder)
    return {name.removesuffix("-000.safetensors"): load_file(folder / name) for name in learner.state.wait()}


def state_of(learner, folder):
    folder.mkdir()
    learner.save(folder)
    return {name: load_file(folder / name) for name in learner.state.wait()}


def rewrite(path, change=lambda tensors: tensors, **metadata):
    with safe_open(path, "pt") as file:
        metadata = file.metadata() | metadata
    save_file(change({name: tensor.clone() for name, tensor in load_file(path).items()}), path, metadata)


NORM = "model.norm.weight"
DAMAGE = {
    "a rank gone": ("exp_avg_sq-rank1", lambda path: path.unlink(), "do not make up"),
    "the last rank gone": ("critic/exp_avg-rank2", lambda path: path.unlink(), "do not make up"),
    "a part gone": ("reference-rank0", lambda path: [p.unlink() for p in path.parent.glob("ref*")], "is missing"),
    "a rank twice": ("weights-rank0", lambda path: path.with_stem("weights-x").hardlink_to(path), "do not make up"),
    "cut short": ("exp_avg-rank0", lambda path: path.write_bytes(path.read_bytes()[:-9]), "rank0-000.* cannot be read"),
    "a short shard": ("weights-rank1", lambda path: rewrite(path, lambda t: t | {NORM: t[NORM][1:]}), f"of {NORM} do"),
    "another step's": ("exp_avg-rank1", lambda path: rewrite(path, updates="9"), "different steps"),
    "no offsets": ("weights-rank2", lambda path: rewrite(path, DCP_SHARDING_INFO="{}"), "where its shards belong"),
}


@pytest.fixture
def sharded(tensors, tmp_path):
    (folder := tmp_path / "sharded").joinpath("critic").mkdir(parents=True)
    for part, own in tensors.items():
        write_ranks(folder, part, own, 3)
    return folder


def test_one_process_loads_every_part_of_three_ranks(tensors, sharded, tmp_path):
    (learner := new_learner()).load(sharded, 1)
    assert len(tensors) == 7
    expected = {f"{part}-000.safetensors": own for part, own in tensors.items()}
    torch.testing.assert_close(state_of(learner, tmp_path / "loaded"), expected, atol=0, rtol=0)


@pytest.mark.parametrize("damage", DAMAGE)
def test_shards_that_are_not_whole_are_refused_by_name_and_none_is_loaded(sharded, damage, tmp_path):
    stem, harm, message = DAMAGE[damage]
    harm(sharded / f"{stem}-000.safetensors")
    before = state_of(learner := new_learner(), tmp_path / "before")
    with pytest.raises(InputError, match=rf"is damaged: in {stem.split('/')[-1].split('-')[0]}-.*{message}"):
        learner.load(sharded, 1)
    torch.testing.assert_close(state_of(learner, tmp_path / "after"), before, atol=0, rtol=0)


@pytest.mark.gpu
def test_state_on_a_gpu_is_copied_so_that_an_update_need_not_wait(tmp_path):
    recipe = make_recipe()
    learner = TorchLearner(Policy(tiny().cuda(), max_length=512), recipe)
    updates = credited(make_groups(), recipe, learner)
    learner.learn(updates, 0.01)
    weights = {name: weight.detach().to("cpu", copy=True) for name, weight in learner.policy.trainable().items()}
    learner.save(tmp_path)
    assert learner._actor.may_change.is_set()
    learner.learn(updates, 0.01)
    learner.state.wait()
    torch.testing.assert_close(load_file(tmp_path / "weights-000.safetensors"), weights, atol=0, rtol=0)
