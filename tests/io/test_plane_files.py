"""Numbered 2D files: the planes of one stack, or separate images."""

import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from helpers.shapes import write_stack
from helpers.writers import PIXELS
from PIL import Image
from scipy import ndimage

import vesseltrace as vt
from vesseltrace.errors import AmbiguousInputError
from vesseltrace.io.directories import read_legacy_mosaics
from vesseltrace.io.open import open_scenes

Y, X = np.indices((96, 96)) - 48


def build_planes(plane_count, z_sigma, seed=0):
    """Return noisy, vignetted blobs that extend over about `z_sigma` planes."""
    rng = np.random.default_rng(seed)
    blobs = ndimage.gaussian_filter(rng.normal(size=(plane_count, 96, 96)), (z_sigma, 2, 2))
    illumination = np.exp(-(Y**2 + X**2) / 80**2)
    return rng.poisson((30 + 100 * (blobs > blobs.std())) * illumination).astype(np.uint16)


def write_planes(directory, pattern, planes, first_number=1):
    for number, plane in enumerate(planes, first_number):
        tifffile.imwrite(directory / pattern.format(number), plane)


def get_shapes(directory, axes=None):
    return [stack.data.shape[:2] for stack in open_scenes(directory, axes=axes)]


@pytest.mark.parametrize("pattern", ["{}.tif", "img_{:03}.tif", "mouse3_{:04}.tif", "mouse{}.tif", "s{}.tif"])
@pytest.mark.parametrize(("z_sigma", "expected_shapes"), [(1, [(1, 10)]), (0, [(1, 1)] * 10)])
def test_numbered_files_are_stacked_only_if_continuous(tmp_path, pattern, z_sigma, expected_shapes):
    write_planes(tmp_path, pattern, build_planes(10, z_sigma), first_number=2)
    assert get_shapes(tmp_path) == expected_shapes


@pytest.mark.parametrize("pattern", ["img_{:03}.tif", "retina_{:02}.tif"])
@pytest.mark.parametrize(("z_sigma", "expected_shapes"), [(1, [(1, 10)]), (0, [(1, 1)] * 10)])
def test_noisy_files_are_stacked_only_if_continuous(tmp_path, pattern, z_sigma, expected_shapes):
    noise = np.random.default_rng(1).normal(0, 50, (10, 96, 96))
    write_planes(tmp_path, pattern, (build_planes(10, z_sigma) + noise).astype(np.float32), first_number=2)
    assert get_shapes(tmp_path) == expected_shapes


def test_unrelated_files_with_gaps_and_other_sizes_remain_separate(tmp_path):
    for number, plane in zip((3, 4, 17), build_planes(3, 0), strict=True):
        tifffile.imwrite(tmp_path / f"img{number}.tif", plane[number:])
    assert get_shapes(tmp_path) == [(1, 1)] * 3


def test_unrelated_files_with_channels_join_only_channels(tmp_path):
    for channel in range(2):
        write_planes(tmp_path, f"img{{}}_ch{channel}.tif", build_planes(3, 0, channel), first_number=2)
    assert get_shapes(tmp_path) == [(2, 1)] * 3


def test_two_numbers_specimen_and_plane_give_stack_per_specimen(tmp_path):
    for mouse in (1, 2):
        write_planes(tmp_path, f"mouse{mouse}_{{:03}}.tif", build_planes(4, 1, mouse))
    assert get_shapes(tmp_path) == [(1, 4)] * 2


def test_days_of_one_field_remain_separate(tmp_path):
    write_planes(tmp_path, "day{}.tif", build_planes(3, 5))
    assert get_shapes(tmp_path) == [(1, 1)] * 3


def test_z_keyword_overrides_content(tmp_path):
    write_planes(tmp_path, "a_z{}.tif", build_planes(3, 0))
    assert get_shapes(tmp_path) == [(1, 3)]


@pytest.mark.parametrize(
    ("pattern", "planes", "first_number"),
    [
        ("mouse{}.tif", build_planes(3, 5), 1),
        ("img{}.tif", np.concatenate([build_planes(2, 5, seed) for seed in range(3)]), 1),
        ("img{:04}.tif", build_planes(4, 0), 0),
        ("img{}.tif", (build_planes(8, 0) + 150) * (np.hypot(Y, X) < 44), 1),
        ("tumor 48 hr_{:02}.tif", build_planes(10, 1), 1),
        ("retina_{:02}.tif", np.zeros((10, 96, 96), np.uint8), 1),
    ],
    ids=["similar specimens", "pairs", "counted from 0", "common aperture", "many sessions", "many blank specimens"],
)
def test_ambiguous_files_raises_ambiguous_input_error(tmp_path, pattern, planes, first_number):
    write_planes(tmp_path, pattern, planes, first_number)
    with pytest.raises(AmbiguousInputError, match="separate images") as exc_info:
        open_scenes(tmp_path)
    shapes = [get_shapes(tmp_path, axes) for axes in exc_info.value.suggestions]
    assert shapes == [[(1, len(planes))], [(1, 1)] * len(planes)]


