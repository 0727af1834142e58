"""The dataset model, whatever format it came from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bottle_perception.boxes import Boxes


@dataclass(frozen=True)
class Sample:
    """One image. `labels` are in shares of its size: empty for a negative, `None` if it is not annotated."""

    image: Path
    split: str
    labels: Boxes | None


@dataclass(frozen=True)
class Dataset:
    names: list[str]
    samples: list[Sample]

    def renamed(self, new_names: Mapping[str, str]) -> Dataset:
        """Rename classes. Those that get one name merge, and those not mentioned lose their boxes."""
        names = list(dict.fromkeys(new_names.values()))
        new_ids = np.array([names.index(new_names[old]) if old in new_names else -1 for old in self.names])

        def convert(labels: Boxes) -> Boxes:
            classes = new_ids[labels.classes]
            return replace(labels, classes=classes)[classes >= 0]

        return Dataset(names, [s if s.labels is None else replace(s, labels=convert(s.labels)) for s in self.samples])
