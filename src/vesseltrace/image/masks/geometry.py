"""Shape statistics that distinguish vessels from background and from padding.

A phase is a set of voxels, given as one boolean (Z, Y, X) array for each sampled block.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

Phase = Sequence[np.ndarray]

MIN_ELONGATION = 5.0  # a component's length over the phase's width
MAX_THIN_WIDTH_FRACTION = 1 / 12  # of the field's shorter side
PLANAR_PATCH_SIZE = 12  # voxels
MIN_NOISE_VOXELS = 50
MAX_ISOLATED_FRACTION = 0.3  # of labeled voxels, those with no equal neighbor
MAX_SKELETON_FRACTION = 0.08  # of the volume; only a skeleton or noise has as many edges as voxels
MAX_CHANGED_FACE_FRACTION = 0.55


@dataclass(frozen=True)
class PhaseShape:
    """The shape of a phase. A voxel is enclosed along an axis if the other phase is on both sides of it.

    Parameters
    ----------
    enclosed_fraction : float
        Of its voxels, those enclosed along at least one axis.
    tubular_fraction : float
        Of its voxels, those enclosed along at least two axes, as a tube's are in 3D.
    elongated_fraction : float
        Of its voxels, those in long connected components.
    vessel_surface_fraction : float
        Of its surface voxels, those that are enclosed and in long components.
    is_thin : bool
        Whether its mean width is small relative to the field.
    """

    enclosed_fraction: float
    tubular_fraction: float
    elongated_fraction: float
    vessel_surface_fraction: float
    is_thin: bool


def iterate_neighbors(first_block: np.ndarray, second_block: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield views that pair each voxel of `first_block` with its neighbor in `second_block`, in all six directions."""
    for axis in range(3):
        leading_axes = (slice(None),) * axis
        lower_slices = (*leading_axes, slice(None, -1))
        upper_slices = (*leading_axes, slice(1, None))
        yield first_block[lower_slices], second_block[upper_slices]
        yield first_block[upper_slices], second_block[lower_slices]


def count_voxels(phase: Phase) -> int:
    """Count the voxels of a phase."""
    return sum(int(np.count_nonzero(block)) for block in phase)


def count_contacts(first_phase: Phase, second_phase: Phase) -> int:
    """Count the voxel faces between two disjoint phases."""
    pairs = (pair for blocks in zip(first_phase, second_phase, strict=True) for pair in iterate_neighbors(*blocks))
    return sum(int(np.count_nonzero(voxels & neighbors)) for voxels, neighbors in pairs)


def count_value_changes(samples: Sequence[np.ndarray], first_phase: Phase, second_phase: Phase) -> int:
    """Count the faces from a voxel of `first_phase` to one of `second_phase` with a different value in `samples`."""
    change_count = 0
    for block, first_block, second_block in zip(samples, first_phase, second_phase, strict=True):
        pairs = zip(iterate_neighbors(block, block), iterate_neighbors(first_block, second_block), strict=True)
        for (values, neighbor_values), (is_first, is_second) in pairs:
            change_count += int(np.count_nonzero(is_first & is_second & (values != neighbor_values)))
    return change_count


def is_noise(samples: Sequence[np.ndarray], phase: Phase) -> bool:
    """Test whether the values of `samples` within `phase` are noise, with no constant-valued regions or lines."""
    voxel_count = count_voxels(phase)
    if voxel_count < MIN_NOISE_VOXELS:
        return False
    is_finite = [np.isfinite(block) for block in samples]
    if voxel_count > MAX_SKELETON_FRACTION * count_voxels(is_finite):
        face_count = 2 * np.count_nonzero(np.array(samples[0].shape) > 1) * voxel_count
        return bool(count_value_changes(samples, phase, is_finite) > MAX_CHANGED_FACE_FRACTION * face_count)
    isolated_count = 0
    for block, phase_block in zip(samples, phase, strict=True):
        padded_block = np.pad(block.astype(np.float32), 1, constant_values=np.nan)
        indices = np.flatnonzero(np.pad(phase_block, 1))
        strides = padded_block[0].size, padded_block.shape[2], 1
        is_isolated = np.ones(len(indices), bool)
        for offset in itertools.product((-1, 0, 1), repeat=3):
            if any(offset):
                is_isolated &= padded_block.take(indices + np.dot(offset, strides)) != padded_block.take(indices)
        isolated_count += int(is_isolated.sum())
    return isolated_count > MAX_ISOLATED_FRACTION * voxel_count


