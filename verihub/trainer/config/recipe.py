"""Every setting of a run. See docs/recipes.md."""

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
    """The environment's share of the tasks, relative to the other weights. With 0 it is evaluated but not trained
    on."""
    template: TemplateName | None = None
    """The prompt template for this environment, in place of the recipe's `template`."""
    max_difficulty: int | None = Field(None, ge=2, le=1000)
    """Turns on a curriculum for generated tasks. Their difficulty then follows the success rate, up to this level."""
    max_tokens: Limit | None = unsaved_if_none()
    """The token limit for this environment's episodes, in place of `rollout.max_tokens`."""
    temperature: PositiveFloat | None = unsaved_if_none()
    """The sampling temperature for this environment, in place of `rollout.temperature`."""
    top_p: Annotated[float, Field(gt=0, le=1)] | None = unsaved_if_none()
    """The top-p for sampling in this environment. A value under 1 biases the gradient, because the learner's
    probabilities are over all tokens."""
    domain: str | None = None
    """The domain that the environment counts under, such as `math`. It is required if the id is in no registry."""
    tasks: dict[str, Any] | None = None
    """Changes to the entry's `tasks`, such as `{difficulty: 3}`, or the path of a task file. Naming another file or
    generator drops the options of the old one."""
    verifier: dict[str, Any] | None = None
    """Changes to the entry's verifier, such as `{format: last_number}`. Naming another verifier drops the options of
    the old one."""
    reference: dict[str, Any] | None = None
    """An independent verifier that the monitor compares the training verifier with."""
    tools: list[dict[str, Any]] | None = unsaved_if_none()
    """The functions and MCP servers that the policy may call, in place of the entry's."""
    interaction: dict[str, Any] | None = None
    """Changes to the entry's interaction, which answers the policy between its turns, such as `{name: python}`."""
    agent: dict[str, Any] | None = unsaved_if_none()
    """A function of yours, named as `module:function`, that plays each episode through an OpenAI client."""
    instruction: str | None = None
    """The text that follows each prompt. By default it is the verifier's own description of the answer format."""
    system: str | None = unsaved_if_none()
    """The system message. If a task has its own, that text follows in the same message."""
    examples: Examples | None = unsaved_if_none()
    """Few-shot examples, each written as `{prompt, reply}`. They are shown as earlier turns, and are not trained on."""
    description: str | None = None
    """A line that says what the environment is. It does not affect training."""
    source: str | None = None
    """Where the tasks come from. It does not affect training."""
    licence: str | None = None
    """The licence of the tasks. It does not affect training."""
    differs: str | None = Field(None, exclude=True)
    """How the environment differs from the published benchmark of its name. It is not saved with a run, since a study
    identifies its runs by a hash of their recipes."""
    caveat: str | None = None
    """A known weakness of the environment, which is logged as a warning when its tasks load."""

    def entry_changes(self) -> dict[str, Any]:
        return self.model_dump(exclude=set(PLACE_KEYS), exclude_none=True)


_PLAIN = EnvChoice()


class Stage(Settings):
    """A span of steps with its own mixture, limits or algorithm. A key that it leaves out has the recipe's value."""

    steps: PositiveInt
    """The number of steps in the stage. The last stage goes on until the run ends."""
    envs: dict[str, NonNegativeFloat] | None = None
    """The environments that the stage trains on, as a list or with weights. Each must also be under the recipe's
    `envs`."""
    max_tokens: Limit | None = None
    """Replaces `rollout.max_tokens` in this stage. An environment that sets its own `max_tokens` keeps it."""
    env_max_tokens: dict[str, Limit] | None = unsaved_if_none()
    """Token limits for single environments in this stage, by id. They win over every other limit."""
    algorithm: Algorithm | None = unsaved_if_none()
    """The stage's algorithm. It replaces the recipe's `algorithm` whole, and inherits none of its keys."""
    groups: Annotated[int, Field(ge=1, le=100_000)] | None = unsaved_if_none()
    """Replaces `rollout.groups` in this stage. In a supervised stage it is the number of given replies in a step."""
    group_size: Annotated[int, Field(ge=1, le=4096)] | None = unsaved_if_none()
    """Replaces `rollout.group_size` in this stage."""
    lr: NonNegativeFloat | None = unsaved_if_none()
    """Replaces `optimizer.lr` in this stage. The schedule starts again wherever the rate or the algorithm changes."""


def with_total_steps(settings: Any) -> Any:
    """A recipe's plain settings, where `steps` is the sum over the stages unless it is set."""
    with contextlib.suppress(TypeError, LookupError):  # The fields' own checks say what is wrong.
        if settings["stages"]:
            return {"steps": sum(stage["steps"] for stage in settings["stages"]), **settings}
    return settings


