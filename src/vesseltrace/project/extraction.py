"""Extract a project's tiles. Each is merged with its neighbors, and the user's corrections are kept."""

import threading
import zlib
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from ..editing.corrections import merge_corrections
from ..errors import InputError
from ..graph.edge_array import EdgeDiff, from_edge_array
from ..graph.graph import Graph
from ..graph.regions import replace_region
from ..image.grid import Grid, Region, Volume, validate_spacing
from ..image.probability_maps import ProbabilityMaps
from ..image.volume import as_mask, compute_checksum, load_if_small
from ..networks.card import read_card
from ..networks.catalog import find_model_file
from ..pipeline import IN_MEMORY_BYTES, Extraction, extract, trace_mask
from ..settings import TraceSettings
from ..utils.memory import trim_heap
from ..utils.parallel import map_ordered
from ..utils.progress import ProgressCallback, ignore_progress, scale_progress
from .channels import resolve_channel
from .model_inputs import get_channel_range, get_image_pixels, get_mask_rule
from .sources.checksums import compute_input_digest, compute_pixel_checksum, create_pixel_check
from .sources.images import get_raw_pixels
from .sources.relayout import update_layout
from .specimen import Specimen
from .storage.edges import DELETED_LAYER, VESSEL_LAYER
from .storage.history import EXTRACT_TITLE, ORIGIN_FIELD, HistoryEntry
from .storage.map_cache import load_maps, save_maps
from .storage.records import ExtractionProvenance, PixelChecksum, ProjectSettings

HEAP_TRIM_INTERVAL_TILES = 6  # reallocating the released memory is slow
REGISTRATION_PROGRESS_FRACTION = 0.03


def create_predictor(model_path: Path) -> Any:
    """Load a model onto the fastest device, as a `Predictor`."""
    # torch takes seconds to import, and masks and cached maps do not need it.
    from ..networks.inference import Predictor
    from ..networks.model import load_model

    return Predictor(load_model(model_path))


class ExtractionBackend(NamedTuple):
    """The functions and the concurrency of tile extraction. The default runs in this process."""

    extract: Callable[..., Extraction] = extract
    concurrent_tile_count: int = 2  # one is read, traced and saved while the other uses the network
    load_model: Callable[[Path], Any] = create_predictor  # called at most once per run; its result goes to `extract`


class TileTracing(NamedTuple):
    """The uncorrected graph of a tile's region, whose voxels are `grid`."""

    graph: Graph
    grid: Grid
    provenance: ExtractionProvenance


def extract_tiles(
    specimen: Specimen,
    tiles: Sequence[int] | None = None,
    settings: ProjectSettings | None = None,
    progress: ProgressCallback = ignore_progress,
    workers: ExtractionBackend = ExtractionBackend(),  # noqa: B008
) -> None:
    """Extract a specimen's tiles, and save their vessels in its project.

    Tiles that are up to date, approved or excluded are skipped, and the user's corrections are kept. Tiles are
    merged in order, so the graph does not depend on how the run was distributed or interrupted.

    Parameters
    ----------
    specimen : Specimen
        A stack from `Project.add`. ``specimen.result()`` then returns its graph.
    tiles : sequence of int, optional
        The tile indices, counted from 0; by default all.
    settings : ProjectSettings, optional
        The model, channel roles and trace settings; by default those of the project.
    progress : callable, optional
        Called with the completed fraction, from 0 to 1. It may raise `Cancelled`; finished tiles stay saved.
    workers : ExtractionBackend, optional
        Where the network and the tracing run; by default in this process.

    Raises
    ------
    InputError
        If the images, the model, the channel or the voxel size is missing or ambiguous, or a tile index is out of
        range. Also, after the other tiles are extracted, if the pixels of an approved tile have changed.
    """
    settings = settings or specimen.project.settings
    model_path = find_model_file(settings.model, specimen.project.directory) if settings.model else None
    specimen.refresh_images()
    extractor = TileExtractor(specimen, settings, model_path, workers)
    validate_spacing(specimen.spacing)
    registration_fraction = 0 if specimen.is_registered else REGISTRATION_PROGRESS_FRACTION
    specimen.register_tiles(scale_progress(progress, 0, registration_fraction))
    update_layout(specimen)
    tile_indices = specimen.tiles if tiles is None else tiles
    if unknown_indices := [index for index in tile_indices if index not in specimen.tiles]:
        raise InputError(f"{specimen.name} has {len(specimen.tiles)} tiles, counted from 0, got {unknown_indices}.")
    stale_indices = specimen.find_stale_tiles(tile_indices)
    stale_approved_indices = [index for index in stale_indices if specimen.get_tile_record(index).verdict]

    tile_progress = scale_progress(progress, registration_fraction, 1)
    map_ordered(extractor.extract_tile, tile_indices, workers.concurrent_tile_count, tile_progress)
    trim_heap()
    if stale_approved_indices:
        tile_numbers = ", ".join(str(index + 1) for index in stale_approved_indices)
        raise InputError(
            f"The pixels of {specimen.name} have changed since tile {tile_numbers} was approved."
            " In napari, unapprove it. Then extract again, which keeps your corrections,"
            " or approve again, which keeps the graph."
        )


