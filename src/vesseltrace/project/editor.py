"""Edit a stack's graph from within one tile. Each edit is saved immediately."""

from collections.abc import Callable

import numpy as np

from ..editing import junctions, operations
from ..editing.geometry import compute_point_bounds, expand_box
from ..editing.path_tracing import locate_click, trace_path, validate_no_overlap
from ..editing.picking import Ray, pick_edge
from ..errors import InputError
from ..graph.edge_array import EdgeDiff, concatenate_edges, from_edge_array, isin_edges, to_edge_array
from ..graph.graph import Graph
from . import history_titles
from .selection import NO_POINTS, GraphSelector

# The margin that an edit reads around the selection is the sum of these.
EDIT_MARGIN_RADII = 6
EDIT_MARGIN_VOXELS = 10

MAX_RECENTERED_NODE_COUNT = 1000
CONNECTION_MARGIN_VOXELS = 30
ON_EDGE_TOLERANCE_VOXELS = 1e-3
DEFAULT_RADIUS_VOXELS = 2  # of a connection that joins no vessel, where no radius can be measured

# Maps a graph, its (E,) mask of selected edges and its (K,) selected nodes to the edited graph.
Operation = Callable[[Graph, np.ndarray, np.ndarray], Graph]


class GraphEditor(GraphSelector):
    """Apply edits to the selection, as undoable entries of the tile's history. See `GraphSelector` for the state.

    An edit raises `InputError`, with advice for the user, if the selection does not allow it.
    """

    def delete_selection(self) -> None:
        """Delete the selected edges, and the edges at the selected nodes."""

        def delete_edges(graph: Graph, edge_mask: np.ndarray, nodes: np.ndarray) -> Graph:
            return operations.delete_edges(graph, edge_mask | np.isin(graph.edges, nodes).any(axis=1))

        self._apply_operation(history_titles.DELETE_TITLE, delete_edges)

    def cut_at_click(self) -> None:
        """Cut a gap in the edge that was last clicked."""

        def cut_gap(graph: Graph, edge_mask: np.ndarray, _: np.ndarray) -> Graph:
            return operations.cut_gap(graph, int(edge_mask.argmax()))

        self.selected_edges = self.clicked_edges
        self.selected_nodes = NO_POINTS
        self._apply_operation(history_titles.CUT_TITLE, cut_gap)

    def separate_junction(self) -> None:
        """Separate the selected junction into crossing vessels. If several, use the one nearest the click."""

        def separate_nearest_junction(graph: Graph, edge_mask: np.ndarray, nodes: np.ndarray) -> Graph:
            nodes = np.union1d(nodes, graph.edges[edge_mask]).astype(int)
            junction_nodes = nodes[graph.degrees[nodes] > 2]
            if len(junction_nodes) > 1:
                distances = np.linalg.norm(graph.positions[junction_nodes] - self._get_focus_position(), axis=1)
                node = junction_nodes[distances.argmin()]
            else:
                node = nodes[graph.degrees[nodes].argmax()]
            return junctions.separate_junction(graph, int(node), self.specimen.mean_voxel_size)

        self._apply_operation(history_titles.SEPARATE_TITLE, separate_nearest_junction)

    def merge_junctions(self) -> None:
        """Contract the selection into one junction."""
        self._apply_operation(history_titles.MERGE_TITLE, junctions.merge_junctions)

    def set_radius(self, radius_um: float | None = None, factor: float = 1.0) -> None:
        """Set the radii of the selection to `radius_um` in µm or, if that is None, multiply them by `factor`."""

        def set_radii(graph: Graph, edge_mask: np.ndarray, nodes: np.ndarray) -> Graph:
            nodes = _find_affected_nodes(graph, edge_mask, nodes)
            return operations.set_radii(graph, nodes, graph.radii[nodes] * factor if radius_um is None else radius_um)

        self._apply_operation(history_titles.SET_RADIUS_TITLE, set_radii, keep_selection=True)

    def recenter_selection(self) -> None:
        """Move the selection to the center of its vessel, and remeasure its radii."""

        def recenter_nodes(graph: Graph, edge_mask: np.ndarray, nodes: np.ndarray) -> Graph:
            movable_nodes = _find_affected_nodes(graph, edge_mask, nodes)
            subgraph_edges = graph.edges[edge_mask | np.isin(graph.edges, movable_nodes).any(axis=1)]
            subgraph_nodes = np.unique(subgraph_edges)
            if len(subgraph_nodes) > MAX_RECENTERED_NODE_COUNT:
                raise InputError(
                    f"The selection is too large to recentre: {len(subgraph_nodes):,} nodes, and the limit is"
                    f" {MAX_RECENTERED_NODE_COUNT:,}. Select a few segments."
                )
            is_movable = np.isin(subgraph_nodes, movable_nodes)
            subgraph = self.image_context.recenter_nodes(graph.with_edges(subgraph_edges), is_movable)
            positions = graph.positions.copy()
            positions[subgraph_nodes] = subgraph.positions
            radii = graph.radii.copy()
            radii[subgraph_nodes] = subgraph.radii
            return operations.mark_edited(graph.replace(positions, radii), movable_nodes)

        self._apply_operation(history_titles.RECENTER_TITLE, recenter_nodes, keep_selection=True)

    def move_node(self, ray: Ray) -> None:
        """Move the selected node onto `ray`: in 2D on the plane, in 3D perpendicular to the line of sight."""
        if len(self.selected_nodes) != 1:
            raise InputError("Select one node to move.")
        lateral_offsets, _ = ray.project_points(self.selected_nodes)
        position = ray.origin if ray.is_2d else self.selected_nodes[0] - lateral_offsets[0]
        grid = self.specimen.grid
        position = position.clip(0, grid.to_position(np.subtract(grid.shape, 1)))

        def move_selected_node(graph: Graph, _: np.ndarray, nodes: np.ndarray) -> Graph:
            return operations.move_node(graph, nodes[0], position)

        self._apply_operation(history_titles.MOVE_TITLE, move_selected_node, keep_selection=True)

    def extend_connection(self, ray: Ray) -> None:
        """Set `anchor` on the first click, and trace a vessel from it on each later click.

        The connection ends when `ray` intersects an existing edge.
        """
        hit = pick_edge(self.graph, ray)
        if hit is None:
            position = locate_click(self.image_context, ray)
        else:
            edges = self.graph.edges[[hit.edge_index]]
            position = self.graph.interpolate_edges(edges, np.array([hit.fraction])).positions[0]
        is_finished = False
        if self.anchor is not None:
            position = self.connect_points(self.anchor, position)
            is_finished = hit is not None
        self.clear_selection()
        if not is_finished:
            self.anchor = position

    def connect_points(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """Trace a vessel from `start` to `end`, and attach each endpoint that lies on an existing edge.

        Parameters
        ----------
        start, end : (3,) ndarray
            Positions in µm.

        Returns
        -------
        (3,) ndarray
            The position of the vessel's last node.
        """
        voxel_um = self.specimen.mean_voxel_size
        positions = np.array([start, end])
        original_graph = self._read_local_graph(positions)
        graph, start_node = _split_edge_at(original_graph, start, voxel_um)
        graph, end_node = _split_edge_at(graph, end, voxel_um)
        attached_radii = []
        for row, node in enumerate((start_node, end_node)):
            if node is not None:
                positions[row] = graph.positions[node]
                attached_radii.append(graph.radii[node])
        radius_um = min(attached_radii, default=DEFAULT_RADIUS_VOXELS * voxel_um)

        is_fixed = (start_node is not None, end_node is not None)
        path = trace_path(self.image_context, Graph(positions, np.full(2, radius_um)), is_fixed)
        path = validate_no_overlap(self._read_local_graph(path.positions), path, voxel_um)
        edited_graph = operations.attach_path(graph, path, start_node, end_node)
        self._save_edit(history_titles.CONNECT_TITLE, EdgeDiff.from_graphs(original_graph, edited_graph))
        return path.positions[-1]

    def get_undo_title(self) -> str | None:
        """Return the stored title of the history entry that `undo` would revert, or None if there is none."""
        return self.specimen.get_undo_title(self.tile_index)

    def undo(self, redo: bool = False) -> str:
        """Undo, or with `redo` reapply, one entry of the tile's history. Returns its display label."""
        entry = self.specimen.undo(self.tile_index, redo)
        if entry is None:
            raise InputError(f"There is nothing to {'redo' if redo else 'undo'} in this tile.")
        self.clear_selection()
        self.reload_graph()
        return history_titles.get_title_label(entry.title)

    def _get_focus_position(self) -> np.ndarray:
        """Return the position of the last click on an edge, or else of the first selected edge or node."""
        if len(self.selected_edges):
            return concatenate_edges([self.clicked_edges, self.selected_edges]).midpoints[0]
        return self.selected_nodes[0]

    def _read_local_graph(self, points: np.ndarray) -> Graph:
        """Read the graph within `CONNECTION_MARGIN_VOXELS` of the bounding box of (N, 3) `points`."""
        margin_um = CONNECTION_MARGIN_VOXELS * self.specimen.mean_voxel_size
        return self.specimen.read_graph(expand_box(compute_point_bounds(points), margin_um))

    def _apply_operation(self, title: str, operation: Operation, *, keep_selection: bool = False) -> None:
        """Apply `operation` to the graph around the selection, and record it under `title`.

        If `keep_selection` is True, `operation` must preserve node indices.
        """
        points = np.concatenate([self.selected_edges.positions.reshape(-1, 3), self.selected_nodes])
        if not len(points):
            raise InputError("Click on a vessel first.")
        with self.specimen.lock:
            max_radius_um = self.graph.radii.max(initial=0)
            margin_um = EDIT_MARGIN_RADII * max_radius_um + EDIT_MARGIN_VOXELS * self.specimen.mean_voxel_size
            edges = self._read_edges(expand_box(compute_point_bounds(points), margin_um))
            graph = from_edge_array(edges)
            edge_mask = isin_edges(edges, self.selected_edges)
            nodes = np.flatnonzero((graph.positions[:, None] == self.selected_nodes).all(axis=2).any(axis=1))
            if edge_mask.sum() != len(self.selected_edges) or len(nodes) != len(self.selected_nodes):
                self.clear_selection()
                raise InputError("The vessels there have been traced again. Select once more.")
            edited_graph = operation(graph, edge_mask, nodes)
            self._save_edit(title, EdgeDiff.from_graphs(graph, edited_graph))
        self.clear_selection()
        if keep_selection:
            self.selected_edges = to_edge_array(edited_graph.replace(edges=graph.edges[edge_mask]))
            self.selected_nodes = edited_graph.positions[nodes]

    def _save_edit(self, title: str, edit: EdgeDiff) -> None:
        """Store `edit` as a history entry, and reload the graph."""
        self.specimen.apply_user_edit(self.tile_index, title, edit)
        self.reload_graph()


def _find_affected_nodes(graph: Graph, edge_mask: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Return the selected nodes, and those of the selected edges that no other vessel shares."""
    return np.union1d(nodes, operations.find_unshared_nodes(graph, edge_mask)).astype(int)


def _split_edge_at(graph: Graph, position: np.ndarray, voxel_um: float) -> tuple[Graph, int | None]:
    """Find or insert a node at `position`. Return the graph and the node index, or None if no edge contains it."""
    tolerance_um = ON_EDGE_TOLERANCE_VOXELS * voxel_um
    hit = pick_edge(graph, Ray(position, np.array([1.0, 0, 0]), tolerance_um, tolerance_um, includes_lumen=False))
    if hit is None:
        return graph, None
    return operations.split_edge(graph, hit.edge_index, hit.fraction)
