"""Turns images into detections."""

from __future__ import annotations

import time
from collections import Counter
from typing import Any, NamedTuple

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from std_msgs.msg import Header
from vision_msgs.msg import Detection2DArray, LabelInfo, VisionInfo

from bottle_perception.boxes import Boxes
from bottle_perception.detection.detector import CANDIDATE_CONFIDENCE, Detector
from bottle_perception.detection.workers import Workers, lossless_workers
from bottle_perception.errors import BadFrameError
from bottle_perception.nodes import messages
from bottle_perception.nodes.camera_input import CameraInput
from bottle_perception.nodes.parameters import Spec, declare
from bottle_perception.nodes.spinner import Spinner
from bottle_perception.nodes.status import KEPT, LATCHED, Facts, Voice, diagnostic
from bottle_perception.recordings import wire

PARAMETERS = {
    "model": Spec("An Ultralytics .onnx or OpenVINO export. Empty means the bottle model."),
    "confidence": Spec("The least score of a detection.", (CANDIDATE_CONFIDENCE, 1.0)),
    "classes": Spec("The classes to report, joined by commas. Empty means all."),
    "backend": Spec("cuda, openvino, openvino-fp32, cpu, or auto for the fastest."),
    "lossless": Spec("Queue every image and work on several at once, instead of taking the newest."),
    "autostart": Spec("Configure and activate without a lifecycle manager."),
}
SUCCESS, FAILURE = TransitionCallbackReturn.SUCCESS, TransitionCallbackReturn.FAILURE


class Look(NamedTuple):
    """The result for one image. A bad one has no boxes, and may have no header."""

    header: Header | None
    facts: Facts
    boxes: Boxes | None = None
    with_candidates: bool = False


class DetectorNode(LifecycleNode):
    _detector: Detector  # While configured.

    def __init__(self, **options: Any) -> None:
        super().__init__("detector", **options)
        self._settings = declare(self, "detector", PARAMETERS)
        self._detections = self.create_publisher(Detection2DArray, "detections", KEPT)
        self._candidates = self.create_publisher(Detection2DArray, "candidates", KEPT)
        self._labels = self.create_publisher(LabelInfo, "label_info", LATCHED)
        self._vision = self.create_publisher(VisionInfo, "vision_info", LATCHED)
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._voice = Voice(self, "detector")
        self._camera = CameraInput(self, self._on_image, self._settings.lossless)
        self._workers = Workers(self._look)
        self._look_done = self.create_guard_condition(self._publish_finished)
        self._counts = Counter(processed=0, bad=0)
        self._last_image = 0.0
        self._problem = ""
        self._ready: Facts = {}
        self._failure: Exception | None = None
        self._while_active: list[Any] = []

    def run(self, spinner: Spinner) -> None:
        if self._settings.autostart:
            self.trigger_configure()
            if self._failure:
                raise self._failure
            self.trigger_activate()
        spinner.until(lambda: False)
        # Images that are on their way still belong to the run.
        spinner.despite_stop(self._idle, 2)
        self._voice.deliver()

    def _idle(self) -> bool:
        self._publish_finished(wait=True)
        return time.monotonic() - self._last_image > 0.2

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        given = self._settings
        workers = lossless_workers() if given.lossless else 1
        try:
            self._detector = Detector(given.model, given.confidence, given.classes, given.backend, workers)
        except Exception as error:  # rclpy would swallow it.
            self._failure = error
            if not given.autostart:
                self.get_logger().error(str(error))
            return FAILURE
        self._model = self._detector.describe()
        head = messages.header(self.get_clock().now().nanoseconds)
        self._labels.publish(messages.label_info(head, self._detector.classes, given.confidence))
        self._vision.publish(
            VisionInfo(header=head, method=self._detector.backend, database_location=str(self._detector.path))
        )
        self.get_logger().info(f"{self._detector.path.name} runs with {self._detector.backend}")
        return SUCCESS

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._while_active = [self.create_timer(0.1, self._watch_graph), self.create_timer(1.0, self._diagnose)]
        self._watch_graph()
        return SUCCESS

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        while self._while_active:
            self.destroy_timer(self._while_active.pop())
        self._camera.close()
        self._publish_finished(wait=True)
        return SUCCESS

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        del self._detector
        return SUCCESS

    def on_shutdown(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self.on_deactivate(state)

    def _watch_graph(self) -> None:
        self._camera.refresh()
        scoring = self._candidates.get_subscription_count() > 0
        classes = list(self._detector.classes.items())
        ready = {"model": self._model, "classes": classes, "lossless": self._settings.lossless, "candidates": scoring}
        if ready != self._ready:
            self._ready = ready
            self._voice.say("ready", **ready)

    def _on_image(self, serialised: bytes) -> None:
        if self._settings.lossless:
            self._workers.add(serialised).add_done_callback(lambda _: self._look_done.trigger())
            self._publish_finished()
        else:
            self._publish(self._look(serialised))

    def _publish_finished(self, wait: bool = False) -> None:
        for look in self._workers.results(wait):
            self._publish(look)

    def _look(self, serialised: bytes) -> Look:
        head = None
        try:
            image = wire.deserialise(serialised, "Image")
            head = messages.header(wire.stamp_of(image), image.header.frame_id)
            picture = messages.picture_of(image, serialised)
        except BadFrameError as error:
            return Look(head, {"problem": str(error)})
        scoring = self._candidates.get_subscription_count() > 0
        boxes, timing = self._detector.timed(picture, scoring)
        height, width = picture.size
        return Look(head, {"width": width, "height": height, **timing._asdict()}, boxes, scoring)

    def _publish(self, look: Look) -> None:
        if look.boxes is None:
            self._problem = f"Skipped a frame: {look.facts['problem']}"
            self.get_logger().warning(self._problem, throttle_duration_sec=5)
        else:
            classes, confident = self._detector.classes, look.boxes.above(self._detector.confidence)
            self._detections.publish(messages.detections(look.header, confident, classes))
        self._last_image = time.monotonic()
        done_ns = time.time_ns()
        self._counts["bad" if look.boxes is None else "processed"] += 1
        if look.header:
            self._voice.say("frame", wire.stamp_of(look), done_ns=done_ns, **look.facts)
        if look.boxes is not None and look.with_candidates:
            self._candidates.publish(messages.detections(look.header, look.boxes, self._detector.classes))

    def _diagnose(self) -> None:
        facts = {"backend": self._detector.backend, **{f"frames_{kind}": n for kind, n in self._counts.items()}}
        now_ns = self.get_clock().now().nanoseconds
        self._diagnostics.publish(diagnostic(now_ns, self.get_fully_qualified_name(), facts, self._problem))
        self._problem = ""
