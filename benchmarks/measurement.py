"""Measurements of traced phantoms against the truth, and their invariance to the acquisition.

python benchmarks/measurement.py [geometry | perfusion | invariance]...
"""

import sys
from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation
from tables import Row, average_rows, print_table

import vesseltrace as vt
from vesseltrace.graph.rasterization import compute_signed_distance
from vesseltrace.image.grid import Grid
from vesseltrace.synthetic.growth import GrowthParameters, grow_network
from vesseltrace.synthetic.imaging import ImagingParameters
from vesseltrace.synthetic.phantoms import PAPER_SPACING, make_phantom, make_standard_phantom
from vesseltrace.synthetic.tumour import assign_random_perfusion, simulate_dye_image

SHAPE_COLUMNS = ("length_um", "mean_diameter_um", "chord_to_length", "sum_of_angles_deg_per_um")
GEOMETRY_COLUMNS = (*SHAPE_COLUMNS, "blind_ends", "volume_fraction", "mean_distance_to_vessel_um")
PERFUSED_FRACTIONS = (0, 0.2, 0.6, 1)
DYE_OPTIONS: dict[str, dict[str, float]] = {
    "clean": {},
    "leaking": {"leak": 0.6},
    "bleed-through": {"bleed": 0.25},
    "fading to a fifth": {"fading": 0.2},
    "all three": {"leak": 0.6, "bleed": 0.25, "fading": 0.2},
}
FIELD_SIDE_UM = 340.0
BALL_RADIUS_UM = 150.0
ROTATION_AXIS = np.array([0.3, 0.8, 0.52])
ACQUISITION_OPTIONS: dict[str, dict[str, float]] = {
    "rotated 40°": {"angle_degrees": 40},
    "rotated 90°": {"angle_degrees": 90},
    "z step 2 µm": {"z_step_um": 2},
    "z step 7 µm": {"z_step_um": 7},
    "plane motion 1 µm": {"jitter_um": 1},
    "plane motion 2 µm": {"jitter_um": 2},
}


def benchmark_geometry() -> None:
    """Compare the measurements of six traced phantoms with those of their true graphs."""
    rows = []
    for phantom in map(make_standard_phantom, range(6)):
        grid = phantom.grid
        predicted = vt.measure(vt.extract(phantom.image, grid.spacing).graph, grid.spacing, shape=grid.shape).summary
        expected = vt.measure(phantom.graph, grid.spacing, shape=grid.shape).summary
        distances = compute_signed_distance(phantom.vessels, grid.rescale((2, 0.25, 0.25)), 120).distance
        expected["volume_fraction"] = (distances < 0).mean()
        expected["mean_distance_to_vessel_um"] = distances[distances > 0].mean()
        rows.append({column: predicted[column] / expected[column] - 1 for column in GEOMETRY_COLUMNS})
    print_table("relative error", {"hollow": average_rows(rows[::2]), "filled": average_rows(rows[1::2])})


def benchmark_perfusion() -> None:
    """Find the largest error of the perfused length fraction in three hollow phantoms."""
    rows: dict[str, Row] = {name: {} for name in DYE_OPTIONS}
    for seed in range(0, 6, 2):
        phantom = make_standard_phantom(seed)
        rng = np.random.default_rng(seed)
        graph = vt.extract(phantom.image, phantom.grid.spacing).graph
        for fraction in PERFUSED_FRACTIONS:
            perfused_phantom = replace(phantom, vessels=assign_random_perfusion(rng, phantom.vessels, fraction))
            truth = perfused_phantom.graph
            expected = np.average(truth.attributes["perfused"][truth.edges].min(axis=1), weights=truth.edge_lengths)
            column = f"{fraction:.0%} of vessels"
            for name, options in DYE_OPTIONS.items():
                dye_image = simulate_dye_image(rng, perfused_phantom, **options)
                summary = vt.measure(graph, phantom.grid.spacing, dye_image, image=phantom.image).summary
                error = summary["perfused_length_fraction"] - expected
                rows[name][column] = max(error, rows[name].get(column, 0), key=abs)
    print_table("largest error in the perfused fraction", rows)


def measure_acquisition(
    rng: np.random.Generator, vessels: vt.Graph, angle_degrees: float = 0, z_step_um: float = 5, jitter_um: float = 0
) -> Row:
    """Rotate, image, trace and measure `vessels`."""
    center = FIELD_SIDE_UM / 2
    rotation = Rotation.from_rotvec(np.radians(angle_degrees) * ROTATION_AXIS)
    rotated_vessels = vessels.replace(positions=rotation.apply(vessels.positions - center) + center)
    grid = Grid((round(FIELD_SIDE_UM / z_step_um), 410, 410), (z_step_um, *PAPER_SPACING[1:]))
    image = make_phantom(rng, grid, rotated_vessels, ImagingParameters(wall=1.6, jitter=jitter_um)).image
    return vt.measure(vt.extract(image, grid.spacing).graph, grid.spacing).summary


def benchmark_invariance() -> None:
    """Image four balls of vessels in several ways. No border cuts a ball, however it is rotated."""
    changes: dict[str, list[Row]] = {name: [] for name in ACQUISITION_OPTIONS}
    for seed in range(8, 12):
        rng = np.random.default_rng(seed)
        vessels = grow_network(rng, np.array([[0.0] * 3, [FIELD_SIDE_UM] * 3]), GrowthParameters())
        is_in_ball = np.linalg.norm(vessels.positions - FIELD_SIDE_UM / 2, axis=1) < BALL_RADIUS_UM
        vessels = vessels.with_edges(vessels.edges[is_in_ball[vessels.edges].all(axis=1)])
        reference = measure_acquisition(rng, vessels)
        for name, options in ACQUISITION_OPTIONS.items():
            summary = measure_acquisition(rng, vessels, **options)
            changes[name].append({column: summary[column] / reference[column] - 1 for column in SHAPE_COLUMNS})
    print_table("mean change", {name: average_rows(rows) for name, rows in changes.items()})
    print_table("largest change", {name: select_extremes(rows) for name, rows in changes.items()})


def select_extremes(rows: list[Row]) -> Row:
    """Return each column's value of largest magnitude."""
    return {column: max((row[column] for row in rows), key=abs) for column in rows[0]}


BENCHMARKS = {"geometry": benchmark_geometry, "perfusion": benchmark_perfusion, "invariance": benchmark_invariance}

if __name__ == "__main__":
    for benchmark_name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[benchmark_name]()
