"""The segment table and the summary of `vt.measure`, against known geometry."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers.shapes import SPACING, make_ladder_graph, make_polyline, make_random_graph, merge_graphs, render_mask
from scipy.spatial.transform import Rotation

import vesseltrace as vt
from vesseltrace.image.grid import Grid
from vesseltrace.measurement.definitions import SEGMENT_DEFINITIONS, SUMMARY_DEFINITIONS, format_column_name
from vesseltrace.synthetic.phantoms import make_standard_phantom
from vesseltrace.synthetic.tumour import assign_random_perfusion, simulate_dye_image

UNIT_SPACING = (1.0, 1.0, 1.0)
MANUAL_PATH = Path(__file__).parents[2] / "docs" / "measurements.md"


@pytest.fixture(scope="module")
def phantom():
    return make_standard_phantom(110, (24, 288, 288))


def make_arc(angle_degrees, radius_um=100.0):
    angles = np.radians(np.linspace(0, angle_degrees, 200))
    points = np.column_stack([np.zeros_like(angles), radius_um * np.sin(angles), radius_um * np.cos(angles)])
    return make_polyline(*points)


def test_measure_cone_matches_analytic_size():
    cone = vt.Graph([(0, 0, 0), (0, 60, 80)], [2, 6], [(0, 1)])
    (row,) = vt.measure(cone, UNIT_SPACING).segments.to_dict("records")
    expected_row = {
        "length_um": 100,
        "mean_diameter_um": 8,
        "min_diameter_um": 4,
        "max_diameter_um": 12,
        "length_to_diameter": 12.5,
        "chord_to_length": 1,
        "sum_of_angles_deg": 0,
        "end_x_um": 80,
        "volume_um3": np.pi / 3 * 100 * (4 + 12 + 36),
        "surface_um2": np.pi * 8 * 100,
        "blind_end": True,
    }
    assert {name: row[name] for name in expected_row} == pytest.approx(expected_row, abs=1e-3)


@pytest.mark.parametrize("angle_degrees", [45, 180, 270])
def test_measure_arc_matches_analytic_tortuosity(angle_degrees):
    row = vt.measure(make_arc(angle_degrees), UNIT_SPACING).segments.iloc[0]
    angle = np.radians(angle_degrees)
    assert row["chord_to_length"] == pytest.approx(2 * np.sin(angle / 2) / angle, rel=1e-3)
    assert row["sum_of_angles_deg"] == pytest.approx(angle_degrees, rel=0.01)


def test_measure_ladder_matches_counts_and_mask_volume():
    grid = Grid((80, 210, 210), UNIT_SPACING)
    summary = vt.measure(make_ladder_graph(), UNIT_SPACING, shape=grid.shape).summary
    expected_summary = {"length_um": 520, "segments": 8, "junctions": 4, "blind_ends": 4, "loops": 1, "pieces": 1}
    assert {name: summary[name] for name in expected_summary} == pytest.approx(expected_summary)
    assert summary["length_density_mm_per_mm3"] == pytest.approx(0.52 / (0.08 * 0.21**2))
    mask_volume_um3 = render_mask(make_ladder_graph().translate((0.3, 0.2, 0.4)), grid).sum()
    end_cap_volume_um3 = 4 * 2 / 3 * np.pi * 5**3
    assert summary["volume_um3"] == pytest.approx(mask_volume_um3 - end_cap_volume_um3, rel=0.02)


def test_measure_thin_branch_excludes_junction_radius():
    parent = make_polyline((0, 0, 0), (0, 0, 100), (0, 0, 200), radius=12)
    branch = make_polyline((0, 0, 100), (0, 60, 100), radius=3)
    graph = merge_graphs(parent, branch)
    graph = graph.replace(radii=np.where(graph.degrees == 3, 12, graph.radii))
    assert vt.measure(graph, UNIT_SPACING).segments["max_diameter_um"].min() == 6


def test_measure_end_at_border_is_cut_and_not_blind():
    graph = vt.Graph.union([make_polyline((20, 20, -9), (20, 20, 60)), make_polyline((20, 60, 30), (20, 60, 70))])
    measurements = vt.measure(graph, UNIT_SPACING, shape=(40, 100, 100))
    assert measurements.segments.sort_values("start_y_um")["cut_by_border"].tolist() == [True, False]
    assert measurements.summary["blind_ends"] == 3
    assert measurements.summary["median_segment_length_um"] == pytest.approx(40)


def test_measure_traced_graph_without_shape_keeps_open_ends():
    mask = render_mask(make_polyline((20, 20, -9), (20, 20, 60)), Grid((40, 40, 100), UNIT_SPACING))
    summary = vt.measure(vt.trace_mask(mask, UNIT_SPACING), UNIT_SPACING).summary
    assert summary["blind_ends"] == 1
    assert np.isnan(summary["length_density_mm_per_mm3"])


def test_measure_region_cuts_vessels_without_adding_blind_ends():
    region_mask = np.zeros((80, 210, 210), bool)
    region_mask[..., :100] = True
    summary = vt.measure(make_ladder_graph(), UNIT_SPACING, region=region_mask).summary
    assert summary["blind_ends"] == 2
    assert summary["loops"] == 0
    assert summary["junctions"] == 2
    assert summary["length_um"] == pytest.approx(249, rel=0.02)
    assert summary["tissue_volume_mm3"] == pytest.approx(region_mask.sum() / 1e9, rel=0.02)


def test_measure_two_radii_gives_distances_to_nearest_surface():
    grid = Grid((40, 160, 60), UNIT_SPACING)
    wide_vessel = make_polyline((20, 30, -9), (20, 30, 69), radius=15)
    thin_vessel = make_polyline((20, 90, -9), (20, 90, 69), radius=3)
    dye_image = render_mask(wide_vessel, grid).astype(float)
    summary = vt.measure(vt.Graph.union([wide_vessel, thin_vessel]), UNIT_SPACING, dye_image).summary

    z, y = np.indices(grid.shape[:2])
    wide_distances = np.hypot(z - 20, y - 30) - 15
    nearest_distances = np.minimum(wide_distances, np.hypot(z - 20, y - 90) - 3)
    is_extravascular = nearest_distances > 0
    expected_mean = nearest_distances[is_extravascular].mean()
    expected_percentile = np.percentile(wide_distances[is_extravascular], 95)
    assert summary["mean_distance_to_vessel_um"] == pytest.approx(expected_mean, rel=0.015)
    assert summary["p95_distance_to_perfused_um"] == pytest.approx(expected_percentile, rel=0.015)


@pytest.mark.parametrize("seed", range(8))
def test_measure_random_graph_keeps_totals_under_rotation(seed):
    graph = make_random_graph(seed)
    rotated_graph = graph.replace(positions=Rotation.random(random_state=seed).apply(graph.positions.copy()))
    summary = vt.measure(graph, SPACING).summary
    assert summary["length_um"] == pytest.approx(graph.length)
    assert summary["loops"] == graph.loops
    assert summary == pytest.approx(vt.measure(rotated_graph, SPACING).summary, nan_ok=True)


def test_measure_voxel_skeleton_lengths_match_skan():
    skan = pytest.importorskip("skan")
    skeleton_mask = np.zeros((9, 40, 40), bool)
    skeleton_mask[np.arange(30) // 4, np.arange(30), np.arange(30) // 2 + 3] = True
    skeleton_mask[3, 13, 10:30] = True
    reference_skeleton = skan.Skeleton(skeleton_mask, spacing=SPACING)
    positions = reference_skeleton.coordinates * SPACING
    graph = vt.Graph(positions, np.ones(len(positions)), np.transpose(reference_skeleton.graph.nonzero()))
    lengths = vt.measure(graph, SPACING).segments["length_um"]
    assert sorted(lengths) == pytest.approx(sorted(reference_skeleton.path_lengths()))


@pytest.mark.parametrize("artifacts", [{}, {"leak": 0.6, "bleed": 0.25, "fading": 0.2}], ids=["clean", "all artifacts"])
@pytest.mark.parametrize("perfused_fraction", [0, 0.5, 1])
def test_measure_phantom_dye_recovers_perfused_fraction(phantom, perfused_fraction, artifacts):
    rng = np.random.default_rng(0)
    perfused_phantom = replace(phantom, vessels=assign_random_perfusion(rng, phantom.vessels, perfused_fraction))
    graph = perfused_phantom.graph
    expected_fraction = np.average(graph.attributes["perfused"][graph.edges].min(axis=1), weights=graph.edge_lengths)
    dye_image = 100 + simulate_dye_image(rng, perfused_phantom, **artifacts)
    summary = vt.measure(graph, phantom.grid.spacing, dye_image).summary
    assert summary["perfused_length_fraction"] == pytest.approx(expected_fraction, abs=0.03)


@pytest.mark.parametrize("intensity", [0, 7])
def test_measure_constant_dye_channel_gives_zero_perfusion(intensity):
    summary = vt.measure(make_ladder_graph(), SPACING, np.full((16, 256, 256), intensity)).summary
    assert summary["perfused_length_fraction"] == 0


def test_measure_without_dye_leaves_perfusion_unknown():
    measurements = vt.measure(make_ladder_graph(), SPACING, shape=(16, 256, 256))
    assert measurements.segments["perfused"].isna().all()
    assert np.isnan([value for name, value in measurements.summary.items() if "perfused" in name]).all()


def test_measure_empty_graph_returns_empty_table():
    measurements = vt.measure(vt.Graph(), SPACING, np.zeros((3, 9, 9)))
    assert len(measurements.segments) == 0
    assert measurements.summary["length_density_mm_per_mm3"] == 0
    assert np.isnan(measurements.summary["perfused_length_fraction"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"spacing": None}, "voxel size is unknown"),
        ({"perfusion": np.zeros((2, 16, 9, 9))}, "one channel"),
        ({"perfusion": np.zeros((4, 20, 20))}, "outside the stack"),
        ({"perfusion": np.zeros((4, 20, 20)), "shape": (4, 20, 21)}, "one shape"),
        ({"threshold": 0}, "threshold"),
        ({"proportional_signal": "both"}, "proportional_signal"),
    ],
)
def test_measure_invalid_input_raises_with_cause(options, message):
    with pytest.raises(vt.InputError, match=message):
        vt.measure(make_ladder_graph(), **{"spacing": SPACING} | options)


def test_definitions_cover_every_measurement_and_match_manual():
    measurements = vt.measure(make_ladder_graph(), SPACING)
    assert list(measurements.segments) == list(SEGMENT_DEFINITIONS)
    assert list(measurements.summary) == list(SUMMARY_DEFINITIONS)
    manual_text = MANUAL_PATH.read_text("utf-8")
    definitions = [*SEGMENT_DEFINITIONS.values(), *SUMMARY_DEFINITIONS.values()]
    assert [definition for definition in definitions if definition not in manual_text] == []


@pytest.mark.parametrize(
    ("name", "expected_label"),
    [("surface_um2", "surface, µm²"), ("sum_of_angles_deg_per_um", "sum of angles, °/µm"), ("blind_end", "blind end")],
)
def test_format_column_name_converts_suffix_to_unit(name, expected_label):
    assert format_column_name(name) == expected_label
