"""Assemble the table of segments and the summary of a graph within a tissue."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from ..errors import InputError
from ..graph.graph import Graph
from ..graph.regions import find_boundary_ends
from ..graph.segments import Segments
from ..image.grid import Spacing, compute_mean_voxel_size
from ..settings import MeasureSettings
from .definitions import SEGMENT_DEFINITIONS, SUMMARY_DEFINITIONS
from .distances import sample_distances
from .morphometry import measure_shapes
from .overrides import match_overrides
from .perfusion import DyeReadings, measure_dye_levels
from .pooling import CLASSIFIED_LENGTHS, MEDIAN_LENGTH
from .segment_edges import SegmentEdges, Tubes, subdivide_edges
from .tissue import Tissue
from .tubes import measure_tubes

MAX_LENGTH_VOXELS = 5e8  # of all vessels; a large tumour has 2% of that
UM3_PER_MM3 = 1e9


@dataclass(frozen=True, eq=False)
class GraphMeasurements:
    """The measurements of a graph. An unknown value is NaN, or NA in a boolean column.

    Attributes
    ----------
    segments : DataFrame
        A row for each segment, numbered from 1, with the columns of `SEGMENT_DEFINITIONS`.
    summary : dict of str to float
        The totals, with the keys of `SUMMARY_DEFINITIONS`.
    """

    segments: pd.DataFrame
    summary: dict[str, float]
    segment_edges: SegmentEdges = field(repr=False)
    samples: dict[str, np.ndarray] = field(repr=False)  # the input of each quantile of `summary`, for pooling
    bleed_ratios: np.ndarray = field(repr=False)  # the fraction of each other channel that was subtracted from the dye

    def find_segments_at(self, positions: np.ndarray, max_distance_um: float | np.ndarray) -> np.ndarray:
        """Return the segment number at each of (N, 3) `positions` in µm, or 0 if none is within `max_distance_um`."""
        distances, edge_indices = self._midpoint_tree.query(positions)
        # An empty tree returns the index after the last edge.
        segment_numbers = np.append(self.segment_edges.segment_indices + 1, 0)
        edge_lengths = np.append(self.segment_edges.lengths, 0)
        is_within_distance = distances <= max_distance_um + edge_lengths[edge_indices] / 2
        return np.where(is_within_distance, segment_numbers[edge_indices], 0)

    def group_edges_by_perfusion(self) -> dict[bool | None, np.ndarray]:
        """Return the (K, 2) edges of `segment_edges.graph` that are perfused (True), not (False) and unknown (None)."""
        edges = self.segment_edges.edges
        states = self.segments["perfused"].to_numpy(float, na_value=np.nan)[self.segment_edges.segment_indices]
        return {True: edges[states == 1], False: edges[states == 0], None: edges[np.isnan(states)]}

    @cached_property
    def _midpoint_tree(self) -> KDTree:
        return KDTree(self.segment_edges.midpoints)


def measure_in_tissue(
    graph: Graph,
    spacing: Spacing,
    tissue: Tissue | None,
    read_dye: Callable[[Tubes], DyeReadings] | None,
    settings: MeasureSettings,
    overrides: Mapping[bool, Graph] | None = None,
    is_single_plane: bool = False,
) -> GraphMeasurements:
    """Measure the part of `graph` in `tissue`. Distances and dye normalization also use the vessels outside it.

    Parameters
    ----------
    graph : Graph
        The vessels.
    spacing : (z, y, x)
        The voxel size in µm.
    tissue : Tissue or None
        None measures the whole graph, without densities and distances.
    read_dye : callable or None
        Returns the profiles across the given edges. None if there is no dye channel.
    settings : MeasureSettings
        Its threshold and proportional_signal apply.
    overrides : mapping of bool to Graph, optional
        The vessels that the user set to perfused (True) and to not perfused (False).
    is_single_plane : bool
        Whether the image has only one plane.
    """
    mean_voxel_size = compute_mean_voxel_size(spacing)
    max_length_um = MAX_LENGTH_VOXELS * mean_voxel_size
    if graph.length > max_length_um:
        raise InputError(
            f"The graph is {graph.length:.2g} µm long, too long for voxels of {spacing} µm:"
            f" the limit is {max_length_um:.2g} µm."
        )
    all_edges = SegmentEdges(Segments(subdivide_edges(graph, mean_voxel_size)))
    dye_levels = np.full(len(all_edges.segments), np.nan)
    bleed_ratios = np.zeros(0)
    if read_dye and len(dye_levels):
        readings = read_dye(all_edges.to_tubes())
        dye_levels, bleed_ratios = measure_dye_levels(all_edges, readings, settings.proportional_signal)
    override_states = match_overrides(all_edges, overrides or {}, mean_voxel_size)
    is_overridden = ~np.isnan(override_states)
    dye_states = np.where(np.isnan(dye_levels), np.nan, dye_levels >= settings.threshold)
    perfusion_states = np.where(is_overridden, override_states, dye_states)
    volumes, surfaces = measure_tubes(all_edges, tissue, spacing[0] if is_single_plane else None)

    clipped_edges, edge_indices = _clip_to_tissue(all_edges, tissue, spacing, is_single_plane)
    # A clipped segment has the perfusion of the unclipped segment that contains its middle edge.
    unclipped_indices = all_edges.segment_indices[edge_indices[_find_middle_edges(clipped_edges.segments)]]
    columns = {
        **measure_shapes(clipped_edges, mean_voxel_size),
        **_classify_ends(clipped_edges),
        "volume_um3": clipped_edges.sum_by_segment(volumes[edge_indices]),
        "surface_um2": clipped_edges.sum_by_segment(surfaces[edge_indices]),
        "perfused": pd.array(perfusion_states[unclipped_indices], "boolean"),
        "dye_level": dye_levels[unclipped_indices],
        "overruled": is_overridden[unclipped_indices],
    }
    segment_numbers = pd.RangeIndex(1, len(clipped_edges.segments) + 1, name="segment")
    table = pd.DataFrame({name: columns[name] for name in SEGMENT_DEFINITIONS}, index=segment_numbers)

    has_perfusion = read_dye is not None or (len(table) > 0 and table["perfused"].notna().all())
    is_classified = table["perfused"].notna() & has_perfusion
    perfused_edge_mask = perfusion_states[all_edges.segment_indices] == 1 if has_perfusion else None
    distances = sample_distances(all_edges, perfused_edge_mask, tissue)
    summary = {
        **_summarize_centerlines(table, clipped_edges.graph, is_classified),
        **_summarize_volumes(table, volumes, surfaces, tissue),
        **_summarize_distances(distances),
    }
    samples = {
        MEDIAN_LENGTH: table["length_um"][~table["cut_by_border"]].to_numpy(),
        CLASSIFIED_LENGTHS: table["length_um"][is_classified].to_numpy(),
        **{
            f"p95_distance_to_{target}_um": target_distances.astype(np.float32)
            for target, target_distances in distances.items()
        },
    }
    ordered_summary = {name: summary[name] for name in SUMMARY_DEFINITIONS}
    return GraphMeasurements(table, ordered_summary, clipped_edges, samples, bleed_ratios)


def _clip_to_tissue(
    all_edges: SegmentEdges, tissue: Tissue | None, spacing: Spacing, is_single_plane: bool
) -> tuple[SegmentEdges, np.ndarray]:
    """Return the edges in `tissue`, with the node attribute "open" at its border, and their indices in `all_edges`."""
    graph = all_edges.graph
    is_inside = np.ones(len(all_edges.edges), bool)
    is_open = graph.attributes.get("open", np.zeros(len(graph))) > 0
    if tissue:
        is_inside = tissue.contains(all_edges.midpoints)
        is_open[all_edges.edges[~is_inside]] = True
        is_open |= find_boundary_ends(graph, tissue.contains, spacing, is_single_plane)
    nodes = Graph(graph.positions, graph.radii, (), {"open": is_open, "index": np.arange(len(graph))})
    clipped_edges = SegmentEdges(Segments(nodes.with_edges(all_edges.edges[is_inside])))

    def compute_edge_keys(edges: np.ndarray) -> np.ndarray:
        return np.sort(edges, axis=1) @ (len(graph), 1)

    all_keys = compute_edge_keys(all_edges.edges)
    clipped_keys = compute_edge_keys(clipped_edges.graph.attributes["index"].astype(int)[clipped_edges.edges])
    key_order = all_keys.argsort()
    return clipped_edges, key_order[all_keys[key_order].searchsorted(clipped_keys)]


def _find_middle_edges(segments: Segments) -> np.ndarray:
    """Return the (S,) index in `SegmentEdges` of each segment's middle edge."""
    first_edge_indices = segments.starts[:-1] - np.arange(len(segments))  # a segment has one edge fewer than nodes
    return first_edge_indices + (segments.node_counts - 1) // 2


