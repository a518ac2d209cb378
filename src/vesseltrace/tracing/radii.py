"""Measure each node's radius by casting rays perpendicular to its centerline.

A ray stops where it leaves the lumen, or at the wall between two vessels that touch.
"""

from functools import partial

import numpy as np

from ..graph.graph import Graph
from ..graph.segments import Segments
from ..utils.jit import njit
from ..utils.parallel import map_chunks
from .map_sampling import MapBlock, interpolate_trilinear
from .refinement import MIN_VECTOR_NORM, compute_tangents, smooth_along_segments

DIAMETER_COUNT = 8  # pairs of opposite rays at each node
# Junctions, touching vessels and axial blur all lengthen rays, so a low quantile is less biased than the median.
DIAMETER_QUANTILE = 0.3
RAY_STEP_PIXELS = 0.6
MIN_RADIUS_STEPS = 0.5
AXIAL_CORRECTION_PLANES = 0.5  # a vessel may extend this far beyond the last plane that shows it
NEAR_VERTICAL = (1, 1e-6, 0)  # tilted, so that its cross product with a vertical tangent is not 0

SURFACE_LUMEN_RATIO = 0.5  # the lumen value at the surface over that at the node
MIN_LUMEN_DECREASE = 1e-6  # prevents division by 0
MIN_WALL_PROMINENCE = 60  # a wall's peak above the wall value at the node, out of 255
MAX_WALL_DECAY_RATIO = 0.6  # a ray has crossed a wall when the value falls below this fraction of the peak

JUNCTION_EXCLUSION_RADII = 1.2  # rays this close to a junction measure the other vessel
MEDIAN_HALF_WINDOW_NODES = 4
SMOOTHING_ITERATION_COUNT = 4
MIN_NODES_PER_THREAD = 500


def measure_radii(graph: Graph, block: MapBlock) -> Graph:
    """Measure the radius at each node, and smooth it along the segments.

    Parameters
    ----------
    graph : Graph
        Its radii are ignored.
    block : MapBlock
        The lumen and wall maps around `graph`.

    Returns
    -------
    Graph
        A copy with the new radii in µm.
    """
    spacing = np.array(block.grid.spacing)
    tangents = compute_tangents(graph)
    tangents[~tangents.any(axis=1)] = (1, 0, 0)
    horizontal_normals = np.cross(tangents, NEAR_VERTICAL)
    horizontal_normals /= np.linalg.norm(horizontal_normals, axis=1, keepdims=True).clip(MIN_VECTOR_NORM)
    vertical_normals = np.cross(tangents, horizontal_normals)

    step_um = RAY_STEP_PIXELS * spacing[1:].min()
    # Multiplied by a ray's squared z step in voxels, this gives the correction in steps.
    axial_correction = AXIAL_CORRECTION_PLANES * max(spacing[0] - spacing[2], 0) * spacing[0] ** 2 / step_um**3
    radii_in_steps = map_chunks(
        partial(_cast_rays, block.lumen, block.wall, axial_correction),
        block.grid.to_index(graph.positions),
        horizontal_normals * step_um / spacing,
        vertical_normals * step_um / spacing,
        min_chunk_size=MIN_NODES_PER_THREAD,
    )
    radii = step_um * radii_in_steps.clip(MIN_RADIUS_STEPS)
    segments = Segments(graph)
    radii = _median_filter_radii(radii, graph.degrees, segments.nodes, segments.starts, segments.arc_lengths)
    return graph.replace(radii=smooth_along_segments(graph, radii[:, None], SMOOTHING_ITERATION_COUNT)[:, 0])


@njit(cache=True, nogil=True)
def _cast_rays(
    lumen: np.ndarray,
    wall: np.ndarray,
    axial_correction: float,
    origins: np.ndarray,
    horizontal_steps: np.ndarray,
    vertical_steps: np.ndarray,
) -> np.ndarray:
    """Compute the radius in steps at each of the (N, 3) `origins`. Origins and steps are in voxels."""
    radii = np.empty(len(origins))
    estimates = np.empty(DIAMETER_COUNT)
    rotations = [(np.cos(angle), np.sin(angle)) for angle in np.arange(DIAMETER_COUNT) * np.pi / DIAMETER_COUNT]
    for node in range(len(origins)):
        origin = (origins[node, 0], origins[node, 1], origins[node, 2])
        estimate_count = 0
        max_ray_length = 0.0
        for cosine, sine in rotations:
            step_z = cosine * horizontal_steps[node, 0] + sine * vertical_steps[node, 0]
            step_y = cosine * horizontal_steps[node, 1] + sine * vertical_steps[node, 1]
            step_x = cosine * horizontal_steps[node, 2] + sine * vertical_steps[node, 2]
            forward_length = _measure_ray_length(lumen, wall, origin, step_z, step_y, step_x)
            backward_length = _measure_ray_length(lumen, wall, origin, -step_z, -step_y, -step_x)
            max_ray_length = max(max_ray_length, abs(forward_length), abs(backward_length))
            if forward_length > 0 and backward_length > 0:
                radius = (forward_length + backward_length) / 2
            else:
                radius = max(forward_length, backward_length)
            if radius > 0:
                estimates[estimate_count] = radius + axial_correction * step_z * step_z
                estimate_count += 1
        if estimate_count:
            radii[node] = _select_order_statistic(estimates[:estimate_count], int(DIAMETER_QUANTILE * estimate_count))
        else:
            radii[node] = max_ray_length
    return radii


