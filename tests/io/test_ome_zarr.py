"""OME-Zarr coordinate transformations and channel metadata."""

import numpy as np
import yaozarrs
import zarr
from helpers import writers
from helpers.writers import PIXELS, SPACING

import vesseltrace as vt
from vesseltrace.io.format_detection import read_file


def write_ome_zarr_06(path, level_transform, coordinate_systems, **multiscale):
    level = {"path": "0", "coordinateTransformations": [level_transform]}
    level_transform |= {"input": {"path": "0"}, "output": {"name": next(iter(coordinate_systems))}}
    multiscale["coordinateSystems"] = [
        {"name": name, "axes": [{"name": axis, "type": "space"} | unit for axis in "zyx"]}
        for name, unit in coordinate_systems.items()
    ]
    metadata = {"ome": {"version": "0.6", "multiscales": [multiscale | {"datasets": [level]}]}}
    zarr.create_group(path, attributes=metadata).create_array("0", data=PIXELS[0, 0], dimension_names=list("zyx"))
    yaozarrs.validate_zarr_store(str(path))


def test_ome_zarr_06_sequence_gives_size_and_position(tmp_path):
    transforms = [{"type": "scale", "scale": list(SPACING)}, {"type": "translation", "translation": [8, 2, 3]}]
    coordinate_systems = {"physical": {"unit": "micrometer"}, "atlas": {"unit": "millimeter"}}
    registration = {"type": "scale", "scale": [9, 9, 9], "input": {"name": "physical"}, "output": {"name": "atlas"}}
    sequence = {"type": "sequence", "transformations": transforms}
    write_ome_zarr_06(tmp_path / "a.zarr", sequence, coordinate_systems, coordinateTransformations=[registration])
    stack = vt.open_stack(tmp_path / "a.zarr")
    assert stack.spacing == SPACING
    assert stack.stage == (8, 2, 3)
    np.testing.assert_array_equal(stack.data[0], PIXELS[0, 0])


def test_ome_zarr_06_level_in_voxels_takes_the_shared_scale(tmp_path):
    coordinate_systems = {"voxels": {}, "physical": {"unit": "micrometer"}}
    scale = {"type": "scale", "scale": list(SPACING), "input": {"name": "voxels"}, "output": {"name": "physical"}}
    write_ome_zarr_06(tmp_path / "a.zarr", {"type": "identity"}, coordinate_systems, coordinateTransformations=[scale])
    assert vt.open_stack(tmp_path / "a.zarr").spacing == SPACING


def test_ome_zarr_06_scene_translations_give_stage_positions(tmp_path):
    axes = [{"name": axis, "type": "space", "unit": "micrometer"} for axis in "zyx"]
    transforms = [
        {
            "type": "translation",
            "translation": [0, 0, x],
            "input": {"path": name, "name": "own"},
            "output": {"name": "stage"},
        }
        for name, x in (("left", 0), ("right", 15))
    ]
    scene = {"coordinateSystems": [{"name": "stage", "axes": axes}], "coordinateTransformations": transforms}
    path = tmp_path / "a.zarr"
    zarr.create_group(path, attributes={"ome": {"version": "0.6", "scene": scene}})
    for name in ("left", "right"):
        write_ome_zarr_06(path / name, {"type": "scale", "scale": list(SPACING)}, {"own": {"unit": "micrometer"}})
    yaozarrs.validate_zarr_store(str(path))
    assert [stack.stage for stack in read_file(path)] == [(0, 0, 0), (0, 0, 15)]


def test_ome_zarr_null_colors_and_labels_are_ignored(tmp_path):
    writers.write_ome_zarr(tmp_path / "a.zarr", "0.4")
    channels = [{"color": None, "label": "CD31"}, {"color": "00FF00", "label": None}, {"color": "red"}]
    zarr.open_group(tmp_path / "a.zarr").attrs["omero"] = {"channels": channels}
    stack = vt.open_stack(tmp_path / "a.zarr")
    assert stack.colors == (None, "#00ff00", None)
    assert stack.channels[0] == "CD31"


def test_ome_zarr_units_without_scale_give_no_spacing(tmp_path):
    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    attributes = {"multiscales": [{"axes": axes, "datasets": [{"path": "0"}]}]}
    zarr.create_group(tmp_path / "a.zarr", attributes=attributes).create_array("0", data=PIXELS[0, 0])
    assert vt.open_stack(tmp_path / "a.zarr").spacing is None
