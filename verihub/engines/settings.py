"""Which engine samples, and how. Importing this loads no torch."""

from typing import Any, Literal

from pydantic import Field, PositiveInt

from verihub.core.settings import Settings

MOST_FOR_VLLM = 0.85
"""The largest share of a GPU that is chosen for vLLM."""
RESERVE = 0.05
"""The share of a GPU that is left for the allocator's gaps, and for errors in an estimate."""


class EngineSettings(Settings):
    """The engine, which samples replies from the policy."""

    backend: Literal["torch", "vllm"] = "torch"
    """`torch` is verihub's own sampler, and `vllm` needs the `vllm` extra. `engine=vllm` is short for this key."""
    max_rows: PositiveInt = 256
    """The most replies that one replica samples at once. The torch engine also keeps the keys and values of up to this
    many open episodes. Lower it to save memory."""
    replicas: int = Field(1, ge=1, le=4096)
    """The number of copies of the engine that sample in parallel. With more than one, the run uses Ray."""
    tensor_parallel: int = Field(1, ge=1, le=256)
    """The number of GPUs that each vLLM replica is split across. They must all be on one node."""
    colocate: bool | None = None
    """Whether the engine shares the learner's GPUs, and sleeps while the learner works. By default it does so only in
    a run without Ray. On GPUs, `replicas` times `tensor_parallel` must then equal `learner.ranks`."""
    gpu_memory: float | None = Field(None, gt=0, le=1)
    """The share of each GPU's memory that vLLM takes for its weights, working memory and cache. By default it gets what
    the learner and any judges leave free, up to 0.85. Set it if another program uses the GPUs."""
    options: dict[str, Any] = Field(default_factory=dict)
    """More arguments for vLLM's `EngineArgs`, which override those that verihub sets. `enforce_eager: true` turns off
    CUDA graphs. On a CPU, vLLM's cache is 1 GiB unless you set `kv_cache_memory_bytes` here."""
