"""Grow a vessel network from random walks that branch, slide past each other, join, or end blind.

The functions share one (capacity, 5) `nodes` array, whose columns are z, y, x, radius and vessel index. They stay in
one file because numba's cache does not detect a change to a callee in another file. Lengths are in µm.
"""

from typing import NamedTuple

import numpy as np

from ..graph.graph import Graph
from ..utils.jit import njit

RADIUS_COLUMN = 3
VESSEL_COLUMN = 4
NO_VESSEL = -1.0  # matches no node's vessel index
PENDING_VESSEL = -2.0  # the vessel index of the nodes of a walk in progress

MAX_VOLUME_FRACTION = 0.45
MAX_WALK_NODE_COUNT = 400
MAX_JOIN_NODE_COUNT = 30
MIN_STEP_UM = 2.5
STEP_RADII = 0.4
MAX_PARENT_DISTANCE_UM = 10.0  # outside the bounds
MAX_BRANCH_RADIUS_RATIO = 1.1  # to the parent's radius
MIN_JOIN_RADIUS_RATIO = 0.7  # of the joined vessel to the joining one
MIN_JOIN_COSINE = 0.5  # between the heading and the direction to the joined node
MIN_DEFLECTION_COSINE = 0.85  # a walk ends if it must turn more sharply to avoid a vessel
MIN_SELF_CLEARANCE_UM = 2
DEPARTURE_LENGTH_RATIO = 1.7  # a branch ignores its parent for this multiple of their contact distance
ATTRACTION_WEIGHT = 0.15  # of the direction to a vessel that the walk approaches
TURN_PERSISTENCE = 0.8
TURN_NOISE = 0.6  # gives the turn a variance of 1
RADIUS_PERSISTENCE = 0.95


class GrowthParameters(NamedTuple):
    """The statistics of a network. The defaults are those of the standard phantoms."""

    min_radius: float = 4.0  # µm
    max_radius: float = 16.0  # µm
    thin_bias: float = 1.0  # 1 distributes radii uniformly on a log scale; more makes wide vessels rare
    density: float = 550.0  # mm of vessel per mm³
    curvature: float = 1.0  # 0 is straight
    flatness: float = 0.3  # 0 is isotropic, 1 is parallel to the planes
    gap: float = 2.0  # µm between vessels that do not join
    overlap: float = 0.0  # their maximum overlap, as a fraction of their radii
    branching_fraction: float = 0.9  # of the vessels: those that branch from another
    joining_fraction: float = 0.65  # those that end in another, which creates loops
    contact_fraction: float = 0.0  # those that run along another, touching it
    segment_length: float = 130.0  # a typical vessel's length in µm
    axis_aligned_fraction: float = 0.0  # those that start along an axis


def grow_network(rng: np.random.Generator, bounds: np.ndarray, growth: GrowthParameters) -> Graph:
    """Grow a random network that fills a box and extends slightly beyond it.

    Parameters
    ----------
    rng : Generator
        The only source of randomness.
    bounds : (2, 3) ndarray
        The box's lower and upper corners, in µm.
    growth : GrowthParameters
        The network's statistics.

    Returns
    -------
    Graph
        In µm. The node attribute ``vessel`` is the index of the walk that created the node.
    """
    nodes, edges = _grow_vessels(rng, bounds.astype(float), GrowthParameters(*map(float, growth)))
    return Graph(nodes[:, :3], nodes[:, RADIUS_COLUMN], edges, {"vessel": nodes[:, VESSEL_COLUMN]})