class Budget(Settings):
    """Limits on what a run samples for training.

    The run ends with the step that reaches either limit, if that comes before `steps`, and a linear schedule decays
    towards that point.
    """

    episodes: PositiveInt | None = None
    """The number of sampled episodes at which the run ends."""
    tokens: PositiveInt | None = None
    """The number of sampled tokens at which the run ends."""

    def share_left(self, spent: Mapping[str, int]) -> float:
        return min([1.0, *(1 - spent.get(unit, 0) / limit for unit, limit in self if limit)])


class RolloutSettings(Settings):
    """How a training step samples its episodes."""

    groups: int = Field(16, ge=1, le=100_000)
    """The number of tasks in a step. The replies to one task form a group."""
    group_size: int = Field(8, ge=1, le=4096)
    """The number of replies that are sampled for each task."""
    max_tokens: int = Field(512, ge=1, le=1_000_000)
    """The most tokens that the policy may write in an episode, over all its turns."""
    max_prompt_tokens: PositiveInt = 1024
    """The most tokens in a prompt. A task is skipped with a warning if its prompt is longer, or would overrun the
    model's context."""
    temperature: PositiveFloat = 1.0
    """The sampling temperature in training. No top-p is applied unless an environment sets one."""
    grade_truncated: bool = False
    """Whether a reply that is cut off at the token limit is sent to the verifier. Otherwise it counts as wrong, and
    gets 0, or its group's lowest reward if that is negative."""
    random_rewards: bool = False
    """Whether a coin flip decides the verdict on each training reply. Use it as a control, to see what a run gains
    without any real signal."""
    max_error_rate: float = Field(0.25, ge=0, le=1)
    """The run saves and stops when the verifier fails on more than this share of an environment's latest 32 to 512
    replies."""


class OptimizerSettings(Settings):
    """The AdamW optimiser and the schedule of its learning rate."""

    lr: NonNegativeFloat = 1e-6
    """The peak learning rate. LoRA usually needs ten times the rate of full fine-tuning."""
    schedule: Literal["constant", "linear"] = "constant"
    """After the warm-up, `constant` keeps the learning rate, and `linear` lowers it towards 0 at the end of the run."""
    warmup_steps: NonNegativeInt = 0
    """The number of steps over which the learning rate rises linearly to `lr`."""
    betas: tuple[Beta, Beta] = (0.9, 0.95)
    """AdamW's decay rates for its first and second moments."""
    weight_decay: NonNegativeFloat = 0.0
    """AdamW's decoupled weight decay."""
    max_grad_norm: PositiveFloat | None = 1.0
    """The gradient is scaled down if its norm is over this value. `null` turns clipping off."""

    def lr_share(self, step: int, steps: int, budget_left: float = 1.0) -> float:
        """The share of the full learning rate at `step`, which is counted from 1."""
        if step <= self.warmup_steps:
            return step / self.warmup_steps
        return min((steps - step + 1) / (steps - self.warmup_steps), budget_left) if self.schedule == "linear" else 1.0


class LearnerSettings(Settings):
    """The learner, which computes gradients and updates the weights."""

    backend: Literal["torch", "deepspeed"] = "torch"
    """`torch` trains in one process, and `deepspeed` can divide the work among several. `learner=deepspeed` is short
    for this key."""
    ranks: int = Field(1, ge=1, le=4096)
    """The number of learner processes, one for each GPU. More than one needs the `deepspeed` backend."""
    zero_stage: Literal[1, 2, 3] = 2
    """What DeepSpeed's ZeRO divides among the ranks: the optimiser's state (1), the gradients too (2), or the weights
    too (3)."""
    offload: Literal["none", "optimizer", "all"] = "none"
    """What DeepSpeed keeps in host memory. `optimizer` moves the optimiser's state there, and `all` moves the weights
    too, which needs `zero_stage: 3`."""
    micro_batch_tokens: PositiveInt = 2048
    """The most tokens in one forward pass. Lower it to save memory, since it does not change the gradient."""
    logit_chunk_tokens: PositiveInt = 512
    """The number of tokens whose logits are held in memory at once. Lower it to save memory with a large vocabulary."""
    gradient_checkpointing: bool = False
    """Whether to recompute each layer in the backward pass, which saves memory and costs time."""
    skip_memory_check: bool | None = unsaved_if_none()
    """Set it to `true` to start a run that `verihub plan` estimates will not fit in memory."""
    activations_mb: Annotated[int, Field(ge=0, le=2**20)] | None = unsaved_if_none()
    """The memory, in MiB, in which a torch learner on a CPU keeps the sampler's activations, so that it need not repeat
    the forward pass. The default is 1,024, and 0 turns this off."""

    @property
    def activations_bytes(self) -> int:
        return (1024 if self.activations_mb is None else self.activations_mb) << 20


