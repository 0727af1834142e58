"""Gives detections a place in metres."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from rclpy.node import Node
from vision_msgs.msg import Detection2DArray, Detection3DArray

from bottle_perception.errors import BadFrameError, InputError
from bottle_perception.nodes import messages
from bottle_perception.nodes.camera_input import COLOUR_INFO, DEPTH, DEPTH_INFO, CameraInput
from bottle_perception.nodes.frame_tree import FrameTree
from bottle_perception.nodes.parameters import Spec, declare
from bottle_perception.nodes.spinner import Spinner
from bottle_perception.nodes.status import KEPT, Diagnostics, Facts, Heard, Voice
from bottle_perception.recordings import wire
from bottle_perception.recordings.frames import Depth, Intrinsics
from bottle_perception.tracking.landmarks import Landmarks
from bottle_perception.tracking.locating import locate, positions

PARAMETERS = {
    "min_range": Spec("Metres. Nearer objects get no position.", (0.05, 100.0)),
    "max_range": Spec("Metres. Further objects get no position.", (0.05, 100.0)),
    "target_frame": Spec("The frame of detections_3d, through tf2. Empty means the image's own."),
    "fixed_frames": Spec("Frames in which objects stay put, so that they keep their ids; joined by commas."),
    "compressed": Spec("Read the depth topic's compressedDepth."),
    "lossless": Spec("Wait for each frame's own depth, however long, as the player announces it."),
    "source": Spec("The node that announces the frames: player or camera."),
}
DEPTHS_KEPT = 45  # For a detector that is a second late.
SAME_MOMENT_NS, FURTHEST_NS = 5 * 10**6, 50 * 10**6
DEPTH_WAIT_S, TRANSFORM_WAIT_S = 0.05, 0.2


class Localizer(Node):
    def __init__(self, **options: Any) -> None:
        super().__init__("localizer", **options)
        self._settings = given = declare(self, "localizer", PARAMETERS)
        if given.min_range >= given.max_range:
            raise InputError("The localizer's `min_range` must be below its `max_range`.")
        self._tree = FrameTree(self, required=bool(given.target_frame))
        fixed = given.target_frame.rpartition("/")[2] in given.fixed_frames.replace(",", " ").split()
        self._landmarks = Landmarks() if fixed else None
        self._output = self.create_publisher(Detection3DArray, "detections_3d", KEPT)
        self._voice, self._diagnostics = Voice(self, "localizer"), Diagnostics(self)
        self._waiting: deque[tuple[Detection2DArray, float]] = deque()
        self._depths: deque[Any] = deque(maxlen=DEPTHS_KEPT)
        self._lenses: dict[str, Intrinsics] = {}
        self._mounts: deque[tuple[int, Any]] = deque(maxlen=KEPT.depth)
        self._problem = ""
        Heard(self, given.source, self._on_frame)
        self._inputs = [self._input(topic) for topic in (DEPTH, DEPTH_INFO, COLOUR_INFO)]
        # A robot's old detections are of no use to a localizer that has just restarted.
        self.create_subscription(
            Detection2DArray, "detections", self._on_boxes, KEPT if given.source == "player" else 16
        )
        self.create_timer(0.2, self._refresh)
        self.create_timer(1.0, self._diagnose)

    def run(self, spinner: Spinner) -> None:
        self._refresh()
        self._voice.say("ready")
        spinner.until(self._work)
        self._voice.say("stopping")
        spinner.despite_stop(self._work, 0.3)
        self._voice.deliver()

    def _input(self, topic: str) -> CameraInput:
        def on_message(serialised: bytes) -> None:
            with suppress(BadFrameError):
                message = wire.deserialise(serialised, source.kind)
                if topic == DEPTH:
                    self._depths.append(message)
                else:
                    self._lenses[topic] = wire.intrinsics_of(message, False)

        source = CameraInput(self, topic, on_message, self._settings.lossless, self._settings.compressed, queue=4)
        return source

    def _refresh(self) -> None:
        for source in self._inputs:
            source.refresh()

    def _on_frame(self, stamp_ns: int, facts: Facts) -> None:
        self._mounts.append((stamp_ns, facts.get("depth_to_colour")))

    def _on_boxes(self, message: Detection2DArray) -> None:
        self._waiting.append((message, time.monotonic()))

    def _work(self) -> bool:
        while self._waiting and self._is_due(*self._waiting[0]):
            self._place(self._waiting.popleft()[0])
        return False

    def _is_due(self, message: Detection2DArray, since: float) -> bool:
        stamp_ns, waited = wire.stamp_of(message), time.monotonic() - since
        slack = 0 if self._settings.lossless else SAME_MOMENT_NS
        has_depth = len(self._lenses) == 2 and self._depths and wire.stamp_of(self._depths[-1]) >= stamp_ns - slack
        if self._settings.lossless:
            announced = [mount for at, mount in self._mounts if at == stamp_ns]
            return bool(announced and (has_depth or not announced[0]))
        if not has_depth and waited < DEPTH_WAIT_S:
            return False
        return waited > TRANSFORM_WAIT_S or self._to_target(message) is not None

    def _to_target(self, message: Detection2DArray) -> np.ndarray | None:
        own = message.header.frame_id
        return self._tree.transform(own, self._settings.target_frame or own, wire.stamp_of(message))

    def _depth(self, message: Detection2DArray) -> Depth | None:
        stamp_ns = wire.stamp_of(message)
        gap: Callable[[Any], int] = lambda depth: abs(wire.stamp_of(depth) - stamp_ns)  # noqa: E731
        image = min(self._depths, key=gap, default=None)
        if image is None or len(self._lenses) < 2 or gap(image) > (0 if self._settings.lossless else FURTHEST_NS):
            if self._settings.source != "player":
                self._problem = f"No depth with camera info goes with the detections. {self._inputs[0].hint()}"
            return None
        mount = next((mount for _, mount in reversed(self._mounts) if mount), None)
        frames = image.header.frame_id, message.header.frame_id
        if (to_colour := np.array(mount) if mount else self._tree.transform(*frames)) is None:
            self._problem = "tf has no transform from {} to {}, so nothing is located.".format(*frames)
            return None
        return Depth(stamp_ns, partial(wire.metres_of, image, 0.001), self._lenses[DEPTH_INFO], to_colour)

    def _place(self, message: Detection2DArray) -> None:
        given, tracks = self._settings, messages.tracks_of(message)
        boxes, limits = messages.boxes_of(message, {}), (given.min_range, given.max_range)
        places = locate(boxes, self._lenses.get(COLOUR_INFO), self._depth(message), limits)
        if (to_target := self._to_target(message)) is None:
            self._problem = f"tf has no transform from {message.header.frame_id} to {given.target_frame} at that time."
        else:
            moved = [place and place.moved(to_target) for place in places]
            if self._landmarks:
                tracks = self._landmarks.identify(tracks, messages.classes_of(message), moved)
            self._output.publish(messages.detections_3d(message, given.target_frame, moved, to_target, tracks))
        self._voice.say("frame", wire.stamp_of(message), tracks=tracks, positions=positions(places))

    def _diagnose(self) -> None:
        self._diagnostics.publish({"waiting": len(self._waiting)}, self._problem)
        self._problem = ""
