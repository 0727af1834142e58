"""YOLO label files: a row for each box or polygon, in shares of the image's size."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bottle_perception.boxes import Boxes, to_centred
from bottle_perception.datasets.dataset import MAX_CLASSES
from bottle_perception.datasets.findings import Finding
from bottle_perception.errors import InputError
from bottle_perception.files import read_text

SLACK = 0.01  # Labelling tools round a little past the edge, and Ultralytics allows this much.
MAX_LABEL_BYTES = 16 << 20
ROW_FORM = "Write each row as five numbers: class x y width height."


class LabelFile(NamedTuple):
    """The rows that can be read, and the first finding of each kind."""

    labels: Boxes
    lines: tuple[int, ...]
    findings: list[Finding]


class _RowError(Exception):
    """Its arguments are a finding's kind and detail."""


def parse_labels(path: Path, class_count: int = MAX_CLASSES) -> LabelFile:
    faults: dict[str, tuple[int | None, str]] = {}
    try:
        text = read_text(path, MAX_LABEL_BYTES, keep_bom=True)
    except InputError as error:
        text, faults["unreadable_label"] = "", (None, str(error).removeprefix(f"{path}: "))
    if text.startswith("\ufeff"):
        text, faults["bom"] = text[1:], (1, "starts with a byte-order mark.")
    shapes: dict[int, int] = {}  # The first line of 5, of 6, and of more columns.
    rows, lines = [], []
    for number, line in enumerate(text.splitlines(), 1):
        try:
            try:
                values = list(map(float, line.split()))
            except ValueError:
                values = _other_spelling(line)
                faults.setdefault("separator", (number, "is not plain numbers with spaces between them."))
            if values:
                rows.append(_row(values, class_count))
                lines.append(number)
                shapes.setdefault(min(len(values), 7), number)
        except _RowError as error:
            faults.setdefault(error.args[0], (number, error.args[1]))
    if 6 in shapes:
        faults["confidence_column"] = shapes[6], "has a sixth column, which is usually a model's confidence."
    if 5 in shapes and 7 in shapes:
        faults["mixed_polygons"] = max(shapes[5], shapes[7]), "mixes boxes and polygons."
    table = np.array(rows, float).reshape(-1, 6)
    labels = Boxes(table[:, :4], table[:, 4], table[:, 5].astype(np.int64))
    return LabelFile(labels, tuple(lines), [Finding(kind, path, *fault) for kind, fault in faults.items()])


def format_labels(labels: Boxes) -> str:
    rows = zip(labels.classes.tolist(), to_centred(labels.xyxy.clip(0, 1)).tolist(), strict=True)
    return "".join(f"{class_id} {x:.6f} {y:.6f} {w:.6f} {h:.6f}\n" for class_id, (x, y, w, h) in rows)


def _other_spelling(line: str) -> list[float]:
    line = re.sub(r'"([^"]*)"', lambda quoted: quoted[1].replace(",", "."), line.partition("#")[0])
    fields = [field for field in (part.strip(",") for part in re.split(r"[\s;|]+", line)) if field]
    if len(fields) >= 5:  # Something else separates the fields, so a comma is a decimal mark.
        fields = [field.replace(",", ".") for field in fields]
    try:
        return [float(part) for field in fields for part in field.split(",")]
    except ValueError as error:
        named = all(re.fullmatch(r"[\d.]+", field) for field in fields[-4:])
        raise _RowError("bad_class" if named else "bad_columns", f"{str(error)[:80]}. {ROW_FORM}") from error


def _row(values: list[float], class_count: int) -> tuple[float, ...]:
    """The corners, a score of 1, and the class."""
    class_id, *numbers = values
    extra = numbers.pop() if len(numbers) == 5 else None
    if len(numbers) < 4 or len(numbers) % 2:
        raise _RowError("bad_columns", f"has {len(values)} columns. {ROW_FORM}")
    if not class_id.is_integer() or not 0 <= class_id < class_count:
        raise _RowError("bad_class", f"class {class_id:g} is not a whole number from 0 to {class_count - 1}.")
    if not all(-SLACK <= value <= 1 + SLACK for value in numbers):
        if sum(value > 2 for value in numbers) >= 2:
            raise _RowError("pixel_coordinates", "is in pixels. Divide them by the image's width and height.")
        raise _RowError("out_of_range", "has a value outside 0 to 1.")
    if len(numbers) > 4:
        return min(numbers[::2]), min(numbers[1::2]), max(numbers[::2]), max(numbers[1::2]), 1, class_id
    x, y, width, height = numbers
    if width < 0 or height < 0:
        raise _RowError("out_of_range", "has a negative width or height.")
    corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    # Some tools put the confidence second, and then the box seldom fits.
    if extra is not None and not (0 <= extra <= 1 and min(corners) >= -SLACK and max(corners) <= 1 + SLACK):
        raise _RowError("bad_columns", f"has a sixth column, and does not read as a box and a confidence. {ROW_FORM}")
    return *corners, 1, class_id
