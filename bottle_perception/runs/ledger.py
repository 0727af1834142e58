"""Joins what separate processes say about each frame, in whatever order their messages arrive."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from bottle_perception.boxes import Boxes
from bottle_perception.detection.detector import Timing
from bottle_perception.runs.outcome import Outcome, Processed, Skipped


class Sent(NamedTuple):
    """The player's word on a frame. With a `problem`, no image was published."""

    number: int
    sent_ns: int
    problem: str = ""


class Seen(NamedTuple):
    """The detector's word on a frame. With a `problem`, no boxes were published."""

    done_ns: int = 0
    width: int = 0
    height: int = 0
    timing: Timing = Timing(0, 0, 0)
    problem: str = ""


class Ledger:
    """Each source speaks in the order of the stamps, so a later stamp from it proves an earlier one skipped."""

    def __init__(self) -> None:
        self._sent: deque[tuple[int, Sent]] = deque()
        self._seen: deque[tuple[int, Seen]] = deque()
        self._boxes: deque[tuple[int, Boxes]] = deque()
        self.settled_count = 0

    @property
    def has_settled(self) -> bool:
        return bool(self._sent) and self._fate(*self._sent[0]) is not None

    def sent(self, stamp_ns: int, word: Sent) -> None:
        self._sent.append((stamp_ns, word))

    def seen(self, stamp_ns: int, word: Seen) -> None:
        self._seen.append((stamp_ns, word))

    def boxes(self, stamp_ns: int, boxes: Boxes) -> None:
        self._boxes.append((stamp_ns, boxes))

    def settled(self) -> Iterator[Outcome]:
        """The frames whose fate is now known, each once and in order."""
        while self._sent and (outcome := self._fate(*self._sent[0])) is not None:
            self._sent.popleft()
            for number in range(self.settled_count, outcome.number):
                yield Skipped(number, "dropped", "its status was lost")
            self.settled_count = outcome.number + 1
            yield outcome

    def _fate(self, stamp_ns: int, sent: Sent) -> Outcome | None:
        if sent.problem:
            return Skipped(sent.number, "bad", sent.problem)
        for words in (self._seen, self._boxes):
            while words and words[0][0] < stamp_ns:
                words.popleft()
        if not self._seen:
            return None
        seen_ns, seen = self._seen[0]
        if seen_ns > stamp_ns:
            return Skipped(sent.number, "dropped", "the detector took a newer frame")
        if seen.problem:
            return Skipped(sent.number, "bad", seen.problem)
        if not self._boxes:
            return None
        boxes_ns, boxes = self._boxes[0]
        if boxes_ns > stamp_ns:
            return Skipped(sent.number, "dropped", "its detections were lost")
        latency_ms = (seen.done_ns - sent.sent_ns) / 10**6
        return Processed(sent.number, stamp_ns, seen.width, seen.height, boxes, seen.timing, latency_ms)
