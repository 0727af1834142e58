"""Trains a detector on a private copy of a dataset."""

from __future__ import annotations

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bottle_perception.datasets.dataset import Dataset
from bottle_perception.datasets.formats import read_sound
from bottle_perception.datasets.yolo.writer import write_yolo
from bottle_perception.errors import InputError
from bottle_perception.files import output_folder, sha256, write_json
from bottle_perception.machine import hardware, versions
from bottle_perception.training.framework import import_ultralytics, load_model

DEFAULT_MODEL = "yolo11n.pt"
# Beach-O's published recipe. Its augmentation is Ultralytics' default.
RECIPE = {"imgsz": 640, "epochs": 100, "patience": 20, "seed": 42, "batch": 16, "deterministic": True}
FORMAT_VERSION = 1


def train(
    dataset: Path, out: Path | None = None, model: str = DEFAULT_MODEL, settings: Mapping[str, Any] | None = None
) -> Path:
    """Train, and return the best checkpoint. `settings` are Ultralytics' arguments, laid over `RECIPE`."""
    return train_on(read_sound(dataset), out, model, settings)


def prepare(dataset: Dataset, model: str, settings: Mapping[str, Any] | None) -> tuple[Dataset, Any, dict[str, Any]]:
    """The images to use, the model and the trainer's arguments. It writes nothing, and raises `InputError`."""
    data = _annotated(dataset, dataset.root)
    arguments = {**RECIPE, **(settings or {})}
    try:
        import_ultralytics().cfg.get_cfg(overrides=arguments)
    except (SyntaxError, TypeError, ValueError) as error:
        raise InputError(f"Bad training setting: {str(error).strip().splitlines()[0]}") from error
    return data, load_model(model), arguments


def train_on(dataset: Dataset, out: Path | None, model: str, settings: Mapping[str, Any] | None) -> Path:
    data, start, arguments = prepare(dataset, model, settings)
    if skipped := sum(sample.labels is None and sample.split != "test" for sample in dataset.samples):
        print(f"{skipped} images have no label file and are left out. An empty file marks a negative.")
    folder = output_folder(out, "train").resolve()
    write_yolo(data, folder / "data")
    config = folder / "data" / "data.yaml"
    record = {"format_version": FORMAT_VERSION, "dataset": str(dataset.root), "model": model, "settings": arguments}
    write_json(folder / "train.json", record)
    return _fit(start, folder, {"plots": False, **arguments, "data": str(config), "save_dir": str(folder / "fit")})


def resume(folder: Path) -> Path:
    """Go on from the last whole epoch of a run that was stopped."""
    last = folder.resolve() / "fit" / "weights" / "last.pt"
    if (folder / "best.pt").exists():
        raise InputError(f"{folder}: this run is finished. Its model is {folder / 'best.pt'}.")
    if not last.exists():
        raise InputError(f"{folder}: holds no finished epoch to resume from. Start a new run.")
    return _fit(load_model(last), folder.resolve(), {"resume": True})


def _annotated(data: Dataset, source: Path) -> Dataset:
    """The trainer would take an image with no label file for a negative, so it never sees one."""
    samples = [sample for sample in data.samples if sample.labels is not None and sample.split != "test"]
    for split in ("train", "val"):
        if not any(sample.split == split and sample.labels for sample in samples):
            raise InputError(f"{source}: has no labelled box under `{split}`. Add some, and list them in data.yaml.")
    return Dataset(data.names, samples)


def _fit(model: Any, folder: Path, arguments: dict[str, Any]) -> Path:
    from bottle_perception.training.trainer import Trainer

    try:
        model.train(trainer=Trainer, **arguments)
    except RuntimeError as error:  # Such as no readable image, or too little memory.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{folder}: training stopped: {cause} Check the trainer's warnings above.") from error
    best = folder / "best.pt"
    shutil.copyfile(model.trainer.best, best)
    record = json.loads((folder / "train.json").read_text())
    record.update(
        sha256=sha256(best), versions=versions("bottle_perception", "ultralytics", "torch"), hardware=hardware()
    )
    write_json(folder / "train.json", record)
    return best
