"""The Measure dock: remeasure the stack after each change, and export the results."""

from __future__ import annotations

import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from napari.components import ViewerModel
from qtpy.QtCore import QTimer
from superqt.utils import qdebounced

from ...utils.progress import ProgressCallback
from ..subscriptions import subscribe
from ..tasks import BackgroundTask
from ..widgets.dock import Dock
from ..widgets.task_bar import TaskBar
from .measure_results import MeasureResultsSection
from .measure_settings import MeasureSettingsSection

if TYPE_CHECKING:
    from ...measurement.stack_measurements import StackMeasurements
    from ...project.editor import GraphEditor
    from ...project.measurement import SpecimenMeasurer
    from ...project.project import Project
    from ...project.specimen import Specimen

DEBOUNCE_MS = 250  # from the last change to measuring
PERFUSION_OVERRIDES = {"Perfused": True, "Not perfused": False, "By the dye": None}
SHEET_NAME_FILTER = "Sheets (*.csv *.CSV *.xlsx *.tsv *.txt)"
OUTPUT_DIRECTORY_FORMAT = "vessel measurements %Y-%m-%d %H.%M.%S"
MAX_REPORTED_ERROR_COUNT = 3


class MeasurementKey(NamedTuple):
    """The cache key of a measurement: all inputs that it depends on."""

    specimen: Specimen
    tile_indices: list[int] | None  # None for all tiles
    revision: object
    image_revision: object
    record: object
    settings: object


