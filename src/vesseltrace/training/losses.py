"""Loss functions between a network's logits and the target maps."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

Loss = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Has the signature of `compute_map_loss`."""

CROSS_ENTROPY_WEIGHTS = (0.5, 4.0, 0.7, 0.7)  # vessel, centerline, wall, lumen
DICE_WEIGHTS = (0.2, 0.5, 0.05, 0.15)
DICE_SMOOTHING = 1e-3  # per labeled voxel
MIN_LABELED_VOXEL_COUNT = 200  # a crop with fewer has a proportionally lower weight
IGNORED_LOGIT = -30  # against a target of 0, it has no loss
PROXIMITY_RADIUS_VOXELS = 4
MIN_FOREGROUND_FRACTION = 1e-4


def compute_map_loss(logits: Tensor, targets: Tensor, map_weights: Tensor) -> Tensor:
    """Compute a weighted sum of the cross-entropy and the Dice loss of each map.

    The Dice loss gives a crop of sparse capillaries the same weight as one full of wide vessels. Its squared form is
    minimal where the map equals a soft target.

    Parameters
    ----------
    logits, targets : (B, maps, Z, Y, X) Tensor
        NaN targets are ignored, and pass no gradient.
    map_weights : Tensor
        Each map's weight; broadcast to (B, maps).

    Returns
    -------
    Tensor
        A scalar: the mean over the batch.
    """
    is_unknown = targets.isnan().flatten(2)
    logits = logits.float().flatten(2).masked_fill(is_unknown, IGNORED_LOGIT)
    targets = targets.nan_to_num().flatten(2)
    voxel_counts = (is_unknown.shape[2] - is_unknown.sum(dim=2)).clamp(min=MIN_LABELED_VOXEL_COUNT)
    probabilities = logits.sigmoid()
    cross_entropy = F.binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(dim=2) / voxel_counts
    squared_error = (probabilities - targets).square().sum(dim=2)
    squared_sum = probabilities.square().sum(dim=2) + targets.square().sum(dim=2)
    dice = squared_error / (squared_sum + DICE_SMOOTHING * voxel_counts)
    device = map_weights.device
    losses = cross_entropy * _get_constant_tensor(CROSS_ENTROPY_WEIGHTS, device) + dice * _get_constant_tensor(
        DICE_WEIGHTS, device
    )
    return (losses * map_weights).sum(dim=1).mean()


def make_weighted_loss(weights: tuple[float, ...]) -> Loss:
    """Return `compute_map_loss` with an additional weight for each map."""

    def compute_loss(logits: Tensor, targets: Tensor, map_weights: Tensor) -> Tensor:
        return compute_map_loss(logits, targets, map_weights * _get_constant_tensor(weights, map_weights.device))

    return compute_loss


def compute_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Compute equation 3 of Bates et al. 2017, on one (B, Z, Y, X) map."""
    return F.binary_cross_entropy_with_logits(logits, targets)


def compute_soft_dice_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Compute equation 4 of Bates et al. 2017, with δ = 1, on one (B, Z, Y, X) map."""
    probabilities = logits.sigmoid()
    return 1 - 2 * ((probabilities * targets).sum() + 1) / (probabilities.sum() + targets.sum() + 1)


def compute_weighted_cross_entropy(logits: Tensor, targets: Tensor, sigma: float = 1.5) -> Tensor:
    """Compute equations 5 and 6 of Bates et al. 2017, on one (B, Z, Y, X) map.

    Voxels within about `sigma` voxels of the foreground have the highest weight. The weight of the others is the
    foreground's fraction of all voxels.
    """
    radius = PROXIMITY_RADIUS_VOXELS
    kernel = torch.exp(-0.5 * (torch.arange(-radius, radius + 1, device=targets.device) / sigma) ** 2)
    kernel = kernel / kernel.sum()
    proximity = targets
    for _ in range(3):  # filter the last axis, then rotate the spatial axes
        windows = F.pad(proximity, (radius, radius)).unfold(-1, len(kernel), 1)
        proximity = (windows @ kernel).movedim(-1, 1)
    foreground_fraction = targets.mean().clamp(min=MIN_FOREGROUND_FRACTION)
    weights = (1 - foreground_fraction) * proximity + foreground_fraction
    return F.binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum") / weights.sum()


@cache
def _get_constant_tensor(values: tuple[float, ...], device: torch.device) -> Tensor:
    """Return a cached tensor of `values` on `device`. A CUDA graph cannot capture a host-to-device copy."""
    with torch.inference_mode(False):
        return torch.tensor(values, device=device)
