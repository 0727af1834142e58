"""A subscription that suits whichever camera is publishing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

COLOUR, DEPTH = "color/image_raw", "depth/image_rect_raw"
COLOUR_INFO, DEPTH_INFO = "color/camera_info", "depth/camera_info"
COMPRESSED = {COLOUR: "compressed", DEPTH: "compressedDepth"}
QUEUE = 16


class CameraInput:
    """Delivers serialised messages: those that the camera kept too if `lossless`, and only the newest with no `queue`.

    A reliable reader hears nothing from a best-effort camera, and a best-effort reader loses large
    images that a reliable camera would have sent again. So the reader copies the camera.
    """

    def __init__(
        self,
        node: Node,
        topic: str,
        on_message: Callable[[bytes], None],
        lossless: bool = False,
        compressed: bool = False,
        queue: int = 1,
    ) -> None:
        self._node, self._on_message, self._lossless = node, on_message, lossless
        self._queue = QUEUE if lossless else queue
        self.type: Any = CameraInfo if topic not in COMPRESSED else CompressedImage if compressed else Image
        self.topic = node.resolve_topic_name(topic)
        if self.type is CompressedImage:
            self.topic += f"/{COMPRESSED[topic]}"
        self._subscription = None
        self._policies: tuple[ReliabilityPolicy, DurabilityPolicy] | None = None

    @property
    def kind(self) -> str:
        return str(self.type.__name__)

    def refresh(self) -> None:
        """Call it now and then: cameras come and go."""
        offers = [camera.qos_profile for camera in self._node.get_publishers_info_by_topic(self.topic)]
        if self._policies and not offers:
            return
        reliable = all(offer.reliability == ReliabilityPolicy.RELIABLE for offer in offers)
        kept = self._lossless and all(offer.durability == DurabilityPolicy.TRANSIENT_LOCAL for offer in offers)
        policies = (
            ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
            DurabilityPolicy.TRANSIENT_LOCAL if kept else DurabilityPolicy.VOLATILE,
        )
        if policies != self._policies:
            self.close()
            qos = QoSProfile(depth=self._queue, reliability=policies[0], durability=policies[1])
            self._subscription = self._node.create_subscription(self.type, self.topic, self._on_message, qos, raw=True)
            self._policies = policies

    def close(self) -> None:
        if self._subscription:
            self._node.destroy_subscription(self._subscription)
        self._subscription = self._policies = None

    def hint(self) -> str:
        """Why nothing arrives."""
        cameras = self._node.get_publishers_info_by_topic(self.topic)
        if not cameras:
            topics = self._node.get_topic_names_and_types()
            others = [
                name for name, kinds in topics if kinds[0].endswith("Image") and self._node.count_publishers(name)
            ]
            remedy = f"Remap it to one of: {', '.join(others)}" if others else "Start the camera, in this ROS_DOMAIN_ID"
            return f"Nothing publishes {self.topic}. {remedy}."
        if cameras[0].topic_type.rpartition("/")[2] != self.kind:
            return f"{self.topic} holds {cameras[0].topic_type}. Give the raw topic's name, and set `compressed`."
        if self._policies and self._policies[0] == ReliabilityPolicy.BEST_EFFORT:
            return (
                f"No image arrives on {self.topic}. Its QoS is best-effort, which loses large images in Fast DDS's "
                "default transport. Make it reliable, or give its publisher config/fastdds.xml."
            )
        return f"The camera is silent: {self.topic} has a publisher, but no image arrives."
