"""Classify a mask's values: labels, soft edges, distances, padding or a grayscale image."""

import itertools

import numpy as np
from scipy import ndimage

from .geometry import (
    compute_field_of_view_mask,
    count_contacts,
    count_value_changes,
    count_voxels,
    find_surface,
    has_planar_boundary,
    is_noise,
    iterate_neighbors,
    measure_width,
)
from .statistics import MaskStatistics

MAX_CLASS_COUNT = 4  # with the background; more integer levels may be a soft edge
MAX_CLASS_VALUE = 7  # smaller integers are class numbers, however many
MAX_LABEL_CONTACT_FRACTION = 0.35  # of a label's surface, the part that touches other labels
FULL_SCALES = (1.0, 255.0, 65535.0)
FULL_SCALE_RANGE = (0.9, 1.4)  # a soft mask's maximum over its full scale; cubic interpolation overshoots
MAX_PEAK_OVERSHOOT = 1.2  # the same for its estimated peak
MAX_BACKGROUND_FRACTION = 0.1  # of the contrast: the maximum background intensity that is treated as zero
MAX_EDGE_VOLUME_RATIO = 6.0  # volume at 1/4 of the contrast over that at 3/4; 4.8 for a Gaussian profile
EDGE_WINDOW_SHAPE = (5, 7, 7)  # voxels around a vessel's surface that a soft edge may occupy
MIN_FAINT_HEIGHT = 0.2  # of the contrast
FLAT_BACKGROUND_TOLERANCE = 1e-3  # of the contrast
MIN_FLAT_BACKGROUND_FRACTION = 0.25  # of the volume
LEVEL_QUANTILES = (0.1, 0.9)  # of the lower and upper half of the range: the background and the peak
MAX_FAINT_FRACTION = 0.06  # of the vessels' volume: structures below the threshold that are no edge
MAX_BIMODAL_VOLUME_RATIO = 2.0  # the same volume ratio, below which the result is insensitive to the threshold
MIN_HARD_EDGE_FRACTION = 0.05  # of the maximum: the value at a vessel's surface
MIN_FILLED_FRACTION = 0.99  # of a field of view
MIN_HARD_EDGE_RATIO = 0.7  # the value at a vessel's surface over that in its interior
DISTANCE_TOLERANCE = 0.01  # relative; rounding in a stored distance map
MAX_DISTANCE_STEP_RATIO = 1.3  # a distance map's largest step over its largest at the surface
PLATEAU_HEIGHT = 0.95  # of the maximum
MIN_PLATEAU_FRACTION = 0.25  # of the voxels above half of the maximum
MIN_MASK_WIDTH = 4.0  # voxels; runs of photon counts are shorter
MIN_SURFACE_STEP_FRACTION = 0.5  # of the sum of all steps
MIN_NEGATIVE_FRACTION = 0.25  # of the positive level: a background that is too far below 0 to be overshoot
MIN_CONNECTED_FRACTION = 0.98  # of the positive voxels, those that share a face with another
MIN_ZERO_CROSSING_RATIO = 0.7  # the step across 0 over that across half of the peak


def is_grayscale(statistics: MaskStatistics, background: float, peak: float, low_is_zero: bool) -> bool:
    """Test whether the samples are a grayscale image, whose segmentation depends strongly on the threshold."""
    if statistics.is_within_unit_range:
        return False  # a probability of less than 0.5 is background by definition
    normalized_samples = [(block.astype(np.float32) - background) / (peak - background) for block in statistics.samples]
    is_vessel = [block > 0.5 for block in normalized_samples]
    if is_noise(is_vessel, is_vessel):
        return True
    low_threshold_count = count_voxels([block > 1 / 4 for block in normalized_samples])
    high_threshold_count = count_voxels([block > 3 / 4 for block in normalized_samples])
    if low_threshold_count > MAX_EDGE_VOLUME_RATIO * high_threshold_count:
        return True
    background_count = count_voxels([np.abs(block) < FLAT_BACKGROUND_TOLERANCE for block in normalized_samples])
    finite_count = count_voxels([np.isfinite(block) for block in normalized_samples])
    if not low_is_zero and background_count < MIN_FLAT_BACKGROUND_FRACTION * finite_count:
        return True  # noise around a camera's offset
    if abs(peak - background) in FULL_SCALES and low_threshold_count <= MAX_BIMODAL_VOLUME_RATIO * high_threshold_count:
        return False  # probabilities stored as integers
    is_faint = [
        (block > MIN_FAINT_HEIGHT) & ~ndimage.maximum_filter(selected, EDGE_WINDOW_SHAPE)
        for block, selected in zip(normalized_samples, is_vessel, strict=True)
    ]
    return count_voxels(is_faint) > MAX_FAINT_FRACTION * count_voxels(is_vessel) and not is_noise(is_faint, is_faint)


