"""What a `Detector` asks of an inference library."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from bottle_perception.detection.model import Shape
from bottle_perception.detection.sparse_head import SparseHead


class UnavailableError(Exception):
    """This machine or this model cannot use the backend. The message says why, and the remedy."""


class Slot(NamedTuple):
    """One thread's way into the model: fill `canvas` with RGB, then `run`."""

    canvas: np.ndarray
    run: Callable[[], list[np.ndarray]]  # The outputs for that image, valid until the next run.


class Backend(Protocol):
    description: str
    head: SparseHead | None  # Set if the outputs are for it to finish.

    def slot(self, shape: Shape) -> Slot: ...
