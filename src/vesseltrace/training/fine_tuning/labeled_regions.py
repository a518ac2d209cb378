"""Find the labels of an annotation as small regions, and select some of them for validation."""

import math
import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ...errors import InputError
from ...graph.graph import Graph
from ...graph.rasterization import compute_signed_distance
from ...image.grid import Grid, Region, split_into_blocks, to_global_region
from ...image.labels import BACKGROUND, CENTERLINE, LABEL_LEGEND
from ..annotation import Annotation

# The bits of `LabeledRegion.label_flags`.
POSITIVE = 1
NEGATIVE = 2
USER_LABELED = 4

CELL_SHAPE_VOXELS = np.array([1, 8, 8])  # on the input grid; labels in adjacent cells form one region
MAX_REGION_SHAPE_CELLS = (12, 16, 16)
SPLIT_REGION_SHAPE_CELLS = (8, 8, 8)  # of the parts of a larger region, such as a painted plane
FINGERPRINT_REGION = (slice(64), slice(256))  # of the middle plane; it determines the stored keys

# These apply to each class.
VALIDATION_FRACTION = 0.1
MIN_VALIDATION_REGION_COUNT = 2
MAX_VALIDATION_REGION_COUNT = 12
MIN_REGIONS_PER_VALIDATION_REGION = 3


@dataclass(frozen=True)
class LabeledRegion:
    """The bounding region of a stroke, a correction, or a part of a larger label."""

    annotation_index: int
    region: Region  # on the annotation's grid
    label_flags: int  # a bitwise OR of POSITIVE, NEGATIVE and USER_LABELED
    key: int  # a hash of the image and the position, which other labels rarely change; `Card.learned` stores it

    @property
    def is_user_labeled(self) -> bool:
        """Whether `label_flags` includes `USER_LABELED`, which model-generated labels lack."""
        return bool(self.label_flags & USER_LABELED)


