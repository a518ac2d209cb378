"""Padding is found exactly, and clipped or saturated parts of an image are not padding."""

import dask.array as da
import numpy as np
import pytest
from helpers.shapes import SHARED, requires_shared_data
from scipy import ndimage

import vesseltrace as vt
from vesseltrace.image.padding import detect_padding, mask_padding

SHAPE = (9, 120, 140)


def make_tube(radius, axis=2):
    z, y, x = np.indices(SHAPE)
    squared_distances = {2: (5 * z - 20) ** 2 + (y - 60) ** 2, 0: (y - 60) ** 2 + (x - 70) ** 2}
    return (squared_distances[axis] <= radius**2).astype(float)


def make_image(offset=100, background=8.0, radius=5):
    intensity = background + 80 * ndimage.gaussian_filter(make_tube(radius), (0.3, 1, 1))
    return (np.random.default_rng(0).poisson(intensity) + offset).astype(np.uint16)


def make_padding_mask(layout):
    z, y, x = np.indices(SHAPE)
    return {
        "frame": (np.minimum(y, x) < 8) | (y >= 112) | (x >= 132),
        "one row": y == 119,
        "drift": (x < 2 * z) | (y >= 120 - z),
        "corners": (y + x < 40) | (y + x > 220),
        "circle": np.hypot(y - 60, x - 70) > 62,
        "two sections": np.hypot((y - 60) / 1.8, abs(x - 70) - 36) > 31,
        "missing tile": (abs(y - 50) < 22) & (abs(x - 70) < 25),
        "last planes": z >= 7,
        "dropped plane": z == 3,
        "most of the canvas": (y < 35) | (y > 90) | (x > 60),
    }[layout]


PADDING_LAYOUTS = ["frame", "one row", "drift", "corners", "circle", "missing tile", "last planes", "dropped plane"]


@pytest.mark.parametrize("layout", [*PADDING_LAYOUTS, "most of the canvas", "two sections"])
@pytest.mark.parametrize("offset", [5, 2000])
def test_mask_padding_with_offset_marks_exactly_the_padding(layout, offset):
    is_padding = make_padding_mask(layout)
    image = np.where(is_padding, 0, make_image(offset))
    masked_image = np.asarray(mask_padding(image))
    np.testing.assert_array_equal(np.isnan(masked_image), is_padding)
    np.testing.assert_array_equal(masked_image[~is_padding], image[~is_padding])


@pytest.mark.parametrize("layout", PADDING_LAYOUTS)
def test_mask_padding_with_zeros_in_the_noise_leaves_them_unmasked(layout):
    is_padding = make_padding_mask(layout)
    image = np.where(is_padding, 0, make_image(offset=0, background=1.5))
    is_masked = np.isnan(mask_padding(image)[:])
    assert is_masked[is_padding].mean() > 0.97
    assert is_masked[~is_padding].mean() < 0.01


def test_mask_padding_with_clipped_patches_leaves_them_unmasked():
    is_padding = make_padding_mask("frame")
    z, y, x = np.indices(SHAPE)
    is_clipped = np.hypot((y - 25) / 0.5, x - 30 - 10 * z) < 20
    image = np.where(is_padding | is_clipped, 0, make_image(offset=5))
    masked_image = mask_padding(image)
    np.testing.assert_array_equal(np.isnan(masked_image[:]), is_padding)
    np.testing.assert_array_equal(np.isnan(masked_image[:, 60:, 70:]), is_padding[:, 60:, 70:])


@pytest.mark.parametrize("fill_value", [-2048, 4095])
def test_mask_padding_with_another_fill_value_masks_the_padding(fill_value):
    is_padding = make_padding_mask("frame")
    image = np.where(is_padding, fill_value, make_image().astype(np.int16))
    np.testing.assert_array_equal(np.isnan(mask_padding(image)[:]), is_padding)


def test_mask_padding_of_empty_tile_marks_the_padding():
    is_padding = make_padding_mask("frame")
    image = np.where(is_padding, 0, np.random.default_rng(0).poisson(8, SHAPE) + 100)
    np.testing.assert_array_equal(np.isnan(mask_padding(image)[:]), is_padding)


def test_mask_padding_after_interpolated_rotation_removes_the_ramp():
    image = ndimage.rotate(make_image(2000), 12, (1, 2), order=1, mode="grid-constant")
    masked_image = mask_padding(image)[:]
    assert np.nanquantile(masked_image, 0.002) >= 2000
    assert np.isfinite(masked_image).sum() == pytest.approx(np.prod(SHAPE), rel=0.05)


