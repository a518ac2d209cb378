"""Connect one viewer to its session, and to the objects that subscribe to the session."""

from __future__ import annotations

import weakref
from contextlib import suppress
from typing import ClassVar

from napari.components import ViewerModel
from qtpy.QtCore import QCoreApplication, QObject, QTimer

from .layer_watcher import LayerWatcher
from .layers.renderer import TileRenderer
from .project_opener import ProjectOpener
from .session import Session
from .tasks import BackgroundTask
from .tile_loader import TileLoader

AUTOSAVE_INTERVAL_MS = 1500  # for the view state; edits are saved immediately


class ViewerController(QObject):
    """The objects that all docks of one viewer share.

    Attributes
    ----------
    viewer : ViewerModel
        The viewer, without napari's plugin proxy.
    session : Session
        The state, and the commands that change it.
    renderer : TileRenderer
        The layers and the camera.
    opener : ProjectOpener
        Opens paths and layers.
    loading_task, registration_task : BackgroundTask
        The first opens projects and loads tiles. The second aligns the tiles of a mosaic.
    """

    _instances: ClassVar[weakref.WeakValueDictionary[int, ViewerController]] = weakref.WeakValueDictionary()

    @classmethod
    def for_viewer(cls, viewer: ViewerModel) -> ViewerController:
        """Return the controller of `viewer`, creating it on first use."""
        controller = cls._instances.get(id(viewer))
        if controller is None:
            controller = cls(viewer)
            cls._instances[id(viewer)] = controller
        return controller

    def __init__(self, viewer: ViewerModel) -> None:
        super().__init__()
        self.viewer = viewer
        self.session = Session()
        self.session.project_changing.connect(self._save_view_state)
        # The renderer subscribes before any dock, so the layers are up to date when the docks are notified.
        self.renderer = TileRenderer(viewer, self.session)
        self.loading_task = BackgroundTask()
        self.registration_task = BackgroundTask()
        self.opener = ProjectOpener(viewer, self.session, self.renderer, self.loading_task)
        self._tile_loader = TileLoader(self.session, self.loading_task, self.registration_task)
        self._layer_watcher = LayerWatcher(viewer, self.session, self.opener, self.loading_task)
        self._dock_count = 0
        self._autosave_timer = QTimer(self, interval=AUTOSAVE_INTERVAL_MS)
        self._autosave_timer.timeout.connect(self._save_view_state)
        self._autosave_timer.start()
        if application := QCoreApplication.instance():
            application.aboutToQuit.connect(self._save_view_state)

    def register_dock(self) -> None:
        """Increment the number of docks that reference this controller."""
        self._dock_count += 1

    def unregister_dock(self) -> None:
        """Decrement the number of docks, and close the controller when it reaches 0."""
        self._dock_count -= 1
        if self._dock_count == 0:
            self.close()

    def close(self) -> None:
        """Save the view state, cancel the background work, and close the projects."""
        with suppress(RuntimeError):  # a script that ends with its viewer open deletes the timer first
            self._autosave_timer.stop()
        self._save_view_state()
        self._instances.pop(id(self.viewer), None)
        self._layer_watcher.close()
        self._tile_loader.close()
        self.session.close()

    def _save_view_state(self) -> None:
        # A closing viewer removes its layers first, which resets the sliders and the camera.
        if self.session.active_tile and len(self.viewer.layers):
            self.session.save_view_state(self.renderer.get_view_state())
