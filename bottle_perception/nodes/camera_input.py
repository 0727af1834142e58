"""An image subscription that suits whichever camera is publishing."""

from __future__ import annotations

from collections.abc import Callable

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import Image

TOPIC = "color/image_raw"
QUEUE = 16


class CameraInput:
    """Delivers serialised images: all of them if `lossless`, else only the newest.

    A reliable reader hears nothing from a best-effort camera, and a best-effort reader loses large
    images that a reliable camera would have sent again. So the reader copies the camera.
    """

    def __init__(self, node: Node, on_image: Callable[[bytes], None], lossless: bool) -> None:
        self._node, self._on_image, self._lossless = node, on_image, lossless
        self._subscription = None
        self._policies: tuple[ReliabilityPolicy, DurabilityPolicy] | None = None

    def refresh(self) -> None:
        """Call it now and then: cameras come and go."""
        cameras = self._node.get_publishers_info_by_topic(self._node.resolve_topic_name(TOPIC))
        offers = [camera.qos_profile for camera in cameras]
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
            qos = QoSProfile(depth=QUEUE if self._lossless else 1, reliability=policies[0], durability=policies[1])
            self._subscription = self._node.create_subscription(Image, TOPIC, self._on_image, qos, raw=True)
            self._policies = policies

    def close(self) -> None:
        if self._subscription:
            self._node.destroy_subscription(self._subscription)
        self._subscription = self._policies = None
