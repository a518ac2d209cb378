"""The annotations that a project provides for fine-tuning, and the models that it stores."""

import shutil

import numpy as np
import pytest
from helpers.shapes import SPACING, make_click_ray, make_editor, make_ladder_graph, write_stack

import vesseltrace as vt
from vesseltrace.image.labels import BACKGROUND, VESSEL
from vesseltrace.networks.catalog import get_stored_model_name
from vesseltrace.project.annotations import import_mask, read_project_annotations, save_project_model
from vesseltrace.project.storage.labels import MODEL_LABEL_FLAG


def test_read_project_annotations_after_edits_and_approval_has_their_graphs(tmp_path):
    editor = make_editor(tmp_path, make_ladder_graph())
    project = editor.specimen.project
    assert not list(read_project_annotations(project))

    editor.select_by_ray(make_click_ray(40, 100, 65))
    editor.delete_selection()
    editor.connect_points(np.array([40.0, 20, 20]), np.array([40.0, 20, 80]))
    (annotation,) = read_project_annotations(project)
    lengths = [graph.length for graph in (annotation.traced, annotation.deleted, annotation.found)]
    assert lengths == pytest.approx([60, 80, 440], rel=0.1)
    assert not annotation.complete

    editor.specimen.set_review_status(0, "approved")
    assert next(read_project_annotations(project)).complete


def test_read_project_annotations_of_mosaic_aligns_labels_with_pixels(tiles, tmp_path):
    with vt.Project(tmp_path / "work") as project:
        (specimen,) = project.add(tiles)
        specimen.register_tiles()
        image = np.asarray(specimen.stack.channel(1))
        labels = np.where(image[5:6] > 40, VESSEL, BACKGROUND | MODEL_LABEL_FLAG).astype(np.uint8)
        specimen.write_labels((slice(5, 6), slice(0, 370), slice(0, 370)), labels)
        annotations = list(read_project_annotations(project, roles={"vessels": 1}))
        assert len(annotations) == 4
        for annotation in annotations:
            is_bright = annotation.channels[0][5] > 40
            assert np.array_equal(annotation.labels[5], np.where(is_bright, VESSEL, BACKGROUND))
            assert np.array_equal(annotation.user_labeled.labels[5], np.where(is_bright, VESSEL, 0))


def test_import_mask_keeps_user_labels_and_rejects_invalid_masks(tmp_path):
    specimen = make_editor(tmp_path, make_ladder_graph()).specimen
    region = (slice(0, 1), slice(0, 1), slice(0, 4))
    specimen.write_labels(region, np.array([[[VESSEL, VESSEL | MODEL_LABEL_FLAG, 0, 0]]], np.uint8))
    mask = np.zeros((16, 256, 256), np.uint8)
    mask[..., 3:9] = 255
    import_mask(specimen, 0, write_stack(tmp_path / "mask.tif", mask))
    assert specimen.read_labels(region).ravel().tolist() == [VESSEL, BACKGROUND, BACKGROUND, VESSEL]
    for invalid_mask, message in ((mask[1:], "must have that of the stack"), (np.zeros_like(mask), "is not a mask")):
        with pytest.raises(vt.InputError, match=message):
            import_mask(specimen, 0, write_stack(tmp_path / "invalid.tif", invalid_mask))


def test_save_project_model_uses_unique_names_and_persists_after_project_move(tmp_path, tumour):
    model = vt.load_model("unet-convlstm").with_channels(("vessels", "tumour")).with_metadata(name="a/b", dark=True)
    image_path = write_stack(tmp_path / "a.tif", np.stack([tumour.image, 300 - tumour.image.clip(0, 300)]))
    with vt.Project(tmp_path / "work") as project:
        project.add(image_path)
        model_paths = [save_project_model(project, model) for _ in range(2)]
        assert [path.stem for path in model_paths] == ["a_b", "a_b 2"]
        project.configure(model=get_stored_model_name(model_paths[1], project.directory), roles={"vessels": 1})

    expected_length = vt.extract(tumour.image, SPACING).graph.length
    with vt.Project(shutil.move(tmp_path / "work", tmp_path / "moved")) as project:
        (specimen,) = project.specimens
        with pytest.raises(vt.InputError, match="also reads a channel 'tumour'"):
            vt.extract_tiles(specimen)
        project.configure(roles={"vessels": 1, "tumour": 0})
        vt.extract_tiles(specimen)
        assert specimen.result().length == pytest.approx(expected_length, rel=0.03)
