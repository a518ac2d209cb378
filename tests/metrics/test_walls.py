import networkx as nx
import numpy as np
import pytest
from scipy.spatial import distance_matrix

from vesseltrace.metrics.matching import count_maximum_matches, find_candidate_pairs
from vesseltrace.metrics.walls import (
    THRESHOLDS,
    WallCounts,
    count_wall_matches,
    find_mask_boundary,
    suppress_non_maxima,
    wall_scores,
)

AXIS_DISTANCES = np.hypot(*(np.indices((6, 90, 90))[1:] - 24.3))
TUBE_MASK = AXIS_DISTANCES < 10


def render_wall(radius, sigma=1.0):
    return np.exp(-0.5 * ((AXIS_DISTANCES - radius) / sigma) ** 2)


def compute_ods(wall_map):
    return wall_scores([count_wall_matches(suppress_non_maxima(wall_map), TUBE_MASK)])["wall_ods"]


@pytest.mark.parametrize("seed", range(10))
def test_count_maximum_matches_random_points_matches_networkx(seed):
    true_points, predicted_points = np.random.default_rng(seed).uniform(0, 6, (2, 40, 3))
    index_pairs = np.argwhere(distance_matrix(true_points, predicted_points) <= 1.5)
    bipartite_graph = nx.Graph([(true_index, -predicted_index - 1) for true_index, predicted_index in index_pairs])
    expected_count = len(nx.max_weight_matching(bipartite_graph, maxcardinality=True))
    assert count_maximum_matches(find_candidate_pairs(true_points, predicted_points, 1.5)) == expected_count


@pytest.mark.parametrize("sigma", [0.7, 3])
def test_wall_scores_correct_wall_scores_high_at_any_thickness(sigma):
    assert compute_ods(render_wall(10, sigma)) > 0.95


def test_wall_scores_wall_beyond_match_distance_scores_zero():
    assert compute_ods(render_wall(14)) == 0


def test_count_wall_matches_duplicated_wall_matches_once():
    counts = count_wall_matches(find_mask_boundary(TUBE_MASK) | find_mask_boundary(AXIS_DISTANCES < 11), TUBE_MASK)
    assert counts.matched[0] == counts.true
    assert counts.true < 0.5 * counts.predicted[0]


def test_wall_scores_wall_outside_label_margin_is_ignored():
    baseline_ods = compute_ods(render_wall(10))
    assert compute_ods(render_wall(10) + render_wall(36)) == baseline_ods
    assert compute_ods(render_wall(10) + render_wall(26)) + 0.3 < baseline_ods


def test_wall_scores_different_optimal_thresholds_lower_ods_but_not_ois():
    is_low_threshold = THRESHOLDS < 0.5
    faint_counts = WallCounts(np.where(is_low_threshold, 10, 0), np.where(is_low_threshold, 10, 0), 10)
    noisy_counts = WallCounts(np.full(20, 10), np.where(is_low_threshold, 30, 10), 10)
    expected_scores = {"wall_ods": 2 / 3, "wall_ois": 1, "wall_ap": 0.75}
    assert wall_scores([faint_counts, noisy_counts]) == pytest.approx(expected_scores)
