"""A study's file, and the recipe of each of its runs."""

import copy
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, model_validator

from verihub.core.errors import InputError, unknown_name
from verihub.core.settings import Settings
from verihub.core.usercode import reference_to
from verihub.core.yamlfile import read_yaml
from verihub.data.given_rows import is_rows, rows_file
from verihub.envs.registry.registry import Registry
from verihub.studies.record import save_design
from verihub.studies.sizes import most_episodes, steps_to_sample
from verihub.trainer.config.recipe import Budget, Recipe
from verihub.trainer.config.recipe_files import (
    Override,
    apply_override,
    parse_override,
    read_settings,
    resolved,
    set_key,
)

BUILT_IN = {path.stem: path for path in sorted((Path(__file__).parent / "built_in").glob("*.yaml"))}
MAX_RUNS = 10_000
KINDS = ("transfer", "ablation", "search")

Changes = Mapping[str, Any] | Sequence[tuple[str, Any]]
"""Recipe keys, with dots, and their values. As pairs, a key may come again, and each is applied in its turn."""


class TransferSettings(Settings):
    """A transfer study trains on each domain alone and on mixtures, and scores every arm on every domain.

    Each domain gets a column of the tables. So does each environment of weight 0, and each environment of a domain
    that trains on several. The recipe cannot have stages.
    """

    domains: dict[str, list[str]] | None = None
    """Groups the recipe's environments into domains, as `{name: [ID, ...]}`. By default, environments are grouped by
    the `domain` of their registry entries."""
    mixtures: dict[str, dict[str, NonNegativeFloat] | list[str]] = Field(default_factory=dict)
    """Adds an arm for each named mixture. A mixture is a list of domains in equal shares, or a weight for each domain,
    as in `{mostly math: {math: 3, code: 1}}`."""
    all: bool = True
    """Adds the arm `all`, which trains on every domain in equal shares. `leave_one_out` needs that arm, so set both to
    false to leave it out."""
    leave_one_out: bool = True
    """Adds an arm for each domain that trains on all the other domains."""
    control: bool = False
    """Adds the arm `random rewards`, which trains on every domain with a coin toss for each reward. It shows how much
    of a change needs no real reward."""


class AblationSettings(Settings):
    """An ablation runs the recipe with different settings, and compares each arm with the first."""

    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    """Lists the values to try for some recipe keys, as in `{optimizer.lr: [1.0e-6, 3.0e-6]}`. Every combination is an
    arm, and is run once for each of `arms`."""
    arms: dict[str, dict[str, Any] | None] = Field(default_factory=dict)
    """Gives each arm's name and its changes to the recipe, as in `{plain: {}, with KL: {algorithm.kl_coef: 0.04}}`. A
    section such as `algorithm` is merged into the recipe's, while `envs` and `stages` replace the recipe's. If the
    recipe sets `steps`, give an arm with other stages its own `steps` too."""
    cumulative: bool = False
    """If true, each of `arms` also has the changes of the arms before it."""
    measures: list[str] = Field(default_factory=lambda: ["length_wrong", "length_right", "entropy"])
    """Names the training metrics to compare, each as its mean over the last quarter of the steps. Those of rewards are
    `reward`, `accuracy`, `all_right`, `all_wrong`, `no_signal`, `hinted.accuracy`, `extra.accuracy` and
    `derived.accuracy`, and those of replies are `length_right`, `length_wrong`, `truncated`, `extracted`, `answering`,
    `entropy`, `token_probability`, `reflection`, `accuracy_with_reflection` and `accuracy_without_reflection`. Those of
    the learner are `loss`, `value_loss`, `grad_norm`, `kl`, `clip_share`, `clipped_above`, `clipped_below`,
    `logprob_gap` and `staleness`."""


class MixtureSearchSettings(Settings):
    """A search trains on a few mixtures of the domains, predicts the best mixture from them, and then trains on it."""

    domains: dict[str, list[str]] | None = None
    """Groups the recipe's environments into domains, as `{name: [ID, ...]}`. By default, environments are grouped by
    the `domain` of their registry entries."""
    target: dict[str, NonNegativeFloat] | list[str] | None = None
    """Names the domains or environments whose mean change in score the search maximises, as a list or with a weight for
    each. By default, all domains count equally."""
    pairs: bool = False
    """With four domains or more, also trains on every pair of domains, which gives the prediction more to go on."""


