"""The architectures of Merkow et al. 2016."""

import pytest
import torch
from torch.nn import functional as F

from vesseltrace.networks.i2i_3d import HED3D, I2I3D, Conv3d, Mixing

WIDTHS = (4, 6, 8, 8)


@pytest.fixture
def images():
    torch.manual_seed(0)
    return torch.randn(2, 1, 9, 20, 28)


def test_i2i_with_default_options_has_published_parameter_count():
    with torch.device("meta"):
        parameter_count = sum(parameter.numel() for parameter in I2I3D().parameters())
    assert parameter_count == pytest.approx(27.43e6, abs=0.01e6)


@pytest.mark.parametrize("stem", [1, 4])
def test_i2i_untrained_decoder_is_the_identity(images, stem):
    network = I2I3D(widths=WIDTHS, stem=stem)
    _, *side_outputs = network.compute_fused_outputs(images)
    torch.testing.assert_close(network.compute_nested_outputs(images), side_outputs)


def test_mixing_equals_one_convolution_of_concatenated_inputs():
    torch.manual_seed(0)
    mixing = Mixing(fine_width=3, coarse_width=5, kernel_depth=3)
    for parameter in mixing.parameters():
        parameter.data.normal_()
    fine_features = torch.randn(1, 3, 4, 6, 6)
    coarse_features = torch.randn(1, 5, 2, 3, 3)
    inputs = torch.cat([fine_features, F.interpolate(coarse_features, scale_factor=2, mode="trilinear")], dim=1)
    kernel = torch.cat([mixing.fine.weight, mixing.coarse.weight], dim=1)
    expected_output = mixing.convs(F.conv3d(inputs, kernel, mixing.fine.bias))
    torch.testing.assert_close(mixing(fine_features, coarse_features, (2, 2, 2)), expected_output, atol=1e-2, rtol=1e-4)


def test_compute_features_connects_scales_by_average_pooling(images):
    network = HED3D(widths=WIDTHS)
    fine_features, coarse_features, *_ = network.compute_features(images[:, :, :8])
    torch.testing.assert_close(coarse_features, network.encoder[1](F.avg_pool3d(fine_features, 2)))


def test_hed_output_is_weighted_sum_of_side_outputs(images):
    network = HED3D(widths=WIDTHS)
    network.fusion.data = torch.tensor([2.0, 0, -1, 0])
    _, first_side_output, _, third_side_output, _ = network.compute_fused_outputs(images)
    torch.testing.assert_close(network(images), 2 * first_side_output - third_side_output)


@pytest.mark.parametrize(("planar", "plane_count"), [(True, 1), (False, 9)])
def test_hed_receptive_field_is_one_plane_only_if_planar(images, planar, plane_count):
    HED3D(widths=WIDTHS, planar=planar)(images.requires_grad_())[:, :, 4].sum().backward()
    assert images.grad.abs().sum(dim=(0, 1, 3, 4)).count_nonzero() == plane_count


def test_i2i_with_whitening_is_invariant_to_gain_and_offset(images):
    network = I2I3D(widths=WIDTHS, whiten=True)
    torch.testing.assert_close(network(3 * images + 5), network(images))


@pytest.mark.parametrize("shape", [(1, 4, 4), (2, 8, 36), (13, 20, 12)])
@pytest.mark.parametrize("architecture", [HED3D, I2I3D])
def test_forward_with_any_input_shape_returns_zoomed_shape(architecture, shape):
    depth, height, width = shape
    logits = architecture(channels=2, widths=WIDTHS, stem=4)(torch.zeros(1, 2, *shape))
    assert logits.shape == (1, 4, 2 * depth, height // 2, width // 2)


@pytest.mark.parametrize("plane_count", [1, 2, 3])
def test_conv3d_gradient_in_bfloat16_matches_float32(plane_count):
    torch.manual_seed(0)
    conv = Conv3d(32, 32, 3, padding=1)
    features = torch.randn(2, 32, plane_count, 8, 8)
    (expected_gradient,) = torch.autograd.grad(
        F.conv3d(features, conv.weight, conv.bias, padding=1).square().sum(), conv.weight
    )
    with torch.autocast("cpu", torch.bfloat16):
        (actual_gradient,) = torch.autograd.grad(conv(features).float().square().sum(), conv.weight)
    assert (actual_gradient - expected_gradient).norm() < 0.02 * expected_gradient.norm()
