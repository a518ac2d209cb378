"""Each edit by real mouse and key events, in 2D and from an oblique angle in 3D."""

import numpy as np
import pytest
from helpers.shapes import count_topology, make_editor, make_ladder_graph, make_polyline, merge_graphs
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QInputDialog

import vesseltrace as vt
from vesseltrace.gui.layers.drawing import COLOR_MODES

SHIFT = Qt.KeyboardModifier.ShiftModifier
CONTROL = Qt.KeyboardModifier.ControlModifier
CAMERA_ANGLES = {2: (0, 0, 0), 3: (15, 20, 10)}  # by the number of displayed dimensions


@pytest.fixture
def open_project(user, tmp_path):
    """A function that opens a project whose image shows `true_graph`, and whose result is `traced_graph`."""

    def create_and_open(true_graph, traced_graph=None):
        make_editor(tmp_path, true_graph, traced_graph).specimen.project.close()
        user.open_path(tmp_path / "project")

    return create_and_open


@pytest.fixture(params=CAMERA_ANGLES)
def open_in_view(request, user, open_project):
    """As `open_project`, once in the 2D view and once in the 3D view."""

    def open_and_set_view(true_graph, traced_graph=None):
        open_project(true_graph, traced_graph)
        user.viewer.dims.ndisplay = request.param
        user.viewer.scene.camera.angles = CAMERA_ANGLES[request.param]
        user.wait_until_idle()

    return open_and_set_view


def read_saved_graph(user):
    """Return the stored graph, and assert that it is the one that is displayed."""
    graph = user.session.tile_data.specimen.read_graph()
    line_vectors = np.diff(user.get_line_positions(), axis=1)
    assert np.linalg.norm(line_vectors, axis=2).sum() == pytest.approx(graph.length, rel=1e-4)
    return graph


def get_selection_text(user):
    return user.docks["Edit"].selection_label.text()


def test_select_tool_delete_cut_and_undo_update_saved_graph(user, open_in_view):
    open_in_view(make_ladder_graph())
    user.click_at(40, 100, 65)
    user.click_at(40, 60, 30, modifier=SHIFT)
    assert get_selection_text(user).startswith("Selected: 130 µm")
    user.press_key("D")
    assert read_saved_graph(user).length == pytest.approx(390)

    user.press_key("U")
    user.click_at(40, 100, 145)
    user.press_key("K")
    assert count_topology(read_saved_graph(user)) == (1, 4, 6, 0)
    user.press_key("Z", CONTROL)
    assert count_topology(read_saved_graph(user)) == (1, 4, 4, 1)
    user.press_key("U", SHIFT)
    assert read_saved_graph(user).loops == 0

    user.click_at(40, 60, 105)
    user.send_mouse_event("ButtonDblClick", (40, 60, 105))
    user.send_mouse_event("ButtonRelease", (40, 60, 105))
    user.press_key("Delete")
    assert len(read_saved_graph(user)) == 0
    assert len(user.viewer.layers) == 6


def test_lasso_and_fragment_selection_deleted_keep_other_vessels(user, open_in_view):
    spur = make_polyline((40, 140, 105), (40, 152, 105))
    open_in_view(make_ladder_graph(), merge_graphs(make_ladder_graph(), spur))
    initial_camera = user.viewer.scene.camera.model_dump()

    user.press_key("L")
    user.drag_through((40, 45, 5), (40, 45, 41), (40, 155, 41), (40, 155, 5))
    user.press_key("D")
    assert read_saved_graph(user).length == pytest.approx(480, abs=3)
    assert user.viewer.scene.camera.model_dump() == initial_camera

    user.press_button(user.docks["Edit"].select_fragments_button)
    assert get_selection_text(user).startswith("Selected: 12 µm")
    user.press_key("D")
    assert count_topology(read_saved_graph(user)) == (1, 4, 4, 1)


def test_connect_tool_link_extension_and_new_vessel_follow_image(user, open_in_view):
    true_graph = vt.Graph.union([make_ladder_graph(), make_polyline((25, 185, 40), (25, 185, 170))])
    rails = [make_polyline((40, 60, 15), (40, 60, 195)), make_polyline((40, 140, 15), (40, 140, 100))]
    open_in_view(true_graph, vt.Graph.union(rails))
    link = [(40, 60, 65), (40, 140, 65)]
    extension = [(40, 140, 100), (40, 141, 194)]
    new_vessel = [(25, 186, 42), (25, 184, 168)]

    user.press_key("W")
    for start_position, end_position in (link, extension, new_vessel):
        user.viewer.dims.set_point(0, start_position[0])
        user.click_at(*start_position)
        user.click_at(*end_position)
        user.press_key("Escape")

    graph = read_saved_graph(user)
    assert count_topology(graph) == (2, 2, 6, 0)
    assert graph.length == pytest.approx(566, rel=0.02)
    assert np.median(graph.radii[graph.attributes["edited"] > 0]) == pytest.approx(5, rel=0.1)


