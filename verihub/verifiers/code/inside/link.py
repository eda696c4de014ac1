"""Requests between the tests and the solution. Each side serves the other's while it waits for its own."""

import json
import os
from _thread import RLock, get_ident, start_new_thread
from collections.abc import Sequence
from os import write  # Tests may patch the modules.
from typing import Any

from .wire import Reader, Shared, Writer

TESTS, SOLUTION = 0, 1
_PEER = 3
_MAX_LINE = 256 << 20
_MAIN = "main"
_encode = json.JSONEncoder(check_circular=False, separators=(",", ":")).encode
_decode = json.JSONDecoder().raw_decode


class Broken(BaseException):
    """The other side has gone, or spoke nonsense. `except Exception` in a test does not catch it."""


class Link:
    """With `threads`, each thread has a conversation of its own, which a thread on the other side serves."""

    def __init__(self, side: int, *, threads: bool) -> None:
        self._side, self._shared, self._lock = side, Shared(side), RLock()
        self._lines = os.fdopen(_PEER, "rb", closefd=False)
        self._conversations = {get_ident(): _MAIN}
        self._inboxes: dict[str, Any] = {}
        self._serving = 0
        self.broken = False
        self.bytes_read = 0
        if threads:
            from queue import SimpleQueue

            self._new_inbox = SimpleQueue
            self._inboxes[_MAIN] = SimpleQueue()
            start_new_thread(self._sort_messages, ())

    def perform(self, operation: str, *args: Any) -> Any:
        return getattr(self, f"do_{operation}")(*args)

    def refer(self, writer: Writer, value: Any) -> Any:
        raise NotImplementedError

    def resolve(self, reader: Reader, tag: str, *parts: Any) -> Any:
        raise NotImplementedError

    def request(self, *question: Any) -> Any:
        conversation = self._conversations.get(get_ident()) or f"{self._side} {get_ident()}"
        if self._inboxes and conversation not in self._inboxes:
            self._inboxes[conversation] = self._new_inbox()
        self._send(conversation, "ask", question)
        while (answer := self._next(conversation)) is None:
            pass
        kind, value = answer
        if kind == "raise":
            raise value
        return value

    def serve(self) -> None:
        while True:
            self._next(_MAIN)

    def _next(self, conversation: str, message: Any = None) -> tuple[str, Any] | None:
        """Take one message. It is an answer, or a request, which is served."""
        try:
            message = message or (self._inboxes[conversation].get() if self._inboxes else self._read())
            _, kind, changes, encoded, released = message
            reader = Reader(self._shared, self.resolve)
            for change in changes:
                reader.decode(change)
            value, given = reader.decode(encoded), list(reader.seen)
            self._shared.forget(released)
            if kind == "raise" and not issubclass(type(value), BaseException):
                raise TypeError("not an exception")
        except Exception:
            self.broken = True
            raise Broken from None
        if kind != "ask":
            return kind, value
        del reader  # So that the arguments which the call does not keep can be released.
        self._serving += 1
        try:
            kind, value = "return", self.perform(*value)
        except Broken:
            raise
        except BaseException as error:
            kind, value = "raise", error
        finally:
            self._serving -= 1
        self._send(conversation, kind, value, given)
        return None

    def _send(self, conversation: str, kind: str, value: Any, given: Sequence[int] = ()) -> None:
        shared = self._shared
        with self._lock:
            writer = Writer(shared, lambda value: self.refer(writer, value))
            recent = shared.recent() if shared.records else []
            followed = [number for number in dict.fromkeys([*given, *recent]) if number in shared.records]
            changes = [writer.container(shared.records[each][0]) for each in followed if shared.has_changed(each)]
            encoded = writer.encode(value)
            released = shared.release(followed)
            if self._side == SOLUTION and not self._serving and len(shared.records) > len(recent):
                stale = shared.records.keys() - writer.seen.union(recent)
                shared.forget(stale)
                released += stale
            line = memoryview(_encode([conversation, kind, changes, encoded, released]).encode() + b"\n")
            try:
                while line:
                    line = line[write(_PEER, line) :]
            except OSError:
                self.broken = True
                raise Broken from None

    def _read(self) -> Any:
        line = self._lines.readline(_MAX_LINE)
        self.bytes_read += len(line)
        if not line.endswith(b"\n"):
            raise EOFError
        return _decode(line.decode())[0]

    def _sort_messages(self) -> None:
        try:
            while True:
                message = self._read()
                if (inbox := self._inboxes.get(message[0])) is not None:
                    inbox.put(message)
                else:
                    self._inboxes[message[0]] = self._new_inbox()
                    start_new_thread(self._serve_thread, (message,))
        except Exception:
            for inbox in list(self._inboxes.values()):
                inbox.put(None)

    def _serve_thread(self, message: Any) -> None:
        """Serves one conversation to its end, so that a lock which one request takes is still held at the next."""
        self._conversations[get_ident()] = conversation = message[0]
        try:
            while message:
                self._next(conversation, message)
                message = self._inboxes[conversation].get()
        except Broken:
            pass
