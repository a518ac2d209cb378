"""The dialog in which the user draws the region to measure, on a large map of the tiles."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from qtpy.QtCore import QPointF, QSize, Qt
from qtpy.QtGui import QMouseEvent, QPainter, QPaintEvent, QPen, QPolygonF
from qtpy.QtWidgets import QDialog, QDialogButtonBox, QLabel, QVBoxLayout, QWidget

from ..session import Session
from .tile_map import TileMap

if TYPE_CHECKING:
    from ...project.specimen import Specimen

PREFERRED_SIZE_PIXELS = (720, 540)
LINE_WIDTH_PIXELS = 2
VERTEX_DECIMALS = 1


class OutlineMap(TileMap):
    """The tiles of one specimen, on which a mouse drag draws a polygon.

    Attributes
    ----------
    outline : list of (float, float)
        The vertices (y, x) in the stack's pixels.
    """

    def __init__(self, session: Session, specimen: Specimen) -> None:
        self.specimen = specimen  # the base constructor calls get_specimens
        self.outline = list(specimen.record.outline)
        super().__init__(session)

    def sizeHint(self) -> QSize:
        """Return the initial size."""
        return QSize(*PREFERRED_SIZE_PIXELS)

    def get_specimens(self) -> list[Specimen]:
        """Return only the specimen that is outlined."""
        return [self.specimen]

    def _compute_transform(self) -> tuple[np.ndarray, float]:
        """Return the widget position (y, x) of the center of the stack's pixel (0, 0), and the scale factor."""
        rectangle = self.compute_rectangles()[self.specimen, 0]
        y_start, y_stop, x_start, _ = self.specimen.record.cores[0]
        scale = rectangle.height() / (y_stop - y_start)
        tile_corner = np.array([y_start - 0.5, x_start - 0.5])
        origin = np.array([rectangle.top(), rectangle.left()]) - scale * tile_corner
        return origin, scale

    def mousePressEvent(self, event: QMouseEvent) -> None:
        """Start a new outline."""
        self.outline = []
        self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        """Append a vertex."""
        origin, scale = self._compute_transform()
        widget_position = np.array([event.position().y(), event.position().x()])
        y, x = ((widget_position - origin) / scale).round(VERTEX_DECIMALS).tolist()
        self.outline.append((y, x))
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        """Draw the outline over the tiles."""
        super().paintEvent(event)
        origin, scale = self._compute_transform()
        widget_positions = [origin + scale * np.array(vertex) for vertex in self.outline]
        with QPainter(self) as painter:
            painter.setPen(QPen(Qt.GlobalColor.cyan, LINE_WIDTH_PIXELS))
            painter.drawPolygon(QPolygonF([QPointF(x, y) for y, x in widget_positions]))


class OutlineDialog(QDialog):
    """An `OutlineMap` with OK and Cancel buttons. The caller stores `outline_map.outline`."""

    def __init__(self, parent: QWidget, session: Session, specimen: Specimen) -> None:
        super().__init__(parent, windowTitle="The region to measure")
        self.outline_map = OutlineMap(session, specimen)
        button_box = QDialogButtonBox(QDialogButtonBox.StandardButton.Ok | QDialogButtonBox.StandardButton.Cancel)
        layout = QVBoxLayout(self)
        layout.addWidget(QLabel("Drag around the region. It holds at all depths."))
        layout.addWidget(self.outline_map)
        layout.addWidget(button_box)
        button_box.accepted.connect(self.accept)
        button_box.rejected.connect(self.reject)
        self.finished.connect(self.outline_map.task.cancel)
