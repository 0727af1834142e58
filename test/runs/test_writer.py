import resource
import signal

import pytest

from bottle_perception import Boxes
from bottle_perception.detection.detector import Timing
from bottle_perception.runs.outcome import Processed
from bottle_perception.runs.writer import RunWriter
from support.runs import rows


@pytest.fixture
def small_disk():
    """The kernel cuts a write short at this size, as it does on a full disk."""
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    yield lambda size: resource.setrlimit(resource.RLIMIT_FSIZE, (size or limits[0], limits[1]))
    signal.signal(signal.SIGXFSZ, handler)


def test_a_full_disk_leaves_whole_rows_and_the_count_goes_on(small_disk, tmp_path):
    writer = RunWriter(tmp_path, {0: "bottle"}, {"recording": {}}, most_bytes=1e9)
    try:
        small_disk(5000)
        for number in range(200):
            writer.add(
                Processed(number, number, 9, 9, Boxes.of([[0, 0, 1, 1]] * 2), Timing(1, 1, 1), 3, [1, 2], [None] * 2)
            )
    finally:
        small_disk(None)
    summary = writer.finish("complete", False, None)
    assert (summary["frames_processed"], summary["tracks"], "cannot be written" in summary["log_stopped"]) == (
        200,
        2,
        True,
    )
    assert 0 < 2 * len(rows(tmp_path, "frames")) == len(rows(tmp_path, "detections")) < 400
