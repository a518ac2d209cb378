"""The plugin's napari reader, for files that are dropped on the window, and File > Open Sample."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..errors import AmbiguousInputError, InputError
from ..sample import get_sample_path
from ..settings import PROJECT_FILENAME

FIRST_TILE_METADATA_KEY = "vesseltrace first tile"  # its value is the layer's path and channel index
LayerData = tuple[Any, ...]


def get_reader(path: str | list[str]) -> Callable[[Any], list[LayerData]] | None:
    """Return the function that reads `path`, or None if it is not a single existing path."""
    if not isinstance(path, str) or not Path(path).exists():
        return None
    return read_swc if path.lower().endswith(".swc") else read_images


def read_sample() -> list[LayerData]:
    """Return the layers of the synthetic sample."""
    return read_images(get_sample_path())


def read_images(path: str | Path) -> list[LayerData]:
    """Return a layer for each channel of the first tile. The docks then open, and `LayerWatcher` attaches them.

    A project, or a file with ambiguous metadata, is opened in the Load dock instead.
    """
    from ..io.open import open_scenes
    from ..project.tiles import TileLayout
    from .layers.channels import make_layer_options, make_layer_transform

    path = Path(path)
    if path.name == PROJECT_FILENAME or (path / PROJECT_FILENAME).exists():
        return _open_in_docks(path)
    try:
        stack = open_scenes(path, skipped=[])[0]  # the Load dock lists the skipped files
    except AmbiguousInputError:
        if not _has_viewer():
            raise
        return _open_in_docks(path)
    y_start, y_stop, x_start, x_stop = TileLayout.from_stack(stack).cores[0]
    region = (slice(0, stack.shape[0]), slice(y_start, y_stop), slice(x_start, x_stop))
    layers = []
    for channel_index in reversed(range(len(stack.channels))):
        image = stack.read(channel_index, region)
        options = make_layer_options(stack, channel_index, image) | make_layer_transform(region, stack.spacing)
        options["metadata"][FIRST_TILE_METADATA_KEY] = (path, channel_index)
        layers.append((image, options, "image"))
    if _has_viewer():
        _schedule_dock_action(lambda _: None)
    return layers


def read_swc(path: str) -> list[LayerData]:
    """Import an SWC file through the Export dock, and return napari's value for "no layers"."""
    _schedule_dock_action(lambda docks: docks["Export"].import_swc_file(Path(path)))
    return [(None,)]


def _open_in_docks(path: Path) -> list[LayerData]:
    """Open `path` through the Load dock, and return napari's value for "no layers"."""
    _schedule_dock_action(lambda docks: docks["Load"].controller.opener.open_path(path))
    return [(None,)]


def _has_viewer() -> bool:
    import napari

    return napari.current_viewer() is not None


def _schedule_dock_action(action: Callable[[dict[str, Any]], Any]) -> None:
    """Once napari has finished reading, open the docks and pass them to `action` by name."""
    import napari

    viewer = napari.current_viewer()
    if viewer is None:
        raise InputError("That file needs a napari window.")

    from qtpy.QtCore import QTimer

    from .window import add_docks

    def run_action() -> None:
        if napari.current_viewer() is viewer:  # it may have been closed in the meantime
            action(add_docks(viewer))

    QTimer.singleShot(0, run_action)
