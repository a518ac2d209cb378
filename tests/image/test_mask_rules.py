"""Masks as other tools write them select the same voxels as a 0/1 mask, or raise AmbiguousInputError."""

import json
from dataclasses import asdict

import numpy as np
import pytest
from scipy import fft, ndimage

from vesseltrace.errors import AmbiguousInputError, InputError
from vesseltrace.image.grid import LazyVolume
from vesseltrace.image.masks import statistics
from vesseltrace.image.masks.inference import infer_region_rule
from vesseltrace.image.volume import MaskRule, as_mask, infer_mask_rule
from vesseltrace.pipeline import trace_mask

SHAPE = (20, 96, 64)


def draw_tubes(radius=4.0, rows=(12, 30, 48, 66, 84), shape=SHAPE, slope=0.05):
    """Return a label image with one tube along x for each row."""
    z, y, x = np.ogrid[tuple(map(slice, shape))]
    labels = np.zeros(shape, np.int32)
    for label, row in enumerate(rows, 1):
        labels[(z - shape[0] // 2) ** 2 + (y - row - slope * (x - shape[2] / 2)) ** 2 <= radius**2] = label
    return labels


LABELS = draw_tubes()
VESSEL_MASK = LABELS > 0
SOFT_MASK = ndimage.gaussian_filter(VESSEL_MASK.astype(np.float32), 0.8)


def compute_dice(actual_mask, expected_mask):
    return 2 * (actual_mask & expected_mask).sum() / (actual_mask.sum() + expected_mask.sum())


def simulate_jpeg_compression(image, step=40):
    """Quantize the cosine transform of each 8 x 8 block."""
    tiles = image.astype(float).reshape(len(image), -1, 8, image.shape[2] // 8, 8)
    coefficients = np.round(fft.dctn(tiles, axes=(2, 4), norm="ortho") / step) * step
    return fft.idctn(coefficients, axes=(2, 4), norm="ortho").reshape(image.shape).round().clip(0, 255).astype("u1")


@pytest.mark.parametrize(
    ("vessel_value", "background_value", "dtype"),
    [
        (1, 0, "u1"),
        (255, 0, "u1"),
        (0, 255, "u1"),
        (0, 1, "f4"),
        (1, 2, "u1"),
        (2, 1, "u2"),
        (0, -1, "i1"),
        (-1, 0, "i1"),
        (1, -1024, "i2"),
        (1 / 255, 0, "f4"),
        (0.1, 0.9, "f4"),
        (1, np.nan, "f4"),
        (255, np.nan, "f8"),
    ],
)
def test_as_mask_two_values_selects_the_tubes(vessel_value, background_value, dtype):
    mask = np.where(VESSEL_MASK, vessel_value, background_value).astype(dtype)
    assert np.array_equal(as_mask(mask)[:], VESSEL_MASK)
    plane = draw_tubes(2, shape=(1, 96, 96)) > 0
    assert np.array_equal(as_mask(np.where(plane, vessel_value, background_value).astype(dtype))[:], plane)


@pytest.mark.parametrize(
    "label_values",
    [
        (0, 51, 102, 153, 204, 255),
        (0, 1, 2, 3, 4, 65535),
        (0, 1, 2, 1, 2, 1),
        (0, 0.2, 0.4, 0.6, 0.8, 1),
        (-1, 0, 1, 2, 3, 4),
        (255, 0, 1, 2, 3, 4),
        (1, 2, 3, 4, 5, 6),
        (np.nan, 1, 2, 3, 40, 255),
    ],
)
def test_as_mask_labels_keeps_all_labels(label_values):
    assert np.array_equal(as_mask(np.array(label_values)[LABELS])[:], VESSEL_MASK)


def test_as_mask_labels_of_few_voxels_keeps_all_labels():
    coarse_labels = np.random.default_rng(0).integers(1, 5000, np.floor_divide(SHAPE, 2))
    labels = coarse_labels.repeat(2, axis=0).repeat(2, axis=1).repeat(2, axis=2)
    assert np.array_equal(as_mask(labels * VESSEL_MASK)[:], VESSEL_MASK)


def test_as_mask_touching_segment_labels_keeps_all_labels():
    labels = (LABELS * 40 + np.arange(SHAPE[2]) // 8 * 7) * VESSEL_MASK
    assert np.array_equal(as_mask(labels)[:], VESSEL_MASK)


@pytest.mark.parametrize(("wall_label", "lumen_label", "lumen_radius"), [(1, 2, 2), (2, 1, 3), (1, 2, 0.7)])
def test_as_mask_wall_and_lumen_labels_selects_both(wall_label, lumen_label, lumen_radius):
    labels = np.where(draw_tubes(lumen_radius) > 0, lumen_label, wall_label) * VESSEL_MASK
    assert np.array_equal(as_mask(labels)[:], VESSEL_MASK)


@pytest.mark.parametrize("background_value", [0, np.nan])
def test_as_mask_image_times_mask_keeps_dim_vessels(background_value):
    intensities = LABELS * 45 + np.random.default_rng(0).integers(0, 20, SHAPE)
    assert np.array_equal(as_mask(np.where(VESSEL_MASK, intensities, background_value))[:], VESSEL_MASK)


@pytest.mark.parametrize(
    ("vessel_value", "background_value"),
    [(1, 0), (0.7, 0), (100, 0), (350, 0), (4095, 0), (0, 255), (1, 2), (2, 1), (9, -9)],
)
def test_as_mask_soft_edges_thresholds_at_half(vessel_value, background_value):
    assert (
        compute_dice(as_mask(background_value + (vessel_value - background_value) * SOFT_MASK)[:], SOFT_MASK > 0.5)
        > 0.97
    )


@pytest.mark.parametrize("peak_value", [100, 200, 255])
@pytest.mark.parametrize("radius", [2, 4])
def test_as_mask_binned_mask_thresholds_at_half(peak_value, radius):
    fine_mask = draw_tubes(radius * 2, (24, 60), (20, 96, 64), 0.2) > 0
    binned_mask = fine_mask.reshape(10, 2, 48, 2, 32, 2).mean(axis=(1, 3, 5))
    actual_mask = as_mask(np.round(binned_mask * peak_value).astype("u1"))[:]
    assert actual_mask[binned_mask > 0.5].all()
    assert not actual_mask[binned_mask < 0.5].any()


def test_as_mask_cubic_overshoot_thresholds_at_half():
    zoomed_mask = ndimage.zoom(VESSEL_MASK[:, :40].astype(np.float32), 1.5, order=3)
    assert compute_dice(as_mask(zoomed_mask * 37)[:], zoomed_mask > 0.5) > 0.97


def test_as_mask_noisy_probabilities_thresholds_at_one_half():
    logits = 7 * SOFT_MASK - 3.5 + np.random.default_rng(0).normal(0, 0.7, SHAPE)
    assert np.array_equal(as_mask(1 / (1 + np.exp(-logits)))[:], logits > 0)
    assert np.array_equal(as_mask(1 / (1 + np.exp(logits)))[:], logits > 0)


@pytest.mark.parametrize("is_inverted", [False, True])
def test_as_mask_compression_noise_is_ignored(is_inverted):
    clean_mask = 255 * (VESSEL_MASK ^ is_inverted)
    rng = np.random.default_rng(0)
    impulse_noise = np.abs(clean_mask - rng.integers(1, 6, SHAPE) * (rng.random(SHAPE) < 0.02))
    for noisy_mask in (
        simulate_jpeg_compression(clean_mask),
        (clean_mask + rng.normal(0, 8, SHAPE)).clip(0, 255).astype("u1"),
        impulse_noise,
    ):
        assert compute_dice(as_mask(noisy_mask)[:], VESSEL_MASK) > 0.995


@pytest.mark.parametrize(("vessel_value", "background_value"), [(1, 2), (2, 1), (255, 1)])
@pytest.mark.parametrize("fill_value", [0, np.nan])
@pytest.mark.parametrize("pad_widths", [((0, 0), (0, 9), (0, 0)), ((2, 2), (30, 30), (40, 40))])
def test_as_mask_padded_classes_excludes_the_padding(vessel_value, background_value, fill_value, pad_widths):
    padded_mask = np.pad(
        np.where(VESSEL_MASK, vessel_value, background_value).astype("f4"), pad_widths, constant_values=fill_value
    )
    assert np.array_equal(as_mask(padded_mask)[:], np.pad(VESSEL_MASK, pad_widths))


@pytest.mark.parametrize("peak_value", [1, 255])
@pytest.mark.parametrize(
    ("radius", "rows", "shape"),
    [(14, (16,), (32, 32, 48)), (16, (16,), (32, 32, 48)), (14, (20,), (1, 40, 48)), (11, (12, 36), (24, 48, 48))],
)
def test_as_mask_wide_vessel_in_small_crop_is_not_inverted(peak_value, radius, rows, shape):
    vessels = draw_tubes(radius, rows, shape, 0) > 0
    assert vessels.mean() > 0.5
    assert np.array_equal(as_mask((vessels * peak_value).astype("u1"))[:], vessels)


def test_as_mask_plexus_with_small_holes_is_not_inverted():
    _, y, x = np.indices((1, 96, 96))
    plexus = (y % 12 > 4) | (x % 12 > 4)
    assert np.array_equal(as_mask(255 * plexus)[:], plexus)


def test_as_mask_labeled_skeleton_keeps_all_labels():
    labels = np.zeros(SHAPE, "u1")
    diagonal = np.arange(20)
    for index in range(6):
        labels[diagonal, diagonal + 12 * index, diagonal] = 5 + 50 * index
    assert np.array_equal(as_mask(labels)[:], labels > 0)


def test_as_mask_random_crops_are_never_inverted():
    rng = np.random.default_rng(1)
    points = np.moveaxis(np.indices((20, 32, 32)), 0, -1)
    for _ in range(40):
        vessels = np.zeros(points.shape[:3], bool)
        for _ in range(rng.integers(1, 4)):
            direction = rng.normal(size=3)
            offsets = np.cross(points - rng.uniform(4, 24, 3), direction / np.linalg.norm(direction))
            vessels |= np.linalg.norm(offsets, axis=-1) < rng.uniform(8, 18)
        try:
            assert np.array_equal(as_mask(vessels.astype("u1"))[:], vessels)
        except AmbiguousInputError:
            assert vessels.mean() > 0.5


def test_as_mask_soft_wide_vessel_with_large_z_step_thresholds_at_half():
    _, y, x = np.indices((6, 96, 96))
    vessel = np.abs(y - 48 - 0.3 * (x - 48)) < 26
    vessel[[0, -1]] = False
    soft_mask = ndimage.gaussian_filter(vessel.astype("f4"), (0, 1.5, 1.5))
    assert np.array_equal(as_mask(soft_mask)[:], soft_mask > 0.5)


@pytest.mark.parametrize("full_scale", [100, 255])
def test_as_mask_integer_probabilities_with_faint_patches_thresholds_at_half(full_scale):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=SHAPE), 1.5)
    probabilities = 1 / (1 + np.exp(6 - 14 * SOFT_MASK - 1.5 * noise / noise.std()))
    probabilities[2:5, 20:24] = 0.3
    mask = np.round(probabilities * full_scale).astype("u1")
    assert compute_dice(as_mask(mask)[:], probabilities > 0.5) > 0.99


def test_as_mask_uncertain_probabilities_thresholds_at_one_half():
    probabilities = 0.02 + 0.75 * ndimage.gaussian_filter(VESSEL_MASK.astype("f4"), 2)
    assert np.array_equal(as_mask(probabilities)[:], probabilities > 0.5)


@pytest.mark.parametrize(("vessel_value", "background_value"), [(1, 2), (2, 1)])
def test_as_mask_rotated_classes_excludes_the_corners(vessel_value, background_value):
    rotated_mask = ndimage.rotate(np.where(VESSEL_MASK, vessel_value, background_value), 20, (1, 2), order=0)
    assert np.array_equal(as_mask(rotated_mask)[:], rotated_mask == vessel_value)


@pytest.mark.parametrize("lumen_value", [0, 2])
def test_as_mask_thick_wall_along_z_is_not_a_padded_field(lumen_value):
    _, y, x = np.indices((80, 40, 40))
    distances = np.hypot(y - 20, x - 20)
    mask = np.select([distances < 3, distances < 9], [lumen_value, 1])
    assert np.array_equal(as_mask(mask)[:], mask > 0)


MIXED_TUBES = draw_tubes(8, (20,)) + 2 * draw_tubes(2.5, (50, 70)) > 0


@pytest.mark.parametrize("vessels", [VESSEL_MASK, MIXED_TUBES, draw_tubes(8, (20,), (1, 40, 48), 0) > 0])
@pytest.mark.parametrize("spacing", [(1, 1, 1), (5, 0.83, 0.83), (0.001, 0.001, 0.001)])
def test_as_mask_distance_map_selects_all_positive_distances(vessels, spacing):
    distances = ndimage.distance_transform_edt(vessels, spacing)
    signed_distances = distances - ndimage.distance_transform_edt(~vessels, spacing)
    for mask in (distances, distances**2, np.where(vessels, distances, np.nan), signed_distances):
        assert np.array_equal(as_mask(mask)[:], vessels)


def test_as_mask_analytic_distance_map_selects_the_whole_tube():
    z, y, _ = np.indices(SHAPE)
    distances = 5 - np.hypot(z - 10, y - 48)
    assert np.array_equal(as_mask(distances.clip(0))[:], distances > 0)


def test_as_mask_thickness_map_keeps_thin_vessels():
    distances = ndimage.distance_transform_edt(MIXED_TUBES)
    thicknesses = 2 * ndimage.maximum_filter(distances, 13) * MIXED_TUBES
    assert np.array_equal(as_mask(thicknesses)[:], MIXED_TUBES)


def test_as_mask_logits_thresholds_at_zero():
    logits = 14 * SOFT_MASK - 5 + 4 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=SHAPE), 1)
    assert np.array_equal(as_mask(logits)[:], logits > 0)


