import cv2
import numpy as np
import pytest

from bottle_perception.errors import BadFrameError
from bottle_perception.pixels import ALIASES, PLAIN, RawImage, decode_raw

RGB = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)


def raw(encoding, pixels, width=8, height=6, padding=0, **options):
    lines = np.pad(pixels.reshape(len(pixels), -1).view(np.uint8), ((0, 0), (0, padding)))
    return RawImage(encoding, width, height, lines.shape[1], lines.ravel(), **options)


@pytest.mark.parametrize("padding", [0, 5])
@pytest.mark.parametrize(
    ("encoding", "order"), [("rgb8", [0, 1, 2]), ("BGR8", [2, 1, 0]), ("rgba8", [0, 1, 2, 0]), ("bgra8", [2, 1, 0, 1])]
)
def test_common_encodings_are_views(encoding, order, padding):
    image = raw(encoding, np.ascontiguousarray(RGB[..., order]), padding=padding)
    picture = decode_raw(image)
    assert np.shares_memory(picture.pixels, image.data)
    np.testing.assert_array_equal(picture.rgb(), RGB)


@pytest.mark.parametrize("big_endian", [False, True])
def test_sixteen_bit_grey_keeps_its_high_byte(big_endian):
    values = (RGB[..., 0].astype(np.uint16) * 256 + 7).astype(">u2" if big_endian else "<u2")
    np.testing.assert_array_equal(decode_raw(raw("Y16", values, big_endian=big_endian)).rgb()[..., 1], RGB[..., 0])


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_bayer_patterns_give_their_colour(pattern):
    colour = {"r": 200, "g": 120, "b": 40}
    mosaic = np.tile(np.array([colour[letter] for letter in pattern], np.uint8).reshape(2, 2), (3, 4))
    assert decode_raw(raw(f"bayer_{pattern}8", mosaic)).rgb()[3, 3].tolist() == [200, 120, 40]


def test_ten_bit_mosaics():
    mosaic = np.tile(np.array([[120, 200], [40, 120]], np.uint8), (3, 4))
    packed = np.pad(mosaic.reshape(6, 2, 4), ((0, 0), (0, 0), (0, 1)))
    for image in (raw("RAW10", packed), *(raw("RAW16", mosaic.astype(np.uint16) << shift) for shift in (2, 8))):
        assert decode_raw(image).rgb()[3, 3].tolist() == [200, 120, 40]


def test_the_420_layouts_agree_with_planar_yuv():
    planar = cv2.cvtColor(RGB, cv2.COLOR_RGB2YUV_I420)
    y, (u, v) = planar[:6], planar[6:].reshape(2, 3, 4)
    uv = np.dstack([u, v]).reshape(3, 8)
    layouts = {
        "NV12": np.vstack([y, uv]),
        "M420": np.vstack([line for row in range(3) for line in (y[2 * row], y[2 * row + 1], uv[row])]),
        "Y411": np.dstack([u, y[::2, ::2], y[::2, 1::2], v, y[1::2, ::2], y[1::2, 1::2]]),
    }
    for name, data in layouts.items():
        for step in (8, 12):
            picture = decode_raw(RawImage(name, 8, 6, step, data.ravel()))
            np.testing.assert_array_equal(picture.rgb(), cv2.cvtColor(planar, cv2.COLOR_YUV2RGB_I420))


def test_any_sizes_give_a_picture_or_a_bad_frame():
    rng = np.random.default_rng(1)
    names = [*PLAIN, *ALIASES, "nv12", "m420", "y411", "mjpeg", "raw10", "bayer_rggb8", "nonsense"]
    pictures = 0
    for _ in range(3000):
        width, height, step = rng.integers(0, (9, 9, 40)).tolist()
        try:
            rgb = decode_raw(
                RawImage(str(rng.choice(names)), width, height, step, np.ones(rng.integers(300), np.uint8))
            ).rgb()
        except BadFrameError:
            continue
        pictures += 1
        assert rgb.shape == (height, width, 3)
    assert pictures > 300
