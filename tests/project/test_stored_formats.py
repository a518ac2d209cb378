"""Projects and models written by earlier commits. Each directory of stored/ is named after the commit that wrote it."""

import hashlib
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from safetensors import safe_open

import vesseltrace as vt
from vesseltrace.image.grid import Grid
from vesseltrace.image.masks.rule import MaskRule
from vesseltrace.project.sources.checksums import compute_input_digest
from vesseltrace.project.sources.paths import SourceNotFoundError
from vesseltrace.project.swc.exchange import import_swc

STORED_DIRECTORY = Path(__file__).with_name("stored")


@pytest.fixture
def study_directory(tmp_path):
    return shutil.copytree(STORED_DIRECTORY / "896fc6e", tmp_path / "study")


def read_rows(project_directory, query):
    with closing(sqlite3.connect(project_directory / "project.sqlite")) as connection:
        return connection.execute(query).fetchall()


def assert_contains(dumped_value, stored_value):
    if isinstance(stored_value, dict):
        for key, value in stored_value.items():
            assert_contains(dumped_value[key], value)
    else:
        assert dumped_value == stored_value


@pytest.mark.parametrize("name", ["stored/896fc6e/project", "stored/fb5ea44-pooled/project", "format-1"])
def test_records_load_then_dump_keeps_every_stored_value(tmp_path, name):
    directory = shutil.copytree(STORED_DIRECTORY.parent / name, tmp_path / "project")
    with vt.Project(directory) as project:
        records = {"settings": project.settings, "place": project.view_state}
        for key, json_text in read_rows(directory, "SELECT key, json FROM notes"):
            assert_contains(records[key].model_dump(mode="json"), json.loads(json_text))
        for stack_index, json_text in read_rows(directory, "SELECT stack, json FROM stacks"):
            assert_contains(project.specimens[stack_index].record.model_dump(mode="json"), json.loads(json_text))
        for stack_index, tile_index, json_text in read_rows(directory, "SELECT stack, tile, json FROM tiles"):
            record = project.specimens[stack_index].get_tile_record(tile_index)
            assert_contains(record.model_dump(mode="json"), json.loads(json_text))


def test_project_896fc6e_opens_with_all_layers_paint_and_history(study_directory):
    query = "SELECT * FROM sticks UNION ALL SELECT *, 0, 0, 0, 0 FROM changes"
    stored_rows = read_rows(study_directory / "project", query)
    with vt.Project(study_directory / "project") as project:
        mosaic_specimen, mask_specimen = project.specimens
        assert mosaic_specimen.stack.shape == (8, 64, 112)
        assert mask_specimen.stack.shape == (8, 48, 48)
        assert mosaic_specimen.find_stale_tiles() == []
        mask_specimen.set_review_status(0, None)
        assert mask_specimen.find_stale_tiles() == []
        assert read_rows(project.directory, query) == stored_rows

        assert mosaic_specimen.read_graph().length == pytest.approx(234.0395)
        assert mask_specimen.read_graph().length == pytest.approx(117.5)
        assert [mosaic_specimen.get_tile_record(index).state for index in mosaic_specimen.tiles] == [
            "approved",
            "corrected",
        ]
        assert mask_specimen.get_roles() == {"vessels": 1}
        assert mosaic_specimen.read_labels(np.s_[4:5, 10:12, 20:24]).tolist() == [[[1, 2, 3, 5], [0, 6, 7, 1]]]
        edge_counts = {
            layer: len(mosaic_specimen.edge_store.read_edges(layer))
            for layer in ("perfused", "unperfused", "dismissed")
        }
        assert edge_counts == {"perfused": 4, "unperfused": 3, "dismissed": 1}

        assert mosaic_specimen.undo(1, redo=True).title == "Set radius"
        assert [mosaic_specimen.undo(1).title for _ in range(2)] == ["Set radius", "Import"]
        assert [mosaic_specimen.undo(0).title for _ in range(4)] == [
            "Dismiss",
            "Set perfusion",
            "Set perfusion",
            "Delete",
        ]
        assert mosaic_specimen.read_graph().length == pytest.approx(3 * 107, rel=0.01)


