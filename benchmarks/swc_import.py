"""How the time of an SWC import, and of undoing it, grows with the size of the graph."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tifffile
from tables import print_table

import vesseltrace as vt
from vesseltrace.graph.edge_array import EdgeDiff
from vesseltrace.project.export import ExportSelection, export_file
from vesseltrace.project.storage.edges import VESSEL_LAYER
from vesseltrace.project.storage.history import HistoryEntry
from vesseltrace.project.swc.exchange import import_swc

SIDES_PIXELS = (768, 2430)  # the second has 10 times the area
REPEAT_COUNT = 3


def make_vessels(side: int) -> vt.Graph:
    """Make parallel vessels 32 µm apart, with nodes every 3 µm."""
    y, x = np.meshgrid(np.arange(10, side - 2, 32.0), np.arange(2, side - 2, 3.0), indexing="ij")
    nodes = np.arange(y.size).reshape(y.shape)
    positions = np.column_stack([np.zeros(y.size), y.ravel(), x.ravel()])
    return vt.Graph(positions, np.full(y.size, 3.0), np.column_stack([nodes[:, :-1].ravel(), nodes[:, 1:].ravel()]))


def measure_cpu_seconds(function: Callable[..., object], *args: object) -> float:
    start = time.process_time()
    function(*args)
    return time.process_time() - start


def time_imports(side: int) -> dict[str, float]:
    """Return the CPU seconds of each operation on a stack of `side` × `side` pixels."""
    graph = make_vessels(side)
    is_moved = graph.positions[:, 2] % 128 < 32
    files = {
        "another tracer's file": graph.translate((0, 0.5, 0)),
        "a corrected export": graph.replace(graph.positions + np.outer(is_moved, (0, 1.5, 0))),
    }
    seconds = {}
    with tempfile.TemporaryDirectory() as name, vt.Project(Path(name) / "project") as project:
        directory = Path(name)
        tifffile.imwrite(directory / "a.tif", np.zeros((2, side, side), np.uint8), photometric="minisblack")
        (specimen,) = project.add(directory / "a.tif")
        specimen.set_spacing((1, 1, 1))
        specimen.register_tiles()
        specimen.apply_entry(0, HistoryEntry("Extract", {VESSEL_LAYER: EdgeDiff.from_graphs(vt.Graph(), graph)}))
        export_file(ExportSelection.from_specimen(specimen), "swc", directory / "a.swc")
        for label, file_graph in files.items():
            vt.write_swc(file_graph, directory / "a.swc", "um")
            samples = [
                (
                    measure_cpu_seconds(import_swc, specimen, 0, directory / "a.swc"),
                    measure_cpu_seconds(specimen.undo, 0),
                )
                for _ in range(REPEAT_COUNT)
            ]
            seconds[f"import {label}"], seconds[f"undo {label}"] = np.median(samples, axis=0)
    return seconds


if __name__ == "__main__":
    small, large = map(time_imports, SIDES_PIXELS)
    rows = {
        name: {"s": small[name], "s at 10 times the size": large[name], "ratio": large[name] / small[name]}
        for name in small
    }
    print_table("operation", rows)
