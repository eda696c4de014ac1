"""What every local judge needs: its files, a device, a length limit, and text that holds no control token."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoTokenizer

from verihub.core.errors import VerifierError, describe
from verihub.models.kernels.allocator import reuse_freed_memory
from verihub.models.kernels.linear import tune_linears
from verihub.models.tokenizer import model_identity, model_revision
from verihub.models.weights import load_weights

BATCH_TOKENS = 4096
_MAX_TOKENS = 32_768
_LONGEST_TOKEN = 32
"""The most characters per token that a text can average. A longer text is refused without being tokenized."""


class LocalModel:
    """A model in a worker. Its `answer(questions)` returns the answers (None if too long) and the tokens computed."""

    def __init__(self, model: str, revision: str | None, device: str, tokenizer: str | None = None) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.name, self._revision = model, revision
        self.device = torch.device(device if device != "auto" else "cuda" if torch.cuda.is_available() else "cpu")
        with self._loading():
            self.config = AutoConfig.from_pretrained(tokenizer or model, revision=revision)
            self.tokenizer: Any = AutoTokenizer.from_pretrained(tokenizer or model, revision=revision)
            self._commit = model_revision(tokenizer or model, revision)
            self._identities = {tokenizer or model: model_identity(tokenizer or model, revision)}
        positions = getattr(self.config.get_text_config(), "max_position_embeddings", _MAX_TOKENS)
        self.max_tokens = min(self.tokenizer.model_max_length, positions, _MAX_TOKENS)
        added = {token.content for token in self.tokenizer.added_tokens_decoder.values()}
        controls = [re.escape(token) for token in added if len(token) > 1 and not token.isalnum() and token.strip()]
        self._control_start = re.compile(f"(?={'|'.join(controls) or '(?!)'})(.)", re.DOTALL | re.IGNORECASE)

    @contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # A damaged file can raise anything.
            raise VerifierError(f"cannot load the judge '{self.name}' ({describe(error):.400})") from None

    def load(self, kind: Any, may_lack: tuple[str, ...] = ()) -> Any:
        fast = self.device.type == "cuda" and torch.cuda.is_bf16_supported()
        with self._loading():
            dtype = torch.bfloat16 if fast else torch.float32
            model, faults = load_weights(kind, self.name, self._revision, dtype, may_lack=may_lack)
            if self.name not in self._identities:
                self._identities[self.name] = model_identity(self.name, self._revision)
        if faults:
            raise VerifierError(f"'{self.name}' is no {type(model).__name__}: {faults}, so its scores would be random")
        tune_linears(model)
        reuse_freed_memory()
        return model.to(self.device).eval()

    def commit(self) -> str:
        return self._commit

    def identity(self) -> str:
        """Returns a hash of every file that was loaded. `commit`, which runs store, reads only a part of each."""
        return " ".join(self._identities.values())

    def inert(self, text: str) -> str:
        """Returns the text with a space inside each of this tokenizer's control tokens, which disarms them."""
        return self._control_start.sub(r"\1 ", text.encode(errors="replace").decode())

    def is_far_too_long(self, text: str) -> bool:
        return len(text) > _LONGEST_TOKEN * self.max_tokens

    def encode(self, text: str) -> list[int]:
        tokens: list[int] = self.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        return tokens

    def padded(self, rows: Sequence[Sequence[int]], filler: int) -> torch.Tensor:
        width = max(map(len, rows))
        return torch.tensor([[*row, *[filler] * (width - len(row))] for row in rows], device=self.device)


def by_length(lengths: dict[int, int]) -> Iterator[list[int]]:
    """Yields the keys in batches of similar length. A batch of several pads to at most `BATCH_TOKENS`."""
    batch: list[int] = []
    for key in sorted(lengths, key=lengths.__getitem__):
        if batch and ((len(batch) + 1) * lengths[key] > BATCH_TOKENS or lengths[key] > 1.5 * lengths[batch[0]]):
            yield batch
            batch = []
        batch.append(key)
    if batch:
        yield batch
