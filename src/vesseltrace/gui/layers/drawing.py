"""Convert graphs, points and boxes to colored lines."""

from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
from napari.utils.colormaps import ensure_colormap

from ...graph.graph import Graph

COLOR_BY_EDITS = "what was edited"
COLOR_BY_RADIUS = "radius"
COLOR_BY_DEPTH = "depth"
COLOR_BY_COMPONENT = "connected piece"
COLOR_BY_CONFIDENCE = "confidence"
COLOR_MODES = (COLOR_BY_EDITS, COLOR_BY_RADIUS, COLOR_BY_DEPTH, COLOR_BY_COMPONENT, COLOR_BY_CONFIDENCE)

Color = tuple[float, float, float, float]  # RGBA, from 0 to 1
YELLOW = (1, 0.9, 0, 1)
GREEN = (0.2, 1, 0.3, 1)
CYAN = (0, 1, 1, 1)
RED = (1, 0.2, 0.2, 1)
WHITE = (1, 1, 1, 1)
GRAY = (0.7, 0.7, 0.7, 0.7)

# The ends of the turbo colormap are too dark to see on an image.
COLORMAP_START = 0.12
COLORMAP_SPAN = 0.8
MIN_COLOR_RADIUS_PIXELS = 2
MAX_COLOR_RADIUS_PIXELS = 32
COMPONENT_COLOR_STEP = 0.618  # the golden ratio's fraction, which gives consecutive labels distinct colors
UNCERTAINTY_GAIN = 1.4
VALUE_RANGE_PERCENTILES = (2, 98)

CROSS_ARMS = np.array([[(0, -1, -1), (0, 1, 1)], [(0, -1, 1), (0, 1, -1)]])
TILTED_Z_AXIS = (1, 1e-6, 0)  # its cross product with an edge along z is not zero
MIN_NORMAL_LENGTH = 1e-12


class Lines(NamedTuple):
    """Straight lines: the (N, 2, 3) z, y, x of their ends in µm, and their (N, 4) RGBA colors."""

    positions_um: np.ndarray
    colors: np.ndarray


def draw_skeleton(graph: Graph, color_mode: str, depth_um: float, pixel_size_um: float) -> tuple[Lines, str]:
    """Return a line for each edge of `graph`, and a legend. The color scales are the same in every tile.

    Parameters
    ----------
    graph : Graph
    color_mode : str
        One of `COLOR_MODES`.
    depth_um : float
        The depth of the stack, which is the upper end of the depth scale.
    pixel_size_um : float
        The voxel size along x, which determines the radius scale.
    """
    positions_um = graph.positions[graph.edges]
    if color_mode == COLOR_BY_EDITS:
        is_edited = (graph.attributes["edited"][graph.edges] > 0).any(axis=1)
        colors = np.where(is_edited[:, None], GREEN, YELLOW)
        return Lines(positions_um, colors), "Yellow: the model's. Green: yours."
    node_values, legend = _compute_node_values(graph, color_mode, depth_um, pixel_size_um)
    return Lines(positions_um, _apply_colormap(node_values[graph.edges].mean(axis=1))), legend


def color_by_value(column: Any) -> tuple[np.ndarray, str]:
    """Return (N + 1, 4) colors for a pandas column of N rows, and a legend.

    Index 0 is for vessels that are in no row. It is gray, and so are missing values.
    """
    column_values = np.append(np.nan, column.to_numpy(float, na_value=np.nan))
    is_boolean = column.dtype.kind == "b"
    is_finite = np.isfinite(column_values)
    if is_boolean or not is_finite.any():
        lower_limit = 0
        upper_limit = 1
    else:
        lower_limit, upper_limit = np.percentile(column_values[is_finite], VALUE_RANGE_PERCENTILES)
    normalized_values = np.nan_to_num(column_values - lower_limit) / (upper_limit - lower_limit or 1)
    colors = np.where(is_finite[:, None], _apply_colormap(normalized_values), GRAY)
    legend = "Blue no; red yes." if is_boolean else f"Blue {lower_limit:.3g} to red {upper_limit:.3g}."
    return colors, legend


