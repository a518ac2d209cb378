"""Repeated extraction after files were renamed, moved, overwritten or added."""

import numpy as np
import pandas as pd
import pytest
import tifffile
from helpers.shapes import SPACING, make_polyline, render_mask, write_stack

import vesseltrace as vt
from vesseltrace.graph.edge_array import EdgeDiff
from vesseltrace.image.grid import Grid

TUBE_LENGTH_UM = 99 * 0.83


def make_tubes(*rows):
    graph = vt.Graph.union([make_polyline((20, y, -20), (20, y, 120), radius=4) for y in rows])
    return 200 * render_mask(graph, Grid((8, 100, 100), SPACING)).astype(np.uint8)


def delete_first_tube(project_directory):
    with vt.Project(project_directory) as project:
        specimen = project.specimens[0]
        graph = specimen.read_graph()
        edited_graph = graph.without_nodes(np.flatnonzero(graph.component_labels == 0))
        specimen.apply_user_edit(0, "Delete", EdgeDiff.from_graphs(graph, edited_graph))


def count_tubes(project_directory, tube_length_um=TUBE_LENGTH_UM):
    with vt.Project(project_directory) as project:
        return {
            specimen.name: round(specimen.read_graph().length / tube_length_um, 1) for specimen in project.specimens
        }


@pytest.fixture
def project_directory(run, tmp_path):
    """Two stacks, of which the first has had one of its three tubes deleted."""
    write_stack(tmp_path / "d/m1.tif", make_tubes(20, 40, 60))
    write_stack(tmp_path / "d/m2.tif", make_tubes(30))
    assert run("extract d --mask --out p")[0] == 0
    delete_first_tube(tmp_path / "p")
    return tmp_path / "p"


@pytest.mark.parametrize(
    ("moves", "expected_counts"),
    [
        ([("m1", "m1.left")], {"m1.left": 2, "m2": 1}),
        ([("m1", "day3/m1")], {"day3/m1": 2, "m2": 1}),
        ([("m1", "m1/m1")], {"m1": 2, "m2": 1}),
        ([("m1", "x"), ("m2", "m1"), ("x", "m2")], {"m2": 2, "m1": 1}),
    ],
)
def test_extract_renamed_or_moved_file_keeps_its_corrections(run, project_directory, tmp_path, moves, expected_counts):
    for old_name, new_name in moves:
        (tmp_path / f"d/{new_name}.tif").parent.mkdir(exist_ok=True)
        (tmp_path / f"d/{old_name}.tif").rename(tmp_path / f"d/{new_name}.tif")
    assert run("extract d --mask --out p")[0] == 0
    assert count_tubes(project_directory) == expected_counts
    paths = sorted((path.relative_to(tmp_path) for path in tmp_path.glob("d/**/*.tif")), key=lambda path: path.name)
    rows = (f"{path},{expected_counts[name]},a,1" for path, name in zip(paths, sorted(expected_counts), strict=True))
    (tmp_path / "s.csv").write_text("\n".join(["file,animal,group,day", *rows]))
    assert run("measure p --sheet s.csv --out n")[0] == 0
    animals = pd.read_csv(tmp_path / "n/animals.csv")
    assert list(animals["segments"]) == [1, 2]
    assert list(animals["animal"]) == [1, 2]


def test_extract_file_then_its_directory_gives_one_stack_and_a_copy_gives_another(run, project_directory, tmp_path):
    for paths in ("d/m1.tif", "d"):
        run(f"extract {paths} --mask --out p")
        assert count_tubes(project_directory) == {"m1": 2, "m2": 1}
    write_stack(tmp_path / "copy.tif", make_tubes(20, 40, 60))
    run("extract copy.tif --mask --out p")
    assert count_tubes(project_directory) == {"m1": 2, "m2": 1, "copy": 3}


def test_extract_deleted_original_transfers_corrections_to_its_copy(run, project_directory, tmp_path):
    write_stack(tmp_path / "d/copy.tif", make_tubes(20, 40, 60))
    run("extract d --mask --out p")
    (tmp_path / "d/m1.tif").unlink()
    run("extract d --mask --out p")
    assert count_tubes(project_directory) == {"copy": 2, "m2": 1}


def test_extract_deleted_files_reports_the_removed_stack_and_keeps_the_corrected_one(run, project_directory, tmp_path):
    for name in ("m1", "m2"):
        (tmp_path / f"d/{name}.tif").unlink()
    write_stack(tmp_path / "d/m3.tif", make_tubes(50))
    assert "m2 has left the project" in run("extract d --mask --out p")[1]
    assert count_tubes(project_directory) == {"m1": 2, "m3": 1}


def test_extract_voxel_size_changed_in_the_file_applies_unless_overridden(run, project_directory, tmp_path):
    run("extract d/m2.tif --mask --spacing 5 1 1 --out p")
    write_stack(tmp_path / "d/m1.tif", make_tubes(20, 40, 60), (10, 1.66, 1.66))
    write_stack(tmp_path / "d/m2.tif", make_tubes(30), (10, 1.66, 1.66))
    run("extract d --mask --out p")
    assert count_tubes(project_directory) == {"m1": 4, "m2": 1.2}