@njit(cache=True)
def _grow_vessels(
    rng: np.random.Generator, bounds: np.ndarray, growth: GrowthParameters
) -> tuple[np.ndarray, np.ndarray]:
    """Add vessels within `bounds` until `growth.density` is reached, and return the nodes and the edges."""
    box_volume = (bounds[1] - bounds[0]).prod()
    target_length = growth.density * 1e-6 * box_volume
    max_volume = MAX_VOLUME_FRACTION * box_volume
    capacity = int(target_length * 3) + 20 * MAX_WALK_NODE_COUNT
    nodes = np.zeros((capacity, 5))
    edges = np.zeros((2 * capacity, 2), np.int64)
    is_reserved = np.zeros(capacity, np.bool_)  # at ends and junctions, where no other vessel may attach
    # For an integer literal, numba would compile the callees a second time.
    node_count = edge_count = int(np.int64(0))
    length = volume = 0.0
    attempt_count = int(target_length / 4) + 50
    for vessel_index in range(attempt_count):
        if length >= target_length or volume > max_volume or node_count + 2 * MAX_WALK_NODE_COUNT > capacity:
            break
        # The radius decreases with `progress`, because wide vessels need the most clearance.
        progress = max(length / target_length, volume / max_volume, vessel_index / attempt_count)
        radius_exponent = 1.0
        if node_count > 0:
            radius_exponent = min(max(1 - progress + rng.normal(0.0, 0.12), 0.0), 1.0) ** growth.thin_bias
        radius = growth.min_radius * (growth.max_radius / growth.min_radius) ** radius_exponent
        is_valid, start, heading, radius, parent_node, is_in_contact = _sample_vessel_start(
            rng, nodes, is_reserved, node_count, radius, bounds, growth
        )
        if not is_valid:
            continue

        first_node = node_count
        nominal_length = growth.segment_length * np.exp(rng.normal(0.0, 0.5)) + 6 * radius
        joined_nodes = np.array([parent_node, -1])
        backward_stop = first_node
        if parent_node < 0:  # a vessel without a parent grows in both directions
            nominal_length *= 2
            backward_stop, joined_nodes[0] = _walk_vessel(
                rng,
                nodes,
                is_reserved,
                first_node,
                start,
                -heading,
                radius,
                parent_node,
                nominal_length,
                is_in_contact,
                bounds,
                growth,
            )
        backward_path = nodes[first_node:backward_stop][::-1].copy()
        forward_stop, joined_nodes[1] = _walk_vessel(
            rng,
            nodes,
            is_reserved,
            first_node,
            start,
            heading,
            radius,
            parent_node,
            nominal_length,
            is_in_contact,
            bounds,
            growth,
        )
        path = np.concatenate((backward_path, nodes[first_node:forward_stop]))
        is_one_sided = parent_node < 0 and (backward_stop == first_node or forward_stop == first_node)
        min_length = 3 * radius + 6 + (nodes[parent_node, RADIUS_COLUMN] if parent_node >= 0 else 2 * radius)
        if is_one_sided or len(path) * _get_step_length(radius) < min_length or len(path) < 3:
            continue

        node_count = first_node + len(path)
        for offset, node in enumerate(path):
            _set_node(nodes, first_node + offset, node[:3], node[RADIUS_COLUMN], float(vessel_index))
        first_edge = edge_count
        edge_count = _connect_vessel(edges, edge_count, is_reserved, first_node, node_count, joined_nodes)
        for edge_index in range(first_edge, edge_count):
            source_node = nodes[edges[edge_index, 0]]
            target_node = nodes[edges[edge_index, 1]]
            if _is_in_bounds((source_node[:3] + target_node[:3]) / 2, bounds, 0.0):
                edge_length = np.sqrt(((source_node[:3] - target_node[:3]) ** 2).sum())
                length += edge_length
                volume += edge_length * np.pi * target_node[RADIUS_COLUMN] ** 2
    return nodes[:node_count], edges[:edge_count]


@njit(cache=True)
def _sample_vessel_start(
    rng: np.random.Generator,
    nodes: np.ndarray,
    is_reserved: np.ndarray,
    node_count: int,
    radius: float,
    bounds: np.ndarray,
    growth: GrowthParameters,
) -> tuple[bool, np.ndarray, np.ndarray, float, int, bool]:
    """Sample a new vessel's initial state.

    Return `is_valid`, the position, the heading, the radius, the parent node or -1, and `is_in_contact`.
    """
    heading = rng.normal(0.0, 1.0, 3)
    heading[0] *= 1 - growth.flatness
    if rng.random() < growth.axis_aligned_fraction:
        heading = np.eye(3)[rng.integers(0, 3)] * (1.0 if rng.random() < 0.5 else -1.0)
    heading = _normalize_vector(heading)
    start = bounds[0] + (bounds[1] - bounds[0]) * rng.random(3)
    parent_node = int(np.int64(-1))
    is_valid = True
    is_in_contact = node_count > 0 and rng.random() < growth.contact_fraction
    if node_count > 0 and (is_in_contact or rng.random() < growth.branching_fraction):
        anchor_node = int(rng.integers(0, node_count))
        is_valid = not is_reserved[anchor_node] and _is_in_bounds(
            nodes[anchor_node, :3], bounds, MAX_PARENT_DISTANCE_UM
        )
        if is_valid:
            tangent = _normalize_vector(nodes[anchor_node + 1, :3] - nodes[anchor_node - 1, :3])
            normal = _normalize_vector(heading - tangent * (heading * tangent).sum())
            if is_in_contact and rng.random() < 0.5:
                start = nodes[anchor_node, :3] + normal * (nodes[anchor_node, RADIUS_COLUMN] + radius + growth.gap)
                heading = tangent
            else:
                radius = min(radius, nodes[anchor_node, RADIUS_COLUMN] * MAX_BRANCH_RADIUS_RATIO)
                start = nodes[anchor_node, :3].copy()
                parent_node = anchor_node
                heading = _normalize_vector(normal + tangent * rng.normal(0.0, 0.55))
    return is_valid, start, heading, radius, parent_node, is_in_contact


