"""Connect Qt objects to the session's psygnal signals."""

from collections.abc import Callable
from typing import Any

from psygnal import SignalInstance
from qtpy.QtCore import QObject, Signal


class _SignalRelay(QObject):
    """Re-emits a psygnal signal as a Qt signal, for as long as its parent exists."""

    emitted = Signal()

    def relay_signal(self) -> None:
        self.emitted.emit()


def subscribe(signal: SignalInstance, slot: Callable[[], Any]) -> None:
    """Connect `signal` to `slot`, a bound method of a QObject, with the semantics of a Qt connection.

    With a direct psygnal connection, the slot of a closed dock would still be called, on deleted widgets, and an
    exception in one slot would skip the remaining ones.
    """
    relay = _SignalRelay(slot.__self__)  # type: ignore[attr-defined]
    relay.emitted.connect(slot)
    signal.connect(relay.relay_signal)  # a weak reference; only the parent has a strong reference
