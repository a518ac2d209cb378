"""Thinning and the distance transform, against scipy and scikit-image."""

import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import euler_number

from vesseltrace.image.grid import Grid
from vesseltrace.tracing.distance_transform import compute_distance_transform
from vesseltrace.tracing.thinning import thin_ridges


def count_components(mask):
    return ndimage.label(mask, np.ones((3, 3, 3)))[1]


@pytest.mark.parametrize("seed", range(12))
def test_thin_ridges_random_field_preserves_components_and_loops(seed):
    ridge_map = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal((20, 30, 30)), 1.5)
    ridge_map = (ridge_map - ridge_map.min()).astype(np.float32)
    threshold = np.quantile(ridge_map, 0.8)
    foreground = ridge_map > threshold
    voxel_indices, _ = thin_ridges(ridge_map, threshold)
    skeleton = np.zeros(ridge_map.shape, bool)
    skeleton[tuple(voxel_indices.T)] = True
    assert skeleton.sum() < 0.2 * foreground.sum()
    assert foreground[skeleton].all()
    assert count_components(skeleton) == count_components(foreground)
    # Opening a cavity may leave a one-voxel loop, which pruning removes.
    assert euler_number(ndimage.binary_fill_holes(foreground), 3) - euler_number(skeleton, 3) in (0, 1)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("width", range(1, 7))
def test_thin_ridges_bar_of_any_width_keeps_its_length(axis, width):
    bar = np.moveaxis(np.pad(np.ones((40, width, width), bool), 3), 0, axis)
    voxel_indices, _ = thin_ridges(compute_distance_transform(bar, Grid(bar.shape, (1, 1, 1)), 50), 0)
    assert np.ptp(voxel_indices[:, axis]) >= 40 - width - 3
    assert len(voxel_indices) <= 40 + width


def test_compute_distance_transform_anisotropic_voxels_agrees_with_scipy():
    spacing = (3, 0.8, 1.1)
    mask = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal((9, 40, 50)), 3) > 0.01
    in_plane_distances = np.array([ndimage.distance_transform_edt(plane, spacing[1:]) for plane in mask])
    expected_distances = ndimage.distance_transform_edt(mask, spacing) + 0.25 * in_plane_distances
    assert compute_distance_transform(mask, Grid(mask.shape, spacing), 100) == pytest.approx(
        expected_distances, abs=1e-3
    )
