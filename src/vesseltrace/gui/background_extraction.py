"""Extract tiles in the background, and display each as it finishes."""

from __future__ import annotations

import sys
from functools import partial
from typing import TYPE_CHECKING

from qtpy.QtCore import QObject, Signal

from ..errors import AmbiguousInputError, InputError
from ..image.grid import intersect_regions
from ..project.channels import resolve_vessel_channel
from ..project.outcomes import run_isolated
from ..project.spacing import check_spacing
from ..utils.progress import ProgressCallback, scale_progress
from .session import Callback, Session, do_nothing
from .session_state import TileAddress
from .tasks import BackgroundTask

if TYPE_CHECKING:
    from ..project.specimen import Specimen
    from ..project.storage.records import ProjectSettings

TileErrors = dict[TileAddress, InputError]


def extract_tile(
    specimen: Specimen, tile_index: int, progress: ProgressCallback, settings: ProjectSettings | None = None
) -> None:
    """Extract one tile, or raise `AmbiguousInputError` if its channel or voxel size is unknown."""
    from ..project.extraction import extract_tiles

    resolve_vessel_channel(specimen)
    check_spacing(specimen)
    extract_tiles(specimen, [tile_index], settings, progress)


def format_traced_channels(specimen: Specimen, tile_indices: list[int]) -> str:
    """Return the labels of the channels that the tiles were extracted from."""
    from ..project.completeness import format_channels, list_traced_channels

    return format_channels(specimen, list_traced_channels(specimen, tile_indices))


class BackgroundExtractor(QObject):
    """Extracts a list of tiles on a dock's task."""

    _tile_finished = Signal(object, int)

    def __init__(self, session: Session, task: BackgroundTask) -> None:
        super().__init__()
        self._session = session
        self._task = task
        self._tile_finished.connect(self._on_tile_finished)

    def start_extraction(self, tiles: list[TileAddress], status_text: str, on_finished: Callback = do_nothing) -> None:
        """Extract `tiles`, starting at the displayed one. A tile that fails does not stop the others.

        `on_finished` is called only if all succeed, and the task is idle by then.
        """
        settings = tiles[0][0].project.settings
        requested_tile = self._session.requested_tile
        start_index = tiles.index(requested_tile) if requested_tile in tiles else 0
        ordered_tiles = tiles[start_index:] + tiles[:start_index]

        def report_outcome(errors: TileErrors) -> None:
            if errors:
                retry = partial(self.start_extraction, list(errors), status_text, on_finished)
                self._report_errors(errors, len(ordered_tiles), retry)
                return
            self._report_traced_channels(ordered_tiles)
            self._task.mark_idle()
            on_finished()

        initial_text = status_text if "torch" in sys.modules else f"{status_text} The first is slow to start."
        self._task.start(initial_text, partial(self._extract_tiles, ordered_tiles, settings), report_outcome)

    def _extract_tiles(
        self, tiles: list[TileAddress], settings: ProjectSettings, progress: ProgressCallback
    ) -> TileErrors:
        """Extract `tiles` on the calling thread, and return the errors of those that failed."""
        errors = {}
        for index, (specimen, tile_index) in enumerate(tiles):
            tile_progress = scale_progress(progress, index / len(tiles), (index + 1) / len(tiles))
            tile_progress(0)
            error = run_isolated(specimen.name, partial(extract_tile, specimen, tile_index, tile_progress, settings))
            if error:
                errors[specimen, tile_index] = error
            self._tile_finished.emit(specimen, tile_index)
        return errors

    def _report_traced_channels(self, tiles: list[TileAddress]) -> None:
        """Set the status to the channel that each specimen's last tile was extracted from."""
        last_tile_indices = dict(tiles)
        labels = {format_traced_channels(specimen, [index]) for specimen, index in last_tile_indices.items()}
        labels.discard("")
        if labels:
            self._task.set_status(f"Traced {', '.join(sorted(labels))}.")

    def _report_errors(self, errors: TileErrors, tile_count: int, retry: Callback) -> None:
        """Prompt for the first ambiguous input among `errors`. If there is none, display all error messages."""
        ambiguous_errors = {
            specimen: error for (specimen, _), error in errors.items() if isinstance(error, AmbiguousInputError)
        }

        def answer_foreground(foreground: str) -> None:
            suggestions = next(iter(ambiguous_errors.values())).suggestions
            similar_specimens = (
                specimen
                for specimen, error in ambiguous_errors.items()
                if (error.parameter, error.suggestions) == ("foreground", suggestions)
            )
            self._session.set_foreground(similar_specimens, foreground)
            self._session.reload_tile(retry)

        if ambiguous_errors:
            self._task.report_errors(list(ambiguous_errors.values()), retry, {"foreground": answer_foreground})
        if not self._task.question:
            messages = dict.fromkeys(map(str, errors.values()))
            status_text = "\n".join([f"{len(errors)} of {tile_count} tiles failed.", *messages])
            self._task.set_status(status_text, is_error=True)

    def _on_tile_finished(self, specimen: Specimen, tile_index: int) -> None:
        if self._affects_active_tile(specimen, tile_index):
            self._session.refresh_tile()
        self._session.notify_graph_changed()

    def _affects_active_tile(self, specimen: Specimen, tile_index: int) -> bool:
        """Return whether extracting the tile has changed what is displayed."""
        tile_data = self._session.tile_data
        if tile_data is None or tile_data.specimen is not specimen:
            return False
        if tile_data.image_revision != specimen.image_revision:  # the tile layout may have changed too
            return True
        return tile_index in specimen.tiles and bool(
            intersect_regions(specimen.get_tile_core(tile_index), tile_data.region)
        )
