"""Which model to load, and how. Importing this loads no torch."""

from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveInt

from verihub.core.settings import Settings, unsaved_if_none


class LoraSettings(Settings):
    """LoRA trains a low-rank adapter and leaves the model's own weights fixed."""

    rank: PositiveInt = 16
    """The rank of the adapter. A higher rank can learn more, and takes more memory."""
    alpha: PositiveInt | None = None
    """The adapter's output is multiplied by `alpha` / `rank`. By default, `alpha` is twice the rank."""
    targets: list[str] | None = None
    """The names of the modules to adapt, such as `[q_proj, v_proj]`. By default, every linear layer but the output head
    is adapted."""
    adapter: Path | None = unsaved_if_none()
    """The folder of an existing adapter to continue training. The other keys are then read from that adapter."""


class ModelSettings(Settings):
    """The model to load, and where and how it computes."""

    model: str = Field(min_length=1)
    """The model to train: a Hugging Face id, or the folder of a model or a LoRA adapter."""
    revision: str | None = None
    """The model's branch, tag or commit on the Hugging Face Hub. A resumed run keeps the commit that it began with."""
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    """Where the model runs: `cpu`, `cuda` or `cuda:N`. `auto` uses a GPU if there is one."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """The type that the model computes in. `auto` is `bfloat16` on GPUs that support it, and `float32` elsewhere. The
    weights that are trained are always held in `float32`."""
    lora: LoraSettings | None = None
    """Trains a LoRA adapter instead of all the weights. Write `lora: true` for the default settings."""
    share_prefix: bool = True
    """Computes a prompt once for all the replies of its group, if the model's architecture allows. Set it to false to
    use the model's plain forward pass, which is slower."""

    @property
    def first_adapter(self) -> Path | None:
        """The adapter that the policy starts from. A tokenizer that was saved with it replaces the model's."""
        return self.lora.adapter if self.lora else None
