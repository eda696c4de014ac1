"""See a run through: check it, start it, restart it when a learner dies, and export the result."""

import asyncio
import copy
import json
import logging
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, chdir, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from verihub.auditing.quick import quick_audits
from verihub.core.errors import InputError, VerihubError
from verihub.core.runfolder import RunFolder, read_record, remove_folder, write_record, write_text
from verihub.core.types import Record
from verihub.judges.shared import meters
from verihub.models.kernels.allocator import release_freed_memory
from verihub.rollout.collector import Collector
from verihub.rollout.sources import GroupSource
from verihub.trainer.callback import Callback
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.freshness import Freshness
from verihub.trainer.held_out import HeldOut, run_summary
from verihub.trainer.likelihood import PolicyLikelihood
from verihub.trainer.loop import Loop
from verihub.trainer.methods.chain import Methods
from verihub.trainer.metrics.trackers import Tracked
from verihub.trainer.monitor_hook import MonitorHook
from verihub.trainer.setup import Setup, set_up
from verihub.trainer.state import manifest
from verihub.trainer.state.checkpoints import Checkpoints
from verihub.trainer.state.interrupts import cancel_on_signal, exit_as_error
from verihub.trainer.state.progress import Progress
from verihub.trainer.state.revisions import Revisions
from verihub.trainer.state.rewind import go_back, resume_step
from verihub.trainer.workers.group import LearnerLost

logger = logging.getLogger(__name__)


class Interrupted(VerihubError):
    """The run was stopped by a signal, and its last whole step is saved."""


@dataclass(frozen=True)
class Savings:
    """Work that a study's run can be spared."""

    twin: RunFolder | None = None
    """A run whose first evaluation is this one's too."""
    keeps_weights: bool = True
    revisions: Revisions | None = None
    """The commits that its study has settled on."""


@contextmanager
def _whatever_user_code_does() -> Iterator[None]:
    """Guard against user code that changes the working folder, or that calls `sys.exit` as if all were well."""
    with chdir(Path.cwd()), exit_as_error():
        yield


@_whatever_user_code_does()
def train(
    recipe: Recipe,
    out: Path,
    *,
    resume: bool = False,
    rewind: bool = False,
    callback: Callback | None = None,
    savings: Savings | None = None,
) -> Record:
    """Train, and return the summary. With `rewind`, a resume may pass over a checkpoint that is damaged or gone."""
    folder, callback, savings = RunFolder(out), callback or Callback(), savings or Savings()
    resume = _check_folder(recipe, folder, resume)
    lacks_model = savings.keeps_weights and not folder.model.exists()
    if resume and is_finished(recipe, folder) and not lacks_model:
        return read_record(folder.summary)
    callback.phase("checking the recipe")
    with (
        set_up(recipe, folder, savings.revisions) as setup,
        closing(Methods(setup)) as methods,
        folder.locked(),
        closing(Tracked(callback, recipe, folder)) as callback,
    ):
        from verihub.trainer.export.checks import check_export
        from verihub.trainer.export.model import export

        if resume := _check_folder(recipe, folder, resume):  # Again, now that no other process can change it.
            _check_checkpoints(recipe, folder, rewind)
        check_export(setup.plan, setup.tokenizer, folder if savings.keeps_weights else None, with_weights=True)
        audits = _quick_audits(recipe, setup, folder if resume else None, callback)
        setup.placement.open(setup.plan, setup.envs)
        noted = {"left_out": setup.overlap.left_out}
        begun_with = noted | audits | {"overlap_rule": setup.overlap.rule}
        begun_with["template_wording"] = setup.tokenizer.template_wording
        steps = asyncio.run(_Run(recipe, setup, methods, folder, callback, savings, begun_with, rewind).train())
        if savings.keeps_weights:
            callback.phase("exporting the model")
            release_freed_memory()  # The learner's, before a second model is loaded.
            trained = recipe.model_copy(update={"dtype": setup.plan.recipe.dtype})
            export(trained, Checkpoints(folder).path(steps), folder, setup.tokenizer)
        folder.sync_logs()
        summary = run_summary(folder, steps, recipe.rollout.group_size)
        write_record(folder.summary, {**summary, **noted})
    return read_record(folder.summary)


