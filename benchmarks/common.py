"""What the benchmarks share. Each contender runs in a process of its own, so that no thread pool is shared."""

import os
import shutil
import subprocess
import sys
import uuid
from contextlib import contextmanager
from pathlib import Path

from bottle_perception.files import shipped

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