class MeasureDock(Dock):
    """Measures in the background, and only while the dock is visible.

    Attributes
    ----------
    export_task : BackgroundTask
        Writes the results. It is separate from `task`, so that measuring after an edit does not cancel it.
    """

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.export_task = BackgroundTask()
        self.add_cleanup(self.export_task.cancel)
        self._measurers: dict[Specimen, SpecimenMeasurer] = {}
        self._measured_key: MeasurementKey | None = None
        self._debounced_measure = qdebounced(self._start_measurement, DEBOUNCE_MS, parent=self)
        self.settings = MeasureSettingsSection(self)
        self.results = MeasureResultsSection(self)
        self._add_override_row()
        self._add_export_row()
        self.form.addRow(TaskBar(self.task, is_cancellable=False))
        self.form.addRow(TaskBar(self.export_task))
        self.settings.changed.connect(self._update_results)
        self.task.failed.connect(self._on_task_failed)
        subscribe(self.session.project_opened, self._on_project_opened)
        subscribe(self.session.graph_changed, self._update_results)

    def _add_override_row(self) -> None:
        tooltip = "Set or remove a perfusion override for the selected vessels"
        self.override_buttons = {
            is_perfused: self.create_button(text, partial(self.session.override_perfusion, is_perfused), tooltip)
            for text, is_perfused in PERFUSION_OVERRIDES.items()
        }
        self.add_row(*self.override_buttons.values())

    def _add_export_row(self) -> None:
        self.export_button = self.create_button(
            "Export…", self._export_results, "Write tables, SWC files by perfusion and a report for all stacks"
        )
        self.study_button = self.create_button(
            "With a sheet…",
            self._export_study,
            "Export with group comparisons, from a table of file, animal, group and day",
        )
        self.add_row(self.export_button, self.study_button)

    def on_visibility_changed(self, is_visible: bool) -> None:
        """Update the results once Qt has updated the dock's visible region."""
        QTimer.singleShot(0, self, self._update_results)

    def _get_measurer(self, specimen: Specimen) -> SpecimenMeasurer:
        """Return the specimen's measurer, which caches the image data that it reads."""
        from ...project.measurement import SpecimenMeasurer

        return self._measurers.setdefault(specimen, SpecimenMeasurer(specimen))

    def _get_measurable_editor(self) -> GraphEditor | None:
        """Return the editor of the project's graph. A spot check's tracing is never measured."""
        return None if self.session.is_spot_check_active else self.session.editor

    def _make_key(self, editor: GraphEditor) -> MeasurementKey:
        specimen = editor.specimen
        return MeasurementKey(
            specimen=specimen,
            tile_indices=[editor.tile_index] if self.settings.is_tile_scope else None,
            revision=specimen.revision,
            image_revision=specimen.image_revision,
            record=specimen.record,
            settings=specimen.project.settings,
        )

    def _update_results(self) -> None:
        """Schedule a measurement if the results are outdated. Otherwise select the row of the selected vessel."""
        editor = self._get_measurable_editor()
        specimen = editor.specimen if editor else None
        if self._measured_key and self._measured_key.specimen is not specimen:
            self._clear_results()
        content_widget = self.widget()
        if editor is None or content_widget is None or content_widget.visibleRegion().isEmpty():
            return
        if self._make_key(editor) == self._measured_key:
            self.results.select_row_of_selection(editor)
        else:
            self._debounced_measure()

    def _start_measurement(self) -> None:
        editor = self._get_measurable_editor()
        if editor is None:
            return
        if self.task.is_busy:  # if each change cancelled it, no measurement would finish during Extract all
            self._debounced_measure()
            return
        key = self._make_key(editor)
        self._measured_key = key

        def measure_specimen(progress: ProgressCallback) -> StackMeasurements:
            return self._get_measurer(key.specimen)(key.tile_indices, progress)

        answer_handlers = {"proportional_signal": self.settings.store_proportional_signal}
        self.task.start("Measuring…", measure_specimen, self._show_measurements, answer_handlers=answer_handlers)

    def _show_measurements(self, measurements: StackMeasurements | None) -> None:
        depths_um = None
        if measurements:
            methods: dict[str, Any] = measurements.methods
            depths_um = (methods["first_depth_um"], methods["last_depth_um"])
        self.settings.show_measured_depths(depths_um)
        self.results.show_measurements(measurements)

    def _clear_results(self) -> None:
        """Remove the measurements and the colors, which must never be displayed with another stack's image."""
        self._measured_key = None
        self.reset_task()
        self._show_measurements(None)

    def _on_project_opened(self) -> None:
        self.export_task.dismiss_question()
        self._measurers = {}
        self._clear_results()

    def _on_task_failed(self) -> None:
        if self.task.is_busy:  # the measurement failed, not a button's action, so the displayed numbers are outdated
            self._show_measurements(None)

    def _export_study(self) -> None:
        self.session.require_result()
        sheet_path = self.ask_for_file("A sheet of file, animal, group and day", SHEET_NAME_FILTER)
        if sheet_path:
            self._export_results(sheet_path)

    def _export_results(self, sheet_path: Path | None = None) -> None:
        self.session.require_result()
        project = self.session.project
        parent_directory = self.ask_for_directory("Select the parent of the output directory")
        if project and parent_directory:
            output_directory = parent_directory / time.strftime(OUTPUT_DIRECTORY_FORMAT)
            self._start_export(project, output_directory, sheet_path)

    def _start_export(self, project: Project, output_directory: Path, sheet_path: Path | None) -> None:
        def write_files(progress: ProgressCallback) -> list[str]:
            from ...project.results import write_results

            return write_results(project, output_directory, sheet_path, progress, self._get_measurer)

        def report_result(error_messages: list[str]) -> None:
            sentences = [f"Saved {output_directory}.", *error_messages[:MAX_REPORTED_ERROR_COUNT]]
            self.export_task.set_status(" ".join(sentences), is_error=bool(error_messages))

        def answer_sheet(answer: str) -> None:
            self._start_export(project, output_directory, Path(answer))

        def answer_proportional_signal(answer: str) -> None:
            self.settings.store_proportional_signal(answer)
            self._start_export(project, output_directory, sheet_path)

        answer_handlers = {"sheet": answer_sheet, "proportional_signal": answer_proportional_signal}
        self.export_task.start("Measuring all stacks…", write_files, report_result, answer_handlers=answer_handlers)
