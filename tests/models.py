"""Tiny models of real architectures, with random weights."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from verihub.models.random_model import byte_tokenizer

VOCABULARY = 259
END = 258

_LLAMA_LIKE = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
}
_SHAPES = {
    "gpt2": {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 2048},
    "bloom": {"hidden_size": 64, "n_layer": 2, "n_head": 4},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4},
    "qwen3": {**_LLAMA_LIKE, "head_dim": 32},
    "gemma2": {**_LLAMA_LIKE, "head_dim": 16, "sliding_window": 8, "final_logit_softcapping": 2.0},
    "granite": {**_LLAMA_LIKE, "logits_scaling": 4.0},
    "mistral": {**_LLAMA_LIKE, "sliding_window": 8},
    "gpt_oss": {**_LLAMA_LIKE, "head_dim": 16, "sliding_window": 8, "num_local_experts": 4, "num_experts_per_tok": 2},
}
SHARING = ["llama", "qwen2", "qwen3", "gpt2", "mistral", "gemma2", "granite"]
NOT_SHARING = ["bloom", "mamba", "gpt_oss"]


def tiny(architecture="llama", head=AutoModelForCausalLM, **changes):
    shape = {"initializer_range": 0.1, **_SHAPES.get(architecture, _LLAMA_LIKE), **changes}
    ids = {"vocab_size": VOCABULARY, "bos_token_id": 256, "eos_token_id": END, "pad_token_id": 256}
    torch.manual_seed(0)
    return head.from_config(AutoConfig.for_model(architecture, **ids | shape))


@torch.no_grad()
def unsettled(model):
    """A new model's norms are all 1 and its biases 0, which would hide one that was left out."""
    for weight in model.parameters():
        if weight.ndim == 1:
            weight += 0.2 * torch.randn_like(weight)
    return model.eval()


def save_tiny_model(folder, architecture="llama", chat=True, head=AutoModelForCausalLM, **changes):
    tokenizer = byte_tokenizer()
    tokenizer.chat_template = tokenizer.chat_template if chat else None
    tokenizer.save_pretrained(folder)
    tiny(architecture, head, **changes).save_pretrained(folder)
    return folder


def plain_logprobs(model, prompt, tokens, temperature=1.0):
    """One sequence through the model's own forward pass."""
    logits = model(torch.tensor([prompt + tokens], device=model.device)).logits[0, len(prompt) - 1 : -1]
    return (logits.float() / temperature).log_softmax(-1)[torch.arange(len(tokens)), list(tokens)]
