from itertools import permutations

import nrrd
import numpy as np
import pytest
import tifffile
from helpers.writers import PIXELS
from scipy import ndimage

import vesseltrace as vt
from vesseltrace.errors import AmbiguousInputError
from vesseltrace.io.axes import format_axes
from vesseltrace.io.directories import read_legacy_mosaics
from vesseltrace.io.open import open_scenes


def write_imagej(path, pixels, axes, z_step=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = {"axes": axes, "unit": "um"} | ({"spacing": z_step} if z_step else {})
    tifffile.imwrite(path, pixels, imagej=True, resolution=(2, 2), metadata=metadata)
    return path


def make_noise(*shape):
    return np.random.default_rng(0).integers(0, 255, shape, np.uint8)


def make_texture(depth):
    return ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(depth, 96, 96)), 2).astype(np.float32)


@pytest.mark.parametrize("axis_labels", ["TYX", "CYX"])
def test_open_stack_mislabeled_planes_raises_and_accepts_each_suggestion(tmp_path, axis_labels):
    pixels = make_noise(30, 20, 24)
    path = write_imagej(tmp_path / "a.tif", pixels, axis_labels, z_step=3)
    with pytest.raises(AmbiguousInputError, match=r"a\.tif .* may be planes") as exc_info:
        vt.open_stack(path)
    assert exc_info.value.parameter == "axes"
    assert exc_info.value.suggestions == ("ZYX", axis_labels)
    stack = vt.open_stack(path, axes="ZYX")
    assert stack.spacing == (3, 0.5, 0.5)
    assert stack.times == 1
    assert np.array_equal(stack.channel()[:], pixels)
    assert vt.open_stack(path, axes=axis_labels).shape == (1, 20, 24)


def test_open_stack_frames_that_change_like_planes_without_z_step_raises_ambiguous_input_error(tmp_path):
    with pytest.raises(AmbiguousInputError, match="different structures"):
        vt.open_stack(write_imagej(tmp_path / "a.tif", make_texture(30), "TYX"))


@pytest.mark.parametrize("z_step", [None, 3])
def test_open_stack_time_series_of_one_plane_opens(tmp_path, z_step):
    frames = make_texture(1) + np.random.default_rng(1).normal(0, 0.1, (30, 96, 96)).astype(np.float32)
    assert vt.open_stack(write_imagej(tmp_path / "a.tif", frames, "TYX", z_step)).times == 30