def test_extract_omitted_grid_and_units_persist_and_a_new_grid_supersedes_the_old(run, tmp_path):
    for name in "ab":
        write_stack(tmp_path / f"d/{name}.tif", make_tubes(30, 60))
    run("extract d --mask --grid 1 2 --overlap 0 --units um --out p")
    run("extract d --mask --prune 2 --out p")
    assert count_tubes(tmp_path / "p") == {"d": 4}
    assert vt.read_swc(tmp_path / "p/d.swc", "um").loops == 0
    delete_first_tube(tmp_path / "p")
    run("extract d --mask --grid 2 1 --overlap 0 --out p")
    assert "d is superseded" in run("measure p --out n")[2]
    assert list(pd.read_csv(tmp_path / "n/stacks.csv")["stack"]) == ["d (2)"]
    run("extract d --mask --grid 1 2 --overlap 0 --out p")
    (tmp_path / "d").rename(tmp_path / "e")
    assert run("extract e --mask --out p")[0] == 0
    assert count_tubes(tmp_path / "p") == {"e": 2}


def test_extract_other_channels_for_a_later_file_keeps_earlier_measurements(run, tmp_path):
    channels = np.stack([make_tubes(20, 40, 60), make_tubes(20)])
    write_stack(tmp_path / "a.tif", channels)
    write_stack(tmp_path / "b.tif", channels[::-1])
    run("extract a.tif --mask --channel 0 --perfusion-channel 1 --out p")
    run("extract b.tif --mask --channel 1 --perfusion-channel 0 --out p")
    run("extract a.tif b.tif --mask --out p")
    run("measure p --out n")
    perfused_fractions = pd.read_csv(tmp_path / "n/stacks.csv")["perfused_count_fraction"]
    assert list(perfused_fractions) == pytest.approx([1 / 3] * 2, abs=0.01)
    run("extract a.tif --mask --channel 1 --out p")
    assert count_tubes(tmp_path / "p") == {"a": 1, "b": 3}


def test_extract_new_or_invalid_role_is_not_applied_to_earlier_stacks(run, project_directory, tmp_path):
    write_stack(tmp_path / "b.tif", np.stack([make_tubes(20, 40), make_tubes(20)]))
    assert run("extract b.tif --mask --channel 0 --perfusion-channel 1 --out p")[0] == 0
    assert run("extract b.tif --mask --tumour-channel GFP --out p")[0] == 1
    assert run("measure p --out n")[0] == 0
    assert list(pd.read_csv(tmp_path / "n/stacks.csv")["perfused_count_fraction"].fillna(-1)) == [-1, -1, 0.5]


def test_extract_other_mask_with_a_blank_middle_plane_is_a_new_stack(run, tmp_path):
    first_path = write_stack(tmp_path / "d/m1.tif", np.pad(make_tubes(20, 40, 60), ((0, 12), (0, 0), (0, 0))))
    run("extract d --mask --out p")
    delete_first_tube(tmp_path / "p")
    first_path.unlink()
    write_stack(tmp_path / "d/m2.tif", np.pad(make_tubes(30), ((0, 12), (0, 0), (0, 0))))
    run("extract d --mask --out p")
    assert count_tubes(tmp_path / "p") == {"m1": 2, "m2": 1}


@pytest.mark.parametrize(("background", "low_label", "expected_count"), [(0, 100, 1.1), (1, 1, 0.1)])
def test_extract_mask_tile_lacking_a_value_uses_the_rule_of_the_stack(
    run, tmp_path, background, low_label, expected_count
):
    mask = np.where(np.tile(make_tubes(30), 13), low_label, background).astype(np.uint8)
    mask[..., :100][make_tubes(60) > 0] = 2 * low_label
    write_stack(tmp_path / "a.tif", mask)
    run("extract a.tif --mask --out p")
    assert count_tubes(tmp_path / "p", 13 * TUBE_LENGTH_UM) == {"a": expected_count}


def test_extract_file_of_the_same_name_in_the_project_parent_directory_is_a_new_stack(run, tmp_path):
    write_stack(tmp_path / "day3/m1.tif", make_tubes(20, 40))
    write_stack(tmp_path / "m1.tif", make_tubes(30))
    run("extract day3/m1.tif m1.tif --mask --out p")
    assert count_tubes(tmp_path / "p") == {"m1": 2, "m1 (2)": 1}


def test_measure_sheet_row_for_a_file_applies_to_all_its_mosaics(run, tmp_path):
    (tmp_path / "d").mkdir()
    with tifffile.TiffWriter(tmp_path / "d/m1.ome.tif") as tiff:
        for x in (0, 75, 5000, 5075, 9000):
            metadata = {"axes": "ZYX", "Plane": {"PositionY": [0] * 8, "PositionX": [x] * 8}}
            tiff.write(make_tubes(30), metadata=metadata | {f"PhysicalSize{axis}": 0.83 for axis in "ZYX"})
    (tmp_path / "s.csv").write_text("file,animal,group,day\nm1.ome.tif,1,a,1")
    run("extract d --mask --spacing 5 .83 .83 --out p")
    assert run("measure p --sheet s.csv --out n")[0] == 0
    assert list(pd.read_csv(tmp_path / "n/animals.csv")["stacks"]) == [3]
