"""Describe each segment as a possible false positive: a bridge, a spur or an isolated segment."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ...graph.segments import Segments
from ...settings import TraceSettings
from ..geometry import MIN_DISTANCE_UM
from .candidates import BRIDGE, FALSE_SEGMENT_KINDS, ErrorCandidate
from .detection_context import LENGTH_RATIO_OFFSET, DetectionContext
from .error_fixes import remove_segment

JUNCTION_ZONE_RADII = 0.8  # nearer to a junction, the maps show the other vessels
MAX_BOUNDARY_SEGMENT_CENTERLINE = 0.25  # a segment that leaves the traced region is a candidate only below this
MIN_CENTERLINE_CONTRAST = 0.1  # of the part of a bridge that is kept, to its weakest node
MIN_STUB_LENGTH_RADII = 2  # of the kept part, beyond the junction's wall

# A segment's direction at its end is measured over the sum of these.
DIRECTION_DISTANCE_RADII = 2
DIRECTION_DISTANCE_VOXELS = 4


def find_false_segments(context: DetectionContext) -> Iterator[ErrorCandidate]:
    """Yield a candidate for each unedited segment."""
    graph = context.graph
    segments = context.segments
    centerline = context.node_samples.centerline
    other_branch_cosines, continuation_cosines = _compute_junction_cosines(segments, context.voxel_um)
    for segment_index, nodes in enumerate(segments):
        if context.is_edited[nodes[1:-1]].any() or context.is_edited[nodes].all():
            continue
        end_nodes = segments.end_nodes[segment_index]
        arc_lengths = segments.arc_lengths[segments.starts[segment_index] : segments.starts[segment_index + 1]]
        interior_nodes = _find_interior_nodes(context, nodes, arc_lengths)
        leaves_region = context.is_boundary_end[end_nodes].any()
        if leaves_region and centerline[interior_nodes].mean() > MAX_BOUNDARY_SEGMENT_CENTERLINE:
            continue

        radius_um = np.median(graph.radii[interior_nodes])
        features = {
            **_compute_segment_features(context, segment_index, interior_nodes, radius_um),
            "least passing": other_branch_cosines[segment_index].min(),
            "most passing": other_branch_cosines[segment_index].max(),
            "least onward": continuation_cosines[segment_index].min(),
            "most onward": continuation_cosines[segment_index].max(),
            **context.compute_context_features(graph.positions[nodes], radius_um),
        }
        kind = FALSE_SEGMENT_KINDS[int((graph.degrees[end_nodes] == 1).sum())]
        removed_nodes = nodes
        if kind == BRIDGE:
            min_stub_lengths = graph.radii[end_nodes] + MIN_STUB_LENGTH_RADII * radius_um + context.wall_margin_um
            is_interior = np.isin(nodes, interior_nodes)
            removed_nodes = nodes[
                _find_low_confidence_interval(centerline[nodes], is_interior, arc_lengths, min_stub_lengths)
            ]
        features["share"] = len(removed_nodes) / len(nodes)
        points = graph.positions[removed_nodes]
        yield ErrorCandidate(kind, points, features, partial(remove_segment, points))


def _find_interior_nodes(context: DetectionContext, nodes: np.ndarray, arc_lengths: np.ndarray) -> np.ndarray:
    """Return the `nodes` of a segment that are outside its junctions, or else its middle node."""
    graph = context.graph
    end_nodes = nodes[[0, -1]]
    start_zone_um, end_zone_um = np.where(graph.degrees[end_nodes] > 2, JUNCTION_ZONE_RADII * graph.radii[end_nodes], 0)
    is_interior = (arc_lengths >= start_zone_um) & (arc_lengths[-1] - arc_lengths >= end_zone_um)
    if not is_interior.any():
        return nodes[[len(nodes) // 2]]
    return nodes[is_interior]


def _compute_segment_features(
    context: DetectionContext, segment_index: int, interior_nodes: np.ndarray, radius_um: float
) -> dict[str, float]:
    """Compute the features of a segment's shape and of the maps along it."""
    graph = context.graph
    end_nodes = context.segments.end_nodes[segment_index]
    length_um = context.segments.lengths[segment_index]
    chord_length_um = np.linalg.norm(np.subtract(*graph.positions[end_nodes]))
    lumen, wall, centerline = (map_values[interior_nodes] for map_values in context.node_samples)
    return {
        "log length": np.log(max(length_um, context.voxel_um) / (radius_um + context.wall_margin_um)),
        "mean centerline": centerline.mean(),
        "least centerline": centerline.min() ** 0.5,
        "mean lumen": lumen.mean(),
        "least lumen": lumen.min(),
        "most wall": wall.max(),
        "mean wall": wall.mean(),
        "log span": np.log(length_um / (graph.radii[end_nodes].sum() + context.voxel_um) + LENGTH_RATIO_OFFSET),
        "straightness": chord_length_um / max(length_um, MIN_DISTANCE_UM),
        "radius ratio": context.compute_log_radius_ratio(radius_um, graph.radii[end_nodes].min()),
        "tips centerline": context.node_samples.centerline[end_nodes].min(),
    }


