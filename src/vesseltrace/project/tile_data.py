"""One tile in memory, ready to display and to edit."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from ..editing.image_context import ImageContext
from ..image.grid import LazyVolume, Region, Spacing, intersect_regions, to_local_region
from ..image.probability_maps import ProbabilityMaps
from .extraction import load_tile_maps
from .specimen import Specimen
from .storage.records import ExtractionProvenance

MAX_THUMBNAIL_SIDE_PIXELS = 64
THUMBNAIL_PLANE_COUNT = 6


@dataclass(frozen=True)
class TileData:
    """The pixels and maps of a tile's region, with the state of the specimen when they were read."""

    specimen: Specimen
    tile_index: int
    region: Region
    images: list[np.ndarray]  # (Z, Y, X), one per channel; empty for an image that is already in the viewer
    is_registered: bool
    origin: ExtractionProvenance | None = None
    maps: ProbabilityMaps | None = None
    spacing: Spacing | None = None  # the voxel size that positions `maps`
    image_revision: int = 0

    @classmethod
    def load(
        cls, specimen: Specimen, tile_index: int, read_pixels: bool = True, previous: TileData | None = None
    ) -> TileData:
        """Read a tile's maps and, if `read_pixels`, its images. Those of `previous` are reused if still valid."""
        is_registered = specimen.is_registered
        stack = specimen.stack
        region = specimen.get_tile_region(tile_index)
        tile_data = cls(specimen, tile_index, region, [], is_registered, image_revision=specimen.image_revision)
        if previous and previous._pixel_key == tile_data._pixel_key:
            tile_data = previous
        elif read_pixels:
            tile_data = replace(tile_data, images=[stack.read(index, region) for index in range(len(stack.channels))])
        provenance = specimen.get_tile_record(tile_index).origin
        spacing = specimen.record.spacing
        has_same_inputs = tile_data.origin and provenance and tile_data.origin.inputs == provenance.inputs
        maps = tile_data.maps if has_same_inputs and tile_data.spacing == spacing else None
        return replace(tile_data, origin=provenance, maps=maps or load_tile_maps(specimen, tile_index), spacing=spacing)

    @property
    def _pixel_key(self) -> tuple[object, ...]:
        """The cache key of `images`."""
        return self.specimen, self.tile_index, self.region, self.is_registered, self.image_revision

    def make_image_context(self, channel_index: int) -> ImageContext:
        """Return the maps and one channel of the whole stack. Regions within this tile are read from memory."""
        stack = self.specimen.stack

        def read_region(region: Region) -> np.ndarray:
            if self.images and intersect_regions(region, self.region) == region:
                return self.images[channel_index][to_local_region(region, self.region)]
            return stack.read(channel_index, region)

        return ImageContext(LazyVolume(stack.shape, stack.dtype, read_region), self.specimen.grid, self.maps)


def compute_thumbnail(specimen: Specimen, tile_index: int, channel_index: int) -> np.ndarray:
    """Return the (Y, X) maximum projection of a few binned planes of a tile's core."""
    z, y, x = specimen.get_tile_core(tile_index)
    plane_indices = np.unique(np.linspace(0, z.stop, THUMBNAIL_PLANE_COUNT + 2)[1:-1].astype(int)).tolist()
    bin_size = math.ceil(max(y.stop - y.start, x.stop - x.start) / MAX_THUMBNAIL_SIDE_PIXELS)
    planes = [specimen.stack.read(channel_index, (slice(index, index + 1), y, x))[0] for index in plane_indices]
    images = np.nan_to_num(planes).astype(np.float32)
    for axis, other_axes in ((1, (0, 2)), (2, (0, 1))):
        bin_starts = np.arange(0, images.shape[axis], bin_size)
        bin_sizes = np.diff(bin_starts, append=images.shape[axis])
        images = np.add.reduceat(images, bin_starts, axis=axis) / np.expand_dims(bin_sizes, axis=other_axes)
    return images.max(axis=0)
