"""COCO JSON files, one for each split or one for all."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from bottle_perception.datasets.dataset import Dataset, Sample, origin, split_named
from bottle_perception.datasets.findings import Finding
from bottle_perception.datasets.images import image_size
from bottle_perception.datasets.locating import ImageIndex
from bottle_perception.datasets.shapes import (
    MALFORMED,
    Row,
    around,
    cause,
    class_number,
    corners,
    in_shares,
    stated_size,
)
from bottle_perception.errors import InputError


def is_coco(content: Any) -> bool:
    return isinstance(content, dict) and {"images", "categories"} <= content.keys()


def read_coco(root: Path, files: dict[Path, Any]) -> Dataset:
    dataset, index = Dataset([], root=root), ImageIndex(root)
    for file, content in files.items():
        try:
            _read_file(dataset, index, file, content)
        except MALFORMED as error:
            raise InputError(f"{file}: is not valid COCO: {cause(error)}. Export it again.") from error
    return dataset


def _read_file(dataset: Dataset, index: ImageIndex, file: Path, content: dict[str, Any]) -> None:
    annotations = defaultdict(list)
    for annotation in content.get("annotations") or []:
        annotations[str(annotation.get("image_id"))].append(annotation)
    classes = _classes(dataset, content)
    if len({str(entry["id"]) for entry in content["images"]}) < len(content["images"]):
        raise InputError(
            f"{file}: gives one id to several images, so their boxes cannot be told apart. Export it again."
        )
    split = split_named(file.stem, *file.relative_to(dataset.root).parts[:-1], dataset.root.name)
    for entry in content["images"]:
        image = index.find(entry["file_name"], file.parent, split)
        folder_split, prefix = origin(image.parent, dataset.root)
        size = stated_size(entry.get("width"), entry.get("height")) or image_size(image)
        sample = Sample(image, split or folder_split, None, prefix, file, size=size, key=entry["id"])
        if "annotations" in content:
            dataset.add(*_labelled(sample, annotations.pop(str(entry["id"]), []), classes))
        else:
            dataset.add(sample, [Finding("missing_label", file, None, f"has no annotations for {image.name}.")])
    for key, strays in annotations.items():
        detail = f"has {len(strays)} annotations for image {key}, which it does not list."
        dataset.findings.append(Finding("orphan_label", file, None, detail))


def _classes(dataset: Dataset, content: dict[str, Any]) -> dict[str, int]:
    used = {str(annotation.get("category_id")) for annotation in content.get("annotations") or []}
    categories = content["categories"]
    parents = {category.get("supercategory") for category in categories}
    classes = {}
    for category in categories:
        # Roboflow adds a category 0 that only names the others' parent.
        if category["id"] == 0 and "0" not in used and len(categories) > 1 and category["name"] in parents:
            continue
        classes[str(category["id"])] = class_number(dataset.names, str(category["name"]))
        if len(dataset.category_ids) < len(dataset.names):
            dataset.category_ids.append(category["id"])
    return classes


def _labelled(sample: Sample, annotations: list[Any], classes: dict[str, int]) -> tuple[Sample, list[Finding]]:
    size, file = sample.size, sample.source
    assert size
    assert file
    rows: list[Row] = []
    crowds: list[Row] = []
    areas, faults = [], []
    for annotation in annotations:
        try:
            if (category := str(annotation["category_id"])) not in classes:
                raise ValueError(f"its category, {category}, is not listed")
            x1, y1, x2, y2 = xyxy = _corners(annotation)
            if int(annotation.get("iscrowd") or 0):
                crowds.append((classes[category], xyxy))
            else:
                areas.append(float(annotation.get("area") or (x2 - x1) * (y2 - y1)))
                rows.append((classes[category], xyxy))
        except MALFORMED as error:
            faults.append(f"annotation {annotation.get('id')} of {sample.image.name}: {cause(error)}.")
    if rows and all(0 < max(xyxy) <= 1.01 for _, xyxy in rows) and min(size) > 2:
        faults.append(f"the boxes of {sample.image.name} are in shares of its size. COCO's are in pixels.")
    sample = sample._replace(labels=in_shares(rows, *size), areas=np.array(areas))
    findings = [Finding("bad_annotation", file, None, fault) for fault in faults]
    return sample._replace(crowds=in_shares(crowds, *size)) if crowds else sample, findings


def _corners(annotation: dict[str, Any]) -> list[float]:
    if not annotation.get("bbox") and (polygons := annotation.get("segmentation")):
        return around(point for polygon in polygons for point in zip(polygon[::2], polygon[1::2], strict=True))
    x, y, width, height = map(float, annotation["bbox"])
    return corners([x, y, x + width, y + height])
