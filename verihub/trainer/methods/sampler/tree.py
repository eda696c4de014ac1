"""LATR: branch where two tokens are nearly as likely, and keep the branches that lead somewhere else."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from rapidfuzz.distance import Levenshtein

from verihub.core.hashing import derive_seed
from verihub.core.types import Group, Record, Request, Sampling, Tokens, Turn
from verihub.rollout.branches import Branch, prefix_of
from verihub.rollout.mixture import Draw
from verihub.trainer.batch import ScoredGroup
from verihub.trainer.methods.sampler.branching import Branching, Plan, episodes_of, lacking
from verihub.trainer.methods.sampler.settings import Tree

_TRIES = 4
"""The most forks that are tried for each place in the tree, which bounds the cost when all of them are pruned."""


def next_fork(turn: Turn, start: int, rule: Tree) -> tuple[int, int] | None:
    """The first place from `start` on with a close runner-up, and the likeliest token that the turn did not take."""
    for place in range(start, turn.length):
        stats = turn.stats[place]
        if stats.second_prob > rule.min_prob and stats.first_prob - stats.second_prob <= rule.max_gap:
            return place, stats.first if turn.tokens[place] == stats.second else stats.second
    return None


def is_alike(branch: Tokens, parent: Tokens, rule: Tree) -> bool:
    """Whether a branch is too like its parent. Both are the tokens from the fork on."""
    reached = (length for length in rule.lookaheads if length <= len(branch))
    return any(Levenshtein.distance(branch[:n], parent[:n]) / n < rule.min_distance for n in reached)


@dataclass(slots=True)
class _Node:
    turn: Turn
    """The reply, as far as it has been sampled."""
    parent: int = 0
    fork: int = 0
    untried: int = 0
    """The first of its places that has not been looked at for a fork."""


class GrowingTree:
    """In each round, every reply of the tree tries its next fork. A branch is sampled only as far as a check needs."""

    def __init__(self, trunk: Turn, places: int, sampling: Sampling, seed: int, rule: Tree) -> None:
        self.nodes, self.pruned, self.sampled_tokens = [_Node(trunk)], 0, 0
        self._places, self._sampling, self._seed, self._rule = places, sampling, seed, rule
        self._trials: list[tuple[int, int]] = []

    def requests(self) -> list[Request]:
        """The next round's requests: for each fork, the branch and then its parent. A grown tree has none."""
        tried = self.pruned + len(self.nodes) - 1
        room = min(self._places + 1 - len(self.nodes), _TRIES * self._places - tried)
        found = {at: next_fork(node.turn, node.untried, self._rule) for at, node in enumerate(self.nodes)}
        forks = sorted((fork[0], at, fork[1]) for at, fork in found.items() if fork)[:room]
        self._trials = [(at, place) for place, at, _ in forks]
        requests: list[Request] = []
        for place, at, token in forks:
            turn, self.nodes[at].untried = self.nodes[at].turn, place + 1
            for prefix in (prefix_of(turn, place, token), turn):
                limit = min(max(place + max(self._rule.lookaheads), prefix.length), self._sampling.max_tokens)
                sampling = replace(self._sampling, max_tokens=limit, with_stats=True)
                seed = derive_seed(self._seed, "lookahead", tried, len(requests))
                requests.append(Request(turn.prompt, 1, sampling, seed, prefix=prefix))
        return requests

    def take(self, turns: Sequence[Turn]) -> None:
        """Take the replies to `requests`, and keep or prune each branch."""
        for (at, place), branch, parent in zip(self._trials, turns[::2], turns[1::2], strict=True):
            self.sampled_tokens += branch.length - place + parent.length - self.nodes[at].turn.length
            self.nodes[at].turn = parent
            if is_alike(branch.tokens[place:], parent.tokens[place:], self._rule):
                self.pruned += 1
            else:
                self.nodes.append(_Node(branch, at, place, place + 1))


class TreeBranching(Branching[Tree]):
    """The trunk is the first root, and forks are in its first turn, so no interaction is asked anything twice."""

    advice = "No runner-up was close enough, or all were pruned. See the keys under algorithm.sampler.tree."

    async def plans(self, draws: Sequence[Draw], groups: Sequence[Group]) -> list[Plan]:
        trees = list(map(self._tree, draws, groups))
        while rounds := [(tree, requests) for tree in trees if (requests := tree.requests())]:
            asked = [request for _, requests in rounds for request in requests]
            found = {position: turn async for position, [turn] in self.run.workers.engine.generate(asked)}
            turns = (found[position] for position in range(len(asked)))
            for tree, requests in rounds:
                tree.take([next(turns) for _ in requests])
        return list(map(_plan, groups, trees))

    def _tree(self, draw: Draw, roots: Group) -> GrowingTree:
        assert draw.sampling
        trunk = roots.episodes[0]
        stop = self.setup.prompter.prompt(draw.id, replace(roots.task, tools=trunk.tools), draw.env).stop
        return GrowingTree(
            trunk.turns[0], lacking(draw, roots), replace(draw.sampling, stop=stop), draw.seed, self.rule
        )

    def metrics(self, batch: Sequence[ScoredGroup]) -> Record:
        return super().metrics(batch) | {"pruned": sum(each.notes.get("pruned", 0) for each in episodes_of(batch))}


def _plan(roots: Group, tree: GrowingTree) -> Plan:
    """The trunk is charged for all the lookaheads, since the pruned ones become no episode."""
    trunk, *others = roots.episodes
    branches = []
    for node in tree.nodes[1:]:
        # In the group, the other roots come between the trunk and its branches.
        notes = {"parent": node.parent and len(others) + node.parent, "turn": 0, "token": node.fork}
        branches.append(Branch(trunk, 0, node.turn, notes=notes))
    trunk = replace(trunk, cost=trunk.length + tree.sampled_tokens, notes={**trunk.notes, "pruned": tree.pruned})
    return replace(roots, episodes=(trunk, *others)), branches
