"""Sliding-window inference, and the selection of its device."""

import numpy as np
import pytest
import torch
from helpers.shapes import SPACING, make_ladder_graph, render_image

import vesseltrace as vt
from vesseltrace.image.grid import Grid
from vesseltrace.networks import inference
from vesseltrace.networks.device import select_device, select_dtype
from vesseltrace.networks.inference import Predictor, predict_maps
from vesseltrace.networks.unet_convlstm import UNetConvLSTM

GRID = Grid((24, 256, 256), SPACING)


@pytest.fixture(scope="module")
def model():
    return vt.load_model("unet-convlstm")


@pytest.fixture(scope="module")
def channels():
    return [render_image(make_ladder_graph(), GRID.shape)]


@pytest.fixture(scope="module")
def expected_maps(model, channels):
    return predict_maps(model, channels, GRID)


def assert_maps_close(actual_maps, expected_maps):
    for name in ("vessel", "centerline"):
        differences = np.abs(getattr(actual_maps, name).astype(int) - getattr(expected_maps, name))
        assert differences.max() < 50
        assert differences.mean() < 0.3


def test_predict_maps_with_small_windows_has_no_seams(model, channels, expected_maps):
    assert_maps_close(predict_maps(model, channels, GRID, window=(12, 128, 128)), expected_maps)


def test_predict_maps_out_of_memory_shrinks_the_window(model, channels, expected_maps, monkeypatch):
    forward = UNetConvLSTM.forward
    rejected_shapes = []

    def forward_with_memory_limit(network, images):
        if images.numel() > 24 * 200 * 200:
            rejected_shapes.append(images.shape)
            raise torch.OutOfMemoryError("CUDA out of memory")
        return forward(network, images)

    monkeypatch.setattr(UNetConvLSTM, "forward", forward_with_memory_limit)
    assert_maps_close(predict_maps(model, channels, GRID), expected_maps)
    assert rejected_shapes


def test_predict_maps_out_of_memory_at_minimum_window_raises(model, channels, monkeypatch):
    def raise_out_of_memory(network, images):
        raise RuntimeError("MPS backend out of memory")

    monkeypatch.setattr(UNetConvLSTM, "forward", raise_out_of_memory)
    with pytest.raises(vt.InputError, match="too little free memory"):
        predict_maps(model, channels, GRID)


def test_predict_maps_with_device_moves_every_tensor_to_it(model, channels, monkeypatch):
    """The meta device stores no data, but like a GPU it rejects operations with tensors on the CPU."""
    source_devices = set()

    def copy_to_cpu(tensor):
        source_devices.add(tensor.device.type)
        return torch.zeros(tensor.shape, dtype=tensor.dtype)

    monkeypatch.setattr(torch.Tensor, "cpu", copy_to_cpu)
    predict_maps(model, channels, GRID, device=torch.device("meta"))
    assert source_devices == {"meta"}
    assert all(parameter.is_cpu for parameter in model.network.parameters())


def test_predictor_called_repeatedly_gives_same_maps_without_copying(model, channels, expected_maps, monkeypatch):
    predictor = Predictor(model)
    monkeypatch.setattr(inference, "copy_for_inference", None)
    predictor([channels[0][:2, :32, :32]], Grid((2, 32, 32), SPACING))
    np.testing.assert_array_equal(predictor(channels, GRID).vessel, expected_maps.vessel)


@pytest.mark.parametrize(
    ("has_cuda", "has_mps", "expected_type"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_select_device_returns_the_fastest_available(monkeypatch, has_cuda, has_mps, expected_type):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: has_mps)
    assert select_device().type == expected_type


@pytest.mark.parametrize(("features", "dtype"), [({"avx2": True}, torch.float32), ({"amx_bf16": True}, torch.bfloat16)])
def test_select_dtype_on_cpu_returns_bfloat16_only_if_supported(monkeypatch, features, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    assert select_dtype(torch.device("cpu")) == dtype


@pytest.mark.skipif(select_device().type == "cpu", reason="there is no GPU")
def test_predict_maps_on_gpu_matches_cpu(model, channels, expected_maps):
    assert_maps_close(predict_maps(model, channels, GRID, device=torch.device("cpu")), expected_maps)
