"""Record each SWC export, and find the export that a file without comments derives from."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...editing.merging.correspondence import NO_MATCH
from ...editing.merging.edge_diffs import normalize_edges
from ...editing.merging.snapping import NodeMatcher
from ...editing.operations import get_edited_mask
from ...graph.edge_array import EdgeArray, as_edge_array, compute_edge_bounds, concatenate_edges, from_edge_array
from ...graph.graph import Graph
from ...image.grid import Region, pad_region
from ...io.swc import SwcFile
from ..specimen import Specimen
from ..tiles import TILE_MARGIN_PIXELS, TileLayout
from .layers import EXPORT_PREFIX, IMPORT_PREFIX, UNIT_PREFIX, format_layer_name, parse_record_name
from .versions import remove_empty_file_marker

# An edge to (1, 1, 1) µm with a radius of 1 µm. A corrected voxel size rescales it along with the export.
UNIT_EDGE = as_edge_array([[[0, 0, 0, 1, 0, 0], [1, 1, 1, 1, 0, 0]]])
PROBE_EDGE_COUNT = 500  # enough to select the units and the origin
MIN_IDENTICAL_NODE_COUNT = 2
MIN_IDENTICAL_FRACTION = 0.1  # of the smaller graph's nodes, with equal position and radius
MIN_COINCIDENT_FRACTION = 0.5  # of the stored graph's nodes, with equal position only


@dataclass(frozen=True)
class LayerMatch:
    """How well a file agrees with a stored export or imported version.

    Attributes
    ----------
    layer : str
    graph : Graph
        The file's graph in the stack's µm, with the units and origin that agree best.
    shared_score : int
        The number of stored positions that the file has, plus the number of those with an equal radius.
    missing_count : int
        The number of stored positions that the file lacks.
    missing_model_count : int
        The number of those that no user has edited.
    """

    layer: str
    graph: Graph
    shared_score: int
    missing_count: int
    missing_model_count: int

    @property
    def export_name(self) -> str:
        """The name of the export that `layer` stores or derives from."""
        return parse_record_name(self.layer)


def record_export(specimen: Specimen, edges: EdgeArray, units: str) -> str:
    """Store the `edges` of an export in `units`, and return the export's name."""
    name = hashlib.sha256(normalize_edges(edges).tobytes()).hexdigest()[:16]
    layers = {format_layer_name(EXPORT_PREFIX, name): edges}
    if units == "um":
        layers[format_layer_name(UNIT_PREFIX, name)] = UNIT_EDGE
    specimen.write_export_layers(layers)
    return name


def match_exports(specimen: Specimen, swc_file: SwcFile) -> list[LayerMatch]:
    """Find the exports of `specimen`, and their imported versions, whose nodes `swc_file` contains.

    The units and the origin are inferred from the geometry.
    """
    matches = []
    matchers: dict[tuple[float, ...], tuple[Graph, NodeMatcher]] = {}
    version_layers = specimen.edge_store.list_layers(IMPORT_PREFIX)
    for export_layer in specimen.edge_store.list_layers(EXPORT_PREFIX):
        name = parse_record_name(export_layer)
        export_edges = specimen.edge_store.read_edges(export_layer)
        placements = []
        for scale in _list_scales(specimen, name, swc_file):
            if scale not in matchers:
                graph = swc_file.graph.replace(swc_file.graph.positions * scale[:3], swc_file.graph.radii * scale[3])
                matchers[scale] = graph, NodeMatcher(graph, specimen.spacing)
            placements += [(*matchers[scale], origin) for origin in _list_origins(specimen, export_edges)]
        for layer in [export_layer, *(layer for layer in version_layers if parse_record_name(layer) == name)]:
            edges = export_edges if layer == export_layer else specimen.edge_store.read_edges(layer)
            edges = remove_empty_file_marker(edges)
            match = _match_layer(layer, edges, placements)
            if match:
                matches.append(match)
    return matches


