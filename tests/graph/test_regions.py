"""Splitting a graph at a box, and replacing the part inside one."""

import numpy as np
import pytest
from helpers.shapes import Topology, count_topology, make_polyline, make_random_graph, merge_graphs

from vesseltrace import Graph
from vesseltrace.graph.regions import replace_region, split_at_box
from vesseltrace.graph.segments import Segments


def test_split_at_box_crossing_edge_is_cut_at_the_border():
    single_edge = make_polyline((5, 5, -10), (5, 5, 30), step=40)
    inner_graph, outer_graph = split_at_box(single_edge, np.array([[0, 0, 0], [10, 10, 10]]))
    assert sorted(inner_graph.positions[:, 2]) == pytest.approx([0, 10])
    assert sorted(Segments(outer_graph).lengths) == pytest.approx([10, 20])


@pytest.mark.parametrize("seed", range(20))
def test_replace_region_with_same_graph_keeps_length_and_topology(seed):
    graph = make_random_graph(seed)
    graph = graph.with_edges(graph.edges)
    box = np.sort(np.random.default_rng(seed).uniform(0, 100, (2, 3)), axis=0) + np.array([[-15], [15]])
    merged_graph = replace_region(graph, box, graph)
    assert merged_graph.length == pytest.approx(graph.length)
    assert count_topology(merged_graph) == count_topology(graph)


def test_replace_region_shifted_vessel_is_joined_but_not_its_neighbor():
    graph = make_polyline((5, 50, 0), (5, 50, 100))
    replacement = Graph.union([make_polyline((5, 52, 0), (5, 52, 100)), make_polyline((5, 62, 0), (5, 62, 100))])
    merged_graph = replace_region(graph, np.array([[0, 0, 41], [10, 100, 200]]), replacement)
    assert count_topology(merged_graph) == Topology(component_count=2, junction_count=0, end_count=4, loop_count=0)


def make_bifurcation(junction_x):
    end_positions = ((0, 0, 0), (0, 30, 100), (0, -30, 100))
    return merge_graphs(*(make_polyline((0, 0, junction_x), position, radius=8) for position in end_positions))


@pytest.mark.parametrize(("old_junction_x", "new_junction_x"), [(46, 54), (54, 46)])
def test_replace_region_junction_on_opposite_sides_of_the_border_gives_one_junction(old_junction_x, new_junction_x):
    box = np.array([(-99.0, -99, 50), (99, 99, 199)])
    merged_graph = replace_region(make_bifurcation(old_junction_x), box, make_bifurcation(new_junction_x))
    assert count_topology(merged_graph) == Topology(component_count=1, junction_count=1, end_count=3, loop_count=0)


@pytest.mark.parametrize("offset_um", [-7, -3, -0.3, 0.3, 3, 7])
def test_replace_region_vessel_clipping_a_block_corner_remains_connected(offset_um):
    vessel = make_polyline((0, 10, 90 - offset_um), (0, 90 - offset_um, 10), radius=8)

    def join_block_row(y_start):
        left_box = np.array([(-99.0, y_start, 0), (99, y_start + 50, 50)])
        right_box = np.array([(-99.0, y_start, 50), (99, y_start + 50, 100)])
        left_graph, _ = split_at_box(vessel, left_box)
        return replace_region(left_graph, right_box, vessel)

    merged_graph = replace_region(join_block_row(0), np.array([(-99.0, 50, 0), (99, 100, 100)]), join_block_row(50))
    assert count_topology(merged_graph) == Topology(component_count=1, junction_count=0, end_count=2, loop_count=0)
    assert merged_graph.length == pytest.approx(vessel.length)
