"""Generators of random training examples, one for each phantom type."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..image.grid import Grid, Spacing
from ..networks.model import Model
from ..networks.preprocessing import ZOOM_TOLERANCE
from ..synthetic import tissues
from ..synthetic.angiograms import make_random_angiogram, sample_angiogram_spacing
from ..synthetic.heads import CT_PROBABILITY, make_head_phantom, sample_head_spacing
from ..synthetic.phantoms import make_random_phantom
from ..synthetic.random_parameters import sample_log_uniform, sample_microscope_spacing
from .examples import Example, make_phantom_example, make_projection_example

Shape = tuple[int, int, int]
ExampleGenerator = Callable[[Model, np.random.Generator, Shape], Example]
"""Makes an example that has at least the given (Z, Y, X) shape on the model's input grid."""

DIM_PROBABILITY = 0.1
ELLIPTICAL_PROBABILITY = 0.25
DISSECTION_PROBABILITY = 0.4
MAXIMUM_PROJECTION_PROBABILITY = 0.7  # the other projections are means
MAX_PROJECTED_PLANE_COUNT = 12
# Arteries are rarer in an entire scan than in a phantom, so the top of its intensity range is lower.
HEAD_MR_GAIN_RANGE = (1.1, 2.4)
TISSUE_FREQUENCIES = {
    tissues.make_varied_phantom: 0.5,
    tissues.make_layer_phantom: 0.16,
    tissues.make_capillary_bed_phantom: 0.12,
    tissues.make_regular_phantom: 0.12,
    tissues.make_wide_phantom: 0.1,
}


def make_microscopy_example(model: Model, rng: np.random.Generator, shape: Shape) -> Example:
    """Make an example of tubular vessels with random growth and imaging parameters."""
    grid = compute_image_grid(model, sample_microscope_spacing(rng), shape)
    is_dim = rng.random() < DIM_PROBABILITY
    is_elliptical = rng.random() < ELLIPTICAL_PROBABILITY
    return make_phantom_example(model, make_random_phantom(rng, grid, is_dim, is_elliptical))


def make_tissue_example(model: Model, rng: np.random.Generator, shape: Shape) -> Example:
    """Make an example of a random tissue type; a projection if `shape` has one plane."""
    tissue_index = rng.choice(len(TISSUE_FREQUENCIES), p=list(TISSUE_FREQUENCIES.values()))
    make_tissue = list(TISSUE_FREQUENCIES)[tissue_index]
    spacing = tissues.sample_spacing(rng, make_tissue)
    if shape[0] > 1:
        return make_phantom_example(model, make_tissue(rng, compute_image_grid(model, spacing, shape)))
    slab_shape = (int(rng.integers(2, MAX_PROJECTED_PLANE_COUNT + 1)), *shape[1:])
    phantom = make_tissue(rng, compute_image_grid(model, spacing, slab_shape))
    return make_projection_example(model, phantom, use_maximum=rng.random() < MAXIMUM_PROJECTION_PROBABILITY)


def make_wide_vessel_example(model: Model, rng: np.random.Generator, shape: Shape) -> Example:
    """Make an example of wide vessels, which need a large `shape`."""
    spacing = tissues.sample_spacing(rng, tissues.make_wide_phantom)
    return make_phantom_example(model, tissues.make_wide_phantom(rng, compute_image_grid(model, spacing, shape)))


def make_angiography_example(model: Model, rng: np.random.Generator, shape: Shape) -> Example:
    """Make an example of a CT or MR angiogram of the body."""
    grid = compute_image_grid(model, sample_angiogram_spacing(rng), shape)
    is_dissected = rng.random() < DISSECTION_PROBABILITY
    return make_phantom_example(model, make_random_angiogram(rng, grid, is_dissected))


def make_head_example(model: Model, rng: np.random.Generator, shape: Shape) -> Example:
    """Make an example of a CT or MR angiogram of the head."""
    grid = compute_image_grid(model, sample_head_spacing(rng), shape)
    is_ct = rng.random() < CT_PROBABILITY
    example = make_phantom_example(model, make_head_phantom(rng, grid, is_ct))
    if is_ct:
        return example
    return replace(example, image=example.image * sample_log_uniform(rng, *HEAD_MR_GAIN_RANGE))


def compute_image_grid(model: Model, spacing: Spacing, input_shape: Shape) -> Grid:
    """Return the grid of an image with `spacing`, in µm, that has `input_shape` on the model's input grid."""
    input_spacing = model.get_input_grid(Grid((1, 1, 1), spacing)).spacing
    zoom = np.divide(spacing, input_spacing)
    image_shape = np.ceil(input_shape / zoom - ZOOM_TOLERANCE).astype(int)
    return Grid(tuple(image_shape.tolist()), spacing)
