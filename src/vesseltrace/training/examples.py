"""Training examples from phantoms: a network's input, and its target maps."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..graph.graph import Graph
from ..graph.rasterization import render_centerline_ridge
from ..image.grid import Grid
from ..image.intensity import estimate_intensity_range
from ..image.resampling import resample_volume
from ..networks.model import Model
from ..networks.preprocessing import normalize_intensity, select_intensity_range
from ..synthetic.distance_fields import compute_vessel_surface
from ..synthetic.phantoms import Phantom

STORED_INTENSITY_RANGE = (-10, 100)  # of an example's image, which is float16
MAX_SURFACE_DISTANCE_PIXELS = 3
MIN_SIGMA_VOXELS = 0.7  # of the wall and centerline targets, so that they never fall between voxels
CENTERLINE_SIGMA_OFFSET_UM = 0.7
CENTERLINE_SIGMA_RADII = 0.28
MAX_WALL_DISTANCE_SIGMAS = 6

# A model of the outline that annotators draw around a vessel that is filled with dye.
MIN_FILLED_LUMEN_BRIGHTNESS = 0.5
MAX_SHARP_AXIAL_BLUR_UM = 1.8  # up to these blurs, the outline is the true surface
MAX_SHARP_LATERAL_BLUR_UM = 0.3
LATERAL_BLUR_MARGIN_RATIO = 1.2
GLOW_MARGIN_RATIO = 0.15
GLOW_MARGIN_RATIO_PER_UM = 0.015  # of the radius
GLOW_AXIAL_MARGIN_RATIO = 1.6
MAX_OUTLINE_MARGIN_PIXELS = 2.4


@dataclass(frozen=True)
class Example:
    """An image with its targets, from which training crops are cut."""

    image: Tensor  # (Z, Y, X) on the model's input grid, about 0 to 1
    targets: Tensor  # (maps, Z', Y', X') on its output grid; NaN where unknown
    map_weights: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0)  # each map's weight in the loss
    is_real: bool = False  # a real example is reused many times, so it is augmented more strongly
    sampling_weight: float = 1.0  # its relative frequency among the real examples

    def to(self, device: torch.device) -> "Example":
        """Return the example with its tensors on `device`."""
        return replace(self, image=self.image.to(device), targets=self.targets.to(device))


def make_phantom_example(model: Model, phantom: Phantom) -> Example:
    """Make an example from a phantom. The centerline target ignores the motion of its planes."""
    grid = model.get_output_grid(phantom.grid)
    shifts = resample_volume(phantom.shifts[..., None], _make_shift_grid(phantom.grid), _make_shift_grid(grid))[..., 0]
    max_distance_um = MAX_SURFACE_DISTANCE_PIXELS * grid.spacing[2]
    distance, node_indices = compute_vessel_surface(
        phantom.vessels, phantom.distance_field, grid, max_distance_um, shifts
    )
    radii = np.append(phantom.vessels.radii, 0).astype(np.float32)[node_indices]
    vessel = _compute_coverage(_compute_outline_distance(distance, radii, grid, phantom), grid)
    centerline = compute_centerline_target(phantom.vessels, grid)
    targets = np.stack([vessel, centerline, compute_wall_target(distance, grid), _compute_coverage(distance, grid)])
    return Example(make_network_input(model, phantom.image, phantom.grid), torch.from_numpy(targets).half())


def make_projection_example(model: Model, phantom: Phantom, use_maximum: bool) -> Example:
    """Make a single-plane example from the maximum or mean projection of a phantom whose planes do not move."""
    grid = model.get_output_grid(phantom.grid)
    max_distance_um = MAX_SURFACE_DISTANCE_PIXELS * grid.spacing[2]
    distance = compute_vessel_surface(phantom.vessels, None, grid, max_distance_um, None).distance.min(axis=0)
    # A projection shows the outer edge of the stain.
    wall_width_um = phantom.imaging.wall_width if phantom.imaging.wall else 0.0
    vessel = _compute_coverage(distance - 0.5 * (wall_width_um + phantom.imaging.blur), grid)
    centerline = compute_centerline_target(phantom.vessels, grid).max(axis=0)
    targets = np.stack([vessel, centerline, compute_wall_target(distance, grid), _compute_coverage(distance, grid)])
    projection = phantom.image.max(axis=0) if use_maximum else phantom.image.mean(axis=0, dtype=np.float32)
    plane_grid = make_projection_grid(model, phantom.grid)
    target_planes = targets[:, None].repeat(model.get_output_grid(plane_grid).shape[0], axis=1)
    return Example(make_network_input(model, projection[None], plane_grid), torch.from_numpy(target_planes).half())


def make_projection_grid(model: Model, grid: Grid) -> Grid:
    """Return the single-plane grid of a projection along z, with a z step that the model does not resample."""
    return Grid((1, *grid.shape[1:]), (model.card.z_step_um[1], *grid.spacing[1:]))


def make_network_input(model: Model, image: np.ndarray, grid: Grid) -> Tensor:
    """Convert a (Z, Y, X) image on `grid` to normalized float16 intensities on the model's input grid."""
    intensity_range = select_intensity_range(model.card, grid, estimate_intensity_range(image))
    return (
        normalize_intensity(image, grid, model.get_input_grid(grid), intensity_range)
        .clamp_(*STORED_INTENSITY_RANGE)
        .half()
    )


