"""The `search` interaction: the policy looks things up in a local corpus before it answers."""

import asyncio
import sqlite3
import threading
from pathlib import Path

from pydantic import Field

from verihub.core.errors import VerifierError, describe
from verihub.core.protocols import Interaction, Session
from verihub.core.settings import Settings
from verihub.core.types import FunctionCall, Task
from verihub.data.schemas.search import POOL
from verihub.envs.interactions.search.index import Index
from verihub.envs.interactions.tools.tool import BadCall, Tool
from verihub.envs.interactions.turns import MaxTurns


class SearchSettings(Settings):
    """The settings of the `search` interaction."""

    corpus: Path | None = None
    """The file or folder of documents to search. A relative path starts from the registry's folder.

    By default, the corpus is the passages that the task file's rows list.
    """
    text_column: str | None = None
    """The column that holds a document's text, if the corpus has tables.

    By default it is `text`, `contents`, `content`, `body` or the like. A column `title` is read too.
    """
    encoding: str | None = None
    """The encoding of the corpus's files, such as `cp1251`. By default it is Unicode, or else Windows-1252."""
    results: int = Field(3, ge=1, le=100)
    """The number of passages that each query shows."""
    max_turns: MaxTurns = 10
    """The most messages that the policy may send. The verifier grades the last one."""


class _Searching(Session):
    def __init__(self, index: Index, results: int) -> None:
        self._index, self._results, self.tools = index, results, Search.tools

    def search(self, query: str) -> str:
        """Search the documents by keywords, and show the passages that match best."""
        found = enumerate(self._index.search(query, self._results), 1)
        shown = [f"[{rank}] {title}\n{text}" if title else f"[{rank}] {text}" for rank, (title, text) in found]
        return "\n\n".join(shown) or "No passage matches."

    async def call(self, function: FunctionCall) -> str:
        try:
            result: str = await asyncio.to_thread(_TOOL.bound(self.search, function))
        except BadCall as error:
            return f"Error: {error}"
        except sqlite3.Error as error:
            raise VerifierError(f"the index {self._index.path} cannot be read ({error}). Delete it.") from None
        return result


_TOOL = Tool("search", _Searching.search, has_self=True)


class Search(Interaction):
    """Gives the policy the tool `search`, which ranks the passages of a local corpus by BM25."""

    Settings = SearchSettings
    instruction = "Use the search tool to find what you need. Answer in as few words as you can."
    tools = (_TOOL.schema,)
    has_state = False

    def __init__(self, settings: SearchSettings) -> None:
        self._settings, self.max_turns = settings, settings.max_turns
        self._indexes: dict[Path, Index] = {}
        self._lock = threading.Lock()

    def task_problem(self, task: Task) -> str | None:
        if (corpus := self._settings.corpus) is not None:
            return None if corpus.exists() else f"{corpus}: No such file, which the interaction names as its corpus"
        if POOL not in task.info:
            return (
                "there is nothing to search. Give the interaction a `corpus`, or if the rows list their own passages, "
                "set `layout: search` under the entry's tasks."
            )
        return None

    async def start(self) -> None:
        if corpus := self._settings.corpus:
            self.revision = (await asyncio.to_thread(self._index, corpus)).revision

    async def open(self, task: Task) -> Session:
        if problem := self.task_problem(task):
            raise VerifierError(problem)
        path = self._settings.corpus or Path(task.info[POOL])
        return _Searching(self._indexes.get(path) or await asyncio.to_thread(self._index, path), self._settings.results)

    def _index(self, path: Path) -> Index:
        with self._lock:
            if path not in self._indexes:
                try:
                    own = self._settings
                    self._indexes[path] = Index(path, own.text_column, own.encoding, are_listed=not own.corpus)
                except (OSError, sqlite3.Error) as error:
                    raise VerifierError(f"{path} cannot be indexed ({describe(error)})") from None
            return self._indexes[path]
