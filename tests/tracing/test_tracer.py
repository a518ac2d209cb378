"""Tracing without a network: from ideal maps, and from masks."""

from dataclasses import replace
from functools import partial
from importlib import import_module
from pkgutil import walk_packages

import numpy as np
import pytest
from helpers.shapes import (
    SPACING,
    Topology,
    count_topology,
    make_ideal_maps,
    make_ladder_graph,
    make_polyline,
    merge_graphs,
    render_mask,
)
from numba.extending import is_jitted
from scipy.ndimage import gaussian_filter

import vesseltrace as vt
from vesseltrace.image.grid import Grid
from vesseltrace.synthetic.growth import GrowthParameters, grow_network
from vesseltrace.tracing.artifacts import remove_border_artifacts
from vesseltrace.tracing.junctions import refine_junction_positions
from vesseltrace.tracing.pruning import prune_graph
from vesseltrace.tracing.tracer import trace_binary_volume, trace_maps

GRID = Grid((16, 256, 256), SPACING)
ONE_VESSEL = Topology(component_count=1, junction_count=0, end_count=2, loop_count=0)
TWO_VESSELS = Topology(component_count=2, junction_count=0, end_count=4, loop_count=0)
BIFURCATION = Topology(component_count=1, junction_count=1, end_count=3, loop_count=0)
LADDER = Topology(component_count=1, junction_count=4, end_count=4, loop_count=1)
FASTMATH_MODULE = "vesseltrace.graph.rasterization"  # it only rasterizes; no graph depends on its rounding


def trace_ideal_maps(true_graph, grid=GRID, **settings):
    return trace_maps(make_ideal_maps(true_graph, grid), vt.TraceSettings(**settings))


def trace_rendered_mask(true_graph, grid=GRID, **settings):
    return vt.trace_mask(render_mask(true_graph, grid), grid.spacing, settings=vt.TraceSettings(**settings))


parametrize_tracer = pytest.mark.parametrize("trace", [trace_ideal_maps, trace_rendered_mask])


@parametrize_tracer
def test_trace_ladder_gives_its_topology_length_and_radius(trace):
    graph = trace(make_ladder_graph())
    assert count_topology(graph) == LADDER
    assert graph.length == pytest.approx(520, rel=0.03)
    assert np.median(graph.radii) == pytest.approx(5, rel=0.12)


@parametrize_tracer
@pytest.mark.parametrize("seed", range(25))
def test_trace_straight_vessel_in_any_direction_gives_its_length_and_radius(trace, seed):
    rng = np.random.default_rng(seed)
    grid = Grid((40, 200, 200), SPACING)
    direction = np.eye(3)[seed % 3] if seed < 12 else rng.normal(size=3)
    direction /= np.linalg.norm(direction)
    center = grid.bounds.mean(axis=0)
    center_offset = rng.uniform(-3, 3, 3)
    if seed > 5:
        center += center_offset
    radius = rng.uniform(2.8, 20)
    graph = trace(make_polyline(center - 55 * direction, center + 55 * direction, radius=radius), grid)
    assert count_topology(graph) == ONE_VESSEL
    assert graph.length == pytest.approx(110, abs=8 + 0.6 * radius)
    assert np.median(graph.radii) == pytest.approx(radius, rel=0.1, abs=1.2)


def test_trace_maps_oblique_vessel_gives_subvoxel_positions():
    true_graph = make_polyline((31.3, 40.2, 20), (38.9, 170.4, 190))
    direction = (true_graph.positions[-1] - true_graph.positions[0]) / true_graph.length
    offsets = trace_ideal_maps(true_graph).positions - true_graph.positions[0]
    assert np.linalg.norm(np.cross(offsets, direction), axis=1).mean() < 0.25


@pytest.mark.parametrize(("first_radius", "second_radius"), [(4, 4), (4, 12), (10, 10)])
def test_trace_maps_touching_vessels_stay_separate_with_their_radii(first_radius, second_radius):
    second_y = 80 + first_radius + second_radius
    first_vessel = make_polyline((40, 80, 20), (40, 80, 190), radius=first_radius)
    second_vessel = make_polyline((40, second_y, 20), (40, second_y, 190), radius=second_radius)
    graph = trace_ideal_maps(vt.Graph.union([first_vessel, second_vessel]))
    assert count_topology(graph) == TWO_VESSELS
    radii = sorted(np.median(graph.radii[graph.component_labels == label]) for label in (0, 1))
    assert radii == pytest.approx([first_radius, second_radius], rel=0.1)


def test_trace_maps_vessels_crossing_at_two_planes_distance_remain_separate():
    vessels = [make_polyline((35, 100, 20), (35, 100, 190)), make_polyline((45, 20, 100), (45, 190, 100))]
    assert count_topology(trace_ideal_maps(vt.Graph.union(vessels))) == TWO_VESSELS


# Ideal maps give every branch a high confidence, which lowers the length limit to a third.
@pytest.mark.parametrize(("trace", "prune_radii"), [(trace_ideal_maps, 6), (trace_rendered_mask, 2)])
@pytest.mark.parametrize(("parent_radius", "junction_count"), [(5, 1), (16, 0)])
def test_trace_side_branch_is_pruned_relative_to_the_parent_radius(trace, prune_radii, parent_radius, junction_count):
    parent = make_polyline((40, 80, 20), (40, 80, 100), (40, 80, 190), radius=parent_radius)
    true_graph = merge_graphs(parent, make_polyline((40, 80, 100), (40, 110, 100), radius=4))
    assert len(trace(true_graph, prune=prune_radii).junctions) == junction_count