def test_import_swc_exported_by_896fc6e_applies_only_the_change(study_directory):
    swc_path = study_directory / "mosaic.swc"
    swc_path.write_text(swc_path.read_text() + "9003 0 100 42 4 2 9002\n")
    with vt.Project(study_directory / "project") as project:
        mosaic_specimen, mask_specimen = project.specimens
        import_swc(mosaic_specimen, 1, swc_path)
        assert mosaic_specimen.read_graph().length == pytest.approx(234.0395 + 10)
        with pytest.raises(vt.InputError, match="another stack"):
            import_swc(mask_specimen, 0, swc_path)


def test_find_stale_tiles_pixels_changed_before_upgrade_reports_them(study_directory):
    image_path = study_directory / "mosaic/tile1.ome.tif"
    image = tifffile.imread(image_path)
    image[0, 0, 5, 60] += 50
    metadata = {"axes": "CZYX", "Channel": {"Name": ["CD31", "dextran", "GFP"]}}
    metadata |= {"PhysicalSizeZ": 4, "PhysicalSizeY": 1, "PhysicalSizeX": 1}
    tifffile.imwrite(image_path, image, ome=True, photometric="minisblack", metadata=metadata)
    with vt.Project(study_directory / "project") as project:
        assert project.specimens[0].find_stale_tiles() == [1]


def test_find_stale_tiles_padding_in_older_extraction_reports_unapproved_tiles(study_directory, monkeypatch):
    monkeypatch.setattr("vesseltrace.project.sources.images.StackImages.has_padding", lambda *_: True)
    with vt.Project(study_directory / "project") as project:
        assert project.specimens[0].find_stale_tiles() == [1]


def test_specimen_stack_other_pixels_with_the_old_fingerprint_need_confirmation(study_directory):
    image_path = study_directory / "mask.ome.tif"
    image = tifffile.imread(image_path)[:, :, ::-1]
    tifffile.imwrite(image_path, image, ome=True, photometric="minisblack", metadata={"axes": "CZYX"})
    with vt.Project(study_directory / "project") as project:
        mask_specimen = project.specimens[1]
        with pytest.raises(SourceNotFoundError, match="select it again"):
            _ = mask_specimen.stack
        assert project.add(image_path) != [mask_specimen]
        project.relocate(mask_specimen, image_path)
        assert [specimen.name for specimen in project.specimens] == ["mosaic", "mask"]
        mask_specimen.set_review_status(0, None)
        assert mask_specimen.find_stale_tiles() == [0]


def test_pooled_project_fb5ea44_opens_and_is_not_counted_twice(tmp_path):
    directory = shutil.copytree(STORED_DIRECTORY / "fb5ea44-pooled", tmp_path / "study")
    for _ in range(2):  # the first opening upgrades the record
        with vt.Project(directory / "project") as project:
            (specimen,) = project.specimens
            assert [tile.origin for tile in specimen.stack.tiles] == [(0, 0, 0), (0, 0, 40), (0, 40, 0), (0, 40, 40)]
            assert specimen.find_stale_tiles() == []
            assert specimen.read_graph().length == pytest.approx(87)
    with vt.Project(directory / "project") as project:
        added_specimens = project.add(directory / "scans")
        assert [specimen for specimen in project.specimens if not specimen.record.superseded] == added_specimens
        assert project.specimens[0].read_graph().length == pytest.approx(87)


def test_compute_input_digest_hashes_the_stored_text():
    grid = Grid((8, 64, 112), (4.0, 0.83, 0.83), (0.0, 26.56, 0.0))
    stored_text = b"7 Grid(shape=(8, 64, 112), spacing=(4.0, 0.83, 0.83), origin=(0.0, 26.56, 0.0)) >127"
    assert compute_input_digest(7, grid, f" {MaskRule(above=127)}") == hashlib.sha256(stored_text).hexdigest()[:16]


def test_model_896fc6e_keeps_its_card_and_output():
    model_path = STORED_DIRECTORY / "896fc6e/project/models/tiny.safetensors"
    model = vt.load_model(model_path)
    with safe_open(model_path, "numpy") as file:
        assert_contains(model.card.model_dump(mode="json"), json.loads(file.metadata()["vesseltrace"]))
    with torch.no_grad():
        output = model.network.eval()(torch.linspace(0, 1, 2 * 3 * 16 * 16).reshape(1, 2, 3, 16, 16))
    logits = output[0] if isinstance(output, list | tuple) else output
    assert logits.flatten()[[0, 100, -1]].tolist() == pytest.approx([-2.48062, -2.53057, -2.46429], abs=1e-4)
