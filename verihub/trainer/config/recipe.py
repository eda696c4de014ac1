"""Every setting of a run. docs/recipes.md describes each key."""

import contextlib
import itertools
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from verihub.core.errors import unknown_name
from verihub.core.settings import Settings, refuse_conflicts, unsaved_if_none
from verihub.core.types import Sampling
from verihub.engines.settings import EngineSettings
from verihub.envs.spec import Examples
from verihub.models.renderers.templates import TemplateArguments, TemplateName
from verihub.models.settings import ModelSettings
from verihub.monitor.monitor import MonitorSettings
from verihub.rollout.shares import MixtureSettings
from verihub.trainer.algorithms.presets import WITH_GROUP_BASELINE, Algorithm

Beta = Annotated[float, Field(ge=0, lt=1)]
Limit = Annotated[int, Field(ge=1, le=1_000_000)]
Word = Annotated[str, Field(min_length=1)]
SAMPLING_KEYS = ("max_tokens", "temperature", "top_p")
PLACE_KEYS = ("weight", "template", "max_difficulty", *SAMPLING_KEYS)


class EnvChoice(Settings):
    """An environment's place in the mixture, and any changes to its registry entry."""

    weight: NonNegativeFloat = 1.0
    """With 0 it is evaluated and not trained on."""
    template: TemplateName | None = None
    max_difficulty: int | None = Field(None, ge=2, le=1000)
    """With it, the difficulty follows the success rate."""
    max_tokens: Limit | None = unsaved_if_none()
    temperature: PositiveFloat | None = unsaved_if_none()
    top_p: Annotated[float, Field(gt=0, le=1)] | None = unsaved_if_none()
    domain: str | None = None
    tasks: dict[str, Any] | None = None
    verifier: dict[str, Any] | None = None
    reference: dict[str, Any] | None = None
    tools: list[dict[str, Any]] | None = unsaved_if_none()
    interaction: dict[str, Any] | None = None
    agent: dict[str, Any] | None = unsaved_if_none()
    instruction: str | None = None
    system: str | None = unsaved_if_none()
    examples: Examples | None = unsaved_if_none()
    description: str | None = None
    source: str | None = None
    licence: str | None = None
    differs: str | None = Field(None, exclude=True)
    """It is not saved, since a study knows its runs by a hash of their recipes."""
    caveat: str | None = None

    def entry_changes(self) -> dict[str, Any]:
        return self.model_dump(exclude=set(PLACE_KEYS), exclude_none=True)


_PLAIN = EnvChoice()


class Stage(Settings):
    steps: PositiveInt
    envs: dict[str, NonNegativeFloat] | None = None
    """By default the recipe's weights."""
    max_tokens: Limit | None = None
    """Of the environments that have no limit of their own."""
    env_max_tokens: dict[str, Limit] | None = unsaved_if_none()
    algorithm: Algorithm | None = unsaved_if_none()
    """In place of the recipe's, whole."""
    groups: Annotated[int, Field(ge=1, le=100_000)] | None = unsaved_if_none()
    group_size: Annotated[int, Field(ge=1, le=4096)] | None = unsaved_if_none()
    lr: NonNegativeFloat | None = unsaved_if_none()


class Budget(Settings):
    """Of all that is sampled for training. The run ends with the step that reaches either."""

    episodes: PositiveInt | None = None
    tokens: PositiveInt | None = None

    def share_left(self, spent: Mapping[str, int]) -> float:
        return min([1.0, *(1 - spent.get(unit, 0) / limit for unit, limit in self if limit)])


class RolloutSettings(Settings):
    groups: int = Field(16, ge=1, le=100_000)
    group_size: int = Field(8, ge=1, le=4096)
    max_tokens: int = Field(512, ge=1, le=1_000_000)
    max_prompt_tokens: PositiveInt = 1024
    temperature: PositiveFloat = 1.0
    grade_truncated: bool = False
    random_rewards: bool = False
    max_error_rate: float = Field(0.25, ge=0, le=1)


class OptimizerSettings(Settings):
    lr: NonNegativeFloat = 1e-6
    schedule: Literal["constant", "linear"] = "constant"
    warmup_steps: NonNegativeInt = 0
    betas: tuple[Beta, Beta] = (0.9, 0.95)
    weight_decay: NonNegativeFloat = 0.0
    max_grad_norm: PositiveFloat | None = 1.0

    def lr_share(self, step: int, steps: int, budget_left: float = 1.0) -> float:
        """Of the full rate, at step `step`, counted from 1."""
        if step <= self.warmup_steps:
            return step / self.warmup_steps
        return min((steps - step + 1) / (steps - self.warmup_steps), budget_left) if self.schedule == "linear" else 1.0


