"""Simulate a fluorescence microscope: the vessels' stain, the surrounding tissue, the optics and the detector."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..graph.graph import Graph
from ..image.grid import Grid
from .distance_fields import SignedDistanceField, compute_vessel_surface
from .textures import (
    MIN_KERNEL_WEIGHT,
    generate_correlated_noise,
    generate_smooth_noise,
    render_cells,
    sample_positions,
)

MAX_SUBPLANE_STEP_UM = 2.6
MAX_SUBPLANE_COUNT = 3
MIN_TRANSMISSION = 0.2  # of the light, below a wide vessel
SHADING_SIZE_UM = 150.0
STAIN_EXTENT_WALL_WIDTHS = 5  # beyond it, the wall's brightness is negligible
NUCLEUS_SIZE_UM = 6.0
NUCLEUS_NOISE_THRESHOLD = 1.3  # standard deviations
CELL_LOG_GAINS = (-1.3, -0.4, 0.3, 1.0)  # of the four classes of endothelial cells, at a contrast of 1
CELL_BORDER_WIDTH_UM = 1.2
LEAK_DISTANCE_UM = 12.0
LEAK_FILTER_SHAPE = (1, 21, 21)
LEAK_PATCH_SIZE_UM = 60.0
MIN_AXIAL_SIGMA_UM = 0.1
TAIL_AMPLITUDE = 0.5  # of the axial blur's peak
BLUR_TRUNCATION_SIGMAS = 2.5


@dataclass(frozen=True)
class ImagingParameters:
    """The parameters of a simulated acquisition. Lengths are in µm; a typical vessel near the top has brightness 1."""

    # The stain
    wall: float = 1.0  # the wall's brightness
    lumen: float = 0.0  # the lumen's brightness
    wall_width: float = 1.2
    wall_edge: float = 1.0  # the profile's exponent: 1 is Bates' exponential, 2 a Gaussian, more a slab
    wall_inset: float = 0.0  # the wall's depth below the surface, in wall widths
    unfilled: float = 0.0  # the fraction of the vessels whose lumen is dark regardless of `lumen`
    variation: float = 0.2  # of the brightness along and between vessels, as the σ of its logarithm
    thin_dimming: float = 0.0  # the brightness is proportional to the radius to this power
    patchiness: float = 0.0
    patch_size: float = 8.0
    nuclei: float = 0.0  # the brightness of the nuclei in the wall
    cell_size: float = 20.0  # of the endothelial cells
    cell_contrast: float = 0.0  # between them, as the σ of a logarithm
    cell_borders: float = 0.0  # the additional brightness of their borders
    # The tissue
    background: float = 0.04
    mottling: float = 0.0
    mottle_size: float = 30.0
    leak: float = 0.0
    clumps: float = 0.0  # the brightness of irregular clusters of stained cells
    cell_density: float = 0.0  # per mm³
    cell_radius: float = 4.0
    cell_brightness: float = 1.0
    # The optics
    fading: float = 0.5  # the brightness at the deepest plane
    shading: float = 0.0  # nonuniform illumination across the field
    blur: float = 0.5
    axial_blur: float = 2.0
    axial_tail: float = 0.0  # the decay length of a one-sided tail of the axial blur
    absorption: float = 0.0  # per µm of blood above a point
    haze: float = 0.0  # the fraction of the light that is far out of focus
    jitter: float = 1.0  # the σ of each plane's shift, as from breathing
    # The detector
    photons: float = 12.0  # at brightness 1
    read_noise: float = 0.04
    salt_and_pepper: float = 0.001  # a fraction of the voxels
    denoising: float = 0.0  # the σ of a final smoothing, in pixels
    clip_minimum: float = -1.0
    clip_maximum: float = 4.0
    gamma: float = 1.0
    levels: float = 60.0  # gray levels at brightness 1


def simulate_image(
    rng: np.random.Generator,
    graph: Graph,
    grid: Grid,
    imaging: ImagingParameters,
    shifts: np.ndarray,
    distance_field: SignedDistanceField | None = None,
) -> np.ndarray:
    """Simulate the acquisition of a stack.

    Parameters
    ----------
    rng : Generator
        The only source of randomness.
    graph : Graph
        The vessels, in µm.
    grid : Grid
        The image's grid.
    imaging : ImagingParameters
        The stain, tissue, optics and detector.
    shifts : (Z, 2) ndarray
        Each plane's displacement in µm.
    distance_field : SignedDistanceField, optional
        The vessels' surface, instead of the graph's tubes.

    Returns
    -------
    (Z, Y, X) ndarray of uint16
    """
    subplane_count = 1
    if imaging.axial_blur > grid.spacing[0] / 5:  # the blur collects light from between the planes
        subplane_count = int(np.clip(np.ceil(grid.spacing[0] / MAX_SUBPLANE_STEP_UM), 1, MAX_SUBPLANE_COUNT))
    fine_grid = grid.rescale((subplane_count, 1, 1))
    fine_shifts = shifts.repeat(subplane_count, axis=0)
    stain, distance = _render_stain(rng, graph, fine_grid, imaging, fine_shifts, distance_field)
    if imaging.absorption:
        blood_depth_um = np.cumsum(distance < 0, axis=0, dtype=np.float32) * np.float32(fine_grid.spacing[0])
        stain *= np.exp(-imaging.absorption * blood_depth_um).clip(MIN_TRANSMISSION)

    plane_distance = distance[subplane_count // 2 :: subplane_count]
    light = _apply_optics(stain, fine_grid, grid, imaging) + _render_tissue(rng, grid, imaging, plane_distance)
    light *= np.geomspace(1, imaging.fading, grid.shape[0], dtype=np.float32)[:, None, None]
    if imaging.shading:
        light *= np.exp(imaging.shading * generate_smooth_noise(rng, grid, SHADING_SIZE_UM))
    return _simulate_detector(rng, light, imaging)


def _render_stain(
    rng: np.random.Generator,
    graph: Graph,
    grid: Grid,
    imaging: ImagingParameters,
    shifts: np.ndarray,
    distance_field: SignedDistanceField | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the brightness of the vessels' stain, and the signed distance to their surface."""
    wall_width_um = max(imaging.wall_width, 0.5 * grid.spacing[2])
    stain_extent_um = STAIN_EXTENT_WALL_WIDTHS * wall_width_um
    max_distance_um = max(stain_extent_um, LEAK_DISTANCE_UM if imaging.leak else 0.0)
    distance, node_indices = compute_vessel_surface(graph, distance_field, grid, max_distance_um, shifts)
    stain = np.zeros(grid.shape, np.float32)
    is_stained = distance < stain_extent_um
    if not is_stained.any():
        return stain, distance

    node_brightness, is_node_filled = _sample_node_staining(rng, graph, imaging)
    stained_distance = distance[is_stained]
    stained_nodes = node_indices[is_stained]
    wall_exponent = np.abs(stained_distance / wall_width_um + imaging.wall_inset) ** imaging.wall_edge
    wall_brightness = imaging.wall * np.exp(-np.minimum(wall_exponent, 30))
    if imaging.nuclei:
        nucleus_noise = generate_smooth_noise(rng, grid, NUCLEUS_SIZE_UM)[is_stained]
        nucleus_coverage = np.clip(nucleus_noise - NUCLEUS_NOISE_THRESHOLD, 0, 0.5) * 2
        radial_profile = np.clip(2 - np.abs(stained_distance + 0.5) / 1.2, 0, 1)
        wall_brightness += imaging.nuclei * nucleus_coverage * radial_profile
    lumen_coverage = np.clip(0.5 - stained_distance / grid.spacing[2], 0, 1)
    brightness = wall_brightness + imaging.lumen * is_node_filled[stained_nodes] * lumen_coverage
    if imaging.patchiness:
        patch_shape_um = (imaging.patch_size, imaging.patch_size * rng.uniform(0.3, 1), imaging.patch_size)
        patch_noise = generate_smooth_noise(rng, grid, patch_shape_um)[is_stained]
        brightness *= np.exp(imaging.patchiness * (patch_noise.clip(-2.5, 1.5) - imaging.patchiness / 2))
    if imaging.cell_contrast or imaging.cell_borders:
        brightness *= _sample_cell_pattern(rng, grid, imaging, is_stained)
    stain[is_stained] = brightness * node_brightness[stained_nodes]
    return stain, distance