def test_as_mask_standardized_image_is_not_thresholded_in_its_noise():
    image = (np.random.default_rng(0).poisson(100 + 150 * SOFT_MASK) - 120) / 45
    assert compute_dice(as_mask(image)[:], SOFT_MASK > 0.5) > 0.95


def test_as_mask_low_probabilities_on_zero_thresholds_at_one_half():
    probabilities = ndimage.gaussian_filter(1.0 * (draw_tubes(2.5) > 0), 1.5)
    assert 0.5 < probabilities.max() < 0.9
    assert np.array_equal(as_mask(probabilities)[:], probabilities > 0.5)


@pytest.mark.parametrize("value", [True, 1, 0.9, 255])
def test_as_mask_constant_full_scale_is_all_vessel(value):
    assert as_mask(np.full(SHAPE, value))[:].all()


def test_as_mask_vessels_that_leave_the_corners_empty_are_not_inverted():
    z, y, x = np.indices((24, 48, 48))
    lattice = np.hypot(z % 12 - 6, np.minimum(abs(y % 12 - 6), abs(x % 12 - 6))) < 5
    for vessels in (np.hypot(z - 12, y - 24) < 25, lattice, (abs(y[:1] % 24 - 12) < 10)):
        assert np.array_equal(as_mask(vessels.astype("i1"))[:], vessels)


