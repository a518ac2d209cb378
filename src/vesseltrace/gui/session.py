"""The state that the docks of one viewer share. It imports neither Qt nor napari.

Only the commands of `Session` change that state, and only on the main thread. The tile loader, the renderer and
the docks subscribe to its signals.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from psygnal import Signal

from ..errors import InputError
from ..image.channels import infer_roles
from ..image.grid import Spacing
from ..networks.catalog import get_stored_model_name
from ..sample import get_sample_path
from . import channel_roles
from .session_state import ActiveTile, Mode, SessionState

if TYPE_CHECKING:
    from ..project.editor import GraphEditor
    from ..project.project import Project
    from ..project.specimen import Specimen
    from ..project.spot_check import SpotCheck
    from ..project.storage.records import SpotCheckResult
    from ..project.tile_data import TileData
    from .layers.layer_volume import LayerVolume

Callback = Callable[[], Any]


def do_nothing(*_: object) -> None:
    """Ignore all arguments. This is the default of optional callbacks."""


class Session(SessionState):
    """The commands that change the state, and the signals that are emitted for each change."""

    project_changing = Signal()  # the current project is still open
    project_opened = Signal()  # another project, or none
    tile_changed = Signal()  # another tile, or the same one reloaded
    graph_changed = Signal()  # the graph, the selection or the tiles' states
    mode_changed = Signal()
    spot_check_abandoned = Signal()  # its tile is no longer displayed
    settings_changed = Signal()  # the project's models, or the selected model
    spacing_changed = Signal()  # the external layer was rescaled, so its graph is outdated
    question_answered = Signal()  # a channel or a voxel size was specified, so open questions are outdated

    # Requests to the tile loader and the renderer.
    load_requested = Signal(object, int, object)  # the specimen, the tile index and a callback
    refresh_requested = Signal()
    redraw_requested = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._retained_projects: set[Project] = set()

    # Project commands

    def set_project(self, project: Project | None) -> None:
        """Switch to `project`, with no active tile. The previous project is closed unless it is retained."""
        self.project_changing.emit()
        if self._project and self._project not in (project, *self._retained_projects):
            self._project.close()
        previous_mode = self.mode
        self._project = project
        self._active_tile = None
        self._requested_tile = None
        self._external_layer = None
        self._spot_check = None
        self.project_opened.emit()
        self._notify_mode_change(previous_mode)

    def retain_project(self, project: Project) -> None:
        """Keep `project` open until `close`, even while it is not the current project."""
        self._retained_projects.add(project)

    def set_path(self, path: Path) -> None:
        """Record the path that is being opened. File dialogs then start in its parent, unless it is the sample."""
        self._path = path
        if path != get_sample_path():
            self._directory = path.absolute().parent

    def set_directory(self, directory: Path) -> None:
        """Set the directory in which file dialogs start."""
        self._directory = directory

    def update_project_settings(self, **settings: Any) -> None:
        """Store `settings` as fields of the project's settings, if a project is open."""
        if self._project:
            self._project.configure(**settings)

    def select_model(self, model_path: Path | None) -> None:
        """Store `model_path` as the project's model unless it is None, and emit `settings_changed`."""
        if self._project and model_path:
            self._project.configure(model=get_stored_model_name(model_path, self._project.directory))
        self.settings_changed.emit()

    def set_role(self, role: str, channel_index: int | None) -> None:
        """Assign `role` to a channel of the displayed stack, and of all stacks without a per-stack override."""
        if self._active_tile and channel_roles.update_role(self._active_tile.specimen, role, channel_index):
            self.reload_tile()

    def set_spacing(self, spacing: Spacing) -> None:
        """Set the (z, y, x) voxel size of the displayed stack, in µm."""
        self._require_active_tile().specimen.set_spacing(spacing)
        self.reload_tile()

    def set_external_spacing(self, spacing: Spacing) -> None:
        """Store the external layer's new `spacing` in µm, and refresh the tile."""
        self._require_active_tile().specimen.set_spacing(spacing)
        self.refresh_tile()
        self.spacing_changed.emit()

    def set_missing_spacings(self, spacing: Spacing) -> None:
        """Set the voxel size of every stack that has none, in µm."""
        for specimen in self._project.specimens if self._project else []:
            if not specimen.record.spacing:
                specimen.set_spacing(spacing)

    def set_foreground(self, specimens: Iterable[Specimen], foreground: str) -> None:
        """Store which mask values are vessel in `specimens`. A blank `foreground` means that they are inferred."""
        from ..image.masks.rule import parse_foreground

        stored_value = foreground.strip() or None
        if stored_value:
            parse_foreground(stored_value)  # raises for invalid text
        for specimen in specimens:
            if specimen.record.foreground != stored_value:
                specimen.update_record(is_user_data=False, foreground=stored_value)

    def set_review_status(self, review_status: str | None) -> None:
        """Set the active tile's `review_status` to "approved" or "excluded". None clears it."""
        active_tile = self._require_active_tile()
        active_tile.specimen.set_review_status(active_tile.tile_index, review_status)
        self.redraw_graph()

    def set_outline(self, outline: list[Any]) -> None:
        """Restrict the measurements of the displayed stack to the polygon `outline`."""
        specimen = self.require_result().specimen
        specimen.register_tiles()  # registration would otherwise move the tiles under the outline
        specimen.update_record(outline=outline)
        self.update_project_settings(measure=replace(specimen.project.settings.measure, region="drawn"))

    def save_view_state(self, view_state: dict[str, Any]) -> None:
        """Store the active tile and the renderer's `view_state` in the project."""
        from ..project.storage.records import ViewStateRecord

        if not (self._project and self._active_tile):
            return
        stack_index = self._active_tile.specimen.stack_index
        record = ViewStateRecord(stack=stack_index, tile=self._active_tile.tile_index, view=view_state)
        with suppress(InputError):  # a full disk is reported at the next edit
            self._project.save_view_state(record)

    def close(self) -> None:
        """Close the current project and all retained ones."""
        for project in {self._project, *self._retained_projects}:
            if project:
                project.close()

    # Tile commands

    def load_tile(self, specimen: Specimen, tile_index: int, on_loaded: Callback = do_nothing) -> None:
        """Request a tile, superseding any earlier request. `on_loaded` is called once it is displayed."""
        self._requested_tile = (specimen, tile_index)
        self.load_requested.emit(specimen, tile_index, on_loaded)

    def refresh_tile(self) -> None:
        """Reload the requested tile after any load in progress has finished."""
        if self._requested_tile:
            self.refresh_requested.emit()

    def reload_tile(self, on_loaded: Callback = do_nothing) -> None:
        """Reload the tile immediately, with the channel or voxel size that was just specified."""
        self.question_answered.emit()
        if self._requested_tile:
            self.load_tile(*self._requested_tile, on_loaded)

    def activate_tile(self, tile_data: TileData, editor: GraphEditor | None) -> None:
        """Set `tile_data` as the active tile. `editor` inherits the previous selection if that is still valid."""
        specimen = tile_data.specimen
        previous_tile = self._active_tile
        previous_mode = self.mode
        if previous_tile is None:
            self._initialize_roles(specimen)
        if editor:
            editor.image_context = tile_data.make_image_context(self.get_role_channel(specimen) or 0)
            if previous_tile and previous_tile.editor and previous_tile.specimen is specimen:
                editor.resume_from(previous_tile.editor)
        self._active_tile = ActiveTile(tile_data, editor)
        self._requested_tile = (specimen, tile_data.tile_index)
        if self._spot_check and self._spot_check.tile_key != (specimen, tile_data.tile_index, tile_data.spacing):
            self._spot_check = None
        self.tile_changed.emit()
        self._notify_mode_change(previous_mode)
        self.graph_changed.emit()

    def select_external_layer(self, layer_volume: LayerVolume, specimen: Specimen) -> None:
        """Set `layer_volume` as the external layer, with its graph in `specimen`. The caller then loads tile 0."""
        previous_mode = self.mode
        self._external_layer = layer_volume
        self._requested_tile = (specimen, 0)
        self._notify_mode_change(previous_mode)

    # Editing commands

    def redraw_graph(self) -> None:
        """Display the current graph and selection."""
        self.redraw_requested.emit()
        self.graph_changed.emit()

    def notify_graph_changed(self) -> None:
        """Emit `graph_changed` for a change of the graph or the tile states that requires no redraw."""
        self.graph_changed.emit()

    def cancel_connection(self) -> None:
        """End the connection that the user is drawing, if any."""
        if editor := self.editor:
            editor.anchor = None
            self.redraw_graph()

    def override_perfusion(self, is_perfused: bool | None) -> None:
        """Override the perfusion of the selected vessels, as an undoable edit. None removes the override."""
        from ..project.measurement import override_perfusion

        editor = self.require_result()
        override_perfusion(editor.specimen, editor.tile_index, editor.selected_edges, is_perfused)
        self.graph_changed.emit()

    def start_spot_check(self) -> SpotCheck:
        """Start a spot check on a random box of the active tile. Edits then apply to a new, empty graph."""
        from ..project.spot_check import SpotCheck

        editor = self.require_result()
        spot_check = SpotCheck(editor.specimen, editor.tile_index, editor.image_context, np.random.default_rng())
        editor.clear_selection()
        self._spot_check = spot_check
        self.mode_changed.emit()
        self.redraw_graph()
        return spot_check

    def finish_spot_check(self, result: SpotCheckResult) -> None:
        """Store the active spot check's tracing with its `result`, and end it."""
        assert self._spot_check
        self._spot_check.store_result(result)
        self.end_spot_check()

    def end_spot_check(self) -> None:
        """Discard the spot check's graph, and redisplay the project's graph and maps."""
        if not self._spot_check:
            return
        self._spot_check = None
        self.mode_changed.emit()
        self.redraw_graph()
        self.refresh_tile()

    def _require_active_tile(self) -> ActiveTile:
        if self._active_tile is None:
            raise InputError("Open some images first.")
        return self._active_tile

    def _initialize_roles(self, specimen: Specimen) -> None:
        """Infer the roles from the channel names, if the project has none."""
        project = self._project
        if project and not project.settings.roles and not project.read_only_reason:
            channel_names = specimen.stack.channels
            project.configure(roles=infer_roles(channel_names) if len(channel_names) > 1 else {})

    def _notify_mode_change(self, previous_mode: Mode) -> None:
        """Emit the signals for a change of mode that was a side effect of another command."""
        if self.mode is previous_mode:
            return
        self.mode_changed.emit()
        if previous_mode is Mode.SPOT_CHECK:
            self.spot_check_abandoned.emit()
