import hashlib

import numpy as np
import pytest
from helpers.shapes import SPACING, count_topology, is_same_graph, make_polyline, merge_graphs
from helpers.swc_editing import (
    DEPTH_UM,
    BranchState,
    TracerSession,
    edit_branch,
    edit_project,
    find_branch_nodes,
    get_branch_state,
    make_comb,
    make_specimen,
    reextract_tile,
    resolve_conflicts,
)

import vesseltrace as vt
from vesseltrace.editing import operations
from vesseltrace.editing.merging.three_way_merge import merge_edges
from vesseltrace.graph.edge_array import EdgeDiff, from_edge_array, to_edge_array
from vesseltrace.project.export import ExportSelection
from vesseltrace.project.storage.history import HistoryEntry
from vesseltrace.project.swc.conflicts import list_conflicts
from vesseltrace.project.swc.exchange import import_swc


@pytest.fixture
def specimen(tmp_path):
    specimen = make_specimen(tmp_path, make_comb())
    with specimen.project:
        yield specimen


@pytest.fixture
def session(specimen, tmp_path):
    return TracerSession(specimen, tmp_path / "export.swc")


def list_branches(specimen):
    return [index for index in range(6) if get_branch_state(specimen.read_graph(), index)]


def test_import_deletion_of_resized_vessel_queues_conflict(specimen, session, tmp_path):
    edit_project(specimen, "resize", 1, 3.0)
    resized_graph = specimen.read_graph()
    message = import_swc(specimen, 0, session.apply_edit("delete", 1).save(tmp_path / "a.swc"))
    assert list_branches(specimen) == [0, 2]
    assert "1 conflict is in the review queue" in message
    assert resolve_conflicts(specimen, accept=True) == 1
    reextract_tile(specimen)
    assert get_branch_state(specimen.read_graph(), 1) == BranchState(3.0, DEPTH_UM)
    assert count_topology(specimen.read_graph()) == count_topology(resized_graph)


def test_import_wider_neighbor_keeps_napari_deletion(specimen, session, tmp_path):
    edit_project(specimen, "delete", 1)
    import_swc(specimen, 0, session.apply_edit("resize", 0, 22.0).save(tmp_path / "a.swc"))
    assert list_branches(specimen) == [0, 2]
    assert not list_conflicts(specimen)
    assert get_branch_state(specimen.read_graph(), 0).radius_um == 22


def test_import_vessel_drawn_on_both_sides_is_not_duplicated(specimen, session, tmp_path):
    edit_project(specimen, "draw", 4, 2.0)
    import_swc(specimen, 0, session.apply_edit("draw", 4, 5.0).apply_edit("resize", 4, 3.0).save(tmp_path / "a.swc"))
    assert count_topology(specimen.read_graph()) == (1, 4, 4, 1)
    assert get_branch_state(specimen.read_graph(), 4).radius_um == 2
    assert resolve_conflicts(specimen, accept=True) == 1
    assert count_topology(specimen.read_graph()) == (1, 4, 4, 1)
    assert get_branch_state(specimen.read_graph(), 4).radius_um == 3


def test_import_moved_node_moves_branch_drawn_in_napari(specimen, session, tmp_path):
    edit_project(specimen, "draw", 4)
    node = np.linalg.norm(session.graph.positions - (DEPTH_UM, 50, 126), axis=1).argmin()
    session.graph = operations.move_node(session.graph, node, np.array([DEPTH_UM, 40, 126]))
    import_swc(specimen, 0, session.save(tmp_path / "a.swc"))
    graph = specimen.read_graph()
    assert count_topology(graph) == (1, 4, 4, 1)
    assert not list_conflicts(specimen)
    assert np.linalg.norm(graph.positions[graph.junctions] - (DEPTH_UM, 40, 126), axis=1).min() < 0.01


