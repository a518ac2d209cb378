"""Measure whether structures persist across the frames of a stack, as they do in time but not in depth."""

import math
from itertools import combinations

import numpy as np

from ..image.grid import Region
from ..image.stack import Stack, Tile

MIN_FRAME_COUNT = 3
SAMPLE_FRAME_COUNT = 5
SAMPLE_SIZE_PIXELS = 384
MAX_SAMPLED_CHANNELS = 5
SMOOTHING_SIGMA_PIXELS = 1
BACKGROUND_WINDOW_PIXELS = 21
MAX_DRIFT_FRACTION = 0.15  # of the sampled image
CHANCE_CORRELATION_SCALE = 20  # six standard deviations of chance correlation, times the root of the pixel count
MIN_STRUCTURE_CORRELATION = 0.2
MIN_BASELINE_RATIO = 1.1


def measure_persistence(stack: Stack) -> float | None:
    """Return the ratio of distant-frame to consecutive-frame correlation, or None if the frames lack structure."""
    if stack.times < MIN_FRAME_COUNT:
        return None
    tile = stack.tiles[len(stack.tiles) // 2]
    margins = [max(size - SAMPLE_SIZE_PIXELS, 0) // 2 for size in tile.shape]
    region = tuple(slice(margin, size - margin) for margin, size in zip(margins, tile.shape, strict=True))
    channel_count = min(len(stack.channels), MAX_SAMPLED_CHANNELS)
    times = np.unique(np.linspace(0, stack.times - 1, SAMPLE_FRAME_COUNT).round().astype(int)).tolist()
    frames_by_time = {time: _read_filtered_frames(tile, time, channel_count, region) for time in times}

    consecutive_correlation = max(
        _correlate_with_drift(frames_by_time[time], _read_filtered_frames(tile, time + 1, channel_count, region))
        for time in times[:-1]
    )
    distant_pairs = [
        (frames_by_time[first_time], frames_by_time[second_time])
        for first_time, second_time in combinations(times, 2)
        if second_time - first_time >= times[-1] / 2
    ]
    distant_correlation = np.median(
        [_correlate_with_drift(first_frames, second_frames) for first_frames, second_frames in distant_pairs]
    )
    # Unrelated frames also correlate at some shift; a rotated frame provides this baseline correlation.
    baseline = np.median(
        [
            _correlate_with_drift(first_frames, second_frames[:, ::-1, ::-1])
            for first_frames, second_frames in distant_pairs
        ]
    )
    chance_correlation = CHANCE_CORRELATION_SCALE / math.sqrt(frames_by_time[0].size)
    if consecutive_correlation < max(MIN_STRUCTURE_CORRELATION, chance_correlation, MIN_BASELINE_RATIO * baseline):
        return None
    return float((distant_correlation - baseline) / (consecutive_correlation - baseline))


def _read_filtered_frames(tile: Tile, time: int, channel_count: int, region: Region) -> np.ndarray:
    """Read one time point as a band-pass filtered (C, Y, X) array of unit norm."""
    from scipy import ndimage

    frames = np.concatenate([tile.read(time, channel, region) for channel in range(channel_count)], dtype=float)
    frames = np.nan_to_num(frames, posinf=0, neginf=0)
    frames -= frames.mean(axis=(1, 2), keepdims=True)
    smoothed = ndimage.gaussian_filter(frames, SMOOTHING_SIGMA_PIXELS, axes=(1, 2))
    filtered_frames = smoothed - ndimage.uniform_filter(frames, BACKGROUND_WINDOW_PIXELS, axes=(1, 2))
    return filtered_frames / (np.linalg.norm(filtered_frames) or 1)


def _correlate_with_drift(first_frames: np.ndarray, second_frames: np.ndarray) -> float:
    """Return the maximum correlation of two (C, Y, X) arrays over the shifts up to `MAX_DRIFT_FRACTION`."""
    from scipy import fft

    shape = first_frames.shape[1:]
    cross_spectrum = (fft.rfft2(first_frames) * fft.rfft2(second_frames).conj()).sum(axis=0)
    coefficients = fft.irfft2(cross_spectrum, shape)
    shifts = [np.flatnonzero(np.abs(fft.fftfreq(size)) <= MAX_DRIFT_FRACTION) for size in shape]
    return coefficients[np.ix_(*shifts)].max()
