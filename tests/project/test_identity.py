"""Matching images with a project's stacks, and detecting stale results."""

import os
import shutil

import numpy as np
import pytest
import tifffile
from helpers.shapes import write_stack

import vesseltrace as vt
from vesseltrace.graph.edge_array import EdgeDiff, has_midpoint_in_box
from vesseltrace.project.arrays import open_array
from vesseltrace.project.model_inputs import get_channel_range, open_channel_region
from vesseltrace.project.sources.identity import compute_identity, is_same_acquisition
from vesseltrace.project.sources.paths import SourceNotFoundError, compute_file_signature
from vesseltrace.registration.tile_layout import TileGrid

SPACING = (2, 1, 1)


def make_tubes(*rows, shape=(9, 64, 64)):
    z, y, _ = np.indices(shape)
    return 255 * np.any([(2 * (z - 4)) ** 2 + (y - row) ** 2 <= 16 for row in rows], axis=0).astype(np.uint8)


def write_channels(path, *channels):
    return write_stack(path, np.stack(channels), SPACING)


def write_green_mask(path, *rows):
    mask = make_tubes(*rows)
    return write_channels(path, 0 * mask, mask)


def write_positions(directory, x, y):
    (directory / "TileConfiguration.txt").write_text(f"dim = 2\nt0.tif; ; (0, 0)\nt1.tif; ; ({x}, {y})\n")


def extract_path(project, path, **options):
    specimens = project.add(path, **options)
    for specimen in specimens:
        vt.extract_tiles(specimen)
    return specimens


def delete_tube(specimen, row, tile_index=0):
    edges = specimen.edge_store.read_edges("vessels")
    box = specimen.get_tile_box(tile_index)
    box[:, 1] = row - 3, row + 3
    specimen.apply_user_edit(tile_index, "Delete", EdgeDiff(removed=edges[has_midpoint_in_box(edges, box)]))


def get_tube_rows(specimen):
    return sorted(set(specimen.read_graph().positions[:, 1].round().astype(int).tolist()))


@pytest.fixture
def project(tmp_path):
    with vt.Project(tmp_path / "project") as project:
        project.configure(model=None, roles={"vessels": 1})
        yield project


@pytest.fixture
def mosaic_directory(tmp_path):
    mask = make_tubes(20, 44, shape=(9, 64, 250))
    for index, x in enumerate((0, 120)):
        write_channels(tmp_path / f"mosaic/t{index}.tif", 0 * mask[..., :130], mask[..., x : x + 130])
    write_positions(tmp_path / "mosaic", 120, 0)
    return tmp_path / "mosaic"


def test_add_blank_first_channel_swapped_names_keeps_corrections_with_their_pixels(project, tmp_path):
    first_path = write_green_mask(tmp_path / "d/a.tif", 10, 30)
    second_path = write_green_mask(tmp_path / "d/b.tif", 50)
    first_specimen, second_specimen = extract_path(project, tmp_path / "d")
    delete_tube(first_specimen, 10)
    first_path.rename(tmp_path / "swap")
    second_path.rename(first_path)
    (tmp_path / "swap").rename(second_path)
    extract_path(project, tmp_path / "d")
    assert {specimen.name: get_tube_rows(specimen) for specimen in project.specimens} == {"a": [50], "b": [30]}
    assert not second_specimen.has_stack_id(first_specimen.stack_id)


def test_add_other_animal_under_the_same_name_inherits_nothing(project, tmp_path):
    path = write_green_mask(tmp_path / "a.tif", 10, 30)
    (first_specimen,) = extract_path(project, path)
    delete_tube(first_specimen, 10)
    write_green_mask(path, 10, 50)
    with pytest.raises(SourceNotFoundError, match="other images"):
        first_specimen.find_stale_tiles()
    (second_specimen,) = extract_path(project, path)
    assert get_tube_rows(second_specimen) == [10, 50]
    assert get_tube_rows(first_specimen) == [30]


