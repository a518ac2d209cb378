"""The graph and its segments."""

import numpy as np
import pytest
from helpers.shapes import Topology, count_topology, make_ladder_graph, make_polyline, make_random_graph, merge_graphs

from vesseltrace import Graph, InputError
from vesseltrace.graph.segments import Segments


def test_graph_ladder_has_expected_lengths_and_topology():
    graph = make_ladder_graph()
    assert graph.length == pytest.approx(520)
    assert count_topology(graph) == Topology(component_count=1, junction_count=4, end_count=4, loop_count=1)
    assert sorted(Segments(graph).lengths) == pytest.approx([50] * 4 + [80] * 4)


def test_graph_without_nodes_has_zero_measures():
    graph = Graph()
    assert count_topology(graph) == (0, 0, 0, 0)
    assert graph.length == 0
    assert len(Segments(graph)) == 0
    assert graph.describe() == "no vessels"


def test_graph_duplicate_and_self_edges_are_dropped():
    assert Graph([[0, 0, 0], [0, 3, 4]], [1, 1], [[0, 1], [1, 0], [1, 1]]).length == 5


@pytest.mark.parametrize(
    ("positions", "radii", "edges", "message"),
    [
        ([[0, 0]], [1], [], "shape"),
        ([[0, 0, 0]], [1, 2], [], "shape"),
        ([[0, 0, np.nan]], [1], [], "finite"),
        ([[0, 0, 0]], [-1], [], "negative"),
        ([[0, 0, 0]], [1], [[0, 1]], "node 1"),
    ],
)
def test_graph_invalid_arrays_raise_input_error(positions, radii, edges, message):
    with pytest.raises(InputError, match=message):
        Graph(positions, radii, edges)


def test_segments_ring_is_one_segment():
    ring = merge_graphs(make_polyline((0, 0, 0), (0, 0, 10), (0, 10, 10), (0, 10, 0), (0, 0, 0)))
    assert Segments(ring).lengths == pytest.approx([40])
    assert count_topology(ring) == Topology(component_count=1, junction_count=0, end_count=0, loop_count=1)


@pytest.mark.parametrize("seed", range(20))
def test_segments_random_graph_contain_each_edge_once(seed):
    graph = make_random_graph(seed)
    segments = Segments(graph)
    segment_edges = segments.get_edges(np.ones(len(segments.nodes), bool))
    assert sorted(np.sort(segment_edges).tolist()) == sorted(np.sort(graph.edges).tolist())
    assert all((graph.degrees[nodes[1:-1]] == 2).all() for nodes in segments)
