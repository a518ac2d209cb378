"""Detect tiles whose pixels or positions have changed since their extraction."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ...errors import InputError
from ...image.stack import Stack
from ...image.volume import compute_checksum
from ..interfaces import StoredProject
from ..storage.records import ExtractionProvenance
from .checksums import compute_pixel_checksum, create_pixel_check, find_legacy_inputs, matches_legacy_digest
from .images import StackImages, get_raw_pixels

POSITION_TOLERANCE_VOXELS = 1  # registration is not more precise
# Release 0.3.0 could move a field by this many pixels, or by its side over the divisor if that is more.
LEGACY_MAX_SHIFT_PIXELS = 24
LEGACY_MAX_SHIFT_DIVISOR = 20


def find_stale_tiles(project: StoredProject, images: StackImages, tile_indices: Iterable[int]) -> list[int]:
    """Return those of `tile_indices` that were extracted from other pixels than `images`, and cache the result."""
    store = images.store
    provenances = {}
    for tile_index in tile_indices:
        record = store.get_tile_record(tile_index)
        if record.origin and record.verdict != "excluded":
            provenances[tile_index] = record.origin
    if provenances and find_new_layout(images):
        return list(provenances)
    changes = {
        index: _check_pixels(project, images, index, provenance)
        for index, provenance in provenances.items()
        if not _has_valid_check(images, index, provenance)
    }
    with store.lock:
        # A background extraction may have replaced a tile while its pixels were read.
        unchanged_indices = [index for index in changes if store.get_tile_record(index).origin == provenances[index]]
        store.update_tile_cache({index: changes[index] for index in unchanged_indices})
    checks = {index: store.get_tile_record(index).check for index in provenances}
    return [index for index, check in checks.items() if check and check.is_stale]


def accept_current_pixels(images: StackImages, tile_index: int) -> None:
    """Record that a stale tile's graph is valid for the pixels that are open now."""
    record = images.store.get_tile_record(tile_index)
    if record.origin and record.check and record.check.is_stale:
        channel_indices = _get_channel_indices(record.origin)
        if max(channel_indices) < len(images.stack.channels):
            fields = _compute_current_record_fields(images, tile_index, record.origin, channel_indices)
            images.store.update_tile_cache({tile_index: fields})


def find_new_layout(images: StackImages) -> Stack | None:
    """Return the registered stack if its layout differs from the stored layout; otherwise return None."""
    record = images.store.record
    stack = images.file_stack
    file_origins = [tuple(tile.origin) for tile in stack.tiles]
    if record.origins is None or record.source.path is None or len(stack.tiles) == 1:
        return None
    if file_origins == record.file_origins:
        return None
    if record.file_origins or not _is_legacy_layout(stack, record.origins):
        from ...registration.stitching import register_tiles

        registered_stack = images.get_cached_value("layout", lambda: register_tiles(stack))
        origins = [tile.origin for tile in registered_stack.tiles]
        if np.abs(np.subtract(origins, record.origins)).max() > POSITION_TOLERANCE_VOXELS:
            return registered_stack
    images.store.update_cache(file_origins=file_origins)
    return None


def _get_channel_indices(provenance: ExtractionProvenance) -> list[int]:
    return provenance.pixels.channels if provenance.pixels else [provenance.channel]


def _has_valid_check(images: StackImages, tile_index: int, provenance: ExtractionProvenance) -> bool:
    """Check whether a tile's cached result applies to the current files."""
    check = images.store.get_tile_record(tile_index).check
    return check is not None and check == create_pixel_check(images.store.record, provenance, check.is_stale)


def _check_pixels(
    project: StoredProject, images: StackImages, tile_index: int, provenance: ExtractionProvenance
) -> dict[str, Any]:
    """Compare a tile's provenance with the files, and return the fields of its record that change."""
    stack = images.stack
    store = images.store
    channel_indices = _get_channel_indices(provenance)
    if max(channel_indices) >= len(stack.channels):
        return {"check": create_pixel_check(store.record, provenance, is_stale=True)}
    if provenance.pixels:
        y_start, y_stop, x_start, x_stop = provenance.pixels.extent
        region = (slice(0, stack.shape[0]), slice(y_start, y_stop), slice(x_start, x_stop))
        crc32 = compute_checksum(get_raw_pixels(stack, index, region) for index in channel_indices)
        return {"check": create_pixel_check(store.record, provenance, is_stale=crc32 != provenance.pixels.crc32)}

    is_match = matches_legacy_digest(project, store, tile_index, stack)
    # Releases without pixel checksums passed padding to the network as if it were data.
    is_replaceable = is_match and provenance.model and store.get_tile_record(tile_index).verdict != "approved"
    if is_match is False or (is_replaceable and images.has_padding(provenance.channel)):
        return {"check": create_pixel_check(store.record, provenance, is_stale=True)}
    with suppress(InputError):
        channel_indices, _ = find_legacy_inputs(project, store.record, provenance, stack)
    return _compute_current_record_fields(images, tile_index, provenance, channel_indices)


def _compute_current_record_fields(
    images: StackImages, tile_index: int, provenance: ExtractionProvenance, channel_indices: Sequence[int]
) -> dict[str, Any]:
    """Compute the `origin` and `check` values that mark a tile as up to date with the current pixels."""
    region = images.get_tile_region(tile_index)
    volumes = [get_raw_pixels(images.stack, index, region) for index in channel_indices]
    provenance = provenance.with_fields(pixels=compute_pixel_checksum(volumes, channel_indices, region))
    return {"origin": provenance, "check": create_pixel_check(images.store.record, provenance, is_stale=False)}


def _is_legacy_layout(stack: Stack, origins: Sequence[Sequence[int]]) -> bool:
    """Check whether release 0.3.0 could have registered the files' positions to `origins`."""
    shifts = np.subtract(origins, [tile.origin for tile in stack.tiles])
    distances = np.abs(shifts - np.median(shifts, axis=0)).max(axis=0)
    max_shift_pixels = max(LEGACY_MAX_SHIFT_PIXELS, min(stack.tiles[0].shape[1:]) // LEGACY_MAX_SHIFT_DIVISOR)
    # That release never shifted a field in z, but could flip or swap a stage's axes.
    return bool(distances[0] == 0 and (stack.stage or distances.max() <= max_shift_pixels))
