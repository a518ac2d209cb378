"""Every scale of a network contributes to its output, and activations stay small."""

import numpy as np
import pytest
import torch
from torch import nn

import vesseltrace as vt
from vesseltrace.networks.i2i_3d import I2I3D
from vesseltrace.networks.model import Model
from vesseltrace.networks.preprocessing import compress_dynamic_range
from vesseltrace.training.deep_supervision import COARSE_SCALE_WEIGHT, compute_scale_loss
from vesseltrace.training.example_generators import make_wide_vessel_example
from vesseltrace.training.losses import compute_map_loss
from vesseltrace.training.plans import BUNDLED_PLANS

MAX_ACTIVATION = torch.finfo(torch.float16).max / 16
MIN_PROBABILITY_CHANGE = 0.02
XFAIL_INACTIVE_SCALES = pytest.mark.xfail(
    strict=True, reason="These weights were trained without the option `normalized`."
)
BUNDLED_NAMES = ["unet-convlstm", pytest.param("i2i-3d", marks=XFAIL_INACTIVE_SCALES)]


def make_images(model):
    example = make_wide_vessel_example(model, np.random.default_rng(0), (16, 128, 128))
    return compress_dynamic_range(example.image.float())[None, None]


@torch.no_grad()
def compute_max_activation(network, images):
    maxima = []
    for module in network.modules():
        if isinstance(module, nn.Conv2d | nn.Conv3d):
            module.register_forward_hook(lambda _module, _inputs, output: maxima.append(output.abs().max()))
    network(images)
    return max(maxima)


@pytest.mark.parametrize("name", BUNDLED_NAMES)
@torch.no_grad()
def test_bundled_model_with_any_scale_zeroed_changes_its_output(name):
    model = vt.load_model(name)
    images = make_images(model)
    expected_probabilities = model.network(images).sigmoid()
    for scale_index, stage in enumerate(model.network.encoder):
        with stage.register_forward_hook(lambda _module, _inputs, output: torch.zeros_like(output)):
            max_change = (model.network(images).sigmoid() - expected_probabilities).abs().max()
        assert max_change > MIN_PROBABILITY_CHANGE, f"scale {scale_index}"


@pytest.mark.parametrize("name", BUNDLED_NAMES)
def test_bundled_model_activations_stay_far_below_float16_maximum(name):
    model = vt.load_model(name)
    assert compute_max_activation(model.network, make_images(model)) < MAX_ACTIVATION


@pytest.mark.parametrize("shape", [(1, 32, 32), (5, 48, 48), (16, 64, 64)])
def test_deep_supervision_of_untrained_network_gives_every_scale_a_gradient(shape):
    plan = BUNDLED_PLANS["i2i-3d"]
    objective = plan.stages[-1].objective
    network = Model.create_untrained(plan.card).network
    torch.manual_seed(0)
    outputs = objective.outputs(network, torch.randn(1, 1, *shape))
    targets = torch.rand_like(outputs[0])
    assert len(outputs) == len(network.encoder)
    for logits in outputs:
        loss = objective.loss(logits, targets, torch.ones(1, 4))
        gradients = torch.autograd.grad(loss, [stage[0].weight for stage in network.encoder], retain_graph=True)
        assert all(gradient.norm() > 0 for gradient in gradients)


@pytest.mark.parametrize("normalized", [False, True])
def test_i2i_with_large_coarse_kernels_has_bounded_activations_only_if_normalized(normalized):
    torch.manual_seed(0)
    network = I2I3D(widths=(8, 8, 8, 8), normalized=normalized)
    for weights in [*network.encoder[1:].parameters(), *network.decoder[1:].parameters()]:
        if weights.ndim > 1:
            nn.init.normal_(weights, std=5 / weights[0].numel() ** 0.5)
    assert (compute_max_activation(network, torch.randn(1, 1, 16, 16, 16)) < MAX_ACTIVATION) == normalized


@torch.no_grad()
def test_normalized_i2i_depends_on_neither_batch_nor_distant_voxels():
    torch.manual_seed(0)
    network = I2I3D(widths=(4, 6), convs=(2, 2), normalized=True)
    images = torch.randn(2, 1, 4, 8, 64)
    torch.testing.assert_close(network(images)[:1, ..., :16], network(images[:1, ..., :32])[..., :16])


def test_scale_loss_averages_targets_and_ignores_unknown_cells():
    logits = torch.ones(1, 4, 1, 1, 2)
    map_weights = torch.ones(1, 4)
    targets = torch.tensor([0.0, 1.0, 1.0, torch.nan]).expand(1, 4, 2, 2, 4)
    expected_loss = compute_map_loss(logits, torch.tensor([0.5, torch.nan]).expand_as(logits), map_weights)
    torch.testing.assert_close(compute_scale_loss(logits, targets, map_weights), COARSE_SCALE_WEIGHT * expected_loss)
