"""The `train` and `synthesize` commands."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..errors import InputError
from ..networks.catalog import DEFAULT_MODEL
from ..project.outcomes import Outcome
from ..settings import Recipe, TuneSettings
from .options import (
    AxesOption,
    FloatTriple,
    ForegroundOption,
    InputUnitsOption,
    RoleChannelOption,
    SeedOption,
    SpacingOption,
    VesselChannelOption,
    select_specified,
)
from .output import show_progress_bar

UNTRAINED_MODEL = "scratch"


def train_model(
    output_path: Annotated[Path, Option("--out", metavar="FILE", help="The model to write.")],
    data_paths: Annotated[
        list[Path] | None,
        Argument(metavar="DATA...", help="Projects, or directories of images with masks or SWC files."),
    ] = None,
    model: Annotated[str, Option(help="The initial model: a bundled model, a file, or scratch.")] = DEFAULT_MODEL,
    seconds: Annotated[float, Option(help="The training duration. Ctrl+C stops early and saves the best model.")] = 60,
    channel: VesselChannelOption = None,
    tumour_channel: RoleChannelOption = None,
    perfusion_channel: RoleChannelOption = None,
    spacing: SpacingOption = None,
    axes: AxesOption = None,
    units: InputUnitsOption = None,
    foreground: ForegroundOption = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing model file.")] = False,
    recipe_name: Annotated[
        str | None,
        Option(
            "--recipe",
            metavar="NAME",
            help="Train a bundled or a paper's network from scratch. Rerun it to resume.",
        ),
    ] = None,
    step_count: Annotated[int, Option("--steps", min=1, help="The number of training steps.")] = Recipe.steps,
    batch_factor: Annotated[
        int, Option("--batch", min=1, max=64, help="A multiplier of the recipe's batch size.")
    ] = Recipe.batch,
    target: Annotated[str | None, Option(help="For Bates' networks: skeleton or mask.")] = None,
    loss: Annotated[str | None, Option(help="For Bates' networks: weighted, cross-entropy or dice.")] = None,
    one_way: Annotated[bool, Option("--one-way", help="For Bates' networks: unidirectional ConvLSTMs.")] = False,
    split: Annotated[bool, Option("--split", help="For Bates' networks: train the U-Net, then the ConvLSTMs.")] = False,
    seed: SeedOption = Recipe.seed,
) -> Iterator[Outcome]:
    """Fine-tune a model on labels, corrections, masks or SWC files, and report whether it is better."""
    from ..project.annotations import open_annotations
    from ..training.fine_tuning.run import fine_tune, list_input_channels
    from ..training.recipes import train_from_scratch

    _validate_output_path(output_path, overwrite)
    extra_roles = select_specified(tumour=tumour_channel, perfusion=perfusion_channel)
    roles = select_specified(vessels=channel) | extra_roles
    initial_model = None if model.lower() == UNTRAINED_MODEL else model
    settings = TuneSettings(output_path.stem, tuple(extra_roles), seed=seed)
    input_channels = list_input_channels(initial_model, settings.channels)
    channel_reports: list[str] = []
    with (
        open_annotations(
            data_paths or [], input_channels, roles, spacing, units, foreground, axes, channel_reports.append
        ) as annotations,
        show_progress_bar("Training") as progress,
    ):
        yield from dict.fromkeys(channel_reports)
        log_level = logging.INFO if recipe_name else logging.ERROR
        logging.basicConfig(level=log_level, format="%(asctime)s %(message)s")
        if recipe_name:
            recipe = Recipe(recipe_name.lower(), step_count, batch_factor, seed, target, loss, one_way, split)
            checkpoint_directory = output_path.with_suffix(".checkpoints")
            trained_model = train_from_scratch(annotations, recipe, checkpoint_directory, progress)
        else:
            trained_model = fine_tune(initial_model, annotations, seconds, settings=settings, progress=progress)
    trained_model.save(output_path)
    scores = trained_model.card.scores
    score_summary = scores.describe() if scores else ""
    yield f"Saved {output_path}. {score_summary}"


def synthesize_tumour(
    output_path: Annotated[
        Path, Option("--out", help="The OME-TIFF to write, or with --tiles the directory. Also writes NAME.truth.swc.")
    ],
    shape: Annotated[tuple[int, int, int], Option(metavar="Z Y X", help="In voxels, of each tile.")] = (40, 512, 512),
    spacing: Annotated[FloatTriple, Option(metavar="Z Y X", help="The voxel size in µm.")] = (5.0, 0.83, 0.83),
    mosaic_shape: Annotated[
        tuple[int, int],
        Option("--tiles", metavar="ROWS COLUMNS", help="Generate a mosaic, with stage position errors."),
    ] = (1, 1),
    seed: SeedOption = 0,
) -> None:
    """Make a synthetic tumour, with endothelium, tumour and perfusion channels."""
    from ..image.grid import Grid, validate_spacing
    from ..synthetic.tumour_writer import write_tumour

    tile_grid = Grid(shape, validate_spacing(spacing))
    print(write_tumour(output_path, tile_grid, mosaic_shape, seed))


def _validate_output_path(output_path: Path, overwrite: bool) -> None:
    """Raise `InputError` before training if the model could not be saved afterwards."""
    from ..utils.files import check_writable

    if output_path.is_dir():
        raise InputError(f"{output_path} already exists. Choose another --out.")
    if output_path.exists() and not overwrite:
        raise InputError(f"{output_path} already exists. Choose another --out, or add --overwrite.")
    check_writable(output_path.parent)
