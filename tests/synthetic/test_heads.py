"""Synthetic head angiograms."""

import numpy as np
import pytest

from vesseltrace.graph.graph import Graph
from vesseltrace.graph.rasterization import compute_signed_distance
from vesseltrace.image.grid import Grid
from vesseltrace.image.resampling import resample_volume
from vesseltrace.networks.model import Model
from vesseltrace.synthetic.head_vessels import join_graphs
from vesseltrace.synthetic.heads import make_head_phantom
from vesseltrace.training.examples import make_phantom_example
from vesseltrace.training.plans import I2I_CARD, I2I_SAMPLING

GRID = Grid((24, 96, 96), (900.0,) * 3)


def make_phantoms(is_ct):
    return [make_head_phantom(np.random.default_rng(seed), GRID, is_ct) for seed in range(4)]


@pytest.mark.parametrize("is_ct", [True, False])
def test_head_phantom_with_same_seed_is_identical(is_ct):
    first_phantom, second_phantom = (make_head_phantom(np.random.default_rng(0), GRID, is_ct) for _ in range(2))
    assert np.array_equal(first_phantom.image, second_phantom.image)


def test_head_phantom_ct_is_in_hounsfield_units():
    phantoms = make_phantoms(is_ct=True)
    images = np.stack([phantom.image for phantom in phantoms])
    is_vessel = np.stack([compute_signed_distance(phantom.vessels, GRID, 1.0).distance < 0 for phantom in phantoms])
    assert -1024 <= images.min() < -950
    assert images.max() > 1000
    assert 20 < np.median(images) < 70
    assert 100 < np.median(images[is_vessel]) < 400


@pytest.mark.parametrize("is_ct", [True, False])
def test_head_example_vessel_target_includes_thin_vessels(is_ct):
    model = Model.create_untrained(I2I_CARD)
    for phantom in make_phantoms(is_ct):
        graph = phantom.graph
        target = make_phantom_example(model, phantom).targets[0].float().numpy()
        vessel_map = resample_volume(target, model.get_output_grid(GRID), GRID)
        is_thin = (graph.degrees > 1) & (graph.radii < GRID.spacing[2])
        voxel_indices = GRID.to_index(graph.positions[is_thin]).round().astype(int).clip(0, np.subtract(GRID.shape, 1))
        assert is_thin.mean() > 0.2
        assert (vessel_map[tuple(voxel_indices.T)] > 0.5).mean() > 0.95


def test_join_graphs_keeps_nodes_and_vessels_distinct():
    segment = Graph([(0, 0, 0), (0, 0, 1)], [1, 1], [(0, 1)], {"vessel": [0, 0]})
    joined_graph = join_graphs([segment, Graph(attributes={"vessel": []}), segment])
    assert joined_graph.edges.tolist() == [[0, 1], [2, 3]]
    assert joined_graph.attributes["vessel"].tolist() == [0, 0, 1, 1]


def test_i2i_sampling_has_a_phantom_shape_for_each_layout():
    for _, depth, width in I2I_SAMPLING.layouts:
        assert any(np.greater_equal(shape, (depth, width, width)).all() for shape in I2I_SAMPLING.shapes)
