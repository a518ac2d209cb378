"""Seeded synthetic CT and MR angiograms: arteries with aneurysms and stenoses, among organs, lungs and bones.

They are built at a microscope's scale, for which the growth rules are tuned, and then enlarged. Until the scanner is
simulated, the intensity is 0 in air and 1 in muscle.
"""

import numpy as np
from scipy import ndimage

from ..graph.graph import Graph
from ..graph.rasterization import compute_signed_distance
from ..image.grid import Grid, Spacing
from .body_anatomy import PIXEL_UM, add_bones, compute_ramp, generate_pixel_noise, render_soft_tissue
from .deformations import add_lobes
from .growth import GrowthParameters, grow_network
from .imaging import ImagingParameters
from .phantoms import Phantom
from .random_parameters import sample_log_uniform
from .textures import generate_smooth_noise

AIR_HU = -1000
MUSCLE_HU = 45
CT_RANGE_HU = (-1024, 3071)
MAX_SUBSLICE_COUNT = 3
LESION_NODE_FRACTION = 0.01
MIN_RADIUS_PIXELS = 0.6
MAX_RADIUS_PIXELS = 30
MIN_AORTA_RADIUS_PIXELS = 5
MIN_CALCIFIED_RADIUS_PIXELS = 4
STENT_PROBABILITY = 0.4  # for a dissection in CT
FLAP_DIMMING = 0.7  # the fraction of the contrast that a dissection's flap removes


def sample_angiogram_spacing(rng: np.random.Generator) -> Spacing:
    """Sample a voxel size (z, y, x) in µm: pixels of 0.3 to 1.6 mm, most often in slices of similar thickness."""
    pixel_um = sample_log_uniform(rng, 300, 1600)
    slice_ratio = sample_log_uniform(rng, 0.9, 1.6) if rng.random() < 0.6 else sample_log_uniform(rng, 1.6, 8)
    return pixel_um * slice_ratio, pixel_um, pixel_um


def make_angiogram_phantom(seed: int, shape: tuple[int, int, int] = (48, 128, 128)) -> Phantom:
    """Make a `make_random_angiogram` with a random voxel size from `seed`."""
    rng = np.random.default_rng([5, seed])
    return make_random_angiogram(rng, Grid(shape, sample_angiogram_spacing(rng)))


def make_random_angiogram(rng: np.random.Generator, grid: Grid, is_dissected: bool = False) -> Phantom:
    """Make a CT or MR angiogram of a random part of a body.

    Parameters
    ----------
    rng : Generator
        The only source of randomness.
    grid : Grid
        The image's grid, in µm.
    is_dissected : bool, optional
        Whether the widest arteries have a dissection or a stent graft.

    Returns
    -------
    Phantom
        An int16 image, and its arteries in µm.
    """
    scale = grid.spacing[2] / PIXEL_UM
    scaled_grid = Grid(grid.shape, tuple(size / scale for size in grid.spacing))
    subslice_count = int(np.clip(round(scaled_grid.spacing[0] / PIXEL_UM), 1, MAX_SUBSLICE_COUNT))
    fine_grid = scaled_grid.rescale((subslice_count, 1, 1))
    is_ct = rng.random() < 0.5
    vessels = add_lobes(rng, _grow_arteries(rng, scaled_grid), rng.uniform(0.01, 0.12))
    vessels = add_aneurysms_and_stenoses(rng, vessels)
    blood_value = 1 + (rng.uniform(0.12, 0.6) if is_ct else sample_log_uniform(rng, 0.6, 4.5))
    body = render_soft_tissue(rng, fine_grid, blood_value, is_ct)
    body = add_bones(rng, body, fine_grid, blood_value, is_ct)
    body = _add_vessels(rng, body, fine_grid, vessels, blood_value, is_ct, is_dissected)
    slices = body.reshape(-1, subslice_count, *grid.shape[1:]).mean(axis=1)
    image = _simulate_scanner(rng, slices, scaled_grid, blood_value, is_ct)
    vessels = vessels.replace(positions=vessels.positions * scale, radii=vessels.radii * scale)
    return Phantom(image, grid, vessels, ImagingParameters(), np.zeros((grid.shape[0], 2)))


