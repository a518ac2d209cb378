import pytest
from helpers.editing_cases import delete_rung, make_faulty_ladder_graph
from helpers.shapes import count_topology, is_same_graph, make_editor, make_ladder_graph, make_polyline, merge_graphs

from vesseltrace.project.review import ReviewQueue


def test_review_queue_accepting_all_repairs_graph(tmp_path):
    border_vessel = make_polyline((20, 180, 0), (20, 180, 14))
    true_graph = merge_graphs(make_ladder_graph(), border_vessel)
    editor = make_editor(tmp_path, true_graph, merge_graphs(make_faulty_ladder_graph(), border_vessel))
    queue = ReviewQueue(editor)
    candidate_kinds = []
    while queue.current:
        candidate_kinds.append(queue.current.candidate.kind)
        queue.answer_proposal(editor, accept=True)
    assert sorted(candidate_kinds) == ["bridge", "gap", "missed", "spur"]
    assert count_topology(editor.graph) == (2, 4, 6, 1)
    assert editor.graph.length == pytest.approx(534, rel=0.02)


def test_review_queue_dismissed_or_deleted_vessel_is_not_proposed(tmp_path):
    editor = make_editor(tmp_path, make_ladder_graph(), make_faulty_ladder_graph())
    delete_rung(editor)
    queue = ReviewQueue(editor)
    original_graph = editor.graph
    while queue.current:
        assert abs(queue.current.position[2] - 65) > 10
        queue.answer_proposal(editor, accept=False)
    assert is_same_graph(editor.graph, original_graph)
    assert ReviewQueue(editor).current is None
    editor.undo()
    assert ReviewQueue(editor).current
