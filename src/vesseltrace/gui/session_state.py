"""The read-only base class of the session: its state, and queries on it."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InputError
from ..image.grid import Spacing
from ..project.channels import resolve_vessel_channel
from . import channel_roles

if TYPE_CHECKING:
    from ..project.editor import GraphEditor
    from ..project.project import Project
    from ..project.specimen import Specimen
    from ..project.spot_check import SpotCheck
    from ..project.tile_data import TileData
    from .layers.layer_volume import LayerVolume

TileAddress = tuple["Specimen", int]  # a specimen and a tile index


class Mode(Enum):
    """The target of the user's edits."""

    EDITING = auto()  # the graph of a stack that the plugin displays
    EXTERNAL_LAYER = auto()  # the graph of a layer that other code has added to the viewer
    SPOT_CHECK = auto()  # a temporary graph; the project's graph and maps are hidden


@dataclass(frozen=True)
class ActiveTile:
    """The displayed tile. It is replaced as a whole, so its fields are always consistent.

    Attributes
    ----------
    data : TileData
        The images and probability maps.
    editor : GraphEditor or None
        The editor of the project's graph. It is None while the voxel size is unknown.
    """

    data: TileData
    editor: GraphEditor | None

    @property
    def specimen(self) -> Specimen:
        return self.data.specimen

    @property
    def tile_index(self) -> int:
        return self.data.tile_index

    @property
    def spacing(self) -> Spacing | None:
        """The (z, y, x) voxel size in µm at the time of loading."""
        return self.data.spacing


class SessionState:
    """The open project, the displayed tile and the mode. Only the subclass `Session` changes them."""

    def __init__(self) -> None:
        self._project: Project | None = None
        self._active_tile: ActiveTile | None = None
        self._requested_tile: TileAddress | None = None
        self._external_layer: LayerVolume | None = None
        self._spot_check: SpotCheck | None = None
        self._path: Path | None = None
        self._directory = Path.home()

    @property
    def project(self) -> Project | None:
        return self._project

    @property
    def active_tile(self) -> ActiveTile | None:
        return self._active_tile

    @property
    def requested_tile(self) -> TileAddress | None:
        """The tile that is displayed or being loaded."""
        return self._requested_tile

    @property
    def external_layer(self) -> LayerVolume | None:
        """The volume that is traced, if its layer is not one of the plugin's channel layers."""
        return self._external_layer

    @property
    def spot_check(self) -> SpotCheck | None:
        return self._spot_check

    @property
    def path(self) -> Path | None:
        """The images or the project that were last opened."""
        return self._path

    @property
    def directory(self) -> Path:
        """The directory in which file dialogs start."""
        return self._directory

    @property
    def mode(self) -> Mode:
        """The current mode. A spot check takes precedence over an external layer."""
        if self._spot_check:
            return Mode.SPOT_CHECK
        return Mode.EXTERNAL_LAYER if self._external_layer else Mode.EDITING

    @property
    def is_spot_check_active(self) -> bool:
        return self.mode is Mode.SPOT_CHECK

    @property
    def tile_data(self) -> TileData | None:
        active_tile = self._active_tile  # read once, because the training thread calls this too
        return active_tile.data if active_tile else None

    @property
    def editor(self) -> GraphEditor | None:
        """The editor that receives the user's edits: the spot check's, or else the active tile's."""
        if self._spot_check:
            return self._spot_check.editor
        return self._active_tile.editor if self._active_tile else None

    def list_tiles(self) -> list[TileAddress]:
        """Return the tiles of all specimens, in browsing order."""
        specimens = self._project.specimens if self._project else []
        return [(specimen, tile_index) for specimen in specimens for tile_index in specimen.tiles]

    def get_adjacent_tile(self, offset: int = 1) -> TileAddress | None:
        """Return the tile `offset` positions after the requested one, or None if there is no such tile."""
        tiles = self.list_tiles()
        if self._requested_tile not in tiles:
            return None
        index = tiles.index(self._requested_tile) + offset
        return tiles[index] if 0 <= index < len(tiles) else None

    def get_role_channel(self, specimen: Specimen, role: str = "vessels") -> int | None:
        """Return the index of the channel that has `role` in `specimen`, or None."""
        return channel_roles.get_role_channel(specimen, role)

    def require_editor(self) -> GraphEditor:
        """Return `editor`, or raise `InputError` if there is none."""
        editor = self.editor
        if not editor:
            raise InputError("Open images and set their voxel size first, or extract a layer.")
        return editor

    def require_result(self) -> GraphEditor:
        """Return the editor of the project's graph, or raise `InputError` if that graph cannot be edited now."""
        if self.is_spot_check_active:
            raise InputError("Finish the spot check first, or give it up, in the Review dock.")
        return self.require_editor()

    def require_vessel_channel(self) -> None:
        """Raise `ChannelChoiceError` if the vessel channel of the displayed stack is unknown."""
        if self._active_tile:
            resolve_vessel_channel(self._active_tile.specimen)
