"""Decide which of a mask's two phases is the vessels."""

import numpy as np

from .geometry import (
    Phase,
    PhaseShape,
    compute_field_of_view_mask,
    count_voxels,
    has_planar_boundary,
    measure_shape,
    measure_width,
)

# The largest volume fractions at which geometry suffices to identify the smaller phase as vessels.
MAX_INVERTED_FRACTION = 0.25  # against the convention that 0 is background
MAX_VESSEL_FRACTION = 0.35  # where no convention applies
MAX_SPARSE_FRACTION = 0.1  # of any shape
MIN_ENCLOSED_FRACTION = 0.7
MAX_BACKGROUND_ENCLOSED_FRACTION = 0.3
MIN_TUBULAR_FRACTION = 0.5
MIN_ELONGATED_FRACTION = 0.5
MIN_TUBULAR_MARGIN = 0.3
MIN_BLANK_CORNER_COUNT = 3  # as rotation leaves; vessels may cover one or two
MIN_BACKGROUND_CORNER_FRACTION = 0.8  # vessels rarely cover so many of the corners of a volume
MIN_UNPADDED_FIELD_FRACTION = 0.85  # of a plane
MIN_FIELD_WIDTH_RATIO = 6.0  # a field's width over its vessels'; a hollow vessel's over its lumen's is less


def is_vessel_high(high_phase: Phase, low_phase: Phase, high_fraction: float, low_is_zero: bool) -> bool | None:
    """Decide whether the vessels are the phase with the higher values.

    Parameters
    ----------
    high_phase, low_phase : sequence of (Z, Y, X) ndarray of bool
        The two phases in the sampled blocks.
    high_fraction : float
        The volume fraction of `high_phase` in the whole mask.
    low_is_zero : bool
        Whether `low_phase` is the conventional background, which needs strong evidence to be overridden.

    Returns
    -------
    bool or None
        None if the geometry supports both interpretations.
    """
    is_minority_high = high_fraction <= 0.5
    if low_is_zero and is_minority_high:
        return True
    minority = high_phase if is_minority_high else low_phase
    majority = low_phase if is_minority_high else high_phase
    minority_fraction = min(high_fraction, 1 - high_fraction)
    minority_shape = measure_shape(minority, majority)
    max_fraction = MAX_INVERTED_FRACTION if low_is_zero else MAX_VESSEL_FRACTION
    if low_is_zero and _has_empty_corners(high_phase):
        return True
    if minority_fraction <= max_fraction and resembles_vessels(minority_shape):
        return is_minority_high
    if minority_fraction <= MAX_SPARSE_FRACTION:
        is_enclosed = minority_shape.enclosed_fraction >= MIN_ENCLOSED_FRACTION
        return is_minority_high if is_enclosed and not low_is_zero else None

    # In a small crop of a wide vessel, the background occurs only along the image border.
    majority_shape = measure_shape(majority, minority)
    is_majority_tubular = majority_shape.tubular_fraction >= minority_shape.tubular_fraction + MIN_TUBULAR_MARGIN
    is_minority_peripheral = minority_shape.vessel_surface_fraction <= MAX_BACKGROUND_ENCLOSED_FRACTION
    if low_is_zero:
        is_majority_vessel = is_minority_peripheral or (is_majority_tubular and not minority_shape.is_thin)
    else:
        is_majority_vessel = is_minority_peripheral and is_majority_tubular
    return not is_minority_high if is_majority_vessel else None


def _has_empty_corners(phase: Phase) -> bool:
    """Test whether `phase` spans the blocks except for their corners. A padded background has a smaller extent."""
    corner_fraction = np.mean([~block[np.ix_([0, -1], [0, -1], [0, -1])] for block in phase])
    field_fraction = np.mean([compute_field_of_view_mask(block).any(axis=0).mean() for block in phase])
    return bool(corner_fraction >= MIN_BACKGROUND_CORNER_FRACTION and field_fraction >= MIN_UNPADDED_FIELD_FRACTION)


def is_inverted_and_padded(high_phase: Phase) -> bool:
    """Test whether the voxels outside `high_phase` are both vessels within its field of view and padding around it."""
    field = [compute_field_of_view_mask(block) for block in high_phase]
    field_size = count_voxels(field)
    has_blank_side = not all(block.any(axis=axes).all() for block in high_phase for axes in ((0, 1), (0, 2), (1, 2)))
    corner_voxels = [block[:, [0, 0, -1, -1], [0, -1, 0, -1]] for block in field]
    blank_corner_count = sum(np.count_nonzero(~corners.any(axis=0)) for corners in corner_voxels)
    has_blank_corners = blank_corner_count >= MIN_BLANK_CORNER_COUNT
    if not (has_blank_side or has_blank_corners) or count_voxels(high_phase) < (1 - MAX_INVERTED_FRACTION) * field_size:
        return False
    low_phase = [field_block & ~block for field_block, block in zip(field, high_phase, strict=True)]
    is_field = MIN_FIELD_WIDTH_RATIO * measure_width(low_phase) <= measure_width(field) or has_planar_boundary(field)
    return is_field and resembles_vessels(measure_shape(low_phase, high_phase))


def resembles_vessels(shape: PhaseShape) -> bool:
    """Test whether `shape` is elongated, enclosed, and tubular or thin, which excludes gaps between wide vessels."""
    is_narrow = shape.tubular_fraction >= MIN_TUBULAR_FRACTION or shape.is_thin
    is_elongated = shape.elongated_fraction >= MIN_ELONGATED_FRACTION
    return shape.enclosed_fraction >= MIN_ENCLOSED_FRACTION and is_elongated and is_narrow
