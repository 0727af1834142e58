"""What the formats with named classes and absolute coordinates share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from bottle_perception.boxes import Boxes
from bottle_perception.datasets.dataset import MAX_CLASSES
from bottle_perception.errors import InputError

# What a missing or mistyped field raises.
MALFORMED = (AttributeError, IndexError, KeyError, OverflowError, RecursionError, TypeError, ValueError)

Row = tuple[int, Sequence[float]]  # A class and its corners.


def corners(values: Iterable[Any]) -> list[float]:
    """Raises `ValueError` unless they are the four corners of a box."""
    x1, y1, x2, y2 = xyxy = [float(value) for value in values]
    if not (math.isfinite(sum(xyxy)) and x1 <= x2 and y1 <= y2):
        raise ValueError("its size is negative or no number")
    return xyxy


def around(points: Iterable[Sequence[float]]) -> list[float]:
    xs, ys = zip(*points, strict=True)
    return corners([min(xs), min(ys), max(xs), max(ys)])


def in_shares(rows: list[Row], width: float, height: float) -> Boxes:
    return Boxes.of([xyxy for _, xyxy in rows], classes=[key for key, _ in rows]).scaled(1 / width, 1 / height)


def stated_size(width: Any, height: Any) -> tuple[int, int] | None:
    try:
        size = int(float(width)), int(float(height))
    except MALFORMED:
        return None
    return size if min(size) > 0 else None


def class_number(names: list[str], name: str) -> int:
    """Adds the class if it is new. Letter case does not make another."""
    if not (name := name.strip()):
        raise ValueError("its class has no name")
    if name in names:
        return names.index(name)
    known = [other.casefold() for other in names]
    if name.casefold() in known:
        return known.index(name.casefold())
    if len(names) >= MAX_CLASSES:
        raise InputError(f"The class {name!r} is one too many: the limit is {MAX_CLASSES}. Check the class names.")
    names.append(name)
    return len(known)


def cause(error: Exception) -> str:
    return f"it has no {error}" if isinstance(error, KeyError) else str(error)[:100]
