"""An Ultralytics detection export, and what it says about itself."""

from __future__ import annotations

import ast
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from bottle_perception.errors import InputError, command
from bottle_perception.files import read_yaml, shipped

MAX_MODEL_BYTES = 2 << 30  # ONNX's own limit.
REMEDY = "Give an Ultralytics detection export, such as `bottle-perception export` writes."

Shape = tuple[int, int]  # Height and width.


@dataclass(frozen=True)
class Model:
    path: Path  # The file that holds the weights.
    names: list[str]
    size: Shape
    stride: int
    any_shape: bool  # Whether it also takes inputs smaller than `size`.
    batch: int
    needs_nms: bool
    graph: onnx.ModelProto | None  # None unless it is an ONNX file.


def load_model(path: str | Path | None) -> Model:
    """Read an `.onnx` or `.engine` file, or an OpenVINO folder; by default the shipped model. Raises `InputError`."""
    path = Path(path).expanduser() if path else shipped("models", "bottle.onnx")
    if not path.exists():
        raise InputError(f"{path}: does not exist. Check the model's path.")
    if path.suffix.lower() == ".pt":
        raise InputError(f"{path}: is a PyTorch checkpoint. Make an .onnx of it with: {command('export', path)}")
    try:
        if path.suffix.lower() == ".engine":
            facts = split_engine(path)[0]
            names = [*facts["names"].values()] if isinstance(facts["names"], dict) else facts["names"]
            batch = 1 if facts.get("args", {}).get("dynamic") else facts["batch"]
            return described(path, {**facts, "names": names, "batch": batch}, False, None)
        return _load_openvino(path) if path.is_dir() or path.suffix == ".xml" else _load_onnx(path)
    except (KeyError, IndexError, TypeError, ValueError, SyntaxError) as error:
        raise InputError(f"{path}: lacks the class names and sizes that Ultralytics writes. {REMEDY}") from error


def split_engine(path: Path) -> tuple[dict[str, Any], bytes]:
    """The JSON that Ultralytics puts before a TensorRT plan, and that plan. Raises `ValueError` without one."""
    content = path.read_bytes() if path.stat().st_size <= MAX_MODEL_BYTES else b""
    end = 4 + int.from_bytes(content[:4], "little")
    return dict(json.loads(content[4:end])), content[end:]


def _load_onnx(path: Path) -> Model:
    try:
        graph = onnx.load(path, format="protobuf") if path.stat().st_size <= MAX_MODEL_BYTES else None
    except (DecodeError, onnx.checker.ValidationError):
        graph = None
    if graph is None or not graph.graph.node:
        raise InputError(f"{path}: is not an ONNX model of up to 2 GB. {REMEDY}")
    facts: dict[str, Any] = {entry.key: entry.value for entry in graph.metadata_props}
    for key in {"names", "imgsz", "args", "end2end"} & facts.keys():
        facts[key] = ast.literal_eval(facts[key])
    batch, _, height, width = (side.dim_value for side in graph.graph.input[0].type.tensor_type.shape.dim)
    fixed = {"imgsz": (height, width)} if height and width else {}
    return described(path, {**facts, **fixed, "batch": batch or 1}, not fixed, graph)


def _load_openvino(path: Path) -> Model:
    networks = sorted(path.glob("*.xml")) if path.is_dir() else [path]
    if len(networks) != 1:
        raise InputError(f"{path}: is a folder, but not of one OpenVINO export. {REMEDY}")
    facts = read_yaml(networks[0].with_name("metadata.yaml"))
    dynamic = bool(facts["args"].get("dynamic"))
    return described(networks[0].with_suffix(".bin"), {**facts, "batch": 1} if dynamic else facts, dynamic, None)


def described(path: Path, facts: dict[str, Any], any_shape: bool, graph: onnx.ModelProto | None) -> Model:
    """`facts` are Ultralytics' metadata."""
    if (task := facts.get("task", "detect")) != "detect":
        raise InputError(f"{path}: is a model for the task {task!r}. {REMEDY}")
    if "rtdetr" in f"{facts.get('head')} {facts.get('description')}".lower().replace("-", ""):
        raise InputError(f"{path}: is an RT-DETR model, which cannot be replayed. Give a YOLO model.")
    if int(facts.get("channels", 3)) != 3:
        raise InputError(f"{path}: takes {facts['channels']} channels. Give a model for colour images.")
    names = [str(facts["names"][index]) for index in range(len(facts["names"]))]
    height, width = map(int, facts["imgsz"])
    needs_nms = not (facts.get("end2end") or facts.get("args", {}).get("nms"))
    return Model(path, names, (height, width), int(facts["stride"]), any_shape, int(facts["batch"]), needs_nms, graph)
