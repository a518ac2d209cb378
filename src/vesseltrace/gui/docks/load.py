"""The Load dock: open images or a project, and specify the voxel size, the axes and the channels' roles."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from magicgui.widgets import request_values
from napari.components import ViewerModel
from qtpy.QtWidgets import QComboBox, QLineEdit

from ...errors import AmbiguousInputError, InputError
from ...io.axes import format_axes
from ...io.format_detection import SUFFIXES
from ...project.sources.paths import SourceNotFoundError
from ...project.spacing import SpacingChoiceError
from ...project.storage.records import CHANNEL_ROLES
from ...registration.tile_layout import TileGrid
from ..layers.layer_volume import get_layer_spacing
from ..subscriptions import subscribe
from ..tasks import Question
from ..widgets.controls import create_combo_box, create_label
from ..widgets.dock import Dock
from ..widgets.layer_selector import LayerSelector
from ..widgets.task_bar import TaskBar
from ..widgets.voxel_size_editor import VoxelSizeEditor

IMAGE_PATTERNS = " ".join(f"*{suffix} *{suffix.upper()}" for suffixes in SUFFIXES.values() for suffix in suffixes)
IMAGE_NAME_FILTER = f"Images ({IMAGE_PATTERNS} TileConfiguration*.txt project.sqlite);;All files (*)"
DEFAULT_OVERLAP_PERCENT = 10.0
MAX_OVERLAP_PERCENT = 75
FIRST_CHANNEL_ITEM_INDEX = 1  # item 0 of a role's combo box is "no channel"


class LoadDock(Dock):
    """Opens paths, and shows only the rows that apply to the open stack."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self._displayed_axes = ""
        self._add_open_row()
        self._add_voxel_size_rows()
        self._add_axes_row()
        self._add_role_rows()
        self._add_relocate_row()
        self.directory_label = create_label()
        self.form.addRow(TaskBar(self.task))
        self.form.addRow(TaskBar(self.controller.loading_task))
        self.form.addRow(self.directory_label)
        subscribe(self.session.project_opened, self._show_stack)
        subscribe(self.session.tile_changed, self._show_stack)
        subscribe(self.session.graph_changed, self._show_project_directory)
        self.controller.loading_task.failed.connect(self._on_loading_failed)
        self._show_stack()

    def _add_open_row(self) -> None:
        self.file_button = self.create_button(
            "Open file…", self._open_file, "Open an image file or a TileConfiguration.txt"
        )
        self.directory_button = self.create_button(
            "Folder…", self._open_directory, "Open a directory of tiles, planes or stacks, an OME-Zarr or a project"
        )
        self.grid_button = self.create_button(
            "Grid…", self._open_grid, "Open a directory of tiles without stage positions"
        )
        self.add_row(self.file_button, self.directory_button, self.grid_button)

    def _add_voxel_size_rows(self) -> None:
        self.layer_selector = LayerSelector(self.controller)
        self.voxel_size_editor = VoxelSizeEditor(self.controller, self.layer_selector)
        self.set_spacing_button = self.create_button(
            "Set", self.voxel_size_editor.apply_spacing, "Use this voxel size for all the stack's channels"
        )
        self.set_missing_spacings_button = self.create_button(
            "Set for all stacks that have none",
            self._set_missing_spacings,
            "Assign this voxel size to every stack without one",
        )
        self.form.addRow("Layer", self.layer_selector)
        self.add_row(self.voxel_size_editor, self.set_spacing_button, label="Voxel, µm")
        self.form.addRow(self.set_missing_spacings_button)
        self.voxel_size_editor.return_pressed.connect(self.set_spacing_button.click)
        self.voxel_size_editor.refreshed.connect(self._show_spacing_status)

    def _add_axes_row(self) -> None:
        self.axes_field = QLineEdit(
            toolTip="The file's axes in stored order: Z for planes, C for channels, T for time, then Y and X."
            " ZC2YX splits the pages into planes of 2 channels."
        )
        self.axes_button = self.create_button(
            "Set", self._set_axes, "Reread the open file or directory with these axes"
        )
        self._axes_row = self.add_row(self.axes_field, self.axes_button, label="Axes")
        self.axes_field.returnPressed.connect(self.axes_button.click)

    def _add_role_rows(self) -> None:
        self.role_combo_boxes: dict[str, QComboBox] = {}
        for role in CHANNEL_ROLES:
            combo_box = create_combo_box(tooltip=f"The channel that shows the {role}, in all stacks")
            combo_box.activated.connect(partial(self._on_role_activated, role))
            self.form.addRow(role.capitalize(), combo_box)
            self.role_combo_boxes[role] = combo_box

    def _add_relocate_row(self) -> None:
        tooltip = "Specify the new path of the images"
        ask_for_image = partial(self.ask_for_file, name_filter=IMAGE_NAME_FILTER)
        self.find_file_button = self.create_button(
            "Find the file…", partial(self._relocate_images, ask_for_image), tooltip
        )
        self.find_directory_button = self.create_button(
            "Find the directory…", partial(self._relocate_images, self.ask_for_directory), tooltip
        )
        self._relocate_row = self.add_row(self.find_file_button, self.find_directory_button)

    def _open_file(self) -> None:
        path = self.ask_for_file("Open an image", IMAGE_NAME_FILTER)
        if path:
            self.controller.opener.open_path(path)

    def _open_directory(self) -> None:
        directory = self.ask_for_directory("Open a directory of images, or a project")
        if directory:
            self.controller.opener.open_path(directory)

    def _open_grid(self) -> None:
        directory = self.ask_for_directory("Open a directory of tiles")
        if directory:
            self._open_with_grid(directory)

    def _open_with_grid(self, path: Path) -> None:
        fields = {
            "rows": {"annotation": int, "options": {"min": 1}},
            "columns": {"annotation": int, "options": {"min": 1}},
            "overlap": {
                "annotation": float,
                "label": "overlap, %",
                "value": DEFAULT_OVERLAP_PERCENT,
                "options": {"max": MAX_OVERLAP_PERCENT},
            },
            "snake": {"annotation": bool, "label": "every second row runs backwards"},
            "by_columns": {"annotation": bool, "label": "tiles run down the columns"},
        }
        grid_options = request_values(fields, title="Tile grid layout", parent=self)
        if grid_options:
            self.controller.opener.open_path(path, TileGrid(**grid_options))

    def _relocate_images(self, ask_for_path: Callable[[str], Path | None]) -> None:
        path = ask_for_path("Select the new path of the images")
        if path:
            self.controller.opener.relocate_images(path)

    def _set_axes(self) -> None:
        axes = self.axes_field.text().strip()
        if axes and axes != self._displayed_axes:
            self.controller.opener.set_axes(axes)

    def _set_missing_spacings(self) -> None:
        self.session.set_missing_spacings(self.voxel_size_editor.apply_spacing())
        self._show_stack()

    def _on_role_activated(self, role: str, item_index: int) -> None:
        channel_index = None if item_index < FIRST_CHANNEL_ITEM_INDEX else item_index - FIRST_CHANNEL_ITEM_INDEX
        with self.task.catch_errors():
            self.session.set_role(role, channel_index)

    def _on_loading_failed(self, error: InputError) -> None:
        if isinstance(error, SourceNotFoundError):  # the row stays visible after a relocation to a wrong path
            self.form.setRowVisible(self._relocate_row, True)
        path = self.session.path
        if path and isinstance(error, AmbiguousInputError) and error.parameter == "grid":
            question = Question(str(error), ["Specify a grid…"], lambda _: self._open_with_grid(path))
            self.controller.loading_task.ask_question(question)
        self.raise_tab()

    def _show_stack(self) -> None:
        self._show_roles()
        self._show_axes()
        self.form.setRowVisible(self.set_missing_spacings_button, self._has_other_stack_without_spacing())
        self.form.setRowVisible(self._relocate_row, False)
        self._show_spacing_status()
        self._show_project_directory()

    def _has_other_stack_without_spacing(self) -> bool:
        project = self.session.project
        tile_data = self.session.tile_data
        if project is None or tile_data is None:
            return False
        return any(not specimen.record.spacing for specimen in project.specimens if specimen is not tile_data.specimen)

    def _show_roles(self) -> None:
        tile_data = self.session.tile_data
        channel_names = tile_data.specimen.stack.channels if tile_data else ()
        for role, combo_box in self.role_combo_boxes.items():
            no_channel_item = "choose…" if role == "vessels" else "none"
            combo_box.clear()
            combo_box.addItems([no_channel_item, *channel_names])
            channel_index = self.session.get_role_channel(tile_data.specimen, role) if tile_data else None
            combo_box.setCurrentIndex(0 if channel_index is None else FIRST_CHANNEL_ITEM_INDEX + channel_index)
            self.form.setRowVisible(combo_box, len(channel_names) > 1)

    def _show_axes(self) -> None:
        tile_data = None if self.session.external_layer else self.session.tile_data
        axes = ""
        if tile_data:
            axes = tile_data.specimen.record.source.axes or format_axes(tile_data.specimen.stack)
        if axes != self._displayed_axes:  # partly typed text is kept while the same stack is reloaded
            self._displayed_axes = axes
            self.axes_field.setText(axes)
        self.form.setRowVisible(self._axes_row, tile_data is not None)

    def _show_project_directory(self) -> None:
        project = self.session.project
        if project is None:
            self.directory_label.setText("")
        elif project.is_temporary:
            self.directory_label.setText("Your work will be saved as you go.")
        else:
            self.directory_label.setText(f"Saved in {project.directory}")

    def _show_spacing_status(self) -> None:
        """Prompt for the selected layer's voxel size if it is unknown, with the file's suggestions if it has any."""
        layer = self.layer_selector.layer
        specimen = self.layer_selector.specimen
        if layer is None or get_layer_spacing(layer):
            self.task.set_status("")
        elif specimen and not specimen.record.spacing and specimen.stack.spacing_suggestions:
            self.task.report_errors([SpacingChoiceError(specimen)])
        else:
            self.task.set_status("The voxel size is unknown. Type it in and press Set.", is_error=True)
