"""Detect missed vessels: segments that a much lower threshold traces outside the graph's vessels."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ...graph.graph import Graph
from ...graph.segments import Segments
from ...settings import TraceSettings
from ...tracing.tracer import trace_maps
from .candidates import MISSED_VESSEL, ErrorCandidate
from .detection_context import DetectionContext
from .error_fixes import add_vessel

LOW_THRESHOLD_SETTINGS = TraceSettings(threshold=0.1)
MIN_LENGTH_VOXELS = 4  # in addition to the vessel's radius


def find_missed_vessels(context: DetectionContext) -> Iterator[ErrorCandidate]:
    """Yield a candidate for each low-threshold segment that is neither short nor a ring. It requires maps."""
    if not context.image_context.maps:
        return
    graph = _remove_traced_edges(context, trace_maps(context.image_context.maps, LOW_THRESHOLD_SETTINGS))
    segments = Segments(graph)
    node_samples = context.sample_maps(graph.positions)
    for nodes, length_um in zip(segments, segments.lengths, strict=True):
        radius_um = np.median(graph.radii[nodes])
        if length_um <= radius_um + MIN_LENGTH_VOXELS * context.voxel_um or nodes[0] == nodes[-1]:
            continue
        lumen, wall, centerline = (map_values[nodes] for map_values in node_samples)
        path = Graph(graph.positions[nodes], graph.radii[nodes], (), {"confidence": centerline})
        features = {
            "log length": np.log(length_um / (radius_um + context.wall_margin_um)),
            "mean centerline": centerline.mean() ** 0.5,
            "mean lumen": lumen.mean(),
            "mean wall": wall.mean(),
            "least centerline": centerline.min() ** 0.5,
            "most centerline": centerline.max() ** 0.5,
            "least lumen": lumen.min(),
            "straightness": np.linalg.norm(path.positions[0] - path.positions[-1]) / length_um,
            **context.compute_context_features(path.positions, radius_um),
        }
        yield ErrorCandidate(MISSED_VESSEL, path.positions, features, partial(add_vessel, path, context.image_context))


def _remove_traced_edges(context: DetectionContext, graph: Graph) -> Graph:
    """Remove the edges of `graph` that have a node inside a vessel of the reviewed graph."""
    is_outside = np.ones(len(graph), bool)
    if len(context.graph):
        distances, nearest_nodes = context.tree.query(graph.positions)
        is_outside = distances > context.graph.radii[nearest_nodes] + context.wall_margin_um
    return graph.with_edges(graph.edges[is_outside[graph.edges].all(axis=1)])
