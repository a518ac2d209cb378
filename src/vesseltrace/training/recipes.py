"""Train a new model by a plan: first on synthetic examples, then on a mixture with real stacks."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..networks.catalog import MODEL_SUFFIX
from ..networks.device import select_device
from ..networks.model import Model
from ..settings import Recipe
from ..utils.files import atomic_write
from ..utils.progress import ProgressCallback, ignore_progress, scale_progress
from .annotation import Annotation
from .example_pool import create_worker_pool
from .examples import Example
from .mask_examples import make_mask_examples
from .paper_plans import BATES_NETWORKS, MERKOW_NETWORKS, make_bates_plan, make_merkow_plan
from .plans import BUNDLED_PLANS, TrainingPlan
from .sampling import Batch, BatchSampler
from .trainer import CHECKPOINT_FORMAT, Schedule, train_network

REAL_CROP_FRACTION = 0.4
RUN_FILE = "run.json"
CHECKPOINT_SUFFIX = ".checkpoint"
LOSS_WINDOW_COUNT = 5


def get_plan(recipe: Recipe) -> TrainingPlan:
    """Return the plan of `recipe`. Raise `InputError` if its name is unknown, or a setting does not apply to it."""
    if recipe.name in BATES_NETWORKS:
        return make_bates_plan(recipe)
    recipe_names = [*BUNDLED_PLANS, *BATES_NETWORKS, *MERKOW_NETWORKS]
    if recipe.name not in recipe_names:
        raise InputError(f"There is no recipe '{recipe.name}'. Give one of: {', '.join(recipe_names)}.")
    if recipe.loss or recipe.target or recipe.one_way or recipe.split:
        raise InputError(
            f"Recipe '{recipe.name}' has no loss, target, one_way or split: they are settings of these alone:"
            f" {', '.join(BATES_NETWORKS)}."
        )
    if recipe.name in BUNDLED_PLANS:
        return BUNDLED_PLANS[recipe.name]
    return make_merkow_plan(recipe)


def train_from_scratch(
    annotations: Sequence[Annotation],
    recipe: Recipe,
    checkpoint_directory: Path,
    progress: ProgressCallback = ignore_progress,
    synthetic: Model | None = None,
) -> Model:
    """Train a new model, or resume an interrupted run.

    Parameters
    ----------
    annotations : sequence of Annotation
        Real stacks with masks, for the last stage. It may be empty.
    recipe : Recipe
        The plan's name and settings.
    checkpoint_directory : Path
        Receives the checkpoints, and synthetic.safetensors: the model before the last stage.
    progress : callable, optional
        Called with the completed fraction.
    synthetic : Model, optional
        The synthetic.safetensors of an earlier run. It is trained in place, and only the last stage runs.

    Returns
    -------
    Model

    Raises
    ------
    InputError
        If `checkpoint_directory` contains the checkpoints of another recipe or of other stacks.
    """
    plan = get_plan(recipe)
    device = select_device()
    model = synthetic
    if model is None:
        model = Model.create_untrained(plan.card, recipe.seed)
        model = model.with_metadata(training={"recipe": serialize_recipe(recipe)})
    real_examples = [
        example.to(device) for annotation in annotations for example in make_mask_examples(model, annotation)
    ]
    stack_names = [annotation.name for annotation in annotations]
    run_metadata = {"format": CHECKPOINT_FORMAT, "recipe": serialize_recipe(recipe), "real_stacks": stack_names}
    _initialize_checkpoint_directory(checkpoint_directory, run_metadata)

    stage_boundaries = np.cumsum([0, *(stage.step_fraction for stage in plan.stages)])
    last_stage_index = len(plan.stages) - 1
    sampling = plan.sampling.scale_batch_size(recipe.batch)
    with create_worker_pool(device) as worker_pool:
        default_sampler = BatchSampler(model, recipe.seed, sampling, device, worker_pool)
        for stage_index in range(last_stage_index if synthetic else 0, len(plan.stages)):
            stage = plan.stages[stage_index]
            start_fraction, stop_fraction = stage_boundaries[stage_index : stage_index + 2]
            first_step = round(start_fraction * recipe.steps)
            step_count = round(stop_fraction * recipe.steps) - first_step
            sampler = default_sampler
            if stage.generators:
                stage_sampling = sampling._replace(generators=stage.generators)
                sampler = BatchSampler(model, recipe.seed, stage_sampling, device, worker_pool)
            stage_examples = real_examples if stage_index == last_stage_index else []
            losses = train_network(
                model.network,
                partial(_sample_stage_batch, sampler, first_step, stage_examples),
                Schedule(step_count, *stage.learning_rates),
                checkpoint_directory / f"{stage.name}{CHECKPOINT_SUFFIX}",
                scale_progress(progress, start_fraction, stop_fraction),
                device,
                stage.objective,
            )
            if stage_index == last_stage_index - 1:
                model = model.with_metadata(
                    training=model.card.training | {"late_gain": _compute_final_loss_decrease(losses)}
                )
                model.save(checkpoint_directory / f"synthetic{MODEL_SUFFIX}")
    return plan.finalize_model(model.with_metadata(training=model.card.training | {"real_stacks": stack_names}))


def serialize_recipe(recipe: Recipe) -> dict[str, Any]:
    """Convert `recipe` to JSON values. Cards and checkpoint directories store these keys."""
    return {
        "name": recipe.name,
        "steps": recipe.steps,
        "batch": recipe.batch,
        "seed": recipe.seed,
        "target": recipe.target,
        "loss": recipe.loss,
        "one_way": recipe.one_way,
        "split": recipe.split,
    }


def _sample_stage_batch(sampler: BatchSampler, first_step: int, real_examples: Sequence[Example], step: int) -> Batch:
    return sampler(first_step + step, real_examples, REAL_CROP_FRACTION)


def _compute_final_loss_decrease(losses: Sequence[float]) -> float | None:
    """Return the relative decrease of the mean of `losses` between the last two of `LOSS_WINDOW_COUNT` windows."""
    if len(losses) < LOSS_WINDOW_COUNT:
        return None
    *_, previous_losses, last_losses = np.array_split(losses, LOSS_WINDOW_COUNT)
    return round(float(1 - last_losses.mean() / previous_losses.mean()), 4)


def _initialize_checkpoint_directory(directory: Path, run_metadata: dict[str, Any]) -> None:
    """Write `run_metadata` to a new `directory`, or raise `InputError` if the stored metadata differ."""
    path = directory / RUN_FILE
    run_json = json.dumps(run_metadata, sort_keys=True)
    if path.exists():
        stored_json = path.read_text("utf-8")
    elif any(directory.glob(f"*{CHECKPOINT_SUFFIX}")):
        stored_json = f"which has no {RUN_FILE}"
    else:
        with atomic_write(path) as temporary_path:
            temporary_path.write_text(run_json, "utf-8")
        return
    if stored_json != run_json:
        raise InputError(
            f"{directory} contains the checkpoints of another run, {stored_json}. Move it, or choose another name."
        )
