"""Displayed, saved and measured data refer to the same stack after any state change between operations."""

import numpy as np
import pytest
from helpers.shapes import SPACING, make_ladder_graph, render_image, render_mask, write_stack
from napari.layers import Layer
from qtpy.QtCore import Qt

import vesseltrace as vt
from vesseltrace.image.grid import Grid
from vesseltrace.image.labels import VESSEL
from vesseltrace.project.annotations import save_project_model

CALIBRATION = {"scale": SPACING, "units": ("um",) * 3}


@pytest.fixture
def specimen(user, tmp_path):
    """The first of a directory's two stacks, extracted. The second has no voxel size."""
    image = render_image(make_ladder_graph())
    write_stack(tmp_path / "d/a.tif", image)
    write_stack(tmp_path / "d/b.tif", image[:, ::-1], None)
    user.open_path(tmp_path / "d")
    user.press_button(user.docks["Extract"].run_button)
    return user.session.tile_data.specimen


def wait_for_measurements(user):
    dock = user.docks["Measure"]
    dock.raise_tab()
    user.wait_until_idle()
    return dock.results.measurements


def compute_label_centroid(specimen):
    """Return the mean voxel index (z, y, x) of the labels in the first tile."""
    return np.argwhere(specimen.read_labels(specimen.get_tile_core(0))).mean(axis=0)


def test_spot_check_while_active_blocks_measuring_export_and_navigation(user, specimen, tmp_path):
    section = user.docks["Review"].spot_check_section
    assert wait_for_measurements(user) is not None
    user.press_button(section.start_button)
    assert wait_for_measurements(user) is None

    user.answer_file_dialog(tmp_path / "a.swc")
    user.press_button(user.docks["Export"].save_button)
    user.press_button(user.docks["Measure"].export_button)
    user.press_key("PageDown")
    tile_map = user.docks["Tiles"].tile_map
    other_tile_rectangle = tile_map.compute_rectangles()[user.session.project.specimens[1], 0]
    user.qtbot.mouseClick(tile_map, Qt.MouseButton.LeftButton, pos=other_tile_rectangle.center().toPoint())
    assert user.session.requested_tile == (specimen, 0)
    for dock_name in ("Export", "Measure", "Tiles"):
        assert "spot check first" in user.get_status(dock_name)

    user.press_button(section.cancel_button)
    summary = wait_for_measurements(user).graph_measurements.summary
    assert summary["length_um"] == pytest.approx(specimen.read_graph().length)


def test_measurements_persist_after_rejected_action_and_are_cleared_for_other_stack(user, specimen):
    assert wait_for_measurements(user) is not None
    user.press_button(user.docks["Measure"].override_buttons[True])
    assert "Select a vessel" in user.get_status("Measure")
    assert wait_for_measurements(user) is not None

    user.press_key("PageDown")
    assert wait_for_measurements(user) is None


def test_vessel_map_after_spacing_correction_remains_on_same_voxels(user, specimen):
    expected_plane = user.viewer.layers["vessel map"].data[8]
    user.click_at(40, 100, 65)

    user.viewer.layers["a"].scale = (5, 1.245, 1.245)
    user.press_button(user.docks["Load"].set_spacing_button)

    assert specimen.spacing == (5, 1.245, 1.245)
    assert len(user.session.editor.selected_edges) == 0
    assert user.viewer.layers["vessel map"].data[8] == pytest.approx(expected_plane, abs=0.01)


def test_extract_after_duplicating_channel_layer_keeps_specimen(user, specimen):
    user.viewer.add_layer(Layer.create(*user.viewer.layers["a"].as_layer_data_tuple()))
    user.press_button(user.docks["Extract"].run_button)
    assert user.session.tile_data.specimen is specimen


def test_model_selector_other_project_opened_drops_previous_models(user, specimen, tmp_path):
    model_selector = user.docks["Extract"].settings.model_selector
    save_project_model(user.session.project, vt.load_model("unet-convlstm").with_metadata(name="mine"))
    user.session.select_model(None)
    assert model_selector.findText("mine") >= 0

    user.open_path(write_stack(tmp_path / "c.tif", render_image(make_ladder_graph())))
    assert model_selector.findText("mine") < 0


def test_fill_box_transposed_view_labels_visible_region(user, specimen):
    camera = user.viewer.scene.camera
    user.viewer.dims.transpose()
    camera.center = (0, 170, 40)
    camera.zoom = 20

    user.press_button(user.docks["Train"].paint.box_button)

    assert compute_label_centroid(specimen)[1:] * 0.83 == pytest.approx((40, 170), abs=2)


@pytest.mark.parametrize(("attribute", "value"), [("translate", (0, 30, 0)), ("scale", (5, 0.6, 0.6))])
def test_paint_after_layer_transform_changes_is_saved_on_layer_voxels(user, attribute, value):
    layer = user.viewer.add_image(render_image(make_ladder_graph()), **CALIBRATION)
    brush_button = user.docks["Train"].paint.brush_buttons[VESSEL]
    user.press_button(user.docks["Extract"].run_button)
    user.viewer.dims.set_point(0, 40)
    user.press_button(brush_button)

    setattr(layer, attribute, value)
    user.qtbot.waitUntil(lambda: "skeleton" in user.viewer.layers, timeout=20_000)
    assert ("voxel size has changed" in user.get_status("Extract")) == (attribute == "scale")
    user.press_button(brush_button)
    user.drag_through(layer.data_to_world((8, 72, 100)), layer.data_to_world((8, 72, 110)))

    assert compute_label_centroid(user.session.tile_data.specimen) == pytest.approx((8, 72, 105), abs=1.5)


def test_paint_and_connect_at_other_time_point_are_rejected(user):
    time_series = np.stack([render_image(make_ladder_graph())] * 2)
    user.viewer.add_image(time_series, scale=(1, *SPACING), units=("s", "um", "um", "um"))
    user.viewer.dims.set_point((0, 1), (0, 40))
    paint_section = user.docks["Train"].paint
    user.press_button(user.docks["Extract"].run_button)
    user.press_button(paint_section.brush_buttons[VESSEL])

    user.viewer.dims.set_point(0, 1)
    assert paint_section.label_controller.brush is None

    user.press_key("W")
    user.click_at(1, 40, 30, 70)
    assert user.session.editor.anchor is None
    assert "another position" in user.get_status("Edit")


def test_extract_modified_labels_layer_updates_embedded_image(user):
    mask = render_mask(make_ladder_graph(), Grid((16, 256, 256), SPACING)).astype(np.uint8)
    layer = user.viewer.add_labels(mask, **CALIBRATION)
    user.press_button(user.docks["Extract"].run_button)
    user.press_key("G")  # approving saves the temporary project
    user.press_key("G")

    layer.data[6:11, 220:230, 20:200] = 1
    user.press_button(user.docks["Extract"].run_button)

    with vt.Project(user.session.project.directory) as project:
        assert np.array_equal(project.specimens[0].stack.channel()[:], layer.data)


def test_view_state_after_all_layers_are_removed_is_kept(user, specimen, tmp_path):
    user.viewer.dims.set_point(0, 15)
    user.viewer.scene.camera.zoom = 5
    user.qtbot.waitUntil(lambda: specimen.project.view_state.view.get("camera", {}).get("zoom") == 5)

    user.viewer.layers.clear()  # the first step of closing a viewer
    user.open_path(tmp_path / "d")

    assert user.viewer.dims.point[0] == 15
    assert user.viewer.scene.camera.zoom == 5