@pytest.mark.parametrize(
    "pattern", ["m3_t{t}_z{z}_ch{c}.tif", "C{c}-Mouse T{t:02} Z{z:03}.TIF", "t{t} c{c} {z}.png", "t{t}c{c}_20x_{z}.tif"]
)
def test_open_stack_numbered_planes_are_stacked_unless_one_is_missing(tmp_path, pattern):
    for t, c, z in np.ndindex(PIXELS.shape[:3]):
        sitk.WriteImage(sitk.GetImageFromArray(PIXELS[t, c, z]), tmp_path / pattern.format(t=t, c=c, z=z + 7))
    for unrelated_filename in ("Thumbs.db", "._x.tif", "notes.txt"):
        (tmp_path / unrelated_filename).write_text("x")
    assert np.array_equal(vt.open_stack(tmp_path, time=1).data, PIXELS[1])
    (tmp_path / pattern.format(t=0, c=1, z=9)).unlink()
    with pytest.raises(vt.InputError, match="lacks some of the planes"):
        vt.open_stack(tmp_path)


@pytest.mark.parametrize("file_numbers", ["0.0 0.5 1.0 1.5", "0 0.5 1 1.5", "-2 -1 0 1"])
def test_open_stack_planes_named_by_depth_raises(tmp_path, file_numbers):
    for number in file_numbers.split():
        tifffile.imwrite(tmp_path / f"img_z{number}.tif", PIXELS[0, 0, 0])
    with pytest.raises(vt.InputError, match="named by their depth"):
        vt.open_stack(tmp_path)


@pytest.mark.parametrize("pattern", ["cycle{:04}.tif", "mouse3_Cycle{}.tif"])
def test_cycle_keyword_continuous_planes_are_stacked(tmp_path, pattern):
    write_planes(tmp_path, pattern, build_planes(10, 1))
    assert get_shapes(tmp_path) == [(1, 10)]


def test_cycle_keyword_unrelated_planes_raises_ambiguous_input_error(tmp_path):
    write_planes(tmp_path, "cycle{:04}.tif", build_planes(4, 0), first_number=0)
    with pytest.raises(AmbiguousInputError, match="separate images"):
        open_scenes(tmp_path)


@pytest.mark.parametrize("pattern", ["cycle{}_{{:03}}.tif", "mouse{}_cycle{{:04}}.tif"])
def test_cycle_keyword_with_second_number_gives_two_stacks(tmp_path, pattern):
    for number in (1, 2):
        write_planes(tmp_path, pattern.format(number), build_planes(4, 1))
    assert get_shapes(tmp_path) == [(1, 4)] * 2


def test_prairie_cycles_of_one_plane_remain_separate(tmp_path):
    write_planes(tmp_path, "run_Cycle{:05}_Ch1_000001.tif", build_planes(3, 5))
    assert get_shapes(tmp_path) == [(1, 1)] * 3


@pytest.mark.parametrize("pattern", ["{}.tif", "img_{:03}.tif", "mouse3_{:04}.tif", "s{}.tif", "cycle{:04}.tif"])
def test_files_numbered_from_one_are_stacked_if_continuous_and_otherwise_raise(tmp_path, pattern):
    write_planes(tmp_path, pattern, build_planes(10, 1))
    assert get_shapes(tmp_path) == [(1, 10)]
    write_planes(tmp_path, pattern, build_planes(10, 0))
    with pytest.raises(AmbiguousInputError, match="separate images"):
        open_scenes(tmp_path)
    assert get_shapes(tmp_path, "ZYX") == [(1, 10)]
    assert get_shapes(tmp_path, "YX") == [(1, 1)] * 10


@pytest.mark.parametrize("pattern", ["mouse{}.tif", "retina_{:02}.tif"])
def test_unrelated_specimens_numbered_from_one_remain_separate(tmp_path, pattern):
    write_planes(tmp_path, pattern, build_planes(10, 0))
    assert get_shapes(tmp_path) == [(1, 1)] * 10


def test_unrelated_files_numbered_from_one_with_different_shapes_remain_separate(tmp_path):
    write_planes(tmp_path, "img{}.tif", [plane[index:] for index, plane in enumerate(build_planes(3, 0))])
    assert get_shapes(tmp_path) == [(1, 1)] * 3


@pytest.mark.parametrize(
    ("pattern", "file_numbers"),
    [
        ("mouse1_{}.tif", (20240101, 20240108, 20240115)),
        ("2024-01-{:02}/mouse1.tif", (1, 2, 3)),
        ("huvec_{}h.tif", (0, 24, 48)),
        ("window_{}dpi_20x.tif", (1, 2, 3)),
    ],
)
def test_sessions_of_one_field_remain_separate(tmp_path, pattern, file_numbers):
    for number, plane in zip(file_numbers, build_planes(3, 9), strict=True):
        path = tmp_path / pattern.format(number)
        path.parent.mkdir(exist_ok=True)
        tifffile.imwrite(path, plane)
    assert get_shapes(tmp_path) == [(1, 1)] * 3


