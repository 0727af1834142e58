"""COCO's average precision, for any weighting of the images.

Counting each image once gives the figure itself, and bootstrap counts give its interval, so the two cannot disagree.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from bottle_perception.evaluation.matching import IOU_THRESHOLDS, MOST_BOXES, Judged
from bottle_perception.parallel import in_batches

RECALL_POINTS = np.linspace(0, 1, 101)
WORKING_CELLS = 1 << 17  # Draws are taken in batches of about this many numbers, which stay in the cache.


def ranked(judged: Judged, class_id: int, most: int = MOST_BOXES) -> np.ndarray:
    """The rows of one class's boxes, best first."""
    rows = np.flatnonzero((judged.found.classes == class_id) & (judged.rank < most))
    return rows[np.argsort(-judged.found.scores[rows], kind="stable")]


def classes_of(judged: Judged) -> list[int]:
    """Those that have truth, and so an AP."""
    return np.unique(judged.truth.boxes.classes[judged.wanted]).tolist()


def average_precision(judged: Judged, group: np.ndarray | None = None, counts: np.ndarray | None = None) -> np.ndarray:
    """By class of `classes_of`, IoU threshold and draw; NaN where a draw has no truth. By default one plain draw."""
    group = np.zeros(judged.truth.images, int) if group is None else group
    weights = np.ones((1, 1)) if counts is None else counts
    classes, levels = classes_of(judged), len(IOU_THRESHOLDS)
    result = np.empty((len(classes), levels, weights.shape[1]))
    halves = np.array_split(np.arange(weights.shape[1]), min(weights.shape[1], 1 + 3 // max(len(classes), 1)) or 1)

    def work(batch: Sequence[tuple[int, np.ndarray]]) -> None:
        place, draws = batch[0]
        rows, part = ranked(judged, classes[place]), weights.take(draws, axis=1)
        owners = group[judged.truth.image[judged.wanted & (judged.truth.boxes.classes == classes[place])]]
        truths = sparse.csr_matrix((np.ones(len(owners), part.dtype), (0 * owners, owners)), (1, len(part))) @ part
        needed = _hits_needed(truths[0])
        for level in range(levels):
            kept = rows[judged.counted[level, rows]]
            areas = _areas(judged.hit[level, kept], group[judged.image[kept]], part, needed)
            result[place, level, draws] = np.where(truths[0] > 0, areas, np.nan)

    list(in_batches(work, [(place, draws) for place in range(len(classes)) for draws in halves], "Scoring", 1))
    return result


def precision_curve(judged: Judged, class_id: int) -> np.ndarray:
    """The precision at each of `RECALL_POINTS`, at IoU 0.5."""
    rows = ranked(judged, class_id)
    hits = judged.hit[0, rows[judged.counted[0, rows]]]
    truths = np.array([(judged.wanted & (judged.truth.boxes.classes == class_id)).sum()])
    return _envelope(
        _steps(hits, np.zeros(len(hits), int), 1, np.dtype(float)) @ np.ones((1, 1)), _hits_needed(truths)
    )[0]


def _hits_needed(truths: np.ndarray) -> np.ndarray:
    """For each draw and recall point, the fewest hits that reach it, with the rounding of pycocotools' division."""
    whole = np.maximum(truths, 1).astype(float)[:, None]
    guess = np.ceil(whole * RECALL_POINTS - 1e-6)
    return guess + (guess / whole < RECALL_POINTS)


def _steps(hits: np.ndarray, owners: np.ndarray, groups: int, dtype: np.dtype) -> sparse.csr_matrix:
    """What each group (columns) adds to each step of the curve: first to its hits, then to its false boxes."""
    # Precision peaks only at the end of a run of hits, so each run is one step. One more stands for the rest.
    ends = hits & ~np.append(hits[1:], False)
    steps, step = int(ends.sum()) + 1, np.cumsum(ends) - ends
    used = step < steps - 1
    return sparse.csr_matrix(
        (np.ones(used.sum(), dtype), ((step + steps * ~hits)[used], owners[used])), (2 * steps, groups)
    )


def _areas(hits: np.ndarray, owners: np.ndarray, weights: np.ndarray, needed: np.ndarray) -> np.ndarray:
    steps = _steps(hits, owners, len(weights), weights.dtype)
    batch = max(16, WORKING_CELLS // max(steps.shape[0], len(RECALL_POINTS)))
    # Most groups have no box of a given class.
    present = np.unique(steps.indices)
    steps, weights = steps[:, present], weights[present] if len(present) < len(weights) else weights
    parts = [slice(start, start + batch) for start in range(0, weights.shape[1], batch)]
    return np.concatenate(
        [[], *(_envelope(steps @ weights[:, at], needed[at]).mean(axis=1, dtype=float) for at in parts)]
    )


def _envelope(added: np.ndarray, needed: np.ndarray) -> np.ndarray:
    """For each draw and recall point, the best precision at that recall or above."""
    draws, steps = added.shape[1], len(added) // 2
    true, false = np.ascontiguousarray(added.T).reshape(draws, 2, steps).cumsum(axis=2).swapaxes(0, 1)
    precision = true / np.maximum(true + false, 1)
    precision[:, -1] = 0  # The recall that is never reached.
    # Stacked end to end, all draws take one search.
    span = float(max(true[:, -1].max(), needed.max())) + 1
    offsets = np.arange(draws)[:, None] * span
    places = (true + offsets).ravel().searchsorted((needed + offsets).ravel()).reshape(draws, -1)
    places = np.minimum(places, np.arange(1, draws + 1)[:, None] * steps - 1)
    peaks = np.maximum.reduceat(precision.ravel(), places.ravel()).reshape(draws, -1)
    return np.maximum.accumulate(peaks[:, ::-1], axis=1)[:, ::-1]
