"""Trace a vessel between two points."""

from functools import cache

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from ..errors import InputError
from ..graph.graph import Graph
from ..image.grid import Grid
from ..image.probability_maps import MAX_MAP_VALUE, ProbabilityMaps
from ..tracing.map_sampling import sample_volume
from ..tracing.refinement import smooth_centerlines
from .edge_samples import EdgeSampleIndex
from .geometry import MIN_DISTANCE_UM, compute_point_bounds, expand_box
from .image_context import ImageContext
from .path_search import find_minimum_cost_path
from .picking import Ray

MAX_PATH_DISTANCE_PIXELS = 800
MIN_PATH_DISTANCE_VOXELS = 0.25
NODE_DISTANCE_VOXELS = 2

# Most vessels are nearly straight, so a narrow box is searched first. The fractions are of the endpoints' distance.
NARROW_MARGIN_FRACTION = 0.1
WIDE_MARGIN_FRACTION = 0.6
MAX_WIDE_MARGIN_VOXELS = 60
SEARCH_PADDING_VOXELS = 10
SEARCH_SLACK_GRID_VOXELS = 4  # of the downsampled grid, along its coarsest axis

# The cost per µm is (scale / (offset + vesselness)) ** exponent. These values keep it above 1, as A* requires.
COST_SCALE = 1.2
COST_OFFSET = 0.08
COST_EXPONENT = 1.5
MAX_VESSELNESS = 1.1

MIN_SIGNAL_VESSELNESS = 0.04
SIGNAL_FILTER_SIZE = 11  # voxels of the path
MIN_SIGNAL_FRACTION = 0.3  # of the path; with less, the entire path is straight
MAX_SIGNAL_DISTANCE_VOXELS = 3  # a node further from a voxel with signal is not recentered

OVERLAP_DISTANCE_RADII = 0.5  # plus a voxel
MAX_OVERLAP_LENGTH_RADII = 4  # enough to leave a vessel or to cross it

DEPTH_WINDOW_SIZE = 9  # samples along a ray; odd
DEPTH_TIE_BREAK_WEIGHT = 1e-6  # per sample from the ray's midpoint


def trace_path(image_context: ImageContext, endpoints: Graph, is_fixed: tuple[bool, bool]) -> Graph:
    """Trace the vessel between two points. The path is straight where there is no signal.

    Parameters
    ----------
    image_context : ImageContext
    endpoints : Graph
        Two nodes. Their radii are interpolated where none can be measured.
    is_fixed : (bool, bool)
        Whether each endpoint keeps its position, instead of moving to the vessel's center.

    Returns
    -------
    Graph
        A chain of nodes in order, inside the image.

    Raises
    ------
    InputError
        If the endpoints coincide, or are more than `MAX_PATH_DISTANCE_PIXELS` apart.
    """
    voxel_um = image_context.mean_voxel_size
    distance_um = float(np.linalg.norm(np.subtract(*endpoints.positions)))
    max_distance_um = MAX_PATH_DISTANCE_PIXELS * image_context.grid.spacing[2]
    if distance_um > max_distance_um:
        raise InputError(
            f"The endpoints are too far apart: {distance_um:.0f} µm, and the limit is {max_distance_um:.0f} µm."
            " Click along the vessel in shorter steps."
        )
    if distance_um < MIN_PATH_DISTANCE_VOXELS * voxel_um:
        raise InputError("Click on a second point, further along the vessel.")

    wide_margin_um = min(WIDE_MARGIN_FRACTION * distance_um, MAX_WIDE_MARGIN_VOXELS * voxel_um)
    for margin_um in (NARROW_MARGIN_FRACTION * distance_um, wide_margin_um):
        grid, voxel_indices, has_signal = _search_path(image_context, endpoints.positions, margin_um)
        if has_signal.all():
            break
    # Omitting the voxels without signal makes those parts of the path straight.
    has_signal &= has_signal.mean() > MIN_SIGNAL_FRACTION
    waypoints = grid.to_position(voxel_indices[1:-1][has_signal[1:-1]])
    vertices = np.concatenate([endpoints.positions[:1], waypoints, endpoints.positions[1:]])
    path = smooth_centerlines(_resample_polyline(vertices, endpoints.radii, voxel_um), voxel_um)

    signal_distances = KDTree(waypoints).query(path.positions)[0]
    is_movable = signal_distances < MAX_SIGNAL_DISTANCE_VOXELS * voxel_um + max(grid.spacing)
    is_movable[[0, -1]] &= ~np.array(is_fixed)
    path = image_context.recenter_nodes(path, is_movable)
    corner_indices = np.array([(0, 0, 0), np.subtract(image_context.grid.shape, 1)])
    return path.replace(positions=path.positions.clip(*image_context.grid.to_position(corner_indices)))


def validate_no_overlap(graph: Graph, path: Graph, voxel_um: float) -> Graph:
    """Check that `path` duplicates no vessel of `graph`.

    Returns
    -------
    Graph
        `path`; or a straight path if all of it follows existing vessels, which happens where there is no other signal.

    Raises
    ------
    InputError
        If a part of the result runs inside a vessel of `graph`.
    """
    is_overlapping = _find_overlapping_nodes(graph, path, voxel_um)
    if is_overlapping.all():
        path = _resample_polyline(path.positions[[0, -1]], path.radii[[0, -1]], voxel_um)
        is_overlapping = _find_overlapping_nodes(graph, path, voxel_um)
    if is_overlapping.any():
        raise InputError("That would run along a vessel that is traced already. Start where the new one leaves it.")
    return path


