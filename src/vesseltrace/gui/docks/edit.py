"""The Edit dock: correct the skeleton with the mouse and single keys."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer
from qtpy.QtWidgets import QCheckBox, QDoubleSpinBox, QPushButton

from ..layers.drawing import COLOR_MODES
from ..layers.labels import deactivate_brush
from ..mouse import MouseController
from ..subscriptions import subscribe
from ..tasks import Question
from ..widgets.controls import create_combo_box, create_label
from ..widgets.dock import Dock
from ..widgets.task_bar import TaskBar

if TYPE_CHECKING:
    from ...project.editor import GraphEditor


class Tool(NamedTuple):
    """The key that selects a mouse tool, and its instructions."""

    shortcut: str
    hint: str


TOOLS = {
    "select": Tool("S", "Click a segment or a junction; double-click a whole piece. Shift adds."),
    "node": Tool("N", "Click a node, or drag it to move it."),
    "lasso": Tool("L", "Drag around vessels to select them. Shift adds."),
    "connect": Tool("W", "Click along a vessel, from or to the skeleton. Esc ends."),
}
DEFAULT_RADIUS_UM = 5
DEFAULT_SPUR_LENGTH_UM = 15
DEFAULT_FRAGMENT_LENGTH_UM = 30
MAX_LENGTH_UM = 10**5
RADIUS_STEP_FACTOR = 1.1
MIN_SPIN_BOX_WIDTH_PIXELS = 60


class EditDock(Dock):
    """The mouse tools, the edits of the selection, undo, and the skeleton's style."""

    raises_on_shortcut = False  # users edit while they watch the Review or Measure dock

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.mouse = MouseController(self.controller, self.task)
        self.add_cleanup(self.mouse.disconnect)
        self._undo_question_key: tuple[object, ...] | None = None
        self._hidden_layers: list[Layer] = []
        self._add_tool_rows()
        self._add_topology_rows()
        self._add_radius_row()
        self._add_fragment_row()
        self._add_history_row()
        self._add_style_row()
        self.selection_label = create_label()
        self.form.addRow(self.selection_label)
        self.form.addRow(TaskBar(self.task))
        subscribe(self.session.graph_changed, self._show_selection)
        subscribe(self.session.graph_changed, self._dismiss_outdated_question)
        self._select_tool("select")

    def _add_tool_rows(self) -> None:
        self.tool_buttons: dict[str, QPushButton] = {}
        for name, tool in TOOLS.items():
            button = self.create_button(name.capitalize(), partial(self._select_tool, name), tool.hint, tool.shortcut)
            button.setCheckable(True)
            self.tool_buttons[name] = button
        deselect_button = self._create_edit_button(
            "Deselect",
            lambda editor: editor.clear_selection(),
            "Clear the selection, and end the current connection",
            "Escape",
        )
        self.hint_label = create_label()
        self.add_row(self.tool_buttons["select"], self.tool_buttons["node"], self.tool_buttons["lasso"])
        self.add_row(self.tool_buttons["connect"], deselect_button)
        self.form.addRow(self.hint_label)

    def _add_topology_rows(self) -> None:
        delete_button = self._create_edit_button(
            "Delete", lambda editor: editor.delete_selection(), "Delete the selection", "D", "Delete", "Backspace"
        )
        cut_button = self._create_edit_button(
            "Cut", lambda editor: editor.cut_at_click(), "Split the segment at the clicked position", "K"
        )
        recenter_button = self._create_edit_button(
            "Recentre",
            self._recenter_selection,
            "Move the selection to the vessel's axis, and remeasure its radii",
            "R",
        )
        separate_button = self._create_edit_button(
            "Separate",
            lambda editor: editor.separate_junction(),
            "Split a false junction into two unconnected vessels",
            "T",
        )
        merge_button = self._create_edit_button(
            "Merge", lambda editor: editor.merge_junctions(), "Merge two junctions into one", "J"
        )
        hide_button = self.create_button("Hide", self._toggle_overlays, "Hide or show the skeleton and the maps", "H")
        self.add_row(delete_button, cut_button, recenter_button)
        self.add_row(separate_button, merge_button, hide_button)

    def _add_radius_row(self) -> None:
        self.radius_spin_box = _create_length_spin_box(
            DEFAULT_RADIUS_UM, "The radius that Set assigns to the selection"
        )
        set_button = self._create_edit_button(
            "Set", lambda editor: editor.set_radius(self.radius_spin_box.value()), "Assign this radius to the selection"
        )
        decrease_button = self._create_edit_button(
            "−",
            lambda editor: editor.set_radius(factor=1 / RADIUS_STEP_FACTOR),
            "Divide the selection's radii by 1.1",
            ",",
        )
        increase_button = self._create_edit_button(
            "+",
            lambda editor: editor.set_radius(factor=RADIUS_STEP_FACTOR),
            "Multiply the selection's radii by 1.1",
            ".",
        )
        self.add_row(self.radius_spin_box, set_button, decrease_button, increase_button, label="Radius")

    def _add_fragment_row(self) -> None:
        tooltip = "The maximum length that Find selects"
        self.spur_spin_box = _create_length_spin_box(DEFAULT_SPUR_LENGTH_UM, tooltip, prefix="spurs ")
        self.fragment_spin_box = _create_length_spin_box(DEFAULT_FRAGMENT_LENGTH_UM, tooltip, prefix="pieces ")
        self.select_fragments_button = self._create_edit_button(
            "Find",
            lambda editor: editor.select_short_fragments(self.spur_spin_box.value(), self.fragment_spin_box.value()),
            "Select the spurs and disconnected components shorter than these lengths. Delete then removes them.",
        )
        self.add_row(self.spur_spin_box, self.fragment_spin_box, self.select_fragments_button)

    def _add_history_row(self) -> None:
        undo_button = self._create_edit_button(
            "Undo", self._confirm_and_undo, "Undo the last edit in this tile", "U", "Control-Z"
        )
        redo_button = self._create_edit_button(
            "Redo", self._redo_step, "Redo the last undone edit", "Shift-U", "Control-Shift-Z"
        )
        self.add_row(undo_button, redo_button)

    def _add_style_row(self) -> None:
        self.color_mode_combo_box = create_combo_box(
            *COLOR_MODES, tooltip="The attribute that the skeleton's colours encode"
        )
        self.radii_check_box = QCheckBox("Radii", toolTip="Draw each vessel's width")
        self.add_row(self.color_mode_combo_box, self.radii_check_box, label="Colour")
        self.color_mode_combo_box.currentTextChanged.connect(self._on_style_changed)
        self.radii_check_box.toggled.connect(self._on_style_changed)

    def _create_edit_button(
        self, text: str, edit: Callable[[GraphEditor], Any], tooltip: str, *shortcuts: str
    ) -> QPushButton:
        """Create a button that calls `edit` with the current editor, and redraws even if it raises."""

        def apply_edit() -> None:
            self.task.set_status("")
            try:
                edit(self.session.require_editor())
            finally:
                self.session.redraw_graph()

        return self.create_button(text, apply_edit, tooltip, *shortcuts)

    def _recenter_selection(self, editor: GraphEditor) -> None:
        self.session.require_vessel_channel()
        editor.recenter_selection()

    def _confirm_and_undo(self, editor: GraphEditor) -> None:
        """Undo the last step. Undoing an extraction requires confirmation, because it may be unintended."""
        from ...project.storage.history import EXTRACT_TITLE

        if editor.get_undo_title() != EXTRACT_TITLE:
            self._undo_step(editor)
            return
        text = "This tile has no edit to undo. The step before is its whole extraction."
        self._undo_question_key = self._get_history_key()
        self.task.ask_question(Question(text, ["Undo the extraction"], self._undo_extraction))

    def _undo_step(self, editor: GraphEditor) -> None:
        title = editor.undo()
        self.task.set_status(f"Undone: {title}.")

    def _redo_step(self, editor: GraphEditor) -> None:
        title = editor.undo(redo=True)
        self.task.set_status(f"Done again: {title}.")

    def _undo_extraction(self, _answer: str) -> None:
        self._undo_step(self.session.require_editor())
        self.session.refresh_tile()

    def _get_history_key(self) -> tuple[object, ...] | None:
        """Return a value that changes with the tile and with each edit."""
        editor = self.session.editor
        return (editor.tile_key, editor.specimen.revision) if editor else None

    def _dismiss_outdated_question(self) -> None:
        if self._undo_question_key not in (None, self._get_history_key()):
            self._undo_question_key = None
            self.task.dismiss_question()

    def _select_tool(self, tool_name: str) -> None:
        self.mouse.tool = tool_name
        deactivate_brush(self.controller)
        for name, button in self.tool_buttons.items():
            button.setChecked(name == tool_name)
        self.hint_label.setText(TOOLS[tool_name].hint)
        self.session.cancel_connection()

    def _toggle_overlays(self) -> None:
        """Hide the visible overlays or, if there are none, show those that were last hidden."""
        visible_layers = [layer for layer in self.renderer.overlay.layers.values() if layer.visible]
        for layer in visible_layers or self._hidden_layers:
            layer.visible = not visible_layers
        self._hidden_layers = visible_layers

    def _on_style_changed(self) -> None:
        self.renderer.set_style(self.color_mode_combo_box.currentText(), self.radii_check_box.isChecked())
        self.session.redraw_graph()

    def _show_selection(self) -> None:
        """Describe the selection or, if it is empty, the skeleton's colors."""
        editor = self.session.editor
        description = _describe_selection(editor) if editor else ""
        self.selection_label.setText(description or self.renderer.legend)


def _describe_selection(editor: GraphEditor) -> str:
    edges = editor.selected_edges
    if len(edges):
        length_um = np.linalg.norm(edges.vectors, axis=1).sum()
        return f"Selected: {length_um:,.0f} µm, radius {np.median(edges.radii):.2g} µm."
    node_count = len(editor.selected_nodes)
    if node_count:
        noun = "node" if node_count == 1 else "nodes"
        return f"Selected: {node_count} {noun}."
    return ""


def _create_length_spin_box(length_um: float, tooltip: str, prefix: str = "") -> QDoubleSpinBox:
    spin_box = QDoubleSpinBox(prefix=prefix, suffix=" µm", decimals=1, maximum=MAX_LENGTH_UM, toolTip=tooltip)
    spin_box.setMinimumWidth(MIN_SPIN_BOX_WIDTH_PIXELS)
    spin_box.setButtonSymbols(QDoubleSpinBox.ButtonSymbols.NoButtons)
    spin_box.setValue(length_um)
    return spin_box
