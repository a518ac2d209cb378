"""The Extract dock's rows for the model, the mask values and the tracing settings."""

from __future__ import annotations

from typing import TYPE_CHECKING

from magicgui.widgets import FloatSlider
from qtpy.QtCore import QObject

from ...settings import TraceSettings
from ..widgets.dock import Dock
from ..widgets.foreground_editor import ForegroundEditor
from ..widgets.model_selector import ModelSelector

if TYPE_CHECKING:
    from ...project.project import Project

THRESHOLD_RANGE = (0.05, 0.95)
PRUNE_RANGE_RADII = (0, 10)
SLIDER_STEP = 0.05
SLIDER_DECIMALS = 2


class ExtractSettingsSection(QObject):
    """Stores the settings that the user has entered. The dock decides when they apply to the project."""

    def __init__(self, dock: Dock) -> None:
        super().__init__(dock)
        self._form = dock.form
        self.model_selector = ModelSelector(dock.ask_for_file)
        self.foreground_editor = ForegroundEditor(dock.session)
        self.threshold_slider = _create_slider(
            TraceSettings.threshold,
            THRESHOLD_RANGE,
            "A lower threshold detects fainter vessels; a higher threshold gives fewer false positives",
        )
        self.prune_slider = _create_slider(
            TraceSettings.prune, PRUNE_RANGE_RADII, "The minimum spur length, in radii of the parent vessel"
        )
        self._form.addRow("Model", self.model_selector)
        self._form.addRow("Vessel values", self.foreground_editor)
        self._form.addRow("Threshold", self.threshold_slider.native)
        self._form.addRow("Pruning", self.prune_slider.native)
        self.model_selector.currentTextChanged.connect(self._on_model_changed)
        self._on_model_changed()

    @property
    def trace_settings(self) -> TraceSettings:
        """The sliders' values."""
        threshold = round(self.threshold_slider.value, SLIDER_DECIMALS)
        prune = round(self.prune_slider.value, SLIDER_DECIMALS)
        return TraceSettings(threshold, prune)

    def show_project_settings(self, project: Project) -> None:
        """Show the model and the tracing settings of `project`, without emitting the sliders' signals."""
        self.model_selector.show_models(project)
        _set_slider_value(self.threshold_slider, project.settings.trace.threshold)
        _set_slider_value(self.prune_slider, project.settings.trace.prune)

    def _on_model_changed(self) -> None:
        is_mask = self.model_selector.is_mask_selected
        self.threshold_slider.native.setEnabled(not is_mask)
        self._form.setRowVisible(self.foreground_editor, is_mask)


def _create_slider(value: float, value_range: tuple[float, float], tooltip: str) -> FloatSlider:
    minimum, maximum = value_range
    return FloatSlider(value=value, min=minimum, max=maximum, step=SLIDER_STEP, tooltip=tooltip)


def _set_slider_value(slider: FloatSlider, value: float) -> None:
    """Set `value`, clipped to the slider's range, which is narrower than that of the API."""
    with slider.changed.blocked():
        slider.value = min(max(value, slider.min), slider.max)
