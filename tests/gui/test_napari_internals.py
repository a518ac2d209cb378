"""The private and undocumented parts of napari that the plugin depends on."""

from unittest.mock import Mock

import numpy as np
import pytest
from napari.components import ViewerModel
from napari.layers import Image, Vectors
from napari.utils._proxies import PublicOnlyProxy
from qtpy.QtWidgets import QWidget

from vesseltrace.gui import napari_internals


def make_vectors(vector_count):
    """Return parallel vectors in plane 0."""
    vectors = np.zeros((vector_count, 2, 3))
    vectors[:, 0, 1] = np.arange(vector_count)
    vectors[:, 1, 2] = vector_count
    return vectors


@pytest.fixture
def viewer():
    return ViewerModel()


def test_unwrap_viewer_returns_the_viewer_with_or_without_proxy(viewer):
    assert napari_internals.unwrap_viewer(PublicOnlyProxy(viewer)) is viewer
    assert napari_internals.unwrap_viewer(viewer) is viewer


def test_get_dock_widget_and_main_window_return_the_dock_ancestors(user):
    expected_frame, dock = user.viewer.window.add_plugin_dock_widget("vesseltrace", "Load")
    assert napari_internals.get_dock_widget(dock) is expected_frame
    assert napari_internals.get_main_window(expected_frame) is user.viewer.window._qt_window
    assert napari_internals.get_dock_widget(QWidget()) is None


def test_detach_double_click_zoom_removes_only_the_zoom(viewer):
    def on_double_click(*_):
        pass

    viewer.mouse_double_click_callbacks.append(on_double_click)
    assert len(napari_internals.detach_double_click_zoom(viewer)) == 1
    assert viewer.mouse_double_click_callbacks == [on_double_click]


def test_get_key_actions_returns_bound_action_by_key_name(viewer):
    def on_key(_):
        pass

    viewer.bind_key("E", on_key)
    assert napari_internals.get_key_actions(viewer)["E"] is on_key


def test_limit_thumbnail_vectors_makes_napari_draw_a_sample(monkeypatch):
    layer = Vectors(make_vectors(30))
    sample_indices = Mock(return_value=np.arange(2))
    monkeypatch.setattr(np.random, "randint", sample_indices)
    napari_internals.limit_thumbnail_vectors(layer, 2)
    layer.refresh()
    sample_indices.assert_called_with(0, 30, 2)


@pytest.mark.parametrize("is_visible", [True, False])
def test_set_vector_colors_emits_only_for_visible_layer(is_visible):
    layer = Vectors(make_vectors(5), visible=is_visible)
    layer.data = make_vectors(2)
    events = []
    layer.events.edge_color.connect(lambda event: events.append(event))
    expected_colors = np.array([[1.0, 0, 0, 1], [0, 1, 0, 1]])
    napari_internals.set_vector_colors(layer, expected_colors)
    assert np.array_equal(layer.edge_color, expected_colors)
    assert bool(events) == is_visible


@pytest.mark.parametrize("unit", ["um", "pixel"])
def test_get_unit_names_returns_the_assigned_spelling(unit):
    layer = Image(np.zeros((2, 2)), units=(unit, unit))
    assert napari_internals.get_unit_names(layer) == [unit, unit]


def test_reslice_layers_after_unit_change_displays_the_slider_plane(viewer):
    plane_indices = np.broadcast_to(np.arange(9, dtype=np.uint8)[:, None, None], (9, 8, 8))
    layer = viewer.add_image(plane_indices)
    layer.scale = (5, 1, 1)
    layer.units = ("um", "um", "um")
    napari_internals.reslice_layers(viewer)
    assert viewer.dims.point[0] == 4
    assert np.all(layer._slice.image.raw == 1)  # the plane nearest to 4 µm
