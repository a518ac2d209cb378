from dataclasses import replace

import numpy as np
import pytest
from helpers.editing_cases import make_crossing_graph, make_faulty_ladder_graph
from helpers.shapes import SPACING, make_ideal_maps, make_ladder_graph, make_polyline

import vesseltrace as vt
from vesseltrace.editing.image_context import ImageContext
from vesseltrace.editing.review.candidates import FEATURE_NAMES, GAP
from vesseltrace.editing.review.error_classifier import BIAS_KEY, OUTPUT_KEY, predict_error_probability, read_weights
from vesseltrace.editing.review.error_detection import ErrorDetector
from vesseltrace.image.grid import Grid


@pytest.fixture(scope="module")
def candidates():
    """Candidates of every kind."""
    grid = Grid((16, 256, 256), SPACING)
    image_context = ImageContext(np.zeros(grid.shape, np.uint8), grid, make_ideal_maps(make_ladder_graph(), grid))
    crossing = make_crossing_graph().translate((-30, 0, 0))
    isolated_segment = make_polyline((70, 180, 50), (70, 180, 70))
    graph = vt.Graph.union([make_faulty_ladder_graph(), crossing, isolated_segment])
    return list(ErrorDetector(graph, image_context, is_boundary_end=np.zeros(len(graph), bool)))


def test_weights_file_has_exactly_the_declared_features():
    stored_names = {kind: set(rows) for kind, rows in read_weights().items()}
    assert stored_names == {kind: {*names, BIAS_KEY, OUTPUT_KEY} for kind, names in FEATURE_NAMES.items()}


def test_error_detector_computes_exactly_the_declared_features(candidates):
    computed_names = {(candidate.kind, frozenset(candidate.features)) for candidate in candidates}
    assert computed_names == {(kind, frozenset(names)) for kind, names in FEATURE_NAMES.items()}


def test_predict_error_probability_missing_feature_raises(candidates):
    gap = next(candidate for candidate in candidates if candidate.kind == GAP)
    features = {name: value for name, value in gap.features.items() if name != "facing"}
    with pytest.raises(KeyError, match="facing"):
        predict_error_probability(replace(gap, features=features))
