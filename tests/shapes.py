"""The configs of published models, with the keys that decide their sizes."""

import functools
import json
import tempfile
from pathlib import Path

from verihub.models.tokenizer import model_shape


def _dense(kind, vocabulary, width, inner, layers, heads, key_heads, tied=False, **others):
    return {
        "model_type": kind,
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "tie_word_embeddings": tied,
        "max_position_embeddings": 32768,
        **others,
    }


_GEMMA_4B = _dense("gemma3_text", 262208, 2560, 10240, 34, 8, 4, True, head_dim=256, sliding_window=1024)
_SIGLIP = {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27, "num_attention_heads": 16}
_QWEN3_EXPERTS = {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
_DEEPSEEK_EXPERTS = {
    "n_routed_experts": 64,
    "n_shared_experts": 2,
    "num_experts_per_tok": 6,
    "first_k_dense_replace": 1,
}
_LATENT = {"kv_lora_rank": 512, "q_lora_rank": None, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}

CONFIGS = {
    "SmolLM2-135M": _dense("llama", 49152, 576, 1536, 30, 9, 3, True),
    "Qwen2.5-0.5B": _dense("qwen2", 151936, 896, 4864, 24, 14, 2, True),
    "Qwen2.5-1.5B": _dense("qwen2", 151936, 1536, 8960, 28, 12, 2, True),
    "Qwen2.5-7B": _dense("qwen2", 152064, 3584, 18944, 28, 28, 4),
    "Qwen2.5-Math-7B": _dense("qwen2", 152064, 3584, 18944, 28, 28, 4, max_position_embeddings=4096),
    "Qwen2.5-14B": _dense("qwen2", 152064, 5120, 13824, 48, 40, 8),
    "Qwen2.5-32B": _dense("qwen2", 152064, 5120, 27648, 64, 40, 8),
    "Qwen3-4B": _dense("qwen3", 151936, 2560, 9728, 36, 32, 8, True, head_dim=128),
    "Qwen3-30B-A3B": _dense("qwen3_moe", 151936, 2048, 6144, 48, 32, 4, head_dim=128, **_QWEN3_EXPERTS),
    "Qwen3.5-9B": _dense("qwen3_5_text", 248320, 4096, 12288, 32, 16, 4, head_dim=256),
    "Llama-3.1-8B": _dense("llama", 128256, 4096, 14336, 32, 32, 8),
    "Mistral-7B": _dense("mistral", 32000, 4096, 14336, 32, 32, 8, sliding_window=4096),
    "Phi-3-mini": _dense("phi3", 32064, 3072, 8192, 32, 32, 32),
    "gemma-3-1b": _dense("gemma3_text", 262144, 1152, 6912, 26, 4, 1, True, head_dim=256, sliding_window=512),
    "gemma-3-4b": {
        "model_type": "gemma3",
        "text_config": _GEMMA_4B,
        "vision_config": {**_SIGLIP, "image_size": 896, "patch_size": 14, "vision_use_head": False},
    },
    "gpt-oss-20b": _dense("gpt_oss", 201088, 2880, 2880, 24, 64, 8, head_dim=64, num_local_experts=32),
    "DeepSeek-V2-Lite": _dense(
        "deepseek_v2", 102400, 2048, 10944, 27, 16, 16, moe_intermediate_size=1408, **_DEEPSEEK_EXPERTS, **_LATENT
    ),
}


def config_folder(name, parent=".", **changes):
    """A folder that holds only the model's config.json."""
    folder = Path(parent, name).absolute()
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIGS[name] | changes))
    return str(folder)


@functools.cache
def shape(name):
    with tempfile.TemporaryDirectory() as folder:
        return model_shape(config_folder(name, folder), None)
