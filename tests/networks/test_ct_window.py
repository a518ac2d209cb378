"""A card's `ct_window_hu` replaces the intensity range of CT scans, and of nothing else."""

import numpy as np
import pytest
import torch

from vesseltrace.image.grid import Grid
from vesseltrace.image.intensity import estimate_intensity_range
from vesseltrace.networks.card import Card
from vesseltrace.networks.inference import predict_maps
from vesseltrace.networks.model import Model
from vesseltrace.networks.preprocessing import normalize_intensity, select_intensity_range
from vesseltrace.synthetic.heads import make_head_phantom
from vesseltrace.training.annotation import Annotation
from vesseltrace.training.examples import make_phantom_example
from vesseltrace.training.fine_tuning.dataset import AnnotationDataset

WINDOW_HU = (-100.0, 400.0)
CARD = Card(name="windowed", options={"widths": [8], "units": []}, ct_window_hu=WINDOW_HU)


@pytest.mark.parametrize(
    ("pixel_um", "limits", "is_ct"),
    [
        (900, (-1024, 1700), True),
        (500, (-3024, 600), True),  # the padding of some scanners
        (900, (0, 320), False),  # MR
        (900, (1700, -1024), False),  # dark vessels
        (900, (-1024, -1024), False),  # constant
        (900, (-32768, 1000), False),
        (1, (-1024, 1700), False),  # microscopy with an offset
    ],
)
def test_select_limits_recognizes_ct(pixel_um, limits, is_ct):
    grid = Grid((1, 1, 1), (pixel_um,) * 3)
    assert select_intensity_range(CARD, grid, limits) == (WINDOW_HU if is_ct else limits)
    assert select_intensity_range(Card(name="stored"), grid, limits) == limits


def test_ct_window_applies_to_training_fine_tuning_and_prediction():
    model = Model.create_untrained(CARD)
    grid = Grid((8, 64, 64), (900.0,) * 3)
    phantom = make_head_phantom(np.random.default_rng(0), grid, is_ct=True)
    phantom.image[:, :8] = -1000
    input_grid = model.get_input_grid(grid)
    expected_image = normalize_intensity(phantom.image, grid, input_grid, WINDOW_HU)
    assert torch.equal(make_phantom_example(model, phantom).image, expected_image.half())

    dataset = AnnotationDataset([Annotation(phantom.image, grid.spacing, np.ones(grid.shape, np.uint8))], [], [])
    assert torch.equal(dataset.read_image(model, 0, input_grid)[0], expected_image)

    expected_maps = predict_maps(model.with_metadata(ct_window_hu=None), [phantom.image], grid, limits=[WINDOW_HU])
    for limits in (None, [estimate_intensity_range(phantom.image)]):  # a project passes the range that it has stored
        assert np.array_equal(predict_maps(model, [phantom.image], grid, limits=limits).vessel, expected_maps.vessel)
