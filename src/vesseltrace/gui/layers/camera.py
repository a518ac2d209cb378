"""Convert between the viewer's camera and a stack's coordinates."""

from typing import Any

import numpy as np
from napari.components import ViewerModel

from ...editing.picking import Ray
from ...image.grid import Region, Spacing
from .layer_volume import LayerVolume
from .overlays import VISIBLE_PLANE_COUNT

CLICK_TOLERANCE_SCREEN_PIXELS = 9


def get_visible_region(viewer: ViewerModel, layer_volume: LayerVolume) -> Region:
    """Return the slices of the stack's rows and columns that fill the canvas."""
    camera = viewer.scene.camera
    corner_offsets = np.outer((-0.5, 0.5), viewer.canvas.size) / camera.zoom
    world_corners = np.array([viewer.dims.point, viewer.dims.point])
    world_corners[:, viewer.dims.displayed[-2:]] = np.add(camera.center[-2:], corner_offsets)
    pixel_corners = np.sort([layer_volume.to_voxels(corner)[1:] for corner in world_corners], axis=0)
    first_indices, last_indices = pixel_corners.round().astype(int).tolist()
    return tuple(
        slice(first_index, last_index + 1) for first_index, last_index in zip(first_indices, last_indices, strict=True)
    )


def make_ray(
    viewer: ViewerModel, layer_volume: LayerVolume, spacing: Spacing, world_position: Any, view_direction: Any
) -> Ray:
    """Return the view ray through a point of the canvas, in the stack's µm.

    Parameters
    ----------
    viewer : ViewerModel
    layer_volume : LayerVolume
        The volume that defines the stack's coordinates.
    spacing : tuple of float
        The (z, y, x) voxel size in µm.
    world_position : (D,) array_like
        The point, in napari's world coordinates.
    view_direction : (D,) array_like or None
        The camera's direction in world coordinates, or None in a 2D view.
    """
    dims = viewer.dims
    voxel_size_um = np.array(spacing)
    origin_um = layer_volume.to_voxels(world_position) * voxel_size_um

    def convert_vector(world_vector: Any) -> np.ndarray:
        return layer_volume.to_voxels(np.add(world_position, world_vector)) * voxel_size_um - origin_um

    unit_vectors = np.eye(dims.ndim)
    row_vector_um, column_vector_um = (convert_vector(unit_vectors[axis]) for axis in dims.displayed[-2:])
    tolerance_um = CLICK_TOLERANCE_SCREEN_PIXELS / viewer.scene.camera.zoom * float(np.linalg.norm(row_vector_um))
    if dims.ndisplay == 3 and view_direction is not None and len(layer_volume.axes) == 3:
        direction = convert_vector(view_direction)
        depth_um = np.inf
    else:
        direction = np.cross(row_vector_um, column_vector_um)
        depth_um = VISIBLE_PLANE_COUNT / 2 * voxel_size_um[0]
    return Ray(origin_um, direction / np.linalg.norm(direction), tolerance_um, depth_um)


def center_camera(
    viewer: ViewerModel, layer_volume: LayerVolume, spacing: Spacing, position_um: np.ndarray, width_um: float
) -> None:
    """Center the view on the (3,) `position_um`, and zoom so that `width_um` fill the canvas."""
    dims = viewer.dims
    camera = viewer.scene.camera
    z, y, x = position_um / spacing
    world_position = layer_volume.to_world(np.array([np.round(z), y, x]))
    first_axis = dims.ndim - len(world_position)
    dims.set_point(range(first_axis, dims.ndim), world_position)
    camera.center = np.pad(world_position, (first_axis, 0))[list(dims.displayed)]
    world_width = width_um / spacing[2] * abs(layer_volume.layer.scale[-1])
    camera.zoom = min(viewer.canvas.size) / world_width


def translate_view(viewer: ViewerModel, start_point: tuple[float, ...], shift: np.ndarray) -> None:
    """Move the camera by the (3,) `shift` in world coordinates, and the sliders to `start_point + shift`."""
    dims = viewer.dims
    camera = viewer.scene.camera
    world_shift = np.pad(shift, (dims.ndim - 3, 0))
    dims.point = np.add(start_point, world_shift)
    displayed_shift = world_shift[list(dims.displayed)]
    camera.center = np.add(camera.center, np.pad(displayed_shift, (3 - dims.ndisplay, 0)))
