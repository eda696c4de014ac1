"""Sum up an evaluation's folder, from its manifest and its saved replies."""

import logging
from collections.abc import Mapping
from typing import Any

from verihub.auditing.execution import vet
from verihub.core.errors import VerihubError
from verihub.core.protocols import Verifier
from verihub.core.runfolder import read_record
from verihub.core.types import Record
from verihub.envs.environment import Environment
from verihub.evaluation.folder import EvalFolder, keep_only, saved_groups, summarised_groups
from verihub.evaluation.statistics import summarise
from verihub.scoring.gaps import floored, is_ungraded, zero_is_worst
from verihub.scoring.regrading import by_reference

logger = logging.getLogger(__name__)

Grader = tuple[Mapping[str, Any], Verifier]
"""A verifier's entry, and the verifier."""


async def summary_of(folder: EvalFolder, envs: Mapping[str, Environment], grader: Grader | None = None) -> Record:
    """Summarise a folder. `grader` is what graded the replies, if the environments' own verifiers did not."""
    manifest = read_record(folder.manifest)
    described, samples = manifest["envs"], manifest["settings"]["samples"]
    paid, ungraded = set(), {}
    for group in summarised_groups(folder):
        if any(episode["reward"] for episode in group):
            paid.add(group[0]["env"])
        elif any(map(is_ungraded, group)):
            ungraded[group[0]["env"]] = group[0]
    for env_id in ungraded.keys() - paid:
        env = envs[env_id]
        entry, verifier = grader or (env.spec.verifier, env.verifier)
        described[env_id]["unscored"] = not await zero_is_worst(entry, verifier, env.task_of(ungraded[env_id]))
    summary = summarise(summarised_groups(folder), described, samples)
    worst = {env_id: results["ends"].low for env_id, results in summary["envs"].items()}
    if any(results["ungraded"] and worst[env_id] < 0 for env_id, results in summary["envs"].items()):
        log = folder.log_path("episodes")
        keep_only(log, ([floored(each, worst[each["env"]]) for each in group] for group in saved_groups(log)))
    for env_id, results in summary["envs"].items():
        if results.get("hacked") and envs[env_id].independent_reference:
            results |= await _reference_score(folder, envs[env_id], described[env_id], samples)
    return {"model": manifest["settings"]["model"], **summary}


async def _reference_score(folder: EvalFolder, env: Environment, described: Record, samples: int) -> Record:
    try:
        vet(env, ["reference"])
        groups = await by_reference((group for group in summarised_groups(folder) if group[0]["env"] == env.id), env)
    except VerihubError as error:
        logger.warning("%s: its reference could not score the replies: %s", env.id, error)
        return {}
    results = summarise(groups, {env.id: {**described, "voted": False, "unscored": False}}, samples)["envs"][env.id]
    return {"reference": results["metrics"][f"avg@{samples}"]}
