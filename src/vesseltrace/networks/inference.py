"""Sliding-window inference: run a network over an image of any size, and blend the overlapping windows."""

import copy
import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..errors import InputError
from ..image.grid import Grid, Region, Volume, pad_region, split_into_blocks
from ..image.intensity import estimate_intensity_range
from ..image.probability_maps import MAP_NAMES, MAX_MAP_VALUE, ProbabilityMaps
from ..image.resampling import resample_volume
from ..utils.progress import ProgressCallback, ignore_progress
from .device import copy_for_inference, is_out_of_memory, select_device, select_dtype
from .model import Model
from .preprocessing import compress_dynamic_range, normalize_intensity, select_intensity_range

WINDOW_MARGIN = (8, 64, 64)  # voxels of the model's input grid
MIN_WINDOW_SHAPE = (16, 64, 64)

_device_lock = threading.Lock()  # one forward pass uses the entire device, and much of its memory


class Predictor:
    """A model with a copy of its network on a device. Create it once, and call it for each image.

    Threads may share a predictor. Later changes to the model's weights do not affect the copy.

    Parameters
    ----------
    model : Model
        The model, which is not modified.
    device : torch.device, optional
        By default the fastest available device.

    Attributes
    ----------
    model : Model
    device : torch.device
    dtype : torch.dtype
        The precision of the device copy.
    """

    def __init__(self, model: Model, device: torch.device | None = None) -> None:
        self.model = model
        self.device = device or select_device()
        self.dtype = select_dtype(self.device)
        self._network = copy_for_inference(model.network, self.device)

    def __call__(self, channels: Sequence[Volume], grid: Grid, **options: Any) -> ProbabilityMaps:
        """Predict the maps of one image. The parameters are those of `predict_maps`."""
        return predict_maps(self, channels, grid, **options)

    def compute_logits(self, inputs: torch.Tensor) -> torch.Tensor:
        """Map preprocessed (C, Z, Y, X) `inputs` on the device to finite (maps, Z', Y', X') logits."""
        batch = inputs[None]
        logits = self._network(batch.to(self.dtype))[0]
        if _is_finite(logits):
            return logits
        if self.dtype != torch.float32:
            logits = copy.deepcopy(self.model.network).to(self.device)(batch)[0]
        if not _is_finite(logits):
            raise InputError(
                f"The model '{self.model.card.name}' gives non-finite output for this image, so no vessels were traced."
                " Select another model, or retrain it."
            )
        return logits


def predict_maps(
    model: Model | Predictor,
    channels: Sequence[Volume],
    grid: Grid,
    *,
    limits: Sequence[tuple[float, float]] | None = None,
    allocate_array: Callable[[tuple[int, ...], Any], Any] = np.zeros,
    device: torch.device | None = None,
    window: tuple[int, ...] | None = None,
    progress: ProgressCallback = ignore_progress,
) -> ProbabilityMaps:
    """Predict the probability maps of an image.

    Parameters
    ----------
    model : Model or Predictor
        A `Predictor` avoids copying the network to the device for each image.
    channels : sequence of (Z, Y, X) Volume
        One for each of the model's channels.
    grid : Grid
        The grid of `channels`, in µm.
    limits : sequence of (float, float), optional
        The intensity range of each channel. By default it is estimated from `channels`.
    allocate_array : callable, optional
        Called with a shape and a dtype; returns the zero-filled array that stores one map.
    device : torch.device, optional
        The device for a `Model`. A `Predictor` keeps its device.
    window : (int, int, int), optional
        The maximum window shape without margins, in input voxels. It shrinks if the device is out of memory.
    progress : callable, optional
        Called with the completed fraction.

    Returns
    -------
    ProbabilityMaps
        uint8 maps on the model's output grid.
    """
    predictor = model if isinstance(model, Predictor) else Predictor(model, device)
    card = predictor.model.card
    network = predictor.model.network
    limits = limits or list(map(estimate_intensity_range, channels, card.inverted_channels))
    image = _ImageWindows(
        predictor=predictor,
        channels=channels,
        intensity_ranges=[select_intensity_range(card, grid, channel_limits) for channel_limits in limits],
        image_grid=grid,
        input_grid=predictor.model.get_input_grid(grid),
        output_grid=predictor.model.get_output_grid(grid),
    )
    has_contrast = any(low != high for low, high in image.intensity_ranges)
    window_shape = window or network.window_shape

    while True:
        map_arrays = [allocate_array(image.output_grid.shape, np.uint8) for _ in MAP_NAMES]
        cores = split_into_blocks(image.input_grid.shape, window_shape, network.stride) if has_contrast else []
        try:
            for core_index, core in enumerate(cores):
                progress(core_index / len(cores))
                with _device_lock, torch.inference_mode():
                    image.accumulate_window(core, map_arrays)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            clipped_shape = tuple(map(min, window_shape, image.input_grid.shape))
            window_shape = _shrink_window(clipped_shape, predictor.device)
        else:
            progress(1.0)
            return ProbabilityMaps(image.output_grid, *map_arrays)


