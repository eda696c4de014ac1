"""What a model's configuration files say about how far it reads and where it stops."""

from pathlib import Path
from typing import Any

from transformers import GenerationConfig
from transformers.utils.hub import cached_file


def context_length(config: Any) -> int | None:
    """The context length, with what rope scaling adds. If kinds of layer have a rope each, the shortest counts."""
    stated: int | None = getattr(config, "max_position_embeddings", None)
    if stated is None:
        return None
    rope = getattr(config, "rope_parameters", None) or {}
    ropes = [each for each in rope.values() if isinstance(each, dict)] or [rope]
    return min(max(stated, _scaled(each, stated)) for each in ropes)


def _scaled(rope: dict[str, Any], stated: int) -> int:
    """The length after scaling. Llama 3's factor is ignored, since it only bends the low frequencies."""
    if rope.get("rope_type") not in ("yarn", "longrope", "linear", "dynamic"):
        return stated
    return int((rope.get("original_max_position_embeddings") or stated) * (rope.get("factor") or 1))


def generation_config(model: str, revision: str | None, config: Any) -> GenerationConfig:
    """Load the generation settings.

    transformers would take a damaged file for a missing one, and lose its end tokens.
    """
    try:
        path = cached_file(model, "generation_config.json", revision=revision)
    except OSError:
        path = None
    if path is None:
        return GenerationConfig.from_model_config(config)
    try:
        generation = GenerationConfig.from_pretrained(Path(path).parent)
        if not all(type(token) is int for token in listed(generation.eos_token_id)):
            raise TypeError("eos_token_id must be a number or a list of numbers")
        if not all(isinstance(stop, str) for stop in listed(generation.stop_strings)):
            raise TypeError("stop_strings must be a text or a list of texts")
    except Exception as error:
        raise ValueError(f"its generation_config.json is damaged: {error}") from None
    return generation


def listed(setting: Any) -> list[Any]:
    return [] if setting is None else list(setting) if isinstance(setting, list | tuple) else [setting]