class LearnerSettings(Settings):
    backend: Literal["torch", "deepspeed"] = "torch"
    ranks: int = Field(1, ge=1, le=4096)
    zero_stage: Literal[1, 2, 3] = 2
    offload: Literal["none", "optimizer", "all"] = "none"
    micro_batch_tokens: PositiveInt = 2048
    logit_chunk_tokens: PositiveInt = 512
    gradient_checkpointing: bool = False
    skip_memory_check: bool | None = unsaved_if_none()
    """Start a run that is estimated not to fit."""
    activations_mb: Annotated[int, Field(ge=0, le=2**20)] | None = unsaved_if_none()
    """Memory for the sampler's activations, which spare a learner on a CPU its forward pass. By default 1,024."""

    @property
    def activations_bytes(self) -> int:
        return (1024 if self.activations_mb is None else self.activations_mb) << 20


class RaySettings(Settings):
    address: str | None = None
    """Of a cluster's head, or "auto". Without it, a private instance is started."""
    cpus_per_worker: PositiveInt | None = None
    verifier_workers: int | None = Field(None, ge=1, le=4096)
    wait_seconds: PositiveFloat = 300


class SyncSettings(Settings):
    transport: Literal["auto", "ray", "files", "nccl", "ipc"] = "auto"
    bucket_mb: PositiveInt = 256
    max_gap: PositiveFloat | None = None
    """The mean distance in log-probability past which an engine's weights count as stale."""


class EvalSettings(Settings):
    tasks: NonNegativeInt = 100
    samples: int = Field(1, ge=1, le=4096)
    every: NonNegativeInt = 50
    temperature: NonNegativeFloat | None = None
    top_p: float = Field(1.0, gt=0, le=1)
    max_tokens: PositiveInt | None = None


class LogSettings(Settings):
    tensorboard: bool = False
    wandb: bool = False
    project: str = "verihub"
    """On Weights & Biases."""
    cosines_every: NonNegativeInt = 10
    """Steps between readings of the cosines between domains' gradients. The first step has one, unless this is 0."""
    reflection_words: Annotated[list[Word], Field(min_length=1, max_length=1000)] | None = unsaved_if_none()
    """A reply that holds one counts as self-reflection. By default they are those of Dr. GRPO's authors."""


class CheckpointSettings(Settings):
    every: NonNegativeInt = 50
    keep: PositiveInt = 2


