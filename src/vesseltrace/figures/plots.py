"""The plots of the Measure dock and the report, as PNG bytes."""

import io
import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..measurement.definitions import format_column_name
from ..measurement.tables import GraphMeasurements

PERFUSED_COLOR = "#e5484d"
UNPERFUSED_COLOR = "#4c9be8"
CENTERLINE_COLORS = {True: PERFUSED_COLOR, False: UNPERFUSED_COLOR, None: "#f0d429"}
# These columns are truncated for a segment that the border cuts.
EXTENSIVE_COLUMNS = ("length_um", "length_to_diameter", "sum_of_angles_deg", "volume_um3", "surface_um2")
HISTOGRAM_BIN_COUNT = 25
HISTOGRAM_WIDTH_INCHES = 3.3
FIGURE_WIDTH_INCHES = 10
CONTRAST_PERCENTILES = (1, 99.5)
MAX_PATH_EDGE_COUNT = 20_000  # the renderer limits the size of one path
TIME_COURSE_COLUMN_COUNT = 3


def plot_histograms(segments: pd.DataFrame, columns: Sequence[str], height_inches: float = 2.4) -> bytes:
    """Plot a histogram of each of `columns`, stacked by perfusion, as a PNG that is `height_inches` inches high.

    For `EXTENSIVE_COLUMNS`, the segments that the border cuts are omitted.
    """
    figure = Figure((HISTOGRAM_WIDTH_INCHES * len(columns), height_inches), layout="constrained")
    for axes, column in zip(figure.subplots(1, len(columns), squeeze=False)[0], columns, strict=True):
        rows = segments[segments[column].notna()]
        if column in EXTENSIVE_COLUMNS:
            rows = rows[~rows["cut_by_border"]]
        column_values = rows[column].astype(float)
        perfused = rows["perfused"]
        masks = {"perfused": perfused.fillna(False), "not": ~perfused.fillna(True), "": perfused.isna()}
        axes.hist(
            [column_values[mask.astype(bool)] for mask in masks.values()],
            bins=HISTOGRAM_BIN_COUNT,
            range=_compute_histogram_range(column_values),
            stacked=True,
            color=[PERFUSED_COLOR, UNPERFUSED_COLOR, "gray"],
            label=list(masks),
        )
        axes.set(xlabel=format_column_name(column), ylabel="segments")
        if perfused.notna().any():
            axes.legend(fontsize="small")
    return _render_png(figure)


def plot_projection(projections: Sequence[tuple[np.ndarray, np.ndarray]], measurements: GraphMeasurements) -> bytes:
    """Plot the tiles' maximum projections, without and with the measured centerlines, as a PNG.

    Parameters
    ----------
    projections : sequence of (box, image)
        Each tile's (2, 3) box in µm and its 2D projection.
    measurements : GraphMeasurements
        Its centerlines are colored by perfusion.
    """
    boxes = np.array([box for box, _ in projections])
    _, min_y, min_x = boxes[:, 0].min(axis=0)
    _, max_y, max_x = boxes[:, 1].max(axis=0)
    intensities = np.concatenate([image.ravel() for _, image in projections])
    min_intensity, max_intensity = np.nanpercentile(intensities, CONTRAST_PERCENTILES)
    height_inches = float(np.clip(FIGURE_WIDTH_INCHES / 2 * (max_y - min_y) / (max_x - min_x), 2, 9))
    figure = Figure((FIGURE_WIDTH_INCHES, height_inches), layout="constrained")
    plain_axes, overlay_axes = figure.subplots(1, 2, sharey=True)
    for axes in (plain_axes, overlay_axes):
        for box, image in projections:
            (_, top, left), (_, bottom, right) = box
            axes.imshow(image, cmap="gray", vmin=min_intensity, vmax=max_intensity, extent=(left, right, bottom, top))
        axes.set(xlim=(min_x, max_x), ylim=(max_y, min_y), xlabel="µm", facecolor="#555")

    line_width = 1.6 / len(projections) ** 0.25
    positions = measurements.segment_edges.graph.positions
    for is_perfused, edges in measurements.group_edges_by_perfusion().items():
        _draw_edges(overlay_axes, positions[edges], CENTERLINE_COLORS[is_perfused], line_width)
    return _render_png(figure)


def plot_time_courses(animals: pd.DataFrame, columns: Sequence[str]) -> bytes:
    """Plot each of `columns` by day as a PNG: a point for each animal, and each group's mean ± SEM."""
    row_count = math.ceil(len(columns) / TIME_COURSE_COLUMN_COUNT)
    figure = Figure((FIGURE_WIDTH_INCHES, 2.8 * row_count + 0.5), layout="constrained")
    legend_lines = {}
    for plot_number, column in enumerate(columns, start=1):
        axes = figure.add_subplot(row_count, TIME_COURSE_COLUMN_COUNT, plot_number)
        axes.set(xlabel="day", ylabel=format_column_name(column))
        for group, group_animals in animals.groupby("group"):
            statistics = group_animals.groupby("day")[column].agg(["mean", "sem"])
            mean_line = axes.errorbar(statistics.index, statistics["mean"], statistics["sem"], fmt="-_", capsize=3)[0]
            axes.plot(group_animals["day"], group_animals[column], ".", color=mean_line.get_color(), alpha=0.5)
            legend_lines[f"{group} (n = {group_animals['animal'].nunique()})"] = mean_line
    legend = figure.legend(list(legend_lines.values()), list(legend_lines), loc="outside upper center", ncols=4)
    for text in legend.get_texts():
        text.set_parse_math(False)  # a group's name may contain $
    return _render_png(figure)


def _compute_histogram_range(column_values: pd.Series) -> tuple[float, float] | None:
    """Return a range of width 1 if `column_values` are equal within rounding error; otherwise return None."""
    if column_values.empty or not np.isclose(column_values.min(), column_values.max(), rtol=1e-9, atol=1e-12):
        return None
    return column_values.min() - 0.5, column_values.max() + 0.5


def _draw_edges(axes: Axes, edge_positions: np.ndarray, color: str, line_width: float) -> None:
    """Draw (E, 2, 3) `edge_positions`, projected along Z."""
    # A point of NaN after each edge separates it from the next.
    separated_positions = np.pad(edge_positions, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan)
    for start in range(0, len(separated_positions), MAX_PATH_EDGE_COUNT):
        _, y, x = separated_positions[start : start + MAX_PATH_EDGE_COUNT].reshape(-1, 3).T
        axes.plot(x, y, color=color, linewidth=line_width)


def _render_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return buffer.getvalue()
