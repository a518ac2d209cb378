"""Depths, padding, completeness, channels and edits in a project's tables and exports."""

import networkx
import numpy as np
import pandas as pd
import pytest
import tifffile
from helpers.shapes import make_polyline, write_stack

import vesseltrace as vt
from vesseltrace.editing.operations import mark_edited
from vesseltrace.figures import plots
from vesseltrace.graph.edge_array import EdgeDiff, from_edge_array, to_edge_array
from vesseltrace.project import volume_export
from vesseltrace.project.completeness import find_incompleteness
from vesseltrace.project.export import ExportSelection, export_file
from vesseltrace.project.measurement import SpecimenMeasurer
from vesseltrace.project.results import write_results
from vesseltrace.settings import MeasureSettings

SPACING = (2.0, 1.0, 1.0)


def make_mask(rows, shape=(12, 128, 64)):
    z, y, _ = np.indices(shape)
    return np.any([np.hypot(2 * (z - 5), y - row) <= 5 for row in rows], axis=0).astype(np.uint16) * 255


@pytest.fixture
def project(tmp_path):
    with vt.Project(tmp_path / "project") as new_project:
        new_project.configure(model=None, roles={"vessels": 0})
        yield new_project


@pytest.fixture
def blank_plots(monkeypatch):
    """Replace the report's plots, which are slow, with empty images."""
    for function_name in ("plot_projection", "plot_histograms", "plot_time_courses"):
        monkeypatch.setattr(plots, function_name, lambda *_: b"")


def add_stack(project, pixels, name="a", tile_indices=None, **metadata):
    (specimen,) = project.add(write_stack(project.directory.parent / f"{name}.tif", pixels, SPACING, **metadata))
    vt.extract_tiles(specimen, tile_indices)
    return specimen


def draw_vessel(specimen, tile_index, row, radius=4):
    vessel = make_polyline((10, row, 5), (10, row, 55), radius=radius)
    edges = to_edge_array(mark_edited(vessel, np.arange(len(vessel))))
    specimen.apply_user_edit(tile_index, "Draw", EdgeDiff(added=edges))


def measure_summary(specimen):
    return SpecimenMeasurer(specimen)().graph_measurements.summary


def export_specimen(specimen, export_format, filename):
    path = specimen.project.directory.parent / "out" / filename
    export_file(ExportSelection.from_specimen(specimen), export_format, path)
    return path


def test_measurer_sparse_stack_agrees_with_measure(project):
    mask = make_mask([64], (50, 128, 128))
    mask[5:30, 61:68, 40:47] = 255
    specimen = add_stack(project, mask)
    summary = measure_summary(specimen)
    expected_summary = vt.measure(specimen.result(), SPACING, shape=mask.shape).summary
    assert summary == pytest.approx(expected_summary, rel=0.03, nan_ok=True)
    assert summary["length_um"] == pytest.approx(specimen.result().length)
    assert summary["tissue_volume_mm3"] == pytest.approx(2 * mask.size / 1e9)


def test_measurer_padding_does_not_change_tumour_or_perfusion(project):
    rng = np.random.default_rng(0)
    mask = make_mask([20, 60, 100], (12, 128, 256))
    tumour = 100 + rng.poisson(np.where(np.indices(mask.shape)[2] < 128, 40, 1))
    dye = 100 + rng.poisson(1 + make_mask([60], mask.shape))
    pixels = np.stack([mask, tumour, dye]).astype(np.uint16)
    project.configure(roles={"vessels": 0, "tumour": 1, "perfusion": 2})
    padded_pixels = np.pad(pixels, ((0, 0), (0, 0), (0, 43), (0, 0)))
    expected_summary = measure_summary(add_stack(project, pixels))
    actual_summary = measure_summary(add_stack(project, padded_pixels, "b"))
    for name in ("tissue_volume_mm3", "length_um", "perfused_length_fraction"):
        assert actual_summary[name] == pytest.approx(expected_summary[name], rel=0.02)
    assert expected_summary["tissue_volume_mm3"] == pytest.approx(mask.size / 1e9, rel=0.1)


def test_measurer_bleed_through_from_channel_without_role_is_reported(project):
    rng = np.random.default_rng(0)
    mask = make_mask([20, 60, 100])
    lectin = 4.0 * make_mask([20, 60])
    pixels = np.stack([mask, rng.poisson(5 + lectin), rng.poisson(5 + 0.1 * lectin)]).astype(np.uint16)
    project.configure(roles={"vessels": 0, "perfusion": 2})
    specimen = add_stack(project, pixels, Channel={"Name": ["mask", "lectin", "dextran"]})
    summary_row = SpecimenMeasurer(specimen)().summary_row
    assert summary_row["perfused_length_fraction"] == 0
    assert "of channel 1 (lectin)" in summary_row["bleed_through"]
    assert summary_row["vessel_channel"] == "channel 0 (mask)"
    assert summary_row["perfusion_channel"] == "channel 2 (dextran)"


