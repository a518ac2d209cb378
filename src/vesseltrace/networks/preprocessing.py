"""The preprocessing of every network's input, in training and in inference."""

import math

import numpy as np
import torch

from ..image.grid import Grid, LazyVolume, Region, Volume
from ..image.resampling import resample_volume
from .card import Card
from .gap_filling import fill_gaps

NO_SIGNAL_INPUT = -0.8  # the network's input where there is no signal
NORMALIZED_INTENSITY_RANGE = (-0.04, 8)  # values outside it are clipped
COMPRESSION_GAIN = 12
AIR_RANGE_HU = (-4000.0, -400.0)  # includes lung, and the values that scanners write outside the field of view
MIN_CT_PIXEL_UM = 30.0
MAX_ZOOM = 4
ZOOM_TOLERANCE = 1e-6  # so that a rounding error does not select the next factor


def select_intensity_range(card: Card, grid: Grid, intensity_range: tuple[float, float]) -> tuple[float, float]:
    """Select the intensities that are normalized to 0 and 1.

    A CT scan needs a narrower window: a thin artery's contrast is about 2% of the range from air to bone.

    Parameters
    ----------
    card : Card
        The model's card.
    grid : Grid
        The image's grid, in µm.
    intensity_range : (float, float)
        The image's intensity range: see `estimate_intensity_range`.

    Returns
    -------
    (float, float)
        `card.ct_window_hu` if it is set, the pixel size is at least `MIN_CT_PIXEL_UM`, and only the lower bound of
        `intensity_range` is within `AIR_RANGE_HU`; otherwise `intensity_range`.
    """
    low, high = intensity_range
    has_air = AIR_RANGE_HU[0] <= low <= AIR_RANGE_HU[1] < high
    is_ct = has_air and grid.spacing[2] >= MIN_CT_PIXEL_UM
    return card.ct_window_hu if card.ct_window_hu and is_ct else intensity_range


def normalize_intensity(
    image: Volume, source: Grid, target: Grid, intensity_range: tuple[float, float]
) -> torch.Tensor:
    """Fill the gaps of an image, resample it, and scale its intensities linearly.

    Parameters
    ----------
    image : (Z, Y, X) Volume
        On the grid `source`.
    source, target : Grid
        The grids of `image` and of the result.
    intensity_range : (float, float)
        The intensities that are mapped to 0 and 1.

    Returns
    -------
    (Z', Y', X') Tensor of float32
    """
    low, high = intensity_range

    def read_filled_region(region: Region) -> np.ndarray:
        return fill_gaps(np.asarray(image[region]), default=low)

    filled_image = LazyVolume(tuple(image.shape), image.dtype, read_filled_region)
    return torch.from_numpy(resample_volume(filled_image, source, target)).sub_(low).div_(high - low or 1.0)


def compress_dynamic_range(intensities: torch.Tensor) -> torch.Tensor:
    """Apply a square root to normalized intensities, in place: capillaries can be 20 times dimmer than veins."""
    intensities.clamp_(*NORMALIZED_INTENSITY_RANGE)
    return intensities.mul_(COMPRESSION_GAIN).add_(1).sqrt_().sub_(1 - NO_SIGNAL_INPUT)


def select_zoom(
    spacing: tuple[float, ...], pixel_range_um: tuple[float, float], z_step_range_um: tuple[float, float]
) -> list[float]:
    """Select the resampling factors that bring a voxel size into a model's training ranges.

    Pixels above twice the maximum size are upsampled by only 2, which is equivalent to scaling down the vessels.

    Parameters
    ----------
    spacing : (z, y, x)
        The image's voxel size in µm.
    pixel_range_um, z_step_range_um : (float, float)
        The model's minimum and maximum voxel size, in the plane and along z.

    Returns
    -------
    list of float
        For each axis an integer to upsample, or the inverse of one to downsample.
    """
    scale = max(1.0, min(spacing[1:]) / (2 * pixel_range_um[1]))
    size_ranges_um = (z_step_range_um, pixel_range_um, pixel_range_um)
    zoom = []
    for voxel_size_um, (min_size_um, max_size_um) in zip(spacing, size_ranges_um, strict=True):
        scaled_size_um = voxel_size_um / scale
        if scaled_size_um < min_size_um:
            zoom.append(1 / math.ceil(min_size_um / scaled_size_um - ZOOM_TOLERANCE))
        else:
            zoom.append(min(math.ceil(scaled_size_um / max_size_um - ZOOM_TOLERANCE), MAX_ZOOM))
    return zoom
