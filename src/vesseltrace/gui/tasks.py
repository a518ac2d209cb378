"""Run long operations on a worker thread, and report its progress, errors and questions."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from psygnal import EmitLoopError
from qtpy.QtCore import QCoreApplication, QObject, Signal

from ..errors import AmbiguousInputError, Cancelled, InputError
from ..utils.progress import ProgressCallback
from .session import Callback, do_nothing

FIRST_DRAW_SECONDS = 1.0  # low-priority work is delayed this long, so that the main thread has the GIL

Result = TypeVar("Result")
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Question:
    """A prompt in a dock. It is not modal, so the user can inspect the images before answering."""

    text: str
    suggestions: Sequence[str]
    on_answer: Callable[[str], Any]
    is_editable: bool = False  # whether the answer may be other text than a suggestion


QuestionBuilder = Callable[[Sequence[AmbiguousInputError], Callback], Question | None]
AnswerHandlers = Mapping[str, Callable[[str], Any]]  # by `AmbiguousInputError.parameter`
NO_HANDLERS: AnswerHandlers = {}


class BackgroundTask(QObject):
    """Runs one function at a time on a thread, and stores a status text. Starting another function cancels it.

    Parameters
    ----------
    build_question : callable, optional
        Called with ambiguous input errors and the action to retry after the answer. Returns a `Question` or None.
    """

    busy_changed = Signal(bool)
    progress_changed = Signal(float)  # from 0 to 1
    status_changed = Signal(str, bool)  # the text, and whether it is an error
    failed = Signal(object)  # an `InputError`
    question_changed = Signal()
    _thread_finished = Signal(object, object, object)

    def __init__(self, build_question: QuestionBuilder | None = None) -> None:
        super().__init__()
        self.is_busy = False
        self.status_text = ""
        self.has_error = False
        self.question: Question | None = None
        self._build_question = build_question
        self._retry: Callback = do_nothing
        self._answer_handlers = NO_HANDLERS
        self._cancel_event = threading.Event()
        self._thread_finished.connect(self._on_thread_finished)
        if application := QCoreApplication.instance():
            application.aboutToQuit.connect(self.cancel)

    def set_status(self, text: str, is_error: bool = False) -> None:
        """Replace the status text, and any open question."""
        self.question = None
        self.status_text = text
        self.has_error = is_error
        self.status_changed.emit(text, is_error)

    def ask_question(self, question: Question) -> None:
        """Show `question` until it is answered or the status changes."""
        self.set_status(question.text, is_error=True)
        self.question = question
        self.question_changed.emit()

    def answer_question(self, text: str) -> None:
        """Answer the open question. It stays open if its handler rejects `text`."""
        question = self.question
        if question is None:
            return
        self.set_status("")
        with self.catch_errors():
            try:
                question.on_answer(text.strip())
            except InputError as error:
                self.ask_question(replace(question, text=str(error)))

    def dismiss_question(self) -> None:
        """Close the open question, if any, without an answer."""
        if self.question:
            self.set_status("")

    def report_errors(
        self, errors: Sequence[InputError], retry: Callback = do_nothing, answer_handlers: AnswerHandlers = NO_HANDLERS
    ) -> None:
        """Show the first of `errors`, as a question if an answer can resolve it."""
        error = errors[0]
        question = None
        if isinstance(error, AmbiguousInputError) and error.parameter in answer_handlers:
            question = Question(str(error), error.suggestions, answer_handlers[error.parameter], is_editable=True)
        elif isinstance(error, AmbiguousInputError) and self._build_question:
            ambiguous_errors = [candidate for candidate in errors if isinstance(candidate, AmbiguousInputError)]
            question = self._build_question(ambiguous_errors, retry)
        if question:
            self.ask_question(question)
        else:
            self.set_status(str(error), is_error=True)
        self.failed.emit(error)

    @contextmanager
    def catch_errors(self, retry: Callback = do_nothing) -> Iterator[None]:
        """Catch exceptions and display them as the status. `retry` is called after an ambiguous input is resolved."""
        try:
            yield
        except Exception as exception:
            # psygnal wraps the exceptions of the session's subscribers.
            error = exception.__cause__ if isinstance(exception, EmitLoopError) else exception
            if isinstance(error, InputError):
                self.report_errors([error], retry)
            else:
                logger.exception("An action failed")
                self.set_status(f"That failed: {error!r}", is_error=True)

    def start(
        self,
        status_text: str,
        work: Callable[[ProgressCallback], Result],
        on_finished: Callable[[Result], Any] = do_nothing,
        delay_seconds: float = 0,
        answer_handlers: AnswerHandlers = NO_HANDLERS,
    ) -> None:
        """Cancel any running work, and call `work` on a new thread.

        Parameters
        ----------
        status_text : str
            The status while it runs.
        work : callable
            Takes a progress callback, which raises `Cancelled` once the task is cancelled.
        on_finished : callable, optional
            Called on the main thread with the result of `work`, unless that failed or was cancelled.
        delay_seconds : float, optional
            The time that the thread waits before it calls `work`.
        answer_handlers : mapping, optional
            If `work` raises `AmbiguousInputError`, the handler for `error.parameter` is called with the answer.
            An answer about a channel or a voxel size needs no entry: it is stored, and `work` restarts.
        """
        self._retry = partial(self.start, status_text, work, on_finished, answer_handlers=answer_handlers)
        self._answer_handlers = answer_handlers
        self._cancel_event.set()
        self._cancel_event = threading.Event()
        self.set_status(status_text)
        self.progress_changed.emit(0)
        self._set_busy(True)
        arguments = (work, on_finished, self._cancel_event, delay_seconds)
        threading.Thread(target=self._run_work, args=arguments, name="vesseltrace").start()

    def cancel(self) -> None:
        """Discard the result of the running work, which stops at its next progress report."""
        self._cancel_event.set()
        if self.is_busy:
            self.set_status("Cancelled.")
            self._set_busy(False)

    def mark_idle(self) -> None:
        """Clear `is_busy` from within `on_finished`, for a continuation that runs only when the task is idle."""
        self._set_busy(False)

    def _run_work(
        self,
        work: Callable[[ProgressCallback], Any],
        on_finished: Callable[[Any], Any],
        cancel_event: threading.Event,
        delay_seconds: float,
    ) -> None:
        """Call `work`, and send its result or its exception to the main thread."""

        def report_progress(fraction: float) -> None:
            if cancel_event.is_set() or not threading.main_thread().is_alive():
                raise Cancelled
            self.progress_changed.emit(fraction)

        if delay_seconds and cancel_event.wait(delay_seconds):
            return
        try:
            outcome = work(report_progress)
        except Exception as error:
            outcome = error
        with suppress(RuntimeError):  # Qt has shut down
            self._thread_finished.emit(outcome, on_finished, cancel_event)

    def _on_thread_finished(
        self, outcome: Any, on_finished: Callable[[Any], Any], cancel_event: threading.Event
    ) -> None:
        if cancel_event.is_set():
            return
        self.set_status("")
        retry = self._retry
        answer_handlers = self._answer_handlers
        # These closures would keep the images that `work` references in memory.
        self._retry = do_nothing
        self._answer_handlers = NO_HANDLERS
        with self.catch_errors():
            if isinstance(outcome, InputError):
                self.report_errors([outcome], retry, answer_handlers)
            elif isinstance(outcome, Exception):
                raise outcome
            else:
                on_finished(outcome)
        if cancel_event is self._cancel_event:  # `on_finished` may have started more work
            self._set_busy(False)

    def _set_busy(self, is_busy: bool) -> None:
        self.is_busy = is_busy
        self.busy_changed.emit(is_busy)
