"""The volume and surface of the vessels: round tubes, without their overlaps and their parts outside the tissue."""

import numpy as np
from scipy.spatial import KDTree

from ..utils.jit import njit
from ..utils.parallel import map_in_threads
from .morphometry import measure_diameters
from .segment_edges import SegmentEdges, Tubes
from .tissue import Tissue

SAMPLE_COUNT = 32  # points in an edge's volume, and as many on its surface
JUNCTION_EXTENT_RADII = 1.5  # within this, the overlap of a junction's segments is removed analytically
CHUNK_EDGE_COUNT = 8192
GOLDEN_RATIO = (1 + 5**0.5) / 2


def measure_tubes(
    segment_edges: SegmentEdges, tissue: Tissue | None, plane_thickness_um: float | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Measure the tube of each edge. The intersection of two segments is attributed to the wider segment.

    A tube has its analytic size, times the fraction of sample points that are in the tissue and in no wider tube.

    Parameters
    ----------
    segment_edges : SegmentEdges
        The E edges.
    tissue : Tissue or None
        None leaves the tubes unclipped.
    plane_thickness_um : float, optional
        For a single-plane image, in which a vessel fills the plane's thickness over its whole width.

    Returns
    -------
    volumes_um3, surfaces_um2 : (E,) ndarray
    """
    graph = segment_edges.graph
    mean_diameters, _, max_diameters = measure_diameters(segment_edges)
    radii = np.minimum(graph.radii[segment_edges.edges], max_diameters[segment_edges.segment_indices, None] / 2)
    lengths = segment_edges.measure_length_within_margins(_measure_junction_overlaps(segment_edges, mean_diameters))
    volumes, surfaces = _compute_analytic_sizes(radii, lengths, plane_thickness_um)
    if not len(lengths):
        return volumes, surfaces

    tubes = Tubes(graph.positions[segment_edges.edges], radii)
    width_ranks = np.argsort(-mean_diameters.round(6), kind="stable").argsort()[segment_edges.segment_indices]
    is_single_plane = bool(plane_thickness_um)
    is_at_border = _find_border_tubes(tubes, tissue, is_single_plane)
    centroid = segment_edges.midpoints.mean(axis=0)
    overlap_index = _OverlapIndex(tubes, width_ranks, _label_junctions(segment_edges))

    def clip_chunk(chunk_indices: np.ndarray) -> None:
        narrower_indices, wider_indices = overlap_index.find_pairs(chunk_indices).T
        rows = np.union1d(chunk_indices[is_at_border[chunk_indices]], narrower_indices)
        points = _sample_tubes(tubes[rows], rows, centroid, is_single_plane)
        is_counted = np.ones(points.shape[:2], bool)
        if tissue:
            border_points = points[is_at_border[rows]].reshape(-1, 3)
            is_counted[is_at_border[rows]] = tissue.contains(border_points).reshape(-1, 2 * SAMPLE_COUNT)
        wider_tubes = tubes[wider_indices]
        point_rows = rows.searchsorted(narrower_indices)
        _clear_covered_points(points, point_rows, wider_tubes.positions, wider_tubes.radii, is_counted)
        volumes[rows] *= is_counted[:, :SAMPLE_COUNT].mean(axis=1)
        surfaces[rows] *= is_counted[:, SAMPLE_COUNT:].mean(axis=1)

    map_in_threads(clip_chunk, overlap_index.list_chunks())
    # At a volume fraction near 1, sampling and approximation errors can make the sum exceed the tissue volume.
    if tissue and volumes.sum() > tissue.volume_um3:
        volumes *= tissue.volume_um3 / volumes.sum() * (1 - 1e-12)
    return volumes, surfaces


def _compute_analytic_sizes(
    radii: np.ndarray, lengths: np.ndarray, plane_thickness_um: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (E,) volumes and lateral surfaces of truncated cones, or of prisms in a single plane."""
    start_radii, end_radii = radii.T
    if plane_thickness_um:
        volumes = (start_radii + end_radii) * lengths * plane_thickness_um
        surfaces = 2 * lengths * plane_thickness_um
    else:
        volumes = np.pi / 3 * (start_radii**2 + start_radii * end_radii + end_radii**2) * lengths
        surfaces = np.pi * (start_radii + end_radii) * lengths
    return volumes, surfaces


def _measure_junction_overlaps(segment_edges: SegmentEdges, diameters: np.ndarray) -> np.ndarray:
    """Return the (S, 2) lengths in µm at the segments' ends that lie within a junction's two widest vessels."""
    end_nodes = segment_edges.segments.end_nodes.ravel()
    order = np.lexsort((-diameters.repeat(2).round(6), end_nodes))
    sorted_nodes = end_nodes[order]
    width_ranks = np.empty(len(end_nodes), int)
    width_ranks[order] = np.arange(len(end_nodes)) - sorted_nodes.searchsorted(sorted_nodes)
    return (segment_edges.graph.radii[end_nodes] * (width_ranks >= 2)).reshape(-1, 2)


def _label_junctions(segment_edges: SegmentEdges) -> np.ndarray:
    """Return (E, 2) labels for the two ends of each edge's segment.

    A label is the junction's node index if the edge is within `JUNCTION_EXTENT_RADII`, else a unique negative integer.
    """
    graph = segment_edges.graph
    segment_lengths = segment_edges.segments.lengths[segment_edges.segment_indices]
    remaining_lengths = segment_lengths - segment_edges.arc_lengths - segment_edges.lengths
    end_distances = np.column_stack([segment_edges.arc_lengths, remaining_lengths])
    end_nodes = segment_edges.segments.end_nodes[segment_edges.segment_indices]
    is_in_junction = (graph.degrees[end_nodes] > 2) & (end_distances < JUNCTION_EXTENT_RADII * graph.radii[end_nodes])
    unique_labels = -1 - np.arange(end_nodes.size).reshape(-1, 2)
    return np.where(is_in_junction, end_nodes, unique_labels)


def _compute_bounding_radii(tubes: Tubes) -> np.ndarray:
    """Return the (E,) radii in µm of the spheres around the midpoints that contain the tubes."""
    half_lengths = np.linalg.norm(tubes.vectors, axis=1) / 2
    return np.hypot(half_lengths, tubes.radii.max(axis=1))


def _find_border_tubes(tubes: Tubes, tissue: Tissue | None, is_single_plane: bool) -> np.ndarray:
    """Return the (E,) mask of the tubes that may extend outside the tissue."""
    if not tissue:
        return np.zeros(len(tubes), bool)
    centers = tubes.midpoints
    # Along an axis, an oblique border is farther away than along its normal.
    probe_distances = np.sqrt(2) * _compute_bounding_radii(tubes)[:, None]
    is_interior = tissue.contains(centers)
    unit_vectors = np.eye(3)[1:] if is_single_plane else np.eye(3)
    for direction in (*unit_vectors, *-unit_vectors):
        is_interior[is_interior] = tissue.contains(centers[is_interior] + direction * probe_distances[is_interior])
    return ~is_interior


class _OverlapIndex:
    """A spatial index of tubes, grouped by size so that one wide vessel does not increase every search radius."""

    def __init__(self, tubes: Tubes, width_ranks: np.ndarray, junction_labels: np.ndarray) -> None:
        self._width_ranks = width_ranks  # 0 for the widest segment
        self._junction_labels = junction_labels
        self._centers = tubes.midpoints
        self._radii = _compute_bounding_radii(tubes)
        self._groups = []
        size_classes = np.log2(self._radii.clip(1e-3)) // 1
        for size_class in np.unique(size_classes):
            rows = np.flatnonzero(size_classes == size_class)
            self._groups.append((rows, KDTree(self._centers[rows], balanced_tree=False), self._radii[rows].max()))

    def list_chunks(self) -> list[np.ndarray]:
        """Partition the tube indices into chunks of similar size and position."""
        return [
            rows[tree.indices[start : start + CHUNK_EDGE_COUNT]]
            for rows, tree, _ in self._groups
            for start in range(0, len(rows), CHUNK_EDGE_COUNT)
        ]

    def find_pairs(self, chunk_indices: np.ndarray) -> np.ndarray:
        """Return (P, 2) index pairs of a tube in `chunk_indices` and a wider tube that may overlap it.

        Pairs of tubes in the same junction are excluded.
        """
        chunk_tree = KDTree(self._centers[chunk_indices], balanced_tree=False)
        chunk_radius = self._radii[chunk_indices].max()
        group_pairs = []
        for rows, tree, group_radius in self._groups:
            matches = chunk_tree.sparse_distance_matrix(tree, chunk_radius + group_radius, output_type="ndarray")
            first_indices = chunk_indices[matches["i"]]
            second_indices = rows[matches["j"]]
            is_close = matches["v"] < self._radii[first_indices] + self._radii[second_indices]
            is_candidate = is_close & (self._width_ranks[second_indices] < self._width_ranks[first_indices])
            group_pairs.append(np.column_stack([first_indices[is_candidate], second_indices[is_candidate]]))
        pairs = np.concatenate(group_pairs)
        first_labels, second_labels = self._junction_labels[pairs.T]
        has_common_junction = (first_labels[:, :, None] == second_labels[:, None]).any(axis=(1, 2))
        return pairs[~has_common_junction]


def _sample_tubes(tubes: Tubes, seeds: np.ndarray, centroid: np.ndarray, is_single_plane: bool) -> np.ndarray:
    """Distribute SAMPLE_COUNT points in each tube, then as many on its surface, as (E, 2 * SAMPLE_COUNT, 3).

    Each tube shifts the low-discrepancy sequence by its seed, so that the errors along a vessel cancel.
    """
    starts = tubes.positions[:, 0]
    vectors = tubes.vectors
    # Orienting the pattern by the graph's centroid makes the result invariant to rotation.
    first_normals = np.cross(vectors, (1, 0, 0) if is_single_plane else starts - centroid)
    is_degenerate = np.linalg.norm(first_normals, axis=1) < 1e-6
    first_normals[is_degenerate] = np.cross(vectors[is_degenerate], (1, np.e, np.pi))
    normals = np.stack([first_normals, np.cross(vectors, first_normals)], axis=1)
    normals /= np.linalg.norm(normals, axis=2, keepdims=True).clip(1e-30)

    sample_indices = np.arange(SAMPLE_COUNT)
    radial_shifts, axial_shifts, angular_shifts = np.outer(seeds, np.sqrt([2, 3, 7])).T[..., None] % 1
    strata = (sample_indices + radial_shifts) / SAMPLE_COUNT
    axial_fractions = np.tile((sample_indices * np.sqrt(2) + axial_shifts) % 1, 2)
    if is_single_plane:
        lateral_offsets = np.hstack([2 * strata - 1, np.sign(strata - 0.5)])
        offsets = np.stack([lateral_offsets, np.zeros_like(lateral_offsets)], axis=2)
    else:
        angles = 2 * np.pi * np.hstack([sample_indices * GOLDEN_RATIO + angular_shifts, strata])
        radial_fractions = np.hstack([np.sqrt(strata), np.ones_like(strata)])
        offsets = radial_fractions[..., None] * np.stack([np.cos(angles), np.sin(angles)], axis=2)
    radii = tubes.radii[:, :1] + axial_fractions * (tubes.radii[:, 1:] - tubes.radii[:, :1])
    return starts[:, None] + axial_fractions[..., None] * vectors[:, None] + (radii[..., None] * offsets) @ normals


@njit(cache=True, nogil=True)
def _clear_covered_points(
    points: np.ndarray, rows: np.ndarray, positions: np.ndarray, radii: np.ndarray, is_counted: np.ndarray
) -> None:
    """Clear `is_counted` for the points of `points[rows[i]]` that are in the tube of `positions[i]` and `radii[i]`."""
    for index in range(len(rows)):
        row = rows[index]
        start = positions[index, 0]
        dz = positions[index, 1, 0] - start[0]
        dy = positions[index, 1, 1] - start[1]
        dx = positions[index, 1, 2] - start[2]
        squared_length = max(dz * dz + dy * dy + dx * dx, 1e-18)
        for column in range(points.shape[1]):
            z = points[row, column, 0] - start[0]
            y = points[row, column, 1] - start[1]
            x = points[row, column, 2] - start[2]
            fraction = (z * dz + y * dy + x * dx) / squared_length
            radius = radii[index, 0] + fraction * (radii[index, 1] - radii[index, 0]) + 1e-6
            squared_axis_distance = z * z + y * y + x * x - fraction * fraction * squared_length
            if 0 <= fraction < 1 and squared_axis_distance < radius * radius:
                is_counted[row, column] = False
