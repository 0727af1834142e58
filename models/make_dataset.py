#!/usr/bin/env python3
"""Assemble the shipped model's dataset from public photos and rendered beaches."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from bottle_perception.boxes import Boxes
from bottle_perception.datasets.dataset import Dataset, Sample
from bottle_perception.datasets.formats import read_sound
from bottle_perception.datasets.yolo.writer import write_yolo
from bottle_perception.files import output_folder
from bottle_perception.recordings.demo.scenes import DEMO_SEED, stills

CLASSES = {"HDPE": "bottle", "PET": "bottle", "Bottle": "bottle"}
SIZE = 384
BEACHES = {"train": range(DEMO_SEED + 1, DEMO_SEED + 81), "val": range(DEMO_SEED + 81, DEMO_SEED + 89)}


def photos(sources: list[Path], scratch: Path) -> Iterator[Sample]:
    """Both sets were squeezed to squares, so a third of the training photos get a camera's shape back."""
    rng = np.random.default_rng(0)
    for source in sources:
        for sample in read_sound(source).renamed(CLASSES).samples:
            if sample.split == "train" and rng.random() < 1 / 3:
                path = scratch / sample.image.name
                size = (SIZE, round(SIZE * rng.uniform(0.5, 0.75)))
                cv2.imwrite(str(path), cv2.resize(cv2.imread(str(sample.image)), size, interpolation=cv2.INTER_AREA))
                yield Sample(path, "train", sample.labels)
            elif sample.split != "test":
                yield sample


def rendered(scratch: Path) -> Iterator[Sample]:
    """Rendered at twice the size and halved, as a 1280 px frame is on its way into the model."""
    for split, seeds in BEACHES.items():
        for seed in seeds:
            for number, (rgb, xyxy) in enumerate(stills(seed, 7, 2 * SIZE)):
                path = scratch / f"beach_{seed}_{number}.jpg"
                cv2.imwrite(str(path), cv2.resize(rgb[..., ::-1], (SIZE, SIZE)))
                yield Sample(path, split, Boxes.of(xyxy / (2 * SIZE)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=Path, help="YOLO datasets of photos")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        samples = [*photos(args.sources, Path(scratch)), *rendered(Path(scratch))]
        print(len(write_yolo(Dataset(["bottle"], samples), output_folder(args.out, "dataset"))), "images")


if __name__ == "__main__":
    main()
