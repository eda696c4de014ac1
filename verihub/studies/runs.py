"""A study's runs: where each lives, which are done, and what the rest will cost."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from verihub.auditing.quick import quick_audits
from verihub.core.errors import InputError
from verihub.core.hashing import digest
from verihub.core.runfolder import RunFolder, read_record, write_record
from verihub.data.given_rows import without_rows_folder
from verihub.models.settings import ModelSettings
from verihub.rollout.shares import MixtureSettings
from verihub.studies.design import MAX_RUNS, Changes, Design
from verihub.studies.known_runs import KnownRuns
from verihub.studies.sizes import most_episodes, stage_lengths
from verihub.trainer.config.recipe import PLACE_KEYS, Recipe
from verihub.trainer.methods.chain import Methods
from verihub.trainer.run import is_finished
from verihub.trainer.setup import set_up
from verihub.trainer.state import manifest
from verihub.trainer.state.revisions import Revisions

_BYTES_KEPT = {"logs": 0, "model": 4, "checkpoint": 28}

Audits = dict[str, dict[str, Any]]
"""What the quick audit found, by `Run.entry_key`."""


@dataclass(frozen=True)
class Run:
    arm: str
    recipe: Recipe
    path: Path
    revisions: Revisions = field(default_factory=dict)
    """The commits that the study's file or its earlier runs have settled."""

    @property
    def label(self) -> str:
        return f"{self.arm}, seed {self.recipe.seed}"

    @property
    def is_finished(self) -> bool:
        return is_finished(self.recipe, RunFolder(self.path))

    def entry_key(self, env: str) -> str:
        """A hash that is equal for runs with the same tasks and verifier under this id."""
        return digest(env, self.recipe.envs[env].entry_changes())

    def note_audits(self, audits: Audits) -> None:
        """Save this run's part of the study's audits in its manifest, so that its model's scores are labelled."""
        trained = (env for env, weight in self.recipe.weights.items() if weight)
        if own := {env: audits[key] for env in trained if audits.get(key := self.entry_key(env))}:
            path = RunFolder(self.path).manifest
            write_record(path, read_record(path) | {"audits": own})

    @property
    def starting_point(self) -> str:
        """A hash that is equal for runs whose first evaluations are the same."""
        recipe, rollout = self.recipe, self.recipe.rollout
        settings = recipe.model_dump(include={*ModelSettings.model_fields, "seed", "template", "engine", "eval"})
        settings |= recipe.model_dump(include={"template_args"}, exclude_defaults=True)
        settings |= recipe.log.model_dump(include={"reflection_words"})
        envs = {name: [env.template, env.model_dump(exclude=set(PLACE_KEYS))] for name, env in recipe.envs.items()}
        limits = rollout.max_prompt_tokens, list(map(recipe.longest_reply_of, envs)), rollout.grade_truncated
        return digest(settings, list(envs.items()), list(recipe.eval_samplings.values()), limits)


def plan_runs(design: Design, arms: Mapping[str, Changes], out: Path) -> list[Run]:
    """A run for each arm and seed. Its folder's name ends in a hash of its recipe, so an unchanged run is reused."""
    seeds = design.settings.seeds
    if len(arms) * len(seeds) > MAX_RUNS:
        raise InputError(f"the study has {len(arms) * len(seeds):,} runs, and the limit is {MAX_RUNS:,}")
    known: dict[str, Path] = {}
    for name in design.settings.reuse:
        if not (other := design.folder / Path(name).expanduser() / "runs").is_dir():
            raise InputError(f"reuse: {other.parent} holds no study")
        known |= {path.name[-12:]: path for path in other.resolve().iterdir() if RunFolder(path).summary.exists()}
    known |= {path.name[-12:]: path for path in (out / "runs").glob("*")}
    recipes = {arm: design.recipe(arm, changes) for arm, changes in arms.items()}
    moved = KnownRuns(sorted(known.values(), key=lambda path: path.parent != out / "runs"))
    runs = []
    for seed in seeds:
        for arm, recipe in recipes.items():
            monitor = recipe.monitor.model_copy(update={"audit": False})  # `check_runs` does that once for all.
            seeded = recipe.model_copy(update={"seed": seed, "monitor": monitor})
            key = digest(without_rows_folder(seeded.departures()), list(seeded.envs))[:12]
            slug = re.sub(r"[^\w.+=]+", "-", arm, flags=re.ASCII).strip("-.")[:60] or "run"
            if key not in known:
                name = f"{slug}-seed{seed}"
                known[key] = moved.find(seeded, name) or out / "runs" / f"{name}-{key}"
            runs.append(Run(arm, seeded, known[key]))
    begun = manifest.revisions_for(recipes.values(), (RunFolder(run.path) for run in runs))
    return [replace(run, revisions={**begun, **design.settings.revisions}) for run in runs]


