"""Volumes, padding and the depth range, against known geometry."""

import numpy as np
import pytest
from helpers.shapes import make_ladder_graph, make_polyline, render_mask
from skimage.measure import grid_points_in_poly

import vesseltrace as vt
from vesseltrace.image.grid import Grid
from vesseltrace.measurement import distances
from vesseltrace.measurement.tissue import rasterize_outline
from vesseltrace.measurement.tumour_extent import find_tumour_cells

UNIT_SPACING = (1.0, 1.0, 1.0)


@pytest.fixture(autouse=True)
def reduced_sample_count(monkeypatch):
    monkeypatch.setattr(distances, "SAMPLE_POINT_COUNT", 500)


def make_tube(z, y, radius, length=100):
    return make_polyline((z, y, -0.5), (z, y, length - 0.5), radius=radius)


def render_noisy_image(graph, grid):
    return np.random.default_rng(0).poisson(100 + 200 * render_mask(graph, grid)).astype(np.uint16)


def test_volume_tube_inside_tissue_is_analytic():
    summary = vt.measure(make_tube(20, 20, 5), UNIT_SPACING, shape=(40, 40, 100)).summary
    assert summary["volume_um3"] == pytest.approx(np.pi * 25 * 100)
    assert summary["surface_um2"] == pytest.approx(np.pi * 10 * 100)


def test_volume_tube_on_border_is_halved():
    (row,) = vt.measure(make_tube(-0.5, 20, 10), UNIT_SPACING, shape=(40, 40, 100)).segments.to_dict("records")
    assert row["volume_um3"] == pytest.approx(np.pi * 50 * 100, rel=0.01)
    assert row["surface_um2"] == pytest.approx(np.pi * 10 * 100, rel=0.01)
    assert row["mean_diameter_um"] == pytest.approx(20)


def test_volume_adjacent_depth_ranges_sum_to_total():
    volumes = [
        vt.measure(make_tube(17, 20, 10), UNIT_SPACING, shape=(40, 40, 100), depths=depths).summary["volume_um3"]
        for depths in ((0, 19), (20, 39))
    ]
    assert sum(volumes) == pytest.approx(np.pi * 100 * 100)
    assert volumes[1] > 0.3 * sum(volumes)


@pytest.mark.parametrize("plane_thickness_um", [0.5, 20.0])
def test_volume_fraction_single_plane_is_area_fraction(plane_thickness_um):
    graph = vt.Graph.union([make_tube(0, 20, 5), make_tube(0, 49.5 - 2, 4)])
    summary = vt.measure(graph, (plane_thickness_um, 1, 1), shape=(1, 50, 100)).summary
    assert summary["volume_fraction"] == pytest.approx((10 + 6) / 50, rel=0.01)


@pytest.mark.parametrize("seed", range(6))
def test_volume_fraction_overlapping_tubes_matches_union(seed):
    rng = np.random.default_rng(seed)
    grid = Grid((20, 40, 100), UNIT_SPACING)
    tubes = [make_tube(rng.uniform(0, 19), rng.uniform(0, 39), rng.uniform(3, 8 + 5 * seed)) for _ in range(6)]
    graph = vt.Graph.union(tubes)
    volume_fraction = vt.measure(graph, UNIT_SPACING, shape=grid.shape).summary["volume_fraction"]
    assert volume_fraction <= 1
    assert volume_fraction == pytest.approx(render_mask(graph, grid).mean(), rel=0.04)


@pytest.mark.parametrize("padding_value", [0, np.nan])
@pytest.mark.parametrize("parameter", ["image", "perfusion"])
def test_measure_padded_image_matches_unpadded(padding_value, parameter):
    grid = Grid((20, 83, 97), UNIT_SPACING)
    graph = vt.Graph.union([make_tube(10, 30, 4, 97), make_polyline((10, 50, 40), (10, 82, 40), radius=4)])
    image = render_noisy_image(graph, grid)
    padded_image = np.pad(image.astype(np.float32), ((0, 0), (0, 37), (0, 34)), constant_values=padding_value)
    expected_summary = vt.measure(graph, UNIT_SPACING, **{parameter: image}).summary
    actual_summary = vt.measure(graph, UNIT_SPACING, **{parameter: padded_image}).summary
    expected_exact = {name: value for name, value in expected_summary.items() if "distance" not in name}
    assert {name: actual_summary[name] for name in expected_exact} == pytest.approx(
        expected_exact, rel=1e-5, nan_ok=True
    )
    assert actual_summary["blind_ends"] == 1
    assert actual_summary["mean_distance_to_vessel_um"] == pytest.approx(
        expected_summary["mean_distance_to_vessel_um"], rel=0.1
    )


