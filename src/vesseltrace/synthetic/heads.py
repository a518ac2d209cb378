"""Seeded synthetic head angiograms: contrast-enhanced CT in Hounsfield units, and time-of-flight MR.

Lengths are in mm until the phantom is returned.
"""

import numpy as np
from scipy import ndimage

from ..graph.graph import Graph
from ..graph.rasterization import compute_signed_distance
from ..image.grid import Grid, Spacing
from .angiograms import CT_RANGE_HU
from .head_anatomy import Anatomy, blend_values, compute_coverage, make_anatomy
from .head_vessels import grow_arteries, grow_faint_vessels, grow_veins, join_graphs
from .imaging import ImagingParameters
from .phantoms import Phantom
from .random_parameters import sample_log_uniform
from .textures import generate_smooth_noise

UM_PER_MM = 1000.0
CT_PROBABILITY = 0.55
AIR_HU = -1000.0
BRAIN_HU = 38.0
SHEATH_HU = BRAIN_HU + 20
MAX_DRAWN_DISTANCE_MM = 2.0  # from a vessel's surface
MASK_BLUR_MM = 0.52  # masks of cerebral vessels include most of the partial-volume rim


def sample_head_spacing(rng: np.random.Generator) -> Spacing:
    """Sample a voxel size (z, y, x) in µm: pixels of 0.45 to 1.1 mm, in slices up to 1.7 times as thick."""
    pixel_um = rng.triangular(450, 900, 1100)
    slice_ratio = 1.0 if rng.random() < 0.6 else sample_log_uniform(rng, 0.9, 1.7)
    return pixel_um * slice_ratio, pixel_um, pixel_um


def make_head_phantom(rng: np.random.Generator, grid: Grid, is_ct: bool) -> Phantom:
    """Make an angiogram of a random part of a head.

    Parameters
    ----------
    rng : Generator
        The only source of randomness.
    grid : Grid
        The image's grid, in µm.
    is_ct : bool
        CT, whose vessels include the veins, or else time-of-flight MR, whose vessels are the arteries.

    Returns
    -------
    Phantom
        An int16 image, and its vessels in µm.
    """
    grid_mm = Grid(grid.shape, tuple(size / UM_PER_MM for size in grid.spacing))
    anatomy = make_anatomy(rng, grid_mm)
    arteries = grow_arteries(rng, anatomy)
    veins = grow_veins(rng, anatomy)
    render_image = _render_ct if is_ct else _render_mr
    image = render_image(rng, anatomy, arteries, veins)
    vessels = join_graphs([arteries, veins]) if is_ct else arteries
    vessels = vessels.replace(positions=vessels.positions * UM_PER_MM + grid.origin, radii=vessels.radii * UM_PER_MM)
    imaging = ImagingParameters(wall=0.0, lumen=1.0, blur=MASK_BLUR_MM * UM_PER_MM, axial_blur=0.0)
    return Phantom(image.round().astype(np.int16), grid, vessels, imaging, np.zeros((grid.shape[0], 2)))


def _render_ct(rng: np.random.Generator, anatomy: Anatomy, arteries: Graph, veins: Graph) -> np.ndarray:
    """Render a CT angiogram of `anatomy`, `arteries` and `veins`, in Hounsfield units."""
    grid = anatomy.grid
    muscle_hu = rng.uniform(45, 70) + rng.uniform(5, 15) * _sample_texture(rng, grid, 3, 12)
    brain_hu = BRAIN_HU + rng.uniform(-5, 10) + rng.uniform(3, 9) * _sample_texture(rng, grid, 2, 6)
    brain_hu = blend_values(brain_hu, rng.uniform(5, 30), anatomy.fluid)
    brain_hu += rng.uniform(5, 45) * anatomy.dura
    marrow_hu = sample_log_uniform(rng, 180, 900) * np.exp(
        0.25 * generate_smooth_noise(rng, grid, 1.2) + 0.25 * generate_smooth_noise(rng, grid, 12.0)
    )
    cortex_hu = rng.uniform(900, 1750) * np.exp(0.12 * generate_smooth_noise(rng, grid, 8.0))

    image = blend_values(muscle_hu, rng.uniform(-115, -60), anatomy.fat)
    image = blend_values(image, brain_hu, anatomy.brain)
    artery_hu = rng.uniform(230, 560)
    image = _add_vessels(rng, image, grid, grow_faint_vessels(rng, anatomy), rng.uniform(120, 200))
    image = blend_values(image, blend_values(cortex_hu, marrow_hu, anatomy.marrow), anatomy.bone)
    image = blend_values(image, AIR_HU, anatomy.air)
    image = _add_vessels(rng, image, grid, veins, sample_log_uniform(rng, 110, 320), sheath_value=SHEATH_HU)
    image = _add_vessels(rng, image, grid, arteries, artery_hu, thin_dimming=0.25, sheath_value=SHEATH_HU)
    image = _blur_image(rng, image, grid)
    image += sample_log_uniform(rng, 6, 24) * _sample_noise(rng, grid)
    return image.clip(*CT_RANGE_HU)


