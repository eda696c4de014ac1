"""A BM25 index of passages in SQLite's FTS5. It is built once for each content, and any number of processes read it."""

import fcntl
import functools
import hashlib
import logging
import sqlite3
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

import regex

from verihub.core.checksums import checksums
from verihub.core.errors import InputError
from verihub.core.hashing import digest
from verihub.core.words import folded
from verihub.data.corpus import Passage, corpus_files, passages_of
from verihub.judges.cache import cache_folder

logger = logging.getLogger(__name__)

MAX_QUERY, MAX_TERMS = 2000, 256
"""How many characters of a query are read, and how many distinct words."""

_FORMAT = 2
_POSTINGS = 100_000
"""A query's rarest words are used until this many passages have them. BM25 gives the others little weight."""
_LARGE_BYTES = 50 << 20
# Korean has spaces, but writes its particles onto the word.
_UNSPACED = regex.compile(
    r"[[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Line_Break=Complex_Context}\u30fc]&&[\p{L}\p{M}\p{N}]]+", regex.V1
)
# In these scripts, accents and vowel points are often left out. FTS5 takes off only those of Latin letters.
_POINTS = regex.compile(r"(?<=[\p{Greek}\p{Cyrillic}\p{Arabic}\p{Hebrew}])\p{Mn}+")
_LETTER = regex.compile(r"\P{M}\p{M}*")
_TERM = regex.compile(r"[\p{L}\p{N}\p{M}]+")

# A passage's place follows from a hash of its text, so ties in the ranking tell nothing of the files' order.
_TABLES = """
PRAGMA journal_mode = OFF;
CREATE TABLE passages (id INTEGER PRIMARY KEY, hash BLOB UNIQUE, title TEXT, text TEXT);
CREATE TABLE places (place INTEGER PRIMARY KEY, id INTEGER);
CREATE VIRTUAL TABLE words USING fts5(
    title, text, content = '', tokenize = "porter unicode61 remove_diacritics 2 categories 'L* N* M*'"
);
INSERT INTO words (words, rank) VALUES ('rank', 'bm25(2.0, 1.0)'), ('hashsize', 67108864);
"""
_INDEXING = """
INSERT INTO places (id) SELECT id FROM passages ORDER BY hash;
INSERT INTO words (rowid, title, text)
    SELECT place, spaced(title), spaced(text) FROM places CROSS JOIN passages USING (id) ORDER BY place;
INSERT INTO words (words) VALUES ('optimize');
"""
_SEARCH = """
SELECT title, text FROM (SELECT rowid AS place, rank FROM words WHERE words MATCH ? ORDER BY +rank, rowid LIMIT ?)
    CROSS JOIN places USING (place) CROSS JOIN passages USING (id) ORDER BY rank, place
"""
_COUNT = f"SELECT count(*) FROM (SELECT 1 FROM words WHERE words MATCH ? LIMIT {_POSTINGS + 1})"


def spaced(text: str) -> str:
    """A script without spaces is indexed by its letters and their pairs, which needs no dictionary."""

    def grams(run: regex.Match[str]) -> str:
        letters = _LETTER.findall(run[0])
        return f" {' '.join([*letters, *map(str.__add__, letters, letters[1:])])} "

    if text.isascii():
        return text
    bare = _POINTS.sub("", unicodedata.normalize("NFD", folded(text)))
    return str(_UNSPACED.sub(grams, unicodedata.normalize("NFC", bare)))


class Index:
    def __init__(
        self, corpus: Path, column: str | None = None, encoding: str | None = None, *, are_listed: bool = False
    ) -> None:
        files = corpus_files(corpus)
        contents = checksums(corpus if corpus.is_dir() else corpus.parent, files)
        self.revision = digest(_FORMAT, contents, column, encoding, are_listed)
        self.path = (cache_folder() / "indexes" / f"{self.revision}.sqlite").absolute()
        self._count = functools.lru_cache(maxsize=1 << 16)(self._passages_with)
        if not self.path.exists():
            if sum(file.stat().st_size for file in files) > _LARGE_BYTES:
                logger.info("indexing %s in %s. That is done once.", corpus, self.path)
            read = (passages_of(file, column, encoding, are_listed=are_listed) for file in files)
            self._build(corpus, (each for passages in read for each in passages))

    def _build(self, corpus: Path, passages: Iterable[Passage]) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        partial = self.path.with_suffix(".partial")
        with self.path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if self.path.exists():  # Another process has built it meanwhile.
                return
            partial.unlink(missing_ok=True)
            try:
                with closing(sqlite3.connect(partial)) as database:
                    database.create_function("spaced", 1, spaced)
                    database.executescript(_TABLES)
                    insert = "INSERT OR IGNORE INTO passages (hash, title, text) VALUES (?, ?, ?)"
                    if database.executemany(insert, _hashed(passages)).rowcount <= 0:
                        raise InputError(f"{corpus}: the corpus has no text")
                    database.executescript(_INDEXING)
                partial.replace(self.path)
            finally:
                partial.unlink(missing_ok=True)

    def _connect(self) -> closing[sqlite3.Connection]:
        return closing(sqlite3.connect(f"{self.path.as_uri()}?mode=ro&immutable=1", uri=True))

    def _passages_with(self, term: str) -> int:
        with self._connect() as database:
            return int(database.execute(_COUNT, (term,)).fetchone()[0])

    def search(self, query: str, count: int) -> list[Passage]:
        """Return the best passages. Each word is quoted, so nothing in a query is read as FTS5's syntax."""
        words = list(dict.fromkeys(_TERM.findall(spaced(query[:MAX_QUERY]).lower())))[:MAX_TERMS]
        terms, postings = list[str](), 0
        for found, term in sorted((self._count(term := f'"{word}"'), term) for word in words):
            if found and ((postings := postings + found) <= _POSTINGS or not terms):
                terms.append(term)
        with self._connect() as database:
            return [Passage(*row) for row in database.execute(_SEARCH, (" OR ".join(terms), count))] if terms else []


def _hashed(passages: Iterable[Passage]) -> Iterator[tuple[bytes, str, str]]:
    for title, text in passages:
        yield hashlib.blake2b(f"{title}\0{text}".encode(errors="replace"), digest_size=12).digest(), title, text
