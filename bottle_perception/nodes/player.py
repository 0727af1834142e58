"""Publishes a recording as a camera would."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import CameraInfo, Image

from bottle_perception.errors import BadFrameError, InputError
from bottle_perception.nodes import messages
from bottle_perception.nodes.parameters import Spec, declare
from bottle_perception.nodes.spinner import Spinner
from bottle_perception.nodes.status import Heard, Voice
from bottle_perception.recordings.frames import SECOND_NS, Frame, Intrinsics
from bottle_perception.recordings.wire import serialise_image
from bottle_perception.replay import open_source

PARAMETERS = {
    "recording": Spec("A bag, a video or a folder of images. Empty means the demo."),
    "topic": Spec("The bag's image topic, where it has several."),
    "rate": Spec("0 waits for the consumers and loses nothing; 1 is real time.", (0.0, 1000.0)),
    "consumers": Spec("The nodes to wait for, joined by commas."),
    "patience": Spec("Seconds to wait for a silent consumer before failing.", (1.0, 86400.0)),
}
IMAGES_AHEAD = 6  # Of the detector.
BYTES_AHEAD = 18 << 20  # Leaves room for depth in the 28 MB of shared memory.
FRAMES_AHEAD = 64  # Of the consumers that get no images.
CAMERA_QOS = QoSProfile(depth=IMAGES_AHEAD, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class Stream:
    """An image topic and its camera info."""

    def __init__(self, node: Node, name: str, image_topic: str) -> None:
        self.frame_id = f"camera_{name}_optical_frame"
        self.images = node.create_publisher(Image, f"{name}/{image_topic}", CAMERA_QOS)
        self._infos = node.create_publisher(CameraInfo, f"{name}/camera_info", CAMERA_QOS)

    def describe(self, stamp_ns: int, lens: Intrinsics | None) -> None:
        if lens and self._infos.get_subscription_count():
            self._infos.publish(messages.camera_info(messages.header(stamp_ns, self.frame_id), lens))


class Player(Node):
    def __init__(self, **options: Any) -> None:
        super().__init__("player", **options)
        self._settings = declare(self, "player", PARAMETERS)
        self._colour, self._depth = Stream(self, "color", "image_raw"), Stream(self, "depth", "image_rect_raw")
        self._voice = Voice(self, "player")
        self._consumers = {name: Heard(self, name) for name in self._settings.consumers.replace(",", " ").split()}
        self._unseen: deque[int] = deque(maxlen=IMAGES_AHEAD)  # The stamps of the latest images.
        self._due = 0.0

    def run(self, spinner: Spinner) -> None:
        source = open_source(self._settings.recording, self._settings.topic)
        labels = source.labels and str(source.labels)
        self._voice.say("start", recording=source.describe(), annotations=labels, rate=self._settings.rate)
        played, complete = 0, False
        if self._wait(spinner, self._ready):
            for frame in source.recording.frames(depth=True):
                if not self._play(spinner, frame):
                    break
                played += 1
            else:
                complete = True
        self._voice.say("end", frames=played, complete=complete, cut_off=source.recording.cut_off)
        # Leaving takes the kept messages along, so stay until they have been read.
        if not self._wait(spinner, self._finished) and played:
            spinner.despite_stop(lambda: all(self._finished(*entry) for entry in self._consumers.items()), 3)

    def _ready(self, name: str, heard: Heard) -> bool:
        return "ready" in heard and (name != "detector" or self._colour.images.get_subscription_count() > 0)

    def _finished(self, name: str, heard: Heard) -> bool:
        return self._has_seen(heard, 1) if name == "detector" else "done" in heard

    def _play(self, spinner: Spinner, frame: Frame) -> bool:
        image, problem = b"", ""
        try:
            image = serialise_image(frame.stamp_ns, self._colour.frame_id, *frame.read())
        except BadFrameError as error:
            problem = str(error)
        if not self._await_turn(spinner, frame, len(image)):
            return False
        sent_ns = time.time_ns()
        if image:
            self._colour.images.publish(image)
            self._unseen.append(frame.stamp_ns)
            self._colour.describe(frame.stamp_ns, frame.intrinsics)
        self._voice.say("frame", frame.stamp_ns, number=frame.number, sent_ns=sent_ns, problem=problem)
        if frame.depth:
            self._depth.describe(frame.stamp_ns, frame.depth.intrinsics)
            if self._depth.images.get_subscription_count():
                with suppress(BadFrameError):
                    millimetres = np.rint(frame.depth.read() * 1000).clip(0, 65535).astype(np.uint16)
                    self._depth.images.publish(
                        serialise_image(frame.stamp_ns, self._depth.frame_id, millimetres, "16UC1")
                    )
        return True

    def _await_turn(self, spinner: Spinner, frame: Frame, size: int) -> bool:
        # The first image goes alone: the model is compiled for its size, and the clock starts after that.
        warming_up = len(self._unseen) <= 1
        if self._settings.rate and not warming_up:
            self._due += frame.gap_ns / SECOND_NS / self._settings.rate
            spinner.until(lambda: False, self._due - time.monotonic())
            return not spinner.stop.is_set()

        def keeps_up(name: str, heard: Heard) -> bool:
            if name != "detector":
                return bool(frame.number - heard.get("progress", {}).get("frames", 0) < FRAMES_AHEAD or "done" in heard)
            queues = heard["ready"]["lossless"] and not warming_up
            return self._has_seen(heard, min(IMAGES_AHEAD, max(1, BYTES_AHEAD // (size + 1))) if queues else 1)

        ready = self._wait(spinner, keeps_up)
        self._due = time.monotonic()
        return ready

    def _has_seen(self, detector: Heard, but_fewer_than: int) -> bool:
        return sum(stamp_ns > detector.stamp_ns for stamp_ns in self._unseen) < but_fewer_than

    def _wait(self, spinner: Spinner, satisfied: Callable[[str, Heard], bool]) -> bool:
        def late() -> list[str]:
            return [name for name, heard in self._consumers.items() if not satisfied(name, heard)]

        if spinner.until(lambda: not late(), self._settings.patience):
            return True
        if spinner.stop.is_set():
            return False
        raise InputError(
            f"No word from the {' and the '.join(late())} for {self._settings.patience:.0f} s. "
            "Start the nodes in one namespace, or leave those that do not run out of `consumers`."
        )
