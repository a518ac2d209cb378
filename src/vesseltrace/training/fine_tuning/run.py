"""The entry point of fine-tuning: validate the labels, train for a fixed time, and record the result in the card."""

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ...errors import InputError
from ...image.volume import load_if_small
from ...networks.card import Card, read_card
from ...networks.catalog import find_model_file
from ...networks.model import Model, load_model
from ...settings import TuneSettings
from ...utils.progress import ProgressCallback, ignore_progress, scale_progress
from ..annotation import Annotation
from .budget import TrainingBudget
from .dataset import AnnotationDataset
from .labeled_regions import NEGATIVE, POSITIVE, LabeledRegion, find_labeled_regions, select_validation_regions
from .loop import StepCallback, compile_generator, pretrain_model, train_on_annotations
from .validation import Validator, compare_validation_scores, compute_dice_from_counts

MAX_IN_MEMORY_BYTES = 2**30  # of all annotations together
MAX_LEARNED_KEY_COUNT = 2000
PRETRAINING_FRACTION = 0.5  # of the time, for a model from scratch
MAX_POLARITY_REGION_COUNT = 16
MAX_INVERTED_ERROR_RATIO = 0.5

logger = logging.getLogger(__name__)


def fine_tune(
    model: str | Path | Model | None,
    annotations: Iterable[Annotation],
    seconds: float = 60,
    *,
    settings: TuneSettings = TuneSettings(),
    resume: Model | None = None,
    progress: ProgressCallback = ignore_progress,
    watch: StepCallback | None = None,
) -> Model:
    """Train a copy of a model on labeled images.

    Some labels are held out for validation, and the weights are selected on those. Dark vessels are detected.

    Parameters
    ----------
    model : str, Path, Model or None
        A bundled model's name, a model file, or a loaded model, which is not modified. None trains from scratch.
    annotations : iterable of Annotation
        The labeled images. Together they must label both vessels and background, and all must have the same number
        of channels.
    seconds : float, default 60
        The total duration, at most a week. The first call after installation takes longer, to compile some code.
    settings : TuneSettings, optional
        Further options, such as a fixed number of steps, additional channels and the result's name.
    resume : Model, optional
        An earlier result of fine-tuning `model`, from which training continues.
    progress : callable, optional
        Called with the completed fraction. If it raises `Cancelled` while the labels are being trained on, the best
        snapshot is returned.
    watch : callable, optional
        Called after each step as ``watch(loss, model)``, with the model in training.

    Returns
    -------
    Model
        Its ``card.scores`` compares it with `model` on the held-out labels. Unless ``card.scores.verdict`` is
        "better", a warning is logged.

    Raises
    ------
    InputError
        If a class has no labels, a label is invalid, the channels do not match, or `seconds` is out of range.

    Examples
    --------
    >>> model = vt.fine_tune("unet-convlstm", [vt.Annotation(image, (5, 1, 1), labels)], seconds=60)
    >>> model.save("tuned.safetensors")
    """
    budget = TrainingBudget(seconds, settings.steps)
    annotations = _load_images_into_memory([annotations] if isinstance(annotations, Annotation) else list(annotations))
    is_from_scratch = model is None
    parent = Model.create_untrained(Card(name="scratch"), settings.seed) if model is None else load_model(model)
    initial_model = resume or parent
    regions = []
    for annotation_index, annotation in enumerate(annotations):
        progress(0.0)
        regions += find_labeled_regions(annotation, annotation_index, initial_model.get_input_grid(annotation.grid))
    _validate_classes(regions)
    initial_model = initial_model.with_channels(_resolve_channel_names(initial_model, annotations, settings.channels))
    with budget.pause():
        compile_generator()

    learned_keys = {*parent.card.learned, *initial_model.card.learned}
    dataset = AnnotationDataset(annotations, regions, select_validation_regions(regions, learned_keys))
    parent_counts = Validator(dataset, dataset.validation_regions, parent)(parent.network)
    if is_from_scratch and not resume:
        pretraining_budget = TrainingBudget(PRETRAINING_FRACTION * seconds, settings.steps)
        pretraining_progress = scale_progress(progress, 0, PRETRAINING_FRACTION)
        pretrain_model(initial_model, pretraining_budget, settings.seed, pretraining_progress, watch)
    initial_model = _select_polarity(initial_model, dataset)
    teacher = initial_model if is_from_scratch else parent.with_channels(initial_model.card.channels)
    snapshot = train_on_annotations(initial_model, teacher, dataset, budget, settings, progress, watch)

    scores = compare_validation_scores(parent_counts, snapshot.validation_counts)
    if scores.verdict != "better":
        logger.warning("%s", scores.describe())
    learned_keys |= {region.key for region in dataset.training_regions if region.is_user_labeled}
    previous_step_count = resume.card.training.get("steps", 0) if resume else 0
    return snapshot.model.with_metadata(
        name=settings.name or f"{parent.card.name.removesuffix(' tuned')} tuned",
        parent=None if is_from_scratch else parent.card.name,
        scores=scores,
        learned=tuple(sorted(learned_keys)[:MAX_LEARNED_KEY_COUNT]),
        training={
            "steps": snapshot.step_count + previous_step_count,
            "voxel_um": sorted({annotation.grid.spacing for annotation in annotations}),
        },
    )


