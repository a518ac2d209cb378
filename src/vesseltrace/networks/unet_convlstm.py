"""A per-plane U-Net with bidirectional ConvLSTMs along z, after Bates et al. 2017.

It is fast because no layer runs at full resolution: the first folds 4 × 4 pixels into channels, and the last unfolds
channels into a grid of half the pixels and twice the planes.

Features are lists of slabs. A slab is a (planes × batch_size, C, Y, X) tensor of consecutive planes.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .network import BACKGROUND_LOGIT, HEAD_GAIN, MAP_COUNT, RELU_GAIN, Network, initialize_conv, pixel_shuffle_3d

STEM_FACTOR = 4
HEAD_FACTOR = 2
GATE_COUNT = 4  # input, forget, output and candidate
BRANCH_GAIN = 0.5  # of a layer whose output is added to other features
MAX_CPU_SLAB_PIXEL_COUNT = 2**20


def _make_conv(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1, gain: float = 1.0, bias: float = 0.0
) -> nn.Conv2d:
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding=kernel_size // 2)
    return initialize_conv(conv, gain, bias)


def _upsample_and_add_features(coarse_features: Tensor, fine_features: Tensor) -> Tensor:
    return (
        F.interpolate(coarse_features, scale_factor=2)[..., : fine_features.shape[2], : fine_features.shape[3]]
        + fine_features
    )


class Residual(nn.Module):
    """One convolution with a skip connection and a ReLU."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = _make_conv(width, width, gain=BRANCH_GAIN)

    def forward(self, features: Tensor) -> Tensor:
        return self.conv(features).add_(features).relu_()


class ConvLSTM(nn.Module):
    """Adds to each plane the hidden state from the planes above it and, with two `directions`, from those below.

    The directions share their weights, so they share the input's gate terms and run as one batch.
    Sigmoids and a clamp replace tanh, which takes four times as long on a CPU.
    """

    def __init__(self, width: int, units: int, directions: int) -> None:
        super().__init__()
        self.z_strides = (1, -1)[:directions]
        self.from_input = _make_conv(width, GATE_COUNT * units, kernel_size=1)
        self.from_state = _make_conv(units, GATE_COUNT * units)
        self.merge = _make_conv(directions * units, width, kernel_size=1)

    def forward(self, slabs: Sequence[Tensor], batch_size: int) -> list[Tensor]:
        hidden_states = self._compute_hidden_states(slabs, batch_size)
        sequences = zip(*(state.split(batch_size) for state in hidden_states), strict=True)
        states_by_direction = [sequence[::stride] for sequence, stride in zip(sequences, self.z_strides, strict=True)]
        outputs = []
        start = 0
        for slab in slabs:
            stop = start + len(slab) // batch_size
            slab_states = torch.cat([torch.cat(states[start:stop]) for states in states_by_direction], dim=1)
            outputs.append(self.merge(slab_states).add_(slab))
            start = stop
        return outputs

    def _compute_hidden_states(self, slabs: Sequence[Tensor], batch_size: int) -> list[Tensor]:
        """Return the (directions × batch_size, units, Y, X) hidden state after each step of the recurrence."""
        inputs = [plane for slab in slabs for plane in self.from_input(slab).split(batch_size)]
        hidden_states: list[Tensor] = []
        cell_state = inputs[0].new_zeros(())
        for planes in zip(*(inputs[::stride] for stride in self.z_strides), strict=True):
            gates = torch.cat(planes)
            if hidden_states:
                gates = self.from_state(hidden_states[-1]).add_(gates)
            # Subtract from all gates: on a CPU, only multiplication is fast on a slice of the channels.
            input_gate, forget_gate, output_gate, _ = gates.sigmoid_().chunk(GATE_COUNT, dim=1)
            candidate = (gates - 0.5).chunk(GATE_COUNT, dim=1)[3]
            # 4 × (sigmoid - 0.5) has the slope of tanh at 0.
            cell_state = (forget_gate * cell_state).add_(input_gate * candidate, alpha=4)
            hidden_states.append(output_gate * F.hardtanh(cell_state))
        return hidden_states


class DecoderBlock(nn.Module):
    """One decoder level: add the coarser features, then apply a ConvLSTM between two residual layers."""

    def __init__(self, coarse_width: int, width: int, units: int, directions: int) -> None:
        super().__init__()
        self.narrow = _make_conv(coarse_width, width, kernel_size=1, gain=BRANCH_GAIN)
        self.before = Residual(width)
        self.lstm = ConvLSTM(width, units, directions) if units else None
        self.after = Residual(width)

    def forward(self, coarse_slabs: Sequence[Tensor], skip_slabs: Sequence[Tensor], batch_size: int) -> list[Tensor]:
        slab_pairs = zip(coarse_slabs, skip_slabs, strict=True)
        slabs = [self.before(_upsample_and_add_features(self.narrow(coarse), skip)) for coarse, skip in slab_pairs]
        if self.lstm:
            slabs = self.lstm(slabs, batch_size)
        return [self.after(slab) for slab in slabs]