def test_write_results_two_proportional_dyes_raises_until_specified(project, tmp_path):
    rng = np.random.default_rng(0)
    mask = make_mask([20, 60, 100])
    pixels = np.stack([mask, rng.poisson(5 + 4.0 * mask), rng.poisson(5 + mask)]).astype(np.uint16)
    project.configure(roles={"vessels": 0, "perfusion": 2})
    specimen = add_stack(project, pixels)
    with pytest.raises(vt.AmbiguousInputError, match=r"^a: .*--proportional-signal"):
        write_results(project, tmp_path / "results")
    project.configure(measure=MeasureSettings(proportional_signal="dye"))
    assert measure_summary(specimen)["perfused_length_fraction"] == 1


def test_write_results_partial_stack_is_marked_and_not_pooled(project, tmp_path, blank_plots):
    partial_specimen = add_stack(project, make_mask([100, 900], (12, 1200, 64)), "a", [0])
    complete_specimen = add_stack(project, make_mask([30]), "b")
    (tmp_path / "sheet.csv").write_text("file,animal,group,day\na.tif,1,control,3\nb.tif,1,control,3\n")
    (warning_message,) = write_results(project, tmp_path / "results", tmp_path / "sheet.csv")
    assert "1 of its 2 tiles are not extracted" in warning_message
    assert pd.read_csv(tmp_path / "results/stacks.csv")["complete"].tolist() == [False, True]
    assert not pd.read_csv(tmp_path / "results/a segments.csv")["stack_complete"].any()
    (animal_row,) = pd.read_csv(tmp_path / "results/animals.csv").to_dict("records")
    assert not animal_row["complete"]
    assert animal_row["length_um"] == pytest.approx(complete_specimen.result().length, rel=1e-4)
    assert "lack some of their stacks" in (tmp_path / "results/report.html").read_text("utf-8")
    exported_graph = networkx.read_graphml(export_specimen(partial_specimen, "graphml", "a.graphml"))
    assert exported_graph.graph["incomplete"] in warning_message
    partial_specimen.set_review_status(1, "excluded")
    assert find_incompleteness(partial_specimen) is None


def test_find_incompleteness_unextracted_tile_requires_tracing_and_approval(project):
    specimen = add_stack(project, make_mask([100, 900], (12, 1200, 64)), tile_indices=[0])
    specimen.set_review_status(1, "approved")
    assert "unapprove tile 2" in find_incompleteness(specimen)
    specimen.set_review_status(1, None)
    draw_vessel(specimen, 1, 900)
    assert SpecimenMeasurer(specimen)().methods["tiles_measured"] == 1
    assert "by hand" in find_incompleteness(specimen)
    assert find_incompleteness(specimen, [0]) is None
    specimen.set_review_status(1, "approved")
    assert SpecimenMeasurer(specimen)().methods["tiles_measured"] == 2
    assert find_incompleteness(specimen) is None


def test_measurer_changed_pixels_raise_until_extracted(project, tmp_path):
    first_channel = np.random.default_rng(0).integers(0, 255, (12, 128, 64), np.uint16)
    project.configure(roles={"vessels": 1})
    specimen = add_stack(project, np.stack([first_channel, make_mask([30])]))
    measurer = SpecimenMeasurer(specimen)
    assert measurer().graph_measurements.summary["segments"] == 1
    write_stack(tmp_path / "a.tif", np.stack([first_channel, make_mask([30, 60])]), SPACING)
    with pytest.raises(vt.InputError, match="out of date"):
        measurer()
    with pytest.raises(vt.InputError, match="out of date"):
        export_specimen(specimen, "mask", "mask.tif")
    with pytest.raises(vt.InputError, match="out of date"):
        write_results(project, tmp_path / "results")
    (row,) = pd.read_csv(tmp_path / "results/stacks.csv").to_dict("records")
    assert np.isnan(row["length_um"])
    assert not row["complete"]
    assert "out of date" in export_specimen(specimen, "swc", "a.swc").read_text("utf-8")
    vt.extract_tiles(specimen)
    assert measurer().graph_measurements.summary["segments"] == 2


def test_export_file_mask_reflects_edits_and_undo(project):
    original_mask = make_mask([20, 32, 70])
    specimen = add_stack(project, original_mask)
    edges = specimen.read_result_edges()
    start_y = edges.positions[:, 0, 1]
    specimen.apply_user_edit(0, "Delete", EdgeDiff(removed=edges[np.abs(start_y - 32) < 3]))
    wide_edges = edges[start_y > 60]
    wide_vessel = from_edge_array(wide_edges)
    narrow_vessel = mark_edited(wide_vessel.replace(radii=np.full(len(wide_vessel), 2.5)), np.arange(len(wide_vessel)))
    specimen.apply_user_edit(0, "Set radius", EdgeDiff(wide_edges, to_edge_array(narrow_vessel)))
    draw_vessel(specimen, 0, 100, radius=4.5)
    mask = tifffile.imread(export_specimen(specimen, "mask", "mask.tif"))
    assert np.array_equal(mask[:, :50], make_mask([20])[:, :50])
    assert np.flatnonzero(mask[5, 50:, 30]).tolist() == [*range(18, 23), *range(46, 55)]
    for _ in range(3):
        specimen.undo(0)
    assert np.array_equal(tifffile.imread(export_specimen(specimen, "mask", "mask.tif")), original_mask)


