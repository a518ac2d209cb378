import numpy as np
import pytest
from helpers.shapes import write_stack
from helpers.writers import PIXELS
from PIL import Image

import vesseltrace as vt
from vesseltrace.io.open import open_scenes

BINARY_CONTENT = bytes(range(256))


@pytest.fixture
def directory(tmp_path):
    write_stack(tmp_path / "mouse1.tif", np.ones((3, 8, 8), np.uint8))
    return tmp_path


@pytest.mark.parametrize("name", ["mouse2.vsi", "mouse2.ics", "mouse2.xyz", "mouse2", "mouse2.jpg", "day3/m.zip"])
def test_open_scenes_unknown_format_is_reported(directory, name):
    path = directory / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"ics_version 1.0" if name.endswith(".ics") else BINARY_CONTENT)
    with pytest.raises(vt.InputError, match=path.name):
        vt.open_stack(directory)
    skipped_errors = []
    assert [stack.name for stack in open_scenes(directory, None, skipped_errors)] == ["mouse1"]
    assert len(skipped_errors) == 1
    assert str(path) in str(skipped_errors[0])


def test_open_stack_sidecar_files_are_ignored(directory):
    for name in ("animals.xlsx", "notes.docx", "Thumbs.db", "RoiSet.zip", "mouse1.jpg", "preview.jpg", "a.pdf"):
        (directory / name).write_bytes(BINARY_CONTENT)
    for name in ("README", "mouse1.swc", "scan.settings", "Experiment.xml"):
        (directory / name).write_text("text")
    assert vt.open_stack(directory).scenes == 1


def test_open_scenes_only_unreadable_files_reports_each(tmp_path):
    for name in ("a.vsi", "b.tif", "c.zvi"):
        (tmp_path / name).write_bytes(BINARY_CONTENT)
    with pytest.raises(vt.InputError) as exc_info:
        open_scenes(tmp_path, None, [])
    assert all(name in str(exc_info.value) for name in ("a.vsi", "b.tif", "c.zvi"))


def test_open_scenes_directory_past_depth_limit_is_reported(directory):
    write_stack(directory / "a/b/c/mouse2.tif", np.ones((3, 8, 8), np.uint8))
    skipped_errors = []
    open_scenes(directory, None, skipped_errors)
    assert len(skipped_errors) == 1
    assert str(directory / "a/b/c") in str(skipped_errors[0])


def test_open_scenes_with_configuration_reads_subdirectories_and_reports_unknown_files(directory):
    write_stack(directory / "tiles/b.tif", np.ones((3, 8, 8), np.uint8))
    write_stack(directory / "day3/mouse3.tif", np.ones((3, 8, 8), np.uint8))
    (directory / "TileConfiguration.txt").write_text("mouse1.tif; ; (0, 0)\ntiles/b.tif; ; (8, 0)")
    (directory / "mouse4.vsi").write_bytes(BINARY_CONTENT)
    skipped_errors = []
    assert [stack.name for stack in open_scenes(directory, None, skipped_errors)] == [directory.name, "day3/mouse3"]
    assert len(skipped_errors) == 1
    assert "mouse4.vsi" in str(skipped_errors[0])


def test_open_stack_unrelated_stacks_are_scenes_in_natural_order(tmp_path):
    for number in (10, 2):
        write_stack(tmp_path / f"mouse {number}.tif", PIXELS[0, 0, :number])
    stacks = [vt.open_stack(tmp_path, scene) for scene in (0, 1)]
    assert [(stack.name, stack.shape[0], stack.scenes) for stack in stacks] == [("mouse 2", 2, 2), ("mouse 10", 7, 2)]


@pytest.mark.parametrize("has_configuration", [False, True])
def test_open_scenes_readable_previews_are_ignored(directory, has_configuration):
    for name in ("mouse1.png", "mouse1_thumb.tif", "Screenshot 3.png", "thumb.png"):
        Image.new("L", (8, 8)).save(directory / name)
    if has_configuration:
        (directory / "TileConfiguration.txt").write_text("mouse1.tif; ; (0, 0)")
    assert [stack.tiles[0].name for stack in open_scenes(directory)] == ["mouse1", "thumb"]
