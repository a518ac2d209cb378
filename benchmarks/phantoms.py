"""Accuracy on synthetic stacks, and the effect of processing in blocks. None of these seeds is used in training.

python benchmarks/phantoms.py [MODEL]
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice, pairwise

import numpy as np
from tables import Row, average_rows, print_table

import vesseltrace as vt
from vesseltrace.image.grid import Grid
from vesseltrace.metrics.centerlines import score_centerlines, score_topology
from vesseltrace.networks.inference import predict_maps
from vesseltrace.networks.model import Model
from vesseltrace.synthetic.growth import GrowthParameters, grow_network
from vesseltrace.synthetic.phantoms import Phantom, make_hard_phantom, make_phantom, make_standard_phantom
from vesseltrace.tracing.tracer import trace_maps

RADIUS_BANDS_UM = {f"{low} to {high} µm": (low, high) for low, high in pairwise([1.5, 3, 6, 12, 25, 61])}
MIN_BAND_LENGTH_UM = 200
# The network's window shape and the tracer's block shape.
PARTITIONS = {"one block": ((999, 999, 999), (999, 999, 999)), "18 blocks": ((20, 192, 192), (40, 90, 90))}


def benchmark_standard_phantoms(model: Model) -> None:
    rows = []
    for phantom in map(make_standard_phantom, range(10)):
        graph = vt.extract(phantom.image, phantom.grid.spacing, model).graph
        rows.append(score_centerlines(graph, phantom.graph) | score_topology(graph, phantom.graph))
    groups = {"hollow": rows[::2], "filled": rows[1::2], "all": rows}
    print_table("standard", {name: average_rows(group) for name, group in groups.items()})


def generate_hard_phantoms(
    first_seed: int = 0, phantom_count: int = 24, min_length_um: float = 500
) -> Iterator[Phantom]:
    """Generate hard phantoms from consecutive seeds, skipping those with too few vessels."""
    phantoms = map(make_hard_phantom, count(first_seed))
    return islice((phantom for phantom in phantoms if phantom.graph.length > min_length_um), phantom_count)


def score_radius_bands(graph: vt.Graph, truth: vt.Graph) -> dict[str, Row]:
    """Score each band of radii that has more than `MIN_BAND_LENGTH_UM` of true vessel."""
    radii = truth.radii[truth.edges[:, 0]]
    return {
        name: score_centerlines(graph, truth, (low, high))
        for name, (low, high) in RADIUS_BANDS_UM.items()
        if truth.edge_lengths[(radii >= low) & (radii < high)].sum() > MIN_BAND_LENGTH_UM
    }


def benchmark_hard_phantoms(model: Model) -> None:
    band_rows: dict[str, list[Row]] = {name: [] for name in RADIUS_BANDS_UM}
    for phantom in generate_hard_phantoms():
        graph = vt.extract(phantom.image, phantom.grid.spacing, model).graph
        for name, scores in score_radius_bands(graph, phantom.graph).items():
            band_rows[name].append(scores)
    means = {name: {"phantoms": len(rows)} | average_rows(rows) for name, rows in band_rows.items() if rows}
    print_table("hard, by radius", means)


def generate_acquisitions(phantom: Phantom, rng: np.random.Generator) -> Iterator[tuple[str, Phantom]]:
    """Image the same vessels with other voxel sizes and intensities, and then a nearly empty field."""
    grid = phantom.grid
    imaging = phantom.imaging
    yield "unchanged", phantom
    for name, zoom in {"half the pixel size": (1, 2, 2), "twice the pixel size": (1, 0.5, 0.5)}.items():
        rescaled_grid = grid.rescale(zoom)
        yield name, make_phantom(rng, Grid(rescaled_grid.shape, rescaled_grid.spacing), phantom.vessels, imaging)
    for z_step_um in (2, 7):
        plane_count = round(grid.shape[0] * grid.spacing[0] / z_step_um)
        resliced_grid = Grid((plane_count, *grid.shape[1:]), (z_step_um, *grid.spacing[1:]))
        yield f"z step of {z_step_um} µm", make_phantom(rng, resliced_grid, phantom.vessels, imaging)
    yield "a tenth of the gain", replace(phantom, image=np.round(phantom.image / 10).astype(np.uint16))
    # The detector noise is unchanged, so it is ten times as large relative to the signal.
    dim_imaging = replace(
        imaging, photons=imaging.photons / 10, read_noise=imaging.read_noise * 10, levels=imaging.levels / 10
    )
    yield "a tenth of the light", make_phantom(rng, grid, phantom.vessels, dim_imaging)
    sparse_vessels = grow_network(rng, grid.bounds, GrowthParameters(density=10, max_radius=8))
    yield "nearly empty", make_phantom(rng, grid, sparse_vessels, imaging)


def benchmark_robustness(model: Model) -> None:
    acquisition_rows: dict[str, list[Row]] = {}
    for seed in range(4):
        for name, phantom in generate_acquisitions(make_standard_phantom(seed), np.random.default_rng([10, seed])):
            graph = vt.extract(phantom.image, phantom.grid.spacing, model).graph
            acquisition_rows.setdefault(name, []).append(score_centerlines(graph, phantom.graph))
    print_table("acquisition", {name: average_rows(rows) for name, rows in acquisition_rows.items()})


def benchmark_partitions(model: Model) -> None:
    totals = {name: {"µm": 0.0, "junctions": 0, "loops": 0} for name in PARTITIONS}
    for phantom in map(make_standard_phantom, range(4)):
        for name, (window_shape, block_shape) in PARTITIONS.items():
            maps = predict_maps(model, [phantom.image], phantom.grid, window=window_shape)
            graph = trace_maps(maps, vt.TraceSettings(), block_shape)
            totals[name]["µm"] += graph.length
            totals[name]["junctions"] += len(graph.junctions)
            totals[name]["loops"] += graph.loops
    print_table("four phantoms", totals)


if __name__ == "__main__":
    selected_model = vt.load_model(sys.argv[1] if sys.argv[1:] else "unet-convlstm")
    for benchmark in (benchmark_standard_phantoms, benchmark_hard_phantoms, benchmark_robustness, benchmark_partitions):
        benchmark(selected_model)