def to_do(runs: Sequence[Run]) -> list[Run]:
    """The unfinished runs. Arms with the same recipe share one run."""
    return [run for run in {run.path: run for run in runs}.values() if not run.is_finished]


def check_runs(runs: Sequence[Run], audit: bool) -> Audits:
    """Check that each arm can start, and that each reused run had today's model, tasks and verifiers."""
    audits: Audits = {}
    for arm in dict.fromkeys(run.arm for run in runs):
        own = [run for run in runs if run.arm == arm]
        begun = [folder for run in own if (folder := RunFolder(run.path)).manifest.exists()]
        with (
            set_up(own[0].recipe, RunFolder(own[0].path), own[0].revisions) as setup,
            closing(Methods(setup)) as methods,
        ):
            keys = {env: own[0].entry_key(env) for env, weight in own[0].recipe.weights.items() if weight}
            wanted = [env for env, key in keys.items() if audit and key not in audits]
            if wanted or to_do(own):
                found = quick_audits(setup.envs.values(), wanted)
                audits |= {keys[env]: dict(found.get(env, {})) for env in wanted}
            if begun:
                for env in setup.envs.values():
                    asyncio.run(env.start())
                made_from = manifest.sources(setup.tokenizer.revision, setup.envs, own[0].recipe)
                made_from["methods"] = methods.fingerprints()
                for folder in begun:
                    manifest.check_same_sources(folder, made_from, setup.envs)
    return audits


def cost(runs: Sequence[Run], keep: str) -> dict[str, Any]:
    """The cost of the unfinished runs. Tokens are an upper bound, unless dynamic sampling or a method draws more."""
    from verihub.models.tokenizer import model_shape

    left = to_do(runs)
    total = dict.fromkeys(("episodes", "tokens", "evaluation_replies", "bytes"), 0)
    evaluated = {run.starting_point for run in runs if run.is_finished}
    models = {(run.recipe.model, run.recipe.revision) for run in left}
    parameters = {model: model_shape(*model).parameters for model in models}
    for run in left:
        recipe, budget = run.recipe, run.recipe.budget
        episodes = sum(steps * most_episodes(staged) for steps, staged in stage_lengths(recipe))
        if budget.episodes:  # The step that reaches a budget is taken whole, and a method makes steps differ in size.
            last = max(map(most_episodes, recipe.by_stage)) - 1 if any(a.sections for a in recipe.algorithms) else 0
            episodes = min(episodes, budget.episodes + last)
        total["episodes"] += episodes
        total["tokens"] += min(_most_tokens(recipe, episodes), budget.tokens or 1 << 62)
        on_the_way = (recipe.steps - 1) // recipe.eval.every if recipe.eval.every else 0
        evaluations = 1 + on_the_way + (run.starting_point not in evaluated)
        evaluated.add(run.starting_point)
        total["evaluation_replies"] += evaluations * len(recipe.envs) * recipe.eval.tasks * recipe.eval.samples
        total["bytes"] += _BYTES_KEPT[keep] * parameters[recipe.model, recipe.revision]
    distinct = len({run.path for run in runs})
    return {"runs": distinct, "finished": distinct - len(left), **total, "seconds": seconds_left(runs)}


def _most_tokens(recipe: Recipe, episodes: int) -> int:
    """An upper bound on the tokens. If the shares can move, every episode is taken to have the longest limit."""
    if recipe.stages or recipe.algorithm.dynamic_sampling or recipe.mixture != MixtureSettings():
        return episodes * recipe.longest_reply
    limits = list(map(recipe.longest_reply_of, recipe.weights))
    return round(episodes * fmean(limits, list(recipe.weights.values())))


def seconds_left(runs: Sequence[Run]) -> float | None:
    """The time that the unfinished runs take one after another, at the pace of the finished ones."""
    taken = [read_record(path)["seconds"] for run in runs if (path := run.path / "timing.json").exists()]
    return fmean(taken) * len(to_do(runs)) if taken else None
