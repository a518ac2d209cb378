"""Train the networks of a comparison in parallel, one on each core. A second run resumes from the checkpoints."""

import multiprocessing
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

import vesseltrace as vt
from vesseltrace.networks.model import Model
from vesseltrace.settings import Recipe
from vesseltrace.training.recipes import train_from_scratch
from vesseltrace.utils.files import sanitize_filename

MAX_PLATEAU_GAIN = 0.05  # the relative fall in loss between the last two fifths of training


def train_models(recipes: Mapping[str, Recipe], output_directory: Path) -> dict[str, Model]:
    """Train each recipe whose model is not yet in `output_directory`, and load all the models."""
    model_paths = {name: output_directory / f"{sanitize_filename(name)}.safetensors" for name in recipes}
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        list(pool.map(_train_model, recipes.values(), model_paths.values()))
    return {name: vt.load_model(path) for name, path in model_paths.items()}


def format_run_name(name: str, model: Model) -> str:
    """Append an asterisk to `name` if the training had not reached a plateau."""
    if model.card.training["late_gain"] >= MAX_PLATEAU_GAIN:
        return rf"{name} \*"
    return name


def count_parameters(model: Model) -> int:
    return sum(parameter.numel() for parameter in model.network.parameters())


def _train_model(recipe: Recipe, model_path: Path) -> None:
    torch.set_num_threads(1)
    if not model_path.exists():
        train_from_scratch([], recipe, model_path.with_suffix(".checkpoints")).save(model_path)
