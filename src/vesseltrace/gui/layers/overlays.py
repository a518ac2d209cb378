"""The layers that display results, aligned with the image: the probability maps, the skeleton and the markers."""

from functools import cache
from typing import Any

import dask.array as da
import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer, Vectors

from ...image.grid import Grid, Spacing
from ...image.probability_maps import ProbabilityMaps
from ..napari_internals import get_unit_names, limit_thumbnail_vectors, set_vector_colors
from .channels import remove_layers, update_layer
from .drawing import Lines
from .layer_volume import OVERLAY_METADATA_KEY, LayerVolume

MAP_COLORS = {"vessel": "blue", "centerline": "bop orange", "wall": "green"}
MAP_STYLE = {"contrast_limits": (0, 1), "blending": "additive", "opacity": 0.5, "rgb": False}
MAP_CHUNK_SHAPE = (1, 2048, 2048)
LINE_STYLE = {"vector_style": "line", "opacity": 1, "blending": "translucent_no_depth", "projection_mode": "fade"}
INHERITED_ATTRIBUTES = ("rotate", "shear", "affine", "axis_labels")  # copied from the image to a new overlay
VISIBLE_PLANE_COUNT = 5  # in 2D, lines fade out over this many planes
MAX_THUMBNAIL_LINE_COUNT = 40


def format_map_layer_name(map_name: str) -> str:
    """Return the name of the layer that displays one of the probability maps."""
    return f"{map_name} map"


