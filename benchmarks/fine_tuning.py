"""One minute of fine-tuning, scored on planes that have no labels. This requires scikit-learn.

python benchmarks/fine_tuning.py strokes                  twenty strokes, on contrasts that the bundled model fails on
python benchmarks/fine_tuning.py planes DATA_DIRECTORY    two planes of each real validation stack
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tifffile
from scipy import ndimage
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier
from tables import Row, print_table
from validation import STACK_SPACINGS, read_mask

import vesseltrace as vt
from vesseltrace.graph.rasterization import compute_signed_distance
from vesseltrace.metrics.centerlines import score_centerlines
from vesseltrace.metrics.masks import compute_dice
from vesseltrace.synthetic.growth import GrowthParameters, grow_network
from vesseltrace.synthetic.imaging import ImagingParameters
from vesseltrace.synthetic.phantoms import Phantom, make_phantom, make_standard_phantom
from vesseltrace.synthetic.strokes import simulate_strokes

SHAPE = (32, 384, 384)
PAINTED_PLANE_INDICES = (4, 7, 10)
FIRST_SCORED_PLANE_INDEX = 14
VALIDATION_STACK_NAMES = ("poon2015_mixedSize1", "microvasc_lsfm")
BUNDLED_MODEL = "unet-convlstm"
ContrastFunction = Callable[[Phantom, np.random.Generator], np.ndarray]


def invert_image(phantom: Phantom, rng: np.random.Generator) -> np.ndarray:
    return (200 - phantom.image.astype(float)).clip(0)


def simulate_relief(phantom: Phantom, rng: np.random.Generator) -> np.ndarray:
    """Illuminate from one side, as in differential interference contrast."""
    smoothed = ndimage.gaussian_filter(phantom.image.astype(float), (0, 1.5, 1.5))
    return 100 + 3 * (np.gradient(smoothed, axis=1) + np.gradient(smoothed, axis=2)) + rng.normal(0, 4, SHAPE)


def simulate_speckle(phantom: Phantom, rng: np.random.Generator) -> np.ndarray:
    """Give the vessels more variance than the tissue, at the same mean."""
    noise = ndimage.gaussian_filter(rng.normal(size=SHAPE), (0, 0.7, 0.7))
    is_vessel = compute_signed_distance(phantom.vessels, phantom.grid, 1).distance < 0
    return 100 + noise * np.where(is_vessel, 60, 20)


def add_fibers(phantom: Phantom, rng: np.random.Generator) -> np.ndarray:
    """Add bright fibers that are not vessels."""
    fibers = grow_network(rng, phantom.grid.bounds, GrowthParameters(min_radius=2, max_radius=4, density=1200))
    fiber_image = make_phantom(rng, phantom.grid, fibers, ImagingParameters(wall=0, lumen=1.2)).image
    return phantom.image + fiber_image.astype(float)


# With the phantom's seed: odd seeds give filled vessels, and even ones hollow.
CONTRASTS: dict[str, tuple[ContrastFunction, int]] = {
    "dark, filled": (invert_image, 41),
    "dark, hollow": (invert_image, 42),
    "relief": (simulate_relief, 43),
    "speckle": (simulate_speckle, 45),
    "among bright fibers": (add_fibers, 44),
}


def segment_with_random_forest(image: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Apply ilastik's method, with in-plane features as it advises for such a z step."""
    features = np.stack([multiscale_basic_features(plane.astype("f4"), sigma_min=0.7, sigma_max=12) for plane in image])
    classifier = RandomForestClassifier(100, n_jobs=-1, random_state=0)
    classifier.fit(features[labels > 0], labels[labels > 0])
    probabilities = classifier.predict_proba(features.reshape(labels.size, -1))[:, 0].reshape(labels.shape)
    return ndimage.gaussian_filter(probabilities, (0.4, 1.5, 1.5)) > 0.5


def score_strokes(apply_contrast: ContrastFunction, seed: int) -> Row:
    """Fine-tune on twenty strokes, and score the planes that are far from them."""
    phantom = make_standard_phantom(seed, SHAPE)
    rng = np.random.default_rng(seed)
    spacing = phantom.grid.spacing
    image = apply_contrast(phantom, rng)
    bundled_extraction = vt.extract(image, spacing)
    labels = simulate_strokes(phantom, PAINTED_PLANE_INDICES, rng, bundled_extraction.vessel[:] > 0.5)
    model = vt.fine_tune(BUNDLED_MODEL, [vt.Annotation(image, spacing, labels)])
    graphs = {
        "bundled": bundled_extraction.graph,
        "forest": vt.trace_mask(segment_with_random_forest(image, labels), spacing),
        "tuned": vt.extract(image, spacing, model).graph,
    }
    scored_box = phantom.grid.bounds
    scored_box[0, 0] = FIRST_SCORED_PLANE_INDEX * spacing[0]
    scores = {method: score_centerlines(graph, phantom.graph, box=scored_box) for method, graph in graphs.items()}
    errors = {f"{method}, µm": row["skeleton_error_um"] for method, row in scores.items()}
    return errors | {f"{method}, F1": row["f1"] for method, row in scores.items()}


def score_painted_planes(image_path: Path) -> Row:
    """Fine-tune on two planes of a real stack's mask, and score the other planes."""
    spacing = STACK_SPACINGS[image_path.stem]
    image = tifffile.imread(image_path)
    mask = read_mask(image_path.with_suffix(".mask.tif"))
    painted_indices = [len(mask) // 3, 2 * len(mask) // 3]
    labels = np.zeros(mask.shape, np.uint8)
    labels[painted_indices] = np.where(mask[painted_indices], 1, 2)
    model = vt.fine_tune(BUNDLED_MODEL, [vt.Annotation(image, spacing, labels)])
    mask_before = vt.extract(image, spacing, BUNDLED_MODEL).vessel[:] > 0.5
    mask_after = vt.extract(image, spacing, model).vessel[:] > 0.5
    plane_distances = abs(np.arange(len(mask))[:, None] - painted_indices).min(axis=1)
    is_unpainted = plane_distances > 0
    is_far = plane_distances > 2
    return {
        "Dice before": compute_dice(mask_before[is_unpainted], mask[is_unpainted]),
        "Dice after": compute_dice(mask_after[is_unpainted], mask[is_unpainted]),
        "3 or more planes away": compute_dice(mask_after[is_far], mask[is_far]),
    }


if __name__ == "__main__":
    if sys.argv[1] == "strokes":
        print_table("contrast", {name: score_strokes(*arguments) for name, arguments in CONTRASTS.items()})
    else:
        paths = [Path(sys.argv[2], "validation", f"{name}.tif") for name in VALIDATION_STACK_NAMES]
        print_table("stack", {path.stem: score_painted_planes(path) for path in paths})
