"""Synthetic microscopy stacks and body angiograms."""

from dataclasses import replace

import numpy as np
import pytest
from helpers.shapes import SPACING, make_polyline, render_mask
from scipy import ndimage

from vesseltrace import Annotation, Graph, load_model
from vesseltrace.graph.rasterization import compute_signed_distance
from vesseltrace.image.grid import Grid
from vesseltrace.synthetic.angiograms import add_aneurysms_and_stenoses, make_angiogram_phantom, make_random_angiogram
from vesseltrace.synthetic.deformations import add_ellipticity
from vesseltrace.synthetic.imaging import ImagingParameters
from vesseltrace.synthetic.phantoms import make_hard_phantom, make_phantom, make_standard_phantom
from vesseltrace.synthetic.random_parameters import sample_imaging_parameters, with_low_photon_count
from vesseltrace.training.annotation import convert_mask_to_labels
from vesseltrace.training.mask_examples import RENDERED_MAP_WEIGHTS, RENDERED_MASK_WEIGHT, make_mask_examples


def compute_contrast(image, mask):
    return (image[mask].mean() - np.median(image)) / image.std()


def test_rasterized_tube_has_capsule_volume():
    mask = render_mask(make_polyline((20, 20, 20), (30, 50, 60), radius=8), Grid((100, 140, 160), (0.5, 0.5, 0.5)))
    assert mask.sum() / 8 == pytest.approx(np.pi * 64 * (np.sqrt(2600) + 32 / 3), rel=0.01)


def test_standard_phantom_matches_benchmark_definition():
    phantom = make_standard_phantom(100)
    graph = phantom.graph
    volume_um3 = np.ptp(phantom.grid.bounds, axis=0).prod()
    assert phantom.image.shape == (40, 512, 512)
    assert phantom.grid.spacing == SPACING
    assert graph.length / volume_um3 * 1e6 == pytest.approx(550, rel=0.05)
    assert 4 <= graph.radii.min() < 5
    assert 14 < graph.radii.max() <= 16
    assert graph.loops > 10


@pytest.mark.parametrize(
    ("imaging", "peak_offset"), [(ImagingParameters(jitter=0), 10), (ImagingParameters(wall=0, lumen=1, jitter=0), 0)]
)
def test_make_phantom_hollow_or_filled_peaks_at_wall_or_center(imaging, peak_offset):
    vessel = make_polyline((40, 50, -20), (40, 50, 200), radius=10)
    image = make_phantom(np.random.default_rng(0), Grid((17, 101, 150), (5, 1, 1)), vessel, imaging).image
    cross_section = image.mean(axis=2) - np.median(image)
    profile = cross_section[8]
    assert ndimage.center_of_mass(cross_section.clip(0) ** 2) == pytest.approx((8, 50), abs=0.3)
    assert profile[50 + peak_offset] > 0.85 * profile.max()
    assert (profile[50] < 0.2 * profile.max()) == (peak_offset > 0)


def test_hard_phantom_depends_only_on_seed():
    first_image, repeated_image, other_seed_image = (make_hard_phantom(seed, (8, 64, 64)).image for seed in (1, 1, 2))
    assert np.array_equal(first_image, repeated_image)
    assert not np.array_equal(first_image, other_seed_image)


def test_hard_phantoms_span_ranges_of_radius_and_spacing():
    phantoms = [make_hard_phantom(seed, (12, 96, 96)) for seed in range(70)]
    radii = np.concatenate([phantom.vessels.radii for phantom in phantoms])
    spacings = np.array([phantom.grid.spacing for phantom in phantoms])
    assert 1.5 <= radii.min() < 2
    assert 45 < radii.max() <= 60
    assert (spacings.min(axis=0) < (1.5, 0.6, 0.6)).all()
    assert (spacings.max(axis=0) > (6.5, 2, 2)).all()
    assert any(len(phantom.graph) == 0 for phantom in phantoms)


def test_angiogram_phantoms_have_millimeter_scale_and_bright_arteries():
    phantoms = [make_angiogram_phantom(seed, (16, 64, 64)) for seed in range(100, 112)]
    assert np.array_equal(phantoms[0].image, make_angiogram_phantom(100, (16, 64, 64)).image)
    assert {phantom.image.min() < -50 for phantom in phantoms} == {True, False}  # CT and MR
    for phantom in phantoms:
        if not phantom.graph.length:
            continue
        distance_pixels = compute_signed_distance(phantom.vessels, phantom.grid, 1e4).distance / phantom.grid.spacing[2]
        is_adjacent = (distance_pixels > 1) & (distance_pixels < 3)
        assert phantom.grid.spacing[2] >= 300
        assert phantom.graph.radii.min() > 150
        assert phantom.image[distance_pixels < 0].mean() > phantom.image[is_adjacent].mean()