def list_partial_regions(specimen: Specimen, edges: EdgeArray) -> list[Region]:
    """List the image regions of an export of `edges`, both as a selection and as a tile.

    A tile's margin depends on the voxel size, which may have been corrected since the export.
    """
    layout = TileLayout(specimen.record.cores)
    shape = (1, *layout.plane_shape)  # the images may be missing, and every region spans all planes
    (_, top, left), (_, bottom, right) = np.floor(compute_edge_bounds(edges) / specimen.spacing + 0.5).astype(int)
    bounds = (slice(0, 1), slice(top, bottom + 1), slice(left, right + 1))
    tile_index = specimen.find_tile_at(edges.positions.mean(axis=(0, 1)), 0)
    spacings = [specimen.spacing, *specimen.record.former_spacings]
    tile_regions = [layout.get_region(tile_index, shape, spacing) for spacing in spacings]
    return [pad_region(bounds, (0, TILE_MARGIN_PIXELS, TILE_MARGIN_PIXELS), shape), *tile_regions]


def _list_scales(specimen: Specimen, export_name: str, swc_file: SwcFile) -> Iterator[tuple[float, ...]]:
    """Yield the µm per unit of z, y, x and radius that an export may have been written with."""
    z, y, x = specimen.spacing
    if swc_file.header.get("units") != ["um"]:
        yield z, y, x, (y * x) ** 0.5
    stored_unit_edges = specimen.edge_store.read_edges(format_layer_name(UNIT_PREFIX, export_name))
    unit_edges = concatenate_edges([stored_unit_edges, UNIT_EDGE])
    yield *unit_edges.positions[0, 1].tolist(), float(unit_edges.radii[0, 1])


def _list_origins(specimen: Specimen, edges: EdgeArray) -> np.ndarray:
    """Return the (K, 3) possible origins in µm of an export of `edges`: as a whole stack, a selection or a tile."""
    corners = [(0, 0, 0), *((0, y.start, x.start) for _, y, x in list_partial_regions(specimen, edges))]
    return np.unique(corners, axis=0) * specimen.spacing


def _match_layer(
    layer: str, edges: EdgeArray, placements: list[tuple[Graph, NodeMatcher, np.ndarray]]
) -> LayerMatch | None:
    """Score `layer` against the best of `placements`, each a (scaled graph, matcher, origin) tuple."""
    # Use a smaller sampling stride if the file has fewer nodes than the layer has edges.
    probe_edges = edges[:: max(min(len(edges), len(placements[0][0])) // PROBE_EDGE_COUNT, 1)]
    probe_positions = probe_edges.positions.reshape(-1, 3)
    probe_scores = []
    for _, matcher, origin in placements:
        node_indices, is_identical = matcher.match_nodes(probe_positions - origin, probe_edges.radii.ravel())
        probe_scores.append((node_indices != NO_MATCH).sum() + is_identical.sum())
    if not max(probe_scores):
        return None
    graph, matcher, origin = placements[np.argmax(probe_scores)]
    stored_graph = from_edge_array(edges)
    node_indices, is_identical = matcher.match_nodes(stored_graph.positions - origin, stored_graph.radii)
    coincident_count = int((node_indices != NO_MATCH).sum())
    identical_count = int(is_identical.sum())
    min_identical_count = max(MIN_IDENTICAL_NODE_COUNT, MIN_IDENTICAL_FRACTION * min(len(stored_graph), len(graph)))
    if identical_count < min_identical_count and coincident_count <= MIN_COINCIDENT_FRACTION * len(stored_graph):
        return None
    missing_count = len(stored_graph) - coincident_count
    missing_model_count = int(((node_indices == NO_MATCH) & ~get_edited_mask(stored_graph)).sum())
    shared_score = coincident_count + identical_count
    return LayerMatch(layer, graph.translate(origin), shared_score, missing_count, missing_model_count)