class RaySettings(Settings):
    """The Ray cluster that runs the workers. `ray=true` starts a private one on this machine."""

    address: str | None = None
    """The head of a running cluster, as `HOST:PORT` or `auto`. Without it, a private instance starts on loopback and
    ends with the run. `ray=HOST:PORT` is short for this key."""
    cpus_per_worker: PositiveInt | None = None
    """The CPUs that each worker reserves, which is also its number of torch threads. By default a worker on a cluster
    has 1, and a private instance divides the machine's cores."""
    verifier_workers: int | None = Field(None, ge=1, le=4096)
    """The number of workers that grade replies and hold the state of episodes. By default there is one for each
    node."""
    wait_seconds: PositiveFloat = 300
    """How long to wait for resources that the cluster has but another job is using."""


class SyncSettings(Settings):
    """How the learner's new weights reach the engines that sample."""

    transport: Literal["auto", "ray", "files", "nccl", "ipc"] = "auto"
    """How the weights travel: through CUDA IPC (`ipc`), NCCL (`nccl`), Ray's object store (`ray`) or `files`. `auto`
    chooses by where the workers are placed. `sync=nccl` is short for this key."""
    bucket_mb: PositiveInt = 256
    """The size, in MiB, of each bucket of weights that is sent."""
    max_gap: PositiveFloat | None = None
    """An engine's weights count as stale if its log-probabilities differ from the learner's by more than this on
    average. The default is 0.01 in fp32, and 0.04 to 0.2 in bf16."""


class EvalSettings(Settings):
    """The evaluations on held-out tasks before, during and after training."""

    tasks: NonNegativeInt = 100
    """The number of different held-out tasks to score in each environment. 0 turns evaluation off."""
    samples: int = Field(1, ge=1, le=4096)
    """The number of replies to each held-out task."""
    every: NonNegativeInt = 50
    """The number of steps between evaluations. With 0, the model is evaluated only before and after training."""
    temperature: NonNegativeFloat | None = None
    """The sampling temperature, where 0 is greedy. By default each environment is evaluated at its training
    temperature."""
    top_p: float = Field(1.0, gt=0, le=1)
    """The top-p for every environment. At 1, an environment that sets its own `top_p` keeps it."""
    max_tokens: PositiveInt | None = None
    """The token limit for every environment. By default each has its longest limit in training."""


class LogSettings(Settings):
    """What a run logs beyond its own files, and the optional measurements."""

    tensorboard: bool = False
    """Whether to write TensorBoard events to the run's `tensorboard/` folder. It needs the `tensorboard` extra."""
    wandb: bool = False
    """Whether to log to Weights & Biases. It needs the `wandb` extra, and reads W&B's own variables, such as
    `WANDB_API_KEY`."""
    project: str = "verihub"
    """The name of the project on Weights & Biases."""
    cosines_every: NonNegativeInt = 10
    """The number of steps between measurements of the cosines between domains' gradients. The first step is measured
    too, and 0 turns them off."""
    reflection_words: Annotated[list[Word], Field(min_length=1, max_length=1000)] | None = unsaved_if_none()
    """An episode counts as self-reflection in the metrics if it contains one of these texts, in any case. The default
    is the English list of Dr. GRPO's authors, such as "recheck" and "think again"."""


class CheckpointSettings(Settings):
    """When a run saves the state that `--resume` continues from."""

    every: NonNegativeInt = 50
    """The number of steps between checkpoints. The last step is always saved, even with 0."""
    keep: PositiveInt = 2
    """The number of latest checkpoints to keep. With two or more, a run can go back if the latest is damaged."""


