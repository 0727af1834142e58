"""A run as a video, drawn as the visualizer draws it."""

from __future__ import annotations

import threading
from itertools import groupby
from pathlib import Path
from typing import Any

import cv2
from tqdm import tqdm

from bottle_perception.boxes import Boxes
from bottle_perception.datasets.annotations import read_annotations
from bottle_perception.drawing import annotated
from bottle_perception.errors import BadFrameError, InputError
from bottle_perception.recordings.frames import SECOND_NS
from bottle_perception.recordings.opening import open_recording
from bottle_perception.recordings.video import Video
from bottle_perception.runs.tables import CORNERS, read_table


def write_video(folder: Path, summary: dict[str, Any], stop: threading.Event) -> Path:
    """Every readable frame of the run, at the recording's mean rate and its first frame's size."""
    recording = open_recording(summary["recording"]["path"], summary["recording"]["topic"])
    truth = read_annotations(summary["metrics"]["annotations"], recording).frames if summary["metrics"] else {}
    stamps = {int(row["frame"]): int(row["stamp_ns"]) for row in read_table(folder, "frames")}
    span_ns = max(stamps.values(), default=0) - min(stamps.values(), default=0)
    fps = min(max((max(stamps) - min(stamps)) * SECOND_NS / span_ns, 1), 120) if span_ns else 30
    groups = groupby(read_table(folder, "detections"), lambda row: int(row["frame"]))
    number, rows = next(groups, (-1, iter(())))
    draft, video, size = folder / ".annotated.mp4", cv2.VideoWriter(), (0, 0)
    frames = (frame for _, frame in zip(range(summary["frames_read"]), recording.frames(), strict=False))
    for frame in tqdm(frames, "Drawing", summary["frames_read"], leave=False, disable=None):
        if stop.is_set():
            draft.unlink(missing_ok=True)
            raise KeyboardInterrupt
        found = list(rows) if number == frame.number else []
        if found:
            number, rows = next(groups, (-1, iter(())))
        try:
            picture = frame.read()
        except BadFrameError:
            continue
        boxes = Boxes.of(
            [[float(row[key]) for key in CORNERS] for row in found], [float(r["confidence"]) for r in found]
        )
        rgb = annotated(picture, boxes, [(row["class"], row["track"]) for row in found], truth.get(frame.number))
        if not video.isOpened():
            size = rgb.shape[1], rgb.shape[0]
            if not video.open(str(draft), cv2.VideoWriter.fourcc(*"mp4v"), round(fps, 2), size):
                raise InputError(f"{folder}: OpenCV cannot write an MP4 there. Check the disk, and OpenCV's FFmpeg.")
        video.write(cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), size))
    video.release()
    try:
        Video(draft)  # The writer is silent about a full disk, which leaves the file without its index.
    except InputError as error:
        draft.unlink(missing_ok=True)
        raise InputError(f"{folder}: the video could not be written whole. Check the disk's free space.") from error
    return draft.rename(folder / "annotated.mp4")
