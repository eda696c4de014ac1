"""Set a run up, cheapest checks first, and see it through."""

import asyncio
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from verihub.core.errors import InputError, VerihubError, require_extra
from verihub.core.runfolder import RunFolder, atomic_folder, read_record, write_record
from verihub.envs.environment import Environment
from verihub.envs.spec import EnvSpec
from verihub.rollout.collector import Collector
from verihub.rollout.evaluation import held_out_draws
from verihub.rollout.mixture import Mixture
from verihub.rollout.prompter import Prompter
from verihub.rollout.templates import Template
from verihub.trainer import manifest
from verihub.trainer.checkpoints import Checkpoints
from verihub.trainer.held_out import HeldOut
from verihub.trainer.interrupts import cancel_on_signal
from verihub.trainer.loop import Loop
from verihub.trainer.metrics import Record
from verihub.trainer.protocols import Learner, Watcher
from verihub.trainer.recipe import Recipe

if TYPE_CHECKING:
    from verihub.engines.tokenizer import Tokenizer


class Interrupted(VerihubError):
    """The run was stopped by a signal, and its last whole step is saved."""


def train(recipe: Recipe, out: Path, *, resume: bool = False, watcher: Watcher | None = None) -> Record:
    """Train, and return the summary."""
    require_extra("train", "training")
    folder = RunFolder(out)
    resume = resume and folder.manifest.exists()  # So that a job script can always pass --resume.
    if resume:
        manifest.check_same_recipe(folder, recipe)
        reached = Checkpoints(folder, recipe.checkpoint.keep).latest_step or 0
        if reached > recipe.steps:
            raise InputError(f"{out} has reached step {reached}, which is past steps={recipe.steps}")
        if folder.summary.exists() and (summary := read_record(folder.summary))["steps"] == recipe.steps:
            return summary
    else:
        folder.require_unused()
    with ExitStack() as stack:
        envs = {}
        for env_id, choice in recipe.envs.items():
            envs[env_id] = Environment(env_id, EnvSpec.parse(choice.entry_changes(), env_id))
            stack.callback(envs[env_id].close)
        return asyncio.run(_train(recipe, envs, folder, resume, watcher or Watcher()))


async def _train(
    recipe: Recipe, envs: Mapping[str, Environment], folder: RunFolder, resume: bool, watcher: Watcher
) -> Record:
    sizes = {env_id: len(envs[env_id].tasks("train")) for env_id, weight in recipe.weights.items() if weight}
    watcher.phase("starting verifiers")
    await asyncio.gather(*(env.verifier.start() for env in envs.values()))

    watcher.phase("loading the model")
    from verihub.engines.policy import load_policy
    from verihub.engines.tokenizer import Tokenizer
    from verihub.engines.torch_engine import TorchEngine
    from verihub.trainer.learner import TorchLearner

    tokenizer = Tokenizer(recipe.model, recipe.revision)
    reply_tokens = max(recipe.rollout.max_tokens, recipe.eval_sampling.max_tokens)
    prompt_tokens = _prompt_limit(recipe, tokenizer, reply_tokens)
    templates = {
        env_id: Template(choice.template or recipe.template, tokenizer) for env_id, choice in recipe.envs.items()
    }
    prompter = Prompter(envs, templates, prompt_tokens)
    evaluated = list(envs) if recipe.eval.tasks else []
    draws = [draw for env in evaluated for draw in held_out_draws(prompter, env, recipe.eval.tasks, recipe.seed)]
    made_from = manifest.sources(tokenizer.revision, envs)
    if resume:
        manifest.check_same_sources(folder, made_from)

    with folder.locked():
        if not resume:
            folder.require_unused()
        policy = load_policy(recipe, prompt_tokens + reply_tokens, recipe.seed)
        learner = TorchLearner(policy, recipe)
        engine = TorchEngine(policy, tokenizer, recipe.engine)
        collector = Collector(engine, prompter, grade_truncated=recipe.rollout.grade_truncated)
        held_out = HeldOut(recipe, folder, collector, draws)
        if resume:
            manifest.write_recipe(folder, recipe)
        else:
            manifest.write_manifest(folder, recipe, made_from)
        mixture = Mixture(recipe.weights, sizes, recipe.seed, prompter.fits)
        loop = Loop(recipe, folder, mixture, collector, held_out, learner, watcher)
        try:
            with cancel_on_signal():
                await loop.run()
        except asyncio.CancelledError:
            raise Interrupted(f"stopped after step {loop.step}, which is saved") from None
        watcher.phase("exporting the model")
        _export(recipe, folder, learner, tokenizer)
        write_record(folder.summary, held_out.summary())
    return read_record(folder.summary)


def _prompt_limit(recipe: Recipe, tokenizer: "Tokenizer", reply_tokens: int) -> int:
    context = tokenizer.context_length
    if context is not None and reply_tokens >= context:
        raise InputError(
            f"replies of {reply_tokens} tokens leave no room for a prompt in the {context} that "
            f"{recipe.model} can read. Lower rollout.max_tokens."
        )
    return (
        min(recipe.rollout.max_prompt_tokens, context - reply_tokens) if context else recipe.rollout.max_prompt_tokens
    )


def _export(recipe: Recipe, folder: RunFolder, learner: Learner, tokenizer: "Tokenizer") -> None:
    if recipe.lora:
        with atomic_folder(folder.adapter) as partial:
            learner.export_adapter(partial)
    with atomic_folder(folder.model) as partial:
        learner.export_model(partial)
        tokenizer.save(partial)
