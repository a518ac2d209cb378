"""PNG files, usually stored as a directory of planes."""

from pathlib import Path

import numpy as np
from PIL import Image

from ...image.grid import Region
from ...image.stack import Stack
from ..lazy_arrays import PagedArray, build_stacks


def read_stacks(path: Path) -> list[Stack]:
    """Read one plane, or an animation's frames as time points. Not cached: a directory may contain thousands."""

    def read_region(index: tuple[int, ...], key: Region) -> np.ndarray:
        return _decode_png(path, index[0])[key]

    pixels = _decode_png(path, 0)
    with Image.open(path) as image:
        frame_count = getattr(image, "n_frames", 1)
    return build_stacks(path, PagedArray((frame_count, *pixels.shape), pixels.dtype, 1, read_region), "TYXS")


def _decode_png(path: Path, frame_index: int) -> np.ndarray:
    """Decode the (Y, X, samples) pixels. A palette is applied, and the alpha of RGBA is dropped."""
    with Image.open(path) as image:
        image.seek(frame_index)
        converted = image.convert("RGB") if image.mode in ("P", "RGBA") else image
        return np.atleast_3d(np.asarray(converted))
