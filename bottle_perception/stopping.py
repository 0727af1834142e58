"""Ctrl-C as a request to finish, so that it never lands in the middle of a file."""

from __future__ import annotations

import signal
import threading


def stop_on_signals() -> threading.Event:
    """From now on SIGINT and SIGTERM only set the returned event. Call it from the main thread."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    return stop