@pytest.mark.parametrize("is_approved", [False, True])
def test_extract_tiles_changed_channel_keeps_corrections(project, tmp_path, is_approved):
    nuclei = np.random.default_rng(0).integers(0, 255, (9, 64, 64), np.uint8)
    path = write_channels(tmp_path / "a.tif", nuclei, make_tubes(10, 30))
    (specimen,) = extract_path(project, path)
    delete_tube(specimen, 10)
    specimen.set_review_status(0, "approved" if is_approved else None)
    write_channels(path, nuclei, make_tubes(10, 30, 50))
    assert specimen.find_stale_tiles() == [0]
    if is_approved:
        with pytest.raises(vt.InputError, match="tile 1 was approved"):
            vt.extract_tiles(specimen)
        specimen.set_review_status(0, "approved")
        assert specimen.find_stale_tiles() == []
        specimen.set_review_status(0, None)
    assert extract_path(project, path) == [specimen]
    assert get_tube_rows(specimen) == [30, 50]
    assert specimen.find_stale_tiles() == []
    specimen.undo(0)
    assert specimen.find_stale_tiles() == ([] if is_approved else [0])


def test_find_stale_tiles_one_changed_voxel_reports_only_its_tile(project, mosaic_directory):
    (specimen,) = extract_path(project, mosaic_directory)
    image = tifffile.imread(mosaic_directory / "t1.tif")
    image[1, 0, 2, 128] = 255
    write_channels(mosaic_directory / "t1.tif", *image)
    assert specimen.find_stale_tiles() == [1]


def test_find_stale_tiles_copied_or_touched_files_reads_pixels_once(project, mosaic_directory, tmp_path, monkeypatch):
    extract_path(project, mosaic_directory)
    project.close()
    shutil.copytree(mosaic_directory, tmp_path / "copy/mosaic")
    project_directory = shutil.copytree(project.directory, tmp_path / "copy/project")
    os.utime(tmp_path / "copy/mosaic/t0.tif", (1, 1))
    with vt.Project(project_directory) as copied_project:
        assert copied_project.specimens[0].find_stale_tiles() == []
    recorded_calls = []
    monkeypatch.setattr("vesseltrace.project.sources.candidate.compute_identity", recorded_calls.append)
    monkeypatch.setattr("vesseltrace.project.sources.staleness.compute_checksum", recorded_calls.append)
    with vt.Project(project_directory) as copied_project:
        assert copied_project.add(tmp_path / "copy/mosaic")[0].find_stale_tiles() == []
    assert recorded_calls == []


def test_add_file_renamed_in_a_copied_study_keeps_its_corrections(project, tmp_path):
    write_green_mask(tmp_path / "d/a.tif", 10, 30)
    write_green_mask(tmp_path / "d/b.tif", 50)
    delete_tube(extract_path(project, tmp_path / "d")[0], 10)
    project.close()
    for name in ("d", "project"):
        shutil.copytree(tmp_path / name, tmp_path / "copy" / name)
    (tmp_path / "copy/d/a.tif").rename(tmp_path / "copy/d/c.tif")
    with vt.Project(tmp_path / "copy/project") as copied_project:
        extract_path(copied_project, tmp_path / "copy/d")
        assert {specimen.name: get_tube_rows(specimen) for specimen in copied_project.specimens} == {
            "b": [50],
            "c": [30],
        }


def test_extract_tiles_corrected_positions_moves_the_corrections(project, mosaic_directory):
    write_positions(mosaic_directory, 0, 120)
    (specimen,) = extract_path(project, mosaic_directory)
    delete_tube(specimen, 120 + 44, tile_index=1)
    specimen.write_labels(np.s_[4:5, 130:131, 70:72], np.array([[[1, 2]]], np.uint8))
    old_stack_id = specimen.stack_id
    write_positions(mosaic_directory, 120, 0)
    assert specimen.find_stale_tiles() == [0, 1]

    assert extract_path(project, mosaic_directory) == project.specimens == [specimen]
    assert specimen.stack.shape == (9, 64, 250)
    assert specimen.read_graph().length == pytest.approx(249 + 120, abs=8)
    assert specimen.read_labels(np.s_[4:5, 10:11, 190:192]).tolist() == [[[1, 2]]]
    assert specimen.find_stale_tiles() == []
    assert not specimen.has_stack_id(old_stack_id)
    (archived_specimen,) = project.read_archived_specimens()
    assert get_tube_rows(archived_specimen) == [20, 44, 140]


