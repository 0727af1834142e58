"""Exports a checkpoint, and keeps only the files that agree with it."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from bottle_perception.boxes import Boxes
from bottle_perception.datasets.dataset import NO_BOXES, Dataset, Sample
from bottle_perception.datasets.formats import read_sound
from bottle_perception.datasets.images import read_image
from bottle_perception.detection.detector import Detector
from bottle_perception.detection.model import Shape
from bottle_perception.errors import InputError
from bottle_perception.evaluation.predictions import Predictions, detect_all, in_truths_classes
from bottle_perception.files import output_folder, sha256, write_json
from bottle_perception.pixels import Picture
from bottle_perception.recordings.demo.scenes import stills
from bottle_perception.training import precision
from bottle_perception.training.checkpoints import Checkpoint, open_detector
from bottle_perception.training.framework import load_model
from bottle_perception.training.parity import CONFIDENCE, EXACT, TOLERANCES, parity
from bottle_perception.training.record import NAME

FORMAT_VERSION = 1
ENDINGS = {"onnx": ".onnx", "fp16": "-fp16.onnx", "int8": "-int8.onnx", "torchscript": ".torchscript"}
OPSET = 17  # Old enough for the runtimes of JetPack 6.
CAMERA = (720, 1280)
MOST_CHECKED, CALIBRATED, RENDERED = 500, 128, 8


class Exported(NamedTuple):
    folder: Path
    summary: dict[str, Any]

    @property
    def files(self) -> list[Path]:
        """Those that passed."""
        return [self.folder / row["file"] for row in self.summary["exports"] if not row["missed"]]


def export(
    checkpoint: Path,
    out: Path | None = None,
    formats: Sequence[str] = ("onnx",),
    size: int | None = None,
    camera: Shape | None = None,
    data: Path | None = None,
) -> Exported:
    """`size` is the input's long side. Without a `camera`, ONNX files take any shape. `data` is for the checks."""
    if size is not None and (not 32 <= size <= 4096 or size % 32):
        raise InputError(f"An image size of {size} cannot be exported. Give a multiple of 32, up to 4096.")
    if checkpoint.suffix.lower() != ".pt":
        raise InputError(f"{checkpoint}: is not a checkpoint. Give the .pt that training wrote.")
    original = Checkpoint(checkpoint, CONFIDENCE, None, "cpu", size=size)
    if original.family != "yolo":
        raise InputError(f"{checkpoint}: is of the family {original.family}, and the robot runs only YOLO models.")
    if not data and checkpoint.with_name(NAME).exists() and checkpoint.with_name("data").exists():
        data = checkpoint.with_name("data")
    dataset = read_sound(data) if data else None
    training = [sample for sample in dataset.samples if sample.split == "train"] if dataset else []
    if "int8" in formats and not training:
        raise InputError(f"{checkpoint}: INT8 is calibrated on training images. Give their dataset with --data.")
    checked, truth = _check_set(dataset, original) if dataset else ([], None)
    folder, rows = output_folder(out, "export"), []
    canvas = original.fit(camera or CAMERA).canvas
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as name:
        scratch, references = Path(name), dict[bool, list[Boxes]]()
        for kind in dict.fromkeys(formats):
            fixed = kind == "torchscript" or camera is not None
            source = Checkpoint(checkpoint, CONFIDENCE, None, "cpu", canvas=canvas) if fixed else original
            draft = _write(kind, source, scratch, canvas if fixed else None, training)
            if fixed not in references:
                references[fixed] = _candidates(source, checked)
            found = _candidates(open_detector(draft, CONFIDENCE, None, "cpu"), checked)
            row = parity(references[fixed], found, truth, TOLERANCES.get(kind, EXACT))
            target = folder / (checkpoint.stem + ENDINGS[kind])
            facts = {"shape": canvas if fixed else None, "megabytes": round(draft.stat().st_size / 1e6, 2)}
            rows.append({"format": kind, "file": target.name, "sha256": sha256(draft), **facts, **row})
            if not row["missed"]:
                target.hardlink_to(draft)
    summary = {
        "format_version": FORMAT_VERSION,
        "checkpoint": str(checkpoint.absolute()),
        "sha256": sha256(checkpoint),
        "imgsz": original.size,
        "data": data and str(data.absolute()),
        "exports": rows,
    }
    write_json(folder / "export.json", summary)
    return Exported(folder, summary)


def _check_set(dataset: Dataset, detector: Detector) -> tuple[list[Sample], list[Boxes]]:
    """Validation images if there are any, and their labels in the model's classes."""
    labelled = [sample for sample in dataset.samples if sample.labels is not None]
    samples = _some([sample for sample in labelled if sample.split == "val"] or labelled, MOST_CHECKED)
    each = Boxes.of(np.zeros((len(detector.names), 4)), range(len(detector.names)), range(len(detector.names)))
    (known,), _ = in_truths_classes(Predictions([each], detector.names), dataset, {})
    numbers = np.full(len(dataset.names), -1)
    numbers[known.classes] = known.scores
    labels = (sample.labels or NO_BOXES for sample in samples)
    return samples, [Boxes(b.xyxy, b.scores, numbers[b.classes])[numbers[b.classes] >= 0] for b in labels]


def _some(samples: list[Sample], most: int) -> list[Sample]:
    return [samples[row] for row in np.random.default_rng(0).permutation(len(samples))[:most]]


def _candidates(detector: Detector, samples: Sequence[Sample]) -> list[Boxes]:
    if samples:
        return [boxes for boxes, _ in detect_all(detector, samples)]
    return [detector.timed(Picture(rgb), candidates=True)[0] for rgb, _ in stills(1, RENDERED, 1024)]


def _write(kind: str, source: Checkpoint, scratch: Path, canvas: Shape | None, training: list[Sample]) -> Path:
    target, plain = scratch / f"model{ENDINGS[kind]}", scratch / "model.onnx"
    if kind == "torchscript" or not plain.exists():
        model = load_model(source.path)
        model.model.pt_path = str(scratch / "model.pt")  # It would write beside the checkpoint.
        model.model.args = {**model.model.args, "data": ""}  # It would put that path into the file.
        options = {"format": kind} if kind == "torchscript" else {"format": "onnx", "opset": OPSET}
        model.export(**options, imgsz=canvas or source.size, dynamic=not canvas, device="cpu")
    if kind == "fp16":
        precision.to_fp16(plain, target)
    elif kind == "int8":
        precision.to_int8(plain, target, _inputs(source, _some(training, CALIBRATED)))
    if kind != "torchscript":
        onnx.checker.check_model(target)
    return target


def _inputs(detector: Detector, samples: Sequence[Sample]) -> Iterator[np.ndarray]:
    for sample in samples:
        picture = Picture(read_image(sample.image).rgb)
        fit = detector.fit(picture.size)
        fit.draw(picture, canvas := np.empty((*fit.canvas, 3), np.uint8))
        yield canvas.transpose(2, 0, 1)[None].astype(np.float32) / 255
