"""Open a 200-tile mosaic in a real window, step through its tiles, and edit a tumour of 20,000 segments.

python benchmarks/browsing.py DATA_DIRECTORY

This requires a display, and 11 GB in DATA_DIRECTORY for the tiles.
"""

import resource
import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from event_loop import open_docks, process_events_for, time_until_drawn
from large_mosaic import write_tiles
from scipy.sparse import csgraph
from tables import print_table

import vesseltrace as vt
from vesseltrace.editing.picking import Ray
from vesseltrace.graph.edge_array import EdgeDiff, to_edge_array
from vesseltrace.graph.segments import Segments
from vesseltrace.gui.session import Session
from vesseltrace.project.specimen import Specimen
from vesseltrace.project.storage.edges import VESSEL_LAYER
from vesseltrace.project.storage.history import HistoryEntry

STEP_COUNT = 8
DISTANT_TILE_INDICES = (90, 150, 20)
EXTRACTED_TILE_INDICES = range(21, 29)
COPIED_TILE_INDICES = range(60, 100)
EDITED_TILE_INDEX = 25
EDITED_SEGMENT_COUNT = 10
MIN_SEGMENT_LENGTH_UM = 50
CONNECTION_LENGTH_UM = 200
Times = dict[str, list[float]]


def find_path_nodes(graph: vt.Graph, start_node: int) -> list[int]:
    """Return the shortest path to `start_node` from a node about `CONNECTION_LENGTH_UM` away in a straight line."""
    path_lengths, predecessors = csgraph.dijkstra(
        graph.weighted_adjacency, indices=start_node, return_predecessors=True
    )
    distances = np.linalg.norm(graph.positions - graph.positions[start_node], axis=1)
    path_nodes = [int(np.where(np.abs(distances - CONNECTION_LENGTH_UM) < 5, path_lengths, np.inf).argmin())]
    while predecessors[path_nodes[-1]] >= 0:
        path_nodes.append(predecessors[path_nodes[-1]])
    return path_nodes


def time_edits(session: Session) -> Times:
    """Measure the seconds from each kind of edit until the layers hold its result."""
    editor = session.editor
    graph = editor.graph
    edge_array = editor.edge_array
    times: Times = defaultdict(list)

    def time_action(name: str, action: Callable[[], Any]) -> None:
        start_time = time.perf_counter()
        action()
        session.redraw_graph()
        times[name].append(time.perf_counter() - start_time)
        process_events_for(0.1)

    segments = Segments(graph)
    is_suitable = (segments.lengths > MIN_SEGMENT_LENGTH_UM) & (graph.degrees[segments.end_nodes] == 3).all(axis=1)
    for segment_index in np.flatnonzero(is_suitable)[:EDITED_SEGMENT_COUNT]:
        nodes = segments[segment_index]
        middle_node = nodes[len(nodes) // 2]
        edits = {
            "delete": (editor.delete_selection, middle_node),
            "cut": (editor.cut_at_click, middle_node),
            "recenter": (editor.recenter_selection, middle_node),
            "separate": (editor.separate_junction, nodes[0]),
        }
        for name, (apply_edit, clicked_node) in edits.items():
            ray = Ray(graph.positions[clicked_node], np.array([1.0, 0, 0]), 3, 12.5)
            time_action("select", partial(editor.select_by_ray, ray))
            time_action(name, apply_edit)
            time_action("undo", editor.undo)
        path_nodes = find_path_nodes(graph, middle_node)
        if len(path_nodes) > 2:
            editor.selected_edges = edge_array[np.isin(graph.edges, path_nodes).all(axis=1)]
            editor.delete_selection()
            with suppress(vt.InputError):  # the best path may follow other vessels
                time_action("connect", partial(editor.connect_points, *graph.positions[[middle_node, path_nodes[0]]]))
                editor.undo()
            editor.undo()
    return times


def copy_tile_graph(specimen: Specimen, source_index: int) -> None:
    """Fill `COPIED_TILE_INDICES` with the graph of one tile, in place of extracting them."""
    source_box = specimen.get_tile_box(source_index)
    edge_array = to_edge_array(specimen.read_graph(source_box + np.array([[20], [-20]])))
    for tile_index in COPIED_TILE_INDICES:
        shifted_edges = edge_array.copy()
        shifted_edges.positions[:] += specimen.get_tile_box(tile_index)[0] - source_box[0]
        specimen.apply_entry(tile_index, HistoryEntry("Extract", {VESSEL_LAYER: EdgeDiff(added=shifted_edges)}))


def run_benchmark(data_directory: Path) -> None:
    true_positions = write_tiles(data_directory / "tiles")
    shutil.rmtree(data_directory / "tiles.vesseltrace", ignore_errors=True)
    docks = open_docks()
    controller = docks["Load"].controller
    session = controller.session
    tiles_dock = docks["Tiles"]
    process_events_for(1)

    def is_loaded() -> bool:
        return not controller.loading_task.is_busy

    def time_next_tile() -> float:
        process_events_for(1)
        return time_until_drawn(is_loaded, tiles_dock.next_button.click)

    open_tiles = partial(controller.opener.open_path, data_directory / "tiles")
    times = {"first tile": [time_until_drawn(lambda: session.tile_data, open_tiles)]}
    specimen = session.tile_data.specimen
    times["then registered"] = [time_until_drawn(lambda: session.tile_data.is_registered)]
    session.set_role("vessels", 0)
    times["then the whole map"] = [time_until_drawn(lambda: is_loaded() and not tiles_dock.tile_map.task.is_busy)]
    times["next tile"] = [time_next_tile() for _ in range(STEP_COUNT)]
    times["a distant tile"] = [
        time_until_drawn(is_loaded, partial(session.load_tile, specimen, index)) for index in DISTANT_TILE_INDICES
    ]
    peak_memory_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    vt.extract_tiles(specimen, EXTRACTED_TILE_INDICES)
    times["next tile, extracted"] = [time_next_tile() for _ in range(STEP_COUNT)]
    copy_tile_graph(specimen, EXTRACTED_TILE_INDICES[-1])
    time_until_drawn(is_loaded, partial(session.load_tile, specimen, EDITED_TILE_INDEX))
    for dimension_count in (2, 3):
        controller.viewer.dims.ndisplay = dimension_count
        process_events_for(1)
        times |= {f"{name}, {dimension_count}D": seconds for name, seconds in time_edits(session).items()}

    rows = {
        name: {"count": len(row), "median": float(np.median(row)), "maximum": max(row)} for name, row in times.items()
    }
    print_table("seconds", rows)
    offsets = np.array(specimen.record.origins)[:, 1:] - true_positions
    print(f"Peak memory while browsing: {peak_memory_gb:.2f} GB.")
    print(f"Largest registration error: {np.abs(offsets - np.median(offsets, axis=0)).max():g} pixels.")
    print(f"Segments in the tumour: {len(Segments(specimen.read_graph())):,}.")
    print(f"Nodes in the tile: {len(session.editor.graph):,}.")
    controller.viewer.close()


if __name__ == "__main__":
    run_benchmark(Path(sys.argv[1]))
