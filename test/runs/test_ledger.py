import numpy as np
import pytest

from bottle_perception import Boxes
from bottle_perception.runs.ledger import Ledger, Placed, Seen, Sent


@pytest.mark.parametrize("seed", range(30))
def test_every_frame_gets_its_fate_however_the_topics_interleave(seed):
    rng = np.random.default_rng(seed)
    fates = [*rng.choice(["good", "dropped", "bad image", "bad record"], 40), "good"]
    ledger, sent, seen, boxes = Ledger(), [], [], []
    for number, fate in enumerate(fates):
        stamp = 100 + number
        sent.append((ledger.sent, stamp, Sent(number, 0, "unreadable" * (fate == "bad record"))))
        if fate in ("good", "bad image"):
            seen.append((ledger.seen, stamp, Seen(problem="torn" * (fate != "good"))))
        if fate == "good":
            boxes.append((ledger.boxes, stamp, Boxes.of([[number] * 4])))
    outcomes = []
    while topics := [topic for topic in (sent, seen, boxes) if topic]:
        deliver, *message = topics[rng.integers(len(topics))].pop(0)
        deliver(*message)
        outcomes += ledger.settled()
    assert [outcome.number for outcome in outcomes] == list(range(ledger.settled_count))
    assert [getattr(outcome, "kind", "good") for outcome in outcomes] == [fate.split()[0] for fate in fates]
    assert all(outcome.boxes.xyxy[0, 0] == outcome.number for outcome in outcomes if hasattr(outcome, "boxes"))


def test_lost_messages_count_as_dropped_frames():
    ledger = Ledger()
    for number in (1, 2):
        ledger.sent(number, Sent(number, 0))
        ledger.seen(number, Seen())
    ledger.boxes(2, Boxes.of())
    assert [getattr(outcome, "kind", "good") for outcome in ledger.settled()] == ["dropped", "dropped", "good"]


def test_on_a_robot_nodes_restart_and_the_clock_steps_back():
    now = [0.0]
    ledger = Ledger(1.0, lambda: now[0])
    ledger.awaits_places = True
    # A late start; a camera that restarts; a silent detector; a word from before the step; a silent localizer.
    frames = [(500, 70, "all"), (510, 0, "all"), (520, 1, ""), (20, 2, "stale"), (30, 3, "no places")]
    outcomes = []
    for stamp, number, words in frames:
        ledger.sent(stamp, Sent(number, 0))
        if words == "stale":
            ledger.seen(525, Seen())
        if words:
            ledger.seen(stamp, Seen())
            ledger.boxes(stamp, Boxes.of([0, 0, 1, 1]), [7])
        if words in ("all", "stale"):
            ledger.placed(stamp, Placed([7], [[0, 0, 1]]))
        now[0] += 2
        outcomes += ledger.settled()
    assert [outcome.number for outcome in outcomes] == list(range(5))
    assert [getattr(o, "positions", None) for o in outcomes] == [[[0, 0, 1]]] * 2 + [None, [[0, 0, 1]], [None]]
