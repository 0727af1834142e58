"""What became of a frame."""

from __future__ import annotations

from typing import Literal, NamedTuple

from bottle_perception.boxes import Boxes
from bottle_perception.detection.detector import Timing


class Processed(NamedTuple):
    number: int
    stamp_ns: int
    width: int
    height: int
    boxes: Boxes
    timing: Timing
    latency_ms: float


class Skipped(NamedTuple):
    number: int
    kind: Literal["dropped", "bad"]
    reason: str


Outcome = Processed | Skipped