def test_few_similar_files_with_nonconsecutive_numbers_raises_ambiguous_input_error(tmp_path):
    for age, plane in zip((7, 14, 21), build_planes(3, 9), strict=True):
        tifffile.imwrite(tmp_path / f"window_P{age}.tif", plane)
    with pytest.raises(AmbiguousInputError, match="not consecutive"):
        open_scenes(tmp_path)


def test_unrelated_images_in_numbered_subdirectories_remain_separate(tmp_path):
    for number in (1, 2, 3):
        (tmp_path / f"exp{number}").mkdir()
    write_planes(tmp_path, "exp{}/img.tif", build_planes(3, 0))
    assert get_shapes(tmp_path) == [(1, 1)] * 3


@pytest.mark.parametrize("axes", [None, "ZYX"])
@pytest.mark.parametrize("pattern", ["stack{}_{{:04}}.tif", "mouse{}_M_{{:04}}.tif"])
def test_two_numbers_only_continuous_one_counts_planes(tmp_path, pattern, axes):
    for number in (1, 2):
        write_planes(tmp_path, pattern.format(number), build_planes(10, 1, number))
    assert get_shapes(tmp_path, axes) == [(1, 10)] * 2


def test_wells_of_row_c_are_not_channels(tmp_path):
    for seed, row in enumerate("BC"):
        write_planes(tmp_path, f"plate_{row}{{:02}}.tif", build_planes(2, 0, seed), first_number=2)
    assert get_shapes(tmp_path) == [(1, 1)] * 4


def test_axes_for_ambiguous_files_leaves_other_sequences_unchanged(tmp_path):
    for name in ("a", "b", "c"):
        (tmp_path / name).mkdir()
    write_planes(tmp_path, "a/img_{:04}.tif", build_planes(10, 1))
    write_planes(tmp_path, "b/MAX_{}.tif", build_planes(3, 0))
    write_planes(tmp_path, "c/mouse{}.tif", build_planes(2, 0))
    assert get_shapes(tmp_path, "YX") == [(1, 10)] + [(1, 1)] * 5
    assert get_shapes(tmp_path, "ZYX") == [(1, 10), (1, 3), (1, 1), (1, 1)]


def test_axes_with_sizes_regroups_ambiguous_files(tmp_path):
    planes = np.stack([build_planes(5, 1, seed) for seed in range(2)], axis=1)
    write_planes(tmp_path, "img_{:04}.tif", planes.reshape(10, 96, 96))
    assert np.array_equal(vt.open_stack(tmp_path, axes="ZC2YX").data.compute(), planes.swapaxes(0, 1))


@pytest.mark.parametrize("channels", [(1, 2), (488, 561)])
def test_unlabeled_number_after_plane_number_raises(tmp_path, channels):
    for channel in channels:
        write_planes(tmp_path, f"img_{{:04}}_{channel}.tif", build_planes(10, 1, channel))
    with pytest.raises(vt.InputError, match="a c before the channel's"):
        open_scenes(tmp_path)


def test_columns_at_different_stage_positions_are_not_channels(tmp_path):
    for column, plane in enumerate(build_planes(2, 0)):
        positions = {"PositionX": [1000 * column], "PositionY": [0]}
        write_stack(tmp_path / f"r1_c{column}.tif", plane[None], (1, 1, 1), Plane=positions)
    assert get_shapes(tmp_path) == [(1, 1)] * 2


def test_columns_in_names_with_ch_are_not_channels(tmp_path):
    for column in (1, 2):
        write_planes(tmp_path, f"r01c0{column}-ch{{}}.tif", build_planes(3, 0, column))
    assert get_shapes(tmp_path) == [(3, 1)] * 2


@pytest.mark.parametrize("copy_suffix", [" (1)", " - Copy", " copy 2"])
def test_identical_copies_of_planes_are_ignored(tmp_path, copy_suffix):
    planes = build_planes(10, 1)
    write_planes(tmp_path, "img_{:04}.tif", planes)
    write_planes(tmp_path, f"img_{{:04}}{copy_suffix}.tif", planes[:2])
    assert get_shapes(tmp_path) == [(1, 10)]
    write_planes(tmp_path, f"img_{{:04}}{copy_suffix}.tif", planes[2:4])
    assert sorted(get_shapes(tmp_path)) == [(1, 2), (1, 10)]


def test_animated_png_frames_are_read(tmp_path):
    planes = build_planes(4, 1).astype(np.uint8)
    first_frame, *other_frames = map(Image.fromarray, planes)
    first_frame.save(tmp_path / "a.png", save_all=True, append_images=other_frames)
    assert np.array_equal(vt.open_stack(tmp_path / "a.png", axes="ZYX").channel()[:], planes)


@pytest.mark.parametrize(
    ("pattern", "expected_shape"),
    [("a_filter{}_z{{}}.tif", (1, 4)), ("mouse{}_M_{{:04}}.tif", (1, 2)), ("day{}_ch{{}}.tif", (4, 2))],
)
def test_read_legacy_mosaics_planes_are_grouped_as_by_earlier_releases(tmp_path, pattern, expected_shape):
    for number in (1, 2):
        write_planes(tmp_path, pattern.format(number), build_planes(4, 1, number))
    assert next(read_legacy_mosaics(tmp_path)).data.shape[:2] == expected_shape
