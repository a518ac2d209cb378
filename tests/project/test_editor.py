from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from helpers.editing_cases import EDIT_CASES, click_connection, make_arc_graph, make_crossing_graph, read_deleted_graph
from helpers.shapes import (
    count_topology,
    is_same_graph,
    make_click_ray,
    make_editor,
    make_ladder_graph,
    make_polyline,
    merge_graphs,
)

import vesseltrace as vt
from vesseltrace.editing.corrections import merge_corrections
from vesseltrace.editing.picking import Ray
from vesseltrace.graph.edge_array import from_edge_array
from vesseltrace.metrics.centerlines import score_centerlines
from vesseltrace.project.editor import GraphEditor
from vesseltrace.project.storage.edges import VESSEL_LAYER
from vesseltrace.project.tile_data import TileData

ARC_GRAPH = make_arc_graph()


@pytest.fixture
def editor(tmp_path):
    return make_editor(tmp_path, make_ladder_graph())


def measure_selected_length(editor):
    return from_edge_array(editor.selected_edges).length


def list_edited_nodes(graph):
    """Return the sorted positions and radii of the edited nodes."""
    return sorted(np.column_stack([graph.positions, graph.radii])[graph.attributes["edited"] == 1].tolist())


def test_selection_by_click_or_polygon_selects_expected_edges(editor):
    editor.select_by_ray(make_click_ray(45, 100, 66))
    assert measure_selected_length(editor) == pytest.approx(80)
    editor.select_by_ray(make_click_ray(40, 60, 30), add=True)
    assert measure_selected_length(editor) == pytest.approx(130)
    editor.select_by_ray(make_click_ray(40, 60, 30), "piece")
    assert measure_selected_length(editor) == pytest.approx(520)

    editor.select_by_ray(make_click_ray(40, 61, 66))
    assert editor.selected_nodes.tolist() == [[40, 60, 65]]
    assert not len(editor.selected_edges)
    editor.select_by_ray(make_click_ray(60, 100, 65))
    assert not len(editor.selected_edges)
    assert not len(editor.selected_nodes)

    editor.select_by_ray(Ray(np.array([0, 60, 65.0]), np.array([1, 1, 0]) / 2**0.5, 3))
    assert measure_selected_length(editor) == pytest.approx(80)
    editor.select_in_polygon([make_click_ray(40, y, x) for y, x in ((50, 0), (50, 41), (150, 41), (150, 0))])
    assert measure_selected_length(editor) == pytest.approx(52)


@pytest.mark.parametrize("edit_name", EDIT_CASES)
def test_edit_after_second_extraction_is_kept_and_undoable(tmp_path, edit_name):
    apply_edit, expected_topology = EDIT_CASES[edit_name]
    editor = make_editor(tmp_path, make_ladder_graph(), vt.Graph())
    specimen = editor.specimen
    vt.extract_tiles(specimen)
    editor.reload_graph()
    original_graph = specimen.read_graph()
    apply_edit(editor)
    edited_graph = specimen.read_graph()
    assert count_topology(edited_graph) == expected_topology
    assert specimen.get_tile_record(0).state == "corrected"

    specimen.project.configure(trace=vt.TraceSettings(threshold=0.25))
    vt.extract_tiles(specimen)
    retraced_graph = specimen.read_graph()
    assert count_topology(retraced_graph) == expected_topology
    assert retraced_graph.length == pytest.approx(edited_graph.length, rel=0.03)
    assert list_edited_nodes(retraced_graph) == list_edited_nodes(edited_graph)

    assert editor.undo() == "Extract"
    editor.undo()
    assert is_same_graph(specimen.read_graph(), original_graph)
    assert specimen.get_tile_record(0).state == "extracted"
    assert not len(read_deleted_graph(specimen))
    editor.undo(redo=True)
    assert is_same_graph(specimen.read_graph(), edited_graph)


