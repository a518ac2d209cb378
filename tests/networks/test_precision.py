"""No network runs in a dtype in which it overflows, and non-finite output never becomes a map."""

import numpy as np
import pytest
import torch
from helpers.shapes import SPACING, make_ladder_graph, render_image

import vesseltrace as vt
from vesseltrace.image.grid import Grid
from vesseltrace.networks import device, inference
from vesseltrace.networks.card import Card
from vesseltrace.networks.model import Model


@pytest.fixture(scope="module")
def image():
    return render_image(make_ladder_graph(z=10), (5, 96, 96))


def make_amplified_model(gain):
    """Return a small model whose activations are `gain` times as large, with about the same output range."""
    model = Model.create_untrained(Card(name="amplified", options={"widths": [8], "units": []}))
    with torch.no_grad():
        model.network.encoder[0][0].weight *= gain
        model.network.head.weight /= gain
    return model


@pytest.mark.parametrize("capability", [(6, 1), (7, 5), (8, 0), (9, 0)])
@pytest.mark.parametrize("name", ["cuda", "mps", "cpu"])
def test_select_dtype_on_any_device_has_the_range_of_float32(monkeypatch, name, capability):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert torch.finfo(device.select_dtype(torch.device(name))).max > 1e38


def test_predict_maps_with_overflow_in_reduced_precision_repeats_in_float32(monkeypatch, image):
    model = make_amplified_model(1e6)
    vessel_maps = []
    for dtype in (torch.float32, torch.float16):
        for module in (device, inference):
            monkeypatch.setattr(module, "select_dtype", lambda _, dtype=dtype: dtype)
        vessel_maps.append(inference.predict_maps(model, [image], Grid(image.shape, SPACING)).vessel)
    assert vessel_maps[0].any()
    np.testing.assert_allclose(vessel_maps[1].astype(int), vessel_maps[0], atol=1)


def test_extract_with_non_finite_output_raises_input_error(image):
    model = make_amplified_model(1e38)
    with torch.no_grad():
        model.network.head.weight.fill_(1e3)
    with pytest.raises(vt.InputError, match="non-finite output"):
        vt.extract(image, SPACING, model)


def test_predict_maps_in_bfloat16_agrees_with_float32(monkeypatch, image):
    maps_by_dtype = []
    for cpu_capabilities in ({}, {"avx512_bf16": True}):
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda cpu_capabilities=cpu_capabilities: cpu_capabilities)
        maps_by_dtype.append(
            inference.predict_maps(vt.load_model("unet-convlstm"), [image], Grid(image.shape, SPACING))
        )
    for name in ("vessel", "centerline"):
        differences = np.abs(getattr(maps_by_dtype[0], name).astype(int) - getattr(maps_by_dtype[1], name))
        assert differences.mean() < 0.5