@pytest.mark.parametrize("seed", range(3))
def test_import_one_removed_link_cuts_retraced_vessel(specimen, session, tmp_path, seed):
    reextract_tile(specimen, seed)
    is_link = np.isin(session.graph.edges, find_branch_nodes(session.graph, 1)[8:10]).all(axis=1)
    session.graph = operations.delete_edges(session.graph, is_link)
    import_swc(specimen, 0, session.save(tmp_path / "a.swc"))
    assert count_topology(specimen.read_graph()) == (2, 3, 5, 1)


@pytest.mark.parametrize("node_rank", [8, -1])
def test_import_deletion_of_retraced_and_bent_vessel_leaves_no_fragment(specimen, session, tmp_path, node_rank):
    reextract_tile(specimen)
    graph = specimen.read_graph()
    node = find_branch_nodes(graph, 1)[node_rank]
    specimen.apply_user_edit(
        0, "Move", EdgeDiff.from_graphs(graph, operations.move_node(graph, node, graph.positions[node] + (10, 0, 0)))
    )
    import_swc(specimen, 0, session.apply_edit("delete", 1).save(tmp_path / "a.swc"))
    assert count_topology(specimen.read_graph()) == (1, 2, 2, 1)
    assert resolve_conflicts(specimen, accept=True) == 1
    assert count_topology(specimen.read_graph()) == (1, 3, 3, 1)


@pytest.mark.parametrize("order", [(1, 2, 3), (1, 3, 2), (3, 2, 1), (2, 1, 3, 1)])
@pytest.mark.parametrize("name", ["v{}.swc", "export_{}.swc"])
def test_import_numbered_versions_in_any_order_give_latest(specimen, session, tmp_path, order, name):
    session.apply_edit("draw", 3).apply_edit("delete", 0).save(tmp_path / name.format(1))
    session.apply_edit("delete", 3).apply_edit("draw", 4).save(tmp_path / name.format(2))
    session.apply_edit("delete", 4).apply_edit("draw", 5).save(tmp_path / name.format(3))
    for number in order:
        import_swc(specimen, 0, tmp_path / name.format(number))
    assert list_branches(specimen) == [1, 2, 5]


@pytest.mark.parametrize(("names", "conflict_count"), [(("ann", "bo"), 1), (("student1", "student2"), 1)])
def test_import_independent_copies_are_both_applied(specimen, tmp_path, names, conflict_count):
    for name, branch_index in zip(names, (3, 4), strict=True):
        session = TracerSession(specimen, tmp_path / f"{name}.swc")
        session.apply_edit("delete", 0).apply_edit("draw", branch_index).save(tmp_path / f"{name}.swc")
    for name in names:
        import_swc(specimen, 0, tmp_path / f"{name}.swc")
    assert list_branches(specimen) == [1, 2, 3, 4]
    assert len(list_conflicts(specimen)) == conflict_count


def test_import_renamed_file_continues_its_corrections(specimen, session, tmp_path):
    import_swc(specimen, 0, session.apply_edit("draw", 3).save(tmp_path / "draft.swc"))
    import_swc(specimen, 0, session.apply_edit("move", 3, 50).save(tmp_path / "final.swc"))
    assert get_branch_state(specimen.read_graph(), 3).tip_depth_um == 50
    assert not list_conflicts(specimen)
    assert count_topology(specimen.read_graph()) == (1, 4, 4, 1)


def test_import_extended_name_applies_deletion_of_drawn_vessel(specimen, session, tmp_path):
    import_swc(specimen, 0, session.apply_edit("draw", 3).apply_edit("draw", 4).save(tmp_path / "a.swc"))
    import_swc(specimen, 0, session.apply_edit("delete", 3).save(tmp_path / "a_final.swc"))
    assert list_branches(specimen) == [0, 1, 2, 4]


