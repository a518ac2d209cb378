"""Write a project's measurements to a directory: tables, SWC files typed by perfusion, and the report."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import AmbiguousInputError, InputError
from ..figures.report import make_stack_section, render_report
from ..graph.graph import Graph
from ..io.spreadsheets import write_csv
from ..io.swc import format_swc
from ..measurement.definitions import SUMMARY_DEFINITIONS
from ..measurement.pooling import KEY_COLUMNS, StackSamples, aggregate_by_animal
from ..measurement.stack_measurements import StackMeasurements
from ..measurement.study import read_study_design
from ..utils.files import atomic_write, check_writable, sanitize_filename
from ..utils.progress import ProgressCallback, ignore_progress, scale_progress
from .completeness import StaleStackError
from .measurement import SpecimenMeasurer
from .project import Project
from .sources.paths import SourceNotFoundError
from .specimen import Specimen

REPORT_FILENAME = "report.html"
STACKS_FILENAME = "stacks.csv"
ANIMALS_FILENAME = "animals.csv"
CHANNEL_COLUMNS = ("vessel_channel", "perfusion_channel")
SWC_TYPES = {True: 2, False: 3, None: 7}  # by perfusion; neuTube draws 2 in red and 3 in blue


def write_results(
    project: Project,
    output_directory: Path,
    sheet_path: Path | None = None,
    progress: ProgressCallback = ignore_progress,
    get_measurer: Callable[[Specimen], SpecimenMeasurer] = SpecimenMeasurer,
) -> list[str]:
    """Measure every stack, and write the tables, SWC files and report.

    An incomplete stack is measured and marked, but is not pooled into its animal.

    Parameters
    ----------
    project : Project
        Its settings apply.
    output_directory : Path
        It must be new or empty.
    sheet_path : Path, optional
        The study's design: see `read_study_design`. With it, animals.csv is written too.
    progress : callable, optional
        Called with the completed fraction.
    get_measurer : callable, optional
        Returns the measurer of a stack, which may have cached readings or other channel roles.

    Returns
    -------
    list of str
        The problems: why a stack is incomplete, was omitted, or is in no group.

    Raises
    ------
    InputError
        If `output_directory` is not empty, `sheet_path` is invalid, or no stack can be measured.
    """
    if output_directory.is_file() or any(output_directory.glob("[!.]*")):
        raise InputError(
            f"{output_directory} is not empty. Choose a new output directory, to keep the results of runs separate."
        )
    study_design = _read_project_design(project, sheet_path) if sheet_path else None
    check_writable(output_directory)

    rows = []
    sections = []
    samples = {}
    errors = []
    problems = []
    stack_count = len(project.specimens)
    for index, specimen in enumerate(project.specimens):
        stack_progress = scale_progress(progress, index / stack_count, (index + 1) / stack_count)
        try:
            measurements = get_measurer(specimen)(progress=stack_progress)
        except InputError as error:
            errors.append(error)
            problems.append(str(error))
            continue
        if measurements.incompleteness:
            consequence = " Until then, it is excluded from its animal's totals." if sheet_path else ""
            problems.append(measurements.incompleteness + consequence)
        _write_segment_table(measurements, output_directory)
        _write_perfusion_swc(measurements, output_directory)
        rows.append(measurements.summary_row)
        sections.append(make_stack_section(measurements))
        if sheet_path:
            samples[measurements.name] = measurements.graph_measurements.samples
    required_names = [specimen.name for specimen in project.specimens if _is_stack_required(specimen)]
    if not rows:
        if required_names and any(isinstance(error, StaleStackError) for error in errors):
            _write_stack_table(rows, required_names, study_design, output_directory)
        if errors and isinstance(errors[0], AmbiguousInputError):
            raise errors[0]
        raise InputError(problems[0] if problems else f"{project.directory} contains no stacks.")

    stacks = pd.DataFrame(rows)
    animals = None
    if study_design is not None:
        stacks = study_design.reset_index().merge(stacks, how="right")
        unassigned_names = stacks["stack"][stacks["day"].isna()]
        problems.extend(f"{name} is not in the sheet, so it is in no group." for name in unassigned_names)
        animals = _pool_complete_stacks(stacks, samples, study_design[study_design.index.isin(required_names)])
        write_csv(animals, output_directory / ANIMALS_FILENAME)
    _write_stack_table(rows, required_names, study_design, output_directory)
    with atomic_write(output_directory / REPORT_FILENAME) as temporary_path:
        temporary_path.write_text(render_report(stacks, animals, sections, problems), "utf-8")
    return problems


def _read_project_design(project: Project, sheet_path: Path) -> pd.DataFrame:
    sources = {
        specimen.name: (_get_source_path(specimen), specimen.record.source.time) for specimen in project.specimens
    }
    return read_study_design(sheet_path, sources)


def _get_source_path(specimen: Specimen) -> str:
    """Return the path of a stack's file or directory."""
    with suppress(SourceNotFoundError):  # the error is reported when the stack is measured
        if specimen.stack.path:
            return str(specimen.stack.path)
    return specimen.record.source.path or specimen.name


