"""The Measure dock."""

import numpy as np
import pandas as pd
import pytest
from helpers.shapes import make_ladder_graph, make_polyline, render_image, write_stack
from qtpy.QtCore import QPoint, Qt, QTimer
from qtpy.QtWidgets import QApplication, QFileDialog

import vesseltrace as vt
from vesseltrace.gui.docks.measure_settings import UNDECIDED_ITEM
from vesseltrace.gui.widgets.outline import OutlineDialog

LEFT_BUTTON = Qt.MouseButton.LeftButton


def extract_and_measure(user, path, vessel_image, dye_image):
    """Write and open a stack with these channels, extract it, and return the Measure dock once it is idle."""
    user.open_path(write_stack(path, np.stack([vessel_image, dye_image]), Channel={"Name": ["CD31", "dextran"]}))
    user.press_button(user.docks["Tiles"].extract_all_button)
    user.docks["Measure"].raise_tab()
    user.wait_until_idle()
    return user.docks["Measure"]


@pytest.fixture
def dock(user, tmp_path):
    """The Measure dock with a ladder in which one rail is perfused."""
    dye_image = render_image(make_polyline((40, 60, 15), (40, 60, 195)), hollow=False)
    return extract_and_measure(user, tmp_path / "a.tif", render_image(make_ladder_graph()), dye_image)


def wait_for_summary(user):
    user.wait_until_idle()
    return user.docks["Measure"].results.summary_model.frame[0]


def open_mask_project(user, directory, mask):
    """Open a project with `mask` as the file a.tif, of which only the first tile is traced."""
    with vt.Project(directory / "project") as project:
        project.configure(model=None)
        (specimen,) = project.add(write_stack(directory / "a.tif", mask, (2, 1, 1)))
        vt.extract_tiles(specimen, [0])
    user.open_path(directory / "project")


def test_segment_table_selection_and_edits_stay_synchronized_with_skeleton(user, dock):
    table = dock.results.segment_table
    model = dock.results.segment_model
    summary = wait_for_summary(user)
    assert summary["loops"] == pytest.approx(1, abs=0.02)
    assert summary["perfused_length_fraction"] == pytest.approx(0.35, abs=0.02)

    dock.results.tab_widget.setCurrentWidget(table)
    table.sortByColumn(0, Qt.SortOrder.DescendingOrder)
    user.click_at(40, 100, 65)
    (selected_index,) = table.selectionModel().selectedRows()
    selected_segment = model.frame.iloc[selected_index.row()]
    assert selected_segment[["start_x_um", "end_x_um"]].tolist() == pytest.approx([65, 65], abs=3)
    user.press_button(dock.override_buttons[True])
    assert wait_for_summary(user)["perfused_length_fraction"] == pytest.approx(0.5, abs=0.02)

    table.scrollToTop()
    user.qtbot.mouseClick(table.viewport(), LEFT_BUTTON, pos=table.visualRect(model.index(0, 0)).center())
    user.wait_until_idle()
    selected_length_um = np.linalg.norm(user.session.editor.selected_edges.vectors, axis=1).sum()
    assert selected_length_um == pytest.approx(model.frame["length_um"].max())
    initial_length_um = wait_for_summary(user)["length_um"]
    user.press_key("D")
    assert wait_for_summary(user)["length_um"] == pytest.approx(initial_length_um - selected_length_um)


def test_perfused_column_colors_skeleton_and_threshold_changes_fraction(user, dock):
    dock.results.column_combo_box.setCurrentText("perfused")
    dock.results.tab_widget.setCurrentWidget(dock.results.histogram_label)
    red, _, blue, _ = user.viewer.layers["skeleton"].edge_color.T
    is_red = red > blue
    assert user.get_line_positions()[is_red][..., 1].max() < 70
    assert is_red.mean() > 0.25
    assert not dock.results.histogram_label.pixmap().isNull()

    dock.settings.threshold_spin_box.setValue(1.9)
    assert wait_for_summary(user)["perfused_length_fraction"] == 0


def test_measure_dock_drawn_region_and_depths_are_measured_and_exported(user, dock, tmp_path):
    def draw_top_half():
        dialog = QApplication.activeModalWidget()
        assert isinstance(dialog, OutlineDialog)
        outline_map = dialog.outline_map
        rectangle = outline_map.compute_rectangles()[outline_map.specimen, 0].toRect()
        middle_left = QPoint(rectangle.left(), rectangle.center().y())
        middle_right = QPoint(rectangle.right(), rectangle.center().y())
        user.qtbot.mousePress(outline_map, LEFT_BUTTON, pos=rectangle.topLeft())
        for vertex in (rectangle.topRight(), middle_right, middle_left):
            user.qtbot.mouseMove(outline_map, vertex)
        user.qtbot.mouseRelease(outline_map, LEFT_BUTTON, pos=middle_left)
        dialog.accept()

    user.qtbot.keyClicks(dock.settings.first_depth_field, "20")
    user.qtbot.keyClicks(dock.settings.last_depth_field, "55,0")
    user.qtbot.keyClick(dock.settings.last_depth_field, Qt.Key.Key_Return)
    QTimer.singleShot(300, draw_top_half)
    user.press_button(dock.settings.draw_button)
    assert wait_for_summary(user)["tissue_volume_mm3"] == pytest.approx(40 * 212.5**2 / 2e9, rel=0.02)

    user.answer_file_dialog(tmp_path)
    user.press_button(dock.export_button)
    user.qtbot.waitUntil(lambda: not dock.export_task.is_busy, timeout=60_000)
    assert "drawn region" in next(tmp_path.glob("vessel measurements */stacks.csv")).read_text("utf-8-sig")


