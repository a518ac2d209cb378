"""Vessel walls in angiograms: I2I-3D against HED-3D, 2D HED and 3D Canny, as in Merkow et al. 2016.

python benchmarks/merkow.py OUTPUT_DIRECTORY [AORTA_DIRECTORY]

The models, their checkpoints and the plot are written to OUTPUT_DIRECTORY. AORTA_DIRECTORY holds the two real aortas
of docs/benchmarks.md.
"""

import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk
from parallel_training import format_run_name, train_models
from skimage.filters import threshold_otsu
from tables import Row, average_rows, print_table

import vesseltrace as vt
from vesseltrace.graph.rasterization import compute_signed_distance
from vesseltrace.image.grid import Spacing
from vesseltrace.metrics.masks import compute_dice, dilate_mask
from vesseltrace.metrics.walls import THRESHOLDS, WallCounts, count_wall_matches, suppress_non_maxima
from vesseltrace.networks.model import Model
from vesseltrace.settings import Recipe
from vesseltrace.synthetic.angiograms import make_angiogram_phantom

STEP_COUNT = 3000
PHANTOM_COUNT = 20
MIN_VESSEL_FRACTION = 0.0025
LABEL_MARGIN_VOXELS = 5
WIDE_LABEL_MARGIN_VOXELS = 20  # as in the paper
CANNY_SIGMAS_VOXELS = (1, 2)
CANNY_LOW_THRESHOLD_FRACTION = 0.4
RECIPES = {
    "I2I-3D": Recipe("i2i-3d-small", STEP_COUNT),
    "HED-3D": Recipe("hed-3d", STEP_COUNT),
    "HED": Recipe("hed-2d", STEP_COUNT),
}
# The MR's header is in cm.
AORTA_SPACINGS_UM = {"rabbit_aorta_mr.mha": (3000.0, 390.625, 390.625), "thoracic_ct.nii.gz": (1500.0, 1500.0, 1500.0)}


class LabeledScan(NamedTuple):
    image: np.ndarray
    spacing: Spacing
    mask: np.ndarray


def compute_canny_strengths(image: np.ndarray, sigma: float) -> np.ndarray:
    """Return, for each voxel, the highest of `THRESHOLDS` at which ITK's detector marks it as an edge."""
    volume = sitk.GetImageFromArray(image.astype(np.float32))
    gradients = sitk.GetArrayFromImage(sitk.GradientMagnitude(sitk.DiscreteGaussian(volume, sigma**2)))
    max_gradient = np.percentile(gradients, 99.9)
    strengths = np.zeros(image.shape, np.float32)
    for threshold in THRESHOLDS:
        high_threshold = float(threshold**2 * max_gradient)
        low_threshold = CANNY_LOW_THRESHOLD_FRACTION * high_threshold
        edges = sitk.CannyEdgeDetection(volume, low_threshold, high_threshold, [sigma**2] * 3)
        strengths[sitk.GetArrayFromImage(edges) > 0] = threshold
    return strengths + 1e-6


def compute_otsu_masks(scan: LabeledScan, margin_voxels: float) -> dict[str, np.ndarray]:
    """Threshold a scan by its whole histogram, and by that of the voxels within `margin_voxels` of its mask."""
    near_mask = dilate_mask(scan.mask, margin_voxels)
    return {
        "Otsu's threshold": scan.image > threshold_otsu(scan.image),
        f"Otsu's threshold, within {margin_voxels:g} voxels": scan.image > threshold_otsu(scan.image[near_mask]),
    }


def compare_methods(title: str, scans: list[LabeledScan], models: dict[str, Model]) -> dict[str, list[WallCounts]]:
    """Print the wall and Dice scores of each model and baseline, and return their wall counts."""
    wall_counts: dict[str, list[WallCounts]] = defaultdict(list)
    dice_rows: dict[str, list[Row]] = defaultdict(list)
    for scan in scans:
        predicted_masks = compute_otsu_masks(scan, WIDE_LABEL_MARGIN_VOXELS)
        for name, model in models.items():
            extraction = vt.extract(scan.image, scan.spacing, model)
            predicted_masks[name] = extraction.vessel[:] > 0.5
            wall_counts[name].append(count_wall_matches(suppress_non_maxima(extraction.wall[:]), scan.mask))
        for sigma in CANNY_SIGMAS_VOXELS:
            strengths = compute_canny_strengths(scan.image, sigma)
            wall_counts[f"3D Canny, σ {sigma}"].append(count_wall_matches(strengths, scan.mask))
        scored_masks = {
            f"Dice, {margin} voxels": dilate_mask(scan.mask, margin)
            for margin in (WIDE_LABEL_MARGIN_VOXELS, LABEL_MARGIN_VOXELS)
        }
        for name, predicted in predicted_masks.items():
            row = {column: compute_dice(predicted & is_scored, scan.mask) for column, is_scored in scored_masks.items()}
            dice_rows[name].append(row)
    rows = {name: vt.wall_scores(counts) for name, counts in wall_counts.items()}
    for name, method_rows in dice_rows.items():
        rows[name] = rows.get(name, {}) | average_rows(method_rows)
    print_table(title, rows)
    return wall_counts


def make_synthetic_scans() -> list[LabeledScan]:
    scans = []
    for phantom in map(make_angiogram_phantom, range(PHANTOM_COUNT)):
        mask = compute_signed_distance(phantom.vessels, phantom.grid, 1.0).distance < 0
        if mask.mean() > MIN_VESSEL_FRACTION:
            scans.append(LabeledScan(phantom.image, phantom.grid.spacing, mask))
    return scans


def read_labeled_scan(path: Path, spacing: Spacing) -> LabeledScan:
    """Read NAME.EXTENSION and NAME.mask.EXTENSION."""
    mask_path = path.with_name(path.name.replace(".", ".mask.", 1))
    return LabeledScan(vt.open_stack(path).channel()[:], spacing, vt.open_stack(mask_path).channel()[:] > 0)


def run_benchmark(output_directory: Path, aorta_directory: Path | None = None) -> None:
    models = {format_run_name(name, model): model for name, model in train_models(RECIPES, output_directory).items()}
    models |= {f"bundled {name}": vt.load_model(name) for name in ("i2i-3d", "unet-convlstm")}
    scans = make_synthetic_scans()
    wall_counts = compare_methods(f"{len(scans)} synthetic angiograms", scans, models)
    vt.plot_walls(wall_counts, output_directory / "walls.png")
    if aorta_directory:
        for name, spacing in AORTA_SPACINGS_UM.items():
            compare_methods(name, [read_labeled_scan(aorta_directory / name, spacing)], models)


if __name__ == "__main__":
    run_benchmark(*map(Path, sys.argv[1:]))
