"""MCAP files, rosbag2's default. Read in order, so that one without its summary still plays."""

from __future__ import annotations

import os
import struct
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from bottle_perception.recordings.containers.container import (
    Container,
    DamageError,
    Record,
    Topic,
    kind_of,
    lost,
    read_block,
    take,
    unpack,
)

MAGIC = b"\x89MCAP0\r\n"
FOOTER, SCHEMA, CHANNEL, MESSAGE, CHUNK, MESSAGE_INDEX, STATISTICS = 2, 3, 4, 5, 6, 7, 11
HEAD = struct.Struct("<BQ")
TAIL = struct.Struct("<Q12x8s")  # The footer's pointer to the summary, and the closing magic.


class Mcap(Container):
    damage = (DamageError, KeyError, ValueError, struct.error)

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._schemas = {0: ""}
        self._channels: dict[int, tuple[str, str]] = {}
        self._counts: Counter[str] = Counter()
        try:
            self._read_summary()
        except self.damage:
            self._counts = Counter(record.topic for record in self._until_damage(self._walk(len(MAGIC))))
        self.topics = {topic: Topic(kind, self._counts[topic]) for topic, kind in self._channels.values()}

    def _records(self, topics: Collection[str]) -> Iterator[Record]:
        return (record for record in self._walk(len(MAGIC)) if record.topic in topics)

    def _read_summary(self) -> None:
        with self.path.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - TAIL.size))
            start, magic = TAIL.unpack(file.read())
        if magic != MAGIC or not 0 < start < size or any(self._walk(start)) or not self._counts:
            raise DamageError

    def _walk(self, start: int) -> Iterator[Record]:
        with self.path.open("rb") as file:
            file.seek(start)
            read: Counter[str] = Counter()  # From the latest chunk.
            torn = False
            while True:
                op, size = HEAD.unpack(file.read(HEAD.size))
                if op == FOOTER:
                    return
                body = read_block(file, size)
                if op == CHUNK:
                    if torn:  # No index said what it held, so later frames cannot be numbered.
                        raise DamageError
                    read.clear()
                    try:
                        for record in self._chunk(body):
                            read[record.topic] += 1
                            yield record
                    except self.damage:
                        self.cut_off = torn = True
                elif op == MESSAGE_INDEX:
                    topic, torn = self._channels[struct.unpack_from("<H", body)[0]][0], False
                    yield from [lost(topic)] * (len(body[6:]) // 16 - read[topic])
                else:
                    yield from self._record(op, take(body, 0, size))

    def _chunk(self, body: memoryview) -> Iterator[Record]:
        (size,) = struct.unpack_from("<Q", body, 16)
        compression, at = _text(body, 28)
        data, at = unpack(compression, body[at + 8 :], size), 0
        while at < size:
            op, length = HEAD.unpack_from(data, at)
            yield from self._record(op, take(data, at + HEAD.size, length))
            at += HEAD.size + length

    def _record(self, op: int, body: memoryview) -> Iterator[Record]:
        if op == MESSAGE:
            channel, _, time_ns = struct.unpack_from("<HIQ", body)
            yield Record(self._channels[channel][0], time_ns, body[22:])
        elif op == SCHEMA:
            self._schemas[struct.unpack_from("<H", body)[0]] = kind_of(_text(body, 2)[0])
        elif op == CHANNEL:
            channel, schema = struct.unpack_from("<HH", body)
            self._channels[channel] = _text(body, 4)[0], self._schemas[schema]
        elif op == STATISTICS and not self._counts:
            (size,) = struct.unpack_from("<I", body, 42)
            for channel, count in struct.iter_unpack("<HQ", take(body, 46, size)):
                self._counts[self._channels[channel][0]] += count


def _text(data: memoryview, at: int) -> tuple[str, int]:
    (size,) = struct.unpack_from("<I", data, at)
    return str(take(data, at + 4, size), "utf-8"), at + 4 + size
