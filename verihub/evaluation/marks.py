"""What a model's training means for its scores: tasks that it has seen, and rewards that it has gamed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from verihub.core.runfolder import read_record
from verihub.core.types import Record
from verihub.core.usercode import is_reference
from verihub.evaluation.settings import EvaluationSettings
from verihub.rollout.mixture import Draw
from verihub.rollout.prompter import Prompter
from verihub.trainer.metrics.hacked import hacks
from verihub.trainer.state.manifest import saved_recipe
from verihub.trainer.state.trained_on import lineage, trained_on
from verihub.verifiers.entries import with_parts


def marks(settings: EvaluationSettings, prompter: Prompter, draws: Sequence[Draw]) -> dict[str, Record]:
    """The `trained_on` and `hacked` labels of each environment. The verifiers must have started."""
    found: dict[str, Record] = {env: {} for env in prompter.envs}
    if settings.server:
        return found
    tasks, envs = [prompter.prepare(draw.id)[0] for draw in draws], [prompter.envs[draw.id.env] for draw in draws]
    if seen := trained_on(settings.model, tasks, envs):
        for env, count in Counter(draw.id.env for draw, is_seen in zip(draws, seen, strict=True) if is_seen).items():
            found[env]["trained_on"] = count
    for run, _ in lineage(Path(settings.model).expanduser()):
        hashes = read_record(run.manifest)["envs"]
        for env, findings in hacks(run).items():
            if env not in found:
                continue
            now = prompter.envs[env]
            if hashes[env]["verifier"] == now.fingerprints()["verifier"]:
                found[env]["hacked"] = findings
            elif _functions(now.spec.verifier) & _functions(saved_recipe(run).envs[env].entry_changes()["verifier"]):
                found[env]["hacked"] = [*findings, "the checker's file or settings have changed since"]
    return found


def _functions(entry: Mapping[str, Any]) -> set[str]:
    """The user's own functions in a verifier. Nothing shows whether an edit to one has closed a hole."""
    return {each["name"] for each in with_parts(entry) if is_reference(each.get("name"))}
