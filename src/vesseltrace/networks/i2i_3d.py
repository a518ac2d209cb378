"""HED-3D and I2I-3D, after Merkow et al. 2016. The defaults are the published size."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .network import BACKGROUND_LOGIT, HEAD_GAIN, MAP_COUNT, RELU_GAIN, Network, initialize_conv, pixel_shuffle_3d

PUBLISHED_WIDTHS = (32, 128, 256, 512)
PUBLISHED_CONV_COUNTS = (2, 2, 3, 3)
NEGATIVE_SLOPE = 0.05  # of the leaky ReLUs in a normalized network
COARSE_INITIAL_WEIGHT = 0.02  # the maximum, where a normalized network mixes a coarse scale into a finer one
MIN_WHITENING_STD = 0.05


class Conv3d(nn.Conv3d):
    """Pads an input of exactly two planes with a third: with AVX-512, torch's bfloat16 gradients are wrong for two."""

    def forward(self, features: Tensor) -> Tensor:
        if features.shape[2] == 2 and torch.is_grad_enabled():
            return super().forward(F.pad(features, (0, 0, 0, 0, 0, 1)))[:, :, :2]
        return super().forward(features)


class ChannelNorm(nn.Module):
    """Standardize the channels of each voxel. The result depends on neither the window nor the batch."""

    def forward(self, features: Tensor) -> Tensor:
        return F.layer_norm(features.movedim(1, -1), features.shape[1:2]).movedim(-1, 1)


