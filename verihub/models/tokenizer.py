"""What is known of a model without its weights: its tokenizer, end tokens, context length, size and revision."""

import copy
import functools
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.utils.hub import cached_file

from verihub.core.checksums import checksums
from verihub.core.errors import InputError, describe
from verihub.core.hashing import digest
from verihub.core.types import Tokens
from verihub.models.adapters import is_adapter, merge_advice
from verihub.models.config import context_length, generation_config, listed
from verihub.models.renderers.templates import WORDING
from verihub.models.shape import ModelShape, shape_of

# People keep these beside a model, and no loader reads them.
_NOT_OF_THE_MODEL = (".md", ".log", ".out", ".html", ".pdf", ".png", ".jpg", ".csv", ".jsonl", ".yaml", ".pt", ".pth")


@contextmanager
def loading(model: str) -> Iterator[None]:
    transformers.logging.disable_progress_bar()
    try:
        yield
    except Exception as error:  # Each of a model's formats has errors of its own for a damaged file.
        raise InputError(
            f"cannot load '{model}'. It must be a causal language model's Hugging Face id or folder, with its files "
            f"whole. ({describe(error):.400})"
        ) from None


def skeleton(model: str, revision: str | None) -> Any:
    """The model on the meta device, with shapes and no weights."""
    with loading(model):
        config = AutoConfig.from_pretrained(model, revision=revision)
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise InputError(
            f"cannot train '{model}': transformers does not load a {config.model_type} model as a causal language "
            "model. If it has a vision tower, take a release of it that is for text alone."
        )
    with loading(model), torch.device("meta"):
        return AutoModelForCausalLM.from_config(config)


def model_shape(model: str, revision: str | None) -> ModelShape:
    return shape_of(skeleton(model, revision))


