"""The Review dock: accept or dismiss a proposed fix for each of a tile's likely errors."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from napari.components import ViewerModel

from ...errors import InputError
from ..layers import drawing
from ..subscriptions import subscribe
from ..widgets.controls import create_label
from ..widgets.dock import Dock
from ..widgets.task_bar import TaskBar
from .review_spot_check import SpotCheckSection

if TYPE_CHECKING:
    from ...project.review import ReviewProposal, ReviewQueue

PROPOSAL_MARKER = "proposal"
MIN_VIEW_WIDTH_VOXELS = 170
VIEW_MARGIN_FACTOR = 1.5  # the view's width over the proposal's extent


class ReviewDock(Dock):
    """Shows the current tile's review queue, one proposal at a time, above the spot check's buttons."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.review_queue: ReviewQueue | None = None
        self.next_button = self.create_button(
            "Next likely error", self._show_next_proposal, "Show the next proposal, skipping the current proposal", "E"
        )
        self.accept_button = self.create_button(
            "Accept", partial(self._answer_proposal, is_accepted=True), "Apply the proposed edit", "A"
        )
        self.dismiss_button = self.create_button(
            "Dismiss", partial(self._answer_proposal, is_accepted=False), "Reject this proposal permanently", "Q"
        )
        self.proposal_label = create_label("Green lines would be added, and red ones removed.")
        self.form.addRow(self.next_button)
        self.add_row(self.accept_button, self.dismiss_button)
        self.form.addRow(self.proposal_label)
        self.spot_check_section = SpotCheckSection(self)
        self.form.addRow(TaskBar(self.task))
        subscribe(self.session.tile_changed, self._discard_outdated_queue)
        subscribe(self.session.project_opened, self._discard_outdated_queue)
        subscribe(self.session.mode_changed, self._on_mode_changed)

    def _show_next_proposal(self) -> None:
        from ...project.review import ReviewQueue

        editor = self.session.require_result()
        if self.review_queue and self.review_queue.current:
            self.review_queue.skip_proposal(editor)
            self._show_proposal(self.review_queue)
        elif not self.task.is_busy:
            self.session.require_vessel_channel()
            self.task.start("Looking for errors…", lambda _: ReviewQueue(editor), self._on_queue_built)

    def _on_queue_built(self, review_queue: ReviewQueue) -> None:
        editor = self.session.editor
        if editor and editor.tile_key == review_queue.tile_key:  # the user may have loaded another tile meanwhile
            self.review_queue = review_queue
            self._show_proposal(review_queue)

    def _answer_proposal(self, is_accepted: bool) -> None:
        review_queue = self.review_queue
        if not (review_queue and review_queue.current):
            raise InputError("There is no proposal. Press E for the next likely error.")
        try:
            review_queue.answer_proposal(self.session.require_result(), is_accepted)
        finally:
            self._show_proposal(review_queue)

    def _show_proposal(self, review_queue: ReviewQueue) -> None:
        self.task.set_status("")
        proposal = review_queue.current
        if proposal:
            self.proposal_label.setText(f"{proposal.question} ({len(review_queue.candidates)} left)")
            self._draw_proposal(proposal)
        else:
            self.proposal_label.setText("No more likely errors in this tile.")
            self.renderer.remove_marker(PROPOSAL_MARKER)
        self.session.redraw_graph()

    def _draw_proposal(self, proposal: ReviewProposal) -> None:
        """Mark the edges that `proposal` would remove and add, and center the camera on them."""
        removed_positions = proposal.edit.removed.positions
        added_positions = proposal.edit.added.positions
        removed_lines = drawing.draw_lines(removed_positions, drawing.RED)
        added_lines = drawing.draw_lines(added_positions, drawing.GREEN)
        self.renderer.set_marker(PROPOSAL_MARKER, drawing.concatenate_lines([removed_lines, added_lines]))

        node_positions = np.concatenate([removed_positions, added_positions]).reshape(-1, 3)
        extent_um = np.ptp(node_positions, axis=0).max()
        _, _, pixel_size_um = self.session.require_editor().specimen.spacing
        view_width_um = max(MIN_VIEW_WIDTH_VOXELS * pixel_size_um, VIEW_MARGIN_FACTOR * extent_um)
        self.renderer.center_camera(proposal.position, view_width_um)

    def _discard_outdated_queue(self) -> None:
        """Discard the queue if it was built for another tile or voxel size."""
        tile_data = self.session.tile_data
        tile_key = (tile_data.specimen, tile_data.tile_index, tile_data.spacing) if tile_data else None
        if self.review_queue and self.review_queue.tile_key != tile_key:
            self._discard_queue()
            self.task.set_status("")
            self.renderer.draw_graph()

    def _on_mode_changed(self) -> None:
        if self.review_queue and self.session.is_spot_check_active:
            self._discard_queue()

    def _discard_queue(self) -> None:
        self.review_queue = None
        self.proposal_label.setText("")
        self.renderer.remove_marker(PROPOSAL_MARKER)
