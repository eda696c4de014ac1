"""Round a weight to bf16 without losing the small change that was just added to it."""

import torch
from torch import Tensor

_DROPPED = 1 << 16
"""bf16 is the upper half of fp32."""


def round_stochastically(weight: Tensor, generator: torch.Generator) -> Tensor:
    """Round fp32 to one of the two nearest bf16 numbers, with chances that make the mean exact.

    A base's weight is a bf16 number already, so rounding to the nearest would undo every change below half the
    distance to the next. That is most of what an adapter learns in RL. The generator is on the weight's device.
    """
    bits = torch.empty_like(weight, dtype=torch.int32).random_(_DROPPED, generator=generator)
    return bits.add_(weight.view(torch.int32)).bitwise_and_(-_DROPPED).view(torch.float32).to(torch.bfloat16)
