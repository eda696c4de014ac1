import asyncio
import copy
import itertools
import math
import random
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import pytest
import torch

from tests.engines.test_graphs import engine_of
from tests.methods.cases.sampler import CASES
from tests.methods.runs import recipe_of, run
from tests.methods.sampler_checks import (
    ANNEALING,
    TEMPERATURE,
    assert_follows_prefixes_and_annealing,
    expected_logprobs,
    generate,
)
from tests.models import END, tiny
from verihub import InputError
from verihub.core.types import EpisodeKey, Request, Sampling, TokenStats, Turn
from verihub.engines.replies import GrowingReply
from verihub.engines.settings import EngineSettings
from verihub.engines.torch.engine import TorchEngine
from verihub.engines.vllm.replica import token_stats
from verihub.models.policy import Policy
from verihub.models.tokenizer import Tokenizer
from verihub.rollout.branches import prefix_of
from verihub.rollout.collector import Collector
from verihub.trainer.algorithms.credit import plan_updates
from verihub.trainer.algorithms.objective import importance_weights
from verihub.trainer.algorithms.presets import Algorithm
from verihub.trainer.batch import score_group
from verihub.trainer.freshness import Freshness
from verihub.trainer.methods.chain import Methods
from verihub.trainer.methods.sampler.branching import entropy_rises, uncertain_token
from verihub.trainer.methods.sampler.settings import Anneal, Resample, Tree
from verihub.trainer.methods.sampler.tree import GrowingTree, is_alike, next_fork
from verihub.trainer.setup import set_up

SURE, CLOSE = TokenStats(0.1, 1, 2, 0.98, 0.01), TokenStats(0.9, 1, 2, 0.45, 0.35)
TOY = {"domain": "toy", "tasks": {"generator": "toy:numbered"}, "verifier": "toy:lower_case"}
OWN = """
from pathlib import Path

def note(word):
    with Path(__file__).with_name("calls").open("a") as calls:
        calls.write(word + "\\n")
    return len(Path(__file__).with_name("calls").read_text().split())

def again(task, replies):
    return f"Call {note('again')}"

class Counter:
    def __init__(self, task):
        self.count = 0
    def respond(self, messages):
        self.count += 1
        return f"Count {self.count}"
    def score_turn(self, messages):
        return 0.25
    def score(self, messages):
        return float(self.count)
    def close(self):
        note("closed")

class Clock(Counter):
    def respond(self, messages):
        self.count += 1
        return f"Time {note('read')}"

def agent(prompt, client):
    return prompt

def group_size(completions, **columns):
    return [float(len(completions))] * len(completions)
"""


def turn_of(stats, tokens=None):
    tokens = tuple(tokens or [1] * len(stats))
    return Turn((9,), tokens, (-1.0,) * len(tokens), "", "length", 0, stats=tuple(stats))


def with_entropies(*entropies):
    return turn_of([SURE._replace(entropy=each) for each in entropies])


def test_the_annealed_temperature_is_the_formula_s():
    first = Anneal().after(0)
    assert [first.factor(t) for t in (0, 9, 371, 10**9)] == [1.0, 1.0, 0.1, 0.1]
    assert first.factor(10) == pytest.approx(1.1798, abs=1e-4)  # 2.2 - e^(10/500)
    assert first.factor(91) > 1 > first.factor(92) > first.factor(370) > 0.1
    assert Anneal().after(15).factor(1000) == pytest.approx(0.5513, abs=1e-4)  # d = 100, so 2.2 - e^0.5
    assert Anneal().after(10**6).span == 20 * 40_000


def test_each_key_of_annealing_moves_the_temperature():
    annealing = Anneal(start=2, floor=0.5, decay=1, decay_growth=1, max_decay=2, warmup=0).after(9)
    assert [annealing.factor(t) for t in (0, 20, 40)] == pytest.approx([2, 3 - math.exp(0.5), 0.5])


