from helpers.shapes import count_topology
from helpers.swc_editing import TracerSession, edit_project, get_branch_state, make_comb, make_specimen


def test_review_dock_conflict_of_dropped_swc_switches_version(user, tmp_path):
    specimen = make_specimen(tmp_path, make_comb())
    with specimen.project:
        tracer_session = TracerSession(specimen, tmp_path / "a.swc", "um")
        edit_project(specimen, "resize", 1, 3.0)
    swc_path = tracer_session.apply_edit("resize", 1, 4.0).apply_edit("delete", 0).save(tmp_path / "a.swc")
    user.open_path(tmp_path / "project")
    user.viewer.open(swc_path, plugin="vesseltrace")
    user.wait_until_idle()
    assert "1 conflict is in the review queue" in user.get_status("Export")
    assert get_branch_state(user.session.editor.graph, 1).radius_um == 3

    dock = user.docks["Review"]
    user.press_key("E")
    assert "disagree" in dock.proposal_label.text()
    user.press_key("A")
    graph = user.session.editor.graph
    assert get_branch_state(graph, 1).radius_um == 4
    assert count_topology(graph) == (1, 2, 2, 1)