def estimate_levels(sampled_values: np.ndarray, statistics: MaskStatistics) -> tuple[float, float]:
    """Estimate the background and foreground intensities of a soft mask, ignoring noise and overshoot."""
    spans_one_half = statistics.is_within_unit_range and statistics.minimum < 0.5 < statistics.maximum
    if spans_one_half and (statistics.minimum > 0 or not _has_plateau(sampled_values)):
        return 0.0, 1.0  # probabilities: a scaled mask has a background of exactly 0, and a plateau
    midpoint = (sampled_values.min() + sampled_values.max()) / 2
    low_value = float(np.quantile(sampled_values[sampled_values <= midpoint], LEVEL_QUANTILES[0]))
    high_value = float(np.quantile(sampled_values[sampled_values >= midpoint], LEVEL_QUANTILES[1]))
    for full_scale in FULL_SCALES:
        is_full_scale = FULL_SCALE_RANGE[0] <= statistics.maximum / full_scale <= FULL_SCALE_RANGE[1]
        is_full_scale &= high_value <= MAX_PEAK_OVERSHOOT * full_scale
        is_probability = full_scale == 1 and statistics.is_within_unit_range
        if is_full_scale and (abs(low_value) <= MAX_BACKGROUND_FRACTION * full_scale or is_probability):
            return 0.0, full_scale
    return (low_value, high_value) if low_value < high_value else (statistics.minimum, statistics.maximum)


def has_labels(statistics: MaskStatistics, background: float) -> bool:
    """Test whether the values are labels: adjacent mostly to `background`, unlike the values of a soft edge."""
    peak = statistics.minimum if background == statistics.maximum else statistics.maximum
    is_label = [np.isfinite(block) & (block != background) for block in statistics.samples]
    is_intermediate = [selected & (block != peak) for block, selected in zip(statistics.samples, is_label, strict=True)]
    if is_noise(statistics.samples, is_intermediate):
        return False
    distinct_values = list(statistics.level_counts or ())
    if distinct_values and all(value.is_integer() for value in distinct_values):
        if len(distinct_values) <= MAX_CLASS_COUNT or statistics.maximum <= MAX_CLASS_VALUE:
            return True
    elif 0 < len(distinct_values) <= MAX_CLASS_COUNT and statistics.is_within_unit_range:
        return False  # the mean of a few masks
    background_contacts = count_contacts(is_intermediate, statistics.select_value(background))
    label_contacts = count_value_changes(statistics.samples, is_label, is_label) / 2
    if label_contacts > MAX_LABEL_CONTACT_FRACTION * (label_contacts + background_contacts):
        return False
    # Quantization creates label-like regions of 1 in a probability map's background, so high values are tested too.
    is_high = [np.abs(block - background) > abs(peak - background) / 2 for block in statistics.samples]
    high_contacts = count_value_changes(statistics.samples, is_high, is_label)
    return high_contacts <= count_contacts(is_high, statistics.select_value(background))


def has_hard_edges(statistics: MaskStatistics) -> bool:
    """Test for small labels or a masked image: surface values are far above 0 and similar to the interior values."""
    surface_values = []
    interior_values = []
    for block in statistics.samples:
        is_surface = find_surface(block > 0, block == 0)
        surface_values.append(block[is_surface])
        interior_values.append(block[(block > 0) & ~is_surface])
    surface = np.concatenate(surface_values)
    interior = np.concatenate(interior_values)
    if not surface.size or not interior.size:
        return False
    is_inside = [block > 0 for block in statistics.samples]
    if count_voxels(is_inside) > statistics.get_values().size / 2 and is_noise(statistics.samples, is_inside):
        return False
    noise_threshold = MAX_BACKGROUND_FRACTION * np.quantile(interior, 0.95)
    is_far_from_zero = np.median(surface) > max(2 * noise_threshold, MIN_HARD_EDGE_FRACTION * statistics.maximum)
    is_flat = np.quantile(surface, 0.25) >= MIN_HARD_EDGE_RATIO * np.quantile(interior, 0.25)
    if not (is_far_from_zero and is_flat):
        return False
    is_faint = [(block > 0) & (block < noise_threshold) for block in statistics.samples]
    return not (
        is_noise(is_inside, is_inside) or is_noise(statistics.samples, is_faint) or has_planar_boundary(is_inside)
    )


def has_step_edges(statistics: MaskStatistics) -> bool:
    """Test for a masked scalar map, such as thickness: most of its variation along y and x is in steps to 0."""
    is_inside = [block > 0 for block in statistics.samples]
    if statistics.minimum != 0 or measure_width(is_inside) < MIN_MASK_WIDTH:
        return False
    steps = [_collect_steps(statistics.samples, axis) for axis in (1, 2)]
    surface_sum = sum(surface_steps.sum() for surface_steps, _ in steps)
    return bool(surface_sum > MIN_SURFACE_STEP_FRACTION * sum(all_steps.sum() for _, all_steps in steps))


