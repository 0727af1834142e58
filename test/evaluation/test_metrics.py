import numpy as np
import pytest

from bottle_perception import Boxes, InputError
from bottle_perception.evaluation.matching import judge, pair_classes
from bottle_perception.evaluation.metrics import SEED, evaluate, time_blocks


def random_images(seed, count=25):
    """Whole-pixel boxes and two-digit scores, so that ties are common. Class 2 has no truth."""
    rng = np.random.default_rng(seed)
    images = []
    for _ in range(count):
        corners = rng.integers(0, 30, (rng.integers(0, 6), 2))
        xyxy = np.hstack([corners, corners + rng.integers(6, 20, corners.shape)])
        truth = Boxes.of(xyxy, classes=rng.integers(0, 2, len(xyxy)))
        size = 250 if rng.random() < 0.05 else rng.integers(0, 12)
        source = truth[rng.integers(0, len(truth), size)] if len(truth) else Boxes.of([[0, 0, 9, 9]] * size)
        classes = np.where(rng.random(size) < 0.85, source.classes, rng.integers(0, 3, size))
        images.append(
            (Boxes.of(source.xyxy + rng.integers(-2, 3, (size, 4)), rng.random(size).round(2), classes), truth)
        )
    return images


def coco_figures(images):
    coco, cocoeval = pytest.importorskip("pycocotools.coco"), pytest.importorskip("pycocotools.cocoeval")
    sets = []
    for side in (1, 0):
        entries = [
            {
                "image_id": number,
                "category_id": key,
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "score": score,
                "area": 1,
                "iscrowd": 0,
            }
            for number, pair in enumerate(images)
            for (x1, y1, x2, y2), score, key in zip(pair[side].xyxy, pair[side].scores, pair[side].classes, strict=True)
        ]
        sets.append(coco.COCO())
        sets[-1].dataset = {
            "images": [{"id": number} for number in range(len(images))],
            "categories": [{"id": key} for key in range(3)],
            "annotations": [{**entry, "id": key} for key, entry in enumerate(entries, 1)],
        }
        sets[-1].createIndex()
    run = cocoeval.COCOeval(*sets, "bbox")
    run.evaluate()
    run.accumulate()
    run.summarize()
    return run.stats[1], run.stats[0]


@pytest.mark.parametrize("seed", range(12))
def test_ap_agrees_with_pycocotools(seed):
    images = random_images(seed)
    metrics = evaluate([judge(*pair) for pair in images], 0.25, draws=0)
    assert (metrics["map50"], metrics["map50_95"]) == pytest.approx(coco_figures(images), abs=1e-9)


def test_intervals_are_those_of_really_resampling_the_groups():
    rng = np.random.default_rng(0)
    images = [
        judge(Boxes.of(found.xyxy, rng.random(len(found)), found.classes), truth) for found, truth in random_images(3)
    ]
    groups = time_blocks(len(images))
    repeats = np.random.default_rng(SEED).multinomial(5, np.full(5, 0.2), 30)
    draws = [evaluate([images[n] for n in np.repeat(range(25), counts[groups])], 0.25, draws=0) for counts in repeats]
    for name, interval in evaluate(images, 0.25, groups, draws=30)["intervals"].items():
        assert interval == pytest.approx(np.percentile([draw[name] for draw in draws], (2.5, 97.5)))


def test_the_operating_point():
    truth = Boxes.of([[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]])
    found = Boxes.of([[0, 0, 10, 10], [0, 0, 10, 9], [20, 0, 30, 10]], [0.9, 0.25, 0.2])
    metrics = evaluate([judge(found, truth)], 0.25)
    assert [metrics[key] for key in ("true_positives", "false_positives", "misses")] == [1, 1, 2]
    assert (metrics["precision"], metrics["recall"]) == pytest.approx((1 / 2, 1 / 3))
    assert metrics["intervals"]["recall"] is None


@pytest.mark.parametrize("images", [[], [judge(Boxes.of(), Boxes.of())] * 4])
def test_nothing_to_measure_is_no_score(images):
    metrics = evaluate(images, 0.25, time_blocks(len(images)))
    assert [metrics[key] for key in ("map50", "map50_95", "precision", "recall")] == [None] * 4


def test_classes_pair_by_name_or_as_the_only_ones():
    assert pair_classes({39: "bottle", 41: "cup"}, {0: "Can", 1: "Bottle"}, "labels") == {1: 39}
    assert pair_classes({0: "bottle"}, {3: "botella"}, "labels") == {3: 0}
    with pytest.raises(InputError, match="HDPE, PET"):
        pair_classes({0: "bottle"}, {0: "HDPE", 1: "PET"}, "labels")