def draw_lines(positions_um: np.ndarray, color: Color) -> Lines:
    """Return the (N, 2, 3) `positions_um` as lines of one color."""
    return Lines(positions_um, np.tile(color, (len(positions_um), 1)))


def draw_crosses(points_um: np.ndarray, half_width_um: float, color: Color) -> Lines:
    """Return a diagonal cross in the y-x plane at each of the (N, 3) `points_um`."""
    positions_um = points_um[:, None, None] + half_width_um * CROSS_ARMS
    return draw_lines(positions_um.reshape(-1, 2, 3), color)


def draw_radii(graph: Graph, color: Color) -> Lines:
    """Return two wall lines for each edge, offset by its radius along its normal in the y-x plane."""
    ends_um = graph.positions[graph.edges]
    normals = np.cross(ends_um[:, 1] - ends_um[:, 0], TILTED_Z_AXIS)
    normals *= (0, 1, 1) / np.linalg.norm(normals[:, 1:], axis=1, keepdims=True).clip(MIN_NORMAL_LENGTH)
    offsets_um = graph.radii[graph.edges, None] * normals[:, None]
    return draw_lines(np.concatenate([ends_um + offsets_um, ends_um - offsets_um]), color)


def draw_box(box_um: np.ndarray, interval_um: float, color: Color) -> Lines:
    """Return the y-x outline of the (2, 3) `box_um` at its top and bottom, and every `interval_um` between them."""
    corners_um = np.array(list(product(*box_um[:, 1:].T)))
    sides_um = np.array([(start, end) for start, end in combinations(corners_um, 2) if (start == end).any()])
    min_z_um, max_z_um = box_um[:, 0]
    depths_um = np.append(np.arange(min_z_um, max_z_um, interval_um), max_z_um)
    return draw_lines(np.concatenate([np.insert(sides_um, 0, z, axis=2) for z in depths_um]), color)


def concatenate_lines(line_sets: list[Lines]) -> Lines:
    """Concatenate the positions and the colors of `line_sets`."""
    positions_um, colors = zip(*line_sets, strict=True)
    return Lines(np.concatenate(positions_um), np.concatenate(colors))


def _compute_node_values(
    graph: Graph, color_mode: str, depth_um: float, pixel_size_um: float
) -> tuple[np.ndarray, str]:
    """Return each node's position on the color scale, from 0 to 1, and the legend."""
    if color_mode == COLOR_BY_RADIUS:
        min_radius_um = MIN_COLOR_RADIUS_PIXELS * pixel_size_um
        max_radius_um = MAX_COLOR_RADIUS_PIXELS * pixel_size_um
        log_radii = np.log(graph.radii.clip(min_radius_um) / min_radius_um)
        log_range = np.log(MAX_COLOR_RADIUS_PIXELS / MIN_COLOR_RADIUS_PIXELS)
        return log_radii / log_range, f"Blue {min_radius_um:.2g} to red {max_radius_um:.3g} µm."
    if color_mode == COLOR_BY_DEPTH:
        return graph.positions[:, 0] / depth_um, f"Blue 0 to red {depth_um:.0f} µm."
    if color_mode == COLOR_BY_COMPONENT:
        return graph.component_labels * COMPONENT_COLOR_STEP % 1, "A colour for each piece, within this tile."
    if color_mode == COLOR_BY_CONFIDENCE:
        return UNCERTAINTY_GAIN * (1 - graph.attributes["confidence"]), "Blue is sure; red is doubtful."
    raise ValueError(f"color_mode must be one of {COLOR_MODES}, got {color_mode!r}.")


def _apply_colormap(normalized_values: np.ndarray) -> np.ndarray:
    """Map (N,) values to (N, 4) colors, from blue at 0 to red at 1."""
    return ensure_colormap("turbo").map(COLORMAP_START + COLORMAP_SPAN * normalized_values.clip(0, 1))
