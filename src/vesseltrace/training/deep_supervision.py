"""Deep supervision: a loss at every scale of I2I-3D, so that the coarse scales always get a gradient."""

from torch import Tensor
from torch.nn import functional as F

from ..networks.i2i_3d import I2I3D
from .losses import compute_map_loss
from .trainer import Objective

COARSE_SCALE_WEIGHT = 0.1  # of each coarse scale's loss, relative to the output's


def compute_scale_loss(logits: Tensor, targets: Tensor, map_weights: Tensor) -> Tensor:
    """Compute `compute_map_loss` at the resolution of `logits`.

    Parameters
    ----------
    logits : (B, maps, Z', Y', X') Tensor
        One scale's logits.
    targets : (B, maps, Z, Y, X) Tensor
        On the output grid. They are averaged for a coarser scale, where one NaN makes an entire cell unknown.
    map_weights : (B, maps) Tensor
        Each map's weight.

    Returns
    -------
    Tensor
        A scalar, multiplied by `COARSE_SCALE_WEIGHT` for a coarse scale.
    """
    if logits.shape == targets.shape:
        return compute_map_loss(logits, targets, map_weights)
    depth, height, width = logits.shape[2:]
    coarse_targets = F.adaptive_avg_pool3d(targets, (depth, height, width))
    return COARSE_SCALE_WEIGHT * compute_map_loss(logits, coarse_targets, map_weights)


DEEP_SUPERVISION = Objective(compute_scale_loss, I2I3D.compute_pyramid)