def load_tile_maps(specimen: Specimen, tile_index: int) -> ProbabilityMaps | None:
    """Return the maps that a tile was last traced from, in the stack's coordinates; None if they are not cached."""
    provenance = specimen.get_tile_record(tile_index).origin
    if provenance is None:
        return None
    return load_maps(specimen.get_maps_directory(tile_index), provenance.inputs, specimen.spacing)


def trace_uncorrected_graph(specimen: Specimen, tile_index: int) -> Graph:
    """Trace the cached maps of a tile and its margin, without the user's corrections."""
    provenance = specimen.get_tile_record(tile_index).origin
    maps = load_tile_maps(specimen, tile_index)
    if not provenance or not maps:
        raise InputError(f"Tile {tile_index + 1} has no probability maps. Extract it with a model first.")
    return _trace_maps(maps, specimen.grid.crop(specimen.get_tile_region(tile_index)), provenance.trace)


class TileExtractor:
    """One run of `extract_tiles`, shared by its threads. It hashes the model once, and loads it only if needed."""

    def __init__(
        self, specimen: Specimen, settings: ProjectSettings, model_path: Path | None, backend: ExtractionBackend
    ) -> None:
        self._specimen = specimen
        self._settings = settings
        self._model_path = model_path
        self._backend = backend
        card = read_card(model_path) if model_path else None
        self._channel_indices = _select_channels(specimen, card.channels if card else (), settings)
        self._inversion_flags = card.inverted_channels if card else ()
        self._model_crc32 = zlib.crc32(model_path.read_bytes()) if model_path else 0
        self._model: Any = None
        self._model_lock = threading.Lock()

    def extract_tile(
        self, tile_index: int, progress: ProgressCallback, wait_for_predecessor: Callable[[], None]
    ) -> None:
        """Trace a tile if it is out of date, and merge it once the tiles before it are merged."""
        specimen = self._specimen
        with specimen.extraction_locks[tile_index]:
            image_revision = specimen.image_revision
            field_origins = specimen.record.origins
            tracing = self._trace_tile(tile_index, progress)
            wait_for_predecessor()
            if tracing and field_origins == specimen.record.origins:
                _merge_tile(specimen, tile_index, tracing, has_same_images=image_revision == specimen.image_revision)
                if tile_index % HEAP_TRIM_INTERVAL_TILES == 0:
                    trim_heap()

    def _trace_tile(self, tile_index: int, progress: ProgressCallback) -> TileTracing | None:
        """Return a tile's new graph, or None if it is approved, excluded or up to date."""
        specimen = self._specimen
        if specimen.get_tile_record(tile_index).verdict:
            return None
        region = specimen.get_tile_region(tile_index)
        grid = specimen.grid.crop(region)
        images: list[Volume] = [
            load_if_small(get_raw_pixels(specimen.stack, channel_index, region), IN_MEMORY_BYTES)
            for channel_index in self._channel_indices
        ]
        pixel_checksum = compute_pixel_checksum(images, self._channel_indices, region)
        if self._model_path is None:
            return self._trace_mask(tile_index, images[0], grid, pixel_checksum, progress)
        self._mask_padding(images, region)
        return self._trace_images(tile_index, images, grid, pixel_checksum, progress)

    def _trace_mask(
        self, tile_index: int, image: Volume, grid: Grid, pixel_checksum: PixelChecksum, progress: ProgressCallback
    ) -> TileTracing | None:
        mask_rule = get_mask_rule(self._specimen, self._channel_indices[0], self._settings.foreground)
        # `str(mask_rule)` equals its `foreground` value, and is part of the stored format.
        input_digest = compute_input_digest(pixel_checksum.crc32, grid, f" {mask_rule}")
        provenance = self._create_provenance(input_digest, pixel_checksum)
        if provenance == self._specimen.get_tile_record(tile_index).origin:
            return None
        graph = trace_mask(as_mask(image, mask_rule), grid.spacing, settings=self._settings.trace, progress=progress)
        return TileTracing(graph.translate(grid.origin), grid, provenance)

    def _trace_images(
        self,
        tile_index: int,
        images: list[Volume],
        grid: Grid,
        pixel_checksum: PixelChecksum,
        progress: ProgressCallback,
    ) -> TileTracing | None:
        """Trace the maps of `images`, and run the network only if they are not cached."""
        specimen = self._specimen
        trace_settings = self._settings.trace
        # With several tiles, the intensity ranges also depend on the other tiles' pixels.
        parameters = f" {self._compute_intensity_ranges(images)}" if len(specimen.tiles) > 1 else ""
        input_digest = compute_input_digest(compute_checksum(images, self._model_crc32), grid, parameters)
        provenance = self._create_provenance(input_digest, pixel_checksum)
        old_provenance = specimen.get_tile_record(tile_index).origin
        if provenance == old_provenance and (specimen.get_maps_directory(tile_index) / input_digest).is_dir():
            return None
        # Cached maps omit low probabilities, so reusing the maps of an interrupted run would change the graph.
        if old_provenance and old_provenance.inputs == input_digest:
            maps = load_tile_maps(specimen, tile_index)
            if maps:
                return TileTracing(_trace_maps(maps, grid, trace_settings, progress), grid, provenance)
        intensity_ranges = self._compute_intensity_ranges(images)
        extraction = self._backend.extract(
            images,
            grid.spacing,
            self._load_model(),
            settings=trace_settings,
            progress=progress,
            limits=intensity_ranges,
        )
        maps = extraction.maps.translate(grid.origin)
        save_maps(specimen.get_maps_directory(tile_index), input_digest, maps, grid.spacing)
        return TileTracing(extraction.graph.translate(grid.origin), grid, provenance)

    def _mask_padding(self, images: list[Volume], region: Region) -> None:
        """Replace, in place, each of `images` whose channel has padding with a volume whose padding is NaN."""
        for index, channel_index in enumerate(self._channel_indices):
            if self._specimen.images.has_padding(channel_index):
                volume = get_image_pixels(self._specimen, channel_index, region)
                images[index] = load_if_small(volume, 2 * IN_MEMORY_BYTES)

    def _compute_intensity_ranges(self, images: Sequence[Volume]) -> list[tuple[float, float]]:
        return [
            get_channel_range(self._specimen, channel_index, is_inverted, image)
            for channel_index, is_inverted, image in zip(
                self._channel_indices, self._inversion_flags, images, strict=True
            )
        ]

    def _load_model(self) -> Any:
        with self._model_lock:
            if self._model is None and self._model_path is not None:
                self._model = self._backend.load_model(self._model_path)
            return self._model

    def _create_provenance(self, input_digest: str, pixel_checksum: PixelChecksum) -> ExtractionProvenance:
        return ExtractionProvenance(
            model=self._settings.model,
            inputs=input_digest,
            channel=self._channel_indices[0],
            trace=self._settings.trace,
            version=version("vesseltrace"),
            pixels=pixel_checksum,
        )