@pytest.mark.parametrize("max_imagej_bytes", [0, volume_export.MAX_IMAGEJ_BYTES])
def test_export_file_metadata_contain_channel_name(project, monkeypatch, max_imagej_bytes):
    monkeypatch.setattr(volume_export, "MAX_IMAGEJ_BYTES", max_imagej_bytes)
    channel_name = "α-SMA <&>"
    specimen = add_stack(
        project, np.stack([make_mask([30]), make_mask([60])]), Channel={"Name": [channel_name, "other"]}
    )
    expected_description = f"channel 0 ({channel_name})"
    assert (
        networkx.read_graphml(export_specimen(specimen, "graphml", "a.graphml")).graph["vessel_channel"]
        == expected_description
    )
    assert expected_description in export_specimen(specimen, "swc", "a.swc").read_text("utf-8")
    with tifffile.TiffFile(export_specimen(specimen, "image", "image.tif")) as tiff:
        metadata = tiff.imagej_metadata or tifffile.xml2dict(tiff.ome_metadata)
    assert expected_description in str(metadata)


def test_export_file_graph_without_images_succeeds(project, tmp_path):
    length_um = add_stack(project, make_mask([30])).result().length
    project.close()
    (tmp_path / "a.tif").unlink()
    with vt.Project(tmp_path / "project") as reopened_project:
        (specimen,) = reopened_project.specimens
        assert vt.read_swc(export_specimen(specimen, "swc", "a.swc")).length == pytest.approx(length_um, rel=1e-4)
        export_file(ExportSelection.from_tile(specimen, 0), "graphml", tmp_path / "a.graphml")
        assert networkx.read_graphml(tmp_path / "a.graphml").size("length_um") == pytest.approx(length_um)


def test_write_results_only_partial_stacks_gives_empty_animal_row(project, tmp_path, blank_plots):
    add_stack(project, make_mask([100, 900], (12, 1200, 64)), tile_indices=[0])
    (tmp_path / "sheet.csv").write_text("file,animal,group,day\na.tif,1,control,3\n")
    assert len(write_results(project, tmp_path / "results", tmp_path / "sheet.csv")) == 1
    (animal_row,) = pd.read_csv(tmp_path / "results/animals.csv").to_dict("records")
    assert (animal_row["stacks"], animal_row["complete"]) == (0, False)
    assert np.isnan(animal_row["length_um"])


def test_write_results_unmeasured_stack_has_empty_stack_and_animal_rows(project, tmp_path, blank_plots):
    add_stack(project, make_mask([30]), "a")
    project.add(write_stack(tmp_path / "b.tif", make_mask([60]), SPACING))
    (tmp_path / "sheet.csv").write_text("file,animal,group,day\na,1,control,3\nb,2,control,3\n")
    assert len(write_results(project, tmp_path / "results", tmp_path / "sheet.csv")) == 1
    for filename in ("stacks.csv", "animals.csv"):
        table = pd.read_csv(tmp_path / "results" / filename)
        assert table["animal"].tolist() == [1, 2]
        assert table["complete"].tolist() == [True, False]
        assert table["length_um"].notna().tolist() == [True, False]
    assert "2 of control, day 3" in (tmp_path / "results/report.html").read_text("utf-8")


@pytest.mark.parametrize(("padding_row_count", "expected_row_count"), [(0, 117), (43, 112)])
def test_measurer_drawn_region_is_exact_to_a_pixel(project, padding_row_count, expected_row_count):
    mask = make_mask([40], (12, 128 if padding_row_count else 171, 64))
    pixels = np.stack([mask, np.random.default_rng(0).poisson(100, mask.shape)]).astype(np.uint16)
    specimen = add_stack(project, np.pad(pixels, ((0, 0), (0, 0), (0, padding_row_count), (0, 0))))
    specimen.update_record(outline=[(15.5, 15.5), (15.5, 42.5), (132.5, 42.5), (132.5, 15.5)])
    project.configure(roles={"vessels": 0, "perfusion": 1}, measure=MeasureSettings(region="drawn"))
    summary = measure_summary(specimen)
    assert summary["tissue_volume_mm3"] == pytest.approx(24 * expected_row_count * 27 / 1e9)
    assert summary["length_um"] == pytest.approx(27, abs=1.5)
