"""A real window, driven by mouse and key events."""

import copy
import gc
from dataclasses import replace

import napari
import numpy as np
import pytest
from dask.base import tokenize
from napari._qt.layer_controls import QtLayerControlsContainer
from qtpy.QtCore import QEvent, QPointF, Qt, QTimer
from qtpy.QtGui import QMouseEvent
from qtpy.QtWidgets import QApplication, QFileDialog

from vesseltrace.gui.widgets.task_bar import AnswerBar
from vesseltrace.gui.window import add_docks
from vesseltrace.image.probability_maps import MAP_NAMES

LEFT_BUTTON = Qt.MouseButton.LeftButton
NO_BUTTON = Qt.MouseButton.NoButton
NO_MODIFIER = Qt.KeyboardModifier.NoModifier
WINDOW_SIZE_PIXELS = (1300, 740)
LAYER_DOCKS_WIDTH_PIXELS = 330
TASK_TIMEOUT_MS = 120_000
MOUSE_MOVE_INTERVAL_MS = 25  # napari throttles mouse moves
EVENT_PASS_COUNT = 3  # a handler may post another event
SHORT_DELAYS = {  # these keep a real window responsive, and would only add idle time to a test
    "tile_loader.FIRST_DRAW_SECONDS": 0.01,
    "project_opener.DEBOUNCE_MS": 10,
    "docks.extract.DEBOUNCE_MS": 10,
    "docks.measure.DEBOUNCE_MS": 10,
    "widgets.task_bar.LAYOUT_DELAY_MS": 1,
}


