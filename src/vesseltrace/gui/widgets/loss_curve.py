"""A small live plot of the training loss."""

import numpy as np
from qtpy.QtCore import QPointF, Qt
from qtpy.QtGui import QColor, QPainter, QPaintEvent, QPen
from qtpy.QtWidgets import QWidget

MIN_POINT_COUNT = 2
MAX_POINT_COUNT = 60
STEPS_PER_POINT = 5  # single steps are too noisy to show a trend
MIN_HEIGHT_PIXELS = 44
X_MARGIN_PIXELS = 1
Y_MARGIN_PIXELS = 2
LINE_WIDTH_PIXELS = 1.5
LINE_COLOR = "#4cc9f0"
BACKGROUND_RGBA = (0, 0, 0, 60)


class LossCurve(QWidget):
    """Plots the mean loss of consecutive groups of training steps."""

    def __init__(self) -> None:
        super().__init__(
            minimumHeight=MIN_HEIGHT_PIXELS,
            toolTip="The training loss. Once it plateaus, further training does not reduce it.",
        )
        self.losses: list[float] = []

    def add_loss(self, loss: float) -> None:
        """Append the loss of one training step."""
        self.losses.append(loss)
        self.update()

    def clear_losses(self) -> None:
        """Remove all points."""
        self.losses = []
        self.update()

    def paintEvent(self, _: QPaintEvent) -> None:
        """Draw the curve from 0 to its maximum, with its last value as text."""
        if len(self.losses) < MIN_POINT_COUNT:
            return
        point_count = np.clip(len(self.losses) // STEPS_PER_POINT, MIN_POINT_COUNT, MAX_POINT_COUNT)
        mean_losses = np.array([group.mean() for group in np.array_split(self.losses, point_count)])
        relative_losses = mean_losses / (mean_losses.max() or 1)
        x_pixels = np.linspace(X_MARGIN_PIXELS, self.width() - X_MARGIN_PIXELS, point_count)
        y_pixels = Y_MARGIN_PIXELS + (self.height() - 2 * Y_MARGIN_PIXELS) * (1 - relative_losses)
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.fillRect(self.rect(), QColor(*BACKGROUND_RGBA))
            painter.drawText(self.rect(), Qt.AlignmentFlag.AlignBottom, f" error {mean_losses[-1]:.3f} ")
            painter.setPen(QPen(QColor(LINE_COLOR), LINE_WIDTH_PIXELS))
            painter.drawPolyline([QPointF(x, y) for x, y in zip(x_pixels, y_pixels, strict=True)])
