"""The `extract` command."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ..errors import InputError
from ..networks.catalog import DEFAULT_MODEL, find_model_file, get_stored_model_name
from ..project.outcomes import Outcome
from ..settings import TraceSettings
from .options import (
    AxesOption,
    FloatTriple,
    ForegroundOption,
    RoleChannelOption,
    SpacingOption,
    VesselChannelOption,
    select_specified,
)
from .output import show_progress_bar

if TYPE_CHECKING:
    from ..project.project import Project
    from ..registration.tile_layout import TileGrid


def extract_stacks(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Image files, or directories of them.")],
    project_directory: Annotated[
        Path, Option("--out", metavar="DIR", help="The project directory, new or existing, for the SWC files.")
    ],
    channel: VesselChannelOption = None,
    tumour_channel: RoleChannelOption = None,
    perfusion_channel: RoleChannelOption = None,
    spacing: SpacingOption = None,
    axes: AxesOption = None,
    model: Annotated[str | None, Option(help=f"A bundled model or a model file. Initially: {DEFAULT_MODEL}")] = None,
    is_mask: Annotated[bool, Option("--mask", help="The stacks are masks: trace them with no model.")] = False,
    foreground: ForegroundOption = None,
    threshold: Annotated[
        float | None, Option(help=f"A lower threshold detects fainter vessels. Initially: {TraceSettings.threshold}")
    ] = None,
    prune: Annotated[
        float | None, Option(help=f"The minimum spur length, in parent radii. Initially: {TraceSettings.prune}")
    ] = None,
    units: Annotated[str | None, Option(help="The SWC's units: voxel for neuTube, or um. Initially: voxel")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace SWC files that another program changed.")] = False,
    grid: Annotated[
        tuple[int, int] | None, Option(metavar="ROWS COLUMNS", help="Arrange tiles without positions on a grid.")
    ] = None,
    overlap: Annotated[float | None, Option(metavar="PERCENT", help="The overlap of adjacent tiles.")] = None,
    snake: Annotated[bool, Option("--snake", help="Alternate rows of the grid are in reverse order.")] = False,
    by_columns: Annotated[bool, Option("--by-columns", help="The grid's tiles are in column-major order.")] = False,
    keep_maps: Annotated[bool, Option("--keep-maps", help="Also write the probability maps as OME-Zarr.")] = False,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this dask.distributed cluster.")] = None,
) -> Iterator[Outcome]:
    """Trace stacks into a project, and write an SWC file for each.

    Rerun it to resume, or to change the settings; omitted ones keep their stored values, except --mask
    and --keep-maps.
    Corrections and approved tiles are kept.
    """
    from ..project.batch import BatchExtraction
    from ..project.extraction import ExtractionBackend
    from ..project.project import Project

    # Validate the options before a project directory is created.
    tile_grid = _make_tile_grid(grid, overlap, snake, by_columns)
    if foreground is not None and not is_mask:
        raise InputError("--foreground applies only to masks. Add --mask.")
    trace_options = select_specified(threshold=threshold, prune=prune)
    _validate_options(trace_options, units, spacing, foreground, model)

    with ExitStack() as exit_stack:
        backend = ExtractionBackend()
        if scheduler:
            from ..project.cluster import connect_cluster

            backend = exit_stack.enter_context(connect_cluster(scheduler))
        project = exit_stack.enter_context(Project(project_directory))
        progress = exit_stack.enter_context(show_progress_bar("Extracting"))
        setting_changes = {
            "model": None if is_mask else _resolve_model_name(model, project),
            "trace": replace(project.settings.trace, **trace_options),
        }
        batch = BatchExtraction(
            project,
            roles=select_specified(vessels=channel, tumour=tumour_channel, perfusion=perfusion_channel),
            spacing=spacing,
            grid=tile_grid,
            units=units,
            overwrite=overwrite,
            keep_maps=keep_maps,
            backend=backend,
            axes=axes,
            foreground=foreground,
            setting_changes=setting_changes,
        )
        yield from batch.run(paths, progress)


def _make_tile_grid(
    grid_shape: tuple[int, int] | None, overlap_percent: float | None, snake: bool, by_columns: bool
) -> "TileGrid | None":
    """Return the layout that --grid and --overlap specify, or None if neither is given."""
    from ..registration.tile_layout import TileGrid

    if grid_shape is None and overlap_percent is None:
        return None
    if grid_shape is None or overlap_percent is None:
        raise InputError("--grid and --overlap go together.")
    row_count, column_count = grid_shape
    return TileGrid(row_count, column_count, overlap_percent or 0, snake, by_columns)


def _validate_options(
    trace_options: dict[str, float],
    units: str | None,
    spacing: FloatTriple | None,
    foreground: str | None,
    model: str | None,
) -> None:
    """Raise `InputError` for the first invalid option."""
    from ..image.grid import validate_spacing
    from ..image.masks.rule import parse_foreground
    from ..io.swc import validate_units

    TraceSettings(**trace_options)
    if units:
        validate_units(units)
    if spacing:
        validate_spacing(spacing)
    if foreground is not None:
        parse_foreground(foreground)
    if model:
        find_model_file(model)


def _resolve_model_name(model: str | None, project: "Project") -> str:
    """Return the name to store for `model`, or else the project's model, or else the default."""
    if model:
        return get_stored_model_name(model, project.directory)
    return project.settings.model or DEFAULT_MODEL
