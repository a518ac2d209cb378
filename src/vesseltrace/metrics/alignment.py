"""Transform a result and its ground truth to one coordinate frame, using the positions stored in their files."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from ..errors import InputError
from ..graph.graph import Graph
from ..graph.regions import is_in_box
from ..image.grid import (
    Region,
    Spacing,
    get_region_shape,
    intersect_regions,
    make_full_region,
    to_local_region,
    validate_spacing,
)
from ..image.stack import Stack
from ..pipeline import Extraction, trace_mask
from .evaluation import validate_mask_size

MAX_LATTICE_ERROR_VOXELS = 0.25
MAX_REFERENCE_POINT_COUNT = 10**6
IGNORE_POSITIONS_ADVICE = "If their voxels correspond index by index, add --ignore-positions."

Result = Extraction | Graph | np.ndarray
Truth = Graph | np.ndarray


@dataclass(frozen=True)
class LatticeTransform:
    """The mapping of the truth's voxels to the result's: a permutation of axes, flips and a translation."""

    axis_order: tuple[int, ...]  # the truth's axis along each of the result's
    flipped_axes: tuple[int, ...]  # those of the result's axes along which the truth is reversed
    region: Region  # the truth's extent in the result's indices, which may be negative

    def reorient_mask(self, true_mask: np.ndarray) -> np.ndarray:
        """Return a view of `true_mask` with the result's axis order and directions."""
        return np.flip(true_mask.transpose(self.axis_order), self.flipped_axes)


def find_lattice_transform(result: Stack, truth: Stack) -> LatticeTransform | None:
    """Find how the truth's voxels map to the result's, from the affines of both.

    Returns
    -------
    LatticeTransform or None
        None if a file states no position, so that voxels correspond by their indices.

    Raises
    ------
    InputError
        If the voxel lattices differ, or the stated positions are implausible.
    """
    if result.affine is None or truth.affine is None:
        return None
    result_to_world = result.affine.copy()
    if result.spacing and truth.spacing:  # the files may use different units
        result_to_world[:3] *= _get_unit_um(result) / _get_unit_um(truth)
    truth_to_result = np.linalg.solve(result_to_world, truth.affine)[:3]
    integer_affine = truth_to_result.round().astype(int)
    errors_voxels = np.abs(truth_to_result - integer_affine) @ [*truth.shape, 1]
    rotation = integer_affine[:, :3]
    if errors_voxels.max() > MAX_LATTICE_ERROR_VOXELS or not np.array_equal(rotation @ rotation.T, np.eye(3)):
        if _has_default_affine(result) or _has_default_affine(truth):
            return None
        raise InputError(
            "Their headers put the voxels at different positions (size, orientation or origin)."
            f" Resample one onto the other. {IGNORE_POSITIONS_ADVICE}"
        )

    corners = np.array([integer_affine @ [0, 0, 0, 1], integer_affine @ [*np.subtract(truth.shape, 1), 1]])
    true_region = tuple(map(slice, corners.min(axis=0).tolist(), (corners.max(axis=0) + 1).tolist()))
    result_region = make_full_region(result.shape)
    if not intersect_regions(true_region, result_region):
        raise InputError(f"Their headers specify regions that don't overlap. {IGNORE_POSITIONS_ADVICE}")
    has_zero_origin = not result.affine[:3, 3].any() or not truth.affine[:3, 3].any()
    if has_zero_origin and result.shape == truth.shape and true_region != result_region:
        raise InputError(
            f"Both have shape {result.shape} but cover different regions, and an origin of 0 may be unset."
            f" Crop both to the region that they share. {IGNORE_POSITIONS_ADVICE}"
        )
    axis_order = tuple(np.abs(rotation).argmax(axis=1).tolist())
    flipped_axes = tuple(np.flatnonzero(rotation.sum(axis=1) < 0).tolist())
    return LatticeTransform(axis_order, flipped_axes, true_region)


def align_masks(
    result: Result, result_shape: tuple[int, ...], true_mask: np.ndarray, transform: LatticeTransform
) -> tuple[Result, np.ndarray]:
    """Crop or pad `result` and `true_mask` to a common grid: the traced image's, or both masks' bounding box."""
    result_region = make_full_region(result_shape)
    common_region = result_region
    if isinstance(result, np.ndarray):
        common_region = tuple(
            slice(min(result_axis.start, true_axis.start), max(result_axis.stop, true_axis.stop))
            for result_axis, true_axis in zip(result_region, transform.region, strict=True)
        )
        validate_mask_size(get_region_shape(common_region))
        result = _crop_or_pad_mask(result, result_region, common_region)
    return result, _crop_or_pad_mask(transform.reorient_mask(true_mask), transform.region, common_region)


