"""What the benchmarks share. Each contender runs in a process of its own, so that no thread pool is shared."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from bottle_perception.files import shipped
from bottle_perception.machine import hardware

HERE = Path(__file__).parent
SIZE = 640


def script(name, *arguments):
    return [sys.executable, str(HERE / name), *map(str, arguments)]


def stock_yolo(path):
    """Ultralytics with its own defaults, apart from being kept off the network."""
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
    sys.modules["openvino_telemetry"] = None
    from ultralytics import YOLO

    return YOLO(path, task="detect")


def openvino_export(scratch):
    checkpoint = shutil.copy(shipped("models", "bottle.pt"), scratch)
    return stock_yolo(checkpoint).export(format="openvino", imgsz=SIZE)


def new_namespace():
    return ["--ros-args", "--log-level", "warn", "-r", f"__ns:=/benchmark_{uuid.uuid4().hex}"]


def node(role, namespace, **parameters):
    settings = [part for name, value in parameters.items() for part in ("-p", f"{name}:={value}")]
    return [str(Path(sys.executable).with_name(f"{role}_node")), *namespace, *settings]


@contextmanager
def running(*commands):
    processes = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for command in commands]
    try:
        yield processes
    finally:
        for process in processes:
            process.terminate()
        for process in processes:
            process.wait()


def numbers(command):
    return [float(line) for line in subprocess.check_output(command, text=True).split()]


def in_turns(rounds, contenders):
    """Each contender's results. They take turns, because a machine's speed drifts."""
    results = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            results[name].append(measure())
    return results


def compare(label, ours, theirs, unit):
    ratios = [b / a for a, b in zip(ours, theirs, strict=True)]
    spread = f"{min(ratios):.1f} to {max(ratios):.1f}"
    print(f"| {label} | {median(ours):.1f} {unit} | {median(theirs):.1f} {unit} | {median(ratios):.1f}x ({spread}) |")


def seconds(command, **options):
    """From starting a process to its end. `audit` exits 1 when it finds errors."""
    start = time.perf_counter()
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if result.returncode and (result.returncode > 1 or "Traceback" in result.stderr):
        sys.exit(result.stderr)
    return time.perf_counter() - start


def verb(scratch, *arguments):
    """A command of the product, and the new folder that it writes into."""
    out = Path(tempfile.mkdtemp(dir=scratch))
    return [sys.executable, "-m", "bottle_perception", *map(str, arguments), "--out", str(out)], out


def run_parts(parts, description, add_arguments):
    """Run the parts that the command line asks for, each with its arguments and a scratch folder."""
    parts = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--rounds", type=int, default=3)
    add_arguments(parser)
    args = parser.parse_args()
    print(hardware())
    for name in args.only:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](args, Path(scratch))
