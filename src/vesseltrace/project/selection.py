"""Select edges and nodes of a stack's graph from within one tile."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from ..editing.geometry import expand_box
from ..editing.image_context import ImageContext
from ..editing.operations import find_short_fragments, label_edges_by_segment
from ..editing.picking import Ray, find_edges_in_polygon, pick_edge, pick_node
from ..graph.edge_array import (
    NO_EDGES,
    EdgeArray,
    compute_edge_bounds,
    concatenate_edges,
    from_edge_array,
    intersects_box,
    isin_edges,
)
from ..graph.graph import Graph
from .specimen import Specimen
from .storage.edges import VESSEL_LAYER

NO_POINTS = np.zeros((0, 3))

# A selection that leaves the box that was read is retried in a box that is larger by this fraction on each side.
SEGMENT_BOX_GROWTH = 0.2
COMPONENT_BOX_GROWTH = 2


class GraphSelector:
    """One tile's part of a stack's graph, and the user's selection.

    The selection is stored by position, so it stays valid while extraction changes the graph elsewhere.

    Parameters
    ----------
    specimen : Specimen
    tile_index : int
    image_context : ImageContext
        The tile's image and maps.

    Attributes
    ----------
    tile_key : tuple
        Positions are valid only while this is unchanged.
    box : (2, 3) ndarray
        The bounds of the tile with its margin, in µm.
    edge_array : EdgeArray
        The edges that intersect `box`.
    selected_edges : EdgeArray
        They may extend beyond the tile.
    selected_nodes : (K, 3) ndarray
        Positions in µm.
    clicked_edges : EdgeArray
        The edge that was last clicked, if any.
    anchor : (3,) ndarray or None
        The position at which the next connection starts.
    """

    selected_edges: EdgeArray
    selected_nodes: np.ndarray
    clicked_edges: EdgeArray
    anchor: np.ndarray | None

    def __init__(self, specimen: Specimen, tile_index: int, image_context: ImageContext) -> None:
        self.specimen = specimen
        self.tile_index = tile_index
        self.image_context = image_context
        self.tile_key = (specimen, tile_index, specimen.spacing)
        self.box = specimen.grid.crop(specimen.get_tile_region(tile_index)).bounds
        self.clear_selection()
        self.reload_graph()

    @cached_property
    def graph(self) -> Graph:
        """The graph of `edge_array`, with its edges in the same order."""
        return from_edge_array(self.edge_array)

    def reload_graph(self) -> None:
        """Read the tile's part of the graph from the project."""
        self.edge_array = self._read_edges(self.box)
        self.__dict__.pop("graph", None)

    def resume_from(self, previous_selector: GraphSelector) -> None:
        """Copy the selection of `previous_selector` if `tile_key` is equal, and its anchor if the grid is equal."""
        self.reload_graph()
        if (
            previous_selector.image_context.grid == self.image_context.grid
        ):  # a connection can continue in the next tile
            self.anchor = previous_selector.anchor
        if previous_selector.tile_key == self.tile_key:
            self.selected_edges = previous_selector.selected_edges
            self.selected_nodes = previous_selector.selected_nodes
            self.clicked_edges = previous_selector.clicked_edges

    def clear_selection(self) -> None:
        """Deselect everything, and end the current connection."""
        self.selected_edges = NO_EDGES
        self.selected_nodes = NO_POINTS
        self.clicked_edges = NO_EDGES
        self.anchor = None

    def select_by_ray(self, ray: Ray, scope: str = "segment", add: bool = False) -> None:
        """Select the node, segment or component that `ray` hits.

        Parameters
        ----------
        ray : Ray
        scope : {"node", "segment", "piece"}
            A piece is a connected component. With "segment", a click on a junction selects that node.
        add : bool
            Extend the selection instead of replacing it.
        """
        if not add:
            self.clear_selection()
        hit = pick_edge(self.graph, ray)
        if hit is None:
            return
        self.clicked_edges = self.edge_array[[hit.edge_index]]
        node = self.find_node_at(ray)
        if node is not None and (scope == "node" or (scope == "segment" and self.graph.degrees[node] > 2)):
            positions = np.concatenate([self.selected_nodes, self.graph.positions[[node]]])
            self.selected_nodes = np.unique(positions, axis=0)
        else:
            self._add_edges(self._expand_edge(self.clicked_edges, to_component=scope == "piece"))

    def select_segment_at(self, position: np.ndarray) -> None:
        """Select the segment that passes through the (3,) `position` in µm."""
        self.clear_selection()
        if not len(self.edge_array):
            return
        excess_lengths_um = np.linalg.norm(self.edge_array.positions - position, axis=2).sum(axis=1)
        excess_lengths_um -= np.linalg.norm(self.edge_array.vectors, axis=1)
        self.clicked_edges = self.edge_array[[excess_lengths_um.argmin()]]
        self._add_edges(self._expand_edge(self.clicked_edges, to_component=False))

    def select_in_polygon(self, outline: list[Ray], add: bool = False) -> None:
        """Select the edges inside the polygon `outline`. If `add`, the selection is extended."""
        if not add:
            self.clear_selection()
        self._add_edges(self.edge_array[find_edges_in_polygon(self.graph, outline)])

    def select_short_fragments(self, max_spur_length_um: float, max_component_length_um: float) -> None:
        """Select the short spurs and small components that intersect the tile. See `find_short_fragments`."""
        self.clear_selection()
        tile_box = self.specimen.get_tile_box(self.tile_index)
        box = expand_box(tile_box, max(max_spur_length_um, max_component_length_um) + self.specimen.mean_voxel_size)
        edges = self._read_edges(box)
        graph = from_edge_array(edges)
        is_boundary_end = self.specimen.find_boundary_ends(graph, box)
        fragment_edges = edges[
            find_short_fragments(graph, max_spur_length_um, max_component_length_um, is_boundary_end)
        ]
        labels = _label_edges_by_component(from_edge_array(fragment_edges))
        self.selected_edges = fragment_edges[np.isin(labels, labels[intersects_box(fragment_edges, tile_box)])]

    def find_node_at(self, ray: Ray) -> int | None:
        """Return the node of `graph` under the cursor, preferring a nearby junction, or None."""
        return pick_node(self.graph, ray)

    def _read_edges(self, box: np.ndarray) -> EdgeArray:
        """Read the stack's edges that intersect `box`."""
        return self.specimen.edge_store.read_edges(VESSEL_LAYER, box)

    def _add_edges(self, edges: EdgeArray) -> None:
        """Add the `edges` that are not yet selected to `selected_edges`."""
        self.selected_edges = concatenate_edges([self.selected_edges, edges[~isin_edges(edges, self.selected_edges)]])

    def _expand_edge(self, seed_edge: EdgeArray, *, to_component: bool) -> EdgeArray:
        """Return the entire segment or connected component of `seed_edge`, across any number of tiles."""
        box = self.box
        edges = self.edge_array
        graph = self.graph
        growth_fraction = COMPONENT_BOX_GROWTH if to_component else SEGMENT_BOX_GROWTH
        while True:
            labels = _label_edges_by_component(graph) if to_component else label_edges_by_segment(graph)[1]
            expanded_edges = edges[np.isin(labels, labels[isin_edges(edges, seed_edge)])]
            lower_corner, upper_corner = compute_edge_bounds(expanded_edges)
            if not len(expanded_edges) or ((lower_corner >= box[0]) & (upper_corner <= box[1])).all():
                return expanded_edges
            box = expand_box(box, np.ptp(box, axis=0) * growth_fraction)
            edges = self._read_edges(box)
            graph = from_edge_array(edges)


def _label_edges_by_component(graph: Graph) -> np.ndarray:
    """Return the connected component of each edge."""
    return graph.component_labels[graph.edges[:, 0]]
