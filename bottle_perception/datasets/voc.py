"""Pascal VOC: an XML file for each image, beside it or in `Annotations`."""

from __future__ import annotations

from pathlib import Path
from xml.etree import ElementTree

from bottle_perception.datasets.dataset import Dataset, Sample, origin, split_named
from bottle_perception.datasets.findings import Finding
from bottle_perception.datasets.images import image_size
from bottle_perception.datasets.locating import ImageIndex
from bottle_perception.datasets.shapes import MALFORMED, Row, cause, class_number, corners, in_shares, stated_size
from bottle_perception.errors import InputError
from bottle_perception.files import image_files, read_text, visible_files


def read_voc(root: Path, files: list[Path]) -> Dataset:
    dataset, index, splits = Dataset([], root=root), ImageIndex(root), _listed_splits(root)
    for file in files:
        # By the file's own name: the name inside it is often stale.
        beside = [image for image in index.by_name.get(file.stem.casefold(), []) if image.parent == file.parent]
        image = (
            beside[0] if beside else index.find(str(file.with_suffix("")), file.parent, origin(file.parent, root)[0])
        )
        split, prefix = origin(image.parent, root)
        image = image if image.is_file() else file.with_suffix(".jpg")
        split = splits.get(f"{file.parent.name}/{file.stem}") or splits.get(file.stem, split)
        dataset.add(*_labelled(Sample(image, split, None, prefix, file), file, dataset.names))
    labelled = {sample.image for sample in dataset.samples}
    for image in image_files(root):
        if image not in labelled and not image.parent.name.startswith("Segmentation"):
            split, prefix = origin(image.parent, root)
            dataset.add(Sample(image, split, None, prefix), [Finding("missing_label", image, None, "has no XML file.")])
    return dataset


def _labelled(sample: Sample, file: Path, names: list[str]) -> tuple[Sample, list[Finding]]:
    try:
        tree = ElementTree.fromstring((text := read_text(file)).strip())
        if tree.tag != "annotation":
            raise InputError("is no Pascal VOC annotation.")
        size = stated_size(tree.findtext("size/width"), tree.findtext("size/height")) or image_size(sample.image)
    except (InputError, ElementTree.ParseError) as error:
        line = error.position[0] if isinstance(error, ElementTree.ParseError) else None
        return sample, [Finding("bad_annotation", file, line, str(error).removeprefix(f"{file}: "))]
    starts = (number for number, row in enumerate(text.splitlines(), 1) for _ in range(row.count("<object")))
    rows: list[Row] = []
    lines, findings = [], []
    for entry in tree.findall("object"):
        line = next(starts, None)
        try:
            sides = (entry.findtext(f"bndbox/{side}", "") for side in ("xmin", "ymin", "xmax", "ymax"))
            xyxy = corners(side.replace(",", ".") for side in sides)
            rows.append((class_number(names, entry.findtext("name", "")), xyxy))
            lines.append(line)
        except MALFORMED as error:
            findings.append(Finding("bad_annotation", file, line, f"has a bad object: {cause(error)}."))
    return sample._replace(labels=in_shares(rows, *size), lines=tuple(lines), size=size), findings


def _listed_splits(root: Path) -> dict[str, str]:
    files = visible_files(root / "ImageSets" / "Main", [".txt"])
    lists = [(split, file) for file in files if (split := split_named(file.stem))]
    return {stem.strip(): split for split, file in lists for stem in read_text(file).splitlines()}
