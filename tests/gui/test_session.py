"""The session, with no window."""

import subprocess
import sys
from dataclasses import FrozenInstanceError
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from helpers.shapes import make_editor, make_ladder_graph

from vesseltrace.errors import InputError
from vesseltrace.gui.session import Session
from vesseltrace.gui.session_state import Mode
from vesseltrace.project.editor import GraphEditor
from vesseltrace.project.tile_data import TileData

GUI_PACKAGES = {"napari", "qtpy", "superqt", "magicgui", "PySide6", "PyQt5", "PyQt6"}


class SynchronousLoader:
    """Serves a session's requests on the calling thread."""

    def __init__(self, session):
        self.session = session
        session.load_requested.connect(self.load_tile)
        session.refresh_requested.connect(self.refresh_tile)

    def load_tile(self, specimen, tile_index, on_loaded):
        data = TileData.load(specimen, tile_index)
        self.session.activate_tile(data, GraphEditor(specimen, tile_index, data.make_image_context(0)))
        on_loaded()

    def refresh_tile(self):
        self.session.load_tile(*self.session.requested_tile)


@pytest.fixture
def session(tmp_path):
    """A session whose active tile has a ladder as its graph."""
    specimen = make_editor(tmp_path, make_ladder_graph()).specimen
    session = Session()
    loader = SynchronousLoader(session)  # the signals reference it only weakly
    session.set_project(specimen.project)
    session.load_tile(specimen, 0)
    yield loader.session
    session.close()


def connect_spy(signal):
    spy = Mock()
    signal.connect(lambda: spy())
    return spy


def test_session_import_loads_neither_qt_nor_napari():
    code = "import sys, vesseltrace.gui.session; print(*sys.modules)"
    module_names = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not GUI_PACKAGES & set(module_names.split())


def test_require_editor_without_project_raises():
    with pytest.raises(InputError, match="Open images"):
        Session().require_editor()


@pytest.mark.parametrize("name", ["project", "active_tile", "editor", "tile_data", "requested_tile", "mode"])
def test_session_state_assignment_raises(name):
    with pytest.raises(AttributeError):
        setattr(Session(), name, None)


def test_active_tile_assignment_raises(session):
    with pytest.raises(FrozenInstanceError):
        session.active_tile.editor = None


def test_refresh_tile_replaces_active_tile_and_keeps_selection(session):
    previous_tile = session.active_tile
    session.editor.select_segment_at(session.editor.graph.positions[0])
    tile_spy = connect_spy(session.tile_changed)
    session.refresh_tile()
    assert tile_spy.call_count == 1
    assert session.active_tile is not previous_tile
    assert session.editor is session.active_tile.editor
    assert len(session.editor.selected_edges) > 0
    assert np.array_equal(session.editor.selected_edges, previous_tile.editor.selected_edges)


def test_start_spot_check_hides_project_graph(session):
    mode_spy = connect_spy(session.mode_changed)
    spot_check = session.start_spot_check()
    assert mode_spy.call_count == 1
    assert session.mode is Mode.SPOT_CHECK
    assert session.editor is spot_check.editor
    with pytest.raises(InputError, match="spot check"):
        session.require_result()


def test_spot_check_after_refresh_keeps_its_editor(session):
    spot_check = session.start_spot_check()
    session.refresh_tile()
    assert session.editor is spot_check.editor


def test_end_spot_check_restores_project_graph(session):
    expected_length_um = session.editor.graph.length
    abandoned_spy = connect_spy(session.spot_check_abandoned)
    session.start_spot_check()
    session.end_spot_check()
    assert session.mode is Mode.EDITING
    assert session.require_result().graph.length == expected_length_um
    assert not abandoned_spy.called


def test_spot_check_after_spacing_change_is_abandoned(session):
    abandoned_spy = connect_spy(session.spot_check_abandoned)
    session.start_spot_check()
    session.set_spacing((4.0, 2.0, 2.0))
    assert session.active_tile.spacing == (4, 2, 2)
    assert session.mode is Mode.EDITING
    assert abandoned_spy.call_count == 1


def test_spot_check_on_external_layer_returns_to_that_mode(session):
    session.select_external_layer(SimpleNamespace(), session.active_tile.specimen)
    assert session.mode is Mode.EXTERNAL_LAYER
    session.start_spot_check()
    assert session.mode is Mode.SPOT_CHECK
    session.end_spot_check()
    assert session.mode is Mode.EXTERNAL_LAYER


def test_set_project_clears_tile_and_mode(session):
    session.start_spot_check()
    session.set_project(None)
    assert session.mode is Mode.EDITING
    assert session.active_tile is None
    assert session.requested_tile is None
    assert session.editor is None


def test_set_project_leaves_retained_project_open_until_close():
    session = Session()
    ordinary_project = Mock()
    retained_project = Mock()
    session.retain_project(retained_project)
    for project in (ordinary_project, retained_project, None):
        session.set_project(project)
    assert ordinary_project.close.call_count == 1
    assert not retained_project.close.called
    session.close()
    assert retained_project.close.call_count == 1