@njit(cache=True)
def _connect_vessel(
    edges: np.ndarray, edge_count: int, is_reserved: np.ndarray, start: int, stop: int, joined_nodes: np.ndarray
) -> int:
    """Connect the nodes from `start` to `stop` in sequence and to `joined_nodes`; return the new edge count."""
    for node in range(start + 1, stop):
        edges[edge_count, 0] = node - 1
        edges[edge_count, 1] = node
        edge_count += 1
    for end_node, joined_node in ((start, joined_nodes[0]), (stop - 1, joined_nodes[1])):
        is_reserved[max(end_node - 2, start) : min(end_node + 3, stop)] = True
        if joined_node >= 0:
            edges[edge_count, 0] = joined_node
            edges[edge_count, 1] = end_node
            edge_count += 1
            is_reserved[joined_node - 2 : joined_node + 3] = True
    return edge_count


@njit(cache=True)
def _walk_vessel(
    rng: np.random.Generator,
    nodes: np.ndarray,
    is_reserved: np.ndarray,
    first_node: int,
    start: np.ndarray,
    heading: np.ndarray,
    base_radius: float,
    parent_node: int,
    nominal_length: float,
    is_in_contact: bool,
    bounds: np.ndarray,
    growth: GrowthParameters,
) -> tuple[int, int]:
    """Generate one vessel by a random walk, and write it to `nodes` starting at row `first_node`.

    Return the index of the next free row, and the joined node or -1.
    """
    step_length = _get_step_length(base_radius)
    surface_distances = np.sqrt(((nodes[:first_node, :3] - start) ** 2).sum(axis=1)) - nodes[:first_node, RADIUS_COLUMN]
    neighbors = np.flatnonzero(surface_distances < 1.5 * nominal_length + 4 * base_radius + growth.gap)
    may_join = rng.random() < growth.joining_fraction
    max_length = nominal_length * (1.5 if may_join else 1.0)
    departure_length = 0.0
    if parent_node >= 0:
        departure_length = DEPARTURE_LENGTH_RATIO * (nodes[parent_node, RADIUS_COLUMN] + base_radius + growth.gap)
    recent_node_count = int((4 * base_radius + growth.gap) / step_length) + 2
    position = start.copy()
    node_count = first_node
    turn = np.zeros(3)
    log_radius_ratio = 0.0
    for step_index in range(MAX_WALK_NODE_COUNT - MAX_JOIN_NODE_COUNT):
        length = step_index * step_length
        if length > max_length or not _is_in_bounds(position, bounds, 2 * base_radius + 12):
            break
        # The two walks of a vessel without a parent each start with a straight half step.
        is_half_step = step_index == 0 and parent_node < 0
        turn = TURN_PERSISTENCE * turn + TURN_NOISE * rng.normal(0.0, 1.0, 3)
        turn[0] *= 1 - 0.5 * growth.flatness
        bend_radius = 25 + 5 * base_radius
        direction = heading.copy() if is_half_step else heading + turn * growth.curvature * step_length / bend_radius
        direction[0] *= 1 - 0.05 * growth.flatness
        radius_noise = rng.normal(0.0, 0.04) * min(growth.curvature, 1.0)
        if step_index > 0:
            log_radius_ratio = RADIUS_PERSISTENCE * log_radius_ratio + radius_noise
        radius = min(max(base_radius * np.exp(log_radius_ratio), growth.min_radius), growth.max_radius)
        ignored_vessel = nodes[parent_node, VESSEL_COLUMN] if length < departure_length else NO_VESSEL
        next_position = position + _normalize_vector(direction) * (step_length / 2 if is_half_step else step_length)

        obstacle, clearance = _find_obstacle(nodes, neighbors, next_position, radius, ignored_vessel, growth)
        if obstacle >= 0:
            obstacle_direction = _normalize_vector(nodes[obstacle, :3] - next_position)
            obstacle_cosine = (obstacle_direction * heading).sum()
            can_attach = (
                length > departure_length + 2 * base_radius
                and not is_reserved[obstacle]
                and nodes[obstacle, RADIUS_COLUMN] > MIN_JOIN_RADIUS_RATIO * radius
            )
            if may_join and can_attach and clearance < 0 and obstacle_cosine > MIN_JOIN_COSINE:
                offset = nodes[obstacle, :3] - position
                edge_count = min(int(np.sqrt((offset**2).sum()) / step_length) + 1, MAX_JOIN_NODE_COUNT)
                for edge_index in range(1, edge_count):
                    _set_node(nodes, node_count, position + offset * edge_index / edge_count, radius, PENDING_VESSEL)
                    node_count += 1
                return node_count, obstacle
            is_touching = is_in_contact and length > departure_length and clearance < 0.2 * step_length
            seeks_join = may_join and length > 0.4 * nominal_length and obstacle_cosine > 0
            seeks_contact = is_in_contact and clearance < 2 * radius
            if clearance < 0 or is_touching:
                next_position += obstacle_direction * clearance
            elif can_attach and (seeks_join or seeks_contact):
                attracted_direction = _normalize_vector(direction) + ATTRACTION_WEIGHT * obstacle_direction
                next_position = position + _normalize_vector(attracted_direction) * step_length
            is_blocked = (_normalize_vector(next_position - position) * heading).sum() < MIN_DEFLECTION_COSINE
            if not is_blocked:
                clearance = _find_obstacle(nodes, neighbors, next_position, radius, ignored_vessel, growth)[1]
                is_blocked = clearance < -0.1 * step_length
            if is_blocked:
                # Retract: a blind end that touches another vessel is indistinguishable from a junction.
                return max(first_node, node_count - int(radius / step_length) - 2), -1

        earlier_nodes = np.arange(first_node, node_count - recent_node_count)
        if _find_obstacle(nodes, earlier_nodes, next_position, radius, NO_VESSEL, growth)[1] < MIN_SELF_CLEARANCE_UM:
            return max(first_node, node_count - recent_node_count), -1
        heading = _normalize_vector(next_position - position)
        position = next_position
        _set_node(nodes, node_count, position, radius, PENDING_VESSEL)
        node_count += 1
    return node_count, -1


