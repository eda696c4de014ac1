"""The keys under `algorithm.given`, and the papers that are presets of them. See docs/supervised.md."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from verihub.core.runfolder import RunFolder
from verihub.core.settings import refuse_conflicts
from verihub.engines.server.client import ClientSettings
from verihub.models.renderers.templates import TemplateName
from verihub.trainer.methods.settings import MethodSettings

if TYPE_CHECKING:
    from verihub.trainer.config.recipe import Recipe

PRESETS: dict[str, dict[str, Any]] = {
    "sft": {"advantage": "reward", "normaliser": "token", "given": {"use": "only"}},
    "distill": {"normaliser": "token", "given": {"use": "distill"}},
    "rl_plus": {
        "advantage": "centred",
        "normaliser": "constant",
        "clip_low": 1.0,
        "clip_high": 1e9,
        "entropy_coef": 0.001,
        "given": {"use": "in_group", "loss": "rl_plus"},
    },
    "relift": {"advantage": "centred", "entropy_coef": 0.001, "given": {"use": "on_failure"}},
    "dph_rl": {"given": {"use": "retain", "loss": "forward_kl", "weight": 0.01}},
    "dph_rl_js": {"given": {"use": "retain", "loss": "jensen_shannon", "weight": 0.05}},
}
_LOSSES = {"in_group": ("supervised", "rl_plus"), "retain": ("supervised", "forward_kl", "jensen_shannon")}


class TeacherSettings(ClientSettings):
    """Another model that writes replies or scores tokens. A bare name is short for `model`."""

    model: str = Field(min_length=1)
    """A Hugging Face id, a model's folder or a run's folder. With `base_url`, it is the server's name for the model."""
    revision: str | None = None
    """The branch or commit of a model on Hugging Face."""
    tokenizer: str | None = None
    """The id or folder of a served model's tokenizer. Distillation needs it if `model` is only the server's name for
    the model."""
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    """Where a local teacher runs: `auto`, `cpu`, `cuda` or `cuda:N`. `verihub plan` does not count its memory."""
    template: TemplateName = "chat"
    """The prompt template of a local teacher."""
    temperature: NonNegativeFloat = 1.0
    """The temperature at which the teacher writes."""
    extra: dict[str, Any] = Field(default_factory=dict)
    """Further fields for each request in which a served teacher writes."""

    @model_validator(mode="before")
    @classmethod
    def _from_a_name(cls, given: Any) -> Any:
        given = {"model": given} if isinstance(given, str) else given
        is_local = isinstance(given, Mapping) and isinstance(given.get("model"), str) and not given.get("base_url")
        run = RunFolder(Path(given["model"])) if is_local else None
        return {**given, "model": str(run.model)} if run and run.manifest.is_file() else given


class SourceSettings(MethodSettings):
    """Where a task's solution comes from. Without `column`, `path` or `teacher`, it is the task's own."""

    files = ("path",)
    models = ("teacher",)

    column: str | None = None
    """The column that holds the text. It is a column of the task's row, or of the file if `path` is set."""
    path: Path | None = None
    """A file of prompts and replies, or the folder of a run whose right replies are used."""
    teacher: TeacherSettings | None = None
    """A model that writes the texts, given as its name or as its settings."""
    tries: int = Field(4, ge=1, le=4096)
    """The number of replies that a model writes to a task in search of a right one. Of a teacher's replies, the best is
    used."""
    min_reward: float | None = None
    """The least reward that counts as right. By default the verifier's verdict decides, and a bare score must be above
    0. Set it low to accept every reply."""


class Given(SourceSettings):
    """Replies that the policy learns from and did not just write, and how they are used."""

    # A default would silently turn an RL stage into a supervised one.
    use: Literal["only", "in_group", "on_failure", "retain", "distill"] | None = None
    """How the replies are used, which a preset sets: in a supervised stage (`only`), as one member of each group
    (`in_group`), after a group fails (`on_failure`), or to hold the policy near its first right replies (`retain`).
    With `distill`, a teacher scores the policy's own tokens."""
    own: Literal["sampled", "logged"] | None = None
    """Learn from the policy's own right replies. `sampled` writes them during the stage, which is rejection sampling,
    and `logged` takes them from the run's earlier stages."""
    loss: Literal["supervised", "rl_plus", "forward_kl", "jensen_shannon"] = "supervised"
    """The loss of a given token. `supervised` is the negative log-probability, `rl_plus` goes with `use: in_group`, and
    `forward_kl` and `jensen_shannon` go with `use: retain`."""
    weight: PositiveFloat = 1.0
    """A factor on the loss of the given replies, or in distillation on the teacher's advantage."""
    batch: PositiveInt = 128
    """Under `use: on_failure`, the number of demonstrations that are gathered for one supervised update."""
    survey: PositiveInt | None = None
    """Under `use: retain`, the number of tasks that are tried before the stage begins. By default it is as many as the
    stage will draw."""
    retain_at: float = Field(0.5, gt=0, le=1)
    """Under `use: retain`, a task is retained if at least this share of its replies are right."""
    reward_weight: NonNegativeFloat = 0.0
    """In distillation, the weight of the verifier's advantage, which is added to the teacher's."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        sources = [key for key in ("path", "teacher", "own") if getattr(self, key)]
        sources += ["column"] if self.column and not self.path else []
        losses = _LOSSES.get(self.use or "", ("supervised",))
        conflicts = {
            "this algorithm uses no given replies. Add a preset that does, such as sft or rl_plus. For a supervised "
            "stage, write the key under that stage, as in stages.0.algorithm.given.path": not self.use,
            f"the replies have one source, so give only one of {', '.join(sources)}": len(sources) > 1,
            f"with `use: {self.use}`, the loss must be {' or '.join(losses)}": self.loss not in losses,
            "distillation needs a `teacher`": self.use == "distill" and not self.teacher,
            "`use: retain` keeps the policy's own replies, so it takes no source": self.use == "retain" and sources,
            "`own: sampled` is for a supervised stage, with `use: only`": self.own == "sampled" and self.use != "only",
        }
        refuse_conflicts(conflicts)
        return self

    def conflicts(self, recipe: "Recipe") -> Mapping[str, object]:
        algorithm, is_supervised = recipe.algorithm, self.use == "only"
        needs_groups = algorithm.dynamic_sampling or algorithm.has_critic or algorithm.correction
        others = [each for each in algorithm.sections if each is not self]
        return {
            "a supervised stage has no groups, so it takes no dynamic sampling, critic or correction": (
                is_supervised and needs_groups
            ),
            "a supervised stage samples nothing unless given.own is `sampled`. Put other methods in a later stage": (
                is_supervised and others and self.own != "sampled"
            ),
            "a demonstration takes one place in a group, so rollout.group_size must be 2 or more": (
                self.use == "in_group" and recipe.rollout.group_size < 2
            ),
            "a demonstration in a group has no value from a critic, so choose another advantage": (
                self.use == "in_group" and algorithm.has_critic
            ),
            f"algorithm.given.batch is {self.batch}, and the run draws fewer tasks than that. Lower it": (
                self.use == "on_failure" and 0 < recipe.steps * recipe.rollout.groups < self.batch
            ),
        }

    def most_replies(self, group_size: int) -> int:
        return self.tries if self.own == "sampled" else 1 if self.use == "only" else group_size
