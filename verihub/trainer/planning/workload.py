"""What a recipe asks of a model: how many tokens at once, and which weights it trains."""

import copy
import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from verihub.core.errors import InputError
from verihub.models.settings import LoraSettings
from verihub.trainer.config.recipe import Recipe

if TYPE_CHECKING:
    from verihub.models.shape import ModelShape


class Adapter(NamedTuple):
    parameters: int
    linear_inputs: int
    """The input widths of the linear layers that it adapts, summed."""
    expert_parameters: int
    """The parameters of the stacked experts that it adapts."""
    largest_tensor: int
    """The size of the largest tensor that it adapts."""


@dataclass(frozen=True)
class Workload:
    """Every length and count is the largest that any stage of the recipe allows."""

    recipe: Recipe
    """The recipe, with its device, dtype and colocation decided."""
    shape: "ModelShape"
    max_length: int
    """The longest sequence that an engine takes, in training or evaluation."""

    @functools.cached_property
    def stages(self) -> list[Recipe]:
        return self.recipe.by_stage

    @property
    def largest_group(self) -> int:
        return max(map(most_replies, self.stages))

    @property
    def smallest_group(self) -> int:
        """The fewest replies that share a prompt."""
        return min(stage.rollout.group_size for stage in self.stages)

    @property
    def itemsize(self) -> int:
        """The bytes in one number of the compute type."""
        return 2 if self.recipe.dtype == "bfloat16" else 4

    @property
    def weight_itemsize(self) -> int:
        """The bytes in one of the learner's weights. The torch learner holds trained weights in fp32."""
        return 4 if self.recipe.learner.backend == "torch" and not self.recipe.lora else self.itemsize

    @functools.cached_property
    def shares_prefix(self) -> bool:
        """Whether a prompt is computed once for its group, judging by the config. A run decides by a trial."""
        is_plain = self.shape.holds_scores or any(layer.recurrent_width for layer in self.shape.layers)
        return self.recipe.share_prefix and not is_plain

    @functools.cached_property
    def adapter(self) -> Adapter | None:
        return _adapter(self.shape, self.recipe.lora.model_dump_json()) if self.recipe.lora else None

    @property
    def trained(self) -> int:
        return self.adapter.parameters if self.adapter else self.shape.parameters

    @property
    def critic(self) -> int:
        """The critic's parameters. The critic is a copy of the policy without the head."""
        own_head = 0 if self.shape.is_tied else self.shape.head_parameters
        return any(each.has_critic for each in self.recipe.algorithms) * (self.shape.parameters - own_head)

    @property
    def critic_trained(self) -> int:
        return self.trained if self.adapter and self.critic else self.critic

    @functools.cached_property
    def reply(self) -> int:
        return min(self.recipe.longest_reply, self.max_length - 1)

    @functools.cached_property
    def sequence(self) -> int:
        """The longest prompt and reply together, in training."""
        return min(self.recipe.rollout.max_prompt_tokens + self.reply, self.max_length)

    @property
    def prompt(self) -> int:
        return self.sequence - self.reply

    @property
    def sampled(self) -> int:
        """The replies that a step draws, in the first round of any dynamic sampling."""
        return max(
            each.rollout.groups
            * most_replies(each)
            * (each.algorithm.oversample if each.algorithm.dynamic_sampling else 1)
            for each in self.stages
        )

    @property
    def rows(self) -> int:
        """The replies that one replica would sample at once, if its cache held them."""
        recipe = self.recipe
        evaluated = recipe.eval.tasks * recipe.eval.samples * len(recipe.envs)
        in_flight = max(self.sampled * (1 + recipe.max_staleness), evaluated)
        return min(recipe.engine.max_rows, math.ceil(in_flight / recipe.engine.replicas))

    @property
    def micro_batch(self) -> int:
        """The tokens in a micro-batch. A sequence is never split, so a long one can exceed the setting."""
        settings = self.recipe.learner
        of_a_rank = max(
            math.ceil(each.rollout.groups / each.algorithm.updates_per_step / settings.ranks) * most_replies(each)
            for each in self.stages
        )
        return max(self.sequence, min(settings.micro_batch_tokens, of_a_rank * self.sequence))


def most_replies(stage: Recipe) -> int:
    """The most replies to one task in a step. A method may add to what another has sampled."""
    replies = stage.rollout.group_size
    for section in reversed(stage.algorithm.sections):
        replies = section.most_replies(replies)
    return replies


def longest_sequence(recipe: Recipe, shape: "ModelShape") -> int:
    """The longest sequence that the recipe allows. A run also makes room for longer held-out prompts."""
    reply = max(max(recipe.longest_reply_of(env), own.max_tokens) for env, own in recipe.eval_samplings.items())
    if shape.context_length and reply >= shape.context_length:
        raise InputError(
            f"replies of {reply} tokens leave no room for a prompt in the {shape.context_length} that "
            f"{recipe.model} can read. Lower max_tokens."
        )
    wanted = recipe.rollout.max_prompt_tokens + reply
    return min(wanted, shape.context_length or wanted)


@functools.lru_cache(maxsize=8)
def _adapter(shape: "ModelShape", settings: str) -> Adapter:
    """PEFT decides what `lora.targets` match, so it is asked, on the meta device."""
    import torch
    from transformers import AutoModelForCausalLM

    from verihub.models.policy import add_lora

    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(copy.deepcopy(shape.config))
        add_lora(model, LoraSettings.model_validate_json(settings))
    wrappers = [module for module in model.modules() if hasattr(module, "base_layer")]
    stacked = [each.get_param().numel() for each in wrappers if hasattr(each, "parameter_name")]
    linears = [each for each in wrappers if not hasattr(each, "parameter_name")]
    return Adapter(
        sum(weight.numel() for weight in model.parameters() if weight.requires_grad),
        sum(each.in_features for each in linears if each.lora_A),
        sum(stacked),
        max([*stacked, *(each.in_features * each.out_features for each in linears)]),
    )
