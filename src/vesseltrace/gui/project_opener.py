"""Open a path or a napari layer as the session's project."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from napari.components import ViewerModel
from napari.layers import Image
from qtpy.QtCore import QObject
from superqt.utils import qdebounced

from ..errors import AmbiguousInputError, InputError
from ..image.grid import Spacing
from ..image.stack import Stack
from ..registration.tile_layout import TileGrid
from ..sample import get_sample_path
from ..utils.progress import ProgressCallback
from .layers.channels import CHANNEL_METADATA_KEY, remove_layers
from .layers.layer_files import get_layer_path
from .layers.layer_volume import LayerVolume, get_layer_spacing
from .layers.renderer import TileRenderer
from .session import Callback, Session, do_nothing
from .tasks import BackgroundTask

if TYPE_CHECKING:
    from ..project.project import Project
    from ..project.specimen import Specimen

DEBOUNCE_MS = 200  # the delay from the last transform of an external layer to rebuilding the overlays
TRANSFORM_EVENT_NAMES = ("scale", "translate", "rotate", "shear", "affine")


class ProjectOpener(QObject):
    """Opens projects on the loading task. Each method's `on_loaded` is called once the first tile is displayed."""

    def __init__(self, viewer: ViewerModel, session: Session, renderer: TileRenderer, task: BackgroundTask) -> None:
        super().__init__()
        self._viewer = viewer
        self._session = session
        self._renderer = renderer
        self._task = task
        self._layer_specimens: dict[tuple[Any, ...], Specimen] = {}
        self._schedule_refresh = qdebounced(session.refresh_tile, DEBOUNCE_MS, parent=self)

    def open_path(
        self,
        path: Path,
        grid: TileGrid | None = None,
        layers: list[Image] | None = None,
        on_loaded: Callback = do_nothing,
        axes: str | None = None,
    ) -> None:
        """Open images or a project, at the tile that was last displayed.

        Parameters
        ----------
        path : Path
            An image file, a directory of images, or a project.
        grid : TileGrid, optional
            The layout of tiles that have no stage positions.
        layers : list of Image, optional
            The channel layers of the first tile, if a reader has created them already.
        on_loaded : callable, optional
            Called with no arguments.
        axes : str, optional
            The file's axes in stored order, such as "ZCYX".
        """

        def on_opened(project: Project) -> None:
            self._session.set_project(project)
            view_state = project.view_state
            matches = (specimen for specimen in project.specimens if specimen.stack_index == view_state.stack)
            specimen = next(matches, project.specimens[0])
            self._session.load_tile(specimen, min(view_state.tile, specimen.tiles[-1]), on_loaded)

        self._session.set_project(None)
        self._session.set_path(path)
        self._renderer.channels.attach_layers(layers or [])
        open_with_axes = partial(self.open_path, path, grid, None, on_loaded)
        self._task.start(
            f"Opening {path.name}…",
            lambda _: _open_project(path, grid, axes),
            on_opened,
            answer_handlers={"axes": open_with_axes},
        )

    def set_axes(self, axes: str) -> None:
        """Reread the images of the displayed stack, with `axes` as their stored order."""
        project = self._session.project
        active_tile = self._session.active_tile
        source = active_tile.specimen.record.source if active_tile else None
        if not (project and source and source.path) or self._session.external_layer:
            raise InputError("Open a file or a directory first: axes apply only to those.")
        source_path = source.path

        def add_images(_: ProgressCallback) -> list[Specimen]:
            return project.add(source_path, is_user_data=False, axes=axes)

        def on_added(specimens: list[Specimen]) -> None:
            self._session.set_project(project)
            matches = (specimen for specimen in specimens if specimen.record.source.scene == source.scene)
            self._session.load_tile(next(matches, specimens[0]), 0)

        self._task.start("Reading the axes…", add_images, on_added, answer_handlers={"axes": self.set_axes})

    def relocate_images(self, path: Path) -> None:
        """Store `path` as the location of the requested tile's missing images, and load that tile."""
        if self._session.requested_tile is None:
            return
        specimen, tile_index = self._session.requested_tile
        self._task.start(
            "Checking…",
            lambda _: specimen.project.relocate(specimen, path),
            lambda _: self._session.load_tile(specimen, tile_index),
        )

    def open_layer_file(self, layer_volume: LayerVolume, stack: Stack, on_loaded: Callback = do_nothing) -> None:
        """Open the file that contains the layer of `layer_volume` as `stack`. Its channels replace an image layer."""
        layer = layer_volume.layer
        path = get_layer_path(layer)
        assert path
        spacing = get_layer_spacing(layer)
        layer_shape = layer.level_shapes[0]
        time_indices = (index for axis, index in layer_volume.index.items() if layer_shape[axis] == stack.times)
        select_stack = partial(self._select_stack, next(time_indices, None), spacing, on_loaded)

        is_image = isinstance(layer, Image)
        is_reusable = is_image and layer.data.shape == stack.shape and not (layer.rgb or layer.multiscale)
        if is_reusable:
            layer.metadata[CHANNEL_METADATA_KEY] = True
        elif is_image:
            remove_layers(self._viewer, [layer])
        self.open_path(path, layers=[layer] if is_reusable else None, on_loaded=select_stack)

    def open_layer(self, layer_volume: LayerVolume, spacing: Spacing, on_loaded: Callback) -> None:
        """Open a layer that is not backed by a file. `spacing` is its (z, y, x) voxel size in µm."""
        layer = layer_volume.layer
        channel_names = (layer_volume.format_channel_name(),)
        stack = Stack.from_arrays(layer.name, [layer_volume.open_volume()], spacing, channel_names)
        key = (layer.unique_id, tuple(layer_volume.index.items()), layer_volume.rgb_index, stack.shape)
        if key not in self._layer_specimens:
            self._layer_specimens[key] = self._open_array(stack, get_layer_path(layer))
        specimen = self._layer_specimens[key]
        project = cast("Project", specimen.project)
        self._session.retain_project(project)
        specimen.set_spacing(spacing)
        if self._session.project is not project:
            self._renderer.channels.detach_layers()
            self._session.set_project(project)
        self._session.select_external_layer(layer_volume, specimen)
        for event_name in TRANSFORM_EVENT_NAMES:
            getattr(layer.events, event_name).connect(self._on_layer_transformed)
        layer.events.scale.connect(self._on_layer_rescaled)
        layer.events.units.connect(self._on_layer_rescaled)
        self._task.start(
            "",
            lambda _: project.update_embedded_image(specimen, stack),
            lambda _: self._session.load_tile(specimen, 0, on_loaded),
        )

    def _select_stack(self, time_index: int | None, spacing: Spacing | None, on_loaded: Callback) -> None:
        """Load the time point that a layer displayed, with that layer's voxel size."""
        assert self._session.project
        assert self._session.requested_tile
        specimen, tile_index = self._session.requested_tile
        if time_index is not None and time_index != specimen.record.source.time:
            matches = (
                candidate
                for candidate in self._session.project.specimens
                if not candidate.record.superseded and candidate.record.source.time == time_index
            )
            specimen = next(matches, specimen)
        if spacing:
            specimen.set_spacing(spacing)
        self._session.load_tile(specimen, tile_index, on_loaded)

    def _open_array(self, stack: Stack, path: Path | None) -> Specimen:
        """Return the specimen of `stack`. An open project is reused, as a second instance would be read-only."""
        from ..project.arrays import open_array

        specimen = open_array(stack, path)
        for open_specimen in self._layer_specimens.values():
            is_same_project = open_specimen.project.directory == specimen.project.directory
            if is_same_project and open_specimen.stack_index == specimen.stack_index:
                specimen.project.close()
                return open_specimen
        return specimen

    def _on_layer_transformed(self) -> None:
        """Rebuild the overlays at the layer's new transform, so that labels are saved at the correct voxels."""
        if self._session.external_layer:
            self._renderer.remove_overlays()
            self._schedule_refresh()

    def _on_layer_rescaled(self) -> None:
        layer_volume = self._session.external_layer
        active_tile = self._session.active_tile
        if layer_volume is None or active_tile is None:
            return
        spacing = get_layer_spacing(layer_volume.layer)
        if spacing and spacing != active_tile.specimen.record.spacing:
            with self._task.catch_errors():
                self._session.set_external_spacing(spacing)


def _open_project(path: Path, grid: TileGrid | None, axes: str | None) -> Project:
    """Open or create the project of `path`, which must contain at least one stack."""
    from ..project.project import Project

    is_in_image_directory = path != get_sample_path()  # the sample is in the installed package
    try:
        project = Project.open_path(path, grid, is_in_image_directory, axes)
    except InputError as error:
        if axes is None or isinstance(error, AmbiguousInputError):
            raise
        raise AmbiguousInputError(str(error), "axes") from error  # reprompt after invalid axes
    if not project.specimens:
        project.close()
        raise InputError(f"{path} contains no stacks.")
    return project
