"""Measure a stack of a project, including the user's corrections."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from scipy.spatial import KDTree

from ..errors import AmbiguousInputError, InputError
from ..graph.edge_array import NO_EDGES, EdgeArray, EdgeDiff, as_edge_array, from_edge_array
from ..graph.graph import Graph
from ..measurement.bleed_through import get_max_ratio
from ..measurement.depth_range import convert_depths_to_planes, infer_planes
from ..measurement.overrides import compute_match_distances
from ..measurement.perfusion import DyeReadings
from ..measurement.pooling import VALUE_SEPARATOR
from ..measurement.segment_edges import Tubes
from ..measurement.stack_measurements import StackMeasurements
from ..measurement.tables import GraphMeasurements, measure_in_tissue
from ..measurement.tile_statistics import TileStatistics, compute_tile_statistics, read_cell_means
from ..measurement.tissue import Tissue, TissueBlock, rasterize_outline
from ..measurement.tumour_extent import find_tumour_cells
from ..utils.progress import ProgressCallback, ignore_progress, scale_progress
from .channels import resolve_channel
from .completeness import (
    StaleStackError,
    find_incompleteness,
    find_staleness,
    find_traced_tiles,
    find_untraced_tiles,
    format_channels,
    list_traced_channels,
)
from .measurement_cache import MeasurementCache
from .specimen import Specimen
from .storage.edges import PERFUSED_LAYER, UNPERFUSED_LAYER
from .storage.history import HistoryEntry

OVERRIDE_LAYERS = {True: PERFUSED_LAYER, False: UNPERFUSED_LAYER}
OVERRIDE_TITLE = "Set perfusion"  # stored in the history
MIN_REPORTED_BLEED_RATIO = 0.0005


@dataclass(eq=False)
class SpecimenMeasurer:
    """A callable that measures one stack. It caches image statistics, so remeasuring after an edit is fast.

    Parameters
    ----------
    specimen : Specimen
        The stack.
    roles : mapping of str to int or str
        Channel overrides by role. They take precedence over the stack's roles.
    """

    specimen: Specimen
    roles: Mapping[str, int | str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._cache = MeasurementCache(self.specimen)

    def __call__(
        self, tile_indices: Sequence[int] | None = None, progress: ProgressCallback = ignore_progress
    ) -> StackMeasurements:
        """Measure all traced tiles, or those among `tile_indices`, with the intensity scales of the whole stack.

        Raises
        ------
        InputError
            If none of them is traced, their images have changed since extraction, or the region has no tissue.
        AmbiguousInputError
            If the setting `proportional_signal` is required and is None, or the tumour's extent is ambiguous.
        """
        specimen = self.specimen
        depths_um = specimen.project.settings.measure.depths
        staleness = find_staleness(specimen, tile_indices)
        if staleness:
            raise StaleStackError(staleness)
        traced_indices = find_traced_tiles(specimen)
        selected_indices = [index for index in traced_indices if tile_indices is None or index in tile_indices]
        if not selected_indices:
            raise InputError(f"There is nothing to measure in {specimen.name}: it is not extracted, or is excluded.")
        self._cache.invalidate_if_stale()
        channels = self._resolve_channels()
        graph = specimen.result()

        distinct_channels = list(dict.fromkeys(channels.values()))  # the vessel channel is first
        statistics = self._cache.summarize_tiles(
            compute_tile_statistics, traced_indices, distinct_channels, scale_progress(progress, 0, 0.3)
        )
        statistics_by_tile = dict(zip(traced_indices, statistics, strict=True))
        if depths_um:
            planes = convert_depths_to_planes(depths_um, specimen.grid)
        else:
            planes = infer_planes(statistics, graph, specimen.grid)
        region_name, blocks = self._build_region_blocks(
            statistics_by_tile, planes, channels.get("tumour"), scale_progress(progress, 0.3, 0.6)
        )
        tissue = Tissue([blocks[index] for index in selected_indices])
        projections = [(self._get_core_box(index), statistics_by_tile[index].projection) for index in selected_indices]
        if not tissue.volume_um3:
            raise InputError(
                f"The {region_name} of {specimen.name} holds no tissue here. Choose another region or depths."
            )

        measurements = self._measure_graph(graph, tissue, channels.get("perfusion"), scale_progress(progress, 0.6, 0.9))
        incompleteness = find_incompleteness(specimen, tile_indices)
        methods = {
            **_describe_channels(specimen, selected_indices, channels, measurements.bleed_ratios),
            **_describe_methods(specimen, selected_indices, region_name, planes, has_dye="perfusion" in channels),
            "complete": incompleteness is None,
        }
        return StackMeasurements(specimen.name, measurements, methods, projections, specimen.spacing, incompleteness)

    def _get_core_box(self, tile_index: int) -> np.ndarray:
        return self.specimen.grid.crop(self.specimen.get_tile_core(tile_index)).bounds

    def _resolve_channels(self) -> dict[str, int]:
        """Return the channel index of each role that this measurement uses."""
        choices: dict[str, int | str | None] = {"vessels": None, **self.specimen.get_roles(), **self.roles}
        roles = ["vessels", "perfusion"]
        if self.specimen.project.settings.measure.region == "tumour":
            roles.append("tumour")
        traced_channels = list_traced_channels(self.specimen)
        channels = {"vessels": traced_channels[0]} if traced_channels else {}
        for role in roles:
            if role in choices and role not in channels:
                channels[role] = resolve_channel(self.specimen, role, choices[role])
        return channels

    def _build_region_blocks(
        self,
        statistics_by_tile: Mapping[int, TileStatistics],
        planes: slice,
        tumour_channel: int | None,
        progress: ProgressCallback,
    ) -> tuple[str, dict[int, TissueBlock]]:
        """Return the region's name and, by tile index, its tissue in `planes`."""
        specimen = self.specimen
        region_name = "whole stack"
        is_drawn = specimen.project.settings.measure.region == "drawn"
        if is_drawn:
            region_name = "drawn region"
            if not specimen.record.outline:
                raise InputError(f"No region is drawn on {specimen.name}. Draw one in the Measure dock.")
        cell_masks = [np.ones(1, bool)] * len(statistics_by_tile)
        if tumour_channel is not None:
            region_name = "tumour channel's extent"
            tile_indices = list(statistics_by_tile)
            cell_means = self._cache.summarize_tiles(read_cell_means, tile_indices, [tumour_channel], progress)
            with _prefix_ambiguity_errors(specimen.name):
                cell_masks = find_tumour_cells(cell_means, specimen.spacing)
        blocks = {}
        for (tile_index, statistics), cell_mask in zip(statistics_by_tile.items(), cell_masks, strict=True):
            if is_drawn:
                _, rows, columns = specimen.get_tile_core(tile_index)
                statistics = statistics.restrict_coverage(rasterize_outline(specimen.record.outline, rows, columns))
            blocks[tile_index] = statistics.to_tissue_block(self._get_core_box(tile_index), planes, cell_mask)
        return region_name, blocks

    def _measure_graph(
        self, graph: Graph, tissue: Tissue, dye_channel: int | None, progress: ProgressCallback
    ) -> GraphMeasurements:
        specimen = self.specimen
        settings = specimen.project.settings.measure
        read_dye = None if dye_channel is None else partial(self._read_dye, dye_channel, progress)
        overrides = {
            is_perfused: from_edge_array(specimen.edge_store.read_edges(layer))
            for is_perfused, layer in OVERRIDE_LAYERS.items()
        }
        is_single_plane = specimen.stack.shape[0] == 1
        with _prefix_ambiguity_errors(specimen.name):
            return measure_in_tissue(graph, specimen.spacing, tissue, read_dye, settings, overrides, is_single_plane)

    def _read_dye(self, dye_channel: int, progress: ProgressCallback, tubes: Tubes) -> DyeReadings:
        """Read the profiles across `tubes` in every channel."""
        source_channels = _list_bleed_sources(self.specimen, dye_channel)
        channels = [dye_channel, *source_channels]
        profiles = []
        for index, channel in enumerate(channels):
            channel_progress = scale_progress(progress, index / len(channels), (index + 1) / len(channels))
            profiles.append(self._cache.read_profiles(channel, tubes, channel_progress))
        origins = [self.specimen.get_tile_record(tile_index).origin for tile_index in self.specimen.tiles]
        mask_channels = {origin.channel for origin in origins if origin and origin.model is None}
        max_ratios = [get_max_ratio(is_mask=channel in mask_channels) for channel in source_channels]
        return DyeReadings(profiles[0], profiles[1:], max_ratios)


