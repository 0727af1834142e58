"""Opens a dataset's images as the trainer sees them: upright, and in RGB."""

from __future__ import annotations

import io
import os
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from bottle_perception.errors import InputError
from bottle_perception.files import MAX_FILE_BYTES
from bottle_perception.pixels import USABLE_IMAGE, open_image

JPEG_END = b"\xff\xd9"
ORIENTATION = 274
# For each EXIF orientation, the turn that undoes it.
UPRIGHT = {2: 1, 3: 3, 4: 2, 5: 4, 6: 5, 7: 7, 8: 6}
TURNS = ("", "mirrored", "flipped", "upside down", "transposed", "turned right", "turned left", "turned and flipped")


class BadImageError(InputError):
    def __init__(self, kind: str, detail: str) -> None:
        super().__init__(detail)
        self.kind = kind


class Opened(NamedTuple):
    rgb: np.ndarray
    size: tuple[int, int]  # The full, upright width and height.
    exif_turn: int


def turned(pixels: np.ndarray, turn: int) -> np.ndarray:
    """One of the eight ways to lay a picture down. Bit 4 swaps the axes; then 1 mirrors and 2 flips."""
    pixels = pixels.swapaxes(0, 1) if turn & 4 else pixels
    return pixels[:: -1 if turn & 2 else 1, :: -1 if turn & 1 else 1]


def turned_boxes(xyxy: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """Boxes, in shares, each on a picture that was `turned`."""
    corners, turns = xyxy.reshape(-1, 2, 2), turns[:, None, None]
    corners = np.where(turns & 4, corners[..., ::-1], corners)
    return np.sort(np.where(turns & np.array([1, 2]), 1 - corners, corners), axis=1).reshape(-1, 4)


def lacks_end(data: bytes) -> bool:
    return data.startswith(b"\xff\xd8") and not data.endswith(JPEG_END)


def image_bytes(path: Path) -> bytes:
    """Raises `BadImageError`."""
    try:
        with open(path, "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise BadImageError("unreadable_image", f"is over the limit of {MAX_FILE_BYTES >> 20} MB.")
            return file.read()
    except (FileNotFoundError, ValueError) as error:
        raise BadImageError("missing_image", "does not exist.") from error
    except OSError as error:
        raise BadImageError("unreadable_image", f"cannot be read ({error.strerror}).") from error


def decode(data: bytes, least_side: int | None = None) -> Opened:
    """A JPEG is decoded at the smallest scale that keeps `least_side`, which is much faster. Raises `BadImageError`."""
    image, turn, size = _header(io.BytesIO(data))
    try:
        if least_side:
            image.draft("RGB", (least_side, least_side))
        if image.mode.startswith("I"):  # Converting would clip 16 bits instead of scaling them.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        rgb = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    except Exception as error:  # Each decoder has errors of its own.
        raise BadImageError("truncated_image", "is cut off or damaged.") from error
    return Opened(np.ascontiguousarray(turned(rgb, turn)), size, turn)


def read_image(path: Path, least_side: int | None = None) -> Opened:
    try:
        return decode(image_bytes(path), least_side)
    except BadImageError as error:
        raise BadImageError(error.kind, f"{path}: {error} Run `audit` on its dataset.") from error


def read_square(path: Path, side: int) -> np.ndarray:
    return squared(read_image(path, side).rgb, side)


def squared(rgb: np.ndarray, side: int) -> np.ndarray:
    return cv2.resize(rgb, (side, side), interpolation=cv2.INTER_AREA)


def image_size(path: Path) -> tuple[int, int]:
    """The upright width and height, from the header alone."""
    try:
        with open(path, "rb") as file:
            return _header(file)[2]
    except (OSError, BadImageError) as error:
        raise InputError(f"{path}: cannot be opened as an image. Run `audit` on its dataset.") from error


def _header(file: io.BytesIO | io.BufferedReader) -> tuple[Image.Image, int, tuple[int, int]]:
    try:
        image = open_image(file)
        # Pillow turns a TIFF itself, and would decode a whole PNG to look for a late tag.
        turn = UPRIGHT.get(image.getexif().get(ORIENTATION, 1), 0) if "exif" in image.info else 0
    except Exception as error:
        raise BadImageError("unreadable_image", f"is no {USABLE_IMAGE}.") from error
    return image, turn, image.size[::-1] if turn & 4 else image.size
