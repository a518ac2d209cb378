"""The tracing stages in order: from probability maps, or from a mask, to a graph, block by block."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ..graph.graph import Graph
from ..graph.regions import replace_region, split_at_box
from ..image.grid import Grid, Region, Volume, get_region_shape, make_full_region, pad_region
from ..image.probability_maps import MAX_MAP_VALUE, ProbabilityMaps
from ..settings import TraceSettings
from ..utils.progress import ProgressCallback, ignore_progress, scale_progress
from .artifacts import (
    remove_border_artifacts,
    remove_low_confidence_segments,
    remove_small_components,
    split_hairpins,
    trim_reversed_ends,
)
from .distance_transform import compute_distance_transform
from .junctions import join_branches, refine_junction_positions
from .map_sampling import MapBlock
from .pruning import prune_graph
from .radii import measure_radii
from .refinement import extend_ends, recenter_nodes, simplify_graph, smooth_centerlines
from .thinning import thin_ridges

HYSTERESIS_RATIO = 0.5  # a centerline may fall to this fraction of the threshold, if its mean is above the threshold
RECENTERING_PASS_COUNT = 2
MAX_BLOCK_SHAPE = (192, 512, 512)
# The context around a block. Along z it is the same distance in µm, but no more voxels.
MAP_MARGIN_PIXELS = 64
MASK_MARGIN_PIXELS = 128


def trace_maps(
    maps: ProbabilityMaps,
    settings: TraceSettings,
    max_block_shape: tuple[int, ...] = MAX_BLOCK_SHAPE,
    progress: ProgressCallback = ignore_progress,
) -> Graph:
    """Trace the ridges of the centerline map.

    Parameters
    ----------
    maps : ProbabilityMaps
        In memory or lazy.
    settings : TraceSettings
        The threshold and the pruning length.
    max_block_shape : (int, int, int), optional
        The largest region that is traced at a time, without its margins, in voxels.
    progress : callable, optional
        Called with the completed fraction.

    Returns
    -------
    Graph
        In µm. The node attribute ``confidence`` is the centerline probability.
    """
    trace_region = partial(_trace_map_region, maps, settings)
    return _trace_grid_blockwise(trace_region, maps.grid, max_block_shape, MAP_MARGIN_PIXELS, progress)


def trace_binary_volume(
    mask: Volume,
    grid: Grid,
    settings: TraceSettings,
    max_block_shape: tuple[int, ...] = MAX_BLOCK_SHAPE,
    progress: ProgressCallback = ignore_progress,
) -> Graph:
    """Trace the ridges of a mask's distance transform. Vessels that touch in the mask are merged.

    Parameters
    ----------
    mask : (Z, Y, X) array
        In memory or lazy. Values above 0 are vessel.
    grid : Grid
        The grid of `mask`.
    settings : TraceSettings
        Only `prune` applies.
    max_block_shape : (int, int, int), optional
        The largest region that is traced at a time, without its margins, in voxels.
    progress : callable, optional
        Called with the completed fraction.

    Returns
    -------
    Graph
        In µm. The node attribute ``confidence`` is 1.
    """
    trace_region = partial(_trace_mask_region, mask, grid, settings)
    return _trace_grid_blockwise(trace_region, grid, max_block_shape, MASK_MARGIN_PIXELS, progress)


def _trace_map_region(maps: ProbabilityMaps, settings: TraceSettings, region: Region) -> Graph:
    """Trace `region` of `maps`: thin the centerline map, then prune, filter and refine the graph."""
    block = MapBlock(
        grid=maps.grid.crop(region),
        lumen=np.ascontiguousarray(maps.lumen[region]),
        wall=np.ascontiguousarray(maps.wall[region]),
        ridge_map=np.ascontiguousarray(maps.centerline[region]),
    )
    mean_voxel_size = block.grid.mean_voxel_size
    ridge_threshold = MAX_MAP_VALUE * settings.threshold * HYSTERESIS_RATIO
    graph = _build_skeleton(block, ridge_threshold, full_confidence_value=MAX_MAP_VALUE)
    if not len(graph):
        return graph
    graph = prune_graph(graph, settings.prune, mean_voxel_size, use_confidence=True)
    graph = split_hairpins(graph, mean_voxel_size)
    graph = remove_low_confidence_segments(graph, settings.threshold)
    graph = remove_border_artifacts(graph, block.grid)
    graph = prune_graph(graph, settings.prune, mean_voxel_size, use_confidence=True)
    graph = _refine_skeleton(graph, block, settings)
    graph = join_branches(graph, block, mean_voxel_size)
    graph = prune_graph(graph, settings.prune, mean_voxel_size, use_confidence=True)
    return refine_junction_positions(graph, mean_voxel_size)


def _trace_mask_region(mask: Volume, grid: Grid, settings: TraceSettings, region: Region) -> Graph:
    """Trace `region` of `mask`, omitting the stages that require probability maps."""
    is_vessel = np.ascontiguousarray(mask[region]) > 0
    block = MapBlock(
        grid=grid.crop(region),
        lumen=is_vessel.view(np.uint8) * np.uint8(MAX_MAP_VALUE),
        wall=np.zeros(is_vessel.shape, np.uint8),
        ridge_map=compute_distance_transform(is_vessel, grid, max_distance_um=MASK_MARGIN_PIXELS * grid.spacing[2]),
    )
    # Every voxel of the mask is at least the smallest voxel size from the background, so all get full confidence.
    graph = _build_skeleton(block, ridge_threshold=0, full_confidence_value=min(grid.spacing))
    if not len(graph):
        return graph
    graph = prune_graph(graph, settings.prune, grid.mean_voxel_size, use_confidence=False)
    graph = _refine_skeleton(graph, block, settings)
    return refine_junction_positions(graph, grid.mean_voxel_size)


def _build_skeleton(block: MapBlock, ridge_threshold: float, full_confidence_value: float) -> Graph:
    """Thin `block.ridge_map` to a smoothed graph with radii and ``confidence``."""
    voxel_indices, edges = thin_ridges(block.ridge_map, ridge_threshold)
    if not len(edges):
        return Graph()
    confidences = np.minimum(block.ridge_map[tuple(voxel_indices.T)] / full_confidence_value, 1)
    positions = block.grid.to_position(voxel_indices)
    graph = Graph(positions, np.zeros(len(positions)), edges, {"confidence": confidences})
    graph = graph.with_edges(graph.edges)  # removes isolated voxels
    graph = measure_radii(graph, block)
    return smooth_centerlines(graph, block.grid.mean_voxel_size)


def _refine_skeleton(graph: Graph, block: MapBlock, settings: TraceSettings) -> Graph:
    """Remove the last artifacts of a pruned skeleton, then refine its positions, radii and ends."""
    graph = trim_reversed_ends(graph)
    graph = remove_small_components(graph, settings.prune, block.grid)
    for _ in range(RECENTERING_PASS_COUNT):
        graph = recenter_nodes(graph, block)
    graph = smooth_centerlines(graph, block.grid.mean_voxel_size)
    graph = measure_radii(graph, block)
    return extend_ends(graph, block)


def _trace_grid_blockwise(
    trace_region: Callable[[Region], Graph],
    grid: Grid,
    max_block_shape: tuple[int, ...],
    margin_pixels: int,
    progress: ProgressCallback,
) -> Graph:
    """Bisect `grid` recursively, call `trace_region` on each block, and merge the graphs pairwise.

    Only the last merge processes the entire graph.
    """
    margins = [min(math.ceil(margin_pixels * grid.spacing[2] / size), margin_pixels) for size in grid.spacing]

    def trace_region_recursively(region: Region, region_progress: ProgressCallback) -> Graph:
        region_progress(0.0)
        shape = get_region_shape(region)
        block_counts = [math.ceil(size / max_size) for size, max_size in zip(shape, max_block_shape, strict=True)]
        if max(block_counts) == 1:
            padded_graph = trace_region(pad_region(region, margins, grid.shape))
            block_graph, _ = split_at_box(padded_graph, _compute_block_box(grid, region, margin_pixels))
            return simplify_graph(block_graph, grid.mean_voxel_size)
        axis = int(np.argmax(block_counts))
        first_fraction = block_counts[axis] // 2 / block_counts[axis]
        first_region, second_region = _split_region(region, axis, round(shape[axis] * first_fraction))
        first_graph = trace_region_recursively(first_region, scale_progress(region_progress, 0, first_fraction))
        second_graph = trace_region_recursively(second_region, scale_progress(region_progress, first_fraction, 1))
        return replace_region(first_graph, _compute_block_box(grid, second_region, margin_pixels), second_graph)

    graph = trace_region_recursively(make_full_region(grid.shape), progress)
    progress(1.0)
    return graph


def _split_region(region: Region, axis: int, first_size: int) -> tuple[Region, Region]:
    """Split `region` after `first_size` voxels along `axis`."""
    split_index = region[axis].start + first_size
    first_slices = list(region)
    second_slices = list(region)
    first_slices[axis] = slice(region[axis].start, split_index)
    second_slices[axis] = slice(split_index, region[axis].stop)
    return tuple(first_slices), tuple(second_slices)


def _compute_block_box(grid: Grid, region: Region, margin_voxels: int) -> np.ndarray:
    """Return the (2, 3) box of `region`, extended by `margin_voxels` on the sides at the border of `grid`.

    The margin includes the nodes that smoothing moves outside `grid`.
    """
    is_at_lower_border = [axis.start == 0 for axis in region]
    is_at_upper_border = [axis.stop == size for axis, size in zip(region, grid.shape, strict=True)]
    extensions_voxels = np.where([is_at_lower_border, is_at_upper_border], [[-margin_voxels], [margin_voxels]], 0)
    return grid.crop(region).bounds + extensions_voxels * grid.spacing
