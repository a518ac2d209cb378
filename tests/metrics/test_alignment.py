"""Files are scored at the positions in their metadata."""

import itertools

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile

import vesseltrace as vt
from vesseltrace.io.swc import format_swc
from vesseltrace.metrics.files import Comparison

SPACING = (2.0, 1.0, 1.5)
Z, Y, X = np.indices((10, 30, 24))
MASK = ((np.hypot(2 * (Z - 3), Y - 8) < 3.5) & (X > 3) & (X < 17)).astype(np.uint8)


def make_image(mask=MASK, origin=(11, -20, 7)):
    image = sitk.GetImageFromArray(mask)
    image.SetSpacing(SPACING[::-1])
    image.SetOrigin(origin)
    return image


def score_images(directory, result_image, true_image, names=("a.nii", "b.nii"), **options):
    for image, name in zip((result_image, true_image), names, strict=True):
        sitk.WriteImage(image, directory / name)
    return Comparison(**options)(*(directory / name for name in names)).scores


@pytest.mark.parametrize(
    ("orientation", "suffix"), [("RAS", "nii"), ("SPL", "nrrd"), ("AIR", "mha"), ("LPI", "nii"), ("PSL", "nii")]
)
def test_comparison_reoriented_truth_scores_one(tmp_path, orientation, suffix):
    true_image = sitk.DICOMOrient(make_image(), orientation)
    scores = score_images(tmp_path, make_image(), true_image, ("a.nii", f"b.{suffix}"))
    assert scores["dice"] == 1
    assert scores["f1"] == 1


def test_comparison_cropped_truth_counts_vessels_outside_it(tmp_path):
    two_vessel_image = make_image(MASK | np.roll(MASK, 14, axis=1))
    cropped_image = sitk.DICOMOrient(make_image()[2:20, 3:14, 1:7], "RAS")
    assert score_images(tmp_path, two_vessel_image, cropped_image)["dice"] == pytest.approx(2 / 3)
    assert score_images(tmp_path, cropped_image, two_vessel_image)["dice"] == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("result_origin", "true_origin"),
    [((11.7, -20, 7), (11, -20, 7)), ((11, 400, 7), (11, -20, 7)), ((0, 0, 0), (3, 5, 2))],
    ids=["off lattice", "disjoint", "unset"],
)
def test_comparison_conflicting_positions_raise_unless_ignored(tmp_path, result_origin, true_origin):
    result_image = make_image(origin=result_origin)
    true_image = make_image(origin=true_origin)
    with pytest.raises(vt.InputError, match=r"a\.nii against .*b\.nii: .*--ignore-positions"):
        score_images(tmp_path, result_image, true_image)
    assert score_images(tmp_path, result_image, true_image, ignore_positions=True)["dice"] == 1


def test_comparison_identity_affine_is_compared_by_index(tmp_path):
    nibabel.save(nibabel.Nifti1Image(MASK.T, np.eye(4)), tmp_path / "a.nii")
    sitk.WriteImage(make_image(), tmp_path / "b.nii")
    assert Comparison()(tmp_path / "a.nii", tmp_path / "b.nii").scores["dice"] == 1


def test_comparison_label_images_use_separate_foregrounds(tmp_path):
    labels = 2 * MASK + 5 * np.roll(MASK, 14, axis=1)
    assert score_images(tmp_path, make_image(255 * MASK), make_image(labels), foreground="2")["dice"] == 1
    assert score_images(tmp_path, make_image(labels), make_image(MASK + 1), result_foreground="2")["dice"] == 1


@pytest.mark.parametrize("other_filename", ["stack.swc", "bare stack.swc", "bare tile.swc", "stack.tif", "tile.tif"])
def test_comparison_tile_swc_matches_either_frame(tmp_path, other_filename):
    graph = vt.trace_mask(MASK, SPACING)
    stack_graph = graph.translate(np.array([0, 40, 20]) * SPACING)
    for name, file_graph, header in (
        ("tile.swc", graph, {"origin_voxels_zyx": "0 40 20"}),
        ("stack.swc", stack_graph, {"origin_voxels_zyx": "0 0 0"}),
        ("bare stack.swc", stack_graph, {}),
        ("bare tile.swc", graph, {}),
    ):
        (tmp_path / name).write_text(format_swc(file_graph, "voxel", SPACING, header))
    tifffile.imwrite(tmp_path / "tile.tif", MASK)
    tifffile.imwrite(tmp_path / "stack.tif", np.pad(MASK, ((0, 0), (40, 0), (20, 0))))
    for paths in itertools.permutations((tmp_path / "tile.swc", tmp_path / other_filename)):
        assert Comparison(SPACING)(*paths).scores["f1"] == 1


@pytest.mark.parametrize("other_filename", ["stack.swc", "stack.tif", "tile.tif"])
def test_comparison_tile_swc_ignores_vessels_outside_its_core(tmp_path, other_filename):
    tile_mask = np.concatenate([MASK, MASK], axis=1)  # the first vessel is in the margin
    stack_mask = np.pad(tile_mask, ((0, 0), (70, 0), (0, 0)))
    core_graph = vt.trace_mask(MASK, SPACING).translate(np.array([0, 30, 0]) * SPACING)
    header = {"origin_voxels_zyx": "0 70 0", "traced_yx": "30 60 0 24"}
    (tmp_path / "tile.swc").write_text(format_swc(core_graph, "voxel", SPACING, header))
    stack_graph = vt.trace_mask(stack_mask, SPACING)
    (tmp_path / "stack.swc").write_text(format_swc(stack_graph, "voxel", SPACING, {"origin_voxels_zyx": "0 0 0"}))
    tifffile.imwrite(tmp_path / "tile.tif", tile_mask)
    tifffile.imwrite(tmp_path / "stack.tif", stack_mask)
    for paths in itertools.permutations((tmp_path / "tile.swc", tmp_path / other_filename)):
        scores = Comparison(SPACING, partial=paths[1].name == "stack.tif")(*paths).scores
        assert scores["f1"] == 1