def is_distance_map(statistics: MaskStatistics) -> bool:
    """Test for distances, or squared distances, to a background of 0. Distances are steepest at the surface."""
    if statistics.minimum != 0 or statistics.maximum in FULL_SCALES:
        return False
    distances = [block.astype(np.float32) for block in statistics.samples]
    min_distance = min(block[block > 0].min(initial=np.inf) for block in distances)
    is_min_distance = [block == min_distance for block in distances]
    if count_contacts(is_min_distance, statistics.select_value(0)) < count_voxels(is_min_distance) / 2:
        return False  # a background of 1 within padding
    is_peaked = not _has_plateau(statistics.get_values())
    for samples, axis in itertools.product([distances, list(map(np.sqrt, distances))], (1, 2)):
        surface_steps, steps = _collect_steps(samples, axis)
        if not surface_steps.size:
            continue
        # Along the axis with the smallest voxel size, every surface voxel is exactly one step from the background.
        if steps.max() <= (1 + DISTANCE_TOLERANCE) * surface_steps.min():
            return True
        is_linear = samples is distances and steps.max() <= MAX_DISTANCE_STEP_RATIO * surface_steps.max()
        if is_linear and is_peaked and 2 * steps.max() <= statistics.maximum:
            return True
    return False


def _collect_steps(samples: list[np.ndarray], axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the nonzero absolute differences along `axis`: those adjacent to a value of 0, and all of them."""
    surface_steps = []
    all_steps = []
    for block in samples:
        steps = np.abs(np.diff(block.astype(np.float32), axis=axis))
        surface_steps.append(steps[np.diff(block == 0, axis=axis) & (steps > 0)])
        all_steps.append(steps[steps > 0])
    return np.concatenate(surface_steps), np.concatenate(all_steps)


def _has_plateau(sampled_values: np.ndarray) -> bool:
    """Test whether enough `sampled_values` above half maximum are near the maximum, as in a smoothed binary mask."""
    maximum = float(sampled_values.max())
    return bool(
        np.mean(sampled_values[sampled_values > maximum / 2] >= PLATEAU_HEIGHT * maximum) >= MIN_PLATEAU_FRACTION
    )


def is_signed_map(statistics: MaskStatistics) -> bool:
    """Test for logits or signed distances, whose gradient is maximal at the zero crossing, unlike that of an image."""
    values = statistics.get_values()
    if values.dtype.kind != "f" or not values.min() < 0 < values.max():
        return False
    positive_median = float(np.median(values[values > 0]))
    is_positive = [block > 0 for block in statistics.samples]
    if np.median(values[values <= 0]) > -MIN_NEGATIVE_FRACTION * positive_median:
        return False
    connected_count = count_voxels([find_surface(block, block) for block in is_positive])
    if connected_count < MIN_CONNECTED_FRACTION * count_voxels(is_positive):
        return False
    peak_step = _measure_step(statistics, float(values.max()) / 2)
    return _measure_step(statistics, 0) >= MIN_ZERO_CROSSING_RATIO * peak_step


def _measure_step(statistics: MaskStatistics, threshold: float) -> float:
    """Measure the median difference between adjacent voxels on opposite sides of `threshold`, or return 0."""
    pairs = (pair for block in statistics.samples for pair in iterate_neighbors(block, block))
    steps = np.concatenate([(upper - lower)[(upper > threshold) & (lower <= threshold)] for upper, lower in pairs])
    return float(np.median(steps)) if steps.size else 0.0


def has_padding(statistics: MaskStatistics) -> bool:
    """Test whether the minimum value is padding around a mask with a different background value."""
    if statistics.minimum > 0:
        return False
    is_minimum = statistics.select_value(statistics.minimum)
    if has_nested_background(statistics) and has_planar_boundary(is_minimum):
        return True
    if not 0 < len(statistics.level_counts or ()) <= MAX_CLASS_COUNT:
        return False
    is_data = [block > statistics.minimum for block in statistics.samples]
    if count_voxels(is_data) < MIN_FILLED_FRACTION * count_voxels(
        [compute_field_of_view_mask(block) for block in is_data]
    ):
        return False
    # Vessels have a larger surface area than the field boundary, whereas a lumen has a smaller one than its wall.
    return count_value_changes(statistics.samples, is_data, is_data) / 2 > count_contacts(is_data, is_minimum)


def has_nested_background(statistics: MaskStatistics) -> bool:
    """Test whether one value above the minimum surrounds the others, and is thicker than a vessel's wall."""
    if not any((block > statistics.minimum).any() for block in statistics.samples):
        return False
    inner_mode = statistics.remove_minimum().find_mode()
    outer_phase = statistics.select_value(statistics.minimum)
    inner_phase = statistics.select_value(inner_mode)
    remaining_phase = [(block > statistics.minimum) & (block != inner_mode) for block in statistics.samples]
    if count_contacts(remaining_phase, inner_phase) <= count_contacts(remaining_phase, outer_phase):
        return False
    return count_voxels(inner_phase) > count_voxels(remaining_phase) and measure_width(inner_phase) > measure_width(
        remaining_phase
    )