def test_import_extended_name_without_inherited_nodes_queues_conflict(specimen, session, tmp_path):
    import_swc(specimen, 0, session.apply_edit("draw", 3).save(tmp_path / "a.swc"))
    import_swc(specimen, 0, session.apply_edit("delete", 3).apply_edit("delete", 0).save(tmp_path / "a final.swc"))
    assert list_branches(specimen) == [1, 2, 3]
    assert resolve_conflicts(specimen, accept=True) == 1
    assert list_branches(specimen) == [1, 2]


def test_import_layer_without_version_number_is_used_as_base(specimen, session, tmp_path):
    drawn_graph = edit_branch(specimen.read_graph(), "draw", 3)
    export_name = specimen.edge_store.list_layers("export")[0].split()[1]
    layer = f"import {export_name} {hashlib.sha256(ascii('../v1.swc').encode()).hexdigest()[:16]}"
    specimen.apply_entry(
        0,
        HistoryEntry(
            "Import",
            {
                "vessels": EdgeDiff.from_graphs(specimen.read_graph(), drawn_graph),
                layer: EdgeDiff(added=to_edge_array(drawn_graph)),
            },
        ),
    )
    import_swc(specimen, 0, session.save(tmp_path / "v1.swc"))
    assert list_branches(specimen) == [0, 1, 2]


def test_import_without_comments_selects_its_own_export(specimen, session, tmp_path):
    edit_project(specimen, "delete", 0)
    edit_project(specimen, "draw", 3)
    later_session = TracerSession(specimen, tmp_path / "later.swc")
    import_swc(specimen, 0, session.apply_edit("delete", 1).save(tmp_path / "a.swc"))
    assert list_branches(specimen) == [2, 3]
    import_swc(specimen, 0, later_session.apply_edit("delete", 2).save(tmp_path / "b.swc"))
    assert list_branches(specimen) == [3]


def test_import_file_that_matches_two_exports_queues_conflict(specimen, session, tmp_path):
    edit_project(specimen, "draw", 3)
    later_session = TracerSession(specimen, tmp_path / "later.swc")
    import_swc(specimen, 0, later_session.apply_edit("delete", 3).save(tmp_path / "a.swc"))
    assert list_branches(specimen) == [0, 1, 2, 3]
    assert resolve_conflicts(specimen, accept=True) == 1
    assert list_branches(specimen) == [0, 1, 2]


@pytest.mark.parametrize("units", ["voxel", "um"])
def test_import_without_comments_infers_units_after_spacing_change(specimen, tmp_path, units):
    swc_path = TracerSession(specimen, tmp_path / "a.swc", units).apply_edit("delete", 1).save(tmp_path / "a.swc")
    specimen.set_spacing((6, 1, 1))
    import_swc(specimen, 0, swc_path)
    specimen.set_spacing(SPACING)
    assert list_branches(specimen) == [0, 2]
    assert not specimen.read_graph().attributes["edited"].any()


@pytest.mark.parametrize(
    "make_selection",
    [
        ExportSelection.from_specimen,
        lambda specimen: ExportSelection.from_tile(specimen, 18),
        lambda specimen: ExportSelection.from_edges(specimen, specimen.read_result_edges()),
    ],
)
def test_import_unmodified_file_beyond_10000_pixels_changes_nothing(tmp_path, make_selection):
    close_nodes = make_polyline((10, 20, 20), (10, 20, 30), (10, 20, 30.001), (10, 20, 40))
    graph = vt.Graph.union([make_comb(), close_nodes]).translate((0, 0.123456, 9600.123456))
    specimen = make_specimen(tmp_path, graph, (12, 140, 12160))
    with specimen.project:
        swc_path = TracerSession(make_selection(specimen), tmp_path / "a.swc").save(tmp_path / "a.swc")
        import_swc(specimen, 0, swc_path, in_tile=None)
        assert is_same_graph(specimen.read_graph(), graph)
        assert specimen.undo(0).title == "Extract"


def test_import_without_comments_into_other_stack_raises(specimen, session, tmp_path):
    other_specimen = make_specimen(
        tmp_path, make_comb().translate((5, 1, 1)), project=specimen.project, name="other", seed=1
    )
    with pytest.raises(vt.InputError, match="exported from another stack than other: image"):
        import_swc(other_specimen, 0, session.save(tmp_path / "a.swc"))


