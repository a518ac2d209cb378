"""Rasterize a graph on a grid: the signed distance to its tubes, and a ridge along its centerlines."""

from typing import NamedTuple

import numpy as np

from ..image.grid import Grid
from ..utils.jit import njit
from .graph import Graph

# The columns of the kernel's node table, after z, y and x.
RADIUS, OVAL, LOBED, TWIST, ASPECT = range(3, 8)

RIDGE_TRUNCATION_SIGMAS = 3.3  # the Gaussian is about 1/255 there
MIN_SQUARED_LENGTH = 1e-9  # prevents division by the length of a degenerate edge
EPSILON = 1e-6


class Surface(NamedTuple):
    """The surface of a graph's tubes, as two (Z, Y, X) fields.

    Attributes
    ----------
    distance : ndarray of float32
        The distance in µm to the nearest vessel's surface, negative inside, and truncated at a maximum.
    node_indices : ndarray of int32
        A node of the nearest edge; 0 where the distance is truncated.
    """

    distance: np.ndarray
    node_indices: np.ndarray


def compute_signed_distance(
    graph: Graph, grid: Grid, max_distance_um: float, shifts: np.ndarray | None = None
) -> Surface:
    """Compute the signed distance from each voxel to the surface of the graph's tubes.

    Parameters
    ----------
    graph : Graph
        Optional node attributes shape the cross-section. ``oval`` and ``lobed`` are the amplitudes of two and three
        lobes, as fractions of the radius, and ``twist`` is the lobes' angle from the vertical in radians. ``aspect``
        is the width over the height of an elliptical cross-section, whose half-width is then the radius.
    grid : Grid
        The output grid.
    max_distance_um : float
        Larger distances are truncated to this.
    shifts : (Z, 2) ndarray, optional
        The (y, x) translation of each plane's contents in µm.

    Returns
    -------
    Surface
    """
    lobe_columns = [graph.attributes.get(name, np.zeros(len(graph))) for name in ("oval", "lobed", "twist")]
    aspect_ratios = graph.attributes.get("aspect", np.ones(len(graph)))
    node_table = np.column_stack([graph.positions - grid.origin, graph.radii, *lobe_columns, aspect_ratios])
    if shifts is None:
        shifts = np.zeros((grid.shape[0], 2))
    surface = Surface(np.full(grid.shape, max_distance_um, np.float32), np.zeros(grid.shape, np.int32))
    _rasterize_tubes(
        node_table.astype(np.float32),
        graph.edges,
        np.array(grid.spacing, np.float32),
        max_distance_um,
        shifts.astype(np.float32),
        surface.distance,
        surface.node_indices,
    )
    return surface


def render_centerline_ridge(graph: Graph, grid: Grid, sigmas_um: np.ndarray) -> np.ndarray:
    """Render a Gaussian profile around the centerlines.

    Parameters
    ----------
    graph : Graph
        The centerlines.
    grid : Grid
        The output grid.
    sigmas_um : (N, 3) ndarray
        The standard deviation along z, y and x at each node. An edge uses the smaller of its nodes' values.

    Returns
    -------
    (Z, Y, X) ndarray of float32
        1 on the centerlines.
    """
    squared_distances = np.full(grid.shape, np.inf, np.float32)
    spacing = np.array(grid.spacing, float)
    _rasterize_centerlines(graph.positions - grid.origin, sigmas_um, graph.edges, spacing, squared_distances)
    return np.exp(-0.5 * squared_distances)


@njit(cache=True)
def _get_index_range(start_um: float, end_um: float, margin_um: float, voxel_size_um: float, voxel_count: int) -> range:
    """Return the indices along one axis that are within `margin_um` of an interval, given in either order."""
    first_index = int(np.ceil((min(start_um, end_um) - margin_um) / voxel_size_um))
    last_index = int((max(start_um, end_um) + margin_um) / voxel_size_um)
    return range(max(first_index, 0), min(last_index + 1, voxel_count))


