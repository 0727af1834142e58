"""Writes `frames.csv`, `detections.csv`, `skipped.csv` and `summary.json` as a run goes."""

from __future__ import annotations

import time
from array import array
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np

from bottle_perception import __version__
from bottle_perception.files import as_text, write_json
from bottle_perception.machine import LIBRARIES, hardware, versions
from bottle_perception.runs.outcome import Outcome, Processed
from bottle_perception.runs.tables import STAGES, Table, corner_cells

FORMAT_VERSION = 1
SUMMARY_PERIOD_S = 0.5

Status = Literal["running", "complete", "interrupted", "failed"]


class RunWriter:
    """`facts` go into the summary as they are: `recording`, `model` and `settings`."""

    def __init__(self, folder: Path, classes: Mapping[int, str], confidence: float, facts: dict[str, Any]) -> None:
        self.folder = folder
        self._names = {key: as_text(name) for key, name in classes.items()}
        self._confidence = confidence
        self._frames, self._detections, self._skipped = (Table(folder, n) for n in ("frames", "detections", "skipped"))
        software = {"bottle_perception": __version__, **versions(*LIBRARIES)}
        self._facts = {**facts, "versions": software, "hardware": hardware()}
        self._counts: Counter[str] = Counter()
        self._timings = array("f")
        self._started = self._last_frame = time.monotonic()
        self._summarise("running")

    @property
    def all_bad(self) -> bool:
        return bool(self._counts["bad"]) and not self._counts["processed"]

    def add(self, frame: Outcome) -> None:
        self._last_frame = time.monotonic()
        if isinstance(frame, Processed):
            self._add_processed(frame)
        else:
            self._counts[frame.kind] += 1
            self._skipped.add([(frame.number, frame.kind, as_text(frame.reason))])
        if self._last_frame - self._summarised > SUMMARY_PERIOD_S:
            self._summarise("running")

    def finish(self, status: Status, cut_off: bool, metrics: dict[str, Any] | None) -> dict[str, Any]:
        for table in (self._frames, self._detections, self._skipped):
            table.close()
        self._facts["recording"]["cut_off"] = cut_off
        return self._summarise(status, metrics)

    def _add_processed(self, frame: Processed) -> None:
        boxes, timings = frame.boxes.above(self._confidence), (*frame.timing, frame.latency_ms)
        rows = zip(boxes.classes, boxes.scores, boxes.xyxy, strict=True)
        # Boxes first: a frame's row then proves that all of them are there.
        self._detections.add(
            (frame.number, self._names[key], f"{score:.4f}", *corner_cells(xyxy)) for key, score, xyxy in rows
        )
        best = f"{boxes.scores.max(initial=0):.4f}"
        self._frames.add([(frame.number, frame.stamp_ns, len(boxes), best, *(f"{ms:.3f}" for ms in timings))])
        self._counts.update(processed=1, detections=len(boxes))
        self._timings.extend(timings)

    def _summarise(self, status: Status, metrics: dict[str, Any] | None = None) -> dict[str, Any]:
        counts, seconds = self._counts, self._last_frame - self._started
        summary = {
            "format_version": FORMAT_VERSION,
            "status": status,
            "frames_read": counts["processed"] + counts["dropped"] + counts["bad"],
            "frames_processed": counts["processed"],
            "frames_dropped": counts["dropped"],
            "frames_bad": counts["bad"],
            "detections": counts["detections"],
            "seconds": round(seconds, 3),
            "fps": round(counts["processed"] / seconds, 2) if seconds else 0.0,
            "timing": self._percentiles(),
            "metrics": metrics,
            **self._facts,
        }
        write_json(self.folder / "summary.json", summary)
        self._summarised = time.monotonic()
        return summary

    def _percentiles(self) -> dict[str, dict[str, float]]:
        if not self._timings:
            return {}
        table = np.percentile(np.array(self._timings, float).reshape(-1, len(STAGES)), (50, 95, 99, 100), axis=0)
        columns = zip(STAGES, table.T.round(3).tolist(), strict=True)
        return {stage: dict(zip(("p50", "p95", "p99", "max"), values, strict=True)) for stage, values in columns}
