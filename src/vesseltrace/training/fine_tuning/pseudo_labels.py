"""Targets for the maps that a user does not paint, so that painting vessels also improves the skeleton.

The teacher, which is the starting model, finds the centerlines, walls and lumen of any clean mask, whatever the stain
was. So it runs on the current vessel map as if that were an image. Where that map is nearly unchanged, the teacher's
output for the real image is used instead: only that can separate vessels that touch.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...networks.preprocessing import compress_dynamic_range

NEIGHBORHOOD_SHAPE = (5, 17, 17)  # in voxels of the maps
# The Dice distance is 1 minus the local Dice of the teacher's vessel map and the current one.
MIN_DICE_DISTANCE = 0.1  # below it, the targets are the teacher's output for the real image
MAX_DICE_DISTANCE = 0.3  # above it, they are its output for the vessel map
DICE_SMOOTHING = 0.01


@torch.no_grad()
def compute_pseudo_labels(teacher: nn.Module, images: Tensor, vessel: Tensor) -> Tensor:
    """Compute the targets that are consistent with a vessel map.

    Parameters
    ----------
    teacher : Module
        The starting network.
    images : (B, C, Z, Y, X) Tensor
        The preprocessed inputs.
    vessel : (B, 1, Z', Y', X') Tensor
        The current vessel probabilities.

    Returns
    -------
    (B, maps, Z', Y', X') Tensor
        NaN for the vessel map itself.
    """
    vessel_images = torch.zeros_like(images)
    vessel_images[:, :1] = F.interpolate(vessel, images.shape[2:], mode="trilinear")
    inputs = torch.cat([images, compress_dynamic_range(vessel_images)]).to(next(teacher.parameters()))
    image_maps, vessel_image_maps = teacher(inputs).float().sigmoid().chunk(2)
    teacher_vessel = image_maps[:, :1]
    local_difference = _compute_local_mean((vessel - teacher_vessel).abs())
    dice_distance = local_difference / (_compute_local_mean(vessel + teacher_vessel) + DICE_SMOOTHING)
    blend_weights = ((dice_distance - MIN_DICE_DISTANCE) / (MAX_DICE_DISTANCE - MIN_DICE_DISTANCE)).clamp(0, 1)
    targets = image_maps.lerp(vessel_image_maps, blend_weights)
    targets[:, 1:2] *= (2 * vessel).clamp(max=1)  # no centerline outside the vessels
    targets[:, 0] = torch.nan
    return targets


def _compute_local_mean(maps: Tensor) -> Tensor:
    """Approximate a box filter of `NEIGHBORHOOD_SHAPE` by downsampling `maps` and applying a size-3 box filter."""
    depth, height, width = (
        math.ceil(size * 3 / box_size) for size, box_size in zip(maps.shape[2:], NEIGHBORHOOD_SHAPE, strict=True)
    )
    coarse_maps = F.adaptive_avg_pool3d(maps, (depth, height, width))
    coarse_means = F.avg_pool3d(F.pad(coarse_maps, (1,) * 6, "replicate"), kernel_size=3, stride=1)
    return F.interpolate(coarse_means, maps.shape[2:], mode="trilinear")