def _classify_ends(segment_edges: SegmentEdges) -> dict[str, np.ndarray]:
    """Return the (S,) table columns that indicate whether a segment ends in the tissue or at its border."""
    end_nodes = segment_edges.segments.end_nodes
    is_terminal = segment_edges.graph.degrees[end_nodes] == 1
    is_open = segment_edges.graph.attributes["open"][end_nodes] > 0
    return {"blind_end": (is_terminal & ~is_open).any(axis=1), "cut_by_border": (is_terminal & is_open).any(axis=1)}


def _summarize_centerlines(table: pd.DataFrame, graph: Graph, is_classified: pd.Series) -> dict[str, float]:
    """Compute the totals that depend only on the centerlines. `is_classified` marks segments of known perfusion."""
    lengths = table["length_um"]
    total_length = lengths.sum()
    is_perfused = table["perfused"].fillna(False).astype(bool)
    return {
        "length_um": float(total_length),
        "segments": len(table),
        "junctions": len(graph.junctions),
        "blind_ends": int(np.count_nonzero(graph.attributes["open"][graph.ends] == 0)),
        "loops": graph.loops,
        "pieces": int(graph.component_labels.max(initial=-1)) + 1,
        "mean_diameter_um": _divide_or_nan((lengths * table["mean_diameter_um"]).sum(), total_length),
        "median_segment_length_um": float(lengths[~table["cut_by_border"]].median()),
        "chord_to_length": _divide_or_nan((lengths * table["chord_to_length"]).sum(), total_length),
        "sum_of_angles_deg_per_um": _divide_or_nan(table["sum_of_angles_deg"].sum(), total_length),
        "perfused_length_fraction": _divide_or_nan(lengths[is_perfused].sum(), lengths[is_classified].sum()),
        "perfused_count_fraction": _divide_or_nan(is_perfused.sum(), is_classified.sum()),
    }


