"""Every use of napari that depends on a private name or on undocumented behavior.

Each function has a test in tests/gui/test_napari_internals.py, which shows what a new napari release has broken.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer, Vectors
from qtpy.QtWidgets import QDockWidget, QMainWindow, QWidget


def unwrap_viewer(viewer: ViewerModel) -> ViewerModel:
    """Return the viewer wrapped by the proxy that napari passes to plugins, whose layers are proxies too."""
    return getattr(viewer, "__wrapped__", viewer)


def get_dock_widget(widget: QWidget) -> QDockWidget | None:
    """Return the `QDockWidget` that contains `widget`, or None if it is not docked."""
    parent = widget.parent()
    return parent if isinstance(parent, QDockWidget) else None


def get_main_window(dock_widget: QDockWidget) -> QMainWindow:
    """Return the main window that contains `dock_widget`."""
    window = dock_widget.parent()
    assert isinstance(window, QMainWindow)
    return window


def detach_double_click_zoom(viewer: ViewerModel) -> list[Callable[..., Any]]:
    """Remove napari's callbacks that zoom on a double click, and return them."""
    callbacks = viewer.mouse_double_click_callbacks
    zoom_callbacks = [callback for callback in callbacks if "zoom" in callback.__name__]
    for callback in zoom_callbacks:
        callbacks.remove(callback)
    return zoom_callbacks


def get_key_actions(viewer: ViewerModel) -> dict[str, Callable[..., Any]]:
    """Return the actions that were bound with `viewer.bind_key`, by key name."""
    return {str(key): action for key, action in viewer.keymap.items()}


def limit_thumbnail_vectors(layer: Vectors, max_vector_count: int) -> None:
    """Limit the vectors in the layer's thumbnail, which napari redraws individually at every change."""
    layer._max_vectors_thumbnail = max_vector_count


def set_vector_colors(layer: Vectors, colors: np.ndarray) -> None:
    """Set the (N, 4) colors of a layer whose data has just been replaced.

    napari does not slice a hidden layer, so its color event would index the new colors by the old vectors.
    """
    with nullcontext() if layer.visible else layer.events.edge_color.blocker():
        layer.edge_color = colors


def get_unit_names(layer: Layer) -> list[str]:
    """Return the unit of each axis, with napari's "micrometer" spelled "um" as the plugin assigns it."""
    return [str(unit).replace("micrometer", "um") for unit in layer.units]


def reslice_layers(viewer: ViewerModel) -> None:
    """Reslice all layers after a change of units. napari would use the previous units until a slider moves."""
    viewer.dims.events.point(value=viewer.dims.point)
    for layer in viewer.layers:  # napari skips those whose position is numerically unchanged
        layer.refresh()
