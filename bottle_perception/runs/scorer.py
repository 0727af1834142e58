"""Scores a run's annotated frames, and writes `matches.csv` and `metrics.json`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bottle_perception.boxes import Boxes, iou
from bottle_perception.datasets.annotations import Annotations
from bottle_perception.errors import InputError
from bottle_perception.evaluation.matching import Judged, Truth, judge, pair_classes
from bottle_perception.evaluation.metrics import evaluate, precision_recall
from bottle_perception.evaluation.resampling import Draws, time_blocks
from bottle_perception.files import as_text, write_json
from bottle_perception.runs.outcome import Outcome, Processed
from bottle_perception.runs.tables import Table, corner_cells

FORMAT_VERSION = 1
NO_CORNERS = [""] * 4


class Scorer:
    """Check the classes by making one, then `open` it, `add` each frame's candidates, and `finish`."""

    def __init__(self, annotations: Annotations, classes: Mapping[int, str], confidence: float) -> None:
        self._annotations, self._classes, self._confidence = annotations, classes, confidence
        truth = dict(enumerate(annotations.names)) if annotations.names else _assumed_names(annotations, classes)
        self._pairs = pair_classes(classes, truth, annotations.path)
        self._unscored = [name for key, name in truth.items() if key not in self._pairs]
        self._found: list[Boxes] = []
        self._truth: list[Boxes] = []
        self._tally = np.zeros(3, int)  # True positives, false positives and misses so far.

    def open(self, folder: Path) -> None:
        self._folder, self._matches = folder, Table(folder, "matches")

    def add(self, frame: Outcome) -> bool:
        """Whether the frame was annotated, and so scored."""
        if not isinstance(frame, Processed) or (labels := self._annotations.frames.get(frame.number)) is None:
            return False
        classes = np.array([self._pairs.get(key, -1) for key in labels.classes.tolist()], int)
        truth = replace(labels, classes=classes)[classes >= 0].scaled(frame.width, frame.height)
        self._found.append(frame.boxes[np.isin(frame.boxes.classes, list(self._pairs.values()))])
        self._truth.append(truth)
        judged = judge([self._found[-1].above(self._confidence)], Truth.of([truth]))
        self._tally += judged.tallies(self._confidence)[0]
        self._matches.add([frame.number, *row] for row in self._rows(judged))
        return True

    def running(self) -> list[float]:
        """Precision and recall so far. NaN while there is nothing to measure."""
        return [float(figure) for figure in precision_recall(*self._tally)]

    def finish(self) -> dict[str, Any]:
        self._matches.close()
        judged = judge(self._found, Truth.of(self._truth))
        metrics = {
            "format_version": FORMAT_VERSION,
            **evaluate(judged, self._confidence, Draws.of(time_blocks(len(self._truth)))),
            "annotations": str(self._annotations.path),
            "annotated_frames": len(self._annotations.frames),
            "model_labelled": max(self._annotations.model_labelled, judged.copied_images()),
            "classes": [self._classes[key] for key in sorted(set(self._pairs.values()))],
            "unscored_classes": self._unscored,
        }
        write_json(self._folder / "metrics.json", metrics)
        return metrics

    def _rows(self, judged: Judged) -> Iterator[list[str]]:
        found, truth = judged.found, judged.truth.boxes
        taken, overlap = judged.taken[0].tolist(), iou(found.xyxy, truth.xyxy)
        for row, mate in enumerate(taken):
            name, corners = as_text(self._classes[found.classes[row]]), corner_cells(found.xyxy[row])
            score = f"{found.scores[row]:.4f}"
            if mate < 0:
                yield ["false_positive", name, score, "", *corners, *NO_CORNERS]
            else:
                yield [
                    "true_positive",
                    name,
                    score,
                    f"{overlap[row, mate]:.4f}",
                    *corners,
                    *corner_cells(truth.xyxy[mate]),
                ]
        for row in sorted(set(range(len(truth))) - set(taken)):
            yield [
                "miss",
                as_text(self._classes[truth.classes[row]]),
                "",
                "",
                *NO_CORNERS,
                *corner_cells(truth.xyxy[row]),
            ]


def _assumed_names(annotations: Annotations, classes: Mapping[int, str]) -> dict[int, str]:
    """Labels without names are read only where their numbers can mean just one thing."""
    used = {key for labels in annotations.frames.values() for key in labels.classes.tolist()}
    if len(classes) == len(used) == 1:
        return dict.fromkeys(used, "")
    # One number beside a model of many, such as 0 beside COCO's, is more likely the labeller's own.
    if len(used) == 1 or not used <= classes.keys():
        raise InputError(
            f"{annotations.path}: uses the class numbers {sorted(used)} without names, and the model has "
            f"{len(classes)}. Add a classes.txt there, with a name on each line."
        )
    return dict(classes)