def _is_stack_required(specimen: Specimen) -> bool:
    """Check whether `specimen` is required for its animal's totals: it is neither excluded nor superseded."""
    is_excluded = all(specimen.get_tile_record(tile_index).verdict == "excluded" for tile_index in specimen.tiles)
    return not (is_excluded or specimen.record.superseded)


def _pool_complete_stacks(
    stacks: pd.DataFrame, samples: Mapping[str, StackSamples], study_design: pd.DataFrame
) -> pd.DataFrame:
    """Pool the complete stacks by animal and day, and mark the rows that lack any stack of `study_design`.

    An animal and day without a complete stack has an empty row.
    """
    complete_stacks = stacks[stacks["complete"]]
    animals = aggregate_by_animal(complete_stacks, samples)
    omitted_stacks = study_design[~study_design.index.isin(complete_stacks["stack"])]
    omitted_keys = omitted_stacks[KEY_COLUMNS].drop_duplicates()
    animals = animals.astype(omitted_keys.dtypes).merge(omitted_keys, how="outer", on=KEY_COLUMNS, indicator=True)
    animals["complete"] = animals.pop("_merge") == "left_only"
    animals["stacks"] = animals["stacks"].astype(float).fillna(0).astype(int)
    return animals


def _write_stack_table(
    rows: Sequence[Mapping[str, object]],
    required_names: Sequence[str],
    study_design: pd.DataFrame | None,
    output_directory: Path,
) -> None:
    """Write stacks.csv, with an empty row for each of `required_names` that is not among the measured `rows`."""
    measured_names = {row["stack"] for row in rows}
    empty_values = dict.fromkeys(SUMMARY_DEFINITIONS, np.nan) | {"complete": False}
    empty_rows = [{"stack": name, **empty_values} for name in required_names if name not in measured_names]
    stacks = pd.DataFrame([*rows, *empty_rows])
    if study_design is not None:
        stacks = study_design.reset_index().merge(stacks, how="right")
    write_csv(stacks, output_directory / STACKS_FILENAME)


def _write_segment_table(measurements: StackMeasurements, output_directory: Path) -> None:
    table = measurements.graph_measurements.segments.reset_index()
    table.insert(0, "stack", measurements.name)
    for column in CHANNEL_COLUMNS:
        table[column] = measurements.methods[column]
    table["stack_complete"] = measurements.methods["complete"]
    write_csv(table, output_directory / f"{sanitize_filename(measurements.name)} segments.csv")


def _write_perfusion_swc(measurements: StackMeasurements, output_directory: Path) -> None:
    """Write the vessels with their perfusion as the SWC type, if it is known for any."""
    graph_measurements = measurements.graph_measurements
    if graph_measurements.segments["perfused"].isna().all():
        return
    # Each type has separate trees, because strict readers reject a change of type within a branch.
    subgraphs = []
    node_types = []
    for state, edges in graph_measurements.group_edges_by_perfusion().items():
        subgraph = graph_measurements.segment_edges.graph.with_edges(edges)
        subgraphs.append(subgraph)
        node_types.append(np.full(len(subgraph), SWC_TYPES[state]))
    header = {column: str(measurements.methods[column]) for column in CHANNEL_COLUMNS}
    if measurements.incompleteness:
        header["incomplete"] = measurements.incompleteness
    text = format_swc(Graph.union(subgraphs), "voxel", measurements.spacing, header, np.concatenate(node_types))
    with atomic_write(output_directory / f"{sanitize_filename(measurements.name)} perfusion.swc") as temporary_path:
        temporary_path.write_bytes(text.encode())