def test_the_papers_groups_and_importance_weights():
    assert [Resample().roots(size, 1) for size in (16, 8, 5, 1)] == [4, 2, 2, 1]
    assert [Tree().roots(8, step) for step in (1, 9, 10, 20, 80, 200)] == [1, 1, 3, 5, 7, 8]
    policy, forced = torch.tensor([math.log(0.3)]), torch.zeros(1)
    algorithms = "latr", "ead", {"preset": "latr", "importance_cap": 2}
    weights = [importance_weights(policy, forced, Algorithm.model_validate(each)).item() for each in algorithms]
    assert weights == pytest.approx([1, 1, 0.3])


def test_a_stored_study_s_hash_of_its_sampling_stays():
    assert str(Sampling(8)) == "Sampling(max_tokens=8, temperature=1.0, top_p=1.0, stop=())"


def test_a_cut_is_drawn_from_the_tokens_of_highest_entropy():
    turns = [with_entropies(0.1, 2.0, 0.3, 1.5), with_entropies(0.2, 3.0)]
    assert {uncertain_token(turns, 3, seed) for seed in range(40)} == {(0, 1), (0, 3), (1, 1)}


def test_a_rise_is_measured_against_the_first_turn_s_opening():
    turns = [with_entropies(1, 2, 9), with_entropies(3, 4, 0), with_entropies(1)]
    assert entropy_rises(turns, window=2) == {1: 2.0, 2: -0.5}


def test_a_fork_needs_a_likely_and_close_runner_up():
    unlikely, far = TokenStats(1, 1, 2, 0.3, 0.25), TokenStats(1, 1, 2, 0.46, 0.3)
    turn = turn_of([SURE, unlikely, far, CLOSE, CLOSE, SURE], tokens=[1, 1, 1, 1, 2, 1])
    assert [next_fork(turn, start, Tree()) for start in (0, 4, 5)] == [(3, 2), (4, 1), None]
    assert next_fork(turn, 0, Tree(max_gap=0.2)) == (2, 2)


@pytest.mark.parametrize(
    ("changed", "length", "pruned"),
    [(7, 20, True), (8, 20, False), (11, 30, True), (19, 50, True), (20, 50, False), (1, 19, False)],
)
def test_a_branch_is_pruned_under_an_edit_distance_of_two_fifths(changed, length, pruned):
    parent = tuple(range(60))
    assert is_alike((99,) * changed + parent[changed:length], parent, Tree()) == pruned


def test_vllm_s_entropy_takes_the_rest_to_be_as_likely_as_its_last_token():
    top = {token: SimpleNamespace(logprob=math.log(p)) for token, p in {7: 0.125, 3: 0.5, 4: 0.25}.items()}
    assert token_stats(top) == pytest.approx((1.75 * math.log(2), 3, 4, 0.5, 0.25))


@pytest.mark.parametrize("seed", range(20))
def test_any_tree_has_distinct_replies_within_its_places_and_counts_what_it_sampled(seed):
    rng, sampled = random.Random(seed), 0
    rule, places, closeness = Tree(lookaheads=(3, 5), min_distance=0.5), rng.randint(1, 7), rng.random()

    def continued(prefix, limit):
        tokens = prefix.tokens + tuple(rng.choice([1, 1, 2]) for _ in range(limit - prefix.length))
        stats = [CLOSE if rng.random() < closeness else SURE for _ in range(limit - prefix.length)]
        return turn_of([*prefix.stats, *stats], tokens)

    tree = GrowingTree(continued(turn_of([]), 12), places, Sampling(12), seed, rule)
    while requests := tree.requests():
        turns = [continued(each.prefix, each.sampling.max_tokens) for each in requests]
        sampled += sum(turn.length - each.prefix.length for turn, each in zip(turns, requests, strict=True))
        tree.take(turns)
    tried = len(tree.nodes) - 1 + tree.pruned
    assert (len(tree.nodes) <= places + 1, tried <= 4 * places, tree.sampled_tokens) == (True, True, sampled + tried)
    for one, other in itertools.combinations([node.turn.tokens for node in tree.nodes], 2):
        assert one[: len(other)] != other[: len(one)]
    for node in tree.nodes[1:]:
        own, parent = node.turn.tokens, tree.nodes[node.parent].turn.tokens
        assert own[: node.fork] == parent[: node.fork]
        assert not is_alike(own[node.fork :], parent[node.fork :], rule)


