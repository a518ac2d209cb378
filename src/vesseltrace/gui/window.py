"""Open napari with the docks arranged."""

from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import napari
from qtpy.QtCore import QObject, Qt, QTimer
from qtpy.QtWidgets import QDockWidget

from ..sample import get_sample_path
from ..utils.memory import GarbageCollectorFreezer
from .napari_internals import get_main_window

TABS = ("Load", "Extract", "Edit", "Review", "Train", "Measure", "Export")
TILES_HEIGHT_FRACTION = 0.41
RESIZE_DELAY_MS = 300  # the window has its final size by then
FREEZE_INTERVAL_MS = 1500


def add_docks(viewer: napari.Viewer) -> dict[str, Any]:
    """Open the docks that are not open yet, and return all of them by name.

    If none was open, Tiles is placed on top, and the others are tabs below it.
    """
    has_open_docks = any("vesseltrace" in name for name in viewer.window.dock_widgets)
    dock_widgets = {}
    docks = {}
    for name in ("Tiles", *TABS):
        dock_widgets[name], docks[name] = viewer.window.add_plugin_dock_widget("vesseltrace", name)
    if not has_open_docks:
        _arrange_docks(dock_widgets)
    return docks


def open_window(path: Path | None = None, show: bool = True) -> napari.Viewer:
    """Open a viewer on the images or the project at `path`. With None, open the sample and trace it."""
    viewer = napari.Viewer(title="vesseltrace", show=show)
    docks = add_docks(viewer)
    if show:
        docks["Load"].window().showMaximized()
    opener = docks["Load"].controller.opener
    if path:
        opener.open_path(path)
    else:
        opener.open_path(get_sample_path(), on_loaded=partial(_trace_sample, docks["Tiles"]))
    return viewer


def run_application(path: Path | None = None) -> None:
    """Open a window as `open_window` does, and run the event loop until it is closed."""
    viewer = open_window(path)
    start_garbage_collector_freezing(add_docks(viewer)["Load"])
    napari.run()


def start_garbage_collector_freezing(owner: QObject) -> None:
    """Move the objects of large imports to the collector's permanent generation, until `owner` is destroyed.

    This affects the whole process, so only an application may call it, and never the plugin.
    """
    freezer = GarbageCollectorFreezer()
    timer = QTimer(owner, interval=FREEZE_INTERVAL_MS)
    # Unlike bound methods, which Qt references weakly, these keep `freezer` alive.
    timer.timeout.connect(lambda: freezer.freeze_new_objects())
    timer.destroyed.connect(lambda: freezer.close())
    timer.start()


def _arrange_docks(dock_widgets: dict[str, QDockWidget]) -> None:
    """Tabify the dock widgets named in `TABS`, below the Tiles dock widget."""
    first_tab = dock_widgets[TABS[0]]
    window = get_main_window(first_tab)
    for name in TABS:
        dock_widgets[name].setWindowTitle(name)
    for left_tab_name, right_tab_name in pairwise(TABS):
        window.tabifyDockWidget(dock_widgets[left_tab_name], dock_widgets[right_tab_name])

    def divide_height() -> None:
        total_height = dock_widgets["Tiles"].height() + first_tab.height()
        tiles_height = round(TILES_HEIGHT_FRACTION * total_height)
        heights = [tiles_height, total_height - tiles_height]
        window.resizeDocks([dock_widgets["Tiles"], first_tab], heights, Qt.Orientation.Vertical)

    QTimer.singleShot(RESIZE_DELAY_MS, window, divide_height)
    first_tab.raise_()


def _trace_sample(tiles_dock: Any) -> None:
    """Extract the sample, with only its first channel visible, unless it has been extracted already."""
    tiles = tiles_dock.session.list_tiles()
    if any(specimen.get_tile_record(tile_index).state == "new" for specimen, tile_index in tiles):
        for layer in tiles_dock.controller.renderer.channels.layers[1:]:
            layer.visible = False
        tiles_dock.extract_all_button.click()
