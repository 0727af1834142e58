"""SQLite `.db3` files, from rosbag2 and from RealSense SDKs since 2.58."""

from __future__ import annotations

import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from pathlib import Path

from bottle_perception.recordings.containers.container import Container, DamageError, Record, Topic, kind_of, lost

MAGIC = b"SQLite format 3\0"
# A row at a time: a cursor reads ahead, and would lose the last good row to the damage after it.
NEXT_ROW = "SELECT id, topic_id FROM messages WHERE id > ? ORDER BY id LIMIT 1"
ONE_MESSAGE = "SELECT timestamp, CAST(data AS BLOB) FROM messages WHERE id = ?"


class Sqlite(Container):
    damage = (DamageError, sqlite3.DatabaseError, TypeError, ValueError)

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._rows: dict[str, list[int]] = defaultdict(list)
        log = path.with_name(path.name + "-wal")
        self._has_log = log.exists() and log.stat().st_size > 0
        self.cut_off = self._has_log or path.stat().st_size < _stated_size(path)
        kinds: dict[str, str] = {}
        try:
            with closing(self._connect()) as database:
                topics = database.execute("SELECT id, name, type FROM topics").fetchall()
                names = {key: str(name) for key, name, _ in topics}
                kinds = {str(name): kind_of(str(kind)) for _, name, kind in topics}
                last = -1
                while row := database.execute(NEXT_ROW, (last,)).fetchone():
                    if row[0] <= last:  # A torn page can lead back to earlier rows, for ever.
                        raise DamageError
                    last = row[0]
                    self._rows[names.get(row[1], "")].append(last)
        except self.damage:
            self.cut_off = True
        self.topics = {name: Topic(kind, len(self._rows[name])) for name, kind in kinds.items()}

    def pick(self, topic: str, places: Collection[int]) -> Iterator[tuple[int, Record]]:
        wanted = [place for place in sorted(places) if 0 <= place < len(self._rows[topic])]
        records = self._fetch((self._rows[topic][place], topic) for place in wanted)
        return zip(wanted, self._until_damage(records), strict=False)

    def _records(self, topics: Collection[str]) -> Iterator[Record]:
        return self._fetch(sorted((row, topic) for topic in topics for row in self._rows[topic]))

    def _fetch(self, rows: Iterable[tuple[int, str]]) -> Iterator[Record]:
        with closing(self._connect()) as database:
            for row, topic in rows:
                try:
                    time_ns, data = database.execute(ONE_MESSAGE, (row,)).fetchone()
                    record = Record(topic, int(time_ns), memoryview(data))
                except self.damage:
                    self.cut_off, record = True, lost(topic)
                yield record

    def _connect(self) -> sqlite3.Connection:
        # `immutable` leaves no files beside the input, but would miss what a killed recorder left in its log.
        mode = "mode=ro" if self._has_log else "immutable=1"
        database = sqlite3.connect(f"{self.path.resolve().as_uri()}?{mode}", uri=True, check_same_thread=False)
        database.execute("PRAGMA writable_schema = ON")  # Opens a file that is shorter than its header says.
        return database


def _stated_size(path: Path) -> int:
    with path.open("rb") as file:
        header = file.read(32)
    return int.from_bytes(header[16:18], "big") * int.from_bytes(header[28:], "big")
