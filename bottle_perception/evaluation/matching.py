"""Sets a model's boxes against the truth: which classes correspond, and which boxes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bottle_perception.boxes import Boxes, match
from bottle_perception.errors import InputError

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)


class Judged(NamedTuple):
    """One image. `found` is best first, and `taken` holds each box's truth, or -1, at each IoU threshold."""

    found: Boxes
    truth: Boxes
    taken: np.ndarray

    def tally(self, confidence: float) -> tuple[int, int, int]:
        """True positives, false positives and misses at IoU 0.5."""
        hits = self.taken[0, self.found.scores >= confidence] >= 0
        true = int(hits.sum())
        return true, len(hits) - true, len(self.truth) - true


def judge(found: Boxes, truth: Boxes) -> Judged:
    """Both are in the same units and class numbers."""
    found = found[np.argsort(-found.scores, kind="stable")]
    return Judged(found, truth, match(found, truth, IOU_THRESHOLDS))


def pair_classes(model: Mapping[int, str], truth: Mapping[int, str], source: object) -> dict[int, int]:
    """The model's class for each class of the truth that it knows: by name, or the only one with the only one."""
    if len(model) == len(truth) == 1:
        return dict(zip(truth, model, strict=True))
    numbers = {name.casefold(): number for number, name in model.items()}
    if pairs := {key: numbers[name.casefold()] for key, name in truth.items() if name.casefold() in numbers}:
        return pairs
    raise InputError(
        f"{source}: has the classes {', '.join(truth.values())}, and the model has {', '.join(model.values())}. "
        "Name the classes that correspond alike, in classes.txt or data.yaml beside the labels."
    )
