"""Later turns on a CPU, whose results must not depend on which others are ready at the time.

How a product is rounded depends on its shape and on a row's place in it, and not on the other rows' values. So every
step has the same number of rows, an episode always takes the same one, and it attends and prefills by itself.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from verihub.core.types import Tokens
from verihub.engines.replies import GrowingReply
from verihub.engines.torch.kept import Past, extend
from verihub.engines.torch.sampling import sample
from verihub.engines.torch.steering import Steering, is_steered
from verihub.models.kernels.activations import Activations
from verihub.models.kernels.layers import Layers

_SEATS = 16
_CUE, _LONGEST_DRAFT = 3, 24
"""Tokens: how many of a prompt's last must have come before, and how many of those that followed them are tried."""
_CPU = torch.device("cpu")


def has_experts(model: nn.Module) -> bool:
    return any("expert" in name for name, _ in model.named_modules())


def seat_count(model: nn.Module) -> int:
    """An expert's product has a row for each token that chose it, so with experts a reply must be alone."""
    return 1 if has_experts(model) else _SEATS


@dataclass(slots=True)
class Seated:
    reply: GrowingReply
    past: Past
    """The keys and values of all but the reply's last token, which the next step reads."""
    last: int = 0

    def sample(self, logits: Tensor) -> None:
        """Add a token to the reply, from logits of the shape [1, vocabulary]."""
        reply, sampling = self.reply, self.reply.request.sampling
        steering = Steering([reply], 1, _CPU) if is_steered(sampling) else None
        token, logprob = sample(steering.apply(logits) if steering else logits, torch.tensor([reply.draw()]), sampling)
        self.last = int(token)
        reply.extend([self.last], logprob.tolist(), steering.stats()[0] if steering else ())


def draft_after(prompt: Tokens) -> Tokens:
    """What followed when the prompt's last tokens came before. In a chat that is how the last reply began."""
    cue = prompt[-_CUE:]
    ends = (end for end in range(len(prompt) - 1, _CUE - 1, -1) if prompt[end - _CUE : end] == cue)
    return next((prompt[end : end + _LONGEST_DRAFT] for end in ends), ())


def prefilled(layers: Layers, reply: GrowingReply, past: Past, activations: Activations | None) -> Seated:
    """Read what is new in the prompt, and with it a draft of the reply, since tool calls mostly begin alike.

    Each token is sampled as it would be without the draft, which only supplies logits for as long as it is right.
    """
    prompt, seated = reply.request.prompt, Seated(reply, past)
    draft = draft_after(prompt)[: reply.room - 1]
    hidden = extend(layers, [past], [prompt[past.length :] + draft], _CPU, activations)
    for logits, drafted in zip(layers.logits(hidden[-1 - len(draft) :]).split(1), (*draft, None), strict=True):
        seated.sample(logits)
        if reply.finished or seated.last != drafted:
            break
    past.cut(len(prompt) + reply.length - 1)
    return seated


def step(layers: Layers, seats: list[Seated | None], activations: Activations | None) -> None:
    """Sample a token for each seat that is taken."""
    pasts, last = [each.past if each else None for each in seats], [(each.last if each else 0,) for each in seats]
    logits = layers.logits(extend(layers, pasts, last, _CPU, activations))
    for own, seated in zip(logits.split(1), seats, strict=True):
        if seated:
            seated.sample(own)
