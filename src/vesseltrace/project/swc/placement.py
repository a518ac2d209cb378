"""Convert an SWC file to the stack's coordinates, and identify the export that it derives from."""

from dataclasses import dataclass, field

import numpy as np

from ...errors import AmbiguousInputError, InputError
from ...graph.edge_array import from_edge_array, rescale_edges, to_edge_array
from ...graph.graph import Graph
from ...image.grid import validate_spacing
from ...io.swc import SwcFile
from ..specimen import Specimen
from .exports import LayerMatch, list_partial_regions, match_exports
from .layers import EXPORT_PREFIX, format_layer_name
from .validation import check_other_stacks
from .versions import NO_EXPORT, VersionKey

MAX_ORIGIN_DIGIT_COUNT = 15  # float64 represents such integers exactly


@dataclass(frozen=True)
class Placement:
    """A file's graph in the stack's µm, and its export.

    `tied_layers` are the layers of other exports that the file agrees with equally well.
    """

    graph: Graph
    export_name: str
    covers_stack: bool
    tied_layers: list[str] = field(default_factory=list)


def locate_file(
    specimen: Specimen, tile_index: int, swc_file: SwcFile, key: VersionKey, units: str | None, in_tile: bool | None
) -> Placement:
    """Locate a file in the stack: by its header, else by its geometry, else by `units` and `in_tile`.

    See `import_swc` for the parameters and errors.
    """
    header = swc_file.header
    if "stack" in header and not specimen.has_stack_id(header["stack"][0]):
        raise InputError(f"{swc_file.path} was exported from another stack than {specimen.name}. Open that one first.")
    export_name = header.get("export", [NO_EXPORT])[0]
    if not export_name.isalnum():
        export_name = NO_EXPORT
    has_complete_header = has_export(specimen, export_name) and swc_file.stated_units and "origin_voxels_zyx" in header
    if not has_complete_header:
        if units:
            swc_file.resolve_units(units)  # raises if `units` contradicts the file
        matches = match_exports(specimen, swc_file)
        check_other_stacks(specimen, swc_file, max((match.shared_score for match in matches), default=0))
        matches = [match for match in matches if export_name in (NO_EXPORT, match.export_name)]
        if matches:
            return _select_match(specimen, matches, key)

    graph = _scale_graph(specimen, swc_file, units)
    if "origin_voxels_zyx" in header:
        offset_um = _parse_origin(swc_file) * specimen.spacing
        return Placement(graph.translate(offset_um), export_name, covers_stack="traced_yx" not in header)
    if in_tile is None and len(specimen.tiles) > 1:
        raise AmbiguousInputError(
            f"{swc_file.path} doesn't specify whether it was traced on a tile or the stack.", "in_tile"
        )
    if in_tile:
        tile_origin = [axis.start for axis in specimen.get_tile_region(tile_index)]
        graph = graph.translate(np.multiply(tile_origin, specimen.spacing))
    return Placement(graph, export_name, covers_stack=not in_tile)


def has_export(specimen: Specimen, export_name: str) -> bool:
    """Check whether the project has recorded the export `export_name` of `specimen`."""
    return format_layer_name(EXPORT_PREFIX, export_name) in specimen.edge_store.list_layers(EXPORT_PREFIX)


def _scale_graph(specimen: Specimen, swc_file: SwcFile, units: str | None) -> Graph:
    """Convert the file's graph to µm at the stack's current voxel size."""
    units = swc_file.resolve_units(units)
    graph = swc_file.scale_graph(units, specimen.spacing)
    if units == "um" and "voxel_um_zyx" in swc_file.header:  # the voxel size may have been corrected since the export
        export_spacing = validate_spacing(swc_file.header["voxel_um_zyx"])
        return from_edge_array(rescale_edges(to_edge_array(graph), export_spacing, specimen.spacing))
    return graph


def _parse_origin(swc_file: SwcFile) -> np.ndarray:
    """Parse the (3,) origin in voxels from the file's header."""
    words = swc_file.header["origin_voxels_zyx"]
    if len(words) != 3 or not all(word.isdecimal() and len(word) <= MAX_ORIGIN_DIGIT_COUNT for word in words):
        raise InputError(f"{swc_file.path} is corrupt: its origin must be three integers, got {' '.join(words)!r}.")
    return np.array(words, float)


def _select_match(specimen: Specimen, matches: list[LayerMatch], key: VersionKey) -> Placement:
    """Return the placement of the match with the highest `shared_score`.

    A tile's file has equal scores for the tile export and the whole-stack export, and file names may be reused.
    Ties are broken by the lowest `missing_model_count`, then by the highest version number in the file's series.
    """

    def rank_match(match: LayerMatch) -> tuple[int, ...]:
        version_number = key.get_series_number(match.layer)
        return (
            match.shared_score,
            -match.missing_model_count,
            version_number is not None,
            version_number or 0,
            -match.missing_count,
        )

    best_match = max(matches, key=rank_match)
    tied_layers = [
        match.layer
        for match in matches
        if (match.layer.startswith(EXPORT_PREFIX) or key.get_series_number(match.layer) is not None)
        and match.export_name != best_match.export_name
        and match.shared_score == best_match.shared_score
        and np.array_equal(match.graph.positions, best_match.graph.positions)
    ]
    return Placement(best_match.graph, best_match.export_name, _covers_stack(specimen, best_match), tied_layers)


def _covers_stack(specimen: Specimen, match: LayerMatch) -> bool:
    """Check whether `match.graph` extends beyond every region from `list_partial_regions` for its export."""
    export_edges = specimen.edge_store.read_edges(format_layer_name(EXPORT_PREFIX, match.export_name))
    _, rows, columns = (match.graph.positions / specimen.spacing).round().T
    return all(
        ((rows < y.start) | (rows >= y.stop) | (columns < x.start) | (columns >= x.stop)).any()
        for _, y, x in list_partial_regions(specimen, export_edges)
    )
