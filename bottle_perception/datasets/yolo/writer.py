"""Writes a dataset in the layout that Ultralytics trains on."""

from __future__ import annotations

import shutil
from pathlib import Path

import yaml

from bottle_perception.datasets.dataset import Dataset
from bottle_perception.datasets.yolo.labels import format_labels
from bottle_perception.files import write_whole


def write_yolo(dataset: Dataset, folder: Path) -> Path:
    """Copy the images and write clean labels. Returns the `data.yaml`, which is written last."""
    splits = {sample.split: f"{sample.split}/images" for sample in dataset.samples}
    for split in splits:
        for kind in ("images", "labels"):
            (folder / split / kind).mkdir(parents=True)
    used: set[tuple[str, str]] = set()
    for number, sample in enumerate(dataset.samples):
        stem = sample.image.stem
        while (sample.split, stem.lower()) in used:
            stem = f"{stem}_{number}"
        used.add((sample.split, stem.lower()))
        # A copy and no link: the trainer rewrites some JPEGs in place, even through a link.
        shutil.copyfile(sample.image, folder / sample.split / "images" / (stem + sample.image.suffix))
        if sample.labels is not None:
            (folder / sample.split / "labels" / f"{stem}.txt").write_text(format_labels(sample.labels))
    write_whole(folder / "data.yaml", yaml.safe_dump({**splits, "names": dataset.names}, sort_keys=False))
    return folder / "data.yaml"
