import numpy as np

from vesseltrace.metrics.masks import compute_dice


def test_compute_dice_partial_overlap_matches_definition():
    assert compute_dice(np.array([1, 1, 0, 0], bool), np.array([0, 1, 1, 1], bool)) == 0.4