def torch_engine(plain, model, **options):
    return TorchEngine(Policy(copy.deepcopy(plain), max_length=512, **options), Tokenizer(str(model)), EngineSettings())


@pytest.mark.parametrize("path", ["tuned", "plain", "graphs"])
def test_the_torch_engine_anneals_and_goes_on_from_a_prefix(path, tiny_model):
    plain = tiny().eval()
    is_graphed = path == "graphs"
    engine = (
        engine_of(plain, tiny_model) if is_graphed else torch_engine(plain, tiny_model, share_prefix=path == "tuned")
    )
    asyncio.run(assert_follows_prefixes_and_annealing(engine, plain))
    assert not is_graphed or (engine.recorder.count and not engine.recorder.failure)


def test_a_later_turn_is_annealed_from_its_own_start(tiny_model):
    plain, sampling = tiny().eval(), Sampling(10, TEMPERATURE, annealing=ANNEALING, with_stats=True)
    request = Request((5, 6, 7), 1, sampling, 0, episodes=(EpisodeKey(0, 0),), is_later_turn=True)
    [[turn]] = asyncio.run(generate(torch_engine(plain, tiny_model), request))
    assert list(turn.logprobs) == pytest.approx(expected_logprobs(plain, turn), abs=1e-3)
    assert len(turn.stats) == 10


def test_a_prefix_keeps_its_versions_and_a_stop_string_may_begin_in_it(tiny_model):
    tokenizer = Tokenizer(str(tiny_model))
    tokens = tokenizer.encode("ab</x>cd", add_start=False)
    parent = replace(turn_of([], tokens), updates=((2, 1), (6, 2)))
    reply = GrowingReply(Request((9,), 1, Sampling(20, stop=("</x>",)), 0, prefix=prefix_of(parent, 4)), 0, tokenizer)
    reply.sample_under(3)
    reply.extend(tokens[4:], [-1.0] * 4)
    assert (reply.turn().text, reply.turn().version_runs) == ("ab</x>", [(0, 2), (1, 2), (3, 2)])


def sampled_group(model, engine, *, size=4, **changes):
    """One group, through the recipe's methods. `engine` is a function of the tokenizer."""
    Path("own.py").write_text(OWN)
    recipe = recipe_of(
        model, rollout={"groups": 1, "group_size": size, "max_tokens": 200, "grade_truncated": True}, **changes
    )

    async def sample(setup, methods):
        await asyncio.gather(*(env.start() for env in setup.envs.values()))
        mixture, own = setup.mixture(), engine(setup.tokenizer)
        future, collector = (
            asyncio.get_running_loop().create_future(),
            Collector(own, setup.prompter, grade_truncated=True),
        )
        with methods.attached(None, SimpleNamespace(engine=own), mixture, collector):
            await methods.begin(1)
            await methods.deliver([mixture.draw()], size, recipe.samplings, [future], ranked=True)
        return await future

    with set_up(recipe) as setup, closing(Methods(setup)) as methods:
        return asyncio.run(sample(setup, methods))


def scripted(script):
    """`script(prompt, rng)` gives a whole reply, and its statistics at every token or by place."""

    def engine(tokenizer):
        async def generate(requests):
            for position, request in enumerate(requests):
                replies = [GrowingReply(request, number, tokenizer) for number in range(request.n)]
                for reply in (each for each in replies if not each.finished):
                    text, stats = script(tokenizer.decode(reply.so_far), random.Random(reply.draw()))
                    tokens = (*tokenizer.encode(text, add_start=False), END)[reply.length :] or (END,)
                    places = range(reply.length, reply.length + len(tokens))
                    own = [stats.get(place, SURE) if isinstance(stats, dict) else stats for place in places]
                    reply.sample_under(0)
                    reply.extend(tokens, [-1.0] * len(tokens), own)
                yield position, [reply.turn() for reply in replies]

        return SimpleNamespace(generate=generate)

    return engine


