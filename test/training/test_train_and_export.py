import json
import subprocess
import sys

import cv2
import pytest

from bottle_perception import Boxes, Detector, InputError
from bottle_perception.datasets.dataset import Dataset, Sample
from bottle_perception.datasets.yolo.writer import write_yolo
from bottle_perception.files import sha256
from bottle_perception.recordings.demo.scenes import stills
from bottle_perception.training.export import export
from bottle_perception.training.train import resume, train
from support.datasets import contents
from support.runs import wait_for


@pytest.fixture
def dataset(tmp_path):
    samples = []
    for number, (rgb, xyxy) in enumerate(stills(1, 12, 256)):
        cv2.imwrite(str(tmp_path / f"{number}.jpg"), rgb)
        labels = Boxes.of(xyxy / 256) if number else None
        samples.append(Sample(tmp_path / f"{number}.jpg", "train" if number < 8 else "val", labels))
    write_yolo(Dataset(["flask"], samples), tmp_path / "dataset")
    with (tmp_path / "dataset/train/images/1.jpg").open("ab") as file:
        file.write(b"\0")  # Ultralytics rewrites such a JPEG in place.
    return tmp_path / "dataset"


def test_a_killed_training_resumes_and_its_export_detects(dataset, ultralytics, beach, tmp_path):
    before, out = contents(dataset), tmp_path / "run"
    options = ["--model", "yolo11n.yaml", "--imgsz", "64", "--epochs", "6", "--batch", "4", "--set", "scale=0.9"]
    command = [sys.executable, "-m", "bottle_perception", "train", dataset, "--out", out, *options]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        results = out / "fit" / "results.csv"
        wait_for(lambda: process.poll() or (results.exists() and results.read_text().count("\n") >= 3), 180)
        process.kill()
    best = resume(out)
    record = json.loads((out / "train.json").read_text())
    assert (record["sha256"], record["settings"]["scale"]) == (sha256(best), 0.9)
    assert results.read_text().splitlines()[-1].startswith("6,")
    assert b"bottle_perception.training" not in best.read_bytes()  # It loads where this package is absent.
    assert not (out / "data" / "train" / "images" / "0.jpg").exists()
    assert contents(dataset) == before

    before = contents(out)
    detector = Detector(export(best, tmp_path / "export", 96), confidence=0.001)
    assert detector.names == ["flask"]
    assert (detector.detect(beach).xyxy <= 1280).all()
    assert contents(out) == before
    with pytest.raises(InputError, match="finished"):
        resume(out)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"epoks": 3}}, "epoks"),
        ({"model": "missing.yaml"}, "cannot be loaded"),
        ({"settings": {"epochs": 0}}, "epochs"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(options, message, dataset, ultralytics, tmp_path):
    with pytest.raises(InputError, match=message):
        train(dataset, tmp_path / "run", **{"model": "yolo11n.yaml", **options})
    assert not (tmp_path / "run").exists()
