"""Ambiguous input becomes a question in a dock, and the answer continues the action."""

import numpy as np
import pytest
import tifffile
from helpers.shapes import write_stack

from vesseltrace.gui.docks import load
from vesseltrace.gui.questions import NO_CHANNEL
from vesseltrace.gui.widgets.model_selector import MASK_ITEM
from vesseltrace.image.labels import VESSEL

SPACING = (2, 1, 1)


def make_tubes(*row_indices):
    """Return a mask of straight vessels along x, at these y indices."""
    z, y, _ = np.indices((12, 48, 48))
    tube_masks = [(2 * (z - 6)) ** 2 + (y - row_index) ** 2 <= 16 for row_index in row_indices]
    return 255 * np.any(tube_masks, axis=0).astype(np.uint8)


def make_stripes():
    """Return a mask with the values 1 and 2 in equal parts, so that its foreground is ambiguous."""
    _, y, _ = np.indices((12, 48, 48))
    return (1 + y // 8 % 2).astype(np.uint8)


def write_channels(path, **channels):
    return write_stack(path, np.stack(list(channels.values())), SPACING, Channel={"Name": list(channels)})


def select_mask_model(user):
    model_selector = user.docks["Extract"].settings.model_selector
    model_selector.setCurrentText(MASK_ITEM)
    model_selector.textActivated.emit(MASK_ITEM)


def enter_spacing(dock):
    for field, size in zip(dock.voxel_size_editor.fields, SPACING, strict=True):
        field.setText(str(size))


def count_vessels(specimen):
    return len(specimen.read_graph().ends) / 2


def test_extract_unknown_channel_prompts_once_per_set_of_channel_names(user, tmp_path):
    write_channels(tmp_path / "d/a.tif", DAPI=make_tubes(24), lectin=make_tubes(12, 36))
    write_channels(tmp_path / "d/b.tif", lectin=make_tubes(14, 34), DAPI=make_tubes(22))
    write_channels(tmp_path / "d/c.tif", DAPI=make_tubes(20), IB4=make_tubes(10, 38))
    user.open_path(tmp_path / "d")
    specimens = user.session.project.specimens
    select_mask_model(user)
    user.docks["Extract"].raise_tab()
    user.press_button(user.docks["Extract"].run_button)
    assert not specimens[0].traced_tile_indices
    user.answer_question("Extract", "lectin")
    assert "channel 1 (lectin)" in user.get_status("Extract")
    user.press_button(user.docks["Tiles"].extract_all_button)
    assert not specimens[2].traced_tile_indices
    user.answer_question("Tiles", "IB4")
    assert [specimen.get_tile_record(0).origin.channel for specimen in specimens] == [1, 0, 1]
    assert [count_vessels(specimen) for specimen in specimens] == [2, 2, 2]
    assert user.session.project.settings.roles == {"vessels": "lectin"}


def test_open_ambiguous_axes_spacing_and_foreground_prompt_sequentially(user, tmp_path):
    stripes = make_stripes()
    metadata = {"axes": "CYX", "unit": "um"}
    tifffile.imwrite(tmp_path / "a.tif", stripes, imagej=True, resolution=(2, 2), metadata=metadata)
    user.open_path(tmp_path / "a.tif")
    user.answer_question("Load", "planes")
    user.answer_question("Load", "ZYX")
    assert user.session.tile_data.specimen.stack.shape == (12, 48, 48)

    tifffile.imwrite(tmp_path / "b.tif", stripes, imagej=True, resolution=(2, 2), metadata=metadata | {"axes": "ZYX"})
    user.open_path(tmp_path / "b.tif")
    assert user.docks["Load"].task.question.suggestions == ("1 0.5 0.5",)
    user.answer_question("Load", "1 0,5 0,5")
    specimen = user.session.tile_data.specimen
    assert specimen.spacing == (1, 0.5, 0.5)

    select_mask_model(user)
    user.press_button(user.docks["Extract"].run_button)
    user.answer_question("Extract", "2")
    voxel_indices = np.round(specimen.read_graph().positions / specimen.spacing).astype(int)
    assert (stripes[tuple(voxel_indices.T)] == 2).all()
    assert user.docks["Extract"].settings.foreground_editor.text() == "2"


def test_extract_layer_from_napari_reader_uses_the_project_in_its_directory(user, home, tmp_path):
    path = write_stack(tmp_path / "a.tif", make_tubes(12, 36), None)
    (layer,) = user.viewer.open(path, plugin="napari")
    user.viewer.dims.set_point(0, 6)
    enter_spacing(user.docks["Load"])
    user.docks["Load"].set_spacing_button.click()
    assert layer.get_value((12, 12, 24), world=True) == 255  # from the displayed plane
    select_mask_model(user)
    user.press_button(user.docks["Extract"].run_button)
    user.press_key("G")
    assert user.session.project.directory == tmp_path / "a.tif.vesseltrace"
    assert user.session.tile_data.specimen.spacing == SPACING
    user.close_viewer()
    user.start_viewer()
    user.viewer.open(path, plugin="napari")
    user.wait_until_idle()
    assert user.session.tile_data.specimen.get_tile_record(0).state == "approved"
    assert not (home / "vesseltrace").exists()


def test_keys_and_clicks_after_extraction_preserve_graph(user, tmp_path):
    write_stack(tmp_path / "d/a.tif", make_tubes(12, 36), SPACING)
    write_stack(tmp_path / "d/b.tif", make_tubes(24), SPACING)
    (tmp_path / "d/c.tif").write_bytes(b"II*\0 truncated")
    user.open_path(tmp_path / "d")
    select_mask_model(user)
    user.press_button(user.docks["Extract"].run_button)
    assert "c.tif" in user.controller.loading_task.status_text
    specimen = user.session.tile_data.specimen

    user.docks["Train"].raise_tab()
    user.press_button(user.docks["Train"].paint.brush_buttons[VESSEL])
    user.drag_through((12, 12, 10), (12, 12, 30))
    paint_layer = user.viewer.layers["paint"]
    user.press_key("L")
    assert user.docks["Edit"].mouse.tool == "lasso"
    assert paint_layer.mode == "pan_zoom"
    assert paint_layer not in user.viewer.layers.selection

    user.press_key("D")  # rejected: the selection is empty
    user.press_key("U")
    assert count_vessels(specimen) == 2
    user.answer_question("Edit", "Undo the extraction")
    assert count_vessels(specimen) == 0


def test_extract_question_cancelled_or_outdated_traces_nothing(user, tmp_path):
    write_channels(tmp_path / "d/a.tif", DAPI=make_tubes(24), lectin=make_tubes(12, 36))
    write_channels(tmp_path / "d/b.tif", IB4=make_tubes(14, 34), DAPI=make_tubes(22))
    user.open_path(tmp_path / "d")
    project = user.session.project
    dock = user.docks["Extract"]
    select_mask_model(user)
    user.press_button(dock.run_button)
    user.press_button(user.get_answer_bar("Extract").dismiss_button)
    assert not dock.task.question
    assert not project.settings.roles
    user.press_button(dock.run_button)
    user.press_key("PageDown")
    assert not dock.task.question
    assert not any(specimen.traced_tile_indices for specimen in project.specimens)

    user.press_button(user.docks["Tiles"].extract_all_button)
    user.press_key("PageUp")
    user.answer_question("Tiles", "IB4")  # the question still concerns b
    assert [specimen.traced_tile_indices for specimen in project.specimens] == [[], [0]]
    assert user.docks["Tiles"].task.question.suggestions == ["DAPI", "lectin"]
    user.open_path(write_stack(tmp_path / "c.tif", make_tubes(24), SPACING))
    assert not user.docks["Tiles"].task.question


@pytest.mark.parametrize(
    ("is_rgb", "answer", "expected_channel_name"), [(False, "1", "(index 1 of axis 1)"), (True, "green", "(green)")]
)
def test_extract_multichannel_array_layer_prompts_and_names_the_channel(user, is_rgb, answer, expected_channel_name):
    channels = np.stack([make_tubes(24), make_tubes(12, 36), make_tubes(24)], axis=-1 if is_rgb else 1)
    layer = user.viewer.add_image(channels, rgb=is_rgb)
    dock = user.docks["Extract"]
    enter_spacing(dock)
    select_mask_model(user)
    user.press_button(dock.run_button)
    assert user.session.project is None
    user.answer_question("Extract", answer)
    assert count_vessels(user.session.tile_data.specimen) == 2
    assert expected_channel_name in user.get_status("Extract")
    assert user.session.external_layer.layer is layer
    assert not user.renderer.is_other_slice_shown


def test_extract_all_typed_foreground_is_used(user, tmp_path):
    labels = make_tubes(12) // 255 + make_tubes(36) // 255 * 2
    user.open_path(write_stack(tmp_path / "a.tif", labels, SPACING))
    select_mask_model(user)
    user.qtbot.keyClicks(user.docks["Extract"].settings.foreground_editor, ">1")
    user.press_button(user.docks["Tiles"].extract_all_button)
    assert user.session.tile_data.specimen.read_graph().positions[:, 1] == pytest.approx(36, abs=1)


def test_open_unconfirmed_neighbors_prompts_for_a_grid(user, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    for index in range(2):
        plane = {"PositionX": [40.0 * index] * 12, "PositionY": [0.0] * 12}
        plane |= {"PositionXUnit": ["µm"] * 12, "PositionYUnit": ["µm"] * 12}
        noise = rng.poisson(9, (12, 48, 48)).astype(np.uint8)
        write_stack(tmp_path / f"d/mouse{index}.tif", noise, SPACING, Plane=plane)
    user.open_path(tmp_path / "d")
    monkeypatch.setattr(load, "request_values", lambda *_, **__: {"rows": 1, "columns": 2, "overlap": 100 / 6})
    user.answer_question("Load", "Specify a grid…")
    assert user.session.tile_data.specimen.stack.shape == (12, 48, 88)


def test_import_labels_ambiguous_mask_prompts_for_foreground(user, tmp_path):
    stripes = make_stripes()
    user.open_path(write_stack(tmp_path / "a.tif", make_tubes(24), SPACING))
    user.answer_file_dialog(write_stack(tmp_path / "mask.tif", stripes, SPACING))
    user.press_button(user.docks["Train"].paint.import_button)
    user.answer_question("Train", "2")
    tile_data = user.session.tile_data
    assert np.array_equal(tile_data.specimen.read_labels(tile_data.region) == VESSEL, stripes == 2)


@pytest.mark.parametrize("dock_name", ["Measure", "Load"])
def test_measure_stack_without_the_perfusion_channel_accepts_none(user, tmp_path, dock_name):
    write_channels(tmp_path / "d/a.tif", CD31=make_tubes(12, 36), dextran=make_tubes(12))
    write_channels(tmp_path / "d/b.tif", CD31=make_tubes(14, 34), DAPI=make_tubes(22))
    user.open_path(tmp_path / "d")
    select_mask_model(user)
    user.press_button(user.docks["Tiles"].extract_all_button)
    user.press_key("PageDown")
    assert [layer.name for layer in user.viewer.layers[:2]] == ["DAPI", "CD31"]  # below the skeleton
    if dock_name == "Load":
        user.docks["Load"].role_combo_boxes["perfusion"].activated.emit(0)
    user.docks["Measure"].raise_tab()
    user.wait_until_idle()
    if dock_name == "Measure":
        user.answer_question("Measure", NO_CHANNEL)
    summary = user.docks["Measure"].results.measurements.graph_measurements.summary
    assert summary["length_um"] == pytest.approx(2 * 47, abs=2)
    assert [specimen.get_roles().get("perfusion") for specimen in user.session.project.specimens] == ["dextran", None]
