"""Check that an SWC file is a tracing of the stack into which it is imported."""

from pathlib import Path

import numpy as np

from ...editing.merging.correspondence import NO_MATCH, find_parallel_edges
from ...errors import AmbiguousInputError, InputError
from ...graph.edge_array import EdgeArray, from_edge_array, to_edge_array
from ...graph.graph import Graph
from ...graph.segments import Segments
from ...io.swc import SwcFile
from ..specimen import Specimen
from ..storage.edges import VESSEL_LAYER
from .conflicts import get_context_box
from .exports import match_exports

MAX_OUTSIDE_FRACTION = 0.1  # of the image's extent
MAX_LENGTH_VOXELS = 5e7
MIN_CONFIRMING_FRACTION = 0.5  # of a file's edges, along the stack's vessels
MAX_CHANCE_FRACTION = 0.25  # of the edges of one network that run along an unrelated one
MIN_NETWORK_SEGMENT_COUNT = 20
MIN_NETWORK_LENGTH_RATIO = 0.5  # to the stack's vessels there; a shorter tracing may have only missed vessels
CONCLUSIVE_MATCH_FRACTION = 0.9  # of a file's nodes; with fewer, other stacks' exports are compared too


def check_extent(specimen: Specimen, graph: Graph, path: Path) -> None:
    """Raise an `InputError` if `graph`, in the stack's µm, is far outside the image or too long to be a tracing."""
    lower_corner, upper_corner = specimen.grid.bounds
    outside_um = np.maximum(lower_corner - graph.positions, graph.positions - upper_corner)
    is_outside = outside_um > MAX_OUTSIDE_FRACTION * (upper_corner - lower_corner) + specimen.mean_voxel_size
    if is_outside.any() or (graph.radii > np.linalg.norm(upper_corner - lower_corner)).any():
        raise InputError(f"{path} extends far outside the image of {specimen.name}. Are its units right?")
    max_length_um = MAX_LENGTH_VOXELS * specimen.mean_voxel_size
    if graph.length > max_length_um:
        raise InputError(f"{path} has {graph.length:,.0f} µm of vessel; the limit is {max_length_um:,.0f} µm.")


def check_other_stacks(specimen: Specimen, swc_file: SwcFile, shared_score: int) -> None:
    """Raise an `InputError` if `swc_file` matches an export of another stack with more than `shared_score`."""
    max_score = 2 * len(swc_file.graph)
    if shared_score >= CONCLUSIVE_MATCH_FRACTION * max_score:
        return
    for other_specimen in specimen.project.specimens:
        if other_specimen is specimen:
            continue
        if any(match.shared_score > shared_score for match in match_exports(other_specimen, swc_file)):
            raise InputError(
                f"{swc_file.path} was exported from another stack than {specimen.name}: {other_specimen.name}."
                " Open that one first."
            )


def check_same_stack(specimen: Specimen, swc_file: SwcFile, graph: Graph) -> None:
    """Raise `AmbiguousInputError` if `graph` (in µm), from a file with no stored export, may be of another stack."""
    stack_id = swc_file.header.get("stack", [None])[0]
    if stack_id == specimen.stack_id or not len(graph.edges):
        return
    edges = to_edge_array(graph)
    our_edges = specimen.edge_store.read_edges(VESSEL_LAYER, get_context_box(specimen, edges))
    if stack_id is not None:  # a former identifier, which another stack may share
        is_mismatched = _compute_parallel_fraction(edges, our_edges, specimen.mean_voxel_size) < MIN_CONFIRMING_FRACTION
    else:
        is_mismatched = _are_unrelated_networks(edges, our_edges, specimen.mean_voxel_size)
    if is_mismatched:
        raise AmbiguousInputError(
            f"{swc_file.path} may be from another stack than {specimen.name}, or have other units or another origin:"
            " its vessels don't run along those of the stack. To import it anyway, pass is_same_stack=True.",
            "is_same_stack",
        )


def _are_unrelated_networks(edges: EdgeArray, our_edges: EdgeArray, voxel_um: float) -> bool:
    """Check whether two edge arrays are both complete networks, and agree no more than by chance."""
    graph = from_edge_array(edges)
    our_graph = from_edge_array(our_edges)
    return (
        graph.length >= MIN_NETWORK_LENGTH_RATIO * our_graph.length
        and min(len(Segments(graph)), len(Segments(our_graph))) >= MIN_NETWORK_SEGMENT_COUNT
        and _compute_parallel_fraction(edges, our_edges, voxel_um) < MAX_CHANCE_FRACTION
        and _compute_parallel_fraction(our_edges, edges, voxel_um) < MAX_CHANCE_FRACTION
    )


def _compute_parallel_fraction(edges: EdgeArray, reference_edges: EdgeArray, voxel_um: float) -> float:
    """Compute the fraction of `edges` that are close and parallel to an edge of `reference_edges`."""
    return float(np.mean(find_parallel_edges(edges, reference_edges, voxel_um) != NO_MATCH))
