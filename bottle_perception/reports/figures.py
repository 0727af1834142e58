"""Charts and pictures, ready to place in a page."""

from __future__ import annotations

import base64
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from bottle_perception.pixels import Picture

MOST_BARS = 300
PICTURE_WIDTH = 720
RGB = {
    "true_positive": (0, 200, 120),
    "false_positive": (255, 60, 60),
    "miss": (255, 200, 0),
    "detection": (40, 170, 255),
}


class Chart(NamedTuple):
    """Bars over frame numbers. Each bar is its first frame and the highest value among `span` frames."""

    bars: list[tuple[int, float]]
    span: int
    frames: int
    top: float


class Mark(NamedTuple):
    kind: str  # A key of `RGB`.
    xyxy: Sequence[float]
    text: str


def chart(numbers: Sequence[int], values: Sequence[float], frames: int) -> Chart:
    span = max(1, math.ceil(frames / MOST_BARS))
    peaks = np.zeros(math.ceil(frames / span))
    np.maximum.at(peaks, np.array(numbers, int) // span, values)
    bars = [(int(place) * span, float(peaks[place])) for place in np.flatnonzero(peaks)]
    return Chart(bars, span, max(frames, 1), 2 * max(1, math.ceil(peaks.max(initial=0) / 2)))


def marked_picture(picture: Picture, marks: Iterable[Mark]) -> str:
    """A small JPEG with boxes drawn on it, as a data URL."""
    height, width = picture.size
    gain = PICTURE_WIDTH / max(width, height)
    size = (max(1, round(width * gain)), max(1, round(height * gain)))
    image = cv2.resize(picture.rgb(), size)
    for kind, xyxy, text in marks:
        x1, y1, x2, y2 = (round(value * gain) for value in xyxy)
        cv2.rectangle(image, (x1, y1), (x2, y2), RGB[kind], 2)
        cv2.putText(image, text, (x1, max(y1 - 5, 14)), cv2.FONT_HERSHEY_SIMPLEX, 0.5, RGB[kind], 1, cv2.LINE_AA)
    jpeg = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), (cv2.IMWRITE_JPEG_QUALITY, 80))[1]
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.tobytes()).decode()
