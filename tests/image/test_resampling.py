import numpy as np
import pytest
from scipy import ndimage

from vesseltrace.image.grid import Grid, split_into_blocks
from vesseltrace.image.resampling import resample_volume

GRID = Grid((6, 12, 18), (5, 1, 1))
VOLUME = np.random.default_rng(0).random(GRID.shape)


def test_resample_volume_finer_grid_interpolates():
    expected_volume = ndimage.zoom(VOLUME, (2, 3, 1), order=1, mode="nearest", grid_mode=True)
    assert resample_volume(VOLUME, GRID, GRID.rescale((2, 3, 1))) == pytest.approx(expected_volume, abs=1e-5)


def test_resample_volume_coarser_grid_averages():
    expected_volume = VOLUME.reshape(3, 2, 12, 6, 3).mean(axis=(1, 4))
    assert resample_volume(VOLUME, GRID, GRID.rescale((1 / 2, 1, 1 / 3))) == pytest.approx(expected_volume, abs=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_split_into_blocks_random_shapes_covers_each_voxel_once(seed):
    shape, max_block_shape, alignment = np.random.default_rng(seed).integers(1, [[40], [30], [9]], (3, 3)).tolist()
    coverage_counts = np.zeros(shape)
    for region in split_into_blocks(shape, max_block_shape, alignment):
        coverage_counts[region] += 1
    assert (coverage_counts == 1).all()
