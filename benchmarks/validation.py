"""Score a model on real images that no model trained on, beside a threshold, and draw every real stack's graph.

python benchmarks/validation.py DATA_DIRECTORY PICTURE_DIRECTORY [MODEL]

DATA_DIRECTORY holds validation/, labelled/ and unlabelled/. docs/benchmarks.md names their sources.
"""

import sys
from pathlib import Path

import numpy as np
import tifffile
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy import ndimage
from skimage.filters import threshold_li
from skimage.morphology import skeletonize
from tables import average_rows, print_table
from vesselnn import VOXEL_SIZES_UM

import vesseltrace as vt
from vesseltrace.image.grid import Spacing
from vesseltrace.metrics.masks import compute_dice
from vesseltrace.metrics.matching import compute_f1
from vesseltrace.networks.model import Model

# In µm. Only that of in_vitro_endothelium is in its file; the others are assumed.
STACK_SPACINGS = VOXEL_SIZES_UM | {
    "microvasc_lsfm": (1.0, 1.0, 1.0),
    "in_vitro_endothelium": (5.6, 2.486, 2.486),
    "cortex_hollow": (1.0, 0.5, 0.5),
    "liver_lightsheet": (2.0, 2.0, 2.0),
}
VESSMAP_SPACING = (5.0, 0.9, 0.9)  # the z step has no effect on a single plane
SMOOTHING_SIGMA = 1.0  # pixels
CROSS_SECTION_FRACTION = 0.08  # of the stack's height, for the thickness of the xz slab


def compute_cl_dice(predicted: np.ndarray, expected: np.ndarray) -> float:
    """Compute clDice as published (Shit et al. 2021), on scikit-image's skeletons of both masks."""
    predicted_skeleton = skeletonize(predicted.squeeze()).reshape(predicted.shape)
    expected_skeleton = skeletonize(expected.squeeze()).reshape(expected.shape)
    precision = np.count_nonzero(predicted_skeleton & expected) / max(np.count_nonzero(predicted_skeleton), 1)
    recall = np.count_nonzero(expected_skeleton & predicted) / np.count_nonzero(expected_skeleton)
    return float(compute_f1(precision, recall))


def read_mask(path: Path) -> np.ndarray:
    values = tifffile.imread(path)
    return values > values.max() / 2


def score_image(image: np.ndarray, extraction: vt.Extraction, mask_path: Path) -> dict[str, float]:
    """Score the vessel map and a Li threshold against the mask."""
    expected = read_mask(mask_path).reshape(image.shape)
    smoothed = ndimage.gaussian_filter(image.astype(np.float32), SMOOTHING_SIGMA, axes=(1, 2))
    scores = {}
    for name, predicted in (("model", extraction.vessel[:] > 0.5), ("threshold", smoothed > threshold_li(smoothed))):
        scores[f"{name}: Dice"] = compute_dice(predicted, expected)
        scores[f"{name}: clDice"] = compute_cl_dice(predicted, expected)
    return scores


def draw_graph(image: np.ndarray, spacing: Spacing, graph: vt.Graph, path: Path) -> None:
    """Save the maximum projection, and an xz slab through the center, with the graph on them."""
    depth, height, width = np.multiply(image.shape, spacing)
    figure = Figure(figsize=(10, 10 * (height + depth) / width + 0.4), layout="constrained")
    top_axes, side_axes = figure.subplots(2, height_ratios=[height, depth])
    first_row, last_row = (image.shape[1] * (0.5 + CROSS_SECTION_FRACTION * np.array([-0.5, 0.5]))).astype(int)
    edges = graph.positions[graph.edges] / spacing
    is_in_slab = ((edges[..., 1] >= first_row) & (edges[..., 1] < last_row)).all(axis=1)
    views = [
        (top_axes, image.max(axis=0), edges[..., [2, 1]], spacing[1]),
        (side_axes, image[:, first_row:last_row].max(axis=1), edges[is_in_slab][..., [2, 0]], spacing[0]),
    ]
    for axes, projection, lines, row_size in views:
        axes.imshow(np.sqrt(projection - image.min(), dtype=np.float32), cmap="gray", aspect=row_size / spacing[2])
        axes.add_collection(LineCollection(list(lines), colors="orange", linewidths=0.9), autolim=False)
        axes.set_axis_off()
    top_axes.set_title(f"{path.stem}: {graph.describe()}, mean diameter {2 * graph.radii.mean():.1f} µm")
    figure.savefig(path, dpi=100)


def run_benchmark(data_directory: Path, picture_directory: Path, model: Model) -> None:
    picture_directory.mkdir(parents=True, exist_ok=True)
    rows = {}
    for name, spacing in STACK_SPACINGS.items():
        (path,) = data_directory.glob(f"*/{name}.tif")
        image = tifffile.imread(path)
        extraction = vt.extract(image, spacing, model)
        draw_graph(image, spacing, extraction.graph, picture_directory / f"{name}.png")
        if path.parent.name == "validation":
            rows[name] = score_image(image, extraction, path.with_suffix(".mask.tif"))
    plane_scores = []
    for mask_path in sorted((data_directory / "validation" / "vessmap").glob("*.mask.tif")):
        image = tifffile.imread(mask_path.with_name(mask_path.name.replace(".mask", "")))[None]
        plane_scores.append(score_image(image, vt.extract(image, VESSMAP_SPACING, model), mask_path))
    rows[f"VessMAP, mean of {len(plane_scores)}"] = average_rows(plane_scores)
    print_table("real data", rows)


if __name__ == "__main__":
    run_benchmark(Path(sys.argv[1]), Path(sys.argv[2]), vt.load_model(sys.argv[3] if sys.argv[3:] else "unet-convlstm"))
