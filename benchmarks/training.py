#!/usr/bin/env python3
"""Measures training beside stock Ultralytics, and what padding does to mAP. Prints Markdown rows."""

import csv
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import HERE, compare, in_turns, run_parts, seconds, stock_yolo, verb

from bottle_perception.files import shipped
from bottle_perception.training.train import RECIPE

FROM_SCRATCH = {"batch": 16, "nbs": 16, "optimizer": "AdamW", "lr0": 0.002, "warmup_bias_lr": 0, "plots": False}
STOCK = f"""import json, sys; sys.path[0] = {str(HERE)!r}; from common import stock_yolo
model = stock_yolo("yolo11n.yaml")
import ultralytics.data.utils; ultralytics.data.utils.check_font = lambda *_: None
model.train(**json.loads(sys.argv[1]))"""


def trained(scratch, data, stock, **settings):
    """The folder with the trainer's results.csv and weights."""
    settings = {**RECIPE, **FROM_SCRATCH, **settings}
    if stock:
        out = Path(tempfile.mkdtemp(dir=scratch))
        places = {"data": str(data / "data.yaml"), "save_dir": str(out / "fit")}
        command = [sys.executable, "-c", STOCK, json.dumps({**settings, **places})]
    else:
        options = [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]
        command, out = verb(scratch, "train", data, "--model", "yolo11n.yaml", *options)
    subprocess.run(command, check=True, capture_output=True)
    return out / "fit"


def split_of(args, scratch):
    command, out = verb(scratch, "split", args.data)
    seconds(command)
    return out


def epoch(args, scratch):
    """The mean of the second and third, with their validation."""
    data = split_of(args, scratch)

    def second(stock):
        with (trained(scratch, data, stock, imgsz=args.imgsz, epochs=3, close_mosaic=0) / "results.csv").open() as file:
            return np.diff([float(row["time"]) for row in csv.DictReader(file)]).mean()

    times = in_turns(args.rounds, {"ours": lambda: second(False), "stock": lambda: second(True)})
    compare(
        f"An epoch of {args.data.name} at {args.imgsz} px, against `YOLO.train`", times["ours"], times["stock"], "s"
    )


def accuracy(args, scratch):
    data = split_of(args, scratch)
    for stock in (False, True):
        scores = []
        for seed in (42, 123, 2026):
            fit = trained(scratch, data, stock, imgsz=128, epochs=15, close_mosaic=5, seed=seed)
            command, out = verb(scratch, "evaluate", "--truth", data, "--model", fit / "weights" / "best.pt")
            seconds(command)
            scores.append(json.loads((out / "metrics.json").read_text())["map50_95"])
        print(f"| mAP50-95, {'stock' if stock else 'ours'} | {np.mean(scores):.3f} ± {np.std(scores, ddof=1):.3f} |")


def padding(args, scratch):
    """Ultralytics' own validation of the shipped weights, as the published study did it."""
    if not args.labelled:
        print("| `padding` needs --labelled |")
        return
    data, checkpoint = (
        shutil.copytree(args.labelled, scratch / "data"),
        shutil.copy(shipped("models", "bottle.pt"), scratch),
    )
    square = stock_yolo(checkpoint).export(format="onnx", imgsz=640)
    import ultralytics.data.utils

    ultralytics.data.utils.check_font = lambda *_: None
    cases = {"`.pt`": (checkpoint, True), "`.pt`, padded to a square": (checkpoint, False), "ONNX": (square, False)}
    for name, (model, rect) in cases.items():
        options = {"imgsz": 640, "batch": 1, "rect": rect, "plots": False, "project": scratch}
        print(f"| {name} | {stock_yolo(model).val(data=data / 'data.yaml', **options).box.map:.5f} |", flush=True)


def add_arguments(parser):
    parser.add_argument("--data", type=Path, default=HERE.resolve().parents[1] / "shared" / "data" / "cones_video")
    parser.add_argument("--imgsz", type=int, default=320)
    parser.add_argument("--labelled", type=Path, help="for `padding`: a YOLO dataset of bottles, with a val split")


if __name__ == "__main__":
    run_parts([epoch, accuracy, padding], __doc__, add_arguments)