def compute_centerline_target(graph: Graph, grid: Grid) -> np.ndarray:
    """Render a (Z, Y, X) Gaussian ridge along the centerlines, narrow enough to separate touching vessels."""
    half_heights = graph.radii / graph.attributes.get("aspect", 1)
    half_axes = np.column_stack([half_heights, graph.radii, graph.radii])
    sigmas_um = CENTERLINE_SIGMA_OFFSET_UM + CENTERLINE_SIGMA_RADII * half_axes
    return render_centerline_ridge(graph, grid, np.maximum(sigmas_um, MIN_SIGMA_VOXELS * np.array(grid.spacing)))


def compute_wall_target(distance: np.ndarray, grid: Grid) -> np.ndarray:
    """Convert the signed `distance` to the vessels' surface, in µm, to a Gaussian that peaks at the surface."""
    distance_sigmas = distance / (MIN_SIGMA_VOXELS * grid.spacing[2])
    return np.exp(-0.5 * distance_sigmas.clip(-MAX_WALL_DISTANCE_SIGMAS, MAX_WALL_DISTANCE_SIGMAS) ** 2)


def _make_shift_grid(grid: Grid) -> Grid:
    """Return the grid on which (Z, 2, 1) plane shifts are interpolated along z."""
    return Grid((grid.shape[0], 2, 1), (grid.spacing[0], 1, 1), (grid.origin[0], 0, 0))


def _compute_coverage(distance: np.ndarray, grid: Grid) -> np.ndarray:
    """Convert a signed distance in µm to the fraction of each voxel that is inside the surface."""
    return (0.5 - distance / grid.spacing[2]).clip(0, 1)


def _compute_outline_distance(distance: np.ndarray, radii: np.ndarray, grid: Grid, phantom: Phantom) -> np.ndarray:
    """Return the signed distance to a simulated manual outline, which includes a dye's out-of-focus fluorescence."""
    imaging = phantom.imaging
    if imaging.lumen < MIN_FILLED_LUMEN_BRIGHTNESS or imaging.unfilled or phantom.distance_field:
        return distance
    defocus_um = max(imaging.axial_blur * (1 + imaging.haze) - MAX_SHARP_AXIAL_BLUR_UM, 0)
    blur_um = np.hypot(imaging.blur, imaging.denoising * phantom.grid.spacing[2])
    blur_margin_um = np.hypot(radii, LATERAL_BLUR_MARGIN_RATIO * max(blur_um - MAX_SHARP_LATERAL_BLUR_UM, 0)) - radii
    defocus_margin_um = defocus_um * (GLOW_MARGIN_RATIO + GLOW_MARGIN_RATIO_PER_UM * radii)
    distance = distance - np.minimum(blur_margin_um + defocus_margin_um, MAX_OUTLINE_MARGIN_PIXELS * grid.spacing[2])
    # Dilate along z by a fractional number of planes.
    plane_count, plane_fraction = divmod(GLOW_AXIAL_MARGIN_RATIO * defocus_um / grid.spacing[0], 1)
    floor_dilation = ndimage.minimum_filter1d(distance, 2 * int(plane_count) + 1, axis=0)
    ceiling_dilation = ndimage.minimum_filter1d(distance, 2 * int(plane_count) + 3, axis=0)
    return floor_dilation + plane_fraction * (ceiling_dilation - floor_dilation)
