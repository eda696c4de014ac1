"""Everything that a run needs short of weights, checked cheapest first."""

import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractAsyncContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from verihub.core.errors import InputError, require_extra
from verihub.core.runfolder import RunFolder, read_record
from verihub.envs.environment import Environment
from verihub.envs.overlap import NEAR_COPIES, WHOLE_PROMPTS, Overlap
from verihub.envs.spec import EnvSpec
from verihub.models.renderers.templates import PROMPT_DATE, stored_wording
from verihub.monitor.monitor import Monitor
from verihub.rollout.mixture import Draw, Mixture
from verihub.rollout.prompter import Prompter
from verihub.rollout.templates import Template
from verihub.scoring.held_out import held_out_draws, note_shortfall
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.planning.hardware import ClusterNode, cluster_nodes, this_node
from verihub.trainer.state.manifest import begun_on, revisions_for
from verihub.trainer.state.revisions import Revisions, pinned_recipe
from verihub.trainer.workers.group import WorkerGroup
from verihub.trainer.workers.plan import Plan, make_plan
from verihub.verifiers.entries import require_judge

if TYPE_CHECKING:
    from verihub.models.tokenizer import Tokenizer

logger = logging.getLogger(__name__)


class Placement(Protocol):
    """Where a run's workers live: this process, or Ray."""

    def open(self, plan: Plan, envs: Mapping[str, Environment]) -> None: ...

    def workers(
        self, plan: Plan, tokenizer: "Tokenizer", sync_folder: Path
    ) -> AbstractAsyncContextManager[WorkerGroup]: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Setup:
    envs: Mapping[str, Environment]
    tokenizer: "Tokenizer"
    prompter: Prompter
    held_out: list[Draw]
    placement: Placement
    plan: Plan
    monitor: Monitor
    overlap: Overlap
    revisions: Revisions
    """The commits that were settled before, to which the plan's recipe is pinned."""

    def mixture(self) -> Mixture:
        recipe = self.plan.recipe
        sizes = {env_id: len(self.envs[env_id].tasks("train")) for env_id, weight in recipe.weights.items() if weight}
        levels = {
            env_id: _levels(self.envs[env_id], choice.max_difficulty)
            for env_id, choice in recipe.envs.items()
            if choice.max_difficulty
        }
        return Mixture(recipe.weights, sizes, recipe.seed, self.prompter.fits, recipe.mixture, levels, self.overlap)


def _levels(env: Environment, hardest: int) -> tuple[int, int]:
    first = env.spec.tasks.get("difficulty", 1)
    if not (isinstance(first, int) and 1 <= first <= hardest):
        raise InputError(f"{env.id}: its difficulty, {first!r}, must be a whole number from 1 to its max_difficulty")
    env.tasks("train", hardest)[0]  # A generator that has no such level fails now, and not hours into the run.
    return first, hardest


@contextmanager
def set_up(recipe: Recipe, folder: RunFolder | None = None, revisions: Revisions | None = None) -> Iterator[Setup]:
    """Check a run and build its parts. Commits come from its `folder`, or else `revisions`, or else its study."""
    _require_extras(recipe)
    runs = _with_its_study(folder) if folder else []
    revisions = {**revisions_for([recipe], runs), **(revisions or {}), **revisions_for([recipe], runs[:1])}
    recipe = pinned_recipe(recipe, revisions)
    with ExitStack() as stack:
        envs = {
            env_id: stack.enter_context(closing(Environment(env_id, EnvSpec.parse(choice.entry_changes(), env_id))))
            for env_id, choice in recipe.envs.items()
        }
        earlier = _begun(folder) if folder else None
        if earlier:
            _split_as_stored(envs, earlier, is_own=earlier is folder)
        for env_id, env in envs.items():
            require_judge(env_id, env.spec.verifier)
            env.tasks("train" if recipe.weights[env_id] else "test")  # A bad file shows before torch loads.
        trained = {env_id: env for env_id, env in envs.items() if recipe.weights[env_id]}
        monitor = stack.enter_context(closing(Monitor(trained, recipe.monitor)))
        if any(each.correction for each in recipe.algorithms) and not monitor.references:
            raise InputError("algorithm.correction needs an environment with a `reference`, to measure error rates by")
        from verihub.models.tokenizer import Tokenizer, model_shape

        tokenizer = Tokenizer(recipe.model, recipe.revision, recipe.first_adapter)
        if earlier:
            tokenizer.template_wording = stored_wording(read_record(earlier.manifest))
        eval_tokens = {name: sampling.max_tokens for name, sampling in recipe.eval_samplings.items()}
        reply_tokens = {name: max(recipe.longest_reply_of(name), eval_tokens[name]) for name in envs}
        prompt_tokens = _prompt_limits(tokenizer, recipe.rollout.max_prompt_tokens, reply_tokens)
        begun = begun_on(folder) if folder else None
        templates = {
            name: Template(recipe.template_of(name), tokenizer, recipe.template_args, begun or PROMPT_DATE)
            for name in recipe.envs
        }
        prompter = Prompter(envs, templates, prompt_tokens, _prompt_limits(tokenizer, sys.maxsize, eval_tokens))
        evaluated = _evaluated(envs) if recipe.eval.tasks else []
        held_out = [
            draw
            for env in evaluated
            for draw in held_out_draws(prompter, env, recipe.eval.tasks, recipe.seed, variants=not begun)
        ]
        for name in evaluated if recipe.eval.tasks != type(recipe.eval)().tasks else ():
            note_shortfall(prompter, name, recipe.eval.tasks)
        rule = read_record(earlier.manifest).get("overlap_rule", WHOLE_PROMPTS) if earlier else NEAR_COPIES
        overlap = Overlap(envs, trained, [draw.id for draw in held_out], lambda at: prompter.prepare(at)[0], rule)

        shape = model_shape(recipe.model, recipe.revision)
        longest = max(prompter.held_out_room(eval_tokens), *(prompt_tokens[e] + reply_tokens[e] for e in envs))
        placement = stack.enter_context(closing(_placement(recipe)))
        setup = Setup(
            envs,
            tokenizer,
            prompter,
            held_out,
            placement,
            make_plan(recipe, shape, longest, _nodes(recipe)),
            monitor,
            overlap,
            revisions,
        )
        setup.mixture().check()
        yield setup


