"""Labels for some frames of a recording."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from bottle_perception.boxes import Boxes
from bottle_perception.datasets.dataset import MAX_CLASSES, NO_BOXES, UNLABELLED, Dataset, Sample
from bottle_perception.datasets.formats import read_sound
from bottle_perception.datasets.prelabels import count_unreviewed, flagged
from bottle_perception.datasets.yolo import config
from bottle_perception.datasets.yolo.labels import parse_labels
from bottle_perception.errors import InputError
from bottle_perception.files import frame_number, visible_files
from bottle_perception.outputs import refuse_unfinished
from bottle_perception.recordings.frames import Recording


class Annotations(NamedTuple):
    path: Path
    names: list[str] | None
    frames: dict[int, Boxes]  # In shares of the image's size. A frame that is absent is not annotated.
    model_labelled: int  # How many frames still have a model's own labels.


def read_annotations(path: str | Path, recording: Recording) -> Annotations:
    """Read YOLO files named `frame_000123.txt`, or any dataset whose images are so named."""
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"{path}: does not exist. Check the path of the annotations.")
    refuse_unfinished(path)
    dataset = _read(path)
    if dataset.samples and not dataset.labelled:
        raise InputError(f"{path}: {UNLABELLED}")
    numbered = _by_number(dataset.samples)
    if not numbered:
        raise InputError(
            f"{path}: holds no annotations of frames. Their files or images must be named like frame_000123."
        )
    places = {number: recording.frame_named(number) for number in numbered}
    if strays := [numbered[number].image for number, frame in places.items() if frame is None]:
        cut = ", and is cut off" if recording.cut_off else ""
        raise InputError(
            f"{strays[0]}: annotates a frame that does not exist ({len(strays)} such files). {recording.path} has "
            f"{recording.count} frames, counted from 0{cut}. Remove those files, or give the matching recording."
        )
    frames = {frame: numbered[number].labels or NO_BOXES for number, frame in places.items() if frame is not None}
    return Annotations(path, dataset.names or None, frames, count_unreviewed(list(numbered.values()), path))


def _read(path: Path) -> Dataset:
    folder = path.parent if path.suffix.lower() in config.SUFFIXES else path
    # YOLO files count without their images, which the recording has.
    if files := [file for file in visible_files(folder, [".txt"]) if frame_number(file.stem) is not None]:
        names = config.nearest_names(folder.resolve()) or config.nearest_names(files[0].parent.resolve())
        samples = [Sample(file, "test", _labels(file, len(names or ()) or MAX_CLASSES)) for file in files]
        return flagged(Dataset(names or [], samples, folder.absolute()))
    if path.is_dir() and not visible_files(path, (".json", ".xml")):
        return Dataset([])
    return read_sound(path)


def _labels(file: Path, class_count: int) -> Boxes:
    labels, _, findings = parse_labels(file, class_count)
    for finding in findings:
        if finding.spoils_labels:
            raise InputError(f"{finding.message} Check the boxes, and correct the file.")
    return labels


def _by_number(samples: Iterable[Sample]) -> dict[int, Sample]:
    found: dict[int, Sample] = {}
    for sample in samples:
        if sample.labels is not None and (number := frame_number(sample.image.stem)) is not None:
            if number in found:
                raise InputError(
                    f"{sample.image}: annotates the same frame as {found[number].image}. Keep one of them."
                )
            found[number] = sample
    return found
