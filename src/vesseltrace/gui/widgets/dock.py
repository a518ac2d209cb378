"""The base class of the docks."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from napari.components import ViewerModel
from qtpy.QtCore import Qt
from qtpy.QtGui import QShowEvent
from qtpy.QtWidgets import QFileDialog, QFormLayout, QHBoxLayout, QPushButton, QScrollArea, QWidget

from ..controller import ViewerController
from ..napari_internals import get_dock_widget, unwrap_viewer
from ..questions import build_question
from ..subscriptions import subscribe
from ..tasks import BackgroundTask

MIN_WIDTH_PIXELS = 410  # the width required for all tab titles
FORM_MARGINS_PIXELS = (6, 4, 6, 4)  # left, top, right, bottom
WIDGET_SPACING_PIXELS = 4


class Dock(QScrollArea):
    """A form of controls for one viewer. It subscribes to the viewer's session, and sends it commands.

    The form scrolls, so that it cannot make the window taller than a small screen.

    Parameters
    ----------
    napari_viewer : ViewerModel
        The viewer, or the proxy that napari passes to plugins. napari requires this parameter name.

    Attributes
    ----------
    task : BackgroundTask
        Runs the dock's long operations, and stores its status line and its open question.
    """

    raises_on_shortcut = True

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__()
        self.viewer = unwrap_viewer(napari_viewer)
        self.controller = ViewerController.for_viewer(self.viewer)
        self.session = self.controller.session
        self.renderer = self.controller.renderer
        self._cleanup_callbacks: list[Callable[[], Any]] = []
        self.task = self.create_task()
        self.form = self._create_form()
        self.controller.register_dock()
        subscribe(self.session.project_opened, self.reset_task)
        self.task.failed.connect(self.raise_tab)
        # The handler must not be a method: the dock no longer exists when it is called.
        self.destroyed.connect(partial(_run_cleanup, self.controller, self._cleanup_callbacks))

    def _create_form(self) -> QFormLayout:
        content = QWidget()
        self.setWidget(content)
        self.setWidgetResizable(True)
        self.setFrameShape(QScrollArea.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setMinimumWidth(MIN_WIDTH_PIXELS)
        form = QFormLayout(content)
        form.setContentsMargins(*FORM_MARGINS_PIXELS)
        form.setVerticalSpacing(WIDGET_SPACING_PIXELS)
        form.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        return form

    def add_cleanup(self, callback: Callable[[], Any]) -> None:
        """Call `callback` when the dock is destroyed."""
        self._cleanup_callbacks.append(callback)

    def create_task(self) -> BackgroundTask:
        """Return a task that is cancelled when the dock is destroyed, and that prompts for ambiguous input."""
        task = BackgroundTask(partial(build_question, self.session))
        task.question_changed.connect(self.raise_tab)
        subscribe(self.session.question_answered, task.dismiss_question)
        self.add_cleanup(task.cancel)
        return task

    def reset_task(self) -> None:
        """Cancel the dock's task, and clear its status line."""
        self.task.cancel()
        self.task.set_status("")

    def create_button(self, text: str, action: Callable[[], Any], tooltip: str, *shortcuts: str) -> QPushButton:
        """Create a button whose action reports its errors in the dock's status line.

        Parameters
        ----------
        text, tooltip : str
            The button's label and tooltip.
        action : callable
            Called with no arguments. If it raises `AmbiguousInputError`, it is retried after the user's answer.
        *shortcuts : str
            Viewer key bindings that also call `action`, such as "Control-Z". The first is appended to the label.

        Returns
        -------
        QPushButton
            The button, which the caller adds to the form.
        """

        def run_action(*_: object) -> None:
            if self.raises_on_shortcut:
                self.raise_tab()
            with self.task.catch_errors(retry=run_action):
                action()

        label = f"{text} ({shortcuts[0]})" if shortcuts else text
        button = QPushButton(label, toolTip=tooltip)
        button.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # after a click, key events must still reach the viewer
        button.clicked.connect(run_action)
        for shortcut in shortcuts:
            self.viewer.bind_key(shortcut, run_action, overwrite=True)
            self.add_cleanup(partial(self.viewer.bind_key, shortcut, None, overwrite=True))
        return button

    def add_row(self, *widgets: QWidget, label: str = "") -> QWidget:
        """Add `widgets` side by side to the form, and return their container. With no `label`, it spans the form."""
        row = QWidget()
        layout = QHBoxLayout(row)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(WIDGET_SPACING_PIXELS)
        for widget in widgets:
            layout.addWidget(widget)
        if label:
            self.form.addRow(label, row)
        else:
            self.form.addRow(row)
        return row

    def ask_for_file(self, title: str, name_filter: str = "") -> Path | None:
        """Return the existing file that the user selects, or None if the dialog is cancelled."""
        filename, _ = QFileDialog.getOpenFileName(self, title, str(self.session.directory), name_filter)
        return self._accept_dialog_path(filename)

    def ask_for_directory(self, title: str) -> Path | None:
        """Return the directory that the user selects, or None if the dialog is cancelled."""
        directory_name = QFileDialog.getExistingDirectory(self, title, str(self.session.directory))
        return self._accept_dialog_path(directory_name)

    def ask_for_save_path(self, default_filename: str) -> Path | None:
        """Return the path to write, by default with the suffix of `default_filename`, or None if cancelled."""
        suffix = Path(default_filename).suffix
        dialog = QFileDialog(self, "Save", str(self.session.directory), f"*{suffix}")
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        dialog.setDefaultSuffix(suffix)  # the dialog appends it before the overwrite confirmation
        dialog.selectFile(default_filename)
        if not dialog.exec():
            return None
        return self._accept_dialog_path(dialog.selectedFiles()[0])

    def _accept_dialog_path(self, filename: str) -> Path | None:
        """Convert a dialog's result to a path, and start the next dialog in its parent directory."""
        if not filename:
            return None
        path = Path(filename)
        self.session.set_directory(path.parent)
        return path

    def raise_tab(self) -> None:
        """Make this dock's tab the current one."""
        dock_widget = get_dock_widget(self)
        if dock_widget is not None:
            dock_widget.raise_()

    def showEvent(self, event: QShowEvent) -> None:
        """Subscribe to the dock widget's visibility, because switching tabs sends no show or hide event."""
        super().showEvent(event)
        dock_widget = get_dock_widget(self)
        if dock_widget is not None:
            dock_widget.visibilityChanged.connect(self.on_visibility_changed, Qt.ConnectionType.UniqueConnection)
        self.on_visibility_changed(True)

    def on_visibility_changed(self, is_visible: bool) -> None:
        """Handle the activation or deactivation of the dock's tab. The default does nothing."""


def _run_cleanup(controller: ViewerController, callbacks: list[Callable[[], Any]]) -> None:
    for callback in callbacks:
        callback()
    controller.unregister_dock()
