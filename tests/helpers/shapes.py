"""Networks of known geometry, and ideal maps and plain images of them."""

from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import tifffile

import vesseltrace as vt
from vesseltrace import Graph
from vesseltrace.editing.picking import Ray
from vesseltrace.graph.edge_array import EdgeDiff, to_edge_array
from vesseltrace.graph.rasterization import compute_signed_distance
from vesseltrace.image.grid import Grid
from vesseltrace.image.probability_maps import ProbabilityMaps
from vesseltrace.project.editor import GraphEditor
from vesseltrace.project.storage.edges import VESSEL_LAYER
from vesseltrace.project.storage.history import HistoryEntry
from vesseltrace.project.storage.map_cache import save_maps
from vesseltrace.project.storage.records import ExtractionProvenance
from vesseltrace.project.tile_data import TileData
from vesseltrace.synthetic.imaging import ImagingParameters
from vesseltrace.synthetic.phantoms import make_phantom
from vesseltrace.tracing.pruning import contract_edges
from vesseltrace.training.examples import compute_centerline_target, compute_wall_target

SPACING = (5.0, 0.83, 0.83)
SHARED = Path(__file__).parents[3] / "shared" / "data"
requires_shared_data = pytest.mark.skipif(not SHARED.is_dir(), reason="shared/data does not exist")


class Topology(NamedTuple):
    component_count: int
    junction_count: int
    end_count: int
    loop_count: int


def make_polyline(*vertices, radius=5.0, step=2.0):
    """Make a vessel through `vertices`, with nodes about `step` µm apart."""
    vertices = np.array(vertices, float)
    edge_counts = np.ceil(np.linalg.norm(np.diff(vertices, axis=0), axis=1) / step).astype(int)
    section_positions = [
        np.linspace(vertices[index], vertices[index + 1], edge_count, endpoint=False)
        for index, edge_count in enumerate(edge_counts)
    ]
    positions = np.concatenate([*section_positions, vertices[-1:]])
    return Graph(positions, np.full(len(positions), radius), np.arange(len(positions) - 1)[:, None] + [0, 1])


def merge_graphs(*graphs):
    """Combine the graphs, merging the nodes that have the same position."""
    union_graph = Graph.union(graphs)
    _, first_indices, group_indices = np.unique(
        union_graph.positions.round(6), axis=0, return_index=True, return_inverse=True
    )
    return contract_edges(union_graph, np.column_stack([first_indices[group_indices], np.arange(len(union_graph))]))


def make_ladder_graph(z=40.0, radius=5.0, stub=50):
    """Make two rails of 180 µm and two rungs of 80 µm: 520 µm, four junctions, four ends and one loop.

    `stub` is the length of the rails beyond the rungs. The strongest pruning removes 22 µm at any confidence.
    """
    rails = [
        make_polyline((z, y, 65 - stub), (z, y, 65), (z, y, 145), (z, y, 145 + stub), radius=radius) for y in (60, 140)
    ]
    rungs = [make_polyline((z, 60, x), (z, 140, x), radius=radius) for x in (65, 145)]
    return merge_graphs(*rails, *rungs)


def make_random_graph(seed, node_count=40):
    """Make an arbitrary graph, which may have loops, isolated nodes and junctions of any degree."""
    rng = np.random.default_rng(seed)
    edges = rng.integers(0, node_count, (rng.integers(1, 1.4 * node_count), 2))
    return Graph(rng.uniform(0, 100, (node_count, 3)), rng.uniform(1, 4, node_count), edges)


def count_topology(graph):
    component_count = int(graph.component_labels.max(initial=-1)) + 1
    return Topology(component_count, len(graph.junctions), len(graph.ends), graph.loops)


def render_mask(graph, grid):
    return compute_signed_distance(graph, grid, 1.0).distance < 0


def make_ideal_maps(graph, image_grid):
    """Make the maps that a perfect network would predict for an image of `graph`."""
    grid = image_grid.rescale((2, 0.5, 0.5))
    distances = compute_signed_distance(graph, grid, 3 * grid.spacing[2]).distance
    lumen = (0.5 - distances / grid.spacing[2]).clip(0, 1)
    maps = [lumen, compute_centerline_target(graph, grid), compute_wall_target(distances, grid), lumen]
    return ProbabilityMaps(grid, *((255 * probabilities).round().astype(np.uint8) for probabilities in maps))


def render_image(graph, shape=(16, 256, 256), spacing=SPACING, hollow=True, seed=0):
    imaging = ImagingParameters(wall=1.6) if hollow else ImagingParameters(wall=0, lumen=1)
    return make_phantom(np.random.default_rng(seed), Grid(shape, spacing), graph, imaging).image


def write_stack(path, pixels, spacing=SPACING, **metadata):
    """Write (Z, Y, X) or (C, Z, Y, X) pixels as OME-TIFF, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata |= {f"PhysicalSize{axis}": size for axis, size in zip("ZYX", spacing or (), strict=False)}
    metadata["axes"] = "CZYX"[-pixels.ndim :]
    tifffile.imwrite(path, pixels, ome=True, photometric="minisblack", metadata=metadata)
    return path


def write_mosaic(directory, pixels, tile_size_pixels, pitch_pixels, max_error_pixels=3):
    """Write `pixels` as tiles, and a TileConfiguration.txt with position errors of up to `max_error_pixels`."""
    rng = np.random.default_rng(0)
    lines = ["dim = 2"]
    tile_origins = product(*(range(0, size - tile_size_pixels + 1, pitch_pixels) for size in pixels.shape[-2:]))
    for tile_index, (y, x) in enumerate(tile_origins):
        write_stack(
            directory / f"tile {tile_index}.tif", pixels[..., y : y + tile_size_pixels, x : x + tile_size_pixels]
        )
        stage_x, stage_y = np.add((x, y), rng.integers(-max_error_pixels, max_error_pixels + 1, 2))
        lines.append(f"tile {tile_index}.tif; ; ({stage_x}, {stage_y})")
    (directory / "TileConfiguration.txt").write_text("\n".join(lines))


def is_same_graph(first_graph, second_graph):
    return sorted(to_edge_array(first_graph).tolist()) == sorted(to_edge_array(second_graph).tolist())


def make_editor(directory, true_graph, traced_graph=None, shape=(16, 256, 256), hollow=True):
    """Make a project with an image and ideal maps of `true_graph`, traced as `traced_graph`, and return its editor."""
    project = vt.Project(directory / "project")
    (specimen,) = project.add(write_stack(directory / "image.tif", render_image(true_graph, shape, hollow=hollow)))
    provenance = ExtractionProvenance(model="ideal", inputs="ideal", channel=0, trace=vt.TraceSettings(), version="0")
    save_maps(specimen.get_maps_directory(0), "ideal", make_ideal_maps(true_graph, specimen.grid), SPACING)
    diff = EdgeDiff.from_graphs(Graph(), true_graph if traced_graph is None else traced_graph)
    tile_changes = [(0, "origin", None, provenance.model_dump())]
    specimen.apply_entry(0, HistoryEntry("Extract", {VESSEL_LAYER: diff}, tile_changes))
    return GraphEditor(specimen, 0, TileData.load(specimen, 0).make_image_context(0))


def make_click_ray(*position):
    """Make the ray of a click at `position` in the 2D view."""
    return Ray(np.array(position, float), np.array([1.0, 0, 0]), 3, 12.5)
