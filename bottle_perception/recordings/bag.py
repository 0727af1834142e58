"""Frames from the topics of a bag, in one file or split over several."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from bottle_perception.errors import BadFrameError, InputError
from bottle_perception.recordings import transforms, wire
from bottle_perception.recordings.containers.container import Container, Record, Topic
from bottle_perception.recordings.frames import SECOND_NS, Depth, Frame, Intrinsics, Recording

DEPTH_ENCODINGS = ("16uc1", "32fc1", "mono16")
GREY_ENCODINGS = ("mono8", "8uc1", *DEPTH_ENCODINGS)
MAX_DEPTH_GAP_NS = SECOND_NS // 5
PAIRING_FRAMES = 4  # How far apart in the file a colour frame and its depth may lie.


class Bag(Recording):
    """A bag with the topics of any ROS camera driver."""

    def __init__(self, path: Path, files: list[Container], topic: str = "") -> None:
        super().__init__(path)
        self._files = files
        self._ros1 = files[0].ros1
        self._topics: dict[str, Topic] = {}
        for file in files:
            for name, (kind, count) in file.topics.items():
                if count:
                    self._topics[name] = Topic(kind, count + self._topics.get(name, (kind, 0))[1])
        self._images = sorted(name for name, entry in self._topics.items() if entry.kind in wire.IMAGE_KINDS)
        self.cut_off = any(file.cut_off for file in files)
        self.topic = self._choose(topic)
        self.count = self._topics[self.topic].messages

    def pick(self, numbers: Collection[int]) -> Iterator[Frame]:
        first = 0
        for file in self._files:
            count = file.topics[self.topic].messages if self.topic in file.topics else 0
            for place, record in file.pick(self.topic, {n - first for n in numbers if first <= n < first + count}):
                yield self._frame(first + place, record, None)
            first += count

    def _is_colour(self, topic: str) -> bool:
        return not self._encoding(topic).startswith(GREY_ENCODINGS)

    def _depth_topic(self) -> str | None:
        """The same camera's depth: its own view before an aligned one, and raw before compressed."""
        parts = _base(self.topic).split("/")[:-1]
        camera = "/".join(parts[:-1] if parts and parts[-1] in ("color", "rgb", "left") else parts) + "/"
        near = [name for name in self._images if name.startswith(camera) and "depth" in name[len(camera) :].lower()]
        found = [name for name in near if self._encoding(name).startswith(DEPTH_ENCODINGS)]
        return min(found, key=lambda name: ("aligned" in name, len(name)), default=None)

    def _depth_unit(self, topic: str) -> float:
        return 0.001

    def _intrinsics(self, topic: str) -> Intrinsics | None:
        info = self._first(_base(topic).rpartition("/")[0] + "/camera_info", "CameraInfo")
        return info and wire.intrinsics_of(info, self._ros1)

    def _to_colour(self, depth_topic: str) -> np.ndarray | None:
        images = [self._first(topic, *wire.IMAGE_KINDS) for topic in (depth_topic, self.topic)]
        static = [name for name, entry in self._topics.items() if entry.kind == "TFMessage" and "tf_static" in name]
        tree = [each for message in map(self._parse, self._records(static)) if message for each in message.transforms]
        return transforms.between(tree, *(image.header.frame_id for image in images)) if all(images) else None

    def _stamped(self, topics: list[str]) -> Iterator[tuple[Record, int | None]]:
        """Each image, with its time of capture if the message itself does not hold that."""
        return ((record, None) for record in self._records(topics))

    def _read(self, depth: bool) -> Iterator[Frame]:
        depth_topic = self._depth_topic() if depth else None
        return _with_depth(self._stream(depth_topic), PAIRING_FRAMES if depth_topic else 0)

    def _stream(self, depth_topic: str | None) -> Iterator[Frame | Depth]:
        topics = [self.topic, depth_topic] if depth_topic else [self.topic]
        lenses = {topic: self._intrinsics(topic) for topic in topics}
        unit = self._depth_unit(depth_topic) if depth_topic else 0
        to_colour, number = self._to_colour(depth_topic) if depth_topic else None, 0
        for record, stamp in self._stamped(topics):
            if record.topic == self.topic:
                yield self._frame(number, record, stamp)._replace(intrinsics=lenses[self.topic])
                number += 1
            elif message := self._parse(record):
                yield Depth(
                    stamp or _stamp(message, record, number <= 1),
                    partial(wire.metres_of, message, unit),
                    lenses[record.topic],
                    to_colour,
                )
        self.cut_off |= any(file.cut_off for file in self._files)

    def _frame(self, number: int, record: Record, stamp: int | None) -> Frame:
        if (message := self._parse(record)) is None:
            return Frame(number, 0, _unreadable)
        return Frame(number, stamp or _stamp(message, record, number == 0), partial(wire.picture_of, message))

    def _choose(self, wanted: str) -> str:
        if wanted:
            if found := [name for name in self._images if name.strip("/") == wanted.strip("/")]:
                return found[0]
            cause, choices = f"has no image topic {wanted}", self._images
        else:
            choices = [name for name in self._images if self._is_colour(name)]
            if len(choices) == 1:
                return choices[0]
            cause = "has several colour topics" if choices else "has no colour stream"
            choices = choices or self._images
        if not choices and self.cut_off:
            raise InputError(f"{self.path}: is cut off or damaged before its first colour frame. Record it again.")
        if not choices:
            raise InputError(f"{self.path}: {cause}, nor any images. Record it with colour switched on.")
        listing = ", ".join(f"{name} ({self._topics[name].messages} frames)" for name in choices)
        raise InputError(f"{self.path}: {cause}. Choose with --topic (topic:= in a launch) from: {listing}")

    def _records(self, topics: Collection[str]) -> Iterator[Record]:
        for file in self._files:
            if any(topic in file.topics for topic in topics):
                yield from file.records(topics)

    def _parse(self, record: Record) -> Any:
        try:
            return wire.deserialise(record.data, self._topics[record.topic].kind, self._ros1)
        except BadFrameError:
            return None

    def _first(self, topic: str, *kinds: str) -> Any:
        """The first whole message of a topic, if it has one and is of one of these kinds."""
        if topic not in self._topics or self._topics[topic].kind not in kinds:
            return None
        return next(filter(None, map(self._parse, self._records([topic]))), None)

    def _encoding(self, topic: str) -> str:
        message = self._first(topic, *wire.IMAGE_KINDS)
        return wire.encoding_of(message) if message else ""


