"""A map of all tiles, colored by their state. Unrelated stacks are laid out on a grid."""

from __future__ import annotations

import math
from contextlib import suppress
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
from qtpy.QtCore import QEvent, QPoint, QPointF, QRectF, QSize, Qt, Signal
from qtpy.QtGui import QColor, QImage, QMouseEvent, QPainter, QPaintEvent, QPen
from qtpy.QtWidgets import QSizePolicy, QToolTip, QWidget

from ...errors import InputError
from ...utils.progress import ProgressCallback
from ..session import Session
from ..session_state import TileAddress
from ..subscriptions import subscribe
from ..tasks import FIRST_DRAW_SECONDS, BackgroundTask

if TYPE_CHECKING:
    from ...project.specimen import Specimen


STATE_COLORS = {
    "new": "#8a8f98",
    "extracted": "#4c9be8",
    "corrected": "#f0b429",
    "approved": "#3ecf6e",
    "excluded": "#e5484d",
}
NEW_TILE_ALPHA = 20
TRACED_TILE_ALPHA = 80
PREFERRED_SIZE_PIXELS = (200, 120)
MIN_HEIGHT_PIXELS = 110
BORDER_WIDTH_PIXELS = 1
BORDER_INSETS_PIXELS = (0.5, 0.5, -1, -1)  # the borders of adjacent tiles must not overlap
CURRENT_BORDER_WIDTH_PIXELS = 2
CELL_FILL_FRACTION = 0.96  # the remainder is the gap between stacks
CONTRAST_MAX_FRACTION = 0.8  # of the maximum intensity in a stack's thumbnails
CONTRAST_EPSILON = 1e-30  # avoids division by zero for a blank stack
MAX_GRAY_VALUE = 255


