"""Graphs and edits that the tests of the editor and of the pure editing functions share."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from helpers.shapes import make_click_ray, make_polyline, merge_graphs
from vesseltrace.graph.edge_array import from_edge_array
from vesseltrace.project.storage.edges import DELETED_LAYER


class EditCase(NamedTuple):
    """An edit of the ladder graph, and its resulting numbers of components, junctions, ends and loops."""

    apply_edit: Callable
    expected_topology: tuple[int, int, int, int]


def delete_rung(editor):
    editor.select_by_ray(make_click_ray(40, 100, 65))
    editor.delete_selection()


def cut_rung(editor):
    editor.select_by_ray(make_click_ray(40, 100, 65))
    editor.cut_at_click()


def separate_junction(editor):
    editor.select_by_ray(make_click_ray(40, 60, 65))
    editor.separate_junction()


def connect_rails(editor):
    click_connection(editor, (40, 60, 105), (40, 140, 105))


def extend_rail(editor):
    click_connection(editor, (40, 60, 15), (40, 20, 10))


def draw_isolated_vessel(editor):
    click_connection(editor, (20, 190, 20), (20, 190, 120))


def move_junction(editor):
    editor.select_by_ray(make_click_ray(40, 60, 65))
    editor.move_node(make_click_ray(40, 54, 69))


def resize_rung(editor):
    editor.select_by_ray(make_click_ray(40, 100, 65))
    editor.set_radius(3)


EDIT_CASES = {
    "delete": EditCase(delete_rung, (1, 2, 4, 0)),
    "cut": EditCase(cut_rung, (1, 4, 6, 0)),
    "separate": EditCase(separate_junction, (1, 3, 5, 0)),
    "connect": EditCase(connect_rails, (1, 6, 4, 2)),
    "extend": EditCase(extend_rail, (1, 4, 4, 1)),
    "draw": EditCase(draw_isolated_vessel, (2, 4, 6, 1)),
    "move": EditCase(move_junction, (1, 4, 4, 1)),
    "radius": EditCase(resize_rung, (1, 4, 4, 1)),
}


def click_connection(editor, *positions):
    """Click on each position with the connect tool, in the 2D view."""
    for position in positions:
        editor.extend_connection(make_click_ray(*position))


def read_deleted_graph(specimen):
    return from_edge_array(specimen.edge_store.read_edges(DELETED_LAYER))


def make_arc_graph():
    """Make a semicircular vessel that descends through several planes."""
    angles = np.linspace(0, np.pi, 40)
    vertices = np.column_stack([30 + 6 * angles, 60 + 65 * np.sin(angles), 105 - 65 * np.cos(angles)])
    return make_polyline(*vertices, radius=6, step=6)


def make_crossing_graph():
    """Make two straight vessels that share a junction."""
    return merge_graphs(
        make_polyline((40, 100, 20), (40, 100, 100), (40, 100, 190)),
        make_polyline((40, 20, 70), (40, 100, 100), (40, 180, 130)),
    )


def make_faulty_ladder_graph():
    """Make the ladder graph with a gap, a spur, a false bridge and a missed rung."""
    rails = (
        make_polyline((40, 60, 15), (40, 60, 65), (40, 60, 95)),
        make_polyline((40, 60, 111), (40, 60, 195)),
        make_polyline((40, 140, 15), (40, 140, 65), (40, 140, 195)),
    )
    rung = make_polyline((40, 60, 65), (40, 140, 65))
    spur = make_polyline((40, 140, 105), (40, 160, 105))
    bridge = make_polyline((40, 60, 175), (40, 140, 175))
    return merge_graphs(*rails, rung, spur, bridge)
