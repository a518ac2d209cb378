"""Detect false junctions: four branches that pair into two vessels that only cross."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ...graph.graph import Graph
from ..geometry import MIN_DISTANCE_UM
from ..junctions import BranchPair, find_junction_branches, find_short_bridges, pair_collinear_branches
from ..operations import get_edited_mask
from .candidates import CROSSING, ErrorCandidate
from .detection_context import DetectionContext
from .error_fixes import CROSSING_BRANCH_COUNT, find_node_at, separate_crossing

# A junction is analyzed in the subgraph within the sum of these.
SUBGRAPH_RADII = 8
SUBGRAPH_VOXELS = 14

CHORD_SAMPLE_COUNT = 9
CLEARANCE_SAMPLE_COUNT = 7
MAX_RELATIVE_CLEARANCE = 2  # the distance of the two centerlines over the sum of their radii


def find_crossings(context: DetectionContext) -> Iterator[ErrorCandidate]:
    """Yield a candidate for each unedited junction of four branches, including two bifurcations with a short bridge."""
    graph = context.graph
    bridge_nodes = context.segments.end_nodes[find_short_bridges(context.segments, context.voxel_um), 0]
    for node in {*np.flatnonzero(graph.degrees == CROSSING_BRANCH_COUNT).tolist(), *bridge_nodes.tolist()}:
        position = graph.positions[node]
        radius_um = graph.radii[node]
        search_radius_um = SUBGRAPH_RADII * radius_um + SUBGRAPH_VOXELS * context.voxel_um
        neighbors = context.tree.query_ball_point(position, search_radius_um)
        subgraph = graph.with_edges(graph.edges[np.isin(graph.edges, neighbors).any(axis=1)])
        subgraph_node = find_node_at(subgraph, position) or 0
        core_mask, branch_nodes = find_junction_branches(subgraph, subgraph_node, context.voxel_um)
        is_edited = get_edited_mask(subgraph)[subgraph.edges[core_mask]].any()
        if len(set(branch_nodes)) != CROSSING_BRANCH_COUNT or is_edited:
            continue
        pairs = pair_collinear_branches(subgraph, core_mask, branch_nodes)
        features = _compute_crossing_features(context, subgraph, pairs, radius_um)
        points = np.insert(subgraph.positions[[*pairs[0].nodes, *pairs[1].nodes]], 2, position, axis=0)
        yield ErrorCandidate(CROSSING, points, features, partial(separate_crossing, position, context.voxel_um))


def _compute_crossing_features(
    context: DetectionContext, graph: Graph, pairs: list[BranchPair], radius_um: float
) -> dict[str, float]:
    """Compute the features of the two straight chords that would replace a junction."""
    node_pairs = np.array([pair.nodes for pair in pairs])
    radii = graph.radii[node_pairs]
    fractions = np.linspace(0, 1, CHORD_SAMPLE_COUNT)[:, None]
    chords = graph.positions[node_pairs[:, :1]] + fractions * np.diff(graph.positions[node_pairs], axis=1)
    distances = np.linalg.norm(chords[0][:, None] - chords[1], axis=2)
    first_index, second_index = np.unravel_index(distances.argmin(), distances.shape)
    nearest_points = np.array([chords[0][first_index], chords[1][second_index]])
    clearance_samples = context.sample_maps(np.linspace(nearest_points[0], nearest_points[1], CLEARANCE_SAMPLE_COUNT))
    chord_vectors = chords[:, -1] - chords[:, 0]
    return {
        "bend": (pairs[0].cost + pairs[1].cost) ** 0.5,
        "apart": min(distances.min() / radii.mean(axis=1).sum(), MAX_RELATIVE_CLEARANCE),
        "least centerline": clearance_samples.centerline.min() ** 0.5,
        "most wall": clearance_samples.wall.max(),
        "centerline through": context.sample_maps(chords).centerline.min(),
        "along": abs(np.dot(*chord_vectors)) / np.linalg.norm(chord_vectors, axis=1).clip(MIN_DISTANCE_UM).prod(),
        "radius mismatch": np.abs(np.diff(np.log(radii + context.radius_offset_um))).max(),
        **context.compute_context_features(nearest_points, radius_um),
    }
