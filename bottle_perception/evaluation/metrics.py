"""COCO's average precision, precision and recall, with bootstrap intervals.

Every figure is a function of how often each group of images counts. Counting each once gives the
figure itself, and random counts give its interval, so the two cannot disagree.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from bottle_perception.evaluation.matching import IOU_THRESHOLDS, Judged

RECALL_POINTS = np.linspace(0, 1, 101)
MOST_BOXES = 100  # COCO's limit for one class in one image.
DRAWS = 2000
SEED = 42
WORKING_CELLS = 1 << 18  # Draws are taken in batches of about this many numbers, which stay in the cache.


def evaluate(
    images: Sequence[Judged], confidence: float, groups: np.ndarray | None = None, draws: int = DRAWS
) -> dict[str, Any]:
    """The contents of `metrics.json`. A figure with nothing to measure is None.

    `groups` numbers each image's sequence from 0; whole groups are resampled. By default each image is one.
    """
    groups = np.arange(len(images)) if groups is None else groups
    count = int(groups.max(initial=0)) + 1
    resampled = np.random.default_rng(SEED).multinomial(count, np.full(count, 1 / count), draws if count > 1 else 0)
    weights = np.vstack([np.ones(count), resampled])
    tallies = np.zeros((count, 3))
    np.add.at(tallies, groups, np.reshape([image.tally(confidence) for image in images], (-1, 3)))
    true, false, missed = (weights @ tallies).T
    ap = _mean_ap(images, groups, weights)
    precision, recall = precision_recall(true, false, missed)
    figures = {"map50": ap[:, 0], "map50_95": ap.mean(axis=1), "precision": precision, "recall": recall}
    return {
        **{name: None if np.isnan(values[0]) else float(values[0]) for name, values in figures.items()},
        "intervals": {name: _interval(values[1:]) for name, values in figures.items()},
        "true_positives": int(true[0]),
        "false_positives": int(false[0]),
        "misses": int(missed[0]),
        "confidence": confidence,
        "images": len(images),
        "groups": count,
    }


def precision_recall(true: np.ndarray, false: np.ndarray, missed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return _ratio(true, true + false), _ratio(true, true + missed)


def time_blocks(images: int) -> np.ndarray:
    """Groups for frames in order: about the square root of their number, as neighbours are not independent."""
    return np.arange(images) * round(images**0.5) // max(images, 1)


def _mean_ap(images: Sequence[Judged], groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mean over the classes that have truth, by draw and IoU threshold."""
    total, classes = np.zeros((len(weights), len(IOU_THRESHOLDS))), np.zeros((len(weights), 1))
    for class_id in sorted({int(class_id) for image in images for class_id in image.truth.classes}):
        rows = [np.flatnonzero(image.found.classes == class_id)[:MOST_BOXES] for image in images]
        scores = np.concatenate([image.found.scores[kept] for image, kept in zip(images, rows, strict=True)])
        hits = np.hstack([image.taken[:, kept] >= 0 for image, kept in zip(images, rows, strict=True)])
        order = np.argsort(-scores, kind="stable")
        owners = np.repeat(groups, list(map(len, rows)))[order]
        truths = weights @ np.bincount(groups, [(image.truth.classes == class_id).sum() for image in images])
        present = truths > 0
        for level, row in enumerate(hits[:, order]):
            total[present, level] += _average_precision(row, owners, weights[present], truths[present])
        classes[present] += 1
    return _ratio(total, classes)


def _average_precision(hits: np.ndarray, owners: np.ndarray, weights: np.ndarray, truths: np.ndarray) -> np.ndarray:
    """AP for each row of `weights`, from boxes in the order of their scores."""
    # Precision peaks only at the end of a run of hits, so each run is one step of the curve.
    ends = hits & ~np.append(hits[1:], False)
    steps, groups = int(ends.sum()), weights.shape[1]
    cell = owners * (steps + 1) + np.cumsum(ends) - ends

    def running(counted: np.ndarray) -> np.ndarray:
        return np.bincount(cell, counted, groups * (steps + 1)).reshape(groups, -1).cumsum(axis=1)

    true_so_far, all_so_far = running(hits), running(np.ones(len(hits)))
    result = np.empty(len(weights))
    batch = max(1, WORKING_CELLS // (steps + 1))
    for start in range(0, len(weights), batch):
        true = weights[start : start + batch] @ true_so_far
        precision = true / np.maximum(weights[start : start + batch] @ all_so_far, 1)
        precision[:, -1] = 0  # The last column stands for the recall that is never reached.
        envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
        recall = true[:, :-1] / truths[start : start + batch, None]
        reached = np.array([row.searchsorted(RECALL_POINTS) for row in recall])
        result[start : start + batch] = np.take_along_axis(envelope, reached, axis=1).mean(axis=1)
    return result


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.full(part.shape, np.nan), where=whole > 0)


def _interval(values: np.ndarray) -> list[float] | None:
    values = values[~np.isnan(values)]
    return np.percentile(values, (2.5, 97.5)).tolist() if len(values) else None
