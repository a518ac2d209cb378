"""The vessel mask of a tile, with the user's edits applied to it."""

import numpy as np

from ..errors import InputError
from ..graph.edge_array import EdgeArray, concatenate_edges, from_edge_array, intersects_box
from ..graph.graph import Graph
from ..graph.rasterization import compute_signed_distance
from ..image.grid import Grid, Region, get_region_shape, split_into_blocks
from ..image.volume import as_mask
from .extraction import load_tile_maps
from .model_inputs import get_mask_rule, open_channel_region
from .specimen import Specimen
from .storage.edges import DELETED_LAYER, VESSEL_LAYER

VESSEL_PROBABILITY_THRESHOLD = 0.5
MAX_OVERHANG_RADII = 2.0  # a mask extends beyond the round tube where a vessel is flat
MAX_OVERHANG_VOXELS = 3.0  # and by the blur, along the coarsest axis
SEARCH_MARGIN_VOXELS = 512  # around a region, for the vessels that extend into it
BLOCK_SHAPE = (64, 256, 256)


def build_corrected_mask(specimen: Specimen, tile_index: int, region: Region) -> np.ndarray:
    """Return the (Z, Y, X) boolean mask of `region`, which is within the tile.

    The source is the model's mask or the input mask. Deleted and edited vessels are erased from it, and
    edited ones are drawn as round tubes. A tile that was not extracted has only tubes.
    """
    grid = specimen.grid.crop(region)
    search_box = grid.bounds + np.array([[-1], [1]]) * SEARCH_MARGIN_VOXELS * max(grid.spacing[1:])
    search_box[:, 0] = (-np.inf, np.inf)
    edges = specimen.edge_store.read_edges(VESSEL_LAYER, search_box)
    deleted_edges = specimen.edge_store.read_edges(DELETED_LAYER, search_box)
    is_drawn = edges.is_edited | (specimen.get_tile_record(tile_index).origin is None)
    drawn_edges = edges[is_drawn]
    unchanged_edges = edges[~is_drawn]
    changed_edges = concatenate_edges([deleted_edges, drawn_edges])

    mask = _read_original_mask(specimen, tile_index, region)
    for block in split_into_blocks(grid.shape, BLOCK_SHAPE):
        block_grid = grid.crop(block)
        block_changed_edges = _select_nearby_edges(changed_edges, block_grid)
        if not len(block_changed_edges):
            continue
        block_unchanged_edges = _select_nearby_edges(unchanged_edges, block_grid)
        block_drawn_edges = _select_nearby_edges(drawn_edges, block_grid)
        mask_margin_um = float(_compute_mask_margins(block_changed_edges, block_grid).max())
        changed_distances = _measure_distances(block_changed_edges, block_grid, mask_margin_um)
        unchanged_distances = _measure_distances(block_unchanged_edges, block_grid, mask_margin_um)
        # Keep a voxel if it is inside an unchanged vessel, or if its nearest vessel is unchanged.
        mask[block] &= unchanged_distances <= np.maximum(changed_distances, 0)
        mask[block] |= _measure_distances(block_drawn_edges, block_grid, min(grid.spacing)) <= 0
        # A thin tube may contain no voxel center.
        mask[block] |= draw_centerlines(from_edge_array(block_drawn_edges), block_grid)
    return mask


def draw_centerlines(graph: Graph, grid: Grid) -> np.ndarray:
    """Return the (Z, Y, X) boolean mask of the voxels of `grid` that the edges pass through."""
    starts, ends = grid.to_index(graph.positions)[graph.edges.T]
    vectors = ends - starts
    sample_counts = np.ceil(np.abs(vectors).max(axis=1, initial=1)).astype(int) + 1
    edge_indices = np.arange(len(sample_counts)).repeat(sample_counts)
    sample_indices = np.arange(len(edge_indices)) - (sample_counts.cumsum() - sample_counts)[edge_indices]
    fractions = sample_indices / (sample_counts[edge_indices] - 1)
    voxel_indices = np.floor(starts[edge_indices] + fractions[:, None] * vectors[edge_indices] + 0.5).astype(int)
    is_in_grid = ((voxel_indices >= 0) & (voxel_indices < grid.shape)).all(axis=1)
    mask = np.zeros(grid.shape, bool)
    mask[tuple(voxel_indices[is_in_grid].T)] = True
    return mask


def read_map(specimen: Specimen, tile_index: int, map_name: str, region: Region) -> np.ndarray:
    """Return the (Z, Y, X) values of one of a tile's probability maps in `region`, from 0 to 1."""
    maps = load_tile_maps(specimen, tile_index)
    if not maps:
        raise InputError(
            f"Tile {tile_index + 1} of {specimen.name} has no probability maps. Extract it with a model first."
        )
    return maps.resample_map(map_name, specimen.grid.crop(region))[:]


def _read_original_mask(specimen: Specimen, tile_index: int, region: Region) -> np.ndarray:
    """Return the mask that extraction produced or traced, as a writable array."""
    origin = specimen.get_tile_record(tile_index).origin
    if origin is None:
        return np.zeros(get_region_shape(region), bool)
    if origin.model is not None:
        return read_map(specimen, tile_index, "vessel", region) > VESSEL_PROBABILITY_THRESHOLD
    rule = get_mask_rule(specimen, origin.channel)
    return np.array(as_mask(open_channel_region(specimen, origin.channel, region), rule)[:])


def _compute_mask_margins(edges: EdgeArray, grid: Grid) -> np.ndarray:
    """Return the (E,) maximum distances in µm by which the mask of each edge extends beyond its tube."""
    return MAX_OVERHANG_RADII * edges.radii.max(axis=1) + MAX_OVERHANG_VOXELS * max(grid.spacing)


def _select_nearby_edges(edges: EdgeArray, grid: Grid) -> EdgeArray:
    """Select the edges whose mask may extend into `grid`."""
    margins_um = (edges.radii.max(axis=1) + _compute_mask_margins(edges, grid))[:, None]
    padded_boxes = np.stack([grid.bounds[0] - margins_um, grid.bounds[1] + margins_um])
    return edges[intersects_box(edges, padded_boxes)]


def _measure_distances(edges: EdgeArray, grid: Grid, max_distance_um: float) -> np.ndarray:
    """Return each voxel's signed distance in µm to the nearest tube, up to `max_distance_um`."""
    return compute_signed_distance(from_edge_array(edges), grid, float(max_distance_um)).distance