@njit(cache=True, fastmath=True)
def _rasterize_tubes(
    node_table: np.ndarray,
    edges: np.ndarray,
    spacing: np.ndarray,
    max_distance_um: float,
    shifts: np.ndarray,
    distances: np.ndarray,
    nearest_nodes: np.ndarray,
) -> None:
    """Update `distances` in place to the minimum signed distance to the tubes of `edges`.

    `nearest_nodes` receives the end node of the nearest edge.
    """
    for start_node, end_node in edges:
        start_row = node_table[start_node]
        end_row = node_table[end_node]
        aspect = start_row[ASPECT] if start_row[RADIUS] > end_row[RADIUS] else end_row[ASPECT]
        # Distances are measured in a space that is stretched along z until the cross-section is circular.
        edge_z = (end_row[0] - start_row[0]) * aspect
        edge_y = end_row[1] - start_row[1]
        edge_x = end_row[2] - start_row[2]
        squared_length = max(edge_z * edge_z + edge_y * edge_y + edge_x * edge_x, MIN_SQUARED_LENGTH)
        oval = start_row[OVAL]
        lobed = start_row[LOBED]
        twist = start_row[TWIST]
        horizontal_normal = np.array([0.0, edge_x + EPSILON, -edge_y])
        horizontal_normal /= np.sqrt((horizontal_normal**2).sum())
        vertical_normal = np.cross(np.array([edge_z, edge_y, edge_x]) / np.sqrt(squared_length), horizontal_normal)
        lobe_direction = np.cos(twist) * vertical_normal + np.sin(twist) * horizontal_normal
        lobe_z = lobe_direction[0]
        lobe_y = lobe_direction[1]
        lobe_x = lobe_direction[2]
        half_width = max(start_row[RADIUS], end_row[RADIUS]) * (1 + abs(oval) + abs(lobed))
        lateral_margin = half_width + max_distance_um
        axial_margin = half_width / aspect + max_distance_um
        for plane in _get_index_range(start_row[0], end_row[0], axial_margin, spacing[0], distances.shape[0]):
            z = (plane * spacing[0] - start_row[0]) * aspect
            start_y = start_row[1] + shifts[plane, 0]
            start_x = start_row[2] + shifts[plane, 1]
            column_indices = _get_index_range(start_x, start_x + edge_x, lateral_margin, spacing[2], distances.shape[2])
            for row in _get_index_range(start_y, start_y + edge_y, lateral_margin, spacing[1], distances.shape[1]):
                y = row * spacing[1] - start_y
                for column in column_indices:
                    x = column * spacing[2] - start_x
                    fraction = min(max((z * edge_z + y * edge_y + x * edge_x) / squared_length, 0.0), 1.0)
                    radial_z = z - fraction * edge_z
                    radial_y = y - fraction * edge_y
                    radial_x = x - fraction * edge_x
                    axis_distance = np.sqrt(radial_z * radial_z + radial_y * radial_y + radial_x * radial_x) + EPSILON
                    cosine = (radial_z * lobe_z + radial_y * lobe_y + radial_x * lobe_x) / axis_distance
                    # The Chebyshev polynomials give cos(2 * angle) and cos(3 * angle) from `cosine`.
                    radius_factor = 1 + oval * (2 * cosine**2 - 1) + lobed * cosine * (4 * cosine**2 - 3)
                    radius = start_row[RADIUS] + fraction * (end_row[RADIUS] - start_row[RADIUS])
                    distance = axis_distance - radius * radius_factor
                    if aspect != 1:
                        squared_gradient = (radial_z * aspect) ** 2 + radial_y * radial_y + radial_x * radial_x
                        distance *= axis_distance / (np.sqrt(squared_gradient) + EPSILON)
                    if distance < distances[plane, row, column]:
                        distances[plane, row, column] = distance
                        nearest_nodes[plane, row, column] = end_node


@njit(cache=True, fastmath={"reassoc", "arcp", "contract"})
def _rasterize_centerlines(
    positions: np.ndarray, sigmas_um: np.ndarray, edges: np.ndarray, spacing: np.ndarray, squared_distances: np.ndarray
) -> None:
    """Update `squared_distances` in place to the minimum squared distance to `edges`, in standard deviations."""
    for start_node, end_node in edges:
        start_position = positions[start_node]
        end_position = positions[end_node]
        sigma = np.minimum(sigmas_um[start_node], sigmas_um[end_node])
        edge_z, edge_y, edge_x = (end_position - start_position) / sigma
        squared_length = max(edge_z * edge_z + edge_y * edge_y + edge_x * edge_x, MIN_SQUARED_LENGTH)
        margin_z = RIDGE_TRUNCATION_SIGMAS * sigma[0]
        for plane in _get_index_range(
            start_position[0], end_position[0], margin_z, spacing[0], squared_distances.shape[0]
        ):
            z = (plane * spacing[0] - start_position[0]) / sigma[0]
            margin_y = RIDGE_TRUNCATION_SIGMAS * sigma[1]
            for row in _get_index_range(
                start_position[1], end_position[1], margin_y, spacing[1], squared_distances.shape[1]
            ):
                y = (row * spacing[1] - start_position[1]) / sigma[1]
                margin_x = RIDGE_TRUNCATION_SIGMAS * sigma[2]
                for column in _get_index_range(
                    start_position[2], end_position[2], margin_x, spacing[2], squared_distances.shape[2]
                ):
                    x = (column * spacing[2] - start_position[2]) / sigma[2]
                    fraction = min(max((z * edge_z + y * edge_y + x * edge_x) / squared_length, 0.0), 1.0)
                    squared_distances[plane, row, column] = min(
                        squared_distances[plane, row, column],
                        (z - fraction * edge_z) ** 2 + (y - fraction * edge_y) ** 2 + (x - fraction * edge_x) ** 2,
                    )
