"""The fields that show and change a layer's voxel size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from napari.layers import Layer
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QHBoxLayout, QLabel, QLineEdit, QWidget

from ...errors import InputError
from ...image.grid import Spacing, validate_spacing
from ...project.spacing import check_spacing
from ..controller import ViewerController
from ..layers.layer_volume import get_layer_spacing, get_spatial_axes, set_voxel_size
from ..napari_internals import reslice_layers
from ..subscriptions import subscribe
from .controls import get_number_text
from .layer_selector import LayerSelector

if TYPE_CHECKING:
    from ...project.specimen import Specimen

AXIS_TOOLTIPS = {
    "z": "The distance between planes, in µm",
    "y": "The size of a pixel, in µm",
    "x": "The size of a pixel, in µm",
}
MIN_FIELD_WIDTH_PIXELS = 40
UNKNOWN_SPACING = (None, None, None)


class VoxelSizeEditor(QWidget):
    """The voxel size (z, y, x) in µm of the layer in `layer_selector`. A field is blank if its size is unknown."""

    return_pressed = Signal()
    refreshed = Signal()

    def __init__(self, controller: ViewerController, layer_selector: LayerSelector) -> None:
        super().__init__()
        self._session = controller.session
        self._viewer = controller.viewer
        self._layer_selector = layer_selector
        self._observed_layer: Layer | None = None
        self._displayed_specimen: Specimen | None = None
        self.fields: list[QLineEdit] = []
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        for axis_name, tooltip in AXIS_TOOLTIPS.items():
            field = QLineEdit(placeholderText="?", toolTip=tooltip, minimumWidth=MIN_FIELD_WIDTH_PIXELS)
            field.returnPressed.connect(self.return_pressed)
            layout.addWidget(QLabel(axis_name))
            layout.addWidget(field)
            self.fields.append(field)
        layer_selector.layer_changed.connect(self._on_layer_changed)
        subscribe(self._session.tile_changed, self._on_tile_changed)
        self._on_layer_changed()

    @property
    def is_complete(self) -> bool:
        """Whether every enabled field has a value."""
        return all(field.text().strip() for field in self.fields if field.isEnabled())

    def apply_spacing(self) -> Spacing:
        """Set the typed voxel size on the open stack, or on the layer if it is not one of that stack's channels.

        Returns
        -------
        Spacing
            The voxel size (z, y, x) in µm. If the fields are unchanged, it is the stored value, not its rounded text.

        Raises
        ------
        InputError
            If there is no layer, or a field is blank or invalid.
        """
        layer = self._layer_selector.layer
        if layer is None:
            raise InputError("Open a stack first.")
        specimen = self._layer_selector.specimen
        size_texts = self._get_size_texts()
        if not all(size_texts):
            if specimen and specimen.stack.spacing_suggestions:
                check_spacing(specimen)  # its error prompts the user with those suggestions
            raise InputError(f"The voxel size of {layer.name} is unknown. Type it in: z, y and x, in µm.")
        current_spacing = specimen.record.spacing if specimen else get_layer_spacing(layer)
        if current_spacing and size_texts == _format_sizes(current_spacing):
            return current_spacing
        spacing = validate_spacing(size_texts)
        if specimen:
            self._session.set_spacing(spacing)
            return spacing
        self._calibrate_layer(layer, spacing)
        return validate_spacing(get_layer_spacing(layer))

    def _get_size_texts(self) -> list[str]:
        """Return the typed z, y and x, with decimal points. A single plane's z defaults to its x."""
        z_text, y_text, x_text = (get_number_text(field) for field in self.fields)
        if not self.fields[0].isEnabled():
            z_text = z_text or x_text
        return [z_text, y_text, x_text]

    def _calibrate_layer(self, layer: Layer, spacing: Spacing) -> None:
        """Scale `layer` to `spacing`, and keep the sliders on the same voxel."""
        dims = self._viewer.dims
        voxel_index = layer.world_to_data(dims.point)
        set_voxel_size(list(self._viewer.layers), layer, spacing)
        layer_axes = range(dims.ndim - layer.ndim, dims.ndim)
        dims.set_point(layer_axes, layer.data_to_world(voxel_index))
        reslice_layers(self._viewer)
        self._viewer.canvas.overlays.scale_bar.visible = True
        self._viewer.reset_view()

    def _on_tile_changed(self) -> None:
        # Partly typed text is kept while the same stack is reloaded.
        tile_data = self._session.tile_data
        if tile_data and tile_data.specimen is not self._displayed_specimen:
            self._displayed_specimen = tile_data.specimen
            self._refresh_fields()

    def _on_layer_changed(self) -> None:
        if self._observed_layer is not None:
            self._observed_layer.events.scale.disconnect(self._refresh_fields)
            self._observed_layer.events.units.disconnect(self._refresh_fields)
        self._observed_layer = self._layer_selector.layer
        if self._observed_layer is not None:
            self._observed_layer.events.scale.connect(self._refresh_fields)
            self._observed_layer.events.units.connect(self._refresh_fields)
        self._refresh_fields()

    def _refresh_fields(self) -> None:
        layer = self._layer_selector.layer
        sizes = UNKNOWN_SPACING if layer is None else self._get_initial_sizes(layer)
        for field, text in zip(self.fields, _format_sizes(sizes), strict=True):
            field.setText(text)
        self.setEnabled(layer is not None)
        self.fields[0].setEnabled(layer is not None and _has_multiple_planes(layer))
        self.refreshed.emit()

    def _get_initial_sizes(self, layer: Layer) -> Sequence[float | None]:
        """Return the layer's voxel size, or else the sizes that its file or its scale suggests."""
        spacing = get_layer_spacing(layer)
        if spacing:
            return spacing
        specimen = self._layer_selector.specimen
        if specimen and specimen.stack.partial_spacing:
            return specimen.stack.partial_spacing
        if layer.ndim > 2 and (layer.scale != 1).any():  # a scale without units, which the user must confirm
            return tuple(np.abs(layer.scale[get_spatial_axes(layer)]))
        return UNKNOWN_SPACING


def _has_multiple_planes(layer: Layer) -> bool:
    if layer.ndim <= 2:
        return False
    z_axis = get_spatial_axes(layer)[0]
    return bool(layer.level_shapes[0][z_axis] > 1)


def _format_sizes(sizes: Sequence[float | None]) -> list[str]:
    return [f"{size:.5g}" if size else "" for size in sizes]