def test_mask_padding_of_lazy_region_equals_that_of_the_full_volume():
    image = np.where(make_padding_mask("corners"), 0, make_image(offset=0, background=1.5))
    region = np.s_[2:5, 10:47, 3:33]
    np.testing.assert_array_equal(mask_padding(da.from_array(image, 50))[region], mask_padding(image)[:][region])


@pytest.mark.parametrize("axis", [0, 2])
@pytest.mark.parametrize("radius", [3, 12, 30])
@pytest.mark.parametrize("appearance", ["clipped", "masked", "saturated", "dark", "binary", "few photons"])
def test_detect_padding_with_constant_tissue_returns_none(appearance, radius, axis):
    rng = np.random.default_rng(0)
    tube = make_tube(radius, axis)
    noisy_image = rng.poisson(8 + 80 * ndimage.gaussian_filter(tube, (0.3, 1, 1)))
    image = {
        "clipped": (noisy_image - 25).clip(0),
        "masked": noisy_image * tube,
        "saturated": np.where(tube, 255, noisy_image),
        "dark": np.where(tube, 0, rng.poisson(80, SHAPE)),
        "binary": 255 * tube,
        "few photons": rng.poisson(0.03 + 3 * tube),
    }[appearance]
    assert detect_padding(image) is None


@pytest.mark.parametrize("slope", [0, 0.5])
@pytest.mark.parametrize("depth", [1, 3])
def test_detect_padding_with_wide_vessel_on_zero_returns_none(slope, depth):
    _, y, x = np.indices((depth, 64, 80))
    vessel = abs(y - 32 - slope * (x - 40)) < 20
    assert detect_padding(np.random.default_rng(0).poisson(50 * vessel)) is None


def test_detect_padding_with_saturated_vessel_along_the_border_returns_none():
    z, y, _ = np.indices((16, 64, 80))
    intensity = 10 + 400 * ndimage.gaussian_filter(1.0 * (np.hypot(z - 8, y) < 3), 1)
    assert detect_padding(np.random.default_rng(0).poisson(intensity).clip(0, 255)) is None


def test_detect_padding_with_noise_free_blurred_vessel_returns_none():
    z, y, _ = np.indices((16, 64, 80))
    vessel = (abs(y - 32) < 10) & (abs(z - 8) < 4)
    assert detect_padding(ndimage.gaussian_filter(200.0 * vessel, 1)) is None


@pytest.mark.parametrize(
    "pad_widths", [((0, 0), (0, 0), (0, 20)), ((0, 0), (60, 9), (9, 60)), ((2, 3), (0, 0), (0, 0))]
)
def test_mask_padding_adjacent_to_sparse_photon_noise_marks_exactly_the_padding(pad_widths):
    image = make_image(offset=0, background=0.1)
    assert detect_padding(image) is None
    is_padding = np.pad(np.zeros(SHAPE, bool), pad_widths, constant_values=True)
    masked_image = mask_padding(np.pad(image, pad_widths))
    np.testing.assert_array_equal(np.isnan(masked_image[:]), is_padding)
    np.testing.assert_array_equal(np.isnan(masked_image[1:, 5:, 7:]), is_padding[1:, 5:, 7:])


def test_mask_padding_with_large_canvas_keeps_clipped_background():
    _, y, x = np.indices(SHAPE)
    image = np.where(np.hypot(y - 28, x - 70) < 22, 0, make_image(offset=5))
    pad_widths = ((1, 0), (100, 100), (100, 100))
    is_padding = np.pad(np.zeros(SHAPE, bool), pad_widths, constant_values=True)
    np.testing.assert_array_equal(np.isnan(mask_padding(np.pad(image, pad_widths))[:]), is_padding)


@requires_shared_data
def test_detect_padding_in_real_stacks_finds_only_added_padding():
    for directory in ("labelled", "unlabelled"):
        for path in sorted((SHARED / directory).glob("*.tif")):
            image = np.asarray(vt.open_stack(path).channel())
            assert detect_padding(image) is None, path.name
            if "mask" not in path.name:
                padded_image = np.pad(image.astype(np.int32) + 20, ((0, 0), (0, 9), (9, 0)))
                assert detect_padding(padded_image).value == 0, path.name
