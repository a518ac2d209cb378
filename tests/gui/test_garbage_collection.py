"""Only the application, and not the plugin, freezes the garbage collector."""

import gc
from unittest.mock import Mock

import napari

from vesseltrace.gui import window


def test_controller_close_does_not_touch_the_garbage_collector(user, monkeypatch):
    gc_spy = Mock()
    monkeypatch.setattr(gc, "freeze", gc_spy)
    monkeypatch.setattr(gc, "unfreeze", gc_spy)
    user.controller.close()
    assert not gc_spy.called


def test_run_application_freezes_the_garbage_collector(user, monkeypatch):
    freeze_spy = Mock()
    monkeypatch.setattr(gc, "freeze", freeze_spy)
    monkeypatch.setattr(window, "FREEZE_INTERVAL_MS", 1)
    monkeypatch.setattr(window, "open_window", lambda _: user.viewer)
    monkeypatch.setattr(napari, "run", lambda: user.qtbot.waitUntil(lambda: freeze_spy.called))
    window.run_application()
    assert freeze_spy.call_count == 1
