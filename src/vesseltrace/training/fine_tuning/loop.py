"""The training loops of fine-tuning, which run until their budget is used."""

import copy
import itertools
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ...errors import Cancelled
from ...networks.card import Card
from ...networks.device import copy_for_inference
from ...networks.model import Model
from ...networks.preprocessing import NO_SIGNAL_INPUT
from ...settings import TuneSettings
from ...utils.progress import ProgressCallback
from ..example_generators import make_angiography_example, make_microscopy_example
from ..losses import compute_map_loss
from ..sampling import BatchSampler, SamplingConfig
from ..trainer import Trainer
from .budget import TrainingBudget
from .dataset import AnnotationDataset
from .pseudo_labels import compute_pseudo_labels
from .validation import Validator, compute_dice_from_counts

StepCallback = Callable[[float, Model], None]
"""Called after each step with its loss and the model in training."""

# Synthetic vessels in every step prevent catastrophic forgetting of the vessel types that have no labels.
REHEARSAL_SAMPLING = SamplingConfig(
    layouts={(1, 10, 128): 0.7, (1, 8, 160): 0.3}, shapes=[(12, 160, 160)], pool_size=12, steps_per_phantom=8
)
MAX_MICROSCOPY_PIXEL_UM = 30.0  # for a coarser image, angiograms are rehearsed too
LABEL_MAP_WEIGHTS = (6.0, 0.9, 0.0, 0.9)
PSEUDO_LABEL_WEIGHT = 0.5
WARM_UP_STEP_COUNT = 10
MIN_REMAINING_FRACTION = 0.02  # of the budget, in the decay of the learning rate
PRETRAINING_LEARNING_RATE = 3e-3
VALIDATION_COUNT = 6  # in one run
# For one region. A few regions are a noisy measure, so later weights, which have trained longer, are preferred.
DICE_TOLERANCE = 0.1


class Snapshot(NamedTuple):
    """A model at one step of fine-tuning."""

    model: Model
    validation_counts: np.ndarray  # (regions, 2): see `Validator`
    step_count: int


class SnapshotSelector:
    """Keeps the latest snapshot whose validation Dice is within a tolerance of the best."""

    def __init__(self, validator: Validator, initial_model: Model, initial_counts: np.ndarray) -> None:
        self.selected = Snapshot(initial_model, initial_counts, step_count=0)
        self._validator = validator
        self._best_dice = float(compute_dice_from_counts(initial_counts))

    def validate_model(self, model: Model, step_count: int) -> None:
        """Score `model`, and select a copy of it if its Dice is within the tolerance of the best."""
        dice_counts = self._validator(model.network)
        dice = float(compute_dice_from_counts(dice_counts))
        if dice >= self._best_dice - DICE_TOLERANCE / max(len(dice_counts), 1) ** 0.5:
            self.selected = Snapshot(Model(model.card, copy.deepcopy(model.network).cpu()), dice_counts, step_count)
            self._best_dice = max(self._best_dice, dice)


def train_on_annotations(
    initial_model: Model,
    teacher: Model,
    dataset: AnnotationDataset,
    budget: TrainingBudget,
    settings: TuneSettings,
    progress: ProgressCallback,
    on_step: StepCallback | None,
) -> Snapshot:
    """Train a copy of a model for at least one step, on labels, pseudo-labels and synthetic examples.

    Parameters
    ----------
    initial_model : Model
        The starting weights, which are not modified.
    teacher : Model
        Generates the pseudo-labels.
    dataset : AnnotationDataset
        The training and validation regions.
    budget : TrainingBudget
        It may be partly used already.
    settings : TuneSettings
        The seed, the learning rate and the weight of the synthetic examples.
    progress : callable
        Called with the budget's used fraction. Raising `Cancelled` ends the training early.
    on_step : callable or None
        See `StepCallback`.

    Returns
    -------
    Snapshot
        The one that `SnapshotSelector` selects, which may be `initial_model`.
    """
    model = copy.deepcopy(initial_model)
    rng = np.random.default_rng([4, settings.seed, len(dataset.training_regions)])
    trainer = Trainer(model.network)
    rehearsal_sampler = BatchSampler(model, int(rng.integers(2**31)), _select_rehearsal_sampling(dataset))
    teacher_network = copy_for_inference(teacher.network)
    validator = Validator(dataset, dataset.validation_regions, model)
    selector = SnapshotSelector(validator, initial_model, validator(model.network))

    step_count = 0
    initial_fraction = budget.get_used_fraction(0)
    last_validated_fraction = initial_fraction
    with suppress(Cancelled, KeyboardInterrupt):
        while (used_fraction := budget.get_used_fraction(step_count)) < 1 or not step_count:
            images, targets = (tensor.to(trainer.device) for tensor in dataset.sample_batch(model, rng))
            logits = trainer.compute_logits(images)
            label_loss = compute_map_loss(logits, targets, logits.new_tensor(LABEL_MAP_WEIGHTS, dtype=torch.float32))
            loss = label_loss + _compute_pseudo_label_loss(teacher_network, images, logits, targets)
            loss += settings.rehearsal * _compute_synthetic_loss(trainer, rehearsal_sampler, step_count)
            step_count += 1
            learning_rate = _compute_learning_rate(settings.rate, step_count, used_fraction, initial_fraction)
            trainer.update_weights(loss, learning_rate)
            if on_step:
                on_step(label_loss.item(), model)
            if used_fraction > last_validated_fraction + 1 / VALIDATION_COUNT:
                last_validated_fraction = used_fraction
                selector.validate_model(model, step_count)
            progress(min(used_fraction, 1))
    selector.validate_model(model, step_count)
    return selector.selected


