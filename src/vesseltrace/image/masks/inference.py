"""Infer which values of a mask are vessel, from its values and its geometry."""

from dataclasses import replace

import numpy as np

from ...errors import AmbiguousInputError, InputError
from ..grid import LazyVolume, Region, Volume
from .geometry import Phase, count_voxels, has_planar_boundary, measure_shape
from .levels import (
    FULL_SCALES,
    MAX_BACKGROUND_FRACTION,
    MAX_CLASS_COUNT,
    estimate_levels,
    has_hard_edges,
    has_labels,
    has_nested_background,
    has_padding,
    has_step_edges,
    is_distance_map,
    is_grayscale,
    is_signed_map,
)
from .polarity import MAX_VESSEL_FRACTION, is_inverted_and_padded, is_vessel_high, resembles_vessels
from .rule import Foreground, MaskRule, parse_foreground
from .statistics import MaskStatistics, compute_mask_statistics

MIN_PROBABILITY = 0.01  # a mask of 0 and less than this was divided by its type's maximum


def infer_mask_rule(volume: Volume, foreground: Foreground | None = None) -> MaskRule:
    """Determine which values of a mask are vessel.

    Parameters
    ----------
    volume : (Z, Y, X) array, in memory or lazy
        The whole mask: a tile may lack some of its values. It is read once, with bounded memory.
    foreground : str, number or sequence of numbers, optional
        The vessels' values, such as ``2``, ``"1,3"`` or ``">127"``. By default they are inferred.

    Raises
    ------
    AmbiguousInputError
        If `foreground` is needed. Its suggestions are valid values of `foreground`.
    InputError
        If `foreground` is malformed.
    """
    if foreground is not None:
        return parse_foreground(foreground)
    if volume.dtype == bool:
        return MaskRule(above=0)
    return _infer_rule(compute_mask_statistics(volume))


def infer_region_rule(volume: Volume) -> MaskRule:
    """Infer the rule that selects the interior of a (Z, Y, X) tissue region mask.

    Geometry is not used, since a region may have any shape. The threshold is 0, or half the contrast for soft edges.

    Raises
    ------
    InputError
        If the mask has several values and none of them is a background of 0 or less.
    """
    if volume.dtype == bool:
        return MaskRule(above=0)
    statistics = compute_mask_statistics(volume)
    if statistics.minimum >= statistics.maximum:
        return MaskRule(above=0)
    if statistics.missing_count and statistics.minimum > 0:
        statistics = statistics.fill_missing()
    if statistics.minimum <= 0 and has_labels(statistics, background=statistics.minimum):
        return MaskRule(above=0)
    low_value, high_value = estimate_levels(statistics.get_values().astype(np.float32), statistics)
    if low_value > MAX_BACKGROUND_FRACTION * (high_value - low_value):
        raise InputError(
            f"region has values from {statistics.minimum:g} to {statistics.maximum:g} and no background of 0."
            f" Pass a boolean array, such as region == {statistics.maximum:g}."
        )
    return MaskRule(above=(low_value + high_value) / 2)


def mark_unimaged_voxels(volume: Volume, rule: MaskRule) -> Volume:
    """Encode unimaged voxels of a mask as NaN: replace a NaN background by 0, and padding around classes by NaN.

    Parameters
    ----------
    volume : (Z, Y, X) array, in memory or lazy
        The whole mask.
    rule : MaskRule
        The rule that selects the vessel voxels of `volume`.

    Returns
    -------
    (Z, Y, X) array
        A lazy floating-point volume, or `volume` itself if nothing changes.
    """
    if volume.dtype.kind in "bu" and rule == MaskRule(above=0):
        return volume
    statistics = compute_mask_statistics(volume)
    has_nan_background = _has_nan_background(statistics)
    if has_nan_background:
        statistics = statistics.fill_missing()
    if statistics.minimum >= statistics.maximum or rule.select_voxels(np.array([statistics.minimum])).all():
        return volume
    has_other_background = any(
        ((block > statistics.minimum) & ~rule.select_voxels(block)).any() for block in statistics.samples
    )
    is_padded = has_other_background and has_padding(statistics)
    if not (is_padded or has_nan_background):
        return volume
    dtype = np.result_type(volume.dtype, np.float32)

    def read_region(region: Region) -> np.ndarray:
        voxels = np.asarray(volume[region], dtype)
        return np.where(voxels == statistics.minimum, np.nan, voxels) if is_padded else np.nan_to_num(voxels)

    return LazyVolume(tuple(volume.shape), dtype, read_region)


