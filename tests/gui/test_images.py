import numpy as np
import pytest
from napari.layers import Image

from vesseltrace.gui.layers.layer_volume import find_z_axis


@pytest.mark.parametrize(
    ("options", "expected_axis"),
    [
        ({}, 0),
        ({"units": ("s", "um", "um", "um")}, 1),
        ({"units": ("pixel", "um", "um", "um")}, 1),
        ({"axis_labels": ("T", "depth", "y", "x")}, 1),
    ],
)
def test_find_z_axis_longer_leading_axis_is_z_only_without_metadata(options, expected_axis):
    assert find_z_axis(Image(np.zeros((9, 5, 8, 8)), **options)) == expected_axis
