"""Simulate neuTube and napari on a comb: a ring with parallel branches, each of which can be edited independently."""

from dataclasses import dataclass

import numpy as np

import vesseltrace as vt
from helpers.editing_cases import read_deleted_graph
from helpers.shapes import SPACING, make_polyline, merge_graphs, write_stack
from vesseltrace.editing import operations
from vesseltrace.editing.corrections import merge_corrections
from vesseltrace.editing.image_context import ImageContext
from vesseltrace.graph.edge_array import EdgeDiff
from vesseltrace.project.editor import GraphEditor
from vesseltrace.project.export import ExportSelection, export_file
from vesseltrace.project.review import ReviewQueue
from vesseltrace.project.storage.edges import VESSEL_LAYER
from vesseltrace.project.storage.history import HistoryEntry

DEPTH_UM = 40.0
TRUNK_Y_UM = 50.0
TIP_Y_UM = 110.0
RADIUS_UM = 2.0
BRANCH_X_UM = (30.0, 54.0, 78.0, 102.0, 126.0, 150.0)
TRACED_BRANCHES = (0, 1, 2)
TRUNK_X_UM = (12.0, *BRANCH_X_UM, 168.0)


@dataclass(frozen=True)
class BranchState:
    radius_um: float
    tip_depth_um: float


def make_branch(branch_index, step=3.0):
    x = BRANCH_X_UM[branch_index]
    return make_polyline((DEPTH_UM, TRUNK_Y_UM, x), (DEPTH_UM, TIP_Y_UM, x), radius=RADIUS_UM, step=step)


def make_comb(step=3.0):
    trunk = [(DEPTH_UM, TRUNK_Y_UM, x) for x in TRUNK_X_UM]
    ring = make_polyline(
        *trunk, (DEPTH_UM, 20, TRUNK_X_UM[-1]), (DEPTH_UM, 20, TRUNK_X_UM[0]), trunk[0], radius=3, step=step
    )
    return merge_graphs(ring, *(make_branch(index, step) for index in TRACED_BRANCHES))


def find_branch_nodes(graph, branch_index):
    """Return the nodes of a branch without its junction, from the trunk to the tip."""
    _, y, x = graph.positions.T
    nodes = np.flatnonzero((np.abs(x - BRANCH_X_UM[branch_index]) < 6) & (y > TRUNK_Y_UM + 1) & (graph.degrees > 0))
    return nodes[y[nodes].argsort()]


def get_branch_state(graph, branch_index):
    """Return a branch's state, or None if it is absent."""
    nodes = find_branch_nodes(graph, branch_index)
    if not len(nodes):
        return None
    radius_um = float(np.median(graph.radii[nodes]))
    return BranchState(round(radius_um, 2), round(graph.positions[nodes[-1], 0]))


def edit_branch(graph, action, branch_index, value=None):
    """Apply "delete", "resize" (to a radius), "move" (the tip to a depth) or "draw" (with a node distance)."""
    nodes = find_branch_nodes(graph, branch_index)
    if action == "draw":
        branch = make_branch(branch_index, value or 3.0)
        distances = np.linalg.norm(graph.positions - branch.positions[0], axis=1)
        return operations.attach_path(graph, branch, int(distances.argmin()), None)
    if action == "delete":
        return graph.without_nodes(nodes)
    if action == "resize":
        return operations.set_radii(graph, nodes, value)
    return operations.move_node(graph, nodes[-1], np.array([value, *graph.positions[nodes[-1], 1:]]))


def edit_project(specimen, action, branch_index, value=None):
    graph = specimen.read_graph()
    specimen.apply_user_edit(0, action, EdgeDiff.from_graphs(graph, edit_branch(graph, action, branch_index, value)))


def reextract_tile(specimen, seed=0):
    """Replace the model's tracing by one that shares no node with it, keeping corrections as extraction does."""
    rng = np.random.default_rng(seed)
    comb = make_comb(step=rng.uniform(2, 4))
    comb = comb.replace(positions=comb.positions + rng.uniform(-0.3, 0.3, comb.positions.shape))
    graph = specimen.read_graph()
    merged_graph = merge_corrections(comb, graph, read_deleted_graph(specimen), specimen.mean_voxel_size)
    specimen.apply_entry(0, HistoryEntry("Extract", {VESSEL_LAYER: EdgeDiff.from_graphs(graph, merged_graph)}))


def make_specimen(directory, graph, shape=(16, 160, 220), project=None, name="image", seed=0):
    """Add a stack of noise to a project, with `graph` as its extraction."""
    project = project or vt.Project(directory / "project")
    pixels = np.zeros(shape, np.uint8)
    pixels[...] = np.random.default_rng(seed).integers(1, 255, shape[2])
    (specimen,) = project.add(write_stack(directory / f"{name}.tif", pixels))
    specimen.register_tiles()
    specimen.apply_entry(0, HistoryEntry("Extract", {VESSEL_LAYER: EdgeDiff.from_graphs(vt.Graph(), graph)}))
    return specimen


class TracerSession:
    """An export that is open in neuTube. `graph` is in µm from the export's origin."""

    def __init__(self, source, swc_path, units="voxel"):
        selection = source if isinstance(source, ExportSelection) else ExportSelection.from_specimen(source)
        export_file(selection, "swc", swc_path, units)
        self.units = units
        self.header_lines = [line for line in swc_path.read_text().splitlines() if line.startswith("#$")]
        self.graph = vt.read_swc(swc_path)

    def apply_edit(self, action, branch_index, value=None):
        self.graph = edit_branch(self.graph, action, branch_index, value)
        return self

    def save(self, swc_path, keeps_header=False, seed=0):
        """Save with six significant digits, and with other ids and roots."""
        rng = np.random.default_rng(seed)
        node_order = rng.permutation(len(self.graph))
        graph = vt.Graph(
            self.graph.positions[node_order], self.graph.radii[node_order], node_order.argsort()[self.graph.edges]
        )
        vt.write_swc(graph, swc_path, self.units, SPACING)
        rows = np.loadtxt(swc_path)
        new_ids = {-1: -1} | dict(zip(rows[:, 0], rng.permutation(len(rows)) + 1, strict=True))
        lines = [
            f"{new_ids[row[0]]} 2 {' '.join(f'{value:.6g}' for value in row[2:6])} {new_ids[row[6]]}" for row in rows
        ]
        header = self.header_lines if keeps_header else []
        swc_path.write_text("\n".join(["# Generated by neuTube", *header, *lines]))
        return swc_path


def resolve_conflicts(specimen, accept, tile_index=0):
    """Resolve each conflict in a tile's review queue with `accept`, and return the conflict count."""
    region = specimen.get_tile_region(tile_index)
    grid = specimen.grid.crop(region)
    editor = GraphEditor(specimen, tile_index, ImageContext(np.zeros(grid.shape, np.uint8), grid, None))
    queue = ReviewQueue(editor)
    conflict_count = 0
    while queue.current and queue.current.candidate.kind == "conflict":
        queue.answer_proposal(editor, accept)
        conflict_count += 1
    return conflict_count
