"""Write a graph as the trees of an SWC file."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from ...graph.graph import Graph
from ...graph.segments import Segments
from ...image.grid import Spacing, validate_spacing
from ...utils.files import atomic_write
from .units import get_column_scales, validate_units

VESSEL_TYPE = 3  # 1 would mean a soma
MIN_RADIUS = 0.001  # in the file's units
ROOT_PARENT_ID = -1
ROW_FORMAT = "{} {} {:.4f} {:.4f} {:.4f} {:.4f} {}"


def write_swc(
    graph: Graph,
    path: str | Path,
    units: str = "voxel",
    spacing: Iterable[float] | None = None,
    types: np.ndarray | None = None,
) -> None:
    """Write a graph to an SWC file.

    SWC stores only trees, so each loop is cut at a junction and that node is written twice. `read_swc` restores it.

    Parameters
    ----------
    graph : Graph
        The centerlines, with positions and radii in µm.
    path : str or Path
        The output file. An existing file is replaced atomically.
    units : {"voxel", "um"}, default "voxel"
        The units of the file's coordinates and radii. neuTube needs voxels; most other programs need µm.
    spacing : (3,) iterable of float, optional
        The voxel size as (z, y, x) in µm, which the header records. Required if `units` is "voxel".
    types : (N,) ndarray of int, optional
        The SWC type of each node, by which neuTube colors it. By default 3.

    Raises
    ------
    InputError
        If `units` or `spacing` is invalid, or if `units` is "voxel" and `spacing` is None.
    """
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(format_swc(graph, units, spacing, types=types).encode())


def format_swc(
    graph: Graph,
    units: str,
    spacing: Iterable[float] | None,
    notes: Mapping[str, str] | None = None,
    types: np.ndarray | None = None,
) -> str:
    """Format a graph as SWC text.

    Parameters
    ----------
    graph, units, spacing, types
        See `write_swc`.
    notes : mapping of str to str, optional
        Additional header fields. They become ``#$`` comments, which recent versions of neuTube keep.
    """
    units = validate_units(units)
    spacing = None if spacing is None else validate_spacing(spacing)
    xyzr_columns = np.column_stack([graph.positions[:, ::-1], graph.radii]) / get_column_scales(units, spacing)
    xyzr_columns[:, 3] = xyzr_columns[:, 3].clip(MIN_RADIUS)
    node_values = (xyzr_columns.round(4) + 0.0).tolist()  # adding 0 turns -0 into 0
    node_types = np.broadcast_to(VESSEL_TYPE if types is None else types, len(graph)).astype(int).tolist()
    rows = (
        ROW_FORMAT.format(row_id, node_types[node], *node_values[node], parent_id)
        for row_id, (node, parent_id) in enumerate(_iterate_tree_rows(graph), start=1)
    )
    return "\n".join([*_format_header(units, spacing, notes or {}), *rows, ""])


def _format_header(units: str, spacing: Spacing | None, fields: Mapping[str, str]) -> list[str]:
    """Format the comment lines that precede the rows."""
    lines = ["# Vessel centerlines from vesseltrace", f"#$ units {units}"]
    if spacing:
        lines.append("#$ voxel_um_zyx " + " ".join(np.format_float_positional(size, trim="-") for size in spacing))
    # neuTube reads numbers from a comment that contains an @.
    lines += [re.sub(r"[\s@\x00-\x1f]+", " ", f"#$ {key} {value}") for key, value in fields.items()]
    lines.append("# id type x y z radius parent")
    return lines


def _iterate_tree_rows(graph: Graph) -> Iterator[tuple[int, int]]:
    """Yield each row's node index and its parent's row id, depth first. Row ids start at 1."""
    segments = Segments(graph)
    branches_by_node: dict[int, list[tuple[int, int]]] = {}  # (segment index, direction) of each incident segment
    for segment_index, end_nodes in enumerate(segments.end_nodes.tolist()):
        for end_node, direction in zip(end_nodes, (1, -1), strict=True):
            branches_by_node.setdefault(end_node, []).append((segment_index, direction))

    written_segments = set()
    row_count = 0
    # Strict readers require a root with one child. Endpoints are preferred; without one, a root duplicates a junction.
    for root in sorted(branches_by_node, key=lambda node: len(branches_by_node[node])):
        segment_index, direction = branches_by_node[root][0]
        if segment_index in written_segments:
            continue
        yield root, ROOT_PARENT_ID
        row_count += 1
        visited_nodes = set()
        pending_branches = [(segment_index, direction, row_count)]
        while pending_branches:
            segment_index, direction, parent_id = pending_branches.pop()
            if segment_index in written_segments:
                continue
            written_segments.add(segment_index)
            nodes = segments[segment_index][::direction][1:].tolist()
            for node in nodes:
                yield node, parent_id
                row_count += 1
                parent_id = row_count
            if nodes[-1] not in visited_nodes:
                visited_nodes.add(nodes[-1])
                pending_branches.extend((*branch, parent_id) for branch in branches_by_node[nodes[-1]])
    for isolated_node in np.flatnonzero(graph.degrees == 0).tolist():
        yield isolated_node, ROOT_PARENT_ID