def add_aneurysms_and_stenoses(rng: np.random.Generator, graph: Graph) -> Graph:
    """Widen or narrow the vessels around about `LESION_NODE_FRACTION` of the nodes."""
    if not len(graph):
        return graph
    radii = graph.radii.copy()
    vessel_indices = graph.attributes["vessel"]
    nodes = np.arange(len(graph))
    for center_node in rng.choice(nodes, rng.binomial(len(graph), LESION_NODE_FRACTION)):
        relative_change = rng.uniform(0.3, 0.9) if rng.random() < 0.5 else -rng.uniform(0.3, 0.7)
        profile = np.exp(-0.5 * ((nodes - center_node) / rng.uniform(1.5, 5)) ** 2)
        radii *= 1 + relative_change * profile * (vessel_indices == vessel_indices[center_node])
    return graph.replace(radii=radii.clip(MIN_RADIUS_PIXELS * PIXEL_UM, MAX_RADIUS_PIXELS * PIXEL_UM))


def _grow_arteries(rng: np.random.Generator, grid: Grid) -> Graph:
    max_radius = PIXEL_UM * (rng.uniform(7, 19) if rng.random() < 0.85 else rng.uniform(2, 6))
    min_radius = PIXEL_UM * sample_log_uniform(rng, 0.7, 2)
    thin_bias = sample_log_uniform(rng, 0.5, 3)
    density = sample_log_uniform(rng, 25, 300) * (PIXEL_UM / grid.spacing[0]) ** 0.5
    has_vessels = rng.random() > 0.03
    growth = GrowthParameters(
        min_radius=min_radius,
        max_radius=max_radius,
        thin_bias=thin_bias,
        density=density if has_vessels else 0,
        curvature=sample_log_uniform(rng, 0.4, 1.6),
        flatness=rng.uniform(-1.5, 0.3),  # the great vessels run along the body
        gap=rng.uniform(0.5, 6),
        branching_fraction=rng.uniform(0.4, 0.9),
        joining_fraction=0.1,
        segment_length=sample_log_uniform(rng, 150, 500),
    )
    return grow_network(rng, grid.bounds, growth)


def _add_vessels(
    rng: np.random.Generator,
    body: np.ndarray,
    grid: Grid,
    vessels: Graph,
    blood_value: float,
    is_ct: bool,
    is_dissected: bool,
) -> np.ndarray:
    """Render `vessels` over `body`. The local `depth` and `radii` are in pixels."""
    if not len(vessels):
        return body
    distance, node_indices = compute_signed_distance(vessels, grid, 8 * PIXEL_UM)
    depth = -distance / PIXEL_UM
    radii = vessels.radii.astype(np.float32)[node_indices] / PIXEL_UM

    # The wall, and the fat or clot around it, separate a vessel from adjacent tissue.
    sheath_width = (rng.uniform(0.03, 0.25) * radii * (1 + 0.8 * generate_pixel_noise(rng, grid, 10))).clip(0, 3)
    sheath_value = rng.uniform(0.85 if is_ct else 0.3, 1.0)
    body = body + (sheath_value - body) * compute_ramp(depth + sheath_width) * (sheath_width > 0.3)

    vessel_indices = vessels.attributes["vessel"].astype(int)
    vessel_gains = np.exp(rng.uniform(0, 0.4) * rng.standard_normal(vessel_indices.max() + 1).clip(-1.5, 2))
    flow_sigma = sample_log_uniform(rng, 0.02, 0.3)
    flow_gain = np.exp(flow_sigma * generate_pixel_noise(rng, grid, sample_log_uniform(rng, 6, 30)))
    if is_dissected:
        if is_ct and rng.random() < STENT_PROBABILITY:
            aorta_contrast = _sample_stent_contrast(rng, grid, depth, radii)
        else:
            aorta_contrast = _sample_dissection_contrast(rng, grid)
        flow_gain *= np.where(radii > MIN_AORTA_RADIUS_PIXELS, aorta_contrast, 1)
    lumen_value = 1 + (blood_value - 1) * vessel_gains[vessel_indices][node_indices] * flow_gain
    body += (lumen_value - body) * compute_ramp(depth)

    if is_ct and rng.random() < 0.5:  # calcified plaque, or a stent
        plaque_noise = generate_pixel_noise(rng, grid, rng.uniform(1.2, 4))
        plaque_coverage = compute_ramp(plaque_noise - rng.uniform(0.5, 1.8), slope=3)
        wall_coverage = compute_ramp(1 - np.abs(depth - rng.uniform(0, 1.5)))
        is_calcified = (generate_pixel_noise(rng, grid, 40) > 0) & (radii > MIN_CALCIFIED_RADIUS_PIXELS)
        body += rng.uniform(0.5, 2.5) * plaque_coverage * (wall_coverage * is_calcified)
    return body


