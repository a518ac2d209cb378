"""A tile's channels as image layers. The layers are reused for the next tile, so their display settings persist."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Layer

from ...image.grid import Region, Spacing
from ...image.stack import Stack
from ..napari_internals import get_unit_names
from .layer_volume import OVERLAY_METADATA_KEY

DEFAULT_COLORMAPS = ("magenta", "green", "cyan", "yellow", "red", "blue")
BLACK = "#000000"
CHANNEL_METADATA_KEY = "vesseltrace channel"  # in the metadata of these layers, and so of their duplicates
CONTRAST_PERCENTILES = (0.5, 99.9)
CONTRAST_SAMPLE_PLANE_COUNT = 4
CONTRAST_SAMPLE_STRIDE_PIXELS = 2

# The keys are stored in projects, and must not change.
DISPLAY_ATTRIBUTES_BY_KEY = {
    "visible": "visible",
    "contrast_limits": "contrast_limits",
    "gamma": "gamma",
    "opacity": "opacity",
}


def make_layer_options(stack: Stack, channel_index: int, image: np.ndarray) -> dict[str, Any]:
    """Return the keyword arguments of the `Image` layer that displays the (Z, Y, X) `image` of one channel."""
    return {
        "name": stack.channels[channel_index] if len(stack.channels) > 1 else stack.name,
        "colormap": _select_colormap(stack, channel_index),
        "blending": "additive",
        "rgb": False,
        "contrast_limits": _estimate_contrast_limits(image),
        "axis_labels": ("z", "y", "x"),
        "metadata": {CHANNEL_METADATA_KEY: True},
    }


def make_layer_transform(region: Region, spacing: Spacing | None) -> dict[str, Any]:
    """Return the layer options that position `region` in its stack: in µm, or in pixels if `spacing` is None."""
    scale = spacing or (1, 1, 1)
    translate = tuple(axis_slice.start * size for axis_slice, size in zip(region, scale, strict=True))
    unit = "um" if spacing else "pixel"
    return {"scale": scale, "translate": translate, "units": (unit, unit, unit)}


def update_layer(layer: Layer, **attributes: Any) -> None:
    """Set only the attributes that differ, because each assignment makes napari reslice the layer."""
    for name, value in attributes.items():
        current_value = get_unit_names(layer) if name == "units" else getattr(layer, name)
        if not np.array_equal(current_value, value):
            setattr(layer, name, value)


def remove_layers(viewer: ViewerModel, layers: Sequence[Layer]) -> None:
    """Remove those of `layers` that are in `viewer`."""
    for layer in layers:
        if layer in viewer.layers:
            viewer.layers.remove(layer)


class ChannelLayers:
    """The image layers of the displayed tile.

    Attributes
    ----------
    layers : list of Image
        In channel order.
    """

    def __init__(self, viewer: ViewerModel) -> None:
        self.layers: list[Image] = []
        self._viewer = viewer
        self._stack_format: tuple[Any, ...] | None = None  # the channel names and the dtype

    def attach_layers(self, layers: Sequence[Image]) -> None:
        """Use `layers`, which a reader has created, for the next stack."""
        self.remove_layers()
        self.layers = list(layers)

    def detach_layers(self) -> None:
        """Stop managing the layers, and leave them in the viewer."""
        self.layers = []
        self._stack_format = None

    def remove_layers(self) -> None:
        """Remove the layers from the viewer."""
        layers = self.layers
        self.detach_layers()
        remove_layers(self._viewer, layers)

    def show_channels(
        self, stack: Stack, images: Sequence[np.ndarray], region: Region, spacing: Spacing | None
    ) -> None:
        """Display one (Z, Y, X) image for each channel of `stack`, at `region`."""
        stack_format = (stack.channels, stack.dtype)
        if self._stack_format not in (None, stack_format) or len(self.layers) != len(images):
            self.remove_layers()
        self._stack_format = stack_format
        transform = make_layer_transform(region, spacing)
        previous_layers = self.layers or [None] * len(images)
        layers_bottom_up = []
        for channel_index in reversed(range(len(images))):  # the first channel is on top
            image = images[channel_index]
            layer = previous_layers[channel_index]
            if layer is None or layer not in self._viewer.layers:
                layer = Image(image, **make_layer_options(stack, channel_index, image), **transform)
            elif layer.data is not image:
                layer.data = image
            update_layer(layer, **transform)
            if len(images) == 1:
                update_layer(layer, name=stack.name)
            layers_bottom_up.append(layer)
        self.layers = layers_bottom_up[::-1]
        for layer in layers_bottom_up:
            if layer not in self._viewer.layers:
                self._insert_below_overlays(layer)

    def get_display_settings(self) -> list[dict[str, Any]]:
        """Return the JSON-compatible display settings of each channel."""
        return [
            {key: np.asarray(getattr(layer, name)).tolist() for key, name in DISPLAY_ATTRIBUTES_BY_KEY.items()}
            for layer in self.layers
        ]

    def restore_display_settings(self, channel_settings: Sequence[dict[str, Any]]) -> None:
        """Apply a result of `get_display_settings`. Raise `ValueError` if a key is missing."""
        for layer, settings in zip(self.layers, channel_settings, strict=False):
            if missing_keys := [key for key in DISPLAY_ATTRIBUTES_BY_KEY if key not in settings]:
                raise ValueError(f"the keys {missing_keys} are missing for the layer {layer.name!r}")
            update_layer(layer, **{name: settings[key] for key, name in DISPLAY_ATTRIBUTES_BY_KEY.items()})

    def _insert_below_overlays(self, layer: Image) -> None:
        layers = self._viewer.layers
        overlay_indices = (
            index for index, existing_layer in enumerate(layers) if OVERLAY_METADATA_KEY in existing_layer.metadata
        )
        layers.insert(next(overlay_indices, len(layers)), layer)


def _select_colormap(stack: Stack, channel_index: int) -> str:
    """Return the file's color for the channel, or a default if that is missing or black."""
    file_color = stack.colors[channel_index] if stack.colors else None
    if file_color and file_color != BLACK:
        return file_color
    if len(stack.channels) == 1:
        return "gray"
    return DEFAULT_COLORMAPS[channel_index % len(DEFAULT_COLORMAPS)]


def _estimate_contrast_limits(image: np.ndarray) -> tuple[float, float]:
    """Return increasing contrast limits from a subsample of the finite values of `image`."""
    plane_stride = max(len(image) // CONTRAST_SAMPLE_PLANE_COUNT, 1)
    pixel_stride = CONTRAST_SAMPLE_STRIDE_PIXELS
    intensities = np.asarray(image[::plane_stride, ::pixel_stride, ::pixel_stride], np.float32)
    intensities = intensities[np.isfinite(intensities)]
    if not intensities.size:
        intensities = np.zeros(1, np.float32)
    lower_limit, upper_limit = np.percentile(intensities, CONTRAST_PERCENTILES)
    if not upper_limit > lower_limit:
        upper_limit = max(intensities.max(), lower_limit + 1)
    return float(lower_limit), float(upper_limit)
