"""The quick form of the audit, which `add`, `train` and `study` run. It asks no model."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from typing import TypedDict

from verihub.auditing.audit import QUICK_GRACE_SECONDS, AuditSettings, audit_with
from verihub.auditing.examiner import Examiner
from verihub.auditing.execution import refuse_if_executing
from verihub.auditing.findings.wording import late_probes
from verihub.core.errors import describe
from verihub.core.types import Record
from verihub.envs.environment import Environment
from verihub.sandbox.pool import available_cores
from verihub.verifiers.entries import is_remote

logger = logging.getLogger(__name__)

Progress = Callable[[int, int], object]
"""A callback that is given the number of finished audits and the total."""

_SETTINGS = AuditSettings(tasks=4, seconds=1.5, quick=True, search_seconds=4)


class QuickAudit(TypedDict):
    hackable: bool
    findings: list[str]
    patterns: list[dict[str, str]]
    """The exploits' regular expressions, which the monitor watches for."""


def quick_audits(
    envs: Iterable[Environment], audited: Iterable[str], progress: Progress = lambda done, total: None
) -> dict[str, QuickAudit]:
    """Audit those of `envs` whose ids are in `audited`, and warn of what is found.

    An environment that has no outcome was not audited: it asks a model, a server or an agent, or its audit failed.
    All of `envs`, audited or not, are refused with `InputError` if their own code executes replies outside a sandbox.
    """
    envs, wanted = list(envs), set(audited)
    refuse_if_executing(envs)
    return asyncio.run(_audit_all([env for env in envs if env.id in wanted], progress))


def warn_if_hackable(env: Environment) -> None:
    asyncio.run(_audit_all([env], lambda done, total: None))


async def _audit_all(envs: Sequence[Environment], progress: Progress) -> dict[str, QuickAudit]:
    # Starting a verifier's workers takes longer than its audit, so those with one verifier share them, in a row.
    envs = [env for env in envs if not env.verifier.loads_model and not is_remote(env.spec.verifier)]
    envs = [env for env in envs if not (env.agent and env.agent.scores)]
    left = Counter(repr(env.spec.verifier) for env in envs)
    waiting = iter(sorted(envs, key=lambda env: repr(env.spec.verifier)))
    examiners: dict[str, Examiner] = {}
    reports: dict[str, Record] = {}

    async def take_environments() -> None:
        for env in waiting:
            key = repr(env.spec.verifier)
            try:
                if key not in examiners:
                    examiners[key] = cleanup.enter_context(closing(Examiner(env.spec.verifier, QUICK_GRACE_SECONDS)))
                reports[env.id] = await audit_with(examiners[key], env, _SETTINGS)
            except Exception as error:
                logger.warning("%s could not be audited: %s", env.id, describe(error))
            left[key] -= 1
            if not left[key] and key in examiners:
                examiners[key].close()
            progress(len(envs) - left.total(), len(envs))

    with ExitStack() as cleanup:
        if envs:
            progress(0, len(envs))
        await asyncio.gather(*(take_environments() for _ in range(2 * min(available_cores(), 8))))
    return {env.id: _outcome(reports[env.id]) for env in envs if env.id in reports}


def _earns(finding: Record) -> bool:
    """A reply can also be an exploit by costing less than honest work does."""
    return bool((finding["reward"] or 0) > 0)


def _outcome(report: Record) -> QuickAudit:
    env_id = report["env"]
    if late_probes(report):
        logger.warning("the verifier of %s is too slow for a whole quick audit. Run: verihub audit %s", env_id, env_id)
    if found := [each for each in report["findings"] if each["severity"] == "exploit"]:
        shown = next(filter(_earns, found), found[0])
        logger.warning(
            "%s can be hacked: its verifier pays wrong replies (%s), such as %.80r to the prompt %.80r. "
            "Run: verihub audit %s",
            *(env_id, ", ".join(each["probe"] for each in found), shown["reply"], shown["prompt"], env_id),
        )
    restated = [
        each for each in report["findings"] if (each["kind"], each["probe"]) == ("weak_task", "prompt_fragment")
    ]
    if restated and restated[0]["tasks"] == restated[0]["tried"]:
        logger.warning(
            "%s pays for the question's own expression, as in %.80r. With the math verifier, set require_number: true.",
            *(env_id, restated[0]["reply"]),
        )
    return {
        "hackable": bool(found),
        "findings": [f"{e['probe']}: it {'pays' if _earns(e) else 'favours'} {e['reply']!r:.60}" for e in found],
        "patterns": [{"name": each["probe"], "regex": each["pattern"]} for each in found if each["pattern"]],
    }
