"""Test whether 2D images are consecutive planes of one volume, from their content."""

import math
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from functools import cache

import numpy as np
from scipy import ndimage

from ..image.stack import Stack

MAX_SAMPLED_PAIRS = 9
MAX_SAMPLE_SIZE_PIXELS = 1024
BINNED_SIZE_PIXELS = 192
MIN_SAMPLE_SIZE_PIXELS = 32
BACKGROUND_WINDOW_FRACTION = 1 / 6  # of the image's side; illumination is smoother than this
MIN_STRUCTURE_CORRELATION = 0.3  # between two interleaved halves of the pixels; noise has none
MIN_CONTINUOUS_CORRELATION = 0.3
MAX_UNRELATED_CORRELATION = 0.15
MIN_IDENTICAL_CORRELATION = 0.8
MIN_CORRELATION_DECAY = 0.05  # from adjacent planes to distant ones
MIN_IMAGES_FOR_DECAY = 6


class Continuity(Enum):
    """How the content of each image relates to that of the next."""

    CONTINUOUS = auto()
    UNRELATED = auto()
    UNCERTAIN = auto()
    FEATURELESS = auto()  # blank, noise or too small: there is no evidence


def classify_continuity(images: Sequence[Stack]) -> Continuity:
    """Classify two or more single-plane stacks, in order, by a sample of their consecutive pairs."""

    @cache
    def read_filtered_channels(index: int) -> list[np.ndarray | None]:
        return [_read_filtered_plane(images[index], channel) for channel in range(len(images[index].channels))]

    def correlate_images(first_index: int, second_index: int) -> float | None:
        if (images[first_index].shape, len(images[first_index].channels)) != (
            images[second_index].shape,
            len(images[second_index].channels),
        ):
            return 0.0
        plane_pairs = zip(read_filtered_channels(first_index), read_filtered_channels(second_index), strict=True)
        return max(
            (
                float(np.vdot(first_plane, second_plane))
                for first_plane, second_plane in plane_pairs
                if first_plane is not None and second_plane is not None
            ),
            default=None,
        )

    def correlate_pairs(pairs: Iterable[tuple[int, int]]) -> list[float]:
        correlations = (correlate_images(first_index, second_index) for first_index, second_index in pairs)
        return [correlation for correlation in correlations if correlation is not None]

    start_indices = np.unique(np.linspace(0, len(images) - 2, MAX_SAMPLED_PAIRS).round().astype(int)).tolist()
    adjacent_correlations = correlate_pairs((index, index + 1) for index in start_indices)
    if not adjacent_correlations:
        return Continuity.FEATURELESS
    # The quartiles tolerate a few planes with motion, and a few chance matches.
    lower_quartile, median, upper_quartile = np.quantile(adjacent_correlations, (0.25, 0.5, 0.75))
    if upper_quartile < MAX_UNRELATED_CORRELATION:
        # A volume with sparse vessels has empty planes; a series of separate images rarely does.
        return Continuity.UNRELATED if len(adjacent_correlations) > len(start_indices) / 2 else Continuity.UNCERTAIN
    if median < MIN_CONTINUOUS_CORRELATION or lower_quartile < MAX_UNRELATED_CORRELATION:
        return Continuity.UNCERTAIN
    if len(images) >= MIN_IMAGES_FOR_DECAY and median < MIN_IDENTICAL_CORRELATION:
        # An aperture or a scale bar correlates separate images too, but equally at every distance.
        distant_pairs = zip(start_indices, start_indices[len(start_indices) // 2 :], strict=False)
        distant_correlations = correlate_pairs(distant_pairs)
        if distant_correlations and median - np.median(distant_correlations) < MIN_CORRELATION_DECAY:
            return Continuity.UNCERTAIN
    return Continuity.CONTINUOUS


def _read_filtered_plane(image: Stack, channel: int) -> np.ndarray | None:
    """Return the binned center of the plane minus its background, or None if it shows no structure.

    The structure has a norm of 1, so the dot product of two results is a correlation that noise does not attenuate.
    """
    if min(image.shape[1:]) < MIN_SAMPLE_SIZE_PIXELS:
        return None
    margins = [max(size - MAX_SAMPLE_SIZE_PIXELS, 0) // 2 for size in image.shape]
    region = tuple(slice(margin, size - margin) for margin, size in zip(margins, image.shape, strict=True))
    plane = np.nan_to_num(image.read(channel, region)[0].astype(float), posinf=0, neginf=0)
    bin_size = math.ceil(min(plane.shape) / BINNED_SIZE_PIXELS)
    plane = ndimage.uniform_filter(plane - plane.mean(), bin_size)[::bin_size, ::bin_size]
    window_pixels = int(min(plane.shape) * BACKGROUND_WINDOW_FRACTION) | 1
    filtered_plane = plane - ndimage.uniform_filter(plane, window_pixels)
    is_odd = np.indices(filtered_plane.shape).sum(axis=0) % 2 == 1
    odd_half, even_half = (ndimage.gaussian_filter(filtered_plane * mask, 1) for mask in (is_odd, ~is_odd))
    if _compute_correlation(odd_half, even_half) < MIN_STRUCTURE_CORRELATION:
        return None
    return (odd_half + even_half) / np.sqrt(4 * np.vdot(odd_half, even_half))


def _compute_correlation(first_image: np.ndarray, second_image: np.ndarray) -> float:
    return float(np.vdot(first_image, second_image) / (np.linalg.norm(first_image) * np.linalg.norm(second_image) or 1))