def _find_low_confidence_interval(
    centerline: np.ndarray, is_interior: np.ndarray, arc_lengths: np.ndarray, min_stub_lengths: np.ndarray
) -> slice:
    """Return the slice of a bridge's nodes around its minimum `centerline` probability.

    The remainder at either end is included if it is no longer than its entry of `min_stub_lengths`.
    """
    minimum_index = np.where(is_interior, centerline, np.inf).argmin()
    threshold = max(TraceSettings.threshold, centerline[minimum_index] + MIN_CENTERLINE_CONTRAST)
    confident_indices = np.flatnonzero(centerline > threshold)
    first_index = confident_indices[confident_indices < minimum_index].max(initial=0)
    last_index = confident_indices[confident_indices > minimum_index].min(initial=len(arc_lengths) - 1)
    start = first_index if arc_lengths[first_index] > min_stub_lengths[0] else 0
    stop = last_index + 1 if arc_lengths[-1] - arc_lengths[last_index] > min_stub_lengths[1] else None
    return slice(start, stop)


def _compute_junction_cosines(segments: Segments, voxel_um: float) -> tuple[np.ndarray, np.ndarray]:
    """Compute two (S, 2) cosines at the segments' ends, which are 0 except at junctions.

    The first is the maximum over pairs of the other branches, and the second over the segment's continuations.
    """
    directions = _compute_end_directions(segments, voxel_um).reshape(-1, 3)
    end_nodes = segments.end_nodes.ravel()
    other_branch_cosines = np.zeros(len(end_nodes))
    continuation_cosines = np.zeros(len(end_nodes))
    order = np.argsort(end_nodes)
    for branches in np.split(order, np.flatnonzero(np.diff(end_nodes[order])) + 1):
        if len(branches) <= 2:
            continue
        cosines = -directions[branches] @ directions[branches].T
        for row, branch in enumerate(branches):
            continuation_cosines[branch] = cosines[row].max()
            other_branch_cosines[branch] = np.delete(np.delete(cosines, row, axis=0), row, axis=1).max()
    return other_branch_cosines.reshape(-1, 2), continuation_cosines.reshape(-1, 2)


def _compute_end_directions(segments: Segments, voxel_um: float) -> np.ndarray:
    """Compute the (S, 2, 3) unit vectors from each end of a segment into it."""
    graph = segments.graph
    directions = np.zeros((len(segments), 2, 3))
    for segment_index, nodes in enumerate(segments):
        for side, chain in enumerate((nodes, nodes[::-1])):
            offsets = graph.positions[chain] - graph.positions[chain[0]]
            distances = np.linalg.norm(offsets, axis=1).clip(MIN_DISTANCE_UM)
            distance_errors = (
                distances - DIRECTION_DISTANCE_RADII * graph.radii[chain[0]] - DIRECTION_DISTANCE_VOXELS * voxel_um
            )
            nearest_index = np.abs(distance_errors).argmin()
            directions[segment_index, side] = offsets[nearest_index] / distances[nearest_index]
    return directions
