"""Publishes frames under realsense-ros' names, for the player and the camera."""

from __future__ import annotations

import time
from contextlib import suppress

import cv2
import numpy as np
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import CameraInfo, Image

from bottle_perception.errors import BadFrameError
from bottle_perception.nodes import messages
from bottle_perception.nodes.camera_input import COLOUR, COLOUR_INFO, DEPTH, DEPTH_INFO
from bottle_perception.nodes.status import Voice
from bottle_perception.recordings.frames import Frame, Intrinsics
from bottle_perception.recordings.transforms import OPTICAL_TO_BODY
from bottle_perception.recordings.wire import serialise_image

IMAGES_KEPT = 6
CAMERA_QOS = QoSProfile(depth=IMAGES_KEPT, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class Stream:
    """An image topic and its camera info."""

    def __init__(self, node: Node, frame_id: str, image_topic: str, info_topic: str) -> None:
        self.frame_id = frame_id
        self.images = node.create_publisher(Image, image_topic, CAMERA_QOS)
        self.infos = node.create_publisher(CameraInfo, info_topic, CAMERA_QOS)
        self._lens: Intrinsics | None = None

    def describe(self, stamp_ns: int, lens: Intrinsics | None) -> None:
        if lens and self.infos.get_subscription_count():
            if lens != self._lens:
                self._lens, self._info = lens, messages.camera_info(lens)
            self._info.header = messages.header(stamp_ns, self.frame_id)
            self.infos.publish(self._info)


class CameraOutput:
    """`name` begins the names of the camera's frames."""

    def __init__(self, node: Node, voice: Voice, name: str = "camera") -> None:
        self._voice, self._link = voice, f"{name}_link"
        self.colour = Stream(node, f"{name}_color_optical_frame", COLOUR, COLOUR_INFO)
        self.depth = Stream(node, f"{name}_depth_optical_frame", DEPTH, DEPTH_INFO)
        self._announced = False
        self._static = None
        with suppress(ImportError):  # ROS's wheels lack it, and the nodes here do not need the frames.
            from tf2_ros import StaticTransformBroadcaster

            self._static = StaticTransformBroadcaster(node)

    def serialise(self, frame: Frame) -> tuple[bytes, str]:
        """The colour image, or why there is none."""
        try:
            return serialise_image(frame.stamp_ns, self.colour.frame_id, *frame.read()), ""
        except BadFrameError as error:
            return b"", str(error)

    def publish(self, frame: Frame, image: bytes, problem: str) -> None:
        sent_ns, mount = time.time_ns(), None
        if image:
            self.colour.images.publish(image)
            self.colour.describe(frame.stamp_ns, frame.intrinsics)
        if frame.depth:
            self.depth.describe(frame.stamp_ns, frame.depth.intrinsics)
            to_colour = np.eye(4) if frame.depth.to_colour is None else frame.depth.to_colour
            self._announce(frame.stamp_ns, to_colour)
            if self.depth.images.get_subscription_count():
                with suppress(BadFrameError):
                    millimetres = cv2.multiply(frame.depth.read(), np.array(1000.0), dtype=cv2.CV_16U)
                    self.depth.images.publish(
                        serialise_image(frame.stamp_ns, self.depth.frame_id, millimetres, "16UC1")
                    )
                    mount = to_colour.tolist() if frame.intrinsics and frame.depth.intrinsics else None
        elif frame.number > IMAGES_KEPT:
            self._announce(frame.stamp_ns, np.eye(4))
        facts = {"number": frame.number, "sent_ns": sent_ns, "problem": problem, "depth_to_colour": mount}
        self._voice.say("frame", frame.stamp_ns, **facts)

    def _announce(self, stamp_ns: int, to_colour: np.ndarray) -> None:
        """As in realsense-ros, the link lies at the depth camera."""
        if self._static and not self._announced:
            self._announced, head = True, messages.header(stamp_ns, self._link)
            places = {self.depth: OPTICAL_TO_BODY, self.colour: OPTICAL_TO_BODY @ np.linalg.pinv(to_colour)}
            self._static.sendTransform([messages.transform(head, s.frame_id, place) for s, place in places.items()])
