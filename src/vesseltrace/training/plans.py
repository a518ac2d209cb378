"""Training plans: a model's card, examples and stages. This module has those of the two bundled models."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ..networks.card import Card
from ..networks.i2i_3d import I2I3D, FineToCoarse
from ..networks.model import Model
from .deep_supervision import DEEP_SUPERVISION
from .example_generators import (
    ExampleGenerator,
    make_angiography_example,
    make_head_example,
    make_microscopy_example,
    make_tissue_example,
    make_wide_vessel_example,
)
from .losses import make_weighted_loss
from .sampling import SamplingConfig
from .trainer import Objective

LEARNING_RATE = 2e-3
DECAYED_LEARNING_RATE = 6e-4  # at the end of a bundled model's main stage
DECAY_STEP_FRACTION = 0.15


@dataclass(frozen=True)
class Stage:
    """A range of training steps with one objective."""

    name: str  # also that of its checkpoint file
    step_fraction: float
    objective: Objective = field(default_factory=Objective)
    learning_rates: tuple[float, float] = (LEARNING_RATE, LEARNING_RATE)  # at its start and at its end
    generators: tuple[ExampleGenerator, ...] = ()  # if any, they replace the plan's


@dataclass(frozen=True)
class TrainingPlan:
    """The definition of a training run from scratch."""

    card: Card
    sampling: SamplingConfig
    stages: tuple[Stage, ...]  # only the last uses real stacks
    finalize_model: Callable[[Model], Model] = field(default=lambda model: model)


def append_decay_stage(*stages: Stage) -> tuple[Stage, ...]:
    """Append a stage in which the learning rate falls to 0, and scale `stages` to the remaining steps."""
    scale = (1 - DECAY_STEP_FRACTION) / sum(stage.step_fraction for stage in stages)
    scaled_stages = [replace(stage, step_fraction=stage.step_fraction * scale) for stage in stages]
    learning_rates = (stages[-1].learning_rates[1], 0.0)
    decay_stage = replace(stages[-1], name="settling", step_fraction=DECAY_STEP_FRACTION, learning_rates=learning_rates)
    return (*scaled_stages, decay_stage)


VESSEL_MAP_STAGE = Stage(
    "whole-vessels", 0.04, Objective(make_weighted_loss((3, 0, 0, 0)), FineToCoarse.compute_fused_outputs)
)
FINE_TO_COARSE_STAGE = Stage("fine-to-coarse", 0.08, Objective(outputs=FineToCoarse.compute_fused_outputs))
I2I_STAGES = (
    VESSEL_MAP_STAGE,
    FINE_TO_COARSE_STAGE,
    Stage(
        "coarse-to-fine", 0.04, Objective(outputs=I2I3D.compute_nested_outputs, learning_rate_factors={"encoder": 0.01})
    ),
)

I2I_EXAMPLES = (
    (make_tissue_example, (24, 256, 256)),
    (make_head_example, (48, 256, 256)),
    (make_angiography_example, (44, 256, 256)),
    (make_microscopy_example, (20, 256, 256)),
    (make_head_example, (48, 256, 256)),
    (make_tissue_example, (44, 176, 176)),
    (make_angiography_example, (44, 256, 256)),
    (make_tissue_example, (1, 320, 320)),
    (make_head_example, (48, 256, 256)),
    (make_wide_vessel_example, (28, 352, 352)),
    (make_angiography_example, (44, 256, 256)),
    (make_tissue_example, (24, 256, 256)),
    (make_head_example, (48, 256, 256)),
    (make_microscopy_example, (44, 176, 176)),
)
# Its kernels span planes, so it needs deeper crops than the U-Net.
I2I_SAMPLING = SamplingConfig(
    layouts={
        (3, 16, 128): 0.2,
        (2, 16, 192): 0.25,
        (1, 24, 256): 0.17,
        (2, 40, 128): 0.2,
        (1, 40, 176): 0.1,
        (6, 5, 128): 0.04,
        (10, 1, 256): 0.04,
    },
    shapes=[shape for _, shape in I2I_EXAMPLES],
    pool_size=98,
    steps_per_phantom=4,
    generators=tuple(generator for generator, _ in I2I_EXAMPLES),
)
I2I_CARD = Card(
    format=2,
    name="i2i-3d",
    architecture="i2i-3d",
    options={"widths": [32, 64, 80, 96], "stem": 4, "normalized": 1},
    ct_window_hu=(-140.0, 360.0),
)

UNET_SAMPLING = SamplingConfig(
    layouts={
        (4, 12, 128): 0.17,
        (2, 16, 192): 0.25,
        (1, 24, 256): 0.25,
        (2, 40, 112): 0.12,
        (1, 24, 352): 0.1,
        (8, 3, 160): 0.03,
        (10, 1, 256): 0.08,
    },
    shapes=[(24, 256, 256), (24, 256, 256), (44, 176, 176), (24, 256, 256), (1, 320, 320), (28, 352, 352)],
    pool_size=96,
    steps_per_phantom=6,
    generators=(make_microscopy_example, *[make_tissue_example] * 4, make_wide_vessel_example),
)
UNET_CARD = Card(name="unet-convlstm", z_step_um=(1.9, 8.0))

BUNDLED_PLANS = {
    "unet-convlstm": TrainingPlan(
        UNET_CARD,
        UNET_SAMPLING,
        append_decay_stage(Stage("synthetic", 1, learning_rates=(LEARNING_RATE, DECAYED_LEARNING_RATE))),
    ),
    "i2i-3d": TrainingPlan(
        I2I_CARD,
        I2I_SAMPLING,
        append_decay_stage(
            *I2I_STAGES, Stage("synthetic", 0.84, DEEP_SUPERVISION, (LEARNING_RATE, DECAYED_LEARNING_RATE))
        ),
    ),
}
