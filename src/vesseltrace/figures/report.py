"""Render the measurements and their methods as one self-contained HTML page, from report.html.j2."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources

import jinja2
import pandas as pd

from ..measurement.definitions import SEGMENT_DEFINITIONS, SUMMARY_DEFINITIONS, format_value
from ..measurement.pooling import find_inconsistent_settings
from ..measurement.stack_measurements import StackMeasurements
from . import plots

TEMPLATE_FILENAME = "report.html.j2"
HISTOGRAM_COLUMNS = ("length_um", "mean_diameter_um", "chord_to_length")
TIME_COURSE_COLUMNS = (
    "length_density_mm_per_mm3",
    "volume_fraction",
    "mean_diameter_um",
    "chord_to_length",
    "perfused_length_fraction",
    "mean_distance_to_perfused_um",
)


@dataclass(frozen=True)
class StackSection:
    """The content of the report for one stack. It references no graph, to limit memory use with many stacks."""

    name: str
    incompleteness: str | None
    has_perfusion: bool
    values: dict[str, object]  # the summary and the methods
    projection_png: bytes
    histogram_png: bytes


def make_stack_section(measurements: StackMeasurements) -> StackSection:
    """Plot one stack's figures for `render_report`."""
    graph_measurements = measurements.graph_measurements
    return StackSection(
        name=measurements.name,
        incompleteness=measurements.incompleteness,
        has_perfusion=bool(graph_measurements.segments["perfused"].notna().any()),
        values=graph_measurements.summary | measurements.methods,
        projection_png=plots.plot_projection(measurements.projections, graph_measurements),
        histogram_png=plots.plot_histograms(graph_measurements.segments, HISTOGRAM_COLUMNS),
    )


def render_report(
    stacks: pd.DataFrame, animals: pd.DataFrame | None, sections: Sequence[StackSection], problems: Sequence[str]
) -> str:
    """Render the report as HTML. All text is escaped.

    Parameters
    ----------
    stacks : DataFrame
        The rows of stacks.csv.
    animals : DataFrame or None
        The rows of animals.csv, if the study has a sheet.
    sections : sequence of StackSection
        One for each measured stack.
    problems : sequence of str
        The messages that explain incomplete or omitted stacks.
    """
    incomplete_animals = []
    animal_counts = []
    time_course_png = None
    if animals is not None:
        incomplete_animals = [row for row in animals.itertuples() if not row.complete]
        pooled_animals = animals[animals["stacks"] > 0]
        animal_counts = list(pooled_animals.groupby(["group", "day"]).size().reset_index().itertuples(index=False))
        if animal_counts:
            columns = [name for name in TIME_COURSE_COLUMNS if pooled_animals[name].notna().any()]
            time_course_png = plots.plot_time_courses(pooled_animals, columns)
    return _load_template().render(
        inconsistent_settings=find_inconsistent_settings(stacks),
        problems=problems,
        incomplete_animals=[f"{row.animal} of {row.group}, day {row.day:g}" for row in incomplete_animals],
        animal_counts=animal_counts,
        time_course_png=time_course_png,
        sections=sections,
        summary_definitions=SUMMARY_DEFINITIONS,
        segment_definitions=SEGMENT_DEFINITIONS,
    )


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["format_value"] = format_value
    environment.filters["to_data_url"] = _to_data_url
    return environment.from_string(resources.files(__package__).joinpath(TEMPLATE_FILENAME).read_text("utf-8"))


def _to_data_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