class Recipe(ModelSettings):
    envs: dict[str, EnvChoice]
    steps: NonNegativeInt = 100
    budget: Budget = Budget()
    stages: list[Stage] = Field(default_factory=list)
    mixture: MixtureSettings = MixtureSettings()
    seed: NonNegativeInt = 0
    template: TemplateName = "chat"
    template_args: TemplateArguments = Field(default_factory=dict)
    algorithm: Algorithm = Algorithm()
    rollout: RolloutSettings = RolloutSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    engine: EngineSettings = EngineSettings()
    learner: LearnerSettings = LearnerSettings()
    ray: RaySettings | None = None
    sync: SyncSettings = SyncSettings()
    max_staleness: int = Field(0, ge=0, le=64)
    max_restarts: NonNegativeInt = 3
    eval: EvalSettings = EvalSettings()
    monitor: MonitorSettings = MonitorSettings()
    log: LogSettings = LogSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()

    @model_validator(mode="before")
    @classmethod
    def _runs_through_its_stages(cls, given: Any) -> Any:
        with contextlib.suppress(TypeError, LookupError):  # The fields' own checks say what is wrong.
            if given["stages"]:
                return {"steps": sum(stage["steps"] for stage in given["stages"]), **given}
        return given

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        staged = [name for stage in self.stages for name in (*(stage.envs or ()), *(stage.env_max_tokens or ()))]
        for name in (name for name in staged if name not in self.envs):
            raise ValueError(f"stages: {unknown_name('environment', name, self.envs)} Each must be under `envs` too.")
        for number, staged_recipe in enumerate(self.by_stage):
            own = self.stages and self.stages[number].model_fields_set & {"algorithm", "groups", "group_size"}
            where = f"stages.{number}: " if own else ""
            refuse_conflicts({where + message: applies for message, applies in staged_recipe._conflicts().items()})
        return self

    def _conflicts(self) -> dict[str, object]:
        engine, learner, algorithm = self.engine, self.learner, self.algorithm
        mixed = [sum(map(bool, weights.values())) for weights in self._stage_weights()]
        compares = algorithm.advantage in WITH_GROUP_BASELINE or algorithm.correction == "backward"
        sharding = (learner.ranks, learner.offload) != (1, "none")
        conflicts: dict[str, object] = {
            "envs: name at least one environment with a weight above 0, for every stage": not all(mixed),
            f"mixture.floor is too high for {max(mixed)} environments to have it": (
                (self.mixture.floor or 0) * max(mixed) > 1
            ),
            "rollout.group_size must be 2 or more, since this algorithm or mixture compares a task's replies": (
                self.rollout.group_size < 2 and (compares or algorithm.dynamic_sampling or self.mixture.revisit < 1)
            ),
            "algorithm.updates_per_step is over rollout.groups, and an update needs a group": (
                self.algorithm.updates_per_step > self.rollout.groups
            ),
            "learner.ranks and learner.offload need learner.backend=deepspeed": sharding and learner.backend == "torch",
            "algorithm.correction takes its error rates from the monitor, so monitor.episodes cannot be 0": (
                self.algorithm.correction and not self.monitor.episodes
            ),
            f"monitor.on_alert={self.monitor.on_alert} needs the monitor's alerts, so monitor.episodes cannot be 0": (
                self.monitor.corrects_replies and not self.monitor.episodes
            ),
            "algorithm.correction is for rewards of 0 and 1, so signed_rewards must be off": (
                self.algorithm.correction and self.algorithm.signed_rewards
            ),
            "template_args are for the model's own template, and no environment has `template: chat`": (
                self.template_args and "chat" not in map(self.template_of, self.envs)
            ),
            "learner.offload=all needs learner.zero_stage=3": learner.offload == "all" and learner.zero_stage != 3,
            "engine.tensor_parallel and engine.options need engine.backend=vllm": (
                engine.backend == "torch" and (engine.tensor_parallel > 1 or engine.options)
            ),
            "a colocated engine sleeps while the learner works, so max_staleness must be 0": (
                engine.colocate and self.max_staleness
            ),
            "NCCL cannot join two processes on one GPU, so a colocated engine needs another sync.transport": (
                engine.colocate and self.sync.transport == "nccl"
            ),
        }
        for section in algorithm.sections:
            conflicts |= section.conflicts(self)
        return conflicts

    def departures(self) -> dict[str, Any]:
        """What a study knows a run by: the settings that differ from their first defaults, which never move."""
        settings, checkpoint = self.model_dump(exclude_defaults=True, exclude={"checkpoint"}), self.checkpoint
        saving = checkpoint.model_dump(exclude_defaults=True, exclude={"keep"})
        if "keep" in checkpoint.model_fields_set and checkpoint.keep != 1:
            saving["keep"] = checkpoint.keep
        return settings | ({"checkpoint": saving} if saving else {})

    def template_of(self, env: str) -> TemplateName:
        return (env in self.envs and self.envs[env].template) or self.template

    @property
    def uses_ray(self) -> bool:
        """Asked for, or needed because the recipe has more than one process."""
        engine = self.engine
        several = max(self.learner.ranks, engine.replicas, engine.tensor_parallel) > 1
        apart = self.max_staleness > 0 or engine.colocate is False or self.sync.transport in ("ray", "nccl", "ipc")
        return self.ray is not None or several or apart

    @property
    def acts_on_monitor(self) -> bool:
        return self.monitor.on_alert != "warn" or any(each.correction for each in self.algorithms)

    @property
    def ray_settings(self) -> RaySettings:
        return self.ray or RaySettings()

    @property
    def weights(self) -> Mapping[str, float]:
        """Of each environment, its highest in any stage."""
        return {env: max(weights.get(env, 0.0) for weights in self._stage_weights()) for env in self.envs}

    @property
    def gradient_domains(self) -> dict[str, str]:
        """The name under which each trained environment's gradient is measured: its domain, if there are several."""
        domains = {env: self.envs[env].domain or env for env, weight in self.weights.items() if weight}
        return domains if len(set(domains.values())) > 1 else {env: env for env in domains}

    def reads_cosines(self, step: int) -> bool:
        every = self.log.cosines_every
        return every > 0 and (step == 1 or step % every == 0) and len(self.gradient_domains) > 1

    def _stage_weights(self) -> list[dict[str, float]]:
        own = {env: choice.weight for env, choice in self.envs.items()}
        return [own if stage.envs is None else stage.envs for stage in self.stages] or [own]

    def _stage_ends(self) -> list[int]:
        """The last stage goes on to the run's end."""
        return list(itertools.accumulate(stage.steps for stage in self.stages[:-1]))

    def stage_starts(self) -> list[int]:
        """The first step of each stage."""
        return [1, *(end + 1 for end in self._stage_ends())]

    def _stage_number(self, step: int) -> int:
        return sum(end < step for end in self._stage_ends())

    @property
    def by_stage(self) -> list[Self]:
        """The recipe as each stage changes it."""
        return [*map(self._in_stage, self.stages)] or [self]

    @property
    def algorithms(self) -> list[Algorithm]:
        """Of each stage."""
        return [stage.algorithm or self.algorithm for stage in self.stages] or [self.algorithm]

    def algorithm_at(self, step: int) -> Algorithm:
        return self.algorithms[self._stage_number(step)]

    def algorithm_key(self, step: int) -> str:
        """The key that sets the algorithm of a step."""
        number = self._stage_number(step)
        return f"stages.{number}.algorithm" if self.stages and self.stages[number].algorithm else "algorithm"

    def schedule_span(self, step: int) -> tuple[int, int]:
        """The step before the rate's schedule began, and its last step. A new algorithm or rate begins a new one."""
        starts = self.stage_starts()
        kinds = [(self.algorithm_key(start), self.at(start)[1].optimizer.lr) for start in starts]
        ends = [
            start - 1 for start, (old, new) in zip(starts[1:], itertools.pairwise(kinds), strict=True) if old != new
        ]
        return max([0, *(end for end in ends if end < step)]), min([self.steps, *(end for end in ends if end >= step)])

    def is_over(self, step: int, spent: Mapping[str, int]) -> bool:
        return step >= self.steps or self.budget.share_left(spent) <= 0

    def stage_end(self, step: int) -> int:
        return min([self.steps, *(end for end in self._stage_ends() if end >= step)])

    def at(self, step: int) -> tuple[Mapping[str, float], Self]:
        """The weights of that step's stage, and the recipe with its other settings."""
        number = self._stage_number(step)
        return self._stage_weights()[number], self._in_stage(self.stages[number]) if self.stages else self

    def _in_stage(self, stage: Stage) -> Self:
        sizes = stage.model_dump(include={"max_tokens", "groups", "group_size"}, exclude_none=True)
        rollout = self.rollout.model_copy(update=sizes)
        optimizer = self.optimizer.model_copy(update=stage.model_dump(include={"lr"}, exclude_none=True))
        limits = stage.env_max_tokens or {}
        changed = {env: self.envs[env].model_copy(update={"max_tokens": limit}) for env, limit in limits.items()}
        parts = {"rollout": rollout, "optimizer": optimizer, "algorithm": stage.algorithm or self.algorithm}
        return self.model_copy(update={**parts, "envs": self.envs | changed})

    def limit_key(self, env: str, step: int) -> str:
        """The key that sets an environment's token limit at a step."""
        number = self._stage_number(step)
        is_staged = self.stages and env in (self.stages[number].env_max_tokens or ())
        return f"stages.{number}.env_max_tokens.{env}" if is_staged else f"envs.{env}.max_tokens"

    def sampling_of(self, env: str) -> Sampling:
        """In training. The recipe that `at` gives has a stage's limits."""
        own, rollout = self.envs.get(env, _PLAIN), self.rollout
        return Sampling(own.max_tokens or rollout.max_tokens, own.temperature or rollout.temperature, own.top_p or 1.0)

    @property
    def samplings(self) -> dict[str, Sampling]:
        return {env: self.sampling_of(env) for env in self.envs}

    def longest_reply_of(self, env: str) -> int:
        """In training, in any stage."""
        return max(each.sampling_of(env).max_tokens for each in self.by_stage)

    @property
    def longest_reply(self) -> int:
        return max(self.longest_reply_of(env) for env, weight in self.weights.items() if weight)

    @property
    def eval_samplings(self) -> dict[str, Sampling]:
        """What `eval` sets holds for every environment. The rest is as in that environment's training."""
        given = self.eval
        return {
            env: Sampling(
                given.max_tokens or self.longest_reply_of(env),
                own.temperature if given.temperature is None else given.temperature,
                own.top_p if given.top_p == 1 else given.top_p,
            )
            for env, own in self.samplings.items()
        }
