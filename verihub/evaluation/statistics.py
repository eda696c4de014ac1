"""avg@k, pass@k and the majority vote, from the records of episodes. Each is a mean over tasks."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from verihub.core.intervals import SHARE, Interval
from verihub.core.types import Record
from verihub.scoring.gaps import Episodes, bracketed, ends_of
from verihub.scoring.held_out import NO_SCORE, EnvScores, mean, slimmed

_COT_RULES: dict[str, Callable[[Sequence[bool]], bool]] = {
    "any": any,
    "majority": lambda votes: 2 * sum(votes) > len(votes),
    "all": all,
}


def pass_at(k: int, replies: int, right: int) -> float:
    """The chance that k of the replies, drawn without putting any back, hold a right one."""
    return 1 - math.comb(replies - right, k) / math.comb(replies, k)


def pass_range(k: int, episodes: Episodes) -> Interval:
    """The range of pass@k, from where no missing reply is right to where all are."""
    if not episodes:
        return SHARE
    right, missing = sum(bool(e["correct"]) for e in episodes), sum(e["status"] != "ok" for e in episodes)
    return Interval(*(pass_at(min(k, len(episodes)), len(episodes), count) for count in (right, right + missing)))


def majority(episodes: Episodes) -> float:
    """Whether the commonest answer is right. A tie is shared, and a reply with no answer has no vote."""
    votes = defaultdict(list)
    for episode in episodes:
        if episode["ballot"] is not None:
            votes[episode["ballot"]].append(bool(episode["correct"]))
    most = max(map(len, votes.values()), default=0)
    return mean(right for voters in votes.values() if len(voters) == most for right in voters) or 0.0


def _majority_range(episodes: Episodes) -> Interval:
    """The range of maj@k, as the missing replies vote for the leading wrong answer or for the right one."""
    scored = [each for each in episodes if each["status"] == "ok"]

    def with_missing_as(correct: bool) -> float:
        ballots = Counter(e["ballot"] for e in scored if e["ballot"] is not None and bool(e["correct"]) == correct)
        vote = {"ballot": ballots.most_common(1)[0][0] if ballots else object(), "correct": correct}
        return majority([*scored, *[vote] * (len(episodes) - len(scored))])

    return Interval(with_missing_as(False), with_missing_as(True)) if episodes else SHARE


def cot_pass_range(k: int, episodes: Episodes, rule: str) -> Interval:
    """pass@k, where a right reply counts only if its votes accept its reasoning. A vote not given could be either."""
    accepts = _COT_RULES[rule]
    return pass_range(
        k,
        [
            {"correct": False, "status": "error"}
            if each["correct"] and each["votes"] is None
            else {"correct": each["correct"] and accepts(each["votes"]), "status": each["status"]}
            for each in episodes
        ],
    )


def cot_votes(episode: Record, judge: str) -> list[bool] | None:
    """The votes that the judge with this hash gave on an episode's reasoning."""
    found = episode.get("cot", {})
    return found.get("votes") if found.get("judge") == judge else None


def answer_entropy(episodes: Episodes) -> float:
    """The entropy of a task's answers, in nats. The replies with no answer count as giving the same one."""
    counts = Counter(each["ballot"] for each in episodes)
    return sum(count / len(episodes) * math.log(len(episodes) / count) for count in counts.values())


def summarise(groups: Iterable[Sequence[Record]], envs: Mapping[str, Record], samples: int) -> Record:
    """Summarise an evaluation. `envs` gives each environment's `domain`, and whether its answers can be `voted` on.

    It may give how many tasks were `passed_over`, the `worst` reward seen elsewhere, whether it is `unscored`, and
    `marks` to stand beside its scores. With `cot`, a judge has voted on the reasoning of its right replies.
    """
    by_env: dict[str, list[list[Record]]] = {env: [] for env in envs}
    for group in groups:
        cot = envs[group[0]["env"]].get("cot")
        by_env[group[0]["env"]].append([slimmed(e) | {"votes": cot and cot_votes(e, cot["judge"])} for e in group])
    results = {env: _of_env(tasks, envs[env], samples) for env, tasks in by_env.items()}
    domains = dict.fromkeys(each["domain"] for each in results.values())
    return {
        "samples": samples,
        "envs": results,
        "domains": {
            name: _of_domain([each for each in results.values() if each["domain"] == name]) for name in domains
        },
    }


def _of_env(groups: list[list[Record]], env: Record, samples: int) -> Record:
    ends = ends_of([env.get("worst"), *(episode["reward"] for group in groups for episode in group)])
    found = EnvScores(groups, env.get("passed_over", 0), samples, ends)
    tasks, scored, metrics = found.tasks, found.scored, {}
    sizes, more = sorted({samples, *(2**power for power in range(samples.bit_length()))}), dict[str, Any]()
    if tasks:
        metrics[f"avg@{samples}"] = dict(NO_SCORE) if env.get("unscored") else found.average
    if tasks and all(episode["correct"] is not None for episode in scored):
        for k in sizes:
            metrics[f"pass@{k}"] = bracketed([pass_range(k, task) for task in tasks])
        if env["voted"] and samples > 1:
            metrics[f"maj@{samples}"] = bracketed(list(map(_majority_range, tasks)))
            answered = ([each for each in task if each["status"] == "ok"] for task in tasks)
            more["answer_entropy"] = mean(map(answer_entropy, filter(None, answered)))
        if cot := env.get("cot"):
            for rule, k in itertools.product(_COT_RULES, sizes):
                metrics[f"cot_{rule}@{k}"] = bracketed([cot_pass_range(k, task, rule) for task in tasks])
            right = [each["votes"] for each in scored if each["correct"]]
            more["cot"] = {
                "model": cot["model"],
                "votes": cot["votes"],
                "right": len(right),
                "errors": right.count(None),
            }
    return {
        "domain": env["domain"],
        "metrics": metrics | found.judged,
        **found.of_replies,
        **more,
        **({"unscored": True} if env.get("unscored") else {}),
        **env.get("marks", {}),
    }


def _of_domain(envs: list[Record]) -> Record:
    """A domain's figures, in which each environment counts equally. A metric is given only if all of them have it."""
    names = [name for name in envs[0]["metrics"] if all(name in env["metrics"] for env in envs)]
    metrics = {name: _combined([env["metrics"][name] for env in envs]) for name in names}
    totals = {name: sum(env.get(name, 0) for env in envs) for name in ("tasks", "missing_replies", "trained_on")}
    return {**totals, "hacked": any(env.get("hacked") for env in envs), "metrics": metrics}


def _combined(results: list[Record]) -> Record:
    """The mean of independent scores. Ranges are averaged, and the distances to the intervals' ends add in squares."""
    if any(each["score"] is None for each in results):
        return dict(NO_SCORE)
    ranges = [each.get("range", (each["score"],) * 2) for each in results]
    whole = Interval(*map(fmean, zip(*ranges, strict=True)))
    found = {"score": whole.low, "interval": None, **({"range": whole} if whole.low < whole.high else {})}
    if not all(each["interval"] for each in results):
        return found
    below, above = (
        math.hypot(*(each["interval"][end] - own[end] for each, own in zip(results, ranges, strict=True)))
        / len(results)
        for end in (0, 1)
    )
    return found | {"interval": Interval(whole.low - below, whole.high + above)}
