"""A run's evaluations. Each uses the same tasks, the same sampling and the same random numbers."""

import itertools
import time
from collections.abc import Iterator, Sequence

from verihub.core.runfolder import RunFolder
from verihub.core.types import Group, Record, TaskId
from verihub.monitor.alerts import logged_alerts
from verihub.rollout.collector import Collector
from verihub.rollout.group_rollout import BaselineReplies
from verihub.rollout.mixture import Draw
from verihub.rollout.records import episode_record
from verihub.scoring.gaps import ends_of, floored, may_lack_floor, require_enough, zero_is_worst
from verihub.scoring.held_out import change, held_out_draw, summarise_records, unscored
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.metrics.behaviour import behaviour
from verihub.trainer.metrics.comparison import comparable, results_at_steps
from verihub.trainer.metrics.gradients import mean_cosines
from verihub.trainer.metrics.hacked import hacks, reference_groups
from verihub.trainer.metrics.step import spending


class HeldOut:
    def __init__(
        self, recipe: Recipe, folder: RunFolder, collector: Collector, draws: Sequence[Draw], twin: RunFolder | None
    ) -> None:
        """`twin` is a run whose first evaluation is this one's too."""
        self._twin = twin
        self._recipe, self._folder, self._collector, self._draws = recipe, folder, collector, draws

    def lacks(self, step: int) -> bool:
        return bool(self._draws) and all(record["step"] != step for record in self._folder.read("evals"))

    async def evaluate(self, step: int) -> Record:
        """Score the held-out tasks.

        An evaluation with too many missing replies is not logged, so a resume repeats it.
        """
        if step == 0 and self._twin:
            first = next(self._twin.read("evals"))
            self._folder.append("eval_episodes", _first_episodes(self._twin))
            self._folder.append("evals", [first])
            return first
        started, recipe = time.perf_counter(), self._recipe
        # The first evaluation settles the tasks, and the rivals: a pairwise score is a win rate against its replies.
        rivals: BaselineReplies = {
            TaskId(each["env"], each["split"], each["index"]): each["answer"] for each in _first_episodes(self._folder)
        }
        draws = [held_out_draw(task_id, recipe.seed) for task_id in rivals] or self._draws
        known = {task_id: rival for task_id, rival in rivals.items() if rival is not None}
        groups = await self._collector.collect(draws, recipe.eval.samples, recipe.eval_samplings, known)
        earlier, envs, episodes = list(self._folder.read("evals")), {}, []
        for env in dict.fromkeys(draw.id.env for draw in self._draws):
            own = [group for group in groups if group.id.env == env]
            envs[env], records = await self._results(own, [each["envs"][env] for each in earlier])
            episodes += records
        record = {"step": step, "envs": envs, "seconds": time.perf_counter() - started}
        self._folder.append("eval_episodes", ({"step": step, **episode} for episode in episodes))
        self._folder.append("evals", [record])
        return record

    async def _results(self, groups: Sequence[Group], earlier: Sequence[Record]) -> tuple[Record, list[Record]]:
        """One environment's scores and episodes."""
        prompter = self._collector.prompter
        env = prompter.envs[groups[0].id.env]
        records = [[episode_record(group, episode) for episode in group.episodes] for group in groups]
        episodes = list(itertools.chain(*records))
        worst = min((each["ends"][0] for each in earlier if "ends" in each), default=0.0)
        ends = ends_of([worst, *(each["reward"] for each in episodes)])
        too_long = earlier[0].get("passed_over", 0) if earlier else len(prompter.passed_over[env.id])
        results = summarise_records(records, too_long, ends) | env.unusable_rows("test")
        results |= behaviour(groups, self._recipe.log.reflection_words)
        mend = "Start a run with a lower eval.max_tokens" if too_long else "Mend that and resume"
        way_on = f"{mend}, or resume with a higher rollout.max_error_rate."
        require_enough(f"{env.id}, held out", results, self._recipe.rollout.max_error_rate, way_on)
        in_doubt = not worst and may_lack_floor(episodes)
        if in_doubt and not await zero_is_worst(env.spec.verifier, env.verifier, groups[0].task):
            results = unscored(results)
        return results, [floored(each, ends.low) for each in episodes]


def _first_episodes(folder: RunFolder) -> Iterator[Record]:
    return itertools.takewhile(lambda record: record["step"] == 0, folder.read("eval_episodes"))


def run_summary(folder: RunFolder, steps: int, group_size: int) -> Record:
    evals, hacked = comparable(folder, list(folder.read("evals"))), hacks(folder)
    details = {}
    for env in evals[0]["envs"] if evals else ():
        ends = {record["step"]: record["envs"][env] for record in (evals[0], evals[-1])}
        details[env] = _compared(list(ends.values()))
        if env in hacked:
            details[env]["hacked"] = hacked[env]
            if groups := reference_groups(folder, env, ends):
                by_step = results_at_steps(groups, details[env]["before"].get("passed_over", 0))
                details[env]["reference"] = _compared(list(by_step.values()))
    return {
        "steps": steps,
        "spent": dict(spending(folder.read("metrics"), group_size)),
        **{when: {env: each[when]["score"] for env, each in details.items()} for when in ("before", "after")},
        "alerts": logged_alerts(folder.read("monitor")),
        "hacked": list(hacked),
        "gradients": mean_cosines(folder.read("metrics")),
        "details": details,
    }


def _compared(results: Sequence[Record]) -> Record:
    before, after = ({name: v for name, v in results[at].items() if not name.startswith("task_")} for at in (0, -1))
    return {"before": before, "after": after, "change": change(results[0], results[-1])}