def test_measure_background_clipped_to_zero_is_tissue():
    grid = Grid((16, 210, 210), (5, 1, 1))
    dye = render_mask(make_ladder_graph(), grid) * np.random.default_rng(0).poisson(50, grid.shape)
    summary = vt.measure(make_ladder_graph(), grid.spacing, dye).summary
    assert summary["tissue_volume_mm3"] == pytest.approx(80 * 210**2 / 1e9)
    assert summary["perfused_length_fraction"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("tube_interval_um", "axial_length_um", "expected_depth_um"), [(60, 30, 80), (10, 30, 40), (10, 60, 63)]
)
def test_measure_default_depths_trim_only_blank_planes_beyond_dense_network(
    tube_interval_um, axial_length_um, expected_depth_um
):
    grid = Grid((80, 100, 100), UNIT_SPACING)
    tubes = [make_tube(z, y, 2.2) for z in range(2, 40, 7) for y in range(5, 100, tube_interval_um)]
    image = render_noisy_image(vt.Graph.union(tubes), grid)
    axial_vessel = make_polyline((0, 50, 50), (axial_length_um, 50, 50), radius=2)
    graph = vt.Graph.union([*tubes, axial_vessel])
    summary = vt.measure(graph, UNIT_SPACING, image=image).summary
    assert summary["length_um"] == pytest.approx(graph.length)
    assert summary["tissue_volume_mm3"] == pytest.approx(expected_depth_um * 100**2 / 1e9)


@pytest.mark.parametrize("depths", [(1, 2), (500, 600)])
def test_measure_depths_without_plane_raises(depths):
    with pytest.raises(vt.InputError, match="holds no tissue"):
        vt.measure(make_tube(20, 20, 5), (5, 1, 1), shape=(10, 40, 100), depths=depths)


def test_rasterize_outline_concave_polygon_matches_point_test():
    outline = np.random.default_rng(0).uniform(-10, 70, (9, 2))
    expected_mask = grid_points_in_poly((50, 60), outline)[5:, 20:]
    assert np.array_equal(rasterize_outline(outline, slice(5, 50), slice(20, 60)), expected_mask)


def make_tumour_cell_means(tumour_side_cells):
    cell_means = np.random.default_rng(0).normal(20, 0.5, (4, 100, 100))
    cell_means[:, :tumour_side_cells, :tumour_side_cells] += 200
    return cell_means


def test_find_tumour_cells_spot_in_uniform_channel_raises():
    with pytest.raises(vt.AmbiguousInputError, match="--region stack"):
        find_tumour_cells([make_tumour_cell_means(6)], (5, 2, 2))


@pytest.mark.parametrize("tumour_side_cells", [40, 100])
def test_find_tumour_cells_large_tumour_matches_its_area(tumour_side_cells):
    (tumour_mask,) = find_tumour_cells([make_tumour_cell_means(tumour_side_cells)], (5, 2, 2))
    assert tumour_mask.mean() == pytest.approx((tumour_side_cells / 100) ** 2, rel=0.06)


CELL_Z, CELL_Y, CELL_X = np.indices((12, 60, 60))


def make_noisy_cell_means(signal, offset):
    return np.random.default_rng(0).poisson(100 * (offset + signal)) / 100


@pytest.mark.parametrize("offset", [5, 100])
@pytest.mark.parametrize(
    "relative_brightness",
    [
        0.3 ** (CELL_Z / 11),
        0.1 ** (CELL_Z / 11),
        1 - CELL_X / 150,
        1 - ((CELL_Y - 30) ** 2 + (CELL_X - 30) ** 2) / 6000,
    ],
    ids=["attenuation", "strong attenuation", "gradient", "vignetting"],
)
def test_find_tumour_cells_field_inside_tumour_is_all_tumour(relative_brightness, offset):
    (tumour_mask,) = find_tumour_cells([make_noisy_cell_means(200 * relative_brightness, offset)], (5, 2, 2))
    assert tumour_mask.all()


@pytest.mark.parametrize("brightness", [20, 200])
def test_find_tumour_cells_narrow_background_with_offset_is_excluded(brightness):
    (tumour_mask,) = find_tumour_cells([make_noisy_cell_means(brightness * (CELL_X < 51), 100)], (5, 2, 2))
    assert tumour_mask.mean() == pytest.approx(51 / 60, abs=0.02)


def test_find_tumour_cells_blank_planes_below_attenuated_tumour_are_excluded():
    signal = 200 * 0.3 ** (CELL_Z / 11) * (CELL_Z < 8)
    (tumour_mask,) = find_tumour_cells([make_noisy_cell_means(signal, 100)], (5, 2, 2))
    assert tumour_mask[:8].all()
    assert not tumour_mask[10:].any()