def test_add_aneurysms_and_stenoses_widens_and_narrows_locally():
    tube = make_polyline((0, 0, 0), (0, 0, 4000), radius=20, step=2)
    vessel = Graph(tube.positions, tube.radii, tube.edges, {"vessel": np.zeros(len(tube))})
    radii = add_aneurysms_and_stenoses(np.random.default_rng(0), vessel).radii
    assert radii.min() < 14
    assert radii.max() > 26
    assert np.median(radii) == pytest.approx(20, rel=0.01)


def test_make_mask_examples_renders_mask_as_endothelium():
    mask = render_mask(make_polyline((30, 60, -20), (30, 60, 300), radius=14), Grid((13, 120, 256), (5, 1, 1)))
    annotation = Annotation(mask, (5, 1, 1), convert_mask_to_labels(mask))
    examples = make_mask_examples(load_model("unet-convlstm"), annotation)
    rendered_examples = [example for example in examples if example.map_weights == RENDERED_MAP_WEIGHTS]
    assert len(rendered_examples) == 2
    assert sum(example.sampling_weight for example in rendered_examples) == RENDERED_MASK_WEIGHT
    for example in rendered_examples:
        image_profile = example.image[6].float().mean(dim=1)
        *_, wall_profile, lumen_profile = example.targets[:, 12].float().mean(dim=2)
        assert example.targets[2].isfinite().all()
        assert (lumen_profile > 0.5).sum() * 2 == pytest.approx(28, abs=3)
        assert abs(wall_profile.argmax() * 2 - 60) == pytest.approx(14, abs=2)
        assert abs(image_profile.argmax() - 60) <= 16
        assert image_profile[[47, 73]].min() > image_profile[[20, 100]].max()


def test_with_low_photon_count_changes_only_the_detector():
    for rng in map(np.random.default_rng, range(20)):
        imaging = sample_imaging_parameters(rng)
        dim_imaging = with_low_photon_count(rng, imaging)
        restored_imaging = replace(
            dim_imaging, photons=imaging.photons, read_noise=imaging.read_noise, levels=imaging.levels
        )
        assert 0.8 <= dim_imaging.photons <= 4
        assert dim_imaging.levels >= dim_imaging.photons
        assert restored_imaging == imaging


@pytest.mark.parametrize("seed", range(4))
def test_add_ellipticity_remains_within_the_round_vessel(seed):
    grid = Grid((80, 80, 80), (0.5, 0.5, 0.5))
    round_vessel = make_polyline((20, 20, 0), (20, 20, 40), radius=12)
    oval_vessel = add_ellipticity(np.random.default_rng(seed), round_vessel)
    round_mask = render_mask(round_vessel, grid)
    oval_mask = render_mask(oval_vessel, grid)
    ovality = abs(oval_vessel.attributes["oval"]).mean()
    assert not (oval_mask & ~ndimage.binary_dilation(round_mask)).any()
    assert oval_mask.sum() / round_mask.sum() == pytest.approx((1 + ovality**2 / 2) / (1 + ovality) ** 2, rel=0.05)


def test_angiogram_with_dissection_dims_wide_vessels_and_keeps_radii():
    grid = Grid((24, 96, 96), (1000.0,) * 3)
    contrast_changes = []
    for seed in range(4):
        intact_phantom = make_random_angiogram(np.random.default_rng(seed), grid)
        dissected_phantom = make_random_angiogram(np.random.default_rng(seed), grid, is_dissected=True)
        assert np.array_equal(intact_phantom.vessels.radii, dissected_phantom.vessels.radii)
        is_core = compute_signed_distance(intact_phantom.vessels, grid, 1.0).distance < -6000
        if is_core.any():
            contrast_change = compute_contrast(dissected_phantom.image, is_core) - compute_contrast(
                intact_phantom.image, is_core
            )
            contrast_changes.append(contrast_change)
    assert contrast_changes
    assert max(contrast_changes) < 0
