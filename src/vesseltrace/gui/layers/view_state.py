"""Convert the camera, the sliders and the channels' display settings to and from the stored view state."""

import logging
from typing import Any

import numpy as np
from napari.components import ViewerModel

from .channels import ChannelLayers

# These keys are stored in projects, and must not change.
CAMERA_KEY = "camera"
DISPLAYED_AXIS_COUNT_KEY = "ndisplay"
SLIDER_POINT_KEY = "point"
CHANNELS_KEY = "channels"
VIEW_KEYS = (CAMERA_KEY, DISPLAYED_AXIS_COUNT_KEY, SLIDER_POINT_KEY, CHANNELS_KEY)
CAMERA_ATTRIBUTES_BY_KEY = {"center": "center", "zoom": "zoom", "angles": "angles"}

logger = logging.getLogger(__name__)


def get_view_state(viewer: ViewerModel, channels: ChannelLayers) -> dict[str, Any]:
    """Return the current view as JSON-compatible values."""
    camera_state = {
        key: np.asarray(getattr(viewer.scene.camera, attribute), float).tolist()
        for key, attribute in CAMERA_ATTRIBUTES_BY_KEY.items()
    }
    return {
        CAMERA_KEY: camera_state,
        DISPLAYED_AXIS_COUNT_KEY: viewer.dims.ndisplay,
        SLIDER_POINT_KEY: [float(coordinate) for coordinate in viewer.dims.point[-3:]],
        CHANNELS_KEY: channels.get_display_settings(),
    }


def restore_view_state(viewer: ViewerModel, channels: ChannelLayers, view_state: dict[str, Any]) -> None:
    """Apply a result of `get_view_state`. An empty `view_state`, as in a new project, is ignored.

    An incomplete or invalid state is logged as a warning, because it must not prevent a project from opening.
    """
    if not view_state:
        return
    try:
        if missing_keys := _list_missing_keys(view_state):
            raise ValueError(f"the keys {missing_keys} are missing")
        dims = viewer.dims
        dims.ndisplay = view_state[DISPLAYED_AXIS_COUNT_KEY]
        dims.set_point(range(dims.ndim - 3, dims.ndim), view_state[SLIDER_POINT_KEY])
        channels.restore_display_settings(view_state[CHANNELS_KEY])
        for key, attribute in CAMERA_ATTRIBUTES_BY_KEY.items():
            setattr(viewer.scene.camera, attribute, view_state[CAMERA_KEY][key])
    except (TypeError, ValueError) as error:
        logger.warning("The stored view could not be restored: %s", error)


def _list_missing_keys(view_state: dict[str, Any]) -> list[str]:
    camera_state = view_state.get(CAMERA_KEY, {})
    missing_keys = [key for key in VIEW_KEYS if key not in view_state]
    return missing_keys + [f"{CAMERA_KEY}.{key}" for key in CAMERA_ATTRIBUTES_BY_KEY if key not in camera_state]