def test_add_copy_of_an_overwritten_file_is_counted_once(project, tmp_path):
    original_path = write_green_mask(tmp_path / "d/m1.tif", 10, 30)
    delete_tube(extract_path(project, original_path)[0], 10)
    copy_path = shutil.copy(original_path, tmp_path / "d/m3.tif")
    extract_path(project, tmp_path / "d")
    write_green_mask(original_path, 50)
    with pytest.raises(SourceNotFoundError):
        project.specimens[0].find_stale_tiles()
    for path in (original_path, copy_path):
        extract_path(project, path)
    assert sorted(map(get_tube_rows, project.specimens)) == [[30], [50]]


def test_add_fields_then_their_mosaic_counts_them_once(project, mosaic_directory):
    project.add(mosaic_directory / "t0.tif")
    assert project.add(mosaic_directory) == project.specimens


def write_distinct_tiles(directory, names, has_positions=True):
    """Write a row of tiles. Each has tubes at rows 20 and 44, and a unique bright voxel."""
    for index, name in enumerate(names):
        mask = make_tubes(20, 44, shape=(9, 64, 130))
        mask[4, 60, 30 + index] = 255
        if name:
            write_channels(directory / f"{name}.tif", 0 * mask, mask)
    if has_positions:
        lines = [f"{name}.tif; ; ({130 * index}, 0)" for index, name in enumerate(names) if name]
        (directory / "TileConfiguration.txt").write_text("\n".join(lines))


def get_tube_extent(specimen, row):
    positions = specimen.read_graph().positions
    x = positions[np.abs(positions[:, 1] - row) < 3, 2]
    return x.min(), x.max()


def test_add_tile_renamed_to_sort_last_keeps_corrections_and_approvals(project, tmp_path):
    write_distinct_tiles(tmp_path / "m", ["t0", "t1"])
    (specimen,) = extract_path(project, tmp_path / "m")
    delete_tube(specimen, 44)
    specimen.set_review_status(1, "approved")
    (tmp_path / "m/t0.tif").unlink()
    write_distinct_tiles(tmp_path / "m", ["t5", "t1"])
    assert specimen.find_stale_tiles() == []
    assert extract_path(project, tmp_path / "m") == [specimen]
    assert get_tube_extent(specimen, 44) == pytest.approx((130, 259), abs=6)
    assert specimen.get_tile_record(1).verdict == "approved"


def test_add_swapped_tile_files_moves_corrections_with_their_pixels(project, tmp_path):
    write_distinct_tiles(tmp_path / "m", ["t0", "t1"], has_positions=False)
    (specimen,) = extract_path(project, tmp_path / "m", grid=TileGrid(1, 2, 0))
    delete_tube(specimen, 44)
    write_distinct_tiles(tmp_path / "m", ["t1", "t0"], has_positions=False)
    assert extract_path(project, tmp_path / "m") == [specimen]
    assert get_tube_extent(specimen, 44) == pytest.approx((0, 130), abs=8)


@pytest.mark.parametrize(
    ("old_names", "new_names", "expected_extent"),
    [(["", "b", "c"], ["a", "b", "c"], (0, 260)), (["a", "b", "c"], ["", "b", "c"], (0, 130))],
)
def test_add_mosaic_with_other_tiles_copies_the_corrections(project, tmp_path, old_names, new_names, expected_extent):
    write_distinct_tiles(tmp_path / "m", old_names)
    (old_specimen,) = extract_path(project, tmp_path / "m")
    delete_tube(old_specimen, 44, tile_index=old_specimen.tiles[-1])
    old_specimen.write_labels(
        np.s_[4:5, 10:11, old_specimen.shape[2] - 1 : old_specimen.shape[2]], np.ones((1, 1, 1), np.uint8)
    )
    shutil.rmtree(tmp_path / "m")
    write_distinct_tiles(tmp_path / "m", new_names)
    (new_specimen,) = extract_path(project, tmp_path / "m")
    assert old_specimen.record.superseded
    assert get_tube_extent(new_specimen, 44) == pytest.approx(expected_extent, abs=8)
    assert new_specimen.read_graph().length == pytest.approx(new_specimen.shape[2] + expected_extent[1], abs=10)
    assert new_specimen.read_labels(np.s_[4:5, 10:11, new_specimen.shape[2] - 1 : new_specimen.shape[2]]).item() == 1


