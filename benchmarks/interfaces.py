"""The time of each feature through the API, the command line and the docks, and the longest freeze of the window.

python benchmarks/interfaces.py [small | tile | deep]...

This requires a display.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import napari
from event_loop import FreezeMonitor, open_docks, process_events_for, time_until_drawn
from qtpy.QtWidgets import QFileDialog
from tables import Row, print_table
from timing import measure_seconds, run_command

import vesseltrace as vt

PAPER_SPACING = (5, 0.83, 0.83)
INPUT_GRIDS = {
    "small": ((16, 200, 200), PAPER_SPACING),
    "tile": ((70, 512, 512), PAPER_SPACING),
    "deep": ((400, 300, 300), (1, 1, 1)),
}
DOCK_NAMES = ("Tiles", "Load", "Extract", "Review", "Edit", "Train", "Measure", "Export")
RETRACE_THRESHOLD = 0.3


def time_commands(image_path: Path) -> Row:
    project_directory = image_path.with_name("project")
    command_lines = {
        "open": ("info", image_path),
        "extract": ("extract", image_path, "--channel", 0, "--out", project_directory),
        "retrace": ("extract", image_path, "--threshold", RETRACE_THRESHOLD, "--out", project_directory),
        "measure": ("measure", project_directory, "--perfusion-channel", 2, "--out", project_directory / "tables"),
        "export": ("export", project_directory, "--out", project_directory / "exports"),
    }
    return {name: run_command(*arguments).seconds for name, arguments in command_lines.items()}


def time_api(image_path: Path) -> Row:
    stack = vt.open_stack(image_path)
    extraction = vt.extract(stack.channel(0), stack.spacing)
    actions = {
        "open": lambda: vt.open_stack(image_path).data[:].compute(),
        "extract": lambda: vt.extract(stack.channel(0), stack.spacing),
        "retrace": lambda: extraction.retrace(vt.TraceSettings(threshold=RETRACE_THRESHOLD)),
        "measure": lambda: vt.measure(extraction.graph, stack.spacing, stack.channel(2), image=stack.channel(0)),
        "export": lambda: vt.write_swc(extraction.graph, image_path.with_name("api.swc"), spacing=stack.spacing),
    }
    return {name: min(measure_seconds(action), measure_seconds(action)) for name, action in actions.items()}


def time_docks(image_path: Path, docks: dict[str, Any]) -> tuple[Row, Row]:
    """Return the seconds of each action, and the longest freeze during it."""
    controller = docks["Load"].controller
    train_dock = docks["Train"]
    tasks = [controller.loading_task, train_dock.training_task, *(dock.task for dock in docks.values())]
    QFileDialog.exec = lambda _: True
    QFileDialog.selectedFiles = lambda _: [str(image_path.with_name("dock.swc"))]
    train_dock.minutes_spin_box.setValue(0.2)

    def show_measurements() -> None:
        docks["Measure"].raise_tab()
        time_until_drawn(lambda: docks["Measure"].results.measurements)

    def change_threshold() -> None:
        docks["Extract"].settings.threshold_slider.value = RETRACE_THRESHOLD
        time_until_drawn(lambda: docks["Extract"].task.is_busy)

    actions = {
        "open": partial(controller.opener.open_path, image_path),
        "extract": docks["Extract"].run_button.click,
        "retrace": change_threshold,
        "review": docks["Review"].next_button.click,
        "measure": show_measurements,
        "export": docks["Export"].save_button.click,
        "fill a plane": train_dock.paint.plane_button.click,
        "train for 12 s": train_dock.train_button.click,
    }
    monitor = FreezeMonitor()
    times = {}
    freezes = {}
    for name, action in actions.items():
        process_events_for(2)
        monitor.longest_seconds = 0
        times[name] = time_until_drawn(lambda: not any(task.is_busy for task in tasks), action)
        process_events_for(0.3)
        freezes[name] = monitor.longest_seconds
        errors = [task.status_text for task in tasks if task.has_error]
        if errors:
            raise RuntimeError(f"The action '{name}' failed: {errors}")
    return times, freezes


def time_startup() -> Row:
    viewer = napari.Viewer()
    process_events_for(1)
    times = {}
    for name in DOCK_NAMES:
        times[name] = time_until_drawn(lambda: True, partial(viewer.window.add_plugin_dock_widget, "vesseltrace", name))
    viewer.close()
    times["--help"] = min(run_command("--help").seconds for _ in range(2))
    return times


def run_benchmark(scratch_directory: Path, input_names: list[str]) -> None:
    print_table("opening", {"seconds": time_startup()})
    docks = open_docks()
    image_paths = {name: scratch_directory / name / "stack.ome.tif" for name in input_names}
    results: dict[str, dict[str, Row]] = {}
    for name, image_path in image_paths.items():
        shape, spacing = INPUT_GRIDS[name]
        run_command("synthesize", "--out", image_path, "--shape", *shape, "--spacing", *spacing, "--seed", 40)
        times, freezes = time_docks(image_path, docks)
        results[name] = {"dock": times, "longest freeze": freezes, "command": time_commands(image_path)}
    # The API runs last, so that the first dock actions include the imports, as a user's do.
    for name, image_path in image_paths.items():
        print_table(f"{name}, seconds", results[name] | {"API": time_api(image_path)})
    docks["Load"].controller.viewer.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch_name:
        run_benchmark(Path(scratch_name), sys.argv[1:] or list(INPUT_GRIDS))