def test_measure_dock_hidden_defers_measurement_and_error_clears_results(user, dock):
    initial_measurements = dock.results.measurements
    user.docks["Edit"].raise_tab()
    user.press_button(user.docks["Tiles"].exclude_button)
    assert dock.visibleRegion().isEmpty()
    assert initial_measurements is not None
    assert dock.results.measurements is initial_measurements

    dock.raise_tab()
    user.qtbot.waitUntil(lambda: "nothing to measure" in user.get_status("Measure"), timeout=20_000)
    assert dock.results.measurements is None
    assert dock.results.summary_model.frame is None


def test_export_dialog_after_opening_file_starts_in_its_directory(user, dock, monkeypatch):
    start_directories = []

    def record_start_directory(_parent, _title, directory):
        start_directories.append(directory)

    monkeypatch.setattr(QFileDialog, "getExistingDirectory", record_start_directory)
    user.press_button(dock.export_button)
    assert start_directories == [str(user.session.project.directory.parent)]


def test_measure_dock_partial_stack_shows_cause_until_excluded(user, tmp_path):
    z, y, _ = np.indices((8, 1200, 64))
    mask = (np.hypot(2 * (z - 4), y % 400 - 100) <= 5).astype(np.uint8) * 255
    open_mask_project(user, tmp_path, mask)
    results = user.docks["Measure"].results

    user.docks["Measure"].raise_tab()
    user.qtbot.waitUntil(results.incompleteness_label.isVisible, timeout=60_000)
    assert "1 of its 2 tiles are not extracted" in results.incompleteness_label.text()

    user.session.editor.specimen.set_review_status(1, "excluded")
    user.session.notify_graph_changed()
    user.qtbot.waitUntil(results.incompleteness_label.isHidden, timeout=60_000)
    assert results.measurements.methods["complete"]


def test_measure_dock_sheet_with_two_worksheets_prompts_and_uses_answer(user, tmp_path, monkeypatch):
    z, y, _ = np.indices((8, 64, 64))
    mask = (np.hypot(2 * (z - 4), y - 30) <= 5).astype(np.uint8)
    sheet_path = tmp_path / "sheet.xlsx"
    with pd.ExcelWriter(sheet_path) as writer:
        for name in ("draft", "final"):
            pd.DataFrame([{"file": "a.tif", "animal": 1, "group": name, "day": 3}]).to_excel(writer, sheet_name=name)
    open_mask_project(user, tmp_path, mask)
    dock = user.docks["Measure"]
    monkeypatch.setattr(dock, "ask_for_file", lambda *_: sheet_path)
    monkeypatch.setattr(dock, "ask_for_directory", lambda *_: tmp_path)

    user.press_button(dock.study_button)
    user.qtbot.waitUntil(lambda: dock.export_task.question is not None, timeout=60_000)
    user.answer_question("Measure", f"{sheet_path}#final")
    user.qtbot.waitUntil(lambda: dock.export_task.status_text.startswith("Saved"), timeout=60_000)

    assert pd.read_csv(next(tmp_path.glob("*/animals.csv")))["group"].tolist() == ["final"]


@pytest.mark.full_window  # the answer bar must be visible at the real widget sizes
def test_measure_dock_proportional_signal_answer_is_kept_until_revoked(user, tmp_path):
    vessel_image = render_image(make_ladder_graph(), hollow=False)
    dye_image = np.random.default_rng(0).poisson(0.25 * vessel_image).astype(vessel_image.dtype)
    dock = extract_and_measure(user, tmp_path / "a.tif", vessel_image, dye_image)
    combo_box = dock.settings.proportional_signal_combo_box
    assert combo_box.isHidden()

    user.answer_question("Measure", "dye")
    assert wait_for_summary(user)["perfused_length_fraction"] == pytest.approx(1)
    dock.settings.threshold_spin_box.setValue(0.4)
    assert user.session.project.settings.measure.proportional_signal == "dye"
    assert not combo_box.isHidden()

    combo_box.textActivated.emit(UNDECIDED_ITEM)
    user.wait_until_idle()
    assert dock.task.question is not None
    assert dock.results.measurements is None
