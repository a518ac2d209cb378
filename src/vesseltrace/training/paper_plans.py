"""The plans of the networks that the two papers compare, all reduced in size alike. docs/papers.md has the results."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..errors import InputError
from ..graph.graph import Graph
from ..graph.rasterization import render_centerline_ridge
from ..image.probability_maps import MAP_NAMES, MAX_MAP_VALUE, ProbabilityMaps
from ..metrics.centerlines import score_centerlines
from ..metrics.masks import compute_dice
from ..networks.card import Card
from ..networks.inference import Predictor
from ..networks.model import Model
from ..networks.unet_convlstm import UNetConvLSTM
from ..settings import Recipe, TraceSettings
from ..synthetic.phantoms import PAPER_SPACING, Phantom, make_packed_phantom
from ..tracing.thinning import thin_ridges
from ..tracing.tracer import trace_binary_volume
from .example_generators import Shape, compute_image_grid, make_angiography_example
from .examples import Example, make_phantom_example
from .losses import compute_cross_entropy, compute_soft_dice_loss, compute_weighted_cross_entropy, make_weighted_loss
from .plans import FINE_TO_COARSE_STAGE, I2I_STAGES, VESSEL_MAP_STAGE, Stage, TrainingPlan, append_decay_stage
from .sampling import SamplingConfig
from .trainer import Objective

NetworkOptions = dict[str, list[int] | int]

BATES_WIDTHS = [16, 24, 32]
SHALLOW_TAIL = [0]
DEEP_TAIL = [0, 0, 1, 1, 0, 0]
UNET_OPTIONS: NetworkOptions = {"widths": BATES_WIDTHS, "units": [0, 0]}
# Each recipe's architecture and options.
BATES_NETWORKS: dict[str, tuple[str, NetworkOptions]] = {
    "u-2d": ("unet-convlstm", UNET_OPTIONS),
    "u-2d-clstm-shallow": ("unet-convlstm", {**UNET_OPTIONS, "tail": SHALLOW_TAIL}),
    "u-2d-clstm-deep": ("unet-convlstm", {**UNET_OPTIONS, "tail": DEEP_TAIL}),
    "clstm": ("unet-convlstm", {"widths": BATES_WIDTHS[:1], "units": [], "tail": DEEP_TAIL}),
    "u-3d": ("i2i-3d", {"widths": BATES_WIDTHS, "convs": [2, 2, 2], "stem": 4}),
}
SMALL_OPTIONS: NetworkOptions = {"widths": [8, 16, 24, 32]}
MERKOW_NETWORKS: dict[str, tuple[str, NetworkOptions]] = {
    "i2i-3d-published": ("i2i-3d", {}),
    "i2i-3d-small": ("i2i-3d", SMALL_OPTIONS),
    "hed-3d": ("hed-3d", SMALL_OPTIONS),
    "hed-2d": ("hed-3d", {**SMALL_OPTIONS, "planar": 1}),
}
LOSSES = {
    "cross-entropy": compute_cross_entropy,
    "dice": compute_soft_dice_loss,
    "weighted": compute_weighted_cross_entropy,
}
TARGETS = {"mask": "vessel", "skeleton": "centerline"}  # the map name of each `Recipe.target`

FIXED_POOL_STEP_COUNT = 10**9  # so that no phantom is ever replaced
MIN_MERKOW_VESSEL_FRACTION = 0.0025
BATES_TRACE_SETTINGS = TraceSettings(prune=3)
MIN_SKELETON_RIDGE_VALUE = math.exp(-0.25)  # within half a voxel's diagonal in the plane
CALIBRATION_THRESHOLDS = (0.03, 0.06, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
CALIBRATION_PHANTOM_COUNT = 2
CALIBRATION_SHAPE = (24, 256, 256)


def make_bates_plan(recipe: Recipe) -> TrainingPlan:
    """Make the plan of one of `BATES_NETWORKS`.

    One map is the target. The last layer learns the other maps from the same features, so the model outputs all.
    """
    architecture, options = BATES_NETWORKS[recipe.name]
    if (recipe.one_way or recipe.split) and "tail" not in options:
        raise InputError(f"{recipe.name} has no ConvLSTM, so one_way and split do not apply.")
    if recipe.one_way:
        options = options | {"directions": 1}
    map_name = TARGETS[recipe.target or "skeleton"]
    map_index = MAP_NAMES.index(map_name)
    default_loss_name = "dice" if map_name == "vessel" else "weighted"
    compute_single_map_loss = LOSSES[recipe.loss or default_loss_name]

    def compute_loss(logits: Tensor, targets: Tensor, map_weights: Tensor) -> Tensor:
        return compute_single_map_loss(logits[:, map_index].float(), targets[:, map_index])

    other_map_weights = tuple(float(name != map_name) for name in MAP_NAMES)
    objective = Objective(compute_loss, auxiliary_loss=make_weighted_loss(other_map_weights))
    stages = [Stage("synthetic", 1, objective)]
    if recipe.split:
        unet_objective = replace(objective, outputs=UNetConvLSTM.compute_plane_outputs)
        tail_objective = replace(objective, learning_rate_factors={"encoder": 0, "decoder": 0})
        stages = [
            Stage("planes", 0.4, unet_objective, generators=(_make_plane_skeleton_example,)),
            Stage("synthetic", 0.6, tail_objective),
        ]
    card = Card(name=recipe.name, architecture=architecture, options=options)
    sampling = SamplingConfig(
        layouts={(2, 16, 96): 1.0},
        shapes=[(24, 192, 192)],
        pool_size=96,
        steps_per_phantom=FIXED_POOL_STEP_COUNT,
        generators=(_make_skeleton_example,),
    )
    return TrainingPlan(card, sampling, append_decay_stage(*stages), partial(calibrate_threshold, map_name=map_name))


def make_merkow_plan(recipe: Recipe) -> TrainingPlan:
    """Make the plan of one of `MERKOW_NETWORKS`: whitened crops of angiograms, which are never resampled."""
    architecture, options = MERKOW_NETWORKS[recipe.name]
    card = Card(
        name=recipe.name,
        architecture=architecture,
        options=options | {"whiten": 1},
        pixel_um=(0.1, 1e4),
        z_step_um=(0.1, 1e5),
    )
    is_published_size = not options
    layout = (1, 48, 96) if is_published_size else (2, 32, 48)
    sampling = SamplingConfig(
        layouts={layout: 1.0},
        shapes=[(48, 96, 96)],
        pool_size=64,
        steps_per_phantom=16,
        generators=(make_angiography_example,),
        min_vessel_fraction=MIN_MERKOW_VESSEL_FRACTION,
    )
    if architecture == "hed-3d":
        stages = [VESSEL_MAP_STAGE, replace(FINE_TO_COARSE_STAGE, name="synthetic", step_fraction=0.96)]
    else:
        stages = [*I2I_STAGES, Stage("synthetic", 0.84)]
    return TrainingPlan(card, sampling, append_decay_stage(*stages))


def trace_thresholded_map(maps: ProbabilityMaps, map_name: str, threshold: float = 0.5) -> Graph:
    """Skeletonize the map `map_name` as in Bates et al. 2017: binarize at `threshold`, thin, and prune."""
    mask = np.asarray(getattr(maps, map_name)) > MAX_MAP_VALUE * threshold
    return trace_binary_volume(mask, maps.grid, BATES_TRACE_SETTINGS)


def compute_true_mask(model: Model, phantom: Phantom) -> np.ndarray:
    """Return the phantom's (Z, Y, X) vessel mask on the model's output grid."""
    return make_phantom_example(model, phantom).targets[0].numpy() > 0.5


def calibrate_threshold(model: Model, map_name: str) -> Model:
    """Find the optimal threshold of `map_name` on validation phantoms, and shift its bias to move it to 0.5.

    The bias of `model` is modified in place.
    """
    predictor = Predictor(model)
    grid = compute_image_grid(model, PAPER_SPACING, CALIBRATION_SHAPE)
    errors = np.zeros(len(CALIBRATION_THRESHOLDS))
    for seed in range(CALIBRATION_PHANTOM_COUNT):
        phantom = make_packed_phantom(np.random.default_rng([6, seed]), grid)
        errors += _compute_threshold_errors(predictor, phantom, map_name)
    best_threshold = CALIBRATION_THRESHOLDS[errors.argmin()]
    biases = model.network.head.get_parameter("bias").data.view(len(MAP_NAMES), -1)
    biases[MAP_NAMES.index(map_name)] -= math.log(best_threshold / (1 - best_threshold))
    return model.with_metadata(training=model.card.training | {"threshold": best_threshold})


def _compute_threshold_errors(predictor: Predictor, phantom: Phantom, map_name: str) -> list[float]:
    """Return the negated Dice of the vessel map, or the skeleton error of another map, at each threshold."""
    maps = predictor([phantom.image], phantom.grid)
    if map_name == "vessel":
        true_mask = compute_true_mask(predictor.model, phantom)
        vessel = np.asarray(maps.vessel)
        return [-compute_dice(vessel > MAX_MAP_VALUE * threshold, true_mask) for threshold in CALIBRATION_THRESHOLDS]
    graphs = (trace_thresholded_map(maps, map_name, threshold) for threshold in CALIBRATION_THRESHOLDS)
    return [score_centerlines(graph, phantom.graph)["skeleton_error_um"] for graph in graphs]


def _make_skeleton_example(model: Model, rng: np.random.Generator, shape: Shape) -> Example:
    """Make hollow, tightly packed vessels, with a binary mask and a skeleton that is one voxel wide."""
    phantom = make_packed_phantom(rng, compute_image_grid(model, PAPER_SPACING, shape))
    example = make_phantom_example(model, phantom)
    grid = model.get_output_grid(phantom.grid)
    ridge = render_centerline_ridge(phantom.vessels, grid, np.tile(grid.spacing, (len(phantom.vessels), 1)))
    example.targets[0].round_()
    example.targets[1] = torch.from_numpy(ridge > MIN_SKELETON_RIDGE_VALUE)
    return example


def _make_plane_skeleton_example(model: Model, rng: np.random.Generator, shape: Shape) -> Example:
    """Make a `_make_skeleton_example` in which each plane of the mask is thinned separately."""
    example = _make_skeleton_example(model, rng, shape)
    example.targets[1].zero_()
    for mask, skeleton in zip(*example.targets[:2].numpy(), strict=True):
        distance = ndimage.distance_transform_edt(mask > 0).astype(np.float32)
        _, rows, columns = thin_ridges(distance[None], 0)[0].T
        skeleton[rows, columns] = 1
    return example
