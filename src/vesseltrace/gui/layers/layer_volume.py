"""An adapter from a napari layer to a volume with a voxel size."""

from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from napari.layers import Image, Labels, Layer

from ...image.grid import Spacing, Volume

OVERLAY_METADATA_KEY = "vesseltrace overlay"  # in the metadata of the layers that display results
TIME_LABELS = ("t", "time")
CHANNEL_LABELS = ("c", "ch", "channel")
RGB_NAMES = ("red", "green", "blue")
SPACING_DECIMALS = 12  # removes the rounding error of the unit conversion


def is_source(layer: Layer) -> bool:
    """Return whether vessels can be traced in `layer`."""
    return isinstance(layer, Image | Labels) and OVERLAY_METADATA_KEY not in layer.metadata


def find_z_axis(layer: Layer) -> int | None:
    """Return the index of the z axis, inferred from the axis labels, units and sizes, or None for a 2D layer."""

    def rank_axis(axis: int) -> tuple[bool, bool, bool, int]:
        label = layer.axis_labels[axis].lower()
        size = layer.level_shapes[0][axis]
        is_spatial = label not in CHANNEL_LABELS and not is_time_axis(layer, axis)
        has_length_unit = size > 1 and layer.units[axis].is_compatible_with("um")
        return label == "z", is_spatial, has_length_unit, size

    return max(reversed(range(layer.ndim - 2)), key=rank_axis, default=None)


def is_time_axis(layer: Layer, axis: int) -> bool:
    """Return whether the label or the unit of `axis` identifies it as time."""
    return layer.axis_labels[axis].lower() in TIME_LABELS or layer.units[axis].is_compatible_with("s")


def get_spatial_axes(layer: Layer) -> list[int]:
    """Return the layer's z, y and x axes, or only y and x for a 2D layer."""
    return [axis for axis in (find_z_axis(layer), layer.ndim - 2, layer.ndim - 1) if axis is not None]


def get_layer_spacing(layer: Layer) -> Spacing | None:
    """Return the (z, y, x) voxel size in µm. In a 2D layer, z equals x.

    Return None unless the layer's scale has units of length, because a unitless scale may be only an aspect ratio.
    """
    sizes = [abs(layer.scale[axis]) * layer.units[axis] for axis in get_spatial_axes(layer)]
    if not all(size.check("[length]") for size in sizes):
        return None
    if len(sizes) == 2:
        sizes.insert(0, sizes[-1])
    z, y, x = (round(float(size.to("um").magnitude), SPACING_DECIMALS) for size in sizes)
    return z, y, x


def set_voxel_size(layers: list[Layer], selected_layer: Layer, spacing: Spacing) -> None:
    """Set the voxel size of `selected_layer`, and of those `layers` that are other channels of it, in µm."""
    channel_layers = [selected_layer]
    if selected_layer.source.path:  # unrelated layers can have the same shape, so a shared file is required too
        selected_key = _get_image_key(selected_layer)
        channel_layers = [layer for layer in layers if is_source(layer) and _get_image_key(layer) == selected_key]
    for layer in channel_layers:
        _calibrate_layer(layer, spacing)


def _get_image_key(layer: Layer) -> tuple[Any, ...]:
    """Return the values that all channel layers of one image have in common."""
    return layer.source.path, tuple(layer.level_shapes[0]), tuple(layer.scale)


def _calibrate_layer(layer: Layer, spacing: Spacing) -> None:
    """Scale the spatial axes to `spacing`, keeping their directions and their offsets in voxels."""
    axes = get_spatial_axes(layer)
    scale = np.array(layer.scale)
    translate = np.array(layer.translate)
    units = list(layer.units)
    for axis, size_um in zip(axes, spacing[-len(axes) :], strict=True):
        translate[axis] *= size_um / abs(scale[axis])
        scale[axis] = np.copysign(size_um, scale[axis])
        units[axis] = "um"
    layer.scale = scale
    layer.translate = translate
    layer.units = units


@dataclass(frozen=True)
class LayerVolume:
    """One (Z, Y, X) volume of a layer that may have more axes, or only two.

    Attributes
    ----------
    layer : Layer
    axes : list of int
        The layer's spatial axes.
    index : dict of int to int
        The volume's index along each other axis.
    offset : tuple of int
        The (z, y, x) index in the stack of the layer's first voxel. It is not zero if the layer displays a tile.
    rgb_index : int or None
        The component of an RGB layer. None selects the maximum of the three.
    """

    layer: Layer
    axes: list[int]
    index: dict[int, int]
    offset: tuple[int, ...] = (0, 0, 0)
    rgb_index: int | None = None

    @classmethod
    def from_sliders(cls, layer: Layer, slider_point: tuple[float, ...]) -> "LayerVolume":
        """Return the volume that is displayed at `slider_point`, the viewer's `dims.point`."""
        axes = get_spatial_axes(layer)
        data_index = np.round(layer.world_to_data(slider_point)).clip(0, layer.level_shapes[0] - 1)
        return cls(layer, axes, {axis: int(data_index[axis]) for axis in range(layer.ndim) if axis not in axes})

    def to_voxels(self, world_position: Any) -> np.ndarray:
        """Convert a position in napari's world coordinates to (z, y, x) in the stack's voxels."""
        data_position = np.array(self.layer.world_to_data(world_position))[self.axes]
        return np.pad(data_position, (3 - len(data_position), 0)) + self.offset

    def to_world(self, position_voxels: np.ndarray) -> np.ndarray:
        """Convert (z, y, x) in the stack's voxels to world coordinates along each of the layer's axes."""
        data_position = np.array([self.index.get(axis, 0.0) for axis in range(self.layer.ndim)], float)
        data_position[self.axes] = (position_voxels - self.offset)[-len(self.axes) :]
        return np.array(self.layer.data_to_world(data_position))

    def list_possible_channel_axes(self) -> list[int]:
        """Return the axes of `index` whose entries may be different stains."""
        shape = self.layer.level_shapes[0]
        return [axis for axis in self.index if shape[axis] > 1 and not is_time_axis(self.layer, axis)]

    def format_channel_name(self) -> str:
        """Return a name that identifies this volume within its layer, such as "index 1 of axis 0"."""
        parts = [f"index {index} of axis {axis}" for axis, index in self.index.items()]
        if self.rgb_index is not None:
            parts.append(RGB_NAMES[self.rgb_index])
        return " and ".join(parts) or "vessels"

    def open_volume(self) -> Volume:
        """Return the (Z, Y, X) voxels at full resolution, without reading them."""
        data = self.layer.data[0] if self.layer.multiscale else self.layer.data
        is_rgb = getattr(self.layer, "rgb", False)
        if self.index or is_rgb:
            selection = tuple(self.index.get(axis, slice(None)) for axis in range(self.layer.ndim))
            data = da.asarray(data, name=False)[selection]
        if is_rgb:
            data = data[..., :3].max(axis=-1) if self.rgb_index is None else data[..., self.rgb_index]
        return data if data.ndim == 3 else data[None]
