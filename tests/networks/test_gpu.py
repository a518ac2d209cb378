"""These tests need a CUDA device, and are skipped without one."""

import numpy as np
import pytest
import torch

import vesseltrace as vt
from vesseltrace.graph.rasterization import compute_signed_distance
from vesseltrace.image.labels import BACKGROUND, VESSEL
from vesseltrace.metrics.centerlines import score_centerlines
from vesseltrace.networks.catalog import list_bundled_models
from vesseltrace.networks.inference import predict_maps
from vesseltrace.synthetic.phantoms import make_standard_phantom
from vesseltrace.tracing.tracer import trace_maps

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device"),
    pytest.mark.parametrize("model_name", list_bundled_models()),
]


@pytest.fixture(scope="module")
def phantom():
    return make_standard_phantom(100, (32, 384, 384))


def extract_graph(model_name, phantom, device):
    maps = predict_maps(vt.load_model(model_name), [phantom.image], phantom.grid, device=torch.device(device))
    return trace_maps(maps, vt.TraceSettings())


def test_extraction_on_cuda_matches_cpu(model_name, phantom):
    scores = score_centerlines(extract_graph(model_name, phantom, "cuda"), extract_graph(model_name, phantom, "cpu"))
    assert scores["skeleton_error_um"] < 0.4  # points 1 µm apart along one line are 0.25 µm from each other


def test_extraction_with_memory_limit_gives_same_length(model_name, phantom):
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    expected_length = extract_graph(model_name, phantom, "cuda").length
    peak_bytes = torch.cuda.max_memory_reserved()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(0.7 * peak_bytes / torch.cuda.get_device_properties(0).total_memory)
    try:
        assert extract_graph(model_name, phantom, "cuda").length == pytest.approx(expected_length, rel=0.02)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_fine_tune_on_gradient_image_improves_dice(model_name, phantom):
    is_vessel = compute_signed_distance(phantom.vessels, phantom.grid, 1.0).distance < 0
    noise = np.random.default_rng(0).normal(0, 0.05, is_vessel.shape)
    image = np.gradient(is_vessel.astype(np.float32), axis=2) + noise
    annotation = vt.Annotation(image, phantom.grid.spacing, np.where(is_vessel, VESSEL, BACKGROUND))
    scores = vt.fine_tune(model_name, [annotation], settings=vt.TuneSettings(steps=100)).card.scores
    assert scores.after > scores.before + 0.05
