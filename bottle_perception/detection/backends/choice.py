"""Chooses a backend."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import metadata

from bottle_perception.detection.backends.backend import Backend, UnavailableError
from bottle_perception.detection.backends.onnx_runtime import OnnxRuntime
from bottle_perception.detection.backends.open_vino import OpenVino
from bottle_perception.detection.model import Model
from bottle_perception.errors import InputError

BACKENDS: dict[str, Callable[[Model, int], Backend]] = {
    "cuda": partial(OnnxRuntime, cuda=True),
    "openvino": partial(OpenVino, allow_bf16=True),
    "openvino-fp32": partial(OpenVino, allow_bf16=False),
    "cpu": partial(OnnxRuntime, cuda=False),
}


def start_backend(name: str, model: Model, workers: int) -> Backend:
    """Start the named backend and no other, or for `auto` the fastest that works."""
    if name != "auto" and name not in BACKENDS:
        raise InputError(f"There is no backend {name!r}. Choose from: auto, {', '.join(BACKENDS)}.")
    failures: list[str] = []
    for candidate in _fastest_first() if name == "auto" else [name]:
        try:
            backend = BACKENDS[candidate](model, workers)
        except UnavailableError as error:
            failures.append(f"{candidate} is unavailable: {error}")
        else:
            backend.description += "".join(f" ({failure})" for failure in failures)
            return backend
    raise InputError(f"{model.path}: {'. '.join(failures)}.")


def _fastest_first() -> list[str]:
    """The backends that are installed. Asking a library itself would load it, and cost its memory."""
    packages = {"cuda": "onnxruntime-gpu", "openvino": "openvino"}
    return [name for name, package in packages.items() if any(metadata.distributions(name=package))] + ["cpu"]
