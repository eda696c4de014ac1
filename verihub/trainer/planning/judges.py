"""The judges and reward models that a recipe's verifiers load on the GPUs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from verihub.core.errors import InputError
from verihub.judges.settings import HostSettings
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.planning.hardware import GB
from verihub.verifiers.catalog import BUILT_IN, built_in, split_entry
from verihub.verifiers.entries import with_parts

_WITH_A_MODEL = ("rubric", "pairwise", "equivalence", "reward_model", "embedding", "probability", "entailment")
_OF_A_MODEL = ("model", "revision", "device")
_NAMED_SIZE = re.compile(r"(?<![a-z0-9.])(\d+(?:\.\d+)?)([bm])(?![a-z0-9])", re.IGNORECASE)
_WORKING = 2.0 * GB
"""The memory for a batch of texts, and for the CUDA context of the judge's process."""


@dataclass(frozen=True)
class LocalJudge:
    model: str
    gpu: int
    parameters: int
    remark: str | None = None
    """Why its size is a guess."""

    def memory(self, itemsize: int) -> float:
        return self.parameters * itemsize + _WORKING


def _entries(recipe: Recipe) -> Iterator[dict[str, Any]]:
    for choice in recipe.envs.values():
        watches = choice.weight and recipe.monitor.episodes
        for entry in (choice.verifier, choice.reference if watches else None):
            yield from with_parts(entry) if entry else ()


def scores_with_policy(recipe: Recipe) -> bool:
    """Whether a verifier runs the learner's model while the engine samples."""
    return any(entry.get("name") == "probability" and not entry.get("model") for entry in _entries(recipe))


def local_judges(recipe: Recipe) -> tuple[LocalJudge, ...]:
    """Verifiers that name a model with the same settings share it."""
    found = {}
    for entry in _entries(recipe):
        name, options, _ = split_entry(entry)
        if name in _WITH_A_MODEL:
            settings = built_in("verifier", name, options, BUILT_IN)[1].model_dump()
            host = settings.get("judge", settings) or {}
            if host.get("model") and not host.get("base_url") and host["device"] != "cpu":
                found[repr(host)] = HostSettings.parse({key: host[key] for key in _OF_A_MODEL}, f"verifier '{name}'")
    return tuple(_sized(host) for host in found.values())


def _sized(host: HostSettings) -> LocalJudge:
    import torch
    from transformers import AutoConfig, AutoModel

    from verihub.models.tokenizer import loading

    model, gpu = host.model, int(host.device.partition(":")[2] or 0)
    try:
        with loading(model), torch.device("meta"):
            config = AutoConfig.from_pretrained(model, revision=host.revision)
            body = AutoModel.from_config(config)
    except InputError:  # A plan needs only the policy's config, and a run says for itself why a judge fails to load.
        named = _NAMED_SIZE.search(Path(model).name)
        parameters = round(float(named[1]) * (1e9 if named[2] in "bB" else 1e6)) if named else 0
        counted = f"its size, {named[0]}, is taken from its name" if named else "its weights are not counted"
        return LocalJudge(model, gpu, parameters, f"the config of {model} could not be read, so {counted}.")
    has_head = any("CausalLM" in name for name in config.architectures or ())
    own_head = has_head and not getattr(config, "tie_word_embeddings", False)
    return LocalJudge(model, gpu, body.num_parameters() + own_head * body.get_input_embeddings().weight.numel())