def _sample_node_staining(
    rng: np.random.Generator, graph: Graph, imaging: ImagingParameters
) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's brightness, and whether its lumen is stained."""
    vessel_indices = graph.attributes.get("vessel", np.zeros(len(graph))).astype(int)
    vessel_count = vessel_indices.max() + 1
    vessel_noise = rng.standard_normal(vessel_count)[vessel_indices]
    noise = 0.7 * vessel_noise + 0.7 * generate_correlated_noise(rng, len(graph))  # of variance about 1
    brightness = np.exp(imaging.variation * np.clip(noise, -2, 2))
    relative_radii = graph.radii / np.percentile(graph.radii, 90)
    brightness *= relative_radii.clip(0.1, 2) ** imaging.thin_dimming
    is_filled = (rng.random(vessel_count) >= imaging.unfilled)[vessel_indices]
    return brightness, is_filled


def _sample_cell_pattern(
    rng: np.random.Generator, grid: Grid, imaging: ImagingParameters, voxel_mask: np.ndarray
) -> np.ndarray:
    """Return a gain for each voxel of `voxel_mask`. The zero crossings of two noise fields are the cell borders."""
    primary_noise, secondary_noise = (generate_smooth_noise(rng, grid, imaging.cell_size)[voxel_mask] for _ in range(2))
    cell_gains = np.exp(imaging.cell_contrast * rng.permutation(CELL_LOG_GAINS))
    border_distances_um = np.minimum(np.abs(primary_noise), np.abs(secondary_noise)) * imaging.cell_size
    border_gains = imaging.cell_borders * np.exp(-(np.minimum(border_distances_um / CELL_BORDER_WIDTH_UM, 5) ** 2))
    return (
        cell_gains[2 * (primary_noise > 0) + (secondary_noise > 0)]
        * (1 + border_gains)
        / (1 + 0.3 * imaging.cell_borders)
    )


