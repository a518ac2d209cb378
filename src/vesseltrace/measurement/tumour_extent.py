"""Segment the tumour from its own channel."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from ..errors import AmbiguousInputError
from .tile_statistics import CELL_SIDE_PIXELS, SIGMA_PER_MEDIAN_DIFFERENCE, compute_plane_quantiles

RELATIVE_THRESHOLD = 0.16  # of bright tumour at the same depth
BRIGHT_QUANTILE = 0.98  # of a plane
MIN_RELATIVE_BRIGHTNESS = 0.3  # of the brightest plane
BLACK_QUANTILE = 0.002
SMOOTHING_SIGMA_UM = 15.0  # within the planes
AXIAL_SMOOTHING_DIVISOR = 3
MAX_GAP_UM = 70.0  # narrower gaps, such as vessels, are closed
MAX_UNIFORM_CONTRAST_TO_NOISE = 10.0  # in σ of a cell; pure noise spans 3 to 5 from the black to the bright level
MIN_SPOT_TO_BRIGHT_RATIO = 10.0
MIN_VIGNETTED_BRIGHTNESS = 0.5  # of bright tumour in the same plane, including the black level
MIN_LATERAL_MODE_RATIO = 1.5  # cells below the threshold, over those from there to twice the threshold; 1 in a gradient
MIN_AXIAL_MODE_RATIO = 3.0  # the same for planes and `BLANK_PLANE_FRACTION`; exponential attenuation gives up to 2
BLANK_PLANE_FRACTION = 0.05  # of the brightest plane
MAX_SURFACE_THICKNESS_UM = 20.0  # along z, from a blank plane to half of the brightest plane


def find_tumour_cells(tile_cell_means: Sequence[np.ndarray], spacing: Sequence[float]) -> list[np.ndarray]:
    """Mark the cells of each tile that are in the tumour, including its vessels.

    Parameters
    ----------
    tile_cell_means : sequence of (Z, y, x) ndarray
        The `read_cell_means` of the tumour channel, for each tile.
    spacing : (z, y, x)
        The voxel size in µm.

    Returns
    -------
    list of (Z, y, x) ndarray of bool

    Raises
    ------
    AmbiguousInputError
        If the channel is uniform except for a spot, which may be a small tumour or debris within a large one.
    """
    cell_size_um = np.multiply(spacing, (1, CELL_SIDE_PIXELS, CELL_SIDE_PIXELS))
    finite_samples = np.concatenate([cell_means[np.isfinite(cell_means)][::7] for cell_means in tile_cell_means])
    baseline = np.quantile(finite_samples, BLACK_QUANTILE) if len(finite_samples) else 0.0
    sigmas = SMOOTHING_SIGMA_UM / cell_size_um / (AXIAL_SMOOTHING_DIVISOR, 1, 1)

    smoothed_tiles = []
    plane_samples = []
    for cell_means in tile_cell_means:
        is_finite = np.isfinite(cell_means)
        sums = ndimage.gaussian_filter(np.nan_to_num(cell_means - baseline), sigmas)
        weights = ndimage.gaussian_filter(is_finite.astype(np.float32), sigmas)
        smoothed_means = sums / weights.clip(1e-3)
        smoothed_tiles.append(smoothed_means)
        plane_samples.append(np.where(is_finite, smoothed_means, np.nan).reshape(len(cell_means), -1)[:, ::3])
    samples = np.concatenate(plane_samples, axis=1)
    (bright_intensities,) = compute_plane_quantiles(samples, [BRIGHT_QUANTILE])
    _validate_contrast(tile_cell_means, smoothed_tiles, bright_intensities.max())
    if baseline > 0 and not _has_background(samples, bright_intensities, baseline, spacing[0]):
        # The darkest cells are attenuated or vignetted tumour, so `baseline` must not be subtracted.
        smoothed_tiles = [smoothed_means + baseline for smoothed_means in smoothed_tiles]
        bright_intensities = bright_intensities + baseline
    # The signal attenuates with depth, but a plane without tumour must not be normalized to its own background.
    bright_intensities = np.maximum(bright_intensities, MIN_RELATIVE_BRIGHTNESS * bright_intensities.max())
    thresholds = RELATIVE_THRESHOLD * bright_intensities[:, None, None]

    # At that threshold, smoothing has widened the tumour by its σ, so the erosion exceeds the dilation.
    dilation_shape = _compute_filter_shape(MAX_GAP_UM / 2, cell_size_um)
    erosion_shape = _compute_filter_shape(MAX_GAP_UM / 2 + SMOOTHING_SIGMA_UM, cell_size_um)
    tumour_masks = []
    for smoothed_means, cell_means in zip(smoothed_tiles, tile_cell_means, strict=True):
        dilated_mask = ndimage.maximum_filter(smoothed_means >= thresholds, dilation_shape)
        # Cells without data must not erode the adjacent tumour.
        tumour_masks.append(ndimage.minimum_filter(dilated_mask | np.isnan(cell_means), erosion_shape))
    return tumour_masks


def _has_background(
    samples: np.ndarray, bright_intensities: np.ndarray, baseline: float, plane_spacing_um: float
) -> bool:
    """Check that the darkest cells are a distinct region, and not the end of a smooth gradient.

    The (Z, N) `samples` of the smoothed cells and their (Z,) `bright_intensities` are relative to `baseline`.
    """
    blank_threshold = BLANK_PLANE_FRACTION * bright_intensities.max()
    has_signal = bright_intensities > 2 * blank_threshold
    relative_samples = samples[has_signal] / bright_intensities[has_signal, None]
    raw_fractions = (samples[has_signal] + baseline) / (bright_intensities[has_signal, None] + baseline)
    if np.any((relative_samples < RELATIVE_THRESHOLD) & (raw_fractions < MIN_VIGNETTED_BRIGHTNESS)):
        return True
    if _has_dark_mode(relative_samples, RELATIVE_THRESHOLD, MIN_LATERAL_MODE_RATIO):
        return True
    plane_intensities = bright_intensities[np.isfinite(samples).any(axis=1)]
    if _has_dark_mode(plane_intensities, blank_threshold, MIN_AXIAL_MODE_RATIO):
        return True
    radius_planes = max(round(min(MAX_SURFACE_THICKNESS_UM / plane_spacing_um, len(plane_intensities) / 4)), 1)
    is_near_bright_plane = (
        ndimage.maximum_filter(plane_intensities, 2 * radius_planes + 1) > bright_intensities.max() / 2
    )
    return bool((is_near_bright_plane & (plane_intensities < RELATIVE_THRESHOLD * bright_intensities.max())).any())


def _has_dark_mode(intensities: np.ndarray, threshold: float, min_ratio: float) -> bool:
    """Check whether the `intensities` below `threshold` form a separate mode.

    Their count must exceed `min_ratio` times the count in the interval [`threshold`, 2 × `threshold`).
    """
    dark_count = int(np.count_nonzero(intensities < threshold))
    dim_count = int(np.count_nonzero(intensities < 2 * threshold)) - dark_count
    return bool(dark_count > min_ratio * max(dim_count, 1))


def _validate_contrast(
    tile_cell_means: Sequence[np.ndarray], smoothed_tiles: Sequence[np.ndarray], bright_intensity: float
) -> None:
    """Raise `AmbiguousInputError` if the tumour channel is uniform except for a small bright region.

    In that case `bright_intensity` is within the noise, and the maximum of `smoothed_tiles` is much higher.
    """
    peak_intensity = max(smoothed_means.max() for smoothed_means in smoothed_tiles)
    if peak_intensity <= MIN_SPOT_TO_BRIGHT_RATIO * bright_intensity:
        return
    differences = np.concatenate([np.abs(np.diff(cell_means)).ravel() for cell_means in tile_cell_means])
    (median_difference,) = compute_plane_quantiles(differences[None], [0.5])[0]
    if bright_intensity <= MAX_UNIFORM_CONTRAST_TO_NOISE * SIGMA_PER_MEDIAN_DIFFERENCE * median_difference:
        raise AmbiguousInputError(
            f"The tumour channel is uniform except for a bright spot in under {1 - BRIGHT_QUANTILE:.0%} of the field."
            " If that is the tumour, draw it in the Measure dock. If the whole field is, use --region stack.",
            "region",
            ("drawn", "stack"),
        )


def _compute_filter_shape(radius_um: float, cell_size_um: np.ndarray) -> tuple[int, ...]:
    """Return the shape in cells of a square filter within one plane."""
    radii_cells = (radius_um / cell_size_um[1:]).round().astype(int)
    return (1, *(2 * radii_cells + 1))
