"""The extraction pipeline with the bundled weights."""

from functools import cache
from itertools import product
from unittest.mock import Mock

import dask.array as da
import numpy as np
import pytest
from helpers.shapes import (
    SPACING,
    Topology,
    count_topology,
    make_ladder_graph,
    make_polyline,
    render_image,
    render_mask,
)

import vesseltrace as vt
from vesseltrace import pipeline
from vesseltrace.metrics.centerlines import score_centerlines
from vesseltrace.metrics.masks import compute_dice
from vesseltrace.networks.catalog import DEFAULT_MODEL
from vesseltrace.networks.inference import Predictor
from vesseltrace.synthetic.phantoms import make_standard_phantom

pytestmark = pytest.mark.accuracy
parametrize_hollow = pytest.mark.parametrize("hollow", [True, False])

ONE_VESSEL = Topology(component_count=1, junction_count=0, end_count=2, loop_count=0)
TWO_VESSELS = Topology(component_count=2, junction_count=0, end_count=4, loop_count=0)
LADDER = Topology(component_count=1, junction_count=4, end_count=4, loop_count=1)


@pytest.fixture(scope="module")
def image():
    return render_image(make_ladder_graph())


@pytest.fixture(scope="module")
def extraction(image):
    return vt.extract(image, SPACING)


@pytest.mark.parametrize("seed", [100, 101])
def test_extract_standard_phantom_meets_the_accuracy_targets(seed):
    phantom = make_standard_phantom(seed, (30, 384, 384))
    scores = score_centerlines(vt.extract(phantom.image, SPACING).graph, phantom.graph)
    assert scores["skeleton_error_um"] <= 2
    assert scores["f1"] >= 0.95
    assert scores["radius_error"] <= 0.15


def test_extraction_maps_are_probabilities_on_the_image_grid(image, extraction):
    for probability_map in (extraction.vessel, extraction.centerline, extraction.wall):
        probabilities = np.asarray(probability_map)
        assert probabilities.shape == image.shape
        assert probabilities.min() >= 0
        assert 0.5 < probabilities.max() <= 1
        assert probability_map[8, 200:20:-3] == pytest.approx(probabilities[8, 200:20:-3])


@pytest.mark.parametrize("spacing", [SPACING, (1, 0.4, 0.4), (2, 1, 1), (8, 2.5, 2.5), (4, 0.6, 1.2)])
@parametrize_hollow
def test_extract_ladder_at_any_voxel_size_gives_the_same_graph(spacing, hollow):
    shape = tuple(
        int(extent_um / voxel_size) | 1 for extent_um, voxel_size in zip((80, 210, 210), spacing, strict=True)
    )
    graph = vt.extract(render_image(make_ladder_graph(radius=7), shape, spacing, hollow), spacing).graph
    assert count_topology(graph) == LADDER
    assert graph.length == pytest.approx(520, rel=0.06)
    assert np.median(graph.radii) == pytest.approx(7, rel=0.15)


DIRECTIONS = {"x": (0, 0, 1), "z": (1, 0, 0), "oblique": (0.5, 0.6, 0.62)}
SINGLE_VESSELS = list(product([2, 4, 10, 25, 50], DIRECTIONS, ["hollow", "filled"]))
TOUCHING_RADII = [(5, 5), (5, 12), (10, 10)]
LENGTH_FAILURES = [(50, "z", "hollow")]
RADIUS_FAILURES = [(2, direction, "hollow") for direction in DIRECTIONS]
TOUCHING_FAILURES = [(5, 5)]
DICE_FAILURES = [(40,)]


def mark_known_failures(cases, failing_cases, reason):
    known_failure = pytest.mark.xfail(reason=reason, strict=True)
    return [pytest.param(*case, marks=[known_failure] if case in failing_cases else []) for case in cases]


@cache
def extract_single_vessel(radius, direction, label):
    center = np.array([80, 106, 106])
    offset = 300 * np.array(DIRECTIONS[direction])
    true_graph = make_polyline(center - offset, center + offset, radius=radius)
    return vt.extract(render_image(true_graph, (32, 256, 256), hollow=label == "hollow"), SPACING).graph


@cache
def extract_touching_vessels(first_radius, second_radius):
    offsets = ((80, first_radius), (80 + first_radius + second_radius, second_radius))
    vessel_pair = [make_polyline((40, y, -20), (40, y, 240), radius=radius) for y, radius in offsets]
    return vt.extract(render_image(vt.Graph.union(vessel_pair)), SPACING).graph


