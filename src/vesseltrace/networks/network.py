"""The base class and the shared layers of the architectures."""

import math
from typing import TypeVar

import torch
from torch import Tensor, nn

from ..image.probability_maps import MAP_NAMES

MAP_COUNT = len(MAP_NAMES)
BACKGROUND_LOGIT = -2.5  # an untrained network's output, since most voxels are background
RELU_GAIN = 1.4  # about √2, which preserves the variance through a ReLU
HEAD_GAIN = 0.1

Conv = TypeVar("Conv", nn.Conv2d, nn.Conv3d)


class Network(nn.Module):
    """Maps (B, C, Z, Y, X) images to (B, maps, Z', Y', X') logits.

    No architecture normalizes across a batch, so a voxel's result never depends on its batch. Model files store a
    subclass's constructor keywords, and the attribute names and the order of its layers.

    Attributes
    ----------
    zoom : (z, y, x)
        The output's size divided by the input's.
    size_multiple : (z, y, x)
        The input's size must be a multiple of this.
    stride : (z, y, x)
        Shifting the input by a multiple of this only shifts the output.
    window_shape : (z, y, x)
        The default size of an inference window, without its margins.
    layout : torch.memory_format
        The fastest memory format for its kernels.
    head : Module
        The last layer.
    """

    zoom: tuple[float, ...]
    size_multiple: tuple[int, ...]
    stride: tuple[int, ...]
    window_shape: tuple[int, ...]
    layout: torch.memory_format
    head: nn.Module


def initialize_conv(conv: Conv, gain: float = 1.0, bias: float = 0.0) -> Conv:
    """Draw normal weights with a σ of `gain` / √fan-in, set a constant `bias`, and return `conv`."""
    if not conv.weight.is_meta:  # while a model loads, `normal_` would import torch's compiler, which takes seconds
        fan_in = math.prod(conv.weight.shape[1:])
        nn.init.normal_(conv.weight, std=gain / fan_in**0.5)
    nn.init.constant_(conv.get_parameter("bias"), bias)
    return conv


def pixel_shuffle_3d(logits: Tensor, factor: int) -> Tensor:
    """Rearrange (B, maps × factor³, Z, Y, X) to (B, maps, Z × factor, Y × factor, X × factor)."""
    batch_size, _, *shape = logits.shape
    interleaved = logits.unflatten(1, (MAP_COUNT, factor, factor, factor)).permute(0, 1, 5, 2, 6, 3, 7, 4)
    return interleaved.reshape(batch_size, MAP_COUNT, *(size * factor for size in shape))
