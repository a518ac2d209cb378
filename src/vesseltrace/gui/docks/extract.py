"""The Extract dock: run a model on a layer, and retrace as the settings change."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Labels
from superqt.utils import qdebounced

from ...image.grid import Spacing
from ...image.stack import Stack
from ...networks.catalog import DEFAULT_MODEL, get_stored_model_name
from ...settings import TraceSettings
from ...utils.progress import ProgressCallback
from ..background_extraction import extract_tile, format_traced_channels
from ..layers.layer_files import get_layer_path, read_matching_stack
from ..layers.layer_volume import LayerVolume, get_layer_spacing
from ..questions import ask_for_layer_channel
from ..subscriptions import subscribe
from ..widgets.dock import Dock
from ..widgets.layer_selector import LayerSelector
from ..widgets.model_selector import MASK_ITEM
from ..widgets.task_bar import TaskBar
from ..widgets.voxel_size_editor import VoxelSizeEditor
from .extract_settings import ExtractSettingsSection

if TYPE_CHECKING:
    from ...project.tile_data import TileData

DEBOUNCE_MS = 200  # from the last slider movement to retracing


class ExtractDock(Dock):
    """Extracts the current tile. The selected layer is opened in the session first if necessary."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.layer_selector = LayerSelector(self.controller)
        self.layer_selector.setToolTip("The channel that shows the vessels")
        self.voxel_size_editor = VoxelSizeEditor(self.controller, self.layer_selector)
        self.form.addRow("Layer", self.layer_selector)
        self.form.addRow("Voxel, µm", self.voxel_size_editor)
        self.settings = ExtractSettingsSection(self)
        self.run_button = self.create_button(
            "Extract", self.extract_selected_layer, "Extract the vessel graph of this tile. Corrections are preserved."
        )
        self.form.addRow(self.run_button)
        self.form.addRow(TaskBar(self.task))
        self._debounced_retrace = qdebounced(self._retrace_if_outdated, DEBOUNCE_MS, parent=self)
        self._connect_signals()
        self._show_project_settings()
        self._on_layer_changed()

    def _connect_signals(self) -> None:
        self.settings.threshold_slider.changed.connect(self._on_slider_changed)
        self.settings.prune_slider.changed.connect(self._on_slider_changed)
        self.settings.model_selector.textActivated.connect(self._on_model_activated)
        self.settings.foreground_editor.textEdited.connect(self._on_foreground_edited)
        self.settings.foreground_editor.returnPressed.connect(self.run_button.click)
        self.layer_selector.layer_changed.connect(self._on_layer_changed)
        self.layer_selector.activated.connect(self._on_layer_activated)
        self.layer_selector.currentIndexChanged.connect(self._on_layer_activated)
        self.voxel_size_editor.refreshed.connect(self._update_voxel_size_row)
        self.task.busy_changed.connect(self.run_button.setDisabled)
        subscribe(self.session.project_opened, self._show_project_settings)
        subscribe(self.session.settings_changed, self._show_project_settings)
        subscribe(self.session.spacing_changed, self._on_spacing_changed)

    def extract_selected_layer(self) -> None:
        """Extract the current tile of the selected layer, with the dock's settings."""
        layer = self.layer_selector.layer
        if layer is None or self.layer_selector.channel_index is not None:
            self.voxel_size_editor.apply_spacing()  # raises if there is no layer
            self._store_entered_settings()
            self._extract_with_foreground(self.settings.foreground_editor.text())
            return
        volume = LayerVolume.from_sliders(layer, self.viewer.dims.point)
        if get_layer_path(layer) and not self._is_selected_layer_open():
            on_finished = partial(self._open_and_extract, volume)
            self.task.start("Reading the file…", lambda _: read_matching_stack(layer), on_finished)
        else:
            self._open_and_extract(volume, None)

    def _open_and_extract(self, volume: LayerVolume, file_stack: Stack | None) -> None:
        """Open `file_stack`, or the layer of `volume` if `file_stack` is None, and then extract the current tile."""
        # Opening a project overwrites the controls with its settings, so their values are bound first.
        on_loaded = partial(
            self._extract_opened_layer,
            self.settings.model_selector.model_path,
            self.settings.trace_settings,
            self.settings.foreground_editor.text(),
        )
        if file_stack is None:
            self._open_array_layer(volume, self.voxel_size_editor.apply_spacing(), on_loaded)
            return
        if self.voxel_size_editor.is_complete:
            self.voxel_size_editor.apply_spacing()
        self.controller.opener.open_layer_file(volume, file_stack, on_loaded)

    def _open_array_layer(self, volume: LayerVolume, spacing: Spacing, on_loaded: Callable[[], Any]) -> None:
        """Open a layer that is not backed by a file, once the user has selected its channel."""

        def open_volume(selected_volume: LayerVolume) -> None:
            dims = self.viewer.dims
            world_position = selected_volume.to_world(np.zeros(3))
            axis_offset = dims.ndim - volume.layer.ndim
            for axis in selected_volume.index:
                dims.set_point(axis + axis_offset, world_position[axis])
            self.controller.opener.open_layer(selected_volume, spacing, on_loaded)

        is_channel_selected = self._is_selected_layer_open() and not self.renderer.is_other_slice_shown
        ambiguous_axes = [] if is_channel_selected else volume.list_possible_channel_axes()
        ask_for_layer_channel(self.task, volume, ambiguous_axes, open_volume)

    def _extract_opened_layer(self, model_path: Path | None, trace_settings: TraceSettings, foreground: str) -> None:
        with self.task.catch_errors():
            self._store_settings(model_path, trace_settings)
            self._show_project_settings()
            stored_foreground = self._get_tile_data().specimen.record.foreground
            self._extract_with_foreground(foreground or stored_foreground or "")

    def _extract_with_foreground(self, foreground: str) -> None:
        if self.settings.model_selector.is_mask_selected:
            self.session.set_foreground([self._get_tile_data().specimen], foreground)
            self.settings.foreground_editor.refresh_text()
        self._extract_current_tile()

    def _extract_current_tile(self) -> None:
        tile_data = self._get_tile_data()
        specimen = tile_data.specimen
        tile_index = tile_data.tile_index
        review_status = specimen.get_tile_record(tile_index).verdict
        if review_status:
            message = f"This tile is {review_status}, so it stays as it is. Take that back in the Tiles dock first."
            self.task.set_status(message, is_error=True)
            return

        def run_extraction(progress: ProgressCallback) -> str:
            extract_tile(specimen, tile_index, progress)
            graph = specimen.read_graph(specimen.get_tile_box(tile_index))
            return f"{graph.describe()} in {format_traced_channels(specimen, [tile_index])}"

        def answer_foreground(foreground: str) -> None:
            self.session.set_foreground([specimen], foreground)
            self.session.load_tile(specimen, tile_index, self._extract_current_tile)

        answer_handlers = {"foreground": answer_foreground}
        self.task.start("Extracting…", run_extraction, self._report_extraction, answer_handlers=answer_handlers)

    def _report_extraction(self, graph_description: str) -> None:
        self.session.refresh_tile()
        message = f"Found {graph_description}."
        volume = self.session.external_layer
        if volume and volume.index:
            message += f" Axis {volume.axes[0]} is z."
        self.task.set_status(message)

    def _get_tile_data(self) -> TileData:
        """Return the current tile, which the caller has opened."""
        assert self.session.tile_data
        return self.session.tile_data

    def _is_selected_layer_open(self) -> bool:
        """Return whether the selected layer is open in the session, as a channel or as an external layer."""
        if self.layer_selector.channel_index is not None:
            return True
        volume = self.session.external_layer
        return volume is not None and volume.layer is self.layer_selector.layer

    def _store_entered_settings(self) -> None:
        """Store the controls' values, if the selected layer is open in the session."""
        if self._is_selected_layer_open():
            self._store_settings(self.settings.model_selector.model_path, self.settings.trace_settings)

    def _store_settings(self, model_path: Path | None, trace_settings: TraceSettings) -> None:
        project = self.session.project
        if project:
            model_name = get_stored_model_name(model_path, project.directory) if model_path else None
            self.session.update_project_settings(model=model_name, trace=trace_settings)

    def _show_project_settings(self) -> None:
        if self.session.project:
            self.settings.show_project_settings(self.session.project)

    def _retrace_if_outdated(self) -> None:
        with self.task.catch_errors():
            self._store_entered_settings()
            if self.task.is_busy:
                self._debounced_retrace()
                return
            tile_data = self.session.tile_data
            if tile_data is None or not self._is_selected_layer_open():
                return
            origin = tile_data.specimen.get_tile_record(tile_data.tile_index).origin
            if origin and origin.trace != self.settings.trace_settings:
                self._extract_current_tile()

    def _update_voxel_size_row(self) -> None:
        layer = self.layer_selector.layer
        is_spacing_unknown = layer is not None and not get_layer_spacing(layer)
        self.form.setRowVisible(self.voxel_size_editor, is_spacing_unknown)

    def _on_slider_changed(self) -> None:
        self._debounced_retrace()

    def _on_model_activated(self) -> None:
        with self.task.catch_errors():
            self.task.set_status(self.settings.model_selector.confirm_selection())
            self._store_entered_settings()

    def _on_foreground_edited(self) -> None:
        """Store the text immediately, so that Extract all uses it too."""
        if self.session.tile_data and self._is_selected_layer_open():
            self.task.set_status("")
            with self.task.catch_errors():
                self.settings.foreground_editor.store_text(self.session.tile_data.specimen)

    def _on_layer_changed(self) -> None:
        self.task.dismiss_question()
        model_selector = self.settings.model_selector
        if self._is_selected_layer_open():
            self._show_project_settings()
        elif isinstance(self.layer_selector.layer, Labels):
            model_selector.setCurrentText(MASK_ITEM)
        elif model_selector.is_mask_selected and not self.controller.loading_task.is_busy:
            model_selector.setCurrentText(DEFAULT_MODEL)
        self._update_voxel_size_row()

    def _on_layer_activated(self) -> None:
        channel_index = self.layer_selector.channel_index
        if channel_index is not None:
            with self.task.catch_errors():
                self.session.set_role("vessels", channel_index)

    def _on_spacing_changed(self) -> None:
        message = "The voxel size has changed. Extract again, so that the model sees the right size."
        self.task.set_status(message, is_error=True)
        self.raise_tab()
