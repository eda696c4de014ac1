"""Which engine samples, and how. Importing this loads no torch."""

from typing import Any, Literal

from pydantic import Field, PositiveInt

from verihub.core.settings import Settings

MOST_FOR_VLLM = 0.85
"""The largest share of a GPU that is chosen for vLLM."""
RESERVE = 0.05
"""The share of a GPU that is left for the allocator's gaps, and for errors in an estimate."""


class EngineSettings(Settings):
    backend: Literal["torch", "vllm"] = "torch"
    max_rows: PositiveInt = 256
    """Replies that one replica samples at once, and open episodes whose keys and values the torch engine keeps."""
    replicas: int = Field(1, ge=1, le=4096)
    tensor_parallel: int = Field(1, ge=1, le=256)
    colocate: bool | None = None
    """Share the learner's GPUs, asleep while it learns. By default only when everything is in one process."""
    gpu_memory: float | None = Field(None, gt=0, le=1)
    """The share of each GPU that vLLM takes. A run chooses it by default, from what its learner leaves."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Passed to vLLM's `EngineArgs`."""