class Tokenizer:
    template_wording = WORDING
    """The version of the named templates' text. Code that opens a stored folder sets it to that folder's version."""

    def __init__(self, model: str, revision: str | None = None, adapter: Path | None = None) -> None:
        """A tokenizer and end tokens that were saved with `adapter` take the place of the model's."""
        if is_adapter(Path(model)):
            raise InputError(f"{model} is an adapter, and a whole model is needed here. {merge_advice(Path(model))}")
        self.name, self._asked_revision = model, revision

        def holder(file: str) -> tuple[str, str | None]:
            return (str(adapter), None) if adapter and (adapter / file).is_file() else (model, revision)

        with loading(model):
            whole = AutoConfig.from_pretrained(model, revision=revision)
            folder, version = holder("tokenizer_config.json")
            tokenizer = AutoTokenizer.from_pretrained(folder, revision=version, config=whole)
            generation = generation_config(*holder("generation_config.json"), whole)
        self._adopt(tokenizer, whole, generation)

    @classmethod
    def of_loaded(cls, tokenizer: Any, config: Any, generation: Any) -> Self:
        """Wrap the tokenizer of a model that another trainer holds, which may have changed since it was loaded."""
        self = cls.__new__(cls)
        self.name, self._asked_revision = config.name_or_path, None
        self._adopt(tokenizer, config, generation)
        return self

    def _adopt(self, tokenizer: Any, whole: Any, generation: Any) -> None:
        self._tokenizer, self.generation = tokenizer, generation
        with loading(self.name):
            config = whole.get_text_config()
            self.context_length = context_length(config)
            self.vocabulary: int = config.vocab_size
            """How many tokens the model has an embedding for. A tokenizer may have more, which go unused."""
        if len(self._tokenizer) <= len(self._tokenizer.all_special_ids):
            raise InputError(f"'{self.name}' has no tokenizer files. Save the tokenizer in the same folder.")
        named = self._tokenizer.eos_token_id, getattr(config, "eos_token_id", None), self.generation.eos_token_id
        ends = [token for each in named for token in listed(each)]
        self.end_tokens = frozenset(token for token in ends if token < self.vocabulary)
        added = self._tokenizer.added_tokens_decoder
        ordinary = [token for token in range(self.vocabulary, len(self._tokenizer)) if token not in added]
        self._embedded([*ordinary, *(() if self.end_tokens else ends)])

    @functools.cached_property
    def revision(self) -> str:
        """The model's identity when first asked for. That reads a whole folder, so engines do not ask."""
        with loading(self.name):
            return model_identity(self.name, self._asked_revision)

    @property
    def chat_templates(self) -> dict[str, str]:
        """The chat templates by name. transformers uses `default` unless it is given another."""
        found = self._tokenizer.chat_template
        return dict(found) if isinstance(found, dict) else {"default": found} if found else {}

    @property
    def chat_stops(self) -> tuple[str, ...]:
        """The chat template's stop strings. An export's cover all its templates, so they count only if it has one."""
        return () if "chat" in self.chat_templates else tuple(listed(self.generation.stop_strings))

    def _embedded(self, tokens: Sequence[int]) -> Tokens:
        if (last := max(tokens, default=0)) >= self.vocabulary:
            raise InputError(
                f"the tokenizer of '{self.name}' has the token {self.decode([last])!r}, number {last}, but the "
                f"model has embeddings for only {self.vocabulary}. Save the model with its own tokenizer, or after "
                "model.resize_token_embeddings(len(tokenizer))."
            )
        return tuple(tokens)

    @property
    def end(self) -> Tokens:
        """The token that ends a text, if the model has one."""
        own = self._tokenizer.eos_token_id
        return (own,) if own in self.end_tokens else tuple(sorted(self.end_tokens)[:1])

    def reads_tokens_of(self, other: "Tokenizer") -> bool:
        """Whether each of the other's tokens has the same number here."""
        ours = self._tokenizer.get_vocab()
        return all(
            ours.get(text) == at < self.vocabulary
            for text, at in other._tokenizer.get_vocab().items()
            if at < other.vocabulary
        )

    def prompt_limit(self, wanted: int, reply_tokens: int) -> int:
        if self.context_length is None:
            return wanted
        if reply_tokens >= self.context_length:
            raise InputError(
                f"replies of {reply_tokens} tokens leave no room for a prompt in the {self.context_length} that "
                f"{self.name} can read. Lower max_tokens."
            )
        return min(wanted, self.context_length - reply_tokens)

    def render_chat(self, messages: Sequence[Mapping[str, Any]], source: str | None = None, **options: Any) -> str:
        try:
            text: str = self._tokenizer.apply_chat_template(
                list(messages), chat_template=source, tokenize=False, **{"add_generation_prompt": True, **options}
            )
        except Exception as error:  # A template raises what its author chose.
            raise InputError(f"the chat template of '{self.name}' refused a task: {describe(error)}") from None
        return text

    @functools.cached_property
    def added_tokens(self) -> dict[str, int]:
        """The added tokens, which are matched whole in any text, that the model has an embedding for."""
        added = self._tokenizer.added_tokens_decoder
        return {token.content: number for number, token in added.items() if number < self.vocabulary}

    @property
    def special_tokens(self) -> list[str]:
        added = self._tokenizer.added_tokens_decoder
        return [token.content for number, token in added.items() if token.special and number < self.vocabulary]

    @functools.cached_property
    def adds_space(self) -> bool:
        """SentencePiece puts a space before a text that it encodes, and takes one from a text that it decodes."""
        return self.decode_following(self._letter) != "a"

    @functools.cached_property
    def _letter(self) -> Tokens:
        return self.encode("a", add_start=False)

    def encode(self, text: str, *, add_start: bool) -> Tokens:
        text = text.encode(errors="replace").decode()  # A lone surrogate, as JSON allows, would crash it.
        tokens = self._tokenizer.encode(text, add_special_tokens=add_start, verbose=False)
        return self._embedded(tokens[:-1] if add_start and tokens[-1] == self._tokenizer.eos_token_id else tokens)

    def encode_quoted(self, text: str) -> Tokens:
        """Encode a text whose control tokens stay text, so that a tool's output cannot end a turn or open one."""
        text = text.encode(errors="replace").decode()
        tokens = self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True, verbose=False)
        return self._embedded(tokens)

    def encode_following(self, text: str) -> Tokens:
        """Encode a text that continues another, and so must gain no space."""
        if self.adds_space:
            line_break, tokens = self.encode("\n", add_start=False), self.encode(f"\n{text}", add_start=False)
            if tokens[: len(line_break)] == line_break:
                return tokens[len(line_break) :]
        return self.encode(text, add_start=False)

    def decode_following(self, tokens: Sequence[int]) -> str:
        """Decode tokens that continue others, and so must lose no space."""
        return self.decode([*self._letter, *tokens]).removeprefix(self.decode(self._letter))

    def decode(self, tokens: Sequence[int]) -> str:
        # Special tokens stay: some models' think tags are special, and a verifier must see those.
        text: str = self._tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False)
        return text

    def save(self, folder: Path, chat_templates: Mapping[str, str]) -> None:
        saved = copy.copy(self._tokenizer)
        saved.chat_template = dict(chat_templates) if len(chat_templates) > 1 else chat_templates.get("default")
        saved.save_pretrained(folder)


def model_identity(model: str, revision: str | None) -> str:
    """A hub model's commit. For a folder, its `model_revision` and then a hash of every byte of the model."""
    if not (folder := Path(model)).is_dir():
        return model_revision(model, revision)
    return f"{model_revision(model, revision)}-{digest(checksums(folder, model_files(folder)))}"


def model_files(folder: Path) -> list[Path]:
    paths = [*folder.glob("[!.]*"), *folder.glob("additional_chat_templates/*")]
    return sorted(path for path in paths if path.is_file() and path.suffix not in _NOT_OF_THE_MODEL)


def model_revision(model: str, revision: str | None) -> str:
    """A hub model's commit. For a folder, a hash of its files' sizes and of 1 MiB from the middle of each.

    Stored folders hold it, so it never changes. To tell whether a model has changed, use `model_identity`.
    """
    if not Path(model).is_dir():
        return Path(cached_file(model, "config.json", revision=revision) or "").parent.name
    files = []
    for path in sorted(Path(model).iterdir()):
        if path.suffix in (".json", ".safetensors", ".bin", ".jinja", ".model"):
            size = path.stat().st_size
            with path.open("rb") as file:
                file.seek(max(0, size // 2 - (1 << 19)))
                files.append((path.name, size, hashlib.sha256(file.read(1 << 20)).hexdigest()))
    return digest(files)