@dataclass(frozen=True)
class _ImageWindows:
    """The state that all windows of one image share."""

    predictor: Predictor
    channels: Sequence[Volume]
    intensity_ranges: Sequence[tuple[float, float]]
    image_grid: Grid
    input_grid: Grid
    output_grid: Grid

    def accumulate_window(self, core: Region, map_arrays: Sequence[Any]) -> None:
        """Add the weighted probabilities of the window around `core`, a region of the input grid, to `map_arrays`."""
        region = pad_region(core, WINDOW_MARGIN, self.input_grid.shape)
        logits = self.predictor.compute_logits(self._read_inputs(region))

        zoom = self.predictor.model.network.zoom
        axes = zip(core, region, self.input_grid.shape, WINDOW_MARGIN, zoom, strict=True)
        z_weights, y_weights, x_weights = (_compute_blend_weights(*axis).to(self.predictor.device) for axis in axes)
        plane_weights = MAX_MAP_VALUE * z_weights[:, None, None]
        pixel_weights = y_weights[:, None] * x_weights
        output_region = tuple(
            slice(int(axis.start * factor), int(axis.stop * factor)) for axis, factor in zip(region, zoom, strict=True)
        )
        if self.channels[0].dtype.kind == "f":  # only floats can be NaN
            _mask_gap_logits(logits, self.channels[0], self.image_grid, self.output_grid.crop(output_region))

        for map_array, map_logits in zip(map_arrays, logits, strict=True):
            weighted_probabilities = map_logits.float().sigmoid_().mul_(plane_weights).mul_(pixel_weights)
            increment = weighted_probabilities.round_().byte().cpu().numpy()
            previous_values = map_array[output_region]
            # The rounded increments can sum to more than MAX_MAP_VALUE.
            map_array[output_region] = previous_values + np.minimum(increment, MAX_MAP_VALUE - previous_values)

    def _read_inputs(self, region: Region) -> torch.Tensor:
        """Read `region` of the input grid as a preprocessed (C, Z, Y, X) tensor on the device."""
        window_grid = self.input_grid.crop(region)
        inputs = []
        for channel, intensity_range in zip(self.channels, self.intensity_ranges, strict=True):
            normalized_window = normalize_intensity(channel, self.image_grid, window_grid, intensity_range)
            inputs.append(compress_dynamic_range(normalized_window.to(self.predictor.device)))
        return torch.stack(inputs)


def _mask_gap_logits(logits: torch.Tensor, image: Volume, image_grid: Grid, map_grid: Grid) -> None:
    """Set the (maps, Z, Y, X) `logits` on `map_grid` to background where most of the image is NaN."""
    region = image_grid.find_region(map_grid.bounds) or ()
    is_gap = ~np.isfinite(np.asarray(image[region]))
    if is_gap.any():
        # A vessel continues through a single missing plane.
        is_gap[1:-1] &= is_gap[:-2] | is_gap[2:]
        gap_fraction = resample_volume(is_gap, image_grid.crop(region), map_grid)
        logits.masked_fill_(torch.from_numpy(gap_fraction > 0.5).to(logits.device), -torch.inf)


def _is_finite(logits: torch.Tensor) -> bool:
    """Return whether all `logits` are finite, in one pass: the minimum and maximum propagate NaN."""
    return bool(torch.stack(torch.aminmax(logits)).cpu().isfinite().all())


def _compute_blend_weights(core: slice, region: slice, size: int, margin: int, zoom: float) -> torch.Tensor:
    """Compute a window's blend weights along one axis.

    They are 0 in the outer margin, and overlapping weights sum to 1.
    """
    output_size = int((region.stop - region.start) * zoom)
    centers = region.start + (torch.arange(output_size) + 0.5) / zoom

    def compute_ramp(boundary: int) -> torch.Tensor:
        return ((centers - boundary) / margin + 0.5).clamp(0, 1)

    weights = compute_ramp(core.start) if core.start else torch.ones_like(centers)
    if core.stop < size:
        weights = weights - compute_ramp(core.stop)
    return weights


def _shrink_window(window_shape: tuple[int, ...], device: torch.device) -> tuple[int, ...]:
    """Halve the axes of `window_shape` that exceed `MIN_WINDOW_SHAPE` by the largest factors."""
    size_ratios = np.divide(window_shape, MIN_WINDOW_SHAPE)
    if size_ratios.max() <= 1:
        raise InputError(
            f"The {device.type} device has too little free memory for the minimum window shape {MIN_WINDOW_SHAPE}."
            " Close other programs that use it."
        )
    halved_shape = np.maximum([math.ceil(size / 2) for size in window_shape], MIN_WINDOW_SHAPE)
    is_oversized = size_ratios > size_ratios.max() / 2
    return tuple(np.where(is_oversized, halved_shape, window_shape).tolist())
