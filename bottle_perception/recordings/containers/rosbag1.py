"""ROS 1 `.bag` files, which RealSense SDKs up to 2.57 record.

Libraries need the index at the file's end, which a flat battery leaves out. This reader only gains by it.
"""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from bottle_perception.recordings.containers.container import (
    MAX_BLOCK_BYTES,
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

MAGIC = b"#ROSBAG V2.0\n"
MESSAGE, CHUNK, CHUNK_INFO, CONNECTION = b"\x02", b"\x05", b"\x06", b"\x07"
MOST_IN_A_CHUNK = 100_000  # Real chunks hold far fewer, so a larger count is damage.

Fields = dict[bytes, bytes]


class Rosbag1(Container):
    ros1 = True
    damage = (DamageError, KeyError, ValueError, OverflowError, struct.error)

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._connections: dict[int, tuple[str, str]] = {}
        self._chunks: dict[int, Counter[str]] = {}  # Where each starts, and its messages by topic.
        try:
            self._read_index()
        except self.damage:
            self.cut_off = True
            self._chunks.clear()
            with suppress(*self.damage):
                self._scan()
        counts: Counter[str] = Counter()
        for chunk in self._chunks.values():
            counts.update(chunk)
        self.topics = {topic: Topic(kind, counts[topic]) for topic, kind in self._connections.values()}

    def pick(self, topic: str, places: Collection[int]) -> Iterator[tuple[int, Record]]:
        first = 0
        with self.path.open("rb") as file:
            for start, counts in self._chunks.items():
                here = range(first, first := first + counts[topic])
                if any(place in places for place in here):
                    records = self._counted_records(file, start, [topic])
                    yield from ((place, r) for place, r in zip(here, records, strict=False) if place in places)

    def _records(self, topics: Collection[str]) -> Iterator[Record]:
        with self.path.open("rb") as file:
            for start, counts in self._chunks.items():
                if any(counts[topic] for topic in topics):
                    yield from self._counted_records(file, start, topics)

    def _counted_records(self, file: BinaryIO, start: int, topics: Collection[str]) -> Iterator[Record]:
        due = Counter({topic: self._chunks[start][topic] for topic in topics})
        for record in self._until_damage(self._read_chunk(file, start)):
            if due[record.topic]:
                due[record.topic] -= 1
                yield record
        yield from map(lost, due.elements())

    def _read_index(self) -> None:
        with self.path.open("rb") as file:
            file.seek(len(MAGIC))
            bag, _ = _read_head(file)
            if not 0 < _number(bag[b"index_pos"]) <= self.path.stat().st_size:
                raise DamageError
            file.seek(_number(bag[b"index_pos"]))
            for _ in range(_number(bag[b"conn_count"]) + _number(bag[b"chunk_count"])):
                head, size = _read_head(file)
                body = take(read_block(file, size), 0, size)
                if head[b"op"] == CONNECTION:
                    self._connect(head, body)
                elif head[b"op"] == CHUNK_INFO:
                    counts = self._chunks.setdefault(_number(head[b"chunk_pos"]), Counter())
                    for connection, count in struct.iter_unpack("<II", body):
                        if count > MOST_IN_A_CHUNK:
                            raise DamageError
                        counts[self._connections[connection][0]] += count

    def _scan(self) -> None:
        with self.path.open("rb") as file:
            following = len(MAGIC)
            while True:
                start = file.seek(following)
                head, size = _read_head(file)
                following = file.tell() + size
                if head[b"op"] == CHUNK:
                    counts = self._chunks[start] = Counter()
                    for record in self._read_chunk(file, start):
                        counts[record.topic] += 1

    def _read_chunk(self, file: BinaryIO, start: int) -> Iterator[Record]:
        file.seek(start)
        head, size = _read_head(file)
        # Both sizes stay 0 until the recorder closes the chunk.
        full_size = _number(head[b"size"])
        stored = read_block(file, size or MAX_BLOCK_BYTES)
        data = unpack(head[b"compression"].decode(), stored, full_size or MAX_BLOCK_BYTES)
        at = 0
        while at < (full_size or len(data)):
            raw_head, at = _sized(data, at)
            body, at = _sized(data, at)
            head = _fields(raw_head)
            if head[b"op"] == CONNECTION:
                self._connect(head, body)
            elif head[b"op"] == MESSAGE:
                seconds, nanoseconds = struct.unpack("<II", head[b"time"])
                yield Record(self._connections[_number(head[b"conn"])][0], seconds * 10**9 + nanoseconds, body)

    def _connect(self, head: Fields, body: memoryview) -> None:
        self._connections[_number(head[b"conn"])] = head[b"topic"].decode(), kind_of(_fields(body)[b"type"].decode())


def _read_head(file: BinaryIO) -> tuple[Fields, int]:
    """A record's header, and the size of the body that follows."""
    head = _fields(read_block(file, *struct.unpack("<I", file.read(4))))
    return head, struct.unpack("<I", file.read(4))[0]


def _fields(data: memoryview) -> Fields:
    fields, at = {}, 0
    while at < len(data):
        field, at = _sized(data, at)
        name, value = bytes(field).split(b"=", 1)
        fields[name] = value
    return fields


def _sized(data: memoryview, at: int) -> tuple[memoryview, int]:
    (size,) = struct.unpack_from("<I", data, at)
    return take(data, at + 4, size), at + 4 + size


def _number(data: bytes) -> int:
    return int.from_bytes(data, "little")
