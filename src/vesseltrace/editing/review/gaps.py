"""Detect gaps: an end that faces another end or the side of a vessel."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csgraph

from ...tracing.refinement import compute_tangents
from ..geometry import MIN_DISTANCE_UM
from .candidates import GAP, ErrorCandidate
from .detection_context import LENGTH_RATIO_OFFSET, DetectionContext, MapSamples
from .error_fixes import join_nodes

# The distance from an end to its target's wall is less than the sum of these.
MAX_GAP_RADII = 3
MAX_GAP_VOXELS = 16

MIN_FACING_COSINE = 0.3
MIN_DETOUR_RATIO = 2  # of the distance through the graph to the gap's length plus its width
MAX_LOOP_LENGTH_RATIO = 3  # to the distance of the furthest neighbor; it limits the search through the graph
PROFILE_SAMPLE_COUNT = 12

# Weights in a target's score, in which the facing cosine and the map values have a weight of 1.
RECIPROCAL_FACING_WEIGHT = 0.7
DISTANCE_WEIGHT = 0.4

MIN_RELATIVE_DISTANCE = 0.2  # keeps its logarithm finite


@dataclass(frozen=True)
class _Target:
    """The node to which an end may be joined."""

    node: int
    distance_um: float
    width_um: float  # the sum of both radii and the wall margin
    direction: np.ndarray
    facing_cosine: float  # between the end's tangent and the gap
    reciprocal_cosine: float  # the same for the target, or 0 if it is not an end
    closes_loop: bool
    profile: MapSamples  # along the gap


def find_gaps(context: DetectionContext) -> Iterator[ErrorCandidate]:
    """Yield at most one candidate for each free end, and one for each pair of ends."""
    graph = context.graph
    segments = context.segments
    tangents = compute_tangents(graph)
    segment_lengths = np.zeros(len(graph))
    segment_lengths[segments.end_nodes.T] = segments.lengths
    mean_centerline_probabilities = np.zeros(len(graph))
    mean_centerline_probabilities[segments.end_nodes.T] = segments.average_by_segment(context.node_samples.centerline)

    joined_ends = set()
    for end_node in graph.ends[~context.is_boundary_end[graph.ends]].tolist():
        target = _find_gap_target(context, end_node, tangents)
        if target is None or target.node in joined_ends:
            continue
        joined_ends.add(end_node)
        radius_um = graph.radii[end_node]
        points = graph.positions[[end_node, target.node]]
        features = {
            "log distance": np.log(max(target.distance_um / target.width_um, MIN_RELATIVE_DISTANCE)),
            "facing": target.facing_cosine if target.distance_um > radius_um else 1.0,
            "facing back": target.reciprocal_cosine,
            "least lumen": target.profile.lumen.min(),
            "mean lumen": target.profile.lumen.mean(),
            "least centerline": target.profile.centerline.min() ** 0.5,
            "most wall": target.profile.wall.max(),
            "mean centerline": target.profile.centerline.mean() ** 0.5,
            "to an end": float(graph.degrees[target.node] == 1),
            "radius ratio": context.compute_log_radius_ratio(graph.radii[target.node], radius_um),
            "across": 1 - abs(target.direction @ tangents[target.node]),
            "closes a loop": float(target.closes_loop),
            "log stem": np.log(segment_lengths[end_node] / target.width_um + LENGTH_RATIO_OFFSET),
            "stem centerline": mean_centerline_probabilities[end_node],
            **context.compute_context_features(points, radius_um),
        }
        yield ErrorCandidate(
            GAP,
            np.insert(points, 1, points.mean(axis=0), axis=0),
            features,
            partial(join_nodes, context.image_context, points),
            is_near_miss=bool(target.distance_um < radius_um and context.is_edited[[end_node, target.node]].any()),
        )


def _find_gap_target(context: DetectionContext, end_node: int, tangents: np.ndarray) -> _Target | None:
    """Find the highest-scoring node along the tangent of `end_node` that no short graph path connects to it."""
    graph = context.graph
    position = graph.positions[end_node]
    radius_um = graph.radii[end_node]
    max_gap_um = MAX_GAP_RADII * radius_um + MAX_GAP_VOXELS * context.voxel_um
    nodes = np.array(context.tree.query_ball_point(position, max_gap_um + graph.radii.max()))
    offsets = graph.positions[nodes] - position
    distances = np.linalg.norm(offsets, axis=1).clip(MIN_DISTANCE_UM)
    max_path_length_um = MAX_LOOP_LENGTH_RATIO * distances.max()
    path_lengths = csgraph.dijkstra(graph.weighted_adjacency, indices=end_node, limit=max_path_length_um)[nodes]
    directions = offsets / distances[:, None]
    facing_cosines = directions @ tangents[end_node]
    widths = radius_um + graph.radii[nodes] + context.wall_margin_um

    is_eligible = path_lengths > MIN_DETOUR_RATIO * (distances + widths)
    is_eligible &= distances < max_gap_um + graph.radii[nodes]
    is_eligible &= (facing_cosines > MIN_FACING_COSINE) | (distances < radius_um)
    if not is_eligible.any():
        return None
    nodes, distances, directions, facing_cosines, widths, path_lengths = (
        node_values[is_eligible] for node_values in (nodes, distances, directions, facing_cosines, widths, path_lengths)
    )

    reciprocal_cosines = np.where(graph.degrees[nodes] == 1, -(directions * tangents[nodes]).sum(axis=1), 0.0)
    fractions = np.linspace(0, 1, PROFILE_SAMPLE_COUNT)
    profiles = context.sample_maps(position + fractions[:, None, None] * directions * distances[:, None])
    scores = (
        facing_cosines
        + RECIPROCAL_FACING_WEIGHT * reciprocal_cosines
        + profiles.lumen.min(axis=0)
        + profiles.centerline.mean(axis=0)
        - DISTANCE_WEIGHT * distances / widths
    )
    best_index = scores.argmax()
    return _Target(
        node=int(nodes[best_index]),
        distance_um=distances[best_index],
        width_um=widths[best_index],
        direction=directions[best_index],
        facing_cosine=facing_cosines[best_index],
        reciprocal_cosine=reciprocal_cosines[best_index],
        closes_loop=np.isfinite(path_lengths[best_index]),
        profile=MapSamples(*(node_values[:, best_index] for node_values in profiles)),
    )
