"""Lazy multichannel stacks of one or more tiles, as the file readers return them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import AmbiguousInputError, InputError
from .grid import LazyVolume, Region, Spacing, get_region_shape, intersect_regions, to_local_region
from .tile_cores import compute_tile_cores, has_gaps

if TYPE_CHECKING:
    import dask.array as da

DASK_CHUNK_SHAPE = (16, 1024, 1024)

PartialSpacing = tuple[float | None, float | None, float | None]
"""A voxel size (z, y, x) in µm, with None for each unknown axis."""

TileReader = Callable[[int, int, Region], np.ndarray]
"""Called with a time index, a channel index and a region of the tile; returns those (Z, Y, X) voxels."""


@dataclass(frozen=True)
class Tile:
    """One field of view of the microscope.

    Parameters
    ----------
    name : str
        Its name in the file, or its file's name.
    read : TileReader
        Reads its voxels.
    shape : (int, int, int)
        Its size along z, y and x in voxels.
    origin : (int, int, int), optional
        The index of its first voxel in the stack.
    """

    name: str
    read: TileReader
    shape: tuple[int, ...]
    origin: tuple[int, ...] = (0, 0, 0)

    @property
    def region(self) -> Region:
        """The region of the stack that the tile covers, in voxels."""
        return tuple(slice(start, start + size) for start, size in zip(self.origin, self.shape, strict=True))


@dataclass(frozen=True, eq=False)
class Stack:
    """A lazy multichannel volume of one or more tiles, at one time point. `open_stack` returns one.

    Where tiles overlap, each voxel comes from one of them without blending, so no vessel is doubled.
    Voxels that no tile covers were not imaged: they are NaN in `channel` and `data`.

    Attributes
    ----------
    name : str
        The name of the file or of the scene.
    tiles : tuple of Tile
        The fields of view.
    dtype : numpy.dtype
        The dtype of the stored voxels.
    channels : tuple of str
        The name of each channel.
    partial_spacing : (float or None, float or None, float or None)
        The voxel size (z, y, x) in µm, with None for each axis that the file does not specify.
    colors : tuple of str or None
        The display color of each channel as "#rrggbb", if the file specifies it.
    stage : (float, float, float) or None
        The stage position (z, y, x) in µm. The stage's axes may be reversed relative to the image's.
    times : int
        The number of time points in the file.
    time : int
        The index of this stack's time point, from 0.
    scenes : int
        The number of scenes (separate images) in the file.
    path : Path or None
        The file or directory that contains the whole stack.
    affine : (4, 4) ndarray or None
        The transform from a (z, y, x) index to LPS coordinates in the file's unit, for medical formats.
    page_order : str
        The stored order of the T, Z and C axes, the slowest first.
    axes_ambiguity : str
        Why the reader could not label the axes. If not empty, opening requires `axes`.
    has_acquisition_axes : bool
        Whether the acquisition software recorded the axes, in which case they are not checked.
    spacing_ambiguity : str
        Why the file's voxel size is incomplete, if there are `spacing_suggestions`.
    spacing_suggestions : tuple of (float, float, float)
        Likely voxel sizes in µm. They are never applied without confirmation.
    source_files : frozenset of Path
        All files of a multi-file image. Each of them opens the same stack.
    """

    name: str
    tiles: tuple[Tile, ...]
    dtype: np.dtype
    channels: tuple[str, ...]
    partial_spacing: PartialSpacing = (None, None, None)
    colors: tuple[str | None, ...] = ()
    stage: tuple[float, ...] | None = None
    times: int = 1
    time: int = 0
    scenes: int = 1
    path: Path | None = None
    affine: np.ndarray | None = None
    page_order: str = "TZC"
    axes_ambiguity: str = ""
    has_acquisition_axes: bool = False
    spacing_ambiguity: str = ""
    spacing_suggestions: tuple[Spacing, ...] = ()
    source_files: frozenset[Path] = frozenset()

    @classmethod
    def from_arrays(cls, name: str, data: Any, spacing: Spacing | None, channels: tuple[str, ...]) -> Stack:
        """Create a stack of one tile from arrays, without copying them.

        Parameters
        ----------
        name : str
            The name of the stack.
        data : sequence of (Z, Y, X) array
            One array for each channel, in memory or lazy.
        spacing : (float, float, float) or None
            The voxel size (z, y, x) in µm, if known.
        channels : tuple of str
            The name of each channel.

        Returns
        -------
        Stack
        """

        def read_region(time_index: int, channel_index: int, region: Region) -> np.ndarray:
            return np.asarray(data[channel_index][region])

        tile = Tile(name, read_region, tuple(data[0].shape))
        return cls(name, (tile,), np.dtype(data[0].dtype), channels, spacing or (None, None, None))

    @property
    def spacing(self) -> Spacing | None:
        """The voxel size (z, y, x) in µm, or None unless the file specifies all three."""
        z, y, x = self.partial_spacing
        return (z, y, x) if z and y and x else None

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The size of one channel along z, y and x in voxels."""
        return tuple(np.max([np.add(tile.origin, tile.shape) for tile in self.tiles], axis=0).tolist())

    @cached_property
    def cores(self) -> list[Region]:
        """For each tile, the region that is read from it, extended to all planes. The cores cover all imaged voxels."""
        all_planes = slice(0, self.shape[0])
        return [(all_planes, *core) for core in compute_tile_cores([tile.region[1:] for tile in self.tiles])]

    @cached_property
    def has_gaps(self) -> bool:
        """Whether some voxels are outside all tiles."""
        return has_gaps([tile.region for tile in self.tiles], self.shape)

    @cached_property
    def data(self) -> da.Array:
        """The lazy (C, Z, Y, X) dask array, with the dtype and values of `channel`."""
        import dask.array as da

        volumes = [self.channel(index) for index in range(len(self.channels))]
        meta = np.empty((0, 0, 0), volumes[0].dtype)
        arrays = [da.from_array(volume, DASK_CHUNK_SHAPE, name=False, fancy=False, meta=meta) for volume in volumes]
        return da.stack(arrays)

    def with_tile_origins(self, origins: Any) -> Stack:
        """Return a copy with the tiles at other positions.

        Parameters
        ----------
        origins : (N, 3) array_like
            The (z, y, x) of each tile in voxels. They are shifted to a minimum of 0, and rounded.

        Returns
        -------
        Stack
        """
        voxel_origins = np.round(origins - np.min(origins, axis=0)).astype(int).tolist()
        tiles = (replace(tile, origin=tuple(origin)) for tile, origin in zip(self.tiles, voxel_origins, strict=True))
        return replace(self, tiles=tuple(tiles))

    def read(self, channel: int, region: Region, fill: float = 0) -> np.ndarray:
        """Read a region of one channel.

        Parameters
        ----------
        channel : int
            The index of the channel, from 0.
        region : (slice, slice, slice)
            The voxels along z, y and x, each with an explicit start and stop.
        fill : float, default 0
            The value of voxels that no tile covers.

        Returns
        -------
        (Z, Y, X) ndarray
            With the stack's dtype, or float32 if `fill` is NaN.
        """
        dtype = np.float32 if np.isnan(fill) else self.dtype
        voxels = np.full(get_region_shape(region), fill, dtype)
        for tile, supplied_region in self._supplied_regions:
            intersection = intersect_regions(supplied_region, region)
            if intersection is not None:
                tile_region = to_local_region(intersection, tile.region)
                voxels[to_local_region(intersection, region)] = tile.read(self.time, channel, tile_region)
        return voxels

    @cached_property
    def _supplied_regions(self) -> list[tuple[Tile, Region]]:
        """The (tile, region) pairs from which voxels are read. Later entries take precedence."""
        core_regions = [(tile, (tile.region[0], *core[1:])) for tile, core in zip(self.tiles, self.cores, strict=True)]
        if len({(tile.origin[0], tile.shape[0]) for tile in self.tiles}) == 1:
            return core_regions
        # Above and below a tile, its core is supplied by any neighbor that covers that depth.
        tile_starts = np.array([tile.origin for tile in self.tiles])
        tile_stops = tile_starts + [tile.shape for tile in self.tiles]
        fallback_regions = []
        for _, (tile_planes, *core) in core_regions:
            for missing_planes in (slice(0, tile_planes.start), slice(tile_planes.stop, self.shape[0])):
                region = (missing_planes, *core)
                starts_before_stop = tile_starts < [axis.stop for axis in region]
                stops_after_start = tile_stops > [axis.start for axis in region]
                for tile_index in np.flatnonzero((starts_before_stop & stops_after_start).all(axis=1)):
                    intersection = intersect_regions(self.tiles[tile_index].region, region)
                    if intersection is not None:
                        fallback_regions.append((self.tiles[tile_index], intersection))
        return fallback_regions + core_regions

    def channel(self, which: int | str | None = None) -> LazyVolume:
        """Return one channel as a lazy volume.

        Parameters
        ----------
        which : int or str, optional
            The channel's index from 0, or its name in any letter case. Optional only if there is one channel.

        Returns
        -------
        (Z, Y, X) LazyVolume
            With the stack's dtype. If the stack has gaps, it is float32, with NaN in the gaps.

        Raises
        ------
        InputError
            If `which` does not identify exactly one channel.
        """
        channel_index = self.find_channel_index(which)
        if self.has_gaps:
            return LazyVolume(self.shape, np.dtype(np.float32), partial(self.read, channel_index, fill=math.nan))
        return LazyVolume(self.shape, self.dtype, partial(self.read, channel_index))

    def find_channel_index(self, which: int | str | None = None) -> int:
        """Convert a channel's name or index to its index.

        Parameters
        ----------
        which : int or str, optional
            The channel's index from 0, or its name in any letter case. Optional only if there is one channel.

        Returns
        -------
        int

        Raises
        ------
        AmbiguousInputError
            If `which` is None and there are several channels.
        InputError
            If no channel matches `which`, or several do.
        """
        all_indices = list(range(len(self.channels)))
        matching_indices = all_indices if which is None else self._find_matching_channels(which)
        if len(matching_indices) == 1:
            return matching_indices[0]
        choices = ", ".join(f"{index} ({name})" for index, name in enumerate(self.channels))
        if which is None:
            message = f"{self.name} has several channels. Choose the one that shows the vessels: {choices}."
            raise AmbiguousInputError(message, "channel", tuple(map(str, all_indices)))
        problem = "more than one channel" if matching_indices else "no channel"
        raise InputError(f"{self.name} has {problem} '{which}'. Its channels are: {choices}.")

    def _find_matching_channels(self, selector: int | str) -> list[int]:
        """List the indices of the channels whose name or index is `selector`."""
        query = str(selector).strip().casefold()
        all_indices = range(len(self.channels))
        name_matches = set()
        if isinstance(selector, str):
            name_matches = {index for index in all_indices if self.channels[index].strip().casefold() == query}
        # Stored projects use the default names, "channel N", even for files whose metadata now provides names.
        if not name_matches and not any(name.casefold().startswith("channel") for name in self.channels):
            name_matches = {index for index in all_indices if f"channel {index}" == query}
        return [index for index in all_indices if index in name_matches or str(index) == query]

    def find_model_channels(self, input_names: Sequence[str], roles: Mapping[str, int | str]) -> list[int]:
        """Find the channel for each input of a model.

        Parameters
        ----------
        input_names : sequence of str
            The model's inputs. The first is always the vessel channel; each other is a role or a channel name.
        roles : mapping of str to int or str
            The channel of each assigned role, such as "vessels" or "tumour".

        Returns
        -------
        list of int
            One channel index for each input.

        Raises
        ------
        InputError
            If an input does not identify exactly one channel.
        """
        channel_indices = [self.find_channel_index(roles.get("vessels"))]
        for name in input_names[1:]:
            if name not in roles and name.casefold() not in map(str.casefold, self.channels):
                raise InputError(f"The model also reads a channel '{name}'. Assign a channel of {self.name} to it.")
            channel_indices.append(self.find_channel_index(roles.get(name, name)))
        return channel_indices
