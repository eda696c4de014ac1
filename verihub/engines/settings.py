"""Which model to load, and how. Importing this loads no torch."""

from typing import Any, Literal

from pydantic import Field, PositiveInt

from verihub.core.settings import Settings


class LoraSettings(Settings):
    rank: PositiveInt = 16
    alpha: PositiveInt | None = None
    """Twice the rank by default."""
    targets: list[str] | None = None
    """Module names. Every linear layer but the output head by default."""


class ModelSettings(Settings):
    model: str = Field(min_length=1)
    """A Hugging Face id, or a folder."""
    revision: str | None = None
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    lora: LoraSettings | None = None
    share_prefix: bool = True


class EngineSettings(Settings):
    backend: Literal["torch", "vllm"] = "torch"
    max_rows: PositiveInt = 256
    """Replies that one replica samples at once."""
    replicas: int = Field(1, ge=1, le=4096)
    tensor_parallel: int = Field(1, ge=1, le=256)
    colocate: bool | None = None
    """Share the learner's GPUs, asleep while it learns. By default only when everything is in one process."""
    gpu_memory: float | None = Field(None, gt=0, le=1)
    """The share of each GPU that vLLM takes."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Passed to vLLM's `EngineArgs`."""
