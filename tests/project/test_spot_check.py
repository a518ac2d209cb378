import numpy as np
import pytest
from helpers.editing_cases import click_connection
from helpers.shapes import SPACING, is_same_graph, make_editor, make_polyline

import vesseltrace as vt
from vesseltrace.project.spot_check import SpotCheck


def test_spot_check_one_of_two_vessels_traced_scores_model_against_user(tmp_path):
    true_graph = vt.Graph.union([make_polyline((40, y, 0), (40, y, 212)) for y in (90, 120)])
    editor = make_editor(tmp_path, true_graph)
    spot_check = SpotCheck(editor.specimen, 0, editor.image_context, np.random.default_rng(0))
    assert not len(spot_check.editor.graph)
    assert np.ptp(spot_check.box, axis=0)[1:] == pytest.approx(160 * SPACING[2])

    click_connection(spot_check.editor, (40, 90, 3), (40, 90, 209))
    spot_check_result = spot_check.score_tracing()
    spot_check.store_result(spot_check_result)
    assert spot_check_result.found_um == pytest.approx(2 * spot_check_result.traced_um, rel=0.03)
    assert spot_check_result.f1_5um == pytest.approx(2 / 3, abs=0.03)
    assert editor.specimen.record.spot_checks == [spot_check_result]
    assert is_same_graph(editor.specimen.read_graph(), true_graph)