class StudySettings(Settings):
    """A study file compares several versions of a recipe, called arms, on the same seeds and held-out tasks.

    It has exactly one of the sections `transfer`, `ablation` and `search`. Its paths start from its own folder.
    """

    recipe: str | dict[str, Any]
    """The recipe that every arm starts from: a built-in name, the path of a file, or the settings themselves."""
    set: dict[str, Any] = Field(default_factory=dict)
    """Changes the recipe for every arm, as in `{steps: 40, eval.samples: 4}`. A section is merged into the recipe's,
    but `envs` replaces the recipe's environments."""
    seeds: list[NonNegativeInt] = Field([1, 2, 3], min_length=1)
    """Each arm is trained once with each of these seeds. Use at least three, since fewer can seldom show a change."""
    budget: Budget = Budget()
    """Ends each run after it has sampled `{episodes: N}` or `{tokens: N}`, instead of after the recipe's `steps`. With
    stages, the last stage continues until the budget is spent, and a stage of given replies spends nothing. A method
    that samples fewer replies than the group size may end short of the budget."""
    revisions: dict[str, str] = Field(default_factory=dict)
    """Pins commits on the Hugging Face Hub, under keys such as `models/ID`, `judges/ID` and `datasets/ID`. By default,
    new runs use the commits of the runs that the study already has."""
    keep: Literal["logs", "model", "checkpoint"] = "model"
    """What a finished run keeps on disk: only its `logs`, its trained `model` too, or its `checkpoint` as well."""
    reuse: list[str] = Field(default_factory=list)
    """Lists the folders of other studies. A run that one of them has finished is not trained again."""
    effect: float | None = None
    """The change in score that you want to detect, such as 0.05 for five points of accuracy, or a negative number for
    forgetting. A dry run then says how many seeds or tasks that takes."""
    pilot: str | None = None
    """The scores from which to forecast what the study can detect. Give the folder of an evaluation, a run or a study
    with the same environment ids, or `base` to score the base model first. By default, the forecast uses any runs that
    the study already has."""
    seed_sd: NonNegativeFloat | None = None
    """The standard deviation of a change in score between seeds, if you know it. It is used only to forecast what the
    study can detect."""
    transfer: TransferSettings | None = None
    """Makes this a transfer study. Write `transfer: {}` for the default arms."""
    ablation: AblationSettings | None = None
    """Makes this an ablation, which needs a `grid` or `arms`."""
    search: MixtureSearchSettings | None = None
    """Makes this a search for the best mixture. Write `search: {}` for the defaults."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in KINDS) != 1:
            raise ValueError("give one of the sections `transfer`, `ablation` and `search`")
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds: one is there twice, and would count as two runs")
        if self.effect == 0:
            raise ValueError("effect: no study can detect a change of 0. Give the smallest that matters, such as 0.05")
        return self


def _read(name: str) -> tuple[dict[str, Any], Path]:
    """A study's settings, and the folder that their paths start from."""
    if (path := Path(name).expanduser().absolute()).is_file():
        return read_yaml(path), path.parent
    if name not in BUILT_IN:
        raise InputError(f"no file '{name}', and {unknown_name('built-in study', name, BUILT_IN)}")
    return read_yaml(BUILT_IN[name]), Path.cwd()


def as_text(value: object) -> str:
    """The name of a function or of in-memory rows, as the `default` of `json.dumps`."""
    if callable(value):
        return reference_to(value)[0]
    return rows_file(value).name if is_rows(value) and not isinstance(value, Iterator | set) else str(value)


class Design:
    def __init__(
        self, study: str | Mapping[str, Any], overrides: Sequence[Override] = (), registry: Path | None = None
    ) -> None:
        """Read a study. An override whose key is not a study's is applied to the recipe."""
        self.name = name = study if isinstance(study, str) else "the study"
        given, self.folder = _read(study) if isinstance(study, str) else (dict(study), Path.cwd())
        given |= {kind: {} for kind in KINDS if given.get(kind, False) in (None, True)}  # A section with no keys.
        changes = list(map(parse_override, overrides))
        own = {key for key, _ in changes if key.partition(".")[0] in StudySettings.model_fields}
        for key, value in (each for each in changes if each[0] in own):
            section, dot, inner = key.partition(".")
            old = given.get(section)
            value = os.fspath(value) if isinstance(value, os.PathLike) else value
            given[section] = {**(old if isinstance(old, Mapping) else {}), inner: value} if dot else value
        self.settings = StudySettings.parse(given, name)
        self._used: dict[str, None] = {}
        self._entries, self._base = Registry(registry), read_settings(self.settings.recipe, self.folder)
        for key, value in self.settings.set.items():
            set_key(self._base, key, value, self.folder)
        for change in changes:
            if change[0] not in own:
                apply_override(self._base, change)
        self.base = self.recipe("the recipe", {})

    def recipe(self, arm: str, changes: Changes) -> Recipe:
        settings = copy.deepcopy(self._base)
        for key, value in changes.items() if isinstance(changes, Mapping) else changes:
            set_key(settings, key, copy.deepcopy(value), self.folder)
        recipe = resolved(settings, f"{self.name}: {arm}", self._entries)
        self._used |= dict.fromkeys([*settings["envs"], *recipe.envs])
        if not recipe.eval.tasks:
            raise InputError(f"{self.name}: {arm}: a study compares held-out scores, so eval.tasks cannot be 0")
        return self._within_budget(recipe)

    def whole(self) -> dict[str, Any]:
        """Everything needed to plan the same runs again, including the registry entries used so far."""
        entries, used = self._entries, [env_id for env_id in self._used if env_id in self._entries.ids]
        specs = {env_id: entries.mixture(env_id) or entries.spec(env_id) for env_id in used}
        settings = self.settings.model_dump(exclude={"recipe", "set"})
        named = json.dumps([self._base, settings], default=as_text)
        whole = {
            "settings": settings,
            "folder": str(self.folder.resolve()),
            "recipe": self._base,
            "resolved": self.base.model_dump(mode="json", include={"envs", "algorithm"}),
            "environments": {env_id: spec.model_dump(exclude_defaults=True) for env_id, spec in specs.items()},
            "judges": {name: judge for name, judge in entries.judges.items() if json.dumps(name) in named},
        }
        return dict(json.loads(json.dumps(whole, default=as_text)))

    def save(self, out: Path) -> None:
        save_design(self.whole(), out)

    def _within_budget(self, recipe: Recipe) -> Recipe:
        budget = self.settings.budget
        if limit := min(filter(None, (budget.episodes, budget.tokens)), default=0):
            return recipe.model_copy(update={"budget": budget, "steps": steps_to_sample(recipe, limit)})
        if self.settings.ablation is None and recipe.algorithm.dynamic_sampling and recipe.budget == Budget():
            episodes = recipe.steps * most_episodes(recipe)  # Or harder domains would sample more.
            return recipe.model_copy(update={"budget": Budget(episodes=episodes or None)})
        return recipe
