"""Turns a camera's bytes into pixels, without a copy where the layout allows."""

from __future__ import annotations

import io
import math
import warnings
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np
from PIL import Image

from bottle_perception.errors import BadFrameError

FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")
MAX_PIXELS = 150_000_000
USABLE_IMAGE = f"{', '.join(FORMATS)} image of up to {MAX_PIXELS // 10**6} megapixels"
# The layouts that are used as they lie: channels, and OpenCV's conversion to RGB.
PLAIN = {
    "rgb8": (3, None),
    "bgr8": (3, cv2.COLOR_BGR2RGB),
    "rgba8": (4, cv2.COLOR_RGBA2RGB),
    "bgra8": (4, cv2.COLOR_BGRA2RGB),
    "mono8": (1, cv2.COLOR_GRAY2RGB),
}
# Other names that the RealSense SDK and ROS have for the same bytes.
ALIASES = {
    "8uc1": "mono8", "y8": "mono8", "raw8": "mono8", "8uc3": "bgr8", "8uc4": "bgra8",
    "16uc1": "mono16", "y16": "mono16", "raw16": "bayer_grbg16",
    "yuv422": "uyvy", "yuv422_yuy2": "yuyv", "yuy2": "yuyv",
}  # fmt: skip
PACKED_YUV = {"yuyv": cv2.COLOR_YUV2RGB_YUY2, "uyvy": cv2.COLOR_YUV2RGB_UYVY}
# OpenCV names a Bayer pattern by its second row.
BAYER = {
    "rggb": cv2.COLOR_BayerBG2RGB,
    "bggr": cv2.COLOR_BayerRG2RGB,
    "gbrg": cv2.COLOR_BayerGR2RGB,
    "grbg": cv2.COLOR_BayerGB2RGB,
}

warnings.filterwarnings("ignore", module=r"PIL\.")  # Its remarks on odd files are findings here, or harmless.


class UnknownEncodingError(BadFrameError):
    """The bytes may be fine, but their layout is none of those known here."""


class Picture(NamedTuple):
    """8-bit pixels as rows, columns and channels, in one of the `PLAIN` encodings."""

    pixels: np.ndarray
    encoding: str = "rgb8"

    @property
    def size(self) -> tuple[int, int]:
        """Height and width."""
        return self.pixels.shape[0], self.pixels.shape[1]

    def rgb(self) -> np.ndarray:
        conversion = PLAIN[self.encoding][1]
        return self.pixels if conversion is None else cv2.cvtColor(self.pixels, conversion)


class RawImage(NamedTuple):
    """The fields of a `sensor_msgs/Image`. `step` is the bytes in a row, with any padding."""

    encoding: str
    width: int
    height: int
    step: int
    data: np.ndarray
    big_endian: bool = False

    def rows(self, channels: int, kind: str = "u1") -> np.ndarray:
        """A view of the pixels."""
        dtype = np.dtype((">" if self.big_endian else "<") + kind)
        pixel = channels * dtype.itemsize
        if not 0 < self.width * pixel <= self.step or not 0 < self.height * self.step <= len(self.data):
            size = f"{self.width}x{self.height} {self.encoding}"
            raise BadFrameError(f"{len(self.data)} bytes in rows of {self.step} are no {size} image")
        return np.ndarray((self.height, self.width, channels), dtype, self.data, 0, (self.step, pixel, dtype.itemsize))


def decode_raw(image: RawImage) -> Picture:
    """Raises `BadFrameError` if the sizes do not fit, or `UnknownEncodingError`."""
    name = ALIASES.get(image.encoding.lower(), image.encoding.lower())
    try:
        if name in PLAIN:
            return Picture(image.rows(PLAIN[name][0]), name)
        if name in PACKED_YUV:
            return Picture(cv2.cvtColor(image.rows(2), PACKED_YUV[name]))
        if name in ("nv12", "m420", "y411"):
            return Picture(cv2.cvtColor(_as_nv12(image, name), cv2.COLOR_YUV2RGB_NV12))
        if name == "mjpeg":
            return decode_compressed(image.data)
        if name == "mono16":
            return Picture(_high_bytes(image), "mono8")
        if name == "raw10":  # Four high bytes, then one that holds their low bits.
            mosaic = image._replace(width=image.width // 4).rows(5)[..., :4].reshape(image.height, image.width)
            return Picture(cv2.cvtColor(mosaic, BAYER["grbg"]))
        if name.startswith("bayer_") and name[6:10] in BAYER:
            mosaic = _high_bytes(image) if name.endswith("16") else image.rows(1)
            return Picture(cv2.cvtColor(mosaic, BAYER[name[6:10]]))
    except (cv2.error, ValueError) as error:
        raise BadFrameError(f"its bytes are no {image.width}x{image.height} {image.encoding} image") from error
    raise UnknownEncodingError(f"its encoding, {image.encoding!r}, is unknown")


def decode_compressed(data: np.ndarray) -> Picture:
    """A JPEG, PNG or other image file, turned upright by its EXIF tag."""
    return Picture(decode_file(data, cv2.IMREAD_COLOR), "bgr8")


def open_image(file: BinaryIO) -> Image.Image:
    """Only its header is read, so one that is too large costs no memory. Raises `BadFrameError`."""
    with suppress(Exception):  # Each decoder has errors of its own.
        if math.prod((image := Image.open(file, formats=FORMATS)).size) <= MAX_PIXELS:
            return image
    raise BadFrameError(f"it is no {USABLE_IMAGE}")


def decode_file(data: np.ndarray, flags: int) -> np.ndarray:
    open_image(io.BytesIO(data.data))
    with suppress(cv2.error):
        if (pixels := cv2.imdecode(data, flags)) is not None:
            return pixels
    raise BadFrameError("it is not a whole image")


def _high_bytes(image: RawImage) -> np.ndarray:
    values = image.rows(1, "u2")
    # A 10-bit sensor may fill only the low bits of a RAW16 frame.
    shift = 2 if image.encoding.lower() == "raw16" and values.max() < 1024 else 8
    return (values >> shift).astype(np.uint8)


def _as_nv12(image: RawImage, name: str) -> np.ndarray:
    """Rearrange 4:2:0 data into a plane of Y above a plane of interleaved U and V."""
    width, height = image.width, image.height
    # The SDK states a step that counts the colour bytes too, so the length is what shows padding.
    step = image.step if len(image.data) >= image.step * height * 3 // 2 else width
    lines = image._replace(height=height * 3 // 2, step=step).rows(1)[..., 0]
    if name == "m420":  # Two lines of Y, then one of U and V.
        triples = lines.reshape(-1, 3, width)
        return np.vstack([triples[:, :2].reshape(height, width), triples[:, 2]])
    if name == "y411":  # U Y Y V Y Y for each square of four pixels.
        squares = lines.reshape(height // 2, width // 2, 2, 3)
        luma = squares[..., 1:].transpose(0, 2, 1, 3).reshape(height, width)
        return np.vstack([luma, squares[..., 0].reshape(-1, width)])
    return lines