def test_open_stack_drifting_time_series_opens(tmp_path):
    frames = np.stack([np.roll(make_texture(1)[0], time // 2, axis=1) for time in range(20)])
    assert vt.open_stack(write_imagej(tmp_path / "a.tif", frames, "TYX")).times == 20


def test_find_channel_index_default_name_selects_index_unless_file_numbers_its_channels():
    pixels = make_noise(2, 1, 4, 4)
    assert vt.Stack.from_arrays("a", pixels, None, ("DAPI", "FITC")).find_channel_index("channel 1") == 1
    with pytest.raises(vt.InputError, match="no channel"):
        vt.Stack.from_arrays("a", pixels, None, ("Channel 2", "Channel 3")).find_channel_index("channel 1")


def test_open_stack_swapped_planes_and_channels_raises_with_valid_axes_suggestion(tmp_path):
    pixels = make_noise(2, 12, 20, 24)
    path = write_imagej(tmp_path / "a.tif", pixels, "ZCYX", z_step=3)
    with pytest.raises(AmbiguousInputError) as exc_info:
        vt.open_stack(path)
    assert np.array_equal(vt.open_stack(path, axes=exc_info.value.suggestions[0]).data.compute(), pixels)


@pytest.mark.parametrize("axis_order", ["".join(axis_order) for axis_order in permutations("TZC")])
def test_axes_with_sizes_regroups_flat_pages(tmp_path, axis_order):
    sizes = {"T": 2, "Z": 5, "C": 3}
    pages = make_noise(30, 6, 7)
    tifffile.imwrite(tmp_path / "a.tif", pages, photometric="minisblack")
    expected_pixels = pages.reshape(*(sizes[label] for label in axis_order), 6, 7).transpose(
        *map(axis_order.index, "TCZ"), 3, 4
    )
    stack = vt.open_stack(tmp_path / "a.tif", time=1, axes=axis_order.replace("T", "T2").replace("C", "C3") + "YX")
    assert np.array_equal(stack.data.compute(), expected_pixels[1])
    assert np.array_equal(vt.open_stack(tmp_path / "a.tif", axes=format_axes(stack)).data.compute(), expected_pixels[0])


def test_axes_with_planes_last_transposes(tmp_path):
    pixels = make_noise(20, 24, 9)
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="minisblack")
    assert np.array_equal(vt.open_stack(tmp_path / "a.tif", axes="yxz").channel()[:], np.moveaxis(pixels, 2, 0))


def test_axes_for_unlabeled_array_selects_planes_and_channels(tmp_path):
    pixels = make_noise(7, 8, 10, 12)
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="minisblack")
    with pytest.raises(AmbiguousInputError):
        vt.open_stack(tmp_path / "a.tif")
    assert np.array_equal(vt.open_stack(tmp_path / "a.tif", axes="CZYX").data.compute(), pixels)
    assert np.array_equal(vt.open_stack(tmp_path / "a.tif", axes="ZCYX").data.compute(), pixels.swapaxes(0, 1))


@pytest.mark.parametrize("axes", ["ZYX", "YX", "TZCYX", "ZC5YX", "ZC0YX", "ZZYX", "ZC", "planes", "ZCY9X"])
def test_axes_incompatible_with_shape_raise(tmp_path, axes):
    with pytest.raises(vt.InputError, match="axes"):
        vt.open_stack(write_imagej(tmp_path / "a.tif", make_noise(6, 2, 20, 24), "ZCYX"), axes=axes)


@pytest.mark.parametrize("name", ["b.tif", "day2/b.tif"])
def test_axes_for_directory_leaves_unambiguous_files_unchanged(tmp_path, name):
    write_imagej(tmp_path / "a.tif", make_noise(30, 20, 24), "TYX", z_step=3)
    write_imagej(tmp_path / name, make_noise(6, 2, 20, 24), "ZCYX", z_step=3)
    assert [stack.data.shape for stack in open_scenes(tmp_path, axes="ZYX")] == [(1, 30, 20, 24), (2, 6, 20, 24)]


def test_read_legacy_mosaics_ambiguous_file_yields_declared_axes(tmp_path):
    path = write_imagej(tmp_path / "a.tif", make_noise(30, 20, 24), "TYX", z_step=3)
    assert next(read_legacy_mosaics(path)).times == 30


def test_open_stack_unlabeled_axes_are_inferred_only_if_unambiguous(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS[0].swapaxes(0, 1), photometric="minisblack")
    assert np.array_equal(vt.open_stack(tmp_path / "a.tif").data, PIXELS[0])
    tifffile.imwrite(tmp_path / "a.tif", PIXELS[0, :, :2], photometric="minisblack")
    with pytest.raises(vt.InputError, match="which axes"):
        vt.open_stack(tmp_path / "a.tif")


def test_axes_for_swapped_file_leaves_correct_file_with_same_labels_unchanged(tmp_path):
    write_imagej(tmp_path / "a.tif", make_noise(2, 12, 20, 24), "ZCYX", z_step=3)
    write_imagej(tmp_path / "b.tif", make_noise(12, 2, 20, 24), "ZCYX", z_step=3)
    assert [stack.data.shape[:2] for stack in open_scenes(tmp_path, axes="CZYX")] == [(2, 12)] * 2


def test_axes_for_directory_applies_to_same_labels_in_every_subdirectory(tmp_path):
    write_imagej(tmp_path / "a/channels.tif", make_noise(2, 20, 24), "CYX")
    write_imagej(tmp_path / "b/frames.tif", make_noise(30, 20, 24), "TYX")
    write_imagej(tmp_path / "c/frames.tif", make_noise(30, 20, 24), "TYX", z_step=3)
    assert [stack.data.shape[:2] for stack in open_scenes(tmp_path, axes="ZYX")] == [(2, 1), (1, 30), (1, 30)]


@pytest.mark.parametrize("name", ["a.tif", "a.nrrd"])
def test_open_stack_unlabeled_channels_last_suggests_that_order(tmp_path, name):
    pixels = make_noise(6, 40, 36, 2)
    if name.endswith(".tif"):
        tifffile.imwrite(tmp_path / name, pixels)
    else:
        nrrd.write(str(tmp_path / name), pixels, index_order="C")
    with pytest.raises(AmbiguousInputError) as exc_info:
        vt.open_stack(tmp_path / name)
    stack = vt.open_stack(tmp_path / name, axes=exc_info.value.suggestions[0])
    assert np.array_equal(stack.data.compute(), np.moveaxis(pixels, 3, 0))


def test_open_stack_appended_pages_with_singleton_axis_are_planes(tmp_path):
    pixels = make_noise(6, 20, 24)
    for plane in pixels:
        tifffile.imwrite(tmp_path / "a.tif", plane[None], append=True)
    assert np.array_equal(vt.open_stack(tmp_path / "a.tif").channel()[:], pixels)