def find_surface(block: np.ndarray, other_block: np.ndarray) -> np.ndarray:
    """Select the voxels of `block` that share a face with `other_block`."""
    is_adjacent = np.zeros_like(block)
    for target, neighbors in iterate_neighbors(is_adjacent, other_block):
        target |= neighbors
    return block & is_adjacent


def fill_between(mask: np.ndarray, axis: int) -> np.ndarray:
    """Select the voxels from the first to the last True of each line of `mask` along `axis`."""
    is_after = np.logical_or.accumulate(mask, axis=axis)
    is_before = np.flip(np.logical_or.accumulate(np.flip(mask, axis=axis), axis=axis), axis=axis)
    return is_after & is_before


def compute_field_of_view_mask(block: np.ndarray) -> np.ndarray:
    """Return the field-of-view mask: the filled outline of the z projection of `block`, in each nonempty plane."""
    projection = np.any(block, axis=0)
    outline = fill_between(projection, 0) | fill_between(projection, 1)
    return block.any(axis=(1, 2), keepdims=True) & outline


def measure_width(phase: Phase) -> float:
    """Measure a phase's mean run length in voxels, along y or x, whichever is shorter."""
    edge_count = max(count_voxels([np.diff(block, axis=axis) for block in phase]) for axis in (1, 2))
    return 2 * count_voxels(phase) / max(edge_count, 1)


def has_planar_boundary(phase: Phase) -> bool:
    """Test whether a phase is bounded mostly by planes normal to y or x, as padding is. True if it has no such faces.

    Faces normal to z are ignored, because a large z step flattens the top of any wide vessel.
    """
    face_count = 0
    planar_count = 0
    for block in phase:
        for axis in (1, 2):
            faces = np.diff(block, axis=axis)
            if not faces.any():
                continue
            patch_shape = np.minimum(faces.shape, PLANAR_PATCH_SIZE)
            patch_shape[axis] = 1
            cores = ndimage.minimum_filter(faces, patch_shape, mode="constant")
            face_count += int(np.count_nonzero(faces))
            planar_count += int(np.count_nonzero(faces & ndimage.maximum_filter(cores, patch_shape)))
    return bool(planar_count >= face_count / 2)


def measure_shape(phase: Phase, other_phase: Phase) -> PhaseShape:
    """Measure the shape of `phase` against `other_phase`. Voxels in neither have no data."""
    width_voxels = measure_width(phase)
    voxel_counts: Counter[str] = Counter()
    for block, other_block in zip(phase, other_phase, strict=True):
        enclosing_axes = np.zeros(block.shape, np.uint8)
        for axis in range(3):
            enclosing_axes += block & fill_between(other_block, axis)
        is_enclosed = enclosing_axes > 0
        is_elongated = _find_elongated_components(block, width_voxels)
        surface = find_surface(block, other_block)
        voxel_counts["enclosed"] += count_voxels([is_enclosed])
        voxel_counts["tubular"] += count_voxels([enclosing_axes > 1])
        voxel_counts["elongated"] += count_voxels([is_elongated])
        voxel_counts["surface"] += count_voxels([surface])
        voxel_counts["vessel_surface"] += count_voxels([surface & is_enclosed & is_elongated])
    voxel_count = max(count_voxels(phase), 1)
    field_size = min(min(block.shape[1:]) for block in phase)
    return PhaseShape(
        enclosed_fraction=voxel_counts["enclosed"] / voxel_count,
        tubular_fraction=voxel_counts["tubular"] / voxel_count,
        elongated_fraction=voxel_counts["elongated"] / voxel_count,
        vessel_surface_fraction=voxel_counts["vessel_surface"] / max(voxel_counts["surface"], 1),
        is_thin=width_voxels <= MAX_THIN_WIDTH_FRACTION * field_size,
    )


def _find_elongated_components(block: np.ndarray, width_voxels: float) -> np.ndarray:
    """Select the connected components that are several times longer than `width_voxels`, or that span the field."""
    labels, _ = ndimage.label(block, np.ones((3, 3, 3)))
    lengths = [max(axis.stop - axis.start for axis in box) for box in ndimage.find_objects(labels)]
    min_length = min(MIN_ELONGATION * width_voxels, min(block.shape[1:]))
    return (np.array([-1, *lengths]) >= min_length)[labels]
