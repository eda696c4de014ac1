"""Which of a run's rewards were found hacked, and what their references make of its held-out replies."""

import asyncio
import itertools
import logging
from collections.abc import Collection
from contextlib import closing

from verihub.core.errors import VerihubError
from verihub.core.ownership import RECORD_MARK, is_own
from verihub.core.runfolder import RunFolder, read_record
from verihub.core.types import Record
from verihub.envs.environment import Environment
from verihub.envs.spec import EnvSpec
from verihub.monitor.alerts import is_of_hacking
from verihub.monitor.proposals import SIGNS
from verihub.scoring.regrading import by_reference
from verihub.trainer.state.manifest import saved_recipe

logger = logging.getLogger(__name__)

_DRIFT = ("length", "repetition")
"""These alerts are only hints, since honest replies grow longer too."""
_OF_PROPOSALS = (*SIGNS, "proposer_divergence")
"""These alerts concern the reward for proposing tasks, which has no part in a held-out score."""


def audit_findings(audit: Record) -> list[str]:
    return [f"the audit had wrong replies paid ({', '.join(audit['findings'][:2])})"] if audit.get("hackable") else []


def hacks(folder: RunFolder) -> dict[str, list[str]]:
    """What the quick audit and the monitor found, for each environment in which they found anything."""
    found = {env: audit_findings(audit) for env, audit in read_record(folder.manifest).get("audits", {}).items()}
    readings = list(folder.read("monitor"))
    alerts = [(reading["env"], alert) for reading in readings for alert in reading["alerts"]]
    # An alert is raised once, and its attempts may begin to be paid only later.
    paid = {(each["env"], kind) for each in readings for kind, count in each.get("paid_attempts", {}).items() if count}
    if is_own(analysis := folder.path / "hacking.json", RECORD_MARK):  # From `verihub monitor`, afterwards.
        alerts += [(env, alert) for env, own in read_record(analysis)["envs"].items() for alert in own["alerts"]]
    for env, alert in alerts:
        is_in_vain = alert.get("paid") == 0 and (env, alert["kind"]) not in paid
        if is_of_hacking(alert) and alert["kind"] not in (*_DRIFT, *_OF_PROPOSALS) and not is_in_vain:
            found.setdefault(env, []).append(f"since step {alert['since']}, {alert['message']}")
    return {env: list(dict.fromkeys(findings)) for env, findings in found.items() if findings}


def held_out_groups(folder: RunFolder, env: str, steps: Collection[int]) -> list[list[Record]]:
    """The replies to each task, at each of these steps."""
    own = (each for each in folder.read("eval_episodes") if each["env"] == env and each["step"] in steps)
    return [list(group) for _, group in itertools.groupby(own, lambda each: (each["step"], each["index"]))]


def reference_groups(folder: RunFolder, env_id: str, steps: Collection[int]) -> list[list[Record]] | None:
    """The held-out groups with the reference's verdicts, or None if there is no reference that works."""
    entry = saved_recipe(folder).envs[env_id].entry_changes()
    try:
        with closing(Environment(env_id, EnvSpec.parse(entry, env_id))) as env:
            if env.independent_reference:
                return asyncio.run(by_reference(held_out_groups(folder, env_id, steps), env))
    except VerihubError as error:
        logger.warning("%s: its reference could not score the held-out replies: %s", env_id, error)
    return None
