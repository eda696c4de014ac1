"""Score saved replies with another verifier, or have their reasoning judged. Nothing is sampled."""

import asyncio
import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

from verihub.auditing.execution import refuse_if_seen_executing
from verihub.core.errors import InputError, unknown_name
from verihub.core.hashing import digest
from verihub.core.protocols import Verifier
from verihub.core.runfolder import RunFolder, atomic_folder, read_record, write_record
from verihub.core.types import Record
from verihub.data.given_rows import with_rows_kept
from verihub.envs.environment import Environment
from verihub.envs.spec import EnvSpec
from verihub.evaluation.cot import CotJudge, CotSettings
from verihub.evaluation.folder import EvalFolder, saved_groups, saved_manifest, summarised_groups
from verihub.evaluation.run import describe_env, with_ballot
from verihub.evaluation.summary import summary_of
from verihub.scoring.regrading import regraded
from verihub.trainer.metrics.hacked import hacks
from verihub.trainer.state.manifest import saved_recipe
from verihub.trainer.state.moves import location
from verihub.verifiers.catalog import build_verifier
from verihub.verifiers.entries import essentials


class Saved(NamedTuple):
    manifest: Record
    groups: Iterator[list[Record]]

    def environments(self, only: Sequence[str], cleanup: ExitStack) -> dict[str, Environment]:
        """Build the environments with their original verifiers, whose left-out rows decide each task's index."""
        known = self.manifest["envs"]
        return {
            env_id: cleanup.enter_context(closing(Environment(env_id, EnvSpec.parse(known[env_id]["entry"], env_id))))
            for env_id in only or known
        }


def open_saved(source: Path, only: Sequence[str], step: int | None) -> Saved:
    """Open the replies of an evaluation, or of a run's evaluation at `step`, which by default is its last."""
    saved = _open_evaluation(source, step) if EvalFolder(source).manifest.exists() else _open_run(source, step)
    if unknown := [env_id for env_id in only if env_id not in saved.manifest["envs"]]:
        raise InputError(f"{source}: {unknown_name('environment', unknown[0], saved.manifest['envs'])}")
    return saved


def rescore(
    source: Path,
    entry: Mapping[str, Any] | None,
    out: Path,
    only: Sequence[str],
    step: int | None,
    cot: CotSettings | None = None,
) -> Record:
    """Write a new evaluation of saved replies, graded by the verifier `entry`.

    With no entry, they keep their verdicts.
    """
    if entry is None and cot is None:
        raise InputError("name another verifier with --verifier, or a judge of the reasoning with --cot-judge")
    if EvalFolder(out).manifest.exists():
        raise InputError(f"{out} already holds an evaluation. Choose another --out.")
    EvalFolder(out).require_unused()
    saved = open_saved(source, only, step)
    known = saved.manifest["envs"]
    with ExitStack() as cleanup:
        grader = None if entry is None else (entry, cleanup.enter_context(closing(build_verifier(entry))))
        judge = cleanup.enter_context(closing(CotJudge(cot))) if cot else None
        envs = saved.environments(only, cleanup)
        for env in envs.values() if grader else ():
            refuse_if_seen_executing(env.id, "verifier", entry or {}, functools.partial(env.tasks, "all"))
        groups = (group for group in saved.groups if group[0]["env"] in envs)
        with atomic_folder(out) as partial:
            folder, origin = EvalFolder(partial), {"rescored_from": str(source)}

            async def run() -> Record:
                judged = await judge.start() if judge else {}
                changed = await _rescore(groups, envs, grader[1], folder) if grader else _copy(groups, envs, folder)
                described = {
                    env_id: (_described(env, known[env_id], *grader) if grader else _as_it_was(env, known[env_id]))
                    | judged
                    for env_id, env in envs.items()
                }
                manifest = {**saved.manifest, "envs": described, **origin, **location(EvalFolder(out))}
                write_record(folder.manifest, with_rows_kept(manifest, partial))
                if judge:
                    await judge.add_votes(folder, envs)
                return {**await summary_of(folder, envs, grader), **origin, "changed": changed}

            write_record(folder.summary, asyncio.run(run()))
    return read_record(EvalFolder(out).summary)


def _as_it_was(env: Environment, earlier: Record) -> Record:
    """An environment's earlier description, with the fields added that only an evaluation's manifest has."""
    return earlier if "domain" in earlier else earlier | describe_env(env, env.verifier)


def _copy(groups: Iterator[list[Record]], envs: Mapping[str, Environment], folder: EvalFolder) -> int:
    """Copy the episodes with their verdicts, and add the ballots that a run's episodes lack."""
    for group in groups:
        verifier = envs[group[0]["env"]].verifier
        folder.append("episodes", [each if "ballot" in each else with_ballot(each, verifier) for each in group])
    return 0


def _described(env: Environment, earlier: Record, entry: Mapping[str, Any], verifier: Verifier) -> Record:
    """Describe an environment under its new verifier. A `hacked` label is kept only if the verifier is the same."""
    was_graded_by = earlier.get("rescored_with", env.spec.verifier)
    is_same = essentials(entry) == essentials(was_graded_by)
    return describe_env(env, verifier) | {
        "verifier": digest(entry, verifier.revision),
        "rescored_with": dict(entry),
        "passed_over": earlier.get("passed_over", 0),
        "marks": {name: mark for name, mark in earlier.get("marks", {}).items() if is_same or name != "hacked"},
    }


def _open_evaluation(path: Path, step: int | None) -> Saved:
    if step is not None:
        raise InputError(f"--step is for a training run, and {path} is an evaluation")
    folder = EvalFolder(path)
    manifest = saved_manifest(folder)
    wanted = manifest["settings"]["samples"] * sum(len(env.get("asked", ())) for env in manifest["envs"].values())
    if (saved := sum(map(len, summarised_groups(folder)))) < wanted:
        raise InputError(f"{path} has only {saved} of its {wanted} replies. Repeat its `verihub eval` to finish it.")
    return Saved(manifest, summarised_groups(folder))


def _open_run(path: Path, step: int | None) -> Saved:
    run = RunFolder(path)
    if not run.manifest.exists():
        raise InputError(f"{path} holds neither an evaluation nor a training run. For a file, use `verihub score`.")
    evals = {record["step"]: record["envs"] for record in run.read("evals")}
    revision, steps, hacked = read_record(run.manifest)["model_revision"], list(evals), hacks(run)
    if not steps or step not in (None, *steps):
        raise InputError(f"{path} has held-out replies for these steps: {', '.join(map(str, steps)) or 'none'}")
    step, recipe = steps[-1] if step is None else step, saved_recipe(run)
    manifest = {
        "settings": {"model": f"{path} at step {step}", "samples": recipe.eval.samples},
        "model_revision": revision,
        "envs": {
            env_id: {
                "entry": choice.entry_changes(),
                "passed_over": evals[step][env_id].get("passed_over", 0),
                "marks": {"hacked": hacked[env_id]} if env_id in hacked else {},
            }
            for env_id, choice in recipe.envs.items()
        },
    }
    return Saved(manifest, saved_groups(run.log_path("eval_episodes"), lambda record: record["step"] == step))


async def _rescore(
    groups: Iterator[list[Record]], envs: Mapping[str, Environment], verifier: Verifier, folder: EvalFolder
) -> int:
    """Grade the replies again, and return how many rewards changed. Ungraded replies do not count."""
    changed = 0
    async for records in regraded(groups, envs, verifier):
        folder.append("episodes", [with_ballot(record, verifier) for record in records])
        changed += sum(record["graded"] and record["reward"] != record["earlier_reward"] for record in records)
    return changed
