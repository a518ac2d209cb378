"""Skeleton error beside other methods. This requires kimimaro, which is GPL and therefore in no extra.

python benchmarks/baselines.py MASK_DIRECTORY [MODEL]

MASK_DIRECTORY holds the real masks of docs/benchmarks.md.
"""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import kimimaro
import numpy as np
import skan
from phantoms import RADIUS_BANDS_UM, generate_hard_phantoms, score_radius_bands
from scipy import ndimage
from skimage import filters, morphology
from tables import Row, print_table

import vesseltrace as vt
from vesseltrace.image.grid import Grid
from vesseltrace.image.resampling import resample_volume
from vesseltrace.image.volume import as_mask
from vesseltrace.synthetic.distance_fields import compute_mask_distance_field
from vesseltrace.synthetic.imaging import ImagingParameters
from vesseltrace.synthetic.phantoms import Phantom, make_phantom

MASK_SPACINGS_UM = {
    "poon2015_mixedSize1.mask.tif": (5.0, 0.994, 0.994),
    "poon2015_mixedSize2.mask.tif": (5.0, 0.994, 0.994),
    "minivess_68.mask.nii.gz": (2.0, 0.994, 0.994),
}
FRANGI_SCALES_UM = (2, 4, 8, 16)
MIN_SPUR_LENGTH_UM = 15.0
MIN_COMPONENT_VOLUME_UM3 = 1000.0
MIN_SKELETON_VOXELS = 10


def resample_isotropically(phantom: Phantom) -> tuple[np.ndarray, Grid]:
    """Median-filter the image, and resample it to the cubic voxels that thinning and Frangi's filter assume."""
    grid = phantom.grid.rescale(np.divide(phantom.grid.spacing, 1.25 * phantom.grid.mean_voxel_size))
    return resample_volume(ndimage.median_filter(phantom.image, (1, 3, 3)), phantom.grid, grid), grid


def clean_mask(mask: np.ndarray, grid: Grid) -> np.ndarray:
    """Remove small components, and fill the holes that are closed in the planes along any axis."""
    mask = morphology.remove_small_objects(mask, max_size=int(MIN_COMPONENT_VOLUME_UM3 / np.prod(grid.spacing)))
    filled = mask.copy()
    for axis in range(3):
        filled |= np.stack([ndimage.binary_fill_holes(plane) for plane in np.moveaxis(mask, axis, 0)], axis)
    return ndimage.binary_fill_holes(filled)


def segment_by_threshold(image: np.ndarray, grid: Grid) -> np.ndarray:
    smoothed = ndimage.gaussian_filter(image, 1)
    return clean_mask(smoothed > filters.threshold_otsu(smoothed), grid)


def segment_by_frangi(image: np.ndarray, grid: Grid) -> np.ndarray:
    """Run each scale on its own grid, because scikit-image's filter is not normalized across scales."""
    vesselness = np.zeros_like(image)
    for scale_um in FRANGI_SCALES_UM:
        coarse_grid = grid.rescale([min(1.3 * grid.spacing[0] / scale_um, 1)] * 3)
        coarse_image = resample_volume(image, grid, coarse_grid)
        response = filters.frangi(coarse_image, [scale_um / coarse_grid.spacing[0]], black_ridges=False)
        vesselness = np.maximum(vesselness, resample_volume(response, coarse_grid, grid))
    return clean_mask(vesselness > filters.threshold_otsu(vesselness), grid)


def trace_by_thinning(mask: np.ndarray, grid: Grid) -> vt.Graph:
    """Read scikit-image's skeleton with skan, without the short spurs."""
    skeleton_mask = morphology.skeletonize(mask)
    if skeleton_mask.sum() < MIN_SKELETON_VOXELS:
        return vt.Graph()
    skeleton = skan.Skeleton(skeleton_mask, spacing=grid.spacing)
    branches = skan.summarize(skeleton, separator="_")
    is_kept = (branches.branch_type > 1) | (branches.branch_distance > MIN_SPUR_LENGTH_UM)
    paths = map(skeleton.path, np.flatnonzero(is_kept))
    edges = np.concatenate([np.column_stack([path[:-1], path[1:]]) for path in paths])
    return vt.Graph(grid.to_position(skeleton.coordinates), np.ones(len(skeleton.coordinates)), edges)


def trace_by_kimimaro(mask: np.ndarray, grid: Grid) -> vt.Graph:
    options = {
        "scale": 1.5,
        "const": MIN_SPUR_LENGTH_UM,
        "soma_detection_threshold": np.inf,
        "soma_acceptance_threshold": np.inf,
    }
    skeletons = kimimaro.skeletonize(mask.view(np.uint8), options, grid.spacing, dust_threshold=0, progress=False)
    if not skeletons:
        return vt.Graph()
    skeleton = skeletons[1]
    return vt.Graph(skeleton.vertices + grid.origin, np.ones(len(skeleton.vertices)), skeleton.edges)


def trace_with_baselines(phantom: Phantom) -> dict[str, vt.Graph]:
    image, grid = resample_isotropically(phantom)
    mask = segment_by_threshold(image, grid)
    return {
        "threshold": trace_by_thinning(mask, grid),
        "Frangi": trace_by_thinning(segment_by_frangi(image, grid), grid),
        "kimimaro": trace_by_kimimaro(mask, grid),
    }


def render_real_masks(mask_directory: Path) -> Iterator[Phantom]:
    """Image real masks as hollow vessels. The true graph is the skeleton of the mask itself."""
    for index, (name, spacing) in enumerate(MASK_SPACINGS_UM.items()):
        mask = as_mask(vt.open_stack(mask_directory / name).channel()[:])[:]
        grid = Grid(mask.shape, spacing)
        rng = np.random.default_rng([9, index])
        graph = vt.trace_mask(mask, spacing)
        yield make_phantom(rng, grid, graph, ImagingParameters(wall=1.6), compute_mask_distance_field(mask, grid))


def compare_methods(title: str, phantoms: Iterable[Phantom], model_name: str) -> None:
    errors: dict[str, dict[str, list[float]]] = {band: defaultdict(list) for band in RADIUS_BANDS_UM}
    for phantom in phantoms:
        graphs = {"vesseltrace": vt.extract(phantom.image, phantom.grid.spacing, model_name).graph}
        for method, graph in (graphs | trace_with_baselines(phantom)).items():
            for band, scores in score_radius_bands(graph, phantom.graph).items():
                # A baseline is not penalized for a band in which it finds nothing.
                if np.isfinite(scores["skeleton_error_um"]) or method == "vesseltrace":
                    errors[band][method].append(scores["skeleton_error_um"])
    rows: dict[str, Row] = {}
    for band, band_errors in errors.items():
        if band_errors:
            rows[band] = {method: float(np.mean(values)) for method, values in band_errors.items()}
            model_error, *baseline_errors = rows[band].values()
            rows[band]["ratio to the best baseline"] = model_error / min(baseline_errors)
    print_table(title, rows)


def run_benchmark(mask_directory: str, model_name: str = "unet-convlstm") -> None:
    compare_methods("real masks, hollow", render_real_masks(Path(mask_directory)), model_name)
    compare_methods("hard phantoms", generate_hard_phantoms(), model_name)


if __name__ == "__main__":
    run_benchmark(*sys.argv[1:])
