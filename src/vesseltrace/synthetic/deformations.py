"""Shapes of real vessels that tube growth does not produce: acute branches, lobes, ribbons, sacs and sprouts."""

import numpy as np
from scipy.sparse import csgraph

from ..graph.graph import Graph
from .growth import GrowthParameters, grow_network
from .textures import generate_correlated_noise

MIN_RADIUS_UM = 1.2
MIN_HALF_AXIS_UM = 2.0  # of a flattened vessel
MIN_CLEARANCE_UM = 2.0  # between a sac and other vessels
MAX_SAC_RADIUS_UM = 70.0
SPROUT_LENGTH_RADII = 6.0
JUNCTION_DECAY_LENGTH_RADII = 2.0
MAX_ROUND_RADIUS_UM = 3  # `add_ellipticity` leaves thinner vessels round
STENOSIS_PROBABILITY = 0.3  # the other lesions are sacs


def grow_stretched_network(
    rng: np.random.Generator, bounds: np.ndarray, growth: GrowthParameters, stretch: float
) -> Graph:
    """Grow a network that is elongated by `stretch` along a random in-plane direction.

    Stretching gives acute branches and parallel vessels, and never brings two vessels closer.

    Parameters
    ----------
    rng : Generator
        The only source of randomness.
    bounds : (2, 3) ndarray
        The lower and upper corners to fill, in µm.
    growth : GrowthParameters
        The network's statistics before stretching.
    stretch : float
        The elongation factor, at least 1.

    Returns
    -------
    Graph
    """
    angle = rng.uniform(0, np.pi)
    direction = np.array([0, np.sin(angle), np.cos(angle)])
    transform = np.eye(3) + (stretch - 1) * np.outer(direction, direction)
    center = bounds.mean(axis=0)
    half_extent = np.abs(np.linalg.inv(transform)) @ (bounds[1] - center)
    graph = grow_network(rng, np.array([-half_extent, half_extent]), growth)
    return graph.replace(positions=graph.positions @ transform + center)


def add_lobes(rng: np.random.Generator, graph: Graph, amplitude: float) -> Graph:
    """Add oval and lobed cross-sections that vary along the vessels. `amplitude` is a fraction of the radius."""
    node_count = len(graph)
    attributes = {
        "oval": (amplitude * (generate_correlated_noise(rng, node_count) - 0.5)).clip(-0.3, 0.2),
        "lobed": (0.5 * amplitude * generate_correlated_noise(rng, node_count)).clip(-0.12, 0.12),
        "twist": 0.6 * generate_correlated_noise(rng, node_count),
    }
    return Graph(graph.positions, graph.radii, graph.edges, graph.attributes | attributes)


def add_ellipticity(rng: np.random.Generator, graph: Graph) -> Graph:
    """Give the wider vessels an aspect ratio between about 1/2 and 2, within their original radius."""
    node_count = len(graph)
    ovality = (rng.uniform(-0.3, 0.35) + 0.12 * generate_correlated_noise(rng, node_count)).clip(-0.4, 0.4)
    ovality *= (graph.radii / MAX_ROUND_RADIUS_UM - 1).clip(0, 1)
    attributes = {"oval": ovality, "twist": 0.3 * generate_correlated_noise(rng, node_count)}
    return Graph(graph.positions, graph.radii / (1 + abs(ovality)), graph.edges, graph.attributes | attributes)


def set_aspect_ratio(rng: np.random.Generator, graph: Graph, aspect_ratio: float) -> Graph:
    """Make cross-sections elliptical, within their original radius.

    Parameters
    ----------
    rng : Generator
        The only source of randomness.
    graph : Graph
        Round vessels, in µm.
    aspect_ratio : float
        The typical width over height: above 1 gives ribbons, below 1 tall vessels. Thin vessels stay round.

    Returns
    -------
    Graph
        With the node attribute ``aspect``; its radii are the half widths.
    """
    aspect_ratios = aspect_ratio * np.exp(0.15 * generate_correlated_noise(rng, len(graph), span=20))
    max_ratios = np.maximum(graph.radii / MIN_HALF_AXIS_UM, 1)
    aspect_ratios = aspect_ratios.clip(1 / max_ratios, max_ratios)
    half_widths = graph.radii * np.minimum(aspect_ratios, 1)
    return Graph(graph.positions, half_widths, graph.edges, graph.attributes | {"aspect": aspect_ratios})


def compress_depth(graph: Graph, factor: float, center_um: float) -> Graph:
    """Compress a network and its cross-sections by `factor` along z, toward the depth `center_um`."""
    positions = graph.positions.copy()
    positions[:, 0] = center_um + (positions[:, 0] - center_um) / factor
    aspect_ratios = np.clip(graph.radii / MIN_HALF_AXIS_UM, 1, factor)
    return Graph(positions, graph.radii, graph.edges, graph.attributes | {"aspect": aspect_ratios})


def add_sacs_and_stenoses(rng: np.random.Generator, graph: Graph, node_fraction: float) -> Graph:
    """Add a sac or a stenosis at about `node_fraction` of the nodes. A sac's radius is bounded by its clearance."""
    radii = graph.radii.copy()
    vessel_indices = graph.attributes["vessel"]
    for node in np.flatnonzero(rng.random(len(graph)) < node_fraction):
        distances = np.linalg.norm(graph.positions - graph.positions[node], axis=1)
        is_same_vessel = vessel_indices == vessel_indices[node]
        if rng.random() < STENOSIS_PROBABILITY:
            profile = np.exp(-0.5 * (distances / (radii[node] * rng.uniform(0.8, 2.5))) ** 2)
            radii *= 1 - rng.uniform(0.3, 0.7) * profile * is_same_vessel
            continue
        clearance = np.min((distances - radii)[~is_same_vessel], initial=np.inf) - MIN_CLEARANCE_UM
        sac_radius = min(graph.radii[node] * rng.uniform(1.4, 5), clearance, MAX_SAC_RADIUS_UM)
        profile = sac_radius - distances * rng.uniform(0.3, 1.2)
        radii = np.where(is_same_vessel & (profile > radii), profile, radii)
    return graph.replace(radii=radii.clip(MIN_RADIUS_UM))


def taper_sprouts(graph: Graph) -> Graph:
    """Taper the radius linearly to `MIN_RADIUS_UM` at each end node."""
    if not len(graph.ends):
        return graph
    distances = csgraph.dijkstra(graph.weighted_adjacency, indices=graph.ends, min_only=True)
    return graph.replace(radii=np.minimum(graph.radii, MIN_RADIUS_UM + distances / SPROUT_LENGTH_RADII))


def widen_junctions(graph: Graph, factor: float) -> Graph:
    """Increase the radii near each junction, up to `factor` times the junction's radius, as in endothelial sheets."""
    if not len(graph.junctions):
        return graph
    distances, _, nearest_junctions = csgraph.dijkstra(
        graph.weighted_adjacency, indices=graph.junctions, min_only=True, return_predecessors=True
    )
    junction_radii = graph.radii[nearest_junctions.clip(0)]
    weights = np.exp(-distances / (JUNCTION_DECAY_LENGTH_RADII * junction_radii))
    return graph.replace(radii=graph.radii + weights * np.maximum(factor * junction_radii - graph.radii, 0))
