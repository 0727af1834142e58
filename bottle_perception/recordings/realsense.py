"""Recordings of the RealSense SDK, which have their own topic names and keep some facts as text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from decimal import Decimal

import numpy as np

from bottle_perception.recordings import transforms, wire
from bottle_perception.recordings.bag import Bag
from bottle_perception.recordings.containers.container import Record
from bottle_perception.recordings.frames import Intrinsics

STREAM = re.compile(r"(?P<sensor>/device_\d+/sensor_\d+)/(?P<kind>[A-Za-z ]+)_\d+")
CAPTURE_TIME = re.compile(r"(?:^|;)timestamp=(\d{1,13}(?:\.\d+)?)(?:;|$)")


class RealSenseBag(Bag):
    def _is_colour(self, topic: str) -> bool:
        return _kind(topic) == "Color"

    def _depth_topic(self) -> str | None:
        return next((name for name in self._images if _kind(name) == "Depth" and name != self.topic), None)

    def _depth_unit(self, topic: str) -> float:
        sensor = _stream(topic).rpartition("/")[0]
        for name in ("Depth Units", "Depth_Units"):
            option = self._first(f"{sensor}/option/{name}/value", "Float32", "String")
            if option and re.fullmatch(r"[0-9]*\.?[0-9]+(e-[0-9]+)?", str(option.data)) and float(option.data):
                return float(option.data)
        return super()._depth_unit(topic)

    def _intrinsics(self, topic: str) -> Intrinsics | None:
        if info := self._first(f"{_stream(topic)}/info/camera_info", "CameraInfo"):
            return wire.intrinsics_of(info, self._ros1)
        if not (text := self._first(f"{_stream(topic)}/camera_info", "String")):
            return None
        try:
            lens = _facts(text.data)
            fx, fy, cx, cy = (float(lens[key]) for key in ("fx", "fy", "ppx", "ppy"))
            distortion = tuple(map(float, lens["coeffs"].split(",")))
            model = wire.ros_model_name(lens["model"])
            return Intrinsics(int(lens["width"]), int(lens["height"]), fx, fy, cx, cy, model, distortion)
        except (KeyError, ValueError):
            return None

    def _to_colour(self, depth_topic: str) -> np.ndarray | None:
        depth, colour = (self._from_reference(_stream(topic)) for topic in (depth_topic, self.topic))
        return None if depth is None or colour is None else colour @ np.linalg.pinv(depth)

    def _from_reference(self, stream: str) -> np.ndarray | None:
        """The SDK stores each stream's transform from one of them."""
        topic = next((name for name in self._topics if name.startswith(f"{stream}/tf/")), "")
        if message := self._first(topic, "Transform"):
            return transforms.of_message(message)
        try:
            parts = _facts(self._first(topic, "String").data)
            return transforms.of_sdk(*([*map(float, parts[key].split(","))] for key in ("rotation", "translation")))
        except (AttributeError, KeyError, ValueError):
            return None

    def _stamped(self, topics: list[str]) -> Iterator[tuple[Record, int | None]]:
        """A `.db3` stamps an image with the time of writing. The time of capture follows it as text."""
        notes = [name for topic in topics if (name := f"{_stream(topic)}/image/metadata") in self._topics]
        if self._ros1 or not notes:
            yield from super()._stamped(topics)
            return
        held = None
        for record in self._records(topics + notes):
            if record.topic in topics:
                if held:
                    yield held, None
                held = record
            elif held and record.time_ns == held.time_ns:
                time_ms = CAPTURE_TIME.search(getattr(self._parse(record), "data", ""))
                yield held, int(Decimal(time_ms[1]) * 10**6) if time_ms else None
                held = None
        if held:
            yield held, None


def _facts(text: str) -> dict[str, str]:
    return dict(pair.split("=") for pair in text.split(";") if pair)


def _stream(topic: str) -> str:
    return topic.partition("/image/")[0]


def _kind(topic: str) -> str:
    found = STREAM.match(topic)
    return found["kind"] if found else ""