def test_add_mosaic_with_another_grid_copies_the_corrections(project, tmp_path):
    write_distinct_tiles(tmp_path / "m", ["t0", "t1"], has_positions=False)
    (old_specimen,) = extract_path(project, tmp_path / "m", grid=TileGrid(1, 2, 0))
    delete_tube(old_specimen, 44, tile_index=1)
    (new_specimen,) = extract_path(project, tmp_path / "m", grid=TileGrid(2, 1, 0))
    assert old_specimen.record.superseded
    assert get_tube_rows(new_specimen) == [20, 44, 64 + 20]


def test_add_parent_of_a_grid_mosaic_keeps_the_grid(project, tmp_path):
    write_distinct_tiles(tmp_path / "study/m", ["t0", "t1"], has_positions=False)
    (mosaic,) = project.add(tmp_path / "study/m", TileGrid(1, 2, 0))
    assert project.add(tmp_path / "study") == project.specimens == [mosaic]


@pytest.mark.parametrize("path", ["study/m/t0.tif", "study"])
def test_add_mosaic_then_its_fields_counts_them_once(project, tmp_path, path):
    write_distinct_tiles(tmp_path / "study/m", ["t0", "t1"])
    project.add(tmp_path / "study/m")
    if path == "study":
        (tmp_path / "study/m/TileConfiguration.txt").unlink()
    assert project.add(tmp_path / path) == project.specimens


