"""Standard messages to core values, and back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header
from vision_msgs.msg import Detection2D, Detection2DArray, LabelInfo, ObjectHypothesisWithPose, VisionClass

from bottle_perception.boxes import Boxes, to_centred, to_corners
from bottle_perception.errors import BadFrameError
from bottle_perception.pixels import PLAIN, Picture, UnknownEncodingError
from bottle_perception.recordings import wire
from bottle_perception.recordings.frames import SECOND_NS, Intrinsics


def header(stamp_ns: int, frame_id: str = "") -> Header:
    seconds, nanoseconds = divmod(stamp_ns, SECOND_NS)
    return Header(stamp=Time(sec=seconds, nanosec=nanoseconds), frame_id=frame_id)


def picture_of(image: Any, serialised: bytes) -> Picture:
    """The pixels of an image that `wire` has parsed. Raises `BadFrameError`."""
    try:
        return wire.picture_of(image)
    except UnknownEncodingError as unknown:
        try:
            from cv_bridge import CvBridge

            # Its own colour conversion crashes the process under NumPy 2; passing through does not.
            pixels = CvBridge().imgmsg_to_cv2(deserialize_message(serialised, Image), "passthrough")
        except ImportError as error:
            raise BadFrameError(f"{unknown}, and cv_bridge is not installed") from error
        except (RuntimeError, TypeError, ValueError, KeyError) as error:
            raise BadFrameError(f"{unknown}, and cv_bridge says: {error}") from error
        encoding = image.encoding.replace("16", "8")
        if encoding not in PLAIN or not pixels.size:
            raise BadFrameError(f"its encoding, {image.encoding!r}, holds no colours") from unknown
        return Picture((pixels >> 8).astype(np.uint8), encoding)


def camera_info(head: Header, lens: Intrinsics) -> CameraInfo:
    return CameraInfo(
        header=head,
        width=lens.width,
        height=lens.height,
        distortion_model=lens.model,
        d=list(lens.distortion),
        k=lens.matrix.ravel(),
        r=np.eye(3).ravel(),
        p=np.pad(lens.matrix, ((0, 0), (0, 1))).ravel(),
    )


def detections(head: Header, boxes: Boxes, classes: Mapping[int, str]) -> Detection2DArray:
    found = []
    rows = zip(to_centred(boxes.xyxy).tolist(), boxes.scores.tolist(), boxes.classes.tolist(), strict=True)
    for centred, score, key in rows:
        result = ObjectHypothesisWithPose()
        result.hypothesis.class_id, result.hypothesis.score = classes[key], score
        detection = Detection2D(header=head, results=[result])
        box = detection.bbox
        box.center.position.x, box.center.position.y, box.size_x, box.size_y = centred
        found.append(detection)
    return Detection2DArray(header=head, detections=found)


def boxes_of(message: Detection2DArray, numbers: Mapping[str, int]) -> Boxes:
    """`numbers` gives each class name's number."""
    shapes = [detection.bbox for detection in message.detections]
    centred = [(box.center.position.x, box.center.position.y, box.size_x, box.size_y) for box in shapes]
    best = [detection.results[0].hypothesis for detection in message.detections]
    xyxy = to_corners(np.reshape(centred, (-1, 4)))
    return Boxes.of(xyxy, [guess.score for guess in best], [numbers[guess.class_id] for guess in best])


def label_info(head: Header, classes: Mapping[int, str], confidence: float) -> LabelInfo:
    class_map = [VisionClass(class_id=key, class_name=name) for key, name in classes.items()]
    return LabelInfo(header=head, class_map=class_map, threshold=confidence)
