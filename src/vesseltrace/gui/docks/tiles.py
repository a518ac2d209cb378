"""The Tiles dock: navigate the tiles, approve or exclude them, and extract them in the background."""

from __future__ import annotations

from collections import Counter
from functools import partial
from typing import TYPE_CHECKING

from napari.components import ViewerModel
from qtpy.QtWidgets import QCheckBox, QLabel

from ...errors import InputError
from ...image.channels import format_channel
from ..background_extraction import BackgroundExtractor
from ..session_state import TileAddress
from ..subscriptions import subscribe
from ..widgets.controls import create_label
from ..widgets.dock import Dock
from ..widgets.task_bar import TaskBar
from ..widgets.tile_map import STATE_COLORS, TileMap

if TYPE_CHECKING:
    from ...project.specimen import Specimen


class TilesDock(Dock):
    """The map of the tiles, their review status, and the extraction of many tiles."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self._attempted_tiles: set[TileAddress] = set()  # Extract ahead does not retry one that failed
        self._extractor = BackgroundExtractor(self.session, self.task)
        self.tile_map = TileMap(self.session)
        self.legend_label = QLabel()
        self.title_label = create_label()
        self.add_row(self.tile_map, self.legend_label)
        self.form.addRow(self.title_label)
        self._add_navigation_row()
        self._add_extraction_row()
        self.form.addRow(TaskBar(self.controller.registration_task))
        self.form.addRow(TaskBar(self.task))
        self.tile_map.tile_clicked.connect(self._on_tile_clicked)
        subscribe(self.session.tile_changed, self._extract_ahead)
        subscribe(self.session.project_opened, self._show_tile_states)
        subscribe(self.session.graph_changed, self._show_tile_states)
        self._show_tile_states()

    def _add_navigation_row(self) -> None:
        self.previous_button = self.create_button(
            "◀", partial(self._load_adjacent_tile, -1), "The previous tile", "PageUp"
        )
        self.next_button = self.create_button("▶", partial(self._load_adjacent_tile, 1), "The next tile", "PageDown")
        self.previous_button.setText("◀ PgUp")
        self.next_button.setText("PgDn ▶")
        self.approve_button = self.create_button(
            "Approve",
            partial(self._toggle_review_status, "approved"),
            "Toggle this tile's approval. Approving locks the tile and loads the next tile.",
            "G",
        )
        self.exclude_button = self.create_button(
            "Exclude",
            partial(self._toggle_review_status, "excluded"),
            "Toggle this tile's exclusion from the results.",
        )
        self.add_row(self.previous_button, self.next_button, self.approve_button, self.exclude_button)

    def _add_extraction_row(self) -> None:
        self.extract_all_button = self.create_button(
            "Extract all",
            self._extract_all_tiles,
            "Extract all tiles in the background. Corrections and approved tiles are preserved.",
        )
        self.prefetch_check_box = QCheckBox(
            "Extract ahead", toolTip="Automatically extract the current and the next tile if they are new"
        )
        self.add_row(self.extract_all_button, self.prefetch_check_box)
        self.prefetch_check_box.toggled.connect(self._on_ahead_toggled)

    def _check_no_spot_check(self) -> None:
        """Raise `InputError` during a spot check, because loading another tile would discard its tracing."""
        if self.session.is_spot_check_active:
            self.session.require_result()

    def _on_tile_clicked(self, specimen: Specimen, tile_index: int) -> None:
        with self.task.catch_errors():
            self._check_no_spot_check()
            self.session.load_tile(specimen, tile_index)

    def _load_adjacent_tile(self, offset: int) -> None:
        self._check_no_spot_check()
        adjacent_tile = self.session.get_adjacent_tile(offset)
        if adjacent_tile:
            self.session.load_tile(*adjacent_tile)

    def _toggle_review_status(self, review_status: str) -> None:
        """Clear `review_status` if the tile has it. Otherwise set it, and load the next tile."""
        tile_data = self.session.tile_data
        if tile_data is None or self.session.requested_tile != (tile_data.specimen, tile_data.tile_index):
            return  # the user has not seen a tile that is still loading
        self._check_no_spot_check()
        record = tile_data.specimen.get_tile_record(tile_data.tile_index)
        if review_status == "approved" and not (record.origin or record.corrected):
            raise InputError("Extract this tile before you approve it.")
        if record.verdict == review_status:
            self.session.set_review_status(None)
        else:
            self.session.set_review_status(review_status)
            self._load_adjacent_tile(1)

    def _extract_all_tiles(self) -> None:
        if not self.session.requested_tile:
            raise InputError("Open some images first.")
        self._extractor.start_extraction(self.session.list_tiles(), "Extracting all tiles…", self._extract_ahead)

    def _on_ahead_toggled(self) -> None:
        self._attempted_tiles.clear()
        self._extract_ahead()

    def _extract_ahead(self) -> None:
        """Extract the current and the next tile, if they are new and the option is checked."""
        if not self.prefetch_check_box.isChecked() or self.task.is_busy:
            return
        candidates = (self.session.requested_tile, self.session.get_adjacent_tile())
        new_tiles = [tile for tile in candidates if tile and self._is_new_and_unattempted(*tile)]
        if new_tiles:
            self._attempted_tiles.update(new_tiles)
            self._extractor.start_extraction(new_tiles, "Extracting ahead…", self._extract_ahead)

    def _is_new_and_unattempted(self, specimen: Specimen, tile_index: int) -> bool:
        if (specimen, tile_index) in self._attempted_tiles:
            return False
        return specimen.get_tile_record(tile_index).state == "new"

    def _show_tile_states(self) -> None:
        self.legend_label.setText(self._format_legend())
        self.title_label.setText(self._format_title())

    def _format_legend(self) -> str:
        """Return the number of tiles in each state, as HTML."""
        tiles = self.session.list_tiles()
        state_counts = Counter(specimen.get_tile_record(tile_index).state for specimen, tile_index in tiles)
        entries = [
            f'<span style="color: {color}">■</span>&nbsp;{state_counts[state]}&nbsp;{state}'
            for state, color in STATE_COLORS.items()
            if state_counts[state]
        ]
        return "<br>".join(entries)

    def _format_title(self) -> str:
        tile_data = self.session.tile_data
        if tile_data is None:
            return "Open images with the Load dock, or drop them on the viewer."
        specimen = tile_data.specimen
        record = specimen.get_tile_record(tile_data.tile_index)
        title = f"{specimen.name}, tile {tile_data.tile_index + 1} of {len(specimen.tiles)}: {record.state}"
        if record.origin:
            title += f"; traced in {format_channel(specimen.stack, record.origin.channel)}"
        return title
