"""The vessels of a synthetic head. Lengths are in mm."""

from collections.abc import Sequence

import numpy as np

from ..graph.graph import Graph
from .deformations import add_lobes
from .growth import GrowthParameters, grow_network
from .head_anatomy import Anatomy, sample_direction
from .random_parameters import sample_log_uniform
from .textures import generate_correlated_noise

GROWTH_UNITS_PER_MM = 3.0  # the constants of `grow_network` suit radii of 1 to 20
MIN_CANAL_RADIUS_MM = 1.3  # thinner vessels do not pass through bone
MAX_OBSTACLE_COVERAGE = 0.1  # of a voxel, by bone or air
ARC_STEP_MM = 1.0


def grow_arteries(rng: np.random.Generator, anatomy: Anatomy) -> Graph:
    """Grow tortuous arteries. Most have diameters of 1 to 2 mm, and the maximum is that of a carotid artery."""
    growth = GrowthParameters(
        min_radius=GROWTH_UNITS_PER_MM * rng.uniform(0.48, 0.7),
        max_radius=GROWTH_UNITS_PER_MM * rng.uniform(1.5, 3.2),
        thin_bias=sample_log_uniform(rng, 2, 5),
        density=sample_log_uniform(rng, 180, 600),
        curvature=sample_log_uniform(rng, 1.1, 3.0),
        flatness=rng.uniform(-0.4, 0.4),
        gap=rng.uniform(0.3, 3),
        branching_fraction=rng.uniform(0.5, 0.85),
        joining_fraction=0.05,
        contact_fraction=rng.uniform(0, 0.3),
        segment_length=sample_log_uniform(rng, 90, 220),
    )
    return add_lobes(rng, _grow_network_in_tissue(rng, anatomy, growth), rng.uniform(0.01, 0.08))


def grow_veins(rng: np.random.Generator, anatomy: Anatomy) -> Graph:
    """Grow deep veins, and the dural sinuses and cortical veins adjacent to the skull."""
    growth = GrowthParameters(
        min_radius=GROWTH_UNITS_PER_MM * rng.uniform(0.75, 1.0),
        max_radius=GROWTH_UNITS_PER_MM * rng.uniform(1.5, 4.5),
        thin_bias=2.5,
        density=sample_log_uniform(rng, 15, 70),
        curvature=sample_log_uniform(rng, 0.7, 1.8),
        flatness=0.0,
        branching_fraction=0.5,
        joining_fraction=0.1,
        segment_length=160,
    )
    sinuses = [_make_skull_arc(rng, anatomy, rng.uniform(1.8, 4.5)) for _ in range(rng.integers(1, 4))]
    cortical_veins = [_make_skull_arc(rng, anatomy, rng.uniform(0.9, 1.6)) for _ in range(rng.integers(3))]
    return add_lobes(rng, join_graphs([_grow_network_in_tissue(rng, anatomy, growth), *sinuses, *cortical_veins]), 0.18)


def grow_faint_vessels(rng: np.random.Generator, anatomy: Anatomy) -> Graph:
    """Grow sub-resolution vessels, which add background texture and are excluded from the targets."""
    growth = GrowthParameters(
        min_radius=GROWTH_UNITS_PER_MM * 0.25,
        max_radius=GROWTH_UNITS_PER_MM * 0.45,
        density=sample_log_uniform(rng, 80, 500),
        curvature=2.0,
        flatness=0.0,
        branching_fraction=0.3,
        joining_fraction=0.0,
        segment_length=60,
    )
    return _grow_network_in_tissue(rng, anatomy, growth)


def join_graphs(graphs: Sequence[Graph]) -> Graph:
    """Concatenate graphs that have the same attributes, and keep their ``vessel`` indices distinct."""
    node_offsets = np.cumsum([0, *map(len, graphs[:-1])])
    attributes = {name: np.concatenate([graph.attributes[name] for graph in graphs]) for name in graphs[0].attributes}
    vessel_counts = [graph.attributes["vessel"].max(initial=-1) + 1 for graph in graphs[:-1]]
    attributes["vessel"] = attributes["vessel"] + np.repeat(np.cumsum([0, *vessel_counts]), list(map(len, graphs)))
    return Graph(
        np.concatenate([graph.positions for graph in graphs]),
        np.concatenate([graph.radii for graph in graphs]),
        np.concatenate([graph.edges + offset for graph, offset in zip(graphs, node_offsets, strict=True)]),
        attributes,
    )


def _grow_network_in_tissue(rng: np.random.Generator, anatomy: Anatomy, growth: GrowthParameters) -> Graph:
    """Grow a network, and remove its edges in air and its thin edges in bone."""
    grid = anatomy.grid
    graph = grow_network(rng, GROWTH_UNITS_PER_MM * grid.bounds, growth)
    graph = graph.replace(positions=graph.positions / GROWTH_UNITS_PER_MM, radii=graph.radii / GROWTH_UNITS_PER_MM)
    voxel_indices = tuple(grid.to_index(graph.positions).round().astype(int).clip(0, np.subtract(grid.shape, 1)).T)
    can_pass_bone = (anatomy.bone[voxel_indices] < MAX_OBSTACLE_COVERAGE) | (graph.radii > MIN_CANAL_RADIUS_MM)
    is_in_tissue = can_pass_bone & (anatomy.air[voxel_indices] < MAX_OBSTACLE_COVERAGE)
    return graph.replace(edges=graph.edges[is_in_tissue[graph.edges].all(axis=1)])


def _make_skull_arc(rng: np.random.Generator, anatomy: Anatomy, radius_mm: float) -> Graph:
    """Make a vessel along the inner surface of the skull, near a random point of the image."""
    lower_corner, upper_corner = anatomy.grid.bounds
    mid_direction = rng.uniform(lower_corner, upper_corner) - anatomy.cranium_center
    mid_direction /= np.linalg.norm(mid_direction)
    normal = np.cross(mid_direction, sample_direction(rng))
    normal /= np.linalg.norm(normal)
    half_length_mm = rng.uniform(50, 110)
    angles = np.arange(-half_length_mm, half_length_mm, ARC_STEP_MM)[:, None] / anatomy.cranium_radius
    node_count = len(angles)
    directions = np.cos(angles) * mid_direction + np.sin(angles) * np.cross(normal, mid_direction)
    directions += 0.03 * generate_correlated_noise(rng, node_count)[:, None] * normal
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    radii_mm = radius_mm * np.exp(0.12 * generate_correlated_noise(rng, node_count))
    distances_mm = anatomy.cranium_radius - rng.uniform(0.4, 1.1) * radii_mm
    edges = np.column_stack([np.arange(node_count - 1), np.arange(1, node_count)])
    positions = anatomy.cranium_center + distances_mm[:, None] * directions
    return Graph(positions, radii_mm, edges, {"vessel": np.zeros(node_count)})