def is_finished(recipe: Recipe, folder: RunFolder) -> bool:
    if not folder.summary.exists():
        return False
    summary = read_record(folder.summary)
    return recipe.is_over(summary["steps"], summary.get("spent", {}))


@_whatever_user_code_does()
def dry_run(
    recipe: Recipe, out: Path | None, *, resume: bool = False, rewind: bool = False, callback: Callback | None = None
) -> list[str]:
    """Make every check that needs no weights, and describe the run. Nothing is written."""
    folder = None if out is None else RunFolder(out)
    resumed = folder if folder and _check_folder(recipe, folder, resume) else None
    with set_up(recipe, folder) as setup:
        from verihub.models.policy import check_tensors
        from verihub.trainer.export.checks import check_export

        Methods(setup).close()
        if resumed:
            manifest.check_same_model(resumed, setup.tokenizer.revision)
        if resumed and not is_finished(recipe, resumed):
            _check_checkpoints(recipe, resumed, rewind)
        if any(Path(recipe.model).glob("*.safetensors")):
            check_tensors(recipe)
        check_export(setup.plan, setup.tokenizer, folder, with_weights=False)
        _quick_audits(recipe, setup, resumed, callback or Callback())
        lines, shares = [f"model: {recipe.model}", *setup.plan.describe()], setup.mixture().shares
        stages = enumerate(zip(recipe.stages, recipe.algorithms, strict=False), 1)
        lines += [f"stage {n}: {stage.steps} steps of {algorithm.preset}" for n, (stage, algorithm) in stages]
        for env_id, env in setup.envs.items():
            if not env.verifier.loads_model:
                asyncio.run(env.start())
            trained = (
                f"{'in stages' if recipe.stages else f'{shares[env_id]:.0%} of the mixture'}, "
                f"{setup.overlap.describe(env_id)}"
                if env_id in shares
                else "not trained on"
            )
            lines.append(f"{env_id}: {trained}, {sum(draw.id.env == env_id for draw in setup.held_out)} held out")
    return lines


def _quick_audits(recipe: Recipe, setup: Setup, resumed: RunFolder | None, callback: Callback) -> Record:
    """What to add to the manifest. Code that executes replies is refused even where no audit is due."""
    is_due = recipe.monitor.audit and not (resumed and "audits" in read_record(resumed.manifest))
    audited = [env_id for env_id, weight in recipe.weights.items() if weight and is_due]
    found = quick_audits(
        setup.envs.values(), audited, lambda done, total: callback.phase(f"auditing verifiers, {done} of {total} done")
    )
    return {"audits": found} if is_due else {}


def _check_folder(recipe: Recipe, folder: RunFolder, resume: bool) -> bool:
    """Whether there is a run to resume. With none, --resume starts one, so a job script can always pass it."""
    if not (resume and folder.manifest.exists()):
        folder.require_unused()
        return False
    manifest.check_same_recipe(folder, recipe)
    return True


def _check_checkpoints(recipe: Recipe, folder: RunFolder, rewind: bool) -> None:
    if (reached := resume_step(folder, rewind) or 0) > recipe.steps:
        raise InputError(f"{folder.path} has reached step {reached}, which is past steps={recipe.steps}")


