"""The commands report their channels, reject ambiguous input, and process each stack independently."""

import os
import re

import numpy as np
import pytest
import tifffile
from helpers.shapes import write_stack

import vesseltrace as vt
from vesseltrace.errors import InputError
from vesseltrace.image.channels import infer_roles, select_channel
from vesseltrace.project.outcomes import format_error, run_isolated

SPACING = (2, 1, 1)
WIDTH_UM = 48


def make_tubes(*rows, shape=(12, 48, WIDTH_UM)):
    """Return a mask of straight vessels along x, at these rows."""
    z, y, _ = np.indices(shape)
    return 255 * np.any([(2 * (z - shape[0] // 2)) ** 2 + (y - row) ** 2 <= 16 for row in rows], axis=0).astype(
        np.uint8
    )


def write_channels(path, **channels):
    return write_stack(path, np.stack(list(channels.values())), SPACING, Channel={"Name": list(channels)})


def count_vessels(swc_path):
    return len(vt.read_swc(swc_path).ends) / 2


def make_stack(*channel_names):
    return vt.Stack.from_arrays("a", np.zeros((len(channel_names), 1, 1, 1)), SPACING, channel_names)


def test_extract_channel_index_with_reordered_names_reports_channel_mismatch(run, tmp_path):
    write_channels(tmp_path / "d/a.tif", CD31=make_tubes(12, 36), dextran=make_tubes(12))
    write_channels(tmp_path / "d/b.tif", dextran=make_tubes(14), CD31=make_tubes(14, 34))
    exit_status, stdout, stderr = run("extract d --mask --channel 0 --out p")
    assert exit_status == 1
    assert "vessels in channel 0 (CD31)" in stdout
    assert "'CD31' in a but 'dextran' in b" in stderr
    assert "--channel CD31" in stderr
    assert not (tmp_path / "p/b.swc").exists()
    assert "'dextran' in b" in run("extract d/b.tif --mask --channel 0 --out p")[2]

    exit_status, stdout, _ = run("extract d --mask --channel cd31 --out p")
    assert exit_status == 0
    assert "vessels in channel 1 (CD31)" in stdout
    assert count_vessels(tmp_path / "p/b.swc") == 2
    assert "b.swc: vessels in channel 1 (CD31)" in run("export p --out x")[1]


def test_measure_channel_index_with_reordered_names_reports_channel_mismatch(run, tmp_path):
    write_channels(tmp_path / "d/a.tif", CD31=make_tubes(12, 36), dextran=make_tubes(12))
    write_channels(tmp_path / "d/b.tif", dextran=make_tubes(14), CD31=make_tubes(14, 34))
    run("extract d --mask --channel CD31 --out p")
    exit_status, _, stderr = run("measure p --perfusion-channel 1 --out n")
    assert exit_status == 1
    assert "'dextran' in a but 'CD31' in b" in stderr
    stderr = run("evaluate d/a.tif d/a.tif d/b.tif d/b.tif --channel 0")[2]
    assert "'CD31' in a but 'dextran' in b" in stderr


@pytest.mark.parametrize(
    ("reference_names", "names", "should_raise"),
    [
        (("CD31", "DAPI"), ("DAPI", "CD31"), True),
        (("CD31", "DAPI"), ("DAPI", "lectin"), True),
        (("Ch1", "Ch2"), ("Ch2", "Ch3"), True),
        (("CD31", "DAPI"), ("cd31 ", "GFP"), False),
        (("CD31", "DAPI"), ("channel 0", "channel 1"), False),
        (("Channel 1", "Channel 2"), ("CD31", "DAPI"), False),
        (("CD31", "DAPI"), ("mask",), False),
    ],
)
def test_select_channel_index_raises_only_for_different_stain(reference_names, names, should_raise):
    outcome = run_isolated(
        "a", lambda: select_channel(make_stack(*names), "vessels", "0", [make_stack(*reference_names)])
    )
    if should_raise:
        assert isinstance(outcome, vt.AmbiguousInputError)
    else:
        assert outcome == 0


def test_infer_roles_name_with_two_roles_gets_neither():
    assert infer_roles(("DAPI", "CD31", "dextran")) == {"vessels": "CD31", "perfusion": "dextran"}
    assert infer_roles(("DAPI", "perfused vessels")) == {}


def test_format_error_quotes_values_that_a_shell_would_split():
    error = vt.AmbiguousInputError("Ambiguous.", "tumour_channel", ("GFP", "Alexa 488", ">1"))
    expected_message = 'Ambiguous. Add --tumour-channel GFP or --tumour-channel "Alexa 488" or --tumour-channel ">1".'
    assert format_error(error, ["tumour_channel"]) == expected_message
    assert format_error(error, ["out"]) == "Ambiguous."


def test_run_isolated_error_without_input_name_is_prefixed_with_it():
    error = run_isolated("mouse 1", lambda: vt.TraceSettings(threshold=5))
    assert str(error).startswith("mouse 1: The threshold")


def test_run_isolated_memory_error_names_the_input():
    error = run_isolated("huge.tif", lambda: np.zeros(2**60, np.uint8))
    assert isinstance(error, InputError)
    assert "huge.tif does not fit in memory" in str(error)


@pytest.mark.parametrize(
    "arguments",
    [
        "a.tif --channel lectin",
        "missing.tif --channel 1",
        "uncalibrated.tif --channel 1",
        "stripes.tif --mask --channel 1 --spacing 3 3 3",
    ],
)
def test_extract_invalid_input_keeps_the_settings(run, tmp_path, arguments):
    write_channels(tmp_path / "a.tif", CD31=make_tubes(12, 36), dextran=make_tubes(12))
    write_stack(tmp_path / "uncalibrated.tif", np.stack([make_tubes(20)] * 2), None)
    stripes = (1 + np.indices((12, 48, 48))[1] // 8 % 2).astype(np.uint8)
    write_channels(tmp_path / "stripes.tif", first=stripes, second=stripes)
    run("extract a.tif --mask --channel 0 --out p")
    with vt.Project(tmp_path / "p") as project:
        expected_state = project.settings, project.specimens[0].record.roles
    assert run(f"extract {arguments} --prune 5 --out p")[0] == 1
    with vt.Project(tmp_path / "p") as project:
        assert (project.settings, project.specimens[0].record.roles) == expected_state


def test_extract_other_channel_does_not_inherit_the_foreground(run, tmp_path):
    labels = make_tubes(12) // 255 + 2 * (make_tubes(36) // 255)
    write_channels(tmp_path / "a.tif", labels=labels, CD31=make_tubes(14, 34))
    assert run("extract a.tif --mask --channel labels --foreground 2 --out p")[0] == 0
    assert run("extract a.tif --mask --channel 0 --out p")[0] == 0
    assert count_vessels(tmp_path / "p/a.swc") == 1
    assert run("extract a.tif --mask --channel CD31 --out p")[0] == 0
    assert count_vessels(tmp_path / "p/a.swc") == 2


def test_extract_invalid_channel_after_mtime_change_keeps_the_previous_channel(run, tmp_path):
    mask = make_tubes(12)
    noise = np.random.default_rng(0).poisson(100, mask.shape).astype(np.uint8)
    path = write_channels(tmp_path / "a.tif", CD31=mask, noise=noise)
    assert run("extract a.tif --mask --channel CD31 --out p")[0] == 0
    os.utime(path, (1, 1))
    assert run("extract a.tif --mask --channel noise --out p")[0] == 1
    with vt.Project(tmp_path / "p") as project:
        assert project.specimens[0].get_roles() == {"vessels": "CD31"}


def test_extract_foreground_applies_only_to_the_named_masks(run, tmp_path):
    write_stack(tmp_path / "a.tif", 1 + make_tubes(12) // 255 + 2 * (make_tubes(24, 36) // 255), SPACING)
    write_stack(tmp_path / "b.tif", make_tubes(12, 36), SPACING)
    assert run("extract a.tif --mask --foreground 2 --out p")[0] == 0
    assert run("extract a.tif b.tif --mask --out p")[0] == 0
    assert [count_vessels(tmp_path / f"p/{name}.swc") for name in "ab"] == [1, 2]
    assert "Add --mask" in run("extract a.tif --foreground 2 --out p")[2]


def test_extract_planes_labeled_as_channels_suggests_axes(run, tmp_path):
    metadata = {"axes": "CYX", "spacing": 2, "unit": "um"}
    tifffile.imwrite(tmp_path / "a.tif", make_tubes(12, 36), imagej=True, resolution=(1, 1), metadata=metadata)
    assert re.search("--axes.* ZYX", run("extract a.tif --mask --out p")[2])
    assert "12 × 48 × 48" in run("info a.tif --axes ZYX")[1]
    assert run("extract a.tif --mask --axes ZYX --out p")[0] == 0
    assert count_vessels(tmp_path / "p/a.swc") == 2
    assert run("extract a.tif --mask --out p")[0] == 0


def test_extract_imagej_omitted_z_step_suggests_z_step_of_1(run, tmp_path):
    metadata = {"axes": "ZYX", "unit": "um"}
    tifffile.imwrite(tmp_path / "a.tif", make_tubes(12), imagej=True, resolution=(2, 2), metadata=metadata)
    stderr = run("extract a.tif --mask --out p")[2]
    assert "ImageJ" in stderr
    assert "Add --spacing 1 0.5 0.5" in stderr
    assert "ImageJ" in run("info a.tif")[1]


def test_info_unreadable_file_is_reported_with_readable_files(run, tmp_path):
    write_stack(tmp_path / "d/a.tif", make_tubes(12), SPACING)
    (tmp_path / "d/b.tif").write_bytes(b"II*\0 truncated")
    exit_status, stdout, stderr = run("info d")
    assert exit_status == 1
    assert "12 × 48 × 48" in stdout
    assert "b.tif" in stderr


def test_export_missing_image_does_not_stop_later_stacks(run, tmp_path):
    write_stack(tmp_path / "d/a.tif", make_tubes(12), SPACING)
    write_stack(tmp_path / "d/b.tif", make_tubes(12, 36), SPACING)
    run("extract d --mask --out p")
    (tmp_path / "d/a.tif").unlink()
    exit_status, _, stderr = run("export p --out x --what image --what swc")
    assert exit_status == 1
    assert "Can't find the images of a" in stderr
    assert sorted(path.name for path in (tmp_path / "x").iterdir()) == ["a.swc", "b image.tif", "b.swc"]


def test_export_partly_extracted_stack_fails_with_the_cause(run, tmp_path):
    write_stack(tmp_path / "a.tif", make_tubes(100, 1000, shape=(8, 1200, 24)), SPACING)
    with vt.Project(tmp_path / "p") as project:
        project.configure(model=None)
        vt.extract_tiles(project.add(tmp_path / "a.tif")[0], [0])
    exit_status, stdout, stderr = run("export p --out x")
    assert exit_status == 1
    assert stdout == ""
    assert "incomplete" in stderr
    assert run("export p --out y --tile 1")[0] == 0


def test_evaluate_missing_file_does_not_stop_later_pairs(run, tmp_path):
    (tmp_path / "a.swc").write_text("1 0 0 0 0 1 -1\n2 0 9 0 0 1 1\n")
    exit_status, stdout, stderr = run("evaluate missing.swc a.swc a.swc a.swc --units um")
    assert exit_status == 1
    assert "missing.swc" in stderr
    assert "2. a.swc" in stdout


def test_evaluate_axes_option_regroups_pages_and_names_the_channel(run, tmp_path):
    for name, other_channel in (("a", make_tubes(24)), ("b", make_tubes(20))):
        pages = np.stack([other_channel, make_tubes(12, 36)], axis=1).reshape(24, 48, WIDTH_UM)
        write_stack(tmp_path / f"{name}.tif", pages, SPACING)
    exit_status, stdout, stderr = run("evaluate a.tif b.tif --axes ZC2YX --channel 1")
    assert exit_status == 0
    assert re.search(r"^ *dice +1 *$", stdout, re.MULTILINE)
    assert "a.tif: vessels in channel 1" in stderr


def test_train_axes_option_applies_to_images_and_masks(run, tmp_path, monkeypatch):
    def check_annotations(_, annotations, *__, **___):
        (annotation,) = annotations
        assert np.array_equal(annotation.channels[0][:], make_tubes(12, 36))
        assert np.array_equal(annotation.labels[:] == 1, make_tubes(12, 36) > 0)
        return vt.load_model("unet-convlstm")

    monkeypatch.setattr("vesseltrace.training.fine_tuning.run.fine_tune", check_annotations)
    pages = np.stack([make_tubes(24), make_tubes(12, 36)], axis=1).reshape(24, 48, WIDTH_UM)
    write_stack(tmp_path / "d/a.tif", pages, SPACING)
    tifffile.imwrite(tmp_path / "d/a.mask.tif", make_tubes(12, 36), imagej=True, metadata={"axes": "CYX"})
    exit_status, stdout, _ = run("train d --out m.safetensors --axes ZC2YX --channel 1")
    assert exit_status == 0
    assert "a: vessels in channel 1" in stdout
