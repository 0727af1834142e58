"""Labels for some frames of a recording."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from bottle_perception.boxes import Boxes
from bottle_perception.datasets.yolo.labels import MAX_CLASSES, read_labels
from bottle_perception.datasets.yolo.reader import SPLITS, class_names
from bottle_perception.errors import InputError
from bottle_perception.files import frame_number, visible_files
from bottle_perception.recordings.frames import Recording


class Annotations(NamedTuple):
    path: Path
    names: list[str] | None
    frames: dict[int, Boxes]  # In shares of the image's size. A frame that is absent is not annotated.


def read_annotations(path: str | Path, recording: Recording) -> Annotations:
    """Read the YOLO files named `frame_000123.txt` in or below a folder, or beside a `data.yaml`."""
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"{path}: does not exist. Check the path of the annotations.")
    folder = path.parent if path.suffix.lower() in (".yaml", ".yml") else path
    files: dict[int, Path] = {}
    for file in visible_files(folder) if folder.is_dir() else []:
        if file.suffix.lower() == ".txt" and (number := frame_number(file)) is not None:
            if number in files:
                raise InputError(f"{file}: annotates the same frame as {files[number]}. Keep one of them.")
            files[number] = file
    if not files:
        raise InputError(f"{path}: holds no annotations. Give a folder of YOLO files named like frame_000123.txt.")
    frames = {frame: file for number, file in files.items() if (frame := recording.frame_named(number)) is not None}
    if strays := sorted(set(files.values()) - set(frames.values())):
        cut = ", and is cut off" if recording.cut_off else ""
        raise InputError(
            f"{strays[0]}: annotates a frame that does not exist ({len(strays)} such files). {recording.path} has "
            f"{recording.count} frames, counted from 0{cut}. Remove those files, or give the matching recording."
        )
    names = _nearest_names(folder.resolve())
    limit = len(names) if names else MAX_CLASSES
    return Annotations(path, names, {frame: read_labels(file, limit) for frame, file in frames.items()})


def _nearest_names(folder: Path) -> list[str] | None:
    """A part of a dataset, such as `test/labels`, has the dataset's classes."""
    is_part = folder.name.lower() in ("labels", *SPLITS)
    return class_names(folder) or (_nearest_names(folder.parent) if is_part else None)
