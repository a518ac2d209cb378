"""The settings that the API, the command line and the docks share.

The field names of `TraceSettings` and `MeasureSettings` are stored in projects, and those of `Recipe` in checkpoints.
"""

import math
from dataclasses import dataclass

from .errors import InputError

PROJECT_FILENAME = "project.sqlite"  # the database file that marks a project directory
EXPORT_FORMATS = ("swc", "graphml", "image", "mask", "vessel", "centerline", "wall", "skeleton", "maps")
REGIONS = ("tumour", "drawn", "stack")
PROPORTIONAL_SIGNALS = ("dye", "bleed-through")
RECIPE_TARGETS = ("skeleton", "mask")
RECIPE_LOSSES = ("weighted", "cross-entropy", "dice")

MAX_PRUNE_RADII = 10
MAX_PERFUSION_THRESHOLD = 2
MAX_LEARNING_RATE = 0.02
MAX_REHEARSAL_WEIGHT = 10


@dataclass(frozen=True)
class TraceSettings:
    """The settings that convert probability maps to a graph.

    Parameters
    ----------
    threshold : float, default 0.4
        The minimum mean centerline probability of a segment, strictly between 0 and 1. Masks ignore it.
    prune : float, default 1.2
        The minimum length of a spur, in radii of its parent vessel, from 0 to 10. The limit falls to a third of
        this where the centerline probability is high.

    Raises
    ------
    InputError
        If a value is out of range.
    """

    threshold: float = 0.4
    prune: float = 1.2

    def __post_init__(self) -> None:
        if not 0 < self.threshold < 1:
            raise InputError(f"The threshold must be between 0 and 1, not {self.threshold}.")
        if not 0 <= self.prune <= MAX_PRUNE_RADII:
            raise InputError(f"Pruning (prune) must be from 0 to {MAX_PRUNE_RADII} radii, not {self.prune}.")


@dataclass(frozen=True)
class MeasureSettings:
    """The measurement settings, which apply to all stacks of a project.

    Parameters
    ----------
    threshold : float, default 0.3
        The minimum relative dye level of a perfused segment, above 0 and at most 2.
    region : {"tumour", "drawn", "stack"}, default "tumour"
        The tissue to measure: that of the tumour channel, the drawn outline, or the whole stack. "tumour" is the whole
        stack if no channel has that role.
    depths : (float, float), optional
        The first and last depth to measure, in µm from the first plane. By default, the depths that show vessels.
    proportional_signal : {"dye", "bleed-through"}, optional
        What the signal of the perfusion channel is if all of it is 15% to 33% of another channel. By default,
        measuring raises `AmbiguousInputError` in that case.

    Raises
    ------
    InputError
        If a value is out of range.
    """

    threshold: float = 0.3
    region: str = "tumour"
    depths: tuple[float, float] | None = None
    proportional_signal: str | None = None

    def __post_init__(self) -> None:
        if not 0 < self.threshold <= MAX_PERFUSION_THRESHOLD:
            raise InputError(
                f"The perfusion threshold must be above 0 and at most {MAX_PERFUSION_THRESHOLD}, not {self.threshold}."
            )
        if self.region not in REGIONS:
            raise InputError(f"The region must be one of {', '.join(REGIONS)}, not '{self.region}'.")
        if self.depths and not 0 <= self.depths[0] <= self.depths[1] < math.inf:
            raise InputError(f"The depths must be (first, last) in µm, with 0 <= first <= last, not {self.depths}.")
        _validate_choice("proportional_signal", self.proportional_signal, PROPORTIONAL_SIGNALS)


@dataclass(frozen=True)
class TuneSettings:
    """The settings of `fine_tune`, apart from its time budget.

    Parameters
    ----------
    name : str, optional
        The name of the new model.
    channels : tuple of str, optional
        The channels that the model reads in addition to the vessel channel: "tumour", "perfusion", or channel names
        from the files.
    rate : float, default 0.002
        The initial learning rate, above 0 and at most 0.02.
    rehearsal : float, default 1.0
        The weight of synthetic examples relative to the user's labels, from 0 to 10. They prevent forgetting.
    steps : int, optional
        The number of training steps. If given, it overrides the time budget.
    seed : int, default 0
        The seed of the random number generators.

    Raises
    ------
    InputError
        If `rate` or `rehearsal` is out of range.
    """

    name: str = ""
    channels: tuple[str, ...] = ()
    rate: float = 2e-3
    rehearsal: float = 1.0
    steps: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 < self.rate <= MAX_LEARNING_RATE:
            raise InputError(f"The learning rate must be above 0 and at most {MAX_LEARNING_RATE}, not {self.rate}.")
        if not 0 <= self.rehearsal <= MAX_REHEARSAL_WEIGHT:
            raise InputError(f"Rehearsal must be from 0 to {MAX_REHEARSAL_WEIGHT}, not {self.rehearsal}.")


@dataclass(frozen=True)
class Recipe:
    """The settings for training a model from scratch.

    `target`, `loss`, `one_way` and `split` apply only to the networks of Bates et al.

    Parameters
    ----------
    name : str, default "unet-convlstm"
        The name of a bundled model, or of a network in docs/papers.md.
    steps : int, default 12000
        The number of training steps.
    batch : int, default 1
        A multiplier of the number of crops in each step. Values above 1 suit a GPU.
    seed : int, default 0
        The seed of the random number generators.
    target : {"skeleton", "mask"}, optional
        What the network learns to predict. By default, "skeleton".
    loss : {"weighted", "cross-entropy", "dice"}, optional
        By default, the paper's loss for `target`.
    one_way : bool, default False
        Whether the ConvLSTMs run only down the stack, instead of in both directions.
    split : bool, default False
        Whether the U-Net trains first, on each plane's 2D skeleton, and the ConvLSTMs afterward.

    Raises
    ------
    InputError
        If `target` or `loss` is unknown.
    """

    name: str = "unet-convlstm"
    steps: int = 12000
    batch: int = 1
    seed: int = 0
    target: str | None = None
    loss: str | None = None
    one_way: bool = False
    split: bool = False

    def __post_init__(self) -> None:
        _validate_choice("target", self.target, RECIPE_TARGETS)
        _validate_choice("loss", self.loss, RECIPE_LOSSES)


def _validate_choice(parameter: str, value: str | None, choices: tuple[str, ...]) -> None:
    """Raise InputError unless `value` is None or one of `choices`."""
    if value is not None and value not in choices:
        raise InputError(f"{parameter} must be one of {', '.join(choices)}, got '{value}'.")