@pytest.mark.parametrize("offset_um", [0, 8])
def test_separate_junction_false_crossing_gives_two_persistent_vessels(tmp_path, offset_um):
    crossing_graph = merge_graphs(
        make_polyline((40, 100, 20), (40, 100, 190)),
        make_polyline((40, 20, 70), (40, 100, 100)),
        make_polyline((40, 100, 100 + offset_um), (40, 180, 130 + offset_um)),
    )
    editor = make_editor(tmp_path, crossing_graph)
    editor.select_by_ray(make_click_ray(40, 100, 100))
    editor.separate_junction()
    retraced_graph = merge_corrections(crossing_graph, editor.graph, read_deleted_graph(editor.specimen), 1.5)
    for graph in (editor.graph, retraced_graph):
        assert count_topology(graph) == (2, 0, 4, 0)
        y_extents_um = [np.ptp(graph.positions[graph.component_labels == label, 1]) for label in (0, 1)]
        assert sorted(y_extents_um) == pytest.approx([0, 160])


@pytest.mark.parametrize("clicks", [[(100, 106)], [(100, 100), (100, 112)]])
def test_merge_junctions_segment_or_two_nodes_give_one_junction(tmp_path, clicks):
    bifurcations = merge_graphs(
        make_polyline((40, 100, 20), (40, 100, 190)),
        make_polyline((40, 20, 100), (40, 100, 100)),
        make_polyline((40, 100, 112), (40, 180, 112)),
    )
    editor = make_editor(tmp_path, bifurcations)
    for y, x in clicks:
        editor.select_by_ray(make_click_ray(40, y, x), add=True)
    editor.merge_junctions()
    assert count_topology(editor.graph) == (1, 1, 4, 0)
    assert editor.graph.positions[editor.graph.junctions[0]] == pytest.approx([40, 100, 106])


@pytest.mark.parametrize("is_hollow", [True, False])
@pytest.mark.parametrize(("has_maps", "max_error_um", "max_radius_error"), [(True, 1, 0.1), (False, 2, 0.25)])
def test_connection_curved_vessel_follows_center_and_radius(
    tmp_path, is_hollow, has_maps, max_error_um, max_radius_error
):
    editor = make_editor(tmp_path, ARC_GRAPH, vt.Graph(), hollow=is_hollow)
    if not has_maps:
        editor.image_context = replace(editor.image_context, maps=None)
    click_connection(editor, (30, 62, 42), (50, 62, 168))
    scores = score_centerlines(editor.graph, ARC_GRAPH)
    assert count_topology(editor.graph) == (1, 0, 2, 0)
    assert scores["skeleton_error_um"] < max_error_um
    assert scores["radius_error"] < max_radius_error


def test_connection_click_in_3d_finds_vessel_depth(tmp_path):
    editor = make_editor(tmp_path, ARC_GRAPH, vt.Graph())
    editor.extend_connection(Ray(np.array([-50, 125, 105.0]), np.array([1.0, 0, 0]), 3))
    assert editor.anchor == pytest.approx([39.4, 125, 105], abs=3)


def test_connection_without_signal_is_straight(tmp_path):
    editor = make_editor(tmp_path, vt.Graph())
    click_connection(editor, (10, 20, 30), (60, 150, 100))
    assert editor.graph.length == pytest.approx(np.linalg.norm([50, 130, 70]), rel=1e-3)


def test_connection_along_existing_vessel_raises(editor):
    editor.connect_points(np.array([40.0, 60, 106]), np.array([40.0, 140, 106]))
    assert editor.graph.length == pytest.approx(520 + 80, abs=1)
    with pytest.raises(vt.InputError, match="traced already"):
        editor.connect_points(np.array([40.0, 60, 20]), np.array([40.0, 60, 100]))
    assert editor.graph.length == pytest.approx(520 + 80, abs=1)


def test_recenter_selection_displaced_vessel_restores_center_and_radius(tmp_path):
    displaced_graph = ARC_GRAPH.translate((2, 2, 1)).replace(radii=ARC_GRAPH.radii / 2)
    editor = make_editor(tmp_path, ARC_GRAPH, displaced_graph)
    editor.select_by_ray(make_click_ray(41, 127, 105))
    editor.recenter_selection()
    scores = score_centerlines(editor.graph, ARC_GRAPH)
    assert scores["skeleton_error_um"] < 0.9
    assert scores["radius_error"] < 0.1


