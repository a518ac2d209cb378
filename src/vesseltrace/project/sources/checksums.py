"""The stored checksums of a tile's inputs, and their equivalents in records of release 0.3.0 and earlier."""

import zlib
from collections.abc import Sequence

from ...errors import InputError
from ...image.grid import Grid, Region, Volume
from ...image.stack import Stack
from ...image.volume import compute_checksum
from ...networks.card import read_card
from ...networks.catalog import find_model_file
from ..interfaces import StoredProject
from ..storage.records import ExtractionProvenance, PixelCheck, PixelChecksum, StackRecord
from ..storage.stack_store import StackStore
from ..tiles import TileLayout
from .identity import compute_digest, format_vector
from .images import apply_origins, get_raw_pixels

# The CRC-32 of the bundled weights in the releases that stored no `ExtractionProvenance.pixels`.
LEGACY_MODEL_CHECKSUMS = {"unet-convlstm": (0x32C3EEB6, 0xD1169EDE), "i2i-3d": (0x726476F5, 0x03F31930)}


def compute_pixel_checksum(images: Sequence[Volume], channel_indices: Sequence[int], region: Region) -> PixelChecksum:
    """Return the checksum of the (Z, Y, X) `images`, which are the raw pixels of `channel_indices` in `region`."""
    _, y, x = region
    extent = (y.start, y.stop, x.start, x.stop)
    return PixelChecksum(channels=list(channel_indices), extent=extent, crc32=compute_checksum(images))


def compute_input_digest(crc32: int, grid: Grid, parameters: str = "") -> str:
    """Digest the checksum of weights and pixels, their grid and further `parameters`. The text is a stored format."""
    shape, spacing, origin = map(format_vector, (grid.shape, grid.spacing, grid.origin))
    return compute_digest(f"{crc32} Grid(shape={shape}, spacing={spacing}, origin={origin}){parameters}".encode())


def create_pixel_check(record: StackRecord, provenance: ExtractionProvenance, is_stale: bool) -> PixelCheck:
    """Return a check result that is valid until `provenance` or the files of `record` change."""
    pixel_crc32 = provenance.pixels.crc32 if provenance.pixels else None
    key = compute_digest(f"{record.source.signature} {provenance.inputs} {pixel_crc32}".encode())
    return PixelCheck(key=key, is_stale=is_stale)


def matches_legacy_digest(project: StoredProject, store: StackStore, tile_index: int, stack: Stack) -> bool | None:
    """Check whether a tile without a pixel checksum was extracted from `stack`; None if that cannot be determined."""
    record = store.record
    provenance = store.get_tile_record(tile_index).origin
    if provenance is None or provenance.pixels:
        return None
    try:
        channel_indices, model_checksums = find_legacy_inputs(project, record, provenance, stack)
    except InputError:
        return None
    stack = apply_origins(stack, record.origins)
    for spacing in dict.fromkeys(filter(None, [record.spacing, record.file_spacing, *record.former_spacings])):
        region = TileLayout(record.cores).get_region(tile_index, stack.shape, spacing)
        images = [get_raw_pixels(stack, channel_index, region) for channel_index in channel_indices]
        grid = Grid(stack.shape, spacing).crop(region)
        for model_checksum in model_checksums:
            if compute_input_digest(compute_checksum(images, model_checksum), grid) == provenance.inputs:
                return True
    return False


def find_legacy_inputs(
    project: StoredProject, record: StackRecord, provenance: ExtractionProvenance, stack: Stack
) -> tuple[list[int], list[int]]:
    """Return the indices of the channels that a tile was extracted from, and the possible checksums of the weights."""
    if provenance.model is None:
        return [stack.find_channel_index(provenance.channel)], [0]
    model_path = find_model_file(provenance.model, project.directory)
    roles = record.get_roles(project.settings) | {"vessels": provenance.channel}
    channel_indices = stack.find_model_channels(read_card(model_path).channels, roles)
    checksums = [zlib.crc32(model_path.read_bytes()), *LEGACY_MODEL_CHECKSUMS.get(provenance.model, ())]
    return channel_indices, list(dict.fromkeys(checksums))
