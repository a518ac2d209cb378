"""The widgets that display a background task: its progress, its status and its question."""

import re

from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QComboBox, QHBoxLayout, QLabel, QProgressBar, QPushButton, QScrollArea, QVBoxLayout, QWidget

from ..tasks import BackgroundTask

LAYOUT_DELAY_MS = 50  # wrapped text gets its height only after the next layout pass
MIN_STATUS_WIDTH_PIXELS = 100  # without a minimum, a long path would widen the dock
ERROR_STYLE = "color: #ff9d5c"
COMMAND_LINE_FLAG_PATTERN = re.compile(r" \(--[a-z-]+\)")  # errors name a parameter as "axes (--axes)"


class AnswerBar(QWidget):
    """The controls that answer a task's question. Of several suggestions, none is preselected."""

    def __init__(self, task: BackgroundTask) -> None:
        super().__init__()
        self._task = task
        self.choices = QComboBox(sizeAdjustPolicy=QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.continue_button = QPushButton("Continue", toolTip="Use this answer, and continue the action")
        self.dismiss_button = QPushButton("Cancel", toolTip="Dismiss the question without changes")
        row_layout = QHBoxLayout(self)
        row_layout.setContentsMargins(0, 0, 0, 0)
        row_layout.addWidget(self.choices, stretch=1)
        for button in (self.continue_button, self.dismiss_button):
            button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
            row_layout.addWidget(button)
        self.choices.currentTextChanged.connect(self._update_continue_button)
        self.continue_button.clicked.connect(self._submit_answer)
        self.dismiss_button.clicked.connect(task.dismiss_question)
        task.status_changed.connect(self.hide)
        task.question_changed.connect(self._show_question)
        self.hide()
        self._show_question()

    def _show_question(self) -> None:
        question = self._task.question
        if question is None:
            return
        self.choices.clear()
        self.choices.setEditable(question.is_editable)
        self.choices.setPlaceholderText("choose…")
        self.choices.addItems(question.suggestions)
        self.choices.setCurrentIndex(0 if len(question.suggestions) == 1 else -1)
        if line_edit := self.choices.lineEdit():
            # A completer would turn a typed "1" into the suggestion "1,3".
            self.choices.setCompleter(None)  # type: ignore[arg-type]
            line_edit.setPlaceholderText("choose or type…" if question.suggestions else "type…")
            line_edit.returnPressed.connect(self.continue_button.click, Qt.ConnectionType.UniqueConnection)
        self._update_continue_button()
        self.show()
        self._schedule_scroll()

    def _schedule_scroll(self) -> None:
        if not self.isHidden():
            QTimer.singleShot(LAYOUT_DELAY_MS, self, self._scroll_into_view)

    def _update_continue_button(self) -> None:
        self.continue_button.setEnabled(bool(self.choices.currentText().strip()))

    def _submit_answer(self) -> None:
        self._task.answer_question(self.choices.currentText())

    def _scroll_into_view(self) -> None:
        ancestor = self.parentWidget()
        while ancestor and not isinstance(ancestor, QScrollArea):
            ancestor = ancestor.parentWidget()
        if isinstance(ancestor, QScrollArea):
            # The dock's height can change again while the question is open.
            ancestor.verticalScrollBar().rangeChanged.connect(self._schedule_scroll, Qt.ConnectionType.UniqueConnection)
            ancestor.ensureWidgetVisible(self)


class TaskBar(QWidget):
    """A task's progress bar, Cancel button, status text and question."""

    def __init__(self, task: BackgroundTask, is_cancellable: bool = True) -> None:
        super().__init__()
        self._task = task
        self._is_cancellable = is_cancellable
        self.progress_bar = QProgressBar()
        self.cancel_button = QPushButton("Cancel", toolTip="Cancel the task. Completed results are preserved.")
        self.status_label = QLabel(wordWrap=True, minimumWidth=MIN_STATUS_WIDTH_PIXELS)
        self.status_label.setTextFormat(Qt.TextFormat.PlainText)  # it shows users' file names
        self.status_label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.answer_bar = AnswerBar(task)

        row_layout = QHBoxLayout()
        row_layout.addWidget(self.progress_bar)
        row_layout.addWidget(self.cancel_button)
        column_layout = QVBoxLayout(self)
        column_layout.setContentsMargins(0, 0, 0, 0)
        column_layout.addLayout(row_layout)
        column_layout.addWidget(self.status_label)
        column_layout.addWidget(self.answer_bar)

        self.cancel_button.clicked.connect(task.cancel)
        task.progress_changed.connect(self._show_progress)
        task.status_changed.connect(self._show_status)
        task.busy_changed.connect(self._update_visibility)
        self._update_visibility()
        self._show_status(task.status_text, task.has_error)

    def _show_progress(self, fraction: float) -> None:
        self.progress_bar.setValue(round(fraction * self.progress_bar.maximum()))

    def _show_status(self, text: str, is_error: bool) -> None:
        self.status_label.setStyleSheet(ERROR_STYLE if is_error else "")
        self.status_label.setText(COMMAND_LINE_FLAG_PATTERN.sub("", text))
        self.status_label.setVisible(bool(text))

    def _update_visibility(self) -> None:
        is_busy = self._task.is_busy  # not the signal's argument: an earlier slot may have restarted the task
        self.progress_bar.setVisible(is_busy)
        self.cancel_button.setVisible(is_busy and self._is_cancellable)
