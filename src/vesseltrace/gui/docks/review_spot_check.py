"""The Review dock's row for a spot check, in which the user traces a random box without seeing the model's result."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from qtpy.QtCore import QObject

from ..subscriptions import subscribe
from ..widgets.dock import Dock

if TYPE_CHECKING:
    from ...project.storage.records import SpotCheckResult

VIEW_MARGIN_FACTOR = 1.4  # the view's width over the box's extent
PLANE_ROUNDING_OFFSETS = (0.49, -0.49)  # they round the box's first and last z inwards, to planes inside it


class SpotCheckSection(QObject):
    """Starts, scores and cancels the session's spot check."""

    def __init__(self, dock: Dock) -> None:
        super().__init__(dock)
        self._session = dock.session
        self._renderer = dock.renderer
        self._task = dock.task
        self.start_button = dock.create_button(
            "Spot check", self._start_spot_check, "Trace a random box manually to estimate the model's error"
        )
        self.score_button = dock.create_button("Score it", self._score_tracing, "Compare your tracing with the model's")
        self.cancel_button = dock.create_button(
            "Give up", self._end_spot_check, "Discard the manual tracing, and redisplay the model's result"
        )
        dock.add_row(self.start_button, self.score_button, self.cancel_button)
        subscribe(self._session.mode_changed, self._update_buttons)
        subscribe(self._session.spot_check_abandoned, self._on_spot_check_abandoned)
        self._update_buttons()

    def _start_spot_check(self) -> None:
        spot_check = self._session.start_spot_check()
        box = spot_check.box
        self._renderer.center_camera(box.mean(axis=0), VIEW_MARGIN_FACTOR * np.ptp(box, axis=0).max())
        z_range_planes = box[:, 0] / spot_check.specimen.spacing[0]
        first_plane, last_plane = np.round(z_range_planes + PLANE_ROUNDING_OFFSETS).astype(int)
        self._task.set_status(
            f"Trace every vessel in the green box, planes {first_plane} to {last_plane}, with Connect (W)."
            " Run a little past its sides."
        )

    def _score_tracing(self) -> None:
        spot_check = self._session.spot_check
        if spot_check:
            self._task.start("Scoring…", lambda _: spot_check.score_tracing(), self._report_result)

    def _report_result(self, result: SpotCheckResult) -> None:
        self._session.finish_spot_check(result)
        self._task.set_status(
            f"The model is {result.skeleton_error_um:.1f} µm from your tracing on average"
            f" (F1 within 5 µm: {result.f1_5um:.2f})."
            f" It found {result.found_um:,.0f} µm of vessel where you traced {result.traced_um:,.0f} µm."
        )

    def _end_spot_check(self) -> None:
        self._task.cancel()
        self._task.set_status("")
        self._session.end_spot_check()

    def _on_spot_check_abandoned(self) -> None:
        self._task.cancel()
        self._task.set_status("The spot check was cancelled.")

    def _update_buttons(self) -> None:
        is_active = self._session.is_spot_check_active
        self.start_button.setVisible(not is_active)
        self.score_button.setVisible(is_active)
        self.cancel_button.setVisible(is_active)
