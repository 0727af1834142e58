"""Copies a dataset's images into `<split>/images`, for the writers."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

from tqdm import tqdm

from bottle_perception.datasets.dataset import Dataset
from bottle_perception.datasets.images import JPEG_END, lacks_end

MAX_NAME = 200  # Characters; file systems allow 255 bytes.


def copy_images(dataset: Dataset, folder: Path) -> list[Path]:
    """A JPEG gets the end marker that it lacks, since the trainer would compress it anew."""
    for split in {sample.split for sample in dataset.samples}:
        (folder / split / "images").mkdir(parents=True)
    copies: list[Path] = []
    uses: Counter[tuple[str, str]] = Counter()
    for sample in tqdm(dataset.samples, "Copying", unit="image", leave=False, disable=None):
        stem = name = sample.name[-MAX_NAME:].lstrip(".")
        while uses[sample.split, stem.lower()]:  # The mark goes first, because a frame's number comes last.
            uses[sample.split, name.lower()] += 1
            stem = f"other{uses[sample.split, name.lower()]}_{name}"
        uses[sample.split, stem.lower()] += 1
        copies.append(folder / sample.split / "images" / (stem + sample.image.suffix))
        # A copy and no link, so that nothing done to the result reaches the original.
        data = sample.image.read_bytes()
        copies[-1].write_bytes(data + JPEG_END if lacks_end(data) else data)
    return copies