def _prompt_limits(tokenizer: "Tokenizer", wanted: int, reply_tokens: Mapping[str, int]) -> dict[str, int]:
    """Each environment's own limit on prompts, so that long replies in one take no room from another."""
    limits = {}
    for env, tokens in reply_tokens.items():
        try:
            limits[env] = tokenizer.prompt_limit(wanted, tokens)
        except InputError as error:
            raise InputError(f"{env}: {error}") from None
    return limits


def _evaluated(envs: Mapping[str, Environment]) -> list[str]:
    """The environments to evaluate. One with a single task, as a mixed file may have, cannot hold any out."""
    lone = [name for name, env in envs.items() if env.size("train") == 1 and not env.size("test")]
    if not lone or len(lone) == len(envs):
        return list(envs)
    logger.warning("%s: one task is too few to hold any out, so there is no held-out score.", ", ".join(lone))
    return [name for name in envs if name not in lone]


def _require_extras(recipe: Recipe) -> None:
    require_extra("train", "training")
    if any(choice.agent for choice in recipe.envs.values()):
        require_extra("serve", "an agent")
    if recipe.engine.backend == "vllm":
        require_extra("vllm", "engine.backend=vllm")
        if recipe.engine.options:
            from verihub.engines.vllm.replica import import_vllm

            import_vllm(recipe.engine)
    if recipe.learner.backend == "deepspeed":
        require_extra("deepspeed", "learner.backend=deepspeed")
    for tracker in ("tensorboard", "wandb"):
        if getattr(recipe.log, tracker):
            require_extra(tracker, f"log.{tracker}")
    if recipe.uses_ray:
        require_extra("ray", "a run of several processes")


def _with_its_study(folder: RunFolder) -> list[RunFolder]:
    in_study = (folder.path.parent.parent / "study.json").is_file()
    return [folder, *(map(RunFolder, sorted(folder.path.parent.glob("*"))) if in_study else ())]


def _begun(folder: RunFolder) -> RunFolder | None:
    """This run or another of its study that has begun, whose splits, overlap rule and wording must be kept."""
    return next((run for run in _with_its_study(folder) if run.manifest.is_file()), None)


def _split_as_stored(envs: Mapping[str, Environment], begun: RunFolder, *, is_own: bool) -> None:
    for env_id, hashes in read_record(begun.manifest)["envs"].items():
        if env_id in envs:
            envs[env_id].split_as_stored(hashes["tasks"], begun, keeps_rivals=is_own)


def _nodes(recipe: Recipe) -> list[ClusterNode]:
    """The machines of the run. The placement has joined any cluster by now."""
    settings = recipe.ray_settings
    return cluster_nodes(recipe.device, settings.wait_seconds) if settings.address else [this_node(recipe.device)]


def _placement(recipe: Recipe) -> Placement:
    if recipe.uses_ray:
        from verihub.trainer.workers.ray.placement import RayPlacement

        return RayPlacement(recipe.ray_settings)
    from verihub.trainer.workers.local import LocalPlacement

    return LocalPlacement()