@pytest.mark.parametrize(("confidence", "junction_count"), [(0.5, 0), (0.95, 1)])
def test_prune_graph_short_branch_is_kept_only_with_high_confidence(confidence, junction_count):
    parent = make_polyline((0, 0, 0), (0, 0, 50), (0, 0, 100), radius=8)
    graph = merge_graphs(parent, make_polyline((0, 0, 50), (0, 8, 50), radius=4))
    graph = vt.Graph(graph.positions, graph.radii, graph.edges, {"confidence": np.full(len(graph), confidence)})
    assert len(prune_graph(graph, 1.2, 1.5, use_confidence=True).junctions) == junction_count


@pytest.mark.parametrize(("z", "confidence", "loop_count"), [(0, 0.4, 0), (0, 0.8, 1), (10, 0.4, 1)])
def test_remove_border_artifacts_cuts_only_low_confidence_links_on_a_face(z, confidence, loop_count):
    graph = make_ladder_graph(z)
    is_on_rung = (graph.positions[:, 2] == 65) & (abs(graph.positions[:, 1] - 100) < 10)
    graph = vt.Graph(graph.positions, graph.radii, graph.edges, {"confidence": np.where(is_on_rung, confidence, 0.9)})
    assert remove_border_artifacts(graph, GRID).loops == loop_count


@parametrize_tracer
def test_trace_empty_volume_gives_an_empty_graph(trace):
    assert len(trace(vt.Graph())) == 0


@pytest.mark.parametrize(("source", "block_shape"), [("maps", (31, 70, 70)), ("mask", (16, 140, 140))])
def test_trace_in_small_blocks_matches_a_single_block(source, block_shape):
    grid = Grid((30, 400, 400), SPACING)
    true_graph = grow_network(np.random.default_rng(5), grid.bounds, GrowthParameters())
    if source == "maps":
        trace = partial(trace_maps, make_ideal_maps(true_graph, grid), vt.TraceSettings())
    else:
        trace = partial(trace_binary_volume, render_mask(true_graph, grid), grid, vt.TraceSettings())
    expected_graph = trace(max_block_shape=(999, 999, 999))
    actual_graph = trace(max_block_shape=block_shape)
    assert expected_graph.loops > 5
    assert actual_graph.length == pytest.approx(expected_graph.length, rel=0.005)
    assert tuple(count_topology(actual_graph)) == pytest.approx(tuple(count_topology(expected_graph)), rel=0.02)


@pytest.mark.parametrize(("is_connected", "expected_topology"), [(True, BIFURCATION), (False, TWO_VESSELS)])
def test_trace_maps_branch_with_faded_ridge_joins_its_parent_unless_a_wall_separates_them(
    is_connected, expected_topology
):
    grid = Grid((16, 160, 200), SPACING)
    parent = make_polyline((40, 40, 10), (40, 40, 80), (40, 40, 150), radius=14)
    disconnected_graph = vt.Graph.union([parent, make_polyline((40, 120, 80), (40, 58, 80), radius=4)])
    connected_graph = merge_graphs(parent, make_polyline((40, 120, 80), (40, 40, 80), radius=4))
    true_graph = connected_graph if is_connected else disconnected_graph
    maps = replace(make_ideal_maps(true_graph, grid), centerline=make_ideal_maps(disconnected_graph, grid).centerline)
    graph = trace_maps(maps, vt.TraceSettings())
    assert count_topology(graph) == expected_topology
    assert graph.length == pytest.approx(true_graph.length, rel=0.03)


def test_refine_junction_positions_displaced_junction_moves_to_the_intersection_of_the_axes():
    displaced_junction = (0, 4, 50)
    branch_corners = [((0, 0, 0), (0, 0, 42)), ((0, 0, 100), (0, 0, 58)), ((0, 50, 50), (0, 9, 50))]
    branches = [make_polyline(*corners, displaced_junction, radius=8) for corners in branch_corners]
    graph = refine_junction_positions(merge_graphs(*branches), 1.5)
    assert graph.positions[graph.junctions[0]] == pytest.approx((0, 0, 50), abs=0.3)
    assert graph.length == pytest.approx(150, abs=0.2)


def find_compiled_kernels(package_name):
    """Find the numba functions that a package and its subpackages define, by qualified name."""
    kernels = {}
    for module_info in walk_packages(import_module(package_name).__path__, prefix=f"{package_name}."):
        for name, value in vars(import_module(module_info.name)).items():
            if is_jitted(value) and value.__module__ == module_info.name:
                kernels[f"{module_info.name}.{name}"] = value
    return kernels


@pytest.mark.parametrize("package_name", ["vesseltrace.graph", "vesseltrace.tracing", "vesseltrace.editing"])
def test_compiled_kernels_that_build_graphs_have_no_fastmath(package_name):
    """With fastmath, freshly compiled and cached code round differently, so the first run's graph would differ."""
    kernels = find_compiled_kernels(package_name)
    options = {name: kernel.targetoptions for name, kernel in kernels.items() if kernel.__module__ != FASTMATH_MODULE}
    assert options
    assert [name for name in options if options[name].get("fastmath")] == []


@pytest.mark.parametrize("peak", [1, 255])
def test_trace_mask_soft_edges_gives_the_radius_at_half_maximum(peak):
    binary_mask = render_mask(make_polyline((40, 80, -20), (40, 80, 240), radius=12), GRID)
    soft_mask = peak * gaussian_filter(binary_mask.astype(float), (0, 2, 2)).round(6)
    binary_radius = np.median(vt.trace_mask(binary_mask, SPACING).radii)
    soft_radius = np.median(vt.trace_mask(soft_mask, SPACING).radii)
    assert binary_radius == pytest.approx(soft_radius, rel=0.03)
