"""Time actions in a real window."""

import time
from collections.abc import Callable
from typing import Any

import napari
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QApplication

from vesseltrace.gui.window import add_docks, start_garbage_collector_freezing

POLL_INTERVAL_SECONDS = 0.002
HEARTBEAT_INTERVAL_MS = 5
WINDOW_SIZE = (1366, 740)


class FreezeMonitor(QTimer):
    """Records the longest interval in which the event loop did not run."""

    def __init__(self) -> None:
        super().__init__(interval=HEARTBEAT_INTERVAL_MS, timeout=self._on_timeout)
        self.longest_seconds = 0.0
        self._previous_time = time.perf_counter()
        self.start()

    def _on_timeout(self) -> None:
        current_time = time.perf_counter()
        self.longest_seconds = max(self.longest_seconds, current_time - self._previous_time)
        self._previous_time = current_time


def open_docks() -> dict[str, Any]:
    """Open a viewer as `vesseltrace view` does, and return its docks by name."""
    viewer = napari.Viewer()
    docks = add_docks(viewer)
    start_garbage_collector_freezing(docks["Load"])
    viewer.window.resize(*WINDOW_SIZE)
    return docks


def time_until_drawn(is_finished: Callable[[], Any], action: Callable[[], Any] | None = None) -> float:
    """Return the seconds from `action` until `is_finished` is true and the window has been redrawn."""
    start_time = time.perf_counter()
    if action:
        action()
    while not is_finished():
        QApplication.processEvents()
        time.sleep(POLL_INTERVAL_SECONDS)
    QApplication.processEvents()
    return time.perf_counter() - start_time


def process_events_for(seconds: float) -> None:
    end_time = time.perf_counter() + seconds
    time_until_drawn(lambda: time.perf_counter() > end_time)
