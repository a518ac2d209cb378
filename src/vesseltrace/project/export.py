"""Export a stack, a tile or a selection of vessels to a file."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..errors import InputError
from ..graph.edge_array import EdgeArray, compute_edge_bounds, from_edge_array, has_midpoint_in_box
from ..image.grid import Region, make_full_region, pad_region
from ..io.graphml import write_graphml
from ..settings import EXPORT_FORMATS
from ..utils.files import atomic_write, sanitize_filename
from ..utils.progress import ProgressCallback, ignore_progress
from .completeness import find_incompleteness, find_staleness, format_channels, list_traced_channels
from .sources.paths import SourceNotFoundError
from .specimen import Specimen
from .storage.edges import VESSEL_LAYER
from .swc.exchange import export_swc_text
from .tiles import TILE_MARGIN_PIXELS
from .volume_export import get_vessel_channel, write_maps, write_volume

GRAPH_FORMATS = ("swc", "graphml")
FILENAME_SUFFIXES = {"swc": ".swc", "graphml": ".graphml", "maps": " maps.ome.zarr"}  # the other formats are TIFFs


@dataclass(frozen=True)
class ExportSelection:
    """The vessels to export, and the corresponding region of the image."""

    specimen: Specimen
    name: str
    edge_array: EdgeArray
    region: Region
    core: Region | None = None  # in which these are all the vessels; None for the whole stack, () for no region
    tile_indices: tuple[int, ...] | None = None  # the tiles that the vessels are from; None for all

    @classmethod
    def from_specimen(cls, specimen: Specimen) -> ExportSelection:
        """Select the whole stack, except its excluded tiles."""
        with suppress(SourceNotFoundError):
            specimen.refresh_images()
        try:
            shape = specimen.shape
        except SourceNotFoundError:  # exporting a graph needs only the region's origin
            shape = (0, 0, 0)
        return cls(specimen, specimen.name, specimen.read_result_edges(), make_full_region(shape))

    @classmethod
    def from_tile(cls, specimen: Specimen, tile_index: int) -> ExportSelection:
        """Select the edges whose midpoints are in one tile."""
        if tile_index not in specimen.tiles:
            raise InputError(f"{specimen.name} has no tile {tile_index + 1}; it has {len(specimen.tiles)}.")
        box = specimen.get_tile_box(tile_index)
        edges = specimen.edge_store.read_edges(VESSEL_LAYER, box)
        name = specimen.name
        if len(specimen.tiles) > 1:
            name += f" tile {tile_index + 1}"
        return cls(
            specimen,
            name,
            edges[has_midpoint_in_box(edges, box)],
            specimen.get_tile_region(tile_index),
            core=specimen.get_tile_core(tile_index),
            tile_indices=(tile_index,),
        )

    @classmethod
    def from_edges(cls, specimen: Specimen, edges: EdgeArray) -> ExportSelection:
        """Select `edges`, with all planes of the image around them."""
        region = specimen.grid.find_region(compute_edge_bounds(edges)) if len(edges) else None
        if not region:
            raise InputError("No vessels are selected. Select some with the Edit dock.")
        region = pad_region(region, (specimen.shape[0], TILE_MARGIN_PIXELS, TILE_MARGIN_PIXELS), specimen.shape)
        tile_indices = tuple(
            index for index in specimen.tiles if has_midpoint_in_box(edges, specimen.get_tile_box(index)).any()
        )
        return cls(specimen, f"{specimen.name} selection", edges, region, core=(), tile_indices=tile_indices)

    @cached_property
    def incompleteness(self) -> str | None:
        """The reason that the selection is incomplete or stale; None if it is complete."""
        return find_incompleteness(self.specimen, self.tile_indices)

    def build_metadata(self, channels: Sequence[int] | None = None) -> dict[str, str]:
        """Return the metadata of an exported file. `channels` defaults to the traced channel indices."""
        if channels is None:
            channels = list_traced_channels(self.specimen, self.tile_indices)
        metadata = {"vessel_channel": format_channels(self.specimen, channels), "incomplete": self.incompleteness}
        return {key: value for key, value in metadata.items() if value}

    def make_filename(self, export_format: str) -> str:
        """Return the default file name for one of `EXPORT_FORMATS`."""
        return sanitize_filename(self.name) + FILENAME_SUFFIXES.get(export_format, f" {export_format}.tif")


def export_file(
    selection: ExportSelection,
    export_format: str,
    path: Path,
    units: str = "voxel",
    progress: ProgressCallback = ignore_progress,
) -> None:
    """Write `selection` to a file, whose metadata name the channel and state any incompleteness.

    The SWC file and the TIFFs of a selection have the same origin. GraphML is in the whole stack's coordinates, in µm.

    Parameters
    ----------
    selection : ExportSelection
        The vessels and the region.
    export_format : str
        One of `EXPORT_FORMATS`. SWC and GraphML don't need the images.
    path : Path
        The file to write or replace.
    units : {"voxel", "um"}
        The units of an SWC file.
    progress : callable, optional
        Called with the completed fraction of a volume.

    Raises
    ------
    InputError
        If `path` would replace a source image, or a mask, skeleton or map is requested of a stale stack.
    """
    if export_format not in EXPORT_FORMATS:
        raise InputError(f"Can't export '{export_format}': choose from {', '.join(EXPORT_FORMATS)}.")
    specimen = selection.specimen
    if export_format not in GRAPH_FORMATS and _is_source_image(specimen, path):
        raise InputError(f"{path} is among the project's own images. Choose another name.")

    if export_format == "swc":
        metadata = selection.build_metadata()
        text = export_swc_text(specimen, selection.edge_array, selection.region, units, selection.core, metadata)
        with atomic_write(path) as temporary_path:
            temporary_path.write_bytes(text.encode())
    elif export_format == "graphml":
        write_graphml(from_edge_array(selection.edge_array), path, selection.build_metadata())
    elif export_format == "image":
        metadata = selection.build_metadata([get_vessel_channel(specimen)])
        write_volume(specimen, export_format, selection.region, path, progress, metadata)
    else:
        staleness = find_staleness(specimen, selection.tile_indices)
        if staleness:
            raise InputError(staleness)
        if export_format == "maps":
            write_maps(specimen, selection.region, path, progress, selection.build_metadata())
        else:
            write_volume(specimen, export_format, selection.region, path, progress, selection.build_metadata())


def _is_source_image(specimen: Specimen, path: Path) -> bool:
    """Check whether `path` exists, and is the stack's file or is in its directory."""
    source_path = specimen.record.source.path
    if not source_path or not path.exists():
        return False
    return path.resolve().is_relative_to(source_path)