@njit(cache=True)
def _find_obstacle(
    nodes: np.ndarray,
    candidates: np.ndarray,
    position: np.ndarray,
    radius: float,
    ignored_vessel: float,
    growth: GrowthParameters,
) -> tuple[int, float]:
    """Return the candidate node with the minimum clearance to a vessel at `position`, or -1, and that clearance."""
    obstacle = -1
    min_clearance = np.inf
    for node in candidates:
        if nodes[node, VESSEL_COLUMN] != ignored_vessel:
            z = nodes[node, 0] - position[0]
            y = nodes[node, 1] - position[1]
            x = nodes[node, 2] - position[2]
            contact_distance = (radius + nodes[node, RADIUS_COLUMN]) * (1 - growth.overlap)
            clearance = np.sqrt(z * z + y * y + x * x) - contact_distance - growth.gap
            if clearance < min_clearance:
                obstacle = node
                min_clearance = clearance
    return obstacle, min_clearance


@njit(cache=True)
def _get_step_length(radius: float) -> float:
    return max(MIN_STEP_UM, STEP_RADII * radius)


@njit(cache=True)
def _normalize_vector(vector: np.ndarray) -> np.ndarray:
    return vector / max(np.sqrt((vector**2).sum()), 1e-9)


@njit(cache=True)
def _is_in_bounds(position: np.ndarray, bounds: np.ndarray, margin: float) -> bool:
    return bool(((position > bounds[0] - margin) & (position < bounds[1] + margin)).all())


@njit(cache=True)
def _set_node(nodes: np.ndarray, row: int, position: np.ndarray, radius: float, vessel_index: float) -> None:
    """Write one row of `nodes` by scalar assignments: numba compiles array-to-slice assignments slowly."""
    nodes[row, 0], nodes[row, 1], nodes[row, 2] = position
    nodes[row, RADIUS_COLUMN] = radius
    nodes[row, VESSEL_COLUMN] = vessel_index
