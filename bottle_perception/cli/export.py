"""Export a trained checkpoint to ONNX, for replay and the robot."""

from __future__ import annotations

import argparse
from pathlib import Path

from bottle_perception.cli.options import add_out, next_step


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="an Ultralytics .pt; loading one runs its code, so trust its source")
    parser.add_argument("--imgsz", type=int, default=640, metavar="N", help="the input's long side (default: 640)")
    add_out(parser)


def run(args: argparse.Namespace) -> int:
    from bottle_perception.training.export import export

    model = export(args.model, args.out, args.imgsz)
    print(f"Model: {model}\n{next_step('replay', '--model', model)}")
    return 0