@pytest.mark.parametrize(
    ("radius", "direction", "label"),
    mark_known_failures(SINGLE_VESSELS, LENGTH_FAILURES, "wide vessels get a distorted or duplicated centerline"),
)
def test_extract_single_vessel_gives_its_length(radius, direction, label):
    extents = zip((155, 212, 212), DIRECTIONS[direction], strict=True)
    expected_length = min(extent / component for extent, component in extents if component)
    assert extract_single_vessel(radius, direction, label).length == pytest.approx(expected_length, rel=0.1)


@pytest.mark.parametrize(
    ("radius", "direction", "label"),
    mark_known_failures(
        SINGLE_VESSELS, RADIUS_FAILURES, "a wall as thick as its lumen is wide overestimates the radius"
    ),
)
def test_extract_single_vessel_gives_its_radius(radius, direction, label):
    assert np.median(extract_single_vessel(radius, direction, label).radii) == pytest.approx(radius, rel=0.15, abs=0.8)


@pytest.mark.parametrize(("first_radius", "second_radius"), TOUCHING_RADII)
def test_extract_touching_vessels_keeps_them_separate(first_radius, second_radius):
    assert count_topology(extract_touching_vessels(first_radius, second_radius)) == TWO_VESSELS


@pytest.mark.parametrize(
    ("first_radius", "second_radius"),
    mark_known_failures(TOUCHING_RADII, TOUCHING_FAILURES, "the radii of thin touching vessels are overestimated"),
)
def test_extract_touching_vessels_gives_their_radii(first_radius, second_radius):
    graph = extract_touching_vessels(first_radius, second_radius)
    radii = sorted(np.median(graph.radii[graph.component_labels == label]) for label in (0, 1))
    assert radii == pytest.approx([first_radius, second_radius], rel=0.15)


@pytest.mark.parametrize(
    ("z",), mark_known_failures([(40,), (42,)], DICE_FAILURES, "two planes are tangent to the tubes")
)
def test_extract_ladder_gives_its_mask(z):
    extraction = vt.extract(render_image(make_ladder_graph(z=z)), SPACING)
    assert compute_dice(extraction.vessel[:] > 0.5, render_mask(make_ladder_graph(z=z), extraction.grid)) > 0.88


@parametrize_hollow
@pytest.mark.parametrize("z", [35, 37.5])
def test_extract_vessels_crossing_at_two_planes_distance_keeps_them_separate(hollow, z):
    vessel_pair = [
        make_polyline((z, 100, -20), (z, 100, 240), radius=4),
        make_polyline((z + 10, -20, 100), (z + 10, 240, 100), radius=4),
    ]
    assert (
        count_topology(vt.extract(render_image(vt.Graph.union(vessel_pair), hollow=hollow), SPACING).graph)
        == TWO_VESSELS
    )


@pytest.mark.parametrize(
    "convert_image",
    [
        lambda image: image.astype(np.uint8),
        lambda image: (image * 200).astype(">u2"),
        lambda image: image.astype(np.int16) - 1000,
        lambda image: image * 1e-9,
        lambda image: np.asfortranarray(image),
        lambda image: da.from_array(image, 100),
        lambda image: np.where(np.random.default_rng(0).random(image.shape) < 0.01, np.nan, image),
    ],
)
def test_extract_with_any_dtype_or_intensity_range_gives_the_same_graph(image, extraction, convert_image):
    graph = vt.extract(convert_image(image), SPACING).graph
    assert count_topology(graph) == LADDER
    assert count_topology(extraction.graph) == LADDER
    assert graph.length == pytest.approx(extraction.graph.length, rel=0.01)


@pytest.mark.parametrize(
    "make_image",
    [
        lambda rng, shape: np.zeros(shape, np.uint8),
        lambda rng, shape: np.full(shape, 7.5),
        lambda rng, shape: np.full(shape, np.nan),
        lambda rng, shape: rng.normal(100, 10, shape),
        lambda rng, shape: rng.random(shape),
        lambda rng, shape: rng.poisson(0.05, shape),
        lambda rng, shape: rng.poisson(3, shape),
        lambda rng, shape: rng.random(shape) < 0.002,
        lambda rng, shape: rng.poisson(np.linspace(2, 30, shape[2]), shape),
    ],
)
@pytest.mark.parametrize("shape", [(20, 256, 256), (1, 300, 300)])
def test_extract_without_signal_gives_an_empty_graph(make_image, shape):
    assert len(vt.extract(make_image(np.random.default_rng(0), shape), SPACING).graph) == 0


