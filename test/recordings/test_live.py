"""The camera, through the RealSense SDK's playback and its software devices."""

import time
from itertools import islice

import numpy as np
import pytest

from bottle_perception import InputError, open_recording
from bottle_perception.recordings.frames import Intrinsics
from bottle_perception.recordings.live import Settings, expose, live_frames

rs = pytest.importorskip("pyrealsense2", exc_type=ImportError)


def frames_of(items):
    return (item for item in items if not isinstance(item, str))


def test_it_waits_for_its_camera_and_then_gives_its_frames(drive, tmp_path):
    (file := tmp_path / "camera.bag").touch()
    items = live_frames(Settings(playback=str(file)))
    assert "cannot be opened" in next(items)
    file.unlink()
    file.symlink_to(drive / "demo.bag")
    frames = list(islice(frames_of(items), 30))  # More than the file holds.
    items.close()
    assert [frame.number for frame in frames] == list(range(30))
    assert (np.diff([frame.stamp_ns for frame in frames]) > 0).all()
    assert abs(frames[-1].stamp_ns - time.time_ns()) < 5e9
    recorded = {frame.read().pixels.tobytes(): frame for frame in open_recording(drive / "demo.bag").frames(depth=True)}
    live = next(frame for frame in frames if frame.depth)
    assert all(frame.read().pixels.tobytes() in recorded for frame in frames)
    np.testing.assert_allclose(live.depth.to_colour[:3, 3], (0.015, 0, 0))
    assert (live.intrinsics.fx, live.depth.intrinsics.fx, 0.3 < live.depth.read()[-1, 0] < 1.5) == (910, 425, True)


@pytest.mark.parametrize(("wanted", "automatic", "exposure"), [(0, 1, 156), (20, 0, 20), (1e6, 0, 10_000)])
def test_exposure(wanted, automatic, exposure):
    sensor = (camera := rs.software_device()).add_sensor("RGB Camera")
    for option, limits in ((rs.option.enable_auto_exposure, (0, 1, 1, 1)), (rs.option.exposure, (1, 10_000, 1, 156))):
        span = rs.option_range()
        span.min, span.max, span.step, span.default = limits
        sensor.add_option(option, span, True)
    expose(rs, camera.query_sensors()[0], wanted, Intrinsics(64, 48, 1, 1, 1, 1))
    assert (sensor.get_option(rs.option.enable_auto_exposure), sensor.get_option(rs.option.exposure)) == (
        automatic,
        exposure,
    )


def test_a_wrong_profile_is_explained():
    with pytest.raises(InputError, match="1280x720x30"):
        next(live_frames(Settings(profile="HD")))


def test_an_absent_camera_is_named_as_the_cause():
    assert "not plugged in" in next(live_frames(Settings(serial="000")))
