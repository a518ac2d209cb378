import numpy as np
import pytest
from helpers.shapes import SPACING, make_ladder_graph, make_polyline, render_image, render_mask

import vesseltrace as vt
from vesseltrace.image.grid import Grid

GRID = Grid((20, 60, 100), (1.0, 1.0, 1.0))
VESSEL = make_polyline((10, 10, -5), (10, 10, 105), radius=5)
DISTANT_VESSEL = make_polyline((10, 50, -5), (10, 50, 105), radius=5)


def test_evaluate_identical_graphs_score_perfectly():
    scores = vt.evaluate(make_ladder_graph(), make_ladder_graph()).scores
    for name in ("f1", "coverage", "junction_precision", "junction_recall"):
        assert scores[name] == 1, name
    for name in ("skeleton_error_um", "node_distance_um", "loop_error", "length_error"):
        assert scores[name] == 0, name


def test_evaluate_thinner_mask_lowers_dice_but_not_cl_dice():
    thin_mask = render_mask(VESSEL.replace(radii=VESSEL.radii / 2), GRID)
    scores = vt.evaluate(thin_mask, render_mask(VESSEL, GRID) * np.uint8(255), GRID.spacing).scores
    assert scores["dice"] == pytest.approx(0.4, abs=0.07)
    assert scores["cl_dice"] == pytest.approx(1, abs=0.07)


@pytest.mark.parametrize(("is_partial", "expected_score"), [(False, 2 / 3), (True, 1)])
def test_evaluate_partial_labels_ignore_distant_vessels(is_partial, expected_score):
    result_mask = render_mask(vt.Graph.union([VESSEL, DISTANT_VESSEL]), GRID)
    scores = vt.evaluate(result_mask, render_mask(VESSEL, GRID), GRID.spacing, partial=is_partial).scores
    for name in ("dice", "cl_dice", "f1"):
        assert scores[name] == pytest.approx(expected_score, abs=0.01), name


def test_evaluate_wide_vessels_use_larger_tolerance():
    aorta = make_polyline((0, 0, 0), (3e5, 0, 0), radius=1e4, step=1e4)
    scores = vt.evaluate(aorta.translate((0, 1500, 0)), aorta).scores
    assert scores["tolerance_um"] == pytest.approx(2000)
    assert scores["f1"] == pytest.approx(1)
    assert scores["skeleton_error_um"] == pytest.approx(1500)


def test_evaluate_extraction_scores_maps_and_graph(tmp_path):
    true_graph = make_ladder_graph(radius=8)
    image = render_image(true_graph)
    true_mask = render_mask(true_graph, Grid(image.shape, SPACING))
    evaluation = vt.evaluate(vt.extract(image, SPACING), true_mask, walls=True)
    for name in ("dice", "cl_dice", "f1"):
        assert evaluation.scores[name] > 0.85, name
    assert evaluation.scores["wall_ods"] > 0.7
    vt.plot_walls({"_$\\oops$": [evaluation.walls]}, tmp_path / "walls.SVG")
    assert "_$\\oops$, ODS" in (tmp_path / "walls.SVG").read_text()


def test_evaluate_empty_result_scores_zero():
    scores = vt.evaluate(np.zeros(GRID.shape), render_mask(VESSEL, GRID), GRID.spacing, walls=True).scores
    expected_scores = {"dice": 0, "f1": 0, "wall_ods": 0, "skeleton_error_um": np.inf}
    assert {name: scores[name] for name in expected_scores} == expected_scores


@pytest.mark.parametrize(
    ("result", "truth", "options", "message"),
    [
        (VESSEL, vt.Graph(), {}, "no vessels"),
        (VESSEL, VESSEL, {"walls": True}, "on masks"),
        (VESSEL, VESSEL, {"tolerance": 0}, "tolerance"),
        (VESSEL, np.ones((3, 9, 9), bool), {}, "voxel size"),
        (np.ones((3, 9, 8), bool), np.ones((3, 9, 9), bool), {"spacing": SPACING}, "shape"),
    ],
)
def test_evaluate_invalid_input_raises_with_cause(result, truth, options, message):
    with pytest.raises(vt.InputError, match=message):
        vt.evaluate(result, truth, **options)


def test_evaluate_low_probability_map_is_not_rescaled():
    mask = render_mask(make_ladder_graph(), Grid((16, 256, 256), SPACING))
    assert vt.evaluate(0.2 * mask, mask, SPACING).scores["dice"] == 0