def align_graphs(
    result: Result,
    truth: Truth,
    result_offset_um: np.ndarray | None,
    true_offset_um: np.ndarray | None,
    spacing: Spacing | None,
) -> tuple[Result, Truth]:
    """Translate the graphs of tiles by the origins that their SWC files state.

    Parameters
    ----------
    result, truth
        Each is a graph or a (Z, Y, X) mask. The result may be an extraction.
    result_offset_um, true_offset_um : (3,) ndarray or None
        A graph's origin in its stack, or None if its file doesn't state it.
    spacing : (z, y, x) or None
        The voxel size of a mask in µm.
    """
    if isinstance(result, Graph) and result_offset_um is not None:
        if isinstance(truth, Graph) and true_offset_um is not None:
            return result.translate(result_offset_um), truth.translate(true_offset_um)
        return _select_coordinate_frame(result, result_offset_um, _sample_vessel_points(truth, spacing)), truth
    if isinstance(truth, Graph) and true_offset_um is not None:
        return result, _select_coordinate_frame(truth, true_offset_um, _sample_vessel_points(result, spacing))
    return result, truth


def crop_centerlines(vessels: Result, box: np.ndarray, spacing: Spacing | None) -> Graph:
    """Return the edges of `vessels` whose midpoints are in the (2, 3) `box` in µm. A mask is traced first."""
    if isinstance(vessels, Extraction):
        graph = vessels.graph
    elif isinstance(vessels, Graph):
        graph = vessels
    else:
        graph = trace_mask(vessels, spacing)
    return graph.with_edges(graph.edges[is_in_box(box, graph.positions[graph.edges].mean(axis=1))])


def clear_mask_outside(mask: np.ndarray, box: np.ndarray, spacing: Spacing | None) -> np.ndarray:
    """Return a copy of the (Z, Y, X) boolean `mask` that is False outside the (2, 3) `box` in µm."""
    first_indices, stop_indices = np.ceil(box / validate_spacing(spacing)).clip(0, mask.shape).astype(int)
    region = tuple(map(slice, first_indices, stop_indices))
    return _crop_or_pad_mask(mask[region], region, make_full_region(mask.shape))


def _crop_or_pad_mask(mask: np.ndarray, region: Region, target_region: Region) -> np.ndarray:
    """Crop or pad a boolean mask that covers `region`, so that it covers `target_region`."""
    target_mask = np.zeros(get_region_shape(target_region), bool)
    overlap = intersect_regions(region, target_region)
    if overlap:
        target_mask[to_local_region(overlap, target_region)] = mask[to_local_region(overlap, region)]
    return target_mask


def _select_coordinate_frame(tile_graph: Graph, offset_um: np.ndarray, reference_points: np.ndarray) -> Graph:
    """Return `tile_graph` in tile or stack coordinates, whichever is closer to the (N, 3) `reference_points`.

    The two origins are at least one tile apart, so only one candidate matches a file that stores no origin.
    """
    if not offset_um.any() or not len(tile_graph) or not len(reference_points):
        return tile_graph
    tree = KDTree(reference_points)

    def compute_mean_distance(graph: Graph) -> float:
        distances, _ = tree.query(graph.positions)
        return distances.mean()

    return min(tile_graph, tile_graph.translate(offset_um), key=compute_mean_distance)


def _sample_vessel_points(vessels: Result, spacing: Spacing | None) -> np.ndarray:
    """Return (N, 3) points on the vessels, in µm."""
    if isinstance(vessels, Extraction):
        return vessels.graph.positions
    if isinstance(vessels, Graph):
        return vessels.positions
    flat_indices = np.flatnonzero(vessels)
    stride = len(flat_indices) // MAX_REFERENCE_POINT_COUNT + 1
    voxel_indices = np.column_stack(np.unravel_index(flat_indices[::stride], vessels.shape))
    return voxel_indices * np.array(validate_spacing(spacing))


def _get_unit_um(stack: Stack) -> float:
    """Return the length in µm of one unit of the stack's affine."""
    assert stack.affine is not None
    assert stack.spacing is not None
    return stack.spacing[2] / float(np.linalg.norm(stack.affine[:3, 2]))


def _has_default_affine(stack: Stack) -> bool:
    """Return whether `stack.affine` is the identity, which writers store if no transform is specified."""
    return stack.affine is not None and np.array_equal(np.abs(stack.affine[:3]), np.eye(4)[[2, 1, 0]])
