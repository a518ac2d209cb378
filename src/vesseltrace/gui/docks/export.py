"""The Export dock: save the vessels and their images, and import SWC files."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from napari.components import ViewerModel
from qtpy.QtWidgets import QCheckBox

from ...errors import InputError
from ...utils.progress import ProgressCallback
from ..widgets.controls import create_combo_box
from ..widgets.dock import Dock
from ..widgets.task_bar import TaskBar
from .export_swc_import import STACK_SCOPE, TILE_SCOPE, SwcImporter

if TYPE_CHECKING:
    from ...project.editor import GraphEditor
    from ...project.export import ExportSelection


class FileFormat(NamedTuple):
    """One of `settings.EXPORT_FORMATS`, and the units of its coordinates if it has any."""

    name: str
    units: str = ""


SELECTION_SCOPE = "the selection"
FILE_FORMATS = {
    "SWC in voxels, for neuTube": FileFormat("swc", "voxel"),
    "SWC in µm, for SNT and others": FileFormat("swc", "um"),
    "GraphML, with all loops": FileFormat("graphml", "um"),
    "TIFF: the corrected mask": FileFormat("mask"),
    "TIFF: the voxel skeleton": FileFormat("skeleton"),
    "TIFF: the vessel map": FileFormat("vessel"),
    "TIFF: the centerline map": FileFormat("centerline"),
    "TIFF: the wall map": FileFormat("wall"),
    "OME-Zarr: all three maps": FileFormat("maps"),
}


class ExportDock(Dock):
    """Writes the stack, the tile or the selection in one of `FILE_FORMATS`."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self._swc_importer = SwcImporter(self)
        self.scope_combo_box = create_combo_box(
            STACK_SCOPE, TILE_SCOPE, SELECTION_SCOPE, tooltip="The scope of the export"
        )
        self.format_combo_box = create_combo_box(*FILE_FORMATS, tooltip="The file format")
        self.image_check_box = QCheckBox(
            "With the matching image", toolTip="Also write a TIFF aligned with the SWC file, for neuTube"
        )
        self.save_button = self.create_button("Save…", self._save_files, "Write the file, including all corrections")
        self.import_button = self.create_button(
            "Import SWC…",
            self._browse_for_swc,
            "Import an SWC file from neuTube, SNT or Vaa3D. Drag and drop is also supported.",
        )
        self.form.addRow("Of", self.scope_combo_box)
        self.form.addRow("As", self.format_combo_box)
        self.form.addRow(self.image_check_box)
        self.add_row(self.save_button, self.import_button)
        self.form.addRow(TaskBar(self.task))
        self.format_combo_box.currentTextChanged.connect(self._on_format_changed)
        self.task.busy_changed.connect(self.save_button.setDisabled)
        self.task.busy_changed.connect(self.import_button.setDisabled)

    def import_swc_file(self, path: Path) -> None:
        """Import an SWC file, prompting for the parameters that neither its header nor its geometry determines."""
        self.raise_tab()
        with self.task.catch_errors():
            self._swc_importer.start_import(path)

    def _browse_for_swc(self) -> None:
        self.session.require_result()
        path = self.ask_for_file("Import SWC", "SWC (*.swc *.SWC *.eswc)")
        if path:
            self.import_swc_file(path)

    def _on_format_changed(self, format_label: str) -> None:
        self.image_check_box.setEnabled(FILE_FORMATS[format_label].name == "swc")

    def _make_selection(self, editor: GraphEditor) -> ExportSelection:
        from ...project.export import ExportSelection

        scope = self.scope_combo_box.currentText()
        if scope == STACK_SCOPE:
            return ExportSelection.from_specimen(editor.specimen)
        if scope == TILE_SCOPE:
            return ExportSelection.from_tile(editor.specimen, editor.tile_index)
        return ExportSelection.from_edges(editor.specimen, editor.selected_edges)

    def _save_files(self) -> None:
        from ...project.export import export_file

        editor = self.session.require_result()
        file_format = FILE_FORMATS[self.format_combo_box.currentText()]
        selection = self._make_selection(editor)
        specimen = editor.specimen
        if all(specimen.get_tile_record(tile_index).state == "new" for tile_index in specimen.tiles):
            raise InputError("There is no skeleton yet. Extract one first.")
        output_path = self.ask_for_save_path(selection.make_filename(file_format.name))
        if output_path is None:
            return
        paths_by_format = {file_format.name: output_path}
        if file_format.name == "swc" and self.image_check_box.isChecked():
            paths_by_format["image"] = _find_unused_image_path(output_path)

        def write_files(progress: ProgressCallback) -> str | None:
            for format_name, path in paths_by_format.items():
                export_file(selection, format_name, path, file_format.units, progress)
            return selection.incompleteness

        def report_result(incompleteness: str | None) -> None:
            filenames = " and ".join(path.name for path in paths_by_format.values())
            self.task.set_status(f"Saved {filenames}. {incompleteness or ''}".rstrip(), is_error=bool(incompleteness))

        self.task.start("Saving…", write_files, report_result)


def _find_unused_image_path(swc_path: Path) -> Path:
    """Return an unused TIFF path in `swc_path.parent`: the dialog confirmed overwriting only the SWC."""
    image_path = swc_path.with_name(f"{swc_path.stem} image.tif")
    copy_number = 1
    while image_path.exists():
        copy_number += 1
        image_path = swc_path.with_name(f"{swc_path.stem} image ({copy_number}).tif")
    return image_path
