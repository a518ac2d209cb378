"""The layer that labels are painted on. It follows the active tile, and each stroke is saved as it ends."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Image, Labels
from napari.utils.colormaps import CyclicLabelColormap
from qtpy.QtCore import QObject, Signal

from ...errors import InputError
from ...image.grid import Region, intersect_regions, make_full_region, to_global_region, to_local_region
from ...image.labels import BACKGROUND, CENTERLINE, VESSEL
from ...project.storage.labels import MODEL_LABEL_FLAG
from ..controller import ViewerController
from ..napari_internals import get_key_actions
from ..subscriptions import subscribe
from ..tasks import BackgroundTask

if TYPE_CHECKING:
    from ...project.tile_data import TileData

LABEL_LAYER_NAME = "paint"
UNLABELED = 0
BRUSHES = {"Vessel": VESSEL, "Background": BACKGROUND, "Centerline": CENTERLINE, "Eraser": UNLABELED}
LABEL_COLORS = {VESSEL: "#35e04b", BACKGROUND: "#ff5a3c", CENTERLINE: "#ffffff"}
MODEL_LABEL_ALPHA = "70"  # hexadecimal; labels from the model are more transparent than the user's
VALID_LABELS = (UNLABELED, *LABEL_COLORS, VESSEL + MODEL_LABEL_FLAG, BACKGROUND + MODEL_LABEL_FLAG)
LAYER_OPACITY = 0.6
DEFAULT_BRUSH_SIZE_PIXELS = 5
PRESERVED_ATTRIBUTES = ("brush_size", "opacity", "contour", "visible", "selected_label", "mode")
BOX_PLANE_COUNT = 5
VESSEL_PROBABILITY_THRESHOLD = 0.5
SHARED_KEYS = ("E", "L")  # on a Labels layer, napari binds them to its eraser and its color picker


def deactivate_brush(controller: ViewerController) -> None:
    """Deselect the label layer, so that mouse and key events edit the skeleton instead of the labels."""
    layer = controller.renderer.overlay.layers.get(LABEL_LAYER_NAME)
    if layer is None:
        return
    layer.mode = "pan_zoom"
    layers = controller.viewer.layers
    if layer in layers.selection:
        layer_volume = controller.renderer.layer_volume
        image_layer = layer_volume.layer if layer_volume else None
        is_selectable = isinstance(image_layer, Image) and image_layer in layers
        layers.selection.active = image_layer if is_selectable else None


class LabelLayerController(QObject):
    """Creates the label layer on demand, and saves its changes to the specimen."""

    brush_changed = Signal()

    def __init__(self, controller: ViewerController, task: BackgroundTask) -> None:
        super().__init__()
        self._controller = controller
        self._viewer = controller.viewer
        self._session = controller.session
        self._renderer = controller.renderer
        self._task = task
        self._is_active = False
        self._labeled_tile: TileData | None = None  # the tile that `_labels` belongs to
        self._labels = np.zeros((0, 0, 0), np.uint8)  # the layer paints into this array
        self._saved_labels = self._labels.copy()
        subscribe(self._session.tile_changed, self._on_tile_changed)
        subscribe(self._session.tile_changed, self._show_saved_labels)
        self._viewer.dims.events.point.connect(self._on_slider_moved)

    @property
    def layer(self) -> Labels | None:
        """The label layer, if it is in the viewer."""
        return self._renderer.overlay.get_layer(LABEL_LAYER_NAME)

    @property
    def brush(self) -> int | None:
        """The label that the mouse paints, or None if it does not paint."""
        layer = self.layer
        if layer is None or layer is not self._viewer.layers.selection.active or layer.mode == "pan_zoom":
            return None
        return UNLABELED if layer.mode == "erase" else layer.selected_label

    def set_active(self, is_active: bool) -> None:
        """Set whether the Train dock is visible. Only then are saved labels displayed without a brush."""
        self._is_active = is_active
        if is_active:
            self._show_saved_labels()
        else:
            deactivate_brush(self._controller)

    def toggle_brush(self, label: int) -> None:
        """Activate the brush for `label`, one of the values of `BRUSHES`, or deactivate it if it is active."""
        layer = self._require_layer()
        if label == self.brush:
            deactivate_brush(self._controller)
            return
        self._viewer.dims.ndisplay = 2
        self._viewer.layers.selection.active = layer
        layer.visible = True
        if label == UNLABELED:
            layer.mode = "erase"
        else:
            layer.selected_label = label
            layer.mode = "paint"

    def fill_from_model(self, is_box: bool) -> None:
        """Label the voxels that the user has not painted with the model's prediction.

        Parameters
        ----------
        is_box : bool
            Whether to fill the visible area of `BOX_PLANE_COUNT` planes, instead of the whole current plane.
        """
        layer = self._require_layer()
        tile_data = self._session.tile_data
        assert tile_data
        if not tile_data.maps:
            raise InputError("Extract this tile first, so that there is a prediction to start from.")
        region = self._get_fill_region(tile_data, is_box)
        vessel_probability = tile_data.maps.resample_map("vessel", tile_data.specimen.grid.crop(region))[:]
        vessel_mask = vessel_probability > VESSEL_PROBABILITY_THRESHOLD
        local_region = to_local_region(region, tile_data.region)
        local_offset = [axis_slice.start for axis_slice in local_region]
        current_labels = self._labels[local_region]
        unpainted_mask = (current_labels == UNLABELED) | (current_labels > MODEL_LABEL_FLAG)
        for label, label_mask in ((VESSEL, vessel_mask), (BACKGROUND, ~vessel_mask)):
            voxel_indices = np.argwhere(unpainted_mask & label_mask) + local_offset
            # The layer may have more axes than `_labels`, or fewer, but it has the same flat indices.
            flat_indices = np.ravel_multi_index(tuple(voxel_indices.T), self._labels.shape)
            with layer.block_history():
                layer.data_setitem(np.unravel_index(flat_indices, layer.data.shape), label + MODEL_LABEL_FLAG)
        layer.visible = True

    def clear_labels(self) -> None:
        """Delete all labels of the tile and its margin."""
        self._require_layer()
        self._labels[:] = UNLABELED
        self._save_labels()
        self.reload_labels()

    def reload_labels(self) -> None:
        """Display the tile's saved labels in a new layer, because the old layer's undo history is for another tile."""
        self._session.require_editor()
        tile_data = self._session.tile_data
        layer_volume = self._renderer.layer_volume
        assert tile_data and layer_volume
        if not tile_data.is_registered:
            raise InputError("The tiles are still being aligned. Try again in a moment.")
        previous_layer = self.layer
        attributes: dict[str, Any] = {"brush_size": DEFAULT_BRUSH_SIZE_PIXELS}
        if previous_layer is not None:
            attributes = {name: getattr(previous_layer, name) for name in PRESERVED_ATTRIBUTES}
        selection = self._viewer.layers.selection
        active_layer = selection.active
        was_selected = previous_layer is not None and active_layer is previous_layer

        self._renderer.overlay.remove_layers(LABEL_LAYER_NAME)
        self._labels = tile_data.specimen.read_labels(tile_data.region)
        self._saved_labels = self._labels.copy()
        self._labeled_tile = tile_data
        layer = self._renderer.overlay.show_voxels(
            Labels, LABEL_LAYER_NAME, layer_volume, self._labels, colormap=_make_colormap(), opacity=LAYER_OPACITY
        )
        selection.active = layer if was_selected else active_layer
        for name, value in attributes.items():
            setattr(layer, name, value)
        self._bind_keys(layer)
        layer.events.paint.connect(self._save_labels)
        layer.events.set_data.connect(self._save_labels)  # after undo and redo
        layer.events.mode.connect(self._on_brush_changed)
        layer.events.selected_label.connect(self._on_brush_changed)
        self.brush_changed.emit()

    def _show_saved_labels(self) -> None:
        """Create the label layer if the Train dock is visible and the tile has saved labels."""
        tile_data = self._session.tile_data
        if not (self._is_active and tile_data and self._session.editor) or self.layer is not None:
            return
        if tile_data.is_registered and tile_data.specimen.read_labels(tile_data.region).any():
            self.reload_labels()

    def _get_fill_region(self, tile_data: TileData, is_box: bool) -> Region:
        """Return the part of the tile that `fill_from_model` fills, in the stack's voxels."""
        plane_index = self._renderer.plane_index
        margin_planes = BOX_PLANE_COUNT // 2 if is_box else 0
        plane_slice = slice(plane_index - margin_planes, plane_index + margin_planes + 1)
        area_slices = self._renderer.get_visible_region() if is_box else tile_data.region[1:]
        region = intersect_regions((plane_slice, *area_slices), tile_data.region)
        if not region:
            raise InputError("None of this tile is in view.")
        return region

    def _bind_keys(self, layer: Labels) -> None:
        """Give the docks' keys precedence over napari's label tools, and make U undo a stroke."""
        viewer = self._viewer
        for key, action in get_key_actions(viewer).items():
            if key in SHARED_KEYS:
                layer.bind_key(key, lambda _, action=action: action(viewer), overwrite=True)
        layer.bind_key("U", lambda _: layer.undo(), overwrite=True)
        layer.bind_key("Shift-U", lambda _: layer.redo(), overwrite=True)

    def _require_layer(self) -> Labels:
        """Return the label layer, creating it if necessary."""
        self._renderer.require_traced_slice()
        if self.layer is None:
            self.reload_labels()
        assert self.layer is not None
        return self.layer

    def _on_slider_moved(self) -> None:
        if self._renderer.is_other_slice_shown:
            deactivate_brush(self._controller)

    def _on_brush_changed(self) -> None:
        self.brush_changed.emit()

    def _on_tile_changed(self) -> None:
        tile_data = self._session.tile_data
        labeled_tile = self._labeled_tile
        if self.layer is None or tile_data is None or labeled_tile is None:
            return
        if (tile_data.specimen, tile_data.region) == (labeled_tile.specimen, labeled_tile.region):
            return
        self._save_labels()
        if tile_data.is_registered and self._session.editor:
            self.reload_labels()
        else:
            self._renderer.overlay.remove_layers(LABEL_LAYER_NAME)

    def _save_labels(self) -> None:
        """Write the planes of `_labels` that differ from `_saved_labels`."""
        if self._labeled_tile is None:
            return
        changed_plane_indices = [
            plane_index
            for plane_index, plane in enumerate(self._labels)
            if (plane != self._saved_labels[plane_index]).any()
        ]
        with self._task.catch_errors():
            try:
                for plane_index in changed_plane_indices:
                    self._save_plane(self._labeled_tile, plane_index)
            except InputError:
                self._labels[:] = self._saved_labels  # unsaved labels must not appear to be saved
                if self.layer is not None:
                    self.layer.refresh()
                raise

    def _save_plane(self, tile_data: TileData, plane_index: int) -> None:
        if not np.isin(self._labels[plane_index], VALID_LABELS).all():
            raise InputError("Paint with the brushes of the Train dock: other labels mean nothing here.")
        local_region = (slice(plane_index, plane_index + 1), *make_full_region(self._labels.shape[1:]))
        tile_data.specimen.write_labels(to_global_region(local_region, tile_data.region), self._labels[local_region])
        self._saved_labels[plane_index] = self._labels[plane_index]


def _make_colormap() -> CyclicLabelColormap:
    """Return the label colors as a cyclic colormap, because napari takes seconds to compile a direct one."""
    model_colors = {label + MODEL_LABEL_FLAG: f"{color}{MODEL_LABEL_ALPHA}" for label, color in LABEL_COLORS.items()}
    colors = LABEL_COLORS | model_colors
    return CyclicLabelColormap(colors=[colors.get(label, "transparent") for label in range(max(colors) + 1)])
