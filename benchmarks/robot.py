#!/usr/bin/env python3
"""Measures the product beside what it replaces, on the shipped weights, and prints Markdown rows."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import SIZE, compare, in_turns, new_namespace, node, numbers, openvino_export, running, script, stock_yolo

from bottle_perception import Boxes, open_recording
from bottle_perception.datasets.annotations import read_annotations
from bottle_perception.demo import demo
from bottle_perception.evaluation.matching import Truth, judge
from bottle_perception.evaluation.metrics import evaluate
from bottle_perception.files import shipped
from bottle_perception.machine import hardware, usable_cores
from bottle_perception.nodes.transport import stay_on_localhost
from bottle_perception.replay import replay

WEIGHTS = shipped("models", "bottle.pt")
ENVIRONMENT = {}  # As it was before Ultralytics, once imported here, limited every child to one thread.


def detect(args, scratch):
    contenders = {
        "ours": ["ours"],
        "`predict` on the `.pt`": [WEIGHTS],
        "`predict` on the `.pt`, given every core": [WEIGHTS, usable_cores()],
        "`predict` on its OpenVINO export": [openvino_export(scratch)],
    }
    restore_environment()
    commands = {name: script("time_detect.py", args.recording, *more) for name, more in contenders.items()}
    times = in_turns(args.rounds, {name: lambda c=command: numbers(c)[-1] for name, command in commands.items()})
    for name in list(contenders)[1:]:
        compare(f"`Detector.detect` against {name}", times["ours"], times[name], "ms")


def accuracy(args, scratch):
    recording, model, found, truth = open_recording(args.recording), stock_yolo(WEIGHTS), [], []
    labels = read_annotations(args.annotations, recording).frames
    for frame in recording.pick(labels):
        rgb = frame.read().rgb()
        rows = model.predict(rgb[..., ::-1], imgsz=SIZE, conf=0.001, verbose=False)[0].boxes.data.numpy()
        found.append(Boxes.of(rows[:, :4], rows[:, 4], rows[:, 5]))
        truth.append(labels[frame.number].scaled(*rgb.shape[1::-1]))
    theirs = evaluate(judge(found, Truth.of(truth)), 0.25)["map50_95"]
    ours = replay(args.recording, scratch, annotations=args.annotations).summary["metrics"]["map50_95"]
    print(f"| mAP50-95 against PyTorch FP32 | {ours:.4f} | {theirs:.4f} | {theirs - ours:+.4f} lost |")


def whole_replay(args, scratch):
    def seconds(commands):
        """From starting the processes until the last of them has ended."""
        start = time.perf_counter()
        with running(*commands(tempfile.mkdtemp(dir=scratch))) as processes:
            if processes[-1].wait():
                sys.exit(f"Failed: {processes[-1].args}")
            return time.perf_counter() - start

    def nodes(out):
        space = new_namespace()
        player, detector = node("player", space, recording=args.recording), node("detector", space, lossless=True)
        return [
            player,
            detector,
            node("localizer", space, lossless=True),
            node("metrics", space),
            node("logger", space, out=out),
        ]

    command = [sys.executable, "-m", "bottle_perception", "replay", args.recording, "--out"]
    contenders = {
        "peer": lambda out: [script("sdk_replay.py", args.recording, WEIGHTS, f"{out}/boxes.csv")],
        "without ROS": lambda out: [[*command, out]],
        "with `--ros`": lambda out: [[*command, out, "--ros"]],
        "through separate nodes": nodes,
    }
    times = in_turns(args.rounds, {name: lambda c=commands: seconds(c) for name, commands in contenders.items()})
    for name in list(contenders)[1:]:
        compare(f"Whole replay {name}, against SDK playback and `predict`", times[name], times["peer"], "s")


def latency(args, scratch):
    def percentiles(transport, detector):
        space = new_namespace()
        with running(detector(space)):
            return np.percentile(numbers(script("camera.py", args.recording, 200, 0.1, transport, *space)), (50, 99))

    contenders = {
        "ours": lambda: percentiles("profile", lambda space: node("detector", space)),
        "peer": lambda: percentiles("default", lambda space: script("plain_node.py", WEIGHTS, *space)),
    }
    times = {name: np.transpose(values) for name, values in in_turns(args.rounds, contenders).items()}
    for name, ours, theirs in zip(("p50", "p99"), times["ours"], times["peer"], strict=True):
        compare(f"Image to detections, {name}, against a plain node", ours, theirs, "ms")


def memory(args, scratch):
    for lossless in (False, True):
        space, sizes = new_namespace(), []
        camera = script("camera.py", args.recording, 10_000, 0, "profile", *space)
        with (
            running(node("detector", space, lossless=lossless)) as (detector,),
            subprocess.Popen(camera, stdout=subprocess.PIPE) as feed,
        ):
            for count, _ in enumerate(feed.stdout, 1):
                if count in (1000, 5000, 9999):
                    sizes.append(int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{detector.pid}/status").read_text())[1]))
        resident = ", ".join(f"{size * 1024 / 1e6:.0f}" for size in sizes)
        print(
            f"| Detector node's memory at 1,000, 5,000 and 10,000 frames, `lossless` {lossless} | {resident} MB | | |"
        )


def restore_environment():
    os.environ.clear()
    os.environ.update(ENVIRONMENT)


def main():
    parts = {part.__name__: part for part in (detect, accuracy, whole_replay, latency, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--recording", help="a RealSense file with RGB8 colour (default: the demo)")
    parser.add_argument("--annotations", help="its labels, all of class 0, for `accuracy`")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if not args.recording:
        args.recording, args.annotations = map(str, demo())
    stay_on_localhost()
    ENVIRONMENT.update(os.environ)
    print(f"{args.recording} on {hardware()}\n\n| Measure | Ours | Theirs | Ratio (range) |\n|---|---|---|---|")
    for name in args.only:
        if name != "accuracy" or args.annotations:
            with tempfile.TemporaryDirectory() as scratch:
                parts[name](args, scratch)
            restore_environment()


if __name__ == "__main__":
    main()
