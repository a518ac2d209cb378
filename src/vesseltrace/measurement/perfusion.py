"""The dye level of each segment, from the intensity profiles across its edges.

Leaked dye raises the inside and the outside of a vessel equally. Light from the endothelium that bleeds into the dye
channel peaks at the wall.
"""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from ..errors import AmbiguousInputError
from ..image.grid import Volume
from ..settings import PROPORTIONAL_SIGNALS, MeasureSettings
from .bleed_through import RELATIVE_TOLERANCE, Contrasts, estimate_bleed_ratios
from .profiles import INSIDE_COLUMN, OUTSIDE_COLUMNS, WALL_COLUMNS
from .segment_edges import SegmentEdges

MAX_DEPTH_BAND_COUNT = 6
MIN_BAND_EDGE_COUNT = 150  # for the noise in a depth band
MIN_BAND_SEGMENT_COUNT = 3  # for the level of filled vessels in a depth band
FILLED_QUANTILE = 0.8  # of the length; it defines a well filled vessel

NOISE_QUANTILE = 0.3  # of the differences between the two sides; the larger ones include neighboring vessels
NOISE_QUANTILE_SIGMAS = 0.545  # that quantile for Gaussian noise
MEDIAN_NOISE_FACTOR = 1.5  # the σ of a segment's median relative to that of a mean, with the shot noise inside vessels
NOISE_FLOOR_STANDARD_ERRORS = 3  # added to the σ of one reading
RELATIVE_ROUNDING_ERROR = 1e-4  # of the mean intensity inside vessels
MIN_HOLLOW_WALL_RATIO = 2  # the signal at the wall, relative to that inside
MIN_HOLLOW_FRACTION = 0.1  # of the length that is not clearly filled, to infer bleed-through from the walls

NOISE_SAMPLE_SHAPE = (8, 512, 512)
VOXEL_NOISE_CLIP_QUANTILE = 0.9  # of the differences between adjacent voxels
CLIPPED_DIFFERENCE_SIGMAS = 1.07  # their clipped mean for Gaussian noise
MIN_UNCHECKED_SIGNAL_TO_NOISE = 3.0  # σ of one voxel; dye in real stacks has over 60
MAX_EMPTY_RELATIVE_INTENSITY = 0.1  # of a filled vessel; bleed-through from the traced label exceeds this
MIN_EMPTY_FRACTION = 0.1  # of the length, to rule out bleed-through

MAX_ORDINARY_BLEED_RATIO = 0.15  # a stronger copy of another channel may be a second dye in the same vessels
MAX_UNEXPLAINED_FRACTION = 0.05  # of the length; noise leaves up to this much perfused after the subtraction
MIN_DISPUTED_FRACTION = 0.1  # of the length, whose perfusion depends on the interpretation


class DyeReadings(NamedTuple):
    """The (E, 5) profiles of `read_profiles` in the dye channel, and in the channels that may bleed into it."""

    dye: np.ndarray
    sources: Sequence[np.ndarray] = ()
    max_ratios: Sequence[float] = ()  # for each source, see `estimate_bleed_ratios`
    min_dye_intensity: float = 0.0  # a lower signal in all vessels may be bleed-through from an unknown channel


class _DyeEstimate(NamedTuple):
    levels: np.ndarray  # (S,)
    bleed_ratios: np.ndarray  # (C,)
    is_uniformly_faint: bool  # all vessels have a signal below `DyeReadings.min_dye_intensity`