def override_perfusion(specimen: Specimen, tile_index: int, edges: EdgeArray, is_perfused: bool | None) -> None:
    """Set the perfusion of vessels manually, as an undoable edit.

    Parameters
    ----------
    specimen : Specimen
        The stack.
    tile_index : int
        The index of the tile whose history records the edit.
    edges : EdgeArray
        The selected edges. Earlier overrides near them are removed.
    is_perfused : bool or None
        None only removes the overrides, so that the dye level determines perfusion.
    """
    if not len(edges):
        raise InputError("Select a vessel first: click it in the viewer, or its row in the table.")
    edges = as_edge_array(edges)
    midpoint_tree = KDTree(edges.midpoints)
    match_distances = compute_match_distances(edges.radii.mean(axis=1), specimen.mean_voxel_size)
    diffs = {}
    for layer_state, layer in OVERRIDE_LAYERS.items():
        stored_edges = specimen.edge_store.read_edges(layer)
        distances, nearest_indices = midpoint_tree.query(stored_edges.midpoints)
        replaced_edges = stored_edges[distances <= match_distances[nearest_indices]]
        diffs[layer] = EdgeDiff(replaced_edges, edges if layer_state is is_perfused else NO_EDGES)
    specimen.apply_entry(tile_index, HistoryEntry(OVERRIDE_TITLE, diffs, []))