def test_fragment_selection_vessel_at_border_is_excluded(tmp_path):
    spur = make_polyline((40, 60, 105), (40, 48, 105))
    isolated_segment = make_polyline((20, 180, 50), (20, 180, 70))
    border_vessel = make_polyline((20, 180, 0), (20, 180, 20))
    graph = merge_graphs(make_ladder_graph(), spur, isolated_segment, border_vessel)
    editor = make_editor(tmp_path, make_ladder_graph(), graph)
    editor.select_short_fragments(15, 30)
    assert measure_selected_length(editor) == pytest.approx(32)
    assert editor.graph.length == pytest.approx(572)
    editor.delete_selection()
    assert editor.graph.length == pytest.approx(540)


def test_delete_selection_component_across_tiles_is_removed_entirely(tmp_path, tiles):
    with vt.Project(tmp_path / "work") as project:
        project.configure(roles={"vessels": 0})
        (specimen,) = project.add(tiles)
        vt.extract_tiles(specimen)
        editor = GraphEditor(specimen, 0, TileData.load(specimen, 0).make_image_context(0))
        graph = specimen.read_graph()
        largest_label = np.bincount(graph.component_labels).argmax()
        component = graph.with_edges(graph.edges[graph.component_labels[graph.edges[:, 0]] == largest_label])
        first_tile_node = component.positions[:, 1:].max(axis=1).argmin()
        editor.select_by_ray(make_click_ray(*component.positions[first_tile_node]), "piece")
        editor.delete_selection()
        assert specimen.read_graph().length == pytest.approx(graph.length - component.length)
        assert sum(specimen.get_tile_record(tile_index).corrected for tile_index in specimen.tiles) > 1


def apply_random_edit(editor, rng):
    """Make a random selection, and apply a random edit if the selection allows it."""

    def sample_click_ray():
        positions = editor.graph.positions
        if len(positions) and rng.random() < 0.8:
            return make_click_ray(*rng.choice(positions))
        return make_click_ray(*rng.uniform(5, 75, 3) * (1, 2.7, 2.7))

    def connect_random_points():
        editor.extend_connection(sample_click_ray())
        editor.extend_connection(sample_click_ray())

    edits = [
        editor.delete_selection,
        editor.cut_at_click,
        editor.separate_junction,
        editor.merge_junctions,
        editor.recenter_selection,
        lambda: editor.set_radius(factor=1.2),
        lambda: editor.move_node(sample_click_ray()),
        connect_random_points,
        connect_random_points,
    ]
    if rng.random() < 0.4 and len(editor.graph.ends):
        ray = make_click_ray(*rng.choice(editor.graph.positions[editor.graph.degrees != 2]))
    else:
        ray = sample_click_ray()
    editor.select_by_ray(ray, rng.choice(["node", "segment"]))
    with suppress(vt.InputError):
        rng.choice(edits)()


@pytest.mark.parametrize("seed", range(6))
def test_random_edits_keep_graph_valid_and_are_undoable(tmp_path, seed):
    editor = make_editor(tmp_path, merge_graphs(make_ladder_graph(), make_crossing_graph().translate((-20, 0, 0))))
    rng = np.random.default_rng(seed)
    graph_history = [editor.graph]
    for _ in range(40):
        apply_random_edit(editor, rng)
        graph = editor.specimen.read_graph()
        assert len(graph.edges) == len(editor.specimen.edge_store.read_edges(VESSEL_LAYER))
        assert (graph.radii > 0).all()
        assert (graph.edge_lengths > 0).all()
        if not is_same_graph(graph, graph_history[-1]):
            graph_history.append(graph)
    assert len(graph_history) > 12
    for graph in reversed(graph_history[:-1]):
        editor.undo()
        assert is_same_graph(editor.specimen.read_graph(), graph)
    for graph in graph_history[1:]:
        editor.undo(redo=True)
        assert is_same_graph(editor.specimen.read_graph(), graph)
