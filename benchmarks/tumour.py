"""Extract and measure a whole tumour through the command line, the API and the docks.

python benchmarks/tumour.py DATA_DIRECTORY [TILE_COUNT [INTERFACE...]]

This requires a display, and 13 GB in DATA_DIRECTORY, which it shares with browsing.py. TILE_COUNT is at most 200.
"""

import shutil
import sys
from functools import partial
from pathlib import Path

from event_loop import open_docks, time_until_drawn
from large_mosaic import write_tiles
from tables import Row, print_table
from timing import measure_seconds, run_command

import vesseltrace as vt

ROLES = {"vessels": 0, "tumour": 1, "perfusion": 2}
ROLE_OPTIONS = ("--channel", 0, "--tumour-channel", 1, "--perfusion-channel", 2)


def time_commands(image_directory: Path) -> Row:
    project_directory = image_directory.with_name("project")
    extract_usage = run_command("extract", image_directory, *ROLE_OPTIONS, "--out", project_directory)
    measure_usage = run_command("measure", project_directory, "--out", image_directory.with_name("measurements"))
    return {
        "extract, s": extract_usage.seconds,
        "extract, GB": extract_usage.peak_memory_gb,
        "measure, s": measure_usage.seconds,
        "measure, GB": measure_usage.peak_memory_gb,
    }


def time_api(image_directory: Path) -> Row:
    with vt.Project(image_directory.with_name("project")) as project:
        project.configure(roles=ROLES)
        (specimen,) = project.add(image_directory)
        dye_image = specimen.stack.channel(ROLES["perfusion"])
        return {
            "extract, s": measure_seconds(lambda: vt.extract_tiles(specimen)),
            "measure, s": measure_seconds(lambda: vt.measure(specimen.result(), specimen.spacing, dye_image)),
        }


def time_docks(image_directory: Path) -> Row:
    docks = open_docks()
    controller = docks["Load"].controller
    time_until_drawn(lambda: controller.session.tile_data, partial(controller.opener.open_path, image_directory))
    for role, channel_index in ROLES.items():
        controller.session.set_role(role, channel_index)
    times = {
        "extract, s": time_until_drawn(
            lambda: not docks["Tiles"].task.is_busy, docks["Tiles"].extract_all_button.click
        ),
        "measure, s": time_until_drawn(lambda: docks["Measure"].results.measurements, docks["Measure"].raise_tab),
    }
    controller.viewer.close()
    return times


INTERFACES = {"command": time_commands, "API": time_api, "docks": time_docks}


def link_tiles(tile_directory: Path, tile_count: int, image_directory: Path) -> None:
    """Make a mosaic of the first `tile_count` tiles, from hard links."""
    image_directory.mkdir(parents=True)
    configuration_lines = (tile_directory / "TileConfiguration.txt").read_text().splitlines()
    (image_directory / "TileConfiguration.txt").write_text("\n".join(configuration_lines[:tile_count]))
    for tile_index in range(tile_count):
        (image_directory / f"{tile_index}.ome.tif").hardlink_to(tile_directory / f"{tile_index}.ome.tif")


def run_benchmark(data_directory: Path, tile_count: int, interface_names: list[str]) -> None:
    write_tiles(data_directory / "tiles")
    rows = {}
    for name in interface_names:
        shutil.rmtree(data_directory / "run", ignore_errors=True)
        link_tiles(data_directory / "tiles", tile_count, data_directory / "run/images")
        rows[name] = INTERFACES[name](data_directory / "run/images")
    print_table(f"{tile_count} tiles", rows)


if __name__ == "__main__":
    run_benchmark(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 200, sys.argv[3:] or list(INTERFACES))
