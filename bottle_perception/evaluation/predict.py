"""Runs a model over images, and writes its boxes in the forms that other tools read."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from bottle_perception.boxes import Boxes
from bottle_perception.datasets.coco.writer import to_bboxes
from bottle_perception.datasets.copying import distinct_stems
from bottle_perception.datasets.dataset import Dataset, Sample
from bottle_perception.datasets.formats import output_beside, read_dataset
from bottle_perception.datasets.prelabels import write_marker
from bottle_perception.datasets.yolo.labels import format_labels
from bottle_perception.detection.detector import Detector
from bottle_perception.drawing import detection_marks, drawn, jpeg
from bottle_perception.errors import InputError
from bottle_perception.evaluation.matching import pair_classes
from bottle_perception.evaluation.predictions import SIDECAR, Predictions, detect_all, in_truths_classes
from bottle_perception.files import IMAGE_SUFFIXES, write_csv, write_json, write_whole
from bottle_perception.pixels import Picture

FORMAT_VERSION = 1


class Predicted(NamedTuple):
    folder: Path
    dataset: Dataset  # With the model's confident boxes for labels.
    summary: dict[str, Any]
    has_truth: bool


def predict(detector: Detector, images: Path, out: Path | None = None, draw: bool = True) -> Predicted:
    """`images` is an image, a folder of them, or a dataset."""
    single = images.suffix.lower() in IMAGE_SUFFIXES
    source = Dataset([], [Sample(images, "test", None)], images.parent) if single else read_dataset(images)
    source = source.having({sample.image: sample for sample in source.samples}.values())
    with output_beside([] if single else [source], out, "predict") as folder:
        return _write(detector, source, folder, draw)


def _write(detector: Detector, source: Dataset, folder: Path, draw: bool) -> Predicted:
    stems = distinct_stems([("", sample.name) for sample in source.samples])
    for name in ("labels", "drawn")[: 1 + draw]:
        (folder / name).mkdir()

    def save(index: int, picture: Picture, candidates: Boxes) -> None:
        boxes, (height, width) = candidates.above(detector.confidence), picture.size
        (folder / "labels" / f"{stems[index]}.txt").write_text(format_labels(boxes.scaled(1 / width, 1 / height)))
        if draw:
            marked = drawn(picture, detection_marks(boxes, detector.names))
            (folder / "drawn" / f"{stems[index]}.jpg").write_bytes(jpeg(marked, 85))

    found = list(detect_all(detector, source.samples, save))
    pairs = zip(source.samples, found, strict=True)
    samples = [
        Sample(s.image, s.split, b.above(detector.confidence), size=size, model_labelled=True) for s, (b, size) in pairs
    ]
    result = Dataset(detector.names, samples, source.root)
    write_marker(folder, result, stems)
    write_whole(folder / "labels" / "classes.txt", "".join(f"{name}\n" for name in detector.names))
    write_csv(folder / "predictions.csv", ("image", "class", "confidence", "x1", "y1", "x2", "y2"), _rows(result))
    write_whole(folder / "predictions.json", json.dumps(list(coco_results(detector, source, found))))
    counts = {"images": len(samples), "detections": len(result.boxes()[0])}
    summary = {"format_version": FORMAT_VERSION, **counts, **detector.describe()}
    write_json(folder / SIDECAR, summary)
    return Predicted(folder, result, summary, _can_be_scored(detector, source))


def _can_be_scored(detector: Detector, source: Dataset) -> bool:
    with suppress(InputError):
        in_truths_classes(Predictions([], list(detector.classes.values())), source, {})
        return any(sample.labels for sample in source.samples)
    return False


def _rows(dataset: Dataset) -> Iterator[list[object]]:
    for sample in dataset.samples:
        if sample.labels and sample.size:
            boxes = sample.labels.scaled(*sample.size)
            for key, score, xyxy in zip(boxes.classes, boxes.scores, boxes.xyxy.round(2).tolist(), strict=True):
                yield [dataset.shown(sample.image), dataset.names[key], f"{score:.4f}", *xyxy]


def coco_results(
    detector: Detector, source: Dataset, found: list[tuple[Boxes, tuple[int, int]]]
) -> Iterator[dict[str, Any]]:
    """Beside COCO truth, its own ids and sizes are used, so that pycocotools reads the file too."""
    ids: dict[int, Any] = {key: key for key in detector.classes}
    if source.category_ids:
        with suppress(InputError):
            pairs = pair_classes(detector.classes, dict(enumerate(source.names)), source.root)
            ids = {key: -1 - key for key in ids} | {ours: source.category_ids[theirs] for theirs, ours in pairs.items()}
    uses = Counter(sample.image.stem for sample in source.samples)
    for sample, (shares, size) in zip(source.samples, found, strict=True):
        file, boxes = source.shown(sample.image), shares.scaled(*(sample.size or size))
        image = sample.key if sample.key is not None else sample.image.stem if uses[sample.image.stem] == 1 else file
        for key, score, bbox in zip(
            boxes.classes.tolist(), boxes.scores.tolist(), to_bboxes(boxes.xyxy, 8), strict=True
        ):
            names = {"file_name": file, "category_name": detector.names[key]}
            yield {"image_id": image, "category_id": ids[key], "bbox": bbox, "score": score, **names}
