"""Frames from a live RealSense camera, or from the SDK's playback of a file as if it were one."""

from __future__ import annotations

import itertools
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bottle_perception.errors import InputError
from bottle_perception.pixels import RawImage, decode_raw
from bottle_perception.recordings import transforms
from bottle_perception.recordings.frames import SECOND_NS, Depth, Frame, Intrinsics

WAIT_MS = 100
RETRY_S = 0.5
SILENT_S = 2.0  # Then the camera is opened anew.


class Settings(NamedTuple):
    serial: str = ""
    profile: str = "1280x720x30"
    depth_profile: str = "848x480x30"  # Empty for none.
    exposure: float = 0.0  # In the SDK's units. 0 is automatic.
    playback: str = ""


def import_sdk() -> Any:
    try:
        return import_module("pyrealsense2")
    except ImportError as error:
        raise InputError(
            f"The RealSense SDK does not load ({error}). Install libusb-1.0-0 and pyrealsense2."
        ) from error


def live_frames(settings: Settings) -> Iterator[Frame | str]:
    """Without end. While no frame comes it gives the reason, several times a second, and opens the camera again."""
    rs, numbers, last_ns = import_sdk(), itertools.count(), 0
    config, context = _config(rs, settings), rs.context()
    while True:
        pipeline = rs.pipeline(context)
        try:
            if settings.playback:
                config.enable_device_from_file(settings.playback, True)
            elif not _is_plugged_in(rs, context, settings.serial.lstrip("_")):  # `start` would wait 15 s for it.
                raise RuntimeError("it is not plugged in")
            for item in _stream(rs, pipeline, config, settings):
                if isinstance(item, Frame):
                    stamp_ns = item.stamp_ns + (item.stamp_ns == last_ns)
                    item, last_ns = item._replace(number=next(numbers), stamp_ns=stamp_ns), stamp_ns
                yield item
        except RuntimeError as error:
            yield f"The camera cannot be opened: {error}. Check its USB 3 cable, `serial` and `profile`."
            time.sleep(RETRY_S)
        finally:
            with suppress(RuntimeError):
                pipeline.stop()


def expose(rs: Any, sensor: Any, exposure: float, lens: Intrinsics) -> None:
    """Automatic exposure keeps the frame rate, and meters the lower two thirds: the sand, and not the sky."""
    options = {rs.option.enable_auto_exposure: float(not exposure), rs.option.auto_exposure_priority: 0.0}
    for option, value in (options | ({rs.option.exposure: exposure} if exposure else {})).items():
        if sensor.supports(option):
            limits = sensor.get_option_range(option)
            sensor.set_option(option, min(max(value, limits.min), limits.max))
    if not exposure and sensor.is_roi_sensor():
        region = rs.region_of_interest()
        region.min_x, region.min_y, region.max_x, region.max_y = 0, lens.height // 3, lens.width - 1, lens.height - 1
        with suppress(RuntimeError):  # Some firmware refuses it, and then meters the whole picture.
            sensor.as_roi_sensor().set_region_of_interest(region)


def _is_plugged_in(rs: Any, context: Any, serial: str) -> bool:
    return any(not serial or each.get_info(rs.camera_info.serial_number) == serial for each in context.query_devices())


def _config(rs: Any, settings: Settings) -> Any:
    config = rs.config()
    if settings.playback:
        if not Path(settings.playback).is_file():
            raise InputError(f"{settings.playback}: does not exist. Give a RealSense .bag or .db3.")
        return config
    if settings.serial:
        config.enable_device(settings.serial.lstrip("_"))  # realsense-ros users write it with that mark.
    config.enable_stream(rs.stream.color, *_mode(settings.profile, rs.format.rgb8))
    if settings.depth_profile:
        config.enable_stream(rs.stream.depth, *_mode(settings.depth_profile, rs.format.z16))
    return config


def _mode(profile: str, form: Any) -> tuple[int, int, Any, int]:
    if not (found := re.fullmatch(r"(\d{1,4})[x,](\d{1,4})[x,](\d{1,3})", profile.lower().replace(" ", ""))):
        raise InputError(f"{profile!r} is no camera profile. Write it as WIDTHxHEIGHTxFPS, such as 1280x720x30.")
    return int(found[1]), int(found[2]), form, int(found[3])


def _stream(rs: Any, pipeline: Any, config: Any, settings: Settings) -> Iterator[Frame | str]:
    active = pipeline.start(config)
    colour = active.get_stream(rs.stream.color)
    lens, last_number, last_frame = _lens(colour), None, time.monotonic()
    deep = next((stream for stream in active.get_streams() if stream.stream_type() == rs.stream.depth), None)
    if deep:
        mount = deep.get_extrinsics_to(colour)
        depth_lens, to_colour = _lens(deep), transforms.of_sdk(mount.rotation, mount.translation)
    while time.monotonic() - last_frame < SILENT_S:
        arrived, frames = pipeline.try_wait_for_frames(WAIT_MS)
        # A set repeats its colour frame when only the depth is new.
        if not arrived or not (image := frames.get_color_frame()) or image.frame_number == last_number:
            yield "" if time.monotonic() - last_frame < RETRY_S else "The camera sends no frames."
            continue
        if last_number is None and not settings.playback:
            sensors = active.get_device().query_sensors()
            owner = next(s for s in sensors if any(p.stream_type() == rs.stream.color for p in s.get_stream_profiles()))
            expose(rs, owner, settings.exposure, lens)
        last_number, last_frame, stamp_ns = (
            image.frame_number,
            time.monotonic(),
            capture_time(int(image.timestamp * 1e6)),
        )
        data = np.asanyarray(image.get_data()).reshape(-1).view(np.uint8)
        raw = RawImage(colour.format().name, image.width, image.height, image.stride_in_bytes, data)
        depth = None
        if deep and (ranges := frames.get_depth_frame()):
            metres = np.multiply(np.asanyarray(ranges.get_data()), ranges.get_units(), dtype=np.float32)
            depth = Depth(stamp_ns, metres.view, depth_lens, to_colour)
        yield Frame(0, stamp_ns, partial(decode_raw, raw._replace(data=data.copy())), lens, depth)


def capture_time(stamp_ns: int) -> int:
    """A camera's own time where that is on this machine's clock, and otherwise now."""
    now = time.time_ns()
    return stamp_ns if 0 <= now - stamp_ns < SECOND_NS else now


def _lens(stream: Any) -> Intrinsics:
    lens = stream.as_video_stream_profile().get_intrinsics()
    model = "equidistant" if "kannala" in lens.model.name else "plumb_bob"
    return Intrinsics(lens.width, lens.height, lens.fx, lens.fy, lens.ppx, lens.ppy, model, tuple(lens.coeffs))
