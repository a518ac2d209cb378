"""Parse and validate SWC files, in the dialects of neuTube, SNT and spreadsheets."""

import re
from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer
import numpy as np

from ...errors import AmbiguousInputError, InputError
from ...graph.graph import Graph
from .units import get_column_scales, validate_units

MAX_FILE_BYTES = 250 * 10**6
MAX_ABSOLUTE_VALUE = 1e15  # integers are exact, and squares finite
COLUMN_PATTERNS = (
    r"n|(node|sample)?_?(id|number)",
    r"(node)?_?type|label",
    "x",
    "y",
    "z",
    "r|radius",
    r"parent\w*|pid",
)
COLUMN_COUNT = len(COLUMN_PATTERNS)
UNIT_PATTERNS = {
    "voxel": "(voxel|pixel)s?",
    "um": r"um|micron?s?|micromet(er|re)s?|[^\x00-\x7f]m",  # a single µ doesn't identify an 8-bit encoding
    "mm": "mm|millimet(er|re)s?",
    "nm": "nm|nanomet(er|re)s?",
}


@dataclass(frozen=True)
class SwcFile:
    """The contents of an SWC file, before its units are applied.

    Attributes
    ----------
    path : Path
    header : dict of str to list of str
        The words of each ``#$`` comment, by its first word.
    stated_units : str or None
        The units that the header states: a key of `units.UM_PER_UNIT`, or "voxel".
    is_from_neutube : bool
        Whether the header names neuTube, which works in voxels.
    graph : Graph
        The nodes in the file's own units, with loops closed.
    """

    path: Path
    header: dict[str, list[str]]
    stated_units: str | None
    is_from_neutube: bool
    graph: Graph

    def resolve_units(self, units: str | None = None) -> str:
        """Return the file's units, given the caller's `units`. Raises `AmbiguousInputError` if neither states any."""
        if not units:
            # neuTube may have resaved a file in µm, so `stated_units` takes precedence over `is_from_neutube`.
            if self.stated_units or self.is_from_neutube:
                return self.stated_units or "voxel"
            raise AmbiguousInputError(
                f"{self.path} doesn't specify whether it is in voxels or µm: give the units, 'voxel' or 'um'.",
                "units",
                ("voxel", "um"),
            )
        units = validate_units(units)
        if self.stated_units not in (None, units):
            raise InputError(f"{self.path} declares that its units are '{self.stated_units}', not '{units}'.")
        return units

    def scale_graph(self, units: str, spacing: Iterable[float | str] | None) -> Graph:
        """Return the graph in µm, if the file is in `units`. `spacing` is required for voxels."""
        scales = get_column_scales(units, spacing)
        return self.graph.replace(self.graph.positions * scales[2::-1], self.graph.radii * scales[3])


def read_swc(path: str | Path, units: str | None = None, spacing: Iterable[float] | None = None) -> Graph:
    """Read a graph from an SWC file.

    A loop is closed wherever an endpoint has exactly the position of another node.

    Parameters
    ----------
    path : str or Path
        The file. Its text encoding, delimiter and column order are detected.
    units : {"voxel", "um"}, optional
        The units of the file's coordinates and radii. Required unless the header states them or names neuTube.
    spacing : (3,) iterable of float, optional
        The voxel size as (z, y, x) in µm. Required for a file in voxels, unless the header states it.

    Returns
    -------
    Graph
        The centerlines, with (z, y, x) positions and radii in µm.

    Raises
    ------
    AmbiguousInputError
        If neither `units` nor the header gives the units.
    InputError
        If the file is unreadable or invalid, `units` contradicts the header, or a required `spacing` is missing.
    """
    swc_file = parse_swc(path)
    units = swc_file.resolve_units(units)
    return swc_file.scale_graph(units, swc_file.header.get("voxel_um_zyx") if spacing is None else spacing)


def parse_swc(path: str | Path) -> SwcFile:
    """Read and validate an SWC file. Raises an `InputError` that names the line of any error."""
    lines = _read_lines(path)
    comments = _get_comments(lines)
    header = _parse_header(comments)
    stated_units = _parse_units(comments, header)
    table, line_numbers = _parse_table(lines, path)
    if not len(table) and not stated_units:
        raise InputError(f"{path} contains no SWC nodes.")
    parents = _find_parent_rows(table, line_numbers, path)
    children = np.flatnonzero(parents >= 0)
    graph = Graph(table[:, 4:1:-1], table[:, 5].clip(0), np.column_stack([parents[children], children]))
    is_from_neutube = any(re.search(r"\bneutu(be)?\b", comment, re.IGNORECASE) for comment in comments)
    return SwcFile(Path(path), header, stated_units, is_from_neutube, _close_loops(graph))


def read_swc_header(path: str | Path) -> dict[str, list[str]]:
    """Read the words of each ``#$`` comment, by its first word."""
    return _parse_header(_get_comments(_read_lines(path)))


def _read_lines(path: str | Path) -> list[str]:
    try:
        if Path(path).stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} exceeds {MAX_FILE_BYTES / 1e6:g} MB, the limit for an SWC file. Split it.")
        text = charset_normalizer.from_bytes(Path(path).read_bytes()).best()
    except OSError as error:
        raise InputError(f"Can't open {path}: {error.strerror}.") from error
    if text is None:
        raise InputError(f"{path} is not a text file, so it is not an SWC file.")
    return str(text).splitlines()


def _get_comments(lines: list[str]) -> list[str]:
    return [line.strip(' \t",;') for line in lines if "#" in line]


def _parse_header(comments: list[str]) -> dict[str, list[str]]:
    """Split each ``#$`` comment into its key and values."""
    word_lists = (re.findall(r'[^\s,;"]+', comment[2:]) for comment in comments if comment.startswith("#$"))
    return {words[0]: words[1:] for words in word_lists if len(words) > 1}


