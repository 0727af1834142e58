"""What the three kinds of bag file have in common: topics of serialised messages."""

from __future__ import annotations

import bz2
import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import lz4.frame

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_BLOCK_BYTES = 512 << 20
DECOMPRESSORS = {"lz4": lz4.frame.LZ4FrameDecompressor, "bz2": bz2.BZ2Decompressor, "zstd": zstd.ZstdDecompressor}


class DamageError(Exception):
    """The file stops making sense here."""


class Topic(NamedTuple):
    kind: str  # The message type without its package, such as `Image`.
    messages: int


class Record(NamedTuple):
    topic: str
    time_ns: int
    data: memoryview


def lost(topic: str) -> Record:
    """Stands for a damaged message, so that those after it keep their places."""
    return Record(topic, 0, memoryview(b""))


class Container(ABC):
    """One file. Damage sets `cut_off`. Reading goes on past it if an index says what was lost, and else ends."""

    ros1 = False
    damage: tuple[type[Exception], ...]

    def __init__(self, path: Path) -> None:
        self.path = path
        self.cut_off = False
        self.topics: dict[str, Topic] = {}

    def records(self, topics: Collection[str]) -> Iterator[Record]:
        """The messages of these topics, in the order of writing."""
        return self._until_damage(self._records(topics))

    def pick(self, topic: str, places: Collection[int]) -> Iterator[tuple[int, Record]]:
        """Some of a topic's messages, by their place in it."""
        for place, record in zip(range(max(places, default=-1) + 1), self.records([topic]), strict=False):
            if place in places:
                yield place, record

    def _until_damage(self, records: Iterator[Record]) -> Iterator[Record]:
        try:
            yield from records
        except self.damage:
            self.cut_off = True

    @abstractmethod
    def _records(self, topics: Collection[str]) -> Iterator[Record]: ...


def kind_of(message_type: str) -> str:
    return message_type.rpartition("/")[2]


def read_block(file: BinaryIO, size: int) -> memoryview:
    """Up to `size` bytes: fewer where the file ends."""
    if size > MAX_BLOCK_BYTES:
        raise DamageError
    return memoryview(file.read(size))


def unpack(compression: str, data: memoryview, size: int = MAX_BLOCK_BYTES) -> memoryview:
    """Decompress as much as there is, so that the whole messages of a torn chunk survive."""
    if compression in ("", "none"):
        return data
    try:
        return memoryview(DECOMPRESSORS[compression]().decompress(data, min(size, MAX_BLOCK_BYTES)))
    except (KeyError, RuntimeError, OSError, zstd.ZstdError) as error:
        raise DamageError from error


def take(data: memoryview, start: int, size: int) -> memoryview:
    if start + size > len(data):
        raise DamageError
    return data[start : start + size]