def _base(topic: str) -> str:
    return topic.removesuffix("/compressed").removesuffix("/compressedDepth")


def _stamp(message: Any, record: Record, first: bool) -> int:
    """A clock may start at 0. Later, 0 means a driver that sets no stamps."""
    return wire.stamp_of(message) or (0 if first else record.time_ns)


def _unreadable() -> NoReturn:
    raise BadFrameError("it is not a whole image message")


def _with_depth(stream: Iterable[Frame | Depth], most_held: int) -> Iterator[Frame]:
    """Hold each frame until a later depth image shows which one is nearest."""
    frames: deque[Frame] = deque()
    depths: deque[Depth] = deque(maxlen=2 * PAIRING_FRAMES)

    def paired(frame: Frame) -> Frame:
        near = [depth for depth in depths if abs(depth.stamp_ns - frame.stamp_ns) <= MAX_DEPTH_GAP_NS]
        return frame._replace(depth=min(near, key=lambda depth: abs(depth.stamp_ns - frame.stamp_ns), default=None))

    for item in stream:
        if isinstance(item, Frame):
            frames.append(item)
        else:
            depths.append(item)
        while frames and (len(frames) > most_held or (depths and depths[-1].stamp_ns >= frames[0].stamp_ns)):
            yield paired(frames.popleft())
    yield from map(paired, frames)
