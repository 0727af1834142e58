"""The box type, IoU and matching."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False)
class Boxes:
    """Rows of `x1, y1, x2, y2`, each with a score and a class index.

    Detections are in pixels. Labels are in shares of the image's width and height, with a score of 1.
    """

    xyxy: np.ndarray
    scores: np.ndarray
    classes: np.ndarray

    @classmethod
    def of(cls, xyxy: ArrayLike = (), scores: ArrayLike = 1.0, classes: ArrayLike = 0) -> Boxes:
        """Boxes from lists or arrays. One score or class stands for all."""
        corners = np.asarray(xyxy, np.float64).reshape(-1, 4)
        return cls(corners, np.full(len(corners), scores, np.float64), np.full(len(corners), classes, np.int64))

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: np.ndarray | slice) -> Boxes:
        return Boxes(self.xyxy[rows], self.scores[rows], self.classes[rows])

    def above(self, confidence: float) -> Boxes:
        return self[self.scores >= confidence]

    def scaled(self, x: float, y: float) -> Boxes:
        return replace(self, xyxy=self.xyxy * (x, y, x, y))


def to_corners(centred: np.ndarray) -> np.ndarray:
    """Turn rows of centre x, centre y, width, height into `xyxy`."""
    centre, half = centred[:, :2], centred[:, 2:4] / 2
    return np.concatenate([centre - half, centre + half], axis=1)


def to_centred(xyxy: np.ndarray) -> np.ndarray:
    """Turn `xyxy` into rows of centre x, centre y, width, height."""
    return np.concatenate([(xyxy[:, :2] + xyxy[:, 2:]) / 2, xyxy[:, 2:] - xyxy[:, :2]], axis=1)


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union of each `xyxy` row of `first` (rows) with each of `second` (columns)."""
    return paired_iou(first[:, None], second)


def paired_iou(first: np.ndarray, second: np.ndarray, crowd: np.ndarray | bool = False) -> np.ndarray:
    """Intersection over union, row by row. Where `second` is a `crowd`, it is the share of `first` inside it."""
    sides = np.maximum(np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(first[..., :2], second[..., :2]), 0)
    shared = sides[..., 0] * sides[..., 1]
    union = np.where(crowd, area(first), area(first) + area(second) - shared)
    return np.divide(shared, union, out=np.zeros_like(shared), where=union > 0)


def pairs_within(first_owners: np.ndarray, second_owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of a first and a second row that have one owner. `second_owners` is sorted."""
    starts, ends = second_owners.searchsorted(first_owners), second_owners.searchsorted(first_owners, "right")
    first = np.repeat(np.arange(len(starts)), ends - starts)
    return first, np.arange(len(first)) + (ends - np.cumsum(ends - starts))[first]


def match(found: Boxes, truth: Boxes, thresholds: np.ndarray) -> np.ndarray:
    """COCO's greedy matching: by falling score, each box takes the closest free truth of its class.

    Returns the index of the truth taken, or -1, for each IoU threshold (rows) and found box (columns).
    """
    taken = np.full((len(thresholds), len(found)), -1)
    if not len(found) or not len(truth):
        return taken
    overlap = np.where(found.classes[:, None] == truth.classes, iou(found.xyxy, truth.xyxy), -1)
    free = np.ones((len(thresholds), len(truth)), bool)
    levels = np.arange(len(thresholds))
    order = np.argsort(-found.scores, kind="stable")
    for index in order[overlap.max(axis=1)[order] >= thresholds.min()]:
        offered = np.where(free, overlap[index], -1)
        best = len(truth) - 1 - offered[:, ::-1].argmax(axis=1)  # COCO gives a tie to the later truth.
        hit = offered[levels, best] >= thresholds
        taken[hit, index] = best[hit]
        free[levels[hit], best[hit]] = False
    return taken


def area(xyxy: np.ndarray) -> np.ndarray:
    return (xyxy[..., 2] - xyxy[..., 0]) * (xyxy[..., 3] - xyxy[..., 1])


def stacked(images: Sequence[Boxes]) -> tuple[Boxes, np.ndarray]:
    """The boxes of many images as one, and each box's image."""
    parts = [Boxes.of(), *images]
    columns = (np.concatenate([getattr(part, name) for part in parts]) for name in ("xyxy", "scores", "classes"))
    return Boxes(*columns), np.repeat(np.arange(len(images)), [len(image) for image in images])
