"""Perfusion with bleed-through from other channels."""

import numpy as np
import pytest
from helpers.shapes import make_polyline
from scipy import ndimage

import vesseltrace as vt
from vesseltrace.measurement import distances

SPACING = (2.0, 1.0, 1.0)
VESSEL_ROWS = np.arange(10) * 20 + 12
GRAPH = vt.Graph.union([make_polyline((8, row, 0), (8, row, 63), radius=5) for row in VESSEL_ROWS])
# The relative brightness of each vessel.
UNIFORM = np.ones(10)
VARIED_INTENSITIES = np.array([1.0, 0.6, 1.3, 0.8, 1.1, 0.7, 1.4, 0.9, 1.2, 0.65])
ALTERNATING_INTENSITIES = np.arange(10) % 2


@pytest.fixture(autouse=True)
def reduced_sample_count(monkeypatch):
    monkeypatch.setattr(distances, "SAMPLE_POINT_COUNT", 100)


def render_vessels(brightness, is_hollow=False):
    z, y, _ = np.indices((9, 204, 64))
    axis_distances = np.hypot(2 * (z - 4), y - VESSEL_ROWS[:, None, None, None])
    is_labeled = np.abs(axis_distances - 5) < 1 if is_hollow else axis_distances <= 5
    return ndimage.gaussian_filter(np.tensordot(brightness, is_labeled, axes=1).astype(float), 0.7)


def measure_with_noise(dye_image, label_image, *other_channels, **options):
    rng = np.random.default_rng(0)
    dye_image, label_image, *other_channels = (
        100 + rng.poisson(channel + 2) for channel in (dye_image, label_image, *other_channels)
    )
    return vt.measure(GRAPH, SPACING, dye_image, image=label_image, other_channels=other_channels, **options)


def list_perfusion_by_row(measurements):
    return measurements.segments.sort_values("start_y_um")["perfused"].tolist()


@pytest.mark.parametrize("brightness", [UNIFORM, VARIED_INTENSITIES], ids=["uniform", "varied"])
@pytest.mark.parametrize(
    ("is_hollow", "bleed_ratio", "proportional_signal"),
    [(False, 0.03, None), (False, 0.25, "bleed-through"), (True, 0.03, None), (True, 0.25, None)],
)
def test_measure_bleed_through_without_dye_gives_zero_perfusion(
    brightness, is_hollow, bleed_ratio, proportional_signal
):
    label_image = render_vessels(1000 * brightness, is_hollow)
    measurements = measure_with_noise(bleed_ratio * label_image, label_image, proportional_signal=proportional_signal)
    assert measurements.summary["perfused_length_fraction"] == 0
    assert measurements.bleed_ratios == pytest.approx([bleed_ratio], rel=0.05)


@pytest.mark.parametrize("brightness", [UNIFORM, VARIED_INTENSITIES], ids=["uniform", "varied"])
@pytest.mark.parametrize("bleed_ratio", [0.17, 0.3])
def test_measure_strong_copy_of_filled_label_raises_unless_specified(brightness, bleed_ratio):
    label_image = render_vessels(1000 * brightness)
    with pytest.raises(vt.AmbiguousInputError, match=f"{bleed_ratio:.0%} of another channel") as exc_info:
        measure_with_noise(bleed_ratio * label_image, label_image)
    perfused_fractions = {}
    for suggestion in exc_info.value.suggestions:
        measurements = measure_with_noise(
            bleed_ratio * label_image, label_image, **{exc_info.value.parameter: suggestion}
        )
        perfused_fractions[suggestion] = measurements.summary["perfused_length_fraction"]
    assert perfused_fractions == {"dye": 1, "bleed-through": 0}


def test_measure_proportional_signal_dye_still_subtracts_ordinary_bleed_through():
    label_image = render_vessels(1000 * VARIED_INTENSITIES)
    measurements = measure_with_noise(0.05 * label_image, label_image, proportional_signal="dye")
    assert measurements.summary["perfused_length_fraction"] == 0


def test_measure_bleed_through_from_two_channels_gives_zero_perfusion():
    label_image = render_vessels(500 * VARIED_INTENSITIES, is_hollow=True)
    other_channel = render_vessels(900 * ALTERNATING_INTENSITIES)
    measurements = measure_with_noise(0.05 * label_image + 0.1 * other_channel, label_image, other_channel)
    assert measurements.summary["perfused_length_fraction"] == 0
    assert measurements.bleed_ratios == pytest.approx([0.05, 0.1], rel=0.1)


@pytest.mark.parametrize(
    ("label_brightness", "dye_brightness", "bleed_ratio"),
    [
        (UNIFORM, 600 * UNIFORM, 0.05),
        (VARIED_INTENSITIES, 80 * UNIFORM, 0.05),
        (UNIFORM, 80 * VARIED_INTENSITIES, 0.0),
        (UNIFORM, 100 * ALTERNATING_INTENSITIES, 0.1),
        (UNIFORM, 100 * (VESSEL_ROWS != 52), 0.0),
        (VARIED_INTENSITIES, 100 * ALTERNATING_INTENSITIES, 0.1),
        (VARIED_INTENSITIES, 300 * ALTERNATING_INTENSITIES, 0.25),
        (VARIED_INTENSITIES, 200 * VARIED_INTENSITIES * ALTERNATING_INTENSITIES, 0.0),
    ],
)
def test_measure_dye_with_filled_label_finds_perfused_vessels(label_brightness, dye_brightness, bleed_ratio):
    label_image = render_vessels(1000 * label_brightness)
    measurements = measure_with_noise(render_vessels(dye_brightness) + bleed_ratio * label_image, label_image)
    assert list_perfusion_by_row(measurements) == (dye_brightness > 0).tolist()


def test_measure_faint_signal_in_all_vessels_requires_label():
    label_image = render_vessels(VARIED_INTENSITIES[::-1] * 1000)
    dye_image = np.random.default_rng(0).poisson(render_vessels(3 * UNIFORM) + 2)
    with pytest.warns(UserWarning, match="image="):
        summary = vt.measure(GRAPH, SPACING, dye_image).summary
    assert np.isnan(summary["perfused_length_fraction"])
    assert np.isnan(summary["mean_distance_to_perfused_um"])
    assert vt.measure(GRAPH, SPACING, dye_image, image=label_image).summary["perfused_length_fraction"] == 1


def test_measure_faint_dye_in_some_vessels_requires_no_label():
    dye_image = np.random.default_rng(0).poisson(render_vessels(3 * ALTERNATING_INTENSITIES) + 2)
    assert list_perfusion_by_row(vt.measure(GRAPH, SPACING, dye_image)) == (ALTERNATING_INTENSITIES > 0).tolist()


def test_measure_mask_as_image_keeps_uniform_dye():
    lumen_mask = render_vessels(UNIFORM) > 0.5
    dye_image = np.random.default_rng(0).poisson(3 + 60 * lumen_mask)
    summary = vt.measure(GRAPH, SPACING, dye_image, image=lumen_mask * np.uint8(255)).summary
    assert summary["perfused_length_fraction"] == 1