def _has_nan_background(statistics: MaskStatistics) -> bool:
    """Test whether NaN surrounds the vessels, as Fiji's "NaN Background" writes it, and is not a mosaic's gap."""
    if not statistics.missing_count or not 0 < statistics.minimum <= statistics.maximum:
        return False
    if statistics.minimum == statistics.maximum or is_distance_map(statistics.fill_missing()):
        return True
    return not has_planar_boundary([np.isnan(block) for block in statistics.samples])


def _infer_rule(statistics: MaskStatistics) -> MaskRule:
    """Dispatch on the mask type: constant, binary, distance map, padded, labeled or soft."""
    if statistics.maximum <= 0 and statistics.minimum >= statistics.maximum:
        return MaskRule(above=0)
    if _has_nan_background(statistics):
        statistics = statistics.fill_missing()
    if statistics.minimum == statistics.maximum:
        return _infer_constant_rule(statistics.maximum)
    if statistics.level_counts and len(statistics.level_counts) == 2:
        return _infer_binary_rule(statistics, statistics.level_counts)
    if is_distance_map(statistics):
        return MaskRule(above=0)
    if has_padding(statistics):
        rule = _infer_rule(statistics.remove_minimum())
        return rule if rule.values or rule.above is not None else replace(rule, above=statistics.minimum)
    if has_labels(statistics, statistics.find_mode()):
        return _infer_label_rule(statistics)
    return _infer_soft_rule(statistics)


def _infer_constant_rule(value: float) -> MaskRule:
    """Return the rule for a constant mask: a probability if `value` is at most 1 or in `FULL_SCALES`, else an error."""
    if value <= 1 or value in FULL_SCALES:
        return MaskRule(above=0.5)
    raise _build_error(
        f"Every voxel of the mask is {value:g}, so it is either empty or all vessel.",
        MaskRule(above=value),
        MaskRule(values=(value,)),
    )


def _infer_binary_rule(statistics: MaskStatistics, level_counts: dict[float, int]) -> MaskRule:
    """Return the rule that selects the vessel value of a two-valued mask."""
    low_value = statistics.minimum
    high_value = statistics.maximum
    if low_value >= 0 and MIN_PROBABILITY <= high_value < 0.5:
        return MaskRule(above=0.5)
    _reject_inverted_padding(
        statistics, statistics.select_value(high_value), MaskRule(values=(low_value,)), MaskRule(values=(high_value,))
    )
    high_fraction = level_counts[high_value] / sum(level_counts.values())
    is_probability = 0 < low_value < 0.5 < high_value <= 1
    is_high = is_vessel_high(
        statistics.select_value(high_value),
        statistics.select_value(low_value),
        high_fraction,
        low_value <= 0 < high_value or is_probability,
    )
    if is_high is None:
        raise _build_error(
            f"The mask is {high_value:g} in {high_fraction:.0%} of its voxels and {low_value:g} in the rest,"
            " and either value could be the vessels.",
            MaskRule(values=(high_value,)),
            MaskRule(values=(low_value,)),
        )
    return MaskRule(above=low_value) if is_high else MaskRule(values=(low_value,))


def _infer_label_rule(statistics: MaskStatistics) -> MaskRule:
    """Return the rule that selects all labels except the background label."""
    mode = statistics.find_mode()
    label_values = sorted(statistics.level_counts or ())
    has_zero_background = statistics.minimum == 0 or (statistics.minimum < 0 and mode == 0)
    background = 0.0 if has_zero_background and (mode != statistics.maximum or label_values) else mode
    is_background = statistics.select_value(background)
    is_label = [np.isfinite(block) & (block != background) for block in statistics.samples]
    label_rule = MaskRule(below=background) if background == statistics.maximum else MaskRule(above=background)
    label_fraction = count_voxels(is_label) / (count_voxels(is_label) + count_voxels(is_background))
    if statistics.level_counts:
        label_fraction = 1 - statistics.level_counts[background] / sum(statistics.level_counts.values())

    # Without a 0 or a negative background, a few values are a classifier's classes, of which any may be the vessels.
    is_classification = (
        background > 0 and 0 < len(label_values) <= MAX_CLASS_COUNT and background not in FULL_SCALES[1:]
    )
    is_extreme = background in (0, statistics.minimum, statistics.maximum)
    is_nested = background == statistics.minimum and has_nested_background(statistics)
    if is_nested and label_fraction <= MAX_VESSEL_FRACTION:  # such as a wall's label around a lumen's
        is_nested = not resembles_vessels(measure_shape(is_label, is_background))
    is_unambiguous = is_extreme and not is_classification and not is_nested
    if is_unambiguous and is_vessel_high(is_label, is_background, label_fraction, low_is_zero=True):
        return label_rule
    if mode == statistics.maximum and mode in FULL_SCALES[1:] and background != mode:
        is_mode = statistics.select_value(mode)
        is_other = [block < mode for block in statistics.samples]
        other_fraction = count_voxels(is_other) / (count_voxels(is_other) + count_voxels(is_mode))
        if is_vessel_high(is_mode, is_other, 1 - other_fraction, low_is_zero=True) is False:
            return MaskRule(below=mode)
    single_rules = [MaskRule(values=(label_value,)) for label_value in label_values if label_value not in (mode, 0)]
    raise _build_error(
        f"The mask has several classes from {statistics.minimum:g} to {statistics.maximum:g}, of which {mode:g} is"
        " the most common, and it is unclear which are vessels.",
        *single_rules[:MAX_CLASS_COUNT],
        label_rule,
    )


