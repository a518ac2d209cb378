"""Training examples from a real stack and its mask."""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage

from ..errors import InputError
from ..graph.graph import Graph
from ..image.grid import Grid
from ..image.labels import VESSEL
from ..image.resampling import resample_volume
from ..networks.model import Model
from ..settings import TraceSettings
from ..synthetic.distance_fields import compute_mask_distance_field
from ..synthetic.phantoms import make_phantom
from ..synthetic.random_parameters import sample_imaging_parameters
from ..tracing.tracer import trace_binary_volume
from .annotation import Annotation
from .examples import (
    Example,
    compute_centerline_target,
    make_network_input,
    make_phantom_example,
    make_projection_grid,
)

MASK_TRACE_SETTINGS = TraceSettings(prune=1.5)
# With a smaller pixel size, wide vessels serve as examples of capillaries.
ZOOMS_BY_PIXEL_SCALE = {1: (0.8, 1.0, 1.25), 0.6: (1.0,)}
REAL_MAP_WEIGHTS = (2.0, 0.4, 0.3, 0.3)  # all maps but the first are only derived from the mask
MIN_LUMEN_CENTERLINE_VALUE = 0.7
MAX_CENTERLINE_RADIUS_PIXELS = 6  # on the output grid; the centerline target of a wider vessel is unknown
PROJECTED_PLANE_COUNT = 6

RENDERED_SIZE_PIXELS = 256
RENDERED_COVERAGE = 3  # the total area of a stack's rendered examples, relative to its own
RENDERED_MASK_WEIGHT = 1.5  # the sum of their sampling weights
RENDERED_MAP_WEIGHTS = (1.0, 0.6, 1.0, 1.0)
MAX_RENDERED_WALL_WIDTH_UM = 1.3


def make_mask_examples(model: Model, annotation: Annotation) -> list[Example]:
    """Make examples of a real stack: at several magnifications, rendered as endothelium, and projected.

    Parameters
    ----------
    model : Model
        Determines the grids of the examples.
    annotation : Annotation
        Every voxel must be labeled.

    Returns
    -------
    list of Example
    """
    labels = None if annotation.labels is None else np.asarray(annotation.labels[:])
    if labels is None or not labels.all():
        raise InputError(f"The full recipe needs a mask for each stack, and {annotation.name} has none.")
    image = np.asarray(annotation.channels[0])
    mask: np.ndarray = labels == VESSEL
    examples = []
    for pixel_scale, zooms in ZOOMS_BY_PIXEL_SCALE.items():
        spacing = np.multiply(annotation.grid.spacing, (1, pixel_scale, pixel_scale))
        grid = Grid(image.shape, tuple(spacing.tolist()))
        graph = trace_binary_volume(mask, grid, MASK_TRACE_SETTINGS)
        examples += [_make_zoomed_example(model, image, mask, graph, grid, zoom) for zoom in zooms]
    examples += _render_endothelium_examples(model, mask, annotation.grid)
    examples += _project_slabs(model, image, mask, annotation.grid)
    for example in examples:
        _mask_wide_centerline_targets(example)
    return examples


def _make_zoomed_example(
    model: Model, image: np.ndarray, mask: np.ndarray, graph: Graph, grid: Grid, zoom: float
) -> Example:
    zoomed_grid = grid.rescale((1, zoom, zoom))
    output_grid = model.get_output_grid(zoomed_grid)
    # Repeating the planes keeps the target of a vessel that is one plane thick at 1.
    vessel = resample_volume(mask.repeat(2, axis=0), grid.rescale((2, 1, 1)), output_grid)
    centerline = compute_centerline_target(graph, output_grid)
    # The true surface is at an unknown position between a mask's centerline and its outline.
    lumen = np.where(vessel == 0, 0, np.where(centerline > MIN_LUMEN_CENTERLINE_VALUE, 1, np.nan))
    wall = np.where(ndimage.maximum_filter(vessel, (1, 3, 3)) == 0, 0, np.nan)
    targets = torch.from_numpy(np.stack([vessel, centerline, wall, lumen]))
    network_input = make_network_input(model, resample_volume(image, grid, zoomed_grid), zoomed_grid)
    return Example(network_input, targets.half(), REAL_MAP_WEIGHTS, is_real=True)


def _project_slabs(model: Model, image: np.ndarray, mask: np.ndarray, grid: Grid) -> list[Example]:
    """Make single-plane examples from the maximum projections of slabs of a real stack."""
    plane_grid = make_projection_grid(model, grid)
    examples = []
    for start in range(0, len(image), PROJECTED_PLANE_COUNT):
        slab = slice(start, start + PROJECTED_PLANE_COUNT)
        projected_image = image[slab].max(axis=0, keepdims=True)
        projected_mask = np.asarray(mask[slab].any(axis=0, keepdims=True))
        graph = trace_binary_volume(projected_mask, plane_grid, MASK_TRACE_SETTINGS)
        examples.append(_make_zoomed_example(model, projected_image, projected_mask, graph, plane_grid, zoom=1.0))
    return examples


def _render_endothelium_examples(model: Model, mask: np.ndarray, grid: Grid) -> list[Example]:
    """Simulate endothelial stains on random crops of `mask`. No real stack with that stain has labels."""
    # The lengths in `ImagingParameters` are tuned for pixels of 1 µm.
    grid = Grid(grid.shape, tuple(np.divide(grid.spacing, grid.spacing[2]).tolist()))
    graph = trace_binary_volume(mask, grid, MASK_TRACE_SETTINGS)
    if not len(graph):
        return []
    distance_field = compute_mask_distance_field(mask, grid)
    rng = np.random.default_rng([8, mask.sum()])
    example_count = math.ceil(RENDERED_COVERAGE * mask[0].size / RENDERED_SIZE_PIXELS**2)
    sampling_weight = RENDERED_MASK_WEIGHT / example_count
    examples: list[Example] = []
    while len(examples) < example_count:
        imaging = sample_imaging_parameters(rng)
        if not imaging.wall:
            continue
        imaging = replace(imaging, wall_width=min(imaging.wall_width, MAX_RENDERED_WALL_WIDTH_UM))
        starts = rng.integers(np.maximum(np.subtract(mask.shape[1:], RENDERED_SIZE_PIXELS), 0) + 1)
        stops = np.minimum(starts + RENDERED_SIZE_PIXELS, mask.shape[1:])
        crop_grid = grid.crop((slice(0, len(mask)), *map(slice, starts.tolist(), stops.tolist())))
        example = make_phantom_example(model, make_phantom(rng, crop_grid, graph, imaging, distance_field))
        examples.append(
            replace(example, map_weights=RENDERED_MAP_WEIGHTS, is_real=True, sampling_weight=sampling_weight)
        )
    return examples


def _mask_wide_centerline_targets(example: Example) -> None:
    """Set the centerline target to NaN in vessels wider than `MAX_CENTERLINE_RADIUS_PIXELS`, in place.

    Their skeletons have false branches, which would train the network to predict duplicate centerlines.
    """
    for vessel, centerline in zip(*example.targets[:2].numpy(), strict=True):
        is_core = ndimage.distance_transform_edt(vessel > 0.5) > MAX_CENTERLINE_RADIUS_PIXELS
        if is_core.any():
            is_wide = ndimage.distance_transform_edt(~is_core) <= MAX_CENTERLINE_RADIUS_PIXELS
            centerline[is_wide & (vessel > 0)] = np.nan
