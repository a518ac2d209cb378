"""Estimate the intensity range of an image from a sample of its blocks."""

from itertools import islice

import numpy as np

from .grid import Volume, split_into_blocks

SAMPLE_BLOCK_SHAPE = (8, 256, 256)
MAX_SAMPLE_BLOCK_COUNT = 64
BACKGROUND_QUANTILE = 0.01
VESSEL_QUANTILE = 0.997
PEAK_QUANTILE = 0.99997  # detects a single vessel in a nearly empty stack


def estimate_intensity_range(image: Volume, dark: bool = False) -> tuple[float, float]:
    """Estimate the intensities of the background and of high-contrast vessels.

    Use one range for an entire stack: a range for each block would cause seams. The estimate is based on
    3 × 3 medians, so hot pixels do not affect it.

    Parameters
    ----------
    image : (Z, Y, X) Volume
        In memory or lazy. Non-finite values are ignored.
    dark : bool, optional
        Whether the vessels are darker than the background.

    Returns
    -------
    background, vessel : float
        They are equal for a constant image.
    """
    samples = _sample_blocks(image)
    if not samples:
        return 0.0, 0.0
    medians = np.concatenate([_downsample_by_median(_downsample_by_median(block, 1), 2).ravel() for block in samples])
    medians = medians[np.isfinite(medians)].astype(np.float32)
    sign = -1 if dark else 1
    if medians.size:
        quantiles = [BACKGROUND_QUANTILE, VESSEL_QUANTILE, PEAK_QUANTILE]
        background, vessel, peak = np.quantile(sign * medians, quantiles).tolist()
        if peak > background:
            return sign * background, sign * max(vessel, (background + peak) / 2)

    finite_samples = [block[np.isfinite(block)] for block in samples]
    minimum = float(min((values.min() for values in finite_samples if values.size), default=0))
    maximum = float(max((values.max() for values in finite_samples if values.size), default=0))
    return (maximum, minimum) if dark else (minimum, maximum)


def _sample_blocks(image: Volume) -> list[np.ndarray]:
    """Read up to `MAX_SAMPLE_BLOCK_COUNT` non-constant blocks, in a fixed random order."""
    regions = split_into_blocks(image.shape, SAMPLE_BLOCK_SHAPE)
    order = np.random.default_rng(0).permutation(len(regions))
    blocks = (np.asarray(image[regions[index]]) for index in order)
    # Constant blocks, such as a mosaic's gaps, contain no information about the signal.
    varying_blocks = (block for block in blocks if np.fmin.reduce(block, axis=None) < np.fmax.reduce(block, axis=None))
    return list(islice(varying_blocks, MAX_SAMPLE_BLOCK_COUNT))


def _downsample_by_median(intensities: np.ndarray, axis: int) -> np.ndarray:
    """Replace each run of three values along `axis` by its median."""
    run_count = intensities.shape[axis] // 3
    if not run_count:
        return intensities
    leading_axes = (slice(None),) * axis
    first_values, second_values, third_values = (
        intensities[(*leading_axes, slice(start, 3 * run_count, 3))] for start in range(3)
    )
    return np.maximum(
        np.minimum(first_values, second_values), np.minimum(np.maximum(first_values, second_values), third_values)
    )