def doubting_the_third_turn(prompt, rng):
    return f"say {rng.randrange(1000, 10000)}", CLOSE if prompt.count("say ") == 2 else SURE


def talking(interaction, algorithm="arpo", **entry):
    entry = TOY | {"interaction": {"name": interaction, "max_turns": 4}} | entry
    return {"envs": {"toy/a-v0": entry}, "algorithm": algorithm}


def calls():
    return Path("calls").read_text().split()


def assert_branched_before_the_third_turn(group):
    assert [each.source for each in group.episodes] == ["policy", "policy", "extra", "extra"]
    for number, branch in enumerate(group.episodes[2:]):
        parent = group.episodes[number]
        assert branch.notes == {"branch": {"parent": number, "turn": 2, "token": 0}}
        assert (branch.turns[:2], branch.turns[2].prompt) == (parent.turns[:2], parent.turns[2].prompt)
        assert (branch.messages[:5], len(branch.messages)) == (parent.messages[:5], len(parent.messages))
        assert branch.turns[2].text != parent.turns[2].text
        assert (branch.length, branch.sampled_tokens) == (36, 18)


def test_arpo_branches_where_the_entropy_rose_and_repeats_no_call(tiny_model):
    group = sampled_group(tiny_model, scripted(doubting_the_third_turn), **talking("own:again"))
    assert_branched_before_the_third_turn(group)
    assert len(calls()) == 2 * 3 + 2 * 1


@pytest.mark.parametrize(("preset", "rule"), [("arpo", "after_tools"), ("cure", "resample")])
def test_continuations_set_how_many_branches_share_a_cut(preset, rule, tiny_model):
    algorithm = {"preset": preset, "sampler": {rule: {"continuations": 4}}}
    group = sampled_group(tiny_model, scripted(doubting_the_third_turn), size=5, **talking("own:again", algorithm))
    root, *branches = group.episodes
    assert (root.notes, [each.notes["branch"]["parent"] for each in branches]) == ({}, [0] * 4)


@pytest.mark.parametrize(("window", "branches"), [(2, 0), (3, 2)])
def test_arpo_sees_a_rise_only_within_its_window(window, branches, tiny_model):
    def doubting_a_third_token(prompt, rng):
        return "say so", {2: CLOSE} if prompt.count("say ") == 2 else SURE

    algorithm = {"preset": "arpo", "sampler": {"after_tools": {"window": window, "min_rise": 0.01}}}
    group = sampled_group(tiny_model, scripted(doubting_a_third_token), **talking("own:again", algorithm))
    assert sum("branch" in each.notes for each in group.episodes) == branches


def test_a_run_warns_only_of_its_first_step_without_a_branch_or_a_fall_in_temperature(tiny_model, caplog):
    run(tiny_model, steps=2, algorithm={"preset": "ead+latr", "sampler": {"anneal": {"warmup": 2}}})
    assert (caplog.text.count("has no branch"), caplog.text.count("was long enough")) == (1, 1)


def test_arpo_samples_new_episodes_where_the_entropy_did_not_rise(tiny_model):
    group = sampled_group(tiny_model, scripted(lambda *_: ("say", SURE)), **talking("own:again"))
    assert [(each.notes, len(each.turns)) for each in group.episodes] == [({}, 4)] * 4


def test_a_branch_of_an_interaction_with_state_has_a_session_of_its_own(tiny_model):
    algorithm = {"preset": "arpo", "sampler": {"replay": ["toy/a-v0"]}}
    changes = talking("own:Counter", algorithm, verifier="interaction")
    group = sampled_group(tiny_model, scripted(doubting_the_third_turn), **changes)
    assert_branched_before_the_third_turn(group)
    assert [each.verdict.reward for each in group.episodes] == [3 + 4 * 0.25] * 4
    assert calls() == ["closed"] * 4


