"""What an evaluation is asked for."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from verihub.core.errors import MAX_ERROR_RATE
from verihub.core.hashing import digest
from verihub.core.settings import Settings
from verihub.core.types import Sampling, Split
from verihub.engines.server.client import ChatServerSettings
from verihub.models.renderers.templates import TemplateArguments, TemplateName

GENERATED_TASKS = 200
"""How many tasks of a generator are scored if no count is given."""


class EvaluationSettings(Settings):
    """The model that an evaluation scores, and how its replies are sampled."""

    model: str = Field(min_length=1)
    """A Hugging Face id, a server's name for a model, or the folder of a model, an adapter, a checkpoint or a run."""
    revision: str | None = None
    """The model's revision on the Hub. For a server, it is your own name for the weights."""
    engine: Literal["torch", "vllm"] = "torch"
    """The engine that samples from a local model."""
    tensor_parallel: int = Field(1, ge=1, le=256)
    """The number of GPUs that vLLM splits the model over."""
    device: str = "auto"
    """Where a local model runs: `cpu`, `cuda` or `cuda:N`. `auto` uses a GPU if there is one."""
    server: ChatServerSettings | None = None
    """An OpenAI-compatible server to ask instead of a local model."""
    template: TemplateName | None = None
    """The prompt template. By default it is the one that the model was trained with, or else `chat`."""
    template_args: TemplateArguments = Field(default_factory=dict)
    """Variables of the chat template, which are added to any that the model was trained with."""
    split: Split = "test"
    """The split that the tasks come from."""
    count: PositiveInt | None = None
    """The number of tasks of each environment, spread over its file. By default all are used, or 200 generated ones."""
    samples: int = Field(1, ge=1, le=4096)
    """The number of replies to each task."""
    max_tokens: int = Field(512, ge=1, le=1_000_000)
    """A reply is cut off at this many tokens."""
    max_prompt_tokens: PositiveInt = 1_000_000
    """A task with a longer prompt counts as missing. By default, only the model's context limits a prompt."""
    temperature: NonNegativeFloat = 1.0
    """The sampling temperature, where 0 is greedy."""
    top_p: float = Field(1.0, gt=0, le=1)
    """Each token is sampled from the likeliest ones whose probabilities add up to this."""
    grade_truncated: bool = False
    """If true, a reply that was cut off is graded. Otherwise it counts as wrong."""
    seed: NonNegativeInt = 0
    """The seed of the sampling."""
    max_error_rate: float = Field(MAX_ERROR_RATE, ge=0, le=1)
    """The evaluation fails if a larger share of an environment's replies has no verdict."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.server and (self.template not in (None, "chat") or self.engine != "torch"):
            raise ValueError("a server has its own engine and chat template, so --base-url takes neither")
        if self.template_args and self.template not in (None, "chat"):
            raise ValueError("--template-args are for the model's own template, which is `chat`")
        if self.tensor_parallel > 1 and self.engine != "vllm":
            raise ValueError("--tensor-parallel needs --engine vllm")
        return self

    @property
    def sampling(self) -> Sampling:
        return Sampling(self.max_tokens, self.temperature, self.top_p)

    def fixed(self) -> dict[str, object]:
        """The settings that decide what a task's replies are like. The others may change when an evaluation resumes."""
        free = {"engine", "tensor_parallel", "device", "server", "count", "max_error_rate"}
        # A hash, since an address may have a secret in its path.
        fixed = self.model_dump(mode="json", exclude=free) | {"server": self.server and digest(self.server.base_url)}
        return fixed | {
            "extra": (self.server and self.server.extra) or None,
            "template_args": self.template_args or None,
        }
