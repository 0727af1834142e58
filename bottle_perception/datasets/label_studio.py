"""Label Studio's own JSON export. A task with only predictions is not annotated."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from bottle_perception.datasets.dataset import Dataset, Sample, origin
from bottle_perception.datasets.findings import Finding
from bottle_perception.datasets.locating import ImageIndex
from bottle_perception.datasets.shapes import MALFORMED, Row, around, cause, class_number, in_shares, stated_size
from bottle_perception.errors import InputError
from bottle_perception.files import IMAGE_SUFFIXES, suffix_of

SHAPES = ("rectanglelabels", "polygonlabels")
OTHER_SHAPES = ("brushlabels", "ellipselabels", "bitmasklabels", "vectorlabels")


def is_label_studio(content: Any) -> bool:
    return isinstance(content, list) and bool(content) and isinstance(content[0], dict) and "data" in content[0]


def read_label_studio(root: Path, files: dict[Path, Any]) -> Dataset:
    dataset, index = Dataset([], root=root, submitted=True), ImageIndex(root)
    for file, tasks in files.items():
        for number, task in enumerate(tasks, 1):
            try:
                image = index.find(_image_of(task["data"]), file.parent)
                done = [entry for entry in task.get("annotations") or [] if not entry.get("was_cancelled")]
                final = max(done, key=_authority)["result"] if done else None
            except MALFORMED as error:
                raise InputError(f"{file}: task {number} is not valid: {cause(error)}. Export it again.") from error
            split, prefix = origin(image.parent, root)
            sample = Sample(image, split, None, prefix, file)
            if final is None:
                dataset.add(sample, [Finding("missing_label", file, None, f"nobody submitted {image.name}.")])
                continue
            try:
                dataset.add(_labelled(sample, final, dataset.names))
            except MALFORMED as error:
                dataset.add(sample, [Finding("bad_annotation", file, None, f"{image.name}: {cause(error)}.")])
    return dataset


def _authority(annotation: dict[str, Any]) -> tuple[bool, str]:
    return bool(annotation.get("ground_truth")), str(annotation.get("updated_at"))


def _image_of(data: dict[str, Any]) -> str:
    for value in data.values():
        url = urlsplit(str(value))
        path = parse_qs(url.query).get("d", [unquote(url.path)])[0]
        if suffix_of(path) in IMAGE_SUFFIXES:
            return path.lstrip("/")
    raise KeyError("image")


def _labelled(sample: Sample, results: list[Any], names: list[str]) -> Sample:
    rows: list[Row] = []
    size = None
    # A set-up with separate <Rectangle> and <Labels> tags repeats the shape under `labels`.
    for result in results:
        value = result.get("value", {})
        if named := next((value[kind] for kind in (*SHAPES, "labels") if value.get(kind)), None):
            size = stated_size(result.get("original_width"), result.get("original_height"))
            rows.append((class_number(names, named[0]), around(value.get("points") or _rectangle(value, size))))
        elif result.get("type") in SHAPES:
            raise ValueError("a box has no class")
        elif result.get("type") in OTHER_SHAPES:
            raise ValueError(f"it has {result['type']}, and only rectangles and polygons are read")
    return sample._replace(labels=in_shares(rows, 100, 100), size=size)


def _rectangle(value: dict[str, Any], size: tuple[int, int] | None) -> list[tuple[float, float]]:
    """Its corners in percent. It turns about its first corner, in pixels."""
    angle, aspect = math.radians(value.get("rotation") or 0), size[0] / size[1] if size else 1
    cos, sin = math.cos(angle), math.sin(angle)
    offsets = [(x, y) for x in (0, value["width"]) for y in (0, value["height"])]
    return [(value["x"] + x * cos - y * sin / aspect, value["y"] + x * sin * aspect + y * cos) for x, y in offsets]
