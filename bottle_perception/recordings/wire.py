"""Serialised ROS messages, as bags store them and as DDS delivers them."""

from __future__ import annotations

import re
import struct
from functools import cache
from typing import Any

import cv2
import numpy as np
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_typestore
from rosbags.typesys.store import Typestore

from bottle_perception.errors import BadFrameError
from bottle_perception.pixels import Picture, RawImage, decode_compressed, decode_file, decode_raw
from bottle_perception.recordings.containers.container import DamageError, unpack
from bottle_perception.recordings.frames import SECOND_NS, Intrinsics

IMAGE_KINDS = ("Image", "CompressedImage")
PACKAGES = {"String": "std_msgs", "Float32": "std_msgs", "Transform": "geometry_msgs", "TFMessage": "tf2_msgs"}
SDK_PACKED = re.compile(r"(\w+); zstd; (\d+)x(\d+) step=(\d+)")  # RealSense formats that PNG cannot hold.
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
DEPTH_HEADER = struct.Struct("<iff")  # Before a compressedDepth PNG: a format, and two terms for inverse depth.
MALFORMED = (SerdeError, DamageError, AssertionError, ValueError, IndexError, struct.error)


@cache
def typestore(ros1: bool) -> Typestore:
    return get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)


def deserialise(data: bytes | memoryview, kind: str, ros1: bool = False) -> Any:
    """A message whose arrays are views of `data`. Raises `BadFrameError`."""
    name = f"{PACKAGES.get(kind, 'sensor_msgs')}/msg/{kind}"
    view = memoryview(data)
    try:
        if ros1:
            return typestore(ros1).deserialize_ros1(_without_depth_units(view) if kind == "Image" else view, name)
        return typestore(ros1).deserialize_cdr(unpack("zstd", view) if view[:4] == ZSTD_MAGIC else view, name)
    except MALFORMED as error:
        raise BadFrameError(f"it is not a whole {kind} message") from error


def serialise_image(stamp_ns: int, frame_id: str, pixels: np.ndarray, encoding: str) -> bytes:
    """A `sensor_msgs/Image` for DDS. The pixels are its last field, so they are copied only once."""
    store, pixels = typestore(False), np.ascontiguousarray(pixels)
    stamp = store.types["builtin_interfaces/msg/Time"](*divmod(stamp_ns, SECOND_NS))
    header = store.types["std_msgs/msg/Header"](stamp, frame_id)
    fields = (header, *pixels.shape[:2], encoding, 0, pixels.nbytes // len(pixels), np.empty(0, np.uint8))
    start = store.serialize_cdr(store.types["sensor_msgs/msg/Image"](*fields), "sensor_msgs/msg/Image")
    return b"".join([start[:-4], struct.pack("=I", pixels.nbytes), pixels.data])


def stamp_of(message: Any) -> int:
    return int(message.header.stamp.sec) * SECOND_NS + int(message.header.stamp.nanosec)


def encoding_of(message: Any) -> str:
    """In lower case. A compressed image gives its whole format, which starts with the original encoding."""
    return str(message.format if hasattr(message, "format") else message.encoding).lower()


def picture_of(message: Any) -> Picture:
    if not hasattr(message, "format"):
        return decode_raw(_raw_image(message))
    if packed := SDK_PACKED.fullmatch(message.format):
        try:
            data = np.frombuffer(unpack("zstd", memoryview(message.data)), np.uint8)
        except DamageError as error:
            raise BadFrameError("its compressed pixels are damaged") from error
        return decode_raw(RawImage(packed[1], int(packed[2]), int(packed[3]), int(packed[4]), data))
    picture = decode_compressed(message.data)
    # image_transport names the channel order that it gave to OpenCV.
    return Picture(picture.pixels, "rgb8") if encoding_of(message).endswith("compressed rgb8") else picture


def metres_of(message: Any, unit: float) -> np.ndarray:
    """A depth image in metres. `unit` is the metres in one step of an integer image."""
    is_float = encoding_of(message).startswith("32f")
    if not hasattr(message, "format"):
        values = _raw_image(message).rows(1, "f4" if is_float else "u2")[..., 0]
    else:
        skip = DEPTH_HEADER.size if "compresseddepth" in encoding_of(message) else 0
        values = decode_file(message.data[skip:], cv2.IMREAD_ANYDEPTH)
        if skip and is_float:
            _, a, b = DEPTH_HEADER.unpack_from(message.data)
            values = np.divide(a, values - b, out=np.zeros(values.shape), where=values > 0)
    if is_float:
        return np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    return np.multiply(values, unit, dtype=np.float32)


def intrinsics_of(message: Any, ros1: bool) -> Intrinsics:
    k, distortion = (message.K, message.D) if ros1 else (message.k, message.d)
    fx, _, cx, _, fy, cy = k[:6].tolist()
    model = ros_model_name(message.distortion_model)
    return Intrinsics(message.width, message.height, fx, fy, cx, cy, model, tuple(distortion.tolist()))


def ros_model_name(model: str) -> str:
    """Name the RealSense SDK's distortion models as realsense-ros does."""
    if model.startswith("Kannala"):
        return "equidistant"
    return "plumb_bob" if model == "None" or "Brown" in model else model


def _raw_image(message: Any) -> RawImage:
    big_endian = bool(message.is_bigendian)
    return RawImage(message.encoding, message.width, message.height, message.step, message.data, big_endian)


def _without_depth_units(data: memoryview) -> memoryview:
    """Newer RealSense SDKs end an image with a float that its stated type does not have."""
    at = 12
    for fixed_after in (8, 5, 0):  # The frame's name, the encoding and the pixels are sized.
        at += 4 + struct.unpack_from("<I", data, at)[0] + fixed_after
    return data[:at]
