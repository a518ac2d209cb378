"""Estimation of the light from other channels that bleeds into the dye channel.

Bleed-through is the same small multiple of its source in every vessel, inside and at the wall, whereas the dye
concentration varies between vessels. So the unperfused segments are on one line through the origin, and the perfused
ones above it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize

MAX_RATIO = 1 / 3  # of the source's intensity; a stronger copy is a second label in the same vessels
MAX_MASK_RATIO = 0.06  # mask values are arbitrary, so only a very small ratio is classified as bleed-through
RELATIVE_TOLERANCE = 0.08  # of the predicted bleed-through
NOISE_TOLERANCE_SIGMAS = 3.0
BRIGHT_QUANTILE = 0.95  # of the length; it defines the brightest segments
MIN_SOURCE_BRIGHTNESS = 0.25  # of the brightest segments; dimmer ones hardly constrain a ratio
MIN_INLIER_FRACTION = 0.1  # of the length
GAP_WIDTH = 0.5  # of the predicted bleed-through; the band above the line that separates it from dye
MAX_GAP_FRACTION = 0.2  # length in that band, relative to the inlier length
MAX_BELOW_FRACTION = 0.05  # length below the line, relative to the inlier length; bleed-through affects every vessel
MAX_INTERIOR_MATCH_RATIO = 2  # length that matches inside, relative to the inlier length, which matches at the wall too
MIN_INLIER_COUNT = 3  # segments, unless there are fewer in total
SEED_QUANTILES = (0.08, 0.18)  # of the length, sorted by excess dye, from which a fit starts
MAX_FITTED_SEGMENT_COUNT = 5000
ITERATION_COUNT = 5  # in each phase of a fit


class Contrasts(NamedTuple):
    """For each of S segments, the signal inside and at the wall, minus its mean on both sides of the vessel."""

    dye: np.ndarray  # (S, 2) in the dye channel
    sources: np.ndarray  # (S, 2, C) in each other channel
    noise: np.ndarray  # (S,) the σ of `dye`
    asymmetry: np.ndarray  # (S,) by how much a bright neighbor on one side may have lowered `dye`
    lengths: np.ndarray  # (S,) in µm

    def select_rows(self, rows: np.ndarray) -> "Contrasts":
        """Return the segments that an index array or a mask selects."""
        return Contrasts(*(field_values[rows] for field_values in self))

    def compute_residuals(self, ratios: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the (S, 2) unexplained dye, the (S,) magnitude of the explained dye, and the (S,) tolerance."""
        magnitudes = (np.abs(self.sources) @ ratios).max(axis=1)
        tolerances = (RELATIVE_TOLERANCE * magnitudes + NOISE_TOLERANCE_SIGMAS * self.noise).clip(1e-30)
        return self.dye - self.sources @ ratios, magnitudes, tolerances

    def find_bright_rows(self, brightness: np.ndarray) -> np.ndarray:
        """Return the (S,) mask of the segments whose (S,) `brightness` is high enough to constrain a ratio."""
        reference_brightness = np.quantile(brightness, BRIGHT_QUANTILE, weights=self.lengths, method="inverted_cdf")
        return brightness >= MIN_SOURCE_BRIGHTNESS * reference_brightness


def get_max_ratio(is_mask: bool) -> float:
    """Return the maximum dye-to-source intensity ratio that is classified as bleed-through."""
    return MAX_MASK_RATIO if is_mask else MAX_RATIO


