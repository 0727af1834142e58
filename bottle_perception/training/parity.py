"""Compares an export with the model that it came from, on identical input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bottle_perception.boxes import Boxes, one_to_one, overlaps, stacked
from bottle_perception.evaluation.matching import Truth, judge
from bottle_perception.evaluation.metrics import evaluate

CONFIDENCE = 0.25


class Tolerance(NamedTuple):
    count_agreement: float  # The least share of images with equally many boxes.
    matched_iou: float  # The least mean.
    confidence_difference: float  # The largest mean.
    map_lost: float


EXACT = Tolerance(1.0, 0.9999, 0.0001, 0.001)
TOLERANCES = {"fp32": EXACT, "fp16": Tolerance(0.95, 0.99, 0.005, 0.002), "int8": Tolerance(0.75, 0.9, 0.05, 0.01)}


def parity(
    reference: Sequence[Boxes], exported: Sequence[Boxes], truth: Sequence[Boxes] | None, tolerance: Tolerance
) -> dict[str, Any]:
    """Each image's candidates, and its labels if there are some. `missed` names the figures out of tolerance."""
    (ours, our_images), (theirs, their_images) = (
        stacked([boxes.above(CONFIDENCE) for boxes in side]) for side in (exported, reference)
    )
    counts = [np.bincount(images, minlength=len(reference)) for images in (our_images, their_images)]
    pairs = overlaps(ours.xyxy, our_images, theirs.xyxy, their_images, 0.1)
    pairs = one_to_one(pairs.where(ours.classes[pairs.first] == theirs.classes[pairs.second]))
    # Each image's best score counts too, so that a model which finds nothing is still compared.
    best = [np.array([boxes.scores.max(initial=0) for boxes in side]) for side in (exported, reference)]
    gaps = np.abs(np.r_[ours.scores[pairs.first] - theirs.scores[pairs.second], best[0] - best[1]])
    before, after = (
        evaluate(judge(side, Truth.of(truth)), CONFIDENCE)["map50_95"] if truth else None
        for side in (reference, exported)
    )
    figures = {
        "count_agreement": float(np.mean(counts[0] == counts[1])),
        "matched_iou": float(pairs.iou.mean()) if len(pairs.iou) else 0.0 if len(theirs) else None,
        "confidence_difference": float(gaps.mean()),
        "map_lost": None if before is None or after is None else before - after,
    }
    missed = [
        name
        for (name, value), limit, sign in zip(figures.items(), tolerance, (1, 1, -1, -1), strict=True)
        if value is not None and not sign * value >= sign * limit
    ]
    facts = {"images": len(reference), "boxes": len(theirs), "map50_95": after, "tolerance": tolerance._asdict()}
    return {**figures, **facts, "missed": missed}
