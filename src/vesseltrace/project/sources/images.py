"""The open images of a project's stack, and the in-memory values that are derived from them."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from ...errors import InputError
from ...image.grid import LazyVolume, Region, Volume, get_region_shape, make_full_region, to_global_region
from ...image.padding import mask_padding
from ...image.stack import Stack
from ...utils.progress import ProgressCallback
from ..storage.records import ImageSource
from ..storage.stack_store import StackStore
from ..tiles import TileLayout
from .identity import compute_stack_id, find_field_order

T = TypeVar("T")


class StackImages:
    """The images of one stack, opened on first use.

    Parameters
    ----------
    store : StackStore
        The stack's records, which are updated when the files change.
    open_images : callable
        Finds the files, passes them to `set_images` of its argument, and returns the stack.
    file_stack : Stack, optional
        The images, if they are already open.

    Attributes
    ----------
    revision : int
        Incremented when the pixels or the fields' positions may have changed.
    layout_lock : threading.RLock
        Held while the fields are registered or moved.
    """

    def __init__(
        self, store: StackStore, open_images: Callable[[StackImages], Stack], file_stack: Stack | None = None
    ) -> None:
        self.store = store
        self.revision = 0
        self.layout_lock = threading.RLock()
        self._open_images = open_images
        self._file_stack = file_stack
        self._registered_stack: Stack | None = None
        self._cache: dict[object, Any] = {}
        self._cache_lock = threading.RLock()

    @property
    def file_stack(self) -> Stack:
        """The images, with the fields at the positions in the files. Raises `SourceNotFoundError`."""
        if self._file_stack is None:
            return self._open_images(self)
        return self._file_stack

    @property
    def stack(self) -> Stack:
        """The images, with the fields at their registered positions. Raises `SourceNotFoundError`."""
        stack = self._registered_stack
        if stack is None:
            _ = self.file_stack  # opening the files must not block other threads
            with self.store.lock:
                stack = apply_origins(self.file_stack, self.store.record.origins)
                self._registered_stack = stack
        return stack

    @property
    def shape(self) -> tuple[int, ...]:
        """The (Z, Y, X) size in voxels. It is stored when the images are first opened."""
        return self.store.record.shape or self.stack.shape

    def has_stack_id(self, stack_id: str) -> bool:
        """Check whether `stack_id`, from an exported file, identifies these images at their current field positions."""
        with suppress(InputError):
            _ = self.file_stack  # opening the images populates `stack_ids` in an older record
        return stack_id in (self.store.record.stack_ids or [self.store.record.source.fingerprint])

    def get_tile_region(self, tile_index: int) -> Region:
        """Return a tile's core with its margin."""
        shape = self.shape
        record = self.store.record
        return TileLayout(record.cores).get_region(tile_index, shape, record.spacing)

    def set_images(self, stack: Stack, source: ImageSource) -> None:
        """Set `stack` and its `source`, and invalidate the derived values if the file signature has changed."""
        with self.store.lock:
            record = self.store.record
            has_changed = source.signature != record.source.signature
            stack_ids = record.stack_ids or [record.source.fingerprint]
            if source.identity and source.identity != record.source.identity:
                stack_ids = list(dict.fromkeys([compute_stack_id(source, stack), *stack_ids]))
            # Renaming a mosaic's files can reorder its fields. The stored origins are reordered to match.
            order = find_field_order(record.source.identity, source.identity, len(stack.tiles))
            origins = record.origins and [record.origins[index] for index in order]
            self.store.update_cache(
                source=source,
                origins=origins,
                file_origins=record.file_origins and [record.file_origins[index] for index in order],
                stack_ids=stack_ids,
                ranges={} if has_changed else record.ranges,
                cores=record.cores if record.origins else TileLayout.from_stack(stack).cores,
                shape=apply_origins(stack, origins).shape,
            )
            self._file_stack = stack
            self._registered_stack = None
            if has_changed:
                self.invalidate_cache()

    def register_fields(self, progress: ProgressCallback) -> None:
        """Register the fields and store their positions, unless positions are already stored."""
        if self.store.record.origins is not None:
            return
        with self.layout_lock:
            if self.store.record.origins is None:
                from ...registration.stitching import register_tiles

                self.set_layout(register_tiles(self.file_stack, progress))

    def set_layout(self, stack: Stack, **changes: Any) -> None:
        """Store the fields' positions in `stack`, with any other `changes` to the record."""
        with self.store.lock:
            self.store.update_record(
                origins=[tile.origin for tile in stack.tiles],
                file_origins=[tile.origin for tile in self.file_stack.tiles],
                cores=TileLayout.from_stack(stack).cores,
                shape=stack.shape,
                ranges={},
                **changes,
            )
            self.invalidate_cache()

    def invalidate_cache(self) -> None:
        """Discard all in-memory values that were derived from the pixels or the fields' positions."""
        self._registered_stack = None
        self._cache = {}
        self.revision += 1

    def get_cached_value(self, key: object, compute_value: Callable[[], T]) -> T:
        """Return a value derived from the images, computed once per `revision`. It must not use the database."""
        cache = self._cache
        if key not in cache:
            with self._cache_lock:
                if key not in cache:
                    cache[key] = compute_value()
        return cache[key]

    def mask_channel_padding(self, channel_index: int) -> Volume | None:
        """Return a whole (Z, Y, X) channel with NaN in its padding, or None if it has no padding."""
        stack = self.stack

        def compute_volume() -> Volume | None:
            raw_volume = get_raw_pixels(stack, channel_index, make_full_region(stack.shape))
            volume = mask_padding(raw_volume)
            return None if volume is raw_volume else volume

        return self.get_cached_value(("padding", channel_index), compute_volume)

    def has_padding(self, channel_index: int) -> bool:
        """Check whether a channel has padding, which is not image data."""
        return self.mask_channel_padding(channel_index) is not None


def apply_origins(stack: Stack, origins: list[tuple[int, int, int]] | None) -> Stack:
    """Return `stack` with its fields at `origins` in voxels, or unchanged if there are none."""
    return stack.with_tile_origins(origins) if origins else stack


def get_raw_pixels(stack: Stack, channel_index: int, region: Region) -> LazyVolume:
    """Return a region's (Z, Y, X) voxels, with NaN in a mosaic's gaps. Stored checksums depend on the dtype."""
    is_mosaic = len(stack.tiles) > 1
    fill_value = math.nan if is_mosaic else 0
    dtype = np.dtype(np.float32) if is_mosaic else stack.dtype

    def read_region(local_region: Region) -> np.ndarray:
        return stack.read(channel_index, to_global_region(local_region, region), fill_value)

    return LazyVolume(get_region_shape(region), dtype, read_region)
