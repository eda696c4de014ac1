"""Tiny models of current families, stored as their makers store them."""

import json

import safetensors.torch
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from tests.models import END, VOCABULARY, unsettled
from verihub.models.policy import load_policy
from verihub.models.random_model import byte_tokenizer
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.learners.torch_learner import TorchLearner

_TEXT = {
    "vocab_size": VOCABULARY,
    "bos_token_id": 256,
    "eos_token_id": END,
    "pad_token_id": 256,
    "initializer_range": 0.1,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 512,
}
_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 64}
_HYBRID = {
    "layer_types": ["linear_attention", "full_attention"],
    "head_dim": 64,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e4,
        "partial_rotary_factor": 0.25,
        "mrope_section": [3, 3, 2],
        "mrope_interleaved": True,
    },
}
_ROUTED = {**_EXPERTS, "n_routed_experts": 4, "first_k_dense_replace": 1, "n_group": 1, "topk_group": 1}
_WINDOWS = {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]}
_TOWER = {"hidden_size": 32, "intermediate_size": 32}
_QWEN_TOWER = {**_TOWER, "depth": 1, "num_heads": 2, "out_hidden_size": 128}

FAMILIES = {
    "llama": {"tie_word_embeddings": True},
    "qwen2": {},
    "qwen3": {"tie_word_embeddings": True},
    "phi3": {},
    "olmo2": {},
    "gpt2": {"activation_function": "gelu", "head_dim": None, "num_key_value_heads": None},
    "gpt_neox": {"num_key_value_heads": None},
    "gemma3_text": _WINDOWS,
    "mixtral": {"num_local_experts": 4},
    "qwen3_moe": {**_EXPERTS, "num_experts": 4},
    "glm4_moe": _ROUTED,
    "deepseek_v3": {
        **_ROUTED,
        "num_key_value_heads": 4,
        "head_dim": None,
        "q_lora_rank": 32,
        "topk_method": "noaux_tc",
    },
    # Its experts are square, as the real ones are, so that no shape shows one that is transposed.
    "gpt_oss": {**_WINDOWS, "num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 128},
    "gemma3": {**_WINDOWS, "vision_config": {**_TOWER, "num_hidden_layers": 1, "num_attention_heads": 2}},
    "qwen3_5": {**_HYBRID, "vision_config": _QWEN_TOWER},
    "qwen3_5_moe": {
        **_HYBRID,
        **_EXPERTS,
        "num_experts": 4,
        "shared_expert_intermediate_size": 64,
        "vision_config": _QWEN_TOWER,
    },
}


def save_family(folder, case):
    """A case is a family, or that and `:fused` or `:mxfp4` for the way that its experts are stored."""
    family, _, storage = case.partition(":")
    text = {key: value for key, value in (_TEXT | FAMILIES[family]).items() if value is not None}
    torch.manual_seed(0)
    if tower := text.pop("vision_config", None):
        config = AutoConfig.for_model(family, text_config=text, vision_config=tower)
        model = AutoModelForImageTextToText.from_config(config)
    else:
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **text))
    for name, buffer in model.named_buffers():
        if "bias" in name:
            buffer.normal_(std=0.1)
    unsettled(model).save_pretrained(folder, save_original_format=storage != "fused")
    if storage == "mxfp4":
        _pack_experts(folder)
    byte_tokenizer().save_pretrained(folder)
    return folder


def _pack_experts(folder):
    """Four bits a weight, in blocks of 32 that share a scale."""
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    for name in [name for name in tensors if name.endswith(("experts.gate_up_proj", "experts.down_proj"))]:
        experts, inputs, outputs = tensors.pop(name).shape
        tensors[f"{name}_blocks"] = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.full((experts, outputs, inputs // 32), 122, dtype=torch.uint8)
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text()) | {"quantization_config": {"quant_method": "mxfp4"}}
    (folder / "config.json").write_text(json.dumps(config))


def trained_learner(folder, lora=False):
    """Every weight that is trained has moved, an adapter's too."""
    settings = {"model": str(folder), "device": "cpu", "dtype": "float32", "envs": {"math/arithmetic-v0": {}}}
    recipe = Recipe.parse(settings | ({"lora": {"rank": 2}} if lora else {}), "test")
    learner = TorchLearner(load_policy(recipe, 64), recipe)
    for weight in learner.policy.trainable().values():
        weight.data += 0.05 * torch.randn_like(weight)
    return learner