def test_extract_single_plane_gives_a_planar_graph():
    graph = vt.extract(render_image(make_ladder_graph(), hollow=False)[8], SPACING).graph
    assert count_topology(graph) == LADDER
    assert (graph.positions[:, 0] == 0).all()
    assert graph.length == pytest.approx(520, rel=0.06)


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 3, 5), (50, 1, 9), (3, 33, 2)])
def test_extract_tiny_image_gives_maps_of_its_shape(shape):
    assert vt.extract(np.random.default_rng(0).random(shape), SPACING).vessel[:].shape == shape


def test_extract_with_maps_on_disk_gives_the_same_graph(image, extraction, monkeypatch):
    monkeypatch.setattr(pipeline, "IN_MEMORY_BYTES", 1000)
    disk_extraction = vt.extract(da.from_array(image), SPACING)
    assert not isinstance(disk_extraction.maps.vessel, np.ndarray)
    assert np.array_equal(disk_extraction.graph.positions, extraction.graph.positions)


def test_extract_with_predictor_gives_the_same_graph_without_copying_the_network(image, extraction, monkeypatch):
    predictor = Predictor(vt.load_model(DEFAULT_MODEL))
    constructor_spy = Mock(return_value=None)
    monkeypatch.setattr(Predictor, "__init__", constructor_spy)
    graph = vt.extract(image, SPACING, predictor).graph
    constructor_spy.assert_not_called()
    assert np.array_equal(graph.positions, extraction.graph.positions)


def test_retrace_with_stronger_pruning_removes_ends():
    extraction = vt.extract(render_image(make_ladder_graph(stub=22)), SPACING)
    assert len(extraction.retrace(vt.TraceSettings(prune=10)).graph.ends) < len(extraction.graph.ends)


def test_extract_progress_increases_monotonically_to_one(image):
    progress_fractions = []
    vt.extract(image, SPACING, progress=progress_fractions.append)
    assert progress_fractions == sorted(progress_fractions)
    assert progress_fractions[-1] == pytest.approx(1)


def test_extract_with_cancelling_callback_raises_cancelled(image):
    def raise_cancelled(fraction):
        raise vt.Cancelled

    with pytest.raises(vt.Cancelled):
        vt.extract(image, SPACING, progress=raise_cancelled)


@pytest.mark.parametrize(
    ("image", "spacing", "message"),
    [
        (np.ones((4, 8, 8)), None, "voxel size is unknown"),
        (np.ones((4, 8, 8)), (5, 0, 1), "three positive numbers"),
        (np.ones((4, 8, 8)), (1, 1), "three positive numbers"),
        (np.ones((4, 8, 8)), (5e-6, 1e-6, 1e-6), "Check the unit"),
        (np.ones((2, 4, 8, 8)), SPACING, "one channel"),
        (np.ones((0, 8, 8)), SPACING, "one channel"),
        (np.ones((4, 8, 8), complex), SPACING, "real numbers"),
        (da.ones((10**4, 10**4, 10**4), chunks=-1), SPACING, "the most that can be traced"),
    ],
)
def test_extract_invalid_input_raises_input_error(image, spacing, message):
    with pytest.raises(vt.InputError, match=message):
        vt.extract(image, spacing)


@pytest.mark.parametrize("offset", [30, 2000])
@pytest.mark.parametrize("widths", [((0, 0), (8, 8), (8, 8)), ((2, 3), (0, 40), (0, 0))])
def test_extract_with_zero_padding_gives_the_graph_of_the_unpadded_image(image, extraction, offset, widths):
    graph = vt.extract(np.pad(image + offset, widths), SPACING).graph
    assert count_topology(graph) == count_topology(extraction.graph)
    assert graph.length == pytest.approx(extraction.graph.length, rel=0.02)
    assert graph.radii.mean() == pytest.approx(extraction.graph.radii.mean(), rel=0.03)


def test_extract_marks_end_at_padding_boundary_as_open(image):
    padded_image = image + 100
    padded_image[:, :, 140:] = 0
    extraction = vt.extract(padded_image, SPACING)
    graph = extraction.graph
    is_at_padding = graph.positions[graph.ends, 2] > 100
    assert graph.positions[:, 2].max() == pytest.approx(139 * SPACING[2], abs=3)
    assert graph.attributes["open"][graph.ends].tolist() == is_at_padding.tolist()
    assert extraction.vessel[:, :, 143:].max() == 0


def test_extract_with_dropped_plane_keeps_vessels_that_cross_it():
    image = render_image(make_polyline((-20, 60, 60), (100, 60, 60), radius=6), (16, 128, 128)) + 100
    image[7] = 0
    assert count_topology(vt.extract(image, SPACING).graph) == ONE_VESSEL
