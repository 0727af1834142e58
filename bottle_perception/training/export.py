"""Exports a checkpoint for `Detector`."""

from __future__ import annotations

import tempfile
from pathlib import Path

from bottle_perception.errors import InputError
from bottle_perception.files import output_folder
from bottle_perception.training.framework import load_model

DEFAULT_SIZE = 640
OPSET = 17  # Old enough for the runtimes of JetPack 6.


def export(checkpoint: Path, out: Path | None = None, size: int = DEFAULT_SIZE) -> Path:
    """Write an FP32 ONNX model that takes any shape, and into which images are fitted at `size` pixels long."""
    if not checkpoint.is_file():
        raise InputError(f"{checkpoint}: does not exist. Give the .pt that training wrote.")
    if not 32 <= size <= 4096 or size % 32:
        raise InputError(f"An image size of {size} cannot be exported. Give a multiple of 32, up to 4096.")
    model = load_model(checkpoint)
    import onnx

    target = output_folder(out, "export") / f"{checkpoint.stem}.onnx"
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        model.model.pt_path = str(Path(scratch) / "model.pt")  # It would write beside the checkpoint.
        draft = Path(model.export(format="onnx", imgsz=size, dynamic=True, opset=OPSET, device="cpu"))
        graph = onnx.load(draft)
        for entry in graph.metadata_props:
            if entry.key == "description":  # It holds the path of the training data.
                entry.value = entry.value.partition(" trained on")[0]
        onnx.save(graph, draft)
        draft.rename(target)
    return target
