"""A stack's pixels, intensity ranges and mask rule, as extraction and measurement use them."""

from contextlib import suppress

import numpy as np

from ..errors import AmbiguousInputError
from ..image.grid import LazyVolume, Region, Volume, get_region_shape, make_full_region, to_global_region
from ..image.intensity import estimate_intensity_range
from ..image.masks.inference import infer_mask_rule, mark_unimaged_voxels
from ..image.masks.rule import MaskRule
from ..image.volume import load_if_small
from ..pipeline import IN_MEMORY_BYTES
from .sources.images import get_raw_pixels
from .specimen import Specimen


def open_channel_region(specimen: Specimen, channel_index: int, region: Region) -> LazyVolume:
    """Return the (Z, Y, X) voxels of `region`, with NaN in gaps and padding. A mask's background is preserved."""
    provenances = filter(None, (specimen.get_tile_record(index).origin for index in specimen.tiles))
    if any(provenance.model is None and provenance.channel == channel_index for provenance in provenances):
        return _crop_channel(specimen, channel_index, _mark_unimaged_mask_voxels(specimen, channel_index), region)
    return get_image_pixels(specimen, channel_index, region)


def get_image_pixels(specimen: Specimen, channel_index: int, region: Region) -> LazyVolume:
    """Return a region's (Z, Y, X) voxels, with NaN in gaps and padding."""
    return _crop_channel(specimen, channel_index, specimen.images.mask_channel_padding(channel_index), region)


def get_channel_range(
    specimen: Specimen, channel_index: int, is_inverted: bool, tile_image: Volume | None = None
) -> tuple[float, float]:
    """Return the intensity range of the whole stack. A per-tile range would amplify the noise of an empty tile.

    Parameters
    ----------
    specimen : Specimen
        The stack. If it has several tiles, the range is stored in its record.
    channel_index : int
        The channel.
    is_inverted : bool
        Whether vessels are darker than the background.
    tile_image : (Z, Y, X) array, optional
        The pixels of a tile. If the stack has only that tile, they are not reread.

    Returns
    -------
    tuple of (float, float)
        The intensities that are normalized to 0 and 1.
    """
    volume = get_image_pixels(specimen, channel_index, make_full_region(specimen.stack.shape))
    if len(specimen.tiles) == 1:
        image = load_if_small(volume, IN_MEMORY_BYTES) if tile_image is None else tile_image
        return estimate_intensity_range(image, is_inverted)
    key = f"{channel_index} dark" if is_inverted else str(channel_index)  # a stored format
    if key in specimen.record.ranges:
        return specimen.record.ranges[key]
    min_intensity, max_intensity = specimen.images.get_cached_value(
        ("range", key), lambda: estimate_intensity_range(volume, is_inverted)
    )
    specimen.store.update_cache(ranges=specimen.record.ranges | {key: (min_intensity, max_intensity)})
    return float(min_intensity), float(max_intensity)


def get_mask_rule(specimen: Specimen, channel_index: int, foreground: str | None = None) -> MaskRule:
    """Return one rule for the whole mask, because a tile may lack some of its values.

    The stack's foreground takes precedence over `foreground`, which defaults to the project's.
    """
    foreground = specimen.record.foreground or foreground or specimen.project.settings.foreground
    volume = specimen.stack.channel(channel_index)
    key = ("mask rule", channel_index, foreground)
    return specimen.images.get_cached_value(key, lambda: infer_mask_rule(volume, foreground))


def _crop_channel(specimen: Specimen, channel_index: int, volume: Volume | None, region: Region) -> LazyVolume:
    """Crop the whole-stack `volume`, or the channel's raw pixels if that is None."""
    if volume is None:
        return get_raw_pixels(specimen.stack, channel_index, region)

    def read_region(local_region: Region) -> np.ndarray:
        return np.asarray(volume[to_global_region(local_region, region)])

    return LazyVolume(get_region_shape(region), volume.dtype, read_region)


def _mark_unimaged_mask_voxels(specimen: Specimen, channel_index: int) -> Volume | None:
    """Return the mask channel with NaN in its unimaged voxels, or None if the raw pixels need no change."""
    stack = specimen.stack
    foreground = specimen.record.foreground or specimen.project.settings.foreground

    def compute_volume() -> Volume | None:
        raw_volume = get_raw_pixels(stack, channel_index, make_full_region(stack.shape))
        with suppress(AmbiguousInputError):  # an ambiguous mask rule must not prevent measuring a stored graph
            volume = mark_unimaged_voxels(raw_volume, infer_mask_rule(raw_volume, foreground))
            if volume is not raw_volume:
                return volume
        return None

    return specimen.images.get_cached_value(("mask padding", channel_index, foreground), compute_volume)
