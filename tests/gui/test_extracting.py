"""Open images, extract them, and navigate their tiles."""

import shutil
import threading

import numpy as np
import pytest
from helpers.shapes import SPACING, count_topology, make_ladder_graph, render_image, render_mask, write_stack
from napari.layers import Labels, Points, Shapes
from napari.utils.action_manager import action_manager
from napari.utils.shortcuts import default_shortcuts
from qtpy.QtCore import Qt

import vesseltrace as vt
from vesseltrace.gui.window import open_window
from vesseltrace.image.grid import Grid
from vesseltrace.metrics.centerlines import score_centerlines
from vesseltrace.sample import get_sample_path

CALIBRATION = {"scale": SPACING, "units": ("um",) * 3}
PREDICT_MAPS = "vesseltrace.networks.inference.predict_maps"


def make_graph_from_lines(line_positions):
    """Return a graph with one separate edge for each of the (N, 2, 3) lines."""
    node_count = 2 * len(line_positions)
    return vt.Graph(line_positions.reshape(-1, 3), np.ones(node_count), np.arange(node_count).reshape(-1, 2))


def list_tile_states(specimen):
    return [specimen.get_tile_record(tile_index).state for tile_index in specimen.tiles]


def list_layer_names(user):
    return [layer.name for layer in user.viewer.layers]


