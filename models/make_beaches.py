#!/usr/bin/env python3
"""Render the synthetic part of the shipped model's data, as a YOLO dataset."""

import argparse
from pathlib import Path

import cv2

from bottle_perception.boxes import Boxes
from bottle_perception.datasets.yolo.labels import format_labels
from bottle_perception.outputs import output_folder
from bottle_perception.recordings.demo.scenes import stills

SIZE = 448
SEEDS = range(1000, 1450)  # The demo's is 0.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a new folder")
    with output_folder(parser.parse_args().out, "beaches") as folder:
        render(folder)


def render(folder: Path) -> None:
    (folder / "classes.txt").write_text("bottle\n")
    for seed in SEEDS:  # One picture of each beach, so that no split can share one.
        rgb, xyxy = next(stills(seed, 1, 2 * SIZE))  # Then halved, as a 1280 px frame is on its way into the model.
        cv2.imwrite(str(folder / f"beach_{seed}.jpg"), cv2.resize(rgb[..., ::-1], (SIZE, SIZE)))
        (folder / f"beach_{seed}.txt").write_text(format_labels(Boxes.of(xyxy / (2 * SIZE))))


if __name__ == "__main__":
    main()
