"""Measuring a project's stacks: edits, overrides, regions and the result files."""

import csv
import re

import morphio
import numpy as np
import pytest
from helpers.shapes import (
    SPACING,
    make_click_ray,
    make_editor,
    make_ladder_graph,
    make_polyline,
    render_image,
    render_mask,
    write_stack,
)

import vesseltrace as vt
from vesseltrace.image.grid import Grid
from vesseltrace.project.measurement import SpecimenMeasurer, override_perfusion
from vesseltrace.project.results import write_results
from vesseltrace.settings import MeasureSettings

GRID = Grid((16, 256, 256), SPACING)
PERFUSED_RAIL = make_polyline((40, 60, 15), (40, 60, 195))
ALL_PLANES_SETTINGS = MeasureSettings(depths=(0, 1000))


def extract_perfused_ladder(directory, name="a", tumour_intensity=1):
    """Return the extracted stack of a ladder in a new project. Only `PERFUSED_RAIL` contains dye."""
    channels = [
        render_image(make_ladder_graph()),
        np.random.default_rng(0).poisson(20 * tumour_intensity, GRID.shape),
        render_image(PERFUSED_RAIL, hollow=False),
    ]
    project = vt.Project(directory / "project")
    project.configure(roles={"vessels": 0, "tumour": 1, "perfusion": 2}, measure=ALL_PLANES_SETTINGS)
    (specimen,) = project.add(write_stack(directory / f"{name}.tif", np.stack(channels).astype(np.uint8)))
    vt.extract_tiles(specimen)
    return specimen


def select_unperfused_rail(specimen):
    edges = specimen.read_result_edges()
    return edges[(np.abs(edges.positions[..., 1] - 140) < 3).all(axis=1)]


def measure_summary(measurer, tile_indices=None):
    return measurer(tile_indices).graph_measurements.summary


