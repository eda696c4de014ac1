"""Judges' answers on disk, shared by every run of one user."""

import json
import logging
import os
import sqlite3
from pathlib import Path
from typing import Any

from verihub.core.errors import describe

logger = logging.getLogger(__name__)

_MAX_ANSWERS = 2_000_000


def cache_folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.environ.get("VERIHUB_CACHE") or Path(caches, "verihub")).expanduser()


class Cache:
    """Answers, stored under a hash of each question. If the database fails, grading goes on without it."""

    def __init__(self) -> None:
        self._path = cache_folder() / "judges.sqlite"
        self._database: sqlite3.Connection | None = None
        self._broken = False

    def get(self, key: str) -> Any:
        row = self._execute("SELECT answer FROM answers WHERE question = ?", key)
        return json.loads(row[0]) if row else None

    def put(self, key: str, answer: Any) -> None:
        self._execute("INSERT OR REPLACE INTO answers VALUES (?, ?)", key, json.dumps(answer))

    def _execute(self, statement: str, *values: str) -> Any:
        if self._broken:
            return None
        try:
            self._database = self._database or self._open()
            return self._database.execute(statement, values).fetchone()
        except (sqlite3.Error, OSError) as error:
            logger.warning("going on without the judges' cache at %s (%s)", self._path, describe(error))
            self._broken = True
            return None

    def _open(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        database = sqlite3.connect(self._path, timeout=10, isolation_level=None, check_same_thread=False)
        database.executescript(
            "PRAGMA synchronous = OFF;"
            "CREATE TABLE IF NOT EXISTS answers (question TEXT PRIMARY KEY, answer TEXT);"
            f"DELETE FROM answers WHERE rowid <= (SELECT max(rowid) FROM answers) - {_MAX_ANSWERS};"
        )
        return database

    def close(self) -> None:
        if self._database:
            self._database.close()