def _render_tissue(
    rng: np.random.Generator, grid: Grid, imaging: ImagingParameters, distance: np.ndarray
) -> np.ndarray:
    """Render the background, with the leaked dye and the cells where the signed `distance` is positive."""
    background = np.full(grid.shape, imaging.background, np.float32)
    if imaging.mottling:
        noise = generate_smooth_noise(rng, grid, imaging.mottle_size) + 0.4 * generate_smooth_noise(rng, grid, 4.0)
        background *= np.exp(imaging.mottling * noise)
    extravascular = np.zeros_like(background)
    if imaging.leak and distance.min() < 0:
        proximity = ndimage.uniform_filter(1 - distance.clip(0) / distance.max(), LEAK_FILTER_SHAPE)
        permeability = (generate_smooth_noise(rng, grid, LEAK_PATCH_SIZE_UM) + 0.5).clip(0, 1.5)
        extravascular += imaging.leak * proximity * permeability
    if imaging.clumps:
        noise = (
            generate_smooth_noise(rng, grid, 50.0)
            + 0.5 * generate_smooth_noise(rng, grid, 9.0)
            + 0.25 * generate_smooth_noise(rng, grid, 3.0)
        )
        clump_coverage = (3 * (noise - 0.7)).clip(0, 1)
        clump_texture = (1 + 0.25 * generate_smooth_noise(rng, grid, 6.0)).clip(0)
        extravascular += imaging.clumps * clump_coverage * clump_texture
    if imaging.cell_density:
        centers = sample_positions(rng, grid, imaging.cell_density)
        extravascular += imaging.cell_brightness * render_cells(rng, grid, centers, imaging.cell_radius)
    if not extravascular.any():
        return background
    return background + _apply_optics(extravascular * (distance > 0), grid, grid, imaging)


def _apply_optics(light: np.ndarray, light_grid: Grid, grid: Grid, imaging: ImagingParameters) -> np.ndarray:
    """Blur `light`, which is on `light_grid`, and sample it at the planes of `grid`."""
    offsets_um = np.subtract.outer(_get_plane_depths(grid), _get_plane_depths(light_grid))

    def blur_light(axial_sigma_um: float, lateral_sigma_um: float) -> np.ndarray:
        weights = np.exp(-0.5 * (offsets_um / max(axial_sigma_um, MIN_AXIAL_SIGMA_UM)) ** 2)
        if imaging.axial_tail:
            tail = TAIL_AMPLITUDE * np.exp(-np.abs(offsets_um) / imaging.axial_tail) * (offsets_um > 0)
            weights = np.maximum(weights, tail)
        weights[weights < MIN_KERNEL_WEIGHT] = 0
        planes = np.tensordot((weights / weights.sum(axis=1, keepdims=True)).astype(np.float32), light, axes=1)
        sigma_pixels = np.divide(lateral_sigma_um, grid.spacing[1:])
        return ndimage.gaussian_filter(planes, sigma_pixels, axes=(1, 2), truncate=BLUR_TRUNCATION_SIGMAS)

    focused_light = blur_light(imaging.axial_blur, imaging.blur)
    if not imaging.haze:
        return focused_light
    defocused_light = blur_light(axial_sigma_um=2 * imaging.axial_blur + 6, lateral_sigma_um=2 * imaging.blur + 2)
    return focused_light + imaging.haze * (defocused_light - focused_light)


def _get_plane_depths(grid: Grid) -> np.ndarray:
    return grid.origin[0] + grid.spacing[0] * np.arange(grid.shape[0])


def _simulate_detector(rng: np.random.Generator, light: np.ndarray, imaging: ImagingParameters) -> np.ndarray:
    """Add the detector's noise to `light`, then smooth, clip and quantize it."""
    image = (rng.poisson(light.clip(0) * imaging.photons) / imaging.photons).astype(np.float32)
    image += imaging.read_noise * rng.standard_normal(image.shape, np.float32)
    outlier_indices = rng.integers(0, image.size, int(imaging.salt_and_pepper * image.size))
    image.flat[outlier_indices] = rng.choice([0.0, imaging.clip_maximum], len(outlier_indices))
    if imaging.denoising:
        image = ndimage.gaussian_filter(image, imaging.denoising, axes=(1, 2), truncate=BLUR_TRUNCATION_SIGMAS)
    black_level = max(imaging.clip_minimum, -3 * imaging.read_noise)
    image = (image.clip(black_level, max(imaging.clip_maximum, black_level)) - black_level) ** imaging.gamma
    return (image * imaging.levels).round().clip(0, np.iinfo(np.uint16).max).astype(np.uint16)
