"""Display a model's prediction for the current plane while the model is being trained."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

import numpy as np
from napari.layers import Image
from qtpy.QtCore import QObject, Signal

from ...image.grid import pad_region
from ..controller import ViewerController
from ..subscriptions import subscribe
from .overlays import format_map_layer_name

if TYPE_CHECKING:
    from ...networks.model import Model
    from ...project.tile_data import TileData

PREVIEW_LAYER_NAME = "preview"
CONTEXT_PLANE_COUNT = 3  # on each side of the displayed plane
MAX_TRAINING_TIME_FRACTION = 0.05
MIN_INTERVAL_SECONDS = 2
VESSEL_BRIGHTNESS = 100
CENTERLINE_BRIGHTNESS = 155
PREVIEW_STYLE = {
    "colormap": "inferno",
    "contrast_limits": (0, VESSEL_BRIGHTNESS + CENTERLINE_BRIGHTNESS),
    "blending": "additive",
    "opacity": 0.7,
    "rgb": False,
}


class TrainingPreview(QObject):
    """The preview layer. The previous model's vessel map is hidden while it is displayed, to avoid confusion."""

    _plane_predicted = Signal(object, int, object)

    def __init__(self, controller: ViewerController) -> None:
        super().__init__()
        self._session = controller.session
        self._renderer = controller.renderer
        self._next_update_time = 0.0
        self._plane_index = 0  # a copy of the slider's position, for the training thread
        self._has_hidden_vessel_map = False
        self._plane_predicted.connect(self._show_plane)
        controller.viewer.dims.events.point.connect(self._update_plane_index)
        subscribe(self._session.tile_changed, self.remove_layer)

    def remove_layer(self) -> None:
        """Remove the preview, and restore the vessel map's visibility."""
        self._renderer.overlay.remove_layers(PREVIEW_LAYER_NAME)
        vessel_layer = self._get_vessel_layer()
        if vessel_layer is not None and self._has_hidden_vessel_map:
            vessel_layer.visible = True
            self._has_hidden_vessel_map = False
        self._update_plane_index()

    def update_preview(self, model: Model) -> None:
        """Predict the displayed plane, unless the last prediction is too recent. The training thread calls this."""
        tile_data = self._session.tile_data
        plane_index = self._plane_index
        start_time = time.monotonic()
        if tile_data is None or start_time < self._next_update_time:
            return
        if not tile_data.specimen.record.spacing or not 0 <= plane_index < tile_data.region[0].stop:
            return
        self._plane_predicted.emit(tile_data, plane_index, _predict_plane(model, tile_data, plane_index))
        elapsed_seconds = time.monotonic() - start_time
        self._next_update_time = start_time + max(elapsed_seconds / MAX_TRAINING_TIME_FRACTION, MIN_INTERVAL_SECONDS)

    def _update_plane_index(self) -> None:
        if self._renderer.layer_volume:
            self._plane_index = self._renderer.plane_index

    def _get_vessel_layer(self) -> Image | None:
        return self._renderer.overlay.layers.get(format_map_layer_name("vessel"))

    def _show_plane(self, tile_data: TileData, plane_index: int, plane: np.ndarray) -> None:
        layer_volume = self._renderer.layer_volume
        if layer_volume is None or tile_data is not self._session.tile_data:
            return
        voxels = np.zeros((tile_data.region[0].stop, *plane.shape), np.uint8)
        voxels[plane_index] = plane
        self._renderer.overlay.show_voxels(Image, PREVIEW_LAYER_NAME, layer_volume, voxels, **PREVIEW_STYLE)
        vessel_layer = self._get_vessel_layer()
        if vessel_layer is not None and vessel_layer.visible:
            vessel_layer.visible = False
            self._has_hidden_vessel_map = True


def _predict_plane(model: Model, tile_data: TileData, plane_index: int) -> np.ndarray:
    """Return the (Y, X) brightness of the preview in one plane of the tile."""
    from ...networks.inference import predict_maps
    from ...project.model_inputs import get_channel_range, open_channel_region

    specimen = tile_data.specimen
    plane_region = (slice(plane_index, plane_index + 1), *tile_data.region[1:])
    input_region = pad_region(plane_region, (CONTEXT_PLANE_COUNT, 0, 0), specimen.stack.shape)
    channel_indices = specimen.stack.find_model_channels(model.card.channels, specimen.get_roles())
    intensity_limits = [
        get_channel_range(specimen, channel_index, is_inverted)
        for channel_index, is_inverted in zip(channel_indices, model.card.inverted_channels, strict=True)
    ]
    images = [open_channel_region(specimen, channel_index, input_region) for channel_index in channel_indices]
    maps = predict_maps(model, images, specimen.grid.crop(input_region), limits=intensity_limits)
    plane_grid = specimen.grid.crop(plane_region)
    vessel_probability = maps.resample_map("vessel", plane_grid)[0]
    centerline_probability = maps.resample_map("centerline", plane_grid)[0]
    return VESSEL_BRIGHTNESS * vessel_probability + CENTERLINE_BRIGHTNESS * centerline_probability