def locate_click(image_context: ImageContext, ray: Ray) -> np.ndarray:
    """Return the (3,) position in µm of a click that hits no edge.

    In 2D it is on the displayed plane. In 3D it is the point of maximum vesselness along `ray`.

    Raises
    ------
    InputError
        If `ray` misses the image.
    """
    voxel_um = image_context.mean_voxel_size
    lower_corner, upper_corner = image_context.grid.bounds
    max_depth_um = (
        0 if ray.is_2d else np.linalg.norm(upper_corner - lower_corner) + np.linalg.norm(ray.origin - lower_corner)
    )
    depths = np.arange(-max_depth_um, max_depth_um + MIN_DISTANCE_UM, voxel_um)
    points = ray.origin + depths[:, None] * ray.direction
    points = points[((points >= lower_corner) & (points <= upper_corner)).all(axis=1)]
    if not len(points):
        raise InputError("Click inside the image.")
    if len(points) == 1:
        return points[0]

    box = expand_box(compute_point_bounds(points), SEARCH_PADDING_VOXELS * voxel_um)
    grid, vesselness = image_context.compute_vesselness(box)
    # Smoothing moves the maximum of a hollow vessel from its wall to its center.
    half_window = DEPTH_WINDOW_SIZE // 2
    scores = np.convolve(sample_volume(vesselness, grid, points), np.hanning(DEPTH_WINDOW_SIZE), mode="full")
    scores = scores[half_window:-half_window]
    midpoint_distances = np.abs(np.arange(len(points)) - len(points) / 2)
    return points[(scores - DEPTH_TIE_BREAK_WEIGHT * midpoint_distances).argmax()]


@cache
def compile_kernels() -> None:
    """Compile the kernels of `trace_path`, so that the user's first connection is not delayed."""
    grid = Grid((3, 9, 30), (1.0, 1.0, 1.0))
    volume = np.full(grid.shape, MAX_MAP_VALUE, np.uint8)
    image_context = ImageContext(volume, grid, ProbabilityMaps(grid, volume, volume, volume, volume))
    trace_path(image_context, Graph([(1, 4, 2), (1, 4, 27)], (2, 2)), is_fixed=(True, True))


def _search_path(
    image_context: ImageContext, endpoints: np.ndarray, margin_um: float
) -> tuple[Grid, np.ndarray, np.ndarray]:
    """Find the minimum-cost path between (2, 3) `endpoints`, in their bounding box expanded by `margin_um`.

    Return the search grid, the path's voxel indices, and the mask of the path voxels above `MIN_SIGNAL_VESSELNESS`.
    """
    padding_um = SEARCH_PADDING_VOXELS * image_context.mean_voxel_size
    box = expand_box(compute_point_bounds(endpoints), margin_um + padding_um)
    grid, vesselness = image_context.compute_vesselness(box)
    start, goal = grid.to_index(endpoints).round().clip(0, np.subtract(grid.shape, 1)).astype(int)
    cost = (COST_SCALE / (COST_OFFSET + vesselness.clip(0, MAX_VESSELNESS))) ** COST_EXPONENT
    slack_um = padding_um + SEARCH_SLACK_GRID_VOXELS * max(grid.spacing)
    voxel_indices = find_minimum_cost_path(cost, np.array(grid.spacing), start, goal, slack_um)
    path_vesselness = ndimage.median_filter(vesselness[tuple(voxel_indices.T)], SIGNAL_FILTER_SIZE, mode="nearest")
    return grid, voxel_indices, path_vesselness > MIN_SIGNAL_VESSELNESS


def _find_overlapping_nodes(graph: Graph, path: Graph, voxel_um: float) -> np.ndarray:
    """Return the mask of the `path` nodes that overlap `graph` for more than `MAX_OVERLAP_LENGTH_RADII`."""
    if not len(graph.edges):
        return np.zeros(len(path), bool)
    samples = EdgeSampleIndex(graph, voxel_um)
    distances, sample_indices = samples.query_nearest(path.positions)
    radii = samples.points.radii[sample_indices[:, 0]]
    is_inside = distances[:, 0] < OVERLAP_DISTANCE_RADII * radii + voxel_um
    overlap_graph = path.replace(edges=path.edges[is_inside[path.edges].all(axis=1)])
    labels = overlap_graph.component_labels
    overlap_lengths = np.bincount(labels[overlap_graph.edges[:, 0]], overlap_graph.edge_lengths, len(path))
    return overlap_lengths[labels] > MAX_OVERLAP_LENGTH_RADII * (radii + voxel_um)


def _resample_polyline(vertices: np.ndarray, end_radii: np.ndarray, voxel_um: float) -> Graph:
    """Make a chain of at least three equidistant nodes along (N, 3) `vertices`, with linearly interpolated radii."""
    arc_lengths = np.cumsum([0, *np.linalg.norm(np.diff(vertices, axis=0), axis=1)])
    edge_count = max(round(arc_lengths[-1] / (NODE_DISTANCE_VOXELS * voxel_um)), 2)
    node_count = edge_count + 1
    node_arc_lengths = np.linspace(0, arc_lengths[-1], node_count)
    positions = np.column_stack([np.interp(node_arc_lengths, arc_lengths, coordinates) for coordinates in vertices.T])
    radii = np.linspace(end_radii[0], end_radii[1], node_count)
    edges = np.arange(edge_count)[:, None] + (0, 1)
    return Graph(positions, radii, edges, {"confidence": np.ones(node_count)})