class TileMap(QWidget):
    """Draws a thumbnail of each tile, and emits `tile_clicked` with a specimen and a tile index.

    Attributes
    ----------
    thumbnails : dict
        The 2D thumbnails that `task` has computed so far, by specimen and tile index.
    """

    tile_clicked = Signal(object, int)
    _thumbnail_computed = Signal(object, object, object)  # the tile, the cache key, the thumbnail

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.task = BackgroundTask()
        self.thumbnails: dict[TileAddress, np.ndarray] = {}
        self._cache_key: object = None
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.setMinimumHeight(MIN_HEIGHT_PIXELS)
        self._thumbnail_computed.connect(self._on_thumbnail_computed)
        self.destroyed.connect(self.task.cancel)
        subscribe(session.project_opened, self._clear_cache)
        subscribe(session.tile_changed, self._update_thumbnails)
        subscribe(session.graph_changed, self._on_graph_changed)
        self._update_thumbnails()

    def sizeHint(self) -> QSize:
        """Return the initial size."""
        return QSize(*PREFERRED_SIZE_PIXELS)

    def get_specimens(self) -> list[Specimen]:
        """Return the specimens to draw."""
        project = self._session.project
        return project.specimens if project else []

    def compute_rectangles(self) -> dict[TileAddress, QRectF]:
        """Return each tile's rectangle in widget pixels, by specimen and tile index."""
        specimens = self.get_specimens()
        if not specimens:
            return {}
        square_cell_column_count = math.ceil(math.sqrt(len(specimens) * self.width() / max(self.height(), 1)))
        column_count = max(min(square_cell_column_count, len(specimens)), 1)
        row_count = math.ceil(len(specimens) / column_count)
        cell_size = np.array([self.height() / row_count, self.width() / column_count])
        rectangles = {}
        for cell_index, specimen in enumerate(specimens):
            core_bounds = np.array(specimen.record.cores)  # (T, 4): y_start, y_stop, x_start, x_stop
            stack_size = core_bounds[:, 1::2].max(axis=0)
            scale = (CELL_FILL_FRACTION * cell_size / stack_size).min()
            cell_origin = np.array(divmod(cell_index, column_count)) * cell_size
            top, left = cell_origin + (cell_size - scale * stack_size) / 2
            for tile_index, (y_start, y_stop, x_start, x_stop) in enumerate(core_bounds * scale):
                rectangle = QRectF(left + x_start, top + y_start, x_stop - x_start, y_stop - y_start)
                rectangles[specimen, tile_index] = rectangle
        return rectangles

    def paintEvent(self, _: QPaintEvent) -> None:
        """Draw the tiles, and a white border around the current one."""
        rectangles = self.compute_rectangles()
        contrast_maxima = self._compute_contrast_maxima()
        with QPainter(self) as painter:
            for (specimen, tile_index), rectangle in rectangles.items():
                painter.fillRect(rectangle, Qt.GlobalColor.black)
                thumbnail = self.thumbnails.get((specimen, tile_index))
                if thumbnail is not None:
                    _draw_thumbnail(painter, rectangle, thumbnail, contrast_maxima[specimen])
                _draw_state(painter, rectangle, specimen.get_tile_record(tile_index).state)
            current_tile = self._session.requested_tile
            if current_tile in rectangles:
                painter.setPen(QPen(Qt.GlobalColor.white, CURRENT_BORDER_WIDTH_PIXELS))
                painter.setBrush(Qt.BrushStyle.NoBrush)
                painter.drawRect(rectangles[current_tile])

    def _compute_contrast_maxima(self) -> dict[Specimen, float]:
        """Return each specimen's upper contrast limit: the intensity that maps to white in its thumbnails."""
        contrast_maxima: dict[Specimen, float] = {}
        for (specimen, _), thumbnail in self.thumbnails.items():
            tile_contrast_max = CONTRAST_MAX_FRACTION * float(thumbnail.max())
            contrast_maxima[specimen] = max(contrast_maxima.get(specimen, CONTRAST_EPSILON), tile_contrast_max)
        return contrast_maxima

    def mousePressEvent(self, event: QMouseEvent) -> None:
        """Emit `tile_clicked` if the click is on a tile."""
        tile = self._find_tile_at(event.position())
        if tile:
            self.tile_clicked.emit(*tile)
            self.update()

    def event(self, event: Any) -> bool:
        """Show the name and the state of the tile under the pointer as a tooltip."""
        tile = self._find_tile_at(event.pos()) if event.type() == QEvent.Type.ToolTip else None
        if tile is None:
            return super().event(event)
        specimen, tile_index = tile
        state = specimen.get_tile_record(tile_index).state
        QToolTip.showText(event.globalPos(), f"<p>{escape(specimen.name)}, tile {tile_index + 1}: {state}</p>")
        return True

    def _find_tile_at(self, point: QPoint | QPointF) -> TileAddress | None:
        for tile, rectangle in self.compute_rectangles().items():
            if rectangle.contains(point):
                return tile
        return None

    def _on_graph_changed(self) -> None:
        self.update()

    def _clear_cache(self) -> None:
        self.task.cancel()
        self.thumbnails = {}
        self._cache_key = None
        self.update()

    def _update_thumbnails(self) -> None:
        """Compute the thumbnails in the background if a stack's vessel channel, registration or images changed."""
        session = self._session
        if not session.project or not session.tile_data:
            return
        tiles = [(specimen, tile_index) for specimen in self.get_specimens() for tile_index in specimen.tiles]
        if len(tiles) == 1 and session.external_layer:
            return
        cache_key = [
            (specimen.get_roles().get("vessels"), specimen.is_registered, specimen.image_revision)
            for specimen in session.project.specimens
        ]
        if cache_key == self._cache_key:
            return
        self._cache_key = cache_key

        def compute_thumbnails(progress: ProgressCallback) -> None:
            from ...project.tile_data import compute_thumbnail

            for specimen, tile_index in tiles:
                progress(0)  # raises if the task is cancelled
                with suppress(InputError, IndexError):  # the error is reported when that tile is opened
                    thumbnail = compute_thumbnail(specimen, tile_index, session.get_role_channel(specimen) or 0)
                    self._thumbnail_computed.emit((specimen, tile_index), cache_key, thumbnail)

        self.task.start("", compute_thumbnails, delay_seconds=FIRST_DRAW_SECONDS)

    def _on_thumbnail_computed(self, tile: TileAddress, cache_key: object, thumbnail: np.ndarray) -> None:
        if cache_key == self._cache_key:
            self.thumbnails[tile] = thumbnail - thumbnail.min()
            self.update()


def _draw_thumbnail(painter: QPainter, rectangle: QRectF, thumbnail: np.ndarray, contrast_max: float) -> None:
    scaled_thumbnail = (MAX_GRAY_VALUE * thumbnail / contrast_max).clip(0, MAX_GRAY_VALUE)
    pixels = np.ascontiguousarray(scaled_thumbnail, np.uint8)
    height, width = pixels.shape
    painter.drawImage(rectangle, QImage(pixels.data, width, height, width, QImage.Format.Format_Grayscale8))


def _draw_state(painter: QPainter, rectangle: QRectF, state: str) -> None:
    color = QColor(STATE_COLORS[state])
    painter.setPen(QPen(color, BORDER_WIDTH_PIXELS))
    color.setAlpha(NEW_TILE_ALPHA if state == "new" else TRACED_TILE_ALPHA)
    painter.setBrush(color)
    painter.drawRect(rectangle.adjusted(*BORDER_INSETS_PIXELS))