@contextmanager
def _prefix_ambiguity_errors(stack_name: str) -> Iterator[None]:
    """Prefix the message of an `AmbiguousInputError` with `stack_name`."""
    try:
        yield
    except AmbiguousInputError as error:
        error.args = (f"{stack_name}: {error}",)
        raise


def _list_bleed_sources(specimen: Specimen, dye_channel: int) -> list[int]:
    return [channel for channel in range(len(specimen.stack.channels)) if channel != dye_channel]


def _describe_channels(
    specimen: Specimen, tile_indices: Sequence[int], channels: Mapping[str, int], bleed_ratios: np.ndarray
) -> dict[str, object]:
    """Return the columns of stacks.csv that name the channels and the subtracted bleed-through."""
    vessel_channels = list_traced_channels(specimen, tile_indices) or [channels["vessels"]]
    columns: dict[str, object] = {"vessel_channel": format_channels(specimen, vessel_channels)}
    for role in ("tumour", "perfusion"):
        columns[f"{role}_channel"] = format_channels(specimen, [channels[role]]) if role in channels else ""
    source_channels = _list_bleed_sources(specimen, channels["perfusion"]) if len(bleed_ratios) else []
    columns["bleed_through"] = VALUE_SEPARATOR.join(
        f"{ratio:.1%} of {format_channels(specimen, [channel])}"
        for channel, ratio in zip(source_channels, bleed_ratios, strict=True)
        if ratio >= MIN_REPORTED_BLEED_RATIO
    )
    return columns


def _describe_methods(
    specimen: Specimen, tile_indices: Sequence[int], region_name: str, planes: slice, has_dye: bool
) -> dict[str, object]:
    """Return the columns of stacks.csv that state the model, the settings and the measured extent."""
    records = [specimen.get_tile_record(tile_index) for tile_index in tile_indices]
    origins = [record.origin for record in records if record.origin]
    model_names = [origin.model or "a mask" for origin in origins]
    if len(origins) < len(records):
        model_names.append("traced by hand")
    return {
        "model": _join_distinct_values(model_names),
        "trace_threshold": _join_distinct_values(origin.trace.threshold for origin in origins),
        "prune": _join_distinct_values(origin.trace.prune for origin in origins),
        "version": _join_distinct_values(origin.version for origin in origins),
        "perfusion_threshold": str(specimen.project.settings.measure.threshold) if has_dye else "",
        "region": region_name,
        "voxel_um_zyx": " × ".join(f"{size:g}" for size in specimen.spacing),
        "first_depth_um": planes.start * specimen.spacing[0],
        "last_depth_um": (planes.stop - 1) * specimen.spacing[0],
        "tiles_measured": len(records),
        "tiles_not_extracted": len(find_untraced_tiles(specimen)),
        "tiles_in_stack": len(specimen.tiles),
        "share_reviewed": sum(record.verdict == "approved" for record in records) / len(records),
    }


def _join_distinct_values(values: Iterable[object]) -> str:
    return VALUE_SEPARATOR.join(sorted(set(map(str, values))))