@dataclass
class _Run:
    _recipe: Recipe
    _setup: Setup
    _methods: Methods
    _folder: RunFolder
    _callback: Callback
    _savings: Savings
    _noted: Record
    """Further keys for the manifest, beside what the run is made from."""
    _rewind: bool

    async def train(self) -> int:
        """Returns the last step."""
        try:
            with cancel_on_signal(), exit_as_error(), ExitStack() as cleanup:
                return await self._train_through_faults(cleanup)
        except asyncio.CancelledError:
            if not self._folder.manifest.exists():
                raise KeyboardInterrupt from None
            raise Interrupted(f"stopped, with step {Checkpoints(self._folder).latest_step or 0} saved") from None
        finally:
            self._methods.close()
            remove_folder(self._folder.sync)

    async def _train_through_faults(self, cleanup: ExitStack) -> int:
        self._callback.phase("starting verifiers")
        await asyncio.gather(*(env.start() for env in self._setup.envs.values()))
        if self._recipe.monitor.episodes:
            await self._setup.monitor.start(needed=self._recipe.acts_on_monitor)
        self._sources = manifest.sources(self._setup.tokenizer.revision, self._setup.envs, self._recipe)
        # A copy is a second hold on the same model, which keeps its meter when a restart or a stage closes the method.
        judges = {name: cleanup.enter_context(closing(copy.copy(each))) for name, each in self._methods.judges.items()}
        found = self._methods.fingerprints() | {name: await judge.start() for name, judge in judges.items()}
        self._sources |= {"methods": found} if found else {}
        if self._folder.manifest.exists():
            manifest.check_same_sources(self._folder, self._sources, self._setup.envs)
        self._sources |= self._provenance()
        verifiers = [*(env.verifier for env in self._setup.envs.values()), *self._setup.monitor.references.values()]
        self._meters = meters([*(judge for verifier in verifiers for judge in verifier.judges), *judges.values()])
        for last in deque(self._folder.read("metrics"), maxlen=1) if self._meters else ():
            for name, meter in self._meters.items():  # A budget is for the whole run.
                meter.update(last.get("judges", {}).get(name, {}))
        checkpoints, restarts = Checkpoints(self._folder), 0
        while True:
            began_at = checkpoints.latest_step
            try:
                return await self._attempt(self._methods)
            except LearnerLost as loss:
                restarts = restarts + 1 if checkpoints.latest_step == began_at else 1
                task = asyncio.current_task()
                if restarts > self._recipe.max_restarts or (task and task.cancelling()):
                    raise
                logger.warning("%s. Starting the workers again from step %d.", loss, checkpoints.latest_step or 0)
                self._methods.close()
                self._methods = Methods(self._setup)

    def _provenance(self) -> Record:
        import torch

        setup, recipe = self._setup, self._recipe
        threads = setup.plan.threads if recipe.uses_ray else torch.get_num_threads()
        return manifest.provenance(setup.tokenizer.revision, setup.envs, recipe, setup.revisions, threads)

    async def _attempt(self, methods: Methods) -> int:
        setup, recipe = self._setup, self._setup.plan.recipe
        self._callback.phase("loading the model")
        async with setup.placement.workers(setup.plan, setup.tokenizer, self._folder.sync) as workers:
            # Only now, so that a run that cannot start leaves its folder free.
            if self._folder.manifest.exists():
                go_back(self._folder, resume_step(self._folder, self._rewind))
                manifest.note_resume(self._folder, self._recipe, self._sources | self._noted)
            else:
                manifest.write_manifest(self._folder, self._recipe, self._sources | self._noted)
                Checkpoints(self._folder).note_latest()
            if not self._folder.left_out.exists() and (rows := list(map(json.dumps, setup.overlap.records()))):
                write_text(self._folder.left_out, "\n".join([*rows, ""]))
            for env in setup.envs.values():
                if env.verifier.needs_policy:
                    env.verifier.use_policy(PolicyLikelihood(env, setup, workers))
            collector = Collector(
                workers.engine, setup.prompter, grade_truncated=recipe.rollout.grade_truncated, steps=recipe.steps
            )
            mixture = setup.mixture()
            monitor_hook = MonitorHook(recipe, setup.monitor, self._folder, mixture, self._callback)
            source = GroupSource(mixture, methods, recipe.rollout.group_size, recipe.samplings)
            held_out = HeldOut(recipe, self._folder, collector, setup.held_out, self._savings.twin)
            progress = Progress(
                recipe, self._folder, source, methods, workers, monitor_hook, self._callback, self._meters
            )
            freshness = Freshness(recipe, workers, setup.tokenizer)
            with methods.attached(self._folder, workers, mixture, collector):
                await Loop(
                    recipe, source, methods, workers, freshness, monitor_hook, held_out, progress, self._callback
                ).run()
                if self._savings.keeps_weights:
                    await progress.save()
            return progress.step