@njit(cache=True, nogil=True)
def _measure_ray_length(
    lumen: np.ndarray, wall: np.ndarray, origin: tuple[float, float, float], step_z: float, step_y: float, step_x: float
) -> float:
    """Return the distance in steps from `origin` to the vessel's surface, negated if the ray exits the volume."""
    z, y, x = origin
    previous_lumen_value = interpolate_trilinear(lumen, z, y, x)
    surface_value = SURFACE_LUMEN_RATIO * previous_lumen_value
    origin_wall_value = interpolate_trilinear(wall, z, y, x)
    peak_wall_value = 0.0
    peak_step_count = 0
    step_count = 0
    while True:
        step_count += 1
        z += step_z
        y += step_y
        x += step_x
        if min(z, y, x) < -0.5 or max(z - lumen.shape[0], y - lumen.shape[1], x - lumen.shape[2]) > -0.5:
            return -step_count
        lumen_value = interpolate_trilinear(lumen, z, y, x)
        if lumen_value <= surface_value:
            lumen_decrease = max(previous_lumen_value - lumen_value, MIN_LUMEN_DECREASE)
            return step_count - (surface_value - lumen_value) / lumen_decrease
        wall_value = interpolate_trilinear(wall, z, y, x)
        if wall_value > peak_wall_value:
            peak_wall_value = wall_value
            peak_step_count = step_count
        elif (
            peak_wall_value > origin_wall_value + MIN_WALL_PROMINENCE
            and wall_value < MAX_WALL_DECAY_RATIO * peak_wall_value
        ):
            return peak_step_count
        previous_lumen_value = lumen_value


@njit(cache=True, nogil=True)
def _median_filter_radii(
    radii: np.ndarray, degrees: np.ndarray, nodes: np.ndarray, starts: np.ndarray, arc_lengths: np.ndarray
) -> np.ndarray:
    """Median-filter `radii` along each segment, excluding nodes within `JUNCTION_EXCLUSION_RADII` of a junction."""
    filtered_radii = np.zeros_like(radii)
    for segment_index in range(len(starts) - 1):
        start = starts[segment_index]
        stop = starts[segment_index + 1]
        segment_nodes = nodes[start:stop]
        segment_arc_lengths = arc_lengths[start:stop]
        segment_radii = radii[segment_nodes]
        start_margin = JUNCTION_EXCLUSION_RADII * segment_radii[0] if degrees[segment_nodes[0]] > 2 else 0.0
        end_margin = JUNCTION_EXCLUSION_RADII * segment_radii[-1] if degrees[segment_nodes[-1]] > 2 else 0.0
        valid_indices = np.flatnonzero(
            (segment_arc_lengths >= start_margin) & (segment_arc_lengths <= segment_arc_lengths[-1] - end_margin)
        )
        first_index = 0
        last_index = len(segment_nodes) - 1
        if len(valid_indices):
            first_index = valid_indices[0]
            last_index = valid_indices[-1]
        for index, node in enumerate(segment_nodes):
            center_index = min(max(index, first_index), last_index)
            window_start = max(center_index - MEDIAN_HALF_WINDOW_NODES, first_index)
            window_stop = min(center_index + MEDIAN_HALF_WINDOW_NODES, last_index) + 1
            window = segment_radii[window_start:window_stop]
            lower_median = _select_order_statistic(window, (len(window) - 1) // 2)
            upper_median = _select_order_statistic(window, len(window) // 2)
            # A junction gets the radius of its widest branch.
            filtered_radii[node] = max(filtered_radii[node], (lower_median + upper_median) / 2)
    return filtered_radii


@njit(cache=True, nogil=True)
def _select_order_statistic(values: np.ndarray, rank: int) -> float:
    """Return ``sorted(values)[rank]``. For short arrays, counting smaller values is faster than sorting."""
    statistic = -np.inf
    for value in values:
        smaller_count = 0
        for other_value in values:
            smaller_count += other_value < value
        statistic = max(statistic, value if smaller_count <= rank else -np.inf)
    return statistic