def estimate_min_dye_intensity(dye: Volume) -> float:
    """Return the minimum intensity of (Z, Y, X) `dye` classified as signal when no vessel channel is available."""
    central_region = tuple(
        slice(max((size - sample_size) // 2, 0), min((size + sample_size) // 2, size))
        for size, sample_size in zip(dye.shape, NOISE_SAMPLE_SHAPE, strict=True)
    )
    differences = np.abs(np.diff(np.asarray(dye[central_region], np.float32)))
    differences = differences[np.isfinite(differences)]
    if not len(differences):
        return 0.0
    # Clipping excludes the vessels' boundaries. Unlike a median, a mean resolves noise of a few counts.
    max_difference = np.quantile(differences, VOXEL_NOISE_CLIP_QUANTILE)
    sigma = differences.clip(0, max_difference).mean() / CLIPPED_DIFFERENCE_SIGMAS
    return float(MIN_UNCHECKED_SIGNAL_TO_NOISE * sigma)


def measure_dye_levels(
    segment_edges: SegmentEdges, readings: DyeReadings, proportional_signal: str | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Measure the normalized, background-subtracted dye intensity of each segment, without bleed-through.

    Parameters
    ----------
    segment_edges : SegmentEdges
        The E edges of S segments.
    readings : DyeReadings
        Their profiles in the dye channel and in C source channels.
    proportional_signal : {"dye", "bleed-through"}, optional
        See `MeasureSettings`.

    Returns
    -------
    levels : (S,) ndarray
        1 for a well filled vessel at the same depth; NaN where the dye was not imaged, or may all be bleed-through.
    bleed_ratios : (C,) ndarray
        The fraction of each source channel that was subtracted.

    Raises
    ------
    AmbiguousInputError
        If the entire signal is proportional to another channel with a large ratio, and
        `proportional_signal` is None.
    """
    estimator = _DyeEstimator(segment_edges)
    estimate = estimator.estimate_dye_levels(readings)
    if proportional_signal != "bleed-through":
        dye_interpretation = estimator.find_dye_interpretation(readings, estimate)
        if dye_interpretation and proportional_signal is None:
            raise AmbiguousInputError(
                f"All the signal in the perfusion channel equals {estimate.bleed_ratios.max():.0%} of another channel,"
                " so it may be a second dye in the same vessels or strong bleed-through."
                " Set proportional_signal (--proportional-signal) to dye or bleed-through.",
                "proportional_signal",
                PROPORTIONAL_SIGNALS,
            )
        estimate = dye_interpretation or estimate
    if estimate.is_uniformly_faint:
        warnings.warn(
            "Perfusion is left empty: the faint signal in all vessels may be dye or bleed-through."
            " Pass the vessels' channel as image= to separate them.",
            stacklevel=4,
        )
        return np.full_like(estimate.levels, np.nan), estimate.bleed_ratios
    return estimate.levels, estimate.bleed_ratios


class _DyeEstimator:
    """Reduces the (E, 5) profiles of one graph's edges to (S,) statistics of its segments."""

    def __init__(self, segment_edges: SegmentEdges) -> None:
        self._is_sampled = segment_edges.find_edges_outside_junctions()
        self._sampled_segment_indices = segment_edges.segment_indices[self._is_sampled]
        self._edge_counts = segment_edges.sum_by_segment(self._is_sampled)
        self._edge_depths = segment_edges.midpoints[:, 0]
        self._depths = segment_edges.average_by_segment(self._edge_depths)
        self._lengths = segment_edges.segments.lengths

    def estimate_dye_levels(self, readings: DyeReadings) -> _DyeEstimate:
        """Subtract bleed-through and background, and normalize to well filled vessels."""
        lengths = self._lengths
        profiles, bleed_ratios, bleed_errors = self._subtract_bleed_through(readings)

        # The darker side is the one without a neighboring vessel.
        background = np.fmin(*profiles[:, OUTSIDE_COLUMNS].T)
        inside_and_wall = np.column_stack([profiles[:, INSIDE_COLUMN], np.fmin(*profiles[:, WALL_COLUMNS].T)])
        inside_signals, wall_signals = self._compute_medians(inside_and_wall - background[:, None]).T

        noise_floors = self._estimate_noise(profiles) * (1 + NOISE_FLOOR_STANDARD_ERRORS / np.sqrt(self._edge_counts))
        mean_intensity = np.abs(np.nan_to_num(readings.dye[:, INSIDE_COLUMN])).mean()
        detection_thresholds = np.maximum(noise_floors + bleed_errors, RELATIVE_ROUNDING_ERROR * mean_intensity)
        is_hollow = wall_signals > np.maximum(MIN_HOLLOW_WALL_RATIO * inside_signals, detection_thresholds)
        is_filled = inside_signals > np.maximum(wall_signals, detection_thresholds)
        if lengths[is_hollow].sum() > MIN_HOLLOW_FRACTION * lengths[~is_filled].sum():
            detection_thresholds = np.maximum(
                detection_thresholds, _fit_upper_envelope(self._depths, wall_signals, lengths * is_hollow)
            )
        filled_intensities = _fit_upper_envelope(
            self._depths, inside_signals, lengths * (inside_signals > detection_thresholds)
        )
        # If the only signal is noise or bleed-through, no segment may reach the default threshold.
        levels = inside_signals / np.maximum(filled_intensities, detection_thresholds / MeasureSettings.threshold).clip(
            1e-30
        )

        # Bleed-through from a lumen label affects every vessel, so vessels without signal exclude it as the cause.
        empty_length = lengths[inside_signals < MAX_EMPTY_RELATIVE_INTENSITY * filled_intensities].sum()
        has_empty_vessels = empty_length > MIN_EMPTY_FRACTION * lengths.sum()
        is_faint = 0 < filled_intensities.max() < readings.min_dye_intensity
        return _DyeEstimate(levels, bleed_ratios, bool(is_faint and not has_empty_vessels))

    def find_dye_interpretation(self, readings: DyeReadings, estimate: _DyeEstimate) -> _DyeEstimate | None:
        """Re-estimate with ratios up to `MAX_ORDINARY_BLEED_RATIO`, if a larger ratio explains the entire signal.

        Returns None if no such ratio exists, or if the perfused fraction differs by less than `MIN_DISPUTED_FRACTION`.
        """
        if not (estimate.bleed_ratios > MAX_ORDINARY_BLEED_RATIO).any():
            return None
        perfused_fraction = self._compute_perfused_fraction(estimate.levels)
        if perfused_fraction > MAX_UNEXPLAINED_FRACTION:
            return None
        ordinary_ratios = np.minimum(readings.max_ratios, MAX_ORDINARY_BLEED_RATIO).tolist()
        alternative_estimate = self.estimate_dye_levels(readings._replace(max_ratios=ordinary_ratios))
        # A signal proportional to a wall label is not classified as dye by either estimate.
        if self._compute_perfused_fraction(alternative_estimate.levels) - perfused_fraction < MIN_DISPUTED_FRACTION:
            return None
        return alternative_estimate

    def _subtract_bleed_through(self, readings: DyeReadings) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the corrected (E, 5) profiles, the (C,) ratios, and the (S,) uncertainty of the correction."""
        profiles = readings.dye
        if not readings.sources:
            return profiles, np.zeros(0), np.zeros(len(self._lengths))
        source_contrasts = np.stack([self._compute_contrasts(source) for source in readings.sources], axis=2)
        noise = MEDIAN_NOISE_FACTOR * self._estimate_noise(profiles) / np.sqrt(self._edge_counts)
        asymmetry = np.abs(self._compute_medians(_subtract_sides(profiles))[:, 0]) / 2
        contrasts = Contrasts(self._compute_contrasts(profiles), source_contrasts, noise, asymmetry, self._lengths)
        ratios = estimate_bleed_ratios(contrasts, readings.max_ratios)
        for source_index in np.flatnonzero(ratios).tolist():
            profiles = profiles - ratios[source_index] * readings.sources[source_index]
        magnitudes = (np.abs(np.nan_to_num(source_contrasts)) @ ratios).max(axis=1)
        return profiles, ratios, 2 * RELATIVE_TOLERANCE * magnitudes

    def _compute_medians(self, edge_values: np.ndarray) -> np.ndarray:
        """Return the (S, K) medians of (E, K) `edge_values` outside junctions, ignoring NaN."""
        return pd.DataFrame(edge_values[self._is_sampled]).groupby(self._sampled_segment_indices).median().to_numpy()

    def _compute_contrasts(self, profiles: np.ndarray) -> np.ndarray:
        """Return the (S, 2) background-subtracted signal inside and at the wall."""
        # Unlike the darker side, the mean of both sides is linear in the image.
        background = profiles[:, OUTSIDE_COLUMNS].mean(axis=1, keepdims=True)
        inside_and_wall = np.column_stack([profiles[:, INSIDE_COLUMN], profiles[:, WALL_COLUMNS].mean(axis=1)])
        return self._compute_medians(inside_and_wall - background)

    def _estimate_noise(self, profiles: np.ndarray) -> np.ndarray:
        """Estimate the (S,) σ of one side's reading at each segment's depth, from the differences between sides."""
        differences = np.abs(_subtract_sides(profiles))
        finite_rows = np.flatnonzero(np.isfinite(differences))
        if not len(finite_rows):
            return np.zeros(len(self._depths))
        bands = _split_by_depth(finite_rows, self._edge_depths, MIN_BAND_EDGE_COUNT)
        band_depths = [self._edge_depths[rows].mean() for rows in bands]
        band_quantiles = np.array([np.quantile(differences[rows], NOISE_QUANTILE) for rows in bands])
        return np.interp(self._depths, band_depths, band_quantiles / NOISE_QUANTILE_SIGMAS)

    def _compute_perfused_fraction(self, dye_levels: np.ndarray) -> float:
        """Return the fraction of the measured length whose `dye_levels` are at least the default threshold."""
        measured_length = self._lengths[np.isfinite(dye_levels)].sum()
        return self._lengths[dye_levels >= MeasureSettings.threshold].sum() / max(measured_length, 1e-30)


def _subtract_sides(profiles: np.ndarray) -> np.ndarray:
    """Return the (E,) differences between the readings outside the two walls."""
    first_side, second_side = profiles[:, OUTSIDE_COLUMNS].T
    return first_side - second_side


def _split_by_depth(rows: np.ndarray, depths: np.ndarray, min_row_count: int) -> list[np.ndarray]:
    """Split the indices `rows` into equally large bands of increasing `depths`."""
    band_count = max(min(len(rows) // min_row_count, MAX_DEPTH_BAND_COUNT), 1)
    return np.array_split(rows[depths[rows].argsort()], band_count)


def _fit_upper_envelope(depths: np.ndarray, intensities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Fit an exponential decay with depth to the upper quantile of weighted (S,) `intensities`, and evaluate it."""
    weighted_rows = np.flatnonzero(weights > 0)
    if not len(weighted_rows):
        return np.zeros(len(depths))

    def compute_upper_quantile(rows: np.ndarray, log_intensities: np.ndarray) -> float:
        return float(np.quantile(log_intensities, FILLED_QUANTILE, weights=weights[rows], method="inverted_cdf"))

    bands = _split_by_depth(weighted_rows, depths, MIN_BAND_SEGMENT_COUNT)
    band_depths = np.array([depths[rows].mean() for rows in bands])
    band_log_intensities = np.array([compute_upper_quantile(rows, np.log(intensities[rows])) for rows in bands])
    slope = 0.0
    if np.ptp(band_depths) > 0:
        slope = stats.theilslopes(band_log_intensities, band_depths).slope
    clipped_depths = depths.clip(depths[weighted_rows].min(), depths[weighted_rows].max())  # no extrapolation
    detrended_log_intensities = np.log(intensities[weighted_rows]) - slope * clipped_depths[weighted_rows]
    return np.exp(slope * clipped_depths + compute_upper_quantile(weighted_rows, detrended_log_intensities))