class ConvLSTMHead(nn.Module):
    """ConvLSTMs after the U-Net, as in the paper: one at each of `levels`, where level 1 is pooled once."""

    def __init__(self, width: int, units: int, levels: Sequence[int], directions: int) -> None:
        super().__init__()
        self.levels = levels
        self.lstms = nn.ModuleList(ConvLSTM(width, units, directions) for _ in levels)

    def forward(self, slabs: list[Tensor], batch_size: int) -> list[Tensor]:
        skips: list[list[Tensor]] = []
        for level, lstm in zip(self.levels, self.lstms, strict=True):
            if level > len(skips):
                skips.append(slabs)
                slabs = [F.max_pool2d(slab, 2, ceil_mode=True) for slab in slabs]
            elif level < len(skips):
                slabs = list(map(_upsample_and_add_features, slabs, skips.pop()))
            slabs = lstm(slabs, batch_size)
        return slabs


class UNetConvLSTM(Network):
    """The default architecture.

    Parameters
    ----------
    channels : int
        The number of input channels.
    widths : sequence of int
        Each level's number of features. With one width there is no U-Net, only its first layer.
    units : sequence of int
        The number of ConvLSTM units at each decoder level; 0 omits the ConvLSTM.
    tail : sequence of int
        The levels of the ConvLSTMs after the U-Net: see `ConvLSTMHead`.
    directions : {1, 2}
        Whether the ConvLSTMs are bidirectional.
    """

    zoom = (2.0, 0.5, 0.5)
    size_multiple = (1, STEM_FACTOR, STEM_FACTOR)
    window_shape = (96, 640, 640)  # a tile is one window
    layout = torch.channels_last

    def __init__(
        self,
        channels: int = 1,
        widths: Sequence[int] = (32, 64, 96, 96),
        units: Sequence[int] = (16, 32, 32),
        tail: Sequence[int] = (),
        directions: int = 2,
    ) -> None:
        super().__init__()
        lateral_stride = STEM_FACTOR * 2 ** max([len(widths) - 1, *tail])
        self.stride = (1, lateral_stride, lateral_stride)
        stem = _make_conv(channels * STEM_FACTOR**2, widths[0], gain=RELU_GAIN)
        downsamplers = [
            _make_conv(fine_width, coarse_width, stride=2, gain=RELU_GAIN)
            for fine_width, coarse_width in pairwise(widths)
        ]
        levels = [nn.Sequential(conv, nn.ReLU(inplace=True)) for conv in [stem, *downsamplers]]
        if downsamplers:
            for level, width in zip(levels, widths, strict=True):
                level.append(Residual(width))
            levels[-1].append(Residual(widths[-1]))
        self.encoder = nn.ModuleList(levels)
        self.decoder = nn.ModuleList(
            DecoderBlock(coarse_width, fine_width, unit_count, directions)
            for (fine_width, coarse_width), unit_count in zip(pairwise(widths), units, strict=True)
        )
        self.tail = ConvLSTMHead(widths[0], widths[0] // 2, tail, directions)
        self.head = _make_conv(widths[0], MAP_COUNT * HEAD_FACTOR**3, gain=HEAD_GAIN, bias=BACKGROUND_LOGIT)

    def forward(self, images: Tensor) -> Tensor:
        batch_size = len(images)
        return self._compute_logits(self.tail(self._compute_features(images), batch_size), batch_size)

    def compute_plane_outputs(self, images: Tensor) -> list[Tensor]:
        """Return the logits without the `tail` ConvLSTMs, to train the U-Net separately."""
        return [self._compute_logits(self._compute_features(images), len(images))]

    def _compute_features(self, images: Tensor) -> list[Tensor]:
        batch_size, _, depth, height, width = images.shape
        planes = images.movedim(2, 0).flatten(0, 1)
        # On a CPU, the slab size is bounded by the cache size. A GPU is fastest with a single slab.
        slab_depth = max(MAX_CPU_SLAB_PIXEL_COUNT // (batch_size * height * width), 1) if images.is_cpu else depth
        slabs = [
            F.pixel_unshuffle(slab, STEM_FACTOR).contiguous(memory_format=self.layout)
            for slab in planes.split(slab_depth * batch_size)
        ]
        skip_slabs = []
        for block in self.encoder:
            slabs = [block(slab) for slab in slabs]
            skip_slabs.append(slabs)
        skip_slabs.pop()
        for block in reversed(self.decoder):
            slabs = block(slabs, skip_slabs.pop(), batch_size)
        return slabs

    def _compute_logits(self, slabs: Sequence[Tensor], batch_size: int) -> Tensor:
        folded_logits = (self.head(slab).unflatten(0, (-1, batch_size)).movedim(0, 2) for slab in slabs)
        return torch.cat([pixel_shuffle_3d(logits, HEAD_FACTOR) for logits in folded_logits], dim=2)
