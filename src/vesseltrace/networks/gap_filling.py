"""Network input for the parts of an image that contain no data."""

import numpy as np

from ..utils.jit import njit

MIRROR_WIDTHS = (2, 24, 24)  # voxels along z, y and x
MEDIAN_STRIDE = 7  # pixels


def fill_gaps(pixels: np.ndarray, default: float) -> np.ndarray:
    """Replace the non-finite values of `pixels` without introducing intensity edges.

    The data are mirrored up to `MIRROR_WIDTHS` into each gap, so that no vessel is truncated. The remainder is set to
    its plane's median: with a darker border, the enclosed background would be classified as one wide vessel.

    Parameters
    ----------
    pixels : (Z, Y, X) ndarray
        The image, which is not modified.
    default : float
        The fill value if no value is finite.

    Returns
    -------
    (Z, Y, X) ndarray
    """
    if pixels.dtype.kind != "f":
        return pixels
    is_finite = np.isfinite(pixels)
    if is_finite.all():
        return pixels
    valid_plane_indices = np.flatnonzero(is_finite.any(axis=(1, 2)))
    if not len(valid_plane_indices):
        return np.full(pixels.shape, default, np.float32)
    medians = [np.median(pixels[index][is_finite[index]][::MEDIAN_STRIDE]) for index in valid_plane_indices]
    plane_medians = np.interp(np.arange(len(pixels)), valid_plane_indices, medians).astype(np.float32)
    filled_pixels = pixels.astype(np.float32)
    for axis in (2, 1, 0):
        _mirror_values_into_gaps(np.moveaxis(filled_pixels, axis, 2), MIRROR_WIDTHS[axis])
    return np.where(np.isfinite(filled_pixels), filled_pixels, plane_medians[:, None, None])


@njit(cache=True, nogil=True)
def _mirror_values_into_gaps(pixels: np.ndarray, max_width: int) -> None:
    """Fill, in place, up to `max_width` values at both ends of each non-finite run along the last axis."""
    length = pixels.shape[2]
    for i in range(pixels.shape[0]):
        for j in range(pixels.shape[1]):
            stop = 0
            while stop < length:
                start = stop
                while stop < length and not np.isfinite(pixels[i, j, stop]):
                    stop += 1
                width = stop - start if start == 0 or stop == length else (stop - start + 1) // 2
                for offset in range(min(width, max_width)):
                    if stop + offset < length:
                        pixels[i, j, stop - 1 - offset] = pixels[i, j, stop + offset]
                    if start - 1 - offset >= 0:
                        pixels[i, j, start + offset] = pixels[i, j, start - 1 - offset]
                stop += 1