def test_docks_uncalibrated_stack_is_extracted_retraced_and_exported(user, tmp_path, monkeypatch):
    true_graph = make_ladder_graph(stub=22)
    image = render_image(true_graph)
    channels = np.stack([image[::-1] // 9, image])
    load_dock = user.docks["Load"]
    extract_dock = user.docks["Extract"]
    export_dock = user.docks["Export"]

    user.open_path(write_stack(tmp_path / "a.tif", channels, None, Channel={"Name": ["b", "a"]}))
    assert list_layer_names(user) == ["a", "b"]
    assert "voxel size is unknown" in user.get_status("Load")
    user.press_button(extract_dock.run_button)
    assert "voxel size of b is unknown" in user.get_status("Extract")

    for field, text in zip(load_dock.voxel_size_editor.fields, ("5", "0,83", ".83"), strict=True):
        user.qtbot.keyClicks(field, text)
    user.press_button(load_dock.set_spacing_button)
    assert tuple(user.viewer.layers["a"].scale) == SPACING
    assert user.viewer.canvas.overlays.scale_bar.visible

    user.qtbot.keyClick(extract_dock.layer_selector, Qt.Key.Key_Down)
    user.press_button(extract_dock.run_button)
    assert "4 junctions, 1 loop" in user.get_status("Extract")
    line_positions = user.get_line_positions()
    assert score_centerlines(make_graph_from_lines(line_positions), true_graph)["f1"] > 0.98
    assert user.viewer.layers["vessel map"].get_value((40, 100, 65), world=True) > 0.9

    monkeypatch.setattr(PREDICT_MAPS, None)  # retracing must use the cached maps
    extract_dock.settings.prune_slider.value = 10
    user.qtbot.waitUntil(lambda: len(user.get_line_positions()) < len(line_positions), timeout=20_000)
    user.wait_until_idle()

    user.answer_file_dialog(tmp_path / "out.swc")
    export_dock.image_check_box.setChecked(True)
    user.press_button(export_dock.save_button)
    assert vt.read_swc(tmp_path / "out.swc").length == pytest.approx(user.session.editor.graph.length, rel=1e-4)
    assert np.array_equal(vt.open_stack(tmp_path / "out image.tif").data[0], image)


def add_translated_layer(viewer):
    viewer.add_image(render_image(make_ladder_graph()), translate=(10, -300, 50), **CALIBRATION)


def add_labels_layer(viewer):
    viewer.add_labels(render_mask(make_ladder_graph(), Grid((16, 256, 256), SPACING)), **CALIBRATION)


def add_time_series_layer(viewer):
    image = render_image(make_ladder_graph())
    viewer.add_image(np.stack([0 * image, image]), scale=(1, *SPACING), units=("s", "um", "um", "um"))
    viewer.dims.set_point(0, 1)


def add_single_plane_layer(viewer):
    # In one plane, the inside of a loop of hollow vessels looks like a lumen too.
    plane = render_image(make_ladder_graph(), hollow=False)[8]
    viewer.add_image(plane, scale=SPACING[1:], units=("um", "um"))


@pytest.mark.parametrize(
    ("add_layer", "expected_center", "rung_position"),
    [
        (add_translated_layer, (50, -200, 155), (50, -200, 115)),
        (add_labels_layer, (40, 100, 105), (40, 100, 65)),
        (add_time_series_layer, (40, 100, 105), (1, 40, 100, 65)),
        (add_single_plane_layer, (100, 105), (100, 65)),
    ],
    ids=["translated", "labels", "time series", "plane"],
)
def test_extract_array_layer_is_aligned_and_saved_after_first_edit(
    user, home, add_layer, expected_center, rung_position
):
    add_layer(user.viewer)
    dims = user.viewer.dims

    user.press_button(user.docks["Extract"].run_button)
    assert count_topology(user.session.editor.graph) == (1, 4, 4, 1), user.get_status("Extract")
    spatial_positions = user.get_line_positions().reshape(-1, dims.ndim)[:, -3:]
    assert spatial_positions.mean(axis=0) == pytest.approx(expected_center, abs=2)
    assert not (home / "vesseltrace").exists()

    if dims.ndim > 2:
        dims.set_point(-3, rung_position[-3])
    user.click_at(*rung_position)
    user.press_key("D")
    user.controller.close()
    with vt.Project(next((home / "vesseltrace").iterdir())) as project:
        assert project.specimens[0].read_graph().loops == 0
        assert project.specimens[0].stack.shape[1:] == (256, 256)


def test_extract_cancelled_stops_prediction_and_leaves_tile_new(user, tmp_path, monkeypatch):
    started_event = threading.Event()
    stopped_event = threading.Event()

    def predict_until_cancelled(*_, progress, **__):
        started_event.set()
        try:
            while True:
                progress(0.5)
                stopped_event.wait(0.01)
        finally:
            stopped_event.set()

    monkeypatch.setattr(PREDICT_MAPS, predict_until_cancelled)
    user.open_path(write_stack(tmp_path / "a.tif", render_image(make_ladder_graph())))
    user.docks["Extract"].run_button.click()
    user.qtbot.waitUntil(started_event.is_set, timeout=20_000)

    user.docks["Extract"].task.cancel()

    assert stopped_event.wait(5)
    assert list_tile_states(user.session.tile_data.specimen) == ["new"]


def test_open_truncated_file_shows_message(user, tmp_path):
    (tmp_path / "a.czi").write_bytes(b"ZISRAWFILE")
    user.open_path(tmp_path / "a.czi")
    assert "a.czi is truncated" in user.controller.loading_task.status_text


def test_tiles_dock_navigation_and_reopening_keep_view_and_states(user, tiles, tmp_path):
    user.open_path(tiles)
    dock = user.docks["Tiles"]
    camera = user.viewer.scene.camera
    assert user.session.tile_data.is_registered
    user.press_button(dock.extract_all_button)
    assert "Choose the one that shows the vessels" in user.get_status("Tiles")
    user.qtbot.keyClick(user.docks["Load"].role_combo_boxes["vessels"], Qt.Key.Key_Down)

    layer = user.viewer.layers["channel 0"]
    specimen = user.session.tile_data.specimen
    layer.contrast_limits = (3, 77)
    camera.zoom = 5
    user.viewer.dims.set_point(0, 15)
    initial_center = np.array(camera.center)
    user.press_key("PageDown")
    assert user.session.tile_data.tile_index == 1
    assert user.viewer.layers["channel 0"] is layer
    assert layer.contrast_limits == [3, 77]
    assert camera.zoom == 5
    assert user.viewer.dims.point[0] == 15
    assert camera.center - initial_center == pytest.approx([0, 0, 185 * 0.83])
    assert layer.get_value((15, 83, 0.83 * 150), world=True) == specimen.stack.data[0, 3, 100, 150]

    dock.prefetch_check_box.click()
    user.wait_until_idle()
    assert list_tile_states(specimen) == ["new", "extracted", "extracted", "new"]
    dock.prefetch_check_box.click()
    user.press_key("G")
    user.press_button(dock.exclude_button)
    user.press_button(dock.extract_all_button)
    assert list_tile_states(specimen) == ["extracted", "approved", "excluded", "extracted"]

    tile_center = dock.tile_map.compute_rectangles()[specimen, 1].center().toPoint()
    user.qtbot.mouseClick(dock.tile_map, Qt.MouseButton.LeftButton, pos=tile_center)
    user.qtbot.waitUntil(lambda: len(dock.tile_map.thumbnails) == 4)
    user.close_viewer()

    shutil.move(tiles, tmp_path / "moved")
    user.start_viewer()
    user.open_path(tmp_path / "tumour.vesseltrace")
    assert "Can't find the images" in user.controller.loading_task.status_text
    find_button = user.docks["Load"].find_directory_button
    empty_directory = tmp_path / "other" / "empty"
    empty_directory.mkdir(parents=True)
    user.answer_file_dialog(empty_directory)
    user.press_button(find_button)
    assert user.controller.loading_task.has_error
    assert find_button.isVisible()
    user.answer_file_dialog(tmp_path / "moved")
    user.press_button(find_button)
    assert user.session.tile_data.tile_index == 1
    assert user.viewer.layers["channel 0"].contrast_limits == [3, 77]
    assert user.viewer.scene.camera.zoom == pytest.approx(5)
    assert len(user.get_line_positions()) > 0


def test_next_tile_in_directory_of_unrelated_stacks_shows_next_stack(user, tmp_path):
    for name, plane_count in (("a", 5), ("b", 9)):
        image = render_image(make_ladder_graph(), (plane_count, 64, 64))
        write_stack(tmp_path / "stacks" / f"{name}.tif", image, (plane_count, 1, 1))
    user.open_path(tmp_path / "stacks")

    user.press_key("PageDown")

    (layer,) = user.viewer.layers
    assert layer.name == "b"
    assert layer.data.shape[0] == 9
    assert layer.scale[0] == 9


def test_reader_dropped_directory_and_sample_open_in_docks(user, tiles):
    layers = user.viewer.open(tiles, plugin="vesseltrace")
    user.wait_until_idle()
    assert len(user.session.list_tiles()) == 4
    assert list(user.viewer.layers)[:2] == layers

    user.viewer.open_sample("vesseltrace", "tumour")
    user.wait_until_idle()
    assert list_layer_names(user)[:3] == ["perfusion", "tumour", "endothelium"]
    assert user.docks["Load"].role_combo_boxes["perfusion"].currentText() == "perfusion"


def test_open_window_without_path_traces_sample(qtbot):
    viewer = open_window()
    _, dock = viewer.window.add_plugin_dock_widget("vesseltrace", "Tiles")
    session = dock.session

    def is_extracted():
        return session.tile_data is not None and list_tile_states(session.tile_data.specimen) == ["extracted"] * 4

    def is_displayed():
        return len(viewer.layers["skeleton"].data) > 100 and not dock.controller.loading_task.is_busy

    qtbot.waitUntil(is_extracted, timeout=120_000)
    qtbot.waitUntil(is_displayed, timeout=20_000)
    true_graph = vt.read_swc(get_sample_path().with_suffix(".truth.swc"))
    assert score_centerlines(session.tile_data.specimen.read_graph(), true_graph)["f1"] > 0.9
    dock.controller.close()
    viewer.close()


def test_dock_shortcuts_do_not_overlap_napari_defaults(user):
    # The shortcuts of Labels, Points and Shapes apply only while such a layer is selected, and then take precedence.
    actions = action_manager._actions
    global_action_names = [
        name
        for name in default_shortcuts
        if name in actions and actions[name].keymapprovider not in (Labels, Points, Shapes)
    ]
    napari_keys = {str(key) for name in global_action_names for key in default_shortcuts[name]}
    dock_keys = {str(key) for key, action in user.viewer.keymap.items() if action.__module__.startswith("vesseltrace")}
    assert len(dock_keys) > 20
    assert {"C", "V", "Ctrl+Y"} < napari_keys
    assert dock_keys & napari_keys == set()