def test_merge_then_separate_two_junctions_gives_crossing_vessels(user, open_in_view):
    open_in_view(
        merge_graphs(
            make_polyline((40, 100, 20), (40, 100, 190)),
            make_polyline((40, 20, 100), (40, 100, 100)),
            make_polyline((40, 100, 112), (40, 180, 112)),
        )
    )
    user.click_at(40, 100, 100)
    user.click_at(40, 100, 112, modifier=SHIFT)
    user.press_key("J")
    assert count_topology(read_saved_graph(user)) == (1, 1, 4, 0)

    user.click_at(40, 100, 106)
    user.press_key("T")
    assert count_topology(read_saved_graph(user)) == (2, 0, 4, 0)


def test_recenter_after_move_and_resize_restores_geometry(user, open_in_view):
    open_in_view(make_ladder_graph())
    user.press_key("N")
    user.drag_through((40, 100, 65), (40, 100, 67), (40, 100, 69))
    graph = read_saved_graph(user)
    assert graph.positions[graph.attributes["edited"] > 0] == pytest.approx(np.array([[40, 100, 69]]), abs=1.6)

    user.press_key("S")
    user.click_at(40, 80, 65)
    user.press_key("Period")
    assert read_saved_graph(user).radii.max() == pytest.approx(5.5)

    user.press_key("R")
    graph = read_saved_graph(user)
    assert graph.length == pytest.approx(520, abs=1)
    assert graph.radii.max() < 5.4

    user.docks["Edit"].radii_check_box.click()
    assert np.isclose(user.get_line_positions("radii")[..., 1], 55).any()
    for color_mode in COLOR_MODES:
        user.docks["Edit"].color_mode_combo_box.setCurrentText(color_mode)
        assert len(user.viewer.layers["skeleton"].edge_color) == len(read_saved_graph(user).edges)


def test_review_keys_accept_then_dismiss_apply_only_first_proposal(user, open_in_view):
    false_spur = make_polyline((40, 140, 105), (40, 165, 105))
    false_bridge = make_polyline((40, 60, 175), (40, 140, 175))
    open_in_view(make_ladder_graph(), merge_graphs(make_ladder_graph(), false_spur, false_bridge))
    dock = user.docks["Review"]

    user.press_key("E")
    proposal = dock.review_queue.current
    assert proposal.candidate.kind == "bridge"
    assert user.viewer.scene.camera.center[1:] == pytest.approx(proposal.position[1:])

    user.press_key("A")
    user.press_key("Q")
    assert read_saved_graph(user).length == pytest.approx(545)  # the ladder's 520 µm and the spur's 25

    user.press_key("E")
    assert "No more" in dock.proposal_label.text()


def test_spot_check_until_scored_hides_result(user, open_project):
    open_project(make_polyline((40, 106, 0), (40, 106, 212)))
    section = user.docks["Review"].spot_check_section

    user.press_button(section.start_button)
    assert len(user.get_line_positions()) == 0
    assert "vessel map" not in user.viewer.layers

    user.viewer.dims.set_point(0, 40)
    user.press_key("W")
    for x_um in user.session.spot_check.box[:, 2]:
        user.click_at(40, 106, np.clip(x_um, 1, 210))
    user.press_button(section.score_button)
    assert "µm from your tracing" in user.get_status("Review")
    assert user.session.tile_data.specimen.record.spot_checks[0].f1_5um > 0.95
    assert read_saved_graph(user).length == pytest.approx(212)


def test_spot_check_in_last_mosaic_tile_is_stored_for_that_tile(user, tiles):
    user.open_path(tiles)
    user.session.set_role("vessels", 0)
    user.session.load_tile(user.session.tile_data.specimen, 3)
    user.wait_until_idle()
    user.press_button(user.docks["Extract"].run_button)
    section = user.docks["Review"].spot_check_section

    user.press_button(section.start_button)
    box = user.session.spot_check.box
    z_um, y_um, _ = box.mean(axis=0)
    x_range_um = box[:, 2]
    user.press_key("W")
    user.click_at(z_um, y_um, x_range_um[0] + 5)
    user.click_at(z_um, y_um, x_range_um[1] - 5)
    section.score_button.click()  # a double click must store one result
    user.press_button(section.score_button)

    (spot_check_result,) = user.session.tile_data.specimen.record.spot_checks
    assert spot_check_result.tile == 3
    assert spot_check_result.traced_um > 0.8 * np.ptp(x_range_um)


def test_import_dropped_swc_without_units_prompts_for_units(user, open_project, tmp_path, monkeypatch):
    open_project(make_ladder_graph())
    (tmp_path / "a.swc").write_text("1 3 20 190 10 2 -1\n2 3 70 190 10 2 1\n")
    monkeypatch.setattr(QInputDialog, "getItem", lambda *_, **__: ("µm", True))

    user.viewer.open(tmp_path / "a.swc", plugin="vesseltrace")
    user.wait_until_idle()

    assert read_saved_graph(user).length == pytest.approx(570), user.get_status("Export")


def test_skeleton_layer_edited_while_hidden_is_current_when_shown(user, open_project):
    open_project(make_ladder_graph())
    initial_line_count = len(user.get_line_positions())
    user.session.editor.select_segment_at(user.session.editor.graph.positions[-1])

    user.press_key("H")
    user.press_key("D")
    user.press_key("H")

    assert len(user.get_line_positions()) < initial_line_count
    assert user.get_status("Edit") == ""
