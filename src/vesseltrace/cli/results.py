"""The `export` and `measure` commands, which write a project's results."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..errors import InputError
from ..project.outcomes import Outcome
from ..settings import EXPORT_FORMATS, REGIONS, MeasureSettings
from .options import select_specified
from .output import show_progress_bar

ProjectArgument = Annotated[Path, Argument(metavar="PROJECT", help="A project directory.")]


def export_project(
    project_directory: ProjectArgument,
    output_directory: Annotated[Path, Option("--out", metavar="DIR", help="The output directory.")],
    export_formats: Annotated[
        list[str], Option("--what", help=f"One of: {', '.join(EXPORT_FORMATS)}. The option can be repeated.")
    ] = ["swc"],  # noqa: B006
    tile_number: Annotated[int | None, Option("--tile", min=1, help="Only this tile of each stack, from 1.")] = None,
    units: Annotated[str, Option(help="The SWC's units: voxel for neuTube, or um.")] = "voxel",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace existing files.")] = False,
) -> Iterator[Outcome]:
    """Write a project's corrected graphs, and TIFFs aligned with them."""
    from ..project.batch import BatchExport
    from ..project.project import Project

    export_formats = [export_format.lower() for export_format in export_formats]
    tile_index = None if tile_number is None else tile_number - 1
    batch = BatchExport(output_directory, export_formats, tile_index, units, overwrite)
    with Project.open_existing(project_directory) as project, show_progress_bar("Exporting") as progress:
        yield from batch.run(project, progress)


def measure_project(
    project_directory: ProjectArgument,
    output_directory: Annotated[
        Path, Option("--out", metavar="DIR", help="A new directory for the tables and the report.")
    ],
    sheet: Annotated[Path | None, Option(help="A table of file, animal, group and day: CSV or .xlsx.")] = None,
    tumour_channel: Annotated[str | None, Option(help="The channel whose extent is the tumour.")] = None,
    perfusion_channel: Annotated[str | None, Option(help="The channel of the dye in the blood.")] = None,
    threshold: Annotated[
        float | None,
        Option(help=f"The minimum relative dye intensity of a perfused vessel. Initially: {MeasureSettings.threshold}"),
    ] = None,
    region: Annotated[str | None, Option(help=f"One of: {', '.join(REGIONS)}. Initially: tumour")] = None,
    depths: Annotated[
        tuple[float, float] | None,
        Option(metavar="FIRST LAST", help="In µm. Initially: all but blank planes beyond a dense network"),
    ] = None,
    proportional_signal: Annotated[
        str | None,
        Option(help="The source of a perfusion signal proportional to another channel: dye or bleed-through."),
    ] = None,
) -> Iterator[Outcome]:
    """Measure a project's vessels, with its corrections. Omitted settings default to the project's."""
    from ..project.measurement import SpecimenMeasurer
    from ..project.project import Project
    from ..project.results import REPORT_FILENAME, write_results

    measure_options = select_specified(
        threshold=threshold,
        region=region and region.lower(),
        depths=depths,
        proportional_signal=proportional_signal and proportional_signal.lower(),
    )
    roles = select_specified(tumour=tumour_channel, perfusion=perfusion_channel)
    create_measurer = partial(SpecimenMeasurer, roles=roles)
    with Project.open_existing(project_directory) as project, show_progress_bar("Measuring") as progress:
        # The options are not stored, because the project may be open in a window.
        measure_settings = replace(project.settings.measure, **measure_options)
        project.settings = project.settings.with_fields(measure=measure_settings)
        for error_message in write_results(project, output_directory, sheet, progress, create_measurer):
            yield InputError(error_message)
        yield str(output_directory / REPORT_FILENAME)