class User:
    """Drives a viewer with all docks open. Button and key presses block until their tasks have finished.

    Unless `is_full_window`, napari's own layer list, layer controls and stylesheet are omitted. They take 40% of a
    short test's time.
    """

    def __init__(self, qtbot, monkeypatch, is_full_window):
        self.qtbot = qtbot
        self.monkeypatch = monkeypatch
        self.is_full_window = is_full_window
        if not is_full_window:
            monkeypatch.setattr("napari._qt.qt_main_window.get_stylesheet", lambda *_, **__: "")
            for method_name in ("_add", "_remove", "_populate"):
                monkeypatch.setattr(QtLayerControlsContainer, method_name, lambda self, event=None: None)
        self.start_viewer()

    def start_viewer(self):
        gc.freeze()  # napari runs a full collection for each removed layer, which takes 0.5 s with torch loaded
        self.viewer = napari.Viewer()
        qt_viewer = self.viewer.window._qt_viewer
        width, height = WINDOW_SIZE_PIXELS
        if not self.is_full_window:
            qt_viewer.dockLayerControls.hide()
            qt_viewer.dockLayerList.hide()
            width -= LAYER_DOCKS_WIDTH_PIXELS  # the canvas keeps its size
        self.viewer.window.resize(width, height)
        self.docks = add_docks(self.viewer)
        self.controller = self.docks["Load"].controller
        self.session = self.controller.session
        self.renderer = self.controller.renderer
        self.canvas = qt_viewer.canvas
        self.qtbot.waitExposed(self.canvas.native)
        self.canvas.native.setUpdatesEnabled(False)  # software OpenGL is slow, so only the final state is rendered

    def close_viewer(self):
        self.wait_until_idle()
        self.canvas.native.setUpdatesEnabled(True)
        self.canvas.native.repaint()
        self.controller.close()
        gc.freeze()
        self.viewer.close()
        gc.unfreeze()

    def wait_until_idle(self):
        """Process events until no task runs and no debouncer is about to start one."""
        dock_tasks = [dock.task for dock in self.docks.values()]
        tasks = [self.controller.loading_task, self.controller.registration_task, *dock_tasks]
        debounce_timers = [
            child.findChild(QTimer)
            for owner in (self.controller.opener, *self.docks.values())
            for child in owner.children()
            if child.inherits("GenericSignalThrottler")  # superqt does not export this class
        ]
        assert debounce_timers

        def is_idle():
            for _ in range(EVENT_PASS_COUNT):
                QApplication.processEvents()
            return not any(timer.isActive() for timer in debounce_timers) and not any(task.is_busy for task in tasks)

        self.qtbot.waitUntil(is_idle, timeout=TASK_TIMEOUT_MS)

    def get_answer_bar(self, dock_name):
        """Return the controls of the dock's open question, which must be on the screen."""
        dock = self.docks[dock_name]
        (bar,) = [bar for bar in dock.findChildren(AnswerBar) if bar.isVisibleTo(dock)]
        self.qtbot.waitUntil(lambda: bar.visibleRegion().boundingRect().height() == bar.height())
        return bar

    def answer_question(self, dock_name, text):
        bar = self.get_answer_bar(dock_name)
        if bar.choices.isEditable():
            bar.choices.clearEditText()
            self.qtbot.keyClicks(bar.choices, text)
        else:
            bar.choices.setCurrentIndex(bar.choices.findText(text))
        self.press_button(bar.continue_button)

    def press_button(self, button):
        self.qtbot.mouseClick(button, LEFT_BUTTON)
        self.wait_until_idle()

    def press_key(self, key_name, modifier=NO_MODIFIER):
        self.qtbot.keyClick(self.canvas.native, getattr(Qt.Key, f"Key_{key_name}"), modifier)
        self.wait_until_idle()

    def answer_file_dialog(self, path):
        """Make all following file dialogs return `path`."""
        self.monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(path), ""))
        self.monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(path))
        self.monkeypatch.setattr(QFileDialog, "exec", lambda _: True)
        self.monkeypatch.setattr(QFileDialog, "selectedFiles", lambda _: [str(path)])

    def open_path(self, path):
        self.answer_file_dialog(path)
        load_dock = self.docks["Load"]
        self.press_button(load_dock.directory_button if path.is_dir() else load_dock.file_button)

    def get_status(self, dock_name):
        return self.docks[dock_name].task.status_text

    def map_to_canvas(self, world_position):
        """Return the pixel at which `world_position` is drawn, by vispy's own transform."""
        scene_position = np.array(world_position, float)[list(self.viewer.dims.displayed)][::-1]
        transform = self.canvas.view.scene.node_transform(self.canvas._scene_canvas.scene)
        x, y, _, w = transform.map(list(scene_position))
        return QPointF(x / w, y / w)

    def send_mouse_event(self, event_name, world_position, modifier=NO_MODIFIER):
        """Send a "ButtonPress", "ButtonRelease", "ButtonDblClick" or "Move" event of the left button."""
        canvas_point = self.map_to_canvas(world_position)
        event_type = getattr(QEvent.Type, f"Mouse{event_name}")
        changed_button = NO_BUTTON if event_type == QEvent.Type.MouseMove else LEFT_BUTTON
        pressed_buttons = NO_BUTTON if event_type == QEvent.Type.MouseButtonRelease else LEFT_BUTTON
        event = QMouseEvent(event_type, canvas_point, canvas_point, changed_button, pressed_buttons, modifier)
        QApplication.sendEvent(self.canvas.native, event)
        if event_type == QEvent.Type.MouseMove:
            self.qtbot.wait(MOUSE_MOVE_INTERVAL_MS)
        QApplication.processEvents()

    def click_at(self, *world_position, modifier=NO_MODIFIER):
        self.drag_through(world_position, modifier=modifier)

    def drag_through(self, *world_positions, modifier=NO_MODIFIER):
        self.send_mouse_event("ButtonPress", world_positions[0], modifier)
        for world_position in world_positions[1:]:
            self.send_mouse_event("Move", world_position, modifier)
        self.send_mouse_event("ButtonRelease", world_positions[-1], modifier)

    def get_line_positions(self, layer_name="skeleton"):
        """Return the (N, 2, D) world positions of a layer's lines."""
        layer = self.viewer.layers[layer_name]
        data_positions = np.cumsum(layer.data, axis=1)
        world_positions = [layer.data_to_world(position) for position in data_positions.reshape(-1, layer.ndim)]
        return np.array(world_positions).reshape(data_positions.shape)


@pytest.fixture(scope="session")
def maps_by_input():
    return {}


@pytest.fixture
def prediction_cache(monkeypatch, maps_by_input):
    """Run the network once for each combination of weights, pixels and intensity limits."""
    from vesseltrace.networks import inference

    predict_maps = inference.predict_maps

    def predict_maps_once(predictor, channels, grid, **options):
        model = predictor.model if isinstance(predictor, inference.Predictor) else predictor
        weights = [tensor.cpu().numpy() for tensor in model.network.state_dict().values()]
        images = [np.asarray(channel[:]) for channel in channels]
        key = tokenize(weights, images, repr((model.card, grid, options.get("limits"))))
        if key not in maps_by_input:
            maps = predict_maps(predictor, channels, grid, **options)
            maps_by_input[key] = replace(maps, **{name: np.array(getattr(maps, name)[:]) for name in MAP_NAMES})
        return copy.deepcopy(maps_by_input[key])

    monkeypatch.setattr(inference, "predict_maps", predict_maps_once)


@pytest.fixture
def user(request, qtbot, monkeypatch, prediction_cache):
    for name, delay in SHORT_DELAYS.items():
        monkeypatch.setattr(f"vesseltrace.gui.{name}", delay)
    user = User(qtbot, monkeypatch, is_full_window=bool(request.node.get_closest_marker("full_window")))
    yield user
    user.close_viewer()
