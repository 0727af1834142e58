"""Remembers what was computed from an image, by the hash of its bytes. No edit can go unnoticed."""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from bottle_perception.files import cache_folder

MOST_ROWS = 1_000_000


class Cache:
    """A cache that cannot be read or written only costs time. Put a version in `name`."""

    def __init__(self, name: str) -> None:
        self._lock = threading.Lock()
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        with suppress(OSError), self._guard():
            cache_folder().mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(cache_folder() / f"{name}.sqlite", check_same_thread=False)
            self._database.execute("PRAGMA journal_mode=WAL")
            self._database.execute("PRAGMA synchronous=NORMAL")
            self._database.execute("CREATE TABLE IF NOT EXISTS known (digest BLOB UNIQUE, value BLOB)")
            self._database.execute("DELETE FROM known WHERE rowid <= (SELECT max(rowid) FROM known) - ?", [MOST_ROWS])
            self._database.commit()

    def get(self, digests: Sequence[bytes]) -> dict[bytes, bytes]:
        with self._guard():
            marks = ",".join("?" * len(digests))
            return dict(self._database.execute(f"SELECT digest, value FROM known WHERE digest IN ({marks})", digests))
        return {}

    def put(self, values: Mapping[bytes, bytes]) -> None:
        with self._guard(), self._database:
            self._database.executemany("INSERT OR IGNORE INTO known VALUES (?, ?)", values.items())

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def _guard(self) -> Iterator[None]:
        with self._lock, suppress(sqlite3.Error):
            yield
