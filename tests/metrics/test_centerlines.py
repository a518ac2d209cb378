import pytest
from helpers.shapes import make_ladder_graph, make_polyline

from vesseltrace import Graph
from vesseltrace.metrics.centerlines import score_centerlines, score_topology


def test_score_centerlines_translated_vessel_reports_offset():
    predicted_graph = make_polyline((3, 0, 0), (3, 0, 100), radius=6)
    true_graph = make_polyline((0, 0, 0), (0, 0, 100), step=7)
    expected_scores = {"skeleton_error_um": 3, "f1": 1, "coverage": 1, "radius_error": 0.2}
    assert score_centerlines(predicted_graph, true_graph) == pytest.approx(expected_scores)


def test_score_centerlines_missed_vessel_reports_larger_directed_distance():
    predicted_graph = make_polyline((0, 0, 0), (0, 0, 100))
    true_graph = Graph.union([predicted_graph, make_polyline((0, 30, 0), (0, 30, 100))])
    scores = score_centerlines(predicted_graph, true_graph)
    assert scores["skeleton_error_um"] == pytest.approx(15)
    assert scores["f1"] == pytest.approx(2 / 3)


def test_score_topology_duplicated_junctions_match_once():
    duplicated_graph = Graph.union([make_ladder_graph(), make_ladder_graph(z=42)])
    scores = score_topology(duplicated_graph, make_ladder_graph())
    assert scores["junction_f1"] == pytest.approx(2 / 3)
    assert scores["loop_error"] == pytest.approx(1)
    assert scores["length_error"] == pytest.approx(1)
