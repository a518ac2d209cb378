"""The mouse tools that edit the skeleton in the viewer."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from ..editing.picking import Ray
from .controller import ViewerController
from .layers import drawing
from .layers.renderer import SKELETON_LAYER_NAME
from .napari_internals import detach_double_click_zoom
from .tasks import BackgroundTask

if TYPE_CHECKING:
    from ..project.editor import GraphEditor

MIN_DRAG_PIXELS = 4
LEFT_BUTTON = 1
TRAIL_MARKER_NAME = "trail"


class MouseController:
    """Applies the current tool to clicks and drags. A drag that the tool does not use rotates or pans the view.

    Attributes
    ----------
    tool : {"select", "node", "lasso", "connect"}
    """

    def __init__(self, controller: ViewerController, task: BackgroundTask) -> None:
        self.tool = "select"
        self._viewer = controller.viewer
        self._session = controller.session
        self._renderer = controller.renderer
        self._task = task
        self._zoom_callbacks = detach_double_click_zoom(self._viewer)  # a double click selects a component instead
        self._viewer.mouse_drag_callbacks.append(self._on_mouse_pressed)
        self._viewer.mouse_double_click_callbacks.append(self._on_double_clicked)

    def disconnect(self) -> None:
        """Restore napari's default mouse behavior."""
        self._viewer.mouse_drag_callbacks.remove(self._on_mouse_pressed)
        self._viewer.mouse_double_click_callbacks.remove(self._on_double_clicked)
        self._viewer.mouse_double_click_callbacks.extend(self._zoom_callbacks)

    def _make_ray(self, event: Any) -> Ray:
        return self._renderer.make_ray(event.position, event.view_direction)

    def _is_edit_event(self, event: Any) -> bool:
        """Return whether `event` edits the skeleton: the skeleton must be visible, and no napari tool active."""
        active_layer = self._viewer.layers.selection.active
        skeleton_layer = self._renderer.overlay.layers.get(SKELETON_LAYER_NAME)
        if active_layer is not None and active_layer.mode != "pan_zoom":
            return False
        if skeleton_layer is not None and not skeleton_layer.visible:
            return False
        return event.button == LEFT_BUTTON and "Alt" not in event.modifiers

    def _on_mouse_pressed(self, _: Any, event: Any) -> Iterator[None]:
        """Handle one mouse press until its release. napari resumes this generator after each update of `event`."""
        editor = self._session.editor
        if not editor or not self._is_edit_event(event):
            return
        first_ray = self._make_ray(event)
        extends_selection = "Shift" in event.modifiers
        is_node_drag = self.tool == "node" and not extends_selection and editor.find_node_at(first_ray) is not None
        if is_node_drag:
            editor.select_by_ray(first_ray, "node")
        is_drag, rays = yield from self._track_drag(event, first_ray, is_node_drag)
        self._renderer.remove_marker(TRAIL_MARKER_NAME)

        editor = self._session.editor  # the tile may have been reloaded during the drag
        is_camera_drag = is_drag and len(rays) == 1
        if not editor or is_camera_drag:
            return
        self._task.set_status("")
        with self._task.catch_errors():
            self._renderer.require_traced_slice()
            if not is_drag:
                self._apply_click(editor, first_ray, extends_selection)
            elif is_node_drag:
                editor.move_node(rays[-1])
            else:
                editor.select_in_polygon(rays, extends_selection)
        self._session.redraw_graph()

    def _track_drag(
        self, event: Any, first_ray: Ray, is_node_drag: bool
    ) -> Generator[None, None, tuple[bool, list[Ray]]]:
        """Yield until the release. Return whether the mouse was dragged, and the rays of the drag path."""
        start_pixels = np.array(event.pos)
        rays = [first_ray]
        is_drag = False
        with self._lock_camera(is_node_drag or self.tool == "lasso"):
            yield
            while event.type == "mouse_move":
                if np.linalg.norm(event.pos - start_pixels) > MIN_DRAG_PIXELS:
                    is_drag = True
                if is_drag and (is_node_drag or self.tool == "lasso"):
                    earlier_rays = [first_ray] if is_node_drag else rays
                    rays = [*earlier_rays, self._make_ray(event)]
                    self._show_drag_path(rays)
                yield
        return is_drag, rays

    def _apply_click(self, editor: GraphEditor, ray: Ray, extends_selection: bool) -> None:
        if self.tool == "connect":
            self._session.require_vessel_channel()
            editor.extend_connection(ray)
        else:
            editor.select_by_ray(ray, "node" if self.tool == "node" else "segment", extends_selection)

    def _on_double_clicked(self, viewer: Any, event: Any) -> None:
        editor = self._session.editor
        if not editor or not self._is_edit_event(event):
            for callback in self._zoom_callbacks:
                callback(viewer, event)
        elif self.tool == "select":
            editor.select_by_ray(self._make_ray(event), "piece", "Shift" in event.modifiers)
            self._session.redraw_graph()

    def _show_drag_path(self, rays: list[Ray]) -> None:
        """Draw a polyline through the origins of `rays`."""
        editor = self._session.editor
        if editor is None:
            return
        points_um = np.array([ray.origin for ray in rays])
        is_3d_view = not np.isfinite(rays[0].depth_um)
        if is_3d_view:  # project the drag path into the volume
            direction = rays[0].direction
            distances_um = (editor.box.mean(axis=0) - points_um) @ direction
            points_um += distances_um[:, None] * direction
        lines_um = np.stack([points_um[:-1], points_um[1:]], axis=1)
        self._renderer.set_marker(TRAIL_MARKER_NAME, drawing.draw_lines(lines_um, drawing.CYAN))
        self._renderer.draw_graph()

    @contextmanager
    def _lock_camera(self, is_locked: bool) -> Iterator[None]:
        """Disable camera panning within the context if `is_locked`."""
        camera = self._viewer.scene.camera
        previous_mouse_pan = camera.mouse_pan
        camera.mouse_pan = previous_mouse_pan and not is_locked
        try:
            yield
        finally:
            camera.mouse_pan = previous_mouse_pan
