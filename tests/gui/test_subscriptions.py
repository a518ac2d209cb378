"""Connections from the session's signals to Qt objects."""

from qtpy.QtCore import QCoreApplication, QEvent, QObject

from vesseltrace.gui.session import Session
from vesseltrace.gui.subscriptions import subscribe


class Subscriber(QObject):
    call_count = 0

    def count_call(self):
        self.call_count += 1

    def raise_error(self):
        raise ValueError("a faulty slot")


def test_subscribe_after_subscriber_is_destroyed_stops_calling_it(qtbot):
    session = Session()
    subscriber = Subscriber()
    subscribe(session.graph_changed, subscriber.count_call)
    session.notify_graph_changed()
    subscriber.deleteLater()
    QCoreApplication.sendPostedEvents(subscriber, QEvent.Type.DeferredDelete)
    session.notify_graph_changed()
    assert subscriber.call_count == 1


def test_subscribe_with_failing_slot_still_calls_the_next(qtbot):
    session = Session()
    subscriber = Subscriber()
    subscribe(session.graph_changed, subscriber.raise_error)
    subscribe(session.graph_changed, subscriber.count_call)
    with qtbot.captureExceptions() as exceptions:
        session.notify_graph_changed()
    assert len(exceptions) == 1
    assert subscriber.call_count == 1
