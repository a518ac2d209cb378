"""The Train dock's rows for painting, importing and clearing labels."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from qtpy.QtCore import QObject
from qtpy.QtWidgets import QMessageBox, QPushButton

from ..layers.labels import BRUSHES, LabelLayerController
from ..widgets.dock import Dock

if TYPE_CHECKING:
    from ...project.specimen import Specimen


class PaintSection(QObject):
    """The buttons that control the label layer.

    Attributes
    ----------
    brush_buttons : dict of int to QPushButton
        By the label value that the brush paints.
    """

    def __init__(self, dock: Dock) -> None:
        super().__init__(dock)
        self._dock = dock
        self.label_controller = LabelLayerController(dock.controller, dock.task)
        self._add_brush_row()
        fill_from_model = self.label_controller.fill_from_model
        self.plane_button = dock.create_button(
            "Plane", partial(fill_from_model, is_box=False), "Initialize the labels of this plane from the prediction"
        )
        self.box_button = dock.create_button(
            "Box", partial(fill_from_model, is_box=True), "Initialize the labels of the visible area in five planes"
        )
        self.import_button = dock.create_button("Import labels…", self._import_labels, "Import a mask or an SWC file")
        self.clear_button = dock.create_button(
            "Clear this tile…", self._confirm_and_clear, "Delete all labels of this tile and its margin"
        )
        dock.add_row(self.plane_button, self.box_button, label="Start from the prediction")
        dock.add_row(self.import_button, self.clear_button)
        self.label_controller.brush_changed.connect(self._show_active_brush)
        dock.viewer.layers.selection.events.active.connect(self._show_active_brush)

    def _add_brush_row(self) -> None:
        self.brush_buttons: dict[int, QPushButton] = {}
        for name, label in BRUSHES.items():
            toggle_brush = partial(self.label_controller.toggle_brush, label)
            button = self._dock.create_button(name, toggle_brush, "Activate or deactivate this brush")
            button.setCheckable(True)
            button.clicked.connect(self._show_active_brush)  # Qt checks the button even if the action fails
            self.brush_buttons[label] = button
        self._dock.add_row(*self.brush_buttons.values())

    def _show_active_brush(self) -> None:
        for label, button in self.brush_buttons.items():
            button.setChecked(label == self.label_controller.brush)

    def _import_labels(self) -> None:
        self.label_controller.reload_labels()  # raises if the tile cannot be painted
        tile_data = self._dock.session.tile_data
        path = self._dock.ask_for_file("Import a mask or an SWC file")
        if tile_data is None or path is None:
            return
        if path.name.lower().endswith("swc"):
            from ..window import add_docks

            add_docks(self._dock.viewer)["Export"].import_swc_file(path)
        else:
            self._import_mask(tile_data.specimen, tile_data.tile_index, path)

    def _import_mask(self, specimen: Specimen, tile_index: int, path: Path, foreground: str | None = None) -> None:
        from ...project.annotations import import_mask

        self._dock.task.start(
            "Importing…",
            partial(import_mask, specimen, tile_index, path, foreground=foreground),
            lambda _: self.label_controller.reload_labels(),
            answer_handlers={"foreground": partial(self._import_mask, specimen, tile_index, path)},
        )

    def _confirm_and_clear(self) -> None:
        question = "Remove all the paint in this tile and its margin? That can't be undone."
        if QMessageBox.question(self._dock, "Clear the paint", question) == QMessageBox.StandardButton.Yes:
            self.label_controller.clear_labels()
