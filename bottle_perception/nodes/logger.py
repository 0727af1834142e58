"""Writes the run folder."""

from __future__ import annotations

from typing import Any

from rclpy.node import Node

from bottle_perception.nodes.follower import Follower
from bottle_perception.nodes.parameters import Spec, declare
from bottle_perception.nodes.spinner import Spinner
from bottle_perception.nodes.status import Heard
from bottle_perception.replay import Run, finish, progress, start_run
from bottle_perception.runs.writer import Status

PARAMETERS = {
    "out": Spec("A new or empty folder for the run. Empty means a new one in runs/."),
    "await_metrics": Spec("Wait for the metrics node, and put its figures into the summary."),
}
SCORING_GRACE_S = 10.0


class Logger(Node):
    def __init__(self, **options: Any) -> None:
        super().__init__("logger", **options)
        self._settings = declare(self, "logger", PARAMETERS)
        self._replay = Follower(self, "logger")
        self._metrics = Heard(self, "metrics")

    def run(self, spinner: Spinner) -> Run | None:
        """Returns None if it was stopped before the replay began."""
        replay = self._replay
        if not spinner.until(lambda: replay.started and self._metrics_said("checked")):
            return None
        start, recording = replay.player["start"], replay.open_recording()
        writer = start_run(
            self._settings.out, start["recording"], replay.detector["ready"]["model"], replay.classes, start["rate"]
        )
        replay.listen("detections")
        replay.voice.say("ready", out=str(writer.folder.absolute()))
        try:
            for outcome in progress(recording, replay.outcomes(spinner)):
                writer.add(outcome)
            replay.voice.say("done")  # The player need not wait for the report.
            if not spinner.until(lambda: self._metrics_said("done")) and self._metrics_present():
                spinner.despite_stop(lambda: self._metrics_said("done"), SCORING_GRACE_S)
        finally:
            recording.cut_off |= replay.player.get("end", {}).get("cut_off", False)
            run = finish(writer, self._status(), recording, self._metrics.get("done", {}).get("metrics"))
        replay.voice.deliver()
        return run

    def _metrics_said(self, event: str) -> bool:
        return event in self._metrics or not self._settings.await_metrics

    def _metrics_present(self) -> bool:
        return "ready" in self._metrics

    def _status(self) -> Status:
        if not self._replay.complete or (self._metrics_present() and not self._metrics_said("done")):
            return "failed"
        return "complete" if self._replay.player["end"]["complete"] else "interrupted"
