"""The conversion of labels to regions and targets. No network is trained."""

import numpy as np
import pytest
from helpers.shapes import SPACING, make_ladder_graph, make_polyline, render_image, render_mask, write_stack

import vesseltrace as vt
from vesseltrace.image.grid import Grid
from vesseltrace.image.labels import BACKGROUND, CENTERLINE, VESSEL
from vesseltrace.training.annotation import convert_mask_to_labels
from vesseltrace.training.datasets import read_labeled_directory
from vesseltrace.training.fine_tuning.dataset import AnnotationDataset
from vesseltrace.training.fine_tuning.labeled_regions import (
    NEGATIVE,
    POSITIVE,
    USER_LABELED,
    find_labeled_regions,
    select_validation_regions,
)
from vesseltrace.training.fine_tuning.targets import compute_label_targets
from vesseltrace.training.fine_tuning.validation import compare_validation_scores

GRID = Grid((16, 256, 256), SPACING)
ZOOM = (2, 0.5, 0.5)
NOISE_IMAGE = np.random.default_rng(0).random(GRID.shape, np.float32)


def paint_squares(square_count):
    """Return labels with separate squares, alternately of vessel and background."""
    labels = np.zeros(GRID.shape, np.uint8)
    for index in range(square_count):
        y, x = (10 + 40 * position for position in divmod(index, 6))
        labels[8, y : y + 12, x : x + 12] = BACKGROUND if index % 2 else VESSEL
    return labels


def make_annotation(labels=None, **options):
    return vt.Annotation(NOISE_IMAGE, SPACING, labels, **options)


def find_regions(annotation):
    return find_labeled_regions(annotation, 0, GRID)


def get_corners(labeled_regions):
    return {(labeled_region.region[1].start, labeled_region.region[2].start) for labeled_region in labeled_regions}


def compute_targets_at(annotation, *position_um):
    index = GRID.rescale(ZOOM).to_index(np.array(position_um)).round().astype(int)
    return compute_label_targets(annotation, GRID, ZOOM)[:, *index]


def test_find_labeled_regions_gives_one_region_per_stroke():
    label_flags = [region.label_flags for region in find_regions(make_annotation(paint_squares(2)))]
    assert label_flags == [POSITIVE | USER_LABELED, NEGATIVE | USER_LABELED]


def test_find_labeled_regions_splits_a_painted_plane():
    labels = np.zeros(GRID.shape, np.uint8)
    labels[3] = BACKGROUND
    assert len(find_regions(make_annotation(labels))) == 16


def test_label_targets_of_unpainted_voxels_and_planes_are_nan():
    vessel, centerline, wall, _ = compute_label_targets(make_annotation(paint_squares(2)), GRID, ZOOM)
    square_voxel_count = 2 * 36
    assert (vessel[16:18, 5:11, 5:11] == 1).all()
    assert (vessel[16:18, 5:11, 25:31] == 0).all()
    assert np.isfinite(vessel).sum() == 2 * square_voxel_count
    assert np.isfinite(centerline).sum() == square_voxel_count
    assert np.isnan(wall).all()


def test_label_targets_of_painted_centerline_form_a_ridge():
    labels = np.zeros(GRID.shape, np.uint8)
    labels[8, 100:102, 20:200] = CENTERLINE
    profile = compute_label_targets(make_annotation(labels), GRID, ZOOM)[1, 16, 47:54, 50]
    assert np.nanargmax(profile) == 3
    assert profile[3] == 1
    assert profile[1] < 0.4
    assert np.isnan(profile[0])


def test_label_targets_of_traced_and_deleted_vessels_are_one_and_zero():
    traced_graph, false_vessel, moved_vessel = (make_polyline((40, y, 20), (40, y, 180)) for y in (40, 100, 160))
    deleted_graph = vt.Graph.union([false_vessel, moved_vessel.translate((0, 1, 0))])
    annotation = make_annotation(traced=traced_graph, found=moved_vessel, deleted=deleted_graph)
    assert compute_targets_at(annotation, 40, 40, 100)[:2] == pytest.approx([1, 1], abs=0.2)
    assert compute_targets_at(annotation, 40, 100, 100)[:2] == pytest.approx([0, 0])
    assert np.isnan(compute_targets_at(annotation, 40, 161, 100)).all()
    assert np.isnan(compute_targets_at(annotation, 40, 70, 100)).all()