def build_ambiguous_masks():
    rng = np.random.default_rng(0)
    y = np.indices((96, 96))[0]
    return {
        "stripes": np.broadcast_to(1 + y // 8 % 2, (4, 96, 96)),
        "inverted and padded": np.pad(255 * ~VESSEL_MASK, ((0, 0), (0, 99), (0, 0))),
        "inverted and rotated": ndimage.rotate(255 * ~VESSEL_MASK, 20, (1, 2), order=0),
        "inverted and interpolated": ndimage.rotate(255 * ~VESSEL_MASK, 20, (1, 2), order=1),
        "faint": 0.4 * SOFT_MASK,
        "three classes": np.array([2, 1, 3, 1, 3, 1])[LABELS],
        "constant": np.full(SHAPE, 2),
        "grayscale": rng.poisson(100 + 150 * SOFT_MASK),
        "uneven grayscale": rng.poisson(
            3 + SOFT_MASK * np.exp(np.arange(SHAPE[2]) / 11) * np.arange(SHAPE[1])[:, None]
        ),
        "photon counts": rng.poisson(0.3 + VESSEL_MASK).clip(0, 7),
        "noise": rng.random(SHAPE) * 4000 + 1000,
    }


@pytest.mark.parametrize("name", build_ambiguous_masks())
def test_infer_mask_rule_ambiguous_mask_raises_with_valid_suggestions(name):
    mask = build_ambiguous_masks()[name]
    with pytest.raises(AmbiguousInputError, match="foreground") as exc_info:
        infer_mask_rule(mask)
    assert exc_info.value.parameter == "foreground"
    assert len(exc_info.value.suggestions) > 1
    for suggestion in exc_info.value.suggestions:
        assert str(infer_mask_rule(mask, suggestion)) == suggestion


def test_trace_mask_nan_background_keeps_closed_ends():
    vessel = draw_tubes(3, (20,), (20, 40, 64)) > 0
    vessel[..., 40:] = False
    graph = trace_mask(np.where(vessel, 255, np.nan), (1, 1, 1))
    assert graph.attributes["open"].sum() == 1


@pytest.mark.parametrize("value", [0, np.nan, -1])
def test_as_mask_blank_mask_is_empty(value):
    assert not as_mask(np.full(SHAPE, value))[:].any()


@pytest.mark.parametrize(
    ("foreground", "expected_values"),
    [
        (2, [2]),
        ("0", [0]),
        (" 1, 3 ", [1, 3]),
        ([1, 3], [1, 3]),
        ("> 1", [2, 3]),
        (">=1", [1, 2, 3]),
        ("≤1", [0, 1]),
        (">0,<3", [1, 2]),
    ],
)
@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "f8"])
def test_infer_mask_rule_stated_foreground_selects_those_values(foreground, expected_values, dtype):
    voxels = np.arange(4, dtype=dtype).reshape(1, 1, 4)
    rule = infer_mask_rule(voxels, foreground)
    assert voxels[rule.select_voxels(voxels)].tolist() == expected_values
    assert MaskRule(**json.loads(json.dumps(asdict(rule)))) == rule
    assert infer_mask_rule(voxels, str(rule)) == rule