def test_add_file_beside_a_compressed_stack_keeps_its_signature(project, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", make_tubes(20), compression="zlib", metadata={"axes": "ZYX"})
    (specimen,) = project.add(tmp_path / "a.tif")
    write_green_mask(tmp_path / "b.tif", 30)
    assert compute_file_signature(specimen.stack) == specimen.record.source.signature


def test_add_voxel_size_removed_then_corrected_in_the_file_adopts_it(project, tmp_path):
    path = write_stack(tmp_path / "a.tif", make_tubes(20), SPACING)
    project.add(path)
    tifffile.imwrite(path, make_tubes(20), metadata={"axes": "ZYX"})
    project.add(path)
    write_stack(path, make_tubes(20), (4, 2, 2))
    assert project.add(path)[0].spacing == (4, 2, 2)


def test_add_omitted_axes_persist_for_the_file_and_its_directory(project, tmp_path):
    path = write_stack(tmp_path / "d/a.tif", make_tubes(20), SPACING)
    time_points = project.add(path, axes="TYX")
    assert len(time_points) == 9
    for name in ("d/a.tif", "d", "d", "d/a.tif"):
        assert project.add(tmp_path / name) == project.specimens == time_points


def write_time_points(path, time_indices):
    """Write time points with tubes at rows 10, 30 and 50. One voxel of channel 0 depends on the time index."""
    image = np.tile(make_tubes(10, 30, 50), (len(time_indices), 2, 1, 1, 1))
    image[range(len(time_indices)), 0, 4, 60, time_indices] = 255
    metadata = {"axes": "TCZYX", "PhysicalSizeZ": 2, "PhysicalSizeY": 1, "PhysicalSizeX": 1}
    tifffile.imwrite(path, image, ome=True, photometric="minisblack", metadata=metadata)
    return path


@pytest.mark.parametrize("is_checked_first", [False, True])
@pytest.mark.parametrize(
    ("time_indices", "expected_rows"),
    [
        ((1, 2), {"a time 0": [10, 50], "a time 1": [10, 30]}),
        ((2, 1), {"a time 0": [10, 30], "a time 1": [10, 50]}),
        (
            (7, 1, 0, 2),
            {"a time 0": [10, 30, 50], "a time 1": [10, 50], "a time 2": [10, 30, 50], "a time 3": [10, 30]},
        ),
    ],
)
def test_add_time_points_removed_or_inserted_keeps_corrections_with_their_pixels(
    project, tmp_path, time_indices, expected_rows, is_checked_first
):
    path = write_time_points(tmp_path / "a.tif", range(3))
    _, second_specimen, third_specimen = extract_path(project, path)
    delete_tube(second_specimen, 30)
    delete_tube(third_specimen, 50)
    write_time_points(path, time_indices)
    if is_checked_first:
        assert second_specimen.find_stale_tiles() == third_specimen.find_stale_tiles() == []
    extract_path(project, path)
    assert {specimen.name: get_tube_rows(specimen) for specimen in project.specimens} == expected_rows


def test_add_identical_time_points_one_replaced_keeps_the_time_indices(project, tmp_path):
    path = write_time_points(tmp_path / "a.tif", (0, 0))
    first_specimen, second_specimen = extract_path(project, path)
    write_time_points(path, (1, 0))
    first_specimen.refresh_images()
    assert first_specimen.stack.time == 0
    assert project.add(path) == [first_specimen, second_specimen]


def test_add_channels_read_as_time_points_inherit_no_corrections(project, tmp_path):
    path = write_channels(tmp_path / "a.tif", make_tubes(10, 50), make_tubes(10, 30))
    (original_specimen,) = extract_path(project, path)
    delete_tube(original_specimen, 10)
    project.configure(roles={"vessels": 0})
    assert list(map(get_tube_rows, extract_path(project, path, axes="TZYX"))) == [[10, 50], [10, 30]]
    assert original_specimen.record.superseded
    assert project.add(path, axes="CZYX") == project.specimens == [original_specimen]
    assert get_tube_rows(original_specimen) == [30]


def test_get_channel_range_changed_gain_is_recomputed(project, mosaic_directory):
    images = np.random.default_rng(0).poisson(20, (2, 2, 9, 64, 130)).astype(np.uint16)
    limits = []
    for offset in (300, 0):
        for index, image in enumerate(images):
            write_channels(mosaic_directory / f"t{index}.tif", *(image + offset))
        (specimen,) = project.add(mosaic_directory)
        specimen.register_tiles()
        limits.append(get_channel_range(specimen, 1, False))
    assert specimen.stack_index == 0
    assert np.subtract(*limits) == pytest.approx([300, 300])


def test_open_channel_region_zero_border_is_nan(project, tmp_path):
    image = np.random.default_rng(0).poisson(100, (9, 64, 64)).astype(np.uint16) + make_tubes(30)
    (specimen,) = project.add(write_stack(tmp_path / "a.tif", np.pad(image, ((0, 0), (0, 0), (0, 20))), SPACING))
    region_pixels = open_channel_region(specimen, 0, np.s_[0:9, 0:64, 60:84])[:]
    assert np.array_equal(region_pixels[..., :4], image[..., 60:])
    assert np.isnan(region_pixels[..., 4:]).all()


@pytest.mark.parametrize("seed", range(5))
def test_is_same_acquisition_shared_shading_and_padding_do_not_suffice(seed):
    rng = np.random.default_rng(seed)
    _, y, x = np.indices((4, 128, 128))
    shading = 500 * np.exp(-((y - 64) ** 2 + (x - 64) ** 2) / 20_000)
    first_image, second_image = (rng.poisson(shading) * (x > 12) for _ in range(2))
    identities = [
        compute_identity(vt.Stack.from_arrays("a", [image], SPACING, ("a",)))
        for image in (first_image, second_image, first_image // 2 + 7)
    ]
    assert not is_same_acquisition(identities[0], identities[1])
    assert is_same_acquisition(identities[0], identities[2])


def test_open_array_same_pixels_finds_the_earlier_project(tmp_path):
    def open_tubes(*rows):
        return open_array(vt.Stack.from_arrays("a", [make_tubes(*rows)], SPACING, ("vessels",)), tmp_path / "a.tif")

    for rows in ((10, 30), (50,)):
        specimen = open_tubes(*rows)
        with specimen.project as project:
            assert specimen.traced_tile_indices == []
            project.configure(model=None)
            vt.extract_tiles(specimen)
    for rows in ((10, 30), (50,)):
        specimen = open_tubes(*rows)
        with specimen.project as project:
            assert project.directory.parent == tmp_path
            assert get_tube_rows(specimen) == list(rows)
            assert specimen.find_stale_tiles() == []
