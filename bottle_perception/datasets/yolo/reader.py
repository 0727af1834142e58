"""YOLO datasets: a `data.yaml` that names classes and splits, with labels beside the images."""

from __future__ import annotations

from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from bottle_perception.datasets.dataset import Dataset, Sample
from bottle_perception.datasets.yolo.labels import read_labels
from bottle_perception.errors import InputError
from bottle_perception.files import image_files, read_text

SPLITS = {"train": "train", "val": "val", "valid": "val", "test": "test"}
NAME_LISTS = ("classes.txt", "obj.names")


def read_yolo(path: Path) -> Dataset:
    """Read a `data.yaml`, or the folder that holds one. Its `download:` field is never run."""
    file = find_config(path) if path.is_dir() else path
    if file is None:
        raise InputError(f"{path}: has no data.yaml. Add one that lists `train`, `val` and `names`.")
    config = _read_config(file)
    names = _names(file, config)
    samples = []
    for key, split in SPLITS.items():
        entries = config.get(key) or []
        for entry in entries if isinstance(entries, list) else [entries]:
            place = _locate(str(entry), file.parent, str(config.get("path") or ""))
            # Roboflow lists a test folder even where it wrote none.
            if place is None and split == "test" and (place := _locate("test", file.parent)) is None:
                continue
            if place is None:
                raise InputError(f"{file}: `{key}` is {entry}, which does not exist. Correct the path.")
            for image in image_files(place) if place.is_dir() else _listed_images(place, file.parent):
                label = _label_file(image)
                samples.append(Sample(image, split, read_labels(label, len(names)) if label else None))
    if not samples:
        raise InputError(f"{file}: leads to no images. List their folders under `train` and `val`.")
    return Dataset(names, samples)


def find_config(folder: Path) -> Path | None:
    wanted = ("data.yaml", "data.yml", "dataset.yaml", "dataset.yml")
    return next((path for path in sorted(folder.iterdir()) if path.name.lower() in wanted), None)


def class_names(folder: Path) -> list[str] | None:
    """The names that a folder's `data.yaml` or list of classes gives, if it has either."""
    if file := find_config(folder):
        return _names(file, _read_config(file))
    for path in folder.iterdir():
        if path.name.lower() in NAME_LISTS:
            return [line.strip() for line in read_text(path).splitlines() if line.strip()] or None
    return None


def _read_config(file: Path) -> dict[str, Any]:
    try:
        # The base loader keeps every value as text, so that a class named `no` is not False.
        config = yaml.load(read_text(file), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{file}: is not valid YAML ({' '.join(str(error).split())}). Correct it.") from error
    if not isinstance(config, dict):
        raise InputError(f"{file}: is not a data.yaml. It must list `train`, `val` and `names`.")
    return {key.strip().lower(): value for key, value in config.items() if value not in ("null", "~")}


def _names(file: Path, config: dict[str, Any]) -> list[str]:
    names = config.get("names")
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if not isinstance(names, list) or not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"{file}: `names` must list the classes, numbered from 0, such as `names: [bottle]`.")
    return [name.strip() for name in names]


def _locate(entry: str, home: Path, root: str = "") -> Path | None:
    """Find a path that may have been written on another machine, by its longest tail below `home`."""
    written = PureWindowsPath(root) / entry  # This type reads both kinds of slash.
    parts = [part for part in written.parts[bool(written.anchor) :] if part != ".."]
    tails = [home.joinpath(*parts[start:]) for start in range(len(parts))]
    # What is here outranks the literal path, which in a copied dataset still leads to the original.
    # A last part alone is too weak for that: every split's folder may be called `images`.
    guesses = [*tails[:-1], home / written.as_posix(), *tails[-1:]]
    return next((guess for guess in guesses if guess.exists()), None)


def _listed_images(listing: Path, home: Path) -> list[Path]:
    images = []
    for number, line in enumerate(map(str.strip, read_text(listing).splitlines()), 1):
        if line:
            if not (image := _locate(line, listing.parent) or _locate(line, home)):
                raise InputError(f"{listing}, line {number}: {line} does not exist. Correct or remove the line.")
            images.append(image)
    return images


def _label_file(image: Path) -> Path | None:
    parts = image.parent.parts
    last = max((index for index, part in enumerate(parts) if part.lower() == "images"), default=None)
    folders = [] if last is None else [Path(*parts[:last], name, *parts[last + 1 :]) for name in ("labels", "Labels")]
    guesses = (folder / (image.stem + suffix) for folder in [*folders, image.parent] for suffix in (".txt", ".TXT"))
    return next((guess for guess in guesses if guess.is_file()), None)