def read_csv_rows(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def test_measurer_edit_and_undo_update_summary(tmp_path):
    editor = make_editor(tmp_path, make_ladder_graph())
    measurer = SpecimenMeasurer(editor.specimen)
    original_summary = measure_summary(measurer)
    editor.select_by_ray(make_click_ray(40, 100, 65))
    editor.delete_selection()
    edited_summary = measure_summary(measurer)
    assert edited_summary["loops"] == 0
    assert original_summary["length_um"] - edited_summary["length_um"] == pytest.approx(80)
    assert original_summary["volume_um3"] - edited_summary["volume_um3"] == pytest.approx(np.pi * 25 * 70)
    assert edited_summary["mean_distance_to_vessel_um"] > original_summary["mean_distance_to_vessel_um"]
    editor.undo()
    assert measure_summary(measurer) == pytest.approx(original_summary, nan_ok=True)


def test_override_perfusion_persists_after_reextraction(tmp_path):
    specimen = extract_perfused_ladder(tmp_path)
    measurer = SpecimenMeasurer(specimen)
    assert measure_summary(measurer)["perfused_length_fraction"] == pytest.approx(180 / 520, abs=0.02)

    rail_edges = select_unperfused_rail(specimen)
    override_perfusion(specimen, 0, rail_edges, True)
    specimen.project.configure(trace=vt.TraceSettings(threshold=0.6))
    vt.extract_tiles(specimen)
    measurements = measurer().graph_measurements
    assert measurements.summary["perfused_length_fraction"] == pytest.approx(360 / 520, abs=0.02)
    assert measurements.segments["overruled"].sum() == 3

    override_perfusion(specimen, 0, rail_edges, None)
    assert measure_summary(measurer)["perfused_length_fraction"] == pytest.approx(180 / 520, abs=0.02)


def test_override_perfusion_part_of_segment_applies_to_only_that_segment(tmp_path):
    specimen = extract_perfused_ladder(tmp_path)
    rail_edges = select_unperfused_rail(specimen)
    is_selected = (np.abs(rail_edges.positions[..., 2] - 85) < 21).all(axis=1)  # half of a segment of 80 µm
    override_perfusion(specimen, 0, rail_edges[is_selected], True)
    segments = SpecimenMeasurer(specimen)().graph_measurements.segments
    assert list(segments["length_um"][segments["overruled"]]) == pytest.approx([80], abs=4)


def test_measurer_region_setting_selects_tumour_outline_or_stack(tmp_path):
    attenuation = np.geomspace(1, 0.35, 16)[:, None, None]
    tumour_intensity = (np.arange(256) < 128) * attenuation * ~render_mask(make_ladder_graph(), GRID)
    specimen = extract_perfused_ladder(tmp_path, tumour_intensity=tumour_intensity)
    specimen.update_record(outline=[(-0.5, -0.5), (-0.5, 255.5), (255.5, -0.5)])
    stack_volume_mm3 = np.prod(GRID.shape) * np.prod(SPACING) / 1e9
    for region, expected_fraction in {"tumour": 0.5, "drawn": 0.5, "stack": 1}.items():
        specimen.project.configure(measure=MeasureSettings(region=region, depths=(0, 75)))
        volume_mm3 = measure_summary(SpecimenMeasurer(specimen))["tissue_volume_mm3"]
        assert volume_mm3 == pytest.approx(expected_fraction * stack_volume_mm3, rel=0.04), region


def test_measurer_blank_planes_below_dense_network_are_not_tissue(tmp_path, tumour):
    image = np.random.default_rng(0).normal(20, 3, (28, 370, 370))
    image[:14] += tumour.image
    with vt.Project(tmp_path / "project") as project:
        (specimen,) = project.add(write_stack(tmp_path / "deep.tif", image.astype(np.uint16)))
        vt.extract_tiles(specimen)
        summary_row = SpecimenMeasurer(specimen)().summary_row
    assert summary_row["first_depth_um"] == 0
    assert summary_row["last_depth_um"] == 65
    assert summary_row["length_density_mm_per_mm3"] == pytest.approx(550, rel=0.15)


def test_measurer_unextracted_and_excluded_tiles_are_omitted(tmp_path, tiles):
    with vt.Project(tmp_path / "project") as project:
        project.configure(roles={"vessels": 0}, measure=ALL_PLANES_SETTINGS)
        (specimen,) = project.add(tiles)
        measurer = SpecimenMeasurer(specimen)
        with pytest.raises(vt.InputError, match="not extracted"):
            measurer()
        vt.extract_tiles(specimen, [0, 1, 2])
        first_tile_summary = measure_summary(measurer, [0])
        second_tile_summary = measure_summary(measurer, [1])
        specimen.set_review_status(2, "excluded")
        specimen.set_review_status(0, "approved")
        summary_row = measurer().summary_row
    for name in ("length_um", "tissue_volume_mm3"):
        assert summary_row[name] == pytest.approx(first_tile_summary[name] + second_tile_summary[name]), name
    assert first_tile_summary["tissue_volume_mm3"] == pytest.approx(14 * 185**2 * np.prod(SPACING) / 1e9, rel=0.02)
    assert summary_row["tiles_measured"] == 2
    assert summary_row["share_reviewed"] == 0.5


def test_write_results_special_characters_in_names_are_escaped(tmp_path):
    specimen = extract_perfused_ladder(tmp_path, "=1+1 &amp; 'b'")
    group = "@<script>$\\x$</script>"
    (tmp_path / "sheet.csv").write_text(f"file,animal,group,day\n{specimen.name},-1,{group},-2", "utf-8")
    output_directory = tmp_path / "out"
    assert write_results(specimen.project, output_directory, tmp_path / "sheet.csv") == []

    (stack_row,) = read_csv_rows(output_directory / "stacks.csv")
    (animal_row,) = read_csv_rows(output_directory / "animals.csv")
    segment_rows = read_csv_rows(output_directory / f"{specimen.name} segments.csv")
    assert len(segment_rows) == 8
    assert {row["stack"] for row in (stack_row, *segment_rows)} == {f"'{specimen.name}"}
    expected_row = {"group": f"'{group}", "animal": "'-1", "day": "-2", "model": "unet-convlstm"}
    assert {name: animal_row[name] for name in expected_row} == expected_row

    report = (output_directory / "report.html").read_text("utf-8")
    assert "<script" not in report
    assert "&lt;script&gt;" in report
    assert "=1+1 &amp;amp;" in report
    assert set(re.findall(r'(?:src|href)="(.{5})', report)) == {"data:"}
    with pytest.raises(vt.InputError, match="not empty"):
        write_results(specimen.project, output_directory)


def test_write_results_swc_types_encode_perfusion(tmp_path):
    specimen = extract_perfused_ladder(tmp_path)
    write_results(specimen.project, tmp_path / "out")
    swc_path = tmp_path / "out" / "a perfusion.swc"
    lengths_by_type = {2: 0, 3: 0}
    for section in morphio.Morphology(swc_path).iter():
        vectors_um = np.diff(section.points * SPACING[::-1], axis=0)
        lengths_by_type[int(section.type)] += np.linalg.norm(vectors_um, axis=1).sum()
    assert lengths_by_type == pytest.approx({2: 180, 3: 340}, rel=0.05)
    assert vt.read_swc(swc_path).length == pytest.approx(specimen.result().length, rel=1e-4)
