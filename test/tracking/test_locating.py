from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from bottle_perception import Boxes, open_recording
from bottle_perception.recordings import transforms
from bottle_perception.recordings.demo import scenes
from bottle_perception.recordings.demo.render import colour_image
from bottle_perception.recordings.frames import Depth, Intrinsics
from bottle_perception.tracking.locating import locate
from support.bags import Messages
from support.truth import depth_beside, surface

COLOUR, DEEP = Intrinsics(1280, 720, 910, 905, 650, 350), Intrinsics(640, 480, 385, 385, 320, 240)
BOX = Boxes.of([800, 400, 950, 450])


@pytest.mark.parametrize(("blank", "limit"), [(False, 0.005), (True, 0.05)])
def test_the_demos_bottles_are_where_the_renderer_put_them(blank, limit):
    (scene, cameras), errors = scenes.drive(12), []
    for camera in cameras:
        xyxy = colour_image(scene, camera)[1]
        places = locate(Boxes.of(xyxy), camera.lens, depth_beside(scene, camera, blank))
        pairs = zip(places, surface(scene, camera, xyxy), strict=True)
        errors += [np.linalg.norm(place.position - true) for place, true in pairs if np.linalg.norm(true) < 1.8]
    assert len(errors) > 8
    assert np.percentile(errors, 75) < limit


@pytest.mark.parametrize("seed", range(12))
def test_any_mount_lens_and_slanted_wall(seed):
    """The oracle is OpenCV's projection, which runs the other way."""
    rng, mount = np.random.default_rng(seed), np.eye(4)
    mount[:3, :3], mount[:3, 3] = Rotation.from_rotvec(rng.normal(0, 0.03, 3)).as_matrix(), rng.normal(0, 0.04, 3)
    colour = COLOUR._replace(distortion=(*rng.normal(0, 0.03, 2), 0, 0, 0))
    point, normal = np.array([*rng.uniform(-0.4, 0.4, 2), 1.5]), np.array([*rng.normal(0, 0.4, 2), 1])
    pixel = cv2.projectPoints(point[None], np.zeros(3), np.zeros(3), colour.matrix, np.array(colour.distortion))[0]
    rays = np.dstack([*np.meshgrid(np.arange(640), np.arange(480)), np.ones((480, 640))]) @ np.linalg.inv(DEEP.matrix).T
    metres = ((point - mount[:3, 3]) @ normal / (rays @ mount[:3, :3].T @ normal)).astype(np.float32)
    (place,) = locate(
        Boxes.of(np.tile(pixel.ravel(), 2) + 0.5 + (-60, -20, 60, 20)), colour, Depth(0, metres.view, DEEP, mount)
    )
    np.testing.assert_allclose(place.position, point, atol=0.004)
    np.testing.assert_allclose(place.size[:2], (120 / 910 * 1.5, 40 / 905 * 1.5), rtol=0.05)
    assert np.linalg.eigvalsh(place.covariance).min() > 0


def test_no_evidence_gives_no_position():
    def found(metres, *limits):
        return locate(BOX, COLOUR, Depth(0, np.asarray(metres, np.float32).view, DEEP), *limits)[0]

    wall = np.full((480, 640), 1.5)
    hole = wall.copy()
    hole[258:285, 380:450] = 0
    assert 1.45 < found(hole).position[2] < 1.5 == found(wall).position[2] == found(wall[::2, ::2]).position[2]
    assert np.trace(found(hole).covariance) > np.trace(found(wall).covariance)
    clutter = np.random.default_rng(0).uniform(0.3, 5, hole.shape) * (hole > 0)
    assert [found(wall * 0), found(clutter), found(wall, (0.2, 1.0)), found(wall, (2.0, 5.0))] == [None] * 4
    assert locate(BOX, None, None) == [None]


@pytest.mark.parametrize("seed", range(10))
def test_quaternions_as_scipy_has_them(seed):
    turn = Rotation.random(random_state=seed) if seed else Rotation.identity()
    parts = {"rotation": zip("xyzw", turn.as_quat(), strict=True), "translation": zip("xyz", (1, 2, 3), strict=True)}
    matrix = transforms.of_message(SimpleNamespace(**{key: SimpleNamespace(**dict(v)) for key, v in parts.items()}))
    np.testing.assert_allclose(matrix[:3], np.c_[turn.as_matrix(), (1, 2, 3)], atol=1e-9)
    np.testing.assert_allclose(
        Rotation.from_quat(transforms.quaternion(matrix)).as_matrix(), turn.as_matrix(), atol=1e-6
    )


def test_a_drivers_bag_has_its_mount_in_tf_static(tmp_path):
    bag = Messages().camera(2)
    for topic, message in bag.entries:
        message.header.frame_id = topic.split("/")[2]

    def step(child, x):
        parts = bag.make("geometry_msgs/Vector3", x, 0, 0), bag.make("geometry_msgs/Quaternion", 0, 0, 0, 1)
        return bag.make(
            "geometry_msgs/TransformStamped", bag.header(0), child, bag.make("geometry_msgs/Transform", *parts)
        )

    bag.entries.append(("/tf_static", bag.make("tf2_msgs/TFMessage", [step("depth", 0.07), step("color", 0.01)])))
    frame = next(open_recording(bag.write(tmp_path / "bag")).frames(depth=True))
    np.testing.assert_allclose(frame.depth.to_colour[:3, 3], (0.06, 0, 0))
