"""Display the session's tile and graph as napari layers."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.components import ViewerModel

from ...editing.picking import Ray
from ...errors import InputError
from ...image.grid import Region, Spacing
from ..napari_internals import reslice_layers
from ..session import Session
from . import camera, drawing, view_state
from .channels import ChannelLayers
from .layer_volume import LayerVolume
from .overlays import OverlayLayers

if TYPE_CHECKING:
    from ...project.editor import GraphEditor
    from ...project.tile_data import TileData

SKELETON_LAYER_NAME = "skeleton"
RADII_LAYER_NAME = "radii"
MARKERS_LAYER_NAME = "marks"

# Sizes in pixels of the image.
SKELETON_WIDTH_PIXELS = 1.8
RADII_WIDTH_PIXELS = 0.7
MARKER_WIDTH_PIXELS = 2.2
END_CROSS_PIXELS = 1.5
JUNCTION_CROSS_PIXELS = 1.2
SELECTION_CROSS_PIXELS = 5

# A box's outline is repeated at these intervals, so that it is visible in every plane.
TILE_OUTLINE_INTERVAL_PLANES = 3
SPOT_CHECK_OUTLINE_INTERVAL_PLANES = 2

ColorFunction = Callable[[np.ndarray], np.ndarray]  # from (E, 3) edge midpoints in µm to (E, 4) colors


class TileRenderer:
    """Synchronizes the viewer's layers with the session.

    Changes of style and markers take effect at the next `draw_graph`.

    Attributes
    ----------
    channels : ChannelLayers
    overlay : OverlayLayers
    layer_volume : LayerVolume or None
        The image that the overlays are aligned with.
    legend : str
        The meaning of the skeleton's colors.
    """

    def __init__(self, viewer: ViewerModel, session: Session) -> None:
        self.channels = ChannelLayers(viewer)
        self.overlay = OverlayLayers(viewer)
        self.layer_volume: LayerVolume | None = None
        self.legend = ""
        self._viewer = viewer
        self._session = session
        self._color_mode = drawing.COLOR_MODES[0]
        self._color_function: ColorFunction | None = None
        self._shows_radii = False
        self._markers: dict[str, drawing.Lines] = {}
        self._displayed_data: TileData | None = None
        self._spacing: Spacing | None = None
        self._skeleton_key: tuple[Any, ...] = ()  # the graph and the style that the skeleton layer shows
        session.project_opened.connect(self._on_project_opened)
        session.tile_changed.connect(self._on_tile_changed)
        session.mode_changed.connect(self._on_mode_changed)
        session.redraw_requested.connect(self.draw_graph)

    def set_style(self, color_mode: str, shows_radii: bool) -> None:
        """Color the skeleton by one of `drawing.COLOR_MODES`, and show or hide the radii."""
        self._color_mode = color_mode
        self._shows_radii = shows_radii

    def set_color_function(self, color_function: ColorFunction | None) -> None:
        """Override the color mode with `color_function`. None removes the override."""
        self._color_function = color_function

    def set_marker(self, name: str, lines: drawing.Lines) -> None:
        """Add lines on top of the skeleton, replacing those with the same `name`."""
        self._markers[name] = lines

    def remove_marker(self, name: str) -> None:
        """Remove the lines with this `name`, if any."""
        self._markers.pop(name, None)

    def remove_overlays(self) -> None:
        """Remove all overlay layers, until the tile is redisplayed."""
        self._skeleton_key = ()
        self.overlay.remove_layers()

    def draw_graph(self) -> None:
        """Draw the markers, and the skeleton if its graph or style has changed."""
        editor = self._session.editor
        if not (editor and self.layer_volume) or self._is_blank(editor):
            return
        skeleton_key = (editor.graph, self._color_mode, self._color_function, self._shows_radii)
        if skeleton_key != self._skeleton_key or self.overlay.get_layer(SKELETON_LAYER_NAME) is None:
            self._skeleton_key = skeleton_key
            self._draw_skeleton(editor)
        self._show_lines(MARKERS_LAYER_NAME, editor, self._make_marker_lines(editor), MARKER_WIDTH_PIXELS)

    @property
    def plane_index(self) -> int:
        """The index of the stack's plane at the slider position."""
        assert self.layer_volume
        return round(self.layer_volume.to_voxels(self._viewer.dims.point)[0])

    @property
    def is_other_slice_shown(self) -> bool:
        """Whether the sliders show another time point or channel of an external layer than the traced one."""
        traced_volume = self._session.external_layer
        if traced_volume is None:
            return False
        displayed_volume = LayerVolume.from_sliders(traced_volume.layer, self._viewer.dims.point)
        return displayed_volume.index != traced_volume.index

    def require_traced_slice(self) -> None:
        """Raise `InputError` if `is_other_slice_shown`."""
        if self.is_other_slice_shown:
            raise InputError("The skeleton belongs to another position of the sliders. Extract here first, or go back.")

    def get_visible_region(self) -> Region:
        """Return the slices of the stack's rows and columns that fill the canvas."""
        assert self.layer_volume
        return camera.get_visible_region(self._viewer, self.layer_volume)

    def make_ray(self, world_position: Any, view_direction: Any = None) -> Ray:
        """Return the view ray through a mouse event's position. In a 2D view, `view_direction` is None."""
        assert self.layer_volume and self._spacing
        return camera.make_ray(self._viewer, self.layer_volume, self._spacing, world_position, view_direction)

    def center_camera(self, position_um: np.ndarray, width_um: float) -> None:
        """Center the view on the (3,) `position_um`, and zoom so that `width_um` fill the canvas."""
        assert self.layer_volume and self._spacing
        camera.center_camera(self._viewer, self.layer_volume, self._spacing, position_um, width_um)

    def get_view_state(self) -> dict[str, Any]:
        """Return the camera, the sliders and the channels' display settings, for storing in the project."""
        return view_state.get_view_state(self._viewer, self.channels)

    def _on_project_opened(self) -> None:
        self.layer_volume = None
        self._displayed_data = None
        self._markers = {}
        self.remove_overlays()

    def _on_mode_changed(self) -> None:
        if self._session.is_spot_check_active:  # the user must not see the model's result
            self._markers = {}
            self.overlay.remove_maps()

    def _on_tile_changed(self) -> None:
        tile_data = self._session.tile_data
        assert tile_data
        previous_data = self._displayed_data
        slider_point = self._viewer.dims.point  # replacing the images moves the sliders
        has_new_spacing = tile_data.specimen.record.spacing != self._spacing
        self._displayed_data = tile_data
        self._spacing = tile_data.specimen.record.spacing
        self._skeleton_key = ()

        external_layer = self._session.external_layer
        self.layer_volume = external_layer or self._show_channels(tile_data, has_new_spacing)
        if self._spacing and not self._session.is_spot_check_active:
            self.overlay.show_maps(self.layer_volume, tile_data.maps, tile_data.specimen.grid.crop(tile_data.region))
        if not external_layer:
            self._update_view(tile_data, previous_data, slider_point, has_new_spacing)
        self.draw_graph()

    def _show_channels(self, tile_data: TileData, has_new_spacing: bool) -> LayerVolume:
        """Display the tile's images, and return the volume of the first channel."""
        if has_new_spacing:
            self.overlay.remove_layers()  # napari cannot show layers in µm together with layers in pixels
        self.channels.show_channels(tile_data.specimen.stack, tile_data.images, tile_data.region, self._spacing)
        self._viewer.canvas.overlays.scale_bar.visible = True
        offset = tuple(axis_slice.start for axis_slice in tile_data.region)
        return LayerVolume(self.channels.layers[0], axes=[0, 1, 2], index={}, offset=offset)

    def _update_view(
        self,
        tile_data: TileData,
        previous_data: TileData | None,
        slider_point: tuple[float, ...],
        has_new_spacing: bool,
    ) -> None:
        """Keep the view's position relative to the tile, or reset the view if the geometry has changed."""
        viewer = self._viewer
        world_scale = self._spacing or (1, 1, 1)
        plane_count = tile_data.specimen.stack.shape[0]
        if previous_data is None or has_new_spacing or previous_data.specimen.stack.shape[0] != plane_count:
            viewer.reset_view()
            viewer.dims.set_point(viewer.dims.ndim - 3, plane_count // 2 * world_scale[0])
            if has_new_spacing:
                reslice_layers(viewer)
            if previous_data is None and self._session.project:
                view_state.restore_view_state(viewer, self.channels, self._session.project.view_state.view)
        elif (previous_data.specimen, previous_data.tile_index) != (tile_data.specimen, tile_data.tile_index):
            shift_voxels = _get_core_center(tile_data) - _get_core_center(previous_data)
            camera.translate_view(viewer, slider_point, shift_voxels * world_scale)

    def _is_blank(self, editor: GraphEditor) -> bool:
        """Return whether there is nothing to draw or erase, so that no overlay layers need to be created."""
        has_markers = bool(self._markers) or editor.anchor is not None or self._session.is_spot_check_active
        has_tile_outline = len(editor.specimen.tiles) > 1
        return not (len(editor.graph) or self.overlay.layers or has_markers or has_tile_outline)

    def _draw_skeleton(self, editor: GraphEditor) -> None:
        spacing = editor.specimen.spacing
        depth_um = editor.specimen.stack.shape[0] * spacing[0]
        lines, self.legend = drawing.draw_skeleton(editor.graph, self._color_mode, depth_um, spacing[2])
        if self._color_function:
            lines = lines._replace(colors=self._color_function(lines.positions_um.mean(axis=1)))
            self.legend = "Coloured by the Measure dock."
        self._show_lines(SKELETON_LAYER_NAME, editor, lines, SKELETON_WIDTH_PIXELS)
        if self._shows_radii:
            radius_lines = drawing.draw_radii(editor.graph, drawing.WHITE)
            self._show_lines(RADII_LAYER_NAME, editor, radius_lines, RADII_WIDTH_PIXELS)
        else:
            self.overlay.remove_layers(RADII_LAYER_NAME)

    def _make_marker_lines(self, editor: GraphEditor) -> drawing.Lines:
        """Return the lines for the ends, the junctions, the selection, the docks' markers and the boxes."""
        graph = editor.graph
        specimen = editor.specimen
        plane_spacing_um, _, pixel_size_um = specimen.spacing
        is_boundary_end = specimen.find_boundary_ends(graph, editor.box)[graph.ends]
        interior_ends_um = graph.positions[graph.ends[~is_boundary_end]]
        selected_points_um = editor.selected_nodes if editor.anchor is None else editor.anchor[None]
        line_sets = [
            drawing.draw_crosses(interior_ends_um, END_CROSS_PIXELS * pixel_size_um, drawing.RED),
            drawing.draw_crosses(
                graph.positions[graph.junctions], JUNCTION_CROSS_PIXELS * pixel_size_um, drawing.WHITE
            ),
            drawing.draw_lines(editor.selected_edges.positions, drawing.CYAN),
            drawing.draw_crosses(selected_points_um, SELECTION_CROSS_PIXELS * pixel_size_um, drawing.CYAN),
            *self._markers.values(),
        ]
        if spot_check := self._session.spot_check:
            interval_um = SPOT_CHECK_OUTLINE_INTERVAL_PLANES * plane_spacing_um
            line_sets.append(drawing.draw_box(spot_check.box, interval_um, drawing.GREEN))
        if len(specimen.tiles) > 1:
            line_sets.append(self._make_tile_outline(editor))
        return drawing.concatenate_lines(line_sets)

    def _make_tile_outline(self, editor: GraphEditor) -> drawing.Lines:
        """Return the outline of the tile's core, from the center of its first plane to that of its last."""
        specimen = editor.specimen
        plane_spacing_um = specimen.spacing[0]
        bounds_um = specimen.grid.crop(specimen.get_tile_core(editor.tile_index)).bounds
        inset_um = np.outer((0.5, -0.5), (plane_spacing_um, 0, 0))
        interval_um = TILE_OUTLINE_INTERVAL_PLANES * plane_spacing_um if self._viewer.dims.ndisplay == 2 else np.inf
        return drawing.draw_box(bounds_um + inset_um, interval_um, drawing.GRAY)

    def _show_lines(self, name: str, editor: GraphEditor, lines: drawing.Lines, width_pixels: float) -> None:
        assert self.layer_volume
        self.overlay.show_lines(name, self.layer_volume, editor.specimen.spacing, lines, width_pixels)


def _get_core_center(tile_data: TileData) -> np.ndarray:
    """Return the (3,) center of the tile's core, in voxels."""
    core = tile_data.specimen.get_tile_core(tile_data.tile_index)
    return np.array([(axis_slice.start + axis_slice.stop) / 2 for axis_slice in core])
