"""Paint with the mouse, train, and use the result."""

import numpy as np
import pytest
from helpers.shapes import SPACING, write_stack
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QMessageBox

import vesseltrace as vt
from vesseltrace.image.labels import BACKGROUND, CENTERLINE, VESSEL
from vesseltrace.metrics.centerlines import score_centerlines
from vesseltrace.project.storage.labels import MODEL_LABEL_FLAG
from vesseltrace.synthetic.strokes import simulate_strokes

CONTROL = Qt.KeyboardModifier.ControlModifier


def read_saved_labels(user):
    tile_data = user.session.tile_data
    return tile_data.specimen.read_labels(tile_data.region)


def train_few_steps(user, start_button):
    """Press `start_button`, and press Stop once there are three more losses and a preview."""
    dock = user.docks["Train"]
    dock.minutes_spin_box.setValue(60)
    initial_step_count = len(dock.loss_curve.losses)

    def has_progressed():
        return len(dock.loss_curve.losses) > initial_step_count + 2 and "preview" in user.viewer.layers

    user.press_button(start_button)
    user.qtbot.waitUntil(has_progressed, timeout=120_000)
    user.press_button(dock.stop_button)
    user.qtbot.waitUntil(lambda: not dock.training_task.is_busy, timeout=120_000)


@pytest.fixture
def dock(user, tiles):
    """The Train dock, with a mosaic open."""
    user.open_path(tiles)
    user.session.set_role("vessels", 0)
    user.wait_until_idle()
    return user.docks["Train"]


@pytest.mark.full_window
def test_brush_strokes_in_two_tiles_are_saved_in_their_own_tile(user, dock, tiles):
    brush_buttons = dock.paint.brush_buttons
    user.press_button(brush_buttons[VESSEL])
    user.drag_through((35, 50, 40), (35, 50, 90))
    user.press_button(brush_buttons[BACKGROUND])
    user.drag_through((35, 100, 40), (35, 100, 90))
    labels = read_saved_labels(user)
    assert (labels[7, 60, 50:105] == VESSEL).all()
    assert (labels[7, 120, 50:105] == BACKGROUND).all()
    assert not labels[:7].any()

    user.press_key("Z", CONTROL)
    assert set(np.unique(read_saved_labels(user))) == {0, VESSEL}
    assert len(user.session.editor.selected_edges) == 0

    user.press_button(user.docks["Tiles"].next_button)
    user.press_key("Z", CONTROL)  # this must not undo a stroke in the previous tile
    user.drag_through((35, 50, 200), (35, 50, 240))
    assert brush_buttons[BACKGROUND].isChecked()
    assert set(np.unique(read_saved_labels(user))) == {0, BACKGROUND}

    user.close_viewer()
    user.start_viewer()
    user.open_path(tiles)
    user.docks["Train"].raise_tab()
    user.wait_until_idle()
    assert user.viewer.layers["paint"].data.any()
    row_labels = user.session.tile_data.specimen.read_labels((slice(7, 8), slice(60, 61), slice(0, 300)))[0, 0]
    assert row_labels[70] == VESSEL
    assert row_labels[260] == BACKGROUND


def test_fill_from_model_plane_and_box_keep_user_strokes(user, dock, monkeypatch):
    user.press_button(dock.paint.plane_button)
    assert "Extract this tile first" in user.get_status("Train")

    user.press_button(user.docks["Extract"].run_button)
    user.press_button(dock.paint.brush_buttons[CENTERLINE])
    user.drag_through((35, 50, 40), (35, 50, 90))
    user.press_button(dock.paint.plane_button)
    vessel_mask = user.viewer.layers["vessel map"].data[7] > 0.5
    predicted_labels = np.where(vessel_mask, VESSEL, BACKGROUND) + MODEL_LABEL_FLAG
    plane_labels = read_saved_labels(user)[7]
    stroke_mask = plane_labels == CENTERLINE
    assert stroke_mask.any()
    assert np.array_equal(plane_labels[~stroke_mask], predicted_labels[~stroke_mask])

    user.renderer.center_camera(np.array([35.0, 100, 100]), 40)
    user.press_button(dock.paint.box_button)
    labels = read_saved_labels(user)
    assert labels[5:10, 120, 120].all()
    assert not labels[5, :60].any()
    assert not labels[10].any()

    monkeypatch.setattr(QMessageBox, "question", lambda *_: QMessageBox.StandardButton.Yes)
    user.press_button(dock.paint.clear_button)
    assert not read_saved_labels(user).any()


def test_train_without_labels_shows_error_message(user, dock):
    user.press_button(dock.train_button)
    user.qtbot.waitUntil(lambda: not dock.training_task.is_busy, timeout=60_000)
    assert "Paint a few strokes" in dock.training_task.status_text


@pytest.mark.parametrize(
    ("is_inverted", "stroke_count", "expected_model", "expected_outcome"),
    [(True, 20, "unet-convlstm tuned", "Dice changed from"), (False, 2, "unet-convlstm", "too few labels")],
)
def test_train_result_is_selected_only_if_better(
    user, tumour, tmp_path, is_inverted, stroke_count, expected_model, expected_outcome
):
    dock = user.docks["Train"]
    model_selector = user.docks["Extract"].settings.model_selector
    image = 300 - tumour.image.clip(0, 300) if is_inverted else tumour.image
    user.open_path(write_stack(tmp_path / "a.tif", image))
    labels = simulate_strokes(tumour, (4, 7), np.random.default_rng(0), stroke_count)
    user.session.tile_data.specimen.write_labels(user.session.tile_data.region, labels)

    train_few_steps(user, dock.train_button)
    assert model_selector.findText("unet-convlstm tuned") > 0
    assert model_selector.currentText() == expected_model
    assert expected_outcome in dock.outcome_label.text()

    train_few_steps(user, dock.continue_button)
    user.press_button(dock.extract_button)
    assert user.session.tile_data.origin.model == "models/unet-convlstm tuned 2.safetensors"
    assert score_centerlines(user.session.editor.graph, tumour.graph)["f1"] > 0.85

    user.answer_file_dialog(tmp_path / "copy.safetensors")
    user.press_button(dock.save_button)
    assert vt.load_model(tmp_path / "copy.safetensors").card.training["voxel_um"] == [list(SPACING)]


def test_model_selector_invalid_file_shows_error(user, dock, tmp_path):
    model_selector = user.docks["Extract"].settings.model_selector
    (tmp_path / "x.safetensors").write_text("not a model")
    user.answer_file_dialog(tmp_path / "x.safetensors")

    model_selector.setCurrentIndex(model_selector.count() - 1)
    model_selector.textActivated.emit(model_selector.currentText())

    assert "not a vesseltrace model" in user.get_status("Extract")
    assert model_selector.currentText() == "unet-convlstm"


def test_brush_other_tab_raised_is_deactivated(user, dock):
    brush_button = dock.paint.brush_buttons[VESSEL]
    user.press_button(brush_button)

    user.docks["Edit"].raise_tab()
    user.wait_until_idle()
    user.click_at(35, 50, 40)

    assert not read_saved_labels(user).any()
    assert not brush_button.isChecked()