@pytest.mark.parametrize("foreground", ["", "white", ">0,5", ">3,<1", "1-3", "nan", ">1,>2"])
def test_infer_mask_rule_malformed_foreground_raises(foreground):
    with pytest.raises(InputError, match="foreground must be"):
        infer_mask_rule(LABELS, foreground)


def test_infer_mask_rule_large_mosaic_reads_each_voxel_once_in_slabs(monkeypatch):
    monkeypatch.setattr(statistics, "MAX_UNSPLIT_VOXELS", 0)
    monkeypatch.setattr(statistics, "SLAB_SHAPE", SHAPE)
    monkeypatch.setattr(statistics, "BLOCK_SHAPE", SHAPE)
    tile = np.where(VESSEL_MASK, 1, 2)
    gap = np.zeros(SHAPE, int)
    mosaic = np.block([[gap, gap, gap + 2], [gap, tile, tile], [gap, tile, tile]])
    read_sizes = []

    def read_region(region):
        read_sizes.append(mosaic[region].size)
        return mosaic[region]

    rule = infer_mask_rule(LazyVolume(mosaic.shape, mosaic.dtype, read_region))
    assert np.array_equal(rule.select_voxels(mosaic), mosaic == 1)
    assert read_sizes == [tile.size] * 9


@pytest.mark.parametrize("fraction", [0.2, 0.9])
def test_infer_region_rule_any_size_selects_the_nonzero_part(fraction):
    region = np.broadcast_to(np.arange(64) < 64 * fraction, SHAPE)
    for mask in (region, region * 255, region * (1 + LABELS), ndimage.gaussian_filter(region * 200.0, 1.5)):
        assert np.array_equal(infer_region_rule(mask).select_voxels(mask), region)
    with pytest.raises(InputError, match="boolean"):
        infer_region_rule(region + 1)
