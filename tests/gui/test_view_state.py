"""The stored view state, with a viewer model and no window."""

import numpy as np
import pytest
from napari.components import ViewerModel

from vesseltrace.gui.layers.channels import ChannelLayers
from vesseltrace.gui.layers.view_state import get_view_state, restore_view_state

STORED_VIEW_STATE = {
    "camera": {"center": [0.0, 3.0, 4.0], "zoom": 2.5, "angles": [0.0, 0.0, 0.0]},
    "ndisplay": 2,
    "point": [2.0, 3.0, 3.0],
    "channels": [{"visible": True, "contrast_limits": [3.0, 77.0], "gamma": 0.5, "opacity": 0.25}],
}


@pytest.fixture
def viewer():
    return ViewerModel()


@pytest.fixture
def channels(viewer):
    channels = ChannelLayers(viewer)
    channels.attach_layers([viewer.add_image(np.zeros((8, 8, 8), np.uint8))])
    return channels


def test_view_state_round_trip_keeps_the_stored_keys(viewer, channels):
    restore_view_state(viewer, channels, STORED_VIEW_STATE)
    assert get_view_state(viewer, channels) == STORED_VIEW_STATE


def test_restore_view_state_with_missing_key_logs_its_name(viewer, channels, caplog):
    restore_view_state(viewer, channels, {key: value for key, value in STORED_VIEW_STATE.items() if key != "point"})
    assert "['point'] are missing" in caplog.text


def test_restore_view_state_of_new_project_logs_nothing(viewer, channels, caplog):
    restore_view_state(viewer, channels, {})
    assert not caplog.records
