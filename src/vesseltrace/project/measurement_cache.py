"""Cache the statistics and profiles of a stack's images, so that remeasuring after an edit is fast."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ..graph.edge_array import hash_rows
from ..image.grid import make_full_region
from ..measurement.profiles import COLUMN_COUNT, read_profiles
from ..measurement.segment_edges import Tubes
from ..utils.parallel import map_in_threads
from ..utils.progress import ProgressCallback
from .model_inputs import open_channel_region
from .specimen import Specimen

Summary = TypeVar("Summary")


class MeasurementCache:
    """The tile summaries and intensity profiles of one stack."""

    def __init__(self, specimen: Specimen) -> None:
        self._specimen = specimen
        self._image_key: object = None
        self._summaries: dict[tuple[object, ...], Any] = {}  # by function, tile core and channels
        self._profiles: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # by channel: sorted edge hashes, profiles

    def invalidate_if_stale(self) -> None:
        """Clear the cache if the pixels, their positions or the voxel size have changed."""
        specimen = self._specimen
        image_key = (specimen.image_revision, specimen.record.origins, specimen.grid)
        if image_key != self._image_key:
            self._image_key = image_key
            self._summaries = {}
            self._profiles = {}

    def summarize_tiles(
        self,
        summarize: Callable[..., Summary],
        tile_indices: Sequence[int],
        channels: Sequence[int],
        progress: ProgressCallback,
    ) -> list[Summary]:
        """Return `summarize(*images)` of each tile's `channels`, reading only the tiles that are not cached."""
        specimen = self._specimen
        summaries = self._summaries  # another thread may replace the attribute
        keys = [(summarize, specimen.record.cores[tile_index], *channels) for tile_index in tile_indices]
        uncached_images = {}
        for tile_index, key in zip(tile_indices, keys, strict=True):
            if key not in summaries:
                core = specimen.get_tile_core(tile_index)
                uncached_images[key] = [open_channel_region(specimen, channel, core) for channel in channels]

        def cache_summary(key: tuple[object, ...]) -> None:
            summaries[key] = summarize(*uncached_images[key])

        map_in_threads(cache_summary, list(uncached_images), progress)
        return [summaries[key] for key in keys]

    def read_profiles(self, channel: int, tubes: Tubes, progress: ProgressCallback) -> np.ndarray:
        """Return the (E, 5) profiles across `tubes`, reading only those that are not cached."""
        grid = self._specimen.grid
        keys = hash_rows(np.column_stack([tubes.positions.reshape(len(tubes), -1), tubes.radii]))
        cached_keys, cached_profiles = self._profiles.get(channel, (keys[:0], np.zeros((0, COLUMN_COUNT))))
        is_cached = np.isin(keys, cached_keys)
        image = open_channel_region(self._specimen, channel, make_full_region(grid.shape))
        profiles = np.empty((len(keys), COLUMN_COUNT))
        profiles[is_cached] = cached_profiles[cached_keys.searchsorted(keys[is_cached])]
        profiles[~is_cached] = read_profiles(tubes[~is_cached], image, grid, progress)
        key_order = keys.argsort()
        self._profiles[channel] = (keys[key_order], profiles[key_order])
        return profiles
