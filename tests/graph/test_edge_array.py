"""The EdgeArray type, and conversions and diffs of edge arrays."""

import numpy as np
import pytest

from vesseltrace import Graph
from vesseltrace.graph.edge_array import (
    NO_EDGES,
    EdgeArray,
    EdgeDiff,
    as_edge_array,
    concatenate_edges,
    from_edge_array,
    rescale_edges,
    to_edge_array,
)

GRAPH = Graph(
    positions=[[0, 0, 0], [0, 0, 4], [2, 6, 4]],
    radii=[1, 2, 3],
    edges=[[2, 1], [0, 1]],
    attributes={"confidence": [0.5, 0.6, 0.7], "edited": [0, 0, 1]},
)
EDGES = to_edge_array(GRAPH)

TYPE_PRESERVING_OPERATIONS = {
    "slice": lambda edges: edges[1:],
    "boolean mask": lambda edges: edges[edges.is_edited],
    "index array": lambda edges: edges[[1, 0, 0]],
    "empty selection": lambda edges: edges[:0],
    "reversed nodes": lambda edges: edges[:, ::-1],
    "copy": lambda edges: edges.copy(),
    "np.concatenate": lambda edges: np.concatenate([edges, edges]),
    "np.concatenate after a plain array": lambda edges: np.concatenate([np.asarray(edges), edges]),
    "concatenate_edges": lambda edges: concatenate_edges([edges, edges]),
    "concatenate_edges of none": lambda edges: concatenate_edges([]),
    "rescale_edges": lambda edges: rescale_edges(edges, (1, 1, 1), (2, 3, 3)),
    "apply_to": lambda edges: EdgeDiff(removed=edges[:1]).apply_to(edges),
    "as_edge_array of flat values": lambda edges: as_edge_array(edges.ravel()),
}
TYPE_DROPPING_OPERATIONS = {
    "positions": lambda edges: edges.positions,
    "radii": lambda edges: edges.radii,
    "confidences": lambda edges: edges.confidences,
    "is_edited": lambda edges: edges.is_edited,
    "midpoints": lambda edges: edges.midpoints,
    "vectors": lambda edges: edges.vectors,
    "one edge": lambda edges: edges[0],
    "comparison": lambda edges: edges > 0,
    "sum": lambda edges: edges.sum(axis=0),
    "mean": lambda edges: edges.mean(axis=1),
    "max": lambda edges: edges.max(axis=2),
    "reshape": lambda edges: edges.reshape(-1, 6),
    "np.reshape": lambda edges: np.reshape(edges, (-1, 12)),
    "ravel": lambda edges: edges.ravel(),
    "flatten": lambda edges: edges.flatten(),
}


@pytest.mark.parametrize("operation_name", TYPE_PRESERVING_OPERATIONS)
def test_edge_array_selection_or_concatenation_keeps_the_type(operation_name):
    assert type(TYPE_PRESERVING_OPERATIONS[operation_name](EDGES)) is EdgeArray


@pytest.mark.parametrize("operation_name", TYPE_DROPPING_OPERATIONS)
def test_edge_array_field_reduction_or_reshape_gives_a_plain_array(operation_name):
    assert type(TYPE_DROPPING_OPERATIONS[operation_name](EDGES)) is np.ndarray


def test_edge_array_full_reduction_gives_a_scalar():
    assert type(EDGES.max()) is np.float64


def test_to_edge_array_unordered_edges_gives_sorted_fields():
    assert EDGES.positions.tolist() == [[[0, 0, 0], [0, 0, 4]], [[0, 0, 4], [2, 6, 4]]]
    assert EDGES.radii.tolist() == [[1, 2], [2, 3]]
    assert EDGES.confidences.tolist() == [[0.5, 0.6], [0.6, 0.7]]
    assert EDGES.is_edited.tolist() == [False, True]
    assert EDGES.midpoints.tolist() == [[0, 0, 2], [1, 3, 4]]
    assert EDGES.vectors.tolist() == [[0, 0, 4], [2, 6, 0]]


@pytest.mark.parametrize("edges", [EDGES, NO_EDGES], ids=["two edges", "no edges"])
def test_from_edge_array_round_trip_gives_equal_edges(edges):
    assert np.array_equal(to_edge_array(from_edge_array(edges)), edges)


def test_rescale_edges_anisotropic_factors_scale_positions_and_radii():
    rescaled_edges = rescale_edges(EDGES, (1, 1, 1), (3, 2, 8))
    assert np.array_equal(rescaled_edges.positions, EDGES.positions * (3, 2, 8))
    assert np.array_equal(rescaled_edges.radii, 4 * EDGES.radii)
    assert np.array_equal(rescaled_edges.confidences, EDGES.confidences)


def test_edge_diff_inverse_restores_the_edges():
    changed_graph = GRAPH.replace(radii=[1, 2, 5])
    diff = EdgeDiff.from_graphs(GRAPH, changed_graph)
    changed_edges = diff.apply_to(EDGES)
    assert np.array_equal(changed_edges, to_edge_array(changed_graph))
    assert np.array_equal(diff.invert().apply_to(changed_edges), EDGES)