def pretrain_model(
    model: Model, budget: TrainingBudget, seed: int, progress: ProgressCallback, on_step: StepCallback | None
) -> None:
    """Train an untrained `model` in place on synthetic examples, until `budget` is exhausted."""
    trainer = Trainer(model.network)
    sampler = BatchSampler(model, seed)
    for step in itertools.count():
        used_fraction = budget.get_used_fraction(step)
        if used_fraction >= 1:
            break
        loss = _compute_synthetic_loss(trainer, sampler, step)
        rate_factor = min((step + 1) / WARM_UP_STEP_COUNT, 1 - used_fraction)
        trainer.update_weights(loss, PRETRAINING_LEARNING_RATE * rate_factor)
        if on_step:
            on_step(loss.item(), model)
        progress(used_fraction)
    model.network.cpu()


@cache
def compile_generator() -> None:
    """Compile the example generator's kernels by a minimal call. This takes about 20 seconds without a cache."""
    make_microscopy_example(Model.create_untrained(Card(name="warm-up")), np.random.default_rng(0), (2, 32, 32))


def _select_rehearsal_sampling(dataset: AnnotationDataset) -> SamplingConfig:
    if any(annotation.grid.spacing[2] > MAX_MICROSCOPY_PIXEL_UM for annotation in dataset.annotations):
        return REHEARSAL_SAMPLING._replace(generators=(make_angiography_example, make_microscopy_example))
    return REHEARSAL_SAMPLING


def _compute_learning_rate(peak_rate: float, step_count: int, used_fraction: float, initial_fraction: float) -> float:
    """Return `peak_rate` with a linear warm-up, and a linear decay from `initial_fraction` to the budget's end."""
    warm_up_rate = peak_rate * min(step_count / WARM_UP_STEP_COUNT, 1)
    remaining_fraction = max(1 - used_fraction, MIN_REMAINING_FRACTION)
    return warm_up_rate * remaining_fraction / max(1 - initial_fraction, MIN_REMAINING_FRACTION)


def _compute_pseudo_label_loss(teacher: torch.nn.Module, images: Tensor, logits: Tensor, targets: Tensor) -> Tensor:
    """Compute the loss against the pseudo-labels of the predicted vessel map, overridden by the labels."""
    vessel_targets = targets[:, :1]
    vessel_probabilities = torch.where(vessel_targets.isnan(), logits[:, :1].detach().float().sigmoid(), vessel_targets)
    pseudo_labels = compute_pseudo_labels(teacher, images, vessel_probabilities)
    return compute_map_loss(logits, pseudo_labels, vessel_probabilities.new_tensor(PSEUDO_LABEL_WEIGHT))


def _compute_synthetic_loss(trainer: Trainer, sampler: BatchSampler, step: int) -> Tensor:
    """Compute the loss of the synthetic batch of `step`. Additional channels are filled with `NO_SIGNAL_INPUT`."""
    images, targets, map_weights = (tensor.to(trainer.device) for tensor in sampler(step))
    extra_channel_count = len(sampler.model.card.channels) - 1
    images = F.pad(images, (0, 0, 0, 0, 0, 0, 0, extra_channel_count), value=NO_SIGNAL_INPUT)
    return compute_map_loss(trainer.compute_logits(images), targets, map_weights)