def test_import_shared_fingerprint_of_other_project_raises(specimen, session, tmp_path):
    other_specimen = make_specimen(tmp_path / "other", make_polyline((10, 130, 10), (10, 130, 170)), seed=1)
    with other_specimen.project:
        other_specimen.update_record(stack_ids=[other_specimen.stack_id, specimen.stack_id])
        with pytest.raises(vt.InputError, match="another stack"):
            import_swc(other_specimen, 0, session.save(tmp_path / "a.swc", keeps_header=True))


def make_polylines(*polylines, offset=(0, 0, 0)):
    """Return a graph of polylines with (y, x) vertices in µm."""
    paths = (make_polyline(*((DEPTH_UM, y, x) for y, x in vertices), radius=3) for vertices in polylines)
    return merge_graphs(*paths).translate(offset)


def test_import_other_tracer_replaces_junction_with_other_links(tmp_path):
    branches = [(60, 20), (60, 77), (60, 83), (60, 140)], [(65, 80), (120, 80)]
    triangular_graph = make_polylines(*branches, [(60, 77), (65, 80), (60, 83)])
    traced_graph = make_polylines(
        [(60, 20), (60, 74), (60, 140)], [(60, 74), (70, 80), (120, 80)], offset=(0.3, 0.3, 0.3)
    )
    vt.write_swc(traced_graph, tmp_path / "a.swc", "um")
    specimen = make_specimen(tmp_path, triangular_graph)
    with specimen.project:
        import_swc(specimen, 0, tmp_path / "a.swc")
        assert count_topology(specimen.read_graph()) == (1, 1, 3, 0)
        assert specimen.read_graph().length == pytest.approx(traced_graph.length, abs=0.01)


def test_import_deletion_at_retraced_junction_with_free_end_queues_conflict(tmp_path):
    kept_vertices = [(60, 20), (60, 80), (120, 80)]
    specimen = make_specimen(tmp_path, make_polylines(kept_vertices, [(60, 80), (60, 140)]))
    with specimen.project:
        session = TracerSession(specimen, tmp_path / "export.swc")
        retraced_graph = make_polylines([(60, 20), (60, 140)], offset=(0.3, 0.3, 0.3))
        specimen.apply_entry(
            0, HistoryEntry("Extract", {"vessels": EdgeDiff.from_graphs(specimen.read_graph(), retraced_graph)})
        )
        session.graph = session.graph.without_nodes(np.flatnonzero(session.graph.positions[:, 2] > 81))
        import_swc(specimen, 0, session.save(tmp_path / "a.swc"))
        assert specimen.read_graph().length == pytest.approx(60, abs=2)
        assert resolve_conflicts(specimen, accept=True) == 1
        assert specimen.read_graph().length == pytest.approx(120)


@pytest.mark.parametrize("vessel_count, should_raise", [(24, True), (4, False)])
def test_import_unrelated_network_requires_confirmation(tmp_path, vessel_count, should_raise):
    extracted_graph = make_polylines(*([(10 + 5 * index, 10), (10 + 5 * index, 130)] for index in range(24)))
    traced_graph = make_polylines(*([(10, 12 + 5 * index), (130, 12 + 5 * index)] for index in range(vessel_count)))
    vt.write_swc(traced_graph.translate((1, 0, 0)), tmp_path / "a.swc", "um")
    specimen = make_specimen(tmp_path, extracted_graph)
    with specimen.project:
        if should_raise:
            with pytest.raises(vt.AmbiguousInputError, match="another stack"):
                import_swc(specimen, 0, tmp_path / "a.swc")
            assert is_same_graph(specimen.read_graph(), extracted_graph)
        import_swc(specimen, 0, tmp_path / "a.swc", is_same_stack=should_raise)
        assert specimen.read_graph().length == pytest.approx(extracted_graph.length + traced_graph.length)


