"""The Train dock: fine-tune the project's model on the user's labels, and use the result if it is better."""

from __future__ import annotations

import threading
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from napari.components import ViewerModel
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QDoubleSpinBox

from ...errors import Cancelled, InputError
from ...networks.card import read_card
from ...networks.catalog import DEFAULT_MODEL, find_model_file
from ...settings import TuneSettings
from ...utils.files import atomic_write
from ...utils.progress import ProgressCallback
from ..background_extraction import BackgroundExtractor
from ..layers.preview import TrainingPreview
from ..session_state import TileAddress
from ..subscriptions import subscribe
from ..widgets.controls import create_label
from ..widgets.dock import Dock
from ..widgets.loss_curve import LossCurve
from ..widgets.task_bar import TaskBar
from .train_paint import PaintSection
from .train_settings import TrainSettingsSection

if TYPE_CHECKING:
    from ...networks.model import Model
    from ...project.project import Project

SECONDS_PER_MINUTE = 60
DEFAULT_DURATION_MINUTES = 1
MIN_DURATION_MINUTES = 0.1
MAX_DURATION_MINUTES = 24 * 60
UNREVIEWED_STATES = ("extracted", "corrected")


class TrainDock(Dock):
    """Runs fine-tuning, between the rows for painting and the advanced settings.

    Attributes
    ----------
    training_task : BackgroundTask
        Runs fine-tuning. It is separate from `task`, so that importing or extracting does not cancel it.
    trained_model_path : Path or None
        The last model that this dock trained for the open project.
    """

    _loss_computed = Signal(float)

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.training_task = self.create_task()
        self.trained_model_path: Path | None = None
        self._parent_model_path: Path | None = None  # the baseline of the comparison; None when training from scratch
        self._stop_event = threading.Event()
        self.paint = PaintSection(self)
        self.preview = TrainingPreview(self.controller)
        self._extractor = BackgroundExtractor(self.session, self.task)
        self._add_training_row()
        self._add_result_rows()
        self.settings = TrainSettingsSection(self)
        self._loss_computed.connect(self.loss_curve.add_loss)
        self.training_task.busy_changed.connect(self._update_controls)
        subscribe(self.session.project_opened, self._reset_training)
        self._reset_training()

    def _add_training_row(self) -> None:
        self.minutes_spin_box = QDoubleSpinBox(
            suffix=" min",
            decimals=1,
            minimum=MIN_DURATION_MINUTES,
            maximum=MAX_DURATION_MINUTES,
            value=DEFAULT_DURATION_MINUTES,
            toolTip="The training duration",
        )
        self.train_button = self.create_button(
            "Train", self._start_training, "Fine-tune on all painted labels, corrections and approved tiles"
        )
        self.continue_button = self.create_button(
            "Continue", partial(self._start_training, is_resumed=True), "Resume training from the last trained model"
        )
        self.stop_button = self.create_button("Stop", self._stop_event.set, "Stop training, and save the best model")
        self.add_row(self.minutes_spin_box, self.train_button, self.continue_button, self.stop_button)

    def _add_result_rows(self) -> None:
        self.loss_curve = LossCurve()
        self.outcome_label = create_label()
        self.extract_button = self.create_button(
            "Extract unreviewed tiles",
            self._extract_unreviewed_tiles,
            "Extract with the new model. Approved tiles and corrections are preserved.",
        )
        self.save_button = self.create_button(
            "Save a copy…", self._save_copy, "Save the trained model as a standalone file"
        )
        self.form.addRow(self.loss_curve)
        self.form.addRow(TaskBar(self.training_task, is_cancellable=False))
        self.form.addRow(self.outcome_label)
        self._result_row = self.add_row(self.extract_button, self.save_button)
        self.form.addRow(TaskBar(self.task))

    def on_visibility_changed(self, is_visible: bool) -> None:
        """Show the saved labels while the dock is visible, and deactivate the brush when it is not."""
        self.paint.label_controller.set_active(is_visible)

    def _require_writable_project(self) -> Project:
        project = self.session.project
        if project is None:
            raise InputError("Open some images, and paint a few strokes on them first.")
        if project.read_only_reason:
            raise InputError(project.read_only_reason)
        return project

    def _start_training(self, is_resumed: bool = False) -> None:
        project = self._require_writable_project()
        settings = self.settings.tune_settings
        self.session.require_vessel_channel()
        if not is_resumed:
            project_model_path = find_model_file(project.settings.model or DEFAULT_MODEL, project.directory)
            self._parent_model_path = None if self.settings.is_from_scratch else project_model_path
            self.loss_curve.clear_losses()
        self._stop_event.clear()
        self.preview.remove_layer()
        train_model = partial(
            self._train_model,
            project=project,
            parent_path=self._parent_model_path,
            resume_path=self.trained_model_path if is_resumed else None,
            seconds=SECONDS_PER_MINUTE * self.minutes_spin_box.value(),
            settings=settings,
        )
        status_text = "Training…" if self.trained_model_path else "Training… It may be slow to start."
        self.training_task.start(status_text, train_model, self._on_training_finished)

    def _train_model(
        self,
        progress: ProgressCallback,
        *,
        project: Project,
        parent_path: Path | None,
        resume_path: Path | None,
        seconds: float,
        settings: TuneSettings,
    ) -> Path | None:
        """Fine-tune on the worker thread. Return the saved model's path, or None if it was stopped before a step."""
        from ...networks.model import load_model
        from ...project.annotations import read_project_annotations, save_project_model
        from ...training.fine_tuning.run import fine_tune, list_input_channels

        def report_progress(fraction: float) -> None:
            progress(fraction)
            if self._stop_event.is_set():
                raise Cancelled

        input_channels = list_input_channels(resume_path or parent_path, settings.channels)
        annotations = read_project_annotations(project, input_channels)
        resumed_model = load_model(resume_path) if resume_path else None
        with suppress(Cancelled):
            model = fine_tune(
                parent_path,
                annotations,
                seconds,
                settings=settings,
                resume=resumed_model,
                progress=report_progress,
                watch=self._on_training_step,
            )
            progress(1)  # raises if the task was cancelled rather than stopped, so that nothing is saved
            return save_project_model(project, model)
        return None

    def _on_training_step(self, loss: float, model: Model) -> None:
        """Publish the loss and the preview from the worker thread."""
        self._loss_computed.emit(loss)
        with suppress(InputError):  # the current tile may be of a stack with other channels
            self.preview.update_preview(model)

    def _on_training_finished(self, model_path: Path | None) -> None:
        card = read_card(model_path) if model_path else None
        if card is None or not card.scores:
            self.training_task.set_status("It was stopped before it had begun.")
            return
        self.trained_model_path = model_path
        # A model trained from scratch has only been compared with an untrained one.
        if card.scores.verdict == "better" and self._parent_model_path is not None:
            self.session.select_model(model_path)
            consequence = f"The Extract dock now uses {card.name}."
        else:
            self.session.select_model(None)
            consequence = f"{card.name} is saved; the old model stays in use."
        self.outcome_label.setText(f"{card.scores.describe()} {consequence}")

    def _list_unreviewed_tiles(self) -> list[TileAddress]:
        """Return the traced tiles that have no review status, and the current tile if it is new."""
        tiles = []
        for specimen, tile_index in self.session.list_tiles():
            state = specimen.get_tile_record(tile_index).state
            is_current = (specimen, tile_index) == self.session.requested_tile
            if state in UNREVIEWED_STATES or (is_current and state == "new"):
                tiles.append((specimen, tile_index))
        return tiles

    def _extract_unreviewed_tiles(self) -> None:
        self._require_writable_project()
        tiles = self._list_unreviewed_tiles()
        self.session.select_model(self.trained_model_path)
        scores = read_card(self.trained_model_path).scores if self.trained_model_path else None
        if scores:
            self.outcome_label.setText(scores.describe())
        self.preview.remove_layer()
        if not tiles:
            raise InputError("No extracted tile is unreviewed. The new model is chosen for the tiles to come.")
        noun = "tile" if len(tiles) == 1 else "tiles"
        message = f"{len(tiles)} {noun} extracted with the new model, which is now in use."
        self._extractor.start_extraction(tiles, "Extracting again…", partial(self.task.set_status, message))

    def _save_copy(self) -> None:
        model_path = self.trained_model_path
        assert model_path  # the button is hidden otherwise
        output_path = self.ask_for_save_path(model_path.name)
        if output_path:
            with atomic_write(output_path) as temporary_path:
                temporary_path.write_bytes(model_path.read_bytes())
            self.task.set_status(f"Saved {output_path.name}.")

    def _reset_training(self) -> None:
        self.training_task.cancel()
        self.training_task.set_status("")
        self.trained_model_path = None
        self.loss_curve.clear_losses()
        self.outcome_label.setText(
            "Paint a few strokes on vessels and on background, above all where the model is wrong."
        )
        self._update_controls()

    def _update_controls(self) -> None:
        is_training = self.training_task.is_busy
        has_result = not is_training and self.trained_model_path is not None
        self.train_button.setEnabled(not is_training)
        self.continue_button.setEnabled(has_result)
        self.stop_button.setEnabled(is_training)
        self.form.setRowVisible(self.loss_curve, is_training or bool(self.loss_curve.losses))
        self.form.setRowVisible(self.outcome_label, not is_training)
        self.form.setRowVisible(self._result_row, has_result)