def _parse_units(comments: list[str], header: dict[str, list[str]]) -> str | None:
    """Return the units that the ``#$ units`` field or SNT's header states."""
    statements = (re.search(r"positions\W+and\W+radii\W+in[\s,;]+(\S+)", comment) for comment in comments)
    for name in [*header.get("units", []), *(statement[1] for statement in statements if statement)]:
        for units, pattern in UNIT_PATTERNS.items():
            if re.fullmatch(pattern, name, re.IGNORECASE):
                return units
    return None


def _split_fields(line: str) -> list[str]:
    text = line.partition("#")[0]
    if not re.search('[,;"]', text):
        return text.split()
    text = re.sub(r'"([-+]?\d+),(\d+)"', r"\1.\2", text).replace('"', "").strip(" \t,;")
    fields = re.split(r",?[\s;]+", text)
    if len(fields) >= COLUMN_COUNT:  # another character is the delimiter, so a comma is a decimal comma
        return [field.replace(",", ".") for field in fields]
    return re.findall(r"[^\s;,]+", text)


def _parse_table(lines: list[str], path: str | Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, 7) table in the standard column order, and the line number of each row."""
    field_values = array("d")
    line_numbers = array("q")
    column_order = list(range(COLUMN_COUNT))
    for line_number, line in enumerate(lines, 1):
        fields = _split_fields(line)
        if not fields:
            continue
        if not line_numbers and not fields[0].lstrip("+-")[:1].isdigit():  # a title or the column names
            column_order = _parse_column_order(fields) or column_order
            continue
        # One more column is parsed, in case the first is a row index.
        fields = fields[: COLUMN_COUNT + 1]
        field_values.extend(map(_parse_number, fields))
        field_values.extend([np.nan] * (COLUMN_COUNT + 1 - len(fields)))
        line_numbers.append(line_number)

    columns = np.array(field_values).reshape(-1, COLUMN_COUNT + 1)
    table = columns[:, :-1][:, column_order]
    shifted_table = columns[:, 1:][:, column_order]
    if _has_tree_columns(shifted_table) and not _has_tree_columns(table):
        table = shifted_table
    invalid_rows = np.flatnonzero(~(np.abs(table) < MAX_ABSOLUTE_VALUE).all(axis=1))
    if len(invalid_rows):
        raise InputError(
            f"{path}, line {line_numbers[invalid_rows[0]]}: expected seven numbers"
            f" (id, type, x, y, z, radius, parent), each below {MAX_ABSOLUTE_VALUE:g}."
        )
    return table, np.array(line_numbers)


def _parse_number(field: str) -> float:
    try:
        return float(field)
    except ValueError:
        return np.nan


def _parse_column_order(names: list[str]) -> list[int] | None:
    """Return the index of each standard column in a row of column names, if the row names all of them."""
    indices = []
    for pattern in COLUMN_PATTERNS:
        matches = [index for index, name in enumerate(names) if re.fullmatch(pattern, name, re.IGNORECASE)]
        if not matches:
            return None
        indices.append(matches[0])
    order = np.subtract(indices, min(indices)).tolist()
    return order if max(order) < COLUMN_COUNT else None


def _has_tree_columns(table: np.ndarray) -> bool:
    """Check that column 0 has unique ids and column 6 has a negative parent id, which fails for a shifted table."""
    return len(np.unique(table[:, 0])) == len(table) and bool((table[:, 6] < 0).any())


def _find_parent_rows(table: np.ndarray, line_numbers: np.ndarray, path: str | Path) -> np.ndarray:
    """Return the row of each node's parent, or -1 for a root."""
    ids = table[:, 0]
    parent_ids = table[:, 6]
    unique_ids, first_rows, id_indices = np.unique(ids, return_index=True, return_inverse=True)
    repeated_rows = np.flatnonzero(first_rows[id_indices] != np.arange(len(ids)))
    if len(repeated_rows):
        row = repeated_rows[0]
        first_line = line_numbers[first_rows[id_indices[row]]]
        raise InputError(f"{path}, line {line_numbers[row]}: id {ids[row]:.0f} is already on line {first_line}.")

    parents = first_rows[np.searchsorted(unique_ids, parent_ids).clip(max=len(ids) - 1)]
    parents[ids[parents] != parent_ids] = -1
    orphan_rows = np.flatnonzero((parents < 0) & (parent_ids > 0))
    if len(orphan_rows):
        row = orphan_rows[0]
        raise InputError(f"{path}, line {line_numbers[row]}: the parent {parent_ids[row]:.0f} is missing.")
    parents[parents == np.arange(len(parents))] = -1  # some tracers make a root its own parent

    ancestors = np.append(parents, -1)
    for _ in range(len(parents).bit_length()):
        ancestors = ancestors[ancestors]
    if ancestors.max() >= 0:
        row = ancestors.max()
        raise InputError(f"{path}, line {line_numbers[row]}: node {ids[row]:.0f} is its own ancestor.")
    return parents


def _close_loops(graph: Graph) -> Graph:
    """Merge each endpoint into the node of highest degree at the same position."""
    node_indices = np.arange(len(graph))
    _, position_labels = np.unique(graph.positions, axis=0, return_inverse=True)
    order = np.lexsort((-graph.degrees, position_labels))
    representatives = order[np.searchsorted(position_labels[order], position_labels)]
    merge_targets = np.where(graph.degrees == 1, representatives, node_indices)
    keep_mask = merge_targets == node_indices
    new_indices = np.cumsum(keep_mask) - 1
    return Graph(graph.positions[keep_mask], graph.radii[keep_mask], new_indices[merge_targets[graph.edges]])