@pytest.mark.parametrize("resampling_side", ["file", "napari"])
@pytest.mark.parametrize("offset_um", [(0, 0, 2.5), (0, 4, 3.5), (0, 5, 0.5), (3, -2, -4)])
def test_import_resampled_vessel_at_dragged_junction_remains_connected(
    specimen, session, tmp_path, resampling_side, offset_um
):
    def drag_junction(graph):
        node = np.linalg.norm(graph.positions - (DEPTH_UM, 50, 54), axis=1).argmin()
        return operations.move_node(graph, node, graph.positions[node] + offset_um)

    def resample_branch(graph):
        return edit_branch(edit_branch(graph, "delete", 1), "draw", 1, 12.0)

    edits = {"file": (drag_junction, resample_branch), "napari": (resample_branch, drag_junction)}
    our_edit, their_edit = edits[resampling_side]
    graph = specimen.read_graph()
    specimen.apply_user_edit(0, "Edit", EdgeDiff.from_graphs(graph, our_edit(graph)))
    session.graph = their_edit(session.graph)
    import_swc(specimen, 0, session.save(tmp_path / "a.swc"))
    assert count_topology(specimen.read_graph()) == (1, 3, 3, 1)
    resolve_conflicts(specimen, accept=True)
    assert count_topology(specimen.read_graph()) == (1, 3, 3, 1)


def test_import_unrelated_name_without_drawn_vessel_queues_conflict(specimen, session, tmp_path):
    import_swc(specimen, 0, session.apply_edit("draw", 3).save(tmp_path / "draft.swc"))
    import_swc(specimen, 0, session.apply_edit("delete", 3).save(tmp_path / "final.swc"))
    assert list_branches(specimen) == [0, 1, 2, 3]
    assert resolve_conflicts(specimen, accept=True) == 1
    assert list_branches(specimen) == [0, 1, 2]


def test_import_copy_with_vessel_that_other_copy_deleted_has_no_conflict(specimen, session, tmp_path):
    other_session = TracerSession(specimen, tmp_path / "bo.swc")
    import_swc(specimen, 0, session.apply_edit("delete", 0).apply_edit("draw", 3).save(tmp_path / "ann.swc"))
    import_swc(specimen, 0, other_session.apply_edit("draw", 4).save(tmp_path / "bo.swc"))
    assert list_branches(specimen) == [1, 2, 3, 4]
    assert not list_conflicts(specimen)


def test_import_after_emptied_file_restores_vessels(specimen, session, tmp_path):
    (tmp_path / "a.swc").write_text("\n".join(session.header_lines))
    import_swc(specimen, 0, tmp_path / "a.swc")
    assert not list_branches(specimen)
    import_swc(specimen, 0, session.apply_edit("delete", 1).save(tmp_path / "a.swc"))
    assert list_branches(specimen) == [0, 2]


def test_resolve_conflict_after_moving_junction_connects_vessel(specimen, session, tmp_path):
    edit_project(specimen, "resize", 1, 3.0)
    import_swc(specimen, 0, session.apply_edit("delete", 1).save(tmp_path / "a.swc"))
    graph = specimen.read_graph()
    node = np.linalg.norm(graph.positions - (DEPTH_UM, 50, 54), axis=1).argmin()
    moved_graph = operations.move_node(graph, node, np.array([DEPTH_UM, 46, 55]))
    specimen.apply_user_edit(0, "Move", EdgeDiff.from_graphs(graph, moved_graph))
    assert resolve_conflicts(specimen, accept=True) == 1
    assert count_topology(specimen.read_graph()) == (1, 3, 3, 1)


@pytest.fixture
def mosaic(tmp_path):
    """A stack of three tiles along x, with a comb in the first and in the second."""
    combs = vt.Graph.union([make_comb(), make_comb().translate((0, 0, 700))])
    specimen = make_specimen(tmp_path, combs, (12, 140, 1920))
    with specimen.project:
        yield specimen