def list_input_channels(model: str | Path | None, additional_channels: Sequence[str] = ()) -> tuple[str, ...]:
    """Return the roles of the channels to pass to `fine_tune`, in order: the model's, then the additional ones."""
    model_channels = read_card(find_model_file(model)).channels if model else ("vessels",)
    return tuple(dict.fromkeys([*model_channels, *additional_channels]))


def _select_polarity(model: Model, dataset: AnnotationDataset) -> Model:
    """Invert `card.dark` if the Dice error is then below `MAX_INVERTED_ERROR_RATIO` times that of `model`."""
    stride = math.ceil(len(dataset.training_regions) / MAX_POLARITY_REGION_COUNT)
    regions = dataset.training_regions[::stride]

    def compute_error(candidate: Model) -> float:
        validator = Validator(dataset, regions, candidate, user_labels_only=False)
        return 1 - float(compute_dice_from_counts(validator(candidate.network)))

    inverted_model = model.with_metadata(dark=not model.card.dark)
    if compute_error(inverted_model) < MAX_INVERTED_ERROR_RATIO * compute_error(model):
        return inverted_model
    return model


def _load_images_into_memory(annotations: Sequence[Annotation]) -> list[Annotation]:
    """Load each channel within its share of `MAX_IN_MEMORY_BYTES` into memory, for faster crop reads."""
    for annotation in annotations:
        if not isinstance(annotation, Annotation):
            raise InputError(f"Each item of annotations must be a vt.Annotation, not a {type(annotation).__name__}.")
    channel_count = sum(len(annotation.channels) for annotation in annotations)
    max_channel_bytes = MAX_IN_MEMORY_BYTES / max(channel_count, 1)
    return [
        replace(annotation, image=[load_if_small(channel, max_channel_bytes) for channel in annotation.channels])
        for annotation in annotations
    ]


def _validate_classes(regions: Sequence[LabeledRegion]) -> None:
    """Check that both vessels and background are labeled."""
    has_vessels = any(region.label_flags & POSITIVE for region in regions)
    has_background = any(region.label_flags & NEGATIVE for region in regions)
    if not has_vessels and not has_background:
        raise InputError("Nothing is labelled. Paint a few strokes on vessels (1), and a few on background (2).")
    if not has_background:
        raise InputError(
            "Only vessels are labelled. Paint some background (2): next to vessels and on false positives."
        )
    if not has_vessels:
        raise InputError("Only background is labelled. Paint or trace some vessels (1) too.")


def _resolve_channel_names(
    model: Model, annotations: Sequence[Annotation], additional_channels: Sequence[str]
) -> tuple[str, ...]:
    """Name each channel of the annotations. Without `additional_channels`, extra channels get default names."""
    names = tuple(dict.fromkeys([*model.card.channels, *additional_channels]))
    channel_counts = sorted({len(annotation.channels) for annotation in annotations})
    channel_count = channel_counts[0]
    has_unnamed_channels = channel_count > len(names)
    if len(channel_counts) > 1 or channel_count < len(names) or (additional_channels and has_unnamed_channels):
        raise InputError(
            f"The model expects {len(names)} channels ({', '.join(names)}),"
            f" but the images have {' or '.join(map(str, channel_counts))}."
        )
    return (*names, *(f"input {index + 1}" for index in range(len(names), channel_count)))