def _select_channels(specimen: Specimen, input_names: Sequence[str], settings: ProjectSettings) -> list[int]:
    """Return the channel index for each of a model's `input_names`, starting with the vessel channel."""
    roles = specimen.get_roles(settings)
    for role in ("vessels", *(name for name in input_names[1:] if name in roles)):
        resolve_channel(specimen, role, roles.get(role))
    return specimen.stack.find_model_channels(input_names, roles)


def _trace_maps(
    maps: ProbabilityMaps, grid: Grid, settings: TraceSettings, progress: ProgressCallback = ignore_progress
) -> Graph:
    return Extraction(grid, maps, Graph(), settings).retrace(settings, progress).graph


def _merge_tile(specimen: Specimen, tile_index: int, tracing: TileTracing, has_same_images: bool) -> None:
    """Save a tile's graph. If `has_same_images`, the images have not been reopened since its pixels were read."""
    graph, grid, provenance = tracing
    # The user may edit during inference, so `old_graph` is read afterwards, under the lock.
    with specimen.lock:
        record = specimen.get_tile_record(tile_index)
        if record.verdict or record.origin == provenance or specimen.spacing != grid.spacing:
            return
        old_graph = specimen.read_graph(grid.bounds)
        deleted_graph = from_edge_array(specimen.edge_store.read_edges(DELETED_LAYER, grid.bounds))
        corrected_graph = merge_corrections(graph, old_graph, deleted_graph, specimen.mean_voxel_size)
        box = specimen.get_tile_box(tile_index)
        box[:, 0] = specimen.grid.bounds[:, 0]
        diff = EdgeDiff.from_graphs(old_graph, replace_region(old_graph, box, corrected_graph))
        old_value = record.origin.model_dump() if record.origin else None
        tile_change = (tile_index, ORIGIN_FIELD, old_value, provenance.model_dump())
        entry = HistoryEntry(EXTRACT_TITLE, {VESSEL_LAYER: diff}, [tile_change])
        is_user_data = specimen.record.source.path is not None or specimen.project.saves_extractions
        with specimen.project.transaction(is_user_data):
            specimen.apply_entry(tile_index, entry, is_user_data=False)
            if has_same_images:
                check = create_pixel_check(specimen.record, provenance, is_stale=False)
                specimen.store.update_tile_cache({tile_index: {"check": check}})