def test_a_replay_that_gives_other_results_becomes_a_new_episode(tiny_model):
    algorithm = {"preset": "arpo", "sampler": {"replay": ["toy/a-v0"]}}
    changes = talking("own:Clock", algorithm, verifier="interaction")
    group = sampled_group(tiny_model, scripted(doubting_the_third_turn), **changes)
    assert [(each.notes, each.verdict.reward, each.sampled_tokens) for each in group.episodes] == [({}, 4.0, 36)] * 4
    assert calls().count("closed") == 6


def test_arpo_works_with_the_python_tool_though_a_program_never_prints_the_same(tiny_model):
    def script(prompt, rng):
        if "Output:" in prompt:
            return f"It is {rng.randrange(10**6)}", CLOSE
        return "```python\nimport os; print(os.urandom(8).hex())\n```", SURE

    episodes = sampled_group(tiny_model, scripted(script), **talking("python")).episodes
    outputs = [each.turns[0].observation for each in episodes]
    assert outputs[2:] == outputs[:2]
    assert (len(set(outputs)), len({each.reply for each in episodes})) == (2, 4)


@pytest.mark.parametrize(("interaction", "turn"), [("own:again", 2), ("own:Counter", 0)])
def test_cure_cuts_a_later_turn_only_where_it_can_get_there(interaction, turn, tiny_model):
    def script(prompt, rng):
        return doubting_the_third_turn(prompt, rng)[0], {4: SURE._replace(entropy=3 - abs(prompt.count("say ") - 2))}

    algorithm = {"preset": "cure", "sampler": {"resample": {"candidates": 1}}}
    group = sampled_group(tiny_model, scripted(script), **talking(interaction, algorithm))
    assert [each.notes["branch"] for each in group.episodes[1:]] == [{"parent": 0, "turn": turn, "token": 4}] * 3

    scored = replace(score_group(group, "trained", Algorithm(), 200), advantages=[1.0, 2.0, 0.0, 0.0])
    [[root, branch]] = plan_updates([scored], Algorithm(), 200)
    shared = 9 * turn + 4
    assert (root.targets, branch.targets.advantages) == (None, (0.0,) * shared + (2.0,) * (36 - shared))


def test_a_verifier_that_takes_a_group_grades_roots_and_branches_together(tiny_model):
    envs = {"toy/a-v0": TOY | {"verifier": "own:group_size"}}
    group = sampled_group(tiny_model, scripted(doubting_the_third_turn), envs=envs, algorithm="cure")
    assert [each.verdict.reward for each in group.episodes] == [4.0] * 4


def test_latr_keeps_the_branch_that_leads_elsewhere_and_counts_the_one_that_it_prunes(tiny_model):
    a, b, c = (Tokenizer(str(tiny_model)).encode(letter, add_start=False)[0] for letter in "abc")
    forks = {2: CLOSE._replace(first=a, second=b), 5: CLOSE._replace(first=a, second=c)}

    def script(prompt, rng):
        return ("z" * 70, {}) if prompt.endswith(("aac", "z")) else ("a" * 60, {} if "aab" in prompt else forks)

    trunk, branch, fresh = sampled_group(tiny_model, scripted(script), size=3, algorithm="latr").episodes
    assert (trunk.reply, branch.reply, fresh.notes) == ("a" * 60, "aaaaac" + "z" * 64, {})
    assert (branch.turns[0].logprobs[5], branch.turns[0].steered_from) == (0.0, 5)
    assert (trunk.notes, branch.notes) == ({"pruned": 1}, {"branch": {"parent": 0, "turn": 0, "token": 5}})
    assert trunk.sampled_tokens + branch.sampled_tokens == 61 + 50 + (71 - 5)


