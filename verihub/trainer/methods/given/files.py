"""Demonstrations that are written down: in a user's file, or in the log of a run."""

import functools
import hashlib
import itertools
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

from verihub.core.errors import InputError
from verihub.core.hashing import digest
from verihub.core.runfolder import RunFolder
from verihub.core.transcripts import messages_of
from verihub.core.types import Message, Record, Verdict
from verihub.data.cells.columns import PROMPT_RANKS, Columns
from verihub.data.formats.readers import open_table
from verihub.data.task_rows import OF_A_MODEL, RESPONSE_NAMES, ROWS_THAT_SET_THE_SCHEMA
from verihub.trainer.methods.given.conversations import Demonstration, demonstration_of, holds_a_reply

logger = logging.getLogger(__name__)

MAX_DEMONSTRATIONS = 5_000_000
_ROWS_NAMED = 10
_CONVERSATIONS = ("messages", "conversations", "conversation")
_REPLY_RANKS = (RESPONSE_NAMES, ("solution",), ("output", *OF_A_MODEL), ("answer", "target"))


def listed_rows(numbers: Iterable[int | None]) -> str:
    first = list(itertools.islice(numbers, _ROWS_NAMED + 1))
    return ", ".join(map(str, first[:_ROWS_NAMED])) + ", and more" * (len(first) > _ROWS_NAMED)


def is_paid(verdict: Verdict, min_reward: float | None) -> bool:
    """Whether a reply is good enough to learn from."""
    if verdict.reward is None or not verdict.graded:
        return False
    if min_reward is not None:
        return verdict.reward >= min_reward
    return verdict.reward > 0 if verdict.correct is None else verdict.correct


def _of_a_line(line: Record) -> Demonstration:
    """A logged episode, with its replies as sampled. Tool calls stay structured, so that any family can write them."""
    whole, texts = messages_of(line), [*(turn["reply"] for turn in line["earlier_turns"]), line["reply"]]
    places = [at for at, each in enumerate(whole) if each["role"] == "assistant"][-len(texts) :]
    for at, text in zip(places, texts, strict=False):
        whole[at] = whole[at] if whole[at].get("tool_calls") else Message(role="assistant", content=text)
    return Demonstration(tuple(whole[: places[-1] + 1]), places[0], tuple(line.get("tools", ())), line["prompt"])


def logged(folder: RunFolder, min_reward: float | None, before_step: float = float("inf")) -> list[Demonstration]:
    """A run's right replies, each once. Those that its monitor took for hacks are left out."""
    lines = (line for line in folder.read("episodes") if line["step"] < before_step)
    found = (_of_a_line(line) for line in lines if _is_worth_learning(line, min_reward))
    return list({digest(each): each for each in found}.values())


def _is_worth_learning(line: Record, min_reward: float | None) -> bool:
    if line["status"] != "ok" or line["stop_reason"] != "stop" or "monitor" in line or line.get("source") == "given":
        return False
    graded = line["graded"] and not line.get("ungradable")
    return is_paid(Verdict(reward=line["reward"], correct=line["correct"], graded=graded), min_reward)


class DemonstrationFile:
    """Rows of a prompt and a reply, or of whole conversations. A run's folder stands for its right replies."""

    def __init__(self, path: Path, column: str | None, min_reward: float | None) -> None:
        self.path, self._column, self._min_reward = path, column, min_reward
        self.is_of_a_run = RunFolder(path).manifest.is_file()
        if path.is_dir() and not self.is_of_a_run:
            raise InputError(f"{path} is a folder that holds no run. Give a file of prompts and replies.")

    def fingerprint(self) -> str:
        if self.is_of_a_run:
            return digest(self.rows)
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    @functools.cached_property
    def rows(self) -> list[Demonstration]:
        if not self.is_of_a_run:
            return list(self._read())
        recipe = RunFolder(self.path).recipe
        if "random_rewards: true" in recipe.read_text():
            raise InputError(f"{self.path} was trained on random rewards, so its log does not say what was right.")
        if found := logged(RunFolder(self.path), self._min_reward):
            return found
        raise InputError(f"{self.path} has no right reply to learn from. To take others too, lower given.min_reward.")

    def _read(self) -> Iterator[Demonstration]:
        table = open_table(self.path, names=(self._column,) if self._column else ())
        if len(table) > MAX_DEMONSTRATIONS:
            raise InputError(f"{self.path} has {len(table):,} rows, and the limit is {MAX_DEMONSTRATIONS:,}")
        try:
            names = self._names(Columns([table[at] for at in range(min(len(table), ROWS_THAT_SET_THE_SCHEMA))]))
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None
        faults = {}
        for index, row in enumerate(table):
            try:
                yield demonstration_of(row, *names)._replace(row=table.number(index))
            except InputError as error:
                faults[index] = str(error)
        if faults:
            first, *others = faults
            more = f" {len(others):,} more cannot be read: {listed_rows(map(table.number, others))}." * bool(others)
            raise InputError(f"{table.locate(first)}: {faults[first].removesuffix('.')}.{more}")

    def _names(self, columns: Columns) -> tuple[str, str | None]:
        """The columns of the prompt and of the reply. A whole conversation has no second one."""
        whole = columns.first(*_CONVERSATIONS)
        if whole and not self._column and any(holds_a_reply(each) for each in columns.values(whole)):
            return whole, None
        prompt = next(filter(None, (columns.first(*rank) for rank in PROMPT_RANKS)), None)
        ranks = ([name for each in rank if (name := columns.first(each))] for rank in _REPLY_RANKS)
        replies = [columns.named(self._column)] if self._column else next(filter(None, ranks), [])
        if len(replies) > 1:
            raise InputError(f"both '{replies[0]}' and '{replies[1]}' could be the reply. Name one as `column`.")
        if not (prompt and replies):
            raise InputError(
                f"found no {'reply' if prompt else 'prompt'} among the columns {', '.join(map(repr, columns.names))}. "
                "It needs `messages`, or `prompt` and `response`. Another column of replies can be named as `column`."
            )
        others = ", ".join(repr(name) for name in columns.names[:30] if name not in (prompt, replies[0]))
        beside = f" To learn one of {others} instead, name it as `column`." if others and not self._column else ""
        logger.info("%s: the prompts are in '%s', and the replies in '%s'.%s", self.path, prompt, replies[0], beside)
        return prompt, replies[0]
