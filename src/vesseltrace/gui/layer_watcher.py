"""Open the project of layers that a napari reader has added to the viewer."""

from pathlib import Path
from typing import Any

from napari.components import ViewerModel
from napari.layers import Image, Layer
from qtpy.QtCore import QObject, QTimer

from ..image.stack import Stack
from .layers.layer_files import get_layer_path, has_project, read_matching_stack
from .layers.layer_volume import LayerVolume, is_source
from .project_opener import ProjectOpener
from .reader import FIRST_TILE_METADATA_KEY
from .session import Session
from .tasks import BackgroundTask


class LayerWatcher(QObject):
    """Inspects the viewer's layers after each insertion."""

    def __init__(self, viewer: ViewerModel, session: Session, opener: ProjectOpener, task: BackgroundTask) -> None:
        super().__init__()
        self._viewer = viewer
        self._session = session
        self._opener = opener
        self._task = task
        self._inspected_layer_ids: set[Any] = set()
        self._is_closed = False
        viewer.layers.events.inserted.connect(self._schedule_inspection)
        self._schedule_inspection()

    def close(self) -> None:
        """Ignore all further layers."""
        self._is_closed = True

    def _schedule_inspection(self) -> None:
        """Defer `_inspect_layers` to the event loop, because a reader inserts its layers individually."""
        QTimer.singleShot(0, self, self._inspect_layers)

    def _inspect_layers(self) -> None:
        if not self._is_closed:
            self._attach_reader_layers()
            self._resume_layer_project()

    def _attach_reader_layers(self) -> None:
        """Open the last file that the plugin's reader has read, reusing its layers."""
        layers_by_path: dict[Path, dict[int, Image]] = {}
        for layer in self._viewer.layers:
            if FIRST_TILE_METADATA_KEY in layer.metadata:
                path, channel_index = layer.metadata.pop(FIRST_TILE_METADATA_KEY)
                layers_by_path.setdefault(path, {})[channel_index] = layer
        if layers_by_path:
            path, layers_by_channel = layers_by_path.popitem()
            self._opener.open_path(path, layers=[layers_by_channel[index] for index in sorted(layers_by_channel)])

    def _resume_layer_project(self) -> None:
        """If nothing is open, open the existing project of a file that another reader has added as a layer."""
        new_layers = [layer for layer in self._viewer.layers if layer.unique_id not in self._inspected_layer_ids]
        self._inspected_layer_ids = {layer.unique_id for layer in self._viewer.layers}
        if self._session.project or self._task.is_busy:
            return
        layer = next(filter(_is_image_with_project, new_layers), None)
        if layer is None:
            return
        layer_volume = LayerVolume.from_sliders(layer, self._viewer.dims.point)

        def open_if_matching(stack: Stack | None) -> None:
            if stack:
                self._opener.open_layer_file(layer_volume, stack)

        self._task.start("", lambda _: read_matching_stack(layer), open_if_matching)


def _is_image_with_project(layer: Layer) -> bool:
    """Return whether `layer` is an image from a file that has a project."""
    if not (isinstance(layer, Image) and is_source(layer)):
        return False
    path = get_layer_path(layer)
    return path is not None and has_project(path)