class OverlayLayers:
    """The overlay layers of one viewer. Showing new data under an existing name reuses that layer.

    Attributes
    ----------
    layers : dict of str to Layer
        By name. It includes layers that the user has removed from the viewer.
    """

    def __init__(self, viewer: ViewerModel) -> None:
        self.layers: dict[str, Layer] = {}
        self._viewer = viewer

    def get_layer(self, name: str) -> Layer | None:
        """Return the layer with this `name`, or None if it is not in the viewer."""
        layer = self.layers.get(name)
        return layer if layer is not None and layer in self._viewer.layers else None

    def remove_layers(self, *names: str) -> None:
        """Remove the layers with these `names`, or all layers if none is given."""
        layers = [self.layers.pop(name) for name in names or list(self.layers) if name in self.layers]
        remove_layers(self._viewer, layers)

    def remove_maps(self) -> None:
        """Remove the layers of the probability maps."""
        self.remove_layers(*map(format_map_layer_name, MAP_COLORS))

    def show_maps(self, layer_volume: LayerVolume, maps: ProbabilityMaps | None, grid: Grid) -> None:
        """Display `maps` resampled to `grid`, which is that of `layer_volume`. None clears their layers."""
        if maps is None:
            self._clear_maps(layer_volume.layer)
            return
        for map_name, colormap in MAP_COLORS.items():
            data: Any = maps.resample_map(map_name, grid)
            if layer_volume.layer.ndim != 3:
                data = da.from_array(data, MAP_CHUNK_SHAPE, name=False, fancy=False, meta=np.empty(0, data.dtype))
                data = _match_layer_axes(data, layer_volume)
            transform = _make_transform(layer_volume, layer_volume.layer.scale)
            style = MAP_STYLE | {"colormap": colormap, "visible": map_name == "vessel"}
            self._show_layer(Image, format_map_layer_name(map_name), layer_volume, data, transform, style)

    def show_voxels(
        self, layer_type: type[Layer], name: str, layer_volume: LayerVolume, voxels: np.ndarray, **style: Any
    ) -> Any:
        """Display the (Z, Y, X) `voxels` aligned with `layer_volume`. The returned layer shares their memory."""
        data = _match_layer_axes(voxels, layer_volume)
        transform = _make_transform(layer_volume, layer_volume.layer.scale)
        return self._show_layer(layer_type, name, layer_volume, data, transform, style)

    def show_lines(
        self, name: str, layer_volume: LayerVolume, spacing: Spacing, lines: Lines, width_pixels: float
    ) -> None:
        """Display `lines` as a `Vectors` layer.

        Parameters
        ----------
        name : str
            The name of the layer.
        layer_volume : LayerVolume
            The image to align the lines with.
        spacing : tuple of float
            The (z, y, x) voxel size in µm, which converts the lines' positions to voxels.
        lines : Lines
        width_pixels : float
            The line width, in pixels of the image.
        """
        image_layer = layer_volume.layer
        axes = layer_volume.axes
        # An anisotropic scale would distort the line widths. napari displays ±0.5 units around a plane.
        isotropic_scale = VISIBLE_PLANE_COUNT * abs(image_layer.scale[axes[0]])
        scale = np.array(image_layer.scale)
        scale[axes] = isotropic_scale

        positions_voxels = (lines.positions_um / spacing)[..., -len(axes) :]
        vectors = np.zeros((len(positions_voxels), 2, image_layer.ndim))
        vectors[..., axes] = positions_voxels * (image_layer.scale / scale)[axes]
        vectors[:, 1] -= vectors[:, 0]

        geometry = _make_transform(layer_volume, scale)
        # The layer's origin is the stack's corner, not the tile's, because moving it would reslice it.
        geometry["translate"][axes] -= image_layer.scale[axes] * layer_volume.offset[-len(axes) :]
        geometry["edge_width"] = width_pixels * abs(image_layer.scale[-1]) / isotropic_scale
        style = LINE_STYLE | {"ndim": image_layer.ndim}
        layer = self._show_layer(Vectors, name, layer_volume, vectors, geometry, style)
        limit_thumbnail_vectors(layer, MAX_THUMBNAIL_LINE_COUNT)
        if len(vectors):
            set_vector_colors(layer, lines.colors)

    def _clear_maps(self, image_layer: Layer) -> None:
        """Replace each map by a single zero at the corner of `image_layer`."""
        for map_name in MAP_COLORS:
            layer = self.layers.get(format_map_layer_name(map_name))
            if layer is not None:
                layer.data = np.zeros([1] * image_layer.ndim, np.float32)
                layer.translate = image_layer.translate

    def _show_layer(
        self,
        layer_type: type[Layer],
        name: str,
        layer_volume: LayerVolume,
        data: Any,
        geometry: dict[str, Any],
        style: dict[str, Any],
    ) -> Any:
        """Update or create a layer. `style` applies only to a new one, so the user's changes persist."""
        layer = self.get_layer(name)
        if layer is not None:
            layer.data = data
            update_layer(layer, **geometry)
            return layer
        inherited_values = {attribute: getattr(layer_volume.layer, attribute) for attribute in INHERITED_ATTRIBUTES}
        metadata = {OVERLAY_METADATA_KEY: True}
        layer = layer_type(data, name=name, metadata=metadata, **geometry, **inherited_values, **style)
        self.layers[name] = layer
        self._insert_layer(layer)
        return layer

    def _insert_layer(self, layer: Layer) -> None:
        """Insert lines on top and other layers below all lines, without changing the selection."""
        layers = self._viewer.layers
        active_layer = layers.selection.active
        index = len(layers)
        if not isinstance(layer, Vectors):
            line_layers = [
                overlay for overlay in self.layers.values() if isinstance(overlay, Vectors) and overlay in layers
            ]
            index = min(map(layers.index, line_layers), default=index)
        layers.insert(index, layer)
        layers.selection.active = active_layer


@cache
def preload_layer_types() -> None:
    """Trigger the slow imports of each layer type's first instance. Any thread may call this."""
    Vectors(np.zeros((1, 2, 3)))
    Labels(np.zeros((1, 2, 2), np.uint8))


def _match_layer_axes(volume: Any, layer_volume: LayerVolume) -> Any:
    """View a (Z, Y, X) NumPy or dask array with the axes of the volume's layer."""
    if len(layer_volume.axes) == 2:
        return volume[0]
    array_module = da if isinstance(volume, da.Array) else np
    return array_module.expand_dims(volume, tuple(layer_volume.index))


def _make_transform(layer_volume: LayerVolume, scale: np.ndarray) -> dict[str, Any]:
    """Return the layer keyword arguments that align an overlay's origin with the first voxel of `layer_volume`."""
    image_layer = layer_volume.layer
    first_voxel_index = np.array([layer_volume.index.get(axis, 0) for axis in range(image_layer.ndim)])
    translate = image_layer.translate + first_voxel_index * image_layer.scale
    return {"scale": scale, "translate": translate, "units": get_unit_names(image_layer)}
