"""Random actions at random times must raise no unexpected error, and must not change an approved tile."""

import logging
import random
from itertools import islice

import numpy as np
import pytest
from qtpy.QtWidgets import QAbstractButton, QDialog, QFileDialog, QMessageBox

from vesseltrace.gui.docks import load

ACTION_COUNT = 90
DELAYS_MS = [1, 1, 30, 150]
DIALOG_FUNCTIONS = ((QFileDialog, "exec"), (QDialog, "exec"), (QMessageBox, "question"), (load, "request_values"))


def generate_random_actions(user, rng):
    """Perform random actions, and yield a description of each without waiting for its task to finish."""
    viewer = user.viewer
    docks_by_button = {button: dock for dock in user.docks.values() for button in dock.findChildren(QAbstractButton)}
    del docks_by_button[user.docks["Tiles"].approve_button]
    del docks_by_button[user.docks["Tiles"].exclude_button]
    while True:
        action_selector = rng.random()
        editor = user.session.editor
        if action_selector < 0.07 and len(viewer.layers):
            layer = rng.choice(viewer.layers)
            viewer.layers.remove(layer)
            yield f"remove {layer.name}"
        elif action_selector < 0.1:
            viewer.dims.ndisplay = 3 if viewer.dims.ndisplay == 2 else 2
            yield "toggle 2D and 3D"
        elif action_selector < 0.17:
            user.session.load_tile(*rng.choice(user.session.list_tiles()[:3]))
            yield "load a tile"
        elif action_selector < 0.35 and editor and len(editor.graph):
            user.click_at(*rng.choice(editor.graph.positions))
            yield "click a node"
        else:
            button = rng.choice([button for button, dock in docks_by_button.items() if button.isVisibleTo(dock)])
            click_count = rng.choice([1, 2])
            for _ in range(click_count):
                button.click()
            yield button.text()


@pytest.mark.parametrize("seed", [pytest.param(1, marks=pytest.mark.full_window), 3])
def test_docks_random_actions_log_no_error_and_keep_approved_tile(user, tiles, monkeypatch, caplog, seed):
    user.open_path(tiles)
    user.session.set_role("vessels", 0)
    user.wait_until_idle()
    user.press_button(user.docks["Tiles"].extract_all_button)
    specimen = user.session.tile_data.specimen
    specimen.set_review_status(3, "approved")
    protected_box = specimen.get_tile_box(3) + np.array([(0, 60, 60), (0, 0, 0)])
    expected_length_um = specimen.read_graph(protected_box).length
    assert expected_length_um > 100
    user.answer_file_dialog("")
    for target, function_name in DIALOG_FUNCTIONS:  # each dialog is cancelled
        monkeypatch.setattr(target, function_name, lambda *_, **__: 0)

    rng = random.Random(seed)
    action_log = []
    for action in islice(generate_random_actions(user, rng), ACTION_COUNT):
        action_log.append(action)
        user.qtbot.wait(rng.choice(DELAYS_MS))
        logged_errors = [record.exc_info for record in caplog.records if record.levelno >= logging.ERROR]
        assert not logged_errors, action_log[-8:]

    user.docks["Train"].train_button.click()
    user.docks["Tiles"].extract_all_button.click()
    user.controller.close()
    user.viewer.close()  # while both tasks run
    user.start_viewer()
    user.open_path(tiles)
    assert user.session.tile_data.specimen.read_graph(protected_box).length == pytest.approx(expected_length_um)
    assert not user.session.project.read_only_reason
