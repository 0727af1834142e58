import numpy as np
import pytest

from bottle_perception.boxes import Boxes, iou, match, to_centred, to_corners


def test_iou_agrees_with_pycocotools():
    mask = pytest.importorskip("pycocotools.mask")
    rng = np.random.default_rng(0)
    first, second = rng.uniform(1, 50, (40, 4)), rng.uniform(1, 50, (30, 4))
    corners = [np.hstack([rows[:, :2], rows[:, :2] + rows[:, 2:]]) for rows in (first, second)]
    np.testing.assert_allclose(iou(*corners), mask.iou(first, second, [0] * 30), atol=1e-12)


def test_boxes_without_area_overlap_nothing():
    point = np.array([[3.0, 3, 3, 3]])
    assert iou(point, point).tolist() == [[0]]


def test_centres_and_corners_round_trip():
    centred = np.random.default_rng(1).uniform(0, 100, (50, 4))
    np.testing.assert_allclose(to_centred(to_corners(centred)), centred)


def test_the_better_score_takes_the_truth_and_classes_never_mix():
    truth = Boxes.of([[0, 0, 10, 10]])
    found = Boxes.of([[0, 0, 10, 10], [0, 0, 10, 7], [0, 0, 10, 10]], [0.5, 0.9, 1.0], [0, 0, 1])
    assert match(found, truth, np.array([0.5, 0.8])).tolist() == [[-1, 0, -1], [0, -1, -1]]