def _sample_dissection_contrast(rng: np.random.Generator, grid: Grid) -> np.ndarray:
    """Sample the contrast of a dissected vessel, relative to blood. The flap and the false lumen have less contrast."""
    size_pixels = rng.uniform(8, 18)
    feature_size = (4 * size_pixels * PIXEL_UM, size_pixels * PIXEL_UM, size_pixels * PIXEL_UM)
    false_lumen_depth = size_pixels * generate_smooth_noise(rng, grid, feature_size)
    flap_coverage = compute_ramp(rng.uniform(0.2, 1) - np.abs(false_lumen_depth))
    filling = 1 - _sample_filling_deficit(rng, grid) * compute_ramp(false_lumen_depth)
    return filling * (1 - FLAP_DIMMING * flap_coverage)


def _sample_stent_contrast(rng: np.random.Generator, grid: Grid, depth: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Sample the contrast of an eccentric stent graft, relative to blood. `depth` and `radii` are in pixels."""
    sac_thickness = radii * (rng.uniform(0, 0.25) + 0.25 * generate_pixel_noise(rng, grid, 22)).clip(0, 0.65)
    stent_depth = depth - sac_thickness
    stent_coverage = compute_ramp(1 - np.abs(stent_depth - 0.5))
    strut_coverage = stent_coverage * compute_ramp(generate_pixel_noise(rng, grid, 1.5) - 0.3, slope=3)
    return 1 - _sample_filling_deficit(rng, grid) * compute_ramp(-stent_depth) + rng.uniform(1, 5) * strut_coverage


def _sample_filling_deficit(rng: np.random.Generator, grid: Grid) -> np.ndarray:
    """Sample the fractional contrast reduction in a false lumen. A value near 1 represents thrombosis."""
    return (rng.uniform(0.15, 0.85) + 0.2 * generate_pixel_noise(rng, grid, 14)).clip(0, 0.95)


def _simulate_scanner(
    rng: np.random.Generator, body: np.ndarray, grid: Grid, blood_value: float, is_ct: bool
) -> np.ndarray:
    """Blur `body` and add noise; return int16 Hounsfield units for CT, or an MR magnitude image."""
    sigma_voxels = rng.uniform(0.2, 0.9) * PIXEL_UM / np.array(grid.spacing)
    image = ndimage.gaussian_filter(body.astype(np.float32), sigma_voxels)
    contrast = blood_value - 1
    noise = ndimage.gaussian_filter(rng.standard_normal((2, *grid.shape), np.float32), rng.uniform(0, 0.7), axes=(2, 3))
    noise_to_contrast = sample_log_uniform(rng, 0.02, 0.15) if is_ct else sample_log_uniform(rng, 0.04, 0.25)
    noise *= contrast * noise_to_contrast / noise.std()
    if is_ct:
        return (AIR_HU + (MUSCLE_HU - AIR_HU) * (image + noise[0])).round().clip(*CT_RANGE_HU).astype(np.int16)
    bias_field = np.exp(rng.uniform(0.03, 0.35) * generate_pixel_noise(rng, grid, sample_log_uniform(rng, 50, 150)))
    image = np.hypot(image * bias_field + noise[0], noise[1])
    if rng.random() < 0.15:  # the background was subtracted or masked
        image = (image - 1 - rng.uniform(0, 0.3) * contrast).clip(0)
    return (image * sample_log_uniform(rng, 100, 1000) / blood_value).round().astype(np.int16)