def test_ead_samples_ever_surer_tokens_and_the_gap_does_not_count_that(tiny_model):
    [plain], _ = run(tiny_model, "steps=1", out="plain")
    [annealed], _ = run(tiny_model, "steps=1", **CASES["ead"](tiny_model))
    assert annealed["envs"]["toy/a-v0"]["entropy"] < plain["envs"]["toy/a-v0"]["entropy"] - 1
    assert annealed["methods"]["anneal"]["final_factor"] == pytest.approx(0.1, abs=0.1)
    assert annealed["logprob_gap"] < 1e-4


def test_annealed_replies_are_not_taken_for_stale_weights(tiny_model):
    plain = tiny().eval()
    engine = torch_engine(plain, tiny_model)
    group = sampled_group(tiny_model, lambda _: engine, size=2, **CASES["ead"](tiny_model))
    recipe = recipe_of(tiny_model, f"rollout.temperature={TEMPERATURE}")
    freshness = Freshness(recipe, SimpleNamespace(shares_weights=False, engine=engine), None)
    probes = asyncio.run(freshness.probes([score_group(group, "trained", Algorithm(), 200)], 0, []))
    assert probes
    for each in probes:
        expected = expected_logprobs(plain, replace(turn_of([], each.tokens), prompt=each.prompt), annealed=False)
        assert list(each.sampled_logprobs) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("name", "roots"), [("cure", [2] * 4), ("latr", [1, 1, 5, 5]), ("arpo", [4] * 4)])
def test_a_run_learns_from_branches_and_measures_the_policy_by_the_roots(name, roots, tiny_model):
    steps, episodes = run(tiny_model, **CASES[name](tiny_model))
    for metrics, count in zip(steps, roots, strict=True):
        own = [each for each in episodes if each["step"] == metrics["step"]]
        branches = [each for each in own if "branch" in each.get("notes", {})]
        assert [each.get("source") for each in own] == ([None] * count + ["extra"] * (8 - count)) * 3
        assert [figures["branches"] for figures in metrics["methods"].values()] == [len(branches)]
        assert any(each["advantage"] for each in branches)
        assert metrics["logprob_gap"] < 1e-4
        sampled = sum(env["sampled_tokens"] for env in metrics["envs"].values())
        assert sampled == sum(each.get("sampled_tokens", each["tokens"]) for each in own)
        assert name == "latr" or sampled < sum(each["tokens"] for each in own)
        fair = [each["reward"] for each in own if each["env"] == "toy/a-v0" and "source" not in each]
        assert metrics["envs"]["toy/a-v0"]["reward"] == pytest.approx(fmean(fair))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"algorithm": "ead"}, "none would be annealed"),
        ({"algorithm": "cure+latr"}, "only one of"),
        ({"algorithm": {"sampler": {}}}, "needs one of"),
        ({"algorithm": {"preset": "latr", "kl_coef": 0.1, "kl_estimator": "k1"}}, "kl_estimator=k3"),
        ({"algorithm": "cure+w_reinforce", "rollout": {"group_size": 1}}, "no room for a branch"),
        ({"algorithm": "latr", "mixture": {"revisit": 0.5}}, "leaves only one"),
        ({"algorithm": {"preset": "cure", "sampler": {"replay": ["toy/c-v0"]}}}, "toy/c-v0, which is not under"),
        ({"algorithm": {"preset": "distill+latr", "given": {"teacher": "any"}}}, "distillation takes"),
        ({"algorithm": "arpo"}, "has a second turn"),
        (talking("own:Counter"), r"has state.*replay=\[toy/a-v0\]"),
        ({"algorithm": "cure", "envs": {"toy/a-v0": TOY | {"agent": "own:agent"}}}, "agent cannot begin midway"),
    ],
)
def test_what_cannot_work_is_refused_before_weights_load(changes, message, tiny_model):
    Path("own.py").write_text(OWN)
    with pytest.raises(InputError, match=message), set_up(recipe_of(tiny_model, **changes)) as setup:
        Methods(setup)
