"""What an exported model needs beside its weights, to be prompted and to stop as it did in training."""

import copy
import json
from pathlib import Path
from typing import Any

from pydantic import Field
from transformers import AutoTokenizer

from verihub.core.runfolder import read_record, write_record
from verihub.core.settings import Settings
from verihub.core.types import Message
from verihub.models.renderers.renderer import Renderer
from verihub.models.renderers.templates import PROMPT_DATE, WORDED, WORDING, TemplateName, with_arguments
from verihub.models.tokenizer import Tokenizer
from verihub.trainer.config.recipe import SAMPLING_KEYS, Recipe

_RECORD = "verihub.json"
_CHAT = [Message(role="user", content="What is 2 + 2?")]


class _Templates(Settings):
    format_version: int
    template: TemplateName
    template_wording: int = 1
    envs: dict[str, TemplateName]
    sampling: dict[str, dict[str, float]] = Field(default_factory=dict)


def trained_templates(recipe: Recipe) -> list[TemplateName]:
    """The templates that were trained with. The first is the default: the recipe's own, if any environment used it."""
    weights = recipe.weights
    names = [recipe.template_of(env) for env in sorted(weights, key=lambda env: -weights[env]) if weights[env]]
    return sorted(dict.fromkeys(names), key=lambda name: name != recipe.template)


def save_prompting(recipe: Recipe, tokenizer: Tokenizer, folder: Path) -> None:
    names = trained_templates(recipe)
    renderers = [Renderer(name, tokenizer, recipe.template_args) for name in names]
    sources: dict[str, str] = {each.name: _start(each, tokenizer) + each.source for each in renderers}
    own = {name: with_arguments(each, recipe.template_args) for name, each in tokenizer.chat_templates.items()}
    own = own if "chat" in names else {}
    tokenizer.save(folder, {**own, **(sources if len(names) > 1 else {}), "default": sources[names[0]]})

    stops = {stop: _as_token(stop, each, tokenizer) for each in renderers for stop in each.stop}
    generation = copy.deepcopy(tokenizer.generation)
    ends = sorted(tokenizer.end_tokens | {token for token in stops.values() if token is not None})
    generation.eos_token_id = ends[0] if len(ends) == 1 else ends or None
    generation.stop_strings = [stop for stop, token in stops.items() if token is None] or None
    generation._from_model_config = False  # Or transformers may rebuild it from config.json.
    # `save_pretrained` refuses settings that `from_pretrained` accepts, such as a temperature without `do_sample`.
    generation.to_json_file(folder / "generation_config.json", keys_to_pop=["compile_config"])
    record: dict[str, Any] = {"template": names[0], "envs": {env: recipe.template_of(env) for env in recipe.envs}}
    record["template_wording"] = tokenizer.template_wording
    # `generation_config.json` has room for only one way to sample.
    if sampling := {e: keys for e, c in recipe.envs.items() if (keys := c.model_dump(include=set(SAMPLING_KEYS)))}:
        record["sampling"] = sampling
    write_record(folder / _RECORD, record)


def exported_template(folder: Path, env: str) -> TemplateName:
    """The template that the model in a folder was trained with, or `chat` for a model that verihub did not export."""
    if not (folder / _RECORD).is_file():
        return "chat"
    record = _Templates.parse(read_record(folder / _RECORD), str(folder / _RECORD))
    return record.envs.get(env, record.template)


def exported_wording(folder: Path) -> int:
    """The version of the named templates' text that the model in a folder was trained with."""
    if not (folder / _RECORD).is_file():
        return WORDING
    record = _Templates.parse(read_record(folder / _RECORD), str(folder / _RECORD))
    return record.template_wording if WORDED & set(record.envs.values()) else WORDING


def check_prompts(recipe: Recipe, tokenizer: Tokenizer, folder: Path) -> None:
    """Check that plain transformers makes the same prompt tokens from the saved files as training did."""
    saved: Any = AutoTokenizer.from_pretrained(folder)
    names = trained_templates(recipe)
    for name in names:
        named = None if name == names[0] else name
        tokens = saved.apply_chat_template(
            _CHAT, chat_template=named, add_generation_prompt=True, return_dict=False, strftime_now=PROMPT_DATE.strftime
        )
        if tuple(tokens) != Renderer(name, tokenizer, recipe.template_args).prompt(_CHAT).tokens:
            raise ValueError(f"its tokenizer, once saved, does not give the tokens of the template {name}")


def _start(renderer: Renderer, tokenizer: Tokenizer) -> str:
    """Jinja for the start tokens, which `apply_chat_template` leaves to the template. A model's own has them."""
    if renderer.name == "chat":
        return ""
    text = renderer.text(_CHAT)
    plain, started = (tokenizer.encode(text, add_start=add) for add in (False, True))
    start = tokenizer.decode(started[: len(started) - len(plain)])
    # SentencePiece puts a space before the first word, but not before one that follows a special token.
    start = start if tokenizer.encode(start + text, add_start=False) == started else f"{start} "
    return "{{ " + json.dumps(start, ensure_ascii=False) + " }}"


def _as_token(stop: str, renderer: Renderer, tokenizer: Tokenizer) -> int | None:
    """The id of an end token, which stops `generate` even when that is not given the tokenizer.

    Any other stop text gets None, since it is part of the reply and an end token is not.
    """
    return tokenizer.added_tokens.get(stop) if stop in renderer.ends else None