def test_import_tile_under_name_of_whole_stack_keeps_other_tiles(mosaic, tmp_path):
    swc_path = tmp_path / "a.swc"
    import_swc(mosaic, 0, TracerSession(mosaic, swc_path).apply_edit("delete", 0).save(swc_path))
    session = TracerSession(ExportSelection.from_tile(mosaic, 0), swc_path)
    import_swc(mosaic, 0, session.apply_edit("delete", 1).save(swc_path))
    assert mosaic.read_graph().length == pytest.approx(2 * make_comb().length - 120)


def test_import_tile_without_comments_after_margin_change_finds_origin(mosaic, tmp_path):
    session = TracerSession(ExportSelection.from_tile(mosaic, 1), tmp_path / "a.swc")
    session.graph = session.graph.without_nodes(np.flatnonzero(session.graph.positions[:, 1] > 51))
    mosaic.set_spacing((3, 0.4, 0.4))
    import_swc(mosaic, 1, session.save(tmp_path / "a.swc"), in_tile=None)
    mosaic.set_spacing(SPACING)
    assert mosaic.read_graph().length == pytest.approx(2 * make_comb().length - 180)


def test_import_whole_stack_without_comments_marks_new_tile_corrected(mosaic, tmp_path):
    session = TracerSession(mosaic, tmp_path / "a.swc")
    session.graph = vt.Graph.union([session.graph, make_polylines([(20, 1300), (90, 1300)])])
    import_swc(mosaic, 0, session.save(tmp_path / "a.swc"))
    assert mosaic.get_tile_record(2).corrected


@pytest.mark.parametrize("end_x_um", [70, 76, 96, 108])
def test_merge_extension_along_unexported_vessel_keeps_topology(end_x_um):
    def make_vessel(*vertices, step=3):
        return make_polyline(*((DEPTH_UM, y, x) for y, x in vertices), radius=6, step=step)

    exported_graph = make_vessel((60, 12), (60, 60))
    our_graph = merge_graphs(
        exported_graph, make_vessel((60, 60), (60, 102), (60, 180)), make_vessel((60, 102), (120, 102))
    )
    their_graph = merge_graphs(exported_graph, make_vessel((60, 60), (60.5, end_x_um), step=5))
    merge_result = merge_edges(*map(to_edge_array, (exported_graph, our_graph, their_graph)), 1.5)
    assert count_topology(from_edge_array(merge_result.edges)) == (1, 1, 3, 0)
    assert from_edge_array(merge_result.edges).length == pytest.approx(our_graph.length, abs=3)


def test_merge_deletion_that_opens_retraced_loop_queues_conflict():
    trunk_vertices = [(60, 20), (60, 77), (60, 80), (60, 83), (60, 140)]
    base_graph = make_polylines(trunk_vertices, [(60, 80), (120, 80)])
    our_graph = make_polylines(
        trunk_vertices, [(60, 77), (66, 80), (60, 83)], [(66, 80), (120, 80)], offset=(0.3, 0.3, 0.3)
    )
    merge_result = merge_edges(*map(to_edge_array, (base_graph, our_graph, make_polylines(trunk_vertices))), 1.5)
    assert count_topology(from_edge_array(merge_result.edges)) == (1, 0, 2, 0)
    assert len(merge_result.conflicts) == 1


def test_merge_radius_change_that_restores_part_of_vessel_queues_conflict():
    base_graph = make_polylines([(60, 20), (60, 140)])
    our_graph = make_polylines([(60, 20), (60, 80)], offset=(0.3, 0.3, 0.3))
    merge_result = merge_edges(
        *map(to_edge_array, (base_graph, our_graph, base_graph.replace(radii=2 * base_graph.radii))), 1.5
    )
    assert from_edge_array(merge_result.edges).length == pytest.approx(120, abs=1)
    assert len(merge_result.conflicts) == 1
