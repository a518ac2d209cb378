"""A cache of each tile's probability maps, so that retracing and editing do not rerun the network.

The maps can be recomputed, so a missing or corrupt entry is not an error.
"""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...image.grid import Grid, LazyVolume, split_into_blocks
from ...image.probability_maps import MAP_NAMES, ProbabilityMaps
from ...pipeline import IN_MEMORY_BYTES
from ...utils.files import atomic_write_directory

CACHE_DIRECTORY_NAME = ".maps"
MAX_CHUNK_SHAPE = (256, 384, 384)
MIN_STORED_MAP_VALUE = 4  # of 255; the noise below this would triple the file size
# Stored attributes. They are in voxels, so that they stay valid when the voxel size is corrected.
SPACING_ATTRIBUTE = "spacing"
ORIGIN_ATTRIBUTE = "origin"


def get_cache_directory(project_directory: Path, stack_index: int, tile_index: int) -> Path:
    """Return the directory that contains the maps of one tile."""
    return project_directory / CACHE_DIRECTORY_NAME / f"{stack_index}-{tile_index}"


def save_maps(directory: Path, input_digest: str, maps: ProbabilityMaps, spacing: tuple[float, ...]) -> None:
    """Store a tile's maps, and delete its other entries.

    Parameters
    ----------
    directory : Path
        The tile's cache directory.
    input_digest : str
        The cache key: see `ExtractionProvenance.inputs`.
    maps : ProbabilityMaps
        The maps, on a grid in the stack's coordinates.
    spacing : (3,) tuple of float
        The stack's voxel size in µm.
    """
    import zarr
    from zarr.codecs import ZstdCodec

    attributes = {
        SPACING_ATTRIBUTE: np.divide(maps.grid.spacing, spacing).tolist(),
        ORIGIN_ATTRIBUTE: np.divide(maps.grid.origin, spacing).tolist(),
    }
    chunk_shape = tuple(map(min, MAX_CHUNK_SHAPE, maps.grid.shape))
    with suppress(InputError), atomic_write_directory(directory / input_digest) as partial_directory:
        array = zarr.create_array(
            partial_directory,
            shape=(len(MAP_NAMES), *maps.grid.shape),
            chunks=(1, *chunk_shape),
            dtype=np.uint8,
            compressors=ZstdCodec(level=-1, checksum=True),
            attributes=attributes,
        )
        for region in split_into_blocks(maps.grid.shape, chunk_shape, chunk_shape):
            map_values = np.stack([getattr(maps, name)[region] for name in MAP_NAMES])
            array[:, *region] = np.multiply(map_values, map_values >= MIN_STORED_MAP_VALUE, out=map_values)
    for entry_path in directory.glob("*"):
        if entry_path.name != input_digest:
            shutil.rmtree(entry_path, ignore_errors=True)


def load_maps(directory: Path, input_digest: str, spacing: tuple[float, ...]) -> ProbabilityMaps | None:
    """Return the maps that `save_maps` stored, for the current `spacing` in µm; None if they are not readable."""
    if not input_digest.isalnum() or not (directory / input_digest).is_dir():
        return None
    import zarr

    try:
        array: Any = zarr.open_array(directory / input_digest, mode="r")
        map_spacing = np.array(array.attrs[SPACING_ATTRIBUTE]) * spacing
        map_origin = np.array(array.attrs[ORIGIN_ATTRIBUTE]) * spacing
        grid = Grid(array.shape[1:], tuple(map_spacing.tolist()), tuple(map_origin.tolist()))
        if array.size <= len(MAP_NAMES) * IN_MEMORY_BYTES:
            return ProbabilityMaps(grid, *np.asarray(array[:]))
        return ProbabilityMaps(grid, *(_open_lazy_map(array, map_index) for map_index in range(len(MAP_NAMES))))
    except (OSError, ValueError, KeyError, RuntimeError):
        return None


def _open_lazy_map(array: Any, map_index: int) -> LazyVolume:
    return LazyVolume(array.shape[1:], np.dtype(np.uint8), lambda region: np.asarray(array[map_index, *region]))