def _infer_soft_rule(statistics: MaskStatistics) -> MaskRule:
    """Return a threshold rule at the midpoint of the background and vessel intensities, or at 0 for a signed map."""
    if statistics.minimum == 0 and has_hard_edges(statistics):
        return MaskRule(above=0)
    sampled_values = statistics.get_values().astype(np.float32)
    low_value, high_value = estimate_levels(sampled_values, statistics)
    contrast = high_value - low_value
    is_signed = is_signed_map(statistics)
    threshold = 0.0 if is_signed else float(f"{low_value + contrast / 2:.6g}")
    above_rule = MaskRule(above=threshold)
    below_rule = MaskRule(below=threshold)
    high_fraction = float(np.mean(sampled_values > threshold))
    low_is_zero = is_signed or (low_value <= MAX_BACKGROUND_FRACTION * contrast and high_value > 0)

    background = low_value if high_fraction <= 0.5 else high_value
    peak = high_value if high_fraction <= 0.5 else low_value
    if not is_signed and is_grayscale(statistics, background, peak, low_is_zero):
        if has_step_edges(statistics):
            return MaskRule(above=0)
        raise _build_error(
            f"The values, from {statistics.minimum:g} to {statistics.maximum:g}, are those of a grayscale image and not"
            " of a mask. Extract an image with a model.",
            above_rule,
            MaskRule(above=max(statistics.minimum, 0)),
        )
    if statistics.minimum >= 0 and statistics.maximum <= 0.5:
        raise _build_error(
            f"The mask's maximum is {statistics.maximum:g}, so it is either a scaled mask or probabilities"
            " with no vessel.",
            above_rule,
            MaskRule(above=0.5),
        )
    is_above = [block > threshold for block in statistics.samples]
    _reject_inverted_padding(statistics, is_above, below_rule, above_rule)
    is_high = is_vessel_high(is_above, [block <= threshold for block in statistics.samples], high_fraction, low_is_zero)
    if is_high is None:
        raise _build_error(
            f"The mask is above {threshold:g} in {high_fraction:.0%} of its voxels, and the vessels could be"
            " either those or the rest.",
            above_rule,
            below_rule,
        )
    return above_rule if is_high else below_rule


def _reject_inverted_padding(statistics: MaskStatistics, high_phase: Phase, *candidates: MaskRule) -> None:
    """Raise AmbiguousInputError if both the vessels and the padding are 0, so that no rule separates them."""
    if statistics.minimum == 0 and not statistics.missing_count and is_inverted_and_padded(high_phase):
        raise _build_error(
            f"The mask appears to have vessels of 0 on a background of {statistics.maximum:g}, and also padding of 0,"
            f" which would be traced as a vessel. Crop the padding, or fill it with {statistics.maximum:g}.",
            *candidates,
        )


def _build_error(cause: str, *candidates: MaskRule) -> AmbiguousInputError:
    """Build the error for a required `foreground`, with `candidates` as its suggestions."""
    suggestions = tuple(dict.fromkeys(map(str, candidates)))
    examples = " or ".join(f'"{suggestion}"' for suggestion in suggestions)
    message = f"{cause} Specify the vessels' values with foreground (--foreground), such as {examples}."
    return AmbiguousInputError(message, "foreground", suggestions)
