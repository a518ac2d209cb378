"""The shapes and imaging effects that imitate real tissue."""

from dataclasses import replace

import numpy as np
import pytest
from helpers.shapes import make_polyline, merge_graphs, render_mask

import vesseltrace as vt
from vesseltrace.graph.rasterization import compute_signed_distance
from vesseltrace.image.grid import Grid
from vesseltrace.networks.model import Model
from vesseltrace.synthetic import deformations
from vesseltrace.synthetic.growth import GrowthParameters
from vesseltrace.synthetic.imaging import ImagingParameters
from vesseltrace.synthetic.phantoms import make_phantom
from vesseltrace.training.example_generators import TISSUE_FREQUENCIES
from vesseltrace.training.examples import compute_centerline_target, make_projection_example
from vesseltrace.training.plans import UNET_CARD

GRID = Grid((61, 61, 20), (1, 1, 1))


def make_tube(radius, **attributes):
    tube = make_polyline((30, 30, -20), (30, 30, 40), radius=radius)
    node_attributes = {name: np.full(len(tube), value) for name, value in attributes.items()}
    return vt.Graph(tube.positions, tube.radii, tube.edges, node_attributes)


@pytest.mark.parametrize(("half_width", "aspect_ratio"), [(20, 4), (8, 1 / 3)])
def test_surface_with_aspect_ratio_is_an_ellipse(half_width, aspect_ratio):
    half_height = half_width / aspect_ratio
    tube = make_tube(half_width, aspect=aspect_ratio)
    distances = compute_signed_distance(tube, GRID, max_distance_um=5).distance[:, :, 10]
    assert (0.5 - distances).clip(0, 1).sum() == pytest.approx(np.pi * half_width * half_height, rel=0.04)
    assert distances[30, 30 + half_width + 3] == pytest.approx(3, abs=0.01)
    assert distances[30 + round(half_height) + 3, 30] == pytest.approx(3, abs=0.01)


def test_centerline_target_of_ribbon_remains_inside_it():
    ribbon = make_tube(20, aspect=5)
    target = compute_centerline_target(ribbon, GRID)
    assert target[30, 30, 10] == 1
    assert target[~render_mask(ribbon, GRID)].max() < 0.15


def test_grow_stretched_aligns_vessels_with_one_direction():
    bounds = np.array([(0, 0, 0), (80, 250, 250)])
    graph = deformations.grow_stretched_network(np.random.default_rng(0), bounds, GrowthParameters(), stretch=3)
    edge_vectors = np.subtract(*graph.positions[graph.edges.T])[:, 1:]
    major_spread, minor_spread = np.linalg.svd(edge_vectors, compute_uv=False)
    assert major_spread > 2 * minor_spread


def test_add_sacs_never_reaches_another_vessel():
    vessel_pair = vt.Graph.union([make_polyline((0, y, 0), (0, y, 200), radius=4) for y in (0, 20)])
    vessel_pair = vt.Graph(
        vessel_pair.positions, vessel_pair.radii, vessel_pair.edges, {"vessel": vessel_pair.component_labels}
    )
    radii = deformations.add_sacs_and_stenoses(np.random.default_rng(1), vessel_pair, node_fraction=0.1).radii
    assert radii.max() > 8
    assert (radii.reshape(2, -1).sum(axis=0) < 20).all()


def test_taper_sprouts_narrows_only_the_ends():
    radii = deformations.taper_sprouts(make_polyline((0, 0, 0), (0, 0, 200), radius=6)).radii
    assert radii[[0, len(radii) // 2, -1]].tolist() == [deformations.MIN_RADIUS_UM, 6, deformations.MIN_RADIUS_UM]


def test_widen_junctions_scales_the_junction_radius():
    graph = merge_graphs(make_polyline((0, 0, 0), (0, 0, 100), (0, 0, 200)), make_polyline((0, 0, 100), (0, 100, 100)))
    widened_graph = deformations.widen_junctions(graph, 1.5)
    assert widened_graph.radii[graph.junctions] == pytest.approx(7.5)
    assert widened_graph.radii[graph.ends] == pytest.approx(5, abs=0.01)


def test_axial_tail_adds_light_on_one_side_only():
    imaging = ImagingParameters(
        wall=0, lumen=1, photons=1e6, read_noise=0, salt_and_pepper=0, jitter=0, fading=1, levels=1000
    )
    image = make_phantom(np.random.default_rng(0), GRID, make_tube(4), replace(imaging, axial_tail=10)).image
    assert image[45, 30].mean() > 2 * image[15, 30].mean()


def test_projection_example_marks_vessels_of_every_depth():
    vessels = vt.Graph.union([make_polyline((z, y, -20), (z, y, 90), radius=5) for z, y in ((8, 16), (32, 48))])
    phantom = make_phantom(np.random.default_rng(0), Grid((9, 64, 64), (5, 1, 1)), vessels, ImagingParameters(jitter=0))
    example = make_projection_example(Model.create_untrained(UNET_CARD), phantom, use_maximum=True)
    assert example.image.shape == (1, 64, 64)
    assert example.targets[0, :, [8, 16, 24], 16].round().tolist() == [[1, 0, 1]] * 2


@pytest.mark.parametrize("make_tissue", TISSUE_FREQUENCIES)
def test_tissue_phantom_with_same_seed_is_identical(make_tissue):
    first_phantom, second_phantom = (
        make_tissue(np.random.default_rng(3), Grid((10, 96, 96), (4, 1, 1))) for _ in range(2)
    )
    assert first_phantom.image.std() > 0
    np.testing.assert_array_equal(first_phantom.image, second_phantom.image)
