"""An embedding model. It answers `{texts}` with the cosine of the two."""

import json
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModel
from transformers.utils.hub import cached_file

from verihub.core.errors import VerifierError
from verihub.judges.local.base import LocalModel, by_length

_MAX_CHARACTERS = 200_000


class Embedder(LocalModel):
    def __init__(self, model: str, revision: str | None, device: str) -> None:
        super().__init__(model, revision, device)
        self._model = self.load(AutoModel, may_lack=("pooler.",))
        if any(module["type"].endswith("Dense") for module in self._sentence_config("modules.json")):
            raise VerifierError(f"'{model}' has a layer after its pooling. Serve it, and give the base_url.")
        pooling = self._sentence_config("1_Pooling/config.json")
        mode = str(pooling.get("pooling_mode") or [key for key, on in pooling.items() if on is True])
        self._pooled = slice(0, 1) if "cls" in mode else slice(-1, None) if "lasttoken" in mode else slice(None)

    def is_far_too_long(self, text: str) -> bool:
        return len(text) > _MAX_CHARACTERS

    def _sentence_config(self, name: str) -> Any:
        """Reads one of the files in which sentence-transformers says how a model's tokens become one vector."""
        try:
            return json.loads(Path(cached_file(self.name, name, revision=self._revision) or "").read_text())
        except OSError:
            return {}

    def answer(self, questions: list[dict[str, Any]]) -> tuple[list[Any], int]:
        texts = list({text: None for each in questions for text in each["texts"] if not self.is_far_too_long(text)})
        windows = [(text, tokens) for text in texts for tokens in self._windows(text)]
        sums: dict[str, Any] = dict.fromkeys(texts, 0)
        for batch in by_length({number: len(tokens) for number, (_, tokens) in enumerate(windows)}):
            for number, vector in zip(batch, self._embed([windows[number][1] for number in batch]), strict=True):
                text, tokens = windows[number]
                sums[text] += len(tokens) * vector
        pairs = [[sums.get(text) for text in question["texts"]] for question in questions]
        cosines = [None if a is None or b is None else torch.cosine_similarity(a, b, dim=0).item() for a, b in pairs]
        return cosines, sum(len(tokens) for _, tokens in windows)

    def _windows(self, text: str) -> list[list[int]]:
        """A long text is read whole, in halves of halves, so that nothing can hide past the model's limit."""
        tokens: list[int] = self.tokenizer.encode(self.inert(text), verbose=False)
        if len(tokens) <= self.max_tokens:
            return [tokens]
        middle = max(text.rfind(" ", len(text) // 4, len(text) // 2), 0) or len(text) // 2
        return self._windows(text[:middle]) + self._windows(text[middle:])

    @torch.no_grad()
    def _embed(self, rows: list[list[int]]) -> list[torch.Tensor]:
        tokens, mask = self.padded(rows, self.tokenizer.pad_token_id or 0), self.padded([[1] * len(r) for r in rows], 0)
        hidden = self._model(input_ids=tokens, attention_mask=mask).last_hidden_state.float()
        vectors = [states[: len(row)][self._pooled].mean(0) for states, row in zip(hidden, rows, strict=True)]
        return [vector / vector.norm() for vector in vectors]