def _render_mr(rng: np.random.Generator, anatomy: Anatomy, arteries: Graph, veins: Graph) -> np.ndarray:
    """Render a time-of-flight MR magnitude image, in arbitrary units. Before the final gain, brain tissue is 1."""
    grid = anatomy.grid
    muscle = rng.uniform(0.7, 1.05) + rng.uniform(0.05, 0.18) * _sample_texture(rng, grid, 1.5, 8)
    brain = 1 + rng.uniform(0.03, 0.1) * _sample_texture(rng, grid, 3, 8)
    brain = blend_values(brain, rng.uniform(0.35, 0.75), anatomy.fluid)
    fat = rng.uniform(1.0, 2.3) * np.exp(0.12 * _sample_texture(rng, grid, 2, 15))
    marrow = rng.uniform(0.35, 1.3) * np.exp(0.25 * _sample_texture(rng, grid, 1.2, 6))

    # At an opposed-phase echo time, fat and water cancel within a voxel.
    fat_phase = -1 if rng.random() < 0.6 else 1
    image = np.abs(blend_values(muscle, fat_phase * fat, anatomy.fat))
    image = blend_values(image, brain, anatomy.brain)
    image = _add_vessels(rng, image, grid, grow_faint_vessels(rng, anatomy), rng.uniform(1.6, 2.7))
    image = blend_values(image, blend_values(rng.uniform(0.05, 0.3), marrow, anatomy.marrow), anatomy.bone)
    image *= 1 - anatomy.air
    image = _add_vessels(rng, image, grid, veins, rng.uniform(0.6, 1.35))  # saturated by the venous band
    thin_dimming = rng.uniform(0.15, 0.5)
    image = _add_vessels(
        rng,
        image,
        grid,
        arteries,
        rng.uniform(4.5, 8.5),
        thin_dimming,
        sheath_value=0.7,
        laminar_fraction=rng.uniform(0.1, 0.6),
    )
    image = _blur_image(rng, image, grid)
    image *= np.exp(rng.uniform(0.03, 0.2) * _sample_texture(rng, grid, 30, 90))  # the coil's bias field
    image *= 1 + rng.uniform(0, 0.05) * rng.standard_normal((len(image), 1, 1), np.float32)  # slab artifacts
    noise_sigma = sample_log_uniform(rng, 0.04, 0.17)
    image = np.hypot(image + noise_sigma * _sample_noise(rng, grid), noise_sigma * _sample_noise(rng, grid))
    if rng.random() < 0.08:  # the background was subtracted
        image = (image - rng.uniform(1.0, 1.4)).clip(0)
    return sample_log_uniform(rng, 60, 400) * image


def _add_vessels(
    rng: np.random.Generator,
    image: np.ndarray,
    grid: Grid,
    vessels: Graph,
    blood_value: float,
    thin_dimming: float = 0.0,
    sheath_value: float | None = None,
    laminar_fraction: float = 0.0,
) -> np.ndarray:
    """Draw `vessels` over `image`.

    Below a radius of 2 mm, `blood_value` falls as the radius to the power `thin_dimming`. A wide vessel has a sheath
    of `sheath_value` along parts of it. The signal at the wall is lower than at the center by `laminar_fraction`.
    """
    if not len(vessels):
        return image
    pixel_mm = grid.spacing[2]
    distance, node_indices = compute_signed_distance(vessels, grid, MAX_DRAWN_DISTANCE_MM)
    is_drawn = distance < MAX_DRAWN_DISTANCE_MM
    distance = distance[is_drawn]
    node_indices = node_indices[is_drawn]
    radii = vessels.radii[node_indices]
    intensities = image[is_drawn]
    if sheath_value is not None:
        max_sheath_mm = rng.uniform(-0.3, 0.9) + 0.5 * generate_smooth_noise(rng, grid, 8.0)[is_drawn]
        sheath_mm = (radii / 2).clip(max=1) * max_sheath_mm
        sheath = compute_coverage(sheath_mm.clip(max=1.4) - distance, grid) * (4 * sheath_mm).clip(0, 1)
        intensities = blend_values(intensities, sheath_value, sheath * (radii > 1))
    vessel_indices = vessels.attributes["vessel"].astype(int)
    vessel_gains = np.exp(0.12 * rng.standard_normal(vessel_indices.max() + 1).clip(-2, 2))
    blood = blood_value * vessel_gains[vessel_indices[node_indices]] * (radii / 2).clip(max=1) ** thin_dimming
    blood *= np.exp(0.08 * generate_smooth_noise(rng, grid, 8.0)[is_drawn])
    blood *= 1 - laminar_fraction * (radii / 2).clip(max=1) * (1 + distance / radii).clip(0, 1) ** 2
    # The linear edge overestimates the cross-section of a vessel that is thinner than a pixel.
    area_correction = radii**2 / (radii**2 + pixel_mm**2 / 12)
    output_image = image.copy()
    output_image[is_drawn] = blend_values(intensities, blood, area_correction * compute_coverage(-distance, grid))
    return output_image


def _blur_image(rng: np.random.Generator, image: np.ndarray, grid: Grid) -> np.ndarray:
    """Apply the scanner's point-spread function, and the averaging over a slice's thickness."""
    sigma_mm = rng.uniform(0.25, 0.55)
    slice_sigma_mm = np.hypot(sigma_mm, rng.uniform(0, 0.35) * grid.spacing[0])
    return ndimage.gaussian_filter(image, np.divide((slice_sigma_mm, sigma_mm, sigma_mm), grid.spacing), truncate=3)


def _sample_texture(rng: np.random.Generator, grid: Grid, min_size_mm: float, max_size_mm: float) -> np.ndarray:
    """Sample smooth noise of variance 1 with a random feature size."""
    return generate_smooth_noise(rng, grid, sample_log_uniform(rng, min_size_mm, max_size_mm))


def _sample_noise(rng: np.random.Generator, grid: Grid) -> np.ndarray:
    """Sample noise of variance 1 that may be correlated between adjacent voxels."""
    sigma_voxels = rng.uniform(0.1, 0.7, 3)
    noise = ndimage.gaussian_filter(rng.standard_normal(grid.shape, np.float32), sigma_voxels, radius=1)
    return noise / noise.std()
