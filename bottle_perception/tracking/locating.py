"""From boxes and depth to metres in the colour camera's optical frame: x right, y down, z forward."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from bottle_perception.boxes import Boxes
from bottle_perception.errors import BadFrameError
from bottle_perception.recordings.frames import Depth, Intrinsics

RANGE_M = (0.15, 6.0)
MOST_SAMPLES = 40  # Along each side of a patch of depth.
CENTRE = 0.12  # How far from the box's centre depth is taken, as a share of its shorter side.
DEPTH_NOISE = 0.004  # Metres at 1 m. A stereo camera's grows with the square of the range.
STEEP = 0.7  # From this sine of the angle to the ground on, a box tells nothing of its object's height.
STEEP_LIFT_M = 0.035  # Halfway between a crushed bottle and a whole one.
HEIGHT_NOISE_M = 0.008
LEAST_SLOPE = 0.04  # The sine of the angle under which a ray meets the ground. Flatter ones say nothing.
LEAST_GROUND = 24  # Points.


class Place(NamedTuple):
    position: np.ndarray  # Of the visible surface, on the ray through the box's centre.
    size: np.ndarray  # Along x and y, and the smaller of those for z.
    covariance: np.ndarray  # Of the position, 3x3.

    def moved(self, transform: np.ndarray) -> Place:
        turn = transform[:3, :3]
        return Place(turn @ self.position + transform[:3, 3], self.size, turn @ self.covariance @ turn.T)


def locate(
    boxes: Boxes, colour: Intrinsics | None, depth: Depth | None, limits: Sequence[float] = RANGE_M
) -> list[Place | None]:
    """None for a box without evidence, or with a range outside `limits`."""
    if len(boxes) and colour and depth and depth.intrinsics and min(colour.fx, depth.intrinsics.fx) > 0:
        try:
            cloud = _Cloud(depth.read(), depth.intrinsics, depth.to_colour, limits[0])
        except BadFrameError:
            return [None] * len(boxes)
        places = (_place(cloud, colour, xyxy) for xyxy in boxes.xyxy)
        return [p if p and limits[0] <= np.linalg.norm(p.position) <= limits[1] else None for p in places]
    return [None] * len(boxes)


def positions(places: Sequence[Place | None]) -> list[list[float] | None]:
    return [place.position.tolist() if place else None for place in places]


class _Cloud:
    """Only the depth pixels near a box are ever turned into points."""

    def __init__(self, metres: np.ndarray, lens: Intrinsics, to_colour: np.ndarray | None, nearest: float) -> None:
        # A decimated image keeps its camera's full-size info.
        gain = np.divide(metres.shape[::-1], (lens.width or metres.shape[1], lens.height or metres.shape[0]))
        self._focal, self._centre = gain * (lens.fx, lens.fy), gain * (lens.cx + 0.5, lens.cy + 0.5) - 0.5
        self._metres, self._lens, self._nearest = metres, lens, max(nearest, 0.05)
        transform = np.eye(4) if to_colour is None else to_colour
        self._turn, self._shift = transform[:3, :3], transform[:3, 3]
        self.pitch = float(1 / self._focal.min())  # The angle of one depth pixel.

    def within(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points whose colour rays (x/z, y/z) lie in a rectangle, and those rays."""
        corners = np.array([[*low, 1], [*high, 1], [low[0], high[1], 1], [high[0], low[1], 1]])
        seen = (np.r_[corners * self._nearest, corners * 1e3] - self._shift) @ self._turn
        pixels = seen[:, :2] / seen[:, 2:].clip(1e-3) * self._focal + self._centre
        size = self._metres.shape[::-1]
        (x1, y1), (x2, y2) = np.clip([pixels.min(axis=0) - 2, pixels.max(axis=0) + 3], 0, size).astype(int)
        step_x, step_y = np.maximum((high - low) * self._focal // MOST_SAMPLES, 1).astype(int)
        patch = self._metres[y1:y2:step_y, x1:x2:step_x]
        rows, columns = np.nonzero(patch > 0)
        flat = (np.c_[x1 + columns * step_x, y1 + rows * step_y] - self._centre) / self._focal
        points = (np.c_[_undistorted(flat, self._lens), np.ones(len(flat))] * patch[rows, columns, None]) @ self._turn.T
        points += self._shift
        rays = points[:, :2] / points[:, 2:].clip(1e-3)
        inside = ((rays >= low) & (rays <= high)).all(axis=1)
        return points[inside], rays[inside]


def _undistorted(flat: np.ndarray, lens: Intrinsics) -> np.ndarray:
    if not len(flat) or not any(lens.distortion):
        return flat
    if lens.model == "equidistant":
        return cv2.fisheye.undistortPoints(flat[None], np.eye(3), np.array(lens.distortion[:4]))[0]
    return cv2.undistortPoints(flat[:, None], np.eye(3), np.array(lens.distortion))[:, 0]


def _place(cloud: _Cloud, colour: Intrinsics, xyxy: np.ndarray) -> Place | None:
    pixels = np.array([xyxy[:2], xyxy[2:], (xyxy[:2] + xyxy[2:]) / 2]) - 0.5  # From pixel edges to centres.
    low, high, middle = _undistorted((pixels - (colour.cx, colour.cy)) / (colour.fx, colour.fy), colour)
    ray, extent = np.append(middle, 1), high - low
    found = _by_surface(cloud, middle, extent.min()) or _by_ground(cloud, low, high, ray)
    if not found:
        return None
    z, doubt = found
    size, along = extent * z, np.outer(ray, ray) / (ray @ ray)
    across = (0.1 * size.mean()) ** 2 * (np.eye(3) - along)
    return Place(ray * z, np.append(size, size.min()), (doubt**2 + (DEPTH_NOISE * z * z) ** 2) * along + across)


def _by_surface(cloud: _Cloud, middle: np.ndarray, shorter: float) -> tuple[float, float] | None:
    """Depth and its doubt, from the box's middle. Its corners show the ground behind, and are never used."""
    reach = max(CENTRE * shorter, 1.1 * cloud.pitch)
    points, rays = cloud.within(middle - reach, middle + reach)
    if len(points) < 3:
        return None
    depths = points[np.argsort(((rays - middle) ** 2).sum(axis=1))[: max(5, len(points) // 4)], 2]
    return float(np.median(depths)), float(depths.std())


def _by_ground(cloud: _Cloud, low: np.ndarray, high: np.ndarray, ray: np.ndarray) -> tuple[float, float] | None:
    """Clear plastic gives no depth. It lies on the ground, though, which is taken to be a plane around it."""
    margin = max(0.5 * (high - low).min(), 6 * cloud.pitch)
    points, rays = cloud.within(low - margin, high + margin)
    around = ((rays < low - cloud.pitch) | (rays > high + cloud.pitch)).any(axis=1)
    if (plane := _plane(rays[around], 1 / points[around, 2])) is None:
        return None
    distance = 1 / np.linalg.norm(plane)  # Of the camera from the ground.
    slope = plane @ ray * distance / np.linalg.norm(ray)
    if slope < LEAST_SLOPE:
        return None
    foot_z = 1 / max(
        plane @ (x, y, 1) for x, y in ((ray[0], high[1]), (ray[0], low[1]), (low[0], ray[1]), (high[0], ray[1]))
    )
    if slope < STEEP:  # From the side, it is as far away as the ground at its foot.
        return float(foot_z), float(HEIGHT_NOISE_M / slope)
    lift = min(STEEP_LIFT_M, (high - low).min() * foot_z / 2)
    return float((1 - lift / distance) / (plane @ ray)), STEEP_LIFT_M / 2


def _plane(rays: np.ndarray, nearness: np.ndarray) -> np.ndarray | None:
    """`p` such that 1/z = p . (x/z, y/z, 1). A stereo camera's noise is even in 1/z. None if it is no plane."""
    if len(rays) < LEAST_GROUND:
        return None
    terms, kept = np.c_[rays, np.ones(len(rays))], np.ones(len(rays), bool)
    for _ in range(4):  # Other litter lies around, too.
        plane, _, rank, _ = np.linalg.lstsq(terms[kept], nearness[kept], rcond=1e-6)
        misfit = np.abs(terms @ plane - nearness)
        kept = misfit <= 2 * np.median(misfit) + 1e-4
    return plane if rank == 3 and np.median(misfit) < 0.05 * np.median(nearness) else None
