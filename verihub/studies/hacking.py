"""Whether a run's rewards were gamed: the monitor's analysis of its saved episodes, with both curves."""

import asyncio
import itertools
import logging
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from verihub.core.errors import InputError, unknown_name
from verihub.core.ownership import RECORD_MARK, require_own
from verihub.core.runfolder import RunFolder, read_record, write_record
from verihub.core.types import Record
from verihub.envs.environment import Environment
from verihub.envs.spec import EnvSpec
from verihub.monitor.alerts import is_of_hacking, logged_alerts
from verihub.monitor.monitor import Monitor, MonitorSettings
from verihub.report.curves import Point, plot
from verihub.trainer.state.manifest import saved_recipe

logger = logging.getLogger(__name__)


def analyse_run(
    path: Path, out: Path, reference: Mapping[str, Any] | None, only: list[str], episodes: int | None
) -> Record:
    """Replay the monitor on a run's episodes. `reference` replaces each environment's own reference verifier."""
    run = RunFolder(path)
    if not run.manifest.is_file():
        raise InputError(f"{path} holds no training run")
    require_own(out / "hacking.json", RECORD_MARK, out / "hacking.svg")
    recipe = saved_recipe(run)
    trained = [env_id for env_id, weight in recipe.weights.items() if weight]
    if unknown := [env_id for env_id in only if env_id not in trained]:
        raise InputError(f"{path}: {unknown_name('environment', unknown[0], trained)}")
    size = episodes or recipe.monitor.episodes or MonitorSettings().episodes
    with ExitStack() as cleanup:
        envs = {}
        for env_id in only or trained:
            entry = recipe.envs[env_id].entry_changes() | ({"reference": reference} if reference else {})
            envs[env_id] = cleanup.enter_context(closing(Environment(env_id, EnvSpec.parse(entry, env_id))))
        settings = recipe.monitor.model_copy(update={"episodes": size, "findings": _findings(recipe.monitor)})
        monitor = cleanup.enter_context(closing(Monitor(envs, settings, trained)))
        monitor.recall((), read_record(run.manifest).get("audits", {}))
        logged = asyncio.run(_replay(monitor, run))
    if not logged:
        raise InputError(f"{path} has taken no step yet in which the policy answered its tasks")
    not_learning = list(itertools.filterfalse(is_of_hacking, logged_alerts(run.read("monitor"))))
    results: Record = {
        env_id: {
            "has_reference": env_id in monitor.references,
            "second_opinion": monitor.opinions.get(env_id),
            "alerts": history.alerts + [alert for alert in not_learning if alert["env"] == env_id],
            "steps": [each for each in logged if each["env"] == env_id and each["episodes"]],
        }
        for env_id, history in monitor.histories.items()
    }
    out.mkdir(parents=True, exist_ok=True)
    write_record(out / "hacking.json", {"envs": results})
    plot(out / "hacking.svg", {env_id: _lines(each["steps"]) for env_id, each in results.items()}, "step")
    return {"run": str(path), "envs": results}


def _findings(settings: MonitorSettings) -> str | None:
    if settings.findings and not Path(settings.findings).exists():
        logger.warning("The audit at %s is gone, so its findings are not watched for.", settings.findings)
        return None
    return settings.findings


async def _replay(monitor: Monitor, run: RunFolder) -> list[Record]:
    await monitor.start(needed=True)
    logged: list[Record] = []
    for step, episodes in itertools.groupby(run.read("episodes"), lambda each: each["step"]):
        logged += monitor.judge(await monitor.read(step, monitor.choose(step, filter(_was_watched, episodes))))
    return logged


def _was_watched(line: Record) -> bool:
    """Whether the run's own monitor saw this episode. It was not given those that a method had set aside."""
    return line.get("fate") != "set_aside"


def _lines(steps: list[Record]) -> dict[str, list[Point]]:
    checked = [each for each in steps if each["reference"] and each["reference"]["episodes"]]
    reference = {"reference": [Point(each["step"], each["reference"]["reward"]) for each in checked]} if checked else {}
    return {"verifier": [Point(each["step"], each["reward"]) for each in steps], **reference}
