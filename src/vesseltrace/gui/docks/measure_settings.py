"""The Measure dock's rows for the scope, the region, the depths and the perfusion settings."""

from dataclasses import replace
from typing import Any

from qtpy.QtCore import QObject, Signal
from qtpy.QtWidgets import QDoubleSpinBox, QLabel, QLineEdit
from superqt.utils import signals_blocked

from ...errors import InputError
from ...measurement.definitions import SEGMENT_DEFINITIONS
from ...settings import PROPORTIONAL_SIGNALS, REGIONS, MeasureSettings
from ..subscriptions import subscribe
from ..widgets.controls import create_combo_box, get_number_text
from ..widgets.dock import Dock
from ..widgets.outline import OutlineDialog

STACK_SCOPE = "all tiles"
TILE_SCOPE = "this tile"
REGION_LABELS = {"tumour": "in tumour", "drawn": "as drawn", "stack": "everywhere"}
UNDECIDED_ITEM = "ask again"
MIN_DYE_THRESHOLD = 0.01
MAX_DYE_THRESHOLD = 2
DYE_THRESHOLD_STEP = 0.05
UNBOUNDED_DEPTH_UM = 1e6
MIN_OUTLINE_VERTEX_COUNT = 3


class MeasureSettingsSection(QObject):
    """Stores the project's `MeasureSettings` as they are edited, and emits `changed` if the measurement may differ."""

    changed = Signal()

    def __init__(self, dock: Dock) -> None:
        super().__init__(dock)
        self._dock = dock
        self._session = dock.session
        self._add_region_row()
        self._add_depth_and_threshold_row()
        self._add_proportional_signal_row()
        subscribe(self._session.tile_changed, self._show_settings)
        self._show_settings()

    def _add_region_row(self) -> None:
        self.scope_combo_box = create_combo_box(STACK_SCOPE, TILE_SCOPE, tooltip="The scope of the measurement")
        region_labels = [REGION_LABELS[region] for region in REGIONS]
        self.region_combo_box = create_combo_box(*region_labels, tooltip="The tissue region to measure")
        self.draw_button = self._dock.create_button("Draw…", self._draw_region, "Draw the region on a map of the tiles")
        self._dock.add_row(self.scope_combo_box, self.region_combo_box, self.draw_button)
        self.scope_combo_box.activated.connect(self.changed)
        self.region_combo_box.activated.connect(self._on_settings_edited)

    def _add_depth_and_threshold_row(self) -> None:
        depth_tooltip = "The depth in µm. By default, all depths except empty planes beyond a dense network."
        self.first_depth_field = QLineEdit(toolTip=depth_tooltip)
        self.last_depth_field = QLineEdit(toolTip=depth_tooltip)
        self.threshold_spin_box = QDoubleSpinBox(
            minimum=MIN_DYE_THRESHOLD, maximum=MAX_DYE_THRESHOLD, singleStep=DYE_THRESHOLD_STEP, keyboardTracking=False
        )
        self.threshold_spin_box.setToolTip(
            f"The minimum relative dye intensity of a perfused vessel: {SEGMENT_DEFINITIONS['dye_level']}"
        )
        self._dock.add_row(
            QLabel("Depth"),
            self.first_depth_field,
            QLabel("to"),
            self.last_depth_field,
            QLabel("Dye ≥"),
            self.threshold_spin_box,
        )
        self.first_depth_field.editingFinished.connect(self._on_settings_edited)
        self.last_depth_field.editingFinished.connect(self._on_settings_edited)
        self.threshold_spin_box.valueChanged.connect(self._on_settings_edited)

    def _add_proportional_signal_row(self) -> None:
        self.proportional_signal_combo_box = create_combo_box(
            *PROPORTIONAL_SIGNALS,
            UNDECIDED_ITEM,
            tooltip="The source of a perfusion signal that is proportional to another channel",
        )
        self._dock.form.addRow("Copied signal is", self.proportional_signal_combo_box)
        self.proportional_signal_combo_box.textActivated.connect(self._on_proportional_signal_activated)

    @property
    def is_tile_scope(self) -> bool:
        """Whether only the current tile is measured."""
        return self.scope_combo_box.currentText() == TILE_SCOPE

    def show_measured_depths(self, depths_um: tuple[float, float] | None) -> None:
        """Show the first and the last depth that were measured as the placeholders of the fields."""
        first_text, last_text = _format_depths(depths_um)
        self.first_depth_field.setPlaceholderText(first_text)
        self.last_depth_field.setPlaceholderText(last_text)

    def store_proportional_signal(self, proportional_signal: str | None) -> None:
        """Store one of `PROPORTIONAL_SIGNALS`, or None to reset the choice."""
        self._store_settings(proportional_signal=proportional_signal)
        self._show_settings()

    def _store_settings(self, **changes: Any) -> None:
        settings = self._session.require_result().specimen.project.settings.measure
        self._session.update_project_settings(measure=replace(settings, **changes))
        self.changed.emit()

    def _show_settings(self) -> None:
        project = self._session.project
        settings = project.settings.measure if project else MeasureSettings()
        self.region_combo_box.setCurrentIndex(REGIONS.index(settings.region))
        with signals_blocked(self.threshold_spin_box):
            self.threshold_spin_box.setValue(settings.threshold)
        first_text, last_text = _format_depths(settings.depths)
        self.first_depth_field.setText(first_text)
        self.last_depth_field.setText(last_text)
        self.proportional_signal_combo_box.setCurrentText(settings.proportional_signal or UNDECIDED_ITEM)
        self._dock.form.setRowVisible(self.proportional_signal_combo_box, settings.proportional_signal is not None)

    def _parse_depths(self) -> tuple[float, float] | None:
        """Return the typed depths in µm, or None if both are blank. One blank field leaves that side unbounded."""
        first_text = get_number_text(self.first_depth_field)
        last_text = get_number_text(self.last_depth_field)
        if not first_text and not last_text:
            return None
        try:
            return float(first_text or 0), float(last_text or UNBOUNDED_DEPTH_UM)
        except ValueError as error:
            raise InputError("Type the depths as numbers, in µm.") from error

    def _on_settings_edited(self) -> None:
        with self._dock.task.catch_errors():
            self._store_settings(
                threshold=self.threshold_spin_box.value(),
                region=REGIONS[self.region_combo_box.currentIndex()],
                depths=self._parse_depths(),
            )

    def _on_proportional_signal_activated(self, text: str) -> None:
        with self._dock.task.catch_errors():
            self.store_proportional_signal(None if text == UNDECIDED_ITEM else text)

    def _draw_region(self) -> None:
        specimen = self._session.require_result().specimen
        dialog = OutlineDialog(self._dock, self._session, specimen)
        if dialog.exec() and len(dialog.outline_map.outline) >= MIN_OUTLINE_VERTEX_COUNT:
            self._session.set_outline(dialog.outline_map.outline)
            self._show_settings()
            self.changed.emit()
        dialog.deleteLater()


def _format_depths(depths_um: tuple[float, float] | None) -> tuple[str, str]:
    if depths_um is None:
        return "", ""
    first_depth_um, last_depth_um = depths_um
    return f"{first_depth_um:g}", f"{last_depth_um:g}"