def _make_stage(in_channels: int, width: int, conv_count: int, kernel_depth: int, normalized: bool) -> nn.Sequential:
    layers = nn.Sequential()
    for conv_index, input_width in enumerate([in_channels, *[width] * (conv_count - 1)]):
        conv = Conv3d(input_width, width, (kernel_depth, 3, 3), padding=(kernel_depth // 2, 1, 1))
        layers.append(initialize_conv(conv, RELU_GAIN))
        if normalized and conv_index > 0:
            layers.append(ChannelNorm())
        layers.append(nn.LeakyReLU(NEGATIVE_SLOPE, inplace=True) if normalized else nn.ReLU(inplace=True))
    return layers


def _make_output_layer(in_channels: int, out_channels: int) -> nn.Conv3d:
    return initialize_conv(nn.Conv3d(in_channels, out_channels, 1), HEAD_GAIN, BACKGROUND_LOGIT)


def _average_pool(features: Tensor, factors: Sequence[int]) -> Tensor:
    """Pool by interpolation: `avg_pool3d` accepts neither a single plane nor, on a CPU, bfloat16."""
    z_padding, y_padding, x_padding = (size % factor for size, factor in zip(features.shape[2:], factors, strict=True))
    if z_padding or y_padding or x_padding:
        features = F.pad(features, (0, x_padding, 0, y_padding, 0, z_padding), "replicate")
    return F.interpolate(features, scale_factor=[1 / factor for factor in factors], mode="trilinear")


def _upsample_features(features: Tensor, factors: Sequence[float], reference: Tensor) -> Tensor:
    depth, height, width = reference.shape[2:]
    return F.interpolate(features, scale_factor=tuple(factors), mode="trilinear")[..., :depth, :height, :width]


class FineToCoarse(Network):
    """The encoder that both networks share, with a side output at each scale.

    Parameters
    ----------
    channels : int
        The number of input channels.
    widths, convs : sequence of int
        Each scale's number of features and of convolutions.
    stem : int
        4 folds 4 × 4 pixels into channels first, which makes a confocal stack's voxels about cubic and the
        computation 16 times smaller. The finest output is then unfolded as the U-Net's is.
    planar : bool
        Whether each plane is processed independently.
    whiten : bool
        Whether each input window is standardized to mean 0 and variance 1.
    normalized : bool
        Adds `ChannelNorm` and leaky ReLUs to the coarse scales. Muon's step size is independent of the gradient's,
        so without them those layers' gains grow and multiply, until a ReLU is inactive for every input. The finest
        scale is never normalized: it needs absolute intensities, and learns much more slowly without them.
    """

    layout = torch.channels_last_3d

    def __init__(
        self,
        channels: int = 1,
        widths: Sequence[int] = PUBLISHED_WIDTHS,
        convs: Sequence[int] = PUBLISHED_CONV_COUNTS,
        stem: int = 1,
        planar: bool = False,
        whiten: bool = False,
        normalized: bool = False,
    ) -> None:
        super().__init__()
        self.stem_factor = stem
        self.head_factor = min(stem, 2)
        self.whiten = whiten
        self.normalized = normalized
        self.kernel_depth = 1 if planar else 3
        self.pooling_factors = (1 if planar else 2, 2, 2)
        self.size_multiple = (1, stem, stem)
        self.zoom = tuple(self.head_factor / size for size in self.size_multiple)
        self.stride = tuple(
            size * factor ** (len(widths) - 1)
            for size, factor in zip(self.size_multiple, self.pooling_factors, strict=True)
        )
        self.window_shape = (80, 128 * stem, 128 * stem)
        input_widths = [channels * stem**2, *widths[:-1]]
        self.encoder = nn.ModuleList(
            _make_stage(input_width, width, conv_count, self.kernel_depth, normalized and level > 0)
            for level, (input_width, width, conv_count) in enumerate(zip(input_widths, widths, convs, strict=True))
        )
        self.head = _make_output_layer(widths[0], MAP_COUNT * self.head_factor**3)
        self.sides = nn.ModuleList(_make_output_layer(width, MAP_COUNT) for width in widths[1:])
        self.fusion = nn.Parameter(torch.full((len(widths),), 1 / len(widths)))

    def compute_features(self, images: Tensor) -> list[Tensor]:
        """Return each scale's encoder features, the finest first."""
        if self.whiten:
            std, mean = torch.std_mean(images.float(), dim=(2, 3, 4), correction=0, keepdim=True)
            images = ((images - mean) / std.clamp(min=MIN_WHITENING_STD)).to(images.dtype)
        features = F.pixel_unshuffle(images.transpose(1, 2), self.stem_factor).transpose(1, 2)
        features = features.contiguous(memory_format=self.layout)
        scale_features: list[Tensor] = []
        for stage in self.encoder:
            if scale_features:
                features = _average_pool(features, self.pooling_factors)
            features = stage(features)
            scale_features.append(features)
        return scale_features

    def compute_fused_outputs(self, images: Tensor) -> list[Tensor]:
        """Return HED's logits: the weighted sum of the side outputs, then each side output."""
        side_outputs = self._compute_side_outputs(self.compute_features(images))
        weighted_outputs = [weight * logits for weight, logits in zip(self.fusion, side_outputs, strict=True)]
        return [torch.stack(weighted_outputs).sum(dim=0), *side_outputs]

    def _compute_finest_logits(self, features: Tensor) -> Tensor:
        return pixel_shuffle_3d(self.head(features), self.head_factor)

    def _compute_side_outputs(self, scale_features: Sequence[Tensor]) -> list[Tensor]:
        """Return each scale's logits, all on the finest grid."""
        outputs = [self._compute_finest_logits(scale_features[0])]
        for scale_index, (side_layer, features) in enumerate(zip(self.sides, scale_features[1:], strict=True), start=1):
            factors = [self.head_factor * factor**scale_index for factor in self.pooling_factors]
            outputs.append(_upsample_features(side_layer(features), factors, outputs[0]))
        return outputs


class HED3D(FineToCoarse):
    """Holistically nested edge detection: the output is a weighted sum of the side outputs."""

    def forward(self, images: Tensor) -> Tensor:
        return self.compute_fused_outputs(images)[0]


class Mixing(nn.Module):
    """One stage of the coarse-to-fine path. Unless `normalized`, it starts as the identity of its fine input.

    The paper's 1 × 1 × 1 layer on the concatenated inputs is stored as its two halves. The sum is the same, but the
    coarse features are reduced to `fine_width` before they are upsampled.
    """

    def __init__(self, fine_width: int, coarse_width: int, kernel_depth: int, normalized: bool = False) -> None:
        super().__init__()
        self.fine = initialize_conv(nn.Conv3d(fine_width, fine_width, 1))
        self.coarse = nn.Conv3d(coarse_width, fine_width, 1, bias=False)
        self.convs = _make_stage(fine_width, fine_width, 2, kernel_depth, normalized)
        nn.init.zeros_(self.coarse.weight)
        for conv in (self.fine, self.convs[0], self.convs[2]):
            nn.init.dirac_(conv.get_parameter("weight"))

    def forward(self, fine_features: Tensor, coarse_features: Tensor, factors: Sequence[int]) -> Tensor:
        return self.convs(
            self.fine(fine_features).add_(_upsample_features(self.coarse(coarse_features), factors, fine_features))
        )


class I2I3D(FineToCoarse):
    """Adds the coarse-to-fine path. Trained from only its finest output, it is a 3D U-Net."""

    def __init__(self, channels: int = 1, widths: Sequence[int] = PUBLISHED_WIDTHS, **options: object) -> None:
        super().__init__(channels, widths, **options)  # type: ignore[arg-type]
        self.decoder = nn.ModuleList(
            Mixing(fine_width, coarse_width, self.kernel_depth, self.normalized and level > 0)
            for level, (fine_width, coarse_width) in enumerate(pairwise(widths))
        )
        if self.normalized:  # so that the output's gradient reaches every scale from the first step
            for mixing in self.decoder:
                nn.init.uniform_(mixing.get_parameter("coarse.weight"), -COARSE_INITIAL_WEIGHT, COARSE_INITIAL_WEIGHT)

    def forward(self, images: Tensor) -> Tensor:
        return self._compute_finest_logits(self._compute_decoder_features(images)[0])

    def compute_nested_outputs(self, images: Tensor) -> list[Tensor]:
        """Return the logits of each stage of the coarse-to-fine path, all on the finest grid."""
        return self._compute_side_outputs(self._compute_decoder_features(images))

    def compute_pyramid(self, images: Tensor) -> list[Tensor]:
        """Return the network's logits, then those of each coarser scale at that scale's resolution."""
        finest_features, *coarser_features = self._compute_decoder_features(images)
        side_logits = [side(features) for side, features in zip(self.sides, coarser_features, strict=True)]
        return [self._compute_finest_logits(finest_features), *side_logits]

    def _compute_decoder_features(self, images: Tensor) -> list[Tensor]:
        scale_features = self.compute_features(images)
        for scale_index in reversed(range(len(self.decoder))):
            scale_features[scale_index] = self.decoder[scale_index](
                scale_features[scale_index], scale_features[scale_index + 1], self.pooling_factors
            )
        return scale_features