def estimate_bleed_ratios(contrasts: Contrasts, max_ratios: Sequence[float]) -> np.ndarray:
    """Estimate the fraction of each source channel that appears in the dye channel.

    Parameters
    ----------
    contrasts : Contrasts
        Segments with NaN are ignored.
    max_ratios : (C,) sequence of float
        For each source channel, the maximum ratio that is classified as bleed-through.

    Returns
    -------
    (C,) ndarray
        All 0 unless a distinct group of segments contains only bleed-through.
    """
    zero_ratios = np.zeros(len(max_ratios))
    is_finite = np.isfinite(contrasts.dye).all(axis=1) & np.isfinite(contrasts.sources).all(axis=(1, 2))
    valid_rows = np.flatnonzero(is_finite & (contrasts.lengths > 0))
    if not len(valid_rows):
        return zero_ratios
    stride = len(valid_rows) // MAX_FITTED_SEGMENT_COUNT + 1
    contrasts = contrasts.select_rows(valid_rows[::stride])

    # Also fit the bright segments of each source separately: unlabeled segments do not constrain its ratio.
    subsets = [contrasts]
    for source_brightness in np.abs(contrasts.sources).max(axis=1).T:
        subsets.append(contrasts.select_rows(contrasts.find_bright_rows(source_brightness)))
    candidates = [zero_ratios]
    for subset in subsets:
        for seed_quantiles in (SEED_QUANTILES, (0, 1)):
            candidates.append(_fit_bounded_ratios(subset, seed_quantiles, max_ratios))
    return max(candidates, key=lambda ratios: _score_ratios(contrasts, ratios))


def _score_ratios(contrasts: Contrasts, ratios: np.ndarray) -> float:
    """Return the length in µm of the inlier segments for `ratios`, or 0 if they do not form a distinct cluster."""
    residuals, magnitudes, tolerances = contrasts.compute_residuals(ratios)
    interior_residuals = residuals[:, 0]
    lengths = contrasts.lengths * (contrasts.find_bright_rows(magnitudes) & (magnitudes > 0))
    is_inlier = np.abs(residuals).max(axis=1) <= tolerances
    is_interior_match = np.abs(interior_residuals) <= tolerances
    is_below = interior_residuals + 2 * contrasts.asymmetry < -tolerances
    is_in_gap = (interior_residuals > tolerances) & (interior_residuals <= tolerances + GAP_WIDTH * magnitudes)
    inlier_length = lengths[is_inlier].sum()
    is_distinct = (
        inlier_length > MIN_INLIER_FRACTION * lengths.sum()
        and np.count_nonzero(lengths[is_inlier]) >= min(MIN_INLIER_COUNT, int(np.count_nonzero(lengths)))
        and lengths[is_interior_match].sum() <= MAX_INTERIOR_MATCH_RATIO * inlier_length
        and lengths[is_in_gap].sum() <= MAX_GAP_FRACTION * inlier_length
        and lengths[is_below].sum() <= MAX_BELOW_FRACTION * inlier_length
    )
    if not is_distinct:
        return 0.0
    return float(contrasts.lengths[is_inlier].sum())


def _fit_bounded_ratios(
    contrasts: Contrasts, seed_quantiles: tuple[float, float], max_ratios: Sequence[float]
) -> np.ndarray:
    """Fit ratios, excluding each source whose ratio exceeds its maximum."""
    is_source = np.ones(len(max_ratios), bool)
    while True:
        ratios = _fit_ratios(contrasts._replace(sources=contrasts.sources * is_source), seed_quantiles)
        if (ratios <= max_ratios).all():
            return ratios
        is_source &= ratios <= max_ratios


def _fit_ratios(contrasts: Contrasts, seed_quantiles: tuple[float, float]) -> np.ndarray:
    """Fit non-negative ratios to the segments within `seed_quantiles` of the residual, then refit to the inliers."""
    inliers = contrasts
    for iteration in range(2 * ITERATION_COUNT):
        weights = np.sqrt(inliers.lengths)[:, None]
        design_matrix = (inliers.sources * weights[..., None]).reshape(-1, inliers.sources.shape[2])
        ratios, _ = optimize.nnls(design_matrix, (inliers.dye * weights).ravel())
        residuals, _, tolerances = contrasts.compute_residuals(ratios)
        normalized_residuals = residuals[:, 0] / tolerances
        is_inlier = np.abs(normalized_residuals) <= 1
        if iteration < ITERATION_COUNT or not is_inlier.any():
            min_residual, max_residual = np.quantile(
                normalized_residuals, seed_quantiles, weights=contrasts.lengths, method="inverted_cdf"
            )
            is_inlier = (normalized_residuals >= min_residual) & (normalized_residuals <= max_residual)
        inliers = contrasts.select_rows(is_inlier)
    return ratios
