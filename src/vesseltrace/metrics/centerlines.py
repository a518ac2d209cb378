"""Score the centerlines and the topology of a graph against the ground truth."""

import numpy as np
from scipy.spatial import KDTree

from ..graph.graph import Graph
from ..graph.segments import Segments
from .matching import compute_f1, count_maximum_matches, find_candidate_pairs

DEFAULT_TOLERANCE_UM = 5.0  # the other lengths are multiples of the tolerance, so that they scale to CT
SAMPLES_PER_TOLERANCE = 5
COVERAGE_DISTANCE_TOLERANCES = 4
NO_MATCH_SCORES = {"skeleton_error_um": np.inf, "f1": 0.0, "coverage": 0.0, "radius_error": np.nan}


def resample_centerlines(graph: Graph, interval_um: float = 1.0) -> Graph:
    """Return a graph without edges whose nodes are approximately `interval_um` apart along every segment."""
    edges = Segments(graph).get_edges()
    start_positions, end_positions = graph.positions[edges.T]
    arc_lengths = np.cumsum([0, *np.linalg.norm(start_positions - end_positions, axis=1)])
    sample_arc_lengths = np.arange(interval_um / 2, arc_lengths[-1], interval_um)
    edge_indices = np.searchsorted(arc_lengths, sample_arc_lengths) - 1
    fractions = (sample_arc_lengths - arc_lengths[edge_indices]) / np.diff(arc_lengths)[edge_indices]
    return graph.interpolate_edges(edges[edge_indices], fractions)


def score_centerlines(
    predicted_graph: Graph,
    true_graph: Graph,
    radius_range_um: tuple[float, float] = (0, np.inf),
    box: np.ndarray | None = None,
    tolerance: float = DEFAULT_TOLERANCE_UM,
) -> dict[str, float]:
    """Score the positions and radii of the centerlines.

    Parameters
    ----------
    predicted_graph, true_graph : Graph
        In the same coordinate frame.
    radius_range_um : (min, max), optional
        Only the vessels whose true radius is in this half-open range are scored.
    box : (2, 3) ndarray, optional
        Only the points in this bounding box, in µm, are scored.
    tolerance : float
        The maximum distance in µm between points that match.

    Returns
    -------
    dict of str to float
        ``skeleton_error_um``, ``f1``, ``coverage`` and ``radius_error``.
    """
    predicted_samples = resample_centerlines(predicted_graph, tolerance / SAMPLES_PER_TOLERANCE)
    true_samples = resample_centerlines(true_graph, tolerance / SAMPLES_PER_TOLERANCE)
    if not len(predicted_samples) or not len(true_samples):
        return dict(NO_MATCH_SCORES)
    distances_to_true, nearest_true_indices = KDTree(true_samples.positions).query(predicted_samples.positions)
    distances_to_predicted, nearest_predicted_indices = KDTree(predicted_samples.positions).query(
        true_samples.positions
    )

    min_radius_um, max_radius_um = radius_range_um
    is_in_range = (true_samples.radii >= min_radius_um) & (true_samples.radii < max_radius_um)
    is_predicted_scored = _is_in_optional_box(predicted_samples.positions, box) & is_in_range[nearest_true_indices]
    is_true_scored = _is_in_optional_box(true_samples.positions, box) & is_in_range
    distances_to_true = distances_to_true[is_predicted_scored]
    distances_to_predicted = distances_to_predicted[is_true_scored]
    if not len(distances_to_true) or not len(distances_to_predicted):
        return dict(NO_MATCH_SCORES)

    has_radius = is_true_scored & (true_samples.radii > 0)
    radius_ratios = predicted_samples.radii[nearest_predicted_indices[has_radius]] / true_samples.radii[has_radius]
    precision = np.mean(distances_to_true <= tolerance)
    recall = np.mean(distances_to_predicted <= tolerance)
    return {
        "skeleton_error_um": float(max(distances_to_true.mean(), distances_to_predicted.mean())),
        "f1": float(compute_f1(precision, recall)),
        "coverage": float(np.mean(distances_to_predicted <= COVERAGE_DISTANCE_TOLERANCES * tolerance)),
        "radius_error": float(np.median(np.abs(radius_ratios - 1))) if has_radius.any() else np.nan,
    }


def score_topology(
    predicted_graph: Graph, true_graph: Graph, tolerance: float = DEFAULT_TOLERANCE_UM
) -> dict[str, float]:
    """Score the junctions, ends, loops and total length.

    Parameters
    ----------
    predicted_graph, true_graph : Graph
        In the same coordinate frame.
    tolerance : float
        In µm. The matching distance of junctions is the maximum of `2 * tolerance` and the true diameter.

    Returns
    -------
    dict of str to float
        ``junction_precision``, ``junction_recall``, ``junction_f1``, ``node_distance_um``, ``loop_error`` and
        ``length_error``. A ratio with a denominator of 0 is NaN.
    """
    predicted_junctions = predicted_graph.positions[predicted_graph.junctions]
    true_junctions = true_graph.positions[true_graph.junctions]
    max_distances_um = 2 * np.maximum(tolerance, true_graph.radii[true_graph.junctions])
    match_count = count_maximum_matches(find_candidate_pairs(true_junctions, predicted_junctions, max_distances_um))
    predicted_nodes = _get_end_and_junction_positions(predicted_graph)
    true_nodes = _get_end_and_junction_positions(true_graph)
    node_distance_um = np.fmax(
        _compute_mean_distance(true_nodes, predicted_nodes), _compute_mean_distance(predicted_nodes, true_nodes)
    )
    return {
        "junction_precision": _divide_or_nan(match_count, len(predicted_junctions)),
        "junction_recall": _divide_or_nan(match_count, len(true_junctions)),
        "junction_f1": _divide_or_nan(2 * match_count, len(predicted_junctions) + len(true_junctions)),
        "node_distance_um": float(node_distance_um),
        "loop_error": (predicted_graph.loops - true_graph.loops) / max(true_graph.loops, 1),
        "length_error": _divide_or_nan(predicted_graph.length, true_graph.length) - 1,
    }


def _is_in_optional_box(points: np.ndarray, box: np.ndarray | None) -> np.ndarray:
    if box is None:
        return np.ones(len(points), bool)
    return ((points >= box[0]) & (points <= box[1])).all(axis=1)


def _get_end_and_junction_positions(graph: Graph) -> np.ndarray:
    return graph.positions[(graph.degrees == 1) | (graph.degrees > 2)]


def _compute_mean_distance(points: np.ndarray, target_points: np.ndarray) -> float:
    """Return the mean distance from `points` to their nearest targets; NaN without points, inf without targets."""
    if not len(points):
        return np.nan
    distances, _ = KDTree(target_points).query(points)
    return distances.mean()


def _divide_or_nan(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else np.nan