def test_complete_annotation_of_extracted_vessels_has_dense_targets_but_no_validation():
    annotation = make_annotation(found=make_ladder_graph(), complete=True)
    regions = find_regions(annotation)
    assert np.isfinite(compute_label_targets(annotation, GRID, ZOOM)[1]).all()
    assert compute_targets_at(annotation, 40, 60, 100)[0] == 1
    assert compute_targets_at(annotation, 40, 100, 100)[0] == 0
    assert regions
    assert not select_validation_regions(regions, ())


def test_select_validation_regions_excludes_model_generated_labels():
    labels = paint_squares(30)
    assert len(select_validation_regions(find_regions(make_annotation(labels)), ())) == 4
    assert not select_validation_regions(find_regions(make_annotation(labels, filled=labels > 0)), ())


def test_select_validation_regions_after_more_labels_excludes_learned_regions():
    first_regions = find_regions(make_annotation(paint_squares(14)))
    first_validation_regions = select_validation_regions(first_regions, ())
    learned_regions = [region for region in first_regions if region not in first_validation_regions]
    later_regions = find_regions(make_annotation(paint_squares(36)))
    validation_regions = select_validation_regions(later_regions, {region.key for region in learned_regions})
    assert validation_regions
    assert get_corners(validation_regions).isdisjoint(get_corners(learned_regions))


def test_sample_batch_does_not_depend_on_validation_labels():
    model = vt.load_model("unet-convlstm")
    labels = paint_squares(30)
    regions = find_regions(make_annotation(labels))
    validation_regions = select_validation_regions(regions, ())
    swapped_labels = labels.copy()
    for labeled_region in validation_regions:
        swapped_labels[labeled_region.region] = np.choose(labels[labeled_region.region], (0, BACKGROUND, VESSEL))
    dataset = AnnotationDataset([make_annotation(labels)], regions, validation_regions)
    swapped_dataset = AnnotationDataset([make_annotation(swapped_labels)], regions, validation_regions)
    for seed in range(10):
        _, targets = dataset.sample_batch(model, np.random.default_rng(seed))
        _, swapped_targets = swapped_dataset.sample_batch(model, np.random.default_rng(seed))
        assert targets.isfinite().any()
        assert np.array_equal(targets, swapped_targets, equal_nan=True)


@pytest.mark.parametrize(
    ("counts_after", "verdict"),
    [
        ([(90, 10)] * 6, "better"),
        ([(70, 30)] * 6, "not better"),
        ([(50, 50)] * 6, "not better"),
        ([(100, 0), (50, 50)] * 3, "too few labels"),
    ],
)
def test_compare_validation_scores_is_better_only_for_consistent_gain(counts_after, verdict):
    assert compare_validation_scores(np.array([(70, 30)] * 6), np.array(counts_after)).verdict == verdict


@pytest.mark.parametrize("mask_values", [(0, 1), (0, 255), (0, 3, 7), (False, True), (0.1, 0.9)])
def test_convert_mask_to_labels_maps_lowest_value_to_background(mask_values):
    assert convert_mask_to_labels(np.array([[mask_values]]))[0, 0].tolist() == [BACKGROUND] + [VESSEL] * (
        len(mask_values) - 1
    )


@pytest.mark.parametrize(
    ("image_name", "mask_name"),
    [("a.tif", "a.mask.tif"), ("Tumör 1.ome.tif", "TUMÖR 1_Mask.TIFF"), ("a.b image.tif", "a.b mask.ome.tif")],
)
def test_read_labeled_directory_pairs_images_with_masks_and_swc_files(tmp_path, image_name, mask_name):
    graph = make_ladder_graph()
    mask = render_mask(graph, GRID)
    write_stack(tmp_path / image_name, render_image(graph))
    write_stack(tmp_path / mask_name, mask.astype(np.uint8))
    for name in ("unlabeled.tif", "z.tif"):
        write_stack(tmp_path / name, NOISE_IMAGE)
    vt.write_swc(graph, tmp_path / "z.SWC", "voxel", SPACING)
    (tmp_path / "notes.txt").write_text("hello")
    mask_annotation, swc_annotation = read_labeled_directory(tmp_path)
    assert np.array_equal(mask_annotation.labels[:] == VESSEL, mask)
    assert mask_annotation.spacing == SPACING
    assert swc_annotation.complete
    assert swc_annotation.traced.length == pytest.approx(520, rel=1e-3)


def test_read_labeled_directory_mask_without_image_raises_with_its_name(tmp_path):
    write_stack(tmp_path / "a.mask.tif", paint_squares(2))
    with pytest.raises(vt.InputError, match=r"a\.mask\.tif has no image"):
        read_labeled_directory(tmp_path)