def find_labeled_regions(annotation: Annotation, annotation_index: int, input_grid: Grid) -> list[LabeledRegion]:
    """Group an annotation's labels into connected regions of limited size.

    Parameters
    ----------
    annotation : Annotation
        The image and its labels.
    annotation_index : int
        Its index in the dataset.
    input_grid : Grid
        The grid on which the network reads the image.

    Returns
    -------
    list of LabeledRegion
        The user's regions first.
    """
    grid = annotation.grid
    cell_shape = np.round(CELL_SHAPE_VOXELS * input_grid.spacing / grid.spacing).astype(int).clip(1)
    cell_flags = _compute_cell_flags(annotation, cell_shape)
    image_sample = annotation.channels[0][grid.shape[0] // 2, *FINGERPRINT_REGION]
    image_hash = zlib.crc32(np.ascontiguousarray(image_sample).data)
    labeled_regions = []
    for author_flag in (USER_LABELED, 0):
        author_cell_flags = np.where(cell_flags & USER_LABELED == author_flag, cell_flags, 0)
        for cell_region, label_flags in _find_connected_regions(author_cell_flags):
            region = tuple(
                slice(axis.start * cell_size, min(axis.stop * cell_size, size))
                for axis, cell_size, size in zip(cell_region, cell_shape.tolist(), grid.shape, strict=True)
            )
            z, y, x = (axis.start for axis in cell_region)
            key = zlib.crc32(f"[{z}, {y}, {x}]".encode(), image_hash)
            labeled_regions.append(LabeledRegion(annotation_index, region, label_flags, key))
    return labeled_regions


def select_validation_regions(regions: Sequence[LabeledRegion], learned_keys: Collection[int]) -> list[LabeledRegion]:
    """Select user-labeled regions of each class whose keys are not in `learned_keys`; none if there are too few."""
    validation_regions: list[LabeledRegion] = []
    for class_flag in (POSITIVE, NEGATIVE):
        class_regions = [
            region for region in regions if region.label_flags & class_flag and region not in validation_regions
        ]
        user_regions = [region for region in class_regions if region.is_user_labeled]
        user_regions.sort(key=lambda region: region.key)
        region_count = min(
            max(math.ceil(VALIDATION_FRACTION * len(user_regions)), MIN_VALIDATION_REGION_COUNT),
            MAX_VALIDATION_REGION_COUNT,
            len(class_regions) // MIN_REGIONS_PER_VALIDATION_REGION,
        )
        validation_regions += [region for region in user_regions if region.key not in learned_keys][:region_count]
    return validation_regions if len(validation_regions) >= 2 * MIN_VALIDATION_REGION_COUNT else []


def _compute_cell_flags(annotation: Annotation, cell_shape: np.ndarray) -> np.ndarray:
    """Return the label flags of each cell of `cell_shape` voxels."""
    cell_grid = annotation.grid.rescale((1 / cell_shape).tolist())
    cell_flags = np.zeros(cell_grid.shape, np.uint8)
    _add_label_flags(cell_flags, annotation, cell_shape)

    def find_cells_near(graph: Graph, max_distance_um: float = cell_grid.spacing[2]) -> np.ndarray:
        return compute_signed_distance(graph, cell_grid, max_distance_um).distance < max_distance_um

    is_traced = find_cells_near(annotation.traced)
    cell_flags[is_traced] |= POSITIVE | USER_LABELED
    if len(annotation.deleted):
        # Moving a vessel deletes its old edges, which must not produce background labels at its position.
        is_in_vessel = find_cells_near(Graph.union([annotation.traced, annotation.found]), max_distance_um=0)
        cell_flags[find_cells_near(annotation.deleted) & ~is_traced & ~is_in_vessel] |= NEGATIVE | USER_LABELED
    if annotation.complete:
        cell_flags[find_cells_near(annotation.found)] |= POSITIVE
        cell_flags[cell_flags == 0] = NEGATIVE | USER_LABELED if annotation.user_labeled.complete else NEGATIVE
    return cell_flags


def _add_label_flags(cell_flags: np.ndarray, annotation: Annotation, cell_shape: np.ndarray) -> None:
    """Validate the painted labels plane by plane, and add their flags to `cell_flags` in place."""
    if annotation.labels is None:
        return
    for z in range(annotation.grid.shape[0]):
        labels = np.asarray(annotation.labels[z])
        if not labels.any():
            continue
        invalid_labels = labels[(labels < 0) | (labels > CENTERLINE) | (labels != np.round(labels))]
        if len(invalid_labels):
            raise InputError(f"The labels of {annotation.name} must be {LABEL_LEGEND}, but one is {invalid_labels[0]}.")
        flags = np.where(labels == BACKGROUND, NEGATIVE | USER_LABELED, POSITIVE | USER_LABELED).astype(np.uint8)
        if annotation.filled is not None:
            flags[np.asarray(annotation.filled[z], bool)] &= POSITIVE | NEGATIVE
        flags[labels == 0] = 0
        for axis in (0, 1):
            cell_starts = np.arange(0, flags.shape[axis], cell_shape[axis + 1])
            flags = np.bitwise_or.reduceat(flags, cell_starts, axis=axis)
        cell_flags[z // cell_shape[0]] |= flags


def _find_connected_regions(cell_flags: np.ndarray) -> Iterator[tuple[Region, int]]:
    """Yield the region and the combined flags of each connected component, or of each part of a large one."""
    component_labels, _ = ndimage.label(cell_flags, np.ones((3, 3, 3)))
    for component_label, region in enumerate(ndimage.find_objects(component_labels), start=1):
        component_flags = np.where(component_labels[region] == component_label, cell_flags[region], 0)
        is_too_large = np.greater(component_flags.shape, MAX_REGION_SHAPE_CELLS).any()
        block_shape = SPLIT_REGION_SHAPE_CELLS if is_too_large else MAX_REGION_SHAPE_CELLS
        for block in split_into_blocks(component_flags.shape, block_shape):
            label_flags = int(np.bitwise_or.reduce(component_flags[block], axis=None))
            if label_flags:
                yield to_global_region(block, region), label_flags