class Recipe(ModelSettings):
    """Every setting of a training run. Only `model` and `envs` are required."""

    envs: dict[str, EnvChoice]
    """The environments to train and evaluate on. Give a list of ids, or map each id to a weight or to its own
    settings."""
    steps: NonNegativeInt = 100
    """The number of training steps. With `stages` the default is the sum of their steps, and with 0 the model is only
    evaluated."""
    budget: Budget = Budget()
    """Limits on sampled episodes or tokens, which can end the run before `steps`."""
    stages: list[Stage] = Field(default_factory=list)
    """Spans of steps that run in order, each with its own mixture, limits or algorithm. The override `stages=[]`
    removes a recipe's stages and keeps its number of steps."""
    mixture: MixtureSettings = MixtureSettings()
    """How the environments share a step, and how their rewards are scaled. `mixture=reward` is short for
    `mixture.strategy`."""
    seed: NonNegativeInt = 0
    """The seed for the order of tasks, for sampling, and for an adapter's first weights."""
    template: TemplateName = "chat"
    """How a task becomes a prompt. `chat` uses the model's chat template, `r1` and `qwen-math` are the prompts of Dr.
    GRPO for base models, and `none` shows the bare question."""
    template_args: TemplateArguments = Field(default_factory=dict)
    """Variables for the model's chat template, such as `{enable_thinking: false}`. A name that the template does not
    use is refused."""
    algorithm: Algorithm = Algorithm()
    """The advantage, the loss and any further methods. `algorithm=dapo` is short for `algorithm.preset`."""
    rollout: RolloutSettings = RolloutSettings()
    """How many episodes a step samples, and how."""
    optimizer: OptimizerSettings = OptimizerSettings()
    """The learning rate, its schedule and AdamW's other settings."""
    engine: EngineSettings = EngineSettings()
    """The engine that samples replies. `engine=vllm` is short for `engine.backend`."""
    learner: LearnerSettings = LearnerSettings()
    """The processes that compute gradients, and the memory that they use."""
    ray: RaySettings | None = None
    """The Ray cluster to run on, or `true` for a private instance. A recipe that needs more than one process uses Ray
    even without this key."""
    sync: SyncSettings = SyncSettings()
    """How new weights reach the engines."""
    max_staleness: int = Field(0, ge=0, le=64)
    """How many steps sampling may run ahead of learning. With 0 the two take turns, and every reply comes from the
    current weights."""
    max_restarts: NonNegativeInt = 3
    """How often a failed worker is restarted, without progress in between, before the run stops."""
    eval: EvalSettings = EvalSettings()
    """The evaluations on held-out tasks."""
    monitor: MonitorSettings = MonitorSettings()
    """The checks for reward hacking, before and during training."""
    log: LogSettings = LogSettings()
    """Logging to TensorBoard and Weights & Biases, and the optional measurements."""
    checkpoint: CheckpointSettings = CheckpointSettings()
    """How often the run is saved, and how many checkpoints are kept."""

    @model_validator(mode="before")
    @classmethod
    def _runs_through_its_stages(cls, given: Any) -> Any:
        return with_total_steps(given)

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
        """The settings that differ from their original defaults. A study identifies a run by these."""
        settings, checkpoint = self.model_dump(exclude_defaults=True, exclude={"checkpoint"}), self.checkpoint
        saving = checkpoint.model_dump(exclude_defaults=True, exclude={"keep"})
        if "keep" in checkpoint.model_fields_set and checkpoint.keep != 1:
            saving["keep"] = checkpoint.keep
        return settings | ({"checkpoint": saving} if saving else {})

    def template_of(self, env: str) -> TemplateName:
        return (env in self.envs and self.envs[env].template) or self.template

    @property
    def uses_ray(self) -> bool:
        """Whether the recipe asks for Ray, or needs it because it has more than one process."""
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
        """Each environment's highest weight in any stage."""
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
        """The last step of each stage but the final one, which goes on until the run ends."""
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
        """The algorithm of each stage."""
        return [stage.algorithm or self.algorithm for stage in self.stages] or [self.algorithm]

    def algorithm_at(self, step: int) -> Algorithm:
        return self.algorithms[self._stage_number(step)]

    def algorithm_key(self, step: int) -> str:
        """The key that sets the algorithm of a step."""
        number = self._stage_number(step)
        return f"stages.{number}.algorithm" if self.stages and self.stages[number].algorithm else "algorithm"

    def schedule_span(self, step: int) -> tuple[int, int]:
        """The step before the current schedule of the learning rate began, and the schedule's last step.

        A stage with a new algorithm or rate begins a new schedule.
        """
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
        """The weights of the stage that `step` is in, and the recipe as that stage changes it."""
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
        """How an environment is sampled in training. For a stage's limits, ask the recipe that `at` returns."""
        own, rollout = self.envs.get(env, _PLAIN), self.rollout
        return Sampling(own.max_tokens or rollout.max_tokens, own.temperature or rollout.temperature, own.top_p or 1.0)

    @property
    def samplings(self) -> dict[str, Sampling]:
        return {env: self.sampling_of(env) for env in self.envs}

    def longest_reply_of(self, env: str) -> int:
        """An environment's highest token limit in any stage."""
        return max(each.sampling_of(env).max_tokens for each in self.by_stage)

    @property
    def longest_reply(self) -> int:
        return max(self.longest_reply_of(env) for env, weight in self.weights.items() if weight)

    @property
    def eval_samplings(self) -> dict[str, Sampling]:
        """How each environment is sampled in an evaluation: as in its training, except for what `eval` sets."""
        given = self.eval
        return {
            env: Sampling(
                given.max_tokens or self.longest_reply_of(env),
                own.temperature if given.temperature is None else given.temperature,
                own.top_p if given.top_p == 1 else given.top_p,
            )
            for env, own in self.samplings.items()
        }
