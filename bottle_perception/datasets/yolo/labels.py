"""YOLO label files: a row for each box or polygon, in shares of the image's size."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from bottle_perception.boxes import Boxes, to_centred, to_corners
from bottle_perception.errors import InputError
from bottle_perception.files import read_text

SLACK = 0.01  # Labelling tools round a little past the edge, and Ultralytics allows this much.
MAX_CLASSES = 65_536


def read_labels(path: Path, class_count: int = MAX_CLASSES) -> Boxes:
    """Raises `InputError` at the first row that is no label."""
    rows = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if fields := _fields(line):
            try:
                rows.append(_parse(fields, class_count))
            except ValueError as error:
                raise InputError(f"{path}, line {number}: {error}") from error
    return Boxes.of([xyxy for _, xyxy in rows], classes=[class_id for class_id, _ in rows])


def format_labels(labels: Boxes) -> str:
    rows = zip(labels.classes, to_centred(labels.xyxy), strict=True)
    return "".join(f"{class_id} {x:.6f} {y:.6f} {w:.6f} {h:.6f}\n" for class_id, (x, y, w, h) in rows)


def _fields(line: str) -> list[str]:
    line = re.sub(r'"([^"]*)"', lambda quoted: quoted[1].replace(",", "."), line.partition("#")[0])
    fields = [field for field in (part.strip(",") for part in re.split(r"[\s;|]+", line)) if field]
    if len(fields) >= 5:  # Something else separates the fields, so a comma is a decimal mark.
        return [field.replace(",", ".") for field in fields]
    return [part for field in fields for part in field.split(",")]


def _parse(fields: list[str], class_count: int) -> tuple[int, np.ndarray]:
    try:
        class_id, *values = map(float, fields)
    except ValueError as error:
        raise ValueError(f"{error}. Write each row as five numbers: class x y width height.") from error
    if len(values) == 5:
        raise ValueError("has a sixth column, which is usually a model's confidence. Check the boxes and remove it.")
    if len(values) < 4 or len(values) % 2:
        raise ValueError(f"has {len(fields)} columns. Write each row as five numbers: class x y width height.")
    if not class_id.is_integer() or not 0 <= class_id < class_count:
        raise ValueError(f"class {fields[0]} is not a whole number from 0 to {class_count - 1}. Correct it.")
    if not all(-SLACK <= value <= 1 + SLACK for value in values):
        raise ValueError("has a value outside 0 to 1. Divide pixels by the image's width and height.")
    if len(values) == 4:
        xyxy = to_corners(np.array([values]))[0]
    else:
        points = np.reshape(values, (-1, 2))
        xyxy = np.concatenate([points.min(axis=0), points.max(axis=0)])
    if (xyxy[2:] < xyxy[:2]).any():
        raise ValueError("has a negative width or height. Correct it.")
    return int(class_id), xyxy.clip(0, 1)
