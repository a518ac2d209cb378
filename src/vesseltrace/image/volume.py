"""Validate the arrays that callers pass, and convert them to (Z, Y, X) volumes."""

import math
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..errors import InputError
from .grid import LazyVolume, Volume, split_into_blocks
from .masks.inference import infer_mask_rule as infer_mask_rule
from .masks.rule import Foreground as Foreground
from .masks.rule import MaskRule as MaskRule

MAX_VOXEL_COUNT = 10**11
MAX_CHANNEL_COUNT = 8
CHECKSUM_SLAB_SHAPE = (16, 2048, 2048)  # determines the order of the bytes, and so the stored checksums


def as_volume(image: Any) -> Volume:
    """Validate one channel of an image.

    Parameters
    ----------
    image : (Z, Y, X) or (Y, X) array_like
        Real numbers, in memory or lazy.

    Returns
    -------
    (Z, Y, X) array
        A lazy volume stays lazy. A single plane is loaded.

    Raises
    ------
    InputError
        If `image` has another shape or dtype, is empty, or has more than `MAX_VOXEL_COUNT` voxels.
    """
    if not isinstance(getattr(image, "dtype", None), np.dtype):
        image = np.asarray(image)
    voxel_count = math.prod(image.shape)
    if len(image.shape) not in (2, 3) or not voxel_count:
        raise InputError(f"The image must be one channel, (Z, Y, X), but its shape is {image.shape}.")
    if image.dtype.kind not in "buif":
        raise InputError(f"The image must contain real numbers, not {image.dtype}.")
    if voxel_count > MAX_VOXEL_COUNT:
        raise InputError(
            f"The image has {voxel_count:.1e} voxels; the most that can be traced at once is {MAX_VOXEL_COUNT:.0e}."
        )
    return np.asarray(image)[None] if len(image.shape) == 2 else image


def as_channels(image: Any) -> list[Volume]:
    """Split an image into validated channels, without reading it.

    Parameters
    ----------
    image : array_like
        A (C, Z, Y, X) array, or a list or tuple of volumes. Anything else is one channel, as for `as_volume`.

    Returns
    -------
    list of (Z, Y, X) array

    Raises
    ------
    InputError
        If a channel is invalid, their shapes differ, or there are more than `MAX_CHANNEL_COUNT`.
    """
    is_volume_list = isinstance(image, list | tuple) and len(image) > 0 and _count_dimensions(image[0]) == 3
    if not is_volume_list and _count_dimensions(image) != 4:
        return [as_volume(image)]
    channel_count = len(image) if is_volume_list else image.shape[0]
    if not 0 < channel_count <= MAX_CHANNEL_COUNT:
        raise InputError(
            f"The image has {channel_count} channels, as (C, Z, Y, X). A model reads 1 to {MAX_CHANNEL_COUNT}."
        )

    def get_channel(index: int) -> Volume:
        if is_volume_list or isinstance(image, np.ndarray):
            return image[index]
        return LazyVolume(image.shape[1:], image.dtype, lambda region: np.asarray(image[index, *region]))

    channels = [as_volume(get_channel(index)) for index in range(channel_count)]
    shapes = {tuple(volume.shape) for volume in channels}
    if len(shapes) > 1:
        raise InputError(f"The channels must have one shape, not {' and '.join(map(str, shapes))}.")
    return channels


def _count_dimensions(value: Any) -> int:
    """Count the axes of an array; 0 for any other object."""
    return len(getattr(value, "shape", ()))


def load_if_small(volume: Volume, max_bytes: float) -> Volume:
    """Load `volume` into memory if it has at most `max_bytes`; otherwise return it unchanged."""
    byte_count = math.prod(volume.shape) * volume.dtype.itemsize
    return np.asarray(volume[:]) if byte_count <= max_bytes else volume


def as_mask(volume: Volume, rule: Foreground | None = None) -> LazyVolume:
    """Convert a (Z, Y, X) mask to a lazy boolean volume that is True in vessels.

    `rule` is a `MaskRule` or a `foreground` statement. By default `infer_mask_rule` infers it from `volume`.
    """
    mask_rule = infer_mask_rule(volume, rule)
    return LazyVolume(volume.shape, np.dtype(bool), lambda region: mask_rule.select_voxels(np.asarray(volume[region])))


def compute_checksum(volumes: Iterable[Volume], initial_checksum: int = 0) -> int:
    """Compute the CRC-32 of all voxels of `volumes`, one slab at a time, continuing from `initial_checksum`."""
    checksum = initial_checksum
    for volume in volumes:
        for region in split_into_blocks(volume.shape, CHECKSUM_SLAB_SHAPE):
            checksum = zlib.crc32(np.ascontiguousarray(volume[region]).data, checksum)
    return checksum