def _summarize_volumes(
    table: pd.DataFrame, volumes: np.ndarray, surfaces: np.ndarray, tissue: Tissue | None
) -> dict[str, float]:
    """Compute the totals and densities, from the (E,) `volumes` and `surfaces` of all edges."""
    tissue_volume_um3 = tissue.volume_um3 if tissue else np.nan
    return {
        "tissue_volume_mm3": tissue_volume_um3 / UM3_PER_MM3,
        "length_density_mm_per_mm3": _divide_or_nan(1e6 * table["length_um"].sum(), tissue_volume_um3),
        # Unlike the table, these include the parts in the tissue of vessels whose centerlines are outside it.
        "volume_um3": float(volumes.sum()),
        "volume_fraction": _divide_or_nan(volumes.sum(), tissue_volume_um3),
        "surface_um2": float(surfaces.sum()),
    }


def _summarize_distances(distances: Mapping[str, np.ndarray]) -> dict[str, float]:
    """Compute the mean and the 95th percentile of each result of `sample_distances`."""
    summary = {}
    for target, target_distances in distances.items():
        is_defined = len(target_distances) > 0 and np.isfinite(target_distances).all()
        summary[f"mean_distance_to_{target}_um"] = float(target_distances.mean()) if is_defined else np.nan
        summary[f"p95_distance_to_{target}_um"] = float(np.percentile(target_distances, 95)) if is_defined else np.nan
    return summary


def _divide_or_nan(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else np.nan
