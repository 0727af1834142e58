"""Audits a dataset."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bottle_perception.curation.auditing.box_checks import check_boxes
from bottle_perception.curation.auditing.copy_checks import check_copies, sides_of
from bottle_perception.curation.auditing.image_checks import check_images
from bottle_perception.curation.statistics import split_table
from bottle_perception.datasets.dataset import Dataset
from bottle_perception.datasets.findings import KINDS, SEVERITIES, Finding
from bottle_perception.files import write_json
from bottle_perception.similarity.names import Order, order_by_names
from bottle_perception.similarity.neighbours import Finder
from bottle_perception.similarity.survey import survey

FORMAT_VERSION = 1


class Audit(NamedTuple):
    dataset: Dataset
    findings: list[Finding]  # The worst kinds first.
    finder: Finder
    order: Order

    @property
    def severities(self) -> Counter[str]:
        return Counter(KINDS[finding.kind].severity for finding in self.findings)

    @property
    def remedy(self) -> str:
        """The verb to run next."""
        kinds = {finding.kind for finding in self.findings}
        if any(KINDS[kind].severity == "error" and KINDS[kind].action != "move" for kind in kinds):
            return "fix"
        return "split" if kinds & {"exact_leak", "near_leak", "adjacent_frames", "no_validation"} else "train"

    def write(self, folder: Path) -> None:
        splits = split_table(self.dataset)
        content = {
            "format_version": FORMAT_VERSION,
            "dataset": str(self.dataset.root),
            **{key: sum(row[key] for row in splits) for key in ("images", "boxes", "negatives")},
            **{f"{severity}s": self.severities[severity] for severity in SEVERITIES},
            "classes": self.dataset.names,
            "splits": splits,
            "findings": [self._entry(finding) for finding in self.findings],
        }
        write_json(folder / "audit.json", content)

    def _entry(self, finding: Finding) -> dict[str, Any]:
        kind, shown, samples = KINDS[finding.kind], self.dataset.shown, self.dataset.samples
        return {
            "kind": finding.kind,
            "severity": kind.severity,
            "file": shown(finding.file),
            "line": finding.line,
            "detail": finding.detail,
            "cost": kind.cost,
            "image": None if finding.sample is None else shown(samples[finding.sample].image),
            "other": None if finding.other is None else shown(samples[finding.other].image),
        }


def audit(dataset: Dataset) -> Audit:
    seen = survey([sample.image for sample in dataset.samples])
    finder, side = Finder(seen.looks), sides_of(dataset, seen.looks["size"][:, 0] > 0)
    order = order_by_names([sample.name for sample in dataset.samples], seen.looks)
    findings = [
        *dataset.findings,
        *check_boxes(dataset),
        *check_images(dataset, seen),
        *check_copies(dataset, finder, side, order),
        *_check_splits(dataset),
    ]
    ranks = {kind: (SEVERITIES.index(KINDS[kind].severity), place) for place, kind in enumerate(KINDS)}
    return Audit(dataset, sorted(findings, key=lambda f: (ranks[f.kind], f.sample or 0)), finder, order)


def _check_splits(dataset: Dataset) -> Iterator[Finding]:
    splits = split_table(dataset)
    if not any(row["split"] == "val" for row in splits):
        yield Finding("no_validation", dataset.root, None, "has no `val` split.")
    for row in splits:
        if not row["negatives"]:
            yield Finding("no_negatives", dataset.root, None, f"`{row['split']}` has no image without boxes.")
        if absent := np.array(dataset.names)[np.array(row["by_class"]) == 0].tolist():
            names = ", ".join(absent[:20]) + ", ..." * (len(absent) > 20)
            yield Finding("class_absent", dataset.root, None, f"`{row['split']}` has no box of {names}.")
