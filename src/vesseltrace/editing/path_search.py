"""Find the minimum-cost path between two voxels."""

import heapq

import numpy as np

from ..utils.jit import njit

MAX_DETOUR_RATIO = 1.7  # of the distance via a voxel to the straight distance; it bounds the search to an ellipsoid


@njit(cache=True, nogil=True)
def find_minimum_cost_path(
    cost: np.ndarray, spacing: np.ndarray, start: np.ndarray, goal: np.ndarray, slack_um: float
) -> np.ndarray:
    """Find the 26-connected path of minimum cost by A*.

    Parameters
    ----------
    cost : (Z, Y, X) ndarray
        The cost per µm. It must be at least 1, so that the Euclidean heuristic is admissible.
    spacing : (3,) ndarray
        The voxel size in µm.
    start, goal : (3,) ndarray of int
        Voxel indices.
    slack_um : float
        The detour that is allowed in addition to `MAX_DETOUR_RATIO`.

    Returns
    -------
    (N, 3) ndarray of int
        The voxel indices from `start` to `goal`.
    """
    depth, height, width = cost.shape
    path_costs = np.full(cost.size, np.inf, np.float32)
    predecessors = np.full(cost.size, -1, np.int32)
    is_visited = np.zeros(cost.size, np.bool_)
    start_index = (start[0] * height + start[1]) * width + start[2]
    goal_index = (goal[0] * height + goal[1]) * width + goal[2]
    max_length_um = MAX_DETOUR_RATIO * _compute_distance(start[0], start[1], start[2], goal, spacing) + slack_um

    path_costs[start_index] = 0
    queue = [(0.0, start_index)]
    while queue and not is_visited[goal_index]:
        voxel_index = heapq.heappop(queue)[1]
        if is_visited[voxel_index]:
            continue
        is_visited[voxel_index] = True
        z = voxel_index // (height * width)
        y = voxel_index // width % height
        x = voxel_index % width
        for k in range(max(z - 1, 0), min(z + 2, depth)):
            for j in range(max(y - 1, 0), min(y + 2, height)):
                for i in range(max(x - 1, 0), min(x + 2, width)):
                    neighbor_index = (k * height + j) * width + i
                    if is_visited[neighbor_index]:
                        continue
                    step_um = np.sqrt(
                        ((k - z) * spacing[0]) ** 2 + ((j - y) * spacing[1]) ** 2 + ((i - x) * spacing[2]) ** 2
                    )
                    path_cost = path_costs[voxel_index] + step_um * (cost[z, y, x] + cost[k, j, i]) / 2
                    if path_cost < path_costs[neighbor_index]:
                        remaining_um = _compute_distance(k, j, i, goal, spacing)
                        if remaining_um + _compute_distance(k, j, i, start, spacing) <= max_length_um:
                            path_costs[neighbor_index] = path_cost
                            predecessors[neighbor_index] = voxel_index
                            heapq.heappush(queue, (path_cost + remaining_um, neighbor_index))

    reversed_path = [goal_index]
    while predecessors[reversed_path[-1]] >= 0:
        reversed_path.append(predecessors[reversed_path[-1]])
    path = np.array(reversed_path[::-1])
    return np.column_stack((path // (height * width), path // width % height, path % width))


@njit(cache=True, nogil=True)
def _compute_distance(z: int, y: int, x: int, target: np.ndarray, spacing: np.ndarray) -> float:
    """Return the distance in µm from voxel (z, y, x) to the voxel `target`."""
    return np.sqrt(
        ((z - target[0]) * spacing[0]) ** 2 + ((y - target[1]) * spacing[1]) ** 2 + ((x - target[2]) * spacing[2]) ** 2
    )
