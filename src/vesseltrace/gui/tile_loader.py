"""Load the tiles that the session requests on a background thread, and prefetch the next one."""

from __future__ import annotations

import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING

from qtpy.QtCore import QObject

from ..utils.progress import ProgressCallback
from .layers import overlays
from .session import Callback, Session
from .session_state import TileAddress
from .tasks import FIRST_DRAW_SECONDS, BackgroundTask

if TYPE_CHECKING:
    from ..project.editor import GraphEditor
    from ..project.specimen import Specimen
    from ..project.tile_data import TileData

REDRAW_SECONDS = 0.1  # prefetching is delayed this long, so that the main thread has the GIL, after a change of tile


class TileLoader(QObject):
    """Handles the session's load and refresh requests, and registers the tiles of a new mosaic."""

    def __init__(self, session: Session, loading_task: BackgroundTask, registration_task: BackgroundTask) -> None:
        super().__init__()
        self._session = session
        self._loading_task = loading_task
        self._registration_task = registration_task
        self._prefetch_executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="vesseltrace")
        self._prefetched_tiles: dict[TileAddress, Future[TileData]] = {}
        self._is_refresh_pending = False
        session.project_changing.connect(self._on_project_changing)
        session.load_requested.connect(self._load_tile)
        session.refresh_requested.connect(self._on_refresh_requested)
        loading_task.busy_changed.connect(self._run_pending_refresh)

    def close(self) -> None:
        """Cancel all loading, registration and prefetching."""
        self._is_refresh_pending = False
        self._loading_task.cancel()
        self._registration_task.cancel()
        self._prefetch_executor.shutdown(wait=False, cancel_futures=True)

    def _on_project_changing(self) -> None:
        self._is_refresh_pending = False
        self._prefetched_tiles = {}
        self._registration_task.cancel()
        self._registration_task.set_status("")

    def _on_refresh_requested(self) -> None:
        self._is_refresh_pending = True
        self._run_pending_refresh()

    def _run_pending_refresh(self) -> None:
        """Refresh only when idle: starting the task would cancel the current load and drop its callback."""
        if not self._is_refresh_pending or self._loading_task.is_busy:
            return
        self._is_refresh_pending = False
        if self._session.requested_tile:
            self._session.load_tile(*self._session.requested_tile)

    def _load_tile(self, specimen: Specimen, tile_index: int, on_loaded: Callback) -> None:
        future = self._prefetched_tiles.get((specimen, tile_index))
        displayed_data = self._session.tile_data
        needs_images = self._session.external_layer is None

        def read_tile(_: ProgressCallback) -> tuple[TileData, GraphEditor | None]:
            from ..project.editor import GraphEditor
            from ..project.tile_data import TileData

            cached_data = _wait_for_prefetch(future) or displayed_data
            tile_data = TileData.load(specimen, min(tile_index, specimen.tiles[-1]), needs_images, cached_data)
            if not specimen.record.spacing:
                return tile_data, None
            image_context = tile_data.make_image_context(self._session.get_role_channel(specimen) or 0)
            return tile_data, GraphEditor(specimen, tile_data.tile_index, image_context)

        def on_finished(result: tuple[TileData, GraphEditor | None]) -> None:
            self._activate_tile(*result)
            on_loaded()

        self._loading_task.start("", read_tile, on_finished)

    def _activate_tile(self, tile_data: TileData, editor: GraphEditor | None) -> None:
        previous_data = self._session.tile_data
        self._session.activate_tile(tile_data, editor)
        project = self._session.project
        assert project
        skip_messages = dict.fromkeys(str(error) for errors in project.skipped.values() for error in errors)
        if skip_messages:
            status_text = "\n".join([f"Left out {len(skip_messages)}:", *skip_messages])
            self._loading_task.set_status(status_text, is_error=True)
        if project.read_only_reason:
            self._loading_task.set_status(f"Read only. {project.read_only_reason}", is_error=True)
        else:
            self._ensure_registration(tile_data)
        self._prefetch_tiles(previous_data)

    def _ensure_registration(self, tile_data: TileData) -> None:
        """Register the specimen's tiles if necessary, and reload `tile_data` if it predates the registration."""
        specimen = tile_data.specimen
        if not specimen.is_registered and not self._registration_task.is_busy:
            self._registration_task.start(
                "Aligning the tiles…",
                specimen.register_tiles,
                lambda _: self._session.refresh_tile(),
                delay_seconds=FIRST_DRAW_SECONDS,
            )
        elif specimen.is_registered != tile_data.is_registered:
            self._session.refresh_tile()

    def _prefetch_tiles(self, previous_data: TileData | None) -> None:
        """Prefetch the next tile, and cache `previous_data`."""
        from ..editing import path_tracing
        from ..project.tile_data import TileData

        executor = self._prefetch_executor
        futures: dict[TileAddress, Future[TileData]] = {}
        if previous_data and previous_data.images:
            futures[previous_data.specimen, previous_data.tile_index] = executor.submit(lambda: previous_data)
        executor.submit(time.sleep, REDRAW_SECONDS if previous_data else FIRST_DRAW_SECONDS)
        next_tile = self._session.get_adjacent_tile()
        if next_tile and not self._session.external_layer:
            earlier_future = self._prefetched_tiles.get(next_tile)
            futures[next_tile] = executor.submit(
                lambda: TileData.load(*next_tile, True, _get_prefetch_result(earlier_future))
            )
        executor.submit(overlays.preload_layer_types)
        executor.submit(path_tracing.compile_kernels)
        requested_tile = self._session.requested_tile
        self._prefetched_tiles = {tile: future for tile, future in futures.items() if tile != requested_tile}


def _wait_for_prefetch(future: Future[TileData] | None) -> TileData | None:
    """Wait for a prefetch that has started, or cancel one that has not. Return None unless it succeeds."""
    if future is None or future.cancel() or future.exception():
        return None
    return future.result()


def _get_prefetch_result(future: Future[TileData] | None) -> TileData | None:
    """Return the result of a prefetch that has already succeeded, or None."""
    if future is None or not future.done() or future.cancelled() or future.exception():
        return None
    return future.result()
