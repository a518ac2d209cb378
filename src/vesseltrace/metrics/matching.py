"""Maximum one-to-one matching of point sets, and the F1 score."""

from itertools import chain

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial import KDTree


def find_candidate_pairs(
    true_points: np.ndarray, predicted_points: np.ndarray, max_distance: float | np.ndarray
) -> sparse.csr_array:
    """Return the (T, P) matrix of the pairs within `max_distance`, which is a scalar or (T,), in the points' unit."""
    neighbor_lists = KDTree(predicted_points).query_ball_point(true_points, max_distance)
    row_starts = np.cumsum([0, *map(len, neighbor_lists)])
    column_indices = np.fromiter(chain.from_iterable(neighbor_lists), np.int32, row_starts[-1])
    entries = np.ones(len(column_indices), np.int32)
    return sparse.csr_array((entries, column_indices, row_starts), shape=(len(true_points), len(predicted_points)))


def count_maximum_matches(candidate_pairs: sparse.csr_array) -> int:
    """Return the size of a maximum bipartite matching, computed as a maximum flow with unit capacities."""
    if not candidate_pairs.nnz:
        return 0
    row_count, column_count = candidate_pairs.shape
    row_indices, column_indices = candidate_pairs.nonzero()
    # The network's nodes are the rows, the columns, the source and the sink, in that order.
    source = row_count + column_count
    sink = source + 1
    tails = np.concatenate([np.full(row_count, source), row_indices, row_count + np.arange(column_count)])
    heads = np.concatenate([np.arange(row_count), row_count + column_indices, np.full(column_count, sink)])
    arcs = (tails.astype(np.int32), heads.astype(np.int32))
    capacities = sparse.csr_array((np.ones(len(tails), np.int32), arcs), shape=(sink + 1, sink + 1))
    return int(csgraph.maximum_flow(capacities, source, sink).flow_value)


def compute_f1(precision: ArrayLike, recall: ArrayLike) -> np.ndarray:
    """Return the elementwise harmonic mean, which is 0 where both are 0."""
    return 2 * np.multiply(precision, recall) / np.maximum(np.add(precision, recall), 1e-12)
