"""The model behind the `entailment` verifier. It runs in a worker, so the caller loads no torch."""

from typing import Any

import torch
import transformers
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from verihub.core.errors import VerifierError, describe
from verihub.engines.linear import tune_linears
from verihub.engines.tokenizer import model_revision


class NliModel:
    def __init__(self, model: str, revision: str | None, device: str) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            self._tokenizer: Any = AutoTokenizer.from_pretrained(model, revision=revision)
            self._model = AutoModelForSequenceClassification.from_pretrained(model, revision=revision).to(device)
            self._commit = model_revision(model, revision)
        except (OSError, ValueError) as error:
            raise VerifierError(f"cannot load the judge '{model}' ({describe(error):.400})") from None
        labels = {label.lower(): index for index, label in self._model.config.id2label.items()}
        if "entailment" not in labels:
            raise VerifierError(f"'{model}' is not an inference model: its labels are {', '.join(labels)}")
        self._entailment = labels["entailment"]
        positions = getattr(self._model.config, "max_position_embeddings", 512)
        self._max_tokens = min(self._tokenizer.model_max_length, positions)
        tune_linears(self._model)

    def commit(self) -> str:
        return self._commit

    @torch.no_grad()
    def entails(self, pairs: list[list[str]]) -> list[float] | None:
        if not pairs:
            return []
        premises, claims = (
            [text.encode(errors="replace").decode() for text in side] for side in zip(*pairs, strict=True)
        )
        # Splitting special tokens keeps a reply's "</s>" from starting a claim of its own.
        batch = self._tokenizer(premises, claims, padding=True, split_special_tokens=True, return_tensors="pt")
        if batch.input_ids.shape[1] > self._max_tokens:
            return None
        likelihoods: list[float] = (
            self._model(**batch.to(self._model.device)).logits.softmax(-1)[:, self._entailment].tolist()
        )
        return likelihoods
