"""Video files, through OpenCV's FFmpeg."""

from __future__ import annotations

import itertools
import os
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cv2

from bottle_perception.errors import InputError
from bottle_perception.pixels import Picture
from bottle_perception.recordings.frames import Frame, Recording

# By name, because FFmpeg also opens text files and playlists that point anywhere.
SUFFIXES = frozenset(
    {".avi", ".m4v", ".mjpeg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ts", ".webm", ".wmv"}
)


class Video(Recording):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.count = max(0, int(self._open().get(cv2.CAP_PROP_FRAME_COUNT)))
        self._counted = False

    def frame_named(self, number: int) -> int | None:
        if number >= self.count and not self._counted:  # The header may say too few.
            self.count, self._counted = sum(iter(self._open().grab, False)), True
        return super().frame_named(number)

    def pick(self, numbers: Collection[int]) -> Iterator[Frame]:
        # Seeking can land on another frame, so those between are decoded, but not converted.
        video = self._open()
        for number in range(max(numbers, default=-1) + 1):
            if video.grab() and number in numbers:
                yield _frame(video, number)

    def _read(self, depth: bool) -> Iterator[Frame]:
        video, rate, reached = self._open(), 0.0, 0.0
        for number in itertools.count():
            if not video.grab():
                # With a varying frame rate the header's count is off, but its duration still holds.
                self.cut_off = max(number, reached * rate + 1) < 0.98 * self.count - 1
                return
            rate, reached = video.get(cv2.CAP_PROP_FPS), video.get(cv2.CAP_PROP_POS_MSEC) / 1000
            yield _frame(video, number)

    def _open(self) -> cv2.VideoCapture:
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
        log: Any = getattr(cv2.utils, "logging", cv2)  # Where it is depends on OpenCV's version.
        level = log.setLogLevel(0)  # Its warning would stand above our own message.
        # An absolute path cannot be mistaken for a URL.
        video = cv2.VideoCapture(str(self.path.resolve()), cv2.CAP_FFMPEG)
        log.setLogLevel(level)
        if not video.isOpened():
            raise InputError(
                f"{self.path}: is not a video, or was cut off before its index was written. Check the file."
            )
        return video


def _frame(video: cv2.VideoCapture, number: int) -> Frame:
    stamp = max(0, round(video.get(cv2.CAP_PROP_POS_MSEC) * 10**6))
    return Frame(number, stamp, partial(Picture, video.retrieve()[1], "bgr8"))
