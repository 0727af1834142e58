"""Labels for some frames of a recording."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from bottle_perception.boxes import Boxes
from bottle_perception.datasets.formats import read_sound
from bottle_perception.datasets.yolo import config
from bottle_perception.datasets.yolo.labels import MAX_CLASSES, parse_labels
from bottle_perception.errors import InputError
from bottle_perception.files import frame_number, visible_files
from bottle_perception.recordings.frames import Recording

Labelled = list[tuple[Path, Boxes]]


class Annotations(NamedTuple):
    path: Path
    names: list[str] | None
    frames: dict[int, Boxes]  # In shares of the image's size. A frame that is absent is not annotated.


def read_annotations(path: str | Path, recording: Recording) -> Annotations:
    """Read YOLO files named `frame_000123.txt`, or any dataset whose images are so named."""
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"{path}: does not exist. Check the path of the annotations.")
    names, labelled = _read(path)
    numbered = _by_number(labelled)
    if not numbered:
        raise InputError(f"{path}: holds no annotations. Give YOLO files named like frame_000123.txt, or an export.")
    places = {number: recording.frame_named(number) for number in numbered}
    if strays := [numbered[number][0] for number, frame in places.items() if frame is None]:
        cut = ", and is cut off" if recording.cut_off else ""
        raise InputError(
            f"{strays[0]}: annotates a frame that does not exist ({len(strays)} such files). {recording.path} has "
            f"{recording.count} frames, counted from 0{cut}. Remove those files, or give the matching recording."
        )
    return Annotations(path, names, {frame: numbered[n][1] for n, frame in places.items() if frame is not None})


def _read(path: Path) -> tuple[list[str] | None, Labelled]:
    folder = path.parent if path.suffix.lower() in config.SUFFIXES else path
    # YOLO files count without their images, which the recording has.
    if files := [file for file in visible_files(folder, [".txt"]) if frame_number(file.stem) is not None]:
        names = config.nearest_names(folder.resolve()) or config.nearest_names(files[0].parent.resolve())
        return names, [(file, _labels(file, len(names or ()) or MAX_CLASSES)) for file in files]
    if path.is_dir() and not visible_files(path, (".json", ".xml")):
        return None, []
    dataset = read_sound(path)
    return dataset.names or None, [(s.image, s.labels) for s in dataset.samples if s.labels is not None]


def _labels(file: Path, class_count: int) -> Boxes:
    labels, _, findings = parse_labels(file, class_count)
    for finding in findings:
        if finding.spoils_labels:
            raise InputError(f"{finding.message} Check the boxes, and correct the file.")
    return labels


def _by_number(labelled: Iterable[tuple[Path, Boxes]]) -> dict[int, tuple[Path, Boxes]]:
    found: dict[int, tuple[Path, Boxes]] = {}
    for file, labels in labelled:
        if (number := frame_number(file.stem)) is not None:
            if number in found:
                raise InputError(f"{file}: annotates the same frame as {found[number][0]}. Keep one of them.")
            found[number] = file, labels
    return found
